"""A log's own requests as a load: conversations arrive open-loop, and a turn follows the last."""

import math
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np

from chiptrial.load.answers import Answer, Document
from chiptrial.load.contents import count_completion
from chiptrial.load.openai_api import json_request, streamed_answer
from chiptrial.load.protocols import Protocol, framed
from chiptrial.ml_tasks.text_generation.logged import LoggedPrompts
from chiptrial.ml_tasks.text_generation.prompting import MARK_BITS, STREAMING, Bodies
from chiptrial.spec.evidence.tables import Floats
from chiptrial.spec.workload.conversations import LIMIT_KEYS, Conversations, Turn

_UNLIMITED_TOKENS = 32_000  # for telling an endless answer, where a request sets no limit
_ROUGH_TOKENS = 256
_LOADED = 2.5  # a turn's time near capacity, in times of a turn alone
_SETTLED_SHARE = 0.9  # of the turns: those in conversations that a warm-up outlasts


@dataclass(frozen=True, kw_only=True)
class Conversing(Protocol):
    """An input row counts on through the log's turns, so it also tells which sending this is.

    Each sending has its own mark. Within one, requests share what they shared in the log.
    """

    has_turns: ClassVar[bool] = True
    prompts: LoggedPrompts = field(repr=False)
    replay_speed: float | None = None  # where the arrivals are the log's own timestamps
    first_mark: int = 0

    @property
    def path(self) -> str:
        return "/v1/chat/completions"

    @property
    def log(self) -> Conversations:
        return self.prompts.log

    def for_run(self) -> Self:
        """Not from the seed: a run that is repeated must not find its prompts in a cache."""
        self.prompts.least_tokens(self.log.turns[0])  # counts them all now, and not in the run
        return replace(self, first_mark=secrets.randbits(MARK_BITS))

    def input_order(self, seed: int) -> Sequence[int]:
        rows = np.array(self.log.openings)
        rows = rows if self.replay_speed else np.random.default_rng(seed).permutation(rows)
        return _Sendings(rows.tolist(), len(self.log.turns))

    def openings_s(self, times_s: Floats, seed: int) -> Floats:
        """Some of the times, at random, so that their conversations have as many turns as all."""
        if self.replay_speed or self.log.mean_turns == 1 or not len(times_s):
            return times_s
        turns = [
            self.turns_after(row) + 1 for row in self.input_order(seed)[: len(self.log.openings)]
        ]
        sendings, rest = divmod(len(times_s), len(self.log.turns))
        count = sendings * len(turns) + int(np.searchsorted(np.cumsum(turns), rest, "right")) or 1
        if np.allclose(np.diff(times_s, 2), 0):
            return times_s[np.arange(count) * len(times_s) // count]
        others = np.random.default_rng([seed, 1]).choice(len(times_s) - 1, count - 1, replace=False)
        return times_s.take(np.append(0, np.sort(others) + 1))

    def turns_after(self, input_row: int) -> int:
        return self._turn(input_row).turns_after

    def due_at(self, input_row: int, ended_at: float, start: float) -> float:
        turn = self._turn(input_row)
        logged_at = start + turn.at_s / self.replay_speed if self.replay_speed else -math.inf
        return max(ended_at + turn.delay_s / (self.replay_speed or 1), logged_at)

    def settling_s(self, turn_s: float) -> float:
        """How long the turns take to reach their rate, given the time of one alone."""
        each_s = [
            sum(turn.delay_s + _LOADED * turn_s for turn in self.log.turns[first + 1 : end])
            for first, end in zip(self.log.openings, self._ends, strict=True)
        ]
        return float(np.quantile(np.repeat(each_s, np.diff([0, *self._ends])), _SETTLED_SHARE))

    @property
    def _ends(self) -> list[int]:
        return [*self.log.openings[1:], len(self.log.turns)]

    def _turn(self, input_row: int) -> Turn:
        return self.log.turns[input_row % len(self.log.turns)]

    def _request(self, input_row: int) -> dict[str, Any]:
        mark = self.first_mark + input_row // len(self.log.turns)
        return self.prompts.request(self._turn(input_row), mark)


@dataclass(frozen=True)
class _Sendings(Sequence[int]):
    openings: list[int]
    turns: int  # in the log

    def __len__(self) -> int:
        return (2**31 // self.turns - 1) * len(self.openings)

    def __getitem__(self, number: Any) -> Any:
        if isinstance(number, slice):
            return [self[each] for each in range(*number.indices(len(self)))]
        sending, at = divmod(number, len(self.openings))
        return sending * self.turns + self.openings[at]


@dataclass(frozen=True, kw_only=True)
class LoggedRequests(Conversing):
    """For `load` and `capacity`. An answer may end sooner than the log's did, and no later."""

    is_streamed: bool
    output_tokens: int | None = None  # in place of the log's
    extra_body: dict[str, Any] = field(default_factory=dict)

    def events(self) -> float:
        asked = [self.output_tokens or each.output_tokens for each in self.log.turns]
        return float(np.mean([each or _ROUGH_TOKENS for each in asked])) if self.is_streamed else 1

    def request(self, input_row: int) -> bytes:
        body = self._request(input_row)
        if tokens := self.output_tokens or self._turn(input_row).output_tokens:
            body[next((key for key in LIMIT_KEYS if key in body), LIMIT_KEYS[0])] = tokens
        streaming = STREAMING if self.is_streamed else {"stream": False}
        return json_request(self.model, body | streaming, self.extra_body)

    def answer(self, input_row: int, headers: dict[bytes, bytes]) -> Answer:
        turn = self._turn(input_row)
        words = 0 if "messages" in self.extra_body else self.prompts.least_tokens(turn)
        if not self.is_streamed:
            return Document(count_completion, prompt_words=words)
        fields = self.log.part(turn.fields) | self.extra_body
        return streamed_answer(_UNLIMITED_TOKENS, words, headers, fields)


@dataclass(frozen=True, kw_only=True)
class WorkloadRequests(Conversing):
    """For a trial. Every candidate is asked for as many tokens as the log's answer had."""

    bodies: Bodies
    asked_tokens: list[int] = field(repr=False)
    key_headers: Mapping[str, str] = field(default_factory=dict, repr=False)

    def headers(self) -> dict[str, str]:
        return {**super().headers(), **self.key_headers}

    def events(self) -> float:
        return float(np.mean(self.asked_tokens))

    def request(self, input_row: int) -> bytes:
        return framed(self.body(input_row))

    def body(self, input_row: int) -> bytes:
        return self.bodies.timed(self._request(input_row), self._asked(input_row))

    def answer(self, input_row: int, headers: dict[bytes, bytes]) -> Answer:
        turn = self._turn(input_row)
        words, fields = self.prompts.least_tokens(turn), self.log.part(turn.fields)
        return streamed_answer(self._asked(input_row), words, headers, fields)

    def _asked(self, input_row: int) -> int:
        return self.asked_tokens[input_row % len(self.asked_tokens)]
