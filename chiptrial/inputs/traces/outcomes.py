"""How each request in a log fared: how long it took, and whether it failed."""

import math
import re
from array import array
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np

from chiptrial.errors import InputError, did_you_mean
from chiptrial.inputs.tables import Row, column_key
from chiptrial.inputs.traces.times import UNIT_NAMES, UNIT_S, stated_unit
from chiptrial.spec.evidence.tables import Floats
from chiptrial.spec.files.cells import parse_number
from chiptrial.spec.workload.schema import TrafficWatch

FAILED = "failed"  # 1 or 0, beside the metrics that gates name

# In order of preference. A nested key's parents may go before any.
_DURATIONS = {
    "latency_ms": (
        "(http)?(request|response|total|e2e|endtoend)?latency",
        "(http)?(request|response|total)?duration|(request|response|elapsed)time|timetaken|elapsed",
    ),
    "ttft_ms": ("ttft|timetofirsttoken",),
    "tpot_ms": ("tpot|timeperoutputtoken",),
}
_STATUSES = (
    "(http)?(request|response)?(status(code)?)|(http|response)code",
    "success|succeeded|ok",
)
_ERRORS = "(is)?(error|failed)"
_IN_SECONDS = {"request_time"}  # as nginx writes it
_ANY_UNIT = "|".join(UNIT_NAMES.values())
_WITH_UNIT = re.compile(r"(.*\d)\s*([a-zµμ]+)")
_GOOD = {"ok", "success", "succeeded", "successful", "completed", "true", "yes"}
_BAD = {"error", "failed", "failure", "fail", "timeout", "timed out", "false", "no"}
_NO_ERROR = {"", "false", "no", "0", "0.0"}
_NOT_SERVED = {408, 429}  # any other status under 500 is the client's doing


@dataclass
class Outcomes:
    """Read along with a log's times. A cell that says nothing is NaN, and never stops the rest."""

    rule: TrafficWatch
    metrics: Collection[str]  # the durations that are gated
    columns: dict[str, str] = field(default_factory=dict)  # by metric, or FAILED
    _values: dict[str, "array[float]"] = field(default_factory=dict)
    _units: dict[str, str | None] = field(default_factory=dict)
    _unitless: set[str] = field(default_factory=set)

    def choose(self, place: str, names: Sequence[str]) -> None:
        found = {
            metric: _among(names, [f"({each})(in)?({_ANY_UNIT})?" for each in patterns])
            for metric, patterns in _DURATIONS.items()
        }
        found[FAILED] = _among(names, [*_STATUSES, _ERRORS])
        for metric, key in (("latency_ms", "latency_column"), (FAILED, "status_column")):
            if stated := getattr(self.rule, key):
                found[metric] = _among(names, [re.escape(column_key(stated))])
                if found[metric] is None:
                    lacks = (
                        f"{place}: there is no column {stated}, which watch.traffic.{key} names."
                    )
                    raise InputError(f"{lacks} {did_you_mean(stated, names)}")
        wanted = {*self.metrics, FAILED}
        self.columns = {metric: name for metric, name in found.items() if name and metric in wanted}
        self._values = {metric: array("d") for metric in self.columns}
        for name in self.columns.values():
            own = "s" if name in _IN_SECONDS else stated_unit(name)
            self._units[name] = own or self.rule.latency_unit

    def add(self, row: Row) -> None:
        for metric, name in self.columns.items():
            self._values[metric].append(
                _failed(row, name) if metric == FAILED else self._ms(row, name)
            )

    def values(self) -> dict[str, Floats]:
        """In the file's order, of the columns that said anything."""
        found = {metric: np.frombuffer(each) for metric, each in self._values.items()}
        return {metric: each for metric, each in found.items() if not np.isnan(each).all()}

    def notes(self) -> list[str]:
        notes = []
        for metric, name in self.columns.items():
            unknown = np.isnan(np.frombuffer(self._values[metric]))
            if name in self._unitless:
                notes.append(
                    f"{name} has no unit. Set watch.traffic.latency_unit to have it judged."
                )
            elif unknown.any():
                rows = f"{unknown.sum():,} of {len(unknown):,} rows"
                notes.append(
                    f"{name} is blank or not understood in {rows}, which it leaves unjudged."
                )
        return notes

    def _ms(self, row: Row, column: str) -> float:
        text, unit = row.text(column).lower(), self._units[column]
        if own := _WITH_UNIT.fullmatch(text):
            text, unit = own[1], stated_unit(re.sub("[µμ]", "u", own[2]))
        try:
            value = parse_number(text, row.decimal_mark)
        except ValueError:
            return math.nan
        if value is None or value < 0:  # as a balancer writes for one that got no answer
            return math.nan
        if unit is None:  # a guess could be a thousand times out
            self._unitless.add(column)
            return math.nan
        return value * UNIT_S[unit] * 1000


def _among(names: Sequence[str], patterns: Sequence[str]) -> str | None:
    for pattern in patterns:
        for name in names:
            if any(re.fullmatch(pattern, column_key(n)) for n in (name, name.rpartition(".")[2])):
                return name.strip()
    return None


def _failed(row: Row, column: str) -> float:
    word, key = row.word(column), column_key(column.rpartition(".")[2])
    if re.fullmatch(_ERRORS, key):
        return float(word not in _NO_ERROR)
    if word in ("0", "1") and re.fullmatch(_STATUSES[1], key):
        return float(word == "0")
    # A bare 0 is no HTTP status: it is success to gRPC, and no answer to a balancer.
    if status := re.fullmatch(r"([1-5]\d\d)(\.0| .*)?", word):
        return float(int(status[1]) >= 500 or int(status[1]) in _NOT_SERVED)
    return 0.0 if word in _GOOD else 1.0 if word in _BAD else math.nan
