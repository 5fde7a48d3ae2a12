"""Readers of a response's body: whether it is a whole answer, and when its tokens came."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import orjson

from chiptrial.load import contents
from chiptrial.load.token_counts import END_OF_PIECE, tokens_after, units_in
from chiptrial.meters.usage import Usage
from chiptrial.spec.evidence.tables import TOKEN_PARTS, UNKNOWN

MALFORMED = "malformed"
SERVER_ERROR = "error_in_body"
CUT_SHORT = "cut_short"
ENDLESS = "endless"
_GAVE_UP = ("error", "abort")  # finish reasons

MAX_BODY_BYTES = 64 * 2**20
MAX_EVENT_BYTES = 2**20
_ONE_EVENT = re.compile(rb"data:.*\n\n").fullmatch
_DONE = b"[DONE]"
_RETURN = ord("\r")  # a number is found several times as fast as a string of one
# Tokens that come faster than any model makes them, after a wait that could have made them.
_BURST_GAP_S, _HELD_BACK_S = 0.0001, 0.005  # for each token


class Answer(ABC):
    """`error` is set as soon as the request is known to have failed."""

    error = ""
    first_token_at = math.nan
    last_token_at = math.nan
    tokens = 0
    input_tokens = 0  # stays so unless the server counts them
    parts = (UNKNOWN,) * len(TOKEN_PARTS)
    ended_at = 0.0  # when its last event came, which may be before the body ends
    is_done = False  # the server has said that nothing follows

    @abstractmethod
    def feed(self, data: bytes, read_at: float) -> None: ...

    @abstractmethod
    def finish(self) -> None:
        """The body has ended."""

    def timed_tokens(self, sent_at: float) -> int:
        """How many of a whole answer's tokens came after the first, and by the last."""
        return UNKNOWN if self.tokens > 1 else 0


class Document(Answer):
    """A JSON document, perhaps followed by binary tensors. `count` checks it and counts tokens."""

    def __init__(
        self,
        count: Callable[[Any, bytearray], int],
        json_bytes: int | None = None,
        prompt_words: int = 0,
    ) -> None:
        self._prompt_words = prompt_words
        self._count = count
        self._json_bytes = json_bytes
        self._body = bytearray()

    def feed(self, data: bytes, read_at: float) -> None:
        self._body += data
        if len(self._body) > MAX_BODY_BYTES:
            self.error = ENDLESS

    def finish(self) -> None:
        text = self._body if self._json_bytes is None else self._body[: self._json_bytes]
        try:
            document = _parse(text)
            reasons = (choice.get("finish_reason") for choice in document.get("choices") or ())
            if document.get("error") or any(reason in _GAVE_UP for reason in reasons):
                self.error = SERVER_ERROR
            else:
                usage = Usage.of(document)
                self.tokens = _token_count(self._count(document, self._body[len(text) :]))
                self.tokens += usage.reasoning_beside
                self.input_tokens, self.parts = usage.input_tokens, usage.parts
                if contents.is_cut(self._prompt_words, self.input_tokens):
                    self.error = contents.PROMPT_CUT
        except contents.NoWorkError as lack:
            self.error = str(lack)
        except (ValueError, LookupError, TypeError, AttributeError):
            self.error = MALFORMED


class TokenStream(Answer):
    """OpenAI's server-sent events. A stream is whole once it has given a finish reason.

    Of several `choices`, only the first is timed.
    """

    def __init__(
        self, max_events: int, prompt_words: int = 0, choices: int = 1, has_tools: bool = False
    ) -> None:
        self._has_tools, self._shows_calls, self._met_limit = has_tools, False, False
        self._prompt_words, self._has_others = prompt_words, choices > 1
        self._events_left = max_events
        self._read_at = math.nan
        self._partial = b""
        self._after_return = False
        self._data: list[bytes] = []
        self._text = bytearray()
        self._pieces = self._opening_pieces = self._others_pieces = 0
        self._usage: int | None = None
        self._reasoning_tokens, self._reasoning_beside, self._shows_reasoning = 0, 0, False
        self._is_finished = False

    def feed(self, data: bytes, read_at: float) -> None:
        self._read_at = read_at
        if self._partial or self._after_return or _RETURN in data:
            data = self._partial + self._plain_newlines(data)
        elif not self._data and _ONE_EVENT(data):  # nearly every read
            self._on_event(data[5:])
            return
        lines = data.split(b"\n")
        self._partial = lines.pop()
        for line in lines:
            if line:
                self._on_line(line)
            elif self._data:
                text, self._data = b"\n".join(self._data), []
                self._on_event(text)
        is_too_long = len(self._partial) > MAX_EVENT_BYTES or len(self._text) > MAX_BODY_BYTES
        if is_too_long or len(self._data) > 10_000:
            self.error = self.error or ENDLESS

    def finish(self) -> None:
        was_whole = not self.error
        self.feed(b"\n\n", self._read_at)
        if was_whole and self.error in ("", MALFORMED) and not self._is_finished:
            self.error = CUT_SHORT
        elif not self.error and not self.tokens and self._ends_in_a_call:
            self.first_token_at = self.last_token_at = self.ended_at
        elif not self.error and not self.tokens:
            self.error = contents.EMPTY
        elif not self.error and contents.is_cut(self._prompt_words, self.input_tokens):
            self.error = contents.PROMPT_CUT
        self.ended_at = max(self.ended_at, self.last_token_at)
        self._pieces = self.tokens
        self.tokens = (self._usage or self.tokens + self._others_pieces) + self._reasoning_beside

    @property
    def _ends_in_a_call(self) -> bool:
        """A server holds a call back until it has the tool's name, and our limit may come first."""
        return self._has_tools and self._met_limit and bool(self._usage)

    def timed_tokens(self, sent_at: float) -> int:
        pieces, counted = self._pieces, self._usage
        if not pieces:
            return UNKNOWN
        if counted and self._reasoning_tokens and not self._shows_reasoning:
            counted = max(counted - self._reasoning_tokens, pieces + self._others_pieces)
        if counted and self._others_pieces:
            counted = round(counted * pieces / (pieces + self._others_pieces))
        is_burst = self.last_token_at - self.first_token_at < _BURST_GAP_S * (pieces - 1)
        if is_burst and self.first_token_at - sent_at > _HELD_BACK_S * pieces:
            return UNKNOWN
        opening = 1 if is_burst else self._opening_pieces
        if self._shows_calls and counted and counted > pieces > opening:
            # A call's markup is counted and never streamed, so only its text is believed.
            return min(sum(units_in(self._text)[opening:]), counted - opening)
        return tokens_after(opening, pieces, self._text, counted)

    def _plain_newlines(self, data: bytes) -> bytes:
        """Lines may end in CR, LF or both, and a read may end between the two."""
        rest = data.removeprefix(b"\n") if self._after_return else data
        if data:
            self._after_return = data.endswith(b"\r")
        return rest.replace(b"\r\n", b"\n").replace(b"\r", b"\n")

    def _on_line(self, line: bytes) -> None:
        if line.startswith(b"data:"):
            self._data.append(line[5:])
        elif line.startswith(b"error:") or line.replace(b" ", b"") == b"event:error":
            self.error = self.error or SERVER_ERROR

    def _on_event(self, text: bytes) -> None:
        if self.error:
            return
        if self._is_finished and text.strip() == _DONE:  # which spares the cost of an exception
            self.is_done, self.ended_at = True, self._read_at
            return
        try:
            self._on_chunk(orjson.loads(text))
        except (ValueError, LookupError, TypeError, AttributeError):
            if text.strip() == _DONE:
                self.error = CUT_SHORT
            elif text.strip():
                self.error = MALFORMED
        self._events_left -= 1
        if self._events_left < 0:
            self.error = ENDLESS

    def _on_chunk(self, chunk: dict[str, Any]) -> None:
        choices = chunk.get("choices")
        if chunk.get("error") or (not choices and chunk.get("object") == "error"):
            self.error = SERVER_ERROR
            return
        for choice in choices or ():
            if delta := choice.get("delta"):
                text = delta.get("content") or self._other_text(delta)
            else:
                text = choice.get("text")
            if text and self._has_others and choice.get("index"):
                self._others_pieces += 1
            elif text:
                self._text += f"{text}{END_OF_PIECE}".encode()
                self.tokens += 1
                self.last_token_at = read_at = self._read_at
                if not read_at > self.first_token_at:  # which is NaN before the first
                    self.first_token_at, self._opening_pieces = read_at, self.tokens
            if reason := choice.get("finish_reason"):
                self._is_finished, self.ended_at = True, self._read_at
                self._met_limit = reason == "length"
                if reason in _GAVE_UP:
                    self.error = SERVER_ERROR
        if chunk.get("usage"):
            self._on_usage(chunk)

    def _other_text(self, delta: dict[str, Any]) -> Any:
        if reasoning := contents.reasoning_in(delta):
            self._shows_reasoning = True
        self._shows_calls |= bool(delta.get("tool_calls"))
        return reasoning or contents.other_text_in(delta)

    def _on_usage(self, chunk: dict[str, Any]) -> None:
        self.ended_at, usage = self._read_at, Usage.of(chunk)
        if usage.input_tokens or not self.input_tokens:
            self.input_tokens, self.parts = usage.input_tokens, usage.parts
        if counted := chunk["usage"].get("completion_tokens"):
            self._usage, self._reasoning_beside = _token_count(counted), usage.reasoning_beside
            self._reasoning_tokens = max(usage.reasoning_tokens, 0) - usage.reasoning_beside


def _parse(text: bytearray) -> Any:
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        import json

        return json.loads(text)  # Python servers write NaN, which orjson refuses


def _token_count(value: Any) -> int:
    if not 0 <= value < 2**31:
        raise ValueError("not a count of tokens")
    return int(value)
