"""What follows from taking on a node: its purchase or lease, its support, resale and successors."""

import functools
from collections.abc import Iterator

from chiptrial.decision.cost.items import share_of_purchase
from chiptrial.decision.cost.ledger import Line, of_a_node
from chiptrial.decision.cost.schedules import Spans, agreed_with, depreciation, spans
from chiptrial.decision.cost.usage import FleetUsage
from chiptrial.spec.evidence.tables import Floats

UNEXPIRED = "unexpired_commitment"
_PURCHASE = of_a_node("purchase")


def owning_lines(usage: FleetUsage) -> Iterator[Line]:
    """Each counts the nodes added in a year. A node's successors are lines of their own."""
    table = usage.table
    for life, having in table.groups("useful_life_years", among="owned"):
        months = 12 * (life or table.years)
        for after in range(0, 12 * table.years, months):
            held = spans(table.years, 12, months, after)
            yield from _purchase_lines(usage, held, having, ages=bool(life))
            for lease_months, leasing in table.groups("lease.months", among="lease.monthly"):
                yield from _lease_lines(usage, held, lease_months, having * leasing)


def _for_each_node(usage: FleetUsage) -> "functools.partial[Line]":
    return functools.partial(
        Line, table=usage.table, count=usage.bought, per="bought", changes=True
    )


def _purchase_lines(usage: FleetUsage, held: Spans, having: Floats, ages: bool) -> Iterator[Line]:
    table, line = usage.table, _for_each_node(usage)
    if not table.has("purchase"):
        return
    written_off = depreciation(held, table.depreciation_months)
    asset = functools.partial(line, price=_PURCHASE, depreciation=written_off)
    financed = having * table["financed"]
    yield asset("purchase", schedule=held.at_start, units=having - financed, is_upfront=True)
    if table.has("financed"):
        yield asset("instalments", schedule=held.spread, units=financed)
        owed = held.balance if table.knows_contracts else held.balance.evened
        price = share_of_purchase("financing_rate")
        yield line("interest", price=price, schedule=owed, units=financed / 12)
    if table.has("support_per_year"):
        price = share_of_purchase("support_per_year")
        yield line("support", price=price, schedule=held.each_month, units=having / 12)
    if table.has("is_resold"):
        # Its value falls in a straight line, from its price to resale_share at the end of its life.
        resale = functools.partial(line, "resale", units=-having * table["is_resold"])
        sold = held.used_at_end if ages else held.at_end
        yield resale(price=share_of_purchase("resale_share"), schedule=sold)
        if ages:
            yield resale(price=_PURCHASE, schedule=held.unused_at_end)


def _lease_lines(usage: FleetUsage, held: Spans, months: int, having: Floats) -> Iterator[Line]:
    table, line = usage.table, _for_each_node(usage)
    leased = spans(table.years, 12, months, held.after)
    later = spans(table.years, 12, max(held.months - months, 0), held.after + months)
    payment = functools.partial(line, price=of_a_node("lease.monthly"))
    bought_out = having * table["has_buyout"]
    yield payment("lease", schedule=leased.each_month, units=having)
    yield payment(
        "lease", schedule=agreed_with(later.each_month, leased), units=having - bought_out
    )
    yield payment(UNEXPIRED, schedule=leased.months_owed, units=having)
    yield line(
        "lease_buyout",
        price=of_a_node("lease.buyout"),
        schedule=agreed_with(later.at_start, leased),
        units=bought_out,
        is_upfront=True,
        depreciation=depreciation(later, table.depreciation_months),
    )
