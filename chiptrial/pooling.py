"""`chiptrial cost --pool`: each workload's capacities, and the offers on which all can run."""

import datetime
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from chiptrial.decision.cost.bill import Bill
from chiptrial.decision.decide import priced_options, stated_ranking
from chiptrial.decision.explain.contracts import contract_warnings, flat_rents
from chiptrial.decision.explain.options import stale_price_warnings
from chiptrial.decision.explain.wording import listed
from chiptrial.decision.ranking.scoring import NOBODY, Ranking, rank_options
from chiptrial.errors import InputError
from chiptrial.kinds import Kind
from chiptrial.kinds.online.pool import Tenant, failures, pooled_usage
from chiptrial.spec.prices.schema import Prices
from chiptrial.spec.record.pool import Pool, PooledOption, PoolShare
from chiptrial.spec.record.schema import RULES_VERSION
from chiptrial.spec.workload.named_offers import named_offers
from chiptrial.spec.workload.reading import TrialSpec
from chiptrial.tracking.records import decision_in_force
from chiptrial.watch.changes import Snapshot, needs_a_trial

_NOT_MEASURED = (
    "The workloads were never measured on one node together. Each replica is taken to keep its "
    "capacity there, and replicas to move between nodes as demand does."
)


@dataclass(frozen=True)
class _Member:
    ranking: Ranking
    warnings: list[str]

    def tenants(self) -> dict[str, Tenant]:
        """By offer, the best option that passes on it."""
        ranking = self.ranking
        on_nodes = (int(o) for o in ranking.passing[::-1] if not ranking.entries[o].offer.api)
        return {ranking.entries[option].offer.id: Tenant(ranking, option) for option in on_nodes}


def pooled(
    specs: list[TrialSpec], stated_rps: dict[str, float], project: Path, today: datetime.date
) -> Pool:
    """`stated_rps` is by candidate, or by WORKLOAD/CANDIDATE, and comes before a record."""
    if problems := list(_problems(specs)):
        raise InputError(*problems)
    sharing = Counter(name for spec in specs for name in named_offers(spec.workload, spec.prices))
    members = [
        _member(spec, _its_credits(spec.prices, sharing), stated_rps, project, today)
        for spec in specs
    ]
    by_offer = [member.tenants() for member in members]
    warnings = [*(warning for member in members for warning in member.warnings), _NOT_MEASURED]
    if flat := [
        s.workload.name for s in specs if not getattr(s.workload.demand, "hourly_profile", 0)
    ]:
        warnings.append(
            f"With no demand.hourly_profile, {listed(flat)} may peak when the rest do, and that is "
            "what is priced."
        )
    if any(o.rent and o.rent.credits and sharing[o.id] > 1 for o in specs[0].prices.offers):
        warnings.append(
            "An offer's credits are granted once, so separate fleets split them evenly."
        )
    options = []
    for offer in sorted(set.intersection(*map(set, by_offer))):
        tenants = [each[offer] for each in by_offer]
        _refuse_unlike(offer, tenants)
        sizes = {tenant.partner_size for tenant in tenants}
        if len(sizes) > 1 or None in sizes:
            warnings.append(
                f"{offer} is left out: a pool bursts only to the same candidates' nodes."
            )
        else:
            options.append(_option(offer, tenants))
    if not options:
        raise InputError(
            "The workloads pass on no offer with nodes that they all name. Add one to each."
        )
    options.sort(key=lambda option: option.base)
    best = next((option for option in options if not option.failures), None)
    if best and by_offer[0][best.offer].entry.offer.own:
        warnings += _falling_rents(best.offer, members)
    apart = sum(share.separate_total for share in options[0].shares)
    return Pool(
        currency=specs[0].prices.currency,
        options=options,
        best_offer=best and best.offer,
        separate_total=apart,
        saving=best and apart - best.base,
        warnings=list(dict.fromkeys(warnings)),
    )


def _falling_rents(bought: str, members: list[_Member]) -> Iterator[str]:
    if flat := sorted(set().union(*(flat_rents(member.ranking) for member in members))):
        yield (
            f"Rents on {listed(flat)} are taken to stay flat. If they fall, {bought} may lose. "
            "State rent.price_change_per_year."
        )


def _problems(specs: list[TrialSpec]) -> Iterator[str]:
    first, names = specs[0], [spec.workload.name for spec in specs]
    if len(specs) < 2:
        yield "--pool needs two workloads or more. Add another."
    for index, spec in enumerate(specs):
        file, workload, other = spec.file, spec.workload, first.file.path
        if workload.name in names[:index]:
            yield file.problem(["name"], "is another workload's too. Give each its own.")
        if workload.kind != "online":
            yield file.problem(["kind"], "has no hourly demand. Only online workloads are pooled.")
        if spec.prices.currency != first.prices.currency:
            yield file.problem(["prices"], f"is in another currency than {other}'s. Use one.")
        for key, value in workload.costs:
            if key != "carbon_kg_per_kwh" and value != getattr(first.workload.costs, key):
                problem = f"differs from that of {other}, and one fleet has one. Make them equal."
                yield file.problem(["costs", key], problem)


def _refuse_unlike(offer: str, tenants: list[Tenant]) -> None:
    first, *others = ([(s.offer, s.exchange_rate) for s in each.entry.sides] for each in tenants)
    if any(other != first for other in others):
        raise InputError(f"The workloads' price files differ on {offer}. Give them the same file.")


def _its_credits(prices: Prices, sharing: Counter[str]) -> Prices:
    stated = prices.model_dump()
    for offer in stated["offers"]:
        if offer["rent"] and offer["rent"]["credits"]:
            offer["rent"]["credits"]["amount"] /= max(sharing[offer["id"]], 1)
    return Prices.model_validate(stated)


def _member(
    spec: TrialSpec,
    prices: Prices,
    stated_rps: dict[str, float],
    project: Path,
    today: datetime.date,
) -> _Member:
    workload, warnings = spec.workload, spec.warnings()
    name, sizing = workload.name, Kind.of(workload).sizing
    capacities = {
        each.name: rps
        for each in workload.candidates
        if (rps := stated_rps.get(f"{name}/{each.name}") or stated_rps.get(each.name))
    }
    if capacities:
        ranking = stated_ranking(workload, prices, sizing, capacities, today)
        warnings.append(f"The capacities of {name} are as stated: nothing was measured.")
    elif stored := decision_in_force(project, name) or decision_in_force(
        spec.file.path.parent, name
    ):
        record = stored.record
        context = record.context.model_copy(update={"rules_version": RULES_VERSION})
        ranking = rank_options(workload, prices, record.candidates, context, sizing=sizing)
        ranking = replace(ranking, today=today)
        then, now = (Snapshot.of(e.workload, e.prices, context, None) for e in (stored, spec))
        if needs_a_trial(then, now):
            warnings.append(
                f"{name} has changed since its record, which may not hold. Run it again."
            )
        if record.status != "decided":
            warnings.append(
                f"The record of {name}, {record.id}, is not one to sign: see its report."
            )
    else:
        raise InputError(
            f"{name} has no record here. Run it first, or state a capacity, such as "
            f"--capacity {name}/{workload.candidates[0].name}=100."
        )
    if ranking.winner == NOBODY:
        raise InputError(f"No option of {name} passes its gates, so it has nothing to pool.")
    warnings += contract_warnings(ranking, flips=[])
    warnings += stale_price_warnings(priced_options(ranking, prices))
    return _Member(ranking, warnings)


def _option(offer: str, tenants: list[Tenant]) -> PooledOption:
    usage = pooled_usage(tenants)
    cases, base = tenants[0].ranking.workload.costs.demand_cases, Bill(usage)
    low, high = (base.in_case(case).total.item() for case in (cases.low, cases.high))
    hours = [float(usage.over_the_year(load).sum()) for load in usage.loads]
    shares = [
        PoolShare(
            workload=tenant.ranking.workload.name,
            candidate=tenant.entry.candidate.name,
            capacity_basis="measured" if tenant.entry.verdict == "pass" else "stated",
            share=own / sum(hours),
            total=base.total.item() * own / sum(hours),
            separate_total=tenant.ranking.total(tenant.ranking.winner),
        )
        for tenant, own in zip(tenants, hours, strict=True)
    ]
    over_budget = [
        f"budget: {share.workload} pays {share.total:,.0f}, over its budget of {budget:,.0f}"
        for tenant, share in zip(tenants, shares, strict=True)
        if share.total > (budget := tenant.ranking.workload.gates.budget or math.inf)
    ]
    apart = [each.ranking.bills["base"].nodes[:, 0, each.option] for each in tenants]
    return PooledOption(
        offer=offer,
        low=low,
        base=base.total.item(),
        high=high,
        nodes=base.nodes[:, 0, 0].tolist(),
        separate_total=sum(each.ranking.total(each.option) for each in tenants),
        separate_nodes=np.sum(apart, axis=0).tolist(),
        shares=shares,
        failures=[*dict.fromkeys(failures(usage)), *over_budget],
    )
