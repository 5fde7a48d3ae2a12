"""The items that are a price times something that a year uses."""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from chiptrial.decision.cost.ledger import Inputs, Line, Price, in_our_currency, of_a_node
from chiptrial.decision.cost.schedules import Schedule, depreciation, first_months, spans
from chiptrial.decision.cost.table import DAYS_PER_YEAR, CostTable
from chiptrial.decision.cost.usage import FleetUsage, pue_of
from chiptrial.spec.evidence.tables import Floats
from chiptrial.spec.kinds.base import HOURS_PER_YEAR
from chiptrial.spec.prices.schema import PART_PRICES, TOKEN_PRICES

STAND_IN = "lead_time_rental"


@dataclass(frozen=True)
class Item:
    name: str
    key: str  # the input without which it is not counted
    per: str  # a property of FleetUsage
    timing: Literal["at_start", "spread", "at_end"] = "spread"  # within its year
    price: Price | None = None  # by default, that input in the offer's currency
    units: Callable[[FleetUsage], Floats | float] = lambda _: 1.0
    changes: bool = False
    is_upfront: bool = False
    is_asset: bool = False
    is_billed: bool = True

    def line(self, usage: FleetUsage, prefix: str) -> Line:
        table = usage.table
        return Line(
            prefix + self.name,
            table,
            self.price or in_our_currency(self.key),
            getattr(spans(table.years, 12, 12), self.timing),
            getattr(usage, self.per),
            self.per,
            self.units(usage),
            self.changes,
            self.is_upfront,
            self.is_billed,
            _depreciation(table) if self.is_asset else None,
        )


def _depreciation(table: CostTable) -> Schedule:
    return depreciation(spans(table.years, 12, 12 * table.years), table.depreciation_months)


def share_of_purchase(key: str) -> Price:
    return lambda inputs: inputs[key] * of_a_node("purchase")(inputs)


def _tokens(name: str, count: str, *parts: str) -> Iterator[Item]:
    """An item for each part that has its own price, and one for the rest of those tokens."""

    def millions(usage: FleetUsage, part: str | None = None) -> Floats:
        shares = {each: usage.share_priced_apart(each) for each in parts}
        share = shares[part] if part else np.maximum(1 - sum(shares.values()), 0)
        return usage.tokens(count) / 1e6 * share

    yield Item(name, TOKEN_PRICES[count], "api_requests", units=millions)
    for part in parts:
        units = functools.partial(millions, part=part)
        yield Item(
            f"api_{part.removesuffix('_share')}", PART_PRICES[part], "api_requests", units=units
        )


def _tariff(inputs: Inputs) -> Any:
    stated = inputs["own.electricity_per_kwh"] * inputs["exchange_rate"]
    return stated + inputs["electricity_per_kwh"] * inputs["has_shared_tariff"]


def _labour(name: str, key: str, per: str, timing: Any = "spread") -> Item:
    return Item(name, key, per, timing, lambda t: t[key] * t["engineer_day"], is_billed=False)


_once = functools.partial(Item, timing="at_start", is_upfront=True)

OFFER_ITEMS = (
    _once("setup", "setup", "opened"),
    _once("facility_work", "facility_work", "opened"),
    _once("network_equipment", "network_per_node", "bought", is_asset=True),
    _once(
        *("cold_spares", "cold_spares", "opened"),
        price=share_of_purchase("cold_spares"),
        changes=True,
        is_asset=True,
    ),
    Item(
        *("replacements", "replaced_per_year", "fleet"),
        price=share_of_purchase("replaced_per_year"),
        changes=True,
    ),
    *_tokens("api_input", "input_tokens", "cached_input_share", "cache_write_share"),
    *_tokens("api_output", "output_tokens", "reasoning_share"),
    Item("api_requests", "per_million_requests", "api_requests", units=lambda _: 1e-6),
    Item("rack", "rack_per_node_month", "node_months"),
    Item(
        *("colocation", "colocation_per_kw_month", "node_months"),
        price=lambda t: t["colocation_per_kw_month"] * t["power_w"] / 1000 * t["exchange_rate"],
    ),
    Item("storage", "storage_per_node_month", "node_months"),
    Item("egress", "egress_per_gb", "response_gb"),
    Item("data_transfer", "transfer_per_gb", "transferred_gb"),
    Item("network", "network_per_month", "open_months"),
    Item("licences", "licence_per_node_year", "fleet", "at_start"),
    Item("monitoring", "monitoring_per_node_month", "node_months"),
    Item("backups", "backup_per_month", "open_months"),
    Item("exit_fee", "exit_fee", "closed", "at_end"),
)
ENERGY_ITEMS = (
    Item("electricity", "owned", "node_kwh", price=_tariff),
    Item("cooling", "is_cooled", "node_kwh", price=lambda t: _tariff(t) * (pue_of(t) - 1)),
)
# Their key is a number of days.
LABOUR_ITEMS = (
    _labour("porting", "porting_days", "portings", "at_start"),
    _labour("operations", "operations_days_per_month", "months"),
    _labour("on_call", "on_call_days_per_month", "months"),
    _labour("recovery_tests", "recovery_test_days_per_year", "every_year"),
    _labour("exit", "exit_days", "last_year", "at_end"),
)
_KEYS = {item.name: item.key for item in OFFER_ITEMS} | {
    "interest": "financing_rate",
    STAND_IN: "bridge_hourly",
    "support": "support_per_year",
    "resale": "resale_share",
}
# By item, the input without which a record lists it as not counted. Records keep this order.
OMITTED_WITHOUT = {
    item: _KEYS[item]
    for item in (
        *("interest", "setup", "facility_work", "network_equipment", "cold_spares", STAND_IN),
        *("replacements", "api_input", "api_output", "rack", "support", "storage", "egress"),
        *("data_transfer", "network", "licences", "monitoring", "backups", "exit_fee", "resale"),
    )
}


def item_lines(usage: FleetUsage, prefix: str = "") -> list[Line]:
    items = (*OFFER_ITEMS, *ENERGY_ITEMS, *LABOUR_ITEMS)
    return [item.line(usage, prefix) for item in items if usage.table.has(item.key)]


def until_arrival(yearly: Floats, table: CostTable) -> tuple[Schedule, Floats]:
    """The part of each year's count that falls before the first owned nodes arrive, by month."""
    waiting = table["lead_time_days"] / DAYS_PER_YEAR * 12
    months = min(max(math.ceil(waiting.max()), 1), 12 * table.years)
    month = np.arange(months)
    share = np.clip(waiting - month.reshape(-1, 1, 1), 0, 1)
    return first_months(table.years, months), yearly[month // 12] / 12 * share


def bridge_lines(usage: FleetUsage) -> list[Line]:
    table = usage.table
    if not table.has("bridge_hourly"):
        return []
    schedule, hours = until_arrival(usage.fleet * HOURS_PER_YEAR, table)
    schedule = schedule if table.knows_contracts else schedule.evened
    return [Line(STAND_IN, table, in_our_currency("bridge_hourly"), schedule, hours)]
