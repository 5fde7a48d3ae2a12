"""Asking a target what it can do on this host, and having it compile."""

import os
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from chiptrial.errors import CandidateError, RejectedError
from chiptrial.execution import worker
from chiptrial.execution.environments import this_environment
from chiptrial.spec.base import Setting, Spec, digest
from chiptrial.spec.builds import Build, Environment
from chiptrial.spec.candidate import Deployment
from chiptrial.targets.base import BaseTarget, ModelJob, Probe, unavailable
from chiptrial.targets.registry import find_target

_TIMEOUT_S = 180


class ProbeJob(Deployment):
    work: str | None = None


class Probed(Probe):
    environment: Environment | None = None


def probe(job: ProbeJob, out: Path) -> Probed:
    target = find_target(job.target, job.work)
    found = _probe(target, job)
    environment = this_environment(target.stack(job)) if found.can_compile else None
    if environment and environment.is_made and job.python:  # a recipe's every package counts
        made = {"environment": digest(environment)[:12]}
        found = found.model_copy(update={"versions": found.versions | made})
    return Probed(**dict(found), environment=environment)


def _probe(target: BaseTarget, job: ProbeJob) -> Probe:
    if job.device not in target.precisions:
        devices = ", ".join(target.precisions)
        return unavailable(f"The {job.target} target has no device {job.device}. Use {devices}.")
    if job.precision not in target.precisions[job.device]:
        raise RejectedError(
            f"{job.target} has no {job.precision} on {job.device}. "
            f"Use {', '.join(target.precisions[job.device])}."
        )
    return target.probe(job)


def compile_model(job: ModelJob, out: Path) -> Build:
    started_s = time.monotonic()
    build = find_target(job.deployment.target, job.task).compile(job, out)
    size_bytes = sum(path.stat().st_size for path in out.rglob("*") if path.is_file())
    return build.model_copy(
        update={"compile_s": time.monotonic() - started_s, "artifact_bytes": size_bytes}
    )


class Variant(Spec):
    """One of a target's `example_settings`."""

    name: str
    settings: dict[str, Setting | list[Setting]]
    missing: str  # empty if this host can run it


class Ability(Probe):
    target: str
    device: str = "any"
    precisions: list[str] = []
    variants: list[Variant] = []
    has_crashed: bool = False  # or hung, so nothing is known of its devices


class _SurveyJob(Spec):
    target: str


class _Abilities(Spec):
    rows: list[Ability]


def survey(
    targets: list[str],
    python: str | None = None,
    seconds_left: Callable[[], float] = lambda: _TIMEOUT_S,
) -> list[Ability]:
    """Each target in a process of its own, because a broken SDK can crash whoever imports it."""
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        found = pool.map(lambda name: _survey_one(name, python, seconds_left()), targets)
        return [row for rows in found for row in rows]


def _survey_one(name: str, python: str | None, timeout_s: float) -> list[Ability]:
    try:
        return worker.ask(probe_devices, _SurveyJob(target=name), timeout_s, python).rows
    except CandidateError as error:
        return [Ability(target=name, has_crashed=True, **dict(unavailable(str(error))))]


def probe_devices(job: _SurveyJob, out: Path) -> _Abilities:
    target = find_target(job.target)
    if target.serving(Deployment(target=job.target)) != "replica":
        return _Abilities(rows=[Ability(target=job.target, can_compile=True, can_run=True)])
    return _Abilities(rows=[_ability(job.target, target, device) for device in target.precisions])


def _ability(name: str, target: BaseTarget, device: str) -> Ability:
    precisions = [*target.precisions[device]]
    fields = {"target": name, "device": device, "precision": precisions[0]}
    # Attached devices report their own names. This one is for compiling without them.
    fields["accelerator"] = target.example_accelerators.get(device, "unnamed")
    found, variants = _probe_with(target, fields), []
    for variant, settings in target.example_settings(device).items() if found.can_run else ():
        its_own = _probe_with(target, fields | {"settings": settings}) if settings else found
        missing = "" if its_own.can_run else its_own.missing
        variants.append(Variant(name=variant, settings=settings, missing=missing))
    return Ability(
        target=name, device=device, precisions=precisions, variants=variants, **dict(found)
    )


def _probe_with(target: BaseTarget, fields: Mapping[str, object]) -> Probe:
    try:
        return target.probe(Deployment.model_validate(fields))
    except CandidateError as error:
        return unavailable(str(error))
