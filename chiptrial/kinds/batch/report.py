"""A batch workload: throughput at each batch size, and the fleet that meets the deadline."""

from collections.abc import Iterator
from typing import ClassVar

from chiptrial.report.alarms import failures
from chiptrial.report.blocks import ABSENT, UNMEASURED, Cell, Section, Table, cells, side_by_side
from chiptrial.report.names import Name
from chiptrial.report.sections.generation import generation
from chiptrial.report.source import KindReport, ReportSource, at_least
from chiptrial.report.summary import OPTIONS_SHOWN, option_cell
from chiptrial.report.text import amount, commas, number, percent, setting, words
from chiptrial.spec.candidate import Deployment
from chiptrial.spec.kinds.batch import BatchDemand
from chiptrial.spec.record.results import CandidateResult
from chiptrial.spec.record.schema import Option, Record

_RATE, _ITEMS, _HOURS = Name("", "items/s"), Name("", "items"), Name("", "hours")


class BatchReport(KindReport):
    units: ClassVar = {"per_million_items": "Per million items", "per_job": "Per job"}
    fleet_purpose = " for each job"
    capacity_heading, capacity_unit = "Throughput", _RATE.unit

    def sections(self, source: ReportSource) -> list[Section]:
        return [generation(source), _throughput(source)]

    def columns(self, result: CandidateResult, record: Record) -> Iterator[tuple[str, str]]:
        if result.batch:
            yield "Batch size", str(result.batch.batch_size)

    def alarms(self, result: CandidateResult) -> Iterator[str]:
        if run := result.batch:
            yield from failures(run.failed, run.items, "item", "in its offline run")

    def fleet_note(self, source: ReportSource, winner: Option) -> str:
        hours = next((g.observed for g in winner.gates if g.name == "deadline_hours"), None)
        if not isinstance(hours, float):
            return ""
        share = percent(source.workload.sizing.max_utilization)
        return (
            f"The deadline is judged on {_HOURS.show(hours)}: the largest job at high demand, with "
            f"each node counted at {share} of its measured speed."
        )

    def runtime(self, deployment: Deployment) -> str:
        return f"{super().runtime(deployment)} in batches of {deployment.max_batch_size}"


def _throughput(source: ReportSource) -> Section:
    demand, candidates = source.workload.demand, source.record.candidates
    assert isinstance(demand, BatchDemand)
    if not any(each.batch for each in candidates):
        return Section("Batch")
    head = cells("Candidate", "Batch size", Cell("Throughput", "one replica"), "Items", "Failed")
    searched = [(Cell(each.name), _search(each)) for each in candidates if each.tuning]
    title = "Items a second for each core or device, in the search"
    return Section(
        "Batch",
        f"A job is {_ITEMS.show(demand.items_per_job)} in {_HOURS.show(demand.deadline_hours)}. "
        "Once its settings were chosen, each replica was kept supplied with full batches, on a "
        "fresh seed. That run sizes the fleet.",
        tables=[
            Table(head, list(map(_row, candidates)), numeric=range(1, 5)),
            *side_by_side("Settings", searched, title),
            _fleets(source),
        ],
    )


def _row(result: CandidateResult) -> list[Cell]:
    run, rate = result.batch, result.capacity
    if run is None:
        return cells(result.name, *[UNMEASURED] * 4)
    speed = Cell("none" if run.valid else "invalid run", style="absent")
    if rate:
        bounds = _RATE.interval(rate.lower_rps, None if rate.is_floor else rate.upper_rps, 3)
        speed = Cell(at_least(result) + _RATE.show(rate.estimate_rps, 3), bounds)
    items = Cell(f"{run.items:,}", f"in {number(run.seconds)} s")
    return cells(result.name, str(run.batch_size), speed, items, f"{run.failed:,}")


def _search(result: CandidateResult) -> dict[str, Cell]:
    best = max(trial.rps_per_unit or 0 for trial in result.tuning)
    column = {}
    for trial in sorted(result.tuning, key=lambda trial: list(trial.settings.values())):
        name = commas(f"{words(key)} {setting(value)}" for key, value in trial.settings.items())
        column[name] = Cell("none", trial.note, "absent")
        if rate := trial.rps_per_unit:
            column[name] = Cell(number(rate), style="strong" if rate == best else "")
    return column


def _fleets(source: ReportSource) -> Table:
    rows = [
        cells(
            option_cell(option, source.record),
            f"{base.nodes[0]:,}" if base.job_hours else ABSENT,
            number(base.job_hours[0]) if base.job_hours else ABSENT,
            amount(base.per_job or 0),
            amount(base.per_million_items or 0),
        )
        for option, base in ((each, cases.base) for each, cases in source.priced[:OPTIONS_SHOWN])
    ]
    currency = source.record.currency
    head = cells(
        "Option",
        Cell("Nodes", "year 1, with spares"),
        Cell("Hours a job", "year 1"),
        Cell("Per job", currency),
        Cell("Per million items", currency),
    )
    return Table(head, rows, "At forecast demand", numeric=range(1, 5))
