"""Every number that cost and score need, as arrays with a column for each option.

An input has the shape (1, options), or (scenarios, options) while it is being varied. Results put
years in front of that. So one model prices a single option, sweeps a price and runs a simulation.
"""

import functools
import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from chiptrial.decision.cost.entries import Entry
from chiptrial.decision.cost.schedules import Schedule, spans
from chiptrial.spec.base import Spec
from chiptrial.spec.evidence.tables import Floats
from chiptrial.spec.kinds.registry import DEMANDS
from chiptrial.spec.prices.schema import PART_PRICES, Api, Own, Rent
from chiptrial.spec.workload.cost_inputs import (
    lifetime_months,
    numbers_in,
    offer_key,
    offer_numbers,
)
from chiptrial.spec.workload.costs import Costs, Effort, Sizing
from chiptrial.spec.workload.schema import Workload

Indices = NDArray[np.intp]
DAYS_PER_YEAR = 365
OF_PARTNER = "burst."  # before the key of each figure of the option that another bursts to

_OF_A_WORKLOAD: list[type[Spec]] = [Costs, Sizing, *DEMANDS.values()]
_OF_AN_OFFER = (
    *(offer_key(("own", key)) for model in (Rent, Own, Api) for key in model.model_fields),
    *("credits.amount", "credits.expire_month", "lease.monthly", "lease.months", "lease.buyout"),
)


@dataclass(frozen=True)
class CostTable:
    years: int
    hours_by_share: dict[float, float]  # hours a day at each share of the peak rate
    inputs: Mapping[str, Floats]  # an omitted price is 0
    commitments: tuple[str, ...]  # what the keys of each offer's first, second and so on start with
    discounts_monthly: bool
    knows_contracts: bool
    is_partner: bool = False

    def __getitem__(self, key: str) -> Floats:
        return self.inputs[key]

    def __len__(self) -> int:
        return int(self["capacity_rps"].shape[1])

    @cached_property
    def has(self) -> Callable[[str], bool]:
        inputs = self.inputs
        return functools.cache(lambda key: bool(inputs[key].any()))

    def only(self, options: Indices) -> Self:
        """An input with one column is the same for all."""
        inputs = {
            k: v[..., options] if v.shape[-1] == len(self) else v for k, v in self.inputs.items()
        }
        return replace(self, inputs=inputs)

    def varied(self, inputs: dict[str, Floats]) -> Self:
        return replace(self, inputs={**self.inputs, **inputs})

    @cached_property
    def by_payment(self) -> list[tuple[Indices, Self]]:
        """The options that are rented or hosted, owned, and mixed."""
        payment = (self["owned"] + self["bursts"])[0]
        alike = (np.flatnonzero(payment == each) for each in np.unique(payment))
        return [(options, self.only(options)) for options in alike]

    def groups(self, key: str, among: str) -> Iterator[tuple[int, Floats]]:
        """Each value of a whole number among the options that have an input, and who has it."""
        if self.has(among):
            is_among = self[among].any(axis=0, keepdims=True)
            for value in sorted(set(self[key][is_among].tolist())):
                yield int(value), (is_among & (self[key] == value)) * 1.0

    @cached_property
    def partner(self) -> Self:
        """With the figures of the option that each one bursts to, which is paid by the hour."""
        theirs = {
            key.removeprefix(OF_PARTNER): value
            for key, value in self.inputs.items()
            if key.startswith(OF_PARTNER)
        }
        on_demand = {"spot_share": np.zeros((1, len(self)))}
        return replace(self.varied(theirs | on_demand), is_partner=True)

    @cached_property
    def year(self) -> Floats:
        return np.arange(self.years, dtype=np.float64).reshape(-1, 1, 1)

    @cached_property
    def monthly_discount(self) -> Floats:
        """(months, scenarios, 1), since all options have one rate."""
        month = np.arange(12 * self.years).reshape(-1, 1, 1)
        years = month / 12 if self.discounts_monthly else month // 12
        factors: Floats = (1 + self["discount_rate"][:, :1]) ** -years
        return factors

    @cached_property
    def present_value(self) -> Callable[[Schedule], Floats]:
        """Of the payments for each of a schedule's periods."""
        factors = self.monthly_discount[:, :, 0]
        return functools.cache(lambda schedule: (schedule.shares @ factors)[:, :, None])

    @property
    def discount(self) -> Floats:
        """Of what is spread evenly over each year."""
        return self.present_value(spans(self.years, 12, 12).spread)

    @cached_property
    def price_level(self) -> Floats:
        return (1 + self["price_change_per_year"]) ** self.year

    @property
    def depreciation_months(self) -> int:
        return max(round(12 * float(self["tax.depreciation_years"][0, 0])), 1)

    @cached_property
    def node_capacity_rps(self) -> Floats:
        return self["capacity_rps"] * self["replicas"]

    @cached_property
    def deployment_days(self) -> Floats:
        """A mixed fleet serves as soon as what it bursts to does."""
        if not self.has("bursts"):
            return self["porting_days"] + self["lead_time_days"]
        waits = self.partner["porting_days"] + self.partner["lead_time_days"]
        return self["porting_days"] + np.where(self["bursts"], waits, self["lead_time_days"])


def table_of(
    workload: Workload,
    entries: list[Entry],
    hours_by_share: dict[float, float],
    knows_contracts: bool = True,
) -> CostTable:
    rows = [_own_numbers(entry, workload) for entry in entries]
    if any(entry.partner for entry in entries):
        for row, entry in zip(rows, entries, strict=True):
            row |= {OF_PARTNER + key: n for key, n in _partner_numbers(entry, workload).items()}
    keys = dict.fromkeys(key for row in rows for key in row)
    inputs = {key: np.array([[row.get(key, 0) for row in rows]], dtype=np.float64) for key in keys}
    shared = {
        key: np.full((1, len(rows)), n * 1.0) for key, n in _workload_numbers(workload).items()
    }
    commitments = tuple(m[1] for key in keys if (m := re.match(r"(commitments.\d+).months", key)))
    is_monthly = workload.costs.discounting == "monthly"
    return CostTable(
        workload.costs.years,
        hours_by_share,
        shared | inputs,
        commitments,
        is_monthly,
        knows_contracts,
    )


def _workload_numbers(workload: Workload) -> dict[str, float]:
    tax = workload.costs.tax
    return {
        **{key: 0.0 for model in _OF_A_WORKLOAD for key in model.model_fields},
        **numbers_in(workload.demand),
        **numbers_in(workload.sizing),
        **numbers_in(workload.costs),
        **{f"weights.{key}": value for key, value in numbers_in(workload.weights).items()},
        "model_lifetime_months": lifetime_months(workload),
        "tax.rate": tax.rate if tax else 0,
        "tax.depreciation_years": tax.depreciation_years if tax else 0,
        "max_capex": workload.gates.max_capex or 0,
    }


def _own_numbers(entry: Entry, workload: Workload) -> dict[str, float]:
    gate = workload.gates.availability
    return {
        **_option_numbers(entry),
        **_contract_numbers(entry),
        **_measured_numbers(entry),
        **(entry.node_failures(gate) if gate else {"replacement_hours": 0}),
        "most_owned": _most_owned(entry, workload),
    }


def _partner_numbers(entry: Entry, workload: Workload) -> dict[str, float]:
    """An option without one has a partner that costs nothing, and is given no work."""
    partner = entry.partner or entry
    numbers = _own_numbers(partner, workload) | {"autoscale": 1, "owned": 0, "is_cooled": 0}
    if partner.candidate is entry.candidate:
        numbers |= dict.fromkeys(Effort.model_fields, 0)
    return numbers if entry.partner else numbers | dict.fromkeys(_OF_AN_OFFER, 0)


def _option_numbers(entry: Entry) -> dict[str, float]:
    offer = entry.offer
    return {
        **dict.fromkeys(_OF_AN_OFFER, 0.0),
        **numbers_in(entry.candidate.effort),
        **numbers_in(entry.candidate.ratings),
        **{offer_key(place): value for place, value in offer_numbers(offer).items()},
        **entry.numbers(),
        # Stand-ins keep the arithmetic finite for an option that cannot be sized. It is not shown.
        "capacity_rps": entry.capacity_rps or 1.0,
        "replicas": entry.replicas or 1,
        "success_share": entry.success_share,
        **{f"prices_{share}": entry.prices_apart(share) for share in PART_PRICES},
        "hosted": offer.api is not None,
        "priced_units": offer.devices if offer.priced_per == "device" else 1,
        "exchange_rate": entry.exchange_rate,
        "quota_nodes": np.inf if offer.quota_nodes is None else offer.quota_nodes,
        "idle_stated": offer.terms.idle_power_w is not None,
    }


def _contract_numbers(entry: Entry) -> dict[str, float]:
    rent, own = entry.offer.rent, entry.offer.own
    return {
        "autoscale": rent is not None and rent.autoscale,
        "term_step": math.gcd(12, *(each.months for each in rent.commitments)) if rent else 12,
        "owned": own is not None,
        "bursts": entry.partner is not None,
        "financed": own is not None and own.financing_rate is not None,
        "is_resold": own is not None and own.resale_share is not None,
        "has_buyout": bool(own and own.lease and own.lease.buyout is not None),
        "has_shared_tariff": own is not None and own.electricity_per_kwh is None,
        "has_shared_pue": entry.is_cooled and not (own and own.pue),
        "is_cooled": own is not None and entry.is_cooled,
        **({} if entry.is_cooled else {"own.pue": 1}),
    }


def _most_owned(entry: Entry, workload: Workload) -> float:
    """The nodes that its quota, and the gates on power and rack space, leave room for."""
    gates, offer = workload.gates, entry.offer
    limits = [math.inf if offer.quota_nodes is None else offer.quota_nodes]
    if gates.max_power_kw and entry.draw:
        limits.append(gates.max_power_kw * 1000 / entry.draw.peak_w)
    if gates.max_rack_units and offer.own and offer.own.rack_units:
        limits.append(gates.max_rack_units / offer.own.rack_units)
    return float(np.floor(min(limits) * (1 + 1e-13)))


def _measured_numbers(entry: Entry) -> dict[str, float]:
    """They have keys of their own, so that a range on a stated figure cannot replace them."""
    draw = entry.draw
    metered = draw if draw and draw.basis != "stated" else None
    tokens = entry.measured_tokens | dict.fromkeys(entry.uncounted_tokens, 1.0)  # stand-ins
    return {
        "measured_input_tokens": tokens.get("input_tokens", 0.0),
        "measured_output_tokens": tokens.get("output_tokens", 0.0),
        **{f"measured_{share}": entry.measured_shares.get(share, -1.0) for share in PART_PRICES},
        "metered_w": metered.busy_w if metered else 0.0,
        "metered_idle_w": metered.idle_w if metered else 0.0,
        "peak_power_w": draw.peak_w if draw else 0.0,
    }
