"""OpenVINO on CPUs, and on Intel's GPUs and NPUs."""

import os
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

from numpy.typing import NDArray

from chiptrial.errors import CandidateError, RejectedError
from chiptrial.spec.accelerator_names import same_accelerator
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
from chiptrial.targets.common import commonest, require_one_device, unsupported
from chiptrial.targets.onnx_quantize import save_at_precision

_MODEL = "model.xml"
_DEVICE_INDEX = "CHIPTRIAL_OPENVINO_DEVICE"  # OpenVINO has no variable that hides devices
_PRODUCTS = ("FullyConnected", "Convolution")
_CARRIERS = ("Input", "Const", "Output", "Result", "Reorder", "Convert")  # they compute nothing
_HINTS = {"fp32": "f32", "bf16": "bf16", "fp16": "f16"}
_PRECISIONS = {hint: name for name, hint in _HINTS.items()} | {"i8": "int8", "u8": "int8"}


class OpenVinoRuntime(Runtime):
    def __init__(self, job: ModelJob, built: Path) -> None:
        import openvino

        self._core = openvino.Core()
        self._buckets = _buckets(job)
        device, config = _device(self._core, job.deployment), _config(job.deployment)
        self._requests: dict[Shape | None, Any] = {}
        shapes: Sequence[Shape | None] = self._buckets.shapes if self._buckets else [None]
        for shape in shapes:
            model = self._core.read_model(built / _MODEL)
            if shape:
                _fix_shape(model, job, shape)
            self._compiled = self._core.compile_model(model, device, config)
            self._requests[shape] = self._compiled.create_infer_request()
        self._is_quantised = any(op.get_type_name() == "FakeQuantize" for op in model.get_ops())

    def run(self, inputs: Tensors) -> NDArray[Any]:
        shape, padded = self._buckets.pad(inputs) if self._buckets else (None, inputs)
        logits: NDArray[Any] = self._requests[shape].infer(dict(padded))[0]
        return logits[: rows_in(inputs)]

    def readback(self) -> Readback:
        devices = self._compiled.get_property("EXECUTION_DEVICES")
        device = devices if isinstance(devices, str) else devices[0]  # the NPU gives no list
        kind = device.partition(".")[0].lower()
        name = None if kind == "cpu" else self._core.get_property(device, "FULL_DEVICE_NAME")
        return Readback(device=kind, precision=self._precision(kind), accelerator=name)

    def _precision(self, kind: str) -> str:
        if kind == "npu":  # its driver shows no execution graph
            hint = self._compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name()
            return "int8" if self._is_quantised else _PRECISIONS.get(hint, str(hint))
        layers = [
            (info["layerType"].astype(str), info["runtimePrecision"].astype(str))
            for info in (op.get_rt_info() for op in self._compiled.get_runtime_model().get_ops())
        ]
        of_products = [precision for layer, precision in layers if layer in _PRODUCTS]
        of_others = [p for layer, p in layers if layer not in _CARRIERS and p in _HINTS.values()]
        in_use = commonest(of_products or of_others)
        return _PRECISIONS.get(in_use, in_use)


class OpenVino(Target):
    model_format = "onnx"
    precisions: ClassVar = {
        "cpu": ("fp32", "bf16", "fp16", "int8"),
        "gpu": ("fp32", "fp16", "int8"),
        "npu": ("fp16", "int8"),
    }
    Settings = BucketSettings
    builds_whole_model = True

    def stack(self, deployment: Deployment) -> Stack:
        return Stack(packages=["openvino>=2025.4"])

    def probe(self, deployment: Deployment) -> Probe:
        require_one_device(deployment)
        versions = installed_versions("openvino")
        if not versions:
            return unavailable("OpenVINO is missing: pip install openvino")
        if deployment.device == "cpu":
            return Probe(can_compile=True, can_run=True, versions=versions)

        import openvino

        if names := list(_devices(openvino.Core(), deployment).values()):
            return Probe(can_compile=True, can_run=True, devices=names, versions=versions)
        return unavailable(_no_device(deployment))

    def compile(self, job: ModelJob, out: Path) -> Build:
        import openvino

        core = openvino.Core()
        settings: dict[str, Setting | list[Setting]] = {}
        device, source = _device(core, job.deployment), job.model
        with tempfile.TemporaryDirectory() as scratch:
            if job.deployment.precision == "int8":
                source = Path(scratch, source.name)
                settings = save_at_precision(job, source, rest_in_fp16=False)
            model = _convert(core, source)
            openvino.save_model(model, out / _MODEL, compress_to_fp16=False)
        if buckets := _buckets(job):
            settings |= buckets.settings
            _fix_shape(model, job, buckets.shapes[0])
        _check_operators(core, model, device)
        OpenVinoRuntime(job, out)  # so that the device's compiler gives its verdict in this stage
        return Build(
            settings={**settings, **_config(job.deployment)}, serves_any_batch=buckets is None
        )

    def load(self, job: ModelJob, built: Path) -> Runtime:
        return OpenVinoRuntime(job, built)

    def device_env(self, deployment: Deployment, devices: Sequence[int]) -> dict[str, str]:
        return {_DEVICE_INDEX: str(devices[0])} if devices else {}


def _devices(core: Any, deployment: Deployment) -> dict[str, str]:
    """Names by id. Beside a discrete GPU there is often an integrated one, which is left out."""
    kind = deployment.device.upper()
    ids = [each for each in core.available_devices if each.partition(".")[0] == kind]
    names = {each: str(core.get_property(each, "FULL_DEVICE_NAME")) for each in ids}
    stated = deployment.accelerator or ""
    return {each: name for each, name in names.items() if same_accelerator(stated, name)} or names


def _device(core: Any, deployment: Deployment) -> str:
    if deployment.device == "cpu":
        return "CPU"
    if ids := list(_devices(core, deployment)):
        return ids[int(os.environ.get(_DEVICE_INDEX, 0))]
    raise CandidateError(_no_device(deployment))


def _no_device(deployment: Deployment) -> str:
    return (
        f"OpenVINO finds no Intel {deployment.device.upper()} here. It needs one, with its driver."
    )


def _config(deployment: Deployment) -> dict[str, Setting]:
    # Left alone, OpenVINO picks bf16 or fp16 wherever the device has them.
    rest = "f32" if deployment.device == "cpu" else "f16"
    config: dict[str, Setting] = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": _HINTS.get(deployment.precision, rest),
    }
    if deployment.device == "cpu":  # the replica is pinned already, to cores of our choosing
        config |= {"INFERENCE_NUM_THREADS": deployment.threads, "ENABLE_CPU_PINNING": False}
    return config


def _buckets(job: ModelJob) -> Buckets | None:
    """The NPU takes fixed shapes only. Other devices use them if any are stated."""
    settings = BucketSettings.model_validate(job.deployment.settings)
    if job.deployment.device == "npu" or settings != BucketSettings():
        return Buckets.of(job, settings, few=True)
    return None


def _fix_shape(model: Any, job: ModelJob, shape: Shape) -> None:
    signature = job.signature
    model.reshape({name: list(signature.shape_of(name, *shape)) for name in signature.inputs})


def _convert(core: Any, source: Path) -> Any:
    try:
        return core.read_model(source)
    except RuntimeError as error:
        if lacking := re.search(r"No conversion rule found for operations: (.+)", str(error)):
            raise unsupported("OpenVINO", lacking[1].split(", ")) from error
        if "OpConversionFailure" in str(error):
            raise RejectedError(f"OpenVINO cannot convert the model: {error}") from error
        raise


def _check_operators(core: Any, model: Any, device: str) -> None:
    supported = core.query_model(model, device)
    edges = ("Constant", "Parameter", "Result")
    lacking = [
        f"{op.get_friendly_name()} ({op.get_type_name()})"
        for op in model.get_ordered_ops()
        if op.get_friendly_name() not in supported and op.get_type_name() not in edges
    ]
    if lacking:
        raise unsupported(f"OpenVINO on {device}", lacking)


target = OpenVino()
