"""Flip points, checked by editing the files and deciding again."""

import numpy as np
import pytest

from chiptrial.spec.workload.cost_inputs import with_input
from support.decisions import decide, decided, example, make_context, offer
from support.markets import market, winner_of

GATES = [None, {"max_power_kw": 6, "budget": 300_000}]


def winner_at(inputs, name, value):
    workload, prices, results = inputs
    value = round(value) if name == "costs.years" else value
    return winner_of(*with_input(workload, prices, name, value), results)


def either_side(flip):
    direction = np.sign(flip.flips_at - flip.current)
    if flip.input == "costs.years":
        return flip.flips_at - direction, flip.flips_at
    step = direction * 1e-6 * (abs(flip.flips_at) or 1)
    has_room = abs(flip.flips_at - flip.current) > abs(step)
    return flip.flips_at - step if has_room else flip.current, flip.flips_at + step


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
def test_the_winner_changes_at_each_flip_point_and_not_before(seed):
    inputs = market(seed, gates=GATES[seed % 2])
    decision = decide(*inputs, make_context())
    assert decision.flips or decision.winner is None
    for flip in decision.flips:
        before, after = either_side(flip)
        assert flip.new_winner != decision.winner
        assert winner_at(inputs, flip.input, after) == flip.new_winner, flip
        for value in np.linspace(flip.current, before, 6):
            assert winner_at(inputs, flip.input, value) == decision.winner, (flip, value)
    for steady in decision.steady:
        for value in (steady.low, steady.high):
            assert winner_at(inputs, steady.input, value) == decision.winner, (steady, value)


def test_every_kind_of_input_is_searched():
    decision = decide(*example(), make_context())
    searched = {each.input for each in (*decision.flips, *decision.steady)}
    assert searched >= {
        "demand.daily_requests",
        "demand.growth_per_year",
        "costs.electricity_per_kwh",
        "costs.engineer_day",
        "costs.model_lifetime_months",
        "costs.years",
        "costs.discount_rate",
        "offers.rented.rent.hourly",
        "offers.rented.rent.reserved_hourly",
        "offers.owned.own.purchase",
        "offers.owned.own.rack_per_node_month",
        "candidates.ort-int8.effort.porting_days",
        "candidates.ort-int8.effort.operations_days_per_month",
        "weights.cost",
        "weights.portability",
        "weights.supply_risk",
    }


def test_a_price_flips_where_the_costs_meet_and_becomes_a_trigger():
    decision = decided([offer("a", rent={"hourly": 1}), offer("b", rent={"hourly": 1.5})])
    flips = {flip.input: flip.flips_at for flip in decision.flips}
    assert flips == pytest.approx(
        {
            "offers.a.rent.hourly": 1.5,
            "offers.b.rent.hourly": 1,
            # With x as 1 + the change: 1 + x + x² is 3 × 1.5, and 3 / 1.5.
            "offers.a.rent.price_change_per_year": (15**0.5 - 1) / 2 - 1,
            "offers.b.rent.price_change_per_year": (5**0.5 - 1) / 2 - 1,
        }
    )
    triggers = {each.input: (each.kind, each.when, each.threshold) for each in decision.triggers}
    assert triggers["offers.a.rent.hourly"] == ("price", "above", pytest.approx(1.5))
    assert triggers["offers.b.rent.hourly"] == ("price", "below", pytest.approx(1))


def test_a_brief_spell_of_another_winner_is_found():
    """Small nodes hold 40 requests/s and large ones 400, so large win only when nearly full."""
    offers = [offer("small", rent={"hourly": 1}), offer("large", cores=10, rent={"hourly": 9.99})]
    demand = {"daily_requests": 86_400 * 4090, "peak_rps": 4090}
    decision = decided(offers, demand=demand, sizing={"spare_nodes": 0})
    found = [flip.flips_at for flip in decision.flips if flip.input == "demand.daily_requests"]
    assert decision.winner.offer == "small"
    assert sorted(found) == pytest.approx([86_400 * 4000, 86_400 * 4360])


def test_growth_into_a_limit_leaves_no_winner():
    decision = decided([offer("a", rent={"hourly": 1}, quota_nodes=7)])
    flip = next(flip for flip in decision.flips if flip.input == "demand.daily_requests")
    assert (flip.flips_at, flip.new_winner) == (pytest.approx(86_400 * 6 * 40 / 1.5), None)
