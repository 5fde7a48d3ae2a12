"""The short summary that ends a run."""

import textwrap
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from chiptrial.decision.explain.wording import listed
from chiptrial.printable import plain
from chiptrial.report import alarms
from chiptrial.report.names import metric_words
from chiptrial.report.source import (
    LIMITS,
    PER_REQUEST,
    KindReport,
    at_least,
    caution,
    counts_tokens,
    gates_changed,
    status_of,
)
from chiptrial.report.summary import OUTPRICED, outcome_cell
from chiptrial.report.text import VERDICTS, amount, number
from chiptrial.spec.record.results import CandidateResult
from chiptrial.spec.record.schema import Option, Record

_ROWS_SHOWN = 10
_WIDEST = 100
_HEADING_WIDTH = 14
_MOST_FIGURES = 5  # of a candidate, to fit 80 columns
_COLOURS = {"pass": "blue", "fail": "red", "inconclusive": "yellow", "not_measured": "dim"}


def print_summary(record: Record, path: Path, console: Console, *, report: KindReport) -> None:
    parts = [
        _candidates(record, report),
        _options(record, report) if record.options else None,
        _bullets("Not judged on every gate", _stops(record)),
        _bullets("What limits each capacity", _limits(record)),
        _verdict(record),
        _bullets(alarms.HEADING, alarms.alarms(record, report)),
        _bullets("What would settle it", record.to_settle),
        _bullets("Note", [caution(record), gates_changed(record), *record.warnings]),
    ]
    for part in filter(None, parts):
        console.print()
        _print_trimmed(part, console)
    console.print()
    # Unwrapped, so that a path can be copied or clicked.
    console.print(_text(f"Record: {path}"), soft_wrap=True)
    console.print(_text(f"Report: {path / 'report.html'}"), soft_wrap=True)


def _print_trimmed(table: Table, console: Console) -> None:
    """Rich pads each line with spaces, which wrap when the window is narrowed."""
    options = console.options.update_width(min(console.width, _WIDEST))
    if console.measure(table, options=options.update_width(999)).maximum > options.max_width:
        table.padding = 0  # rather than break a candidate's name
    for segments in console.render_lines(table, options, pad=False):
        line = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
        line.rstrip()
        console.print(line, soft_wrap=True)


def _text(text: str, style: str = "") -> Text:
    """Rich reads markup and emoji codes in a str, and none in a Text."""
    return Text(plain(text), style)


def _heading(text: str) -> Text:
    """A long one would take the room of the names."""
    return Text("\n").join(map(_text, textwrap.wrap(text, _HEADING_WIDTH, break_long_words=False)))


def _table(*headers: str, numeric: Iterable[int]) -> Table:
    columns = [Column(_heading(header), overflow="fold") for header in headers]
    for index in numeric:
        columns[index].justify, columns[index].no_wrap = "right", True
    return Table(
        *columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0)
    )


def _candidates(record: Record, kind: KindReport) -> Table:
    """A column that no candidate has a figure for is left out."""
    figures = [_figures(result, record, kind) for result in record.candidates]
    names = list(dict.fromkeys(name for each in figures for name in each))
    if len(names) < _MOST_FIGURES and any(map(_bottleneck, record.candidates)):
        names.append("Bottleneck")
        for result, found in zip(record.candidates, figures, strict=True):
            found["Bottleneck"] = _bottleneck(result) or "-"
    table = _table("Candidate", "Result", *names, numeric=range(2, 2 + len(names)))
    for result, found in zip(record.candidates, figures, strict=True):
        outcome = VERDICTS[result.verdict]
        if result.verdict == "not_measured" and result.evidence in ("compiled", "imported"):
            outcome = f"{result.evidence} only"
        outcome = OUTPRICED if result.outpriced else outcome
        shown = (_text(found.get(name, "-")) for name in names)
        table.add_row(_text(result.name), _text(outcome, _COLOURS[result.verdict]), *shown)
    return table


def _figures(result: CandidateResult, record: Record, kind: KindReport) -> dict[str, str]:
    """By heading."""
    figures = {}
    if quality := result.quality:
        style = ".4g" if quality.correct is None and quality.metric != "agreement" else ".1%"
        figures[metric_words(quality.metric, is_heading=True)] = format(quality.value, style)
    if result.capacity_rps:
        figures[kind.capacity_heading] = f"{at_least(result)}{number(result.capacity_rps)}/s"
    elif result.outpriced and result.outpriced.upper_rps:
        figures[kind.capacity_heading] = f"< {number(result.outpriced.upper_rps)}/s"
    return figures | dict(kind.columns(result, record))


def _bottleneck(result: CandidateResult) -> str:
    if result.capacity and result.capacity.is_floor:  # the model may take longest, and be no limit
        return str(result.capacity.limited_by)
    found = result.resources.bottleneck if result.resources else None
    return found.stage.removeprefix("step:") if found and found.stage != "unknown" else ""


def _options(record: Record, kind: KindReport) -> Table:
    years = max((len(each.cases.base.nodes) for each in record.options if each.cases), default=0)
    cost = f"{years}-year {record.currency}" if years else "Cost"
    shown = record.options[:_ROWS_SHOWN]
    costs = [kind.unit_costs(option.cases.base) if option.cases else {} for option in shown]
    units = _units(record, costs)
    table = _table("Option", cost, *units, "Result", numeric=range(1, 2 + len(units)))
    for option, found in zip(shown, costs, strict=True):
        table.add_row(
            _text(str(option.id)),
            amount(option.cases.base.total) if option.cases else "not priced",
            *(amount(found[unit]) if unit in found else "-" for unit in units),
            _text(_outcome(option, record), _COLOURS[option.verdict]),
            style="bold" if option.id == record.winner else "",
        )
    if rest := len(record.options[_ROWS_SHOWN:]):
        table.add_row(f"and {rest:,} more in the report")
    return table


def _units(record: Record, costs: list[dict[str, float]]) -> list[str]:
    """Tokens for generated text, else the kind's own unit. An online request's is in the report."""
    labels = list(dict.fromkeys(label for each in costs for label in each))
    if counts_tokens(record):
        return [label for label in labels if label.endswith("tokens")]
    return [label for label in labels[:1] if label not in PER_REQUEST.values()]


def _outcome(option: Option, record: Record) -> str:
    outcome = outcome_cell(option, record).text
    gates = [gate for c in record.candidates if c.name == option.candidate for gate in c.gates]
    names = dict.fromkeys(g.name for g in [*gates, *option.gates] if g.verdict == option.verdict)
    if names and option.verdict in ("fail", "inconclusive"):
        return f"{outcome}: {', '.join(names)}"
    return outcome


def _stops(record: Record) -> list[str]:
    """The reasons that no gate in the tables gives: a crash, a refusal, a missing device."""
    by_reason = defaultdict(list)
    for result in record.candidates:
        gated = result.verdict != "not_measured" and result.verdict in {
            gate.verdict for gate in result.gates
        }
        if result.verdict != "pass" and result.reason and not gated:
            by_reason[result.reason].append(result.name)
    return [f"{listed(names)}: {reason}" for reason, names in by_reason.items()]


def _limits(record: Record) -> list[str]:
    by_limit = defaultdict(list)
    for result in record.candidates:
        if (capacity := result.capacity) and capacity.limited_by:
            limit = LIMITS[capacity.limited_by] + ", so the figure is a floor" * capacity.is_floor
            is_explained = capacity.is_floor or capacity.limited_by == "unknown"
            by_limit[f"{limit}. {capacity.detail * is_explained}"].append(result.name)
    return [f"{listed(names)}: {limit}" for limit, names in by_limit.items()]


def _verdict(record: Record) -> Table:
    status = status_of(record)
    tie = " (a tie)" if record.tied_with else ""
    headline = f"Winner: {record.winner}{tie}. {status}." if record.winner else f"{status}."
    grid = Table.grid(Column(overflow="fold"))
    grid.add_row(_text(headline, "bold"))
    grid.add_row(_text(record.why))
    if record.proposal:
        grid.add_row(_text("It is not in force until someone runs `chiptrial approve` on it."))
    return grid


def _bullets(heading: str, lines: list[str]) -> Table | None:
    lines = list(filter(None, lines))
    if not lines:
        return None
    bullets = Table.grid(Column(), Column(overflow="fold"), padding=(0, 1))
    for line in lines[:_ROWS_SHOWN]:
        bullets.add_row("-", _text(line))
    if rest := len(lines[_ROWS_SHOWN:]):
        bullets.add_row("-", f"and {rest:,} more in the report")
    grid = Table.grid()
    grid.add_row(_text(heading, "bold"))
    grid.add_row(bullets)
    return grid
