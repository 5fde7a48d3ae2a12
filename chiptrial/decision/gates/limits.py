"""The option gates that depend on the size or cost of a fleet, so that other inputs move them."""

import datetime
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from chiptrial.decision.cost.bill import Bill
from chiptrial.decision.cost.entries import Entry
from chiptrial.decision.cost.table import DAYS_PER_YEAR, CostTable
from chiptrial.decision.cost.usage import FleetLimit, FleetUsage
from chiptrial.spec.evidence.tables import Floats
from chiptrial.spec.workload.schema import Workload
from chiptrial.stats.fleet import down_share, spares_to_pass, unavailability


def limits_on(
    base: Bill, workload: Workload, today: datetime.date, counts_interruptions: bool
) -> list[FleetLimit]:
    gates, table = workload.gates, base.usage.table
    largest = base.in_case(workload.costs.demand_cases.high)
    high = largest.usage
    limits = [*_fleet_limits(largest, workload), *_rate_limits(high, lambda: high.peak_rps)]
    limits += [*high.limits(gates), *_partner_limits(largest)]
    if gates.failure and not workload.sizing.spare_nodes:
        limits.append(_cover_without_spares(base.usage))
    if gates.availability:
        limits.append(_availability(largest, gates.availability.min, counts_interruptions))
    if gates.budget:
        excess = "it costs {observed:,.0f}, over the budget of {threshold:,.0f}"
        limits.append(
            FleetLimit("budget", base.total, np.full((1, len(table)), gates.budget), excess)
        )
    if gates.max_capex:
        excess = "it pays {observed:,.0f} up front in one year, over the limit of {threshold:,.0f}"
        limits.append(FleetLimit("max_capex", base.upfront.max(axis=0), table["max_capex"], excess))
    if gates.required_by:
        days_left = np.full((1, len(table)), float((gates.required_by - today).days))
        excess = f"it takes {{observed:g}} days to deploy, which is after {gates.required_by}"
        days = table.deployment_days
        limits.append(FleetLimit("required_by", days, days_left, excess, needs_capacity=False))
    return limits


def _fleet_limits(high: Bill, workload: Workload) -> Iterator[FleetLimit]:
    """These hold in the largest year of the high case."""
    gates, table = workload.gates, high.usage.table
    has_quota = np.isfinite(table["quota_nodes"]).any()
    if not (has_quota or gates.max_power_kw or gates.max_rack_units):
        return
    fleet = high.on_offer.fleet.max(axis=0)
    if has_quota:
        yield _quota(fleet, table)
    if gates.max_power_kw:
        yield FleetLimit(
            "max_power_kw",
            fleet * table["peak_power_w"] / 1000,
            np.where(table["owned"], gates.max_power_kw, np.inf),
            "its fleet draws {observed:,.4g} kW, over the limit of {threshold:,g}",
            lacks=lacks_power,
            remark=lambda entry, *_: f"power is {entry.draw.label}" if entry.draw else "",
        )
    if gates.max_rack_units:
        yield FleetLimit(
            "max_rack_units",
            fleet * table["rack_units"],
            np.where(table["owned"], gates.max_rack_units, np.inf),
            "its fleet fills {observed:,g} rack units, over the limit of {threshold:,g}",
            lacks=_lacks_rack_units,
        )


def _quota(fleet: Floats, table: CostTable) -> FleetLimit:
    excess = "it needs {observed:,.0f} nodes, over its quota of {threshold:,.0f}"
    return FleetLimit("quota_nodes", fleet, table["quota_nodes"], excess)


def _partner_limits(high: Bill) -> Iterator[FleetLimit]:
    """Those of the offer that an option bursts to, on what it is left with."""
    if (mixed := high.mixed) is None:
        return
    table = high.usage.table
    limits = list(_rate_limits(mixed.stand_in, lambda: mixed.rented_at_peak("peak_rps")))
    if np.isfinite(table.partner["quota_nodes"]).any():
        limits.append(_quota(mixed.rented_at_peak("fleet").max(axis=0), table.partner))
    for limit in limits:
        yield replace(
            limit,
            name=f"burst_to.{limit.name}",
            threshold=np.where(table["bursts"], limit.threshold, np.inf),
            excess=f"where it bursts to, {limit.excess}",
        )


def lacks_power(entry: Entry) -> str:
    if entry.draw is None:
        return f"its offer does not state {entry.offer.payment}.power_w, and no meter measured it"
    return "" if entry.draw.is_whole else entry.draw.source


def _lacks_rack_units(entry: Entry) -> str:
    is_stated = entry.offer.own and entry.offer.own.rack_units
    return "" if is_stated else "its offer does not state own.rack_units"


def _rate_limits(high: FleetUsage, peak_rps: Callable[[], Floats]) -> Iterator[FleetLimit]:
    """A hosted API's, in the largest year of the high case."""
    table = high.table
    if table.has("max_rps"):
        excess = "it needs {observed:,.4g} requests/s, over its rate limit of {threshold:,g}"
        yield FleetLimit("max_rps", peak_rps().max(axis=0), _or_no_limit(table["max_rps"]), excess)
    if table.has("max_tokens_per_minute"):
        excess = "it needs {observed:,.0f} tokens a minute, over its limit of {threshold:,.0f}"
        tokens = high.tokens("input_tokens") + high.tokens("output_tokens")
        most = _or_no_limit(table["max_tokens_per_minute"])
        yield FleetLimit(
            "max_tokens_per_minute", peak_rps().max(axis=0) * 60 * tokens, most, excess
        )


def _availability(high: Bill, least: float, counts_interruptions: bool) -> FleetLimit:
    """In the largest year of the high case: more nodes fail more often."""
    table = high.usage.table
    needed = high.usage.working_nodes.max(axis=0)
    spares = high.usage.nodes_needed.max(axis=0) - needed
    on_spot = _share_on_spot(high) * counts_interruptions
    down = _down_share(table, on_spot)

    def lacks(entry: Entry) -> str:
        rent = entry.offer.rent if counts_interruptions and table.has("spot_share") else None
        uses_spot = rent and (rent.spot_hourly or np.inf) < rent.list_hourly
        if rent and uses_spot and rent.spot_interruptions_per_day is None:
            return "it runs on spot, and its offer has no rent.spot_interruptions_per_day"
        is_lacking = entry.result.evidence == "measured" and entry.outage_s is None
        return "its failure run gave no recovery time" * is_lacking

    def advice(entry: Entry, option: int, holds: bool) -> str:
        if holds:
            return "no recovery time was measured, so none is counted" * (entry.outage_s is None)
        spares = _spares_advice(needed[0, option], down[0, option], least)
        if per_day := table["spot_interruptions_per_day"][0, option] * (on_spot[0, option] > 0):
            return f"with {per_day:g} spot interruptions a day on each node, {spares}"
        return spares

    return FleetLimit(
        "availability",
        1 - unavailability(needed, spares, down),
        np.where(table["hosted"], -np.inf, least),
        "it has enough nodes for {observed:.4%} of the time, under {threshold:.4%}",
        lacks=lacks,
        is_floor=True,
        remark=advice,
    )


def _share_on_spot(high: Bill) -> Floats:
    """Of the fleet at its peak, in the year with the most. Reserved nodes are not on spot."""
    usage = high.usage
    if not (usage.table.has("spot_share") and usage.table.has("spot_hourly")):
        return np.zeros_like(usage.table["spot_share"])
    reserved = high.rental.reserved_nodes / np.maximum(usage.fleet, 1)
    share: Floats = (usage.spot_share * np.clip(1 - reserved, 0, 1)).max(axis=0)
    return share


def _down_share(table: CostTable, on_spot: Floats) -> Floats:
    """Of the fleet's average node. One that is interrupted is replaced like one that fails."""
    failures, away = (
        table["node_failures_per_year"],
        (table["replacement_hours"], table["outage_s"]),
    )
    interruptions = table["spot_interruptions_per_day"] * DAYS_PER_YEAR
    steady, spot = down_share(failures, *away), down_share(failures + interruptions, *away)
    return steady + on_spot * (spot - steady)


def _cover_without_spares(base: FleetUsage) -> FleetLimit:
    """Judged in the base case's tightest year."""
    remaining_rps = (base.fleet - 1) * base.table.node_capacity_rps
    peak_rps = np.broadcast_to(base.peak_rps, remaining_rps.shape)
    year = (remaining_rps / peak_rps).argmin(axis=0)[None]
    return FleetLimit(
        "peak_after_node_loss",
        np.take_along_axis(peak_rps, year, axis=0)[0],
        base.on_nodes(np.take_along_axis(remaining_rps, year, axis=0)[0]),
        "with no spare, losing a node leaves {threshold:,.0f} requests/s for a peak of "
        "{observed:,.0f}",
    )


def _or_no_limit(stated: Floats) -> Floats:
    return np.where(stated, stated, np.inf)


def _spares_advice(needed: float, down: float, least: float) -> str:
    spares = spares_to_pass(needed, down, least)
    if spares is None:
        return "no number of spares would pass"
    return f"{spares} spare node{'s' * (spares != 1)} would pass (sizing.spare_nodes)"
