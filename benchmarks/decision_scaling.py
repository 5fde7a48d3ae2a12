"""How the time to decide, with flip points and odds, grows from 200 options to 2,000.

Run: python benchmarks/decision_scaling.py
The measurements that go in are invented, since only the arithmetic is timed.
"""

import random
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from chiptrial.decision.decide import decide
from chiptrial.kinds.online.sizing import OnlineSizing
from support.decisions import (
    candidate,
    make_context,
    make_prices,
    make_workload,
    offer,
    results_for,
)

OFFERS_PER_CANDIDATE = 10
REPEATS = 3
FIELDS = {
    "": "Three years of rents, reservations and purchases",
    "contracts": "Five years of commitments, credits, leases, replacements and tax",
    "mixed": "The same, with three options in ten a mixed fleet",
}
MOST_SECONDS, MOST_RATIO = 2, 12


def terms(rng, owned):
    if owned:
        own = {"purchase": rng.uniform(2000, 4000), "power_w": 170, "idle_power_w": 60}
        return {"own": own | {"rack_per_node_month": 35, "support_per_year": 0.1}}
    hourly = rng.uniform(0.3, 0.6)
    reserved = {"reserved_1y_hourly": hourly * 0.7, "reserved_3y_hourly": hourly * 0.5}
    return {"rent": {"hourly": hourly, "autoscale": True, "storage_per_node_month": 4} | reserved}


def contract_terms(rng, number, bursts):
    """Of every three offers, one commits, one leases, and one buys and may burst to the first."""
    if number % 10 % 3 == 0:
        hourly = rng.uniform(0.3, 0.6)
        terms = [{"months": 12, "hourly": hourly * 0.7}]
        terms += [{"months": 36, "upfront": hourly * 6000, "hourly": hourly * 0.25}]
        rent = {"hourly": hourly, "autoscale": True, "price_change_per_year": -0.1}
        return {
            "rent": rent | {"commitments": terms, "credits": {"amount": 5000, "expire_month": 6}}
        }
    own = {"power_w": 170, "idle_power_w": 60, "colocation_per_kw_month": 150}
    if number % 10 % 3 == 1:
        return {"own": own | {"lease": {"monthly": rng.uniform(60, 120), "months": 36}}}
    own |= {"purchase": rng.uniform(2000, 4000), "useful_life_years": 4, "resale_share": 0.1}
    return {"own": own | {"burst_to": f"o{number - 2}" if bursts else None}}


def field(options, contracts):
    """Each option has an offer of its own, so the inputs to search grow with the options."""
    rng = random.Random(0)
    stated = (
        contract_terms(rng, i, contracts == "mixed") if contracts else terms(rng, i % 3 == 0)
        for i in range(options)
    )
    offers = [offer(f"o{i}", cores=8, **each) for i, each in enumerate(stated)]
    costs = {"electricity_per_kwh": 0.15, "engineer_day": 800, "discount_rate": 0.08}
    if contracts:
        costs |= {
            "years": 5,
            "discounting": "monthly",
            "tax": {"rate": 0.2, "depreciation_years": 4},
        }
    ids = [each["id"] for each in offers]
    candidates = [
        candidate(
            f"c{start}",
            ids[start : start + OFFERS_PER_CANDIDATE],
            effort={"porting_days": rng.randint(2, 20), "operations_days_per_month": 1},
            ratings={"portability": rng.randint(3, 5)},
        )
        for start in range(0, options, OFFERS_PER_CANDIDATE)
    ]
    workload = make_workload(
        candidates,
        gates={"max_power_kw": 20},
        demand={"daily_requests": 172_800_000, "peak_rps": 5000, "growth_per_year": 0.25},
        costs=costs,
        weights={"cost": 6, "deployment_time": 1, "portability": 1},
    )
    capacities = {each["name"]: rng.uniform(40, 110) for each in candidates}
    return workload, make_prices(offers), results_for(workload, capacities, spread=0.1)


def seconds_to_decide(options, contracts):
    inputs, times = field(options, contracts), []
    for _ in range(REPEATS if options <= 200 else 1):
        start = time.perf_counter()
        decision = decide(*inputs, make_context(), sizing=OnlineSizing())
        times.append(time.perf_counter() - start)
    searched = len({flip.input for flip in decision.flips}) + len(decision.steady)
    print(
        f"{options:>5,} options: {min(times):6.2f} s (best of {len(times)}), "
        f"{searched:,} inputs searched, {len(decision.flips):,} flip points"
    )
    return min(times)


if __name__ == "__main__":
    for contracts, title in FIELDS.items():
        print(f"{title}:")
        small, large = (seconds_to_decide(options, contracts) for options in (200, 2000))
        target = f"200 in {MOST_SECONDS} s, ratio up to {MOST_RATIO}"
        print(f"ratio {large / small:.1f} (target: {target})")
