"""Seeded random workloads and prices, which between them use every cost item."""

import random

from chiptrial.spec.prices.schema import OF_A_PURCHASE
from support.decisions import (
    candidate,
    make_context,
    make_prices,
    make_workload,
    measured,
    offer,
    rank_options,
)

RUNNING = {
    "storage_per_node_month": 10,
    "egress_per_gb": 0.1,
    "transfer_per_gb": 0.02,
    "network_per_month": 100,
    "licence_per_node_year": 300,
    "monitoring_per_node_month": 10,
    "backup_per_month": 50,
    "exit_fee": 2000,
}
RENTED = {
    "reserved_hourly": 0.4,
    "reserved_1y_hourly": 0.45,
    "reserved_3y_hourly": 0.35,
    "spot_hourly": 0.4,
}
OWNED = {
    "setup": 3000,
    "facility_work": 5000,
    "network_per_node": 300,
    "rack_per_node_month": 50,
    "support_per_year": 0.15,
    "bridge_hourly": 0.5,
    "financing_rate": 0.1,
    "resale_share": 0.3,
}
EFFORT = {
    "porting_days": 20,
    "operations_days_per_month": 1,
    "on_call_days_per_month": 0.5,
    "recovery_test_days_per_year": 3,
    "exit_days": 5,
}
CRITERIA = ("software_fit", "operational_skills", "supply_risk", "portability")


def some(rng, highest):
    """About half of the keys, each with a value up to its highest."""
    return {key: top * rng.uniform(0.3, 1) for key, top in highest.items() if rng.random() < 0.5}


def random_offer(rng, name):
    keys = {"cores": rng.choice([4, 8]), "lead_time_days": rng.choice([0, 0, 45])}
    keys["currency"] = rng.choice([None, None, "EUR"])
    terms = some(rng, RUNNING)
    if rng.random() < 0.5:
        terms |= {"hourly": rng.uniform(0.2, 0.6), "autoscale": rng.random() < 0.7}
        return offer(name, rent=terms | some(rng, RENTED), **keys)
    terms |= {"purchase": rng.uniform(1500, 4000), "power_w": 200, "idle_power_w": 70}
    terms |= {"cold_spares": rng.choice([None, 1])}
    return offer(name, own=terms | some(rng, OWNED), **keys)


def random_demand(rng):
    peak_rps = rng.uniform(500, 5000)
    demand = {"peak_rps": peak_rps, "daily_requests": peak_rps * 86_400 * rng.uniform(0.2, 0.5)}
    if rng.random() < 0.3:
        demand["hourly_profile"] = [rng.choice([2, 3, 4]) for _ in range(24)]
    return demand | {"growth_per_year": rng.uniform(-0.3, 0.6), "response_kb": 0.3}


def random_candidate(rng, name, offers):
    ratings = {criterion: rng.randint(3, 5) for criterion in CRITERIA}
    return candidate(name, offers, effort=some(rng, EFFORT), ratings=ratings)


def market(seed, candidates=3, gates=None):
    """A workload, its prices and results that all pass."""
    rng = random.Random(seed)
    offers = [random_offer(rng, f"o{number}") for number in range(4)]
    ids = [each["id"] for each in offers]
    costs = {"years": rng.choice([1, 3, 3, 4]), "electricity_per_kwh": 0.15, "engineer_day": 800}
    workload = make_workload(
        [random_candidate(rng, f"c{number}", rng.sample(ids, 2)) for number in range(candidates)],
        gates=gates,
        demand=random_demand(rng),
        sizing={"spare_nodes": rng.randint(0, 2)} | some(rng, {"spot_share": 1}),
        costs=costs | some(rng, {"discount_rate": 0.1, "model_lifetime_months": 40}),
        weights={"cost": 5} | some(rng, dict.fromkeys(("deployment_time", *CRITERIA), 2)),
    )
    results = [measured(each, rng.uniform(40, 90), spread=0.1) for each in workload.candidates]
    return workload, make_prices(offers, exchange_rates={"EUR": 1.1}), results


def random_rent(rng, hourly):
    rent = some(rng, RUNNING | {"discount": 0.3}) | {"hourly": hourly}
    rent |= {"autoscale": rng.random() < 0.7, "price_change_per_year": maybe(rng, -0.3, 0.1)}
    if rng.random() < 0.4:
        rent["credits"] = {"amount": rng.uniform(100, 30_000), "expire_month": rng.randint(1, 40)}
    rent["commitments"] = []
    for months in rng.sample([6, 12, 12, 18, 24, 36, 60], rng.randint(0, 3)):
        rate, prepaid = hourly * rng.uniform(0.4, 0.85), rng.choice([0, 0.5, 1])
        fees = {"upfront": rate * prepaid * 730 * months, "hourly": rate * (1 - prepaid)}
        rent["commitments"].append({"months": months} | fees)
    return rent


def random_ownership(rng):
    of_the_site = {"colocation_per_kw_month": 150, "electricity_per_kwh": 0.2}
    own = some(rng, RUNNING | OWNED | of_the_site) | {"power_w": 200, "idle_power_w": 70}
    own |= {"pue": maybe(rng, 1.1, 1.6), "price_change_per_year": maybe(rng, -0.3, 0.1)}
    own["useful_life_years"] = rng.choice([None, 2, 3, 4])
    if rng.random() < 0.6:
        return own | {"purchase": rng.uniform(1500, 4000), "cold_spares": rng.choice([None, 1])}
    months = rng.choice([m for m in (12, 18, 24, 36) if m <= 12 * (own["useful_life_years"] or 3)])
    lease = {"monthly": rng.uniform(50, 150), "months": months, "buyout": maybe(rng, 0, 500)}
    return {key: own[key] for key in own.keys() - set(OF_A_PURCHASE)} | {"lease": lease}


def maybe(rng, low, high):
    return rng.choice([None, rng.uniform(low, high)])


def contracts(seed, **changes):
    """A small fleet on every kind of contract. `c` bursts to its own offer, `d` and an API."""
    rng = random.Random(seed)
    api = {"per_million_requests": rng.uniform(0.5, 3), "network_per_month": 10}
    offers = [
        offer("rented", rent=random_rent(rng, rng.uniform(0.2, 0.6))),
        offer("other", cores=2, currency="EUR", rent=random_rent(rng, rng.uniform(0.4, 1))),
        offer("hosted", api=api),
        offer("owned", own=random_ownership(rng), lead_time_days=rng.choice([0, 45, 400])),
    ]
    for name in ("rented", "other", "hosted"):
        own = random_ownership(rng) | {"burst_to": name, "bridge_hourly": None}
        offers.append(offer(f"and-{name}", own=own, lead_time_days=rng.choice([0, 0, 45, 400])))
    ids = [each["id"] for each in offers if each["id"] not in ("other", "hosted")]
    endpoint = {"target": "endpoint", "settings": {"url": "http://127.0.0.1:1", "model": "m"}}
    candidates = [
        candidate("c", ids, effort=some(rng, EFFORT)),
        candidate("d", ["other"], effort=some(rng, EFFORT)),
        candidate("e", ["hosted"], **endpoint),
    ]
    profile, peak_rps = [rng.choice([1, 2, 4, 4, 8]) for _ in range(24)], rng.uniform(60, 160)
    demand = {"peak_rps": peak_rps, "hourly_profile": profile, "response_kb": 0.3}
    demand["daily_requests"] = peak_rps * 3600 * sum(profile) / max(profile)
    demand["growth_per_year"] = rng.choice([0, rng.uniform(-0.3, 0.3)])
    costs = {"years": rng.randint(1, 5), "electricity_per_kwh": 0.15, "engineer_day": 80}
    costs |= {"discounting": rng.choice(["yearly", "monthly"])} | some(rng, {"discount_rate": 0.2})
    if rng.random() < 0.5:
        costs["tax"] = {"rate": rng.uniform(0.1, 0.4), "depreciation_years": rng.randint(1, 6)}
    sizing = {"spare_nodes": rng.randint(0, 1), "active_regions": rng.choice([None, None, 3])}
    stated = {"demand": demand, "costs": costs, "sizing": sizing}
    workload = make_workload(candidates, **stated | changes)
    results = [measured(each, rng.uniform(40, 90), spread=0.1) for each in workload.candidates]
    return workload, make_prices(offers, exchange_rates={"EUR": 1.1}), results


def winner_of(workload, prices, results):
    ranking = rank_options(workload, prices, results, make_context())
    return ranking.id_of(ranking.winner)
