"""TensorRT-RTX's verdict on the graphs of a model that generates text. Nothing runs them."""

import importlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

from chiptrial.ml_tasks.text_generation.architectures import Architecture, family_problem
from chiptrial.ml_tasks.text_generation.graphs import Axis, Graphs, Shapes
from chiptrial.ml_tasks.text_generation.prompting import Prompting
from chiptrial.spec.builds import Build
from chiptrial.spec.candidate import Deployment
from chiptrial.targets.base import ModelJob, Probe, Stack
from chiptrial.targets.servers._own import graph_jobs
from chiptrial.targets.servers.base import Generating
from chiptrial.targets.tensor.tensorrt.engine import Ranges, TensorRtSettings, build_engine
from chiptrial.targets.tensor.tensorrt_rtx import target as plain

_NOT_RUN = (
    "chiptrial generates no text with TensorRT-RTX. To measure this GPU, use torch or a server of "
    "your own, as target: endpoint."
)


class TensorRtRtxGraphs(Generating):
    model_format = "onnx"
    precisions: ClassVar = {"cuda": ("fp32", "tf32", "bf16", "fp16")}
    Settings = TensorRtSettings
    compiles_only = True

    def model_problem(self, architecture: Architecture, config: Mapping[str, Any]) -> str:
        return family_problem(architecture, config)

    def stack(self, deployment: Deployment) -> Stack:
        return plain.stack(deployment)

    def probe(self, deployment: Deployment) -> Probe:
        found = plain.probe(deployment)
        not_run = {"can_run": False, "missing": _NOT_RUN}
        return found.model_copy(update=not_run) if found.can_compile else found

    def compile(self, job: ModelJob, out: Path) -> Build:
        trt, deployment = importlib.import_module(plain.module), job.deployment
        chosen = TensorRtSettings.model_validate(deployment.settings)
        context = Prompting.read(job.prepared).context_tokens
        sizes = _sizes(deployment.max_batch_size, min(chosen.typical_length, context - 1), context)
        inputs, builds = Graphs.read(job.model.parent).inputs, {}
        for name, its_job in graph_jobs(job).items():
            (out / name).mkdir()
            builds[name] = build_engine(
                trt,
                plain.product,
                its_job,
                chosen,
                out / name,
                lambda config: plain.choose_gpu(trt, config, deployment),
                _ranges(inputs[name], sizes),
            )
        engine_bytes = sum(int(each.facts["engine_bytes"]) for each in builds.values())
        facts = builds["step"].facts | {"engines": len(builds), "engine_bytes": engine_bytes}
        return Build(settings=builds["step"].settings, facts=facts)


def _sizes(rows: int, typical: int, context: int) -> list[dict[Axis, int]]:
    """The least, the usual and the largest. In each, all tokens are the past and the new ones."""
    by_axis: dict[Axis, tuple[int, int, int]] = {
        "batch": (1, rows, rows),
        "new": (1, 1, context),
        "past": (0, typical, context),
        "all": (1, typical + 1, 2 * context),
        "source": (1, typical, context),
        "features": (1, 1, rows * context),
    }
    return [{axis: sizes[at] for axis, sizes in by_axis.items()} for at in range(3)]


def _ranges(shapes: Shapes, sizes: list[dict[Axis, int]]) -> Ranges:
    return {
        name: [tuple(n if isinstance(n, int) else each[n] for n in shape) for each in sizes]
        for name, shape in shapes.items()
    }


target = TensorRtRtxGraphs()
