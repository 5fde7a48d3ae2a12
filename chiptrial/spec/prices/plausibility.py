"""Doubts about offers, from their own figures, each other, the price book and the devices.

Each limit is wide enough for a bargain, and is meant to catch a wrong unit, mark or column.
"""

import functools
import math
import statistics
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

from chiptrial.spec.accelerator_names import count_in_name, same_accelerator
from chiptrial.spec.accelerators import find_accelerators
from chiptrial.spec.files.cells import NEAR_DOLLAR
from chiptrial.spec.prices.book import bundled_offers
from chiptrial.spec.prices.schema import PART_PRICES, RESERVED_MONTHS, TOKEN_PRICES, Offer, Prices

_MEMORY_TOLERANCE = 0.15  # for GB against GiB, and for what ECC and the driver take
_TIMES_BELOW_BOOK, _TIMES_ABOVE_BOOK = 5, 10
_TIMES_BELOW_BOOK_ALONE = 20  # one device's price cannot be taken for that of eight
_TIMES_ABOVE_BOOK_PER_DEVICE = 3  # there a node's price may be given for a device's
_MOST_RESERVED_DISCOUNT = 0.8
_LEAST_DEVICE_W, _LEAST_CORE_W = 30, 0.25  # of a device that clouds rent out, and of any core
_LEAST_USD_PER_MILLION_TOKENS = 0.001
_MOST_CARBON_KG_PER_KWH = 2
_TIMES_FROM_ROUGH_RATE = 3
# Only to tell a price's order of magnitude. No cost is ever converted by these.
_ROUGH_UNITS_PER_USD: dict[str, float] = dict.fromkeys(NEAR_DOLLAR, 1) | {
    "AED": 4, "BRL": 5, "CNY": 7, "CZK": 20, "DKK": 7, "HKD": 8, "HUF": 350, "ILS": 4, "INR": 90,
    "JPY": 150, "KRW": 1400, "MXN": 20, "NOK": 10, "PLN": 4, "SEK": 10, "TWD": 30, "ZAR": 20,
}  # fmt: skip
_LEAST_SHARE_OF_SAME_INSTANCE = 0.6
_TIMES_FROM_PEERS = 100
_LEAST_PURCHASE_HOURS = 48  # of renting the same hardware
_MOST_PUE = 3
_USUAL_RISE = 0.15  # in a year
_MOST_WARNINGS = 10

_Hardware = tuple[str | None, str]  # an accelerator, or none; and the currency


def doubts(offers: Sequence[Offer], currency: str = "USD") -> dict[str, list[str]]:
    """By offer id. `currency` is that of an offer that states none."""
    nodes = [(o, (o.accelerator, o.currency or currency)) for o in offers if not o.api]
    rents: dict[_Hardware, list[float]] = defaultdict(list)
    for offer, hardware in nodes:
        if offer.rent and not any(_against_book(offer, hardware[1])):
            rents[hardware].append(_per_unit(offer))
    usual = {hardware: statistics.median_low(each) for hardware, each in rents.items()}
    found = {}
    for offer, hardware in nodes:
        of_price = [*_against_book(offer, hardware[1]), *_against_peers(offer, usual.get(hardware))]
        found[offer.id] = [*_of_rates(offer), *_of_devices(offer), *of_price[:1], *_of_power(offer)]
    for offer in offers:
        found.setdefault(offer.id, []).extend(_of_units(offer, offer.currency or currency))
    return {name: each for name, each in found.items() if each}


def doubt_warnings(doubted: Mapping[str, list[str]]) -> list[str]:
    lines = [f"Check the offer {name}: {'; '.join(each)}." for name, each in doubted.items()]
    more = len(lines) - _MOST_WARNINGS
    return lines[:_MOST_WARNINGS] + [f"{more:,} more offers are doubtful."] * (more > 0)


def exchange_warnings(prices: Prices, used: Collection[str | None]) -> Iterator[str]:
    """Banks quote a rate either way round."""
    own = _ROUGH_UNITS_PER_USD.get(prices.currency)
    for code, rate in prices.exchange_rates.items():
        if own and code in used and (other := _ROUGH_UNITS_PER_USD.get(code)):
            times = rate * other / own
            if max(times, 1 / times) > _TIMES_FROM_ROUGH_RATE:
                yield (
                    f"Check exchange_rates: it makes one {code} worth {rate:g} {prices.currency}. "
                    f"If one {prices.currency} is worth {rate:g} {code}, write {1 / rate:.4g}."
                )


def _per_unit(offer: Offer) -> float:
    """The hourly or purchase price of one device, or of one core on a node that has none."""
    price = offer.rent.list_hourly if offer.rent else offer.own.list_price if offer.own else 0
    if offer.accelerator:
        return price if offer.priced_per == "device" else price / offer.devices
    return price / (offer.cores or 1)


def _of_rates(offer: Offer) -> Iterator[str]:
    if not (rent := offer.rent):
        return
    for key, months in RESERVED_MONTHS.items():
        is_beside = any(each.months == months for each in rent.commitments)
        if is_beside and getattr(rent, key) and key not in rent.restated:
            yield f"its {key} differs from its {months}-month commitment, so both are on offer"
    if not rent.hourly:
        return
    on_demand = f"its on-demand price of {rent.hourly:g}"
    prices = {key: price for key, price in rent if key.endswith("_hourly") and price}
    prices |= {f"{e.months}-month commitment's rate": e.effective_hourly for e in rent.commitments}
    for key, price in prices.items():
        is_committed = key not in ("spot_hourly", "off_peak_hourly")
        if price > rent.hourly:
            yield f"its {key} of {price:g} is above {on_demand}"
        elif is_committed and 1 - price / rent.hourly > _MOST_RESERVED_DISCOUNT:
            yield f"its {key} of {price:g} is {1 - price / rent.hourly:.0%} below {on_demand}"


def _of_power(offer: Offer) -> Iterator[str]:
    devices = offer.devices if offer.accelerator and _booked(offer.accelerator) else 0
    least_w = max(devices * _LEAST_DEVICE_W, (offer.cores or 1) * _LEAST_CORE_W)
    if (power_w := offer.terms.power_w) and power_w < least_w:
        yield f"power_w is {power_w:g}, and it is in watts for the whole node"


def _of_units(offer: Offer, currency: str) -> Iterator[str]:
    if (carbon := offer.carbon_kg_per_kwh or 0) >= _MOST_CARBON_KG_PER_KWH:
        yield f"carbon_kg_per_kwh is {carbon:g}, and it is in kilograms, not grams"
    if (own := offer.own) and (own.pue or 0) > _MOST_PUE:
        yield f"pue is {own.pue:g}, and it is in multiples of the nodes' own power"
    if own and (own.electricity_per_kwh or 0) / _ROUGH_UNITS_PER_USD.get(currency, math.inf) >= 3:
        yield f"electricity_per_kwh is {own.electricity_per_kwh:g}, and it is not in cents"
    if (change := getattr(offer.terms, "price_change_per_year", None) or 0) > _USUAL_RISE:
        yield f"its price rises by {change:.0%} a year, and a fall is written with a minus sign"
    for key in (*TOKEN_PRICES.values(), *PART_PRICES.values()) if offer.api else ():
        if 0 < (price := getattr(offer.api, key) or 0) < _LEAST_USD_PER_MILLION_TOKENS:
            yield f"{key} is {price:g}, which looks like the price of one token"


def _of_devices(offer: Offer) -> Iterator[str]:
    if not offer.accelerator:
        return
    if count_in_name(offer.accelerator) not in (None, offer.devices):
        yield f"its accelerator is {offer.accelerator!r}, and devices is {offer.devices}"
    stated, sizes = offer.device_memory_gb, _memory_sizes(offer.accelerator)
    if stated and sizes and all(abs(stated / size - 1) > _MEMORY_TOLERANCE for size in sizes):
        known = " or ".join(f"{size:g}" for size in sizes)
        yield f"device_memory_gb is {stated:g}, and one {offer.accelerator} has {known}"


def _against_book(offer: Offer, currency: str) -> Iterator[str]:
    if not offer.accelerator or not (per_usd := _ROUGH_UNITS_PER_USD.get(currency)):
        return
    if not (booked := _booked(offer.accelerator)):
        return
    price, rents = _per_unit(offer), list(map(_per_unit, booked))
    is_per_device = offer.priced_per == "device" and offer.devices > 1
    is_shared = offer.priced_per == "node" and offer.devices > 1
    least = min(rents) / (_TIMES_BELOW_BOOK if is_shared else _TIMES_BELOW_BOOK_ALONE)
    most = max(rents) * (_TIMES_ABOVE_BOOK_PER_DEVICE if is_per_device else _TIMES_ABOVE_BOOK)
    if same := [each for each in booked if each.instance == offer.instance]:
        rents = [_per_unit(same[0])]
        least = rents[0] * _LEAST_SHARE_OF_SAME_INSTANCE
    book = f"the price book rents one for {min(rents):.3g} USD an hour"
    if offer.rent and not least <= price / per_usd <= most:
        yield f"one {offer.accelerator} comes to {price:.3g} {currency} an hour, and {book}"
    if offer.own and price / per_usd < min(rents) * _LEAST_PURCHASE_HOURS:
        yield f"one {offer.accelerator} is bought for {price:.4g} {currency}, and {book}"


def _against_peers(offer: Offer, usual: float | None) -> Iterator[str]:
    if usual is None:
        return
    price, unit = _per_unit(offer), offer.accelerator or "core"
    peers = f"other offers here rent one for {usual:.3g} an hour"
    if offer.rent and not 1 / _TIMES_FROM_PEERS < price / usual < _TIMES_FROM_PEERS:
        yield f"one {unit} comes to {price:.4g} an hour, and {peers}"
    if offer.own and price < usual * _LEAST_PURCHASE_HOURS:
        yield f"one {unit} is bought for {price:.4g}, and {peers}"


@functools.cache
def _memory_sizes(accelerator: str) -> list[float]:
    return sorted({row.memory_gib for row in find_accelerators(accelerator)})


@functools.cache
def _booked(accelerator: str) -> list[Offer]:
    offers = bundled_offers().values()
    return [o for o in offers if o.accelerator and same_accelerator(o.accelerator, accelerator)]
