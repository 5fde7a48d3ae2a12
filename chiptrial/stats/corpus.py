"""Metrics of a whole corpus, which are no mean of its rows' scores.

Each is a function of how many times each row counts, so that a resample is scored as a whole.
"""

import json
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from chiptrial.spec.evidence.tables import Floats

Statistic = Callable[[Floats], float]  # of the rows, each counted this many times

_CHRF_BETA = 2  # recall weighs twice as much as precision
_RECALL_POINTS = np.linspace(0, 1, 101)  # at which COCO reads precision


def corpus_statistic(metric: str, parts: Sequence[str]) -> Statistic:
    rows = [json.loads(each) for each in parts]
    if metric == "map":
        return _mean_average_precision(rows)
    if metric == "roc_auc":
        return _roc_auc(*np.transpose(rows))
    counts, of_totals = np.array(rows, np.float64), _OF_TOTALS[metric]
    return lambda times: of_totals(times @ counts)


def each_alone(metric: str, parts: Sequence[Any]) -> list[float]:
    """Each row's own figure, or 0 where it has none."""
    figures = (corpus_statistic(metric, [json.dumps(each)])(np.ones(1)) for each in parts)
    return [0 if math.isnan(each) else each for each in figures]


def _error_rate(totals: Floats) -> float:
    edits, length = totals
    return float(edits / length) if length else math.nan


def _f1(totals: Floats) -> float:
    right, found, labelled = totals
    return float(2 * right / (found + labelled)) if found + labelled else math.nan


def _chrf(totals: Floats) -> float:
    """From 0 to 100. Orders of n-grams that either side lacks are left out, as sacreBLEU does."""
    answered, labelled, right = totals.reshape(-1, 3).T
    if not right.any():
        return 0.0
    kept = (answered > 0) & (labelled > 0)
    precision, recall = ((right[kept] / each[kept]).mean() for each in (answered, labelled))
    weight = _CHRF_BETA**2
    return float(100 * (1 + weight) * precision * recall / (weight * precision + recall))


_OF_TOTALS: dict[str, Callable[[Floats], float]] = {
    "wer": _error_rate,
    "cer": _error_rate,
    "mae": _error_rate,
    "rmse": lambda totals: math.sqrt(_error_rate(totals)),
    "f1": _f1,
    "chrf": _chrf,
}


def _roc_auc(scores: Floats, is_positive: Floats) -> Statistic:
    """The chance that a positive row outscores a negative one. A tie counts half."""
    tie = np.unique(scores, return_inverse=True)[1]

    def area(times: Floats) -> float:
        positive, negative = (np.bincount(tie, times * x) for x in (is_positive, 1 - is_positive))
        pairs = positive.sum() * negative.sum()
        return float(positive @ (negative.cumsum() - negative / 2) / pairs) if pairs else math.nan

    return area


def _mean_average_precision(images: list[dict[str, Any]]) -> Statistic:
    by_class: dict[str, list[tuple[int, Any]]] = {}
    for row, image in enumerate(images):
        for name, matches in image.items():
            by_class.setdefault(name, []).append((row, matches))
    classes = [_average_precision(each) for each in by_class.values()]

    def mean(times: Floats) -> float:
        found = [value for each in classes if not math.isnan(value := each(times))]
        return sum(found) / len(found) if found else math.nan

    return mean


def _average_precision(matches: list[tuple[int, Any]]) -> Statistic:
    """Of one class, over COCO's overlap thresholds. NaN where the rows hold no such object."""
    images, objects = np.transpose([(row, count) for row, (count, _) in matches])
    boxes: list[Any] = [(row, *box) for row, (_, found) in matches for box in found]
    boxes.sort(key=lambda box: -box[1])
    rows = np.array([row for row, _, _ in boxes], int)
    outcomes = np.array([list(outcome) for _, _, outcome in boxes]).T
    is_right, is_wrong = outcomes == "1", outcomes == "0"

    def average(times: Floats) -> float:
        if not (total := times[images] @ objects):
            return math.nan
        if not boxes:
            return 0.0
        right, wrong = ((each * times[rows]).cumsum(axis=1) for each in (is_right, is_wrong))
        precision = right / np.maximum(right + wrong, 1e-12)
        best_from = np.maximum.accumulate(precision[:, ::-1], axis=1)[:, ::-1]
        read = [
            np.append(best, 0)[np.searchsorted(hits / total, _RECALL_POINTS)]
            for best, hits in zip(best_from, right, strict=True)
        ]
        return float(np.mean(read))

    return average
