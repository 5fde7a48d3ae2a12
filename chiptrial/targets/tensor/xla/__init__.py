"""XLA, through JAX: one executable for each shape bucket, compiled before anything is measured."""

import os
import pickle
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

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
from chiptrial.targets.buckets import Buckets, BucketSettings, Shape, rows_in
from chiptrial.targets.common import require_one_device, visible_devices
from chiptrial.targets.tensor.xla.devices import (
    TOPOLOGIES,
    attached,
    by_chip,
    chip_names,
    compile_chip,
    kind_of,
    matmul_precision,
    memory_stats,
    no_device,
    product_precision,
    topology_of,
    tpu_slice,
)

_WEIGHTS = "weights.pickle"
_FLOAT_TYPES = {"fp32": "float32", "tf32": "float32", "bf16": "bfloat16", "fp16": "float16"}
_PLUGINS = {
    "cpu": (),
    "cuda": ("jax-cuda13-plugin", "jax-cuda12-plugin"),
    "tpu": ("libtpu",),
}
_REQUIREMENTS = {"cpu": "jax<0.11", "cuda": "jax[cuda13]<0.11", "tpu": "jax[tpu]<0.11"}


class XlaRuntime(Runtime):
    """Needs JAX alone. An executable refuses other shapes, so nothing compiles under load."""

    def __init__(self, job: ModelJob, built: Path) -> None:
        os.environ["PJRT_NPROC"] = str(job.deployment.threads)
        if not (devices := attached(job.deployment)):
            raise no_device(job.deployment)

        import jax
        from jax.experimental.serialize_executable import deserialize_and_load

        self._chip = by_chip(devices)[0]
        self._device, self._buckets = self._chip[0], _buckets(job, self._chip)
        whole = _sharding(self._chip)
        with (built / _WEIGHTS).open("rb") as file:  # one at a time, so as not to hold two copies
            count = pickle.load(file)
            self._weights = [jax.device_put(pickle.load(file), whole) for _ in range(count)]
        self._executables = {
            shape: deserialize_and_load(
                *pickle.loads((built / f"{shape}.xla").read_bytes()),
                backend=self._device.client,
                execution_devices=self._chip,
            )
            for shape in self._buckets.shapes
        }
        # Now, because a status request may come in the middle of a measurement.
        largest = self._executables[self._buckets.shapes[0]]
        self._precision = product_precision(largest.as_text(), kind_of(self._device))

    def run(self, inputs: Tensors) -> NDArray[Any]:
        shape, padded = self._buckets.pad(inputs)
        narrowed = (each.astype(_narrowed(each.dtype.name), copy=False) for each in padded.values())
        logits = self._executables[shape](self._weights, *narrowed)
        return np.asarray(logits)[: rows_in(inputs)]  # the copy waits for the device

    def readback(self) -> Readback:
        kind = kind_of(self._device)
        name = None if kind == "cpu" else self._device.device_kind
        return Readback(device=kind, precision=self._precision, accelerator=name)

    def device_memory_bytes(self) -> int | None:
        return memory_stats(self._chip).get("peak_bytes_in_use")

    def device_memory(self) -> dict[str, int]:
        stats = memory_stats(self._chip)
        names = {"in_use": "bytes_in_use", "limit": "bytes_limit"}
        return {ours: stats[theirs] for ours, theirs in names.items() if theirs in stats}


class Xla(Target):
    model_format = "pt2"
    precisions: ClassVar = {
        "cpu": ("fp32",),  # XLA widens bf16 before it multiplies on a CPU
        "cuda": ("fp32", "tf32", "bf16", "fp16"),
        "tpu": ("fp32", "bf16"),
    }
    Settings = BucketSettings
    example_accelerators: ClassVar = {"tpu": "TPU v5e"}

    def stack(self, deployment: Deployment) -> Stack:
        return Stack(packages=[_REQUIREMENTS[deployment.device], "torchax>=0.0.13"])

    def probe(self, deployment: Deployment) -> Probe:
        require_one_device(deployment)
        _require_own_chip(deployment)
        device = deployment.device
        versions = installed_versions("jax", "jaxlib", "torchax", "torch")
        plugin = installed_versions(*_PLUGINS[device])
        if len(versions) < 4 or (device != "cpu" and not plugin):
            lacking = "JAX or torchax" if len(versions) < 4 else f"JAX's {device.upper()} plug-in"
            needed = _REQUIREMENTS[device]
            return unavailable(f"{lacking} is missing: pip install '{needed}' torchax")
        versions |= plugin
        if device == "cpu":
            return Probe(can_compile=True, can_run=True, versions=versions)
        if names := chip_names(deployment):
            found = Probe(can_compile=True, can_run=True, devices=names, versions=versions)
            return found.model_copy(update={"replicas_per_device": 1 if device == "tpu" else None})
        if device != "tpu":
            return unavailable(str(no_device(deployment)))
        missing = "This host has no TPU."
        if topology_of(deployment.accelerator):
            return Probe(can_compile=True, can_run=False, missing=missing, versions=versions)
        return unavailable(
            f"{missing} To compile without one, set accelerator to one of: {', '.join(TOPOLOGIES)}."
        )

    def compile(self, job: ModelJob, out: Path) -> Build:
        chip, is_attached = compile_chip(job.deployment)

        import jax
        from jax.experimental.serialize_executable import serialize

        from chiptrial.targets.tensor.xla.converting import convert

        precision, buckets = job.deployment.precision, _buckets(job, chip)
        weights, function = convert(job.model, getattr(jax.numpy, _FLOAT_TYPES[precision]))
        matmul = matmul_precision(job.deployment)
        # With nothing to run on, the largest bucket alone gives the compiler's verdict.
        shapes = buckets.shapes if is_attached else buckets.shapes[:1]
        facts: dict[str, Setting] = {"executables": len(shapes)}
        for shape in shapes:
            with jax.default_matmul_precision(matmul):
                compiled = _compile(function, weights, buckets, shape, chip)
            (out / f"{shape}.xla").write_bytes(pickle.dumps(serialize(compiled)))
            if shape == shapes[0]:
                facts |= {"largest_shape": str(shape), **_facts(compiled, chip)}
        with (out / _WEIGHTS).open("wb") as file:
            for item in (len(weights), *weights):
                pickle.dump(item, file)
        return Build(settings={**buckets.settings, "matmul_precision": matmul}, facts=facts)

    def load(self, job: ModelJob, built: Path) -> Runtime:
        _require_own_chip(job.deployment)  # a search's settings meet no probe
        return XlaRuntime(job, built)

    def device_env(self, deployment: Deployment, devices: Sequence[int]) -> dict[str, str]:
        if deployment.device == "cuda":
            return visible_devices("CUDA_VISIBLE_DEVICES", devices)
        if deployment.device == "cpu":
            return {}
        return tpu_slice(devices[:1]) | {"CLOUD_TPU_TASK_ID": "0"}


def _require_own_chip(deployment: Deployment) -> None:
    if deployment.device == "tpu" and deployment.replicas_per_device > 1:
        raise CandidateError("Only one process can open a TPU chip. Remove replicas_per_device.")


def _buckets(job: ModelJob, chip: list[Any]) -> Buckets:
    """A batch is split evenly over the chip's devices."""
    buckets = Buckets.of(job, BucketSettings.model_validate(job.deployment.settings))
    return replace(buckets, batches=sorted({rows + -rows % len(chip) for rows in buckets.batches}))


def _sharding(chip: list[Any], *, by_rows: bool = False) -> Any:
    """Each of the chip's devices has the whole array, or its part of the rows."""
    from jax import sharding

    if len(chip) == 1:
        return sharding.SingleDeviceSharding(chip[0])
    parts = sharding.PartitionSpec("rows") if by_rows else sharding.PartitionSpec()
    return sharding.NamedSharding(sharding.Mesh(np.array(chip), ("rows",)), parts)


def _narrowed(dtype: str) -> str:
    return "int32" if dtype == "int64" else dtype  # JAX's widest by default


def _compile(
    function: Callable[..., Any],
    weights: list[Any],
    buckets: Buckets,
    shape: Shape,
    chip: list[Any],
) -> Any:
    import jax

    def batch_of(name: str) -> Any:
        dimensions, dtype = signature.shape_of(name, *shape), _narrowed(signature.dtype_of(name))
        return jax.ShapeDtypeStruct(tuple(dimensions), dtype, sharding=split)

    signature, whole, split = buckets.signature, _sharding(chip), _sharding(chip, by_rows=True)
    lowered = jax.jit(function).lower(
        [jax.ShapeDtypeStruct(weight.shape, weight.dtype, sharding=whole) for weight in weights],
        *map(batch_of, signature.inputs),
    )
    try:
        return lowered.compile()
    except jax.errors.JaxRuntimeError as error:
        refused = f"XLA refuses {shape.in_words} on {chip[0].device_kind}"
        verdict = str(error).strip().splitlines()[0]
        if verdict.startswith("RESOURCE_EXHAUSTED"):
            remedy = "Lower max_batch_size or model.max_length."
            raise RejectedError(f"{refused}: {verdict} {remedy}") from error
        if verdict.startswith("UNIMPLEMENTED"):
            raise RejectedError(f"{refused}: {verdict}") from error
        raise


def _facts(compiled: Any, chip: list[Any]) -> dict[str, Setting]:
    """The cost analysis also has `optimal_seconds`, which comes out negative for real models."""
    device = chip[0]  # the compiler's figures are for one
    facts: dict[str, Setting] = {
        "compiled_for": device.device_kind,
        "compiled_precision": product_precision(compiled.as_text(), kind_of(device)),
    }
    # On a CPU, the peak leaves out every intermediate result.
    if device.platform != "cpu" and (memory := compiled.memory_analysis()):
        facts["peak_memory_bytes"] = int(memory.peak_memory_in_bytes) * len(chip)
    if (flops := (compiled.cost_analysis() or {}).get("flops", 0)) > 0:
        facts["flops"] = int(flops) * len(chip)
    return facts


target = Xla()
