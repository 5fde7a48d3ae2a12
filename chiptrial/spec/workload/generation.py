"""Text generation: what a workload states of its requests, and what a trial finds."""

import re
from typing import Annotated, Any, Self

from pydantic import (
    Field,
    SerializerFunctionWrapHandler,
    field_validator,
    model_serializer,
    model_validator,
)

from chiptrial.spec.base import Count, Name, Setting, Spec, Text

TEXT_GENERATION = "text-generation"
DEFAULT_OUTPUT_TOKENS = 128
LANGUAGE_KEYS = ("source_language", "target_language")


class PrefixReuse(Spec):
    """Each request opens with one of `groups` texts, which a server may cache."""

    #: The length of each shared opening, which follows the system prompt.
    tokens: Annotated[int, Field(ge=0)] = 0
    #: How many different openings there are.
    groups: Count = 1


class Generation(Spec):
    #: Whether prompts go through the chat template. Set it to false for a model that has none: each
    #: text is then sent as it is, to `/v1/completions`.
    chat: bool = True
    #: A Jinja file to use in place of the model's own chat template.
    chat_template: Text | None = None
    #: The system prompt of every request, as text and not as the name of a file.
    system: Text | None = None
    #: Words to put before each row's text, such as `"summarize: "`. T5's come from its config.
    prefix: str | None = None
    #: For translation, the model's code for the language of the texts, such as `en`.
    source_language: Text | None = None
    #: For translation, the model's code for the language of the answers, such as `de`.
    target_language: Text | None = None
    # The load runs.
    #: A log of whole requests or conversations to send as the load, in place of the dataset's
    #: prompts. It cannot be combined with `trace` or `prefix_reuse`.
    requests: Text | None = None
    #: The length of each answer under load, in tokens. Without a trace, it is 128 by default.
    output_tokens: Count | None = None
    #: Whether every answer under load is forced to its full length, so that all candidates do the
    #: same work. False lets answers end sooner, as speculative decoding needs.
    ignore_eos: bool = True
    #: A request log whose input and output lengths the load follows, in place of the dataset's
    #: prompts and `output_tokens`.
    trace: Text | None = None
    #: Whether to shorten the trace's requests that exceed the context. Otherwise they are an error.
    clip_trace: bool = False
    #: Makes requests share their openings, and turns prefix caching on. Without this or `requests`,
    #: prefix caching is off.
    prefix_reuse: PrefixReuse | None = None
    #: How many requests of the longest context must fit in one replica at once.
    longest_requests: Count = 1
    # The quality runs.
    #: The most tokens of a reply that is scored for quality.
    answer_tokens: Count = 64
    #: For each quality gate, by its name, a regular expression that finds the answer in a reply.
    answer_patterns: dict[Name, Text] = {}
    #: The content of the model's `config.json`, or its sizes. It is used only for screening, where
    #: the Hub withholds a gated model.
    config: dict[str, Any] | None = None

    @property
    def files(self) -> dict[str, str]:
        """By the key that names each."""
        named = {key: getattr(self, key) for key in ("requests", "trace", "chat_template")}
        return {key: path for key, path in named.items() if path}

    @property
    def shares_prefixes(self) -> bool:
        return bool(self.requests) or self.prefix_reuse is not None

    @model_serializer(mode="wrap")
    def _as_before(self, dump: SerializerFunctionWrapHandler) -> Any:
        """Later keys are left out unless stated, so that earlier measurements keep their hashes."""
        unstated = [key for key in ("prefix", *LANGUAGE_KEYS) if getattr(self, key) is None]
        return {key: value for key, value in dump(self).items() if key not in unstated}

    @field_validator("answer_patterns")
    @classmethod
    def _are_expressions(cls, patterns: dict[str, str]) -> dict[str, str]:
        for gate, pattern in patterns.items():
            try:
                re.compile(pattern)
            except re.error as error:
                raise ValueError(
                    f"has no regular expression for {gate} ({error}). Mend it."
                ) from None
        return patterns

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.trace and self.output_tokens:
            raise ValueError("has both trace and output_tokens. Keep one.")
        if self.trace and not self.ignore_eos:
            raise ValueError("has a trace, whose lengths only ignore_eos can give. Remove one.")
        if self.requests and (self.trace or self.prefix_reuse or not self.chat):
            raise ValueError(
                "has requests, which go out as they are. Remove trace, prefix_reuse and chat."
            )
        if self.requests and self.prefix:
            raise ValueError("has requests, which go out as they are. Remove prefix.")
        if not self.chat and (self.system or self.chat_template):
            raise ValueError("has chat: false, which takes no system or chat_template. Remove one.")
        return self


class ServerMetrics(Spec):
    """What a server's /metrics showed during one step. Null is a figure that it does not give."""

    during: str = ""
    samples: int
    most_waiting: int | None = None
    most_running: int | None = None
    most_kv_cache_use: float | None = None
    preemptions: int | None = None
    prefix_hit_tokens: int | None = None


class LongestContext(Spec):
    """Requests that fill the stated context, which the server answered side by side."""

    tokens: int
    requests: int
    kv_cache_tokens: int | None = None  # what the server's cache holds, where it says

    @property
    def kv_cache_headroom(self) -> float | None:
        room = self.kv_cache_tokens
        return 1 - self.tokens * self.requests / room if room else None


class GenerationEvidence(Spec):
    settings: dict[str, Setting | list[Setting]] = {}  # as the server was started
    # What the load runs asked for: a request's `input_row` indexes this, round and round.
    asked_output_tokens: list[int] = []
    prompts_checked: int = 0  # whose length the server reported
    prompts_unlike: int = 0  # of those, the ones that it made another length than we did
    scored_rps: float | None = None  # the quality rows that one replica answered in a second
    longest_context: LongestContext | None = None
    server: list[ServerMetrics] = []


class GenerationResult(Spec):
    """Means are over the normal and peak runs' answered requests, by the server's own counts."""

    input_tokens: float | None  # None if the server gives no count
    output_tokens: float
    asked_output_tokens: float
    may_end_sooner: bool = False  # as the workload lets every candidate's answers
    # Null if the server does not count them. The first two are also null for requests that were
    # made so that no cache could help.
    cached_input_share: float | None = None
    cache_write_share: float | None = None
    reasoning_share: float | None = None  # of the output tokens
    tokens_per_s_per_user: float | None  # one over the peak run's median time per output token
    ttft_ms: float | None  # the peak run's median
    unequal: list[str] = []  # each way in which its work was not that of the other candidates
    longest_context: LongestContext | None = None
    server: list[ServerMetrics] = []
