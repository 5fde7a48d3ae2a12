"""A line of the ledger: a price, times what is counted in each period, paid on a schedule."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from chiptrial.decision.cost.schedules import Schedule, first_months
from chiptrial.decision.cost.table import CostTable
from chiptrial.spec.evidence.tables import Floats

IDLE = "idle_commitment"


class Inputs(Protocol):
    def __getitem__(self, key: str) -> Any: ...


# It only adds, subtracts, multiplies and divides, so that the workbook can give it cells.
Price = Callable[[Inputs], Any]


@dataclass(frozen=True, eq=False)
class Line:
    item: str
    table: CostTable
    price: Price  # in the price file's currency, in the first year
    schedule: Schedule
    count: Floats  # (periods, scenarios, options)
    per: str = ""  # the property of a FleetUsage that it counts, if it is one
    units: Floats | float = 1.0  # that are priced, for each one counted
    changes: bool = False  # by price_change_per_year
    is_upfront: bool = False
    is_billed: bool = True  # by the offer's vendor, so that credits pay it
    depreciation: Schedule | None = None  # without one, it is deducted from tax as it is paid
    used_share: Callable[[], Floats] | None = None  # of a commitment, by month

    @property
    def deduction(self) -> Schedule:
        return self.depreciation or self.schedule

    @cached_property
    def rates(self) -> Floats:
        """What one that is counted in each period adds to the total."""
        return self._worth * self._unit_price

    @property
    def total(self) -> Floats:
        """Discounted, and after tax."""
        total: Floats = (self.count * self._worth).sum(axis=0) * self._unit_price
        return total

    @cached_property
    def amounts(self) -> Floats:
        """For each period."""
        return self.count * self._change * self._unit_price

    @property
    def item_shares(self) -> dict[str, Floats | float]:
        """By month. A commitment is shown as its used part and its idle part."""
        if self.used_share is None:
            return {self.item: 1.0}
        used = self.used_share()
        return {self.item: used, IDLE: 1 - used}

    @cached_property
    def _unit_price(self) -> Floats:
        price: Floats = self.price(self.table) * self.units
        return price

    @cached_property
    def _change(self) -> Floats | float:
        if not (self.changes and self.table.has("price_change_per_year")):
            return 1.0
        years = np.minimum(self.schedule.agreed_in, self.table.years - 1).astype(np.intp)
        return self.table.price_level[years]

    @cached_property
    def _worth(self) -> Floats:
        table = self.table
        worth = table.present_value(self.schedule)
        if table.has("tax.rate"):
            worth = worth - table["tax.rate"][:, :1] * table.present_value(self.deduction)
        return worth * self._change


def by_month(
    lines: Iterable[Line], table: CostTable, deducted: bool = False, months: int | None = None
) -> Floats:
    """What they pay, or deduct from tax, in the first `months`: (months, scenarios, options)."""
    amounts: dict[Schedule, Floats] = {}
    for line in lines:
        schedule = line.deduction if deducted else line.schedule
        if schedule.shares[:, :months].any():
            amounts[schedule] = amounts.get(schedule, 0) + line.amounts
    paid = np.zeros((months or 12 * table.years, 1, len(table)))
    for schedule, each in amounts.items():
        each = np.broadcast_to(each, (len(schedule.shares), each.shape[1], len(table)))
        paid = paid + np.tensordot(schedule.shares[:, :months], each, axes=(0, 0))
    return paid


def by_year(monthly: Floats) -> Floats:
    yearly: Floats = monthly.reshape(-1, 12, *monthly.shape[1:]).sum(axis=1)
    return yearly


def credit_lines(item: str, lines: list[Line], table: CostTable) -> list[Line]:
    """An offer's credits pay its bills, earliest first, until they run out or expire."""
    if not table.has("credits.amount"):
        return []
    expiry = np.where(table["credits.expire_month"], table["credits.expire_month"], np.inf)
    months = int(min(np.where(table["credits.amount"], expiry, 1).max(), 12 * table.years))
    bills = by_month((line for line in lines if line.is_billed), table, months=months)
    bills = bills * (np.arange(months).reshape(-1, 1, 1) < expiry)
    spent = np.minimum(np.cumsum(bills, axis=0), credit_of(table))
    paid = np.diff(spent, axis=0, prepend=0)
    return [Line(item, table, lambda _: -1.0, first_months(table.years, months), paid)]


def credit_of(inputs: Inputs) -> Any:
    return inputs["credits.amount"] * inputs["exchange_rate"]


def in_our_currency(key: str) -> Price:
    return lambda inputs: inputs[key] * inputs["exchange_rate"]


def of_a_node(key: str) -> Price:
    """An offer may state it for each device."""
    return lambda inputs: inputs[key] * inputs["priced_units"] * inputs["exchange_rate"]
