"""The files that show a record to people.

report.html is one file, with no script and nothing to fetch. decision.md is the same without its
charts, for a pull request.
"""

import functools
import re
from collections.abc import Iterator
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from chiptrial.decision.ranking.scoring import rank_options
from chiptrial.decision.ranking.sizing import KindSizing
from chiptrial.printable import plain
from chiptrial.report import alarms
from chiptrial.report.blocks import Cell, Section, Table
from chiptrial.report.sections import assumptions, costs, disclosures, gates, resources
from chiptrial.report.source import KindReport, ReportSource, caution
from chiptrial.report.summary import FirstScreen, first_screen
from chiptrial.report.workbook import write_workbook
from chiptrial.spec.prices.schema import Prices
from chiptrial.spec.record.schema import Record
from chiptrial.spec.workload.schema import Workload

_AFTER_MEASUREMENTS = (
    resources.capacity_limits,
    gates.quality,
    resources.bottlenecks,
    resources.resources,
    costs.all_options,
    costs.by_item,
    costs.by_case,
    costs.cash_flow,
    assumptions.sensitivity,
    disclosures.imported,
    disclosures.disclosures,
    assumptions.assumptions,
    assumptions.trial_cost,
    assumptions.reproduction,
)
_ROWS_SHOWN = 40
_LONGEST = 64_000  # GitHub refuses a comment of over 65,536 characters
# GitHub finds links, mentions, references and emoji after it has read the escapes, but not in code.
_LIVE = re.compile(r"://|www\.|@|#\d|GH-\d|:[\w+-]+:", re.IGNORECASE)
_MARKUP = re.compile(r"[\\`*\[\]<>|~&#$]|(?<![^\W_])_|_(?![^\W_])")
_BLOCK_START = re.compile(r"^(\d*)((?<!\d)[-+=]|(?<=\d)[.)](?!\S))")


def write_reports(
    record: Record,
    workload: Workload,
    prices: Prices,
    folder: Path,
    *,
    report: KindReport,
    sizing: KindSizing,
) -> None:
    """Write decision.md, report.html and cost.xlsx. The same arguments give the same bytes."""
    source = ReportSource.of(record, workload, prices, report)
    summary, rest = first_screen(source), (build(source) for build in _AFTER_MEASUREMENTS)
    every = [gates.gates(source), *report.sections(source), *rest]
    sections = [section for section in every if not section.is_empty]
    page = render("report.html", record, summary.headline, summary=summary, sections=sections)
    (folder / "decision.md").write_bytes(_markdown(record, summary, sections).encode())
    (folder / "report.html").write_bytes(page.encode())
    ranking = rank_options(workload, prices, record.candidates, record.context, sizing=sizing)
    write_workbook(source, summary, ranking, folder / "cost.xlsx")


def render(template: str, record: Record, title: str, **values: object) -> str:
    page = _environment().get_template(template)
    return page.render(record=record, title=title, caution=caution(record), **values)


def first_screen_markdown(source: ReportSource) -> str:
    return "\n\n".join(_opening(source.record, first_screen(source)))


@functools.cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("chiptrial.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        finalize=lambda value: plain(value) if type(value) is str else value,  # Markup is ours
    )
    environment.globals["flip"] = lambda at: round(100 - at, 2)  # SVG counts y downwards
    environment.globals["alarming"] = alarms.HEADING
    return environment


def _markdown(record: Record, summary: FirstScreen, sections: list[Section]) -> str:
    blocks = list(_opening(record, summary))
    left_out = []
    for section in sections:
        body = list(_section_blocks(section))
        if sum(len(block) + 2 for block in [*blocks, *body]) > _LONGEST:
            left_out.append(section.title)
        elif body:
            blocks += [f"<details><summary>{section.title}</summary>", *body, "</details>"]
    also = f" Left out here for length: {', '.join(left_out)}." if left_out else ""
    blocks.append(f"report.html has the charts, and cost.xlsx every option's costs.{also}")
    return "\n\n".join(blocks) + "\n"


def escape(text: str) -> str:
    """Markdown that shows as this text, on one line."""
    escaped = re.sub(r"[^\s|`]+|[|`]", lambda found: _word(found[0]), plain(text))
    return _BLOCK_START.sub(r"\1\\\2", escaped)


def _word(word: str) -> str:
    return f"`{word}`" if _LIVE.search(word) else _MARKUP.sub(r"\\\g<0>", word)


def _opening(record: Record, summary: FirstScreen) -> Iterator[str]:
    yield f"# {escape(f'{record.workload}: {summary.headline}')}"
    if warning := caution(record):
        yield f"> **{warning}**"
    yield f"**{summary.status}.** {escape(f'{summary.fleet} {record.why}')}"
    yield escape(f"Made on {record.context.created_at:%Y-%m-%d %H:%M} UTC. {summary.lineage}")
    if summary.figures:
        lines = (
            f"{escape(f.label)}: **{escape(f.value)}** {escape(f.note)}" for f in summary.figures
        )
        yield "\n".join(f"- {line}" for line in lines)
    yield from _table(summary.options, heading="##")
    for heading, items in summary.lists.items():
        yield f"## {heading}"
        yield _bullets(items)


def _section_blocks(section: Section) -> Iterator[str]:
    tables = [table for table in section.tables if table.rows]
    if section.lead and (tables or section.notes or section.commands):
        yield escape(section.lead)
    if section.commands:
        yield "\n".join(f"    {plain(line)}" for line in section.commands)
    for table in tables:
        yield from _table(table, heading="###")
    if section.notes:
        yield _bullets(section.notes)


def _bullets(lines: list[str]) -> str:
    rest = len(lines[_ROWS_SHOWN:])
    shown = [*lines[:_ROWS_SHOWN], *[f"And {rest:,} more in report.html."] * bool(rest)]
    return "\n".join(f"- {escape(line)}" for line in shown)


def _table(table: Table, heading: str) -> Iterator[str]:
    if table.title:
        yield f"{heading} {escape(table.title)}"
    rule = "".join("--:|" if index in table.numeric else "---|" for index in range(len(table.head)))
    yield "\n".join([_row(table.head), f"|{rule}", *map(_row, table.rows[:_ROWS_SHOWN])])
    if rest := len(table.rows[_ROWS_SHOWN:]):
        yield f"And {rest:,} more in report.html."
    if table.caption:
        yield escape(table.caption)


def _row(row: list[Cell]) -> str:
    return f"| {' | '.join(map(_cell, row))} |"


def _cell(cell: Cell) -> str:
    text = escape(cell.text)
    if text and cell.style in ("strong", "fail"):
        text = f"**{text}**"
    return f"{text} ({escape(cell.note)})" if cell.note else text
