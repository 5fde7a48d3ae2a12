"""A team's own quote sheet: one way to pay a row, under the keys of a price file."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from chiptrial.errors import InputError
from chiptrial.inputs.prices import quote_terms
from chiptrial.inputs.prices.quote_terms import NOTHING, SHARES, SUMS, YES
from chiptrial.inputs.prices.rates import (
    NO_PRICE,
    ListOrigin,
    RateCollector,
    SkippedRowError,
    slug,
)
from chiptrial.inputs.tables import Row, SheetNumber, TableReader, column_key
from chiptrial.spec.accelerator_names import count_in_name
from chiptrial.spec.base import NAME_PATTERN
from chiptrial.spec.files.cells import (
    CURRENCIES_OF_SIGN,
    CURRENCY,
    currency_in,
    may_be_thousands,
    two_readings,
)
from chiptrial.spec.files.yaml_file import YamlFile
from chiptrial.spec.prices.schema import HOURS_PER_MONTH, Offer, Own, Rent

_OFFER_FIELDS = {k: v for k, v in Offer.model_fields.items() if k not in ("rent", "own", "api")}
_FIELDS = _OFFER_FIELDS | Rent.model_fields | Own.model_fields
del _FIELDS["as_of_guessed"]  # the importer's own finding
del _FIELDS["commitments"], _FIELDS["lease"]  # each takes several columns
_PRICE_COLUMNS = ("hourly", "purchase", "monthly", "price", "lease_monthly")

_ALIASES = {
    "id": "offer, offer id, name, quote id",
    "source": "vendor, supplier, provider, seller",
    "region": "location, site",
    "instance": "instance type, machine, machine type, server, sku",
    "as_of": "date, quote date, quoted, quoted on",
    "priced_per": "per",
    "cores": "cpu cores, physical cores",
    "vcpus": "vcpu",
    "accelerator": "gpu, gpu model, gpu type, device, accelerator name",
    "devices": "gpus, gpu count, accelerators, accelerator count, device count",
    "memory_gb": "memory, memory gib, ram, ram gb",
    "device_memory_gb": "gpu memory, gpu memory gb, vram, vram gb",
    "notes": "note, comment, comments",
    "hourly": "hourly price, hourly rate, per hour, hour, hr, price per hour, price hour, "
    "price hr, cost per hour, on demand",
    "monthly": "monthly price, monthly rate, per month, month, price per month, price month",
    "purchase": "purchase price, capex",
    "price": "cost, amount",
    "unit": "billing, period",
    "spot_hourly": "spot, spot price",
    "setup": "setup fee",
    "power_w": "power, watts",
    "lead_time_days": "lead time",
    "colocation_per_kw_month": "colo per kw month, colocation kw month, colo kw month",
    "electricity_per_kwh": "electricity kwh, price per kwh",
    **quote_terms.ALIASES,
}
_KNOWN = {column_key(name): name for name in [*_FIELDS, *_ALIASES]}
_KNOWN |= {column_key(alias): name for name in _ALIASES for alias in _ALIASES[name].split(", ")}
_PER_DEVICE = re.compile(r"(per[ _-]|/ ?)(gpu|device|accelerator|chip)(?![a-z])", re.IGNORECASE)
_DEVICE_UNIT = re.compile(rf"{_PER_DEVICE.pattern}|^(gpu|device)\W*(hour|hr)?$", re.IGNORECASE)
_OTHER_RATES = tuple(name for name in _FIELDS if name.endswith("_hourly"))
_NODE_PRICES = (*_PRICE_COLUMNS, *_OTHER_RATES, "upfront", "buyout")
_ADDS_UP = (*_NODE_PRICES, "cores", "vcpus", "licence_per_node_year")  # over a node's devices

# Columns that an offer cannot hold, and without which its price would be wrong.
_ADJUSTMENT = re.compile(
    r"up ?front|pre ?pa|down ?payment|deposit|discount|rebate|surcharge|one (time|off)"
)
_COMMITMENT = re.compile(r"\bterm\b|commit|(contract|lease|minimum) (len|mon|year|dur|per|spend)")
# As in 3-year commitment.
_ANOTHER_PRICE = re.compile(r"(?<!\d)\d\d?(?!\d)|(term|commit\w*) (price|rate|hourly)")
_MAY_HOLD_A_TERM = re.compile(r"\b(contract|lease|minimum|min|duration|reservation)\b")
_TERM = re.compile(r"\d+\W*(months?|mos?|years?|yrs?|y)\b")
_KIND_OF_RATE = re.compile(r"\b(type|tier|pricing|plan|option|market|billing|unit|period)\b")
_NOT_ON_DEMAND = re.compile(
    r"\b(spot|preemptible|interruptible|reserved|commit\w*|savings|[13][ -]?y\w*)\b"
)
_RESERVED = re.compile(r"(reserved|commit\w*|savings)( instance| plan| use)?")
_PREPAID = re.compile(r"\b(all|full|partial)\w*\W*(up\W?front|pre\W?pa)|\bpre\W?paid")
_TERM_PRICE = re.compile(r"(term|commit\w*|reserved) (price|rate|hourly)")
_LEASE = re.compile(r"\bleas(e|ed|ing)\b")

_TEXTS = ("id", "source", "region", "instance", "accelerator", "cpu", "burst_to")
_WORDS = ("basis", "priced_per", "max_sensitivity", "autoscale", "on_premises")
_UNITS = {"memory_gb": "Gi?B", "device_memory_gb": "Gi?B", "power_w": "W", "lead_time_days": "days"}
_UNITS["useful_life_years"] = "years?|yrs?"
_PRICE_OF_UNIT = {
    **dict.fromkeys(["hour", "hourly", "hr", "h", "perhour"], "hourly"),
    **dict.fromkeys(["month", "monthly", "mo", "permonth"], "monthly"),
    **dict.fromkeys(["purchase", "once", "oneoff", "onetime", "each"], "purchase"),
}


def _field_of(heading: str) -> str | None:
    """What a column holds, whatever currency and `per GPU` its heading adds."""
    bare = _PER_DEVICE.sub("", CURRENCY.sub("", heading))
    name = _KNOWN.get(column_key(heading)) or _KNOWN.get(column_key(bare))
    # Memory or power for each GPU may be the GPU's own or its share of the host's.
    is_clear = name in (*_ADDS_UP, "device_memory_gb") or not _PER_DEVICE.search(heading)
    return name if is_clear else None


@dataclass(frozen=True)
class _Sheet:
    header: list[str]
    origin: ListOrigin
    per_device: frozenset[str]  # the fields whose headings say so


def is_header(cells: list[str]) -> bool:
    fields = {_field_of(cell) for cell in cells}
    has_hardware = not fields.isdisjoint(["cores", "vcpus", "accelerator"])
    return has_hardware and not fields.isdisjoint([*_PRICE_COLUMNS, "upfront"])


def read(table: TableReader, origin: ListOrigin, collector: RateCollector) -> None:
    origin.title = "Quote sheet"
    per_device = (_field_of(heading) for heading in table.header if _PER_DEVICE.search(heading))
    sheet = _Sheet(table.header, origin, frozenset(filter(None, per_device)))
    rows = table.rows(_columns(table, collector), collector.bad_rows)
    collector.read_each(rows, lambda row: _add(row, sheet, collector))


def _columns(table: TableReader, collector: RateCollector) -> dict[str, int]:
    columns: dict[str, int] = {}
    for index, heading in enumerate(table.header):
        name = _field_of(heading)
        if name is None:
            if heading.strip():
                collector.warnings.append(f"{table.name}: the column {heading!r} is not read.")
        elif (first := columns.setdefault(column_key(name), index)) != index:
            raise InputError(
                f"{table.name}:{table.header_line}: the columns {table.header[first]!r} and "
                f"{heading!r} both give {name}. Rename or remove one."
            )
    return columns


def _add(row: Row, sheet: _Sheet, collector: RateCollector) -> None:
    if _is_aside(row):
        raise SkippedRowError("a heading, a total or a remark")
    kind, price = _way_to_pay(row)
    quote_terms.refuse_pending(row)
    _refuse_conditions(row, sheet.header, kind)
    values, warnings = _values(row, sheet, kind, price)
    offer = _validated(row, values, kind)
    place = row.place
    if earlier := collector.quotes.get(offer.id.lower()):
        place, offer = earlier[0], _parsed(row, quote_terms.joined(row.place, offer, *earlier))
    collector.check_wanted(offer.region, offer.instance or offer.id)
    collector.quotes[offer.id.lower()] = place, offer
    collector.warnings += [f"{row.place}: {warning}." for warning in warnings]


def _way_to_pay(row: Row) -> tuple[str, float]:
    prices = _prices(row)
    if len(prices) > 1:
        raise InputError(
            f"{row.place}: the row has both {' and '.join(prices)} prices. Give each its own row."
        )
    if not prices and not _sum(row, "upfront"):
        raise SkippedRowError(NO_PRICE)
    kind, price = prices.popitem() if prices else ("hourly", 0)
    if kind == "monthly" and (quote_terms.term_column(row, "lease_term") or _sum(row, "buyout")):
        kind = "lease_monthly"
    if kind == "hourly" and (column := quote_terms.term_column(row, "lease_term")):
        raise row.problem(column, "is a lease's, and the row has no monthly payment. Add one.")
    return kind, price


def _is_aside(row: Row) -> bool:
    """A total may add up cores as well as prices, and so look like a machine."""
    label = next(filter(None, map(str.strip, row.cells)))
    if row.text("accelerator") or row.text("region"):
        return False
    if re.match(r"(grand |sub-? ?)?totals?\b|sum\b", label, re.IGNORECASE):
        return True
    return not (row.text("cores") or row.text("vcpus") or _prices(row))


def _prices(row: Row) -> dict[str, float]:
    prices = {name: price for name in _PRICE_COLUMNS if (price := _number(row, name))}
    if "price" in prices:
        kind = _PRICE_OF_UNIT.get(column_key(row.text("unit")))
        if kind is None or kind in prices:
            remedy = "Add a unit column with hour, month or purchase, or name this column so."
            raise row.problem("price", f"does not say what it pays for. {remedy}")
        prices[kind] = prices.pop("price")
        _refuse_two_readings(row, "price", kind)
    return prices


def _number(row: Row, name: str) -> float | None:
    if name in SUMS:
        return _sum(row, name)
    _refuse_two_readings(row, name, name)
    return row.number(name, _UNITS.get(name, ""))


def _sum(row: Row, name: str) -> float | None:
    if row.word(name) in ("no", "no upfront"):
        return None
    _refuse_two_readings(row, name, "purchase")
    return row.number(name, unit="%")  # which is refused once its heading is at hand


def _refuse_two_readings(row: Row, column: str, name: str) -> None:
    """Whatever other cells show, 7.200 is more likely thousands than a sum to three decimals."""
    text = row.text(column)
    is_decimal = row.decimal_mark != "," and "." in text
    if is_decimal and may_be_thousands(name, text) and (question := two_readings(text)):
        raise row.problem(column, question)


def _refuse_conditions(row: Row, header: list[str], kind: str) -> None:
    """A price that holds on conditions must not pass for a plain one, nor for one on others."""
    is_rented = kind in ("hourly", "monthly")
    has_term = kind != "purchase" and bool(quote_terms.term_column(row))
    for index, heading in enumerate(header):
        cell = replace(row, columns={column_key(heading): index})
        words, value = re.sub(r"[\W_]+", " ", heading.lower()), cell.word(heading)
        name = _field_of(heading)
        if NOTHING.fullmatch(value):
            continue
        if is_rented and has_term and _is_rate_beside_a_term(name, words):
            raise cell.problem(
                heading, "leaves open which price the row's term is for. Give each its own row."
            )
        if name not in (None, "unit") or _ANOTHER_PRICE.search(words):
            continue
        if has_term and (problem := _against_the_term(row, kind, words, value)):
            raise cell.problem(heading, problem)
        agrees = has_term and _RESERVED.fullmatch(words.strip() if value in YES else value)
        if is_rented and not agrees and _is_other_rate(words, value):
            raise cell.problem(
                heading,
                "makes this no on-demand price. State its term in a term_months column and empty "
                "this cell, or give it as spot_hourly beside an on-demand price.",
            )
        if _ADJUSTMENT.search(words):
            raise cell.problem(
                heading,
                "changes what is paid. Name the column upfront or discount if it is one. Otherwise "
                "work it into the price, and empty this cell.",
            )
        if "credit" in words and _sum(row, "credits"):
            raise cell.problem(
                heading, "may limit the credits. Give credits_expire_month, and empty this cell."
            )


def _is_rate_beside_a_term(name: str | None, heading: str) -> bool:
    if name is None:
        return bool(_TERM.search(heading) or _TERM_PRICE.search(heading))
    return name in _OTHER_RATES or (name == "hourly" and "demand" in heading)


def _against_the_term(row: Row, kind: str, heading: str, value: str) -> str | None:
    """What a column that is not read says against the way in which the row would be paid."""
    if kind == "lease_monthly":
        is_other_period = re.search(r"\b(quarter|year|annual|week)(ly)?$", value)
        if is_other_period and re.search("unit|billing|period|frequency|payment", heading):
            return "is not a month, by which a lease is read. Give the monthly payment."
    elif _LEASE.search(f"{heading} {value}"):
        return "may make this a lease. Give its payment as lease_monthly, or empty this cell."
    elif found := _PREPAID.search(value):
        if not _sum(row, "upfront"):
            return "says that some is paid up front. Give that sum in an upfront column."
        if found[1] in ("all", "full") and _prices(row):
            return "leaves nothing to pay later. Empty the row's hourly or monthly price."
    return None


def _is_other_rate(heading: str, value: str) -> bool:
    return bool(
        _COMMITMENT.search(heading)
        or (_MAY_HOLD_A_TERM.search(heading) and _TERM.search(value))
        or (_KIND_OF_RATE.search(heading) and _NOT_ON_DEMAND.search(value))
        or (_NOT_ON_DEMAND.fullmatch(heading.strip()) and value in YES)
    )


def _values(row: Row, sheet: _Sheet, kind: str, price: float) -> tuple[dict[str, Any], list[str]]:
    """The row under the keys of a price file, and what its reader should check."""
    origin, per_device = sheet.origin, set(sheet.per_device)
    read = {name: _value(row, sheet.header, name) for name in [*_FIELDS, *SUMS]}
    values = {name: value for name, value in read.items() if value is not None}
    notes = [row.text("notes")]
    if kind == "monthly":
        notes.append(f"hourly is {price:.10g} a month over 730 hours")
        kind, price = "hourly", price / HOURS_PER_MONTH
    values[kind] = price
    per_device.discard(kind)
    is_headed_so = any(row.number(name) for name in sheet.per_device & {*_PRICE_COLUMNS})
    if is_headed_so or _DEVICE_UNIT.search(row.text("unit")):
        per_device.add(kind)
    if _DEVICE_UNIT.search(row.text("unit")) and values.get("priced_per") != "device":
        for name in {"upfront", "buyout"} - per_device:
            if values.get(name):
                remedy = "Put per GPU in the headings that it applies to, and empty unit."
                raise row.problem(name, f"may be for the node or for a device. {remedy}")
    if count := count_in_name(values.get("accelerator", "")):
        values.setdefault("devices", count)
    values["vcpus"] = row.number("vcpus")
    notes += _price_per_node_or_device(values, per_device)
    if (vcpus := values.pop("vcpus")) and "cores" not in values:
        values["cores"] = max(1, int(vcpus) // 2)
        notes.append(f"cores inferred from {vcpus:g} vCPUs at two a core")
    if "region" not in values and kind != "hourly":
        values["region"] = "on-prem"
        notes.append("no region given, so on-prem is assumed")
    if "as_of" not in values:
        values["as_of"], values["as_of_guessed"] = origin.day, origin.as_of is None
        notes.append(origin.day_note)
    headings = [sheet.header[index] for index in _price_cells(row)]
    values["currency"] = _currency(row, headings, notes)
    values["notes"] = list(filter(None, notes))
    warnings = quote_terms.settle(row, values, kind)
    _name(values, origin)
    return values, warnings


def _price_per_node_or_device(values: dict[str, Any], per_device: set[str]) -> list[str]:
    """An offer's prices are all for the node or all for a device. Its other figures, the node's."""
    prices = {name for name in _NODE_PRICES if values.get(name)}
    if "lease_monthly" in prices:  # a lease is always written for the node
        if values.get("priced_per") == "device":
            values["priced_per"], per_device = "node", per_device | prices
    elif prices <= per_device or values.get("priced_per") == "device":
        values["priced_per"] = "device"
        per_device = per_device - prices
    devices, notes = values.get("devices", 1), []
    for name in _ADDS_UP:
        if name in per_device and values.get(name):
            notes.append(f"{name} is {values[name]:.10g} for each of {devices:g} devices")
            values[name] = round(values[name] * devices, 8)
    return notes


def _value(row: Row, header: list[str], name: str) -> Any:
    if name in ("currency", "notes") or not row.text(name):
        return None
    if name in _TEXTS:
        return row.text(name)
    if name in _WORDS:
        return {"gpu": "device", "server": "node"}.get(row.word(name), row.word(name))
    if name == "as_of":
        return row.date(name)
    if name in SHARES:
        return quote_terms.share(row, header, name)
    if name in SUMS and _sum(row, name):
        quote_terms.refuse_percentage(row, header, name)
    if row.text(name).endswith("%"):
        return (row.number(name, unit="%") or 0) / 100
    number = _number(row, name)
    is_absent = name.endswith("hourly") or name in ("purchase", "lease_monthly")
    is_absent |= name == "devices" and not row.text("accelerator")
    return None if is_absent and not number else number


def _price_cells(row: Row) -> list[int]:
    names = (*_NODE_PRICES, "credits", "colocation_per_kw_month", "electricity_per_kwh")
    return [row.columns[column_key(name)] for name in names if row.text(name)]


def _currency(row: Row, headings: list[str], notes: list[str]) -> str:
    stated = row.text("currency") and (
        currency_in(row.text("currency")) or row.currency("currency")
    )
    words = [row.columns.get(column_key(name)) for name in (*_TEXTS, "notes", "currency")]
    sums = [row.cells[at] for at in row.columns.values() if at < len(row.cells) and at not in words]
    formats = [cell.currency for cell in sums if isinstance(cell, SheetNumber) and float(cell)]
    named = set(filter(None, [stated, *formats, *map(currency_in, headings + sums)]))
    codes = {name for name in named if re.fullmatch("[A-Z]{3}", name)}
    code = min(codes, default="USD")
    # A sign that we do not know, such as kr, fits a stated code that has no sign of its own here.
    others = [] if code in ("USD", "EUR", "GBP") else [code]
    if len(codes) > 1 or any(code not in CURRENCIES_OF_SIGN.get(s, others) for s in named - codes):
        shown = " and ".join(sorted(named))
        raise InputError(
            f"{row.place}: the row's prices are in {shown}. State one code in a currency column."
        )
    if not codes:
        notes.append("no currency code given, so USD is assumed")
    return code


def _name(values: dict[str, Any], origin: ListOrigin) -> None:
    """Fill in the id and the source, and make an id of a name with spaces."""
    if "id" not in values:
        hardware = f"{values.get('cores', 0):g} cores"
        if "accelerator" in values:
            hardware = f"{values.get('devices', 1):g}x {values['accelerator']}"
        words = [values.get("source", ""), values.get("instance", hardware)]
        way = "owned" if "purchase" in values else ""
        if "lease" in values:
            way = f"leased {values['lease']['months']}m"
        values["id"] = slug(*words, values.get("region", ""), way)
    elif not re.match(NAME_PATTERN, values["id"]):
        values["id"] = slug(values["id"])
    values.setdefault("source", origin.source)
    values.setdefault("basis", "quoted")


def _validated(row: Row, values: dict[str, Any], kind: str) -> Offer:
    paid = {"purchase": "bought", "lease_monthly": "leased"}.get(kind, "rented")
    way = "rent" if paid == "rented" else "own"
    fields = Own.model_fields if way == "own" else Rent.model_fields
    offer = {name: value for name, value in values.items() if name in _OFFER_FIELDS}
    offer[way] = {name: value for name, value in values.items() if name in fields}
    for name in values.keys() - _OFFER_FIELDS.keys() - fields.keys():
        if values[name] not in (0, "false", "no"):
            raise row.problem(name, f"does not apply to a {paid} node. Leave it empty.")
    return _parsed(row, offer)


def _parsed(row: Row, offer: dict[str, Any]) -> Offer:
    name, _, line = row.place.rpartition(":")
    try:
        return YamlFile(Path(name), offer, {(): int(line)}).parse(Offer)
    except InputError as error:
        raise InputError(*(p.replace(" the file ", " the row ") for p in error.problems)) from None
