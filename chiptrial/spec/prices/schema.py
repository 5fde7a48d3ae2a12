"""A price file: offers, each a node and a way to pay for it."""

import datetime
import math
from typing import Annotated, Literal, Self

from pydantic import Field, StringConstraints, model_validator

from chiptrial.spec.base import Count, Name, NonNegative, Positive, Share, Spec, Text
from chiptrial.spec.prices.clouds import CloudName

Currency = Annotated[str, StringConstraints(min_length=1, strip_whitespace=True, to_upper=True)]
Sensitivity = Literal["public", "internal", "confidential", "restricted"]
ON_PREMISES_REGIONS = ("on-prem", "on-premises")
TOKEN_PRICES = {
    "input_tokens": "input_per_million_tokens",
    "output_tokens": "output_per_million_tokens",
}
# Parts of those tokens that may have a price of their own, by the name of their share.
PART_PRICES = {
    "cached_input_share": "cached_input_per_million_tokens",
    "cache_write_share": "cache_write_per_million_tokens",
    "reasoning_share": "reasoning_per_million_tokens",
}
NODE_TERMS = (
    *("storage_per_node_month", "licence_per_node_year", "monitoring_per_node_month"),
    *("power_w", "idle_power_w", "host_power_w"),
)
OF_A_PURCHASE = ("financing_rate", "support_per_year", "resale_share", "cold_spares")

BYTES_PER_GB = 1e9
HOURS_PER_MONTH = 730
RESERVED_MONTHS = {"reserved_1y_hourly": 12, "reserved_3y_hourly": 36}

Months = Annotated[int, Field(ge=1, le=360)]
PriceChange = Annotated[float, Field(gt=-1, le=1)]  # a share: -0.25 is a fall of a quarter


class Running(Spec):
    """What a node can cost whether it is rented or owned. An omitted price is not counted."""

    storage_per_node_month: NonNegative | None = None
    egress_per_gb: NonNegative | None = None  # on responses
    transfer_per_gb: NonNegative | None = None  # on requests and responses alike
    network_per_month: NonNegative | None = None
    licence_per_node_year: NonNegative | None = None
    monitoring_per_node_month: NonNegative | None = None
    backup_per_month: NonNegative | None = None
    exit_fee: NonNegative | None = None
    power_w: Positive | None = None
    idle_power_w: NonNegative | None = None  # power_w when omitted
    host_power_w: NonNegative | None = None  # what a meter on its devices or processor misses

    @model_validator(mode="after")
    def _idles_below_full_power(self) -> Self:
        if self.idle_power_w is not None and self.idle_power_w > (self.power_w or 0):
            raise ValueError("needs a power_w of at least its idle_power_w. State or raise it.")
        return self


class Commitment(Spec):
    """A node that is paid for in every hour of a term, whether it is used or not."""

    months: Months
    upfront: NonNegative = 0  # cash on the term's first day
    hourly: NonNegative = 0

    @property
    def effective_hourly(self) -> float:
        return self.hourly + self.upfront / (self.months * HOURS_PER_MONTH)

    @model_validator(mode="after")
    def _is_priced(self) -> Self:
        if not self.effective_hourly:
            raise ValueError("has no price. Add upfront, hourly or both.")
        return self


class Credits(Spec):
    amount: NonNegative
    expire_month: Count | None = None  # the first month, counted from 0, that they do not pay


class Lease(Spec):
    monthly: Positive
    months: Months
    buyout: NonNegative | None = None  # without one, a node that is still needed is leased on


class Rent(Running):
    """A reserved price is the effective hourly one, with any upfront fee spread over its term."""

    hourly: Positive | None = None  # without it, every node is under a commitment
    reserved_hourly: Positive | None = None  # for the whole horizon, in place of three-year terms
    reserved_1y_hourly: Positive | None = None
    reserved_3y_hourly: Positive | None = None
    spot_hourly: Positive | None = None
    spot_interruptions_per_day: Annotated[float, Field(ge=0, le=100)] | None = None  # of one node
    off_peak_hourly: Positive | None = None  # for demand.off_peak_share of the on-demand hours
    autoscale: bool = False
    commitments: Annotated[list[Commitment], Field(max_length=12)] = []
    discount: Annotated[float, Field(ge=0, lt=1)] | None = None  # off every hourly price
    credits: Credits | None = None
    price_change_per_year: PriceChange | None = None

    @property
    def restated(self) -> list[str]:
        """The reserved prices that are only the effective rate of a commitment, which counts."""
        return [
            key
            for key, months in RESERVED_MONTHS.items()
            for each in self.commitments
            if each.months == months
            and math.isclose(getattr(self, key) or 0, each.effective_hourly, rel_tol=1e-3)
        ]

    @property
    def list_hourly(self) -> float:
        """On demand, or else under its dearest commitment."""
        return self.hourly or max(each.effective_hourly for each in self.commitments)

    @model_validator(mode="after")
    def _terms_agree(self) -> Self:
        if self.hourly is None and not self.commitments:
            raise ValueError("has no price. Add hourly, or commitments.")
        by_the_hour = ("spot_hourly", "off_peak_hourly", "autoscale")
        if self.hourly is None and (key := _first_stated(self, by_the_hour)):
            raise ValueError(f"states {key}, and no on-demand price. Add hourly, or remove {key}.")
        return self


class Own(Running):
    purchase: Positive | None = None
    lease: Lease | None = None  # in place of purchase
    setup: NonNegative | None = None
    facility_work: NonNegative | None = None
    network_per_node: NonNegative | None = None  # ports and cables, bought with each node
    rack_per_node_month: NonNegative | None = None
    rack_units: Positive | None = None
    support_per_year: Share | None = None
    cold_spares: Annotated[int, Field(ge=0)] | None = None
    bridge_hourly: NonNegative | None = None  # a stand-in for each node during the lead time
    financing_rate: Share | None = None
    resale_share: Annotated[float, Field(ge=0, lt=1)] | None = None
    useful_life_years: Annotated[int, Field(ge=1, le=30)] | None = None
    price_change_per_year: PriceChange | None = None
    colocation_per_kw_month: NonNegative | None = None  # on power_w, used or not
    electricity_per_kwh: NonNegative | None = None  # this and pue replace those under `costs`
    pue: Annotated[float, Field(ge=1)] | None = None
    burst_to: Name | None = None  # the offer on which the rest is rented, hour by hour

    @property
    def list_price(self) -> float:
        """Of buying a node, or else all that its lease pays."""
        lease = self.lease
        return lease.monthly * lease.months + (lease.buyout or 0) if lease else self.purchase or 0

    @model_validator(mode="after")
    def _terms_agree(self) -> Self:
        if not self.lease and not self.purchase:
            raise ValueError("has no price. Add purchase, or a lease.")
        if self.lease and self.purchase:
            raise ValueError("states both purchase and lease. Give each way to pay an offer.")
        if self.lease and (key := _first_stated(self, OF_A_PURCHASE)):
            raise ValueError(f"states {key}, which needs a purchase price, and a lease. Remove it.")
        if self.lease and self.lease.months > 12 * (self.useful_life_years or math.inf):
            raise ValueError("has a lease that outlasts useful_life_years. Shorten the lease.")
        if self.colocation_per_kw_month and not self.power_w:
            raise ValueError("pays for colocation by the kW, and has no power_w. Add it.")
        if self.burst_to and self.bridge_hourly is not None:
            raise ValueError(
                "states bridge_hourly, and burst_to already serves its lead time. Remove one."
            )
        return self


def _first_stated(terms: Spec, keys: tuple[str, ...]) -> str | None:
    return next((key for key in keys if getattr(terms, key)), None)


class Api(Running):
    """A hosted API. It has no nodes, so of the running costs it takes those that need none."""

    input_per_million_tokens: NonNegative | None = None
    output_per_million_tokens: NonNegative | None = None
    cached_input_per_million_tokens: NonNegative | None = None  # the input price when omitted
    cache_write_per_million_tokens: NonNegative | None = None  # in place of the input price
    reasoning_per_million_tokens: NonNegative | None = None  # the output price when omitted
    per_million_requests: NonNegative | None = None
    batch_discount: Annotated[float, Field(ge=0, lt=1)] | None = None  # for a batch workload
    batch_window_hours: Positive | None = None  # that its deadline must allow; 24 when omitted
    max_rps: Positive | None = None  # the account's rate limits
    max_tokens_per_minute: Positive | None = None  # input and output together

    @model_validator(mode="after")
    def _is_priced_by_use(self) -> Self:
        per_token = self.input_per_million_tokens or self.output_per_million_tokens
        if not per_token and not self.per_million_requests:
            raise ValueError(
                "has no price. Add input_per_million_tokens and output_per_million_tokens, "
                "or per_million_requests."
            )
        for part in PART_PRICES.values():
            whole = TOKEN_PRICES["output_tokens" if "reasoning" in part else "input_tokens"]
            if getattr(self, part) is not None and not getattr(self, whole):
                raise ValueError(f"states {part}, and no price for the rest. Add {whole}.")
        if stated := [key for key in NODE_TERMS if getattr(self, key) is not None]:
            raise ValueError(f"states {stated[0]}, and a hosted API has no nodes. Remove it.")
        return self


class Offer(Spec):
    id: Name
    source: Text
    region: Text
    instance: Text | None = None  # the vendor's name for the type
    cloud: CloudName | None = None  # for --rent; by default, told from instance and region
    currency: Currency | None = None  # the file's when omitted
    as_of: datetime.date | None = None  # the file's when omitted
    as_of_guessed: bool = False  # as_of is only when its list was saved: the price may be far older
    basis: Literal["quoted", "assumed"] = "assumed"
    priced_per: Literal["node", "device"] = "node"  # of hourly prices, upfront, purchase and lease
    cores: Count | None = None
    accelerator: Text | None = None
    devices: Count = 1
    cpu: Text | None = None  # the processor's model, compared with the measured host's
    memory_gb: Positive | None = None  # the host's
    device_memory_gb: Positive | None = None  # one device's
    lead_time_days: NonNegative = 0
    quota_nodes: Annotated[int, Field(ge=0)] | None = None
    on_premises: bool | None = None  # when omitted, whether the region is `on-prem`
    max_sensitivity: Sensitivity | None = None
    carbon_kg_per_kwh: NonNegative | None = None
    notes: list[Text] = []  # such as what an importer inferred
    rent: Rent | None = None
    own: Own | None = None
    api: Api | None = None  # a hosted API, paid by use

    @property
    def payment(self) -> Literal["rent", "own", "api"]:
        return "rent" if self.rent else "own" if self.own else "api"

    @property
    def terms(self) -> Rent | Own | Api:
        terms = self.rent or self.own or self.api
        assert terms is not None
        return terms

    @property
    def is_on_premises(self) -> bool:
        if self.on_premises is None:
            return self.region.lower() in ON_PREMISES_REGIONS
        return self.on_premises

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if sum(terms is not None for terms in (self.rent, self.own, self.api)) != 1:
            raise ValueError(
                "needs exactly one of rent and own, or api for a hosted one. "
                "Give each way to pay an offer."
            )
        if self.cores is None and self.accelerator is None and not self.api:
            raise ValueError("does not say what the node has. Add cores or accelerator.")
        return self


class Prices(Spec):
    currency: Currency = "USD"  # also that of the workload's costs and of every result
    as_of: datetime.date | None = None
    exchange_rates: dict[Currency, Positive] = {}  # what one unit of each is worth in `currency`
    offers: list[Offer]

    def exchange_rate(self, offer: Offer) -> float | None:
        """What converts this offer's prices to the file's currency, if the file says."""
        if offer.currency is None or offer.currency == self.currency:
            return 1.0
        return self.exchange_rates.get(offer.currency)

    def node_hourly(self, offer: Offer) -> float:
        """What a whole node of a rented offer costs on demand, in the file's currency."""
        assert offer.rent
        units = offer.devices if offer.priced_per == "device" else 1
        return offer.rent.list_hourly * units * (self.exchange_rate(offer) or 1)
