"""An online workload: latency against load, and each fault from its start to the recovery."""

import math
from collections.abc import Iterator

from chiptrial.report.alarms import failures
from chiptrial.report.blocks import (
    ABSENT,
    UNMEASURED,
    Axis,
    Cell,
    Plot,
    Rule,
    Section,
    Series,
    Table,
    cells,
    interval_cell,
    verdict_cell,
)
from chiptrial.report.names import gate_name
from chiptrial.report.sections.generation import generation
from chiptrial.report.source import PER_REQUEST, KindReport, ReportSource, at_least, caution
from chiptrial.report.text import (
    capital,
    commas,
    counted,
    milliseconds,
    number,
    percent,
    seconds,
    words,
)
from chiptrial.spec.record.results import CandidateResult, FaultResult, Quantile, RunResult
from chiptrial.spec.record.schema import Record
from chiptrial.spec.workload.faults import BalancerPolicy, DeclaredFault, FaultKind
from chiptrial.spec.workload.gates import quantile_of
from chiptrial.stats.load_gates import REPORTED, Bound, bounds_of
from chiptrial.stats.sequential_test import nearness

FaultResults = dict[tuple[str, str], FaultResult]  # by candidate and fault
_HEADINGS = {  # of the peak run's figures
    "latency_ms": "Peak",
    "ttft_ms": "TTFT",
    "tpot_ms": "TPOT",
    "conversation_ms": "Conversation",
}
_APART = (
    "Its host has no room for a survivor, so the restart and the survivors' load were measured "
    "apart, and only requests sent before the failure was noticed count as dropped."
)
# What was done, and the marks for its start and for the moment that recovery counts from.
_CAPTIONS: dict[FaultKind, tuple[str, str, str]] = {
    "kill": ("A replica was killed, held down, and restarted", "killed", "restarted"),
    "freeze": ("A replica was stopped with its connections open, and thawed", "frozen", "thawed"),
    "node_loss": ("A node's replicas were killed together, and restarted", "killed", "restarted"),
    "cut_dependency": ("The link to {dependency} was cut", "cut", "restored"),
    "slow_dependency": ("The link to {dependency} was given {link}", "slowed", "restored"),
    "network": ("The link to each replica was given {link}", "slowed", "restored"),
    "overload": ("The load rose to {surge:g} times the peak, and fell back", "surge", "over"),
    "rolling_update": ("Each replica in turn was drained and replaced", "began", "last start"),
    "scale_out": ("Demand rose by a replica's worth, and one was then started", "", "started"),
}


class OnlineReport(KindReport):
    units = PER_REQUEST
    fleet_purpose = " for the peak"

    def sections(self, source: ReportSource) -> list[Section]:
        return [_latency(source), generation(source), _faults(source)]

    def columns(self, result: CandidateResult, record: Record) -> Iterator[tuple[str, str]]:
        peak, failure, gated = result.runs.peak, result.runs.failure, _tightest_bounds(record)
        for name in gated:
            if peak and name in (times := _times(peak)):
                metric, _, percentile = name.partition(".")
                yield f"{_HEADINGS[metric]} {percentile}", milliseconds(times[name].value)
        if len(gated) < 2 and result.generation and result.generation.tokens_per_s_per_user:
            yield "Tokens/s a user", number(result.generation.tokens_per_s_per_user)
        if failure:
            yield "Recovery", seconds(failure.recovery_s, "not seen")

    def alarms(self, result: CandidateResult) -> Iterator[str]:
        for name, run in _named_runs(result).items():
            if run.valid:
                yield from failures(run.failed, run.scheduled, "request", f"at {name} load")
        for fault in (each for each in _fault_results(result) if each.took_effect and each.valid):
            which = f"the fault “{words(fault.name)}”"
            if fault.recovery_s is None:
                yield f"had not recovered from {which} when the run ended."
            if fault.survivors_met_slo is False:
                yield f"missed its latency or error gates during {which}."


def _tightest_bounds(record: Record) -> list[str]:
    """The two that some candidate came nearest to breaking, each on a metric of its own."""
    gates = (gate for result in record.candidates for gate in result.gates)
    timed = [gate for gate in gates if gate.name.partition(".")[0] in _HEADINGS and gate.samples]
    by_metric: dict[str, str] = {}
    for gate in sorted(timed, key=lambda gate: -nearness(gate) / float(gate.threshold)):
        by_metric.setdefault(gate.name.partition(".")[0], gate.name)
    tightest = list(by_metric)[:2]
    return [by_metric[metric] for metric in _HEADINGS if metric in tightest] or ["latency_ms.p95"]


def _latency(source: ReportSource) -> Section:
    loaded = [result for result in source.record.candidates if _runs(result)]
    bounds = bounds_of(source.workload.gates.slo)
    sized_by = "estimate in a smoke run" if caution(source.record) else "lower bound"
    return Section(
        "Latency against load",
        "Capacity is the highest load at which one replica meets the latency and error gates; "
        f"fleets are sized by its {sized_by}. Latency counts from when a request was due, so "
        f"waiting shows. A whisker joins the lower and upper {percent(source.confidence)} "
        "confidence bounds, and runs to the edge where the run was too short to give one.",
        plots=[plot for bound in bounds for plot in _plots(loaded, bound)],
        tables=[_capacities(source), _run_table(loaded, bounds)] if loaded else [],
    )


def _trials(result: CandidateResult) -> list[RunResult]:
    return result.capacity.trials if result.capacity else []


def _named_runs(result: CandidateResult) -> dict[str, RunResult]:
    runs = {"normal": result.runs.normal, "peak": result.runs.peak}
    return {name: run for name, run in runs.items() if run}


def _runs(result: CandidateResult) -> list[RunResult]:
    return [*_trials(result), *_named_runs(result).values()]


def _times(run: RunResult) -> dict[str, Quantile]:
    """By the name that a gate on each would have."""
    whole = {f"latency_ms.{name}": each for name, each in run.latency_intervals_ms.items()}
    return whole | run.token_intervals_ms


def _plots(loaded: list[CandidateResult], bound: Bound) -> Iterator[Plot]:
    limit_ms = bound.limit_ms
    found = (_times(run).get(bound.name) for each in loaded for run in _runs(each))
    sizes = [ms for quantile in found if quantile for _, ms in quantile if ms]
    metric = gate_name(bound.name, "").label
    y = Axis.log(f"{metric}, ms (log scale)", [*sizes, limit_ms * 1.3])
    for result in loaded:
        capacity_rps, label = result.capacity_rps, f"capacity {at_least(result)}"
        rates = [run.rate_rps for run in _runs(result)]
        yield Plot(
            result.name,
            Axis.linear("requests a second, one replica", [*rates, capacity_rps or 0]),
            y,
            _series(result, bound.name),
            Rule(f"limit {number(limit_ms, 4)} ms", limit_ms),
            [Rule(label + number(capacity_rps), capacity_rps)] if capacity_rps else [],
        )


def _series(result: CandidateResult, name: str) -> list[Series]:
    def marks(runs: list[RunResult], valid: bool = True) -> list[tuple[float, Quantile]]:
        shown = (r for r in runs if r.valid == valid and name in _times(r))
        return [(run.rate_rps, _times(run)[name]) for run in shown]

    def dots(marked: list[tuple[float, Quantile]]) -> list[tuple[float, float]]:
        return [(rate, ms.value) for rate, ms in marked if ms.value is not None]

    def whiskers(marked: list[tuple[float, Quantile]]) -> list[tuple[float, float, float]]:
        return [(rate, ms.lower or 0, ms.upper or math.inf) for rate, ms in marked if ms.value]

    search, named = marks(_trials(result)), marks(list(_named_runs(result).values()))
    failed = [(rate, math.inf) for rate, ms in [*search, *named] if ms.value is None]
    return [
        Series("capacity search", "dots", dots(search), 0, whiskers(search)),
        Series("normal and peak runs", "squares", dots(named), 2, whiskers(named)),
        Series("lies among failed requests", "beyond", failed, 1),
        Series("invalid run", "crosses", dots(marks(_runs(result), valid=False)), 3),
    ]


def _capacities(source: ReportSource) -> Table:
    bounds = ("Lower bound", "Estimate", "Upper bound")
    head = cells("Candidate", "Used for sizing", *bounds, "Replicas measured together")
    rows = [cells(result.name, *_capacity(result)) for result in source.record.candidates]
    return Table(head, rows, "Capacity of one replica, in requests a second", numeric=range(1, 6))


def _capacity(result: CandidateResult) -> list[Cell]:
    capacity = result.capacity
    if capacity is None and result.outpriced and result.outpriced.upper_rps:
        bound = Cell(number(result.outpriced.upper_rps), "from the race's break-even test")
        return [UNMEASURED, ABSENT, ABSENT, bound, ABSENT]
    if capacity is None:
        return [UNMEASURED, *[ABSENT] * 4]
    sized_by = result.capacity_rps
    sizing = at_least(result) + number(sized_by) if sized_by else "no rate passed"
    upper = Cell("none", "a floor", "absent") if capacity.is_floor else number(capacity.upper_rps)
    rates = number(capacity.lower_rps), at_least(result) + number(capacity.estimate_rps), upper
    return cells(Cell(sizing, style="strong"), *rates, str(capacity.replicas_measured))


def _run_table(loaded: list[CandidateResult], bounds: list[Bound]) -> Table:
    gated = (bound.percentile for bound in bounds if bound.metric == "latency_ms")
    titles = {f"latency_ms.{each}": each for each in sorted({*REPORTED, *gated}, key=quantile_of)}
    titles |= {b.name: gate_name(b.name, "").label for b in bounds if b.name not in titles}
    rows = [
        cells(
            Cell(result.name, f"{name} run" + ("" if run.valid else ", invalid")),
            number(run.rate_rps),
            f"{run.scheduled:,}",
            Cell(f"{run.failed:,}", commas(f"{n:,} {words(why)}" for why, n in run.errors.items())),
            *(_quantile(_times(run).get(each)) for each in titles),
        )
        for result in loaded
        for name, run in _named_runs(result).items()
    ]
    head = cells("Candidate", "Requests a second", "Requests", "Failed", *titles.values())
    caption = "An invalid run was limited by the load generator, and says nothing of its candidate."
    any_invalid = any(not run.valid for result in loaded for run in _runs(result))
    return Table(head, rows, "Normal and peak load", caption * any_invalid, range(1, len(head)))


def _quantile(quantile: Quantile | None) -> Cell:
    if quantile and quantile.value is None:
        return Cell("among failures", style="absent")
    return interval_cell(quantile, "ms")


def _faults(source: ReportSource) -> Section:
    candidates = source.record.candidates
    runs = {(result.name, run.name): run for result in candidates for run in _fault_results(result)}
    declared = {name: fault for fault in source.workload.faults for name in fault.run_names()}
    shown = {name: fault for name, fault in declared.items() if any(n == name for _, n in runs)}
    apart = dict.fromkeys(candidate for (candidate, _), run in runs.items() if run.measured_apart)
    return Section(
        "Failure",
        "Each fault struck under peak load. Recovery runs from its end until answers are within "
        f"the time gates. {_policy(source.workload.balancer)}",
        plots=[plot for name in shown for plot in _timelines(name, runs, len(shown) > 1)],
        tables=[_fault_table(name, fault, candidates, runs) for name, fault in shown.items()],
        notes=[f"{name}: {_APART}" for name in apart],
    )


def _fault_results(result: CandidateResult) -> list[FaultResult]:
    """A record from before faults were declared has the kill's figures alone."""
    if result.runs.faults or (kill := result.runs.failure) is None:
        return result.runs.faults
    figures = kill.model_dump(exclude={"killed_at_s", "restarted_at_s"})
    if kill.recovery_s is not None:
        figures["recovered_at_s"] = kill.restarted_at_s + kill.recovery_s
    figures |= {"injected_at_s": kill.killed_at_s, "undone_at_s": kill.restarted_at_s}
    known = {"name": "kill", "kind": "kill", "took_effect": True, "valid": True, "victims": 1}
    return [FaultResult(**figures, **known, detail="")]


def _policy(policy: BalancerPolicy) -> str:
    statuses = "".join(f" or got HTTP {status}" for status in policy.retry_statuses)
    times = counted(policy.retries, "time")
    retries = f"retried a request that went unanswered{statuses} at most {times}"
    return (
        f"The balancer checked health every {policy.health_interval_s:g} s with a timeout of "
        f"{policy.health_timeout_s:g} s, took a replica out after "
        f"{counted(policy.unhealthy_after, 'failed check')} or a refused request, put it back "
        f"after {counted(policy.healthy_after, 'good check')}, and "
        f"{retries if policy.retries else 'retried nothing'}."
    )


def _fault_table(
    name: str, fault: DeclaredFault, candidates: list[CandidateResult], runs: FaultResults
) -> Table:
    link = [
        f"{number(fault.delay_ms)} ms of delay" if fault.delay_ms else "",
        f"a bandwidth of {number(fault.bandwidth_mbps)} Mbit/s" if fault.bandwidth_mbps else "",
    ]
    caption = _CAPTIONS[fault.kind][0].format(
        dependency=fault.dependency, surge=fault.surge, link=" and ".join(filter(None, link))
    )
    by_command = f" For {commas(fault.commands)}, the workload's commands did it."
    head = ("Candidate", "Took effect", "Dropped requests", "Detected", "Recovery", "Meanwhile")
    return Table(
        cells(*head),
        [cells(each.name, *_figures(runs.get((each.name, name)))) for each in candidates],
        title=capital(words(name)),
        caption=f"{caption}.{by_command if fault.commands else ''}",
        even=True,
    )


def _figures(run: FaultResult | None) -> list[Cell | str]:
    if run is None:
        return [UNMEASURED] * 5
    if not run.took_effect:
        return [Cell("no", run.detail, "inconclusive"), *[ABSENT] * 4]
    causes = (f"{count:,} {words(cause)}" for cause, count in run.dropped_by_cause.items())
    retried = f"{run.retried_requests:,} retried" if run.retried_requests else ""
    met, judged = run.survivors_met_slo, counted(run.survivor_requests, "request")
    meanwhile = verdict_cell("inconclusive" if met is None else "pass" if met else "fail", judged)
    fleet = f"{counted(run.replicas, 'replica')} in all"
    invalid = "" if run.valid else "the run was invalid"
    return [
        Cell("yes", "; ".join(filter(None, [run.detail, fleet, invalid]))),
        Cell(f"{run.dropped_requests:,}", commas([*causes, retried])),
        ABSENT if run.detect_s is None else f"{number(run.detect_s, 2)} s",
        "not seen in the run" if run.recovery_s is None else f"{number(run.recovery_s)} s",
        meanwhile if run.survivor_requests else UNMEASURED,
    ]


def _timelines(name: str, runs: FaultResults, is_named: bool) -> list[Plot]:
    """Candidates share an axis, with headroom for the marks of failed requests."""
    own = {candidate: run for (candidate, each), run in runs.items() if each == name}
    slowest = [part.max_latency_ms or 0 for run in own.values() for part in run.timeline]
    y = Axis.linear("slowest answer, ms", [max(slowest, default=0) * 1.1])
    return [
        _timeline(f"{capital(words(name))}: {candidate}" if is_named else candidate, run, y)
        for candidate, run in own.items()
        if run.timeline
    ]


def _timeline(title: str, run: FaultResult, y: Axis) -> Plot:
    _, began, ended = _CAPTIONS[run.kind]
    marks = {began: run.injected_at_s, ended: run.undone_at_s, "recovered": run.recovered_at_s}
    if run.detect_s is not None:
        marks["detected"] = run.injected_at_s + run.detect_s
    events = [Rule(label, at_s) for label, at_s in marks.items() if label and at_s is not None]
    answered = [(p.start_s, p.max_latency_ms) for p in run.timeline if p.max_latency_ms is not None]
    failed = [(part.start_s, math.inf) for part in run.timeline if part.failed]
    lost = counted(sum(part.failed for part in run.timeline), "failed request")
    times_s = [run.timeline[-1].start_s, *(event.value for event in events)]
    series = [
        Series("slowest in each interval", "stems", answered),
        Series(lost, "crosses", failed, 1),
    ]
    events.sort(key=lambda event: event.value)
    return Plot(title, Axis.linear("seconds into the run", times_s), y, series, events=events)
