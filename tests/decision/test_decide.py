import pytest

from chiptrial.spec.builds import Readback
from support.decisions import (
    candidate,
    decide,
    decided,
    example,
    make_context,
    make_prices,
    make_workload,
    measured,
    offer,
    results_for,
    run,
)
from support.markets import winner_of

PRICES = make_prices([offer("node", rent={"hourly": 1})])


def rivals(b_keys=None, **keys):
    both = [candidate("a", ["node"]), candidate("b", ["node"], **(b_keys or {}))]
    return make_workload(both, **keys)


def between(workload, a_rps, b_rps, spread=0.0, **context):
    results = results_for(workload, {"a": a_rps, "b": b_rps}, spread=spread)
    return decide(workload, PRICES, results, make_context(**context))


def against(workload, b):
    return decide(workload, PRICES, [measured(workload.candidates[0], 50), b], make_context())


def test_a_clear_winner_measured_on_its_own_node_is_decided():
    decision = between(rivals(), 50, 20)
    assert (decision.status, decision.winner.candidate) == ("decided", "a")
    assert decision.to_settle == decision.tied_with == []
    assert [(each.score, each.win_probability) for each in decision.options] == [
        (1, 1),
        (pytest.approx(4 / 8), 0),
    ]


@pytest.mark.parametrize("profile", ["smoke", "quick"])
def test_a_short_profile_is_provisional(profile):
    decision = between(rivals(), 50, 20, profile=profile)
    assert decision.status == "provisional"
    assert profile in decision.to_settle[0]


def test_a_run_that_was_stopped_is_partial():
    decision = between(rivals(), 50, 20, until="quality")
    assert (decision.status, decision.winner, decision.options) == ("partial", None, [])


@pytest.mark.parametrize(
    ("changes", "verdict", "status"),
    [
        ({"verdict": "fail"}, "fail", "decided"),
        ({"verdict": "fail", "capacity_rps": None, "capacity": None}, "fail", "decided"),
        ({"verdict": "fail", "capacity_rps": 0.0}, "fail", "decided"),
        ({"verdict": "inconclusive"}, "inconclusive", "provisional"),
        ({"capacity_rps": None, "capacity": None}, "inconclusive", "provisional"),
        ({"evidence": "imported"}, "not_measured", "provisional"),
        ({"evidence": "compiled", "verdict": "not_measured"}, "not_measured", "provisional"),
    ],
)
def test_only_a_measured_pass_can_win(changes, verdict, status):
    workload = rivals()
    decision = against(workload, measured(workload.candidates[1], 5000).model_copy(update=changes))
    assert (decision.status, decision.winner.candidate) == (status, "a")
    loser = decision.options[1]
    assert (loser.verdict, loser.score) == (verdict, None)
    assert (loser.cases is None) == ("capacity_rps" in changes)


@pytest.mark.parametrize(
    ("remedy", "is_sent_to_a_host"),
    [
        ("No GPU. On a host that has what it needs, run: chiptrial measure w.yaml", True),
        ("To measure a board, use target: endpoint.", False),
    ],
)
def test_a_target_that_only_compiles_is_sent_to_no_other_host(remedy, is_sent_to_a_host):
    workload, reason = rivals(), f"It compiled, and nothing ran. {remedy}"
    changes = {"evidence": "compiled", "verdict": "not_measured", "reason": reason}
    decision = against(workload, measured(workload.candidates[1], 5).model_copy(update=changes))
    assert ("--only b" in decision.to_settle[0]) == is_sent_to_a_host
    assert ("target: endpoint" in decision.to_settle[0]) != is_sent_to_a_host


def test_no_winner_tells_failed_from_inconclusive():
    workload = rivals()
    a, b = workload.candidates
    results = [measured(a, 50, "fail"), measured(b, 50, "inconclusive")]
    decision = decide(workload, PRICES, results, make_context())
    assert (decision.status, decision.winner) == ("no_winner", None)
    assert "1 failed and 1 inconclusive" in decision.why
    assert "about 900 more samples" in " ".join(decision.to_settle)


def test_a_winner_that_changes_within_an_interval_is_provisional():
    decision = between(rivals(), 41, 41, spread=0.05)
    assert (decision.status, decision.winner.candidate) == ("provisional", "a")
    assert "b on node wins if the capacity of b is" in decision.to_settle[0]


def test_a_fleet_sized_by_an_estimate_is_in_doubt_down_to_the_lower_bound():
    workload = rivals()
    a, b = results_for(workload, {"a": 50, "b": 30})
    a = a.model_copy(update={"capacity": a.capacity.model_copy(update={"lower_rps": 0.0})})
    decision = decide(workload, PRICES, [a, b], make_context(profile="smoke"))
    assert "b on node wins if the capacity of a is 25 requests/s" in decision.to_settle[1]


def test_a_gap_shows_one_percentage_wherever_it_appears():
    decision = between(rivals(), 50, 40)
    assert "b on node costs 26,280 USD (25.0%) more" in decision.why
    assert "26,280 USD (25.0%) more" in decision.options[1].reason


def test_the_score_is_a_weighted_geometric_mean_and_the_premium_is_stated():
    weights = {"cost": 2, "portability": 3, "deployment_time": 1}
    keys = {"ratings": {"portability": 5}, "effort": {"porting_days": 73}}
    decision = between(rivals(keys, weights=weights), 50, 40)
    assert decision.winner.candidate == "b"
    assert decision.options[1].score == pytest.approx(
        ((5 / 4) ** 2 * (3 / 5) ** 3 * 1.2) ** (1 / 6)
    )
    assert "a premium of 26,280 USD (25.0%)" in decision.why
    assert "portability rating (5 against 3)" in decision.why


def test_a_near_tie_is_called_a_tie():
    decision = decided([offer("a", rent={"hourly": 1}), offer("b", rent={"hourly": 1.005})])
    assert [each.offer for each in decision.tied_with] == ["b"]
    assert "It is a tie with c on b" in decision.why


def test_win_probability_follows_a_stated_range():
    offers = [offer("a", rent={"hourly": 1}), offer("b", rent={"hourly": 1.1})]
    ranges = {"offers.a.rent.hourly": [0.8, 1.2]}
    chances = [each.win_probability for each in decided(offers, ranges=ranges).options]
    assert chances == pytest.approx([7 / 8, 1 / 8], abs=0.03)  # a triangle's tail
    assert chances == [each.win_probability for each in decided(offers, ranges=ranges).options]
    assert chances != [e.win_probability for e in decided(offers, ranges=ranges, seed=1).options]


def test_an_unmeasured_candidate_wins_from_its_break_even_capacity():
    workload, prices, results = example()
    (found,) = decide(workload, prices, results, make_context()).break_even
    for factor, winner in ((0.999, "ort-int8"), (1.001, "trt-l4")):
        trial = measured(workload.candidates[3], found.capacity_rps * factor)
        assert winner_of(workload, prices, [*results[:3], trial]).candidate == winner


def test_a_trial_that_cannot_win_is_called_not_worth_it():
    workload = rivals({"effort": {"porting_days": 1000}}, costs={"engineer_day": 800})
    decision = decide(workload, PRICES, results_for(workload, {"a": 50}), make_context())
    assert decision.break_even[0].capacity_rps is None
    assert "not worth" in decision.break_even[0].detail


def test_unit_cost_counts_successful_requests_only():
    workload = rivals()
    clean = measured(workload.candidates[1], 50)
    runs = clean.runs.model_copy(update={"peak": run(40, 240, failed=4)})
    a, b = against(workload, clean.model_copy(update={"runs": runs})).options
    assert b.cases.base.per_million_requests == pytest.approx(
        a.cases.base.per_million_requests / 0.995
    )


@pytest.mark.parametrize(
    ("priced", "reported", "same"),
    [
        ("L4", "NVIDIA L4", True),
        ("L4", "NVIDIA L40S", False),
        ("H100 SXM", "NVIDIA H100 80GB HBM3", True),
        ("H100 SXM", "NVIDIA H100 PCIe", False),
        ("A100 SXM 40GB", "NVIDIA A100-SXM4-40GB", True),
        ("A100 SXM 80GB", "NVIDIA A100-SXM4-40GB", False),
        ("TPU v5e", "TPU v5 lite", True),
        ("TPU v5p", "TPU v5 lite", False),
    ],
)
def test_pricing_another_device_than_was_measured_is_provisional(priced, reported, same):
    workload = make_workload([candidate("a", ["gpu"], device="cuda")])
    prices = make_prices([offer("gpu", accelerator=priced, rent={"hourly": 1})])
    readback = Readback(device="cuda", precision="fp32", accelerator=reported)
    results = [measured(workload.candidates[0], 50, readback=readback)]
    assert decide(workload, prices, results, make_context()).status == (
        "decided" if same else "provisional"
    )


def test_the_load_generators_processor_does_not_vouch_for_a_server_at_a_url():
    keys = {"target": "endpoint", "settings": {"url": "http://127.0.0.1"}}
    decision = decided([offer("o", rent={"hourly": 1})], candidate_keys=keys)
    assert "the evidence does not name its cpu" in decision.to_settle[0]


def test_a_node_with_more_replicas_than_were_measured_is_provisional():
    decision = decided([offer("o", cores=8, rent={"hourly": 1})])
    assert decision.status == "provisional"
    assert "extrapolated to 8 replicas" in decision.to_settle[0]


@pytest.mark.parametrize(
    ("as_of", "stale"), [("2026-09-16", False), ("2026-09-15", True), (None, True)]
)
def test_an_old_or_undated_price_is_flagged(as_of, stale):
    decision = decided([offer("o", rent={"hourly": 1})], prices_keys={"as_of": as_of})
    assert decision.options[0].price.stale == bool(decision.warnings) == stale


def test_a_date_taken_from_a_file_never_makes_a_price_fresh():
    decision = decided([offer("o", rent={"hourly": 1}, as_of="2026-12-15", as_of_guessed=True)])
    assert (decision.options[0].price.stale, decision.options[0].price.as_of) == (True, None)
    assert "--as-of" in decision.warnings[0]


def test_inputs_are_marked_and_triggers_cover_the_evidence():
    decision = decide(*example(), make_context())
    basis = {each.name: each.basis for each in decision.inputs}
    assert basis["candidates.ort-int8.capacity_rps"] == "measured"
    assert basis["offers.owned.own.purchase"] == "quoted"
    assert basis["demand.daily_requests"] == basis["offers.rented.rent.hourly"] == "assumed"
    thresholds = {each.kind: each.threshold for each in decision.triggers}
    assert thresholds.keys() >= {"demand", "price", "dataset"}
    assert [thresholds[kind] for kind in ("model", "software", "age")] == [
        "a" * 40,
        "1.0",
        "2027-06-13",
    ]
