"""What one demand case costs: a ledger of monthly cash flows, and all that is summed from it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from chiptrial.decision.cost.burst import PREFIX, MixedFleet
from chiptrial.decision.cost.items import bridge_lines, item_lines
from chiptrial.decision.cost.ledger import Line, by_month, by_year, credit_lines
from chiptrial.decision.cost.owning import owning_lines
from chiptrial.decision.cost.rental import Rental
from chiptrial.decision.cost.schedules import Moment
from chiptrial.decision.cost.usage import FleetUsage
from chiptrial.spec.evidence.tables import Floats
from chiptrial.spec.prices.schema import HOURS_PER_MONTH
from chiptrial.spec.record.schema import Payback

CREDITS, TAX = "credits", "tax"


@dataclass(frozen=True)
class Bill:
    """In the price file's currency."""

    usage: FleetUsage
    forecast: "Bill | None" = None

    def in_case(self, case: float) -> "Bill":
        return Bill(replace(self.usage, case=case), forecast=self)

    @cached_property
    def rental(self) -> Rental:
        return Rental(self.usage)

    @cached_property
    def mixed(self) -> MixedFleet | None:
        if not self.usage.table.has("bursts"):
            return None
        return MixedFleet(self.usage, self.forecast.mixed if self.forecast else None)

    @property
    def on_offer(self) -> FleetUsage:
        """The part of the demand that each option's own offer serves."""
        return self.mixed.parts[0] if self.mixed else self.usage

    @property
    def nodes(self) -> Floats:
        """At peak in each year, owned and rented."""
        return self.on_offer.fleet + (self.mixed.parts[1].fleet if self.mixed else 0)

    @cached_property
    def lines(self) -> list[Line]:
        usage = self.on_offer
        lines = [*self.rental.lines(), *owning_lines(usage), *bridge_lines(usage)]
        lines += item_lines(usage)
        lines += credit_lines(CREDITS, lines, usage.table)
        if self.mixed:
            rented = list(self.mixed.partner_lines())
            lines += [*rented, *credit_lines(PREFIX + CREDITS, rented, usage.table.partner)]
        return lines

    @cached_property
    def total(self) -> Floats:
        """Discounted, and after any tax: (scenarios, options)."""
        totals = [line.total for line in self.lines]
        total: Floats = sum(totals, np.zeros((1, len(self.usage.table))))
        if any(line.item.endswith(CREDITS) for line in self.lines):
            # A bill that credits pay in full leaves only rounding.
            return np.where(total > sum(map(np.abs, totals)) * 1e-12, total, 0)
        return total

    @cached_property
    def items(self) -> dict[str, Floats]:
        """By month, before discounting."""
        table, items = self.usage.table, dict[str, Floats]()
        for line in self.lines:
            paid = by_month([line], table)
            for item, share in line.item_shares.items():
                items[item] = items.get(item, 0) + paid * share
        return items | ({TAX: self._tax} if table.has("tax.rate") else {})

    @property
    def by_year(self) -> Floats:
        return by_year(self.cash_flow.sum(axis=1) * self.usage.table.monthly_discount)

    @cached_property
    def upfront(self) -> Floats:
        """By year, as it is paid."""
        upfront = (line for line in self.lines if line.is_upfront)
        return by_year(by_month(upfront, self.usage.table))

    @cached_property
    def cash_flow(self) -> Floats:
        """(months, moments, scenarios, options)"""
        paid = [
            by_month((line for line in self.lines if line.schedule.moment == at), self.usage.table)
            for at in Moment
        ]
        paid[Moment.THROUGH] = paid[Moment.THROUGH] + self._tax
        return np.stack(np.broadcast_arrays(*paid), axis=1)

    def payback(self, owned: int, rented: int, rented_offer: str) -> Payback:
        """A later purchase can put owning behind again, so the last crossing is the answer."""
        extra = np.cumsum(self.cash_flow[:, :, 0, owned] - self.cash_flow[:, :, 0, rented])
        behind = np.flatnonzero(extra > 0)
        if not behind.size:
            return Payback(rented_offer=rented_offer, month=1, hours=0)
        last = int(behind[-1])
        if last == extra.size - 1:
            return Payback(rented_offer=rented_offer, month=None, hours=None)
        month, moment = divmod(last + 1, len(Moment))
        through = (0, extra[last] / (extra[last] - extra[last + 1]), 1)[moment]
        hours = (month + float(through)) * HOURS_PER_MONTH
        return Payback(rented_offer=rented_offer, month=month + 1, hours=hours)

    @cached_property
    def _tax(self) -> Floats:
        table = self.usage.table
        return -table["tax.rate"] * by_month(self.lines, table, deducted=True)
