import json

import pytest

from support.price_lists import (
    ec2_csv,
    ec2_row,
    imported,
    offers_in,
    plan_row,
    plans_csv,
    product,
    refusal,
    reservation,
    saved,
)

YEAR = 8760
G6 = "aws-g6.xlarge-eu-west-1"
WINDOWS = {"Operating System": "Windows", "operation": "RunInstances:0002"}


@pytest.fixture
def bulk(tmp_path):
    return lambda *rows: saved(tmp_path, "index.csv", ec2_csv(*rows))


def test_the_bulk_list_gives_its_own_date_and_the_instance_its_gpu(bulk):
    offer = offers_in(bulk(ec2_row("0.9")), "--as-of", "2020-01-01")[G6]
    assert (offer["as_of"], offer["rent"]) == ("2026-03-04", {"hourly": 0.9})
    assert (offer["accelerator"], offer["devices"], offer["cores"]) == ("L4", 1, 2)
    assert "as_of_guessed" not in offer


@pytest.mark.parametrize("order", [1, -1])
def test_upfront_fees_are_spread_over_the_term_and_the_cheapest_way_is_kept(bulk, order):
    rows = [
        ec2_row("0.9"),
        *reservation(1, "No Upfront", hourly=0.61),
        *reservation(1, "Partial Upfront", hourly=0.3, upfront=0.28 * YEAR),
        *reservation(3, "All Upfront", hourly=0, upfront=0.4 * 3 * YEAR),
        *reservation(3, "All Upfront", hourly=0, upfront=20_000, OfferingClass="convertible"),
    ]
    rent = offers_in(bulk(*rows[::order]))[G6]["rent"]
    assert rent.pop("commitments") == [
        {"months": 12, "hourly": 0.61},
        {"months": 12, "upfront": 2452.8, "hourly": 0.3},
        {"months": 36, "upfront": 10_512},
    ]
    assert rent == pytest.approx(
        {"hourly": 0.9, "reserved_1y_hourly": 0.58, "reserved_3y_hourly": 0.4}
    )


def test_a_savings_plan_is_split_by_its_payment_option(bulk, tmp_path):
    plans = plans_csv(
        plan_row(0.6),
        plan_row(0.55) | {"PurchaseOption": "Partial Upfront"},
        plan_row(0.5) | {"PurchaseOption": "All Upfront"},
    )
    index = bulk(ec2_row("0.9"), *reservation(1, "No Upfront", hourly=0.58))
    offer = offers_in(index, saved(tmp_path, "plans.csv", plans))[G6]
    assert offer["rent"]["reserved_1y_hourly"] == 0.5
    assert offer["rent"]["commitments"] == [
        {"months": 12, "hourly": 0.58},
        {"months": 12, "upfront": 2409, "hourly": 0.275},  # half of 0.55 x 8,760
        {"months": 12, "upfront": 4380},
    ]
    assert any("50% of the term taken as paid up front" in note for note in offer["notes"])


@pytest.mark.parametrize("order", [1, -1])
def test_a_way_to_pay_that_the_newer_list_drops_is_not_offered(bulk, tmp_path, order):
    old = ec2_csv(*reservation(1, "All Upfront", upfront=1000), published="2025-01-01")
    new = bulk(ec2_row("0.9"), *reservation(1, "No Upfront", hourly=0.6))
    rent = offers_in(*[saved(tmp_path, "old.csv", old), new][::order])[G6]["rent"]
    assert rent["commitments"] == [{"months": 12, "hourly": 0.6}]


def test_half_of_a_reservation_is_not_a_price(bulk):
    document = imported(bulk(ec2_row("0.9"), *reservation(1, "Partial Upfront", hourly=0.3)))
    assert document["offers"][0]["rent"] == {"hourly": 0.9}
    assert "lacks its upfront fee" in document["skipped"][0]["reason"]


def test_operating_systems_and_tenancies_never_mix(bulk):
    path = bulk(
        ec2_row("0.9"),
        ec2_row("1.2", **WINDOWS),
        ec2_row("1.0", Tenancy="Dedicated"),
        ec2_row("7.0", Tenancy="Host"),
        ec2_row("8.0", CapacityStatus="UnusedCapacityReservation"),
        *reservation(1, "No Upfront", hourly=0.8, **WINDOWS),
    )
    assert {name: o["rent"] for name, o in offers_in(path).items()} == {G6: {"hourly": 0.9}}
    assert {name: o["rent"] for name, o in offers_in(path, "--all-platforms").items()} == {
        G6: {"hourly": 0.9},
        f"{G6}-dedicated": {"hourly": 1.0},
        f"{G6}-windows": {
            "hourly": 1.2,
            "reserved_1y_hourly": 0.8,
            "commitments": [{"months": 12, "hourly": 0.8}],
        },
    }


def test_a_list_with_no_linux_price_says_what_it_gave_instead(bulk):
    document = imported(bulk(ec2_row("1.2", **WINDOWS)))
    assert [offer["id"] for offer in document["offers"]] == [f"{G6}-windows"]
    assert "No price is for plain Linux" in document["warnings"][0]


def test_a_savings_plan_joins_the_on_demand_price_of_its_own_platform(bulk, tmp_path):
    plans = plans_csv(
        plan_row(0.5, years=3),
        plan_row(0.1, years=3, operation="RunInstances:0002"),
        plan_row(0.2, years=3, usage="EU-DedicatedUsage:g6.xlarge"),
    )
    offer = offers_in(bulk(ec2_row("0.9")), saved(tmp_path, "plans.csv", plans))[G6]
    assert offer["rent"] == {
        "hourly": 0.9,
        "reserved_3y_hourly": 0.5,
        "commitments": [{"months": 36, "hourly": 0.5}],
    }
    assert offer["as_of"] == "2026-03-02"  # the older list's
    assert offer["source"] == "AWS Price List, index.csv; AWS Savings Plans, plans.csv"


def test_a_savings_plan_alone_is_not_passed_off_as_an_on_demand_price(tmp_path):
    (offer,) = imported(saved(tmp_path, "plans.csv", plans_csv(plan_row(0.5))))["offers"]
    assert offer["id"] == f"{G6}-committed"
    assert offer.get("basis", "assumed") == "assumed"
    assert "no on-demand price given" in offer["notes"][-1]


@pytest.mark.parametrize("order", [1, -1])
def test_the_newer_of_two_lists_wins(tmp_path, order):
    old = saved(tmp_path, "old.csv", ec2_csv(ec2_row("0.9"), published="2025-01-01"))
    new = saved(tmp_path, "new.csv", ec2_csv(ec2_row("0.7")))
    assert offers_in(*[old, new][::order])[G6]["rent"] == {"hourly": 0.7}


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(product()),
        json.dumps([product()]),
        json.dumps({"FormatVersion": "aws_v1", "PriceList": [json.dumps(product())]}),
    ],
    ids=["one product", "a list", "the API's answer"],
)
def test_get_products_in_each_wrapping(tmp_path, text):
    (offer,) = imported(saved(tmp_path, "products.json", text))["offers"]
    assert (offer["id"], offer["as_of"]) == ("aws-m7i.xlarge-us-west-2", "2026-02-05")
    assert offer["rent"].pop("commitments") == [{"months": 12, "upfront": 876}]
    assert offer["rent"] == pytest.approx({"hourly": 0.2, "reserved_1y_hourly": 0.1})


def test_the_bulk_json_is_pointed_to_the_csv(tmp_path):
    path = saved(tmp_path, "index.json", '{"formatVersion": "v1.0", "products": {}}')
    assert "index.csv" in refusal(path)


@pytest.mark.parametrize("term", ["Reserved.", "Ｒｅｓｅｒｖｅｄ", " RESERVED"])  # noqa: RUF001
def test_a_reserved_rate_never_passes_for_on_demand(bulk, term):
    (reserved,) = reservation(1, "No Upfront", hourly=0.6, Currency="usd.")
    offer = offers_in(bulk(ec2_row("0.9", Currency="ＵＳＤ"), reserved | {"TermType": term}))[G6]  # noqa: RUF001
    assert offer["rent"].pop("commitments") == [{"months": 12, "hourly": 0.6}]
    assert (offer["currency"], offer["rent"]) == ("USD", {"hourly": 0.9, "reserved_1y_hourly": 0.6})


@pytest.mark.parametrize("bad", [{"TermType": "Spot"}, {"Currency": "dollars"}, {"vCPU": "four"}])
def test_a_bad_row_is_named_and_the_others_are_given(bulk, bad):
    document = imported(bulk(ec2_row("0.9"), ec2_row("5", **bad)))
    assert [offer["rent"] for offer in document["offers"]] == [{"hourly": 0.9}]
    assert f"index.csv:8: {next(iter(bad))} " in document["warnings"][0]
