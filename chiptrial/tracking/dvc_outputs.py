"""The files that `dvc metrics`, `dvc exp show` and `dvc plots` read after a run."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from chiptrial.project import write_whole
from chiptrial.report.names import gate_words
from chiptrial.report.text import VERDICTS
from chiptrial.spec.record.results import CandidateResult
from chiptrial.spec.record.schema import Record
from chiptrial.spec.workload.named_offers import named_offers
from chiptrial.tracking.figures import headline_metrics
from chiptrial.tracking.records import DECISIONS_FOLDER, StoredRecord


def write_dvc_outputs(project: Path, stored: StoredRecord) -> None:
    record = stored.record
    outcome = {"status": record.status, "winner": str(record.winner or "none")}
    files = {
        "metrics": outcome | headline_metrics(record),
        "inputs": _inputs(stored),
        "cost": list(_costs(record)),
        "latency": [
            {"candidate": f"{result.name}: {name}", "ms": round(ms, 4)}
            for result in record.candidates
            for name, ms in _latencies(result).items()
            if ms is not None
        ],
    }
    for name, content in files.items():
        text = json.dumps(content, indent=2)
        write_whole(project / DECISIONS_FOLDER / f"{name}.json", text + "\n")


def _inputs(stored: StoredRecord) -> dict[str, Any]:
    """Offers go by their ids: DVC would show the price file's list of them as one value."""
    workload, prices = stored.workload, stored.prices
    named, terms = named_offers(workload, prices), {"rent", "own", "api"}
    offers = {
        offer.id: offer.model_dump(mode="json", include=terms, exclude_defaults=True)
        for offer in prices.offers
        if offer.id in named
    }
    stated = workload.model_dump(mode="json", include={"demand", "costs"}, exclude_defaults=True)
    return stated | {"offers": offers, "exchange_rates": prices.exchange_rates}


def _costs(record: Record) -> Iterator[dict[str, Any]]:
    for option in record.options:
        if option.cases:
            mark = "" if option.verdict == "pass" else f" ({VERDICTS[option.verdict]})"
            total = round(option.cases.base.total, 4)
            yield {"option": f"{option.id}{mark}", "cost": total, "currency": record.currency}


def _latencies(result: CandidateResult) -> dict[str, float | None]:
    """At peak load, or on one device. A batch job and a training run have none."""
    if edge := result.edge:
        times = {"single_stream_ms": edge.single_stream_ms, "multi_stream_ms": edge.multi_stream_ms}
        return {gate_words(name): each.value for name, each in times.items() if each}
    if (peak := result.runs.peak) is None or not peak.valid:
        return {}
    found = {f"latency_ms.{name}": ms for name, ms in peak.latency_ms.items()}
    found |= {name: each.value for name, each in peak.token_intervals_ms.items()}
    gated = [gate.name for gate in result.gates if gate.name in found]
    return {gate_words(name): found.get(name) for name in gated or ["latency_ms.p95"]}
