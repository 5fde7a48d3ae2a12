"""AWS's price lists for EC2, and what they leave to an instance type's name."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from chiptrial.inputs.prices.rates import (
    HOURS_PER_YEAR,
    NO_PRICE,
    NOT_A_MACHINE,
    OTHER_TERM,
    PART_OF_A_DEVICE,
    TERM_OF_YEARS,
    UNKNOWN_ACCELERATOR,
    JsonItems,
    ListOrigin,
    Node,
    Payment,
    RateCollector,
    RentalRate,
    SkippedRowError,
)
from chiptrial.inputs.tables import Row, TableReader, column_key

BULK_COLUMNS = ("TermType", "PricePerUnit", "Product Family", "Instance Type", "Tenancy")
PRODUCT_KEYS = ("product", "terms")
SAVINGS_PLAN_COLUMNS = (
    "DiscountedRate",
    "DiscountedUsageType",
    "DiscountedOperation",
    "LeaseContractLength",
)
_READ = (
    *(*BULK_COLUMNS, "Unit", "Currency", "LeaseContractLength", "PurchaseOption", "OfferingClass"),
    *("Location", "Region Code", "vCPU", "Memory", "Physical Processor", "operation"),
    *("Operating System", "Pre Installed S/W", "License Model", "CapacityStatus", "MarketOption"),
)
_READ_OF_PLANS = (
    *SAVINGS_PLAN_COLUMNS,
    *("DiscountedRegionCode", "Currency", "PurchaseOption", "Product Family"),
)

# Lists from before late 2021 name a region in words only.
_REGION_OF_LOCATION = {
    "US East (N. Virginia)": "us-east-1",
    "US East (Ohio)": "us-east-2",
    "US West (N. California)": "us-west-1",
    "US West (Oregon)": "us-west-2",
    "Canada (Central)": "ca-central-1",
    "South America (Sao Paulo)": "sa-east-1",
    "EU (Frankfurt)": "eu-central-1",
    "EU (Ireland)": "eu-west-1",
    "EU (London)": "eu-west-2",
    "EU (Paris)": "eu-west-3",
    "EU (Stockholm)": "eu-north-1",
    "Asia Pacific (Mumbai)": "ap-south-1",
    "Asia Pacific (Seoul)": "ap-northeast-2",
    "Asia Pacific (Singapore)": "ap-southeast-1",
    "Asia Pacific (Sydney)": "ap-southeast-2",
    "Asia Pacific (Tokyo)": "ap-northeast-1",
}
_NEEDS = {"no upfront": {"hrs"}, "all upfront": {"quantity"}}
# A Savings Plans list gives the effective rate alone. Partial Upfront is at least half.
_UPFRONT_OF_PLAN = {"no upfront": 0, "partial upfront": 0.5, "all upfront": 1}

_G_SIZES = {"12xlarge": 4, "24xlarge": 4, "48xlarge": 8}
# Each family's device, and the sizes that have more than one.
_ACCELERATORS: dict[str, tuple[str, dict[str, int]]] = {
    "g4dn": ("T4", {"12xlarge": 4, "metal": 8}),
    "g5": ("A10G", _G_SIZES),
    "g5g": ("T4G", {"16xlarge": 2, "metal": 2}),
    "g6": ("L4", _G_SIZES),
    "gr6": ("L4", {}),
    "g6e": ("L40S", _G_SIZES),
    "g7e": ("RTX PRO 6000", _G_SIZES | {"12xlarge": 2}),
    "p3": ("V100", {"8xlarge": 4, "16xlarge": 8}),
    "p3dn": ("V100 32GB", {"24xlarge": 8}),
    "p4d": ("A100 SXM 40GB", {"24xlarge": 8}),
    "p4de": ("A100 SXM 80GB", {"24xlarge": 8}),
    "p5": ("H100 SXM", {"48xlarge": 8}),
    "p5e": ("H200 SXM", {"48xlarge": 8}),
    "p5en": ("H200 SXM", {"48xlarge": 8}),
    "p6-b200": ("B200 SXM", {"48xlarge": 8}),
    "inf1": ("Inferentia", {"6xlarge": 4, "24xlarge": 16}),
    "inf2": ("Inferentia2", {"24xlarge": 6, "48xlarge": 12}),
    "trn1": ("Trainium", {"32xlarge": 16}),
    "trn1n": ("Trainium", {"32xlarge": 16}),
    "trn2": ("Trainium2", {"48xlarge": 16}),
}

# The billing code after `RunInstances:`. Every AWS list has it, so their rows can be matched.
_SYSTEM_OF_CODE = {
    "0002": "Windows",
    "0004": "Linux, SQL Std",
    "0006": "Windows, SQL Std",
    "0010": "RHEL",
    "000g": "SUSE",
    "0100": "Linux, SQL Ent",
    "0102": "Windows, SQL Ent",
    "0200": "Linux, SQL Web",
    "0202": "Windows, SQL Web",
    "0210": "RHEL, SQL Web",
    "0800": "Windows BYOL",
    "0g00": "Ubuntu Pro",
    "1010": "RHEL with HA",
}

_NOT_IN_USE = "a capacity reservation, capacity block or dedicated host"


def read_bulk(table: TableReader, origin: ListOrigin, collector: RateCollector) -> None:
    """The bulk CSV for EC2: five lines about the file, then one row per rate."""
    origin.title, origin.columns_read = "AWS Price List", _READ
    origin.columns = dict.fromkeys(table.header)
    origin.as_of = table.above_header("Publication Date").date("Publication Date") or origin.as_of
    rates = _Ec2Rates(origin, collector)
    collector.read_each(table.rows(problems=collector.bad_rows), rates.add)
    rates.finish()


def read_products(items: JsonItems, origin: ListOrigin, collector: RateCollector) -> None:
    """The answer of GetProducts: one JSON object per product, with its terms inside."""
    origin.title, origin.columns_read = "AWS Price List", _READ
    rates = _Ec2Rates(origin, collector)
    published = set()
    for place, item in items:
        try:
            rows = list(origin.json_rows((place, cells) for cells in _flattened(item)))
        except (AttributeError, KeyError, TypeError):
            collector.bad_rows.add(
                f"{place}: this is not a product with its terms. Save GetProducts' answer as it is."
            )
            continue
        collector.read_each(rows, rates.add)
        if day := Row.from_json(place, item).date("publicationDate"):
            published.add(day)
    origin.as_of = min(published, default=origin.as_of)
    rates.finish()


def _flattened(item: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The product as the bulk CSV would list it."""
    attributes = item["product"]["attributes"]
    product = attributes | {
        "Product Family": item["product"].get("productFamily"),
        "Pre Installed S/W": attributes.get("preInstalledSw"),
    }
    for term_type, terms in item["terms"].items():
        for term in terms.values():
            for dimension in term["priceDimensions"].values():
                for currency, price in dimension["pricePerUnit"].items():
                    yield (
                        product
                        | (term.get("termAttributes") or {})
                        | {"TermType": term_type, "Unit": dimension["unit"]}
                        | {"Currency": currency, "PricePerUnit": price}
                    )


def read_savings_plans(table: TableReader, origin: ListOrigin, collector: RateCollector) -> None:
    """Committed rates, with no on-demand price and no hardware details."""
    origin.title, origin.columns_read = "AWS Savings Plans", _READ_OF_PLANS
    origin.columns = dict.fromkeys(table.header)
    origin.as_of = table.above_header("Publication Date").date("Publication Date") or origin.as_of
    rows = table.rows(problems=collector.bad_rows)
    collector.read_each(rows, lambda row: _add_plan(row, origin, collector))


def _add_plan(row: Row, origin: ListOrigin, collector: RateCollector) -> None:
    usage, _, instance = row.word("DiscountedUsageType").partition(":")
    operation = row.word("DiscountedOperation")
    if not instance or not operation.startswith("runinstances"):
        raise SkippedRowError(NOT_A_MACHINE)
    region = row.required("DiscountedRegionCode").lower()
    collector.check_wanted(region, instance)
    # The effective hourly rate, with any upfront payment in it. A negative one is an error even on
    # a row that we skip.
    price = row.number("DiscountedRate")
    if not re.search(r"(^|-)(box|dedicated)usage$", usage):
        raise SkippedRowError(_NOT_IN_USE)
    platform = _platform(operation, dedicated="dedicated" in usage)
    collector.check_platform(platform)
    notes = ("vCPUs inferred from the size in the instance type's name",)
    node = Node("aws", instance, region, platform, _vcpus_of_size(instance), notes=notes)
    node, years = _with_accelerator(node), row.number("LeaseContractLength") or 0
    if not price:
        raise SkippedRowError(NO_PRICE)
    if years not in TERM_OF_YEARS:
        raise SkippedRowError(OTHER_TERM)
    kind = "an EC2 Instance" if "ec2" in row.word("Product Family") else "a Compute"
    note = f"{years:g}-year rate is {kind} Savings Plan, {row.word('PurchaseOption')}"
    term, currency = TERM_OF_YEARS[int(years)], row.currency("Currency")
    payment = _plan_payment(row.word("PurchaseOption"), int(years), price, kind)
    collector.add(RentalRate(node, term, price, currency, origin, row.place, note, payment=payment))


def _plan_payment(option: str, years: int, price: float, kind: str) -> Payment | None:
    if (share := _UPFRONT_OF_PLAN.get(option)) is None:
        return None
    product = f"{kind} Savings Plan"
    if share:
        product += f", with {share:.0%} of the term taken as paid up front"
    upfront = share * price * years * HOURS_PER_YEAR
    return Payment(option, years, upfront, (1 - share) * price, product)


@dataclass(slots=True)
class _Reservation:
    """A reservation's upfront fee and hourly rate, which are on separate rows."""

    node: Node
    currency: str
    place: str
    by_unit: dict[str, float] = field(default_factory=dict)


class _Ec2Rates:
    """On-demand and reserved rates, which the bulk CSV and GetProducts both hold."""

    def __init__(self, origin: ListOrigin, collector: RateCollector) -> None:
        self._origin = origin
        self._collector = collector
        self._nodes: dict[Node, Node] = {}  # one copy for a node's dozen reservations
        self._reservations: dict[tuple[str, int, str, str], _Reservation] = {}

    def add(self, row: Row) -> None:
        if not row.word("Product Family").startswith("compute instance"):
            raise SkippedRowError(NOT_A_MACHINE)
        location = row.text("Location")
        region = row.word("Region Code") or _REGION_OF_LOCATION.get(location)
        region = region or row.required("Location")
        self._collector.check_wanted(region, row.required("Instance Type"))
        price = row.number("PricePerUnit")
        if not _is_in_use(row):
            raise SkippedRowError(_NOT_IN_USE)
        adders = {"reserved": self._add_reserved, "ondemand": self._add_on_demand}
        if not (add := adders.get(column_key(row.word("TermType")))):
            raise row.problem("TermType", "is not a known term. Use OnDemand or Reserved.")
        add(row, self._node(row, region), price)

    def finish(self) -> None:
        """Spread each upfront fee over its term, now that every row has been seen."""
        for (_, years, option, kind), held in self._reservations.items():
            upfront, hourly = held.by_unit.get("quantity", 0), held.by_unit.get("hrs", 0)
            if not all(held.by_unit.get(unit) for unit in _NEEDS.get(option, {"hrs", "quantity"})):
                reason = "a reservation that lacks its upfront fee or its hourly rate"
                self._collector.skip(reason, len(held.by_unit))
                continue
            note = f"{years}-year rate is a {kind} reserved instance, {option}"
            if upfront:
                note += f", with {upfront:.10g} spread over the term"
            term, price = TERM_OF_YEARS[years], hourly + upfront / (years * HOURS_PER_YEAR)
            rate = RentalRate(held.node, term, price, held.currency, self._origin, held.place, note)
            payment = Payment(option, years, upfront, hourly, f"a {kind} reserved instance")
            self._collector.add(replace(rate, payment=payment))

    def _node(self, row: Row, region: str) -> Node:
        platform = _platform_of_row(row)
        self._collector.check_platform(platform)
        node = Node(
            "aws",
            row.word("Instance Type"),
            region,
            platform,
            vcpus=row.number("vCPU"),
            memory_gb=row.number("Memory", unit="GiB"),
            cpu=row.text("Physical Processor") or None,
        )
        if not node.vcpus:
            raise row.problem("vCPU", "does not give the number of vCPUs. Fill it in.")
        node = _with_accelerator(node)
        return self._nodes.setdefault(node, node)

    def _add_on_demand(self, row: Row, node: Node, price: float | None) -> None:
        if row.word("Unit") not in ("hrs", "hours"):
            raise SkippedRowError(NOT_A_MACHINE)
        if not price:
            raise SkippedRowError(NO_PRICE)
        currency = row.currency("Currency")
        self._collector.add(RentalRate(node, "hourly", price, currency, self._origin, row.place))

    def _add_reserved(self, row: Row, node: Node, price: float | None) -> None:
        years = re.fullmatch(r"([13]) ?yr", row.word("LeaseContractLength"))
        if not years:
            raise SkippedRowError(OTHER_TERM)
        kind = row.word("OfferingClass") or "standard"
        key = (node.id, int(years[1]), row.word("PurchaseOption"), kind)
        empty = _Reservation(node, row.currency("Currency"), row.place)
        self._reservations.setdefault(key, empty).by_unit[row.word("Unit")] = price or 0


def _is_in_use(row: Row) -> bool:
    return (
        row.word("CapacityStatus") in ("", "used")
        and row.word("MarketOption") in ("", "ondemand")
        and row.word("Tenancy") in ("shared", "dedicated")
    )


def _platform_of_row(row: Row) -> str:
    dedicated = row.word("Tenancy") == "dedicated"
    if ":" in row.word("operation"):
        return _platform(row.word("operation"), dedicated)
    system, software = row.required("Operating System"), row.text("Pre Installed S/W")
    words = [system, software] if software or system.lower() != "linux" else []
    if "own" in row.word("License Model"):
        words.append("BYOL")
    return ", ".join(filter(None, [*words, "dedicated" if dedicated else ""]))


def is_accelerated(instance: str) -> bool:
    return bool(re.match(r"(u-)?(g|gr|p|inf|trn|dl|f|vt)\d", instance))


def _platform(operation: str, dedicated: bool) -> str:
    code = operation.partition(":")[2]
    system = _SYSTEM_OF_CODE.get(code, f"platform {code}") if code else ""
    return ", ".join(filter(None, [system, "dedicated" if dedicated else ""]))


def _with_accelerator(node: Node) -> Node:
    """The node with the devices that its name stands for."""
    family, _, size = node.instance.partition(".")
    if not is_accelerated(family):
        return node
    if family not in _ACCELERATORS:
        is_shared = family in ("g6f", "gr6f")
        raise SkippedRowError(PART_OF_A_DEVICE if is_shared else UNKNOWN_ACCELERATOR)
    name, devices = _ACCELERATORS[family]
    notes = (*node.notes, "accelerator and devices inferred from the instance type")
    return replace(node, accelerator=name, devices=devices.get(size, 1), notes=notes)


def _vcpus_of_size(instance: str) -> int | None:
    """Four vCPUs to an `xlarge`, except in the burstable, HPC and oldest families."""
    family, _, size = instance.partition(".")
    if re.match(r"t\d|hpc|[cm][12]$|c4$|d2$", family):
        return None
    if multiple := re.fullmatch(r"(\d*)xlarge|metal-(\d+)xl", size):
        return 4 * int(multiple[1] or multiple[2] or 1)
    return {"medium": 1, "large": 2}.get(size)
