"""Figures and phrases as a reader sees them, in any of the outputs."""

import math
from collections.abc import Iterable

from chiptrial.spec.record.schema import Flip
from chiptrial.spec.workload.gates import Verdict

NOT_MEASURED = "not measured"
VERDICTS: dict[Verdict, str] = {
    "pass": "passes",
    "fail": "fails",
    "inconclusive": "inconclusive",
    "not_measured": NOT_MEASURED,
}


def number(value: float, digits: int = 3) -> str:
    """At least `digits` significant figures, with no exponent, and never 0 for what is not."""
    if not value:
        return "0"
    decimals = max(0, digits - 1 - math.floor(math.log10(abs(value))))
    text = f"{value:,.{decimals}f}"
    return (text.rstrip("0").rstrip(".") if decimals else text).replace("-", "−")


def amount(value: float) -> str:
    """Money: whole units from 100, cents below that, and three figures below one."""
    if 0 < abs(value) < 1:
        whole, _, fraction = number(value).partition(".")
        return f"{whole}.{fraction:0<2}"
    return f"{value:,.{0 if abs(value) >= 100 else 2}f}".replace("-", "−")


def percent(share: float, digits: int = 3) -> str:
    """Never 100% for what is not: five nines is a common availability."""
    while digits < 9 and abs(share) != 1 and number(abs(share) * 100, digits) == "100":
        digits += 1
    return f"{number(share * 100, digits)}%"


def chance(share: float) -> str:
    """A simulation cannot show certainty, so neither end is rounded to it."""
    if share > 0.99:
        return "over 99%"
    return "under 1%" if share < 0.01 else f"{share:.0%}"


def size(count_bytes: float) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count_bytes >= scale:
            return f"{number(count_bytes / scale)} {unit}"
    return f"{number(count_bytes)} bytes"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def new_winner(flip: Flip, otherwise: str = "no option passes") -> str:
    return f"{flip.new_winner}{' (a tie)' * flip.is_tie}" if flip.new_winner else otherwise


def words(key: str) -> str:
    return key.replace("_", " ")


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def commas(parts: Iterable[str | None]) -> str:
    return ", ".join(filter(None, parts))


def setting(value: object) -> str:
    """A value as a workload file would state it."""
    if isinstance(value, list):
        return f"[{', '.join(map(setting, value))}]"
    if isinstance(value, bool):
        return str(value).lower()
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def milliseconds(value: float | None) -> str:
    return "failures" if value is None else f"{number(value)} ms"


def seconds(value: float | None, otherwise: str) -> str:
    return otherwise if value is None else f"{number(value, 2)} s"
