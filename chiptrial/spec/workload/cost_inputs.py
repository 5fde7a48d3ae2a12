"""The numbers that cost and score rest on, each under the name that records give it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel

from chiptrial.spec.files.yaml_file import Location
from chiptrial.spec.kinds.registry import KINDS
from chiptrial.spec.prices.schema import Offer, Prices
from chiptrial.spec.workload.named_offers import named_offers
from chiptrial.spec.workload.schema import Workload

Scope = Literal["workload", "candidate", "offer", "currency"]

DEMAND = "demand.daily_requests"  # when it varies, peak_rps keeps its proportion
# These are whole numbers or set the shape of the day, so they take no range.
UNRANGED = (
    *("years", "spare_nodes", "cold_spares", "peak_rps", "peak_hours_per_day", "low", "high"),
    *("concurrent_runs", "streams", "active_regions", "useful_life_years"),
    *("months", "expire_month", "depreciation_years"),
)
RENT_CHANGE = "price_change_per_year"
_ALSO_UNDER_COSTS = ("electricity_per_kwh", "pue")


@dataclass(frozen=True)
class StatedInput:
    name: str
    value: float
    scope: Scope
    owner: str  # the candidate, offer or currency that it belongs to
    path: tuple[str | int, ...]  # in its file

    @property
    def key(self) -> str:
        """The name without its owner, which all inputs of one kind share."""
        if self.scope == "currency":
            return "exchange_rate"
        if self.scope == "offer":
            return offer_key(self.path[2:])
        if self.path[:2] == ("costs", "tax"):
            return self.name.removeprefix("costs.")
        return self.name if self.path[0] == "weights" else str(self.path[-1])


def stated_inputs(workload: Workload, prices: Prices) -> dict[str, StatedInput]:
    """The inputs of the workload and of the offers that its candidates name."""
    found = [*_workload_inputs(workload), *_price_inputs(workload, prices)]
    unused = KINDS[workload.kind].unused_inputs
    return {each.name: each for each in found if each.name not in unused}


def with_input(
    workload: Workload, prices: Prices, name: str, value: float
) -> tuple[Workload, Prices]:
    """The files as they would be with one input edited. Raises ValueError if it cannot be."""
    stated = stated_inputs(workload, prices)[name]
    if stated.scope in ("offer", "currency"):
        return workload, Prices.model_validate(_edited(prices, stated.path, value))
    data = _edited(workload, stated.path, value)
    if name == DEMAND:
        data["demand"]["peak_rps"] *= value / stated.value
    return Workload.model_validate(data), prices


def lifetime_months(workload: Workload) -> float:
    return workload.costs.model_lifetime_months or 12.0 * workload.costs.years


def numbers_in(section: BaseModel) -> dict[str, float]:
    return {key: float(value) for key, value in section if type(value) in (int, float)}


def offer_numbers(offer: Offer) -> dict[Location, float]:
    """By their place in the offer. Every rent has a yearly change, which is 0 unless stated."""
    found = dict(_numbers_under((offer.payment,), offer.terms))
    if offer.rent:
        for key in offer.rent.restated:
            found.pop(("rent", key), None)
        found.setdefault(("rent", RENT_CHANGE), 0.0)
    return found | {("lead_time_days",): offer.lead_time_days}


def offer_key(place: Location) -> str:
    is_whole = len(place) == 1 or place[-1] in _ALSO_UNDER_COSTS
    return ".".join(map(str, place if is_whole else place[1:]))


def _numbers_under(place: Location, value: object) -> Iterator[tuple[Location, float]]:
    if isinstance(value, BaseModel | list):
        for key, each in enumerate(value) if isinstance(value, list) else value:
            if each is not None:
                yield from _numbers_under((*place, key), each)
    elif isinstance(value, int | float) and not isinstance(value, bool):
        yield place, float(value)


def _workload_inputs(workload: Workload) -> Iterator[StatedInput]:
    sections = {
        "demand": numbers_in(workload.demand),
        "sizing": numbers_in(workload.sizing),
        "costs": numbers_in(workload.costs) | {"model_lifetime_months": lifetime_months(workload)},
        "costs.demand_cases": numbers_in(workload.costs.demand_cases),
        "costs.tax": numbers_in(workload.costs.tax) if workload.costs.tax else {},
        "weights": numbers_in(workload.weights),
    }
    for section, numbers in sections.items():
        for key, value in numbers.items():
            yield StatedInput(f"{section}.{key}", value, "workload", "", (*section.split("."), key))
    for index, candidate in enumerate(workload.candidates):
        for section in ("effort", "ratings"):
            for key, value in numbers_in(getattr(candidate, section)).items():
                name = f"candidates.{candidate.name}.{section}.{key}"
                path = ("candidates", index, section, key)
                yield StatedInput(name, value, "candidate", candidate.name, path)


def _price_inputs(workload: Workload, prices: Prices) -> Iterator[StatedInput]:
    named = named_offers(workload, prices)
    for index, offer in enumerate(prices.offers):
        if offer.id not in named:
            continue
        for place, value in offer_numbers(offer).items():
            name = ".".join(map(str, ("offers", offer.id, *place)))
            yield StatedInput(name, value, "offer", offer.id, ("offers", index, *place))
        if offer.currency in prices.exchange_rates and offer.currency != prices.currency:
            path = ("exchange_rates", offer.currency)
            rate = prices.exchange_rates[offer.currency]
            yield StatedInput(".".join(path), rate, "currency", offer.currency, path)


def _edited(model: BaseModel, path: tuple[str | int, ...], value: float) -> dict[str, Any]:
    data = model.model_dump()
    section: Any = data
    for part in path[:-1]:
        section = section[part]
    section[path[-1]] = value
    return data
