"""Fixed shapes, for compilers that build one program for each."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from chiptrial.models.exported import Signature
from chiptrial.spec.base import Count, Setting, Spec
from chiptrial.targets.base import ModelJob, Tensors

_SHORTEST_LENGTH = 16
_FEW_BATCHES, _FEW_LENGTHS = [1], [32, 128]


class BucketSettings(Spec):
    """The largest batch and length are always added."""

    #: The batch sizes to build for, where shapes are fixed. Left out, the trial chooses them.
    batch_buckets: list[Count] = []
    #: The lengths in tokens to build for, where shapes are fixed. Left out, the trial chooses them.
    length_buckets: list[Count] = []


class Shape(NamedTuple):
    batch: int
    length: int  # in tokens; 0 where the batch alone varies

    def __str__(self) -> str:
        return f"{self.batch}x{self.length}" if self.length else str(self.batch)

    @property
    def in_words(self) -> str:
        return f"{self.batch} rows" + (f" of {self.length} tokens" if self.length else "")


@dataclass(frozen=True)
class Buckets:
    batches: list[int]
    lengths: list[int]
    signature: Signature

    @classmethod
    def of(cls, job: ModelJob, settings: BucketSettings, *, few: bool = False) -> Self:
        """`few` suits a compiler that puts a copy of the weights into every bucket."""
        signature = job.signature
        batches = settings.batch_buckets or (_FEW_BATCHES if few else [])
        unit = signature.length_unit
        lengths = settings.length_buckets or [each * unit for each in _FEW_LENGTHS if few]
        return cls(
            _sizes(batches, 1, job.most_rows),
            _sizes(lengths, _SHORTEST_LENGTH * unit, signature.max_length),
            signature,
        )

    @property
    def shapes(self) -> list[Shape]:
        """The largest first: if a compiler refuses any, it refuses that one."""
        return [Shape(*pair) for pair in itertools.product(self.batches[::-1], self.lengths[::-1])]

    @property
    def settings(self) -> dict[str, Setting | list[Setting]]:
        sizes: dict[str, Setting | list[Setting]] = {"batch_buckets": [*self.batches]}
        if self.signature.has_varying_sizes:
            sizes["padded_to"] = [*self.signature.fixed[self.signature.inputs[0]].shape]
        return sizes if self.signature.fixed else sizes | {"length_buckets": [*self.lengths]}

    def pad(self, inputs: Tensors) -> tuple[Shape, Tensors]:
        """The smallest bucket that holds a batch, and the batch filled out to it."""
        if self.signature.has_varying_sizes:
            inputs = {n: _grown(inputs[n], each.shape) for n, each in self.signature.fixed.items()}
        if self.signature.fixed:
            shape = Shape(_next_size(self.batches, rows_in(inputs)), 0)
            return shape, {
                name: np.resize(inputs[name], self.signature.shape_of(name, *shape))  # repeats rows
                for name in self.signature.inputs
            }
        rows, length = inputs[self.signature.inputs[0]].shape
        shape = Shape(_next_size(self.batches, rows), _next_size(self.lengths, length))
        start = shape.length - length if self.signature.padding_side == "left" else 0
        padded = {}
        for name in self.signature.inputs:
            filler = self.signature.pad_token_id if name == "input_ids" else 0
            padded[name] = array = np.full(shape, filler, self.signature.dtype_of(name))
            array[:rows, start : start + length] = inputs[name]
            array[rows:] = array[0]  # a row that is all padding would softmax to NaN
        return shape, padded


def _grown(rows: NDArray[Any], shape: Sequence[int]) -> NDArray[Any]:
    return np.pad(rows, [(0, 0), *((0, gap) for gap in np.subtract(shape, rows.shape[1:]))])


def rows_in(inputs: Tensors) -> int:
    return len(next(iter(inputs.values())))


def example_inputs(signature: Signature, shape: Shape) -> Tensors:
    """A batch to trace with. Its last token is masked, or a tracer would drop the masking."""
    inputs = {
        name: np.zeros(signature.shape_of(name, *shape), signature.dtype_of(name))
        for name in signature.inputs
    }
    if "input_ids" in inputs:
        inputs["input_ids"][:] = signature.pad_token_id
    if (mask := inputs.get("attention_mask", inputs.get("pixel_mask"))) is not None:
        mask[..., : max(1, mask.shape[-1] - 1)] = 1
    return inputs


def _sizes(stated: Sequence[int], smallest: int, largest: int) -> list[int]:
    sizes = stated or [smallest << step for step in range(largest.bit_length())]
    return sorted({size for size in sizes if size < largest} | {largest})


def _next_size(sizes: Sequence[int], needed: int) -> int:
    if needed > sizes[-1]:
        raise ValueError(f"a size of {needed} is beyond the largest bucket, {sizes[-1]}")
    return next(size for size in sizes if size >= needed)
