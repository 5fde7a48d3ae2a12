"""The gates on an option, and whether the node that it prices is the one that was measured."""

import re
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from typing import get_args

from chiptrial.decision.cost.entries import Entry
from chiptrial.decision.cost.usage import FleetLimit
from chiptrial.decision.gates.verdicts import judged, unsettled
from chiptrial.spec.accelerator_names import same_accelerator
from chiptrial.spec.base import Spec
from chiptrial.spec.evidence.choice import SettingsChoice
from chiptrial.spec.prices.schema import BYTES_PER_GB, Sensitivity
from chiptrial.spec.record.schema import RecordContext
from chiptrial.spec.workload.checks import gates_for
from chiptrial.spec.workload.gates import GateResult, Gates, Verdict
from chiptrial.spec.workload.schema import Workload

_PARTS_OF_OTHERS = ("precision", "preset")


def fixed_gates(entry: Entry, gates: Gates) -> list[GateResult]:
    """The gates that no price, demand or capacity can change."""
    results = list(_data_control(entry, gates))
    if gates.division == "closed":
        results.append(_closed_division(entry, gates.precision or "fp32"))
    if gates.min_memory_headroom and not entry.offer.api:
        results.append(_memory_headroom(entry, gates.min_memory_headroom))
    results += entry.own_gates(gates)
    if uncounted := " and ".join(f"demand.{key}" for key in entry.uncounted_tokens):
        detail = f"its API charges for tokens that nobody counted; state {uncounted}"
        verdict: Verdict = "inconclusive" if entry.result.evidence == "measured" else "not_measured"
        results.append(unsettled("token_counts", "measured or stated", detail, verdict))
    if not entry.replicas:
        detail = f"its node cannot hold {entry.replica_name} with the settings that were measured"
        results.append(_gate("replicas_per_node", False, 0, 1, detail))
    return results


def partner_gates(entry: Entry, gates: Gates, is_admitted: bool) -> Iterator[GateResult]:
    """What it bursts to serves the same users, so that must pass as well."""
    if (partner := entry.partner) is None:
        return
    for gate in fixed_gates(partner, gates):
        detail = gate.detail and f"it bursts to {partner.id}, and {gate.detail}"
        yield gate.model_copy(update={"name": f"burst_to.{gate.name}", "detail": detail})
    if not is_admitted and partner.candidate is not entry.candidate:
        detail = f"it bursts to {partner.id}, whose candidate has not passed"
        yield judged("burst_to", partner.verdict, partner.verdict, "pass", detail)


def limit_gates(entry: Entry, option: int, limits: list[FleetLimit]) -> Iterator[GateResult]:
    for limit in limits:
        observed, threshold = float(limit.observed[0, option]), float(limit.threshold[0, option])
        if not limit.applies(option):
            continue
        if lacking := limit.lacks(entry):
            yield unsettled(limit.name, threshold, lacking, "inconclusive")
        elif limit.needs_capacity and not entry.is_sized:
            yield unsettled(limit.name, threshold, "it has no capacity")
        else:
            holds = bool(limit.holds[0, option])
            excess = "" if holds else limit.excess.format(observed=observed, threshold=threshold)
            detail = "; ".join(filter(None, (excess, limit.remark(entry, option, holds))))
            yield judged(limit.name, "pass" if holds else "fail", observed, threshold, detail)


def gates_not_applied(workload: Workload, context: RecordContext) -> list[str]:
    """Of those that this kind and task can have."""
    gates, slo = workload.gates, workload.gates.slo
    stated = dict(gates) | {"ttft_ms": slo.ttft_ms, "tpot_ms": slo.tpot_ms}  # with any preset
    values = {key: stated[key] for key in gates_for(workload) if key not in _PARTS_OF_OTHERS}
    unset = [key for key, value in values.items() if value is None or value is False or value == {}]
    for group, value in values.items():
        if group in ("failure", workload.kind) and isinstance(value, Spec):
            unset += [f"{group}.{key}" for key, each in value if each is None]
    if gates.division == "open":
        unset.append("division")
    return [key for key in unset if key != "max_capex" or context.knows_contracts]


def _gate(name: str, holds: bool, found: float | str, limit: float | str, why: str) -> GateResult:
    return judged(name, "pass" if holds else "fail", found, limit, "" if holds else why)


def _data_control(entry: Entry, gates: Gates) -> Iterator[GateResult]:
    offer = entry.offer
    if gates.regions is not None:
        allowed = any(fnmatchcase(offer.region.lower(), each.lower()) for each in gates.regions)
        listed = ", ".join(gates.regions) or "none"
        detail = f"its region, {offer.region}, is not one of those allowed ({listed})"
        yield _gate("regions", allowed, offer.region, listed, detail)
    if gates.on_premises_only:
        where = "on premises" if offer.is_on_premises else "off premises"
        yield _gate(
            "on_premises_only", offer.is_on_premises, where, "on premises", "it is off premises"
        )
    if gates.sensitivity:
        yield _sensitivity(offer.max_sensitivity, gates.sensitivity)


def _sensitivity(approved: Sensitivity | None, needed: Sensitivity) -> GateResult:
    if approved is None:
        if needed == "public":
            return judged("sensitivity", "pass", None, needed, "")
        detail = "its offer states no max_sensitivity"
        return unsettled("sensitivity", needed, detail, "inconclusive")
    levels = get_args(Sensitivity)
    holds = levels.index(approved) >= levels.index(needed)
    detail = f"it is approved for {approved} data, and this data is {needed}"
    return _gate("sensitivity", holds, approved, needed, detail)


def _closed_division(entry: Entry, precision: str) -> GateResult:
    deployment = entry.result.deployment
    observed: str = deployment.precision
    choice = entry.result.choice or SettingsChoice()  # which every candidate gets alike
    if own := set(deployment.settings) - choice.chosen_settings:
        observed += " with " + ", ".join(sorted(own))
    required = f"{precision} with no settings of the target's own"
    detail = f"it runs {observed}, and the closed division requires {required}"
    return _gate("division", observed == precision, observed, required, detail)


def _memory_headroom(entry: Entry, least: float) -> GateResult:
    name, deployment = "min_memory_headroom", entry.result.deployment
    key = "memory_gb" if deployment.device == "cpu" else "device_memory_gb"
    memory_gb = getattr(entry.offer, key)
    if memory_gb is None:
        return unsettled(name, least, f"its offer does not state {key}", "inconclusive")
    if entry.result.memory_bytes is None:
        return unsettled(name, least, "its memory use was not measured")
    sharing = deployment.replicas_per_device / deployment.devices_per_replica
    replicas = entry.replicas if deployment.device == "cpu" else sharing
    headroom = 1 - replicas * entry.result.memory_bytes / (memory_gb * BYTES_PER_GB)
    detail = f"its replicas take {1 - headroom:.0%} of memory, and {least:.0%} must stay free"
    return _gate(name, headroom >= least, headroom, least, detail)


def node_mismatches(entry: Entry) -> list[str]:
    result, offer = entry.result, entry.offer
    if result.evidence != "measured" or offer.api:
        return []
    if result.deployment.device == "cpu":
        mismatches = _other_cpu(entry)
    else:
        measured = result.readback.accelerator if result.readback else None
        mismatches = _compare("accelerator", offer.accelerator, measured, same_accelerator)
        mismatches += _host_mismatches(entry)
    if result.capacity and entry.replicas > result.capacity.replicas_measured:
        mismatches.append(
            f"the node's capacity is extrapolated to {entry.replicas} replicas from "
            f"{result.capacity.replicas_measured} measured together"
        )
    return mismatches


def _host_mismatches(entry: Entry) -> Iterator[str]:
    """Where the node around an accelerator lacks something that the measurement relied on."""
    result, offer, capacity = entry.result, entry.offer, entry.result.capacity
    if not (capacity and capacity.limited_by and result.resources):  # method 1 did not compare them
        return
    if capacity.limited_by == "server" and offer.cpu:
        yield from _other_cpu(entry)
    if (used := result.resources.usage(result.resources.main_run or "")) is None:
        return
    scale = entry.replicas / capacity.replicas_measured
    for unit, offered, needed in (
        ("cores", offer.cores, (used.served_cores or 0) * scale),
        ("GB of memory", offer.memory_gb, (used.served_memory_bytes or 0) * scale / BYTES_PER_GB),
    ):
        if offered and offered < needed:
            yield f"the offer has {offered:g} {unit}, and its replicas would use {needed:.3g}"


def host_notes(entry: Entry) -> Iterator[str]:
    """What else differs or is unknown of that node. It does not keep a decision open."""
    result, offer, capacity = entry.result, entry.offer, entry.result.capacity
    if offer.api or result.deployment.device == "cpu" or "url" in result.deployment.settings:
        return
    if capacity and capacity.limited_by and (host := result.host):
        if offer.cores is None:
            yield f"the offer does not state its cores, and the host measured had {host.cores}"
        if offer.cpu and capacity.limited_by != "server":
            yield from _other_cpu(entry)


def _other_cpu(entry: Entry) -> list[str]:
    # For a server at a URL, the host ran the load generator and nothing else.
    host = None if "url" in entry.result.deployment.settings else entry.result.host
    return _compare("cpu", entry.offer.cpu, host.description if host else None, _same_cpu)


def _compare(
    key: str, priced: str | None, measured: str | None, is_same: Callable[[str, str], bool]
) -> list[str]:
    if not measured:
        return [f"the evidence does not name its {key}"]
    if not priced:
        return [f"the offer does not name its {key}, and {measured} was measured"]
    if is_same(priced, measured):
        return []
    return [f"the offer's {key} is {priced}, and {measured} was measured"]


def _same_cpu(priced: str, measured: str) -> bool:
    return bool(_words(priced)) and _words(priced) <= _words(measured)


def _words(name: str) -> set[str]:
    """Without what stands in brackets: trade marks and code names. "model 17" is one word."""
    bare = " ".join(re.sub(r"\(.*?\)", " ", name.lower()).split())
    return set(re.findall(r"(?:(?:family|model|stepping) )?[a-z0-9]+", bare))
