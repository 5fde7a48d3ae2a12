"""PyTorch on CPUs and on NVIDIA, AMD and Apple GPUs: eager, or compiled by Inductor."""

import os
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal

from numpy.typing import NDArray

from chiptrial.errors import CandidateError, RejectedError
from chiptrial.models.exported import require_pytorch
from chiptrial.spec.base import Setting
from chiptrial.spec.builds import Build, Readback
from chiptrial.spec.candidate import Deployment
from chiptrial.targets.base import (
    ModelJob,
    NamedSettings,
    Probe,
    Runtime,
    Target,
    Tensors,
    installed_versions,
    unavailable,
)
from chiptrial.targets.buckets import Shape, example_inputs
from chiptrial.targets.common import require_one_device, visible_gpus
from chiptrial.targets.cuda_graphs import GRAPHS_EXAMPLE, Graphs, GraphSettings, Run, has_graphs
from chiptrial.targets.tensor.torch import devices as torch_devices
from chiptrial.targets.tensor.torch.cuda import Recorder, on_host

_PACKAGE = "inductor.pt2"
_DTYPES = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}


class TorchSettings(GraphSettings):
    #: With `inductor`, one library is compiled ahead of time for all shapes. That needs a C++
    #: compiler and, on a GPU, the CUDA toolkit or ROCm's headers. It takes no int8.
    mode: Literal["eager", "inductor"] = "eager"
    #: Whether Inductor times several kernels for each matrix product.
    max_autotune: bool = False


class TorchRuntime(Runtime):
    def __init__(self, job: ModelJob, built: Path) -> None:
        import torch

        torch.set_num_threads(job.deployment.threads)
        self._device = torch_devices.select(job.deployment)
        self._names = job.signature.inputs
        self._is_quantised = False
        settings = _settings(job.deployment)
        buckets = settings.graph_buckets(job) if has_graphs(built) else None
        if settings.mode == "inductor":
            # Between threads it waits on CUDA events, which a capture forbids.
            self._module = torch._inductor.aoti_load_package(
                str(built / _PACKAGE), run_single_threaded=bool(buckets)
            )
        else:
            self._module = _module(job, self._device)
            quantised = torch.ao.nn.quantized.dynamic.Linear
            self._is_quantised = any(isinstance(part, quantised) for part in self._module.modules())
        smallest = Shape(1, 2 * job.signature.length_unit)
        self._sample = self._logits(example_inputs(job.signature, smallest))
        self._run: Run = self._plain
        if buckets:
            recorder = Recorder(self._module, self._names, self._device)
            self._run = Graphs(job, buckets, self._plain, recorder.capture).run

    def _logits(self, inputs: Tensors) -> Any:
        import torch

        device, is_pinned = self._device, self._device.type == "cuda"
        tensors = (on_host(inputs[name], device) for name in self._names)
        with torch.inference_mode():
            return self._module(*(each.to(device, non_blocking=is_pinned) for each in tensors))

    def run(self, inputs: Tensors) -> NDArray[Any]:
        return self._run(inputs)

    def _plain(self, inputs: Tensors) -> NDArray[Any]:
        logits: NDArray[Any] = self._logits(inputs).cpu().float().numpy()  # waits for the device
        return logits

    def readback(self) -> Readback:
        """From a result that the model really gave."""
        import torch

        precisions = {getattr(torch, dtype): name for name, dtype in _DTYPES.items()}
        precision = "int8" if self._is_quantised else precisions[self._sample.dtype]
        return torch_devices.readback(self._sample.device, precision)

    def device_memory_bytes(self) -> int | None:
        return torch_devices.memory_bytes(self._device)


class Torch(Target):
    model_format = "transformers"
    precisions: ClassVar = {
        "cpu": ("fp32", "bf16", "fp16", "int8"),
        "cuda": ("fp32", "tf32", "bf16", "fp16"),
        "rocm": ("fp32", "bf16", "fp16"),
        "mps": ("fp32", "bf16", "fp16"),
    }
    Settings = TorchSettings

    def probe(self, deployment: Deployment) -> Probe:
        require_one_device(deployment)
        _settings(deployment).check(deployment)
        versions = installed_versions("torch", "transformers")
        if len(versions) < 2:
            return unavailable("PyTorch or Transformers is missing: pip install torch transformers")
        if is_inductor := _settings(deployment).mode == "inductor":
            if deployment.precision == "int8":
                raise RejectedError("Inductor takes no dynamic int8. Use mode: eager.")
            if not any(map(shutil.which, (os.environ.get("CXX", "g++"), "clang++"))):
                return unavailable("Inductor needs a C++ compiler: install g++, or set CXX.")
        if deployment.device == "cpu":
            return Probe(can_compile=True, can_run=True, versions=versions)
        if not (names := torch_devices.names(deployment.device)):
            return unavailable(torch_devices.missing(deployment.device))
        if is_inductor and (missing := _missing_toolkit(deployment.device)):
            return unavailable(missing)
        return Probe(can_compile=True, can_run=True, devices=names, versions=versions)

    def example_settings(self, device: str) -> NamedSettings:
        graphs = GRAPHS_EXAMPLE if device == "cuda" else {}
        return {"": {}, **graphs, "inductor": {"mode": "inductor"}}

    def compile(self, job: ModelJob, out: Path) -> Build:
        require_pytorch(job.model)
        chosen = _settings(job.deployment)
        settings: dict[str, Setting | list[Setting]] = {"mode": chosen.mode}
        if job.deployment.precision == "int8":
            if job.signature.fixed:
                _check_mostly_linear(job)
            settings["quantization"] = "dynamic, Linear layers"
        if job.deployment.device == "cuda":
            settings |= {"tf32": job.deployment.precision == "tf32", "cudnn_attention": False}
        if chosen.mode == "inductor":
            _compile_ahead(job, chosen, out / _PACKAGE)
            settings["max_autotune"] = chosen.max_autotune
        build = Build(settings=settings, serves_any_batch=chosen.mode == "eager")
        return chosen.tried(build, chosen.graph_buckets(job), out, lambda: self.load(job, out))

    def load(self, job: ModelJob, built: Path) -> Runtime:
        return TorchRuntime(job, built)

    def device_env(self, deployment: Deployment, devices: Sequence[int]) -> dict[str, str]:
        if deployment.device in ("cuda", "rocm"):
            return visible_gpus(deployment.device, devices)
        # With this on, an operator that Metal lacks would run on the CPU, and nothing would tell.
        return {"PYTORCH_ENABLE_MPS_FALLBACK": "0"} if deployment.device == "mps" else {}


def _settings(deployment: Deployment) -> TorchSettings:
    return TorchSettings.model_validate(deployment.settings)


def _missing_toolkit(device: str) -> str:
    """Inductor's library includes the toolkit's headers, and looks for them only there."""
    from torch.utils import cpp_extension

    variable = f"{device.upper()}_HOME"
    if device == "mps" or getattr(cpp_extension, variable):
        return ""
    toolkit = "the CUDA toolkit" if device == "cuda" else "ROCm's headers"
    return f"Inductor needs {toolkit}: install that, or set {variable}, or use mode: eager."


def _module(job: ModelJob, device: Any) -> Any:
    import torch

    from chiptrial.models.pytorch import load_module

    dtype = getattr(torch, _DTYPES.get(job.deployment.precision, "float32"))
    module = load_module(job.model, job.signature.inputs, dtype).to(device)
    if job.deployment.precision == "int8":
        torch.ao.quantization.quantize_dynamic(module, {torch.nn.Linear}, inplace=True)
    return module


def _check_mostly_linear(job: ModelJob) -> None:
    import torch

    from chiptrial.models.pytorch import load_module

    parts = list(load_module(job.model, job.signature.inputs).modules())
    linear, convolved = (
        sum(part.weight.numel() for part in parts if isinstance(part, kind))
        for kind in (torch.nn.Linear, torch.nn.modules.conv._ConvNd)
    )
    if convolved > linear:
        raise RejectedError(
            "PyTorch's dynamic int8 leaves convolutions in fp32, and they hold most of this "
            "model. For int8, use onnxruntime or openvino with dataset.calibration."
        )


def _compile_ahead(job: ModelJob, settings: TorchSettings, path: Path) -> None:
    """One library for all shapes. torch.compile would compile in each replica, and under load."""
    import torch

    from chiptrial.models.pytorch import exported_program

    device = torch_devices.select(job.deployment)
    # A size of 1 would be frozen into the graph.
    length = min(64 * job.signature.length_unit, job.signature.max_length)
    shape = Shape(max(2, job.most_rows), length)
    arrays = example_inputs(job.signature, shape)
    example = {name: torch.from_numpy(array).to(device) for name, array in arrays.items()}
    program = exported_program(_module(job, device), job.signature, example)
    options = {
        "max_autotune": settings.max_autotune,
        "cpp.dynamic_threads": True,  # one build serves every value of `threads`
        "aot_inductor.precompile_headers": False,  # they pay only from the second build
    }
    with tempfile.TemporaryDirectory() as cache, torch.no_grad():
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache  # a warm one would flatter the compile time
        try:
            torch._inductor.aoti_compile_and_package(
                program, package_path=str(path), inductor_configs=options
            )
        except torch._inductor.exc.InductorError as error:
            raise CandidateError(f"Inductor failed: {error.inner_exception}") from error
        finally:
            del os.environ["TORCHINDUCTOR_CACHE_DIR"]


target = Torch()
