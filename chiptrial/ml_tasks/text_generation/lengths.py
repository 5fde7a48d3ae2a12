"""The lengths of a workload's requests, as far as its files tell them without a tokenizer."""

import functools
import re
import statistics
from collections.abc import Callable, Sequence
from pathlib import Path

from chiptrial.errors import InputError
from chiptrial.spec.base import Spec, file_sha256
from chiptrial.spec.kinds.base import Sizes
from chiptrial.spec.workload.conversations import BLOCK_TOKENS, Conversations
from chiptrial.spec.workload.generation import DEFAULT_OUTPUT_TOKENS, Generation

_TRACE_ROWS = 2000  # spread evenly over a longer trace
_CHARACTERS_PER_TOKEN = 4  # of English, with the usual vocabularies
_IMAGE_TOKENS = 1000  # models take from a tenth of that to several times as many
_IMAGE = re.compile(r"data:image/[\w.+-]+;base64,[\w+/=]*")


class Lengths(Spec):
    """Of the average request. They are estimates, unless the workload states them."""

    input_tokens: float
    output_tokens: float
    shared_tokens: float = 0  # of the input: those that a prefix cache holds
    source: str = ""


def lengths_of(
    demand: Sizes, generation: Generation, locate: Callable[[str], Path], texts: Sequence[str] = ()
) -> Lengths | None:
    """What the demand states, and otherwise what a trial would send."""
    sent = _sent(generation, locate, texts)
    given = demand.input_tokens or (sent and sent.input_tokens)
    made = demand.output_tokens or (sent and sent.output_tokens)
    if not (given and made):
        return None
    shared = sent.shared_tokens if sent else _shared_tokens(generation)
    if demand.cached_input_share:
        shared = demand.cached_input_share * given
    is_stated = demand.input_tokens and demand.output_tokens
    source = sent.source if sent and not is_stated else "the demand"
    return Lengths(
        input_tokens=given, output_tokens=made, shared_tokens=min(shared, given), source=source
    )


def _sent(
    generation: Generation, locate: Callable[[str], Path], texts: Sequence[str]
) -> Lengths | None:
    made, shared = generation.output_tokens or DEFAULT_OUTPUT_TOKENS, _shared_tokens(generation)
    if name := generation.requests:
        return _of_log(read_log(locate(name), name)[0], made, name)
    if name := generation.trace:
        given, mean = map(statistics.fmean, zip(*trace_lengths(locate(name))[0], strict=True))
        return Lengths(input_tokens=given, output_tokens=mean, shared_tokens=shared, source=name)
    if not texts:
        return None
    characters = len(generation.system or "") + len(generation.prefix or "")
    given = statistics.fmean(map(_tokens_in, texts)) + characters / _CHARACTERS_PER_TOKEN
    given += generation.prefix_reuse.tokens if generation.prefix_reuse else 0
    source = f"the dataset{_of_images(texts)}"
    return Lengths(input_tokens=given, output_tokens=made, shared_tokens=shared, source=source)


def _tokens_in(text: str) -> float:
    rest, images = _IMAGE.subn("", text)
    return len(rest) / _CHARACTERS_PER_TOKEN + images * _IMAGE_TOKENS


def _of_images(texts: Sequence[str]) -> str:
    return f", with {_IMAGE_TOKENS:,} tokens for an image" * any(map(_IMAGE.search, texts))


def _shared_tokens(generation: Generation) -> float:
    reuse = generation.prefix_reuse
    return reuse.tokens + len(generation.system or "") / _CHARACTERS_PER_TOKEN if reuse else 0


def _of_log(log: Conversations, usual_tokens: int, name: str) -> Lengths:
    """With a cache that forgets nothing."""
    sizes, known = list(map(_tokens_in, log.parts)), dict[object, int]()
    given = shared = made = 0.0
    for turn in log.turns:
        parts = [turn.fields, *turn.messages]
        pieces = [(part, sizes[part]) for part in parts]
        if turn.hash_ids:
            size = min(BLOCK_TOKENS, turn.input_tokens / len(turn.hash_ids))
            pieces = [(-1 - each, size) for each in turn.hash_ids]
        prefix = -1
        for piece, tokens in pieces:
            given, shared = given + tokens, shared + tokens * ((prefix, piece) in known)
            prefix = known.setdefault((prefix, piece), len(known))
        made += turn.output_tokens or (usual_tokens if turn.reply is None else sizes[turn.reply])
    turns = len(log.turns)
    return Lengths(
        input_tokens=given / turns,
        output_tokens=made / turns,
        shared_tokens=shared / turns,
        source=f"{name}, at {_CHARACTERS_PER_TOKEN} characters a token{_of_images(log.parts)}",
    )


def read_log(path: Path, name: str) -> tuple[Conversations, list[str]]:
    return _read_log(path, name, file_sha256(path))


@functools.lru_cache(maxsize=1)
def _read_log(path: Path, name: str, _sha256: str) -> tuple[Conversations, list[str]]:
    """A run asks several times, and a large log takes a minute."""
    from chiptrial.inputs.request_logs.reading import read_requests

    return read_requests(path, shown=name)


def trace_lengths(path: Path) -> tuple[list[tuple[int, int]], list[str]]:
    """With notes of what was assumed."""
    from chiptrial.inputs.traces.reading import read_trace

    try:
        trace = read_trace(path)
    except InputError:  # its times may lack a unit, and here they only order the rows
        trace = read_trace(path, time_unit="us")
    if trace.input_tokens is None or trace.output_tokens is None:
        raise InputError(
            f"{path}: it lacks the requests' lengths. Add the columns input_tokens and "
            "output_tokens, or use generation.output_tokens in its place."
        )
    every = -(-len(trace.input_tokens) // _TRACE_ROWS)
    lengths = (trace.input_tokens[::every].tolist(), trace.output_tokens[::every].tolist())
    return list(zip(*lengths, strict=True)), [f"{path.name}: {n}" for n in trace.length_notes]
