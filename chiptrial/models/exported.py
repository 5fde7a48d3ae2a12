"""The files that export leaves for the targets: how the model is built, and what goes into it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from chiptrial.errors import RejectedError
from chiptrial.spec.base import Spec

ModelFormat = Literal["transformers", "pt2", "onnx"]

SIGNATURE_FILE = "signature.json"
TOKENIZER_FILE = "tokenizer.json"
EXAMPLES_FILE = "examples.json"  # rows that a Python class is traced and warmed up with
CALIBRATION_FILE = "texts.json"
MODEL_FILES: dict[ModelFormat, str] = {
    "transformers": "model",
    "pt2": "model.pt2",
    "onnx": "model.onnx",
}
TOKEN_INPUTS = ("input_ids", "attention_mask", "token_type_ids")
RECIPE_FILE = "chiptrial.json"
ONNX_ONLY = (
    "The model is an ONNX file, and this target starts from PyTorch. Use onnxruntime, openvino or "
    "tensorrt, or give the model as a checkpoint."
)
Encoded = tuple[Any, ...]  # one row, ready for a batch; the first part has its length
Run = Callable[[Mapping[str, NDArray[Any]]], NDArray[Any]]  # from a batch to its output
Network = Literal["transformers", "onnx", "python"]
PoolingMode = Literal["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]


class RowTensor(Spec):
    """What one row adds to an input that is no sequence."""

    dtype: str  # NumPy's name
    shape: list[int]  # the largest, if some of its axes vary
    least: list[int] | None = None  # the smallest. A batch pads each row with zeros at its end

    @property
    def varying_axes(self) -> list[int]:
        """Counted with the batch's."""
        sizes = enumerate(zip(self.least or self.shape, self.shape, strict=True), start=1)
        return [axis for axis, (least, most) in sizes if least != most]


class Signature(Spec):
    """Inputs are sequences, [batch, length], or all `fixed`. There is one output.

    That is the answer, as [batch, width], unless the task's processor decodes it.
    """

    inputs: list[str]
    classes: list[str] = []
    max_length: int = 0  # 0 where the inputs are fixed
    pad_token_id: int = 0
    padding_side: str = "right"
    fixed: dict[str, RowTensor] = {}
    output: str = "logits"
    dimensions: int | None = None  # of an output that is not a score for each class
    is_decoded: bool = False  # into JSON. `dimensions` then bounds the output for a row
    dtypes: dict[str, str] = {}  # of the sequences that are not int64
    length_unit: int = 1  # values that the model takes for one position, as samples for a frame
    most_parts: int = 1  # rows of a batch that a request usually fills at most, as with passages

    @property
    def has_varying_sizes(self) -> bool:
        return any(each.varying_axes for each in self.fixed.values())

    @property
    def least_length(self) -> int:
        return min(self.max_length, 1 if self.length_unit == 1 else 2 * self.length_unit)

    @property
    def width(self) -> int:
        """How many numbers the output holds for each row."""
        return self.dimensions or len(self.classes)

    def shape_of(self, name: str, batch: int, length: int) -> tuple[int, ...]:
        return (batch, *self.fixed[name].shape) if self.fixed else (batch, length)

    def least_shape_of(self, name: str) -> tuple[int, ...]:
        least = self.fixed[name].least if self.fixed else None
        return (1, *least) if least else self.shape_of(name, 1, self.least_length)

    def dtype_of(self, name: str) -> str:
        return self.fixed[name].dtype if self.fixed else self.dtypes.get(name, "int64")

    def stacked(self, rows: Sequence[Encoded]) -> dict[str, NDArray[Any]]:
        """A batch, from rows that have an array for each input."""
        stack = padded if self.has_varying_sizes or not self.fixed else np.array
        return {
            name: stack(arrays, self.dtype_of(name))
            for name, arrays in zip(self.inputs, zip(*rows, strict=True), strict=True)
        }

    @classmethod
    def read(cls, prepared: Path) -> Self:
        return cls.model_validate_json((prepared / SIGNATURE_FILE).read_bytes())


def padded(arrays: Sequence[NDArray[Any]], dtype: str) -> NDArray[Any]:
    """Stacked, with zeros after each that is smaller than the largest."""
    whole = np.zeros((len(arrays), *np.max([each.shape for each in arrays], axis=0)), dtype)
    for row, array in zip(whole, arrays, strict=True):
        row[tuple(map(slice, array.shape))] = array
    return whole


def by_request(output: NDArray[Any], rows: Sequence[Encoded]) -> list[NDArray[Any]]:
    """A batch's output, cut into that of each request, whose second item lists its parts."""
    return np.split(output, np.cumsum([len(row[1]) for row in rows])[:-1])


def in_parts(run: Run, most_rows: int) -> Run:
    """For requests that fill more rows of a batch than the model was built for."""

    def run_each(tensors: Mapping[str, NDArray[Any]]) -> NDArray[Any]:
        if (rows := len(next(iter(tensors.values())))) <= most_rows:
            return run(tensors)
        cuts = (slice(first, first + most_rows) for first in range(0, rows, most_rows))
        parts = ({name: each[cut] for name, each in tensors.items()} for cut in cuts)
        return np.concatenate([np.array(run(part)) for part in parts])

    return run_each


class Processor(ABC):
    """How a request's rows, one string each, become a model's inputs.

    It takes two steps, so that a replica can take the first while its device is busy.
    """

    signature: Signature
    warmup_row: str
    example_rows: list[str]  # to trace with: a batch without padding would freeze that in
    output: str  # the name of the one output
    most_encoders = 64  # threads that may call `encode` at once; 0 where it would gain nothing

    @abstractmethod
    def encode(self, rows: Sequence[str], /) -> list[Encoded]:
        """The work on each row that does not depend on the rest of its batch."""

    def encode_if_quick(self, row: str, /) -> list[Encoded] | None:
        """`encode([row])`, where that costs less than handing the row to another thread."""
        return None

    @abstractmethod
    def collate(self, rows: Sequence[Encoded], /) -> Mapping[str, NDArray[Any]]: ...

    def decode(self, output: NDArray[Any], rows: Sequence[Encoded], /) -> Sequence[Any]:
        """Each row's answer, where the signature `is_decoded`. It is sent as JSON."""
        return list(output)

    def __call__(self, rows: Sequence[str], /) -> Mapping[str, NDArray[Any]]:
        return self.collate(self.encode(rows))


class Layer(Spec):
    """One of the modules that follow pooling in a Sentence Transformers model."""

    kind: Literal["Dense", "Normalize"]
    path: str = ""
    config: dict[str, Any] = {}


class Pooling(Spec):
    """From a vector for each token to one for the text, and how two of those are compared."""

    modes: list[PoolingMode] = []  # their results are joined; empty where nothing says
    layers: list[Layer] = []
    max_length: int | None = None
    lower_case: bool = False
    similarity: Literal["cosine", "dot", "euclidean", "manhattan"] = "cosine"
    prompts: dict[str, str] = {}  # put before a text, by its role: default, query or document


class ModelRecipe(Spec):
    task: str = "text-classification"
    network: Network = "transformers"
    onnx_file: str | None = None
    own_class: str | None = None  # file.py:Name
    trust_remote_code: bool = False
    classes: list[str] = []
    auto_class: str = "AutoModelForSequenceClassification"  # Transformers'
    output: str = "logits"
    takes_images: bool = False
    pooling: Pooling | None = None  # for a network that may give a vector for each token
    pad_token_id: int | None = None  # ours, where the model's config names none
    builder: str | None = None  # module:function, which loads it in place of `auto_class`
    settings: dict[str, Any] = {}  # the task's own

    def write(self, folder: Path) -> None:
        (folder / RECIPE_FILE).unlink(missing_ok=True)  # it may be a link into the Hub's cache
        (folder / RECIPE_FILE).write_text(self.model_dump_json())

    @classmethod
    def read(cls, folder: Path) -> Self:
        """A checkpoint without one is a text classifier."""
        file = folder / RECIPE_FILE
        return cls.model_validate_json(file.read_bytes()) if file.exists() else cls()


def require_pytorch(folder: Path) -> None:
    if ModelRecipe.read(folder).network == "onnx":
        raise RejectedError(ONNX_ONLY)
