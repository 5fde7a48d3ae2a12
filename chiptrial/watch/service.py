"""Whether the service in a request log keeps to the workload's latency and error gates."""

import datetime
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from chiptrial.decision.explain.wording import listed
from chiptrial.inputs.traces.outcomes import FAILED
from chiptrial.inputs.traces.reading import Trace
from chiptrial.project import STATE_FOLDER, state_folder, write_whole
from chiptrial.report.names import gate_name, gate_words
from chiptrial.report.text import counted, number
from chiptrial.spec.base import Spec
from chiptrial.spec.evidence.tables import Floats
from chiptrial.spec.workload.gates import Slo
from chiptrial.spec.workload.schema import TrafficWatch
from chiptrial.stats.load_gates import bounds_of
from chiptrial.stats.percentiles import percentile
from chiptrial.watch import events

_ERROR_GATE = "max_error_rate"


class MissedGate(Spec):
    gate: str
    observed: float  # in the log's last window
    threshold: float
    detail: str


@dataclass
class Service:
    missed: list[MissedGate] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Gate:
    name: str
    limit: float
    values: Floats  # of every request, NaN where it is not known
    quantile: float | None  # None for the share that failed

    def is_missed(self, values: Floats, confidence: float) -> bool:
        """Only beyond chance, so that one slow request on a quiet day wakes nobody."""
        from scipy.special import bdtrc

        over = int((values > (0 if self.quantile is None else self.limit)).sum())
        allowed = self.limit if self.quantile is None else 1 - self.quantile
        return over > 0 and bool(bdtrc(over - 1, len(values), allowed) < 1 - confidence)

    def observed(self, values: Floats) -> float:
        if self.quantile is None:
            return float(values.mean())
        return float(percentile(np.sort(values), self.quantile))


def read_service(trace: Trace, rule: TrafficWatch, slo: Slo) -> Service:
    """A gate counts as missed if the last window shows it. An outage cannot wait for more."""
    service, end_s = Service(), float(trace.arrivals_s[-1])
    ages = (end_s - trace.arrivals_s) // (rule.window_hours * 3600)  # 0 in the last window
    hours = f"{number(min(rule.window_hours, end_s / 3600))}-hour"
    gates = list(_gates(trace, slo))
    for gate in gates:
        known = ~np.isnan(gate.values)
        last, *earlier = (gate.values[known & (ages == age)] for age in range(rule.windows))
        before = sum(gate.is_missed(each, slo.confidence) for each in earlier)
        words = gate_words(gate.name)
        if gate.is_missed(last, slo.confidence):
            observed = gate.observed(last)
            found, limit = gate_name(gate.name, "").apart(observed, gate.limit)
            also = f", and so did {counted(before, 'window')} before it" if before else ""
            detail = (
                f"The log's last {hours} window, with {counted(len(last), 'request')}, misses the "
                f"gate on {words} ({found}, against {limit}){also}."
            )
            figures = {"observed": observed, "threshold": gate.limit}
            service.missed.append(MissedGate(gate=gate.name, detail=detail, **figures))
        elif not len(last):
            service.notes.append(f"The log's last window does not show {words}.")
        elif before:
            windows = counted(before, "earlier window")
            service.notes.append(f"The gate on {words} was missed in {windows}, but not the last.")
    stated = [*(bound.name for bound in bounds_of(slo)), _ERROR_GATE]
    if unseen := [name for name in stated if all(gate.name != name for gate in gates)]:
        service.notes.append(
            f"{rule.log} does not show {listed([*map(gate_words, unseen)])}, which the watch "
            "therefore cannot judge. See latency_column and status_column under watch.traffic."
        )
    return service


def _gates(trace: Trace, slo: Slo) -> Iterator[_Gate]:
    failed = trace.outcomes.get(FAILED)
    for bound in bounds_of(slo):
        if (times_ms := trace.outcomes.get(bound.metric)) is not None:
            # A refusal is quick, and would flatter the rest.
            answered = times_ms if failed is None else np.where(failed == 1, np.nan, times_ms)
            yield _Gate(bound.name, bound.limit_ms, answered, bound.quantile)
    if failed is not None:
        yield _Gate(_ERROR_GATE, slo.max_error_rate, failed, None)


def announce_missed(
    project: Path, workload: str, missed: list[MissedGate], to_prefect: bool
) -> list[str]:
    """Once for each gate, until it has held again. Returns why anyone was not told."""
    memory, names = Path("missed", f"{workload}.json"), sorted(each.gate for each in missed)
    try:
        told = json.loads((project / STATE_FOLDER / memory).read_bytes())
    except (OSError, ValueError):
        told = []
    if names != told:
        write_whole(state_folder(project) / memory, json.dumps(names))
    if set(names) <= set(told):
        return []
    notice = {
        "event": events.GATES_MISSED,
        "text": " ".join([f"{workload}:", *(each.detail for each in missed)]),
        "workload": workload,
        "missed": [each.model_dump() for each in missed],
    }
    delivery_id = f"{datetime.datetime.now(datetime.UTC):%Y%m%dT%H%M%S%fZ}-{workload}"
    return events.announce(project, notice, delivery_id, to_prefect)
