"""Our server for generated text, on any engine: as much of the OpenAI API as a trial uses."""

import functools
import gc
import queue
import select
import socket
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal

import orjson
from pydantic import ValidationError

from chiptrial.errors import InputError
from chiptrial.ml_tasks.text_generation.batching import DecodingBatch
from chiptrial.ml_tasks.text_generation.images import media_in
from chiptrial.ml_tasks.text_generation.networks import Network, Tensor
from chiptrial.ml_tasks.text_generation.prompting import Prompting, load_tokenizer, model_inputs
from chiptrial.serve.config import STATUS_PATH, ReplicaStatus
from chiptrial.serve.openai_http import OpenAiHandler, OpenAiServer
from chiptrial.spec.base import Count, Spec
from chiptrial.targets.base import ModelJob
from chiptrial.targets.registry import find_generation_target
from chiptrial.targets.servers._own import MEMORY_LINE, READBACK_LINE, OwnServer
from chiptrial.targets.tensor.torch import devices as torch_devices

_PATHS = ("/v1/chat/completions", "/v1/completions")
_CLIENT_CHECK_S = 0.5  # between checks of whether a waiting client has left


@dataclass
class Job:
    prompt: list[int]
    max_tokens: int
    end_tokens: set[int]
    is_scored: bool = False
    tiles: Tensor | None = None  # of its images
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

    def __init__(
        self, network: Network, max_batch_size: int, max_queue: int, opening: Sequence[int] = ()
    ) -> None:
        self.waiting: queue.Queue[Job] = queue.Queue(max_queue)
        self.running: list[Job] = []
        self._network, self._max_batch_size = network, max_batch_size
        self._batch = DecodingBatch(network, opening)

    def run(self, before_answers: Callable[[], None]) -> None:
        """An error ends the process: its log then says why, which no failed request would."""
        while True:
            self.iterate(before_answers)

    def iterate(self, before_answers: Callable[[], None] = lambda: None) -> None:
        if admitted := self._admit():
            for job in admitted:
                if job.is_scored:
                    job.prompt_scores = self._network.log_probabilities(job.prompt)
            logits = self._batch.add([j.prompt for j in admitted], [j.tiles for j in admitted])
            before_answers()
            self.running += admitted
            self._give(admitted, logits)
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

    def _give(self, jobs: list[Job], logits: Tensor) -> None:
        for job, token in zip(jobs, logits.argmax(dim=-1).tolist(), strict=True):
            job.add(token)
        rows = [row for row, job in enumerate(self.running) if not job.is_over]
        self._batch.keep(rows)
        self.running = [self.running[row] for row in rows]


class _Message(Spec):
    role: str
    content: str | list[dict[str, Any]]
    name: str | None = None


class _Request(Spec):
    model: str = ""
    messages: list[_Message] | None = None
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
    prompting: Prompting

    def job_for(self, request: _Request) -> Job:
        inputs, context = self._inputs(request), self.prompting.context_tokens
        ids, is_scored = inputs["input_ids"], request.echo and request.logprobs is not None
        most = request.max_tokens or max(context - self.prompting.context_for(len(ids), 0), 1)
        if not ids or self.prompting.context_for(len(ids), most) > context:
            raise InputError(
                f"the prompt takes {len(ids)} tokens, and the context length is {context}, with "
                f"{most} for the answer"
            )
        if is_scored and self.prompting.architecture != "decoder":
            raise InputError("this model gives no logprobs of a prompt")
        ends = set() if request.ignore_eos else self.end_tokens
        return Job(ids, most, ends, is_scored, _tiles_in(inputs))

    def _inputs(self, request: _Request) -> dict[str, Any]:
        if isinstance(request.prompt, list):
            if not all(0 <= token < len(self.tokenizer) for token in request.prompt):
                raise InputError("the prompt has a token that the vocabulary lacks")
            return {"input_ids": request.prompt}
        if not request.messages:
            return model_inputs(self.tokenizer, {"prompt": request.prompt})
        messages = [each.model_dump(exclude_none=True) for each in request.messages]
        if self.prompting.architecture == "encoder_decoder":
            raise InputError("this model takes a prompt, at /v1/completions")
        if self.prompting.architecture != "vision" and media_in(messages):
            raise InputError("this model reads text alone")
        return model_inputs(self.tokenizer, {"messages": messages})


def _tiles_in(inputs: dict[str, Any]) -> Tensor | None:
    if (pixels := inputs.get("pixel_values")) is None:
        return None
    if "pixel_attention_mask" in inputs and not inputs["pixel_attention_mask"].all():
        raise InputError("the processor pads these images, and this server takes whole tiles only")
    return pixels.reshape(-1, *pixels.shape[-3:])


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
        decode = functools.partial(
            self.service.tokenizer.decode, skip_special_tokens=bool(job.end_tokens)
        )
        sent: list[int] = []  # the last piece: SentencePiece drops the space that opens a text
        held: list[int] = []
        for token, reason in self._tokens(job):
            held.append(token)
            text = decode(sent + held).removeprefix(decode(sent))
            if reason or not text.endswith("\ufffd"):  # else a character is not whole yet
                self.send_event(orjson.dumps({"choices": [self._choice("delta", text, reason)]}))
                sent, held = held, []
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


def serve(job: ModelJob, built: Path, port: int) -> None:
    deployment, prompting = job.deployment, Prompting.read(job.prepared)
    target = find_generation_target(deployment.target)
    assert isinstance(target, OwnServer)
    network, readback = target.load(job, built)
    tokenizer = load_tokenizer(job.prepared)
    engine = DecodingLoop(
        network, deployment.max_batch_size, deployment.max_queue, prompting.opening
    )
    engine.waiting.put(Job([0, 1], max_tokens=2, end_tokens=set()))
    engine.iterate()  # before the port opens, so that "ready" includes lazy set-up
    gc.freeze()
    print(f"\n{READBACK_LINE}{readback.model_dump_json()}", flush=True)
    status = ReplicaStatus.of_this_process(job, readback, memory_bytes=None)
    CompletionHandler.status = status.model_dump_json()
    ends = {*network.end_tokens, tokenizer.eos_token_id} - {None}
    CompletionHandler.service = CompletionService(engine, tokenizer, ends, prompting)
    threading.Thread(
        target=OpenAiServer(port, CompletionHandler, job.listens_on).serve_forever, daemon=True
    ).start()
    most_bytes = 0

    def log_memory() -> None:
        nonlocal most_bytes
        if (now_bytes := torch_devices.memory_bytes(network.device) or 0) > most_bytes:
            most_bytes = now_bytes
            print(f"{MEMORY_LINE}{most_bytes}", flush=True)

    engine.run(log_memory)


if __name__ == "__main__":
    serve(ModelJob.model_validate_json(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]))
