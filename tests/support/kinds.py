"""Batch, edge and training workloads, with invented measurements."""

import re

from chiptrial.spec.kinds.training import Estimate, TrainingResult
from support import ROOT
from support.decisions import (
    candidate,
    decide,
    make_context,
    make_prices,
    make_workload,
    measured,
    options_of,
)

DEMANDS = {
    "batch": {"items_per_job": 36_000_000, "deadline_hours": 6},
    "edge": {"devices": 100, "daily_requests_per_device": 86_400},
    "training": {"runs_per_year": 100},
}


def workload_of(kind, candidates, demand=None, gates=None, **keys):
    demand, gates = DEMANDS[kind] | (demand or {}), {"latency_ms": {}} | (gates or {})
    return make_workload(candidates, gates, kind=kind, demand=demand, **keys)


def trained(time_s, lower=None, upper=None, **keys):
    fields = {
        "metric": "accuracy", "target": 0.9, "steps_to_target": 100, "startup_s": 0,
        "time_to_target_s": time_s and Estimate(value=time_s, lower=lower, upper=upper),
        "checkpoint_interval_s": None, "nodes": 1, "cores_per_node": 1, "devices_per_node": 0,
        "seeds": [],
    }  # fmt: skip
    return {"training": TrainingResult(**fields | keys), "capacity_rps": None, "capacity": None}


def case_of(kind, offers, capacity_rps=250, result=None, **keys):
    """A workload, prices and results for one measured candidate that starts at once."""
    workload = workload_of(kind, [candidate("c", [each["id"] for each in offers])], **keys)
    found = measured(workload.candidates[0], capacity_rps, startup_s=0)
    return workload, make_prices(offers), [found.model_copy(update=result or {})]


def priced(*args, **keys):
    return {option.offer: option for option in options_of(*case_of(*args, **keys))}


def decided(*args, **keys):
    return decide(*case_of(*args, **keys), make_context())


def documented(page, heading):
    """A worked example's workload, prices, flags and output."""
    text = (ROOT / "docs" / page).read_text(encoding="utf-8").split(f"# {heading}\n")[1]
    workload, prices = re.findall(r"```yaml\n(.*?)```", text, re.DOTALL)[:2]
    flags = re.search(r"`chiptrial cost workload.yaml (.*?)`", text)[1].split()
    return workload, prices, flags, re.search(r"```text\n(.*?)```", text, re.DOTALL)[1]
