"""cost.xlsx as LibreOffice calculates it, with none of the values that we stored in it."""

import json
import shutil
import subprocess

import openpyxl
import pytest
import yaml

from chiptrial.cli.examples import example_files
from chiptrial.decision.decide import what_if
from chiptrial.report.workbook import write_what_if
from chiptrial.spec.workload.cost_inputs import with_input
from support import decisions as d
from support.markets import contracts, market
from support.price_lists import invoke, saved
from support.reports import trial, written

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("localc"), reason="LibreOffice Calc is not on PATH"),
]


@pytest.fixture(scope="module")
def recalculated(tmp_path_factory):
    home = tmp_path_factory.mktemp("office")

    def calculate(*books):
        """Each is a path and the edits to its inputs. openpyxl drops a formula's stored value."""
        folder = tmp_path_factory.mktemp("books")
        for number, (path, edits) in enumerate(books):
            book = openpyxl.load_workbook(path)
            rows = {row[5].value: row for row in book["Inputs"].iter_rows()}
            for key, value in edits.items():
                assert rows[key][6].value == "follows"
                rows[key][2].value = value
            book.save(folder / f"{number}.xlsx")
        names = [f"{number}.xlsx" for number in range(len(books))]
        profile = f"-env:UserInstallation={home.as_uri()}"
        command = [
            "localc",
            profile,
            "--headless",
            "--convert-to",
            "xlsx",
            "--outdir",
            "out",
            *names,
        ]
        subprocess.run(command, cwd=folder, check=True, capture_output=True, timeout=300)
        return [openpyxl.load_workbook(folder / "out" / name, data_only=True) for name in names]

    return calculate


def rows_of(book, sheet):
    return list(book[sheet].values)[4:]


def totals_in(book):
    return {row[1]: pytest.approx(list(row[2:5]), abs=0.005) for row in rows_of(book, "Ranking")}


def totals_of(options):
    return {each["offer"]: [case["total"] for case in each["cases"].values()] for each in options}


def winner_in(book):
    return next((row[1] for row in rows_of(book, "Ranking") if row[-1] == "wins"), None)


def test_every_formula_gives_the_value_that_the_record_has(recalculated, tmp_path):
    inputs = [market(1), market(3), *map(contracts, range(2))]
    reports = [trial(), *((d.make_record(*each), *each[:2]) for each in inputs)]
    paths = [written(each, tmp_path / str(n)) / "cost.xlsx" for n, each in enumerate(reports)]
    for (record, *_), path, book in zip(
        reports, paths, recalculated(*((p, {}) for p in paths)), strict=True
    ):
        stored = openpyxl.load_workbook(path, data_only=True)
        for sheet in ("Ranking", "Items", "Years", "Cash flow", "Ledger"):
            ours, theirs = (
                [v or 0 for row in rows_of(b, sheet) for v in row] for b in (stored, book)
            )
            near = [v if isinstance(v, str) else pytest.approx(v, abs=1e-6) for v in ours]
            assert theirs == near, sheet
        priced = [each for each in record.options if each.cases]
        totals = [case.total for each in priced for _, case in each.cases]
        assert [row[4] for row in rows_of(book, "Items")] == pytest.approx(totals)
        assert [row[8] or None for row in rows_of(book, "Ranking")] == pytest.approx(
            [e.score for e in priced]
        )


def test_each_input_that_the_ledger_follows_moves_it_as_it_moves_the_cost(recalculated, tmp_path):
    """By so little that the same nodes are bought and committed."""
    books, expected = [], []
    for seed in range(4):
        workload, prices, results = contracts(seed)
        workload, prices = with_input(workload, prices, "costs.discount_rate", 0.07)  # ends ties
        ranking = d.rank_options(workload, prices, results, d.make_context())
        before, path = what_if(ranking, prices), tmp_path / f"{seed}.xlsx"
        write_what_if(before, ranking, prices, path)
        rows = rows_of(openpyxl.load_workbook(path), "Inputs")
        live = [
            row
            for row in rows
            if row[6] == "follows" and not row[5].endswith(("expire_month", "spares"))
        ]
        edits = {row[5]: row[2] * (1 + 1e-5) or 1e-6 for row in live}
        for key, value in edits.items():
            workload, prices = with_input(workload, prices, key, value)
        books.append((path, edits))
        expected.append(totals_of(e.model_dump() for e in d.options_of(workload, prices, results)))
        assert expected[-1] != totals_of(each.model_dump() for each in before.options)
    for book, totals in zip(recalculated(*books), expected, strict=True):
        assert totals_in(book) == totals


def test_an_edited_price_gives_the_totals_and_the_winner_of_the_cost_command(
    recalculated, tmp_path
):
    files = example_files("gpu-fleet")
    workload, prices = (yaml.safe_load(files[f"{name}.yaml"]) for name in ("workload", "prices"))
    workload["gates"]["max_capex"] = 600_000

    def cost(*flags):
        saved(tmp_path, "prices.yaml", yaml.safe_dump(prices))
        path = saved(tmp_path, "workload.yaml", yaml.safe_dump(workload))
        return json.loads(invoke("cost", path, "--capacity=h100=25", "--json", *flags).stdout)

    path, offers = tmp_path / "what-if.xlsx", {each["id"]: each for each in prices["offers"]}
    before = cost("--xlsx", path)
    offers["leased"]["own"]["lease"]["monthly"], workload["costs"]["discount_rate"] = 4000, 0.1
    edits = {"offers.leased.own.lease.monthly": 4000, "costs.discount_rate": 0.1}
    after = cost()
    edited, capped = recalculated((path, edits), (path, {"offers.mixed.own.setup": 40_001}))
    assert totals_in(edited) == totals_of(after["options"])
    assert (before["would_win"]["offer"], after["would_win"]["offer"]) == ("mixed", "leased")
    assert (winner_in(edited), winner_in(capped)) == ("leased", "rented")
