"""The rows of a quality gate as tokens, and the scores that replies to them earn."""

import json
import re
import string
from collections.abc import Callable
from typing import Any

from chiptrial.errors import InputError
from chiptrial.ml_tasks import scorer
from chiptrial.ml_tasks.base import EvalSet
from chiptrial.ml_tasks.text_generation import judging, overlap, schemas
from chiptrial.ml_tasks.text_generation.prompting import Prompting, ids_at, too_long
from chiptrial.ml_tasks.text_generation.replies import (
    calls_in,
    calls_stated,
    functions_in,
    message_of,
)
from chiptrial.spec.evidence.scores import Scores, fingerprint
from chiptrial.spec.workload.conversations import request_of
from chiptrial.spec.workload.gates import JUDGE_LABEL


def answer_tokens(eval_set: EvalSet, prompting: Prompting) -> int:
    return int(eval_set.settings.get("answer_tokens") or prompting.generation.answer_tokens)


def tokenised(eval_set: EvalSet, prompting: Prompting, tokenizer: Any) -> list[list[int]]:
    """Texts that are scored as they are get no template."""
    is_prompt = eval_set.output == "reply"
    room = answer_tokens(eval_set, prompting) if is_prompt else 1
    rows = []
    for place, text in zip(eval_set.places, eval_set.texts, strict=True):
        ids = ids_at(place, tokenizer, prompting.plain(text) if is_prompt else {"prompt": text})
        if prompting.context_for(len(ids), room) > prompting.context_tokens:
            raise too_long(place, len(ids), room, prompting.context_tokens)
        if len(ids) < 2 and not is_prompt:
            raise InputError(f"{place}: perplexity needs two tokens. Remove the row.")
        rows.append(ids)
    return rows


def score_replies(eval_set: EvalSet, replies: list[str], tokenizer: Any) -> Scores:
    """Lengths are by our tokenizer, since servers differ on whether the end token counts."""
    lengths = [len(tokenizer.encode(each.strip(), add_special_tokens=False)) for each in replies]
    if score_each := _BY_METRIC.get(eval_set.metric):
        return Scores.of(
            eval_set.metric, eval_set.rows, score_each(eval_set, replies), tokens=lengths
        )
    if eval_set.metric in overlap.METRICS:
        found = [_wording(reply, eval_set.settings["pattern"]) for reply in replies]
        return overlap.score_overlap(eval_set, found, lengths)
    answers = [_answer(reply, eval_set.settings["pattern"]) for reply in replies]
    if eval_set.metric == "agreement":
        # Two replies in which the pattern finds nothing have not thereby agreed.
        pairs = zip(answers, replies, strict=True)
        values = [fingerprint(answer or reply.strip()) for answer, reply in pairs]
        return Scores.of(eval_set.metric, eval_set.texts, values, tokens=lengths)
    labels = [normalised(label) for label in eval_set.labels]
    values = [
        float(calls_in(reply) == calls_stated(stated) if calls_in(reply) else answer == label)
        for reply, answer, stated, label in zip(
            replies, answers, eval_set.labels, labels, strict=True
        )
    ]
    rows = list(zip(eval_set.texts, labels, strict=True))
    return Scores.of(eval_set.metric, rows, values, tokens=lengths)


def _right_calls(eval_set: EvalSet, replies: list[str]) -> list[float]:
    pairs = zip(replies, eval_set.labels, strict=True)
    return [float(calls_in(reply) == calls_stated(label)) for reply, label in pairs]


def _right_names(eval_set: EvalSet, replies: list[str]) -> list[float]:
    def names(calls: Any) -> list[str]:
        return sorted(function["name"] for function in functions_in(calls))

    pairs = zip(replies, eval_set.labels, strict=True)
    return [float(names(message_of(reply)) == names(json.loads(label))) for reply, label in pairs]


def _by_scorer(eval_set: EvalSet, replies: list[str]) -> list[float]:
    rows = [(request_of(text) or text, label) for text, label in eval_set.rows]
    return scorer.scores_by(eval_set.settings["scorer"], map(message_of, replies), rows)


_ScoreEach = Callable[[EvalSet, list[str]], list[float]]
_BY_METRIC: dict[str, _ScoreEach] = {
    "tool_calls": _right_calls,
    "tool_names": _right_names,
    "json_schema": schemas.valid_replies,
    "custom": _by_scorer,
    JUDGE_LABEL: judging.judged_replies,
}


def _answer(reply: str, pattern: str | None) -> str | None:
    """A reply that calls tools is those calls, whatever it says beside them."""
    return calls_in(reply) or answer_in(reply, pattern)


def _wording(reply: str, pattern: str | None) -> str:
    """As it is written, since chrF minds case and punctuation."""
    if pattern is None:
        return reply.strip()
    found = re.search(pattern, reply)
    return (found[1 if found.re.groups else 0] or "") if found else ""


def score_probabilities(eval_set: EvalSet, rows: list[list[float]]) -> Scores:
    surprises = [-sum(row) for row in rows]
    return Scores.of(eval_set.metric, eval_set.texts, surprises, tokens=[len(row) for row in rows])


def normalised(text: str) -> str:
    """Case, spacing, quotes and the end of a sentence do not make an answer wrong. A sign does."""
    words = " ".join(text.casefold().split())
    return words.lstrip("\"'*").rstrip(string.whitespace + "\"'*.!") or words


def answer_in(reply: str, pattern: str | None) -> str | None:
    """The first match: its named group's name, or else its first group, or else all of it."""
    if pattern is None:
        return normalised(reply)
    if (found := re.search(pattern, reply)) is None:
        return None
    return normalised(found.lastgroup or found[1 if found.re.groups else 0] or "")
