"""An edge fleet is as many devices as the demand states, each running one copy of the model."""

from functools import cached_property
from typing import Any

import numpy as np

from chiptrial.decision.cost.entries import Entry
from chiptrial.decision.cost.table import DAYS_PER_YEAR
from chiptrial.decision.cost.usage import ONE, ZERO, FleetLimit, FleetUsage
from chiptrial.decision.gates.limits import lacks_power
from chiptrial.decision.gates.verdicts import at_most, unsettled
from chiptrial.decision.ranking.sizing import KindSizing
from chiptrial.spec.evidence.tables import Floats
from chiptrial.spec.kinds.edge import EdgeDemand
from chiptrial.spec.workload.costs import SECONDS_PER_DAY
from chiptrial.spec.workload.gates import GateResult, Gates
from chiptrial.spec.workload.schema import Workload
from chiptrial.stats.fleet import nodes_for

_OF_A_DATA_CENTRE = ("cooling", "rack", "facility_work")


class EdgeEntry(Entry):
    demand: EdgeDemand
    is_cooled = False

    @property
    def replicas(self) -> int:
        return min(super().replicas, 1)

    def own_gates(self, stated: Gates) -> list[GateResult]:
        name, draw = "edge.max_power_w", self.draw
        if not (stated.edge and (most_w := stated.edge.max_power_w)):
            return []
        if draw is None or (not draw.is_whole and draw.peak_w <= most_w):
            return [unsettled(name, most_w, lacks_power(self), "inconclusive")]
        detail = f"a device draws {draw.peak_w:,.4g} W of the {most_w:,g} allowed ({draw.label})"
        return [at_most(name, draw.peak_w, most_w, detail)]


class EdgeUsage(FleetUsage):
    """Each device is a node that is always on, and needs no cooling."""

    @cached_property
    def nodes_needed(self) -> Floats:
        return nodes_for(self.scaled(self.table["devices"]), ONE, ONE, ZERO)

    @cached_property
    def requests(self) -> Floats:
        return self.nodes_needed * self.table["daily_requests_per_device"] * DAYS_PER_YEAR

    @property
    def peak_rps(self) -> Floats:
        return self.requests / DAYS_PER_YEAR / SECONDS_PER_DAY

    def limits(self, stated: Gates) -> list[FleetLimit]:
        load_rps = self.table["daily_requests_per_device"] / SECONDS_PER_DAY
        sustained_rps = self.table["capacity_rps"] * self.table["max_utilization"]
        excess = (
            "a device gets {observed:,.4g} requests/s, and sustains {threshold:,.4g} with headroom"
        )
        return [FleetLimit("device_load", load_rps, sustained_rps, excess)]

    def unit_costs(self, option: int, total: float, per_million: float) -> dict[str, Any]:
        return super().unit_costs(option, total, per_million) | {
            "per_device": total / self.nodes_needed[:, 0, option].max(),
            "per_device_year": total / self.discounted(self.nodes_needed, option),
        }


class EdgeSizing(KindSizing):
    usage, entry = EdgeUsage, EdgeEntry
    stepped_inputs = ("devices",)
    smooth_inputs = ("daily_requests_per_device",)
    search_up_to_rps = 1e4

    def input_bounds(self, key: str, workload: Workload) -> tuple[float, float]:
        return (1, np.inf) if key == "devices" else super().input_bounds(key, workload)

    def omitted_prices(self, entry: Entry, workload: Workload) -> set[str]:
        assert isinstance(entry, EdgeEntry)
        omitted = super().omitted_prices(entry, workload)
        if (own := entry.offer.own) and (own.lease or not entry.demand.replaced_per_year):
            omitted.add("replaced_per_year")
        return omitted

    def unpriced_items(self, entry: Entry, workload: Workload) -> list[str]:
        names = super().unpriced_items(entry, workload)
        return [name for name in names if name not in _OF_A_DATA_CENTRE]
