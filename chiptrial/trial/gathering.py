"""Writes what a candidate's trial found as its evidence folder."""

import shutil
import statistics
import tempfile
from pathlib import Path

from chiptrial.serve.placement import slots_for
from chiptrial.spec.builds import Build
from chiptrial.spec.candidate import TUNABLE
from chiptrial.spec.evidence.host_readings import StepReadings
from chiptrial.spec.evidence.schema import (
    EVIDENCE_FILE,
    CandidateEvidence,
    Evidence,
    Run,
    candidate_folder,
    read_evidence,
)
from chiptrial.spec.portable import portable
from chiptrial.spec.workload.generation import GenerationEvidence
from chiptrial.trial.candidate import CandidateTrial
from chiptrial.trial.jobs import Measured
from chiptrial.trial.quality import ReferenceScored
from chiptrial.trial.served import served_files


def write_evidence(trial: CandidateTrial, evidence: Path) -> None:
    folder = candidate_folder(evidence, trial.name)
    folder.mkdir(parents=True)
    for step, result in trial.taken:
        if isinstance(result, Measured) or step.stage == "quality":
            for table in trial.runner.folder(step).glob("*.parquet"):
                shutil.copyfile(table, (folder if step.candidate else evidence) / table.name)
    (folder / EVIDENCE_FILE).write_text(portable(_about(trial)).model_dump_json(indent=2))


def evidence_of(trial: CandidateTrial) -> Evidence:
    """So far, and read back as a record's would be."""
    with tempfile.TemporaryDirectory(prefix="chiptrial-") as scratch:
        write_evidence(trial, Path(scratch))
        return read_evidence(Path(scratch), trial.name)


def _about(trial: CandidateTrial) -> CandidateEvidence:
    measured = [result for _, result in trial.taken if isinstance(result, Measured)]
    runs = [run for each in measured for run in each.runs]
    startups_s = [each.startup_s for each in measured if each.startup_s is not None]
    noted = [result for _, result in trial.taken if isinstance(result, Measured | ReferenceScored)]
    notes = list(dict.fromkeys(note for each in noted for note in each.notes))
    return CandidateEvidence(
        name=trial.name,
        deployment=trial.deployment,
        conditions=trial.context.conditions,
        host=trial.runner.executor.host,
        host_readings=_host_readings(trial),
        environment=trial.environment,
        build=_build(trial),
        served=served_files(trial),
        readback=measured[0].readback if measured else None,
        stop=trial.stop,
        startup_s=statistics.median(startups_s) if startups_s else None,
        memory_bytes=max(filter(None, (each.memory_bytes for each in measured)), default=None),
        generation=_generation(measured),
        request_size=trial.context.request_size,
        stated=[name for name in TUNABLE if name not in trial.candidate.left_out],
        choice=trial.tuned.choice,
        tuning=trial.tuned.trials,
        generator_lowered_rate=any(each.generator_lowered_rate for each in measured),
        replica_cores=_replica_cores(trial, runs),
        runs=runs,
        notes=notes + _shared_cores_note(trial, {run.kind: run.replicas for run in runs}),
    )


def _host_readings(trial: CandidateTrial) -> list[StepReadings]:
    if trial.steps is None or trial.steps.target.serving == "url":
        return []
    return [readings for step, _ in trial.taken if (readings := trial.runner.readings(step))]


def _build(trial: CandidateTrial) -> Build | None:
    build = next((result for _, result in trial.taken if isinstance(result, Build)), None)
    if build is None or trial.steps is None:
        return None
    build = trial.runner.peek(trial.steps.compile(trial.deployment)) or build  # the one measured
    return build.model_copy(update={"versions": trial.steps.probe.versions | build.versions})


def _generation(measured: list[Measured]) -> GenerationEvidence | None:
    """The quality step comes first, and finds all but each run's server metrics."""
    found = [(step, step.generation) for step in measured if step.generation]
    if not found:
        return None
    server = [
        metrics.model_copy(update={"during": _during(step)})
        for step, generation in found
        for metrics in generation.server
    ]
    return found[0][1].model_copy(update={"server": server})


def _during(step: Measured) -> str:
    return " and ".join(dict.fromkeys(run.kind for run in step.runs)) or "quality"


def _cores_taken(trial: CandidateTrial, replicas: int) -> int:
    cores = list(range(trial.runner.executor.host.cores))
    devices = len(trial.steps.probe.devices) if trial.steps else 0
    slots = slots_for(trial.deployment, replicas, cores, devices)
    return len({core for slot in slots for core in slot.cores})


def _replica_cores(trial: CandidateTrial, runs: list[Run]) -> float | None:
    """In the first run, which measures the capacity. A server at a URL has none of ours."""
    return _cores_taken(trial, runs[0].replicas) / runs[0].replicas or None if runs else None


def _shared_cores_note(trial: CandidateTrial, replicas: dict[str, int]) -> list[str]:
    cores = trial.runner.executor.host.cores
    crowded = [kind for kind, count in replicas.items() if _cores_taken(trial, count) == cores]
    if not crowded:
        return []
    return [f"The load generator shared a core with a replica in these runs: {', '.join(crowded)}."]
