"""`chiptrial cost` on files, beginning with the example that the manual works through."""

import json
import re

import pytest

from chiptrial.spec.prices.book import bundled_offers
from chiptrial.spec.prices.plausibility import doubts
from support import ROOT, cli, shared
from support.price_lists import invoke, saved

# Low, base and high totals, nodes reserved, and the cost per million requests.
WORKED = {
    "owned": (118_874.61, 151_387.58, 206_448.51, 0, 0.6864),
    "reserved": (123_852.07, 166_373.52, 227_817.70, 6, 0.7543),
    "on-demand": (109_030.49, 195_642.73, 262_926.91, 0, 0.8870),
}
WORKLOAD = """\
name: example
task: text-classification
model: {id: example/model}
dataset: {path: data.csv, input: text}
prices: prices.yaml
demand: {daily_requests: 8640000, peak_rps: 100}
gates: {latency_ms: {p95: 400}}
candidates:
  - {name: gpu, target: tensorrt, device: cuda, offers: [gcp-g2-standard-4-us-central1]}
"""
MINE = """\
as_of: 2026-05-01
offers:
  - id: gcp-g2-standard-4-us-central1
    source: our contract
    region: us-central1
    accelerator: L4
    rent: {hourly: 0.5}
"""
NODE_HOURS = 4 * 8760 * 3


@pytest.fixture
def cost(tmp_path):
    def run(*args, workload=WORKLOAD, prices="offers: []"):
        saved(tmp_path, "prices.yaml", prices)
        return invoke("cost", saved(tmp_path, "workload.yaml", workload), *args)

    return run


def assert_is_the_worked_example(document):
    assert [option["offer"] for option in document["options"]] == list(WORKED)
    for option in document["options"]:
        cases, (*totals, reserved, per_million) = option["cases"], WORKED[option["offer"]]
        assert [round(cases[case]["total"], 2) for case in ("low", "base", "high")] == totals
        assert cases["base"]["nodes"] == [13, 16, 20]
        assert cases["base"]["reserved_nodes"] == [reserved] * 3
        assert round(cases["base"]["per_million_requests"], 4) == per_million


@pytest.mark.slow
def test_the_reference_case_runs_as_it_is():
    done = cli("cost", shared("cases/rent-or-buy/workload.yaml"), "--capacity=trt-l4=500", "--json")
    assert done.returncode == 0, done.stderr
    assert_is_the_worked_example(json.loads(done.stdout))


def test_the_documented_example_prints_what_the_page_shows(cost):
    page = (ROOT / "docs/reference/cost.md").read_text(encoding="utf-8")
    workload, prices = re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)[:2]
    files = {"workload": workload, "prices": prices}
    document = json.loads(cost("--capacity", "l4=500", "--json", **files).stdout)
    assert_is_the_worked_example(document)
    assert {option["verdict"] for option in document["options"]} == {"not_measured"}
    shown = re.search(r"```text\n(.*?)```", page, re.DOTALL)[1]
    assert shown in cost("--capacity", "l4=500", **files).stdout


def test_a_bundled_offer_is_used_by_name_and_keeps_its_own_date(cost):
    result = cost("--capacity", "gpu=50", "--json", prices="as_of: 2026-12-01\noffers: []")
    (option,) = json.loads(result.stdout)["options"]
    assert option["cases"]["base"]["total"] == pytest.approx(0.70683 * NODE_HOURS)
    assert option["price"]["source"].startswith("SkyPilot catalog")
    assert option["price"]["as_of"] == "2026-05-20"


def test_a_bundled_offer_does_not_borrow_the_files_date(cost):
    workload = WORKLOAD.replace("gcp-g2-standard-4-us-central1", "aws-g6.xlarge-us-east-1")
    result = cost("--capacity", "gpu=50", "--json", workload=workload, prices=MINE)
    price = json.loads(result.stdout)["options"][0]["price"]
    assert (price["as_of"], price["stale"]) == ("2026-01-19", True)


def test_the_users_price_beats_the_bundled_one_and_its_source_is_recorded(cost):
    (option,) = json.loads(cost("--capacity", "gpu=50", "--json", prices=MINE).stdout)["options"]
    assert option["cases"]["base"]["total"] == pytest.approx(0.5 * NODE_HOURS)
    assert option["price"]["source"] == "our contract"


def test_a_doubtful_price_that_a_candidate_names_is_warned_of(cost):
    unused = "  - {id: unused, source: s, region: r, accelerator: L4, rent: {hourly: 9000}}\n"
    result = cost("--capacity", "gpu=50", "--json", prices=MINE.replace("0.5", "500") + unused)
    (doubt,) = [each for each in json.loads(result.stdout)["warnings"] if "Check the offer" in each]
    assert "gcp-g2-standard-4-us-central1: one L4 comes to 500 USD an hour" in doubt


def test_each_price_in_the_book_is_dated_and_says_what_rate_it_is():
    offers = bundled_offers()
    assert all(o.as_of and re.search("(on-demand|Blocks) rate", o.source) for o in offers.values())
    assert doubts(list(offers.values())) == {}
    assert offers["gcp-a3-highgpu-8g-us-central1"].rent.hourly == pytest.approx(88, rel=0.01)
    nodes = {(offer.accelerator, offer.devices) for offer in offers.values()}
    assert nodes >= {("MI300X", 8), ("Trainium2", 16), ("L40S", 1)}


def test_the_book_covers_each_kind_of_node():
    listed = invoke("prices", "book").stdout
    assert all(kind in listed for kind in ("cores", "H100", "TPU", "Inferentia2", "Trainium"))
    offers = json.loads(invoke("prices", "book", "--json").stdout)["offers"]
    assert [(o["id"], o["currency"]) for o in offers] == [(id, "USD") for id in bundled_offers()]


@pytest.mark.parametrize(
    ("capacities", "message"),
    [
        ([], "--capacity is missing"),
        (["50"], "NAME=RPS"),
        (["gpus=50"], "Did you mean gpu?"),
        (["gpu=50", "gpu=60"], "already has a capacity"),
        *(([f"gpu={rate}"], "above zero") for rate in ("0", "-1", "nan", "inf", "fast")),
    ],
)
def test_a_bad_capacity_is_explained(cost, capacities, message):
    result = cost(*(f"--capacity={each}" for each in capacities))
    assert result.exit_code == 2
    assert message in result.stderr


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"prices": MINE.replace("0.5", "-0.5")}, "prices.yaml:7: offers[0].rent.hourly"),
        ({"prices": MINE.replace("0.5", "0")}, "prices.yaml:7: offers[0].rent.hourly"),
        ({"prices": MINE + MINE.split("offers:\n")[1]}, "prices.yaml:8: offers[1].id repeats"),
        ({"prices": "currency: EUR\noffers: []"}, "Add exchange_rates: {USD:"),
        ({"workload": WORKLOAD + "ranges: {costs.pu: [1, 2]}"}, "Did you mean costs.pue?"),
        ({"workload": WORKLOAD + "ranges: {costs.pue: [1.5, 2]}"}, "around its value, 1.4"),
        ({"workload": WORKLOAD + "ranges: {costs.pue: [0.5, 2]}"}, "reaches 0.5"),
        ({"workload": WORKLOAD + "ranges: {costs.years: [1, 5]}"}, "cannot have a range"),
        ({"workload": WORKLOAD.replace("rps: 100", "rps: 99")}, "below its daily average"),
        ({"workload": WORKLOAD.replace("400}", "400}, division: closed")}, "needs one"),
    ],
)
def test_a_bad_file_is_explained_by_line(cost, files, message):
    result = cost("--capacity", "gpu=50", **files)
    assert result.exit_code == 2
    assert re.search(r"\.yaml:\d+: ", result.stderr)
    assert message in result.stderr
