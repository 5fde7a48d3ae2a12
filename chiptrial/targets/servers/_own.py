"""Our own server for generated text, which batches in the same way whichever engine it is given."""

import re
from abc import abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from chiptrial.ml_tasks.text_generation.architectures import Architecture, family_problem
from chiptrial.ml_tasks.text_generation.graphs import GRAPH_FILES, GraphName, Graphs
from chiptrial.processes import module_command
from chiptrial.spec.base import Setting
from chiptrial.spec.builds import Build, Readback
from chiptrial.spec.candidate import Deployment
from chiptrial.targets.base import ModelJob, Probe, Stack, Target
from chiptrial.targets.servers.base import GenerationTarget, ServerCommand

if TYPE_CHECKING:  # they import PyTorch
    from chiptrial.ml_tasks.text_generation.graph_network import Run
    from chiptrial.ml_tasks.text_generation.networks import Network

READBACK_LINE = "readback: "
MEMORY_LINE = "device memory: "
# Their inputs hold a few huge values, which would leave int8 no steps for the rest.
KEPT_IN_FP32 = ("down_proj", "fc2", "dense_4h_to_h", ".wo")
_INT8 = "dynamic, per channel; down projections stay fp32"
_CPU_SEQUENCES, _ACCELERATOR_SEQUENCES = 8, 64  # run at once, unless max_batch_size is stated


class OwnServer(GenerationTarget):
    plain: ClassVar[Target]  # the same engine, for models that take one pass

    @abstractmethod
    def load(self, job: ModelJob, built: Path) -> tuple["Network", Readback]:
        """In the server's process."""

    def model_problem(self, architecture: Architecture, config: Mapping[str, Any]) -> str:
        return family_problem(architecture, config)

    def probe(self, deployment: Deployment) -> Probe:
        return self.plain.probe(deployment)

    def compile(self, job: ModelJob, out: Path) -> Build:
        size = _CPU_SEQUENCES if job.deployment.device == "cpu" else _ACCELERATOR_SEQUENCES
        return Build(serves_any_batch=True, default_batch_size=size)

    def command(self, job: ModelJob, built: Path, port: int) -> ServerCommand:
        command = module_command(
            "chiptrial.serve.generation_server",
            job.model_dump_json(),
            built,
            port,
            python=job.deployment.python,
        )
        server = ServerCommand(command, {"batching": "continuous", "prefix caching": False})
        server.settings["decoding"] = "greedy, whatever the model's config asks for"
        if job.deployment.precision == "int8":
            server.settings["quantization"] = _INT8
        return server

    def readback(self, job: ModelJob, built: Path, log: str) -> Readback:
        return Readback.model_validate_json(re.findall(f"(?m)^{READBACK_LINE}(.*)", log)[-1])

    def device_memory_bytes(
        self, job: ModelJob, built: Path, log: str, kv_cache_tokens: int | None
    ) -> int | None:
        return max(map(int, re.findall(rf"(?m)^{MEMORY_LINE}(\d+)", log)), default=None)


def graph_jobs(job: ModelJob) -> dict[GraphName, ModelJob]:
    """Each exported graph, as a model of its own."""
    names = Graphs.read(job.model.parent).inputs
    return {n: job.model_copy(update={"model": job.model.with_name(GRAPH_FILES[n])}) for n in names}


class GraphServer(OwnServer):
    """The engine compiles each of the model's ONNX graphs as it would any other."""

    model_format = "onnx"
    builds_whole_model = True

    @abstractmethod
    def open(self, job: ModelJob, built: Path) -> tuple["Run", Readback]:
        """One graph's build, with all of its outputs."""

    def compile_graph(self, job: ModelJob, out: Path) -> Build:
        return self.plain.compile(job, out)

    def stack(self, deployment: Deployment) -> Stack:
        return self.plain.stack(deployment)

    def compile(self, job: ModelJob, out: Path) -> Build:
        settings: dict[str, Setting | list[Setting]] = {"KV cache": "passed to and from each step"}
        for name, its_job in graph_jobs(job).items():
            (out / name).mkdir()
            settings |= self.compile_graph(its_job, out / name).settings
        Graphs.read(job.model.parent).write(out)
        return super().compile(job, out).model_copy(update={"settings": settings})

    def load(self, job: ModelJob, built: Path) -> tuple["Network", Readback]:
        import torch

        from chiptrial.ml_tasks.text_generation.graph_network import GraphNetwork

        torch.set_num_threads(1)  # it only keeps the batch, and the cores are the engine's
        graphs = Graphs.read(built)
        opened = {name: self.open(job, built / name) for name in graphs.inputs}
        network = GraphNetwork(graphs, {name: run for name, (run, _) in opened.items()})
        readbacks = [readback for _, readback in opened.values()]
        unlike = (each for each in readbacks if each.precision != job.deployment.precision)
        return network, next(unlike, readbacks[0])
