"""From each candidate's evidence to its result."""

from collections.abc import Mapping

from chiptrial.decision.cost.entries import unmeasured
from chiptrial.decision.gates.generation import as_started, generation_result
from chiptrial.decision.gates.quality import Quality
from chiptrial.decision.gates.verdicts import Judge, KindJudge, unsettled
from chiptrial.decision.resources.host_drift import host_speeds
from chiptrial.decision.resources.usage import resources_of
from chiptrial.spec.candidate import Candidate
from chiptrial.spec.evidence.imported import ImportedResult
from chiptrial.spec.evidence.schema import Conditions, Evidence, Stop, conditions_of
from chiptrial.spec.evidence.scores import Scores
from chiptrial.spec.profiles import PROFILES
from chiptrial.spec.record.results import CandidateResult, EvidenceKind
from chiptrial.spec.record.schema import RecordContext
from chiptrial.spec.workload.gates import GateResult, Verdict
from chiptrial.spec.workload.schema import Workload


def results_of(
    workload: Workload,
    context: RecordContext,
    evidence: Mapping[str, Evidence],
    *,
    judge: KindJudge,
) -> list[CandidateResult]:
    conditions = conditions_of(
        workload,
        PROFILES[context.profile],
        context.model.commit,
        context.dataset.sha256,
        context.method_version,
        context.inputs_sha256,
    )
    references = _named_reference(workload, evidence, conditions)
    results = []
    for candidate in workload.candidates:
        found = evidence.get(candidate.name)
        own = conditions.model_copy(
            update={"model_commit": context.model_of(candidate.name).commit}
        )
        result = _result(candidate, found, own, workload, references, judge)
        if found and result.capacity and result.capacity.estimate_rps and context.names_limits:
            capacity = judge.with_limit(Judge(found), result.capacity)
            result = result.model_copy(update={"capacity": capacity})
        if result.evidence != "measured" and context.passes_only_what_ran:
            result = result.model_copy(update={"gates": list(map(_unpassed, result.gates))})
        results.append(_with_imported(result, context.imported.get(candidate.name, [])))
    speeds = host_speeds([evidence[each.name].about for each in results if each.host])
    return [each.model_copy(update={"host_speed": speeds.get(each.name)}) for each in results]


def _unpassed(gate: GateResult) -> GateResult:
    return unsettled(gate.name, gate.threshold, "it never ran") if gate.verdict == "pass" else gate


def _named_reference(
    workload: Workload, evidence: Mapping[str, Evidence], conditions: Conditions
) -> dict[str, Scores] | None:
    """The scores of the candidate that stands in for the unoptimised model, if one does."""
    named = next((each for each in workload.candidates if each.name == workload.reference), None)
    if named is None:
        return None
    found = evidence.get(named.name)
    return found.scores if found and not found.about.unlike(conditions, named.deployment()) else {}


def _result(
    candidate: Candidate,
    evidence: Evidence | None,
    conditions: Conditions,
    workload: Workload,
    references: dict[str, Scores] | None,
    kind_judge: KindJudge,
) -> CandidateResult:
    if evidence is None:
        return unmeasured(candidate, "It was left out of this run.")
    about = evidence.about
    if difference := about.unlike(conditions, candidate.deployment()):
        return unmeasured(candidate, f"Its evidence is refused: {difference}. Measure it again.")
    judge = Judge(evidence)
    quality = Quality(
        judge, workload.gates, evidence.reference_scores if references is None else references
    )
    own_gates, figures = kind_judge.findings(judge, workload)
    gates, scored, kind = [*quality.gates(), *own_gates], quality.results(), _kind(evidence)
    verdict, reason = _verdict(gates, about.stop, kind)
    size = about.request_size
    audio_rate = size and (size.audio_s or 0) * (figures.get("capacity_rps") or 0)
    return CandidateResult(
        name=candidate.name,
        deployment=about.deployment,
        evidence=kind,
        method_version=about.conditions.method_version if kind == "measured" else None,
        verdict=verdict,
        reason=reason,
        stopped_in_race=bool(about.stop and about.stop.raced),
        gates=gates,
        quality=scored[0] if scored else None,
        other_quality=scored[1:],
        choice=about.choice,
        tuning=about.tuning,
        build=as_started(about),
        generation=generation_result(evidence),
        request_size=size,
        real_time_factor=1 / audio_rate if audio_rate else None,
        readback=about.readback,
        host=about.host,
        environment=about.environment,
        startup_s=about.startup_s,
        memory_bytes=about.memory_bytes,
        resources=resources_of(evidence, kind_judge.main_runs),
        notes=about.notes,
        **figures,
    )


def _kind(evidence: Evidence) -> EvidenceKind:
    if evidence.tables or evidence.scores or evidence.others:
        return "measured"
    return "compiled" if evidence.about.build else "none"


def _verdict(gates: list[GateResult], stop: Stop | None, kind: EvidenceKind) -> tuple[Verdict, str]:
    if stop and stop.rejected:
        return "fail", stop.reason
    if failed := _named(gates, "fail"):
        return "fail", f"It fails {failed}." + (f" {stop.reason}" if stop else "")
    if stop:
        return "not_measured", stop.reason
    if kind != "measured":
        return "not_measured", "The run stopped before it was measured."
    if unsure := _named(gates, "inconclusive"):
        return "inconclusive", f"It is inconclusive on {unsure}."
    if missing := [gate.name for gate in gates if gate.verdict == "not_measured"]:
        return "inconclusive", f"Nothing was measured for {', '.join(missing)}."
    return "pass", "It passes every gate."


def _named(gates: list[GateResult], verdict: Verdict) -> str:
    return "; ".join(f"{gate.name}: {gate.detail}" for gate in gates if gate.verdict == verdict)


def _with_imported(result: CandidateResult, imported: list[ImportedResult]) -> CandidateResult:
    """They change no gate, capacity or verdict. An invalid run is listed, and is no evidence."""
    is_all_there_is = result.evidence != "measured" and any(each.valid for each in imported)
    evidence = "imported" if is_all_there_is else result.evidence
    return result.model_copy(update={"imported": imported, "evidence": evidence})
