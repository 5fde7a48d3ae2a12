"""Whether a well-formed answer holds the work asked for: tokens, a vector, or tensors."""

import base64
import math
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

EMPTY = "empty"
NOT_FINITE = "not_finite"
WRONG_SHAPE = "wrong_shape"
PROMPT_CUT = "prompt_cut"

DTYPES = {
    "BOOL": "?",
    **{f"INT{bits}": f"<i{bits // 8}" for bits in (8, 16, 32, 64)},
    **{f"UINT{bits}": f"<u{bits // 8}" for bits in (8, 16, 32, 64)},
    **{f"FP{bits}": f"<f{bits // 8}" for bits in (16, 32, 64)},
}
_NOT_NUMBERS = frozenset(("NaN", "Infinity", "-Infinity"))  # as Protobuf's JSON writes them
_UNCOUNTED_TOKENS = 32  # some servers leave out of their count an opening that they had cached


class NoWorkError(Exception):
    """Its argument is the cause of the failure."""


def is_cut(prompt_words: int, read_tokens: int) -> bool:
    """A word takes a token at least. Of a server that gives no count, nothing is known."""
    return 0 < read_tokens < prompt_words - _UNCOUNTED_TOKENS


def reasoning_in(message: dict[str, Any]) -> Any:
    return message.get("reasoning_content") or message.get("reasoning")


def other_text_in(message: dict[str, Any]) -> str:
    """What a message, or a piece of one, says in a refusal or in calls of tools."""
    functions = [call.get("function") or call for call in message.get("tool_calls") or ()]
    functions.append(message.get("function_call") or {})
    parts = (each.get(key) for each in functions for key in ("name", "arguments", "custom"))
    return "".join(str(part) for part in (message.get("refusal"), *parts) if part)


def count_completion(document: Any, binary: bytearray) -> int:
    """The server's count. Without one, the words that came are the nearest that we have."""
    choice = document["choices"][0]
    if (message := choice.get("message")) is None:
        text = choice["text"]
    else:
        text = message.get("content") or reasoning_in(message) or other_text_in(message)
    if not text:
        raise NoWorkError(EMPTY)
    counted: int | None = (document.get("usage") or {}).get("completion_tokens")
    return counted or len(str(text).split()) or 1


def check_transcript(document: Any, binary: bytearray) -> int:
    if not document["text"].strip():
        raise NoWorkError(EMPTY)
    return 0


class VectorCheck:
    """Each input gets one vector, as wide as was asked for or else as the run's first."""

    def __init__(self, inputs: int, width: int | None) -> None:
        self._inputs, self._width = inputs, width

    def __call__(self, document: Any, binary: bytearray) -> int:
        vectors = [each["embedding"] for each in document["data"]]
        if not vectors or not all(vectors):
            raise NoWorkError(EMPTY)
        for vector in vectors:
            if isinstance(vector, str):
                vector = np.frombuffer(base64.b64decode(vector, validate=True), "<f4").tolist()
            _check_finite(vector)
            self._width = self._width or len(vector)
            if len(vector) != self._width or len(vectors) != self._inputs:
                raise NoWorkError(WRONG_SHAPE)
        return 0


class TensorCheck:
    """Outputs have the `shapes` of the model's metadata, and one of them is of one of `sizes`."""

    def __init__(
        self, shapes: Mapping[str, tuple[int, ...]] | None = None, sizes: Collection[int] = ()
    ) -> None:
        self._shapes, self._sizes = shapes or {}, frozenset(sizes)

    def __call__(self, document: Any, binary: bytearray) -> int:
        sizes: list[int | None] = []
        position = 0
        for output in document["outputs"]:
            length = (output.get("parameters") or {}).get("binary_data_size")
            if length is None:
                size: int | None = _listed_size(output["data"])
            elif len(data := binary[position : (position := position + length)]) == length:
                size = _packed_size(data, output.get("datatype"))
            else:
                raise ValueError("an output is cut short")
            sizes.append(size)
            if size is not None:
                self._check_shape(output, size)
        if position != len(binary):
            raise ValueError("bytes follow the last output")
        if sizes.count(0) == len(sizes):
            raise NoWorkError(EMPTY)
        if self._sizes and None not in sizes and self._sizes.isdisjoint(sizes):
            raise NoWorkError(WRONG_SHAPE)
        return 0

    def _check_shape(self, output: dict[str, Any], size: int) -> None:
        shape = output.get("shape") or [size]
        if min(shape) >= 0 and math.prod(shape) != size:
            raise NoWorkError(WRONG_SHAPE if size else EMPTY)
        if not (listed := self._shapes.get(output.get("name", ""))):
            return
        if len(listed) == len(shape):
            fits = all(
                want == got or min(want, got) < 0 for want, got in zip(listed, shape, strict=True)
            )
        else:  # servers differ on whether they state the batch's axis
            fits = size % math.prod(each for each in listed if each > 0) == 0
        if not fits:
            raise NoWorkError(WRONG_SHAPE)


def _listed_size(data: Any) -> int:
    if not isinstance(data, list):
        data = [] if data is None else [data]
    if data and isinstance(data[0], list):
        return sum(map(_listed_size, data))
    if data and isinstance(data[0], str | dict):
        if not _NOT_NUMBERS.isdisjoint(map(str, data)):
            raise NoWorkError(NOT_FINITE)
        return len(data) if any(data) else 0
    _check_finite(data)
    return len(data)


def _packed_size(data: bytearray, datatype: str | None) -> int | None:
    """None for texts, and for types whose width is not known."""
    if datatype == "BF16":  # the upper half of a float32
        values = (np.frombuffer(data, "<u2").astype("<u4") << 16).view("<f4")
    elif datatype in DTYPES:
        values = np.frombuffer(data, DTYPES[datatype])
    else:
        return None if data else 0
    if not np.isfinite(values).all():
        raise NoWorkError(NOT_FINITE)
    return len(values)


def _check_finite(numbers: list[Any]) -> None:
    try:
        is_finite = math.isfinite(sum(numbers))
    except (TypeError, OverflowError):  # JSON has no NaN, so servers write null or a word
        is_finite = False
    if not is_finite:
        raise NoWorkError(NOT_FINITE)
