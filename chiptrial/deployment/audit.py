"""Puts a live deployment through its record's trial, and names what differs."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from pydantic import ValidationError

from chiptrial.decision.candidates import results_of
from chiptrial.decision.explain.wording import figure
from chiptrial.decision.gates.quality import Quality
from chiptrial.decision.gates.verdicts import Judge
from chiptrial.deployment.chosen import Chosen
from chiptrial.errors import InputError
from chiptrial.execution.local import LocalExecutor
from chiptrial.execution.steps import Listener, StepRunner
from chiptrial.http_client import Client, api_key_in
from chiptrial.meters.spending import SpendCap
from chiptrial.preflight import read_inputs
from chiptrial.project import project_lock, scratch_folder
from chiptrial.report.text import counted
from chiptrial.serve.config import MODEL_NAME, SERVING_SETTINGS, STATUS_PATH, ReplicaStatus
from chiptrial.spec.base import Spec
from chiptrial.spec.candidate import Candidate
from chiptrial.spec.evidence.schema import METHOD_VERSION, Evidence
from chiptrial.spec.evidence.scores import Scores
from chiptrial.spec.profiles import PROFILES, ProfileName
from chiptrial.spec.record.results import CandidateResult, CapacityResult
from chiptrial.spec.workload.faults import KILL
from chiptrial.spec.workload.reading import TrialSpec
from chiptrial.targets.registry import find_target
from chiptrial.targets.servers.base import GenerationTarget
from chiptrial.targets.servers.endpoint import EndpointSettings, OpenAiSettings
from chiptrial.tracking.registered_models import with_registered_model
from chiptrial.trial.candidate import candidate_trials
from chiptrial.trial.context import open_context
from chiptrial.trial.gathering import evidence_of
from chiptrial.trial.schedule import take_trials
from chiptrial.watch.pinning import origin_of, write_pinned

Finding = Literal["same", "differs", "unknown"]

_FINDINGS: dict[str, Finding] = {"pass": "same", "fail": "differs"}
_LEAST_SHARE = 0.75  # of the capacity that the fleet was sized by, however wide the intervals are
_TOO_GOOD = 1.8  # times the recorded capacity: more replicas may be behind the URL
_STATUS_TIMEOUT_S = 20


class Check(Spec):
    name: str
    finding: Finding
    detail: str


class Audit(Spec):
    record: str
    candidate: str
    passed: bool  # nothing was shown to differ
    checks: list[Check]


class Service(Spec):
    """What is audited."""

    url: str
    replicas: int = 1  # behind it
    api_key_env: str | None = None


def audit(
    chosen: Chosen, service: Service, profile: ProfileName, project: Path, listener: Listener
) -> Audit:
    if chosen.stored.workload.kind == "edge":
        raise InputError(
            "An edge workload is timed on its device. Use `chiptrial reproduce` there."
        )
    live = _as_endpoint(chosen, service)
    checks = list(_settings(chosen, live))
    with (
        project_lock(project, lambda: listener.waiting("a run is using this folder")),
        scratch_folder(project) as scratch,
    ):
        evidence, result = _measured(chosen, live, service, profile, project, scratch, listener)
    checks += [*_gates(chosen, result), *_answers(chosen, evidence)]
    checks += [_capacity(chosen, result.capacity, service.replicas)]
    if stop := evidence.about.stop:
        checks.insert(0, Check(name="trial", finding="differs", detail=stop.reason))
    passed = all(check.finding != "differs" for check in checks)
    return Audit(record=chosen.stored.record.id, candidate=live.name, passed=passed, checks=checks)


def _as_endpoint(chosen: Chosen, service: Service) -> Candidate:
    deployment = chosen.result.deployment
    target = find_target(deployment.target, chosen.stored.workload.task)
    settings: dict[str, Any] = {"model": MODEL_NAME}
    if deployment.target == "endpoint":
        settings = {key: each for key, each in deployment.settings.items() if key != "command"}
    elif isinstance(target, GenerationTarget):
        settings["omit"] = target.bodies(deployment).omit
    else:
        settings["inputs"] = "text"
    settings |= service.model_dump(include={"url", "api_key_env"}, exclude_none=True)
    schema = OpenAiSettings if isinstance(target, GenerationTarget) else EndpointSettings
    try:
        settings["url"] = schema.model_validate(settings).url
    except ValidationError as error:
        first = error.errors()[0]
        what = "--api-key-env" if first["loc"] == ("api_key_env",) else "The URL"
        raise InputError(f"{what} {first['msg'].removeprefix('Value error, ')}") from None
    return Candidate(
        name=chosen.result.name,
        offers=[chosen.option.offer],
        target="endpoint",
        settings=settings,
        **deployment.model_dump(include={"device", "precision", "max_batch_size", "model"}),
    )


def _measured(
    chosen: Chosen,
    live: Candidate,
    service: Service,
    profile: ProfileName,
    project: Path,
    scratch: Path,
    listener: Listener,
) -> tuple[Evidence, CandidateResult]:
    """In a project of its own, so that nothing is reused. The reference is the record's."""
    stored, peak = chosen.stored, chosen.result.runs.peak
    pinned = write_pinned(stored, origin_of(stored, project), None, project, scratch / "inputs")
    inputs = read_inputs(pinned, [live.name])
    spec = _only(with_registered_model(inputs.spec, project), live, chosen)
    cap = SpendCap.begin(project, spec.prices.currency)
    context = open_context(spec, inputs.data, PROFILES[profile], cap)
    context = replace(context, held_peak_rps=peak.rate_rps * service.replicas if peak else None)
    runner = StepRunner(LocalExecutor(scratch), listener)
    (trial,) = candidate_trials(inputs.kind.trial, context, runner, until="load")
    trial.model.reference = []
    if chosen.result.deployment.target != "endpoint":  # ours have other ways to give these
        trial.model.eval_sets = [
            e for e in trial.model.eval_sets if e.output != "log_probabilities"
        ]
    take_trials([trial])
    evidence = replace(evidence_of(trial), reference_scores=_reference_scores(chosen))
    changes = {"profile": profile, "inputs_sha256": context.inputs_sha256, "own_models": {}}
    today = stored.record.context.model_copy(update=changes | {"method_version": METHOD_VERSION})
    (result,) = results_of(spec.workload, today, {live.name: evidence}, judge=inputs.kind.judge)
    return evidence, result


def _only(spec: TrialSpec, live: Candidate, chosen: Chosen) -> TrialSpec:
    """A deployment of ours runs the pipeline itself."""
    changes: dict[str, Any] = {"candidates": [live], "reference": None, "search": None}
    changes |= {"faults": [KILL]}  # which is never reached
    changes |= {} if "url" in chosen.result.deployment.settings else {"pipeline": None}
    return replace(spec, workload=spec.workload.model_copy(update=changes))


def _reference_scores(chosen: Chosen) -> dict[str, Scores]:
    named = chosen.all_evidence.get(chosen.stored.workload.reference or "")
    return named.scores if named else chosen.evidence.reference_scores


def _settings(chosen: Chosen, live: Candidate) -> Iterator[Check]:
    """By the server's own word. Raises InputError if nothing is there."""
    deployment, recorded = chosen.result.deployment, chosen.result.readback
    key = api_key_in(str(live.settings.get("api_key_env", "")) or None)
    client, status = Client(str(live.settings["url"]), key), None
    try:
        reply = client.send(STATUS_PATH, None, _STATUS_TIMEOUT_S)
    except OSError as error:
        cause = client.quoted(str(error))
        raise InputError(f"{client.url} gave no answer ({cause}). Check that it is up.") from None
    with contextlib.suppress(ValueError):
        status = ReplicaStatus.model_validate_json(reply.body)
    if not (status and recorded):
        detail = "The server does not report its precision and threads. Only their effects show."
        yield Check(name="settings", finding="unknown", detail=detail)
        return
    was = dict(recorded) | deployment.model_dump(include=SERVING_SETTINGS)
    found = dict(status.readback) | status.settings
    for name in ("device", "accelerator", "precision", *sorted(SERVING_SETTINGS)):
        if found.get(name) != was[name]:
            detail = f"It is {found.get(name)}, and was measured as {was[name]}."
            yield Check(name=name, finding="differs", detail=detail)
        elif was[name] is not None:
            yield Check(name=name, finding="same", detail=f"{was[name]}")
    if status.cores and status.cores < deployment.threads:
        detail = f"It may use {status.cores:g}, and its {deployment.threads} threads had one each."
        yield Check(name="cores", finding="differs", detail=detail)


def _gates(chosen: Chosen, result: CandidateResult) -> Iterator[Check]:
    """Those of quality, latency and errors, at the rates that the record's runs had."""
    before = {gate.name: gate for gate in chosen.result.gates}
    for gate in result.gates:
        if gate.name in before and not gate.name.startswith(("failure", "fault")):
            was = before[gate.name]
            finding = _FINDINGS.get(gate.verdict, "unknown")
            finding = "same" if gate.verdict == was.verdict == "fail" else finding
            detail = f"Now: {gate.detail}. Recorded: {was.detail}."
            yield Check(name=gate.name, finding=finding, detail=detail)


def _answers(chosen: Chosen, evidence: Evidence) -> Iterator[Check]:
    """A model may be worse than the one measured, and still pass the gate."""
    gates, references = chosen.stored.workload.gates, evidence.reference_scores
    now, before = (Quality(Judge(each), gates, references) for each in (evidence, chosen.evidence))
    for name, (fell, rose, is_worse) in now.changes_since(before).items():
        detail = f"{fell:,} rows that were right are now wrong, and {rose:,} the other way."
        yield Check(name=f"{name}.rows", finding="differs" if is_worse else "same", detail=detail)


def _capacity(chosen: Chosen, found: CapacityResult | None, replicas: int) -> Check:
    sized_rps = replicas * (chosen.result.capacity_rps or 0)
    if not (found and chosen.result.capacity and sized_rps):
        whose = "The record has" if found else "The audit found"
        return Check(name="capacity", finding="unknown", detail=f"{whose} no capacity.")
    interval = f"{figure(found.lower_rps)} to {figure(found.upper_rps)}"
    detail = (
        f"{figure(found.estimate_rps)} requests a second ({interval}). The fleet was sized by "
        f"{figure(sized_rps)} for {counted(replicas, 'replica')}."
    )
    finding: Finding = "same"
    if found.upper_rps < sized_rps or found.estimate_rps < _LEAST_SHARE * sized_rps:
        is_ours = found.limited_by == "generator"
        finding, detail = (
            ("unknown", f"{detail} {found.detail}") if is_ours else ("differs", detail)
        )
    elif found.lower_rps > _TOO_GOOD * replicas * chosen.result.capacity.upper_rps:
        finding, detail = "unknown", f"{detail} If more are behind the URL, give --replicas."
    return Check(name="capacity", finding=finding, detail=detail)
