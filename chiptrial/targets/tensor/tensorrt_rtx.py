"""TensorRT-RTX. It builds for a GPU that is not there, and makes its kernels at load."""

import re
from typing import Any, ClassVar, Literal

from chiptrial.errors import CandidateError
from chiptrial.spec.base import Setting
from chiptrial.spec.candidate import Deployment
from chiptrial.targets.base import ModelJob, Probe, unavailable
from chiptrial.targets.tensor.tensorrt import TensorRtTarget, cuda
from chiptrial.targets.tensor.tensorrt.engine import TensorRtSettings

# Compute capabilities by name. The first match counts: the "RTX 2000 Ada" is no RTX 20.
_ARCHITECTURES = {
    "SM121": r"\b(gb10|dgx spark)\b",
    "SM120": r"\brtx ?(pro \d{4}|50[5-9]0)",
    "SM89": r"\b(ada|l4|l40s?)\b|\brtx ?40[5-9]0",
    "SM86": r"\b(a2|a10g?|a16|a40)\b|\brtx ?(a\d{3,4}|30[5-9]0)",
    "SM80": r"\b(a100|a30)\b",
    "SM75": r"\b(t4|quadro rtx|titan rtx)\b|\brtx ?20[6-8]0",
}


class TensorRtRtxSettings(TensorRtSettings):
    # NVIDIA's default, lazy, compiles kernels for each new shape during the measurement.
    #: With `lazy`, which is NVIDIA's default, or `eager`, a kernel is compiled for each new shape.
    #: That can be faster, but it happens during the measurement.
    kernel_specialization: Literal["none", "lazy", "eager"] = "none"


class TensorRtRtx(TensorRtTarget):
    product = "TensorRT-RTX"
    module = "tensorrt_rtx"
    requirement = "tensorrt-rtx>=1.7"
    Settings = TensorRtRtxSettings
    example_accelerators: ClassVar = {"cuda": "RTX 4090"}

    def probe_gpus(
        self, deployment: Deployment, gpus: list[str], versions: dict[str, str]
    ) -> Probe:
        if gpus:
            return super().probe_gpus(deployment, gpus, versions)
        if architecture(deployment.accelerator):
            return Probe(can_compile=True, can_run=False, missing=cuda.no_gpu(), versions=versions)
        return unavailable(
            f"{cuda.no_gpu()} To build without one, set accelerator to a Turing, Ampere, Ada or "
            "RTX Blackwell GPU, such as RTX 4090 or L4. For an H100 or B200, use target: tensorrt."
        )

    def choose_gpu(self, trt: Any, config: Any, deployment: Deployment) -> dict[str, Setting]:
        gpus = cuda.gpu_names()
        name = architecture(deployment.accelerator) or ("CURRENT" if gpus else "NONE")
        capability = getattr(trt.ComputeCapability, name, trt.ComputeCapability.NONE)
        config.num_compute_capabilities = 1
        if not config.set_compute_capability(capability, 0):
            raise CandidateError(f"This TensorRT-RTX cannot build for {deployment.accelerator}.")
        return {"compiled_for": gpus[0] if name == "CURRENT" else name}

    def make_context(self, trt: Any, engine: Any, job: ModelJob) -> Any:
        chosen = TensorRtRtxSettings.model_validate(job.deployment.settings).kernel_specialization
        # Kept: the context reads it for as long as it lives.
        self._runtime_config = config = engine.create_runtime_config()
        config.dynamic_shapes_kernel_specialization_strategy = getattr(
            trt.DynamicShapesKernelSpecializationStrategy, chosen.upper()
        )
        return engine.create_execution_context(config)


def architecture(accelerator: str | None) -> str | None:
    name = re.sub(r"[-_]", " ", accelerator or "").lower()
    return next((sm for sm, pattern in _ARCHITECTURES.items() if re.search(pattern, name)), None)


target = TensorRtRtx()
