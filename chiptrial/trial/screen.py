"""The screen stage: what a candidate can do on this host, before anything is built."""

import os
import shutil
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from chiptrial.errors import CandidateError, RejectedError
from chiptrial.execution.environments import Recipe, made_before, make
from chiptrial.models.exported import ModelFormat
from chiptrial.spec.accelerator_names import same_accelerator
from chiptrial.spec.base import Spec
from chiptrial.spec.candidate import Deployment
from chiptrial.spec.prices.schema import Offer
from chiptrial.targets.base import Probe, Serving, Stack
from chiptrial.targets.buckets import BucketSettings
from chiptrial.targets.registry import find_target
from chiptrial.targets.screening.candidate import screen_candidate

# What a node is, as opposed to what it costs.
NODE_FIELDS = {"id", "cores", "accelerator", "devices", "memory_gb", "device_memory_gb"}


class ScreenJob(Spec):
    deployment: Deployment
    offers: list[Offer]
    config: dict[str, Any]
    max_length: int | None
    probe: Probe


def screen(job: ScreenJob, out: Path) -> Probe:
    """The probe, less any claim to run on a device that is not the one priced."""
    if reason := screen_candidate(job.deployment, job.offers, job.config, job.max_length):
        raise RejectedError(reason)
    stated = {"the candidate": job.deployment.accelerator}
    stated |= {f"the offer {offer.id}": offer.accelerator for offer in job.offers}
    for owner, accelerator in stated.items():
        for device in job.probe.devices if job.probe.can_run and accelerator else []:
            if not same_accelerator(str(accelerator), device):
                missing = (
                    f"This host has {device}, and {owner} names {accelerator}. "
                    "One device cannot stand for another: give each its own candidate."
                )
                return job.probe.model_copy(update={"can_run": False, "missing": missing})
    return job.probe


class CandidateQuestion(Spec):
    deployment: Deployment
    work: str
    folder: Path  # the workload's


class FoundInterpreter(Spec):
    path: str | None  # None if the host lacks it


class TargetTraits(Spec):
    """All that a trial must know of a target, which may be installed on that host alone."""

    model_format: ModelFormat
    serving: Serving
    needs_weights: bool
    compiles_only: bool
    builds_whole_model: bool = False
    takes_buckets: bool
    file_settings: list[str]
    serving_settings: dict[str, float]  # each at the candidate's value
    outside_versions: dict[str, str]
    rough_start_s: float


def find_interpreter(job: CandidateQuestion, out: Path) -> FoundInterpreter:
    stated = job.deployment.python or ""
    # Not resolved: a virtual environment's python is a link that must be called as such.
    path = job.folder / os.path.expanduser(stated) if "/" in stated else stated  # noqa: PTH111
    return FoundInterpreter(path=shutil.which(str(path)))


def find_stack(job: CandidateQuestion, out: Path) -> Stack:
    target = find_target(job.deployment.target, job.work)
    return target.stack(job.deployment) if job.deployment.device in target.precisions else Stack()


def find_environment(job: Recipe, out: Path) -> FoundInterpreter:
    return FoundInterpreter(path=made_before(job))


def make_environment(job: Recipe, out: Path) -> FoundInterpreter:
    return FoundInterpreter(path=make(job))


def describe_target(job: CandidateQuestion, out: Path) -> TargetTraits:
    target, deployment = find_target(job.deployment.target, job.work), job.deployment
    try:
        settings = target.Settings.model_validate(deployment.settings)
    except ValidationError as error:  # the deciding host lacked the target to check them with
        first = error.errors()[0]
        key = ".".join(map(str, ("settings", *first["loc"])))
        raise CandidateError(f"Its target refuses {key}: {first['msg']}.") from None
    return TargetTraits(
        model_format=target.model_format,
        serving=target.serving(deployment),
        needs_weights=target.needs_weights(deployment),
        compiles_only=target.compiles_only,
        builds_whole_model=target.builds_whole_model,
        takes_buckets=isinstance(settings, BucketSettings),
        file_settings=list(target.file_settings),
        serving_settings={key: getattr(settings, key) or 0 for key in target.serving_settings},
        outside_versions=target.outside_versions(deployment, job.folder),
        rough_start_s=target.rough_start_s(deployment),
    )
