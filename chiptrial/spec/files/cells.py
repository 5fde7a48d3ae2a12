"""Numbers and dates as people and spreadsheets write them: 1,000, 30M, 25%, $0.80, 1 Dec 2026."""

import datetime
import math
import re
import unicodedata
from collections.abc import Iterable, Sequence

_BLANKS = {"", "-", "–", "—", "na", "n/a", "#n/a", "nan", "null", "none", "tbd", "tbc", "poa"}
_CURRENCY_SIGNS = {"US$": "USD", "$": "$", "€": "EUR", "£": "GBP", "₹": "INR", "¥": "¥"}
CURRENCIES_OF_SIGN = {
    "$": ("USD", "AUD", "CAD", "HKD", "MXN", "NZD", "SGD", "TWD"),
    "¥": ("JPY", "CNY"),
}
_CURRENCY_CODES = (
    "AED|AUD|BRL|CAD|CHF|CNY|CZK|DKK|EUR|GBP|HKD|ILS|"
    "INR|JPY|KRW|MXN|NOK|NZD|PLN|SEK|SGD|TWD|USD|ZAR"
)
CURRENCY = re.compile(rf"US\$|[$€£₹¥]|(?<![A-Z])(?:{_CURRENCY_CODES})(?![A-Z])", re.IGNORECASE)
_FORMAT_SIGN = re.compile(rf"[A-Z]*\$|{_CURRENCY_CODES}|[£¥￥\u20a0-\u20bf฿元円]|kr|zł|Kč|Ft|Fr")
# Excel names a locale by its Windows number or by its tag.
_CURRENCY_OF_LOCALE = {
    "$409": "USD", "$EN-US": "USD", "$1009": "CAD", "$EN-CA": "CAD", "$C09": "AUD", "$EN-AU": "AUD",
    "¥411": "JPY", "¥JA-JP": "JPY", "¥804": "CNY", "¥ZH-CN": "CNY",
}  # fmt: skip
# A unit of these is worth about a dollar, so no node costs a thousand of them an hour.
NEAR_DOLLAR = ("USD", "EUR", "GBP", "CHF", "CAD", "AUD", "NZD", "SGD")
# Nobody states these to three decimals, so 7.200 may well be thousands.
_LARGE_AMOUNT_KEY = re.compile(
    "purchase|setup|facility_work|exit_fee|network_per_node|monthly|budget|engineer_day"
    "|daily_requests|max_tokens_per_minute|upfront|buyout|amount|max_capex"
)
# These may be worked out, as 7.125 is from 75 GB at 0.095. Then they seldom end in a zero.
_RECURRING_AMOUNT_KEY = re.compile(r"(?!.*_days_).*_per(_node)?_month|.*_per_node_year")
_EITHER_MARK = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")
_WITH_MARK = {
    ".": re.compile(r"[-+]?(\d{1,3}(,\d{2,3})*,\d{3}|\d*)(\.\d*)?([eE][-+]?\d+)?"),
    ",": re.compile(r"[-+]?(\d{1,3}(\.\d{3})+|\d*)(,\d*)?([eE][-+]?\d+)?"),
}
_EXCEL_DAY_ZERO = datetime.date(1899, 12, 30)

# A key names its unit, and a value may be written in any other of the same family.
_FAMILIES: list[dict[str, float]] = [
    {
        "us": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1, "sec": 1, "second": 1, "min": 60,
        "minute": 60, "h": 3600, "hr": 3600, "hour": 3600, "d": 86400, "day": 86400,
        "week": 7 * 86400, "year": 365 * 86400,
    },
    {"w": 1, "watt": 1, "kw": 1e3},
    {"kb": 1e3, "mb": 1e6, "gb": 1e9, "tb": 1e12},
    {"rps": 1, "/s": 1, "qps": 1, "req/s": 1},
    {"kbps": 1e3, "mbps": 1e6, "gbps": 1e9},
]  # fmt: skip
_MULTIPLES = {"k": 1e3, "K": 1e3, "M": 1e6, "million": 1e6, "bn": 1e9, "billion": 1e9}
_SHARE_KEY = re.compile(
    r"rate|share|growth|utilization|confidence|of_reference|headroom|support|change|efficiency"
    r"|per_year|availability|resale|target|weights|margin|overhead|dropout|discount"
)
_UNIT = re.compile(r"(?P<number>.*\d\.?)\s*(?P<unit>%|[^\W\d_]+(/s)?|/s)")


def is_blank(text: str) -> bool:
    return text.strip().lower() in _BLANKS


def currency_in(text: str) -> str | None:
    """The code of the currency that a cell names, or the sign if several currencies share it."""
    found = CURRENCY.search(unicodedata.normalize("NFKC", text))
    if not found:
        return None
    return _CURRENCY_SIGNS.get(found[0].upper(), found[0].upper())


def currency_of_format(number_format: str) -> str | None:
    """As `currency_in`, for a spreadsheet's format such as [$€-407] #,##0 or #,##0 "kr"."""
    if tagged := re.search(r"\[\$([^]-]+)-?([^]]*)\]", number_format):
        sign, locale = unicodedata.normalize("NFKC", tagged[1]), tagged[2].upper().lstrip("0")
    elif found := _FORMAT_SIGN.search(re.sub(r'\[[^]]*\]|[_*].|["\\]', "", number_format)):
        sign, locale = unicodedata.normalize("NFKC", found[0]), ""
    else:
        return None
    if sign in CURRENCIES_OF_SIGN and locale:
        return _CURRENCY_OF_LOCALE.get(sign + locale, f"{sign} ({locale})")
    return _CURRENCY_SIGNS.get(sign, sign)


def currency_code(text: str) -> str:
    """The code that a text names, without its case or punctuation. Errors end a sentence."""
    plain = unicodedata.normalize("NFKC", text).strip(" .,;:").upper()
    if not re.fullmatch("[A-Z]{3}", code := _CURRENCY_SIGNS.get(plain, plain)):
        raise ValueError("is not a currency code. Write its three letters, such as USD or EUR.")
    return code


def two_readings(text: str) -> str | None:
    """For a number such as 1.200 or 1,200, the end of a sentence that asks which is meant."""
    if not _EITHER_MARK.fullmatch(digits := _digits(text)):
        return None
    whole, fraction = re.split("[.,]", digits)
    return f"could be read two ways. Write {whole}{fraction} or {whole}.{fraction}0."


def may_be_thousands(key: str, text: str) -> bool:
    """Whether a point before three digits may mark thousands, in the value of this key."""
    is_round_fee = _RECURRING_AMOUNT_KEY.fullmatch(key) and _digits(text).endswith("0")
    return bool(is_round_fee or _LARGE_AMOUNT_KEY.fullmatch(key))


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark that these cells show to be the decimal one, if they agree."""
    marks: set[str] = set()
    for digits in map(_digits, cells):
        fitting = _marks_that_fit(digits)
        if len(fitting) == 1:
            marks.update(fitting)
    return marks.pop() if len(marks) == 1 else None


def parse_number(text: str, mark: str | None) -> float | None:
    """A number, or None for a blank. `mark` settles 1,200 and 1.200. Errors end a sentence."""
    if is_blank(text):
        return None
    digits = _digits(text)
    if is_blank(digits):
        return None
    fitting = _marks_that_fit(digits)
    if not fitting:
        raise ValueError("is not a number. Write it as 1234.56.")
    if mark not in fitting:
        if question := two_readings(digits):
            raise ValueError(question)
        mark = fitting[0]
    value = float(digits.replace("," if mark == "." else ".", "").replace(",", "."))
    if not math.isfinite(value):
        raise ValueError("is too large. Correct it.")
    return value


def _digits(text: str) -> str:
    text = CURRENCY.sub("", unicodedata.normalize("NFKC", text))
    text = re.sub(r"(?<=\d)[\s'’](?=\d{3}(?!\d))|^'", "", text.strip()).replace("−", "-")
    text = re.sub(r"^-\s+", "-", text)
    # Accountants write a negative as (5) or 5-.
    return re.sub(r"^\((.+)\)$|^(.+)-$", r"-\1\2", text)


def _marks_that_fit(digits: str) -> list[str]:
    if not re.match(r"[-+]?[.,]?\d", digits):
        return []
    after_zero = re.match(r"[-+]?0([.,])", digits)  # no group of thousands starts with 0
    marks = after_zero[1] if after_zero else ".,"
    return [mark for mark in marks if _WITH_MARK[mark].fullmatch(digits)]


def parse_date(text: str) -> datetime.date:
    """A date that can be read one way only. Errors end a sentence."""
    from dateutil import parser

    if re.fullmatch(r"[3-6]\d{4}(\.\d+)?", text):
        return _EXCEL_DAY_ZERO + datetime.timedelta(days=int(float(text)))
    # Two defaults show up a missing part, and two orders an ambiguous one.
    is_dotted = bool(re.match(r"\d\d?\.\d\d?\.\d{4}", text))  # only ever written day first
    ways = [
        (datetime.datetime(2000, 1, 1), is_dotted),
        (datetime.datetime(2004, 3, 3), not re.match(r"\d{4}", text)),
    ]
    try:
        readings: set[datetime.date] = {
            parser.parse(text, default=default, dayfirst=day_first, ignoretz=True).date()
            for default, day_first in ways
        }
    except (ValueError, OverflowError):
        raise ValueError("is not a date. Write it as YYYY-MM-DD.") from None
    if len(readings) > 1:
        raise ValueError("could be more than one day. Write it as YYYY-MM-DD.")
    return readings.pop()


def typed_number(text: str, keys: Sequence[str], mark: str | None) -> float:
    """In the unit that its keys name. `mark` settles 1,200. Errors end a sentence."""
    written = None if currency_in(text) else _UNIT.fullmatch(text.strip())
    value = parse_number(written["number"] if written else text, mark)
    if value is None:
        raise ValueError("is not a number. Give one, or remove the key.")
    # Rounded, so that 7% is the very number that 0.07 is.
    return float(f"{value * _scale(written['unit'], keys):.12g}") if written else value


def _scale(unit: str, keys: Sequence[str]) -> float:
    own = _unit_of(keys)
    if unit == "%" and own is None and any(map(_SHARE_KEY.search, keys)):
        return 0.01
    if unit in _MULTIPLES and (own is None or "rps" in own[0]):
        return _MULTIPLES[unit]
    if own and (size := _size(unit, own[0])):
        return size / own[1]
    raise ValueError(f"is in {unit}, which does not suit this key. Write the number alone.")


def _unit_of(keys: Sequence[str]) -> tuple[dict[str, float], float] | None:
    """In `latency_ms.p95` it is the outer key that names the unit."""
    key = next((key for key in reversed(keys) if not re.fullmatch(r"p[\d.]+", key)), "")
    if key.startswith("per_") or key == "engineer_day":
        return None
    last = key.partition("_per_")[0].rpartition("_")[2]
    sizes = ((family, _size(last, family)) for family in _FAMILIES if last != "min")
    return next(((family, size) for family, size in sizes if size), None)


def _size(unit: str, family: dict[str, float]) -> float | None:
    unit = unit.casefold()
    return family.get(unit) or (family.get(unit[:-1]) if unit.endswith("s") else None)
