"""Checks that a workload's sections, gates, faults, offers and cost inputs fit together."""

import difflib
import operator
from collections.abc import Collection, Iterator
from pathlib import Path

from chiptrial.errors import did_you_mean
from chiptrial.spec.candidate import Candidate
from chiptrial.spec.files.yaml_file import YamlFile
from chiptrial.spec.kinds.registry import KINDS
from chiptrial.spec.prices.schema import TOKEN_PRICES, Offer, Prices
from chiptrial.spec.workload.cost_inputs import UNRANGED, StatedInput, stated_inputs, with_input
from chiptrial.spec.workload.faults import KILL, DeclaredFault
from chiptrial.spec.workload.gates import Gates, QualityGate
from chiptrial.spec.workload.generation import TEXT_GENERATION
from chiptrial.spec.workload.schema import Workload
from chiptrial.spec.workload.task import TaskTraits

_OF_GENERATION = ("ttft_ms", "tpot_ms", "preset")


def gates_for(workload: Workload) -> list[str]:
    """The keys under `gates` that mean something for this kind and task.

    A decision is recomputed without the task's code, so the workload must show that it generates.
    """
    keys = [key for key in Gates.model_fields if workload.kind in _kinds_with(key)]
    if not (workload.generation and workload.generation.requests):
        keys = [key for key in keys if key != "conversation_ms"]
    shows = workload.generation or any(getattr(workload.gates, key) for key in _OF_GENERATION)
    generates = shows or workload.task == TEXT_GENERATION  # as stored records have it
    return [key for key in keys if generates or key not in _OF_GENERATION]


def kind_problems(file: YamlFile, workload: Workload, prices: Prices) -> Iterator[str]:
    for at, problem in KINDS[workload.kind].misfits(workload, prices):
        yield file.problem(at, problem)
    for kind, schema in KINDS.items():
        for at in schema.sections if kind != workload.kind else ():
            if operator.attrgetter(".".join(at))(workload):
                yield file.problem(at, f"is for kind: {kind}. Set that kind, or remove it.")


def _unsuited_gates(file: YamlFile, workload: Workload) -> Iterator[str]:
    kind = workload.kind
    own = f" Its own gates go under gates.{kind}." if kind in KINDS[kind].gates else ""
    for key, value in workload.gates:
        if value and kind not in (kinds := _kinds_with(key)):
            problem = f"is for kind: {' or '.join(kinds)}, and this workload is {kind}. Remove it."
            yield file.problem(["gates", key], problem + own)


def _kinds_with(gate: str) -> list[str]:
    return [kind for kind, schema in KINDS.items() if gate in schema.gates] or list(KINDS)


def _api_problem(workload: Workload, task: TaskTraits, candidate: Candidate, offer: Offer) -> str:
    if offer.api is None:
        return ""
    names = f"names {offer.id}, a hosted API,"
    if not KINDS[workload.kind].takes_hosted_api:
        return f"{names} which cannot do {workload.kind} work. Choose an offer with nodes."
    if candidate.target != "endpoint" or not ("url" in candidate.settings or candidate.is_stand_in):
        return (
            f"{names} whose prices hold for that service alone. "
            "Give it to a candidate with target: endpoint and its settings.url."
        )
    charged = (key for key, price in TOKEN_PRICES.items() if getattr(offer.api, price))
    uncounted = [key for key in charged if not getattr(workload.demand, key)]
    if uncounted and not task.generates_text:
        return (
            f"{names} priced by tokens, which this task does not count. Add demand.{uncounted[0]}."
        )
    return ""


def cost_problems(
    file: YamlFile, workload: Workload, prices: Prices, task: TaskTraits
) -> Iterator[str]:
    yield from _unsuited_gates(file, workload)
    offers = {offer.id: offer for offer in prices.offers}
    for index, candidate in enumerate(workload.candidates):
        for position, name in enumerate(candidate.offers):
            if problem := _api_problem(workload, task, candidate, offers[name]):
                yield file.problem(["candidates", index, "offers", position], problem)
    yield from _currency_problems(file, workload, prices)
    closed = workload.gates.division == "closed"
    if closed and workload.gates.precision is None:
        yield file.problem(
            ["gates", "precision"], "is missing. The closed division needs one, such as fp16."
        )
    if workload.gates.precision and not closed:
        yield file.problem(
            ["gates", "precision"], "only applies to the closed division. Add division: closed."
        )
    inputs = stated_inputs(workload, prices)
    for section, names in (("ranges", list(workload.ranges)), ("basis", list(workload.basis))):
        for name in names:
            if name not in inputs:
                hint = did_you_mean(name, inputs)
                yield file.problem([section, name], f"is not an input that has a value. {hint}")
            elif section == "ranges" and (problem := _bad_range(inputs[name], workload, prices)):
                yield file.problem([section, name], problem)


def _currency_problems(file: YamlFile, workload: Workload, prices: Prices) -> Iterator[str]:
    foreign = {offer.id: offer for offer in prices.offers if prices.exchange_rate(offer) is None}
    for index, candidate in enumerate(workload.candidates):
        for position, name in enumerate(candidate.offers):
            if offer := foreign.get(name):
                yield file.problem(
                    ["candidates", index, "offers", position],
                    f"names {name}, which is priced in {offer.currency}. Add exchange_rates: "
                    f"{{{offer.currency}: its value in {prices.currency}}} to {workload.prices}.",
                )


def _bad_range(stated: StatedInput, workload: Workload, prices: Prices) -> str:
    low, high = workload.ranges[stated.name]
    if stated.path[-1] in UNRANGED:
        volume = KINDS[workload.kind].volume
        return f"cannot have a range. Remove it; demand varies by demand.{volume}."
    if not low <= stated.value <= high:
        return f"must be [low, high] around its value, {stated.value:g}. Widen or reorder it."
    for end in (low, high):
        try:
            edited, _ = with_input(workload, prices, stated.name, end)
        except ValueError:
            edited = None
        if edited is None or not any(weight for _, weight in edited.weights):
            return f"reaches {end:g}, which that input cannot be. Narrow the range."
    return ""


def fault_problems(file: YamlFile, workload: Workload) -> Iterator[str]:
    if "failure" not in KINDS[workload.kind].gates:
        if workload.faults != [KILL]:
            yield file.problem(["faults"], "are for online workloads. Remove them.")
        return
    names: list[str] = []
    for index, fault in enumerate(workload.faults):
        if repeated := set(fault.run_names()) & set(names):
            problem = f"repeats the name {min(repeated)}. Give it a name of its own."
            yield file.problem(["faults", index], problem)
        names += fault.run_names()
        yield from _reference_problems(file, workload, index, fault)
    yield from _gate_problems(file, workload, names)


def _reference_problems(
    file: YamlFile, workload: Workload, index: int, fault: DeclaredFault
) -> Iterator[str]:
    endpoints = [each.name for each in workload.candidates if each.target == "endpoint"]
    for name in fault.commands:
        if name not in endpoints:
            hint = _hint(name, endpoints, "Remove it: chiptrial strikes its own replicas itself.")
            problem = f"is not a candidate whose target is endpoint. {hint}"
            yield file.problem(["faults", index, "commands", name], problem)
    if not fault.dependency or all(each.name in fault.commands for each in workload.candidates):
        return
    known = [each.name for each in workload.pipeline.dependencies] if workload.pipeline else []
    if fault.dependency not in known:
        hint = _hint(fault.dependency, known, "Declare it under pipeline.dependencies.")
        problem = f"names {fault.dependency}, which is not a dependency of the pipeline. {hint}"
        yield file.problem(["faults", index, "dependency"], problem)


def _gate_problems(file: YamlFile, workload: Workload, names: list[str]) -> Iterator[str]:
    failure, availability = workload.gates.failure, workload.gates.availability
    for name in (failure and failure.per_fault) or {}:
        if name not in names:
            problem = f"is not a declared fault. {did_you_mean(name, names)}"
            yield file.problem(["gates", "failure", "per_fault", name], problem)
    if availability is None:
        return
    if not any(fault.kind in ("kill", "node_loss") for fault in workload.faults):
        problem = "needs a measured restart. Add kill or node_loss to faults."
        yield file.problem(["gates", "availability"], problem)
    offers = {offer for candidate in workload.candidates for offer in candidate.offers}
    for offer in availability.by_offer:
        if offer not in offers:
            problem = f"is no candidate's offer. {did_you_mean(offer, offers)}"
            yield file.problem(["gates", "availability", "by_offer", offer], problem)


def _hint(name: str, known: Collection[str], otherwise: str) -> str:
    return did_you_mean(name, known) if known else otherwise


def gate_problems(file: YamlFile, workload: Workload, task: TaskTraits) -> Iterator[str]:
    yield from _timing_problems(file, workload, task)
    yield from _stand_in_problems(file, workload, task)
    yield from _generation_problems(file, workload, task)
    for index, candidate in enumerate(workload.candidates):
        if candidate.model and (problem := _own_model_problem(workload, task, candidate)):
            yield file.problem(["candidates", index, "model"], problem)
    names: set[str] = set()
    for index, gate in enumerate(workload.gates.quality_gates):
        at = workload.gates.quality_at(index)
        if gate.name.lower() in names:  # they name files, and some file systems ignore case
            yield file.problem([*at, "name"], "is another gate's. Give each its own name.")
        names.add(gate.name.lower())
        if problem := _metric_problem(workload, task, gate):
            yield file.problem([*at, "metric"], problem)


def _timing_problems(file: YamlFile, workload: Workload, task: TaskTraits) -> Iterator[str]:
    gates = workload.gates
    if not task.generates_text:
        for key in _OF_GENERATION:
            if getattr(gates, key):
                yield file.problem(["gates", key], "is for text generation. Use latency_ms.")
    if gates.conversation_ms and not (workload.generation and workload.generation.requests):
        yield file.problem(["gates", "conversation_ms"], "needs a log. Add generation.requests.")
    if "latency_ms" in KINDS[workload.kind].gates and not gates.slo.percentiles:
        yield file.problem(
            ["gates", "latency_ms"],
            "is missing. An online workload needs a latency bound, such as {p95: 400}.",
        )


def _stand_in_problems(file: YamlFile, workload: Workload, task: TaskTraits) -> Iterator[str]:
    name, names = workload.reference, [candidate.name for candidate in workload.candidates]
    if name and not task.generates_text:
        yield file.problem(["reference"], "is for text generation. Remove it.")
    elif name and name not in names:
        yield file.problem(["reference"], f"is not a candidate. {did_you_mean(name, names)}")


def _own_model_problem(workload: Workload, task: TaskTraits, candidate: Candidate) -> str:
    if not task.generates_text:
        return "is for tasks that generate text. Give the other model a workload of its own."
    if candidate.fetched_model and any(fault.to for fault in workload.faults):
        return "cannot take part in an update to another model. Remove that fault's `to`."
    if not any(gate.suits_other_models for gate in workload.gates.quality_gates):
        return "needs a gate that any model can meet, such as {metric: exact_match, min: 0.9}."
    if candidate.name == workload.reference:
        return "is another model, so this candidate cannot be the reference. Name another."
    if workload.generation and workload.generation.trace:
        return (
            "ends its own answers, which a trace's made-up prompts lack. Use generation.requests."
        )
    return ""


def _metric_problem(workload: Workload, task: TaskTraits, gate: QualityGate) -> str:
    if gate.metric not in (metrics := task.metrics):
        if near := difflib.get_close_matches(gate.metric.lower(), metrics, n=1, cutoff=0.75):
            return f"cannot be {gate.metric!r}. Did you mean {near[0]}?"
        return f"is {gate.metric}, which cannot score {workload.task}. Use {', '.join(metrics)}."
    if gate.metric == "custom" and task.generates_text and not gate.scorer:
        return "is custom, which needs your function. Add scorer: file.py:name."
    if (
        gate.metric not in task.metrics_without_labels
        and (gate.dataset or workload.dataset).label is None
    ):
        return f"is {gate.metric}, which needs labels. Add dataset.label, or use agreement."
    return ""


def _generation_problems(file: YamlFile, workload: Workload, task: TaskTraits) -> Iterator[str]:
    if (stated := workload.generation) is None:
        return
    if not task.generates_text:
        yield file.problem(["generation"], "is for tasks that generate text. Remove it.")
    if stated.requests and (workload.pipeline or workload.kind == "edge"):
        problem = "cannot go through a pipeline or to an edge device. Use generation.trace."
        yield file.problem(["generation", "requests"], problem)
    for key, name in stated.files.items():
        if not (path := file.path.parent / Path(name).expanduser()).is_file():
            problem = f"names {path}, which is not a file. Give a path relative to the workload."
            yield file.problem(["generation", key], problem)
    gates = [gate.name for gate in workload.gates.quality_gates] or ["quality"]
    for name in sorted(stated.answer_patterns.keys() - gates):
        problem = f"is not a quality gate. {did_you_mean(name, gates)}"
        yield file.problem(["generation", "answer_patterns", name], problem)
    if stated.output_tokens == 1 and workload.gates.slo.tpot_ms:
        problem = "leaves no time between tokens for the gate on it. Ask for 2 or more."
        yield file.problem(["generation", "output_tokens"], problem)
