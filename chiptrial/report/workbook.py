"""cost.xlsx: the model of cost, between the sheets that say what was decided."""

import datetime
from pathlib import Path

from chiptrial.decision.decide import WhatIf
from chiptrial.decision.ranking.scoring import Ranking
from chiptrial.report.cost_model import INPUT_COLUMNS, OPTION_COLUMNS, CostModel, described
from chiptrial.report.names import item_name
from chiptrial.report.source import ReportSource, caution
from chiptrial.report.spreadsheet import (
    FINE,
    MONEY,
    SHARE,
    WHOLE,
    Column,
    Sheet,
    Value,
    write_sheets,
)
from chiptrial.report.summary import FirstScreen, outcome_cell
from chiptrial.report.text import commas, new_winner
from chiptrial.spec.prices.schema import Prices
from chiptrial.spec.record.schema import Option


def write_workbook(
    source: ReportSource, summary: FirstScreen, ranking: Ranking, path: Path
) -> None:
    record = source.record
    outcomes = [(option, outcome_cell(option, record).text) for option, _ in source.priced]
    model = CostModel(ranking, source.prices, outcomes, record.inputs)
    sheets = [_summary(source, summary), _options(source), *model.sheets()]
    sheets += [_sensitivity(source), _prices(source)]
    at = record.context.created_at
    write_sheets(path, sheets, record.workload, summary.status, caution(record), at)


def write_what_if(result: WhatIf, ranking: Ranking, prices: Prices, path: Path) -> None:
    outcomes = [(each, "would win" * (each.id == result.would_win)) for each in result.options]
    sheets = CostModel(ranking, prices, outcomes, result.inputs).sheets()
    status = "A what-if: capacities are as stated, and nothing was measured"
    at = datetime.datetime.combine(ranking.today, datetime.time())
    write_sheets(path, sheets, ranking.workload.name, status, "", at)


def _named(source: ReportSource, option: Option) -> list[Value]:
    return [option.candidate, option.offer, outcome_cell(option, source.record).text]


def _summary(source: ReportSource, summary: FirstScreen) -> Sheet:
    record = source.record
    rows = [
        ["Result", f"{summary.headline}. {summary.fleet}"],
        ["Why", record.why],
        *[["Earlier decision", summary.lineage]] * bool(summary.lineage),
        *([figure.label, f"{figure.value} {figure.note}"] for figure in summary.figures),
        *([heading, line] for heading, lines in summary.lists.items() for line in lines),
        ["Record", record.id],
    ]
    lead = "This sheet and Options are as decided. Edit a value under Inputs, and Ranking follows."
    return Sheet(
        "Summary", lead, [Column("Topic", width=26), Column("Finding", width=110, wraps=True)], rows
    )


def _options(source: ReportSource) -> Sheet:
    units = list(source.kind.unit_columns(cases.base for _, cases in source.priced))
    columns = [
        *OPTION_COLUMNS,
        Column("Payment", width=9),
        *(Column(f"{case} demand", MONEY) for case in ("Low", "Base", "High")),
        *(Column(label, FINE) for label in units),
        Column("Utilisation", SHARE),
        Column("Energy, kWh", WHOLE),
        Column("Carbon, kg", WHOLE),
        Column("Power is"),
        Column("Regret at low demand", MONEY),
        Column("Regret at high demand", MONEY),
        Column("Score", "0.000", 8),
        Column("Wins in simulation", SHARE),
        Column("Why", width=60, wraps=True),
    ]
    rows = []
    for each in source.record.options:
        costs: list[Value] = [*["not priced"] * 3, *[None] * (len(units) + 3)]
        if each.cases:
            base = each.cases.base
            costs = [case.total for _, case in each.cases]
            costs += map(source.kind.unit_costs(base).get, units)
            costs += [base.utilization, base.energy_kwh, base.carbon_kg]
        power = each.power.basis if each.power else None
        regrets = [each.cases.low.regret, each.cases.high.regret] if each.cases else [None, None]
        outcome: list[Value] = [power, *regrets, each.score, each.win_probability, each.reason]
        rows.append([*_named(source, each), each.payment, *costs, *outcome])
    lead = (
        f"{source.horizon} cost in {source.record.currency}, {source.discounting}. "
        "An empty cell was not measured or does not apply; it is not zero."
    )
    return Sheet("Options", lead, columns, rows, frozen_columns=2)


def _sensitivity(source: ReportSource) -> Sheet:
    own = [Column("Now", FINE, 20), Column("Flips at", FINE, 20), Column("Then wins", width=34)]
    rows = []
    for flip in source.record.flips:
        figures: list[Value] = [flip.current, flip.flips_at, new_winner(flip, "no option")]
        rows.append([*described(flip.input, source.prices), *figures, flip.input])
    lead = "The nearest value of each input, the others fixed, at which the winner changes."
    return Sheet("Sensitivity", lead, [*INPUT_COLUMNS, *own, Column("Key", width=44)], rows)


def _prices(source: ReportSource) -> Sheet:
    columns = [*OPTION_COLUMNS, Column("Source", width=34, wraps=True)]
    columns += map(Column, ("As of", "Basis", "Stale", "Currency", "Exchange rate"))
    columns += [Column("Not counted", width=70, wraps=True)]
    rows = [
        [
            *_named(source, option),
            option.price.source,
            str(option.price.as_of or "undated"),
            option.price.basis,
            "yes" if option.price.stale else "no",
            option.price.currency,
            option.price.exchange_rate,
            commas(map(item_name, option.not_counted)),
        ]
        for option in source.record.options
    ]
    return Sheet("Prices", "Where each price comes from, and what has none.", columns, rows)
