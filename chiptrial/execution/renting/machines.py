"""The machine that an offer names, and the time on each that a cap can pay for."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from chiptrial.errors import InputError
from chiptrial.spec.prices.clouds import CloudName, cloud_of
from chiptrial.spec.prices.schema import HOURS_PER_MONTH, Offer, Prices

BOOT_MINUTES = 15  # a machine that is not up by then is released
SET_UP_MINUTES = 15  # a guess, for its environment and the model
_OWN_MINUTES = BOOT_MINUTES + 3  # it looks at its timer once a minute, and then takes time to end
_TIMES_THE_FORECAST = 5
_DISK_USD_PER_GB_HOUR = 0.2 / HOURS_PER_MONTH  # above each cloud's price for its usual disk


@dataclass(frozen=True)
class Machine:
    offer: str
    cloud: CloudName
    instance: str
    region: str
    hourly: float  # of the whole node, in the price file's currency

    @property
    def identity(self) -> list[str]:
        """Evidence holds for another region, and for no other type."""
        return [self.cloud, self.instance]

    @property
    def resources(self) -> list[str]:
        """As SkyPilot takes them. Google attaches a TPU, and an older GPU, to a host."""
        place = ["--infra", f"{self.cloud}/{self.region}"]
        if self.cloud == "gcp" and self.instance.startswith("tpu-"):
            return [*place, "--gpus", self.instance]
        if self.cloud == "gcp" and (parts := re.fullmatch(r"(n1-.+)-(\d+)x(\w+)", self.instance)):
            host, count, gpu = parts.groups()
            return [*place, "--instance-type", host, "--gpus", f"{gpu.upper()}:{count}"]
        return [*place, "--instance-type", self.instance]

    def __str__(self) -> str:
        return f"{self.instance} in {self.cloud} {self.region}"


def machines_of(offers: Iterable[Offer], prices: Prices) -> list[Machine]:
    """Of those that are rented and name one, the cheapest first."""
    machines = []
    for offer in offers:
        cloud = offer.instance and (offer.cloud or cloud_of(offer.instance, offer.region))
        if offer.rent and offer.instance and cloud:
            hourly = prices.node_hourly(offer)
            machines.append(Machine(offer.id, cloud, offer.instance, offer.region, hourly))
    return sorted(machines, key=lambda machine: machine.hourly)


def with_list_price(machine: Machine, usd: float, disk_gb: int, prices: Prices) -> Machine:
    """The dearer of the two prices, so that a stale offer cannot break the cap."""
    dollar = 1 if prices.currency == "USD" else prices.exchange_rates.get("USD")
    if dollar is None:
        raise InputError(
            f"Clouds list their prices in USD. Add exchange_rates: {{USD: its value in "
            f"{prices.currency}}} to the price file."
        )
    disk = disk_gb * _DISK_USD_PER_GB_HOUR * dollar
    return replace(machine, hourly=max(machine.hourly, usd * dollar) + disk)


@dataclass(frozen=True)
class Order:
    candidate: str
    machine: Machine
    rough_minutes: int  # of work on it
    minutes: int = 0  # after which it removes itself, counted from when it is up

    @property
    def rough_cost(self) -> float:
        return self.machine.hourly * self.rough_minutes / 60

    @property
    def billed_minutes(self) -> int:
        """At most."""
        return self.minutes + _OWN_MINUTES

    @property
    def most(self) -> float:
        return self.machine.hourly * self.billed_minutes / 60

    def within(self, amount: float) -> "Order":
        affordable = math.floor(60 * amount / self.machine.hourly) - _OWN_MINUTES
        return replace(self, minutes=min(self.minutes, affordable))


def least_cap(orders: Sequence[Order]) -> float:
    return sum(replace(order, minutes=order.rough_minutes).most for order in orders)


def with_deadlines(orders: Sequence[Order], cap: float, max_hours: float | None) -> list[Order]:
    """The cap is shared in proportion to the forecasts."""

    def longest(order: Order) -> Order:
        minutes = 60 * max_hours if max_hours else _TIMES_THE_FORECAST * order.rough_minutes
        return replace(order, minutes=math.ceil(minutes))

    return [longest(each).within(cap * least_cap([each]) / least_cap(orders)) for each in orders]
