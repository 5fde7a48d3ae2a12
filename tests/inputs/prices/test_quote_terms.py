import openpyxl
import pytest

from chiptrial.spec.workload.reading import read_prices
from support.price_lists import imported, offers_in, refusal, saved


@pytest.fixture
def sheet(tmp_path):
    """Rows of one offer, `a`, which has eight devices."""

    def save(columns, *rows):
        lines = [f"id,region,date,gpu,gpus,{columns}"]
        lines += [f"a,eu,2026-11-20,Example,8,{row}" for row in rows]
        return saved(tmp_path, "quotes.csv", "\n".join(lines))

    return save


@pytest.mark.parametrize(
    ("columns", "cells", "commitment"),
    [
        ("hourly,term_months", "2,36", {"hourly": 2}),
        ("hourly,Term (years)", "2,3", {"hourly": 2}),
        ("hourly,Duration in months", "2,36", {"hourly": 2}),
        ("hourly,Commitment,Pricing model", "2,3-year,Reserved", {"hourly": 2}),
        ("monthly,Contract length", "1460,3 years", {"hourly": 2}),
        ("hourly,Upfront fee,term", "2,$9000,36 mo", {"upfront": 9000, "hourly": 2}),
        ("hourly,upfront,term,Payment option", "0,9000,3yr,All Upfront", {"upfront": 9000}),
        ("Prepayment,years", "9000,3", {"upfront": 9000}),
        ("Hourly per GPU,upfront,months", "2,9000,36", {"upfront": 9000, "hourly": 16}),
        ("hourly,Upfront per GPU,months", "2,1000,36", {"upfront": 8000, "hourly": 2}),
    ],
)
def test_a_price_for_a_term_is_a_commitment_alone(sheet, columns, cells, commitment):
    offer = offers_in(sheet(columns, cells))["a"]
    assert offer["rent"] == {"commitments": [{"months": 36, **commitment}]}
    assert "priced_per" not in offer


@pytest.mark.parametrize("order", [1, -1])
def test_the_rows_of_one_offer_are_joined_and_written(sheet, tmp_path, order):
    rows = ["24,On-demand,", "19,1 year,", "7,3 years,180000"]
    path, out = sheet("hourly,term,upfront", *rows[::order]), tmp_path / "prices.yaml"
    assert imported(path, "--out", out)["warnings"] == []
    assert imported(path, "--out", out)["written"]["unchanged"] == ["a"]
    rent = read_prices(out).offers[0].rent
    terms = [(each.months, each.upfront, each.hourly) for each in rent.commitments]
    assert (rent.hourly, terms[::order]) == (24, [(12, 0, 19), (36, 180_000, 7)])


def test_joined_rows_keep_their_own_unit_and_discount(sheet):
    rows = ["2,,10%,", "2,12,25%,", "1,36,,9000"]
    offer = offers_in(sheet("Hourly per GPU,months,discount,upfront", *rows))["a"]
    assert "priced_per" not in offer
    assert offer["rent"] == {
        "hourly": 14.4,  # 8 x 2 x 0.9
        "commitments": [{"months": 12, "hourly": 12}, {"months": 36, "upfront": 9000, "hourly": 8}],
    }


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("1,12,,", "the same term and upfront fee"),
        ("1,36,5000,", "with another credits"),
        ("1,36,,EUR", "with another currency"),
    ],
)
def test_a_row_that_does_not_fit_its_offer_is_named_and_left_out(sheet, row, message):
    document = imported(sheet("hourly,months,credits,currency", "2,12,,", row))
    assert document["offers"][0]["rent"] == {"commitments": [{"months": 12, "hourly": 2}]}
    assert message in document["warnings"][0]


@pytest.mark.parametrize(
    ("columns", "cells"),
    [
        ("Lease payment,Lease term,Buy-out", "800,3 years,1600"),
        ("monthly,lease_months,buyout", "800,36,1600"),
        ("monthly,term,buyout", "800,3 years,1600"),
        ("Lease payment per GPU,lease_years,buyout", "100,3,1600"),
        ("lease_monthly,months,buyout,priced_per", "100,36,200,device"),
    ],
)
def test_a_lease(sheet, columns, cells):
    offer = offers_in(sheet(columns, cells))["a"]
    assert offer["own"] == {"lease": {"monthly": 800, "months": 36, "buyout": 1600}}
    assert "priced_per" not in offer


def test_leases_without_ids_are_told_apart_by_their_terms(tmp_path):
    path = saved(tmp_path, "quotes.csv", "vendor,cores,lease payment,months\nV,8,90,24\nV,8,70,36")
    assert list(offers_in(path)) == [f"v-8-cores-on-prem-leased-{n}m" for n in (24, 36)]


@pytest.mark.parametrize(
    ("heading", "cell"), [("discount", "12%"), ("discount", "0.12"), ("Discount (%)", "12")]
)
def test_a_discount_is_taken_off_with_a_warning(sheet, heading, cell):
    document = imported(sheet(f"hourly,{heading}", f"2,{cell}"))
    assert document["offers"][0]["rent"] == {"hourly": 2, "discount": 0.12}
    assert "takes hourly from 2 to 1.76" in document["warnings"][0]


@pytest.mark.parametrize(("included", "purchase"), [("yes", 9000), ("no", 7650)])
def test_a_sheet_may_say_whether_its_price_has_the_discount(sheet, included, purchase):
    document = imported(sheet("purchase,discount,Discount included?", f"9000,15%,{included}"))
    assert (document["offers"][0]["own"], document["warnings"]) == ({"purchase": purchase}, [])


def test_a_workbook_holds_a_percentage_as_a_share(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["id", "region", "cores", "hourly", "Discount %"])
    book.active.append(["a", "eu", 4, 2, 0.125])
    book.active["E2"].number_format = "0.0%"
    book.save(tmp_path / "quotes.xlsx")
    assert offers_in(tmp_path / "quotes.xlsx")["a"]["rent"] == {"hourly": 2, "discount": 0.125}


def test_other_keys_go_by_their_own_names(sheet):
    path = sheet("hourly,credits,credits_expire_month,price_change_per_year", "2,5000,12,-15%")
    assert offers_in(path)["a"]["rent"] == {
        "hourly": 2,
        "credits": {"amount": 5000, "expire_month": 12},
        "price_change_per_year": -0.15,
    }
    own = {"purchase": 9000, "power_w": 900, "colocation_per_kw_month": 150, "pue": 1.3}
    own |= {"electricity_per_kwh": 0.12, "useful_life_years": 5, "burst_to": "cloud"}
    assert offers_in(sheet(",".join(own), ",".join(map(str, own.values()))))["a"]["own"] == own


def test_an_upfront_fee_beside_an_unread_rate_is_warned_of(sheet):
    warnings = imported(sheet("Rate,upfront,months", "2,9000,12"))["warnings"]
    assert "upfront pays for the whole term" in warnings[1]


def test_a_term_on_a_purchase_is_said_to_be_unread(sheet):
    document = imported(sheet("purchase,term", "9000,3 years"))
    assert document["offers"][0]["own"] == {"purchase": 9000}
    assert "term '3 years' is not read" in document["warnings"][0]


@pytest.mark.parametrize(
    ("columns", "cells", "message"),
    [
        ("hourly,term", "2,3", "Write it as 36 months or 3 years"),
        ("hourly,term", "2,TBD", "not settled"),
        ("hourly,term_months", "2,1.5", "whole number of months"),
        ("hourly,months,years", "2,12,3", "terms of 12 and 36 months"),
        ("hourly,upfront", "2,9000", "has no term"),
        ("hourly,upfront,months", "TBD,9000,12", "not settled"),
        ("hourly,upfront,months", "2,9.000,12", "Write 9000 or 9.0000"),
        ("hourly,upfront,months", "2,50%,12", "is a percentage"),
        ("hourly,Upfront %,months", "2,50,12", "is a percentage"),
        ("hourly,Upfront (EUR),months", "£2,900,12", "EUR and GBP"),
        ("hourly,upfront,months,unit", "2,900,12,per GPU", "for the node or for a device"),
        ("On demand,months", "2,12", "which price the row's term is for"),
        ("hourly,reserved_1y_hourly,months", "2,1,12", "which price the row's term is for"),
        ("hourly,Committed rate,months", "2,1,12", "which price the row's term is for"),
        ("hourly,months,Tier", "2,12,Spot", "no on-demand price"),
        ("hourly,months,Payment", "2,12,Partial Upfront", "Give that sum"),
        ("hourly,upfront,months,Payment", "1,8760,12,All Upfront", "nothing to pay later"),
        ("monthly,months,Type", "800,36,Lease", "may make this a lease"),
        ("lease payment", "800", "the lease has no term"),
        ("lease payment,months,billing", "800,36,quarterly", "is not a month"),
        ("lease payment,months,upfront", "800,36,900", "does not apply to a leased node"),
        ("lease payment,months,purchase", "800,36,9000", "Give each its own row"),
        ("lease payment,months,support_per_year", "800,36,8%", "needs a purchase price"),
        ("hourly,lease_months", "2,36", "no monthly payment"),
        ("purchase,upfront", "9000,900", "does not apply to a bought node"),
        ("purchase,credits", "9000,900", "does not apply to a bought node"),
        ("hourly,discount", "2,12", "could be read two ways"),
        ("hourly,Discount %", "2,0.5", "could be read two ways"),
        ("hourly,discount", "2,$0.12", "is a sum of money"),
        ("hourly,discount", "2,100%", "between 0% and 100%"),
        ("hourly,discount,upfront,months", "2,10%,900,12", "each of this row's payments"),
        ("hourly,credits,Credits expire", "2,900,2027-06-30", "may limit the credits"),
    ],
)
def test_a_doubtful_term_is_refused_by_row(sheet, columns, cells, message):
    problem = refusal(sheet(columns, cells))
    assert "quotes.csv:2: " in problem
    assert message in problem
