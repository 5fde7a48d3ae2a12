"""Whether the reports of a record of format 1, whose id leaves them out, say what it decided."""

import html
import logging
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from chiptrial.report.spreadsheet import HEAD_ROW
from chiptrial.report.summary import OPTIONS_SHOWN, headline, outcome_cell
from chiptrial.report.text import amount
from chiptrial.spec.record.schema import Record

log = logging.getLogger(__name__)


def misstatements(folder: Path, record: Record) -> Iterator[str]:
    for name, check in (
        ("report.html", _page),
        ("decision.md", _markdown),
        ("cost.xlsx", _workbook),
    ):
        try:
            lacking = list(check(folder / name, record))
        except Exception:  # an edited workbook can break its reader in any way
            log.debug("%s cannot be read", name, exc_info=True)
            yield f"{name} cannot be read as a report"
        else:
            yield from (f"{name} does not give the record's {what}" for what in lacking)


def _page(path: Path, record: Record) -> Iterator[str]:
    page = path.read_text(encoding="utf-8")
    headings = [html.unescape(each) for each in re.findall(r"<h1>([^<]*)</h1>", page)]
    if headings != [headline(record)]:
        yield f"outcome ({headline(record)})"
    text = html.unescape(re.sub(r"<[^<>]*>", "", page.partition("</header>")[0]))
    yield from _lacking(text, _totals(record) | _options(record))


def _markdown(path: Path, record: Record) -> Iterator[str]:
    heading, _, text = path.read_text(encoding="utf-8").partition("\n")
    if _bare(heading) != _bare(record.workload + headline(record)):
        yield f"outcome ({headline(record)})"
    yield from _lacking(text.partition("<details>")[0], _totals(record) | _options(record))


def _workbook(path: Path, record: Record) -> Iterator[str]:
    import openpyxl

    with path.open("rb") as file:
        book = openpyxl.load_workbook(file, read_only=True)
        sheets = {
            name: list(book[name].iter_rows(min_row=HEAD_ROW + 1, values_only=True))
            for name in {"Summary", "Options"} & set(book.sheetnames)
        }
    if not str(sheets["Summary"][0][1]).startswith(f"{headline(record)}."):
        yield f"outcome ({headline(record)})"
    yield from _lacking("".join(f"{row[0]}{row[1]}" for row in sheets["Summary"]), _totals(record))
    rows = {row[:2]: row for row in sheets.get("Options", [])}
    for option in record.options:
        row = rows.get((option.candidate, option.offer), (None,) * 7)
        totals = [case.total for _, case in option.cases or ()]
        if row[2] != outcome_cell(option, record).text or not all(map(_agree, row[4:], totals)):
            yield f"result and totals for {option.id}"


def _agree(cell: Any, total: float) -> bool:
    return isinstance(cell, int | float) and math.isclose(cell, total)


def _totals(record: Record) -> dict[str, str]:
    """Each claim, with the words in which every report makes it."""
    claims = {"reason": record.why}
    if cases := next((each.cases for each in record.options if each.id == record.winner), None):
        low, base, high = (amount(case.total) for _, case in cases)
        claims[f"total ({base} {record.currency})"] = f"year cost {base} {record.currency}"
        claims[f"range ({low} to {high})"] = f"Range {low} to {high} at"
    return claims


def _options(record: Record) -> dict[str, str]:
    claims = {}
    for option in record.options[:OPTIONS_SHOWN]:
        totals = [amount(case.total) for _, case in option.cases or ()]
        cost = "{1} {0} to {2}".format(*totals) if totals else "not priced"
        outcome = outcome_cell(option, record).text
        claims[f"result and totals for {option.id}"] = f"{option.id} {outcome} {cost}"
    return claims


def _lacking(text: str, claims: dict[str, str]) -> list[str]:
    bare = _bare(text)
    return [what for what, words in claims.items() if _bare(words) not in bare]


def _bare(text: str) -> str:
    """Without the spaces and marks in which a page, Markdown and a cell differ."""
    return re.sub(r"[^A-Za-z0-9.,]", "", text)
