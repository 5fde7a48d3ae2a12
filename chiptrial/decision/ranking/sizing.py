"""How a kind of workload turns a candidate's result and an offer into a fleet to be priced."""

import math

from chiptrial.decision.cost.entries import Entry
from chiptrial.decision.cost.items import ENERGY_ITEMS, OMITTED_WITHOUT
from chiptrial.decision.cost.usage import FleetUsage
from chiptrial.spec.prices.schema import NODE_TERMS, OF_A_PURCHASE, PART_PRICES
from chiptrial.spec.record.results import CandidateResult
from chiptrial.spec.workload.schema import Workload


class KindSizing:
    """Each kind's `sizing.py` has a subclass."""

    usage: type[FleetUsage]
    entry: type[Entry] = Entry
    stepped_inputs: tuple[str, ...] = ()  # of its demand: whole nodes make cost a staircase in them
    smooth_inputs: tuple[str, ...] = ()  # the others that are searched for flip points
    search_up_to_rps = 0.0  # for a break-even, where speed can matter however small the demand
    more_evidence = "A longer profile gives more requests; a quality gate needs more rows."

    # A replica's speed is its capacity, in the terms that the kind's users know it by.
    speed_input = "capacity_rps"
    speed_field = "capacity_rps"  # of a result
    speed_unit = "requests/s"

    def speed(self, capacity_rps: float) -> float:
        return capacity_rps

    def measured_speed(self, result: CandidateResult) -> float | None:
        return result.capacity_rps

    def hours_by_share(self, workload: Workload) -> dict[float, float]:
        """Hours a day at each share of the peak rate."""
        return {1.0: 24.0}

    def input_bounds(self, key: str, workload: Workload) -> tuple[float, float]:
        """The values that a workload could state."""
        return 0, math.inf

    def omitted_prices(self, entry: Entry, workload: Workload) -> set[str]:
        omitted = {key for key, value in entry.offer.terms if value is None}
        if entry.offer.api:
            omitted -= {*NODE_TERMS, "per_million_requests"}  # it has no nodes, and few charge that
            omitted -= set(PART_PRICES.values())  # those tokens are priced with the rest
        if own := entry.offer.own:
            omitted -= set(OF_A_PURCHASE if own.lease else ())
            omitted -= {"bridge_hourly"} if own.burst_to else set()
            omitted -= {"rack_per_node_month"} if own.colocation_per_kw_month else set()
        if not workload.demand.response_kb:
            omitted.add("egress_per_gb")
        if not workload.demand.response_kb and not workload.demand.request_kb:
            omitted.add("transfer_per_gb")
        return omitted

    def unpriced_items(self, entry: Entry, workload: Workload) -> list[str]:
        """Those that this way of paying can have, apart from labour."""
        omitted = self.omitted_prices(entry, workload)
        names = [item for item, key in OMITTED_WITHOUT.items() if key in omitted]
        if own := entry.offer.own:
            tariffs = {own.electricity_per_kwh, workload.costs.electricity_per_kwh}
            if tariffs == {None} or entry.draw is None:
                names += [item.name for item in ENERGY_ITEMS]
        return names


class JobSizing(KindSizing):
    """For work that starts and ends, and that loses some of itself when spot nodes are taken."""

    def unpriced_items(self, entry: Entry, workload: Workload) -> list[str]:
        names, rent = super().unpriced_items(entry, workload), entry.offer.rent
        is_on_spot = rent and rent.spot_hourly and workload.sizing.spot_share
        if is_on_spot and "spot_interruptions_per_day" in self.omitted_prices(entry, workload):
            names.append("interruptions")
        return names
