"""ONNX Runtime, with any execution provider."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

from numpy.typing import NDArray

from chiptrial.errors import CandidateError, RejectedError
from chiptrial.spec.base import Setting
from chiptrial.spec.builds import Build, Readback
from chiptrial.spec.candidate import Deployment
from chiptrial.targets.base import (
    ModelJob,
    NamedSettings,
    Probe,
    Runtime,
    Stack,
    Target,
    Tensors,
    installed_versions,
    unavailable,
)
from chiptrial.targets.buckets import Buckets, Shape, example_inputs, rows_in
from chiptrial.targets.common import require_one_device, visible_gpus
from chiptrial.targets.cuda_graphs import GRAPHS_EXAMPLE, has_graphs
from chiptrial.targets.onnx_quantize import save_at_precision
from chiptrial.targets.tensor.onnxruntime.cpu_int8 import save_cpu_int8
from chiptrial.targets.tensor.onnxruntime.graphs import SessionGraphs
from chiptrial.targets.tensor.onnxruntime.providers import (
    CPU,
    CUDA,
    DEVICE_INDEX,
    SHOW_THEIR_GRAPH,
    OnnxRuntimeSettings,
    Provider,
    operators_left,
    packages_for,
    precision_as_run,
)
from chiptrial.targets.tensor.tensorrt import cuda

_MODEL = "model.onnx"
_PRECISION = "precision.txt"


class OnnxRuntimeSession(Runtime):
    def __init__(self, job: ModelJob, built: Path) -> None:
        self._provider, self._buckets = _provider(job), _buckets(job, built / _MODEL)
        if graphs := _graph_buckets(job) if has_graphs(built) else None:
            self._provider, self._buckets = self._provider.with_graphs(), graphs
        shapes: Sequence[Shape | None] = self._buckets.shapes if self._buckets else [None]
        self._sessions = {
            shape: self._provider.open(built / _MODEL, _options(job, shape), shape)
            for shape in shapes
        }
        self._precision = (built / _PRECISION).read_text()
        if self._precision == "fp32" and self._provider.device == "cuda":
            in_force = self._sessions[shapes[0]].get_provider_options()[self._provider.name]
            if in_force.get("use_tf32", os.environ.get("NVIDIA_TF32_OVERRIDE")) != "0":
                self._precision = "tf32"
        self._graphs = SessionGraphs(job, graphs, self._sessions) if graphs else None
        if self._buckets and not graphs and self._provider.device != "cpu":
            for shape in self._buckets.shapes:  # a session makes its plans in its first run
                self.run(example_inputs(job.signature, shape))

    def run(self, inputs: Tensors) -> NDArray[Any]:
        if self._graphs:
            return self._graphs.run(inputs)
        shape, padded = self._buckets.pad(inputs) if self._buckets else (None, inputs)
        logits: NDArray[Any] = self._sessions[shape].run(None, padded)[0]
        return logits[: rows_in(inputs)]

    def readback(self) -> Readback:
        """A session that lacked the provider would not have opened."""
        device = self._provider.device
        index = int(os.environ.get(DEVICE_INDEX, 0))
        name = None if device == "cpu" else self._provider.device_names()[index]
        return Readback(device=device, precision=self._precision, accelerator=name)

    def device_memory_bytes(self) -> int | None:
        return cuda.used_memory_bytes() if self._provider.device == "cuda" else None


class OnnxRuntime(Target):
    model_format = "onnx"
    precisions: ClassVar = {
        "cpu": ("fp32", "fp16", "int8"),
        "cuda": ("fp32", "tf32", "fp16", "int8"),
        "rocm": ("fp32", "fp16", "int8"),
        "gpu": ("fp32", "fp16", "int8"),
        "npu": ("fp16", "int8"),
    }
    Settings = OnnxRuntimeSettings
    builds_whole_model = True

    def stack(self, deployment: Deployment) -> Stack:
        packages = packages_for(deployment)  # each is another build of the core's onnxruntime
        return Stack(packages=[*packages, "onnx"], is_apart=True) if packages else Stack()

    def probe(self, deployment: Deployment) -> Probe:
        require_one_device(deployment)
        try:
            import onnxruntime  # by import: each provider's build is a package of another name
        except ImportError as error:
            return unavailable(f"ONNX Runtime is missing ({error}): pip install onnxruntime")
        settings = OnnxRuntimeSettings.model_validate(deployment.settings)
        versions = installed_versions("onnx", *filter(None, [settings.plugin]))
        if "onnx" not in versions:
            return unavailable("ONNX is missing: pip install onnx")
        versions["onnxruntime"] = onnxruntime.__version__
        try:
            names = Provider.of(deployment).device_names()
        except RejectedError:
            raise
        except CandidateError as error:
            return unavailable(str(error))
        if deployment.device == "cpu":
            return Probe(can_compile=True, can_run=True, versions=versions)
        if None in names and not deployment.accelerator:
            return unavailable("This provider does not name its device. Set accelerator to it.")
        devices = [name or str(deployment.accelerator) for name in names]
        return Probe(can_compile=True, can_run=True, devices=devices, versions=versions)

    def example_settings(self, device: str) -> NamedSettings:
        if device != "cuda":
            return {"": {}}
        return {"": {}, **GRAPHS_EXAMPLE, "tensorrt": {"provider": "Tensorrt"}}

    def compile(self, job: ModelJob, out: Path) -> Build:
        provider, model = _provider(job), out / _MODEL
        if provider.short_name == "CPU" and job.deployment.precision == "int8":
            per_channel = OnnxRuntimeSettings.model_validate(job.deployment.settings).per_channel
            settings = save_cpu_int8(job, model, per_channel=per_channel)
        else:
            settings = save_at_precision(job, model, rest_in_fp16=provider.device == "cuda")
        settings |= {"provider": provider.name, "graph_optimization": "all"}
        if provider.options:
            settings["provider_options"] = [f"{k}={v}" for k, v in provider.options.items()]
        buckets = _buckets(job, model)
        shape = buckets.shapes[0] if buckets else None
        left = operators_left(provider, model, _options(job, shape), shape)
        if buckets and provider.short_name == "Tensorrt":
            for other in buckets.shapes[1:]:  # opening builds its engine, and stores it
                provider.open(model, _options(job, other), other)
        (out / _PRECISION).write_text(precision_as_run(provider, model, _options(job, shape)))
        facts: dict[str, Setting] = {}
        if provider.short_name not in SHOW_THEIR_GRAPH:
            facts["precision_read_from"] = "the graph given to the provider, which reports none"
        if left.get(CUDA):
            facts["operators_left_to_cuda"] = ", ".join(left[CUDA])
        settings |= buckets.settings if buckets else {}
        build = Build(
            settings=settings,
            facts=facts,
            cpu_fallback_operators=left.get(CPU, []),
            serves_any_batch=buckets is None,
        )
        chosen = OnnxRuntimeSettings.model_validate(job.deployment.settings)
        return chosen.tried(build, _graph_buckets(job), out, lambda: self.load(job, out))

    def load(self, job: ModelJob, built: Path) -> Runtime:
        return OnnxRuntimeSession(job, built)

    def device_env(self, deployment: Deployment, devices: Sequence[int]) -> dict[str, str]:
        if deployment.device in ("cuda", "rocm"):
            return visible_gpus(deployment.device, devices)
        return {DEVICE_INDEX: str(devices[0])} if devices else {}


def _provider(job: ModelJob) -> Provider:
    if job.deployment.device == "cuda":  # for providers that have no option for it
        os.environ["NVIDIA_TF32_OVERRIDE"] = "1" if job.deployment.precision == "tf32" else "0"
    return Provider.of(job.deployment)


def _buckets(job: ModelJob, model: Path) -> Buckets | None:
    """Accelerators' providers compile for each shape: ahead, or under load.

    CUDA's does so only for a convolution, which keeps the plan for its last shape and no other.
    """
    settings = OnnxRuntimeSettings.model_validate(job.deployment.settings)
    is_cuda = _provider(job).short_name == "CUDA"
    compiles = _has_convolution(model) if is_cuda else job.deployment.device != "cpu"
    if is_cuda and job.signature.has_varying_sizes:  # padding to the largest would cost more
        compiles = False
    if compiles or settings.batch_buckets or settings.length_buckets:
        # Where the batch alone varies and nothing is compiled, padding costs more than a session.
        return Buckets.of(job, settings, few=not (is_cuda and job.signature.fixed))
    return None


def _graph_buckets(job: ModelJob) -> Buckets | None:
    settings, provider = OnnxRuntimeSettings.model_validate(job.deployment.settings), _provider(job)
    is_cuda = provider.short_name == "CUDA" and not provider.is_plugin
    return settings.graph_buckets(job, few=not job.signature.fixed) if is_cuda else None


def _has_convolution(model: Path) -> bool:
    import onnx

    nodes = onnx.load(model, load_external_data=False).graph.node
    return any(node.op_type in ("Conv", "ConvTranspose") for node in nodes)


def _options(job: ModelJob, shape: Shape | None) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = job.deployment.threads
    options.inter_op_num_threads = 1
    for dimension, size in shape._asdict().items() if shape else ():
        if size:
            options.add_free_dimension_override_by_name(dimension, size)
    return options


target = OnnxRuntime()
