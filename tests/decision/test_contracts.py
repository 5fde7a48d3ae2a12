"""The contracts in docs/reference/cost.md, example by example, and what a contract may not say."""

import json
import re
import shutil

import pytest
import yaml

from chiptrial.cli.examples import example_files
from support import ROOT
from support import decisions as d
from support.manual import RECORD, scratch_project
from support.price_lists import invoke, saved

PAGE = (ROOT / "docs/reference/cost.md").read_text(encoding="utf-8")
EXAMPLES = re.findall(
    r"^\| `((?:rent|own): .+?)` \| (?:`(.+?)` )?\| ([\d,.]+) \| (.+) \|$", PAGE, re.M
)
ONE_NODE = {
    "name": "example",
    "task": "text-classification",
    "model": {"id": "example/model"},
    "dataset": {"path": "data.csv", "input": "text"},
    "prices": "prices.yaml",
    "demand": {"daily_requests": 8_640_000, "peak_rps": 100},
    "gates": {"latency_ms": {"p95": 400}},
    "sizing": {"spare_nodes": 0, "max_utilization": 1},
    "candidates": [d.candidate("c", ["o"])],
}
CLOUD = d.offer("cloud", rent={"hourly": 1})
PEAKED = {"peak_rps": 400, "peak_hours_per_day": 6, "daily_requests": 15_120_000}
ENDPOINT = {"target": "endpoint", "settings": {"url": "http://127.0.0.1:1", "model": "m"}}


def write(folder, offers, name="workload", **changes):
    merged = {k: ONE_NODE.get(k, {}) | v if isinstance(v, dict) else v for k, v in changes.items()}
    saved(folder, "prices.yaml", yaml.safe_dump({"as_of": "2099-01-01", "offers": offers}))
    return saved(folder, f"{name}.yaml", yaml.safe_dump(ONE_NODE | {"name": name} | merged))


@pytest.fixture
def cost(tmp_path):
    def run(terms, others=(CLOUD,), flags=("--capacity=c=100",), **changes):
        path = write(tmp_path, [d.offer("o", **terms), *others], **changes)
        return json.loads(invoke("cost", path, *flags, "--json").stdout)

    return run


def base_of(result, offer="o"):
    return next(each for each in result["options"] if each["offer"] == offer)["cases"]["base"]


def test_each_row_of_the_page_is_read():
    assert len(EXAMPLES) == len(re.findall(r"^\| `(rent|own): ", PAGE, re.M)) > 15


@pytest.mark.parametrize(("terms", "changes", "total", "by_hand"), EXAMPLES)
def test_a_worked_example(cost, terms, changes, total, by_hand):
    arithmetic = by_hand.replace("×", "*").replace("−", "-").replace("^", "**")
    result = cost(yaml.safe_load(terms), **yaml.safe_load(f"{{{changes}}}"))
    assert f"{eval(arithmetic):,.2f}" == total == f"{base_of(result)['total']:,.2f}"


def test_the_example_project_gives_the_pages_figures_and_turns_on_the_rent(tmp_path):
    for name in ("workload.yaml", "prices.yaml"):
        saved(tmp_path, name, example_files("gpu-fleet")[name].decode())
    args = "cost", tmp_path / "workload.yaml", "--capacity=h100=25"
    result = json.loads(invoke(*args, "--json").stdout)
    assert (result["would_win"]["offer"], base_of(result, "mixed")["owned_nodes"]) == (
        "mixed",
        [2] * 5,
    )
    guide = (ROOT / "docs/guides/prices.md").read_text(encoding="utf-8")
    for offer in ("mixed", "rented", "bought"):
        assert f"{base_of(result, offer)['total']:,.0f}" in guide
    assert result["flips"][0]["input"] == "offers.rented.rent.price_change_per_year"
    assert "Buy 2 nodes now, at 280,000 USD each. Rent the rest" in invoke(*args).stdout


LEASE = {"monthly": 1, "months": 36}


@pytest.mark.parametrize(
    ("terms", "said"),
    [
        ({"own": {"purchase": 1, "lease": LEASE}}, "both purchase and lease"),
        ({"own": {"setup": 1}}, "Add purchase, or a lease"),
        (
            {"own": {"lease": LEASE, "financing_rate": 0.1}},
            "financing_rate, which needs a purchase",
        ),
        ({"own": {"lease": LEASE, "useful_life_years": 2}}, "outlasts useful_life_years"),
        ({"own": {"purchase": 1, "colocation_per_kw_month": 1}}, "has no power_w"),
        ({"own": {"purchase": 1, "burst_to": "cloud", "bridge_hourly": 1}}, "Remove one"),
        ({"own": {"purchase": 1, "burst_to": "clod"}}, "Did you mean cloud?"),
        ({"own": {"purchase": 1, "burst_to": "o"}}, "not paid by the hour"),
        ({"own": {"purchase": 1, "burst_to": "aws-g6.xlarge-us-east-1"}}, "c cannot run"),
        ({"rent": {"discount": 0.1}}, "Add hourly, or commitments"),
        ({"rent": {"commitments": [{"months": 12}]}}, "Add upfront, hourly or both"),
        ({"rent": {"commitments": [{"months": 1, "hourly": 1}], "autoscale": True}}, "Add hourly"),
        ({"rent": {"hourly": 1, "price_change_per_year": -25}}, "price_change_per_year"),
        ({"rent": {"hourly": 1, "discount": 10}}, "discount"),
    ],
)
def test_terms_that_cannot_hold_are_refused(cost, terms, said):
    (error,) = cost(terms)["errors"]
    assert said in error


def test_shares_may_be_written_with_a_percent_sign(cost):
    rent = {"hourly": 1, "discount": "10%", "price_change_per_year": "-50%"}
    result = cost({"rent": rent}, costs={"tax": {"rate": "25%", "depreciation_years": 3}})
    assert base_of(result)["total"] == pytest.approx(8760 * 1.75 * 0.9 * 0.75)


def test_an_offer_that_two_other_candidates_name_is_no_partner(cost):
    candidates = [d.candidate(n, [o]) for n, o in (("c", "o"), ("a", "cloud"), ("b", "cloud"))]
    (error,) = cost({"own": {"purchase": 1, "burst_to": "cloud"}}, candidates=candidates)["errors"]
    assert "both a and b name" in error


def test_peaks_go_to_a_hosted_api_within_its_rate_limit(cost):
    def result(max_rps):
        api = d.offer("api", api={"per_million_requests": 2, "max_rps": max_rps})
        both = [d.candidate("c", ["o"]), d.candidate("e", ["api"], **ENDPOINT)]
        return cost(
            {"own": {"purchase": 9000, "burst_to": "api"}}, [api], demand=PEAKED, candidates=both
        )

    millions = 300 * 6 * 3600 * 365 * 3 / 1e6
    assert base_of(result(500))["items"] == pytest.approx(
        {"purchase": 9000, "burst_api_requests": 2 * millions}
    )
    assert (result(500)["would_win"]["offer"], result(499)["would_win"]) == ("o", None)


def test_a_mixed_fleet_stays_within_its_limits(cost):
    own = {"purchase": 100, "power_w": 1000, "burst_to": "cloud"}
    for gates, nodes in [
        ({}, [4] * 3),
        ({"max_power_kw": 2}, [2] * 3),
        ({"max_capex": 150}, [1, 2, 3]),
    ]:
        result = cost({"own": own}, demand=PEAKED, gates=gates)
        assert (base_of(result)["owned_nodes"], result["would_win"]["offer"]) == (nodes, "o")


@pytest.mark.parametrize(
    "own", [{"purchase": 3000, "useful_life_years": 2}, {"lease": LEASE | {"buyout": 3000}}]
)
def test_replacements_and_buyouts_stay_within_max_capex(cost, own):
    keys = {"demand": PEAKED, "costs": {"years": 5}, "gates": {"max_capex": 6000}}
    result = cost({"own": own | {"burst_to": "cloud"}}, **keys)
    assert (result["would_win"]["offer"], max(base_of(result)["upfront"])) == ("o", 6000)


def test_a_mixed_fleet_is_ready_when_its_partner_is(cost):
    def days(own_days, cloud_days):
        terms = {"own": {"purchase": 9000, "burst_to": "cloud"}, "lead_time_days": own_days}
        return cost(terms, [CLOUD | {"lead_time_days": cloud_days}])["options"][0][
            "deployment_days"
        ]

    assert (days(270, 0), days(0, 400)) == (0, 400)


def test_a_mixed_fleet_that_owns_nothing_is_no_rival_to_renting():
    offers = [d.offer("a", own={"purchase": 1e6, "burst_to": "cloud"}), CLOUD]
    decision = d.decided(offers)
    rented, mixed = decision.options
    assert (rented.offer, rented.win_probability, decision.tied_with) == ("cloud", 1, [])
    assert (mixed.payback, mixed.notes[0][:15]) == (None, "It owns no node")


def test_a_partner_with_no_capacity_is_named(cost):
    both = [d.candidate("c", ["o"]), d.candidate("d", ["cloud"])]
    result = cost({"own": {"purchase": 9000, "burst_to": "cloud"}}, candidates=both)
    assert "bursts to d on cloud, which has no capacity" in result["warnings"][0]
    assert [each["candidate"] for each in result["break_even"]] == ["d"]


def test_a_large_mixed_fleet_is_narrowed_down_to_the_node(cost):
    demand = {key: PEAKED[key] * 1237 for key in ("peak_rps", "daily_requests")}
    base = base_of(cost({"own": {"purchase": 9000, "burst_to": "cloud"}}, demand=PEAKED | demand))
    assert (base["owned_nodes"], base["total"]) == ([1237] * 3, pytest.approx(1237 * 28_710))


@pytest.mark.parametrize(("purchase", "owned", "total"), [(9000, 0, 6570), (1000, 2, 2000 + 1314)])
def test_a_batch_job_rents_what_is_left_of_it(tmp_path, purchase, owned, total):
    """A job is 10 node-hours, due in 4, on 219 days a year. A third node would save only 1,314."""
    offers = [d.offer("o", own={"purchase": purchase, "burst_to": "cloud"}, quota_nodes=2), CLOUD]
    job = {"items_per_job": 3_600_000, "deadline_hours": 4, "jobs_per_year": 219}
    path = write(tmp_path, offers)
    stated = yaml.safe_load(path.read_text()) | {"kind": "batch", "demand": job, "gates": {}}
    path.write_text(yaml.safe_dump(stated))
    base = base_of(json.loads(invoke("cost", path, "--capacity=c=100", "--json").stdout))
    assert (base["owned_nodes"], base["total"]) == ([owned] * 3, pytest.approx(total))
    assert max(base["job_hours"]) <= 4 + 1e-9


def test_training_rents_the_runs_that_one_owned_node_cannot_take(tmp_path):
    """10,000 runs of an hour a year, of which a node takes 8,760."""
    path = write(tmp_path, [d.offer("o", own={"purchase": 9000, "burst_to": "cloud"}), CLOUD])
    stated = yaml.safe_load(path.read_text()) | {
        "kind": "training",
        "demand": {"runs_per_year": 1e4},
    }
    stated |= {
        "gates": {"training": {"target": 0.9}},
        "candidates": [d.candidate("c", ["o"], target="torch")],
    }
    stated["dataset"] |= {"train": "train.csv", "label": "label"}
    path.write_text(yaml.safe_dump(stated))
    base = base_of(json.loads(invoke("cost", path, "--time-to-target=c=3600", "--json").stdout))
    assert base["items"] == pytest.approx({"purchase": 9000, "burst_on_demand": 3 * 1240})


def test_a_partner_must_pass_too():
    offers = [d.offer("o", own={"purchase": 100, "burst_to": "far"})]
    prices = d.make_prices([*offers, d.offer("far", region="us", rent={"hourly": 1})])
    candidates = [d.candidate("c", ["o"]), d.candidate("d", ["far"])]

    def reason(verdict, **gates):
        workload = d.make_workload(candidates, gates)
        results = [
            d.measured(workload.candidates[0], 50),
            d.measured(workload.candidates[1], 50, verdict),
        ]
        option = next(e for e in d.options_of(workload, prices, results) if e.offer == "o")
        return option.verdict, option.reason

    assert reason("pass")[0] == "pass"
    assert reason("fail") == ("fail", "It bursts to d on far, whose candidate has not passed.")
    assert reason("pass", regions=["eu-*"])[1].startswith("It bursts to d on far, and its region")


def test_a_winning_purchase_says_what_fall_in_rents_beats_it():
    """Four nodes either way, so it loses where 1 + x + x² is 1.75, at x = 0.5."""
    owned = d.offer("owned", own={"purchase": 8760 * 1.75})
    decision = d.decided([owned, CLOUD])
    (warning,) = decision.warnings
    assert "If they fall by 50.0% a year, c on owned loses to c on cloud" in warning
    trigger = next(e for e in decision.triggers if e.input.endswith("price_change_per_year"))
    assert (trigger.when, trigger.threshold) == ("below", pytest.approx(-0.5))
    stated = d.offer("cloud", rent={"hourly": 1, "price_change_per_year": 0})
    assert d.decided([owned, stated]).warnings == []
    ranged = d.decided(
        [owned, CLOUD], ranges={"offers.cloud.rent.price_change_per_year": [-0.99, 0]}
    )
    assert ranged.options[0].win_probability < decision.options[0].win_probability - 0.1


def test_regret_is_the_cost_above_the_cheapest_in_that_case():
    """At half the demand, three nodes are rented and four are owned."""
    options = d.options_by_offer([d.offer("owned", own={"purchase": 8760 * 2.5}), CLOUD])
    regrets = {
        name: [case.regret / 8760 for _, case in each.cases] for name, each in options.items()
    }
    assert regrets == {"owned": pytest.approx([1, 0, 0]), "cloud": pytest.approx([0, 2, 2.5])}


def test_a_wait_with_no_stand_in_and_unbounded_interruptions_are_warned_of(cost):
    late = {"own": {"purchase": 1}, "lead_time_days": 270}
    assert "Nothing serves during the lead time of o (270 days)" in cost(late)["warnings"][-1]
    assert cost(late | {"own": {"purchase": 100, "bridge_hourly": 1}})["warnings"] == []
    spot = {"hourly": 1, "spot_hourly": 0.4}
    (unknown,) = cost({"rent": spot}, sizing={"spot_share": 1})["warnings"]
    spot["spot_interruptions_per_day"] = 6
    ungated, instant = cost({"rent": spot}, sizing={"spot_share": 1})["warnings"]
    assert ["never to be" in unknown, "gates.availability" in ungated, "at once" in instant] == [
        True
    ] * 3


def test_credits_that_expire_beside_commitments_are_warned_of(cost):
    rent = {"hourly": 1, "commitments": [{"months": 12, "hourly": 0.5}]}
    result = cost({"rent": rent | {"credits": {"amount": 5000, "expire_month": 12}}})
    assert result["options"][0]["notes"] == ["620 of its credits go unused."]
    assert "Credits on o expire unused" in result["warnings"][0]
    assert cost({"rent": rent | {"credits": {"amount": 4380}}})["warnings"] == []


def test_a_purchase_over_max_capex_fails_and_a_financed_one_passes(cost):
    gates = {"max_capex": 8999}
    assert cost({"own": {"purchase": 9000}}, gates=gates)["would_win"] is None
    assert cost({"own": {"purchase": 9000, "financing_rate": 0.1}}, gates=gates)["would_win"]


def test_a_reserved_price_that_restates_a_commitment_is_paid_as_that(cost):
    rent = {
        "hourly": 1,
        "reserved_1y_hourly": 0.5,
        "commitments": [{"months": 12, "upfront": 4380}],
    }
    result = cost({"rent": rent}, costs={"discount_rate": 0.1, "discounting": "monthly"})
    assert result["options"][0]["cash_flow"][:13] == [4380, *[0] * 11, 4380]


DAY, NIGHT = [1] * 12 + [0] * 12, [0] * 12 + [1] * 12


@pytest.fixture
def pool(tmp_path):
    def run(*demands, offer=CLOUD, flags=("--capacity=c=100",), **changes):
        keys = {"sizing": {"spare_nodes": 1}, "candidates": [d.candidate("c", [offer["id"]])]}
        offers = [offer, *[CLOUD] * (offer["id"] != "cloud")]
        paths = [
            write(tmp_path, offers, f"w{n}", demand=demand, **keys | changes)
            for n, demand in enumerate(demands)
        ]
        return json.loads(invoke("cost", *paths, "--pool", *flags, "--json").stdout)

    return run


def shift(profile, peak_rps=200):
    return {"peak_rps": peak_rps, "daily_requests": peak_rps * 43_200, "hourly_profile": profile}


def test_a_day_and_a_night_shift_share_their_nodes(pool):
    result = pool(shift(DAY), shift(NIGHT))
    (option,) = result["options"]
    assert (option["nodes"], option["separate_nodes"]) == ([3] * 3, [6] * 3)
    assert (option["base"], result["saving"]) == pytest.approx((3 * 26_280, 3 * 26_280))
    assert [each["share"] for each in option["shares"]] == [0.5, 0.5]


def test_workloads_without_a_profile_peak_together_and_share_only_spares_and_nodes(pool):
    """Nodes hold four replicas. The peaks take 5 and 3, and the rest of the day 2 and 1."""
    rent = {"hourly": 1, "autoscale": True, "egress_per_gb": 1}
    first = {"peak_rps": 500, "daily_requests": 21_600_000, "response_kb": 0.001}
    second = {"peak_rps": 300, "daily_requests": 11_520_000}
    (option,) = pool(first, second, offer=d.offer("big", cores=4, rent=rent))["options"]
    assert (option["nodes"], option["separate_nodes"]) == ([3] * 3, [5] * 3)
    assert option["base"] == pytest.approx(3 * 365 * (4 * 3 + 20 * 2 + 0.0216))
    assert option["shares"][0]["share"] == pytest.approx(60 / 92)


def test_a_pool_may_burst_and_keeps_the_gates_on_a_fleet(pool):
    """Five nodes by day and two by night. Owning pays at 24 hours a day, and not at 12."""
    own = {"purchase": 20_000, "power_w": 1000}
    demands = shift(DAY, 400), shift(NIGHT, 100)
    mixed = pool(*demands, offer=d.offer("o", own=own | {"burst_to": "cloud"}))
    assert mixed["options"][0]["base"] == pytest.approx(2 * 20_000 + 3 * 13_140)
    hot = pool(shift(DAY), shift(DAY), offer=d.offer("o", own=own), gates={"max_power_kw": 4})
    assert (hot["best_offer"], hot["options"][0]["failures"][0][:12]) == (None, "max_power_kw")


def test_a_pool_has_credits_once(pool):
    offer = d.offer("o", rent={"hourly": 1, "credits": {"amount": 60_000}})
    result = pool(shift(DAY), shift(NIGHT), offer=offer)
    assert (result["separate_total"], result["saving"]) == pytest.approx((97_680, 78_840))


def test_a_pool_that_buys_warns_of_the_wait_and_of_flat_rents(tmp_path):
    def warnings(rent):
        owned = d.offer("o", own={"purchase": 100, "power_w": 1}, lead_time_days=270)
        offers, both = [owned, d.offer("cloud", rent=rent)], [d.candidate("c", ["o", "cloud"])]
        paths = [write(tmp_path, offers, name, candidates=both) for name in "ab"]
        result = json.loads(invoke("cost", *paths, "--pool", "--capacity=c=100", "--json").stdout)
        assert result["best_offer"] == "o"
        return " ".join(result["warnings"])

    flat = warnings({"hourly": 1})
    assert flat.count("Nothing serves during the lead time of o (270 days)") == 1
    assert "Rents on cloud are taken to stay flat. If they fall, o may lose" in flat
    assert "stay flat" not in warnings({"hourly": 1, "price_change_per_year": 0})


def test_a_pool_keeps_each_budget(tmp_path):
    """The steady one needs one node alone, and two thirds of the hours of the pool's 13."""
    spike = {"peak_rps": 1200, "daily_requests": 4_320_000, "hourly_profile": [1] + [0] * 23}
    offers = [d.offer("o", rent={"hourly": 1})]
    paths = (
        write(tmp_path, offers, "a", demand=spike),
        write(tmp_path, offers, "b", gates={"budget": 3e4}),
    )
    result = json.loads(invoke("cost", *paths, "--pool", "--capacity=c=100", "--json").stdout)
    assert result["options"][0]["failures"] == ["budget: b pays 227,760, over its budget of 30,000"]


def test_a_pool_says_what_it_lacks(pool):
    assert "two workloads or more" in pool(shift(DAY))["errors"][0]
    assert "--capacity w0/c=100" in pool(shift(DAY), shift(DAY), flags=())["errors"][0]


@pytest.mark.slow
def test_a_pool_takes_its_capacities_from_a_record(tmp_path, monkeypatch):
    monkeypatch.chdir(project := scratch_project(tmp_path / "project"))
    for name in ("workload.yaml", "prices.yaml"):
        shutil.copy(RECORD / name, project)
    stated = yaml.safe_load((project / "workload.yaml").read_text())
    (record,) = (
        json.loads(path.read_text()) for path in project.glob("decisions/*/*/decision.json")
    )
    (project / "twin.yaml").write_text(yaml.safe_dump(stated | {"name": "twin"}))
    winner = next(e for e in record["candidates"] if e["name"] == record["winner"]["candidate"])
    args = "cost", "workload.yaml", "twin.yaml", "--pool"
    args += (f"--capacity=twin/{winner['name']}={winner['capacity_rps']}",)
    shares = json.loads(invoke(*args, "--json").stdout)["options"][0]["shares"]
    assert [(e["capacity_basis"], e["share"]) for e in shares] == [
        ("measured", 0.5),
        ("stated", 0.5),
    ]
    assert "on the best separate fleets" in invoke(*args).stdout
