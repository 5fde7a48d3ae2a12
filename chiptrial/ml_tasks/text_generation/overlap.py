"""How much of a label's wording a reply has: ROUGE-L by rouge-score, and chrF by sacreBLEU."""

import importlib.util
from collections.abc import Sequence

from chiptrial.ml_tasks.base import EvalSet
from chiptrial.spec.evidence.scores import Scores

METRICS = {"rouge": "rouge_score", "chrf": "sacrebleu"}  # with the module that each needs
PACKAGES = {"rouge_score": "rouge-score", "sacrebleu": "sacrebleu"}
EXTRA = "text-metrics"


def library_problem(metric: str) -> str:
    if metric not in METRICS or importlib.util.find_spec(module := METRICS[metric]):
        return ""
    return (
        f"is {metric}, which needs a package that chiptrial's extra `{EXTRA}` holds: "
        f"pip install {PACKAGES[module]}"
    )


def label_problem(metric: str, label: str) -> str:
    """rouge-score drops every other character, so a perfect reply in Greek would score 0."""
    if metric != "rouge":
        return ""
    letters = [each for each in label if each.isalnum()]
    if 2 * sum(map(str.isascii, letters)) > len(letters):
        return ""
    return "rouge reads only a to z and digits, and this label has few of those. Use chrf."


def score_overlap(eval_set: EvalSet, answers: Sequence[str], tokens: Sequence[int]) -> Scores:
    pairs, parts = list(zip(answers, eval_set.labels, strict=True)), None
    if eval_set.metric == "rouge":
        from rouge_score.rouge_scorer import RougeScorer

        rouge = RougeScorer(["rougeL"])
        values = [rouge.score(label, answer)["rougeL"].fmeasure for answer, label in pairs]
    else:
        from sacrebleu.metrics import CHRF

        chrf = CHRF()
        values = [chrf.sentence_score(answer, [label]).score for answer, label in pairs]
        # The counts that its own significance tests resample. No public method gives them.
        parts = chrf._extract_corpus_statistics(answers, [eval_set.labels])
    return Scores.of(eval_set.metric, eval_set.rows, values, tokens=tokens, parts=parts)
