"""What a quote says beside its price: a term, an upfront fee, a lease, a discount or credits."""

import re
from dataclasses import replace
from typing import Any

from chiptrial.errors import InputError
from chiptrial.inputs.tables import Row, SheetNumber, column_key
from chiptrial.spec.files.cells import currency_in, parse_number
from chiptrial.spec.prices.schema import Offer, Rent

_LENGTHS = {
    "term": "term, term length, commitment, commitment term, commitment length, commitment period, "
    "committed term, contract term, contract length, contract duration, contract period, "
    "minimum term, minimum commitment",
    "lease_term": "lease term, lease length, lease duration, lease period",
}
# These head a term only beside a unit. Alone, `Contract` is as often a reference.
_WITH_A_UNIT = {"term": ", , commit, contract, duration, reservation", "lease_term": ", lease"}
ALIASES = _LENGTHS | {
    f"{name}_{unit}": ", ".join(
        f"{stem} {spelling}"
        for stem in (stems + _WITH_A_UNIT[name]).split(", ")
        for spelling in (unit, f"in {unit}", short)
    )
    for name, stems in _LENGTHS.items()
    for unit, short in [("months", "mos"), ("years", "yrs")]
}
ALIASES |= {
    "upfront": "upfront fee, upfront cost, upfront payment, upfront price, upfront per node, "
    "prepayment, prepaid, down payment",
    "lease_monthly": "lease payment, monthly lease, monthly lease payment, lease per month, "
    "lease payment per month",
    "buyout": "buyout price, lease buyout, balloon, balloon payment",
    "discount": "discount percent, discount pct, discount off list",
    "discount_included": "includes discount, price includes discount",
    "credits": "credit, credits amount, credit amount, free credits",
    "credits_expire_month": "credit expire month, expire month, credits expiry month",
    "price_change_per_year": "annual price change, yearly price change",
}
SUMS = ("upfront", "lease_monthly", "buyout", "credits")
SHARES = ("discount", "price_change_per_year")
NOTHING = re.compile(r"(\W*0[0.,]*\D*|no|false|on.?demand|hourly|monthly|month.to.month)?")
YES = ("yes", "y", "true", "x")

_LENGTH = re.compile(r"(?P<number>\d+([.,]\d\d?)?)[ -]*(?P<unit>months?|mos?|years?|yrs?|y)?")
_TERM_COLUMNS = {name: (name, f"{name}_months", f"{name}_years") for name in _LENGTHS}
_HOURLY_PRICES = [name for name in Rent.model_fields if name.endswith("hourly")]
_OF_ONE_ROW = {
    *(*_HOURLY_PRICES, "commitments", "discount", "autoscale", "spot_interruptions_per_day"),
    *("id", "rent", "notes", "as_of", "as_of_guessed", "priced_per"),
}


def term_column(row: Row, *names: str) -> str | None:
    return next(iter(_filled_terms(row, names)), None)


def _filled_terms(row: Row, names: tuple[str, ...]) -> list[str]:
    columns = [column for name in names or _LENGTHS for column in _TERM_COLUMNS[name]]
    return [column for column in columns if not NOTHING.fullmatch(row.word(column))]


def months(row: Row) -> int | None:
    lengths = {_months_in(row, column) for column in _filled_terms(row, ())}
    if len(lengths) > 1:
        shown = " and ".join(map(str, sorted(lengths)))
        raise InputError(
            f"{row.place}: the row has terms of {shown} months. Give each its own row."
        )
    return lengths.pop() if lengths else None


def _months_in(row: Row, column: str) -> int:
    found = _LENGTH.fullmatch(row.word(column))
    unit = found and (found["unit"] or column.rpartition("_")[2])
    if not found or not unit or unit == "term":
        raise row.problem(column, "is not a term with its unit. Write it as 36 months or 3 years.")
    length = float(found["number"].replace(",", ".")) * (12 if unit.startswith("y") else 1)
    if not length.is_integer():
        raise row.problem(column, "is not a whole number of months. Correct it.")
    return int(length)


def refuse_pending(row: Row) -> None:
    """Elsewhere TBD is as good as blank. Here a blank means that nothing is owed or promised."""
    columns = [*_TERM_COLUMNS["term"], *_TERM_COLUMNS["lease_term"], "upfront"]
    if row.text("upfront"):
        columns += ["hourly", "monthly", "price", "purchase", "lease_monthly"]
    for column in columns:
        if (text := _cell(row, column).strip()).lower() in ("tbd", "tbc", "poa"):
            raise InputError(
                f"{row.place}: {column} is {text}, so the price is not settled. Fill it in."
            )


def _cell(row: Row, column: str) -> str:
    index = row.columns.get(column_key(column), len(row.cells))
    return row.cells[index] if index < len(row.cells) else ""


def _marks(row: Row, header: list[str], column: str) -> tuple[str, str]:
    """Where a unit may stand outside a cell's text: in its heading, and in its format."""
    cell = _cell(row, column)
    number_format = cell.number_format if isinstance(cell, SheetNumber) else ""
    return _cell(replace(row, cells=header), column), number_format


def refuse_percentage(row: Row, header: list[str], column: str) -> None:
    if "%" in row.text(column) + "".join(_marks(row, header, column)):
        raise row.problem(column, "is a percentage. Give the sum of money.")


def share(row: Row, header: list[str], column: str) -> float | None:
    if NOTHING.fullmatch(text := row.word(column)):
        return None
    (heading, number_format), cell = _marks(row, header, column), _cell(row, column)
    if currency_in(f"{heading} {text}") or (isinstance(cell, SheetNumber) and cell.currency):
        raise row.problem(column, "is a sum of money. Write it as a share, such as 12%.")
    try:
        number = parse_number(text.removesuffix("%"), row.decimal_mark) or 0
    except ValueError:
        raise row.problem(column, "is not a share. Write it as 12% or 0.12.") from None
    is_headed_so = bool(re.search("%|percent|pct", heading.lower()))
    if "%" in number_format:  # the workbook holds 12% as 0.12
        return number
    if text.endswith("%") or (is_headed_so and abs(number) >= 1):
        return round(number / 100, 12)
    if is_headed_so or abs(number) >= 1:
        raise row.problem(column, "could be read two ways. Write it with its sign, such as 12%.")
    return number


def settle(row: Row, values: dict[str, Any], kind: str) -> list[str]:
    """Turn the row's flat values into a price file's terms. Gives what the reader should check."""
    warnings = _settle_discount(row, values, kind)
    if kind == "purchase":
        if column := term_column(row):
            warnings.append(f"{column} {row.text(column)!r} is not read, since the node is bought")
    elif kind == "lease_monthly":
        if not (term := months(row)):
            raise InputError(f"{row.place}: the lease has no term. Add a lease_months column.")
        buyout = values.pop("buyout", None)
        values["lease"] = {"monthly": values.pop(kind), "months": term, "buyout": buyout}
    elif term := months(row):
        paid = {name: values.pop(name, 0) for name in ("upfront", "hourly")}
        values["commitments"] = [{"months": term, **paid}]
        if all(paid.values()):
            values["notes"].append(f"for {term} months, hourly is paid on top of the upfront fee")
        if {"hourly", "monthly", "price"}.isdisjoint(row.columns):  # it may be in an unread one
            warnings.append("no column gives an hourly price, so upfront pays for the whole term")
    elif values.get("upfront"):
        raise row.problem("upfront", "has no term. Add a term_months column, or name it purchase.")
    if amount := values.pop("credits", None):
        expires = row.number("credits_expire_month")
        values["credits"] = {"amount": amount, "expire_month": expires}
        if expires is None:
            values["notes"].append("no credits_expire_month given, so the credits do not expire")
    return warnings


def _settle_discount(row: Row, values: dict[str, Any], kind: str) -> list[str]:
    if not (discount := values.pop("discount", None)):
        return []
    if not 0 < discount < 1:
        raise row.problem("discount", "is not between 0% and 100%. Correct it.")
    subject, included = f"a discount of {discount * 100:g}%", row.word("discount_included")
    if included in YES:
        values["notes"].append(f"{subject} is already in the price")
        return []
    if included not in ("", "no", "n", "false"):
        raise row.problem("discount_included", "is neither yes nor no. Write one of them.")
    if kind == "lease_monthly" or values.get("upfront"):
        raise row.problem(
            "discount",
            "may or may not come off each of this row's payments. Work it into them, and empty "
            "this cell.",
        )
    price, net = values[kind], round(values[kind] * (1 - discount), 10)
    values |= {"purchase": net} if kind == "purchase" else {"discount": discount}
    values["notes"].append(said := f"{subject} takes {kind} from {price:.10g} to {net:.10g}")
    remedy = "If the price already has it, write yes in a discount_included column; if not, no"
    return [] if included else [f"{said}. {remedy}"]


def joined(place: str, offer: Offer, earlier_place: str, earlier: Offer) -> dict[str, Any]:
    """The data of one offer from two rows that rent the same node for different terms."""
    twice = f"{place}: the id {offer.id} is also on {earlier_place}"
    if not (offer.rent and earlier.rent) or (offer.rent.hourly and earlier.rent.hourly):
        raise InputError(f"{twice}. Give each row its own id.")
    held = {(each.months, each.upfront) for each in earlier.rent.commitments}
    if any((each.months, each.upfront) in held for each in offer.rent.commitments):
        raise InputError(f"{twice}, with the same term and upfront fee. Give each row its own id.")
    # Credits, say, that come with one term must not pass to the others.
    ours, theirs = dict(offer) | dict(offer.rent), dict(earlier) | dict(earlier.rent)
    if key := next((k for k in ours if k not in _OF_ONE_ROW and ours[k] != theirs[k]), None):
        raise InputError(f"{twice}, with another {key}. Make them agree, or give each its own id.")
    old, new = _rent_beside(earlier, offer), _rent_beside(offer, earlier)
    commitments = [*old.get("commitments", []), *new.get("commitments", [])]
    return earlier.model_dump(exclude_defaults=True) | {
        "as_of": min(filter(None, [earlier.as_of, offer.as_of])),
        "as_of_guessed": earlier.as_of_guessed or offer.as_of_guessed,
        "priced_per": offer.priced_per if offer.priced_per == earlier.priced_per else "node",
        "notes": list(dict.fromkeys([*earlier.notes, *offer.notes])),
        "rent": old | new | {"commitments": commitments},
    }


def _rent_beside(offer: Offer, other: Offer) -> dict[str, Any]:
    """An offer has one unit and one discount, so those that rows do not share are worked in."""
    assert offer.rent
    assert other.rent
    rent = offer.rent.model_dump(exclude_defaults=True)
    units = offer.devices if (offer.priced_per, other.priced_per) == ("device", "node") else 1
    paid = 1 - rent.pop("discount", 0) if offer.rent.discount != other.rent.discount else 1
    factors = dict.fromkeys(_HOURLY_PRICES, units * paid) | {"upfront": units}
    for prices in (rent, *rent.get("commitments", [])):
        for name in factors.keys() & prices.keys():
            prices[name] = round(prices[name] * factors[name], 10)
    return rent
