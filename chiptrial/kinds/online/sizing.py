"""An online fleet is sized for the peak, and a rented one may follow the day's traffic."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from chiptrial.decision.cost.entries import Entry
from chiptrial.decision.cost.table import DAYS_PER_YEAR
from chiptrial.decision.cost.usage import ZERO, FleetUsage
from chiptrial.decision.ranking.sizing import KindSizing
from chiptrial.spec.evidence.tables import Floats
from chiptrial.spec.kinds.online import Demand
from chiptrial.spec.workload.schema import Workload
from chiptrial.stats.fleet import nodes_for

_ROUNDING = 1 + 1e-12  # a rate that exactly fills its nodes leaves nothing over


class OnlineEntry(Entry):
    demand: Demand

    @property
    def success_share(self) -> float:
        runs = [run for run in (self.result.runs.normal, self.result.runs.peak) if run]
        succeeded = sum(run.succeeded for run in runs)
        # With no success there is no unit cost; such an option fails its error gate anyway.
        return succeeded / sum(run.scheduled for run in runs) if succeeded else 1.0

    def numbers(self) -> dict[str, float]:
        peak_per_request = self.demand.peak_rps / self.demand.daily_requests
        return super().numbers() | {"peak_per_request": peak_per_request}


class OnlineUsage(FleetUsage):
    @cached_property
    def requests(self) -> Floats:
        return self.scaled(self.table["daily_requests"]) * DAYS_PER_YEAR

    @cached_property
    def peak_rps(self) -> Floats:
        return self.requests / DAYS_PER_YEAR * self.table["peak_per_request"]

    @cached_property
    def nodes_needed(self) -> Floats:
        return self._nodes_for(self.peak_rps)

    @property
    def working_nodes(self) -> Floats:
        table = self.table
        return nodes_for(self.peak_rps, table.node_capacity_rps, table["max_utilization"], ZERO)

    @cached_property
    def running(self) -> Floats:
        """An autoscaled fleet is ready for whatever demand may reach before a new node serves."""
        if not self.table.has("autoscale"):
            return self.fleet[None]
        scaled = self._nodes_for(self.ready_shares(self.fleet) * self.peak_rps)
        return np.where(self.table["autoscale"], scaled, self.fleet)

    @cached_property
    def lost_share(self) -> Floats:
        """A node that takes an interrupted one's place is paid for before it serves."""
        table = self.table
        stated_h = table["node_start_minutes"] / 60
        start_h = (
            np.where(stated_h, stated_h, table["replacement_hours"]) + table["startup_s"] / 3600
        )
        return table["spot_interruptions_per_day"] / 24 * start_h * table.knows_contracts

    def split(self, owned: Floats) -> tuple[FleetUsage, FleetUsage]:
        own, rented = super().split(owned)
        return own, Overflow(rented.table, share=rented.share, whole=self, owned=owned)

    def share_beyond(self, nodes: Floats) -> Floats:
        rates_rps = self.shares(nodes) * self.peak_rps
        beyond = self.over_the_year(self.beyond_rps(rates_rps, nodes))
        return beyond / self.over_the_year(rates_rps)

    def beyond_rps(self, rate_rps: Floats, nodes: Floats) -> Floats:
        """What so many owned nodes cannot take, with their headroom and spares kept."""
        table = self.table
        working = np.maximum(self.after_a_loss(nodes) - table["spare_nodes"], 0)
        taken_rps = working * (table.node_capacity_rps * table["max_utilization"] * _ROUNDING)
        return np.maximum(rate_rps - taken_rps, 0)

    def ready_shares(self, like: Floats) -> Floats:
        table = self.table
        rise = table["ramp_per_minute"] * (table["node_start_minutes"] + table["startup_s"] / 60)
        return np.minimum(self.shares(like) + rise, 1)

    def over_regions(self, nodes: Floats) -> Floats:
        """The fleet that still has so many nodes when one of its regions is lost."""
        regions = int(self.table["active_regions"][0, 0])
        return regions * np.ceil(nodes / (regions - 1)) if regions > 1 else nodes

    def after_a_loss(self, nodes: Floats) -> Floats:
        """Of the region that has the most."""
        regions = int(self.table["active_regions"][0, 0])
        return nodes - np.ceil(nodes / regions) if regions > 1 else nodes

    def shares(self, like: Floats) -> Floats:
        """Of the peak, along an axis in front of those of `like`."""
        return np.array(list(self.table.hours_by_share)).reshape(-1, *[1] * like.ndim)

    def _nodes_for(self, rate_rps: Floats) -> Floats:
        table = self.table
        headroom = table["max_utilization"], table["spare_nodes"]
        return self.over_regions(nodes_for(rate_rps, table.node_capacity_rps, *headroom))


@dataclass(frozen=True, kw_only=True)
class Overflow(OnlineUsage):
    """The demand above what some owned nodes take, on nodes rented by the hour or a hosted API."""

    whole: OnlineUsage
    owned: Floats

    @cached_property
    def requests(self) -> Floats:
        return self.whole.requests * self.share

    @cached_property
    def peak_rps(self) -> Floats:
        return self.whole.beyond_rps(self.whole.peak_rps, self.owned) * self.whole.table["bursts"]

    @cached_property
    def running(self) -> Floats:
        rates_rps = self.ready_shares(self.owned) * self.whole.peak_rps
        nodes = self._nodes_for(self.whole.beyond_rps(rates_rps, self.owned))
        return nodes * (self.whole.table["bursts"] * (1 - self.table["hosted"]))

    @cached_property
    def fleet(self) -> Floats:
        most: Floats = self.running.max(axis=0)
        return most

    def shares(self, like: Floats) -> Floats:
        return self.whole.shares(like)

    def _nodes_for(self, rate_rps: Floats) -> Floats:
        """With the spares that the owned nodes are too few to be."""
        table = self.table
        spares = np.maximum(table["spare_nodes"] - self.after_a_loss(self.owned), 0)
        nodes = nodes_for(rate_rps, table.node_capacity_rps, table["max_utilization"], spares)
        return self.over_regions(nodes)


class OnlineSizing(KindSizing):
    usage, entry = OnlineUsage, OnlineEntry
    stepped_inputs = ("daily_requests",)

    def hours_by_share(self, workload: Workload) -> dict[float, float]:
        demand = workload.demand
        assert isinstance(demand, Demand)
        if profile := demand.hourly_profile:
            return dict(Counter(hour / max(profile) for hour in profile))
        peak_hours = demand.peak_hours_per_day
        hours = {1.0: peak_hours}
        if peak_hours < 24:
            rest = demand.daily_requests / (demand.peak_rps * 3600) - peak_hours
            share = min(max(rest / (24 - peak_hours), 0.0), 1.0)
            hours[share] = hours.get(share, 0) + 24 - peak_hours
        return hours
