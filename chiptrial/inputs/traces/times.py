"""A log's column of times: dates in any spelling, or numbers whose unit has to be found."""

import datetime
import functools
import math
import re
import warnings
from array import array

import numpy as np

from chiptrial.errors import InputError
from chiptrial.inputs.tables import Row
from chiptrial.spec.evidence.tables import Floats
from chiptrial.spec.files.cells import parse_number

UNIT_S = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9, "d": 86_400.0}
UNIT_NAMES = {
    "ms": "ms|msecs?|millis|milliseconds?",
    "us": "us|µs|μs|usecs?|micros|microseconds?",
    "ns": "ns|nanos?|nanoseconds?",
    "s": "s|secs?|seconds?",
}

_EPOCH = datetime.datetime(1970, 1, 1)
_UNIX_TIMES_S = (9e8, 4e9)  # 1998 to 2096
_DEFAULT_DAYS = (_EPOCH, datetime.datetime(1972, 3, 3))
_MOONCAKE_MOST_RPS = 20  # its published traces have 1 to 7
_WEEK_S = 7 * UNIT_S["d"]


class TimeColumn:
    """Collects one cell a row. What a cell means may depend on the others."""

    def __init__(self, column: str, is_of_periods: bool) -> None:
        self.notes: list[str] = []
        self._column = column
        self._is_of_periods = is_of_periods
        self._kind = ""
        self._first: Row | None = None
        # A date such as 01/02/2024 has two readings, until a later row rules one out.
        self._month_first = array("d")
        self._day_first = array("d")

    def add(self, row: Row) -> None:
        text = row.required(self._column)
        if self._is_of_periods:  # which begin on the minute, so their seconds are often left out
            text = re.sub(r"(?<=\d[ T])(\d\d?:\d\d)(?![:.\d])", r"\1:00", text, count=1)
        try:
            kind, month_first, day_first = _read_time(text, row.decimal_mark, self._kind)
        except ValueError as error:
            raise row.problem(self._column, str(error)) from None
        if self._first is None:
            self._first, self._kind = row, kind
        elif kind != self._kind:
            unlike = f"is {kind}, and the first row's is {self._kind}. Write them all one way."
            raise row.problem(self._column, unlike)
        self._month_first.append(month_first)
        self._day_first.append(day_first)

    def __len__(self) -> int:
        return len(self._month_first)

    def seconds(self, unit: str | None, is_mooncake: bool) -> tuple[float, Floats]:
        """The earliest time, and each row's time from then."""
        values = self._one_reading()
        scale = UNIT_S[self._unit(values, unit, is_mooncake)] if self._kind == "a number" else 1.0
        if self._kind == "a time of day" and (np.diff(values) < -12 * 3600).any():
            raise self._problem("has no date, and the log passes midnight. Add the dates.")
        # A double holds a date to a quarter of a microsecond.
        return float(values.min()) * scale, np.round((values - values.min()) * scale, 6)

    def _one_reading(self) -> Floats:
        readings = [np.frombuffer(each) for each in (self._month_first, self._day_first)]
        whole = [each for each in readings if not np.isnan(each).any()]
        if not whole or np.ptp(whole[0] - whole[-1]) > 1:
            raise self._problem("may be day first or month first. Write dates as YYYY-MM-DD.")
        return whole[0]

    def _unit(self, values: Floats, stated: str | None, is_mooncake: bool) -> str:
        if stated and (unix := _unit_as_unix_time(values.min())) not in (None, stated):
            self.notes.append(
                f"{self._column} is read in {stated}, though its values look like Unix times in "
                f"{unix}. If they are, give --time-unit {unix}."
            )
        if unit := stated or _unit_as_unix_time(float(np.median(values))):
            return unit
        if not is_mooncake:
            raise self._problem(
                "has no unit. Give --time-unit s, ms, us or ns, or d for a spreadsheet's dates."
            )
        # Mooncake writes whole milliseconds. Others, such as Qwen-Bailian, put seconds in its keys.
        span = float(np.ptp(values))
        is_dense = (len(values) - 1) * 1000 > _MOONCAKE_MOST_RPS * span
        if 0 < span < _WEEK_S and (is_dense or (values % 1).any()):
            rate_rps = (len(values) - 1) / span
            raise self._problem(
                f"may be in seconds ({rate_rps:,.4g} requests a second) or, as in Mooncake's "
                f"traces, in milliseconds ({rate_rps * 1000:,.4g}). Give --time-unit s or ms."
            )
        self.notes.append(
            "Times are taken as milliseconds, as in Mooncake's traces. If not, give --time-unit."
        )
        return "ms"

    def _problem(self, message: str) -> InputError:
        assert self._first is not None
        return self._first.problem(self._column, message)


def _unit_as_unix_time(value: float) -> str | None:
    earliest_s, latest_s = _UNIX_TIMES_S
    return next((unit for unit in UNIT_NAMES if earliest_s < value * UNIT_S[unit] < latest_s), None)


def _read_time(text: str, mark: str | None, kind_so_far: str) -> tuple[str, float, float]:
    """The kind of a cell, and its value if months come first and if days do."""
    if ":" in text:
        return _read_date(text)
    if kind_so_far not in ("", "a number") and re.fullmatch(r"\d+[-/.]\d+[-/.]\d+", text):
        return _read_date(f"{text} 00:00:00")  # spreadsheets drop the time at midnight
    try:
        value = float(text) if mark == "." else parse_number(text, mark)
    except ValueError:
        try:
            value = parse_number(text, mark)
        except ValueError as error:
            if "two ways" in str(error):
                raise
            value = None
    if value is None or not math.isfinite(value):
        raise ValueError("is not a time. Write a number or 2025-01-31 14:05:09.123.")
    return "a number", value, value


@functools.lru_cache(maxsize=16)
def _read_date(text: str) -> tuple[str, float, float]:
    if not re.search(r"\d:\d\d?:\d", text):
        raise ValueError(
            "lacks its hours or its seconds, as when a spreadsheet shortens it. "
            "Write it as 2025-01-31 14:05:09.123."
        )
    try:
        kind, seconds = _since_epoch(datetime.datetime.fromisoformat(text))
    except ValueError:
        return _read_loose_date(text)
    return kind, seconds, seconds


def _read_loose_date(text: str) -> tuple[str, float, float]:
    from dateutil import parser

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # a zone such as PST is taken as local time
            moment, other = (parser.parse(text, default=day) for day in _DEFAULT_DAYS)
        kind, seconds = _since_epoch(moment)
    except (ValueError, OverflowError):
        raise ValueError("is not a time. Write it as 2025-01-31 14:05:09.123.") from None
    if moment.day != other.day:
        return "a time of day", seconds, seconds
    numbers = re.search(r"(?<![\d:./-])(\d\d?)[-/.](\d\d?)[-/.]\d\d", text)
    if not numbers:
        return kind, seconds, seconds

    def reading(month: str, day: str) -> float:
        try:
            return _since_epoch(moment.replace(month=int(month), day=int(day)))[1]
        except ValueError:
            return math.nan

    return kind, reading(numbers[1], numbers[2]), reading(numbers[2], numbers[1])


def _since_epoch(moment: datetime.datetime) -> tuple[str, float]:
    if moment.tzinfo:
        return "a date with a time zone", moment.timestamp()
    return "a date with no time zone", (moment - _EPOCH).total_seconds()


def stated_unit(column: str) -> str | None:
    """That which its name ends in."""
    last_word = re.split(r"[\W_]+|(?<=[a-z])(?=[A-Z])", column.rstrip(")] "))[-1].lower()
    for unit, pattern in UNIT_NAMES.items():
        if re.fullmatch(pattern, last_word):
            return unit
    return None
