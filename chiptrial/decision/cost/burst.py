"""A mixed fleet: how many nodes to own in each year, and what is rented beside them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from chiptrial.decision.cost.items import STAND_IN, item_lines, until_arrival
from chiptrial.decision.cost.ledger import Line, by_month, by_year
from chiptrial.decision.cost.owning import owning_lines
from chiptrial.decision.cost.rental import SAVING, flexible_lines
from chiptrial.decision.cost.schedules import Moment
from chiptrial.decision.cost.table import DAYS_PER_YEAR, CostTable, Indices
from chiptrial.decision.cost.usage import FleetUsage
from chiptrial.spec.evidence.tables import Floats

PREFIX = "burst_"
_LEVELS = 48  # fleet sizes that are tried at once. Larger fleets are narrowed down in rounds
_NEARBY = np.arange(-4, 5).reshape(-1, 1, 1, 1)
# What is paid once is as if paid in each year that it is held, less its cost a year later.
_HELD = {"bought": "fleet", "opened": "is_open"}


@dataclass(frozen=True)
class MixedFleet:
    whole: FleetUsage
    forecast: "MixedFleet | None" = None  # if that is at hand

    @cached_property
    def plan(self) -> Floats:
        """The nodes that each option that bursts owns in each year."""
        if self.forecast:
            return self.forecast.plan
        return _cheapest_plan(self.whole.forecast.only(self._bursting))

    @property
    def _bursting(self) -> Indices:
        return np.flatnonzero(self.whole.table["bursts"][0])

    @cached_property
    def parts(self) -> tuple[FleetUsage, FleetUsage]:
        """What each option's own offer serves, and what its partner does."""
        whole, plan, bursting = self.whole, self.plan, self._bursting
        nodes = np.empty(np.broadcast_shapes(whole.fleet.shape, (*plan.shape[:2], 1)))
        nodes[:] = whole.fleet
        # The plan stands in every case, but for later nodes that this one could never use.
        nodes[..., bursting] = np.minimum(plan, nodes[..., bursting])
        return whole.split(nodes)

    @cached_property
    def stand_in(self) -> FleetUsage:
        """The partner with all of the demand, as it is until the first nodes arrive."""
        return self.whole.split(self.whole.fleet * (1 - self.whole.table["bursts"]))[1]

    def partner_lines(self) -> Iterator[Line]:
        lines = _partner_lines(self.parts[1])
        yield from lines
        if (self.whole.table["lead_time_days"] * self.whole.table["bursts"]).any():
            for line in lines:
                if line.is_billed and line.schedule.moment == Moment.THROUGH:
                    more = getattr(self.stand_in, line.per) - line.count
                    schedule, count = until_arrival(more, self.whole.table)
                    yield replace(line, item=STAND_IN, schedule=schedule, count=count)

    def rented(self, quantity: str) -> Floats:
        """A property of the partner's usage that adds up over a year, with the lead time's."""
        usual: Floats = getattr(self.parts[1], quantity)
        whole: Floats = getattr(self.stand_in, quantity)
        return usual + _waiting(self.whole.table) * (whole - usual)

    def rented_at_peak(self, quantity: str) -> Floats:
        usual, whole = getattr(self.parts[1], quantity), getattr(self.stand_in, quantity)
        return np.asarray(np.where(_waiting(self.whole.table), whole, usual))


def _waiting(table: CostTable) -> Floats:
    """The share of each year that passes before the first nodes arrive."""
    return np.clip(table["lead_time_days"] / DAYS_PER_YEAR - table.year, 0, 1)


def _partner_lines(usage: FleetUsage) -> list[Line]:
    return [*flexible_lines(usage, usage.node_hours, PREFIX), *item_lines(usage, PREFIX)]


def _cheapest_plan(usage: FleetUsage) -> Floats:
    """The nodes to own in each year, which never become fewer, within the limits on a fleet."""
    table = usage.table
    owned, rented = usage.split(np.ones_like(usage.fleet))
    own_lines = [*owning_lines(owned), *item_lines(owned)]
    own_rates = _rates(own_lines)
    rented_rates = {
        per: rates * (1 - _waiting(table)) for per, rates in _rates(_partner_lines(rented)).items()
    }
    most = np.minimum(usage.fleet[-1], table["most_owned"]) * usage.every_year
    most = _within_capex(most, own_lines, table)

    def best_of(levels: Floats) -> Floats:
        parts = usage.split(levels[:, None] * usage.every_year)
        terms = [
            (rate, getattr(part, per))
            for part, rates in zip(parts, (own_rates, rented_rates), strict=True)
            for per, rate in rates.items()
            if rate.any()
        ]
        costs = np.where(levels[:, None] <= most, 0, np.inf)
        for rate, count in terms:
            if count.ndim == costs.ndim:  # the others are the same at every level
                costs = costs + rate * count
        return _cheapest_rise(levels, costs)

    largest = most[-1]
    step = np.maximum(np.ceil(largest / _LEVELS), 1)
    count = int(min(largest.max(), _LEVELS)) + 1
    plan = best_of(np.minimum(np.arange(count).reshape(-1, 1, 1) * step, largest))
    while (step > 1).any():
        step = np.ceil(step / 4)
        nearby = np.clip(plan + _NEARBY * step, 0, largest).reshape(-1, *plan.shape[1:])
        plan = best_of(np.sort(nearby, axis=0))
    return _within_capex(plan, own_lines, table)


def _rates(lines: list[Line]) -> dict[str, Floats]:
    """What one of each thing that they count adds to the total, by the year that it is held in."""
    found: dict[str, Floats] = {}
    for line in lines:
        rates = -np.diff(line.rates, axis=0, append=0) if line.per in _HELD else line.rates
        per = _HELD.get(line.per, line.per)
        found[per] = found.get(per, 0) + rates
    return found


def _within_capex(plan: Floats, lines: list[Line], table: CostTable) -> Floats:
    """Each year adds the nodes that leave room for their own replacements and buyouts too."""
    if not table.has("max_capex"):
        return plan

    def upfront(per: str, count: Floats) -> Floats:
        counted = (replace(e, count=count) for e in lines if e.is_upfront and e.per == per)
        return by_year(by_month(counted, table))

    left, owned = table["max_capex"] * SAVING, [np.zeros((1, 1))]
    for year, wanted in enumerate(plan):
        is_now = np.where(table.year == year, 1.0, 0.0)
        node, opening = upfront("bought", is_now), upfront("opened", is_now) * (owned[-1] == 0)
        room = np.floor((left - opening) / np.maximum(node, 1e-9)).min(axis=0)
        added = np.clip(np.minimum(wanted - owned[-1], room), 0, None)
        left = left - node * added - opening * (added > 0)
        owned.append(owned[-1] + added)
    return np.stack(np.broadcast_arrays(*owned[1:]))


def _cheapest_rise(levels: Floats, costs: Floats) -> Floats:
    """One of the rising `levels` for each year, never a lower one, at the least sum of `costs`."""
    so_far = [costs[:, 0]]
    for year in range(1, costs.shape[1]):
        so_far.append(costs[:, year] + np.minimum.accumulate(so_far[-1], axis=0))
    levels = np.broadcast_to(levels, so_far[-1].shape)
    plan = [levels[-1]]
    for totals in reversed(so_far):
        allowed = np.where(levels <= plan[-1], totals, np.inf)
        least = allowed.min(axis=0)
        lowest = (allowed <= least + np.abs(least) * (SAVING - 1)).argmax(axis=0)
        plan.append(np.take_along_axis(levels, lowest[None], axis=0)[0])
    return np.stack(plan[:0:-1])
