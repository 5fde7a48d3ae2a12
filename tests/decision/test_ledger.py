"""Seeded contracts against a plain calculation, and their plans against all others."""

import itertools
import math

import numpy as np
import pytest
from scipy.optimize import LinearConstraint, milp

from chiptrial.spec.workload.cost_inputs import with_input
from support import month_by_month as plain
from support.decisions import decide, make_context, rank_options
from support.decisions import options_of as priced
from support.markets import contracts, winner_of

SEEDS = [*range(12), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(12, 60))]
CASES = {"low": 0.5, "base": 1, "high": 1.5}


def sides_of(workload, prices, results):
    """By offer, each of which one candidate names."""
    capacities = {each.name: each.capacity_rps for each in results}
    return {
        offer.id: plain.Side(
            offer, each.effort, capacities[each.name] * offer.cores, prices.exchange_rate(offer)
        )
        for offer in prices.offers
        for each in workload.candidates
        if offer.id in each.offers
    }


def without_credits(prices):
    """Plans are not chosen for them."""
    offers = [
        o.model_copy(update={"rent": o.rent.model_copy(update={"credits": None})}) if o.rent else o
        for o in prices.offers
    ]
    return prices.model_copy(update={"offers": offers})


def signatures(side, case):
    """The record gives a term's length, so of two alike each is tried."""
    terms = side.offer.rent.commitments
    alike = ([term for term in terms if term.months == each.months] for each in case.commitments)
    for chosen in itertools.product(*alike):
        yield [
            (e.month - 1, term, e.nodes) for e, term in zip(case.commitments, chosen, strict=True)
        ]


@pytest.mark.parametrize("seed", SEEDS)
def test_every_total_and_month_agrees_with_a_plain_calculation(seed):
    workload, prices, results = contracts(seed)
    sides = sides_of(workload, prices, results)
    for option in (each for each in priced(workload, prices, results) if each.payment != "api"):
        side = sides[option.offer]
        for name, case in option.cases:
            if own := side.offer.own:
                fleet = plain.fleet_to_own(workload, side, CASES[name])
                if own.burst_to:
                    fleet = list(map(min, fleet, option.cases.base.owned_nodes))
                assert case.owned_nodes == fleet
                books = plain.owned(workload, side, fleet, sides.get(own.burst_to), CASES[name])
            else:
                tried = (
                    plain.rented(workload, side, e, CASES[name]) for e in signatures(side, case)
                )
                books = min(tried, key=lambda each, case=case: abs(each.total() - case.total))
            assert case.total == pytest.approx(books.total(), abs=0.005), (option.offer, name)
            assert sum(case.items.values()) == pytest.approx(case.total, abs=0.005)
            assert sum(case.by_year) == pytest.approx(case.total, abs=0.005)
            if name == "base":
                assert option.cash_flow == pytest.approx(books.flow(), abs=0.005)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_a_mixed_fleet_owns_the_cheapest_of_all_plans(seed):
    workload, prices, results = contracts(seed)
    years = min(workload.costs.years, 3)
    workload, prices = with_input(workload, without_credits(prices), "costs.years", years)
    sides = sides_of(workload, prices, results)
    for option in (each for each in priced(workload, prices, results) if each.cases.base.burst):
        side, partner = sides[option.offer], sides[option.cases.base.burst.to.offer]
        needed = plain.fleet_to_own(workload, side, 1)
        plans = itertools.combinations_with_replacement(range(needed[-1] + 1), years)
        least = min(plain.owned(workload, side, plan, partner).total() for plan in plans)
        assert option.cases.base.total == pytest.approx(least, rel=1e-9), option.offer


def best_signatures(workload, side):
    """As an integer programme: a count for each term and month, and the nodes left in each hour."""
    rent, months = side.offer.rent, 12 * workload.costs.years
    step = math.gcd(12, *(term.months for term in rent.commitments))
    choices = list(itertools.product(range(0, months, step), rent.commitments))
    books, net = plain.Books(workload, 1), 1 - plain.get(rent, "discount")

    def worth(month, amount):
        one = plain.Books(workload, 1)
        one.pay(min(month, months - 1), amount)
        return one.total()

    costs = [
        plain.level(rent, start)
        * sum(
            worth(month, term.hourly * 730 * net + term.upfront * (month == start))
            for month in range(start, start + term.months)
        )
        for start, term in choices
    ]
    needs = []
    for month in range(months):
        nodes = plain.hourly_nodes(books, side, month // 12)
        for count in set(nodes):
            hours = nodes.count(count) * 730 / 24
            costs.append(worth(month, hours * rent.hourly * net * plain.level(rent, month)))
            needs.append((month, count))
    covers = [[start <= month < start + t.months for start, t in choices] for month, _ in needs]
    enough = LinearConstraint(np.hstack([covers, np.eye(len(needs))]), [n for _, n in needs])
    counts = milp(costs, constraints=enough, integrality=1, options={"mip_rel_gap": 0}).x
    return [(*each, round(count)) for each, count in zip(choices, counts, strict=False)]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(40))
def test_commitments_cost_what_a_solver_finds(seed):
    workload, prices, results = contracts(seed)
    prices = without_credits(prices)
    sides = sides_of(workload, prices, results)
    for option in priced(workload, prices, results):
        if option.payment == "rent" and (side := sides[option.offer]).offer.rent.commitments:
            least = plain.rented(workload, side, best_signatures(workload, side)).total()
            assert option.cases.base.total == pytest.approx(least, rel=1e-9), option.offer


@pytest.mark.parametrize("seed", SEEDS)
def test_an_option_costs_the_same_beside_any_other(seed):
    workload, prices, results = contracts(seed)
    ranking = rank_options(workload, prices, results, make_context())
    for option in range(len(ranking.entries)):
        alone = ranking.judge(ranking.table.only(np.array([option])))
        assert alone.item() == pytest.approx(ranking.merits[option], abs=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
def test_editing_an_input_past_its_flip_point_changes_the_winner(seed):
    workload, prices, results = contracts(seed)
    decision = decide(workload, prices, results, make_context())
    assert decision.flips
    for flip in (each for each in decision.flips if each.input != "costs.years"):
        step = math.copysign(1e-6 * (abs(flip.flips_at) or 1), flip.flips_at - flip.current)
        short_of, past = (
            winner_of(*with_input(workload, prices, flip.input, flip.flips_at + by), results)
            for by in (-step, step)
        )
        assert (short_of, past) == (decision.winner, flip.new_winner), flip.input
