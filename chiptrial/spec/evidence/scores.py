"""A number for each row of a dataset: the raw material of a quality figure."""

import json
import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from chiptrial.spec.base import digest
from chiptrial.spec.evidence.tables import Columns, Floats, Ints, read_columns, write_columns

SCORES_PREFIX = "scores-"
REFERENCE_PREFIX = "reference-"
QUALITY_FILE = "quality.parquet"
REFERENCE_FILE = "reference.parquet"
# A classifier's scores on the workload's own dataset, as their name and their metric. No gate can
# have this name. Every metric of classes derives from them, so changing it measures nothing.
CLASSES = "(classes)"
CLASS_METRICS = ("accuracy", "error_rate", "agreement")
NO_LABEL = -1


def scores_file(gate_name: str) -> str:
    return QUALITY_FILE if gate_name == CLASSES else f"{SCORES_PREFIX}{gate_name}.parquet"


def reference_file(gate_name: str) -> str:
    return REFERENCE_FILE if gate_name == CLASSES else f"{REFERENCE_PREFIX}{gate_name}.parquet"


def at_peak_file(gate_name: str) -> str:
    """Its `first_row` says which of the dataset's rows each is."""
    return f"at-peak-{gate_name}.parquet"


def fingerprint(answer: object) -> float:
    """Equal for equal answers, so that the evidence need not hold a user's texts."""
    return float(int(digest(answer)[:13], 16))


def first_rows(rows: Sequence[Hashable]) -> Ints:
    """For each row, the first that equals it: repeats add no evidence."""
    first: dict[Hashable, int] = {}
    return np.array([first.setdefault(row, at) for at, row in enumerate(rows)], np.int32)


@dataclass(frozen=True)
class Scores:
    """What `value` holds depends on the metric.

    accuracy, exact_match   1 for a right answer, else 0
    recall@k                the share of the row's relevant items among the first k
    agreement               the answer's `fingerprint`
    spearman                the predicted similarity, which is ranked against `label`
    perplexity              the sum of the row's negative log-likelihoods, over `tokens` tokens
    CLASSES                 the predicted class, beside the true one in `label`
    any other               a score from zero up, whose mean is the higher the better

    A metric of the whole corpus comes from `parts`, and `value` is that of the row alone.

    wer, cer                [edits, the label's length]
    rmse, mae               [the error squared, or its size; 1]
    roc_auc                 [the second class's probability; 1 if that is the label, else 0]
    f1                      [right entities, those found, those labelled]
    chrf                    for each order of n-grams: the answer's, the label's, those in both
    map                     by class: [objects, [[a box's score, its outcome], ...]]. An outcome
                            has a sign for each overlap threshold: 1 right, 0 wrong, - ignored
    """

    metric: str  # a gate's `label`
    first_row: Ints
    value: Floats
    label: Floats  # NaN where the metric needs none
    tokens: Ints  # those generated or scored; zero where there are none
    parts: NDArray[np.object_] | None = None  # in JSON

    @classmethod
    def of(
        cls,
        metric: str,
        rows: Sequence[Hashable],
        values: Sequence[float],
        *,
        labels: Sequence[float] | None = None,
        tokens: Sequence[int] | None = None,
        parts: Sequence[Any] | None = None,
    ) -> Self:
        """`rows` holds each row's input and label, by which repeats are found."""
        return cls(
            metric,
            first_rows(rows),
            np.array(values, np.float64),
            np.array([math.nan] * len(rows) if labels is None else labels, np.float64),
            np.array([0] * len(rows) if tokens is None else tokens, np.int32),
            None if parts is None else np.array([json.dumps(each) for each in parts], np.object_),
        )

    def by(self, metric: str) -> "Scores":
        """Predicted classes, scored by one of `CLASS_METRICS`."""
        value = self.value if metric == "agreement" else (self.value == self.label).astype(float)
        return Scores(metric, self.first_row, value, np.full(len(value), math.nan), self.tokens)

    def at(self, rows: Ints) -> "Scores":
        """Some rows, none of which repeats another."""
        in_order = np.arange(len(rows), dtype=np.int32)
        value, label, tokens = self.value[rows], self.label[rows], self.tokens[rows]
        parts = None if self.parts is None else self.parts[rows]
        return Scores(self.metric, in_order, value, label, tokens, parts)

    def write(self, path: Path) -> None:
        if self.metric == CLASSES:
            classes = {
                "label": self.label.astype(np.int32),
                "prediction": self.value.astype(np.int32),
            }
            write_columns(path, {"first_row": self.first_row, **classes})
        else:
            columns = {name: each for name, each in vars(self).items() if each is not None}
            write_columns(path, columns | {"metric": np.full(len(self.value), self.metric)})

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls.in_columns(read_columns(path), path.name)

    @classmethod
    def in_columns(cls, columns: Columns, name: str) -> Self:
        columns = dict(columns)
        if "prediction" in columns:
            value, label = (columns[name].astype(float) for name in ("prediction", "label"))
            return cls(CLASSES, columns["first_row"], value, label, np.zeros(len(value), np.int32))
        if not len(metrics := columns.pop("metric")):
            raise ValueError(f"{name} has no rows")
        return cls(str(metrics[0]), **columns)


def read_scores(folder: Path, prefix: str, of_classes: str) -> dict[str, Scores]:
    """By the name of their gate."""
    paths = {CLASSES: folder / of_classes} if (folder / of_classes).exists() else {}
    paths |= {
        path.stem.removeprefix(prefix): path for path in sorted(folder.glob(f"{prefix}*.parquet"))
    }
    return {name: Scores.read(path) for name, path in paths.items()}
