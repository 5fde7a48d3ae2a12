"""Renting: which commitments are signed and when, and the hours that are left to pay as used.

The n-th node of a fleet runs for the same hours whatever the others are rented on. So each such
layer takes its own cheapest path through the terms, found backwards from the horizon.
"""

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from chiptrial.decision.cost.exchanges import Choices, cheapest
from chiptrial.decision.cost.ledger import Line, Price, by_month, by_year, of_a_node
from chiptrial.decision.cost.owning import UNEXPIRED
from chiptrial.decision.cost.schedules import Spans, spans
from chiptrial.decision.cost.table import CostTable
from chiptrial.decision.cost.usage import FleetUsage
from chiptrial.spec.evidence.tables import Flags, Floats
from chiptrial.spec.prices.schema import HOURS_PER_MONTH
from chiptrial.stats.fleet import largest_count

SAVING = 1 + 1e-12  # what only breaks even is not signed for
_LAST_RESORT = 1e9  # times its cost
_FLEXIBLE = -1
_ONE = np.ones((1, 1, 1))


@dataclass(frozen=True)
class Term:
    months: int
    hourly_key: str
    upfront_key: str | None
    offered: Flags  # by option
    starts_every: Floats | int  # months


def _terms(table: CostTable) -> Iterator[Term]:
    for_the_horizon = table["reserved_hourly"] > 0
    yield Term(12, "reserved_1y_hourly", None, table["reserved_1y_hourly"] > 0, 12)
    three_years = (table["reserved_3y_hourly"] > 0) & ~for_the_horizon
    yield Term(36, "reserved_3y_hourly", None, three_years, 36)
    yield Term(12 * table.years, "reserved_hourly", None, for_the_horizon, 12 * table.years)
    for at in table.commitments:
        for months, having in table.groups(f"{at}.months", among=f"{at}.months"):
            yield Term(months, f"{at}.hourly", f"{at}.upfront", having > 0, table["term_step"])


def _hourly(key: str) -> Price:
    return lambda inputs: of_a_node(key)(inputs) * (1 - inputs["discount"])


def flexible_lines(usage: FleetUsage, hours: Floats, prefix: str = "") -> Iterator[Line]:
    """For hours that no commitment covers, which are counted in periods of a year or less."""
    table = usage.table
    every = 12 * table.years // len(hours)
    schedule = spans(table.years, every, every).spread
    on_spot = usage.spot_share * (1 + table["spot_overhead"])
    for item, key, share in (
        ("on_demand", "hourly", (1 - usage.spot_share) * (1 - usage.off_peak_share)),
        ("off_peak", "off_peak_hourly", (1 - usage.spot_share) * usage.off_peak_share),
        ("spot", "spot_hourly", on_spot),
        ("interruptions", "spot_hourly", on_spot * usage.lost_share),
    ):
        if table.has(key):
            yield Line(
                prefix + item, table, _hourly(key), schedule, hours, "node_hours", share, True
            )


@dataclass(frozen=True)
class Rental:
    """Counts are by slot: a year, or the part of one on which every term starts and ends."""

    usage: FleetUsage

    @cached_property
    def terms(self) -> list[Term]:
        """Shortest first."""
        offered = (term for term in _terms(self.usage.table) if term.offered.any())
        return sorted(offered, key=lambda term: term.months)

    @cached_property
    def slot_months(self) -> int:
        return math.gcd(12, *(term.months for term in self.terms))

    @cached_property
    def signed(self) -> list[Floats]:
        """The nodes put on each term in each slot. Those of day one follow the forecast."""
        if not self.terms:
            return []
        forecast = self._affordable(self.usage.forecast, None)
        if self.usage.forecast is self.usage:
            return forecast
        return self._affordable(self.usage, [nodes[0] for nodes in forecast])

    def lines(self) -> Iterator[Line]:
        if self.usage.table.has("hourly"):
            yield from flexible_lines(self.usage, self._flexible_hours)
        for index, (lines, nodes) in enumerate(zip(self._term_lines, self.signed, strict=True)):
            used_share = functools.partial(self._used_share, index)
            yield replace(lines[0], count=nodes, used_share=used_share)
            yield from (replace(line, count=nodes) for line in lines[1:])

    @property
    def reserved_nodes(self) -> Floats:
        """The most in each year."""
        most: Floats = self._in_years(self._committed).max(axis=0)
        return most

    @property
    def paid_hours(self) -> Floats:
        committed = self._committed * self.slot_months * HOURS_PER_MONTH
        hours: Floats = self._in_years(self._flexible_hours + committed).sum(axis=0)
        return hours + self.lost_hours

    @property
    def lost_hours(self) -> Floats:
        flexible: Floats = self._in_years(self._flexible_hours).sum(axis=0)
        return flexible * self.usage.spot_share * self.usage.lost_share

    def _spans(self, term: Term) -> Spans:
        return spans(self.usage.table.years, self.slot_months, term.months)

    @property
    def _slots(self) -> int:
        return 12 * self.usage.table.years // self.slot_months

    @cached_property
    def _term_lines(self) -> list[list[Line]]:
        """Those of one node on each term. The hours within the horizon come first."""
        line = functools.partial(Line, table=self.usage.table, count=_ONE, changes=True)
        found = []
        for term in self.terms:
            span = self._spans(term)
            hours = functools.partial(line, price=_hourly(term.hourly_key), units=HOURS_PER_MONTH)
            lines = [hours("reserved", schedule=span.each_month)]
            lines.append(hours(UNEXPIRED, schedule=span.months_owed))
            if term.upfront_key:
                fee = of_a_node(term.upfront_key)
                lines.append(
                    line("upfront_fees", price=fee, schedule=span.at_start, is_upfront=True)
                )
            found.append(lines)
        return found

    @cached_property
    def _held(self) -> list[Floats]:
        """The nodes that are on each term in each slot."""
        return [
            np.tensordot(self._spans(term).each_month.shares[:, :: self.slot_months], nodes, (0, 0))
            for term, nodes in zip(self.terms, self.signed, strict=True)
        ]

    @cached_property
    def _committed(self) -> Floats:
        return sum(self._held, np.zeros((self._slots, 1, 1)))

    @cached_property
    def _flexible_hours(self) -> Floats:
        if not self.terms:
            return self.usage.node_hours
        return self._hours_above(self._committed)

    def _in_years(self, by_slot: Floats) -> Floats:
        """With the slots of a year along a new first axis."""
        return by_slot.reshape(self.usage.table.years, -1, *by_slot.shape[1:]).swapaxes(0, 1)

    def _hours_above(self, nodes: Floats) -> Floats:
        above = np.maximum(self.usage.running[:, None] - self._in_years(nodes), 0)
        hours = self.usage.over_the_year(above) * self.slot_months / 12
        return hours.swapaxes(0, 1).reshape(self._slots, *hours.shape[2:])

    def _used_share(self, index: int) -> Floats:
        """Longer terms cover the nodes that run the most."""
        below = sum(self._held[index + 1 :], np.zeros_like(self._committed))
        used = self._hours_above(below) - self._hours_above(below + self._held[index])
        paid = np.maximum(self._held[index], 1) * self.slot_months * HOURS_PER_MONTH
        return np.repeat(used / paid, self.slot_months, axis=0)

    @cached_property
    def _term_costs(self) -> list[Floats]:
        """Of signing for one node in each slot; infinite where that is not on offer."""
        month = np.arange(self._slots).reshape(-1, 1, 1) * self.slot_months
        return [
            np.where(
                term.offered & (month % term.starts_every == 0),
                sum(line.rates for line in lines),
                np.inf,
            )
            for term, lines in zip(self.terms, self._term_lines, strict=True)
        ]

    @cached_property
    def _hour_costs(self) -> Floats:
        """Of one flexible hour in each slot."""
        none = np.zeros((self._slots, 1, 1))
        costs = sum((line.rates for line in flexible_lines(self.usage, none)), none)
        return np.where(self.usage.table["hourly"], costs, 1e200)

    def _affordable(self, usage: FleetUsage, day_one: list[Floats] | None) -> list[Floats]:
        """Under max_capex, only so many of the busiest nodes take a term with an upfront fee."""
        table = usage.table

        def fits(signed: list[Floats]) -> Flags:
            terms = zip(self._term_lines, signed, strict=True)
            fees = [replace(e, count=n) for lines, n in terms for e in lines if e.is_upfront]
            paid: Floats = by_year(by_month(fees, table)).max(axis=0)
            return paid <= table["max_capex"] * SAVING

        best = self._cheapest(usage, day_one, None)
        if not table.has("max_capex") or (is_within := fits(best)).all():
            return best
        prepaid = largest_count(
            lambda nodes: fits(self._cheapest(usage, day_one, nodes)), usage.running.max()
        )
        plans = zip(best, self._cheapest(usage, day_one, prepaid), strict=True)
        return [np.where(is_within, *each) for each in plans]

    def _cheapest(
        self, usage: FleetUsage, day_one: list[Floats] | None, prepaid: Floats | None
    ) -> list[Floats]:
        stacked = [*itertools.accumulate(reversed(day_one or []))][::-1]
        top, nodes, hours = _layers(usage, [*stacked, *([] if prepaid is None else [prepaid])])
        choices = self._choices(hours, None if prepaid is None else top > prepaid)
        if day_one:
            choices[0] = np.where(usage.table["hourly"], _FLEXIBLE, choices[0])
            for index, up_to in enumerate(stacked):
                choices[0] = np.where(top <= up_to, index, choices[0])
        shape = np.broadcast_shapes(*(choice.shape for choice in choices))
        signed = [np.zeros((self._slots, *shape[1:])) for _ in self.terms]
        bound_until = np.zeros(shape)
        for slot, choice in enumerate(choices):
            choice = np.where(bound_until <= slot, choice, _FLEXIBLE)
            for index, term in enumerate(self.terms):
                if (signs := choice == index).any():
                    signed[index][slot] = (signs * nodes).sum(axis=0)
                    bound_until[signs] = slot + term.months // self.slot_months
        can_overlap = any(t.upfront_key and t.months > self.slot_months for t in self.terms)
        if not can_overlap or prepaid is not None:
            return signed
        return self._exchanged(np.stack(signed), (top, nodes, hours), first_slot=int(bool(day_one)))

    def _exchanged(
        self, signed: Floats, layers: tuple[Floats, ...], first_slot: int
    ) -> list[Floats]:
        def by_cell(values: Floats) -> Floats:
            axes = values.shape[:-2]
            return np.broadcast_to(values, (*axes, *signed.shape[2:])).reshape(*axes, -1)

        (top, nodes, hours), per_year = layers, 12 // self.slot_months
        choices = Choices(
            [term.months // self.slot_months for term in self.terms],
            np.stack([by_cell(costs) for costs in self._term_costs]),
            by_cell(top[:, None]),
            by_cell(nodes[:, None]),
            by_cell(hours.repeat(per_year, axis=1) * (self._hour_costs / per_year)),
            first_slot,
        )
        return list(cheapest(choices, by_cell(signed)).reshape(signed.shape))

    def _choices(self, hours: Floats, cannot_prepay: Flags | None) -> list[Floats]:
        """For each slot, the term that a layer signs if it is free to."""
        per_year, table = 12 // self.slot_months, self.usage.table
        cost_from = {self._slots: np.zeros(1)}
        choices = []
        for slot in reversed(range(self._slots)):
            flexible = hours[:, slot // per_year] * (self._hour_costs[slot] / per_year)
            best = flexible + cost_from[slot + 1]
            choice = np.full(best.shape, _FLEXIBLE, dtype=np.int16)
            for index, term in enumerate(self.terms):
                if np.isinf(cost := self._term_costs[index][slot]).all():
                    continue
                if cannot_prepay is not None and term.upfront_key:
                    is_barred = cannot_prepay & (table[term.upfront_key] > 0)
                    cost = np.where(is_barred, cost * _LAST_RESORT, cost)
                cost = cost + cost_from[min(slot + term.months // self.slot_months, self._slots)]
                saves = cost * SAVING < best
                best, choice = np.where(saves, cost, best), np.where(saves, index, choice)
            cost_from[slot] = best
            choices.append(choice)
        return choices[::-1]


def _layers(usage: FleetUsage, also_at: list[Floats]) -> tuple[Floats, Floats, Floats]:
    """Runs of nodes with equal hours: the last of each, their number, and the hours by year."""
    running, cells = usage.running, [each.shape for each in also_at]
    shape = np.broadcast_shapes(running.shape[2:], *cells)
    running = np.broadcast_to(running, (*running.shape[:2], *shape))
    tops = [running.reshape(-1, *shape), *(np.broadcast_to(each, (1, *shape)) for each in also_at)]
    top = np.sort(np.concatenate(tops), axis=0)
    is_new = np.diff(top, axis=0, prepend=0) > 0
    # Repeats become empty layers on top, and as many of those as possible are dropped.
    top = np.sort(np.where(is_new, top, top[-1]), axis=0)[: max(is_new.sum(axis=0).max(), 1)]
    hours = usage.over_the_year(running[:, None] >= top[:, None])
    return top, np.diff(top, axis=0, prepend=0), hours
