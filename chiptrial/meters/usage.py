"""A server's own counts of an answer's tokens, in each of the dialects of `usage`."""

from typing import Any, NamedTuple, Self

from chiptrial.spec.evidence.tables import UNKNOWN


class Usage(NamedTuple):
    input_tokens: int = 0  # with those that were read from a cache or written to it
    cached_input_tokens: int = UNKNOWN
    cache_write_tokens: int = UNKNOWN
    reasoning_tokens: int = UNKNOWN
    reasoning_beside: int = 0  # those of them that `completion_tokens` leaves out

    @classmethod
    def of(cls, document: dict[str, Any]) -> Self:
        if not isinstance(usage := document.get("usage"), dict):
            return cls()
        details = usage.get("prompt_tokens_details")
        cached = max(
            _count(details, "cached_tokens"),
            _count(usage, "cache_read_input_tokens"),
            _count(usage, "prompt_cache_hit_tokens"),
            _count(document.get("timings"), "cache_n"),  # llama.cpp's
        )
        written = max(
            _count(details, "cache_write_tokens"), _count(usage, "cache_creation_input_tokens")
        )
        given, through_cache = (
            max(_count(usage, "prompt_tokens"), 0),
            max(cached, 0) + max(written, 0),
        )
        if 0 < given < through_cache:  # too many to have been among the count
            given += through_cache
        reasoning = _count(usage.get("completion_tokens_details") or usage, "reasoning_tokens")
        all_apart = given + _count(usage, "completion_tokens") + reasoning
        is_beside = reasoning > 0 and usage.get("total_tokens") == all_apart
        return cls(given, cached, written, reasoning, reasoning if is_beside else 0)

    @property
    def parts(self) -> tuple[int, int, int]:
        """In the order of TOKEN_PARTS."""
        return self.cached_input_tokens, self.cache_write_tokens, self.reasoning_tokens


def _count(counts: Any, key: str) -> int:
    count = counts.get(key) if isinstance(counts, dict) else None
    return count if type(count) is int and 0 <= count < 2**29 else UNKNOWN
