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

    #: The price of storage, charged on the peak fleet.
    storage_per_node_month: NonNegative | None = None
    #: The price of data sent out, charged on responses.
    egress_per_gb: NonNegative | None = None
    #: The price of data moved, charged on requests and responses alike.
    transfer_per_gb: NonNegative | None = None
    #: A fixed price for the network.
    network_per_month: NonNegative | None = None
    #: The price of software licences, charged on the peak fleet.
    licence_per_node_year: NonNegative | None = None
    #: The price of monitoring, charged on the peak fleet.
    monitoring_per_node_month: NonNegative | None = None
    #: A fixed price for backups.
    backup_per_month: NonNegative | None = None
    #: A fee that is paid once, at the end of the horizon.
    exit_fee: NonNegative | None = None
    #: What one node draws when it is busy. A meter's reading in the trial may replace it.
    power_w: Positive | None = None
    #: What one node draws when it is idle. By default it is `power_w`.
    idle_power_w: NonNegative | None = None
    #: What the rest of the node draws, which is added to a meter's reading of its devices or
    #: processor.
    host_power_w: NonNegative | None = None

    @model_validator(mode="after")
    def _idles_below_full_power(self) -> Self:
        if self.idle_power_w is not None and self.idle_power_w > (self.power_w or 0):
            raise ValueError("needs a power_w of at least its idle_power_w. State or raise it.")
        return self


class Commitment(Spec):
    """A node that is paid for in every hour of a term, whether it is used or not."""

    #: The length of the term.
    months: Months
    #: The fee for one node, paid on the term's first day.
    upfront: NonNegative = 0
    #: The price of every hour of the term, whether the node is used or not.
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
    #: How much of this offer's bills the credits pay, earliest first.
    amount: NonNegative
    #: The first month, counted from 0, in which they pay nothing. What is left then is lost.
    expire_month: Count | None = None


class Lease(Spec):
    #: The monthly payment for one node.
    monthly: Positive
    #: The length of the lease. Payments that are left at the horizon are owed then.
    months: Months
    #: The price of keeping a node that is still needed after the term. Without one, the node is
    #: leased on.
    buyout: NonNegative | None = None


class Rent(Running):
    """A reserved price is the effective hourly one, with any upfront fee spread over its term."""

    #: The on-demand price. Without it, every node must be under one of the `commitments`.
    hourly: Positive | None = None
    #: The effective hourly price of a node that is reserved for the whole horizon, in place of
    #: three-year terms.
    reserved_hourly: Positive | None = None
    #: The effective hourly price of a one-year reservation, with any upfront fee spread over it.
    reserved_1y_hourly: Positive | None = None
    #: The effective hourly price of a three-year reservation, with any upfront fee spread over it.
    reserved_3y_hourly: Positive | None = None
    #: The spot price, for `sizing.spot_share` of the unreserved hours.
    spot_hourly: Positive | None = None
    #: How often you expect one spot node to be taken away.
    spot_interruptions_per_day: Annotated[float, Field(ge=0, le=100)] | None = None
    #: The price for `demand.off_peak_share` of a batch or training workload's on-demand hours.
    off_peak_hourly: Positive | None = None
    #: Whether an online fleet shrinks outside the peak. Otherwise the peak fleet runs all day.
    autoscale: bool = False
    #: Terms that can be signed for a node. chiptrial signs those that make the base case cheapest,
    #: which may be none.
    commitments: Annotated[list[Commitment], Field(max_length=12)] = []
    #: A share off every hourly price, also a commitment's. An upfront fee gets none.
    discount: Annotated[float, Field(ge=0, lt=1)] | None = None
    #: Credits that the vendor has granted.
    credits: Credits | None = None
    #: The yearly change in the price of what is newly agreed, such as -0.25 for a fall of a
    #: quarter. A running commitment keeps its price, and storage and the other running costs stay
    #: flat.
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
    #: The price of one node.
    purchase: Positive | None = None
    #: A lease, in place of `purchase`.
    lease: Lease | None = None
    #: A one-time cost of setting the fleet up.
    setup: NonNegative | None = None
    #: A one-time cost of work on the site.
    facility_work: NonNegative | None = None
    #: The price of the ports and cables that are bought with each node.
    network_per_node: NonNegative | None = None
    #: The price of rack space.
    rack_per_node_month: NonNegative | None = None
    #: The height of one node, for `gates.max_rack_units`.
    rack_units: Positive | None = None
    #: The yearly price of support, as a share of the fleet's purchase price.
    support_per_year: Share | None = None
    #: How many further nodes are bought on the first day and left switched off.
    cold_spares: Annotated[int, Field(ge=0)] | None = None
    #: The hourly price of a stand-in for each node during the offer's `lead_time_days`.
    bridge_hourly: NonNegative | None = None
    #: The yearly interest on a loan for the purchase, which is then repaid in equal monthly parts.
    financing_rate: Share | None = None
    #: The share of its price that a node sells for at the end of its useful life, or else of the
    #: horizon.
    resale_share: Annotated[float, Field(ge=0, lt=1)] | None = None
    #: The age at which a node is replaced. Its value falls in a straight line to `resale_share`,
    #: and without that nothing is resold.
    useful_life_years: Annotated[int, Field(ge=1, le=30)] | None = None
    #: The yearly change in the price of later purchases and leases. Support and resale follow the
    #: price paid.
    price_change_per_year: PriceChange | None = None
    #: The price of colocation, charged on `power_w` whether it is used or not. Electricity is
    #: counted as well, unless its price is 0.
    colocation_per_kw_month: NonNegative | None = None
    #: Replaces `costs.electricity_per_kwh` for this offer.
    electricity_per_kwh: NonNegative | None = None
    #: Replaces `costs.pue` for this offer.
    pue: Annotated[float, Field(ge=1)] | None = None
    #: The id of a rented offer or a hosted API. chiptrial then owns only the nodes that pay off,
    #: and leaves the rest of the demand to that offer.
    burst_to: Name | None = None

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

    #: The price of prompts. An API needs a price for tokens or for requests.
    input_per_million_tokens: NonNegative | None = None
    #: The price of answers.
    output_per_million_tokens: NonNegative | None = None
    #: The price of input that is read from the cache. By default it is the input price.
    cached_input_per_million_tokens: NonNegative | None = None
    #: The price of input that is written to the cache, in place of the input price.
    cache_write_per_million_tokens: NonNegative | None = None
    #: The price of reasoning tokens. By default it is the output price.
    reasoning_per_million_tokens: NonNegative | None = None
    #: The price of requests, whatever their length.
    per_million_requests: NonNegative | None = None
    #: A share off all of these prices, for a batch workload whose deadline allows the window.
    batch_discount: Annotated[float, Field(ge=0, lt=1)] | None = None
    #: The deadline that the batch discount needs. It is 24 by default.
    batch_window_hours: Positive | None = None
    #: The account's limit on requests a second, which is a gate on the peak.
    max_rps: Positive | None = None
    #: The account's limit on input and output tokens together, which is a gate on the peak.
    max_tokens_per_minute: Positive | None = None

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
    #: The name by which candidates refer to it. It hides an offer of the price book with that id.
    id: Name
    #: Where the price came from, such as a quote's number. The report shows it.
    source: Text
    #: Where the node is, for `gates.regions` and for renting it.
    region: Text
    #: The vendor's name for the type of machine. `--rent` needs it.
    instance: Text | None = None
    #: The cloud that `--rent` uses. By default it is told from `instance` and `region`.
    cloud: CloudName | None = None
    #: The currency of its prices. By default it is the file's.
    currency: Currency | None = None
    #: The date of its prices. By default it is the file's.
    as_of: datetime.date | None = None
    #: Set by an import when `as_of` is only the day on which the list was saved. The price then
    #: counts as undated.
    as_of_guessed: bool = False
    #: Whether its prices are a vendor's quote or your own assumption. The report shows which.
    basis: Literal["quoted", "assumed"] = "assumed"
    #: Whether its hourly, upfront, purchase and lease prices are for a node or for each
    #: accelerator.
    priced_per: Literal["node", "device"] = "node"
    #: The node's physical cores. An offer of a node needs this or `accelerator`.
    cores: Count | None = None
    #: The model of the node's accelerators, such as `L4`.
    accelerator: Text | None = None
    #: How many accelerators the node has. Each chip counts as one.
    devices: Count = 1
    #: The model of the processor, which is compared with that of the host that was measured.
    cpu: Text | None = None
    #: The memory of the host.
    memory_gb: Positive | None = None
    #: The memory of one accelerator.
    device_memory_gb: Positive | None = None
    #: The days from ordering the nodes until they can serve.
    lead_time_days: NonNegative = 0
    #: The most nodes that you can get. A larger fleet fails.
    quota_nodes: Annotated[int, Field(ge=0)] | None = None
    #: Whether it is on your premises. By default, it is if its region is `on-prem`.
    on_premises: bool | None = None
    #: The most sensitive data that it is approved for, for `gates.sensitivity`.
    max_sensitivity: Sensitivity | None = None
    #: Replaces `costs.carbon_kg_per_kwh` for this offer.
    carbon_kg_per_kwh: NonNegative | None = None
    #: Remarks for the report, such as what an import inferred.
    notes: list[Text] = []
    #: The prices of renting the node. An offer has exactly one of `rent`, `own` and `api`.
    rent: Rent | None = None
    #: The prices of buying or leasing the node.
    own: Own | None = None
    #: The prices of a hosted API, which is paid by use and has no nodes.
    api: Api | None = None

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
    #: The currency of the offers, of the workload's costs and of every result.
    currency: Currency = "USD"
    #: The date of the offers that have none of their own.
    as_of: datetime.date | None = None
    #: What one unit of each other currency is worth in `currency`. An offer in a currency that is
    #: not listed is refused.
    exchange_rates: dict[Currency, Positive] = {}
    #: The offers, each a node and one way to pay for it.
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
