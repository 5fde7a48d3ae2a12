"""A process that runs a pipeline's steps in front of a server with the OpenAI API.

The steps before the model rewrite the last message. Tokens then stream through as they come, and
the answer ends only when the steps after the model have accepted the whole reply.
"""

import contextlib
import os
import re
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import httpx
import orjson

from chiptrial.http_client import direct_request, import_httpx, url_at
from chiptrial.serve.openai_http import OpenAiHandler, OpenAiServer, error_body
from chiptrial.serve.steps import Context, StepError, Steps
from chiptrial.serve.tensors import MALFORMED
from chiptrial.serve.timing import Stopwatch, Timings
from chiptrial.spec.workload.pipeline import PipelineJob

_OF_ONE_HOP = ("host", "connection", "content-length", "transfer-encoding", "accept-encoding")
_DONE = re.compile(rb"(?m)^data: ?\[DONE\]")


class Front(OpenAiServer):
    def __init__(self, job: PipelineJob, upstream: str, port: int, host: str) -> None:
        self.steps, self.upstream = Steps(job), upstream
        self.before, self.after = (threading.Semaphore(job.pipeline.concurrency) for _ in range(2))
        self.timings, self.counting = Timings(), threading.Lock()
        import_httpx()
        super().__init__(port, FrontHandler, host)


class FrontHandler(OpenAiHandler):
    server: Front

    def do_GET(self) -> None:
        """Health checks reach the server itself, so its death shows."""
        if self.path == "/metrics":
            with self.server.counting:
                page = self.server.timings.page({})
            self.answer(200, page, "text/plain; version=0.0.4")
            return
        with self._upstream(None) as response:
            self.answer(response.status_code, response.read())

    def do_POST(self) -> None:
        watch = Stopwatch()
        try:
            request = orjson.loads(self.read_body())
            holder, key = (
                (request["messages"][-1], "content")
                if "messages" in request
                else (request, "prompt")
            )
            watch.lap("preprocessing")
            with self.server.before:
                watch.resume()
                (holder[key],), contexts = self.server.steps.before([holder[key]], watch)
        except StepError as error:
            self.refuse(500, error)
        except MALFORMED as error:
            self.refuse(400, f"send a request with messages or a prompt ({error})")
        else:
            with self._upstream(orjson.dumps(request)) as response:
                if response.status_code == 200 and request.get("stream"):
                    self._stream(response, contexts, watch)
                else:
                    self._whole(response, contexts, watch)

    def _stream(self, response: httpx.Response, contexts: list[Context], watch: Stopwatch) -> None:
        self.begin_stream()
        pieces = []
        for piece in _until_done(response.iter_raw()):
            self.send_chunk(piece)
            pieces.append(piece)
        try:
            self._finish(_streamed_text(b"".join(pieces)), contexts, watch)
            self.send_event(b"[DONE]")
        except StepError as error:
            self.send_event(error_body(error))
        self.send_chunk(b"")

    def _whole(self, response: httpx.Response, contexts: list[Context], watch: Stopwatch) -> None:
        status, body = response.status_code, response.read()
        if status == 200:
            try:
                document = orjson.loads(body)
                choice = document["choices"][0]
                holder, key = (
                    (choice["message"], "content") if "message" in choice else (choice, "text")
                )
                holder[key] = self._finish(holder.get(key) or "", contexts, watch)
                body = orjson.dumps(document)
            except (StepError, *MALFORMED) as error:
                status, body = 500, error_body(error)
        self.answer(status, body)

    def _finish(self, reply: str, contexts: list[Context], watch: Stopwatch) -> str:
        watch.lap("model", is_elsewhere=True)
        with self.server.after:
            watch.resume()
            (checked,) = self.server.steps.after([reply], contexts, watch)
        watch.lap("postprocessing")
        with self.server.counting:
            self.server.timings.add_request(watch.started_s, watch.laps)
        return str(checked)

    def _upstream(self, body: bytes | None) -> contextlib.AbstractContextManager[httpx.Response]:
        """If either side hangs up, so do we, and the other sees what it would without us."""
        headers = {k: value for k, value in self.headers.items() if k.lower() not in _OF_ONE_HOP}
        return direct_request(
            url_at(self.server.upstream, self.path), body, headers, timeout_s=None
        )


def _until_done(stream: Iterator[bytes]) -> Iterator[bytes]:
    """Whole lines, without the [DONE] at which a client would stop its clock."""
    rest = b""
    for piece in stream:
        lines, end, rest = (rest + piece).rpartition(b"\n")
        before, *after = _DONE.split(lines + end, maxsplit=1)
        if before:
            yield before
        if after:
            return
    yield _DONE.sub(b"", rest) + b"\n\n"


def _streamed_text(stream: bytes) -> str:
    texts = []
    for line in stream.splitlines():
        with contextlib.suppress(*MALFORMED):  # such as [DONE], or the event that holds the usage
            choice: dict[str, Any] = orjson.loads(line.removeprefix(b"data:"))["choices"][0]
            texts.append(choice.get("text") or choice["delta"].get("content") or "")
    return "".join(texts)


if __name__ == "__main__":
    job_file, upstream_url, port_text, host_name = sys.argv[1:]
    pipeline = PipelineJob.model_validate_json(Path(job_file).read_bytes())
    os.chdir(pipeline.folder)
    Front(pipeline, upstream_url, int(port_text), host_name).serve_forever()
