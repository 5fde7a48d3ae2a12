"""Reads a request log: when each request came and, if it says, how long each was."""

import itertools
import math
import re
from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from chiptrial.errors import InputError, did_you_mean
from chiptrial.inputs.tables import Row, column_key, unread_notes
from chiptrial.inputs.traces import counts
from chiptrial.inputs.traces.formats import is_comment, open_log
from chiptrial.inputs.traces.outcomes import Outcomes
from chiptrial.inputs.traces.times import UNIT_NAMES, UNIT_S, TimeColumn, stated_unit
from chiptrial.spec.evidence.tables import Floats, Ints
from chiptrial.spec.files.problems import MAX_ROW_PROBLEMS, Problems

MAX_REQUESTS = 200_000_000

# In order of preference. "request_time" is left out: in nginx's logs it is a duration.
_TIME_NAMES = (
    "arrival(s|time|timestamp)?|arrivedat|scheduled",
    "(request)?timestamps?|ts",
    "start(time|edat)?|(created|received|sent)(at)?|eventtime|timegenerated",
    "datetime|time(local|iso8601|offset)?|offset|epoch|unixtime|t",
    "date",
)
_ANY_UNIT = "|".join(UNIT_NAMES.values())
_LENGTH_NAMES = {
    "input": "(usage|num)?(input|prompt|context|request|prefill)(tokens|length|len)|isl",
    "output": "(usage|num)?(output|completion|generated|response|decode)(tokens|length|len)|osl",
}
_LONGEST_GAP_DAYS = 60
_MAX_LENGTH = 2**31 - 1
_LONGEST_CONTEXT_TOKENS = 10_000_000
_MOONCAKE_KEYS = {"timestamp", "inputlength", "outputlength", "hashids"}


@dataclass(frozen=True)
class Trace:
    arrivals_s: Floats  # in order, from the first row's time
    start_s: float  # that time, which places them in the day
    input_tokens: Ints | None
    output_tokens: Ints | None
    notes: tuple[str, ...]  # of what was assumed, or not read
    length_notes: tuple[str, ...] = ()  # those of them that concern the lengths
    mean_tokens: dict[str, float] = field(default_factory=dict)  # of the rows that state a length
    span_s: float | None = None  # of a log of counts, which may begin or end idle
    outcomes: dict[str, Floats] = field(default_factory=dict)  # of each arrival, if asked for


@dataclass
class _Columns:
    """The columns that are read, by their names in the file, and their values in its order."""

    time: str
    day: str | None
    count: str | None
    lengths: dict[str, str]  # by input_tokens and output_tokens
    times: TimeColumn
    values: dict[str, "array[float]"]
    first: Row | None = None
    text_count: InputError | None = None  # about the first count that is not a number

    @classmethod
    def among(cls, names: Sequence[str], time: str) -> "_Columns":
        others = [name for name in names if name.strip() != time]
        count = next(filter(None, (_named(others, each) for each in counts.COUNT_NAMES)), None)
        found = {f"{side}_tokens": _named(names, each) for side, each in _LENGTH_NAMES.items()}
        lengths = {key: name for key, name in found.items() if name}
        values = {name: array("d") for name in [*lengths.values(), count] if name}
        times = TimeColumn(time, is_of_periods=bool(count))
        return cls(time, _day_column(names, time), count, lengths, times, values)

    def fill(self, rows: Iterable[Row], problems: Problems, outcomes: Outcomes | None) -> None:
        for row in rows:
            if row.cells and is_comment(row.cells[0]) and _has_no_time(row, self.time):
                continue
            self.first = self.first or row
            try:
                self.times.add(_with_day(row, self.time, self.day) if self.day else row)
                for name in self.lengths.values():
                    self.values[name].append(_length(row, name))
                if self.count:
                    self.values[self.count].append(self._count_or_text(row, self.count))
                if outcomes:
                    outcomes.add(row)
            except InputError as error:
                problems.add(*error.problems)
        if self.count and self.text_count and not np.isnan(self.values[self.count]).all():
            raise self.text_count

    def _count_or_text(self, row: Row, column: str) -> float:
        """`requests` may hold their paths. Only a text among numbers is wrong."""
        try:
            return _count(row, column)
        except InputError as error:
            text = row.text(column)
            if not any(map(str.isalpha, text)) or counts.WITH_UNIT.fullmatch(text):
                raise
            self.text_count = self.text_count or error
            return math.nan

    def unread(self, names: Sequence[str], read: Iterable[str | None]) -> list[str]:
        others = [name.strip() for name in names if name.strip()]
        has_day = self.first and re.match(r"\d\d?:", self.first.text(self.time))
        for name in [self.time, self.day if has_day else None, *read]:
            if name in others:  # once, since a second column of that name is not read
                others.remove(name)
        return others


def read_trace(
    path: Path,
    time_column: str | None = None,
    time_unit: str | None = None,
    outcomes: Outcomes | None = None,
) -> Trace:
    if time_unit and time_unit not in UNIT_S:
        raise InputError(f"--time-unit {time_unit}: not known. {did_you_mean(time_unit, UNIT_S)}")
    try:
        return _read(path, time_column, time_unit, outcomes)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}. Check the trace's path.") from None


def _read(
    path: Path, time_column: str | None, time_unit: str | None, outcomes: Outcomes | None
) -> Trace:
    problems = Problems(MAX_ROW_PROBLEMS)
    names, rows = open_log(
        path, lambda row: _time_column(row, time_column) is not None, problems, bool(outcomes)
    )
    if (column := _time_column(names, time_column)) is None:
        raise _no_time_column(path, names, time_column)
    columns = _Columns.among(names, column)
    if outcomes:
        outcomes.choose(str(path), [name for name in names if name.strip() != column])
    with problems:
        columns.fill(itertools.islice(rows, MAX_REQUESTS + 1), problems, outcomes)
    times = columns.times
    if len(times) > MAX_REQUESTS:
        raise InputError(f"{path}: it has over {MAX_REQUESTS:,} requests. Give a shorter period.")
    if len(times) < 2:
        raise InputError(f"{path}: a trace needs two requests or more, and this has {len(times)}.")
    is_mooncake = _MOONCAKE_KEYS.issubset(map(column_key, names))
    start_s, times_s = times.seconds(time_unit or stated_unit(column), is_mooncake)
    order = np.argsort(times_s, kind="stable")
    times_s = times_s[order]
    _check_span(path, times_s, order)
    values = {name: np.frombuffer(each)[order] for name, each in columns.values.items()}
    if (count := columns.count) and counts.counts_requests(count, times_s, values[count]):
        times_s, span_s, notes = counts.spread(path, count, times_s, values[count], MAX_REQUESTS)
        # A period's tokens may be its sum or its mean, so they are not read.
        notes += [*times.notes, *unread_notes(columns.unread(names, [count]))]
        return Trace(times_s, start_s, None, None, tuple(notes), span_s=span_s)
    judged = outcomes.columns.values() if outcomes else ()
    unread = columns.unread(names, [*columns.lengths.values(), *judged])
    numeric = [name for name in unread if name != count and _is_number(columns.first, name)]
    notes = counts.check_rows_are_requests(path, times_s, numeric, bool(columns.lengths))
    if count and (values[count] > 1).any() and not counts.is_rate(count):
        notes.append(
            f"Each row is taken as one request. If {count} is the number of requests, give it "
            "the heading requests."
        )
    notes += [*times.notes, *_order_notes(column, start_s, order), *_tie_notes(times_s)]
    tokens, means, length_notes = _tokens(columns.lengths, values)
    inputs, outputs = tokens.get("input_tokens"), tokens.get("output_tokens")
    notes = [*length_notes, *notes, *(outcomes.notes() if outcomes else ()), *unread_notes(unread)]
    fared = {name: each[order] for name, each in outcomes.values().items()} if outcomes else {}
    return Trace(
        times_s, start_s, inputs, outputs, tuple(notes), tuple(length_notes), means, outcomes=fared
    )


def _time_column(names: Sequence[str], wanted: str | None) -> str | None:
    if wanted:
        return _named(names, re.escape(column_key(wanted)))
    found = (_named(names, f"({each})(utc|unix|epoch)?({_ANY_UNIT})?") for each in _TIME_NAMES)
    return next(filter(None, found), None)


def _named(names: Sequence[str], pattern: str) -> str | None:
    return next((name.strip() for name in names if re.fullmatch(pattern, column_key(name))), None)


def _has_no_time(row: Row, column: str) -> bool:
    """A prompt may begin as a comment does."""
    return not row.text(column) or is_comment(row.text(column))


def _day_column(names: Sequence[str], time_column: str) -> str | None:
    day_column = _named(names, "date|day")
    return None if day_column == time_column else day_column


def _with_day(row: Row, column: str, day_column: str) -> Row:
    """Some logs keep the date in one column and the time of day in another."""
    if not re.match(r"\d\d?:", text := row.text(column)):
        return row
    day = row.required(day_column).removesuffix(" 00:00:00")
    return Row(row.place, {column_key(column): 0}, [f"{day} {text}"])


def _no_time_column(path: Path, names: list[str], wanted: str | None) -> InputError:
    seen = ", ".join(name.strip()[:30] for name in names[:12])
    seen = f" Its first line has: {seen}." if seen else ""
    if wanted:
        return InputError(f"{path}: there is no column {wanted}.{seen} Correct --time-column.")
    return InputError(
        f"{path}: no column of arrival times was found.{seen} "
        "Give it the heading timestamp, or name it with --time-column."
    )


def _whole_or_number(row: Row, column: str) -> float | None:
    text = row.text(column)
    if text.isdecimal():
        return float(text)
    if re.fullmatch(r"[1-9]\d{0,2}(,|\.(?!000))\d{3}", text):
        return float(text[:-4] + text[-3:])  # a count is whole, so 4,808 and 4.808 can only be 4808
    return row.number(column)


def _length(row: Row, column: str) -> float:
    value = _whole_or_number(row, column)
    if value is not None and (value > _MAX_LENGTH or value % 1):
        raise row.problem(column, "is not a count of tokens. Write a whole number, such as 4808.")
    return math.nan if value is None else value


def _count(row: Row, column: str) -> float:
    if counts.is_rate(column):
        value = row.number(column)
    elif row.decimal_mark != "," and re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", row.text(column)):
        # Whatever its heading says, it may be a rate.
        raise row.problem(column, "could be read two ways. Write it with no thousands mark.")
    else:
        value = _whole_or_number(row, column)
    return math.nan if value is None else value


def _is_number(row: Row | None, column: str) -> bool:
    text = row.text(column) if row else ""
    return bool(re.fullmatch(r"\d[\d.,]*", text) or counts.WITH_UNIT.fullmatch(text))


def _tokens(
    names: dict[str, str], values: dict[str, Floats]
) -> tuple[dict[str, Ints], dict[str, float], list[str]]:
    """Logs write a failed request's lengths as blank or 0, and it was an arrival all the same."""
    tokens, means, notes = {}, {}, []
    for key, name in names.items():
        lengths = values[name]
        stated = lengths[lengths > 0]
        if not len(stated):
            notes.append(f"{name} is blank or 0 in every row, so it is not read.")
            continue
        if lacking := len(lengths) - len(stated):
            lengths[~(lengths > 0)] = median = round(float(np.median(stated)))
            notes.append(
                f"{lacking:,} of {len(lengths):,} rows have no {name} or 0, as failed requests "
                f"do. They are left out of the mean, and are sent with the median, {median:,}."
            )
        if (longest := stated.max()) > _LONGEST_CONTEXT_TOKENS:
            notes.append(
                f"{name} reaches {longest:,.0f}, more than a model's context. Check that it "
                "counts the tokens of one request."
            )
        tokens[key], means[key] = lengths.astype(np.int32), float(stated.mean())
    return tokens, means, notes


def _order_notes(column: str, start_s: float, order: NDArray[np.intp]) -> list[str]:
    """A log is written nearly in order, or in reverse. Durations are in none."""
    if start_s > UNIT_S["d"] or len(order) < 20:
        return []
    if abs(np.corrcoef(sample := order[:: len(order) // 1000 + 1], range(len(sample)))[0, 1]) > 0.5:
        return []
    return [
        f"The rows are in no order of {column}. If it is how long each request took, name the "
        "arrival times with --time-column."
    ]


def _check_span(path: Path, times_s: Floats, order: NDArray[np.intp]) -> None:
    if not times_s[-1]:
        raise InputError(f"{path}: every request has the same time. Check --time-column.")
    before = int(np.argmax(np.diff(times_s)))
    if (days := (times_s[before + 1] - times_s[before]) / UNIT_S["d"]) > _LONGEST_GAP_DAYS:
        stray = order[before if before < len(order) // 2 else before + 1] + 1
        raise InputError(
            f"{path}: request {stray:,} is {days:,.0f} days from the others. "
            "Remove it if its time is wrong, or check --time-unit."
        )


def _tie_notes(times_s: Floats) -> list[str]:
    tied = float(np.mean(np.diff(times_s) == 0))
    if tied < 0.25:
        return []
    return [
        f"{tied:.0%} of requests have the same time as the one before: the log's clock is coarse."
    ]
