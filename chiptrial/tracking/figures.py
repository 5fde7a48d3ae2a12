"""A record's figures and curves as flat names and values, for MLflow and `dvc metrics`."""

from collections.abc import Iterator, Mapping
from typing import Any

from chiptrial.spec.record.results import CandidateResult, RunResult
from chiptrial.spec.record.schema import Record

HEADLINES = (
    *("total_cost", "cost_per_million", "capacity_rps", "quality", "peak.latency_ms.p95"),
    *("cost.per_million_output_tokens", "generation.ttft_ms", "cost.per_job", "cost.per_run"),
    *("cost.per_device", "edge.single_stream_ms.value", "training.time_to_target_s.value"),
)

# Any other number in a result is logged under its own key, whichever kind or task gave it.
_NAMED_BY_HAND = {"deployment", "host", "build", "readback", "quality", "capacity", "runs"}
_NAMED_BY_HAND |= {"gates", "imported"}  # another tool's figure must not pass for one of ours
_LABELS = ("name", "kind", "during", "processes")
_COSTS_NAMED = {"total", "per_million_requests"}
_STEADY_FIGURES = {"rate_rps", "scheduled", "failed", "latency_ms", "ttft_ms", "tpot_ms"}
_RUN_FIGURES = {
    "normal": _STEADY_FIGURES,
    "peak": _STEADY_FIGURES,
    "failure": {"dropped_requests", "recovery_s"},
}
_LEAST_STEP_RPS = 20  # below it, rounding to a whole step would move a point by too much
_LOAD_FIGURES = {"rate_rps", "failed", "latency_ms"}

Point = tuple[str, float, int]  # a metric's name, value and step


def headline_metrics(record: Record) -> dict[str, float]:
    figures = {"options_passing": float(sum(o.verdict == "pass" for o in record.options))}
    if record.winner is None:
        return figures
    winner = next(each for each in record.candidates if each.name == record.winner.candidate)
    own = candidate_metrics(record, winner)
    return figures | {name: round(own[name], 4) for name in HEADLINES if name in own}


def candidate_metrics(record: Record, result: CandidateResult) -> dict[str, float]:
    """A figure that was not measured is left out, never logged as zero."""
    option = record.best_option(result.name)
    figures = {
        "capacity_rps": result.capacity_rps,
        "capacity_estimate_rps": result.capacity and result.capacity.estimate_rps,
        "quality": result.quality and result.quality.value,
        "quality_reference": result.quality and result.quality.reference,
        "compile_s": result.build and result.build.compile_s,
        "artifact_bytes": (result.build and result.build.artifact_bytes) or None,  # 0 is unknown
        "startup_s": result.startup_s,
        "memory_bytes": result.memory_bytes,
        "score": option and option.score,
        **flattened(result.runs.model_dump(include=_RUN_FIGURES)),
        **{f"gate.{gate.name}": gate.observed for gate in result.gates},
        **flattened(_by_name(result.model_dump(exclude=_NAMED_BY_HAND))),
        **flattened(_by_name(result.runs.model_dump(include={"faults"}))),
    }
    if option and option.cases:
        figures |= flattened({"cost": option.cases.base.model_dump(exclude=_COSTS_NAMED)})
        figures |= {
            "total_cost": option.cases.base.total,
            "total_cost_low": option.cases.low.total,
            "total_cost_high": option.cases.high.total,
            "cost_per_million": option.cases.base.per_million_requests,
        }
    return {name: float(x) for name, x in figures.items() if isinstance(x, int | float)}


def _by_name(value: Any) -> Any:
    """Each list of labelled things, such as faults, as a mapping."""
    if isinstance(value, dict):
        return {key: _by_name(each) for key, each in value.items()}
    if isinstance(value, list) and value and isinstance(value[0], dict):
        label = next((key for key in _LABELS if key in value[0]), None)
        return {str(each[label]): _by_name(each) for each in value} if label else None
    return value


def flattened(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in values.items():
        if isinstance(value, Mapping):
            flat |= flattened(value, f"{prefix}{name}.")
        elif value is not None:
            flat[f"{prefix}{name}"] = value
    return flat


def curves(record: Record) -> dict[str, list[Point]]:
    """By candidate. A load curve's step is the rate offered to a replica, so all share an axis."""
    rates_rps = [trial.rate_rps for result in record.candidates for trial in _trials(result)]
    is_slow = any(rate < _LEAST_STEP_RPS for rate in rates_rps)
    prefix, seconds = ("curve_per_minute.", 60) if is_slow else ("curve.", 1)
    lines = [line for result in record.candidates for line in _lines_over_time(result).values()]
    is_short = any(len({round(at_s) for at_s, _ in line}) < len(line) for line in lines)
    units = {"second": 1} | ({"ms": 1000} if is_short else {})  # steps are whole numbers
    return {
        each.name: [*_load(each, prefix, seconds), *_over_time(each, units)]
        for each in record.candidates
    }


def _trials(result: CandidateResult) -> list[RunResult]:
    trials = [trial for trial in result.capacity.trials if trial.valid] if result.capacity else []
    return sorted(trials, key=lambda trial: trial.rate_rps)


def _load(result: CandidateResult, prefix: str, seconds: int) -> Iterator[Point]:
    for trial in _trials(result):
        of_tokens = {name: each.value for name, each in trial.token_intervals_ms.items()}
        figures = trial.model_dump(include=_LOAD_FIGURES) | of_tokens
        for name, value in flattened(figures, prefix).items():
            yield name, value, round(trial.rate_rps * seconds)


def _lines_over_time(result: CandidateResult) -> dict[str, list[tuple[float, float]]]:
    lines = {"rate_rps": result.edge.timeline} if result.edge else {}
    if training := result.training:
        for number, seed in enumerate(training.seeds, 1):
            lines[f"{training.metric}.run_{number}"] = seed.curve
    return lines


def _over_time(result: CandidateResult, units: dict[str, int]) -> Iterator[Point]:
    """The step is the time into the run."""
    for name, line in _lines_over_time(result).items():
        for unit, scale in units.items():
            yield from ((f"curve_by_{unit}.{name}", y, round(at_s * scale)) for at_s, y in line)
