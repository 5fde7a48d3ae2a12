"""The versions that a workload's model and software have now, and the way back to a model's."""

import datetime
import functools
import logging
import re
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from chiptrial.errors import CandidateError, InputError, RejectedError
from chiptrial.execution import worker
from chiptrial.execution.environments import made_before, target_recipe
from chiptrial.ml_tasks import find_task
from chiptrial.models.source import REGISTRY_PREFIX, resolve
from chiptrial.spec.candidate import Candidate
from chiptrial.spec.record.schema import ModelInfo
from chiptrial.spec.workload.reading import TrialSpec
from chiptrial.spec.workload.schema import ModelRef
from chiptrial.targets.base import installed_versions
from chiptrial.targets.registry import find_target
from chiptrial.tracking import mlflow_store
from chiptrial.tracking.registered_models import (
    fetch_registered,
    version_numbers,
    with_registered_model,
)
from chiptrial.trial import building
from chiptrial.trial.candidate import CandidateTrial
from chiptrial.trial.screen import CandidateQuestion, find_interpreter, find_stack

log = logging.getLogger(__name__)

_HUB_TIMEOUT_S = 20
_HUB_COMMIT = re.compile(r"[0-9a-f]{40}")
_MOVING_URI = re.compile(rf"{REGISTRY_PREFIX}([^/@]+)(?:@.+|/latest/?)")
Versions = dict[str, dict[str, str]]  # by candidate
_EXPORTERS = ("torch", "transformers", "tokenizers", "onnx", "onnxscript")
_PROBES_AT_ONCE = 4


def is_hub_commit(commit: str) -> bool:
    """A local model's is a longer hash."""
    return bool(_HUB_COMMIT.fullmatch(commit))


def pinned_commit(spec: TrialSpec, project: Path) -> str:
    return find_task(spec.workload.task).pin(with_registered_model(spec, project)).commit


def confirmed(model: ModelRef, commit: str) -> str:
    """Pinning falls back on a cache when the Hub is down, which here must be an error."""
    if not is_hub_commit(commit) or model.revision == commit:
        return commit
    from huggingface_hub import HfApi

    try:
        return str(
            HfApi().model_info(model.id, revision=model.revision, timeout=_HUB_TIMEOUT_S).sha
        )
    except Exception as error:  # each HTTP library that it has used has errors of its own
        log.debug("The Hub did not answer", exc_info=True)
        raise InputError(
            f"The Hub did not say where {model.revision} of {model.id} stands "
            f"({type(error).__name__}). Check the network, the revision and HF_TOKEN."
        ) from None


def registered_as(project: Path, model: ModelInfo, when: datetime.datetime) -> str:
    """The version that an alias named at the time, known by its content."""
    moving = _MOVING_URI.fullmatch(model.id)
    numbers = version_numbers(project, moving[1], when) if moving else []
    for uri in [f"{REGISTRY_PREFIX}{moving[1]}/{n}" for n in numbers] if moving else [model.id]:
        folder = fetch_registered(project, uri)
        if resolve(uri, model.revision, folder).commit == model.commit:
            # Another folder could not open this project's own registry.
            return uri if mlflow_store.outside_registry_uri() else str(folder)
    raise InputError(
        f"The registry no longer has {model.id} as it was recorded. Give a copy with --model."
    )


def versions_used(trials: Sequence[CandidateTrial]) -> Versions:
    """Of the candidates that were tried on this host. One that lacks its runtime has none."""
    return {
        trial.name: _exporters() | trial.steps.probe.versions if trial.steps else {}
        for trial in trials
        if trial.steps or not (trial.stop is None or trial.stop.rejected)
    }


def versions_now(spec: TrialSpec, names: Collection[str]) -> Versions:
    """Asks each target as a run would, in the candidate's own interpreter. No model is loaded."""
    stated = {each.name: each for each in spec.workload.candidates if each.name in names}
    with ThreadPoolExecutor(_PROBES_AT_ONCE) as pool:
        found = pool.map(lambda name: _probe(spec, stated[name]), stated)
        return {name: each for name, each in zip(stated, found, strict=True) if each is not None}


@functools.cache
def _exporters() -> dict[str, str]:
    return installed_versions(*_EXPORTERS)


def _probe(spec: TrialSpec, candidate: Candidate) -> dict[str, str] | None:
    name, deployment, changes = candidate.name, candidate.deployment(), candidate.environment
    work, folder = spec.workload.work, spec.file.path.absolute().parent
    question = CandidateQuestion(deployment=deployment, work=work, folder=folder)
    python = deployment.python and worker.ask(find_interpreter, question).path
    if deployment.python and not python:
        return {}
    try:
        target = find_target(deployment.target, work)
        recipe = (
            changes
            and not python
            and target_recipe(worker.ask(find_stack, question), changes, work)
        )
    except CandidateError:  # it is not installed, which is the answer
        return {}
    if recipe and not (python := made_before(recipe)):
        return {}
    deployment = deployment.model_copy(update={"python": python})
    job = building.ProbeJob(**dict(deployment), work=work)
    try:
        probe = worker.ask(building.probe, job, spec.workload.timeouts.start_s, python)
        if not probe.can_compile:
            return {}
        return _exporters() | probe.versions | target.outside_versions(deployment, folder)
    except RejectedError:  # the candidate was edited, which is a change of its own
        return None
    except CandidateError as error:
        raise InputError(f"The software of {name} cannot be read. {error}") from None
