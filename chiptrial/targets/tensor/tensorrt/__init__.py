"""TensorRT 10 and 11, and what it shares with TensorRT-RTX: a separate product, nearly one API."""

import importlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

from chiptrial.spec.base import Setting
from chiptrial.spec.builds import Build
from chiptrial.spec.candidate import Deployment
from chiptrial.targets.base import (
    ModelJob,
    NamedSettings,
    Probe,
    Runtime,
    Stack,
    Target,
    unavailable,
)
from chiptrial.targets.buckets import Buckets
from chiptrial.targets.common import require_one_device, visible_devices
from chiptrial.targets.cuda_graphs import GRAPHS_EXAMPLE, GraphSettings, has_graphs
from chiptrial.targets.tensor.tensorrt import cuda
from chiptrial.targets.tensor.tensorrt.engine import TensorRtEngine, TensorRtSettings, build_engine

_OLDEST_MAJOR = 10


class TensorRtTarget(Target):
    product: ClassVar[str]
    module: ClassVar[str]
    requirement: ClassVar[str]

    model_format = "onnx"
    precisions: ClassVar = {"cuda": ("fp32", "tf32", "bf16", "fp16", "int8", "fp8")}
    Settings: ClassVar[type[TensorRtSettings]] = TensorRtSettings
    builds_whole_model = True

    def stack(self, deployment: Deployment) -> Stack:
        return Stack(packages=[self.requirement, "cuda-bindings>=12.9"])

    def probe(self, deployment: Deployment) -> Probe:
        require_one_device(deployment)
        package = self.module.replace("_", "-")
        try:
            # By import: Jetson images and NVIDIA's archives install it with no package metadata.
            version, gpus = self._trt().__version__, cuda.gpu_names()
        except ImportError as error:
            return unavailable(
                f"{self.product} is missing ({error}): pip install {package} cuda-bindings"
            )
        return self.probe_gpus(deployment, gpus, {package: version})

    def probe_gpus(
        self, deployment: Deployment, gpus: list[str], versions: dict[str, str]
    ) -> Probe:
        """What an installed SDK can do with these GPUs."""
        if not gpus:
            return unavailable(f"{cuda.no_gpu()} {self.product} needs one even to build.")
        return Probe(can_compile=True, can_run=True, devices=gpus, versions=versions)

    def compile(self, job: ModelJob, out: Path) -> Build:
        trt = self._trt()
        settings = self.Settings.model_validate(job.deployment.settings)
        return build_engine(
            trt,
            self.product,
            job,
            settings,
            out,
            lambda config: self.choose_gpu(trt, config, job.deployment),
        )

    def choose_gpu(self, trt: Any, config: Any, deployment: Deployment) -> dict[str, Setting]:
        """Point the builder at a GPU, and say which."""
        return {"compiled_for": cuda.gpu_names()[0]}

    def load(self, job: ModelJob, built: Path) -> Runtime:
        trt = self._trt()
        graphs = self.graph_buckets(job) if has_graphs(built) else None
        return TensorRtEngine(
            trt, job, built, lambda engine: self.make_context(trt, engine, job), graphs
        )

    def graph_buckets(self, job: ModelJob) -> Buckets | None:
        return None

    def make_context(self, trt: Any, engine: Any, job: ModelJob) -> Any:
        return engine.create_execution_context()

    def device_env(self, deployment: Deployment, devices: Sequence[int]) -> dict[str, str]:
        return visible_devices("CUDA_VISIBLE_DEVICES", devices)

    def _trt(self) -> Any:
        return importlib.import_module(self.module)


class TensorRtGraphSettings(TensorRtSettings, GraphSettings):
    pass


class TensorRt(TensorRtTarget):
    """It times its kernels as it builds, so it builds only on the GPU itself."""

    product = "TensorRT"
    module = "tensorrt"
    requirement = "tensorrt>=10,<12"
    Settings = TensorRtGraphSettings

    def probe(self, deployment: Deployment) -> Probe:
        _graph_settings(deployment).check(deployment)
        return super().probe(deployment)

    def example_settings(self, device: str) -> NamedSettings:
        return {"": {}, **GRAPHS_EXAMPLE}

    def compile(self, job: ModelJob, out: Path) -> Build:
        build, settings = super().compile(job, out), _graph_settings(job.deployment)
        return settings.tried(build, self.graph_buckets(job), out, lambda: self.load(job, out))

    def graph_buckets(self, job: ModelJob) -> Buckets | None:
        return _graph_settings(job.deployment).graph_buckets(job)

    def probe_gpus(
        self, deployment: Deployment, gpus: list[str], versions: dict[str, str]
    ) -> Probe:
        if int((version := versions["tensorrt"]).partition(".")[0]) < _OLDEST_MAJOR:
            return unavailable(f"TensorRT {version} is too old: pip install 'tensorrt>=10,<12'")
        return super().probe_gpus(deployment, gpus, versions)


def _graph_settings(deployment: Deployment) -> GraphSettings:
    return TensorRtGraphSettings.model_validate(deployment.settings)


target = TensorRt()
