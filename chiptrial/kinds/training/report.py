"""A training workload: the time to the target, the failure run and the scaling runs."""

from collections.abc import Iterator
from typing import ClassVar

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
    side_by_side,
)
from chiptrial.report.names import Name
from chiptrial.report.source import PROCESS_SETTINGS, KindReport, ReportSource
from chiptrial.report.text import counted, number, percent, seconds
from chiptrial.spec.kinds.training import RecoveryResult, SeedResult, TrainingResult
from chiptrial.spec.record.results import CandidateResult
from chiptrial.spec.record.schema import Record

_SECONDS = Name("", "s")
_LEAST_EFFICIENCY = 0.5
_ENDINGS = {"diverged": "diverged", "timed_out": "ran out of time"}


class TrainingReport(KindReport):
    units: ClassVar = {"per_run": "Per run"}
    job_name, fleet_purpose = "run", " for the runs"
    capacity_heading = "Time to target"
    process_name, held_equal = "trainer", "seeds and recipe"
    settings_title, settings = "Processes", PROCESS_SETTINGS

    def sections(self, source: ReportSource) -> list[Section]:
        return [_time_to_target(source), _scaling(source), _recovery(source)]

    def columns(self, result: CandidateResult, record: Record) -> Iterator[tuple[str, str]]:
        if run := result.training:
            time_s = run.time_to_target_s
            yield "Time to target", seconds(time_s.value if time_s else None, "never")
            if run.recovery:
                yield "Recovery", seconds(run.recovery.recovery_s, "not seen")

    def capacity(self, result: CandidateResult) -> Cell:
        if result.training and result.training.time_to_target_s is None:
            return Cell("none", "too few runs reached it", "absent")
        return interval_cell(result.training.time_to_target_s if result.training else None, "s")

    def alarms(self, result: CandidateResult) -> Iterator[str]:
        if (run := result.training) is None:
            return
        if (kill := run.recovery) and kill.recovery_s is None:
            yield f"never recovered from being killed at step {kill.killed_at_step:,}."
        elif kill and not kill.reached_target:
            yield "went on after it was killed, and then missed the target."
        if missed := sum(seed.time_s is None for seed in run.seeds):
            yield f"missed the target in {missed} of {counted(len(run.seeds), 'run')}."
        for point in run.scaling[-1:]:
            if point.efficiency.value < _LEAST_EFFICIENCY:
                share = percent(point.efficiency.value, 2)
                yield f"scales to {point.processes} processes at only {share} efficiency."


def _time_to_target(source: ReportSource) -> Section:
    if not (runs := _runs(source)):
        return Section("Time to target")
    first = next(iter(runs.values()))
    head = cells("Candidate", "Time to target", "Steps", "Start-up", "One job takes")
    by_seed = [
        (Cell(name), {f"Seed {seed.seed}": _seed(seed) for seed in run.seeds})
        for name, run in runs.items()
    ]
    return Section(
        "Time to target",
        f"Each run trained until its {first.metric} reached {first.target:g}. Evaluation and "
        "checkpoints are on the clock; loading and compiling are start-up. Of three runs or more, "
        "the fastest and the slowest are dropped and the rest averaged. The bounds are those of "
        "the median run.",
        plots=_curves(runs),
        tables=[
            Table(head, [_summary(name, run) for name, run in runs.items()], numeric=(1, 2, 3)),
            *side_by_side("Run", by_seed, "Every run"),
        ],
    )


def _recovery(source: ReportSource) -> Section:
    runs = {name: run.recovery for name, run in _runs(source).items() if run.recovery}
    head = cells("Candidate", "Killed at step", "Lost steps", "Restart", "Recovery", "Went on to")
    return Section(
        "Failure",
        "Every process of the trainer was killed midway between two checkpoints, and started "
        "again. The restart runs from the kill until it is ready to train, and recovery until it "
        "has made up the lost steps. Neither includes noticing the failure, or replacing a node.",
        tables=[Table(head, [_recovered(*each) for each in runs.items()], numeric=(1, 2, 3, 4))],
    )


def _scaling(source: ReportSource) -> Section:
    head = cells("Candidate", "Processes", "Step", "Efficiency", "Communicating")
    rows = [
        cells(
            name,
            str(point.processes),
            interval_cell(point.step_s, "s"),
            interval_cell(point.efficiency, "%") if point.processes > 1 else ABSENT,
            interval_cell(point.communication_share, "%") if point.processes > 1 else ABSENT,
        )
        for name, run in _runs(source).items()
        for point in run.scaling
    ]
    return Section(
        "Scaling",
        "Each process had the same number of rows at every size. Efficiency is the throughput "
        "over that of one process times their number. Communicating is the share of a step that "
        "goes when the gradients are not exchanged.",
        tables=[Table(head, rows, numeric=(1, 2, 3, 4))],
    )


def _runs(source: ReportSource) -> dict[str, TrainingResult]:
    return {each.name: each.training for each in source.record.candidates if each.training}


def _summary(name: str, run: TrainingResult) -> list[Cell]:
    reached = sum(seed.time_s is not None for seed in run.seeds)
    time_s = interval_cell(run.time_to_target_s, "s")
    if run.time_to_target_s is None:
        time_s = Cell("none", f"{reached} of {counted(len(run.seeds), 'run')} converged", "absent")
    units = counted(run.devices_per_node, "device")
    units = units if run.devices_per_node else counted(run.cores_per_node, "core")
    return cells(
        name,
        time_s,
        number(run.steps_to_target) if run.steps_to_target else ABSENT,
        _SECONDS.show(run.startup_s, 2) if run.startup_s else ABSENT,
        units + (f" on each of {run.nodes} nodes" if run.nodes > 1 else ""),
    )


def _seed(seed: SeedResult) -> Cell:
    steps = counted(seed.steps, "step") if seed.steps else ""
    if seed.time_s is not None:
        return Cell(_SECONDS.show(seed.time_s, 3), steps)
    best = "" if seed.best_metric is None else f"{number(seed.best_metric)} at best"
    text = _ENDINGS.get(seed.ending, "never converged")
    return Cell(text, " in ".join(filter(None, (best, steps))), "absent")


def _recovered(name: str, run: RecoveryResult) -> list[Cell]:
    replay = ""
    if (difference := run.replay_loss_difference) is not None:
        replay = "repeated exactly" if difference < 1e-6 else f"loss off by {difference:.2g}"
    return cells(
        name,
        f"{run.killed_at_step:,}",
        UNMEASURED if run.lost_steps is None else Cell(f"{run.lost_steps:,}", replay),
        UNMEASURED if run.restart_s is None else _SECONDS.show(run.restart_s, 3),
        "never" if run.recovery_s is None else _SECONDS.show(run.recovery_s, 3),
        "reach the target" if run.reached_target else "miss the target",
    )


def _curves(runs: dict[str, TrainingResult]) -> list[Plot]:
    """One for each candidate, all on the same axes."""
    first = next(iter(runs.values()))
    points = [point for run in runs.values() for seed in run.seeds for point in seed.curve]
    x = Axis.linear("seconds on the clock", [at_s for at_s, _ in points])
    y = Axis.linear(first.metric, [first.target, *(value for _, value in points)], from_zero=False)
    plots = []
    for name, run in runs.items():
        lines = [Series("", "line", seed.curve) for seed in run.seeds if seed.curve]
        ends = [seed.curve[-1] for seed in run.seeds if seed.time_s is not None]
        series = [*lines, Series("a run reaches the target", "dots", ends, 1)]
        plots += [Plot(name, x, y, series, Rule("target", first.target))] if lines else []
    return plots
