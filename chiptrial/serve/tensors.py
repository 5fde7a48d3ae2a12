"""KServe v2 tensors, as JSON and in Triton's binary extension."""

import struct
from collections.abc import Iterable
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

JSON_LENGTH = "Inference-Header-Content-Length"
MALFORMED = (ValueError, LookupError, TypeError, AttributeError, struct.error)

_NUMBERS = {
    "BOOL": "?",
    **{f"INT{8 * size}": f"<i{size}" for size in (1, 2, 4, 8)},
    **{f"UINT{8 * size}": f"<u{size}" for size in (1, 2, 4, 8)},
    **{f"FP{8 * size}": f"<f{size}" for size in (2, 4, 8)},
}


def pack_texts(texts: Iterable[str]) -> bytes:
    return b"".join(struct.pack("<I", len(each)) + each for each in map(str.encode, texts))


def unpack_texts(data: bytes) -> list[str]:
    texts, position = [], 0
    while position < len(data):
        (length,) = struct.unpack_from("<I", data, position)
        (text,) = struct.unpack_from(f"{length}s", data, position + 4)
        texts.append(text.decode())
        position += 4 + length
    return texts


def read_outputs(body: bytes, json_length: str | None) -> dict[str, NDArray[Any]]:
    """Each output of an answer, flattened. Raises one of MALFORMED."""
    position = len(body) if json_length is None else int(json_length)
    tensors = {}
    for output in orjson.loads(body[:position])["outputs"]:
        datatype = output["datatype"]
        size = (output.get("parameters") or {}).get("binary_data_size")
        if size is None:
            kind = float if datatype.startswith(("FP", "BF")) else None
            tensors[output["name"]] = np.array(output["data"], kind).ravel()
        else:
            tensors[output["name"]] = _unpack(body[position : position + size], datatype)
            position += size
    return tensors


def _unpack(data: bytes, datatype: str) -> NDArray[Any]:
    if datatype == "BYTES":
        return np.array(unpack_texts(data))
    if datatype == "BF16":  # the upper half of a float32
        return np.asarray(np.frombuffer(data, "<u2").astype("<u4") << 16).view("<f4")
    return np.frombuffer(data, _NUMBERS[datatype])
