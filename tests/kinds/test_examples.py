"""The worked examples of batch, edge and training, against arithmetic done apart from the model."""

import json
import math
import re

import pytest

from chiptrial.ml_tasks import read_workload
from support import ROOT
from support.kinds import documented
from support.price_lists import invoke, saved

BATCH = ("reference/kinds.md", "The cost of a batch job")
EDGE = ("reference/kinds.md", "The cost of an edge fleet")
TRAINING = ("reference/kinds.md", "The cost of training")


@pytest.fixture
def cost(tmp_path):
    def run(example, *more, flags=None, edit=("", "")):
        workload, prices, stated, _ = documented(*example)
        saved(tmp_path, "prices.yaml", prices)
        file = saved(tmp_path, "workload.yaml", workload.replace(*edit))
        return invoke("cost", file, *(stated if flags is None else flags), *more)

    return run


def base_cases(result):
    assert result.exit_code == 0, result.stderr
    return {each["offer"]: each["cases"]["base"] for each in json.loads(result.stdout)["options"]}


def slowdown(per_hour, saved_h, restart_h):
    return math.expm1(per_hour * saved_h) / (per_hour * saved_h) * math.exp(per_hour * restart_h)


@pytest.mark.parametrize("example", [BATCH, EDGE, TRAINING])
def test_each_prints_what_its_page_shows(cost, example):
    assert documented(*example)[3] in cost(example).stdout


def test_batch(cost):
    found, hours = base_cases(cost(BATCH, "--json")), (40 + 9 * 0.1) * 1095
    lost = slowdown(4 / 24, 0.5, 0.1) - 1
    kwh = (10 * 8760 * 3 * 110 + 40 * 1095 * 150) / 1000
    assert {name: case["items"] for name, case in found.items()} == {
        "on-demand": pytest.approx({"on_demand": hours * 0.8}),
        "off-peak": pytest.approx({"on_demand": hours * 0.4, "off_peak": hours * 0.2}),
        "spot": pytest.approx({"spot": hours * 0.3, "interruptions": hours * 0.3 * lost}),
        "owned": pytest.approx(
            {"purchase": 36_000, "electricity": kwh * 0.15, "cooling": kwh * 0.06}
        ),
    }
    rented = found["on-demand"]
    assert (rented["nodes"], found["owned"]["nodes"]) == ([9] * 3, [10] * 3)
    assert rented["per_million_items"] == pytest.approx(40.9 * 0.8 / 36)
    assert rented["per_job"] == pytest.approx(40.9 * 0.8)
    assert rented["job_hours"] == pytest.approx([0.1 + 40 / 9] * 3)


def test_edge(cost):
    result = cost(EDGE, "--json")
    found = base_cases(result)["fanless"]
    items = {"purchase": 100_000, "replacements": 12_000, "electricity": 11_563.20}
    assert found["items"] == pytest.approx(items)
    assert found["per_device"] == pytest.approx(123_563.20 / 500)
    assert found["per_device_year"] == pytest.approx(123_563.20 / 1500)
    assert json.loads(result.stdout)["would_win"]["offer"] == "fanless"


def test_training(cost):
    found = base_cases(cost(TRAINING, "--json"))
    assert found["on-demand"]["per_run"] == pytest.approx(25.20)
    assert found["on-demand"]["node_hours"] == pytest.approx(12_600)
    assert found["on-demand"]["per_million_requests"] is None
    assert found["spot"]["per_run"] == pytest.approx(12.60 * slowdown(0.25, 0.25, 0.1))
    kwh = (2 * 8760 * 3 * 200 + 12_000 * 700) / 1000
    assert found["owned"]["total"] == pytest.approx(60_000 + kwh * 1.4 * 0.15)


@pytest.mark.parametrize(
    ("example", "edit", "message"),
    [
        (BATCH, ("deadline_hours", "dedline_hours"), "Did you mean deadline_hours?"),
        (
            BATCH,
            ("items_per_job", "daily_requests"),
            ":9: demand.daily_requests is for kind",
        ),
        (
            BATCH,
            ("kind: batch\n", ""),
            "is for kind: batch, and this workload is online",
        ),
        (BATCH, ("deadline_hours: 6", "deadline_hours: 25"), "would overlap"),
        (BATCH, ("minutes: 6", "minutes: 360"), "leaves no time"),
        (BATCH, ("share: 0.5", "share: 2"), ":13: demand.off_peak_share cannot be 2"),
        (BATCH, ("sizing:", "gates: {latency_ms: {p95: 9}}\nsizing:"), "is for kind: online"),
        (BATCH, ("sizing:", "gates: {edge: {}}\nsizing:"), "gates.edge is for kind: edge"),
        (EDGE, ("devices: 500, ", ""), "demand.devices is missing"),
        (EDGE, ("costs:", "search: {threads: [1]}\ncosts:"), "search is for online and batch"),
        (EDGE, ("costs:", "ranges: {costs.pue: [1, 2]}\ncosts:"), "not an input"),
    ],
)
def test_a_bad_workload_is_explained_by_line(cost, example, edit, message):
    result = cost(example, edit=edit)
    assert result.exit_code == 2
    assert re.search(r"workload\.yaml:\d+: ", result.stderr)
    assert message in result.stderr


def test_a_misspelt_kind_is_the_only_complaint(cost):
    (line,) = cost(BATCH, edit=("kind: batch", "kind: bach")).stderr.strip().splitlines()
    assert "Did you mean batch?" in line


@pytest.mark.parametrize(
    ("example", "flags", "message"),
    [
        (TRAINING, ["--capacity=h100=3"], "Use --time-to-target"),
        (TRAINING, [], "--time-to-target is missing"),
        (TRAINING, ["--time-to-target=h100=60", "--nodes=h100=1.5"], "a whole number"),
        (BATCH, ["--time-to-target=l4=60"], "is for training"),
    ],
)
def test_a_flag_of_another_kind_is_explained(cost, example, flags, message):
    result = cost(example, flags=flags)
    assert result.exit_code == 2
    assert message in result.stderr


@pytest.mark.parametrize("kind", ["batch", "edge"])
def test_the_shipped_example_is_valid_and_has_its_data(kind):
    spec = read_workload(ROOT / "workloads" / kind / "workload.yaml")
    assert spec.workload.kind == kind
    assert spec.locate(spec.workload.dataset.path).is_file()
