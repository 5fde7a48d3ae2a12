"""CUDA graphs: a batch's kernels, recorded once for each bucket and then launched as one.

A graph replays fixed addresses and skips the host's code, so a faulty one raises nothing: it gives
an earlier batch's answer. Each is therefore checked against a plain run, whenever it is recorded.
"""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from chiptrial.errors import CandidateError
from chiptrial.ml_tasks.tensor import processor_for
from chiptrial.models.exported import Signature
from chiptrial.spec.builds import Build
from chiptrial.spec.candidate import Deployment
from chiptrial.targets.base import ModelJob, NamedSettings, Tensors
from chiptrial.targets.buckets import Buckets, BucketSettings, Shape, rows_in

log = logging.getLogger(__name__)

Run = Callable[[Tensors], NDArray[Any]]

# With stated buckets, so that the hardware check builds it once.
GRAPHS_EXAMPLE: NamedSettings = {
    "graphs": {"cuda_graphs": True, "batch_buckets": [1], "length_buckets": [16]}
}

_MARK = "cuda-graphs"  # in a build whose graphs passed
# The error allowed, as a share of the largest output and of the gap between two batches' outputs.
_OF_OUTPUT, _OF_GAP = 0.05, 0.25


class GraphSettings(BucketSettings):
    #: Whether to launch each batch as a CUDA graph. By default, graphs are used where shapes are
    #: fixed and the model allows it.
    cuda_graphs: bool | None = None

    def check(self, deployment: Deployment) -> None:
        """For a target whose buckets serve nothing but its graphs."""
        is_possible = deployment.device == "cuda" and self.cuda_graphs is not False
        if (self.cuda_graphs or self.batch_buckets or self.length_buckets) and not is_possible:
            raise CandidateError(
                f"{deployment.target} has buckets only for its CUDA graphs, and those only on "
                "device: cuda. Remove cuda_graphs and the buckets from settings."
            )

    def graph_buckets(self, job: ModelJob, *, few: bool = False) -> Buckets | None:
        # A graph holds no loop of tokens, and would pad every image to the largest size.
        is_plain = job.signature.fixed and not job.signature.is_decoded
        is_fixed = is_plain or self.batch_buckets or self.length_buckets
        is_wanted = is_fixed if self.cuda_graphs is None else self.cuda_graphs
        is_cuda = job.deployment.device == "cuda"
        return Buckets.of(job, self, few=few) if is_wanted and is_cuda else None

    def tried(
        self, build: Build, buckets: Buckets | None, out: Path, load: Callable[[], object]
    ) -> Build:
        """The build, with graphs if they load. A failed capture can spoil its process.

        So it is the compile stage that finds out, and every replica does as the build says.
        """
        if buckets is None:
            return build
        (out / _MARK).touch()
        try:
            load()
        except Exception as error:
            log.info("No CUDA graphs", exc_info=True)
            (out / _MARK).unlink()
            reason = str(error).strip().partition("\n")[0] or type(error).__name__
            if self.cuda_graphs:
                raise CandidateError(f"No CUDA graphs: {reason} Remove cuda_graphs.") from error
            facts = build.facts | {"no_cuda_graphs_because": reason}
            settings = build.settings | {"cuda_graphs": False}
            return build.model_copy(update={"settings": settings, "facts": facts})
        settings = build.settings | {"cuda_graphs": True} | buckets.settings
        return build.model_copy(update={"settings": settings, "serves_any_batch": False})


def has_graphs(built: Path) -> bool:
    return (built / _MARK).exists()


class Graphs:
    """`capture` records `plain` for its example's shape, and returns what replays that."""

    def __init__(
        self, job: ModelJob, buckets: Buckets, plain: Run, capture: Callable[[Tensors], Run]
    ) -> None:
        self._buckets, process = buckets, processor_for(job.prepared)
        rows = process(process.example_rows)

        def pair(shape: Shape) -> list[Tensors]:
            return [_probe(rows, first, shape, buckets.signature) for first in (0, 1)]

        # First, so that the memory which plain runs take is free again for the graphs.
        expected = {shape: [plain(each) for each in pair(shape)] for shape in buckets.shapes}
        self._replays = {shape: capture(pair(shape)[1]) for shape in buckets.shapes}
        for shape, replay in self._replays.items():  # last, since they may share memory
            _check(shape, [replay(each) for each in pair(shape)], expected[shape])

    def run(self, inputs: Tensors) -> NDArray[Any]:
        shape, padded = self._buckets.pad(inputs)
        return self._replays[shape](padded)[: rows_in(inputs)]


def _probe(rows: Tensors, first: int, shape: Shape, signature: Signature) -> Tensors:
    """The rows from `first` on, repeated, and cut or padded to this shape."""
    order = np.arange(first, first + shape.batch) % rows_in(rows)
    if signature.fixed:
        chosen = {name: array[order] for name, array in rows.items()}
        return Buckets([shape.batch], [], signature).pad(chosen)[1]
    kept = slice(-shape.length, None) if signature.padding_side == "left" else slice(shape.length)
    cut = {name: array[order, kept] for name, array in rows.items()}
    return Buckets([shape.batch], [shape.length], signature).pad(cut)[1]


def _check(shape: Shape, replayed: list[NDArray[Any]], plain: list[NDArray[Any]]) -> None:
    found, expected = np.array(replayed, np.float64), np.array(plain, np.float64)
    if not (gap := np.abs(expected[0] - expected[1]).max()) > 0:
        raise CandidateError("The model's example rows get one answer, so no graph can be checked.")
    allowed = min(_OF_OUTPUT * np.abs(expected).max(), _OF_GAP * gap)
    if not np.abs(found - expected).max() <= allowed:  # or NaN
        raise CandidateError(f"The graph for {shape.in_words} answers unlike the model itself.")
