"""Gathers the rates of each node from any number of lists, and counts what it leaves out."""

import datetime
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

from chiptrial.errors import InputError
from chiptrial.inputs.tables import Row, column_key
from chiptrial.spec.base import digest
from chiptrial.spec.files.problems import MAX_ROW_PROBLEMS, Problems
from chiptrial.spec.prices.schema import Commitment, Offer

# Families in which a vCPU is a whole core. Elsewhere it is one of a core's two threads.
_ONE_THREAD_PER_CORE = {
    "aws": r"a1\.|t2\.|mac|hpc|[a-z]+\dg|[cmr][7-9]a",
    "gcp": r"t2[ad]-|[cn]4a-|h[34]d?-|a4x-",
    "azure": r"standard_([a-z]+[\d-]+[a-z]*p|h|f[\d-]+a[a-z]*_v[67]|a\d|ds?[\d-]+(_v2)?$|f\d+s?$)",
    "lambda": r"gpu_1x_gh200",
}
_BURSTABLE = {"aws": r"t\d", "gcp": r"e2-(micro|small|medium)|f1-|g1-", "azure": r"standard_b"}

_ACCELERATOR_NAMES = {
    "A100-80GB": "A100 80GB",
    "H100-MEGA": "H100",
    "V100-32GB": "V100 32GB",
    "GAUDI3": "Gaudi 3",
    "RTXPRO6000": "RTX PRO 6000",
}
_SXM_NAMES = {
    "A100": "A100 SXM 40GB",
    "A100 80GB": "A100 SXM 80GB",
    "H100": "H100 SXM",
    "H200": "H200 SXM",
    "B200": "B200 SXM",
}
_PCIE_NAMES = {"A100": "A100 PCIe 40GB", "A100 80GB": "A100 PCIe 80GB", "H100": "H100 PCIe"}

Item = TypeVar("Item")
JsonItems = Iterator[tuple[str, dict[str, Any]]]  # each with its place in the list
Term = Literal["hourly", "reserved_1y_hourly", "reserved_3y_hourly", "spot_hourly"]
TERM_OF_YEARS: dict[int, Term] = {1: "reserved_1y_hourly", 3: "reserved_3y_hourly"}
HOURS_PER_YEAR = 8760

NO_PRICE = "a zero or blank price"
OTHER_PLATFORM = "not plain Linux on shared hardware (see --all-platforms)"
NOT_A_MACHINE = "not a virtual machine's price"
PART_OF_A_DEVICE = "a share of a GPU"
UNKNOWN_ACCELERATOR = "an accelerator that the list does not name and chiptrial does not know"
OTHER_TERM = "a term other than one or three years"
BAD_ROW = "an error"


class SkippedRowError(Exception):
    """The row gives no rate. The message is the reason, by which such rows are counted."""


class _TwoCurrenciesError(InputError):
    """Neither row is the bad one, so the import stops."""


class BadRows(Problems):
    """Counts every row that cannot be read, and names the first of them."""

    def __init__(self, skipped: Counter[str]) -> None:
        super().__init__()
        self._skipped = skipped
        self.named: list[str] = []

    def add(self, *problems: str) -> None:
        self._skipped[BAD_ROW] += 1
        if self._skipped[BAD_ROW] <= MAX_ROW_PROBLEMS:
            self.named += problems


@dataclass(frozen=True, slots=True)
class Node:
    provider: str
    instance: str
    region: str
    platform: str = ""  # nothing for plain Linux on shared hardware
    vcpus: float | None = None
    memory_gb: float | None = None
    cpu: str | None = None
    accelerator: str | None = None
    devices: int = 1
    device_memory_gb: float | None = None
    notes: tuple[str, ...] = ()

    @property
    def id(self) -> str:
        instance = self.instance.removeprefix("Standard_")
        return slug(self.provider, instance, self.region, self.platform)

    def offer_fields(self) -> dict[str, Any]:
        notes = list(self.notes)
        cores = None
        if self.vcpus:
            whole = self._is_in(_ONE_THREAD_PER_CORE)
            cores = max(1, int(self.vcpus) // (1 if whole else 2))
            threads = "one" if whole else "two"
            notes.append(f"cores inferred from {self.vcpus:g} vCPUs at {threads} a core")
        if self._is_in(_BURSTABLE):
            notes.append("burstable, so its cores are not sustained at this price")
        if self.platform:
            notes.append(f"priced for {self.platform}")
        return {
            "id": self.id,
            "region": self.region,
            "instance": self.instance,
            "cores": cores,
            "cpu": self.cpu,
            "memory_gb": self.memory_gb or None,
            "accelerator": self.accelerator,
            "devices": self.devices,
            "device_memory_gb": self.device_memory_gb or None,
            "notes": notes,
        }

    def _is_in(self, families: dict[str, str]) -> bool:
        pattern = families.get(self.provider)
        return bool(pattern and re.match(pattern, self.instance.lower()))


def slug(*parts: str) -> str:
    """An offer's id from words of any kind. A digest stands for letters that an id cannot hold."""
    words = unicodedata.normalize("NFKD", " ".join(parts)).casefold()
    words = re.sub("[\u0300-\u036f]", "", words)  # accents
    text = re.sub(r"[^a-z0-9._]+", "-", words).strip("-._")
    is_whole = 0 < len(text) <= 80 and not re.search(r"[^\W\x00-\x7f]", words)
    return text if is_whole else f"{text[:70] or 'offer'}-{digest(words)[:8]}"


def accelerator_name(listed: str, provider: str, instance: str) -> str:
    """Our name for a device. SXM and PCIe cards differ in speed, and only the instance tells."""
    name = _ACCELERATOR_NAMES.get(listed.upper(), listed)
    instance = instance.lower()
    if provider == "azure" and instance.startswith("standard_nc"):
        return "H100 NVL" if name == "H100" else _PCIE_NAMES.get(name, name)
    if "pcie" in instance:
        return _PCIE_NAMES.get(name, name)
    if provider in ("aws", "gcp", "azure") or "sxm" in instance:
        return _SXM_NAMES.get(name, name)
    return name


@dataclass(frozen=True)
class Selection:
    regions: tuple[str, ...] = ()
    instances: tuple[str, ...] = ()
    all_platforms: bool = False


@dataclass
class ListOrigin:
    """One price list. Its reader fills in the title, and the date if the list states one."""

    name: str
    modified: datetime.date
    title: str = ""
    as_of: datetime.date | None = None
    date_note: str = ""  # how the date was found, when the list does not state it
    columns: dict[str, None] = field(default_factory=dict)  # of a vendor's list, in their order
    columns_read: tuple[str, ...] = ()

    def json_rows(self, items: JsonItems) -> Iterator[Row]:
        for place, item in items:
            self.columns |= dict.fromkeys(item)
            yield Row.from_json(place, item)

    @property
    def columns_unread(self) -> list[str]:
        read = set(map(column_key, self.columns_read))
        return [name for name in self.columns if name.strip() and column_key(name) not in read]

    @property
    def source(self) -> str:
        return f"{self.title}, {self.name}"

    @property
    def day(self) -> datetime.date:
        return self.as_of or self.modified

    @property
    def recency(self) -> tuple[bool, datetime.date]:
        """A list that states its date comes before one that was merely saved later."""
        return self.as_of is not None, self.day

    @property
    def day_note(self) -> str:
        if self.as_of is None:
            return "the list is undated, so as_of is the day its file was last changed"
        return self.date_note


@dataclass(frozen=True, slots=True)
class Payment:
    option: str  # the vendor's name for it, such as `partial upfront`
    years: int
    upfront: float
    hourly: float
    product: str  # what is bought, for the offer's notes

    @property
    def commitment(self) -> Commitment:
        upfront, hourly = round(self.upfront, 8), round(self.hourly, 12)
        return Commitment(months=12 * self.years, upfront=upfront, hourly=hourly)


@dataclass(frozen=True, slots=True)
class RentalRate:
    node: Node
    term: Term
    price: float
    currency: str
    origin: ListOrigin
    place: str
    note: str = ""
    is_doubtful: bool = False  # it may not be the kind of rate that its list says
    payment: Payment | None = None  # where the list says when a reserved rate is paid


@dataclass
class RateCollector:
    selection: Selection
    skipped: Counter[str] = field(default_factory=Counter)
    warnings: list[str] = field(default_factory=list)
    quotes: dict[str, tuple[str, Offer]] = field(default_factory=dict)  # with each one's place
    regions_seen: set[str] = field(default_factory=set)
    instances_seen: set[str] = field(default_factory=set)
    _rates: dict[str, dict[Term, RentalRate]] = field(default_factory=dict)
    _by_payment: dict[str, dict[tuple[Term, str], RentalRate]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.bad_rows = BadRows(self.skipped)

    def skip(self, reason: str, rows: int = 1) -> None:
        self.skipped[reason] += rows

    def read_each(self, rows: Iterable[Item], read: Callable[[Item], None]) -> None:
        for row in rows:
            try:
                read(row)
            except SkippedRowError as reason:
                self.skip(str(reason))
            except _TwoCurrenciesError:
                raise
            except InputError as error:
                self.bad_rows.add(*error.problems)

    def check_wanted(self, region: str, instance: str | None) -> None:
        """Skip a row that was not asked for. An instance of None is decided later."""
        region = region.lower()
        self.regions_seen.add(region)
        if self.selection.regions and region not in self.selection.regions:
            raise SkippedRowError("another region")
        if instance is not None and self.selection.instances:
            instance = instance.lower()
            self.instances_seen.add(instance)
            if {instance, instance.removeprefix("standard_")}.isdisjoint(self.selection.instances):
                raise SkippedRowError("another instance type")

    def check_platform(self, platform: str) -> None:
        if platform and not self.selection.all_platforms:
            raise SkippedRowError(OTHER_PLATFORM)

    def add(self, rate: RentalRate) -> None:
        """Keep the newer list's rate, the cheapest way to reserve, and the dearest zone's price."""
        rates = self._rates.setdefault(rate.node.id, {})
        other = next(iter(rates.values()), rate)
        if other.currency != rate.currency:
            raise _TwoCurrenciesError(
                f"{rate.place}: {rate.node.id} is priced in {rate.currency} here and in "
                f"{other.currency} in {other.origin.name}. Import one currency at a time."
            )
        held = rates.get(rate.term)
        if held is None or _replaces(rate, held):
            rates[rate.term] = rate
        if rate.payment:
            ways = self._by_payment.setdefault(rate.node.id, {})
            key = rate.term, rate.payment.option
            if key not in ways or _replaces(rate, ways[key]):
                ways[key] = rate

    def offers(self) -> list[Offer]:
        offers = [offer for _, offer in self.quotes.values()]
        for name, rates in sorted(self._rates.items()):
            if set(rates) == {"spot_hourly"}:
                self.skip("a spot price with no on-demand price")
            elif not any(rate.node.vcpus or rate.node.accelerator for rate in rates.values()):
                self.skip("a machine whose vCPUs neither the list nor its name gives", len(rates))
            elif name in self.quotes:
                place = self.quotes[name][0]
                self.warnings.append(f"{name}: the quote at {place} is used, not the list price.")
            else:
                offers.append(_offer(rates, self._by_payment.get(name, {})))
        return offers


def _replaces(rate: RentalRate, held: RentalRate) -> bool:
    same_list = rate.origin.title == held.origin.title
    if rate.origin is not held.origin and (same_list or rate.term == "hourly"):
        new, old = rate.origin.recency, held.origin.recency
        if new != old:
            return new > old
    if rate.term in TERM_OF_YEARS.values():
        return rate.price < held.price
    return rate.price > held.price


def _payments(
    rates: dict[Term, RentalRate], ways: dict[tuple[Term, str], RentalRate]
) -> list[tuple[Payment, ListOrigin]]:
    """Each way to pay for each term, less those that a newer copy of their list has dropped."""
    ways = ways | {(term, r.payment.option): r for term, r in rates.items() if r.payment}
    payments = []
    for way in ways.values():
        newest = rates[way.term].origin
        is_dropped = way.origin.title == newest.title and way.origin.recency < newest.recency
        if way.payment and not is_dropped:
            payments.append((way.payment, way.origin))
    return sorted(payments, key=lambda each: (each[0].years, each[0].upfront))


def _offer(rates: dict[Term, RentalRate], ways: dict[tuple[Term, str], RentalRate]) -> Offer:
    commitments = [rates[term] for term in TERM_OF_YEARS.values() if term in rates]
    lead = rates.get("hourly") or commitments[0]
    used = [lead, *commitments, *rates.values()]
    described = [rate.node for rate in used if rate.node.vcpus or rate.node.accelerator]
    fields = described[0].offer_fields()
    rent = {term: round(rate.price, 8) or rate.price for term, rate in sorted(rates.items())}
    as_of = min(rate.origin.day for rate in used)
    notes = [*fields["notes"], *(rate.note for rate in used)]
    notes += [rate.origin.day_note for rate in used]
    payments = _payments(rates, ways)
    for payment, origin in payments:
        note = f"{payment.years}-year commitment, {payment.option}, is {payment.product}"
        is_named = any(origin is rate.origin for rate in used)
        notes.append(note if is_named else f"{note}, from {origin.source}, of {origin.day}")
    if "hourly" not in rates:
        # Its own id, so that it can never replace a real on-demand price in a price file.
        fields["id"] += "-committed"
        rent["hourly"] = rent[lead.term]
        notes.append(
            "no on-demand price given, so hourly repeats the committed rate and is too low"
        )
    return Offer.model_validate(
        fields
        | {
            "source": "; ".join(dict.fromkeys(rate.origin.source for rate in used)),
            "as_of": as_of,
            "as_of_guessed": any(rate.origin.as_of is None for rate in used),
            "currency": lead.currency,
            "basis": "quoted" if lead.term == "hourly" and not lead.is_doubtful else "assumed",
            "rent": rent | {"commitments": [payment.commitment for payment, _ in payments]},
            "notes": list(dict.fromkeys(filter(None, notes))),
        }
    )
