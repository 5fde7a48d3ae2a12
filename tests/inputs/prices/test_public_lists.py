"""The vendors' real files, against figures read from their rows."""

import pytest

from chiptrial.spec.prices.book import bundled_offers
from support import shared
from support.price_lists import imported, offers_in


def offers_of(name, *args):
    return offers_in(shared(f"data/prices/{name}"), *args)


def test_get_products():
    offer = offers_of("aws_price_list/getproducts_m5_large_2021-02-05.json")[
        "aws-m5.large-us-east-1"
    ]
    commitments = offer["rent"].pop("commitments")
    assert [each["months"] for each in commitments] == [12] * 3 + [36] * 3
    assert commitments[2::3] == [{"months": 12, "upfront": 494}, {"months": 36, "upfront": 949}]
    assert offer["rent"] == pytest.approx(
        {"hourly": 0.096, "reserved_1y_hourly": 494 / 8760, "reserved_3y_hourly": 949 / 26_280}
    )


def test_the_bulk_list():
    offers = offers_of("aws_price_list/ec2_bulk_sample_2025-09-12.csv")
    offer = offers["aws-c6i.large-ap-northeast-1-windows-sql-web-dedicated"]
    assert (offer["as_of"], offer["rent"]["hourly"]) == ("2025-09-12", 0.2773)
    # The partly prepaid way is 0.10463 an hour and 2,750 down; paying it all is a little less.
    assert 0.95 < offer["rent"]["reserved_3y_hourly"] / (0.10463 + 2750 / 26_280) <= 1
    assert {"months": 36, "upfront": 2750, "hourly": 0.10463} in offer["rent"]["commitments"]


def test_savings_plans():
    offers = offers_of("aws_price_list/savings_plan_sample_2025-09-11.csv", "--all-platforms")
    rent = offers["aws-r7g.medium-ap-east-2-rhel-dedicated-committed"]["rent"]
    assert rent["reserved_3y_hourly"] == 0.0425
    # Partial Upfront: half of 0.0425 x 26,280 hours.
    assert rent["commitments"] == [{"months": 36, "upfront": 558.45, "hourly": 0.02125}]


def test_azure():
    offers = offers_of("azure_retail/azure_prices_items.json")
    assert offers["azure-a8m_v2-australiacentral"]["rent"] == {"hourly": 0.552}


# Priced from other lists, since these lack them or have a queued-start rate.
NOT_COMPARED = ("aws-g6e.xlarge", "aws-trn2", "gcp-a3-highgpu-8g")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cloud", "name", "region"),
    [
        ("gcp", "gcp_vms.csv", "us-central1"),
        ("lambda", "lambda_vms.csv", "us-east-1"),
        ("aws", "aws_vms_excerpt.csv", "us-east-1"),
    ],
)
def test_the_price_book_agrees_with_other_copies_of_the_catalogs(cloud, name, region):
    listed = offers_of(f"skypilot/{name}", "--region", region)
    booked = [o for o in bundled_offers().values() if not o.id.startswith(NOT_COMPARED)]
    booked = [offer for offer in booked if offer.id.startswith(cloud)]
    assert booked
    for offer in booked:
        found = listed[offer.id]
        if cloud != "lambda":  # it has raised its prices since this copy
            assert found["rent"]["hourly"] == pytest.approx(offer.rent.hourly), offer.id
        assert (found.get("cores"), found.get("accelerator"), found.get("devices", 1)) == (
            offer.cores,
            offer.accelerator,
            offer.devices,
        )


@pytest.mark.slow
def test_googles_queued_start_rates_and_its_a4():
    document = imported(shared("data/prices/skypilot/gcp_vms.csv"), "--region", "us-central1")
    offers = {offer["instance"]: offer for offer in document["offers"]}
    warned = [each.split()[2] for each in document["warnings"] if "queued-start" in each]
    assert warned == ["A100-80GB", "H100"]
    assumed = {name[:8] for name, offer in offers.items() if "basis" not in offer}
    assert assumed == {"a2-ultra", "a3-highg", "a3-edgeg"}
    assert offers["a4-highgpu-8g"]["rent"] == {"hourly": 90.216, "spot_hourly": 32.6064}
