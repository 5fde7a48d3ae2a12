"""The first screen: the recommendation, its cost, why others lost, and what is still open."""

from collections.abc import Iterator
from dataclasses import dataclass

from chiptrial.decision.explain.open_questions import has_wrong_target
from chiptrial.decision.explain.wording import listed, sentence
from chiptrial.report import alarms
from chiptrial.report.blocks import Axis, Bar, Cell, Table, cells, verdict_cell
from chiptrial.report.lineage import lineage
from chiptrial.report.names import input_name, item_name, with_gate_words
from chiptrial.report.plans import fleet_plan
from chiptrial.report.source import ReportSource, counts_tokens, gates_changed, status_of
from chiptrial.report.text import amount, chance, commas, counted, number, percent
from chiptrial.spec.record.schema import CaseCost, Cases, Option, Record

OPTIONS_SHOWN = 8
FLIPS_SHOWN = 3
_IDLE = 0.001
OUTPRICED = "outpriced"
LACK_OF_EVIDENCE = {
    "compiled": "compiled, and never run",
    "imported": "only another tool's figures, which pass no gate",
    "none": "no measurements",
}


@dataclass(frozen=True)
class Figure:
    label: str
    value: str
    note: str


@dataclass(frozen=True)
class FirstScreen:
    status: str
    headline: str
    fleet: str
    lineage: str
    figures: list[Figure]
    options: Table
    lists: dict[str, list[str]]  # by heading


def first_screen(source: ReportSource) -> FirstScreen:
    record, winner = source.record, source.winner
    lists = {
        alarms.HEADING: alarms.alarms(record, source.kind),
        "Before signing" if winner else "What would settle it": [
            in_words(each, record) for each in record.to_settle
        ],
        "What would change it": list(_changes(source)),
        "What was not measured": list(_not_measured(source)),
        "Also note": [*filter(None, [gates_changed(record)]), *record.warnings],
    }
    title = "Why each other option lost" if winner else "Why no option wins"
    leading = record.options[:OPTIONS_SHOWN]
    return FirstScreen(
        status=status_of(record),
        headline=headline(record),
        fleet=_fleet(source, winner, winner.cases.base) if winner and winner.cases else "",
        lineage=lineage(record, source.prices),
        figures=_figures(source, winner, winner.cases) if winner and winner.cases else [],
        options=options_table(source, leading, title) if leading else _candidates(record),
        lists={heading: lines for heading, lines in lists.items() if lines},
    )


def in_words(reason: str, record: Record) -> str:
    gates = [*(each.gates for each in record.candidates), *(each.gates for each in record.options)]
    return with_gate_words(reason, (gate.name for own in gates for gate in own))


def headline(record: Record) -> str:
    if record.winner is None:
        return "The trial is not finished" if record.status == "partial" else "Nothing to recommend"
    if tied := record.tied_with:
        rivals = tied[0] if len(tied) == 1 else f"one of {len(tied)} others"
        return f"A tie: run {record.winner}, or {rivals}"
    return f"Run {record.winner}"


def _figures(source: ReportSource, winner: Option, cases: Cases) -> list[Figure]:
    currency, base = source.record.currency, cases.base
    demand = source.workload.costs.demand_cases
    figures = [
        Figure(
            f"{source.horizon} cost",
            f"{amount(base.total)} {currency}",
            f"at forecast demand, {source.discounting}",
        ),
        Figure(
            "Range",
            f"{amount(cases.low.total)} to {amount(cases.high.total)} {currency}",
            f"at {percent(demand.low)} to {percent(demand.high)} of that demand",
        ),
        Figure(
            "Paid in the first month",
            f"{amount(winner.cash_flow[0])} {currency}",
            f"of {amount(sum(winner.cash_flow[:12]))} {currency} in the first year",
        ),
    ]
    costs, busy = list(source.kind.unit_costs(base).items()), base.utilization
    by_tokens = [each for each in costs if counts_tokens(source.record) and "tokens" in each[0]]
    note = "paid by use"
    if busy is not None:
        share = f"under {percent(_IDLE)}" if busy < _IDLE else percent(busy, 2)
        note = f"with the {source.kind.node_name}s {share} busy"
    for label, cost in by_tokens or costs[:1]:
        figures.append(Figure(label, f"{amount(cost)} {currency}", note))
    rivals = sum(option.verdict == "pass" for option in source.record.options) - 1
    if rivals and winner.win_probability is not None:
        note = f"of simulated outcomes, against {counted(rivals, 'rival')}"
        figures.append(Figure("Wins in", chance(winner.win_probability), note))
    return figures


def option_cell(option: Option, record: Record) -> Cell:
    wins = option.id == record.winner
    return Cell(option.candidate, f"on {option.offer}", "strong" if wins else "")


def outcome_cell(option: Option, record: Record) -> Cell:
    if option.id == record.winner:
        return Cell("wins", style="pass")
    if option.id in record.tied_with:
        return Cell("ties", style="pass")
    is_outpriced = any(c.outpriced for c in record.candidates if c.name == option.candidate)
    if is_outpriced and option.verdict != "fail":
        return Cell(OUTPRICED, style=option.verdict)
    return verdict_cell(option.verdict)


def options_table(source: ReportSource, shown: list[Option], title: str = "") -> Table:
    record = source.record
    totals = [case.total for option in shown for _, case in option.cases or ()]
    totals = [total for total in totals if total] or [1.0]
    # The bars show which ranges overlap. On a linear scale one dear option would hide that.
    axis = Axis("", [min(totals) / 1.1, max(totals) * 1.1], logarithmic=True)
    rows = [
        cells(option_cell(each, record), outcome_cell(each, record), _cost(each, axis))
        + cells(in_words(each.reason, record))
        for each in shown
    ]
    cost = Cell(f"{source.horizon} cost, {record.currency}", "low to high demand")
    rest = len(record.options) - len(shown)
    caption = f"And {rest:,} more, listed under All options." if rest else ""
    return Table(cells("Option", "Result", cost, "Why"), rows, title, caption, numeric=[2])


def _cost(option: Option, axis: Axis) -> Cell:
    if not option.cases:
        return Cell("not priced", style="absent")
    low, base, high = (case.total for _, case in option.cases)
    start, end, mark = (axis.at(total) if total else 0 for total in (low, high, base))
    bar = Bar(start, end, mark, faint=option.verdict != "pass")
    return Cell(amount(base), f"{amount(low)} to {amount(high)}", bar=bar)


def _candidates(record: Record) -> Table:
    rows = [
        cells(result.name, verdict_cell(result.verdict), result.evidence)
        + cells(in_words(result.reason, record))
        for result in record.candidates
    ]
    return Table(cells("Candidate", "Result", "Evidence", "Why"), rows, title="How far each got")


def _changes(source: ReportSource) -> Iterator[str]:
    record = source.record
    for flip in record.flips[:FLIPS_SHOWN]:
        name = input_name(flip.input, source.prices)
        moves = "rises" if flip.flips_at > flip.current else "falls"
        # At the point itself the two are level, unless it is a whole number of years.
        when = "" if flip.input == "costs.years" else " beyond that"
        span = name.span(flip.current, flip.flips_at)
        yield f"{name.label} {moves} from {span}: {flip.outcome}{when}."
    if rest := len(record.flips[FLIPS_SHOWN:]):
        yield f"And {counted(rest, 'larger change')}, listed under Sensitivity."
    if record.steady and not record.flips:
        searched = counted(len(record.steady), "input")
        yield f"None of the {searched} searched changes the winner when it moves alone."
    unfit = {result.name for result in record.candidates if has_wrong_target(result)}
    yield from (f"{e.candidate}: {e.detail}" for e in record.break_even if e.candidate not in unfit)


def _not_measured(source: ReportSource) -> Iterator[str]:
    record, winner = source.record, source.winner
    for kind, lack in LACK_OF_EVIDENCE.items():
        if names := [result.name for result in record.candidates if result.evidence == kind]:
            yield f"{listed(names)}: {lack}."
    if names := [result.name for result in record.candidates if result.outpriced]:
        yield (
            f"The capacity, latency and failure gates of {listed(names)}: the race stopped there. "
            "Flip points and odds leave out what was stopped; the review triggers cover it."
        )
    if floors := [result.name for result in record.candidates if result.is_floor]:
        yield f"The full capacity of {listed(floors)}: the trial shows only a floor."
    if winner:
        capacity = next(c.capacity for c in record.candidates if c.name == winner.candidate)
        if capacity and capacity.replicas_measured < winner.replicas_per_node:
            yield (
                f"A full node: its {winner.replicas_per_node} replicas are extrapolated from "
                f"{capacity.replicas_measured} measured."
            )
        dated = f"dated {winner.price.as_of}" if winner.price.as_of else "undated"
        yield (
            f"The winner's prices are {winner.price.basis} ({winner.price.source}, {dated}). "
            "Demand and effort are as the workload states them."
        )
    omitted = winner.not_counted if winner else record.costs_not_counted
    if omitted:
        yield sentence(f"Left out of the cost, with no price: {listed([*map(item_name, omitted)])}")


def _fleet(source: ReportSource, winner: Option, base: CaseCost) -> str:
    offer, kind = source.offers[winner.offer], source.kind
    if offer.api:
        return f"Call the hosted API ({commas([offer.instance, offer.region])}), and pay by use."
    deployment = next(c.deployment for c in source.record.candidates if c.name == winner.candidate)
    hardware = f"{offer.devices} × {offer.accelerator}" if offer.accelerator else None
    node = commas([offer.instance, hardware or counted(offer.cores or 0, "core"), offer.region])
    takes = ""
    if base.job_hours:
        takes = f" A {kind.job_name} takes {_duration(base.job_hours[0])} at first."
    plan = fleet_plan(offer, base, source.prices, kind.node_name, kind.fleet_purpose)
    runs = f"The {kind.node_name} ({node}) runs {kind.runtime(deployment)}."
    return f"{plan} {runs}{takes} {kind.fleet_note(source, winner)}".rstrip()


def _duration(hours: float) -> str:
    if hours >= 2:
        return f"{number(hours)} hours"
    return f"{number(hours * 60)} minutes" if hours * 60 >= 2 else f"{number(hours * 3600)} s"
