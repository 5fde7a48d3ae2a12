"""An edge workload: latency on one device, and how its speed held up."""

from collections.abc import Iterator
from typing import ClassVar

from chiptrial.report.blocks import (
    SIDE_BY_SIDE,
    UNMEASURED,
    Axis,
    Cell,
    Plot,
    Section,
    Series,
    Table,
    cells,
    interval_cell,
)
from chiptrial.report.sections.generation import generation
from chiptrial.report.source import PER_REQUEST, KindReport, ReportSource, at_least
from chiptrial.report.text import milliseconds, number, percent, size
from chiptrial.spec.kinds.edge import EdgeResult
from chiptrial.spec.record.results import CandidateResult
from chiptrial.spec.record.schema import Record

_HEATS_UP_S = 120
_SLOWED_TO = 0.8  # of its initial speed


class EdgeReport(KindReport):
    units: ClassVar = {
        "per_device": "Per device",
        "per_device_year": "Per device and year",
        **PER_REQUEST,
    }
    node_name = "device"
    capacity_heading = "Sustained"

    def sections(self, source: ReportSource) -> list[Section]:
        return [generation(source), _on_one_device(source)]

    def columns(self, result: CandidateResult, record: Record) -> Iterator[tuple[str, str]]:
        if run := result.edge:
            yield "Single p90", milliseconds(run.single_stream_ms.value)
            if run.multi_stream_ms:
                yield "Multi p99", milliseconds(run.multi_stream_ms.value)

    def alarms(self, result: CandidateResult) -> Iterator[str]:
        if (run := result.edge) and (share := run.sustained_share.value) and share < _SLOWED_TO:
            yield f"slowed to {percent(share, 2)} of its initial speed in {number(run.run_s)} s."


def _on_one_device(source: ReportSource) -> Section:
    candidates = source.record.candidates
    runs = {result.name: result.edge for result in candidates if result.edge}
    if not runs:
        return Section("On one device")
    streams = next(iter(runs.values())).streams
    head = cells(
        "Candidate",
        Cell("Single-stream", "p90"),
        Cell("Multi-stream", f"p99 of {streams} at once"),
        Cell("Speed", "initial to sustained"),
        Cell("Sustained", "share of initial"),
        "Memory",
    )
    shortest_s = min(run.run_s for run in runs.values())
    too_short = (
        f"A run of {number(shortest_s, 2)} s is too short to heat a device. Only the standard and "
        "rigorous profiles can show one slowing down."
    )
    return Section(
        "On one device",
        "Single-stream sends one input at a time. Multi-stream sends several at once and waits "
        "for the last. Times include pre-processing and the request to the replica. The initial "
        "and sustained speeds are those of the single-stream run's first and last fifths.",
        plots=[_speeds(runs)],
        tables=[Table(head, list(map(_row, candidates)), numeric=range(1, 6))],
        notes=[too_short] if shortest_s < _HEATS_UP_S else [],
    )


def _row(result: CandidateResult) -> list[Cell]:
    run = result.edge
    if run is None:
        return cells(result.name, *[UNMEASURED] * 5)
    speeds = f"{number(run.initial_rps)} to {number(run.sustained_rps)}"
    return cells(
        result.name,
        interval_cell(run.single_stream_ms, "ms"),
        interval_cell(run.multi_stream_ms, "ms"),
        Cell(at_least(result) + speeds, "requests/s"),
        interval_cell(run.sustained_share, "%"),
        UNMEASURED if result.memory_bytes is None else size(result.memory_bytes),
    )


def _speeds(runs: dict[str, EdgeResult]) -> Plot:
    drawn = list(runs.items())[:SIDE_BY_SIDE]
    series = [Series(name, "line", run.timeline, at) for at, (name, run) in enumerate(drawn)]
    times_s, speeds = zip(*(point for each in series for point in each.points), strict=True)
    x, y = Axis.linear("seconds into the run", times_s), Axis.linear("requests a second", speeds)
    return Plot("Speed through the single-stream run", x, y, series)
