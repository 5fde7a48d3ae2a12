"""The KServe v2 HTTP API of a model with one output, with Triton's binary tensor extension."""

import math
from collections.abc import Callable
from time import monotonic
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from chiptrial.errors import InputError
from chiptrial.serve.batching import Model, Order, Outcome, QueueFullError
from chiptrial.serve.http import JSON_TYPE, Head, Respond, Response, error
from chiptrial.serve.tensors import JSON_LENGTH, MALFORMED, pack_texts, unpack_texts
from chiptrial.serve.timing import Lap, Stopwatch
from chiptrial.version import __version__

_JSON_LENGTH_KEY = JSON_LENGTH.lower().encode()
_BINARY_HEADERS = b"Content-Type: application/octet-stream\r\n" + JSON_LENGTH.encode() + b": %d\r\n"
_PACKING = {"INT64": "<i8", "FP32": "<f4"}
_NUMPY = orjson.OPT_SERIALIZE_NUMPY
_ONE_TEXT = [{"name": "text", "datatype": "BYTES", "shape": shape} for shape in ([1], [1, 1])]
_BRIEF_BYTES = 4096


class _Call(Order):
    """Any request."""

    respond: Respond
    answer: dict[str, Any]
    wanted: dict[str, bool]
    decoding: tuple[Lap, ...]

    def finish(self, outcome: Outcome) -> None:
        watch = Stopwatch()
        response = _answer(self.answer, outcome, self.wanted)
        if response.status == 200:
            watch.lap("postprocessing")
            self.model.timings.add_request(self.since_s, self.decoding + self.laps + watch.laps)
        self.respond(*response)


class _BriefCall(Order):
    """The usual one: a short text in JSON, with no options. Its answer fills in a form."""

    respond: Respond
    form: "_Form"
    decode_s: float

    def finish(self, outcome: Outcome) -> None:
        started_s = monotonic()
        if isinstance(outcome, Exception) or not (body := self.form.filled(outcome)):
            self.respond(*_refusal(outcome))
            return
        timings = self.model.timings
        timings.add_brief(self.decode_s, monotonic() - started_s)
        timings.add_request(self.since_s, self.laps)
        self.respond(200, body, JSON_TYPE)


class _Form:
    """What `_answer` gives for one row, with gaps for the data."""

    def __init__(self, name: str, outputs: list[str]) -> None:
        *labels, last = outputs
        label = {"shape": [1], "data": orjson.Fragment("[%d]")}
        values = {"shape": orjson.Fragment("[1,%d]"), "data": orjson.Fragment("%b")}
        tensors = [_described(each) | label for each in labels] + [_described(last) | values]
        self._text = orjson.dumps({"model_name": name, "outputs": tensors})
        self._has_label = bool(labels)

    def filled(self, row: NDArray[Any]) -> bytes | None:
        data = orjson.dumps(row, option=_NUMPY)[1:-1]
        if b"n" in data:  # null, which is how NaN and infinity are written
            return None
        gaps = (row.argmax(), row.size, data) if self._has_label else (row.size, data)
        return self._text % gaps


class KServeApi:
    def __init__(self, name: str, output: str, width: int | None, model: Model) -> None:
        """Without a `width`, the output is one text for each row."""
        self._name, self._model, self._takes_form = name, model, width is not None
        self._outputs = ["label", output] if output == "logits" else [output]
        self._form = _Form(name, self._outputs)
        models = [f"/v2/models/{name}", f"/v2/models/{name}/versions/1"]
        self._infer_paths = {f"{each}/infer".encode() for each in models}
        self._pages: dict[bytes, Callable[[], Response]] = {}
        for path in ("/v2/health/live", "/v2/health/ready", *(f"{each}/ready" for each in models)):
            self.add_page(path, bytes)
        for path in models:
            self.add_page(path, lambda: orjson.dumps(_metadata(name, self._outputs, width)))
        about = {"name": "chiptrial", "version": __version__}
        self.add_page("/v2", lambda: orjson.dumps(about | {"extensions": ["binary_tensor_data"]}))

    def add_page(self, path: str, body: Callable[[], bytes], headers: bytes = JSON_TYPE) -> None:
        self._pages[path.encode()] = lambda: Response(200, body(), headers)

    def __call__(self, head: Head, body: bytes, respond: Respond) -> Response | Order:
        method, path, headers = head
        if path in self._infer_paths:
            if method != b"POST":
                return error(405, "use POST here")
            json_length = headers.get(_JSON_LENGTH_KEY)
            is_brief = self._takes_form and json_length is None and len(body) <= _BRIEF_BYTES
            try:
                call = self._infer_briefly(body, respond) if is_brief else None
                return call or self._infer(json_length, body, respond)
            except QueueFullError as problem:
                return error(503, str(problem))
        if page := self._pages.get(path):
            return page() if method == b"GET" else error(405, "use GET here")
        return error(404, f"this server has one model, at /v2/models/{self._name}")

    def _infer_briefly(self, body: bytes, respond: Respond) -> Order | None:
        started_s = monotonic()
        try:
            header = orjson.loads(body)
            (tensor,) = header["inputs"]
            texts = tensor.pop("data")
        except MALFORMED:
            return None
        is_one_text = type(texts) is list and len(texts) == 1 and type(texts[0]) is str
        if not is_one_text or len(header) > 1 or tensor not in _ONE_TEXT:
            return None
        call = _BriefCall(texts, started_s)
        call.respond, call.form = respond, self._form
        self._model.submit(call)
        call.decode_s = monotonic() - started_s
        return call

    def _infer(self, json_length: bytes | None, body: bytes, respond: Respond) -> Response | Order:
        watch = Stopwatch()
        try:
            header, texts = _decode(body, json_length)
            wanted = _wanted_outputs(header, self._outputs)
        except MALFORMED as problem:
            return error(400, f"send one BYTES input named text, with a text or more ({problem})")
        if len(texts) > self._model.max_queue:  # 503 would invite a retry that cannot succeed
            return error(413, f"a request holds at most {self._model.max_queue} texts")
        call = _Call(texts, watch.started_s)
        call.respond, call.wanted = respond, wanted
        call.answer = {"model_name": self._name} | ({"id": header["id"]} if "id" in header else {})
        self._model.submit(call)
        watch.lap("preprocessing")
        call.decoding = watch.laps  # an encoder's thread may be adding to its `laps` by now
        return call


def _described(output: str, is_text: bool = False) -> dict[str, Any]:
    return {"name": output, "datatype": "BYTES" if is_text else _datatype(output)}


def _datatype(output: str) -> str:
    return "INT64" if output == "label" else "FP32"


def _metadata(name: str, outputs: list[str], width: int | None) -> dict[str, Any]:
    return {
        "name": name,
        "versions": ["1"],
        "platform": "chiptrial",
        "inputs": [{"name": "text", "datatype": "BYTES", "shape": [-1]}],
        "outputs": [
            _described(o, width is None) | {"shape": [-1] if o == "label" else [-1, width or 1]}
            for o in outputs
        ],
    }


def _decode(body: bytes, json_length: bytes | None) -> tuple[dict[str, Any], list[str]]:
    split = len(body) if json_length is None else int(json_length)
    header = orjson.loads(body[:split])
    (tensor,) = header["inputs"]
    if (tensor["name"], tensor["datatype"]) != ("text", "BYTES"):
        raise ValueError(f"this one is {tensor['datatype']} and named {tensor['name']}")
    texts = _flattened(tensor["data"]) if "data" in tensor else unpack_texts(body[split:])
    if not texts or math.prod(map(int, tensor["shape"])) != len(texts):
        raise ValueError(f"the shape is {tensor['shape']}, and there are {len(texts)} texts")
    if not isinstance(header.get("id", ""), str):
        raise ValueError("its id is not a string")
    return header, texts


def _flattened(data: Any) -> list[str]:
    """The protocol allows a tensor's rows to be nested."""
    if isinstance(data, list) and data and all(isinstance(row, list) for row in data):
        data = [text for row in data for text in row]
    if not isinstance(data, list) or not all(isinstance(text, str) for text in data):
        raise ValueError("its data is not a list of strings")
    return data


def _wanted_outputs(header: dict[str, Any], outputs: list[str]) -> dict[str, bool]:
    """Each output asked for, and whether as binary."""
    binary = (header.get("parameters") or {}).get("binary_data_output", False)
    wanted = {
        output["name"]: (output.get("parameters") or {}).get("binary_data", binary)
        for output in header.get("outputs") or []
    }
    if unknown := wanted.keys() - outputs:
        raise ValueError(f"the outputs are {' and '.join(outputs)}, not {unknown.pop()}")
    return wanted or dict.fromkeys(outputs, binary)


def _refusal(outcome: Outcome) -> Response:
    if isinstance(outcome, InputError | QueueFullError):
        return error(400 if isinstance(outcome, InputError) else 503, str(outcome))
    if isinstance(outcome, Exception):
        return error(500, f"{type(outcome).__name__}: {outcome}")
    return error(500, "the model gave NaN or infinity: try a higher precision")


def _answer(answer: dict[str, Any], outcome: Outcome, wanted: dict[str, bool]) -> Response:
    if isinstance(outcome, Exception):
        return _refusal(outcome)
    if not (is_text := outcome.dtype == np.object_) and not np.isfinite(outcome).all():
        return _refusal(outcome)
    outputs, tail = [], b""
    for name, is_binary in wanted.items():
        shape, values = _tensor(name, outcome)
        output = _described(name, is_text) | {"shape": shape}
        if is_binary:
            packed = (
                pack_texts(values)
                if is_text
                else values.astype(_PACKING[_datatype(name)]).tobytes()
            )
            output["parameters"] = {"binary_data_size": len(packed)}
            tail += packed
        else:
            output["data"] = values.tolist() if is_text else values
        outputs.append(output)
    head = orjson.dumps(answer | {"outputs": outputs}, option=_NUMPY)
    return Response(200, head + tail, _BINARY_HEADERS % len(head)) if tail else Response(200, head)


def _tensor(name: str, rows: NDArray[Any]) -> tuple[tuple[int, ...], NDArray[Any]]:
    return ((len(rows),), rows.argmax(1)) if name == "label" else (rows.shape, rows.ravel())
