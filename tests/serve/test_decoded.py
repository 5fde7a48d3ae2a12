"""Answers that a processor decodes: over KServe, in binary, and for requests of many parts."""

import asyncio

import numpy as np
import orjson

from chiptrial.models.exported import Processor, Signature, by_request, in_parts
from chiptrial.serve.batching import Batcher
from chiptrial.serve.kserve import KServeApi
from chiptrial.serve.tensors import read_outputs


class Digits(Processor):
    """Each digit of a row is a row of the batch."""

    signature = Signature(inputs=["digits"], is_decoded=True)

    def encode(self, rows):
        return [(row, [[int(digit)] for digit in row]) for row in rows]

    def collate(self, rows):
        return {"digits": np.array([part for _, parts in rows for part in parts], float)}

    def decode(self, output, rows):
        return [each[:, 0].tolist() for each in by_request(output, rows)]


def answer(rows, run, **keys):
    async def ask():
        sizes = {"max_batch_size": 4, "batch_wait_ms": 0, "max_queue": 9, "encoders": 1}
        api = KServeApi("m", "squares", None, Batcher(Digits(), run, **sizes))
        tensor = {"name": "text", "datatype": "BYTES", "shape": [len(rows)], "data": rows}
        done = asyncio.get_running_loop().create_future()
        body = orjson.dumps({"inputs": [tensor], **keys})
        api((b"POST", b"/v2/models/m/infer", {}), body, lambda *reply: done.set_result(reply))
        return await done

    return asyncio.run(ask())


def test_each_request_gets_its_own_parts_though_the_model_takes_two_at_a_time():
    sizes, reused = [], np.zeros((2, 1))

    def run(tensors):
        sizes.append(rows := len(tensors["digits"]))
        return np.square(tensors["digits"], out=reused[:rows])

    _, body, _ = answer(["123", "4", "567"], in_parts(run, 2))
    squares = [orjson.loads(str(each)) for each in read_outputs(body, None)["squares"]]
    assert (squares, max(sizes)) == ([[1, 4, 9], [16], [25, 36, 49]], 2)


def test_an_answer_comes_in_binary_if_asked():
    _, body, headers = answer(
        ["12"], lambda t: t["digits"], parameters={"binary_data_output": True}
    )
    assert read_outputs(body, headers.split()[-1])["squares"].tolist() == ["[1.0,2.0]"]


def test_nan_is_an_error_and_is_not_decoded():
    status, body, _ = answer(["1"], lambda tensors: tensors["digits"] * np.nan)
    assert (status, b"NaN" in body) == (500, True)
