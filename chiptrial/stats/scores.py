"""A candidate's scores against the reference's, row by row, for any metric."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from chiptrial.spec.evidence.scores import Scores
from chiptrial.spec.evidence.tables import Flags, Floats
from chiptrial.spec.record.results import QualityResult
from chiptrial.spec.workload.gates import LOWER_IS_BETTER, GateResult, QualityGate, Verdict
from chiptrial.stats.corpus import Statistic, corpus_statistic
from chiptrial.stats.percentiles import finite, share_bounds

# A resample of fewer rows seldom holds the rare row on which two models differ.
MIN_BOOTSTRAP_ROWS = 100
_RESAMPLES = 1000

Bounds = Callable[[float], tuple[float, float]]  # for this many times the rows
_MAX_GROWTH = 1000
_MAX_RATIO = 1e6


def summarise_scores(name: str, ours: Scores, theirs: Scores | None) -> QualityResult | None:
    """Over every row, as published figures are. None where the metric is undefined."""
    if theirs is None:
        alone = summarise_scores(name, ours, ours)
        return alone and alone.model_copy(update={"reference": None, "reference_correct": None})
    hits, once = _hits(ours, theirs), np.ones(len(ours.value))
    if hits:
        counted = [~each for each in hits] if ours.metric == "error_rate" else hits
        value, reference = (float(each.mean()) for each in counted)
    else:
        value, reference = _statistic(ours)(once), _statistic(theirs)(once)
    if not math.isfinite(value + reference):
        return None
    return QualityResult(
        name=name,
        metric=ours.metric,
        value=value,
        reference=reference,
        rows=len(once),
        correct=int(hits[0].sum()) if hits else None,
        reference_correct=int(hits[1].sum()) if hits else None,
        agreement=value if ours.metric == "agreement" else None,
    )


def judge_scores(
    ours: Scores, theirs: Scores, gate: QualityGate, confidence: float, by_point_estimates: bool
) -> GateResult:
    """The observed value is the candidate's share of the reference's score, on distinct rows."""
    ours, theirs = _distinct(ours), _distinct(theirs)
    if hits := _hits(ours, theirs):
        return _judge_hits(*hits, gate, confidence, by_point_estimates)
    rows, of_ours, of_theirs = len(ours.value), _statistic(ours), _statistic(theirs)
    value, reference = of_ours(np.ones(rows)), of_theirs(np.ones(rows))
    detail = f"{ours.metric} is {value:.4g} on {rows} distinct rows, against {reference:.4g}"
    result = _undecided(gate, rows, detail)
    is_loss = ours.metric in LOWER_IS_BETTER
    if not 0 < reference < math.inf:
        is_faultless = is_loss and reference == 0
        remedy = "with no error, use max" if is_faultless else "check the data and its labels"
        return result.model_copy(update={"detail": f"{detail}: {remedy}"})
    if not math.isfinite(value):
        return result.model_copy(update={"verdict": "fail"})

    def share(counts: Floats) -> float:
        over, under = of_ours(counts), of_theirs(counts)
        over, under = (under, over) if is_loss else (over, under)
        if is_loss and under == 0:  # it made no error on these rows
            return _MAX_RATIO if over else 1.0
        return over / under if under > 0 else math.nan

    observed = share(np.ones(rows))
    if rows >= MIN_BOOTSTRAP_ROWS:
        bounds = _bootstrap(share, rows, confidence)
        return _settled(result, observed, bounds, by_point_estimates)
    return _without_bounds(result, observed, by_point_estimates)


def judge_limits(
    ours: Scores, theirs: Scores, gate: QualityGate, confidence: float, by_point_estimates: bool
) -> Iterator[GateResult]:
    """Its own score against `min` and `max`, on distinct rows. Only agreement reads `theirs`."""
    ours = _distinct(ours)
    rows, hits = (
        len(ours.value),
        _hits(ours, _distinct(theirs) if gate.metric == "agreement" else ours),
    )
    observed, bounds = _statistic(ours)(np.ones(rows)), None
    if hits:
        count = int((~hits[0] if gate.metric == "error_rate" else hits[0]).sum())
        observed, bounds = count / rows, _share_bounds(count, rows, confidence)
    elif rows >= MIN_BOOTSTRAP_ROWS and math.isfinite(observed):
        bounds = _bootstrap(_statistic(ours), rows, confidence)
    for key, limit in gate.limits.items():
        detail = f"{ours.metric} is {observed:.4g} on {rows} distinct rows"
        result = _undecided(gate, rows, detail).model_copy(
            update={"name": f"{gate.result_name}.{key}", "threshold": limit}
        )
        if not math.isfinite(observed):
            yield result.model_copy(update={"verdict": "fail"})
        elif bounds:
            yield _settled(result, observed, bounds, by_point_estimates, is_most=key == "max")
        else:
            yield _without_bounds(result, observed, by_point_estimates, is_most=key == "max")


def moved_rows(
    sample: Scores, before: Scores, theirs: Scores, gate: QualityGate
) -> tuple[int, int]:
    """How many of the same rows scored lower the second time, and how many higher."""
    second, first = (
        (each.value == theirs.value).astype(float) if gate.metric == "agreement" else each.value
        for each in (sample, before)
    )
    return int((second < first).sum()), int((second > first).sum())


def is_worse(
    sample: Scores, before: Scores, theirs: Scores, gate: QualityGate, confidence: float
) -> bool:
    """Whether the same rows scored worse the second time, by an exact sign test."""
    fell, rose = moved_rows(sample, before, theirs, gate)
    has_floor = gate.min is not None or gate.min_of_reference is not None
    worse = [*[fell] * has_floor, *[rose] * (gate.max is not None)]
    worse = [rose] if sample.parts is not None and gate.metric in LOWER_IS_BETTER else worse
    return any(n and share_bounds(n, fell + rose, confidence)[0] > 0.5 for n in worse)


def _without_bounds(
    result: GateResult, observed: float, by_point_estimates: bool, is_most: bool = False
) -> GateResult:
    verdict = _verdict((observed, observed), float(result.threshold), is_most)
    too_few = {
        "more_samples": MIN_BOOTSTRAP_ROWS - (result.samples or 0),
        "detail": f"{result.detail}, and a bound needs {MIN_BOOTSTRAP_ROWS} rows",
    }
    changes = (
        {"verdict": "pass" if verdict == "pass" else "fail"} if by_point_estimates else too_few
    )
    return result.model_copy(update={"observed": finite(observed), **changes})


def judge_length(ours: Scores, theirs: Scores, gate: QualityGate) -> list[GateResult]:
    """Shorter answers would flatter a candidate's speed. As in MLPerf, the totals are compared."""
    if ours.metric == "perplexity" or not theirs.tokens.any():
        return []
    mean, of_reference = float(ours.tokens.mean()), float(theirs.tokens.mean())
    change = abs(mean / of_reference - 1)
    return [
        GateResult(
            name=f"{gate.result_name}.length",
            verdict="pass" if change <= gate.max_length_change + 1e-9 else "fail",
            observed=change,
            threshold=gate.max_length_change,
            samples=len(ours.tokens),
            detail=f"its answers average {mean:.4g} tokens, and the reference's {of_reference:.4g}",
        )
    ]


def _distinct(scores: Scores) -> Scores:
    is_first = scores.first_row == np.arange(len(scores.first_row))
    return scores.at(np.flatnonzero(is_first).astype(np.int32))


def _hits(ours: Scores, theirs: Scores) -> tuple[Flags, Flags] | None:
    """Where each row is right or wrong, an exact test serves, at any number of rows."""
    if ours.metric == "agreement":
        return ours.value == theirs.value, np.ones(len(theirs.value), np.bool_)
    is_binary = np.isin([ours.value, theirs.value], (0, 1)).all()
    if is_binary and ours.parts is None and ours.metric not in ("spearman", "perplexity"):
        return ours.value == 1, theirs.value == 1
    return None


def _statistic(scores: Scores) -> Statistic:
    if scores.parts is not None:
        return corpus_statistic(scores.metric, scores.parts.tolist())
    if scores.metric == "spearman":
        return _spearman(scores.value, scores.label)
    if scores.metric == "perplexity":
        return lambda counts: _exp(
            float(counts @ scores.value) / max(float(counts @ scores.tokens), 1)
        )
    return lambda counts: float(counts @ scores.value / counts.sum())


def _exp(power: float) -> float:
    return math.exp(power) if power < 700 else math.inf


def _spearman(values: Floats, labels: Floats) -> Statistic:
    """Ranks come from the counts of each distinct value, so no resample is sorted."""
    if not np.isfinite([values, labels]).all():
        return lambda counts: math.nan
    ties = [np.unique(column, return_inverse=True)[1] for column in (values, labels)]

    def correlation(counts: Floats) -> float:
        centred = []
        for tie in ties:
            sizes = np.bincount(tie, counts)
            centred.append((sizes.cumsum() - (sizes + counts.sum()) / 2)[tie])
        x, y = centred
        spread = math.sqrt((counts @ x**2) * (counts @ y**2))
        return float(counts @ (x * y) / spread) if spread else math.nan

    return correlation


def _bootstrap(share: Statistic, rows: int, confidence: float) -> Bounds:
    """Paired: both models are scored on each resample. An undefined one counts as zero."""
    random = np.random.RandomState(0)  # its stream never changes, so old records verify
    resamples = (random.randint(rows, size=rows, dtype=np.int64) for _ in range(_RESAMPLES))
    shares = [share(np.bincount(each, minlength=rows).astype(float)) for each in resamples]
    lower, upper = np.quantile(np.nan_to_num(shares), [1 - confidence, confidence])
    centre = share(np.ones(rows))
    return lambda growth: (
        float(centre + (lower - centre) / math.sqrt(growth)),
        float(centre + (upper - centre) / math.sqrt(growth)),
    )


def _judge_hits(
    ours: Flags, theirs: Flags, gate: QualityGate, confidence: float, by_point_estimates: bool
) -> GateResult:
    """From the distinct rows that each got right."""
    rows = len(ours)
    detail = (
        f"{ours.sum()} of {rows} distinct rows are right, against the reference's {theirs.sum()}"
    )
    result = _undecided(gate, rows, detail)
    if not theirs.any():
        return result.model_copy(update={"detail": f"{detail}: check the labels"})
    if gate.metric == "error_rate":  # lower is better, so the share is the other way up
        ours, theirs = ~theirs, ~ours
        if not ours.any() and not theirs.any():
            return result.model_copy(update={"detail": f"{detail}: with no error, use accuracy"})
    bounds = _bounds(ours, theirs, gate.metric, confidence)
    observed = float(ours.sum() / theirs.sum()) if theirs.any() else math.inf
    return _settled(result, observed, bounds, by_point_estimates)


def _undecided(gate: QualityGate, rows: int, detail: str) -> GateResult:
    return GateResult(
        name=gate.result_name,
        verdict="inconclusive",
        observed=None,
        threshold=gate.min_of_reference or 0,
        samples=rows,
        detail=detail,
    )


def _settled(
    result: GateResult,
    observed: float,
    bounds: Bounds,
    by_point_estimates: bool,
    is_most: bool = False,
) -> GateResult:
    """The result with its verdict, and the further rows that would settle an open one."""
    (lower, upper), threshold = bounds(1), float(result.threshold)
    ends = (observed, observed) if by_point_estimates else (lower, upper)
    verdict = _verdict(ends, threshold, is_most)
    is_open = verdict == "inconclusive"
    return result.model_copy(
        update={
            "verdict": verdict,
            "observed": finite(observed),
            "lower": lower,
            "upper": upper if math.isfinite(observed) else None,
            "more_samples": _more_rows(bounds, threshold, result.samples or 0) if is_open else None,
        }
    )


def _bounds(ours: Flags, theirs: Flags, metric: str, confidence: float) -> Bounds:
    if metric == "agreement":
        return _share_bounds(int(ours.sum()), len(ours), confidence)
    pairs = Pairs(
        int((ours & theirs).sum()), int((ours & ~theirs).sum()), int((~ours & theirs).sum())
    )
    return lambda growth: ratio_bounds(pairs.scaled(growth), confidence)


def _share_bounds(count: int, rows: int, confidence: float) -> Bounds:
    return lambda growth: share_bounds(count * growth, rows * growth, confidence)


def _verdict(bounds: tuple[float, float], threshold: float, is_most: bool = False) -> Verdict:
    lower, upper = bounds
    if is_most:
        return _verdict((-upper, -lower), -threshold)
    return "pass" if lower >= threshold else "fail" if upper < threshold else "inconclusive"


def _more_rows(bounds: Bounds, threshold: float, rows: int) -> int | None:
    """How many more rows like these would settle the gate, unless it is too close to call."""
    low, high = rows, rows * _MAX_GROWTH
    if _verdict(bounds(_MAX_GROWTH), threshold) == "inconclusive":
        return None
    while high - low > 1:
        middle = (low + high) // 2
        settled = _verdict(bounds(middle / rows), threshold) != "inconclusive"
        low, high = (low, middle) if settled else (middle, high)
    return high - rows


@dataclass(frozen=True)
class Pairs:
    """How many rows each model got right. Scaled counts need not be whole."""

    both: float
    candidate_only: float
    reference_only: float

    def scaled(self, factor: float) -> "Pairs":
        return Pairs(self.both * factor, self.candidate_only * factor, self.reference_only * factor)


def ratio_score(pairs: Pairs, ratio: float) -> float:
    """The score statistic against "the candidate's accuracy is `ratio` times the reference's".

    The variance is estimated under that hypothesis (Nam and Blackwelder's test), so it stays
    positive where Wald's and the bootstrap's collapse: when the two models agree on every row.
    """
    candidate = pairs.both + pairs.candidate_only
    reference = pairs.both + pairs.reference_only
    either = candidate + pairs.reference_only
    # The most likely count of reference-only rows under the hypothesis solves a quadratic.
    a = 1 + ratio
    b = reference * ratio**2 - either - pairs.reference_only
    c = pairs.reference_only * (1 - ratio) * either
    reference_only = (-b + math.sqrt(max(b * b - 4 * a * c, 0))) / (2 * a)
    variance = (1 + ratio) * reference_only + either * (ratio - 1)
    gap = candidate - ratio * reference
    return gap / math.sqrt(variance) if variance > 0 else 0.0


def ratio_bounds(pairs: Pairs, confidence: float) -> tuple[float, float]:
    """One-sided lower and upper bounds on the candidate's accuracy over the reference's."""
    z = NormalDist().inv_cdf(confidence)
    return _ratio_where(pairs, z), _ratio_where(pairs, -z)


def _ratio_where(pairs: Pairs, score: float) -> float:
    low, high = 0.0, _MAX_RATIO
    for _ in range(70):  # the score falls as the ratio rises
        middle = (low + high) / 2
        low, high = (middle, high) if ratio_score(pairs, middle) > score else (low, middle)
    return low
