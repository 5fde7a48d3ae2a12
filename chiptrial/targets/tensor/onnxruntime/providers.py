"""Which execution provider serves a deployment, and where and how it really runs the model."""

import contextlib
import functools
import importlib
import os
import shlex
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, field_validator

from chiptrial.errors import CandidateError, RejectedError
from chiptrial.spec.base import Text
from chiptrial.spec.candidate import Deployment
from chiptrial.targets.buckets import Shape
from chiptrial.targets.common import unsupported
from chiptrial.targets.cuda_graphs import GraphSettings
from chiptrial.targets.onnx_quantize import compute_precision, is_product
from chiptrial.targets.tensor.tensorrt import cuda

DEVICE_INDEX = "CHIPTRIAL_ORT_DEVICE"  # among a plug-in's devices
_SUFFIX = "ExecutionProvider"
CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
# The others fuse their nodes into one of their own, which hides its types and cannot be saved.
SHOW_THEIR_GRAPH = ("CPU", "CUDA")
_DEFAULTS = {"cpu": "CPU", "cuda": "CUDA", "rocm": "MIGraphX"}
_HARDWARE_TYPES = {"cpu": "CPU", "cuda": "GPU", "rocm": "GPU", "gpu": "GPU", "npu": "NPU"}
# Each provider's devices, with the options that keep it from choosing another.
_KNOWN: dict[str, dict[str, dict[str, str]]] = {
    "CPU": {"cpu": {}},
    "Dnnl": {"cpu": {}},
    "Xnnpack": {"cpu": {}},
    "CUDA": {"cuda": {}},
    "Tensorrt": {"cuda": {"trt_engine_cache_enable": "True"}},  # or each start builds again
    "NvTensorRTRTX": {"cuda": {}},
    "MIGraphX": {"rocm": {}},
    "WebGpu": {"gpu": {}},
    "OpenVINO": {kind: {"device_type": kind.upper()} for kind in ("cpu", "gpu", "npu")},
    "QNN": {"gpu": {"backend_type": "gpu"}, "npu": {"backend_type": "htp"}},
    "CoreML": {
        "gpu": {"ModelFormat": "MLProgram", "MLComputeUnits": "CPUAndGPU"},
        "npu": {"ModelFormat": "MLProgram", "MLComputeUnits": "CPUAndNeuralEngine"},
    },
    **{name: {"npu": {}} for name in ("VitisAI", "VSINPU", "Rknpu", "CANN")},
}
_PRECISION_OPTIONS = {
    ("CUDA", "fp32"): {"use_tf32": "0"},  # on by default
    ("CUDA", "tf32"): {"use_tf32": "1"},
    ("Tensorrt", "fp16"): {"trt_fp16_enable": "True"},
    ("Tensorrt", "int8"): {"trt_fp16_enable": "True", "trt_int8_enable": "True"},
    ("OpenVINO", "fp32"): {"precision": "FP32"},
}
_OURS_TO_SET = ("backend_path", "device_id", "trt_engine_cache_path")
_GRAPH_OPTIONS = ("enable_cuda_graph", "trt_cuda_graph_enable")
_PACKAGES = {
    "CUDA": ["onnxruntime-gpu[cuda,cudnn]", "cuda-bindings"],
    "Tensorrt": ["onnxruntime-gpu[cuda,cudnn]", "cuda-bindings", "tensorrt<11"],  # it links to 10
    "MIGraphX": ["onnxruntime-migraphx"],
    "OpenVINO": ["onnxruntime-openvino"],
}


class OnnxRuntimeSettings(GraphSettings):
    #: Whether int8 on the CPU provider has one scale for each output channel, which loses less.
    per_channel: bool = True
    #: The execution provider. By default it is `CPU`, `CUDA` or `MIGraphX`, by device. The devices
    #: `gpu` and `npu` need one.
    provider: Text | None = None
    #: Options for the provider, each as `key=value`. Those that choose the device or precision are
    #: set for you.
    provider_options: list[Annotated[str, Field(pattern=r"^[^=\s]+=")]] = []
    #: The module of a plug-in provider, such as `onnxruntime_qnn`. It must have
    #: `get_library_path()`.
    plugin: Text | None = None

    @field_validator("provider_options", mode="before")
    @classmethod
    def _as_list(cls, options: object) -> object:
        return [options] if isinstance(options, str) else options


@dataclass(frozen=True)
class Provider:
    short_name: str
    device: str
    options: dict[str, str]
    is_plugin: bool
    behind: dict[str, dict[str, str]]  # providers for the nodes that it leaves, with their options

    @property
    def name(self) -> str:
        return self.short_name + _SUFFIX

    @classmethod
    def of(cls, deployment: Deployment) -> Self:
        settings = OnnxRuntimeSettings.model_validate(deployment.settings)
        name = _short_name(settings, deployment.device)
        if name == "CUDA" and deployment.precision == "int8":
            raise RejectedError(
                "The CUDA provider has no int8. Use provider: Tensorrt, or target: tensorrt."
            )
        fixed = _KNOWN.get(name, {}).get(deployment.device, {})
        fixed = fixed | _PRECISION_OPTIONS.get((name, deployment.precision), {})
        stated = dict(option.split("=", 1) for option in settings.provider_options)
        clash = [key for key in fixed if stated.get(key, fixed[key]) != fixed[key]]
        if clash := clash or [key for key in _OURS_TO_SET if key in stated]:
            raise CandidateError(
                f"The option {clash[0]} follows from the candidate's device, precision and build. "
                "Remove it from provider_options."
            )
        if any(stated.get(key, "0").lower() not in ("0", "false") for key in _GRAPH_OPTIONS):
            raise CandidateError(
                "With that option, each batch could get the first one's answer. Remove it from "
                "provider_options, and on the CUDA provider set cuda_graphs: true."
            )
        if settings.cuda_graphs and (name != "CUDA" or settings.plugin):
            raise CandidateError("cuda_graphs needs the built-in CUDA provider. Remove it.")
        if settings.plugin:
            _register(name + _SUFFIX, _plugin_library(settings.plugin))
        behind = {}
        if name == "Tensorrt" and not settings.plugin:
            behind[CUDA] = {"use_tf32": "1" if deployment.precision == "tf32" else "0"}
        return cls(name, deployment.device, fixed | stated, bool(settings.plugin), behind)

    def with_graphs(self) -> Self:
        return replace(self, options=self.options | {"enable_cuda_graph": "1"})

    def device_names(self) -> list[str | None]:
        """One for each device, or None where it has no name. Raises if there is none to run on."""
        import onnxruntime

        if not self.is_plugin and self.name not in onnxruntime.get_available_providers():
            raise CandidateError(self._not_installed())
        if self.device == "cuda":
            return [*_nvidia_gpus()]
        if listed := self._listed():
            return [each.device.metadata.get("Description") for each in listed]
        if self.is_plugin or self.short_name not in _KNOWN:
            raise CandidateError(f"{self.name} finds no {self.device.upper()} on this host.")
        return [None]  # an older provider, which lists no devices: only a session tells

    def open(self, model: Path, options: Any, shape: Shape | None) -> Any:
        """By default ONNX Runtime answers any failure by carrying on with the CPU."""
        import onnxruntime

        self.device_names()
        own = dict(self.options)
        if self.short_name == "Tensorrt":
            # A cached engine's name ignores the shape that it was built for.
            own["trt_engine_cache_path"] = str(model.with_name(f"engines-{shape}"))
            with contextlib.suppress(ImportError):  # then its libraries must be the system's
                importlib.import_module("tensorrt")  # loads its wheel's, as preload_dlls does not
        providers = None if self.is_plugin else [(self.name, own), *self.behind.items()]
        if self.is_plugin:
            device = self._listed()[int(os.environ.get(DEVICE_INDEX, 0))]
            options.add_provider_for_devices([device], own)
        elif self.device == "cuda":
            onnxruntime.preload_dlls()  # CUDA and cuDNN from their wheels, if they came that way
        session = onnxruntime.InferenceSession(model, options, providers, enable_fallback=False)
        for name in (self.name, *self.behind):
            if name not in session.get_providers():
                raise CandidateError(
                    f"{name} did not start, and the CPU may not stand in for it. "
                    "The log says which library or driver it lacks."
                )
        return session

    def _listed(self) -> list[Any]:
        import onnxruntime

        kind = _HARDWARE_TYPES[self.device]
        devices = onnxruntime.get_ep_devices()
        return [
            each for each in devices if (each.ep_name, each.device.type.name) == (self.name, kind)
        ]

    def _not_installed(self) -> str:
        lacks = f"This ONNX Runtime has no {self.name}"
        if packages := _PACKAGES.get(self.short_name):
            return f"{lacks}: pip uninstall -y onnxruntime && pip install {shlex.join(packages)}"
        return f"{lacks}. Install its maker's build, or name its plugin in settings."


def packages_for(deployment: Deployment) -> list[str]:
    """Empty for a provider that the usual package has, or whose maker ships it otherwise."""
    settings = OnnxRuntimeSettings.model_validate(deployment.settings)
    return _PACKAGES.get(_short_name(settings, deployment.device), [])


def _short_name(settings: OnnxRuntimeSettings, device: str) -> str:
    fitting = [name for name, devices in _KNOWN.items() if device in devices]
    stated = (settings.provider or _DEFAULTS.get(device, "")).removesuffix(_SUFFIX)
    if not stated:
        raise CandidateError(
            f"Choose its provider with settings.provider: {', '.join(fitting)} or another."
        )
    name = next((known for known in _KNOWN if known.lower() == stated.lower()), stated)
    if name in _KNOWN and name not in fitting:
        devices = " or ".join(_KNOWN[name])
        raise CandidateError(f"The {name} provider does not run on {device}. Use {devices}.")
    return name


def _nvidia_gpus() -> list[str]:
    try:
        names = cuda.gpu_names()
    except ImportError:
        raise CandidateError(
            "The GPU's name is unknown without: pip install cuda-bindings"
        ) from None
    if not names:
        raise CandidateError(cuda.no_gpu())
    return names


def _plugin_library(module: str) -> str:
    try:
        return str(importlib.import_module(module).get_library_path())
    except (ImportError, AttributeError) as error:
        raise CandidateError(
            f"The plugin {module} is unusable ({error}). Install its maker's package."
        ) from error


@functools.cache  # a second registration is an error
def _register(name: str, path: str) -> None:
    import onnxruntime

    try:
        onnxruntime.register_execution_provider_library(name, path)
    except Exception as error:
        raise CandidateError(f"ONNX Runtime cannot load {name}: {error}") from error


def operators_left(
    provider: Provider, model: Path, options: Any, shape: Shape | None
) -> dict[str, list[str]]:
    """By the provider that they are left to. Shape arithmetic may be; most products may not."""
    if provider.name == CPU:
        return {}
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    session = provider.open(model, options, shape)
    if not hasattr(session, "get_provider_graph_assignment_info"):
        raise CandidateError("This ONNX Runtime does not tell what runs on the CPU. Upgrade it.")
    left: dict[str, list[Any]] = {name: [] for name in (CPU, *provider.behind)}
    taken: list[Any] = []
    for part in session.get_provider_graph_assignment_info():
        left.get(part.ep_name, taken).extend(part.get_nodes())
    others = (node for nodes in left.values() for node in nodes)
    products = [f"{node.name} ({node.op_type})" for node in others if is_product(node.op_type)]
    if len(products) > sum(is_product(node.op_type) for node in taken):
        raise unsupported(provider.name, products)
    return {name: sorted({node.op_type for node in nodes}) for name, nodes in left.items()}


def precision_as_run(provider: Provider, model: Path, options: Any) -> str:
    """From the optimised graph: a provider without fp16 kernels silently computes in fp32."""
    import onnx

    if provider.short_name not in SHOW_THEIR_GRAPH:
        return compute_precision(onnx.load(model, load_external_data=False))
    with tempfile.TemporaryDirectory() as scratch:
        options.optimized_model_filepath = optimised = str(Path(scratch, model.name))
        key = "session.optimized_model_external_initializers_file_name"
        options.add_session_config_entry(key, "weights")  # a single file holds 2 GB at most
        provider.open(model, options, None)
        return compute_precision(onnx.load(optimised, load_external_data=False))
