"""What `chiptrial cost` and `chiptrial diff` print."""

import textwrap
from typing import Any

from chiptrial.decision.decide import WhatIf
from chiptrial.decision.explain.diff import Difference, InputChange, Standing
from chiptrial.decision.explain.wording import figure
from chiptrial.printable import plain
from chiptrial.report.plans import fleet_plan
from chiptrial.report.source import KindReport
from chiptrial.report.text import counted, new_winner
from chiptrial.spec.prices.schema import Prices
from chiptrial.spec.record.pool import Pool
from chiptrial.spec.record.schema import Cases, Flip, Option
from chiptrial.spec.workload.costs import Costs

_FLIPS_SHOWN = 8
_ITEMISED = 4


def cost_text(result: WhatIf, costs: Costs, prices: Prices, kind: KindReport) -> str:
    priced = [(option, option.cases) for option in result.options if option.cases]
    heading = f"{_horizon(costs, result.currency)} Capacities are as stated: nothing was measured."
    sections = [
        [heading],
        _aligned(_totals(priced, kind)),
        _aligned(_items(priced[:_ITEMISED], kind)),
        [*_verdicts(result), *_plan(result, prices, kind)],
        _regrets(priced),
        _flips(result.flips),
        [f"{each.candidate}: {each.detail}" for each in result.break_even],
        _omissions(result),
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines)


def pool_text(pool: Pool, costs: Costs) -> str:
    rows = [["Offer", "Low", "Base", "High", "Nodes", "Apart", "Nodes apart"]]
    for each in pool.options:
        totals = (f"{total:,.2f}" for total in (each.low, each.base, each.high))
        nodes, apart = (", ".join(map(str, n)) for n in (each.nodes, each.separate_nodes))
        rows.append([each.offer, *totals, nodes, f"{each.separate_total:,.2f}", apart])
    failures = [f"{each.offer} fails {gate}." for each in pool.options for gate in each.failures]
    sections = [[_horizon(costs, pool.currency)], _aligned(rows), failures]
    if best := next((each for each in pool.options if each.offer == pool.best_offer), None):
        assert pool.saving is not None
        change = (
            f"saves {pool.saving:,.2f} on" if pool.saving >= 0 else f"adds {-pool.saving:,.2f} to"
        )
        apart = f"the best separate fleets, which cost {pool.separate_total:,.2f}"
        shares = [["Workload", "Candidate", "Capacity", "Share", "Pays", "Alone"]]
        for s in best.shares:
            figures = f"{s.share:.1%}", f"{s.total:,.2f}", f"{s.separate_total:,.2f}"
            shares.append([s.workload, s.candidate, s.capacity_basis, *figures])
        sections += [[f"One fleet on {best.offer} {change} {apart}."], _aligned(shares)]
    return "\n\n".join("\n".join(lines) for lines in (*sections, pool.warnings) if lines)


def _horizon(costs: Costs, currency: str) -> str:
    return (
        f"Cost over {counted(costs.years, 'year')} in {currency}{', after tax' * bool(costs.tax)}."
    )


def _plan(result: WhatIf, prices: Prices, kind: KindReport) -> list[str]:
    winner = next((each for each in result.options if each.id == result.would_win), None)
    if not (winner and winner.cases) or winner.payment == "api":
        return []
    offer = next(each for each in prices.offers if each.id == winner.offer)
    return textwrap.wrap(fleet_plan(offer, winner.cases.base, prices, kind.node_name), 100)


def _regrets(priced: list[tuple[Option, Cases]]) -> list[str]:
    rows = [
        [str(option.id), *(f"{case.regret:,.2f}" for _, case in cases)]
        for option, cases in priced[:_FLIPS_SHOWN]
        if cases.base.regret is not None
    ]
    return _aligned([["Regret, above the cheapest", "Low", "Base", "High"], *rows]) * (
        len(rows) > 1
    )


def _totals(priced: list[tuple[Option, Cases]], kind: KindReport) -> list[list[str]]:
    unit = next(iter(kind.unit_costs(priced[0][1].base)), "") if priced else ""
    heading = "Per million" if unit == "Per million requests" else unit
    rows = [["Option", "Low", "Base", "High", "Nodes", "Reserved", heading]]
    for option, cases in priced:
        reserved = cases.base.reserved_nodes
        rows.append(
            [
                str(option.id),
                *(f"{case.total:,.2f}" for case in (cases.low, cases.base, cases.high)),
                ", ".join(map(str, cases.base.nodes)),
                ", ".join(map(str, reserved if len(set(reserved)) > 1 else reserved[:1])),
                f"{kind.unit_costs(cases.base)[unit]:,.4f}",
            ]
        )
    return rows


def _items(priced: list[tuple[Option, Cases]], kind: KindReport) -> list[list[str]]:
    bills = [cases.base.items for _, cases in priced]
    rows = [
        ["Base case", *(option.candidate for option, _ in priced)],
        ["", *(option.offer for option, _ in priced)],
    ]
    for name in dict.fromkeys(name for items in bills for name in items):
        rows.append([name, *(f"{items[name]:,.2f}" if name in items else "-" for items in bills)])
    bases = [cases.base for _, cases in priced]
    rows.append(["utilisation", *(_shown(base.utilization, ".0%") for base in bases)])
    if any(base.job_hours for base in bases):
        hours = (base.job_hours[0] if base.job_hours else None for base in bases)
        rows.append(["node-hours", *(_shown(base.node_hours, ",.0f") for base in bases)])
        rows.append(["hours a job, year 1", *(_shown(each, ",.2f") for each in hours)])
    for label, costs in list(kind.unit_columns(bases).items())[1:]:
        rows.append([label.lower(), *(_shown(cost, ",.4f") for cost in costs)])
    return rows


def _shown(value: float | None, style: str) -> str:
    return "-" if value is None else format(value, style)


def _aligned(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows
    ]


def _verdicts(result: WhatIf) -> list[str]:
    lines = [f"{result.would_win or 'No option'} would win if these capacities held."]
    for option in result.options:
        for gate in option.gates:
            if gate.verdict != "pass":
                outcome = "fails" if gate.verdict == "fail" else "cannot be judged on"
                lines.append(f"{option.id} {outcome} {gate.name}: {gate.detail}.")
        if option.payback and option.payback.month:
            rival, month = option.payback.rented_offer, option.payback.month
            lines.append(f"{option.id} overtakes {rival} in month {month}.")
    return lines


def _flips(flips: list[Flip]) -> list[str]:
    lines = [
        f"  {flip.input} from {figure(flip.current)} to {figure(flip.flips_at)}: {new_winner(flip)}"
        for flip in flips[:_FLIPS_SHOWN]
    ]
    if len(flips) > _FLIPS_SHOWN:
        lines.append(f"  and {len(flips) - _FLIPS_SHOWN} more, which --json lists")
    return ["What would change that:", *lines] if lines else []


def _omissions(result: WhatIf) -> list[str]:
    omitted = ", ".join(result.costs_not_counted)
    return [*textwrap.wrap(f"Not counted: {omitted}." if omitted else "", 100), *result.warnings]


def diff_text(difference: Difference) -> str:
    before, after = difference.before, difference.after
    lines = [
        f"{before.id} ({before.status}) -> {after.id} ({after.status})",
        plain(difference.why),
        "",
    ]
    if not difference.changes:
        lines.append("They rest on the same workload, prices and evidence.")
    lines += map(_change, _worth_a_line(difference.changes))
    if difference.options:
        lines += ["", "Options, with their base-case cost:"]
    for option in difference.options:
        was = _standing(option.before, before.currency)
        now = _standing(option.after, after.currency)
        lines.append(f"  {option.candidate} on {option.offer}: {was} -> {now}")
    return "\n".join(lines)


def _worth_a_line(changes: list[InputChange]) -> list[InputChange]:
    """Decisive ones first. Each gate of a candidate just measured would repeat its verdict."""
    shown = [
        each
        for each in changes
        if not (".gates." in each.input and (each.before, each.after) == ("not_measured", "pass"))
    ]
    return sorted(shown, key=lambda change: not change.decisive)


def _change(change: InputChange) -> str:
    mark = "  (decisive)" if change.decisive else ""
    name, values = plain(change.input), (change.before, change.after)
    if any(isinstance(value, dict) for value in values):
        how = "added" if change.before is None else "removed" if change.after is None else "changed"
        return f"  {name}: {how}{mark}"
    digits = 4 if change.kind == "evidence" else 10  # a measurement's last digits are noise
    before, after = (plain(_value(value, digits)) for value in values)
    return f"  {name}: {before} -> {after}{mark}"


def _value(value: Any, digits: int) -> str:
    if isinstance(value, list):
        return f"[{', '.join(_value(each, digits) for each in value)}]"
    if type(value) in (int, float):
        return f"{value:,.0f}" if abs(value) >= 10**digits else f"{value:,.{digits}g}"
    return "not set" if value is None else str(value)


def _standing(standing: Standing | None, currency: str) -> str:
    if standing is None:
        return "absent"
    cost = "" if standing.total is None else f", {standing.total:,.2f} {currency}"
    return standing.verdict + cost
