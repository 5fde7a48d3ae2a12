"""The OpenAI API: chat, completions and embeddings."""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import orjson

from chiptrial.load.answers import Answer, Document, TokenStream
from chiptrial.load.contents import VectorCheck, count_completion
from chiptrial.load.protocols import Generated, Protocol, framed
from chiptrial.ml_tasks.text_generation.prompting import MARK_BITS, STREAMING, Bodies, Prompting
from chiptrial.spec.workload.conversations import LIMIT_KEYS, request_of

_PROMPT_KEYS = frozenset(("messages", "prompt", "input", "truncate_prompt_tokens"))


@dataclass(frozen=True, kw_only=True)
class OpenAi(Protocol):
    inputs: Generated
    extra_body: dict[str, Any] = field(default_factory=dict)  # a null takes a key out

    def input_order(self, seed: int) -> Sequence[int]:
        return self.inputs.order(seed)

    def _prompt_words(self, input_row: int) -> int:
        """0 where the user's own keys decide what the server reads."""
        return (
            self.inputs.input_length(input_row) if _PROMPT_KEYS.isdisjoint(self.extra_body) else 0
        )

    def _stated(self, key: str) -> int | None:
        return value if type(value := self.extra_body.get(key)) is int and value > 0 else None

    def _framed(self, body: dict[str, Any]) -> bytes:
        return json_request(self.model, body, self.extra_body)


@dataclass(frozen=True, kw_only=True)
class Embeddings(OpenAi):
    @property
    def path(self) -> str:
        return "/v1/embeddings"

    def request(self, input_row: int) -> bytes:
        return self._framed({"input": self.inputs.text(input_row)})

    def answer(self, input_row: int, headers: dict[bytes, bytes]) -> Answer:
        return Document(self._check, prompt_words=self._prompt_words(input_row))

    @cached_property
    def _check(self) -> VectorCheck:
        given = self.extra_body.get("input")
        is_batch = isinstance(given, list) and not all(type(each) is int for each in given)
        return VectorCheck(len(given or ()) if is_batch else 1, self._stated("dimensions"))


@dataclass(frozen=True, kw_only=True)
class Completions(OpenAi):
    is_chat: bool
    is_streamed: bool

    @property
    def path(self) -> str:
        return "/v1/chat/completions" if self.is_chat else "/v1/completions"

    def events(self) -> float:
        return float(np.mean(self.inputs.output_tokens)) if self.is_streamed else 1

    def request(self, input_row: int) -> bytes:
        text = self.inputs.text(input_row)
        body: dict[str, Any] = {"max_tokens": self.inputs.output_length(input_row)}
        if self.is_chat:
            body["messages"] = [{"role": "user", "content": text}]
        else:
            body["prompt"] = text
        return self._framed(body | (STREAMING if self.is_streamed else {"stream": False}))

    def answer(self, input_row: int, headers: dict[bytes, bytes]) -> Answer:
        words = self._prompt_words(input_row)
        if not self.is_streamed:
            return Document(count_completion, prompt_words=words)
        limits = (self.extra_body.get(key) for key in LIMIT_KEYS)
        asked = max([self.inputs.output_length(input_row), *(n for n in limits if type(n) is int)])
        return streamed_answer(asked, words, headers, self.extra_body)


@dataclass(frozen=True, kw_only=True)
class WorkloadPrompts(Protocol):
    """A text-generation workload's own requests."""

    prompting: Prompting = field(repr=False)
    bodies: Bodies
    key_headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    is_rewritten: bool = False  # by a pipeline, so that the server reads another prompt

    @property
    def path(self) -> str:
        return self.prompting.path

    def headers(self) -> dict[str, str]:
        return {**super().headers(), **self.key_headers}

    def events(self) -> float:
        return float(np.mean(self.prompting.output_tokens))

    def input_order(self, seed: int) -> list[int]:
        order: list[int] = np.random.default_rng(seed).permutation(self.prompting.rows).tolist()
        return order

    def request(self, input_row: int) -> bytes:
        # Not from the seed: a run that is repeated must not find its prompts in a cache.
        mark = secrets.randbits(MARK_BITS)
        prompt = self.prompting.marked(self.prompting.row_text(input_row), mark)
        return framed(self.bodies.timed(prompt, self.prompting.asked_tokens(input_row)))

    def answer(self, input_row: int, headers: dict[bytes, bytes]) -> Answer:
        words = 0 if self.is_rewritten else self.prompting.row_words(input_row)
        fields = request_of(self.prompting.row_text(input_row)) if self.prompting.texts else None
        return streamed_answer(self.prompting.asked_tokens(input_row), words, headers, fields or {})


def json_request(model: str, body: dict[str, Any], extra_body: dict[str, Any]) -> bytes:
    whole = {"model": model, **body, **extra_body}
    return framed(orjson.dumps({k: value for k, value in whole.items() if value is not None}))


def streamed_answer(
    asked_tokens: int, prompt_words: int, headers: dict[bytes, bytes], fields: Mapping[str, Any]
) -> Answer:
    """`fields` are those of the request, beside its prompt."""
    # Some servers answer a streamed request in one piece.
    if headers.get(b"content-type", b"").startswith(b"application/json"):
        return Document(count_completion, prompt_words=prompt_words)
    # Reasoning may not count against the limit, so only far more than was asked is endless.
    choices = count if type(count := fields.get("n")) is int and count > 0 else 1
    most_events = 4 * asked_tokens * choices + 10_000
    return TokenStream(most_events, prompt_words, choices, has_tools=bool(fields.get("tools")))
