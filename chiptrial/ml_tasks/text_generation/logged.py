"""A logged request as it is sent: whole, and with a mark that no earlier sending of it had."""

import functools
import random
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import orjson

from chiptrial.ml_tasks.text_generation.prompting import (
    WORDS,
    Prompt,
    Prompting,
    open_with,
    spelled,
)
from chiptrial.spec.workload.conversations import BLOCK_TOKENS, Conversations, Turn

CONVERSATIONS_FILE = "conversations.json"


@dataclass(frozen=True)
class LoggedPrompts:
    log: Conversations
    words: tuple[str, ...] = tuple(WORDS)
    word_tokens: int = 1
    frame_tokens: int = 0  # of a marked request with no text

    @classmethod
    def of(cls, log: Conversations, prompting: Prompting) -> Self:
        return cls(log, tuple(prompting.words), prompting.word_tokens, prompting.frame_tokens)

    @classmethod
    def read(cls, prepared: Path) -> Self:
        log = Conversations.model_validate_json((prepared / CONVERSATIONS_FILE).read_bytes())
        return cls.of(log, Prompting.read(prepared))

    def request(self, turn: Turn, mark: int) -> Prompt:
        """Only the marked message is parsed. The rest are fragments of JSON."""
        opening, parts = f"{spelled(mark, self.words)}. ", self.log.parts
        if turn.hash_ids:
            return {"messages": [{"role": "user", "content": opening + self._blocks(turn)}]}
        messages: list[Any] = [orjson.Fragment(parts[each]) for each in turn.messages]
        messages[turn.marked] = self.log.part(turn.messages[turn.marked])
        open_with(opening, messages[turn.marked])
        return {"messages": messages, **self.log.part(turn.fields)}

    def least_tokens(self, turn: Turn) -> int:
        """That a server must read. Templates may leave out earlier answers, but no question."""
        if turn.hash_ids:
            return self._word_count(turn)
        return sum(self._asked_words[each] for each in turn.messages)

    @functools.cached_property
    def _asked_words(self) -> list[int]:
        messages = map(orjson.loads, self.log.parts)
        asked = (
            each.get("content") if each.get("role") != "assistant" else "" for each in messages
        )
        return [len(text.split()) if isinstance(text, str) else 0 for text in asked]

    def _word_count(self, turn: Turn) -> int:
        return max((turn.input_tokens - self.frame_tokens) // self.word_tokens, 1)

    def _blocks(self, turn: Turn) -> str:
        size = BLOCK_TOKENS // self.word_tokens
        whole, rest = divmod(self._word_count(turn), size)
        blocks = [_block(each, self.words, size) for each in turn.hash_ids[: whole + 1]]
        blocks[whole:] = [" ".join(each.split()[:rest]) for each in blocks[whole:]]
        return " ".join(blocks)


@functools.lru_cache(maxsize=1024)
def _block(hash_id: int, words: tuple[str, ...], size: int) -> str:
    """From bytes, since a request of 100,000 words must not hold the generator up."""
    chosen = random.Random(hash_id).randbytes(size)
    return " ".join(map(_by_byte(words).__getitem__, chosen))


@functools.cache
def _by_byte(words: tuple[str, ...]) -> list[str]:
    return [words[byte % len(words)] for byte in range(256)]
