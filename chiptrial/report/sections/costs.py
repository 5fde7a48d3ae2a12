"""What each option costs: by item, by demand case, and month by month."""

from collections.abc import Iterator
from itertools import accumulate

from chiptrial.report.blocks import (
    ABSENT,
    SIDE_BY_SIDE,
    Axis,
    Bar,
    Cell,
    Plot,
    Section,
    Series,
    Table,
    cells,
)
from chiptrial.report.names import item_name
from chiptrial.report.source import ReportSource
from chiptrial.report.summary import OPTIONS_SHOWN, option_cell, options_table, outcome_cell
from chiptrial.report.text import VERDICTS, amount, capital, chance, commas, number, percent
from chiptrial.spec.record.schema import CaseCost, Cases, Option


def all_options(source: ReportSource) -> Section:
    """Only when the first screen has no room for them."""
    options = source.record.options
    tables = [options_table(source, options)] if len(options) > OPTIONS_SHOWN else []
    return Section("All options", tables=tables)


def by_item(source: ReportSource) -> Section:
    leading = source.priced[:SIDE_BY_SIDE]
    bills = [cases.base for _, cases in leading]
    items = sorted(
        dict.fromkeys(item for bill in bills for item in bill.items),
        key=lambda item: [-bill.items.get(item, 0) for bill in bills],
    )
    axis = Axis("", [0, max((cost for bill in bills for cost in bill.items.values()), default=1)])
    rows = [
        cells(capital(item_name(item)), *(_item(item, *priced, axis) for priced in leading))
        for item in items
    ]
    totals = ("Total", *(amount(bill.total) for bill in bills))
    rows += [[Cell(text, style="strong") for text in totals], *_unit_rows(source, bills)]
    head = cells("Item", *(_heading(option, source) for option, _ in leading))
    rest = len(source.priced[SIDE_BY_SIDE:])
    caption = f"The first {SIDE_BY_SIDE} options; cost.xlsx has the other {rest:,}." if rest else ""
    table = Table(head, rows, caption=caption, numeric=range(1, len(head)), even=True)
    return Section(
        "Cost by item",
        f"{source.horizon} cost at forecast demand in {source.record.currency}, "
        f"{source.discounting}. An item that is not counted has no price in the inputs; a dash is "
        "one that the option does not incur.",
        tables=[table, _power(source)] if leading else [],
    )


def _power(source: ReportSource) -> Table:
    rows = [
        cells(
            option_cell(option, source.record),
            f"{number(power.power_w)} W",
            f"{number(power.idle_power_w)} W",
            Cell(power.basis, power.source),
        )
        for option, _ in source.priced[:SIDE_BY_SIDE]
        if (power := option.power)
    ]
    head = cells("Option", "Busy", "Idle", "Basis")
    return Table(head, rows, "Power of one node", numeric=(1, 2))


def _heading(option: Option, source: ReportSource) -> Cell:
    heading = option_cell(option, source.record)
    ruled_out = None if option.verdict == "pass" else VERDICTS[option.verdict]
    return Cell(heading.text, commas([heading.note, ruled_out]))


def _item(item: str, option: Option, cases: Cases, axis: Axis) -> Cell:
    if item not in cases.base.items:
        return Cell("not counted", style="absent") if item in option.not_counted else ABSENT
    cost = cases.base.items[item]
    bar = Bar(100 - axis.at(cost), 100, faint=option.verdict != "pass") if cost > 0 else None
    return Cell(amount(cost), bar=bar)


def _unit_rows(source: ReportSource, bills: list[CaseCost]) -> Iterator[list[Cell]]:
    rows = (
        *((label, costs, amount) for label, costs in source.kind.unit_columns(bills).items()),
        ("Node-hours", [bill.node_hours if bill.job_hours else None for bill in bills], number),
        ("Hours a job, year 1", [next(iter(bill.job_hours), None) for bill in bills], number),
        ("Utilisation", [bill.utilization for bill in bills], lambda share: percent(share, 2)),
        ("Energy, kWh", [bill.energy_kwh for bill in bills], number),
        ("Carbon, kg", [bill.carbon_kg for bill in bills], number),
    )
    unknown = Cell("not known", style="absent")
    for label, values, show in rows:
        if any(value is not None for value in values):
            yield cells(label, *(unknown if value is None else show(value) for value in values))


def by_case(source: ReportSource) -> Section:
    record, demand = source.record, source.workload.costs.demand_cases
    passing = any(option.verdict == "pass" for option, _ in source.priced)
    rows = [
        cells(
            option_cell(option, record),
            outcome_cell(option, record),
            *(_case(source, bill) for _, bill in cases),
            ABSENT if option.score is None else f"{option.score:.3f}",
            ABSENT if option.win_probability is None else chance(option.win_probability),
        )
        for option, cases in source.priced
    ]
    head = cells(
        "Option",
        "Result",
        Cell(f"Low demand, {record.currency}", f"{percent(demand.low)} of forecast"),
        Cell(f"Base, {record.currency}", "the forecast"),
        Cell(f"High demand, {record.currency}", f"{percent(demand.high)} of forecast"),
        Cell("Score", "the winner's is 1"),
        Cell("Wins in", "simulated outcomes"),
    )
    caption = (
        "Bold is the cheapest that passes in that case, and regret is what another costs above it. "
        "The score weighs cost with the workload's other criteria. "
        "The simulation draws demand, capacities and stated ranges at random."
    )
    return Section(
        "Cost by case",
        f"{source.horizon} cost in {record.currency}, with the nodes at peak in each year. "
        "What is bought or reserved on day one follows the forecast, and stands if demand turns "
        "out otherwise.",
        tables=[Table(head, rows, caption=caption * passing, numeric=range(2, 7))],
    )


def _case(source: ReportSource, bill: CaseCost) -> Cell:
    nodes = [f"{count:,}" for count in bill.nodes]
    fleet = " / ".join(nodes) if len(nodes) <= 3 else f"{nodes[0]} to {nodes[-1]}"
    note = f"{fleet} {source.kind.node_name}s" if any(bill.nodes) else "hosted"
    note = f"1 {source.kind.node_name}" if set(bill.nodes) == {1} else note
    note += f", regret {amount(bill.regret)}" if bill.regret else ""
    return Cell(amount(bill.total), note, "strong" if bill.regret == 0 else "")


def cash_flow(source: ReportSource) -> Section:
    options = [option for option, _ in source.priced]
    drawn = ([each for each in options if each.verdict == "pass"] or options)[:SIDE_BY_SIDE]
    paybacks = [_payback(each) for each in options if each.payback and each.verdict == "pass"]
    return Section(
        "Cash flow",
        "Money paid so far at forecast demand, not discounted. A jump is a lump sum.",
        plots=[_cumulative(drawn, source)] if drawn else [],
        notes=paybacks[:SIDE_BY_SIDE],
    )


def _cumulative(options: list[Option], source: ReportSource) -> Plot:
    series = [
        Series(
            str(option.id) + ("" if option.verdict == "pass" else f" ({VERDICTS[option.verdict]})"),
            "line",
            list(enumerate(accumulate(option.cash_flow, initial=0.0))),
            colour,
        )
        for colour, option in enumerate(options)
    ]
    years = source.workload.costs.years
    step = 6 if years <= 3 else 12 * -(-years // 8)
    x = Axis("month", list(range(0, years * 12 + step, step)))
    y = Axis.linear(source.record.currency, [paid for each in series for _, paid in each.points])
    return Plot(
        "Cumulative cash paid", x, y, series, caption="cost.xlsx has every option by month."
    )


def _payback(option: Option) -> str:
    assert option.payback
    month, rented = option.payback.month, option.payback.rented_offer
    when = "never overtakes renting" if month is None else f"overtakes renting in month {month}"
    within = f" within {len(option.cash_flow)} months" if month is None else ""
    return f"{option.id}: buying {when}{within}, against {option.candidate} on {rented}."
