"""Sheets of typed cells, and the file that holds them."""

import datetime
import math
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import xlsxwriter

from chiptrial.printable import plain

HEAD_ROW = 4  # as a spreadsheet counts, below the title, the lead and the status
MONEY = "#,##0.00"
_LINE_POINTS = 16
_PAGE_WIDTH = 240  # characters that a landscape page holds legibly
WHOLE, SHARE, FINE = "#,##0", "0.0%", "#,##0.0000"


@dataclass(frozen=True)
class Formula:
    """It is stored with its value, which a preview shows without calculating."""

    text: str
    value: float | str


Value = str | float | Formula | None  # None leaves the cell empty


@dataclass(frozen=True)
class Column:
    title: str
    number_format: str = "General"
    width: int = 14
    wraps: bool = False


@dataclass(frozen=True)
class Sheet:
    name: str
    lead: str
    columns: Sequence[Column]
    rows: Sequence[Sequence[Value]]
    frozen_columns: int = 0


def write_sheets(
    path: Path,
    sheets: Iterable[Sheet],
    title: str,
    status: str,
    caution: str,
    at: datetime.datetime,
) -> None:
    with path.open("wb") as file, xlsxwriter.Workbook(file, {"in_memory": True}) as book:
        book.set_properties({"title": title, "created": at})
        for sheet in (each for each in sheets if each.rows):
            page = book.add_worksheet(sheet.name)
            heading = book.add_format({"bold": True, "font_size": 14})
            _put(page, 0, 0, f"{title}: {sheet.name}", heading)
            _put(page, 1, 0, f"{status}. {caution}", book.add_format({"bold": True}))
            _put(page, 2, 0, sheet.lead, None)
            _write_table(book, page, sheet)
            page.set_header(caution and f"&C{caution}")
            page.set_footer("&C&A, page &P of &N")


def _write_table(book: Any, page: Any, sheet: Sheet) -> None:
    head = {"bold": True, "bottom": 1, "text_wrap": True, "bg_color": "#EEF2F6"}
    for index, column in enumerate(sheet.columns):
        is_text = column.number_format == "General"
        side = {"align": "left" if is_text else "right", "indent": int(is_text and index > 0)}
        body = {"num_format": column.number_format, "text_wrap": column.wraps, "valign": "top"}
        style = book.add_format(body | side)
        page.set_column(index, index, column.width)
        _put(page, HEAD_ROW - 1, index, column.title, book.add_format(head | side))
        for row, values in enumerate(sheet.rows, start=HEAD_ROW):
            _put(page, row, index, values[index], style)
    for row, values in enumerate(sheet.rows, start=HEAD_ROW):
        page.set_row(row, _LINE_POINTS * _lines(sheet.columns, values))
    page.freeze_panes(HEAD_ROW, sheet.frozen_columns)
    page.repeat_rows(HEAD_ROW - 1)
    page.set_landscape()
    if sheet.frozen_columns:
        page.repeat_columns(0, sheet.frozen_columns - 1)
    page.fit_to_pages(math.ceil(sum(column.width for column in sheet.columns) / _PAGE_WIDTH), 0)


def _lines(columns: Sequence[Column], values: Sequence[Value]) -> int:
    """Not every spreadsheet program fits a row to its wrapped text."""
    wrapped = (
        len(textwrap.wrap(str(value), column.width))
        for column, value in zip(columns, values, strict=True)
        if column.wraps
    )
    return max([1, *wrapped])


def _put(page: Any, row: int, column: int, value: Value, style: Any) -> None:
    if isinstance(value, Formula):
        page.write_formula(row, column, value.text, style, value.value)
    elif isinstance(value, str):
        # write() would make formulas and links of text, and even write_string() takes one that
        # starts with <r> for its own XML.
        text = plain(value)
        page.write_string(row, column, f" {text}" if text.startswith("<r>") else text, style)
    elif value is not None:
        page.write_number(row, column, value, style)
