"""Several online workloads on one fleet. Each keeps whole replicas, and they share the spares."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from chiptrial.decision.cost.bill import Bill
from chiptrial.decision.cost.entries import Entry
from chiptrial.decision.cost.table import OF_PARTNER, CostTable
from chiptrial.decision.cost.usage import ZERO
from chiptrial.decision.gates.limits import limits_on
from chiptrial.decision.gates.options import limit_gates
from chiptrial.decision.ranking.scoring import Ranking
from chiptrial.kinds.online.sizing import OnlineUsage
from chiptrial.spec.evidence.tables import Floats
from chiptrial.spec.kinds.online import Demand
from chiptrial.spec.workload.costs import Effort
from chiptrial.stats.fleet import nodes_for

# The pool takes the most cautious of the workloads' figures.
_HIGHEST = (
    *("spare_nodes", "active_regions", "spot_overhead", "ramp_per_minute", "node_start_minutes"),
    *("startup_s", "replacement_hours", "metered_w", "metered_idle_w", "peak_power_w"),
)
_LOWEST = ("spot_share", "most_owned")
_SUMMED = (*Effort.model_fields, "credits.amount", f"{OF_PARTNER}credits.amount")
_OF_FAILURES = ("node_failures_per_year", "replacement_hours", "outage_s")


@dataclass(frozen=True)
class Tenant:
    """One workload's option on the shared offer."""

    ranking: Ranking
    option: int

    @property
    def entry(self) -> Entry:
        return self.ranking.entries[self.option]

    @cached_property
    def table(self) -> CostTable:
        return self.ranking.table.only(np.array([self.option]))

    @property
    def demand(self) -> Demand:
        demand = self.ranking.workload.demand
        assert isinstance(demand, Demand)
        return demand

    @property
    def partner_size(self) -> float | None:
        """Of a node that it bursts to, in owned nodes. None if another candidate runs there."""
        partner = self.entry.partner or self.entry
        return (
            partner.replicas / self.entry.replicas if partner.result is self.entry.result else None
        )


@dataclass(frozen=True, kw_only=True)
class PooledUsage(OnlineUsage):
    """Work is counted in seconds of a whole node, so a node's capacity is 1."""

    tenants: tuple[Tenant, ...]
    peak_shares: tuple[list[float], ...]  # of each tenant, in each part of the day

    @cached_property
    def work(self) -> list[Floats]:
        return [each.requests / each.table.node_capacity_rps for each in self.apart]

    @cached_property
    def apart(self) -> list[OnlineUsage]:
        return [OnlineUsage(tenant.table, self.case) for tenant in self.tenants]

    @cached_property
    def loads(self) -> list[Floats]:
        """The nodes that each tenant's replicas fill, in each part of the day."""
        return [
            nodes_for(
                np.reshape(shares, (-1, 1, 1, 1)) * each.peak_rps,
                *(each.table["capacity_rps"], each.table["max_utilization"], ZERO),
            )
            / each.table["replicas"]
            for each, shares in zip(self.apart, self.peak_shares, strict=True)
        ]

    @cached_property
    def requests(self) -> Floats:
        requests: Floats = np.sum(self.work, axis=0) * self.share
        return requests

    @cached_property
    def peak_rps(self) -> Floats:
        peak: Floats = np.sum(self.loads, axis=0).max(axis=0)
        return peak

    def shares(self, like: Floats) -> Floats:
        shares: Floats = np.sum(self.loads, axis=0) / self.peak_rps
        return shares.reshape(len(shares), *[1] * (like.ndim - 3), *shares.shape[1:])


def pooled_usage(tenants: list[Tenant]) -> PooledUsage:
    hours, peak_shares = _parts_of_the_day(tenants)
    table, one = tenants[0].table, np.ones((1, 1))

    def of_all(key: str) -> Floats:
        return np.stack([tenant.table[key] for tenant in tenants])

    inputs = {key: of_all(key).max(axis=0) for key in _HIGHEST}
    inputs |= {key: of_all(key).min(axis=0) for key in _LOWEST}
    inputs |= {key: of_all(key).sum(axis=0) for key in _SUMMED if key in table.inputs}
    inputs |= dict.fromkeys(("capacity_rps", "replicas", "max_utilization"), one)
    inputs["max_capex"] = min(filter(np.any, of_all("max_capex")), default=ZERO)
    if table.has("bursts"):
        inputs[f"{OF_PARTNER}capacity_rps"] = one * (tenants[0].partner_size or 1)
        inputs[f"{OF_PARTNER}replicas"] = one
    table = replace(table.varied(inputs), hours_by_share=dict(enumerate(hours)))
    usage = PooledUsage(table, tenants=tuple(tenants), peak_shares=peak_shares)
    sizes = {
        key: sum(each.requests * each.table[key] for each in usage.apart) / usage.requests
        for key in ("request_kb", "response_kb")
    }
    return replace(usage, table=table.varied(sizes))


def _parts_of_the_day(tenants: list[Tenant]) -> tuple[list[float], tuple[list[float], ...]]:
    """Their hours, and each tenant's share of its peak in them.

    A workload with no hourly profile is taken to peak when the others are busiest.
    """
    profiles = {
        index: np.array(profile) / max(profile)
        for index, tenant in enumerate(tenants)
        if (profile := tenant.demand.hourly_profile)
    }
    nodes = [each.demand.peak_rps / each.table.node_capacity_rps[0, 0] for each in tenants]
    load = sum((shares * nodes[index] for index, shares in profiles.items()), np.zeros(24))
    busiest = np.argsort(-load, kind="stable")
    ends = sorted({*range(25), *(tenant.demand.peak_hours_per_day for tenant in tenants)})

    def share_of(index: int, start: float) -> float:
        if index in profiles:
            return float(profiles[index][busiest[int(start)]])
        is_peak = start < tenants[index].demand.peak_hours_per_day
        return 1.0 if is_peak else min(tenants[index].table.hours_by_share)

    shares = tuple([share_of(index, start) for start in ends[:-1]] for index in range(len(tenants)))
    return [end - start for start, end in pairwise(ends)], shares


def failures(usage: PooledUsage) -> Iterator[str]:
    """Each workload's gates on a fleet hold for the shared one, but for its own budget."""
    for tenant in usage.tenants:
        workload = tenant.ranking.workload
        gates = workload.gates.model_copy(update={"budget": None, "required_by": None})
        own = {key: tenant.table[key] for key in _OF_FAILURES if gates.availability}
        bill = Bill(replace(usage, table=usage.table.varied(own)))
        sizing = workload.sizing.model_copy(
            update={"spare_nodes": usage.table["spare_nodes"][0, 0]}
        )
        stated = workload.model_copy(update={"gates": gates, "sizing": sizing})
        limits = limits_on(bill, stated, tenant.ranking.today, counts_interruptions=True)
        for gate in limit_gates(tenant.entry, 0, limits):
            if gate.verdict != "pass":
                yield f"{gate.name}: {gate.detail}"
