"""AWS Inferentia2 and Trainium, through torch-neuronx: one trace for each shape bucket."""

import os
import re
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from numpy.typing import NDArray
from pydantic import Field

from chiptrial.disk import full_disk
from chiptrial.errors import CandidateError, RejectedError
from chiptrial.spec.base import Setting
from chiptrial.spec.builds import Build, Readback
from chiptrial.spec.candidate import Deployment
from chiptrial.targets.base import (
    ModelJob,
    Probe,
    Runtime,
    Stack,
    Target,
    Tensors,
    installed_versions,
    unavailable,
)
from chiptrial.targets.buckets import Buckets, BucketSettings, Shape, example_inputs, rows_in
from chiptrial.targets.common import require_one_device, unsupported
from chiptrial.targets.tensor.neuron.chips import (
    CHIPS,
    Chip,
    attached_names,
    chip_named,
    fullest_core_bytes,
)

_NO_CHIP = "This host has no Inferentia2 or Trainium chip."
_PRECISION = "precision"  # a file inside each saved trace
# The codes by which neuronx-cc refuses a model, as opposed to failing on it.
_REFUSAL = re.compile(r"\[NCC_E(?:OOM|VRF|UOC|SPP|BVF|MOD|HCA)\d+\].*")


class NeuronSettings(BucketSettings):
    #: What takes a precision below fp32: only matrix products, or all operators.
    auto_cast: Literal["matmult", "all"] = "matmult"
    #: The optimisation level of the Neuron compiler.
    optimization_level: Annotated[int, Field(ge=1, le=3)] = 2


class NeuronRuntime(Runtime):
    def __init__(self, job: ModelJob, built: Path) -> None:
        if not (names := attached_names()):
            raise CandidateError(_NO_CHIP)
        self._name, self._chip = names[0], _chip(job.deployment)
        _sdk()  # registers the operator that a trace calls
        import torch

        torch.set_num_threads(job.deployment.threads)
        self._buckets, self._notes = _buckets(job), {_PRECISION: b""}
        self._traces = {
            shape: torch.jit.load(built / f"{shape}.pt", _extra_files=self._notes)
            for shape in self._buckets.shapes
        }
        graphs = (str(trace.inlined_graph) for trace in self._traces.values())
        self._device = "neuron" if all("neuron::forward" in each for each in graphs) else "cpu"

    def run(self, inputs: Tensors) -> NDArray[Any]:
        import torch

        shape, padded = self._buckets.pad(inputs)
        result = self._traces[shape](*map(torch.from_numpy, padded.values()))
        logits: NDArray[Any] = result.detach().float().numpy()
        return logits[: rows_in(inputs)]

    def readback(self) -> Readback:
        precision = self._notes[_PRECISION].decode()
        return Readback(device=self._device, precision=precision, accelerator=self._name)

    def device_memory_bytes(self) -> int | None:
        return fullest_core_bytes(self._chip)


class Neuron(Target):
    model_format = "transformers"  # a torch.export file is tied to the PyTorch that wrote it
    precisions: ClassVar = {"neuron": ("fp32", "tf32", "bf16", "fp16")}
    Settings = NeuronSettings
    example_accelerators: ClassVar = {"neuron": "Inferentia2"}

    def stack(self, deployment: Deployment) -> Stack:
        return Stack(is_apart=True, lacks="the Neuron SDK")

    def probe(self, deployment: Deployment) -> Probe:
        require_one_device(deployment)
        try:
            _sdk()
        except ImportError:  # the packages of that name on PyPI raise it too
            return unavailable(
                "The Neuron SDK is missing. In an environment of its own (python: on the "
                "candidate), from AWS's package index: pip install torch-neuronx neuronx-cc"
            )
        chip = _chip(deployment)
        if deployment.replicas_per_device > chip.cores:
            raise CandidateError(
                f"Each replica takes a NeuronCore, and {chip.name} has {chip.cores}. "
                f"Set replicas_per_device: {chip.cores}."
            )
        versions = installed_versions("torch-neuronx", "neuronx-cc", "torch", "transformers")
        names = attached_names()
        missing = "" if names else _NO_CHIP
        if names and "NEURON_RT_VISIBLE_CORES" in os.environ:
            missing = "Unset NEURON_RT_VISIBLE_CORES: the first replica would take all of them."
        return Probe(
            can_compile=True,
            can_run=not missing,
            missing=missing,
            devices=names,
            versions=versions,
            replicas_per_device=chip.cores,
        )

    def compile(self, job: ModelJob, out: Path) -> Build:
        sdk, chip, buckets = _sdk(), _chip(job.deployment), _buckets(job)
        import torch

        from chiptrial.models.pytorch import load_module

        module = load_module(job.model, job.signature.inputs)
        is_transformer = "input_ids" in job.signature.inputs
        arguments = _compiler_arguments(job.deployment, chip, is_transformer)
        smallest = _example(job, buckets.shapes[-1])
        facts: dict[str, Setting] = {
            "compiled_for": chip.name,
            "operators_supported": _analyse(sdk, module, smallest, is_transformer),
            "neuroncores_used": f"1 of {chip.cores} on a chip, by each replica",
            "precision_read_from": "the compiler's arguments: the runtime reports none",
        }
        for shape in buckets.shapes:
            trace = _trace(sdk, module, job, shape, arguments)
            notes = {_PRECISION: job.deployment.precision}
            torch.jit.save(trace, out / f"{shape}.pt", _extra_files=notes)
        return Build(settings={**buckets.settings, "compiler_args": [*arguments]}, facts=facts)

    def load(self, job: ModelJob, built: Path) -> Runtime:
        return NeuronRuntime(job, built)

    def device_env(self, deployment: Deployment, devices: Sequence[int]) -> dict[str, str]:
        """The runtime then takes the first free core. By default it takes them all."""
        return {"NEURON_RT_NUM_CORES": "1"}


def _sdk() -> Any:
    # It runs its compiler from PATH, and the candidate's environment is never activated.
    programs, path = str(Path(sys.executable).parent), os.environ.get("PATH", "")
    if programs not in path.split(os.pathsep):
        os.environ["PATH"] = programs + os.pathsep + path
    import torch_neuronx

    return torch_neuronx


def _chip(deployment: Deployment) -> Chip:
    name = deployment.accelerator or next(iter(attached_names()), None)
    if chip := chip_named(name):
        return chip
    problem = f"The neuron target does not compile for {name}." if name else _NO_CHIP
    raise CandidateError(
        f"{problem} Set accelerator to one of: {', '.join(c.name for c in CHIPS)}."
    )


def _buckets(job: ModelJob) -> Buckets:
    return Buckets.of(job, NeuronSettings.model_validate(job.deployment.settings), few=True)


def _example(job: ModelJob, shape: Shape) -> tuple[Any, ...]:
    import torch

    return tuple(map(torch.from_numpy, example_inputs(job.signature, shape).values()))


def _compiler_arguments(deployment: Deployment, chip: Chip, is_transformer: bool) -> list[str]:
    settings = NeuronSettings.model_validate(deployment.settings)
    # Stated even for fp32: before SDK 2.27 the default was bf16.
    cast = [settings.auto_cast, "--auto-cast-type", deployment.precision]
    return [
        *("--target", chip.compiler_target),
        *("--model-type", "transformer" if is_transformer else "generic"),
        *("--optlevel", str(settings.optimization_level)),
        *("--auto-cast", *(["none"] if deployment.precision == "fp32" else cast)),
    ]


def _analyse(sdk: Any, module: Any, example: tuple[Any, ...], is_transformer: bool) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        report = sdk.analyze(
            module, example, compiler_workdir=scratch, is_hf_transformers=is_transformer
        )
        if lacking := report["unsupported_operators"]:
            # It lists each operator that did not compile, for whatever cause.
            refusal = unsupported("Neuron", list(dict.fromkeys(map(_described, lacking))))
            raise full_disk("", [Path(scratch)]) or refusal
    return str(report["support_percentage"])


def _described(operator: dict[str, str]) -> str:
    place = Path(operator["call"].partition("\n")[0]).name
    return f"{operator['kind']} at {place} (refused by {operator['failureAt']})"


def _trace(sdk: Any, module: Any, job: ModelJob, shape: Shape, arguments: list[str]) -> Any:
    """Always on the CPU, so that compiling takes no core."""
    with tempfile.TemporaryDirectory() as scratch:
        log = Path(scratch, "compiler.log")
        try:
            return sdk.trace(
                module,
                _example(job, shape),
                compiler_workdir=scratch,
                compiler_args=[*arguments, "--logfile", str(log)],
                cpu_backend=True,
            )
        except RuntimeError as error:
            logged = log.read_text(errors="replace") if log.exists() else ""
            if refusal := _REFUSAL.search(f"{error}\n{logged}"):
                raise RejectedError(f"Neuron refuses {shape.in_words}: {refusal[0]}") from error
            raise


target = Neuron()
