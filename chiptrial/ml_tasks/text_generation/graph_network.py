"""A network whose functions are ONNX graphs, which another engine runs on the CPU."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from numpy.typing import NDArray

from chiptrial.ml_tasks.text_generation.batching import DecodingBatch
from chiptrial.ml_tasks.text_generation.graphs import GraphName, Graphs
from chiptrial.ml_tasks.text_generation.networks import Network, StepInputs, Tensor

Run = Callable[[dict[str, NDArray[Any]]], Sequence[NDArray[Any]]]


class GraphNetwork(Network):
    def __init__(self, graphs: Graphs, runs: Mapping[GraphName, Run]) -> None:
        self.architecture, self.device = graphs.architecture, torch.device("cpu")
        self.end_tokens, self.image_token = graphs.end_tokens, graphs.image_token
        self.feature_width, self._runs = graphs.feature_width, runs
        shapes = graphs.inputs["step"].items()
        self._past = [shape for name, shape in shapes if name.startswith("past.")]

    def encode(self, ids: Tensor, mask: Tensor) -> list[Tensor]:
        return self._run("encode", {"ids": ids, "mask": mask})

    def see(self, tiles: Tensor) -> Tensor:
        return torch.cat([self._run("see", {"tiles": each})[0] for each in tiles.split(1)])

    def step(self, inputs: StepInputs, past: list[Tensor], source: list[Tensor]) -> Tensor:
        rows = len(inputs["ids"])
        before = past or [torch.zeros(rows, heads, 0, width) for _, heads, _, width in self._past]
        cached = {f"past.{at}": each for at, each in enumerate(before)}
        cached |= {f"source.{at}": each for at, each in enumerate(source)}
        logits, *past[:] = self._run("step", inputs | cached)
        return logits

    def log_probabilities(self, ids: list[int]) -> list[float]:
        """A token at a time, since the graph gives the logits of the last alone."""
        batch, found = DecodingBatch(self), list[float]()
        for at, token in enumerate(ids[1:]):
            logits = batch.step([ids[at]]) if at else batch.add([ids[:1]])
            found.append(float(logits[0].log_softmax(-1)[token]))
        return found

    def _run(self, name: GraphName, inputs: dict[str, Tensor]) -> list[Tensor]:
        """The tensors and the arrays share their memory."""
        arrays = {key: each.contiguous().numpy() for key, each in inputs.items()}
        return list(map(torch.from_numpy, self._runs[name](arrays)))
