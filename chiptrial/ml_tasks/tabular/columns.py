"""A table's row as a request: a JSON object of its cells, which become the model's inputs."""

import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import orjson
from numpy.typing import NDArray

from chiptrial.errors import InputError
from chiptrial.models.exported import Encoded, Processor, RowTensor, Signature
from chiptrial.spec.base import Spec

LAYOUT_FILE = "columns.json"
ALL_COLUMNS = "features"  # the input of a model that takes one matrix

_MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none")
_TRUTHS = {"true": 1.0, "false": 0.0}
_DTYPES = {"text": "object", "integer": "int64"}
_LARGEST = float(np.finfo(np.float32).max)


class Column(Spec):
    """A `code` is a category that the model takes as its place among `categories`."""

    name: str
    kind: Literal["number", "integer", "text", "code"] = "number"
    categories: list[str] = []
    tensor: str = ALL_COLUMNS  # the input that it goes into

    def value_of(self, cell: Any) -> Any:
        if self.kind in ("text", "code"):
            text = "nan" if cell is None or cell == "" else str(cell)
            if self.kind == "text":
                return text
            known = (each for each in (text, text.removesuffix(".0")) if each in self.categories)
            return next(map(self.categories.index, known), math.nan)
        text = str(cell).strip().casefold()
        try:
            value = math.nan if text in _MISSING else float(_TRUTHS.get(text, text))
            if abs(value) > _LARGEST or (self.kind == "integer" and not value.is_integer()):
                raise ValueError
        except ValueError:
            wanted = (
                "a whole number"
                if self.kind == "integer"
                else "a number, with a point for decimals"
            )
            raise InputError(
                f"{self.name} is {str(cell)[:40]!r}, and the model takes {wanted}."
            ) from None
        return int(value) if self.kind == "integer" else value


class Layout(Spec):
    """What a model takes and gives."""

    columns: list[Column]
    classes: list[str]  # none for a regressor
    is_named: bool = True  # else its columns go by their order

    @property
    def tensors(self) -> dict[str, RowTensor]:
        widths = Counter(each.tensor for each in self.columns)
        dtypes = {each.tensor: _DTYPES.get(each.kind, "float32") for each in self.columns}
        return {name: RowTensor(dtype=dtypes[name], shape=[widths[name]]) for name in widths}

    @property
    def example_row(self) -> str:
        return orjson.dumps({each.name: [*each.categories, 0][0] for each in self.columns}).decode()

    def values_of(self, row: str) -> list[Any]:
        try:
            cells = orjson.loads(row)
            return [each.value_of(cells[each.name]) for each in self.columns]
        except (ValueError, LookupError, TypeError):
            names = ", ".join(each.name for each in self.columns)
            raise InputError(f"A row is not a JSON object with {names}.") from None

    def answers(self, outputs: NDArray[Any]) -> list[dict[str, Any]]:
        if not self.classes:
            return [{"value": each} for each in outputs[:, 0].tolist()]
        pairs = zip(outputs.argmax(axis=1).tolist(), outputs.tolist(), strict=True)
        return [{"label": self.classes[best], "scores": scores} for best, scores in pairs]

    @classmethod
    def read(cls, prepared: Path) -> "Layout":
        return cls.model_validate_json((prepared / LAYOUT_FILE).read_bytes())


class RowProcessor(Processor):
    most_encoders = 0  # it is plain Python

    def __init__(self, prepared: Path) -> None:
        self.signature, self._layout = Signature.read(prepared), Layout.read(prepared)
        self.output, self.warmup_row = self.signature.output, self._layout.example_row
        self.example_rows = [self.warmup_row] * 2
        places = list(enumerate(self._layout.columns))
        self._places = {
            name: [at for at, each in places if each.tensor == name]
            for name in self.signature.inputs
        }

    def encode(self, rows: Sequence[str]) -> list[Encoded]:
        return [tuple(self._layout.values_of(row)) for row in rows]

    def collate(self, rows: Sequence[Encoded]) -> dict[str, NDArray[Any]]:
        cells = np.array(rows, np.object_)
        return {
            name: cells[:, at].astype(self.signature.dtype_of(name), order="C")
            for name, at in self._places.items()
        }

    def decode(self, output: NDArray[Any], rows: Sequence[Encoded]) -> list[dict[str, Any]]:
        return self._layout.answers(output)
