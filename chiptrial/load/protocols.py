"""What a request looks like and how its answer is read: in general, and in KServe v2."""

import functools
import math
import random
import struct
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self
from urllib.parse import quote

import numpy as np
import orjson

from chiptrial.errors import InputError
from chiptrial.http_client import USER_AGENT
from chiptrial.load.answers import Answer, Document
from chiptrial.load.contents import DTYPES, TensorCheck, check_transcript
from chiptrial.load.endpoint import shown
from chiptrial.masking import quoted
from chiptrial.meters.spending import Account
from chiptrial.ml_tasks.text_generation.prompting import WORDS
from chiptrial.spec.evidence.tables import Floats, Ints

_MARK_WORDS = 6  # 64 ** 6 different beginnings
_MARKS = len(WORDS) ** _MARK_WORDS
_POOL_WORDS = 4096

MAX_TOKENS = 2_000_000
BINARY_HEADER = "Inference-Header-Content-Length"
_BINARY_KEY = BINARY_HEADER.lower().encode()
_MAX_ELEMENTS = 2**24
_ANSWERS_TO_BE_SURE = 5
_REMEDIES = {
    **dict.fromkeys((301, 302, 307, 308), "Give the URL that it redirects to."),
    **dict.fromkeys((400, 413, 415, 422), "Check --model, --api and the size of the request."),
    **dict.fromkeys((401, 403), "Put a valid key in the variable that --api-key-env names."),
    **dict.fromkeys((404, 405), "Check --model, --api and the URL."),
}


class Prompts:
    """No two begin alike, so a server's cache gains nothing from earlier ones."""

    def __init__(self, salt: int) -> None:
        chance = random.Random(salt)
        self._first_mark = chance.randrange(_MARKS)
        self._pool = chance.choices(WORDS, k=_POOL_WORDS)

    def text(self, number: int, tokens: int) -> str:
        """About this many tokens, and never fewer than the words that spell its number."""
        mark, words = (self._first_mark + number) % _MARKS, []
        for _ in range(_MARK_WORDS):
            mark, digit = divmod(mark, len(WORDS))
            words.append(WORDS[digit])
        start = number * 61 % _POOL_WORDS
        while len(words) < tokens:
            words += self._pool[start : start + tokens - len(words)]
            start = 0
        return " ".join(words)


@dataclass(frozen=True, kw_only=True)
class Protocol(ABC):
    has_turns: ClassVar[bool] = False  # a request may lead to another, in the next input row
    model: str
    api_key: str | None = field(default=None, repr=False)
    account: Account | None = None  # of a hosted API, under a cap on spending

    @property
    @abstractmethod
    def path(self) -> str: ...

    @abstractmethod
    def input_order(self, seed: int) -> Sequence[int]:
        """The input rows that requests take in turn, starting again at the end."""

    @abstractmethod
    def request(self, input_row: int) -> bytes:
        """The headers that vary by request, a blank line and the body."""

    @abstractmethod
    def answer(self, input_row: int, headers: dict[bytes, bytes]) -> Answer: ...

    def events(self) -> float:
        """How many pieces an answer is expected to come in."""
        return 1

    def headers(self) -> dict[str, str]:
        return {"User-Agent": USER_AGENT, "Accept": "*/*", **bearer(self.api_key)}

    def for_run(self) -> Self:
        return self

    def openings_s(self, times_s: Floats, seed: int) -> Floats:
        """When conversations begin, for their turns to come at the rate of these times."""
        return times_s

    def turns_after(self, input_row: int) -> int:
        return 0

    def due_at(self, input_row: int, ended_at: float, start: float) -> float:
        """Of a later turn, given the end of the one before and the run's start."""
        return ended_at


@dataclass(frozen=True)
class Generated:
    """Inputs made up on demand. A length is one figure for all, or a trace's column."""

    prompts: Prompts
    input_tokens: int | Ints
    output_tokens: int | Ints

    def order(self, seed: int) -> range:
        for lengths in (self.input_tokens, self.output_tokens):
            if not isinstance(lengths, int):
                return range(len(lengths))
        first = random.Random(seed).randrange(2**30)  # so that each trial has rows of its own
        return range(first, first + 2**30)

    def text(self, row: int) -> str:
        return self.prompts.text(row, self.input_length(row))

    def input_length(self, row: int) -> int:
        return _length(self.input_tokens, row)

    def output_length(self, row: int) -> int:
        return _length(self.output_tokens, row)


def bearer(api_key: str | None) -> dict[str, str]:
    return {"Authorization": f"Bearer {api_key}"} if api_key else {}


def framed(body: bytes, content_type: bytes = b"application/json") -> bytes:
    return b"Content-Type: %b\r\nContent-Length: %d\r\n\r\n%b" % (content_type, len(body), body)


def kserve_model_path(model: str) -> str:
    return f"/v2/models/{quote(model, safe='')}"


@dataclass(frozen=True, kw_only=True)
class KServe(Protocol):
    """KServe v2 inference."""

    check: Callable[[Any, bytearray], int] = field(default_factory=TensorCheck)

    def answer(self, input_row: int, headers: dict[bytes, bytes]) -> Answer:
        json_bytes = headers.get(_BINARY_KEY, b"").strip()
        return Document(self.check, int(json_bytes) if json_bytes.isdigit() else None)


@dataclass(frozen=True, kw_only=True)
class KServeRows(KServe):
    """A dataset's rows, framed beforehand, so that sending one costs little."""

    requests: Sequence[bytes] = field(repr=False)
    infer_path: str
    extra_headers: Mapping[str, str] = field(default_factory=dict, repr=False)  # may hold a key

    @property
    def path(self) -> str:
        return self.infer_path

    def headers(self) -> dict[str, str]:
        # Each request states its own type, and servers refuse two.
        extra = {k: value for k, value in self.extra_headers.items() if k.lower() != "content-type"}
        return super().headers() | extra

    def input_order(self, seed: int) -> list[int]:
        order: list[int] = np.random.default_rng(seed).permutation(len(self.requests)).tolist()
        return order

    def request(self, input_row: int) -> bytes:
        return self.requests[input_row]


def kserve_bodies(
    path: str, bodies: Sequence[bytes], headers: Mapping[str, str], sizes: Sequence[int] = ()
) -> Protocol:
    """JSON bodies that the caller has shaped for a server, posted to this path.

    With `sizes`, an answer must have an output with one of these numbers of values.
    """
    requests = [framed(body) for body in bodies]
    return KServeRows(
        model="",
        requests=requests,
        infer_path=path,
        extra_headers=dict(headers),
        check=TensorCheck(sizes=sizes),
    )


def transcription_forms(
    path: str, forms: Sequence[bytes], headers: Mapping[str, str], content_type: str
) -> Protocol:
    """They are posted as a dataset's rows are."""
    requests = [framed(form, content_type.encode()) for form in forms]
    return KServeRows(
        model="", requests=requests, infer_path=path, extra_headers=headers, check=check_transcript
    )


def _length(lengths: int | Ints, row: int) -> int:
    return lengths if isinstance(lengths, int) else max(int(lengths[row]), 1)


@dataclass(frozen=True)
class Tensor:
    name: str
    datatype: str
    shape: tuple[int, ...]  # -1 where any size will do

    def sized(self, tokens: int) -> list[int]:
        """A batch of one. Any other free size of a numeric tensor is taken for its length."""
        free = [1, *[1 if self.datatype == "BYTES" else tokens] * len(self.shape)]
        return [size if size >= 0 else free[axis] for axis, size in enumerate(self.shape)]


ONE_TEXT = (Tensor("text", "BYTES", (-1,)),)


def tensors_in(metadata: bytes | None, model: str, tokens: int) -> tuple[Tensor, ...]:
    """The inputs that a model's metadata lists, or one text if the server gives none."""
    try:
        listed = orjson.loads(metadata or b"")["inputs"]
        tensors = tuple(
            Tensor(str(each["name"]), str(each["datatype"]), tuple(map(int, each["shape"])))
            for each in listed
        )
    except (ValueError, LookupError, TypeError):
        return ONE_TEXT
    for tensor in tensors:
        place = f"--model {model}: its input {tensor.name}"
        if tensor.datatype not in (*DTYPES, "BYTES"):
            raise InputError(f"{place} is {tensor.datatype}, which cannot be generated.")
        if math.prod(shape := tensor.sized(tokens)) > _MAX_ELEMENTS:
            raise InputError(f"{place} would have the shape {shape}. Lower --input-tokens.")
    return tensors or ONE_TEXT


def output_shapes_in(metadata: bytes | None) -> dict[str, tuple[int, ...]]:
    try:
        listed = orjson.loads(metadata or b"")["outputs"]
        return {str(each["name"]): tuple(map(int, each["shape"])) for each in listed}
    except (ValueError, LookupError, TypeError):
        return {}


@dataclass(frozen=True, kw_only=True)
class KServeGenerated(KServe):
    """Text inputs get a new prompt each time. Numeric ones are all ones: a valid id and mask."""

    inputs: Generated
    tensors: tuple[Tensor, ...]
    is_binary: bool

    @property
    def path(self) -> str:
        return f"{kserve_model_path(self.model)}/infer"

    def input_order(self, seed: int) -> Sequence[int]:
        return self.inputs.order(seed)

    def request(self, input_row: int) -> bytes:
        described, tail = [], b""
        for tensor in self.tensors:
            shape = tensor.sized(self.inputs.input_length(input_row))
            data = self._data(tensor, math.prod(shape), input_row)
            entry: dict[str, Any] = {"name": tensor.name, "shape": shape}
            entry["datatype"] = tensor.datatype
            if self.is_binary:
                entry["parameters"] = {"binary_data_size": len(data)}
                tail += data
            else:
                entry["data"] = orjson.Fragment(data)
            described.append(entry)
        if not self.is_binary:
            return framed(orjson.dumps({"inputs": described}))
        head = orjson.dumps({"inputs": described, "parameters": {"binary_data_output": True}})
        length = f"{BINARY_HEADER}: {len(head)}\r\n".encode()
        return length + framed(head + tail, b"application/octet-stream")

    def _data(self, tensor: Tensor, elements: int, input_row: int) -> bytes:
        if tensor.datatype != "BYTES":
            return _ones(tensor.datatype, elements, self.is_binary)
        text = self.inputs.text(input_row)
        if self.is_binary:
            return (struct.pack("<I", len(text)) + text.encode()) * elements
        return orjson.dumps([text] * elements)


@functools.lru_cache(maxsize=16)
def _ones(datatype: str, elements: int, is_binary: bool) -> bytes:
    ones = np.ones(elements, DTYPES[datatype])
    return ones.tobytes() if is_binary else orjson.dumps(ones.tolist())


class RequestCheck:
    """Tells a wrong request, such as for an absent model, from a server that fails.

    It watches a run's first answers, so that the server is sent no request beyond the run's own.
    """

    def __init__(self, url: str, protocol: Protocol) -> None:
        self._url = url
        self._protocol = protocol
        self._refusals: list[tuple[int, bytes]] = []
        self._is_cleared = False

    def note(self, status: int, body: bytes) -> None:
        if status not in _REMEDIES:
            self._is_cleared = True
        elif not self._is_cleared:
            self._refusals.append((status, body))

    def raise_if_wrong(self, *, is_last_chance: bool) -> None:
        if self._is_cleared or len(self._refusals) < (1 if is_last_chance else _ANSWERS_TO_BE_SURE):
            return
        status, body = self._refusals[0]
        # Servers quote a key that they refuse, whole or in part.
        said = "" if status in (401, 403) else self._quoted(body)
        raise InputError(
            f"{shown(self._url)}: {self._protocol.path} answered HTTP {status} for the model "
            f"{self._protocol.model}{said}. {_REMEDIES[status]}"
        )

    def _quoted(self, body: bytes) -> str:
        query = self._url.partition("?")[2]  # it may hold a key, and a 404 often repeats it
        text = quoted(body.decode(errors="replace"), self._protocol.api_key or "", query)
        return f" ({text})" if text else ""
