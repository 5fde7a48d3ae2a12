"""Our server for the torch target: as much of the OpenAI API as a trial uses, decoded greedily."""

import gc
import queue
import select
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

import orjson
import torch
from pydantic import ValidationError

from chiptrial.errors import InputError
from chiptrial.ml_tasks.text_generation.decoding import (
    DTYPES,
    DecodingBatch,
    end_tokens,
    load_model,
    log_probabilities,
)
from chiptrial.ml_tasks.text_generation.prompting import Prompting, load_tokenizer, prompt_ids
from chiptrial.serve.config import STATUS_PATH, ReplicaStatus
from chiptrial.serve.openai_http import OpenAiHandler, OpenAiServer
from chiptrial.spec.base import Count, Spec
from chiptrial.spec.builds import Readback
from chiptrial.targets.base import ModelJob
from chiptrial.targets.servers.torch import MEMORY_LINE, READBACK_LINE
from chiptrial.targets.tensor.torch import devices as torch_devices

_PATHS = ("/v1/chat/completions", "/v1/completions")
_CLIENT_CHECK_S = 0.5  # between checks of whether a waiting client has left
# Their inputs hold a few huge values, which would leave int8 no steps for the rest.
_KEPT_IN_FP32 = ("down_proj", "fc2", "dense_4h_to_h")


@dataclass
class Job:
    prompt: list[int]
    max_tokens: int
    end_tokens: set[int]
    is_scored: bool = False
    # Each token, with the reason if it is the last.
    events: queue.SimpleQueue[tuple[int, str | None]] = field(default_factory=queue.SimpleQueue)
    tokens: list[int] = field(default_factory=list)
    prompt_scores: list[float] = field(default_factory=list)
    is_over: bool = False  # the client sets it too, when it leaves

    def add(self, token: int) -> None:
        self.tokens.append(token)
        is_full = len(self.tokens) >= self.max_tokens
        reason = "stop" if token in self.end_tokens else "length" if is_full else None
        self.is_over = self.is_over or reason is not None
        self.events.put((token, reason))


class DecodingLoop:
    """Each iteration admits those who wait, then gives everyone one more token."""

    def __init__(self, model: Any, max_batch_size: int, max_queue: int) -> None:
        self.waiting: queue.Queue[Job] = queue.Queue(max_queue)
        self.running: list[Job] = []
        self._model, self._batch, self._max_batch_size = model, DecodingBatch(model), max_batch_size

    def run(self, before_answers: Callable[[], None]) -> None:
        """An error ends the process: its log then says why, which no failed request would."""
        while True:
            self.iterate(before_answers)

    def iterate(self, before_answers: Callable[[], None] = lambda: None) -> None:
        if admitted := self._admit():
            for job in admitted:
                if job.is_scored:
                    job.prompt_scores = log_probabilities(self._model, job.prompt)
            tokens = self._batch.add([job.prompt for job in admitted])
            before_answers()
            self.running += admitted
            self._give(admitted, tokens)
        if self.running:
            self._give(self.running, self._batch.step([job.tokens[-1] for job in self.running]))

    def _admit(self) -> list[Job]:
        admitted: list[Job] = []
        while len(self.running) + len(admitted) < self._max_batch_size:
            try:
                job = self.waiting.get(block=not self.running and not admitted)
            except queue.Empty:
                break
            if not job.is_over:
                admitted.append(job)
        return admitted

    def _give(self, jobs: list[Job], tokens: list[int]) -> None:
        for job, token in zip(jobs, tokens, strict=True):
            job.add(token)
        rows = [row for row, job in enumerate(self.running) if not job.is_over]
        self._batch.keep(rows)
        self.running = [self.running[row] for row in rows]


class _Request(Spec):
    model: str = ""
    messages: list[dict[str, str]] | None = None
    prompt: str | list[int] = ""
    max_tokens: Count | None = None  # as many as the context has room for
    temperature: Literal[0] = 0
    stream: bool = False
    stream_options: dict[str, bool] | None = None
    ignore_eos: bool = False
    echo: bool = False
    logprobs: int | None = None


@dataclass(frozen=True)
class CompletionService:
    engine: DecodingLoop
    tokenizer: Any
    end_tokens: set[int]
    context_tokens: int

    def job_for(self, request: _Request) -> Job:
        ids = request.prompt
        if isinstance(ids, str):
            given = {"messages": request.messages} if request.messages else {"prompt": ids}
            ids = prompt_ids(self.tokenizer, given)
        elif not all(0 <= token < len(self.tokenizer) for token in ids):
            raise InputError("the prompt has a token that the vocabulary lacks")
        most = request.max_tokens or max(self.context_tokens - len(ids), 1)
        if not 0 < len(ids) <= self.context_tokens - most:
            raise InputError(
                f"the prompt takes {len(ids)} tokens, and the context length is "
                f"{self.context_tokens}, with {most} for the answer"
            )
        ends = set() if request.ignore_eos else self.end_tokens
        return Job(ids, most, ends, request.echo and request.logprobs is not None)


class CompletionHandler(OpenAiHandler):
    service: ClassVar[CompletionService]
    status = ""

    def do_GET(self) -> None:
        engine = self.service.engine
        counts = {"waiting": engine.waiting.qsize(), "running": len(engine.running)}
        metrics = "".join(f"chiptrial_requests_{name} {n}\n" for name, n in counts.items())
        page = {"/health": "", "/metrics": metrics, STATUS_PATH: self.status}.get(self.path)
        self.answer(404 if page is None else 200, (page or "").encode(), "text/plain")

    def do_POST(self) -> None:
        body = self.read_body()
        if self.path not in _PATHS:
            return self.refuse(404, f"there is no {self.path}")
        try:
            request = _Request.model_validate_json(body)
            job = self.service.job_for(request)
            self.service.engine.waiting.put_nowait(job)
        except (ValidationError, InputError) as error:
            return self.refuse(400, str(error))
        except queue.Full:
            return self.refuse(503, "the queue is full")
        try:
            (self._stream if request.stream else self._whole)(job)
        finally:
            job.is_over = True

    def _whole(self, job: Job) -> None:
        *_, (_, reason) = self._tokens(job)
        text = self.service.tokenizer.decode(job.tokens, skip_special_tokens=True)
        choice = self._choice("message", text, reason)
        if job.is_scored:
            choice["logprobs"] = {"token_logprobs": [None, *job.prompt_scores]}
        self.answer(200, orjson.dumps({"choices": [choice], "usage": _usage(job)}))

    def _stream(self, job: Job) -> None:
        self.begin_stream()
        held: list[int] = []
        for token, reason in self._tokens(job):
            held.append(token)
            text = self.service.tokenizer.decode(held, skip_special_tokens=bool(job.end_tokens))
            if reason or not text.endswith("\ufffd"):  # else a character is not whole yet
                self.send_event(orjson.dumps({"choices": [self._choice("delta", text, reason)]}))
                held = []
        self.send_event(orjson.dumps({"choices": [], "usage": _usage(job)}))
        self.send_event(b"[DONE]")
        self.send_chunk(b"")

    def _tokens(self, job: Job) -> Iterator[tuple[int, str | None]]:
        reason = None
        while reason is None:
            try:
                token, reason = job.events.get(timeout=_CLIENT_CHECK_S)
                yield token, reason
            except queue.Empty:
                if self._has_left():
                    raise ConnectionResetError from None

    def _has_left(self) -> bool:
        poll = select.poll()
        poll.register(self.connection, select.POLLIN)
        return bool(poll.poll(0)) and not self.connection.recv(1, socket.MSG_PEEK)

    def _choice(self, key: str, text: str, reason: str | None) -> dict[str, Any]:
        said = {key: {"role": "assistant", "content": text}}
        return {**(said if "chat" in self.path else {"text": text}), "finish_reason": reason}


def _usage(job: Job) -> dict[str, int]:
    return {"prompt_tokens": len(job.prompt), "completion_tokens": len(job.tokens)}


def serve(job: ModelJob, port: int) -> None:
    deployment = job.deployment
    torch.set_num_threads(deployment.threads)
    model = load_model(job.model, deployment.precision).to(torch_devices.select(deployment))
    if deployment.precision == "int8":
        _quantise(model)
    tokenizer = load_tokenizer(job.prepared)
    engine = DecodingLoop(model, deployment.max_batch_size, deployment.max_queue)
    engine.waiting.put(Job([0, 1], max_tokens=2, end_tokens=set()))
    engine.iterate()  # before the port opens, so that "ready" includes lazy set-up
    gc.freeze()
    print(f"\n{READBACK_LINE}{_readback(model).model_dump_json()}", flush=True)
    context_tokens = Prompting.read(job.prepared).context_tokens
    status = ReplicaStatus.of_this_process(job, _readback(model), memory_bytes=None)
    CompletionHandler.status = status.model_dump_json()
    CompletionHandler.service = CompletionService(
        engine, tokenizer, end_tokens(model, tokenizer), context_tokens
    )
    threading.Thread(
        target=OpenAiServer(port, CompletionHandler, job.listens_on).serve_forever, daemon=True
    ).start()
    most_bytes = 0

    def log_memory() -> None:
        nonlocal most_bytes
        if (now_bytes := torch_devices.memory_bytes(model.device) or 0) > most_bytes:
            most_bytes = now_bytes
            print(f"{MEMORY_LINE}{most_bytes}", flush=True)

    engine.run(log_memory)


def _quantise(model: Any) -> None:
    how = torch.ao.quantization.per_channel_dynamic_qconfig
    linear = (name for name, part in model.named_modules() if isinstance(part, torch.nn.Linear))
    chosen = {name: how for name in linear if not name.endswith(_KEPT_IN_FP32)}
    torch.ao.quantization.quantize_dynamic(model, chosen, inplace=True)


def _readback(model: Any) -> Readback:
    precision = next(name for name, dtype in DTYPES.items() if dtype == model.dtype)
    quantised = torch.ao.nn.quantized.dynamic.Linear
    if any(isinstance(part, quantised) for part in model.get_decoder().modules()):
        precision = "int8"
    return torch_devices.readback(model.device, precision)


if __name__ == "__main__":
    serve(ModelJob.model_validate_json(sys.argv[1]), int(sys.argv[2]))
