"""What chiptrial relies on in a target, checked by really compiling and running a model."""

import shutil
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Literal, get_args
from unittest import mock

import numpy as np

from chiptrial.errors import CandidateError, RejectedError
from chiptrial.execution import worker
from chiptrial.ml_tasks.tensor import processor_for, reference_model
from chiptrial.models.exported import ModelFormat
from chiptrial.spec.base import Spec, file_sha256
from chiptrial.spec.builds import Build, Readback
from chiptrial.spec.candidate import Deployment, Precision
from chiptrial.targets.base import BaseTarget, ModelJob, Probe
from chiptrial.targets.registry import find_target, find_tensor_runtime
from chiptrial.testing.specimen import MAX_LENGTH, Specimen, picture, sentence
from chiptrial.trial import building

# The largest error allowed, as a share of the largest logit.
_TOLERANCE = {"fp32": 1e-4, "tf32": 0.01, "fp16": 0.02, "bf16": 0.06, "int8": 0.15, "fp8": 0.3}
_TIMEOUT_S = 3600


class ContractError(AssertionError):
    pass


class Outcome(Spec):
    """How far this host let the check go."""

    reached: Literal["probed", "compiled", "ran"]
    probe: Probe
    build: Build | None = None
    readback: Readback | None = None
    device_memory_bytes: int | None = None


class _RunJob(Spec):
    job: ModelJob
    built: Path
    batches: list[list[str]]
    env: dict[str, str]


class _RunResult(Spec):
    logits: list[list[list[float]]]
    readback: Readback
    device_memory_bytes: int | None


def check_target(deployment: Deployment, specimen: Specimen, *, isolate: bool = True) -> Outcome:
    """Raise ContractError at a breach. `isolate` gives each call a process, as a trial does."""
    target, job = find_target(deployment.target), specimen.job(deployment)
    check_declaration(target)
    with tempfile.TemporaryDirectory(prefix="chiptrial-") as scratch:
        call = _caller(Path(scratch), deployment, isolate)
        probe = call(building.probe, building.ProbeJob(**dict(deployment)), "probe")
        check_probe(probe, deployment)
        if not probe.can_compile:
            return Outcome(reached="probed", probe=probe)
        before = _contents(specimen.folder)
        build = call(building.compile_model, job, "compile")
        require(_contents(specimen.folder) == before, "compile changed the export, which is shared")
        if not probe.can_run:
            return Outcome(reached="compiled", probe=probe, build=build)
        # The cache moves a finished build, so nothing in it may name its own folder.
        built = shutil.move(Path(scratch, "compile"), Path(scratch, "moved"))
        env = target.device_env(deployment, [0] if probe.devices else [])
        run = _RunJob(job=job, built=built, batches=list(_batches(job)), env=env)
        result = call(_run, run, "run")
    _check_result(result, run)
    return Outcome(
        reached="ran",
        probe=probe,
        build=build,
        readback=result.readback,
        device_memory_bytes=result.device_memory_bytes,
    )


def check_declaration(target: BaseTarget) -> None:
    require(target.model_format in get_args(ModelFormat), "model_format is not one of ours")
    require(target.precisions and all(target.precisions.values()), "a device has no precision")
    unknown = {each for names in target.precisions.values() for each in names}
    unknown -= set(get_args(Precision))
    require(not unknown, f"{sorted(unknown)} are not precisions")
    require(issubclass(target.Settings, Spec), "Settings must extend Spec, to refuse unknown keys")
    require(set(target.file_settings) <= set(target.Settings.model_fields), "unknown file_settings")


def check_probe(probe: Probe, deployment: Deployment) -> None:
    require(probe.can_compile or not probe.can_run, "it claims to run what it cannot compile")
    require(probe.can_run or probe.missing, "a probe that cannot run must say what is missing")
    if find_target(deployment.target).serving(deployment) == "replica" and probe.can_compile:
        require(probe.versions, "without versions, an upgrade would reuse old measurements")
        is_named = probe.devices or deployment.device == "cpu" or not probe.can_run
        require(is_named, "a probe must name each accelerator that it can run on")


def tolerance(precision: str) -> float:
    return _TOLERANCE.get(precision, 0.5)


def _batches(job: ModelJob) -> Iterator[list[str]]:
    """The smallest, the largest, some ragged ones, and the first again."""
    most = job.deployment.max_batch_size
    make = picture if "pixel_values" in job.signature.inputs else sentence
    for lengths in ([0], [2 * MAX_LENGTH] * most, [1, 20, 6][:most], [14, 3][:most], [15], [0]):
        yield [make(row + words, words) for row, words in enumerate(lengths)]


def _run(job: _RunJob, out: Path) -> _RunResult:
    encode = processor_for(job.job.prepared)
    with mock.patch.dict("os.environ", job.env), ThreadPoolExecutor(1) as other_thread:
        runtime = find_tensor_runtime(job.job.deployment.target).load(job.job, job.built)
        # All are kept before any is read: a later batch must not overwrite an earlier answer.
        results = list(other_thread.map(runtime.run, map(encode, job.batches)))
        require(all(np.isfinite(each).all() for each in results), "a logit is NaN or infinite")
        return _RunResult(
            logits=[each.tolist() for each in results],
            readback=runtime.readback(),
            device_memory_bytes=runtime.device_memory_bytes(),
        )


def _check_result(result: _RunResult, run: _RunJob) -> None:
    asked, found = run.job.deployment, result.readback
    require(found.device == asked.device, f"it ran on {found.device}, not on {asked.device}")
    if found.precision != asked.precision:  # the device's limit, and the adapter was truthful
        raise RejectedError(f"The runtime computes in {found.precision}, not {asked.precision}.")
    references = list(map(reference_model(run.job.prepared), run.batches))
    largest = max(np.abs(each).max() for each in references)
    for logits, reference in zip(result.logits, references, strict=True):
        shape = np.shape(logits)
        require(shape == reference.shape, f"logits have the shape {shape}, not {reference.shape}")
        error = np.abs(logits - reference).max() / largest
        allowed = tolerance(asked.precision)
        require(error <= allowed, f"logits are {error:.2%} off PyTorch's; {allowed:.2%} is allowed")


def _caller(folder: Path, deployment: Deployment, isolate: bool) -> Callable[..., Any]:
    def call(function: Any, job: Spec, name: str) -> Any:
        (out := folder / name).mkdir()
        if not isolate:
            return function(job, out)
        log = folder / f"{name}.log"
        try:
            return worker.call(
                function, job, out, log=log, timeout_s=_TIMEOUT_S, python=deployment.python
            )
        except CandidateError as error:
            error.add_note(log.read_text(errors="replace")[-4000:])
            raise

    return call


def _contents(folder: Path) -> dict[Path, str]:
    return {path: file_sha256(path) for path in folder.rglob("*") if path.is_file()}


def require(holds: object, breach: str) -> None:
    if not holds:
        raise ContractError(breach)
