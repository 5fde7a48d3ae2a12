"""The conversations of a request log, as a load sends them. They hold text, and reach no record."""

import contextlib
from functools import cached_property
from typing import Any

import orjson

from chiptrial.spec.base import Spec

BLOCK_TOKENS = 512  # that each of Mooncake's `hash_ids` stands for
LIMIT_KEYS = ("max_tokens", "max_completion_tokens")
_ROW_OPENING = '{"messages":[{'


def as_row(request: dict[str, Any]) -> str:
    """A dataset's rows are texts, so one that holds messages is a request in JSON."""
    return orjson.dumps({"messages": None} | request).decode()


def request_of(row: str) -> dict[str, Any] | None:
    """None for a plain text."""
    with contextlib.suppress(ValueError):
        return dict(orjson.loads(row)) if row.startswith(_ROW_OPENING) else None
    return None


class Turn(Spec):
    """One request. Its `messages`, `fields` and `reply` are places in the log's `parts`."""

    place: str  # its file and line
    messages: list[int] = []
    fields: int  # the rest of the request: tools, a schema, sampling
    reply: int | None = None
    output_tokens: int | None = None  # by the log's `usage`
    # A request that is known only by the prefixes that it shares has these in place of messages.
    hash_ids: list[int] = []
    input_tokens: int = 0
    marked: int = 0  # the message that tells one sending of the log from the next
    delay_s: float = 0  # from the end of the turn before
    at_s: float = 0  # in a replay
    turns_after: int = 0


class Conversations(Spec):
    parts: list[str]  # JSON, each stored once: histories and system prompts repeat
    turns: list[Turn]  # a conversation's follow each other

    @cached_property
    def openings(self) -> list[int]:
        """The first turn of each."""
        ends = [row + 1 for row, turn in enumerate(self.turns) if not turn.turns_after]
        return [0, *ends[:-1]]

    @property
    def mean_turns(self) -> float:
        return len(self.turns) / len(self.openings)

    def part(self, index: int) -> Any:
        return orjson.loads(self.parts[index])
