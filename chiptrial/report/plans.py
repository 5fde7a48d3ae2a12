"""What to sign for an option, and when, in sentences."""

from collections import Counter
from itertools import pairwise

from chiptrial.decision.explain.wording import listed, money
from chiptrial.report.text import counted, number, percent
from chiptrial.spec.prices.schema import Offer, Own, Prices
from chiptrial.spec.record.schema import Burst, CaseCost


def fleet_plan(offer: Offer, case: CaseCost, prices: Prices, noun: str, purpose: str = "") -> str:
    if offer.own is None:
        return f"Rent {_sizes(case.nodes, noun, purpose)}.{_commitments(case)}"
    rented = _burst(case.burst, noun) if case.burst else ""
    if not any(case.owned_nodes):
        return f"Buy nothing.{rented}"
    units = offer.devices if offer.priced_per == "device" else 1
    own, currency = offer.own, offer.currency or prices.currency
    price = money((own.lease.monthly if own.lease else own.list_price) * units, currency)
    price += f" a month each for {counted(own.lease.months, 'month')}" if own.lease else " each"
    price += " at today's prices" * bool(own.price_change_per_year)
    verb = "Lease" if own.lease else "Buy"
    return f"{verb} {_additions(case.owned_nodes, noun)}, at {price}.{_life(own, case)}{rented}"


def _sizes(nodes: list[int], noun: str, purpose: str) -> str:
    years = enumerate(pairwise(nodes), start=1)
    later = [
        f"{now:,} from month {12 * year + 1}" for year, (before, now) in years if now != before
    ]
    return listed([counted(nodes[0], noun) + purpose + " now" * bool(later), *later], len(nodes))


def _additions(owned: list[int], noun: str) -> str:
    steps: list[str] = []
    for year, (before, now) in enumerate(zip([0, *owned], owned, strict=False)):
        if now > before:
            count = f"{now - before:,} more" if steps else counted(now, noun)
            steps.append(f"{count} {_when(12 * year + 1)}")
    return listed(steps, len(steps))  # cut short, its "and 4 more" would read as nodes


def _life(own: Own, case: CaseCost) -> str:
    life = own.useful_life_years
    is_replaced = life and any(case.owned_nodes[:-life])
    return f" Replace each after {counted(life, 'year')}." if life and is_replaced else ""


def _when(month: int) -> str:
    return "now" if month == 1 else f"in month {month}"


def _commitments(case: CaseCost) -> str:
    nodes = Counter[tuple[int, int]]()
    for each in case.commitments:
        nodes[each.month, each.months] += each.nodes
    terms = [f"{n:,} for {counted(term, 'month')} {_when(at)}" for (at, term), n in nodes.items()]
    return f" Commit to {listed(terms)}." if terms else ""


def _burst(burst: Burst, noun: str) -> str:
    if any(burst.node_hours):
        hours = number(sum(burst.node_hours) / len(burst.node_hours))
        most = f"up to {counted(max(burst.nodes), noun)} at a time, and " * any(burst.nodes)
        return f" Rent the rest as {burst.to}: {most}{hours} node-hours in an average year."
    if any(burst.share):
        share = percent(sum(burst.share) / len(burst.share))
        return f" Send the rest to {burst.to}: {share} of the work in an average year."
    return f" Only demand above the forecast goes to {burst.to}."
