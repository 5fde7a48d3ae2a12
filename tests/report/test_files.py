"""The Markdown, the workbook and the terminal, and what all four outputs must share."""

import re
from pathlib import Path

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from chiptrial.printable import plain
from chiptrial.report.blocks import Axis
from chiptrial.report.files import escape
from chiptrial.report.text import number
from support import decisions as d
from support.markets import market
from support.reports import (
    AWKWARD_TEXT,
    Document,
    changed,
    crowded_trial,
    markdown_in,
    page_in,
    summary,
    trial,
    troubled_trial,
    written,
)

FILES = ("report.html", "decision.md", "cost.xlsx")


@pytest.fixture(scope="module")
def reported():
    return trial(profile="smoke")


@pytest.fixture(scope="module")
def folder(reported, tmp_path_factory):
    return written(reported, tmp_path_factory.mktemp("report"))


def workbook_in(folder, **keys):
    return openpyxl.load_workbook(folder / "cost.xlsx", **keys)


def test_the_same_record_gives_the_same_bytes(reported, folder, tmp_path):
    written(reported, tmp_path)
    assert [
        name for name in FILES if (tmp_path / name).read_bytes() != (folder / name).read_bytes()
    ] == []


def test_a_smoke_run_says_so_everywhere(reported, folder):
    sheets = [sheet["A2"].value for sheet in workbook_in(folder)]
    texts = [page_in(folder).text, markdown_in(folder).text, summary(reported[0], folder), *sheets]
    assert all("Smoke profile" in text for text in texts)


def test_the_markdown_has_the_pages_tables(folder):
    def bare(rows):
        return [[re.sub("[()]", "", cell) for cell in row] for row in rows]

    inputs = next(
        i for i, row in enumerate(page_in(folder).rows) if row[-2:] == ["Basis", "Source"]
    )
    assert bare(markdown_in(folder).rows[:inputs]) == bare(page_in(folder).rows[:inputs])


def test_an_option_with_no_price_is_not_zero_in_the_workbook(folder):
    row = next(row for row in workbook_in(folder)["Options"].values if row[0] == "trt-l4")
    assert row[4:8] == ("not priced", "not priced", "not priced", None)


@pytest.mark.parametrize("width", [60, 200])
def test_the_summary_fits_the_terminal_and_names_the_winner_and_the_report(reported, width):
    record = reported[0]
    text = summary(record, Path("decisions/x"), width)
    assert max(map(len, text.splitlines())) <= min(width, 100)
    assert f"Winner: {record.winner}" in text
    assert f"{record.options[0].cases.base.total:,.0f}" in text
    assert text.endswith("Report: decisions/x/report.html\n")


def test_a_crowded_table_closes_up_before_it_breaks_a_name():
    record = trial("decided")[0]
    quality = changed(record.candidates[0].quality, metric="ndcg@10")
    result = changed(record.candidates[0], name="a-runtime-of-many-many-letters", quality=quality)
    record = changed(record, candidates=[result], options=[])
    roomy, row = (summary(record, Path("x"), 100).splitlines()[at] for at in (1, 3))
    assert "NDCG@10" in roomy
    assert summary(record, Path("x"), len(row) - 2).splitlines()[3].split() == row.split()


@pytest.mark.slow
@pytest.mark.parametrize("text", AWKWARD_TEXT)
def test_users_text_stays_text(tmp_path, text):
    harmless, reported = written(troubled_trial("note"), tmp_path / "plain"), troubled_trial(text)
    folder = written(reported, tmp_path / "awkward")
    for read in (page_in, markdown_in):
        assert plain(text) in read(folder).text
        tags = [[tag for tag, _ in read(f).tags if tag != "code"] for f in (folder, harmless)]
        assert tags[0] == tags[1]
    book = workbook_in(folder)
    ours, everywhere = (
        [cell for sheet in each for row in sheet.iter_rows() for cell in row]
        for each in (workbook_in(harmless), book)
    )
    formulas = [[c.value for c in cells if c.data_type == "f"] for cells in (ours, everywhere)]
    assert (formulas[1], any(cell.hyperlink for cell in everywhere)) == (formulas[0], False)
    source = book["Prices"]["D5"]
    assert source.value.strip() == plain(text)
    printed = summary(reported[0], folder, width=100)
    assert plain(text) in " ".join(printed.split())


@given(st.text("\\`*_[]()<>|~&#$!-+=.:;@/ a1", min_size=1, max_size=14).filter(str.strip))
def test_escaped_markdown_shows_as_it_was_written(text):
    in_list = Document.of_markdown(f"- {escape(text)}")
    assert in_list.text == plain(text)
    assert {tag for tag, _ in in_list.tags} <= {"ul", "li", "code"}
    in_table = Document.of_markdown(f"| a | b |\n|---|---|\n| {escape(text)} | c |")
    assert in_table.rows[1] == [plain(text), "c"]


@pytest.mark.slow
def test_two_hundred_options_fit_a_pull_request_and_none_is_lost(tmp_path):
    folder = written(crowded_trial(), tmp_path)
    assert len((folder / "decision.md").read_text(encoding="utf-8")) < 65_536
    assert workbook_in(folder)["Options"].max_row == 4 + 200
    assert len({row[0] for row in page_in(folder).rows if " on offer-" in row[0]}) == 200


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_any_mix_of_costs_is_reported(tmp_path, seed):
    workload, prices, results = market(seed)
    record = d.make_record(workload, prices, results)
    page = page_in(written((record, workload, prices), tmp_path))
    start = next(index for index, row in enumerate(page.rows) if row[0] == "Item") + 1
    end = next(index for index, row in enumerate(page.rows) if row[0] == "Total")
    figures = (re.sub(r"[^\d.-]", "", row[1].replace("−", "-")) for row in page.rows[start:end])
    shown = [float(figure) for figure in figures if figure]
    assert sum(shown) == pytest.approx(record.options[0].cases.base.total, abs=len(shown))


@given(st.lists(st.floats(1e-6, 1e12), min_size=1, max_size=4))
def test_an_axis_covers_its_values_and_a_figure_keeps_three_digits(values):
    for axis in (Axis.linear("", values), Axis.log("", values)):
        assert axis.ticks[0] <= min(values) * (1 + 1e-9)
        assert axis.ticks[-1] >= max(values) * (1 - 1e-9)
    assert float(number(values[0]).replace(",", "")) == pytest.approx(values[0], rel=0.005)
