"""A hosted API as an offer, and cost by the token."""

import json
import re

import pytest

from chiptrial.spec.workload.generation import GenerationResult
from support import ROOT
from support.decisions import decide, make_context, make_record, offer, one_candidate, options_of
from support.kinds import priced
from support.price_lists import invoke, saved
from support.reports import markdown_in, summary, written

PRICES = {"input_per_million_tokens": 0.2, "output_per_million_tokens": 0.6}
RENTED = offer("rented", rent={"hourly": 1})
DEMAND = {"daily_requests": 8_640_000, "peak_rps": 100}
MILLIONS = 8.64 * 365 * 3  # of requests


def hosted(**keys):
    return {"id": "api", "source": "test", "region": "eu", "api": PRICES | keys}


def generating(offers, input_tokens=1000, output_tokens=100, **keys):
    workload, prices, (result,) = one_candidate(offers, task="text-generation", **keys)
    counts = GenerationResult(
        input_tokens=input_tokens,
        output_tokens=output_tokens,
        asked_output_tokens=output_tokens,
        tokens_per_s_per_user=30,
        ttft_ms=100,
    )
    return workload, prices, [result.model_copy(update={"generation": counts})]


def test_the_documented_offer_costs_what_the_page_says():
    (option,) = options_of(*generating([hosted()]))
    base = option.cases.base
    assert base.items == pytest.approx({"api_input": 200 * MILLIONS, "api_output": 60 * MILLIONS})
    assert (option.payment, base.nodes, base.utilization) == ("api", [0] * 3, None)
    assert option.cases.low.total == pytest.approx(base.total / 2)
    page = " ".join((ROOT / "docs/reference/cost.md").read_text(encoding="utf-8").split())
    assert (
        f"costs {base.per_million_requests:.0f} per million requests, which is "
        f"{base.per_million_output_tokens:.2f} per million output tokens and "
        f"{base.per_million_total_tokens:.3f} per million total tokens"
    ) in page


def with_shares(case, **shares):
    workload, prices, (result,) = case
    counts = result.generation.model_copy(update=shares)
    return workload, prices, [result.model_copy(update={"generation": counts})]


PARTS = {
    "cached_input_per_million_tokens": 0.02,
    "cache_write_per_million_tokens": 0.25,
    "reasoning_per_million_tokens": 1,
}
SHARES = {"cached_input_share": 0.9, "cache_write_share": 0.04, "reasoning_share": 0.5}


@pytest.mark.parametrize("is_measured", [True, False])
def test_each_part_of_the_tokens_has_its_own_price(is_measured):
    stated = {"cached_input_share": 0.1} if is_measured else SHARES
    case = generating([hosted(**PARTS)], demand=DEMAND | stated)
    decision = decide(*with_shares(case, **(SHARES if is_measured else {})), make_context())
    by_hand = {"input": 12, "cached_input": 18, "cache_write": 10, "output": 30, "reasoning": 50}
    expected = {f"api_{name}": cost * MILLIONS for name, cost in by_hand.items()}
    assert decision.options[0].cases.base.items == pytest.approx(expected)
    (share,) = (each for each in decision.inputs if each.name.endswith(".cached_input_share"))
    assert (share.value, share.basis) == (0.9, "measured" if is_measured else "assumed")
    assert decision.warnings == []


@pytest.mark.parametrize(
    ("prices", "measured", "stated", "per_million", "warning"),
    [
        ({}, 0.9, 0, 260, "add api.cached_input_per_million_tokens"),
        ({"cached_input_per_million_tokens": 0}, 0.9, 0, 80, ""),
        ({"cached_input_per_million_tokens": 0.02}, 0.0, 0.9, 260, ""),
        ({"cached_input_per_million_tokens": 0.02}, None, 0, 260, "demand.cached_input_share"),
    ],
)
def test_cached_input_is_cheaper_only_with_both_a_price_and_a_share(
    prices, measured, stated, per_million, warning
):
    case = generating([hosted(**prices)], demand=DEMAND | {"cached_input_share": stated})
    decision = decide(*with_shares(case, cached_input_share=measured), make_context())
    assert decision.options[0].cases.base.per_million_requests == pytest.approx(per_million)
    assert [warning in each for each in decision.warnings] == [True] * bool(warning)


@pytest.mark.parametrize(
    ("deadline_hours", "window", "per_million"),
    [(24, {}, 5), (23, {}, 10), (6, {"batch_window_hours": 6}, 5)],
)
def test_a_batch_discount_needs_a_deadline_that_can_wait(deadline_hours, window, per_million):
    demand = {"input_tokens": 50, "deadline_hours": deadline_hours, "jobs_per_year": 10}
    api = hosted(output_per_million_tokens=None, batch_discount=0.5, **window)
    base = priced("batch", [api], demand=demand)["api"].cases.base
    assert base.per_million_items == pytest.approx(per_million)
    (online,) = options_of(*generating([hosted(batch_discount=0.5)]))
    assert online.cases.base.per_million_requests == pytest.approx(260)


def test_measured_tokens_replace_stated_ones_with_a_warning():
    demand = DEMAND | {"input_tokens": 1020, "output_tokens": 400}
    decision = decide(*generating([RENTED], demand=demand), make_context())
    base = decision.options[0].cases.base
    assert base.per_million_output_tokens == pytest.approx(base.per_million_requests / 100)
    assert [warning.split()[0] for warning in decision.warnings] == ["demand.output_tokens"]
    bases = {each.name: each.basis for each in decision.inputs if "_tokens" in each.name}
    assert bases == {f"candidates.c.{key}_tokens": "measured" for key in ("input", "output")}


def test_uncounted_input_tokens_give_no_total_and_no_price_for_an_api():
    decision = decide(*generating([RENTED, hosted()], input_tokens=None), make_context())
    rented, api = decision.options
    assert rented.cases.base.per_million_total_tokens is None
    assert (api.verdict, api.cases) == ("inconclusive", None)
    assert any("demand.input_tokens" in step for step in decision.to_settle)


def test_an_api_wins_below_the_demand_at_which_nodes_pay():
    decision = decide(*generating([RENTED, hosted(max_rps=1000)]), make_context())
    flip = next(flip for flip in decision.flips if flip.input == "demand.daily_requests")
    assert (decision.winner.offer, flip.new_winner.offer) == ("rented", "api")
    assert flip.flips_at == pytest.approx(2 * 24 / 260e-6, rel=1e-3)  # two nodes' day


@pytest.mark.parametrize(
    ("limit", "verdict"),
    [
        ({"max_rps": 150}, "pass"),
        ({"max_rps": 149}, "fail"),
        ({"max_tokens_per_minute": 9_900_000}, "pass"),
        ({"max_tokens_per_minute": 9_899_000}, "fail"),
    ],
)
def test_a_rate_limit_must_cover_the_high_case(limit, verdict):
    (option,) = options_of(*generating([hosted(**limit)]))
    assert [(gate.name, gate.verdict) for gate in option.gates] == [(*limit, verdict)]


def test_with_no_rate_limit_a_peak_beyond_the_measured_rate_is_a_doubt():
    assert decide(*generating([hosted()], capacity_rps=150), make_context()).status == "decided"
    (question,) = decide(*generating([hosted()], capacity_rps=149), make_context()).to_settle
    assert "api.max_rps" in question


def test_the_gates_on_nodes_leave_an_api_alone():
    availability = {"min": 0.9999, "node_failures_per_year": 50, "replacement_hours": 90}
    gates = {"min_memory_headroom": 0.5, "max_power_kw": 1, "availability": availability}
    gates |= {"failure": {"max_recovery_s": 9}}
    (option,) = options_of(*generating([hosted()], gates=gates, sizing={"spare_nodes": 0}))
    assert (option.verdict, option.gates) == ("pass", [])


def test_a_batch_job_can_go_to_an_api():
    demand = {"input_tokens": 50, "output_tokens": 0}
    api = hosted(output_per_million_tokens=None, per_million_requests=2)
    base = priced("batch", [api], demand=demand)["api"].cases.base
    assert (base.per_million_items, base.job_hours) == (pytest.approx(12), [])


@pytest.mark.slow
def test_the_report_names_both_costs_by_the_token(tmp_path):
    workload, prices, results = generating([hosted(), offer("dear", rent={"hourly": 100})])
    record = make_record(workload, prices, results)
    report = markdown_in(written((record, workload, prices), tmp_path))
    assert "Call the hosted API" in report.text
    assert report.row("Per million output tokens")[0].startswith("2.60")
    assert report.row("Per million total tokens")[0].startswith("0.236")
    assert re.search(r"c on api +[\d,]+ +2\.60 +0\.236 +wins", summary(record, tmp_path, 100))


WORKLOAD = """\
name: example
task: text-classification
model: {id: example/model}
dataset: {path: data.csv, input: text}
prices: prices.yaml
demand: {daily_requests: 8640000, peak_rps: 100, input_tokens: 20}
gates: {latency_ms: {p95: 400}}
candidates:
  - {name: c, target: endpoint, settings: {url: "http://127.0.0.1:1"}, offers: [api]}
"""
OFFER = "offers: [{id: api, source: s, region: r, api: {input_per_million_tokens: 1}}]"


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (("target: endpoint", "target: torch"), "hold for that service alone"),
        ((", input_tokens: 20", ""), "Add demand.input_tokens"),
        (("input_per_million_tokens", "max_rps"), "has no price"),
        (("tokens: 1}", "tokens: 1, power_w: 9}"), "has no nodes"),
        (("api: {", "rent: {hourly: 1}, api: {"), "exactly one"),
    ],
)
def test_a_bad_hosted_offer_is_explained_by_line(tmp_path, edit, message):
    saved(tmp_path, "prices.yaml", OFFER.replace(*edit))
    file = saved(tmp_path, "workload.yaml", WORKLOAD.replace(*edit))
    result = invoke("cost", file, "--capacity=c=5")
    assert result.exit_code == 2
    assert re.search(rf"\.yaml:\d+: .*{message}", result.stderr)


def test_the_cost_of_an_api_needs_no_capacity(tmp_path):
    saved(tmp_path, "prices.yaml", OFFER)
    result = json.loads(invoke("cost", saved(tmp_path, "workload.yaml", WORKLOAD), "--json").stdout)
    assert result["options"][0]["cases"]["base"]["total"] == pytest.approx(20 * MILLIONS)
    assert result["would_win"] == {"candidate": "c", "offer": "api"}
    assert not [each for each in result["inputs"] if "capacity" in each["name"]]
