"""Gathers evidence into a draft record: measured here or elsewhere, or that of the last record."""

import shutil
from pathlib import Path

from chiptrial.decision.candidates import results_of
from chiptrial.decision.explain.wording import listed
from chiptrial.decision.ranking.race import within_reach
from chiptrial.decision.ranking.scoring import rank_options
from chiptrial.errors import InputError
from chiptrial.inputs.expectations import evidence_problems
from chiptrial.spec.evidence.schema import Stop, candidate_folder, read_evidence
from chiptrial.spec.evidence.scores import QUALITY_FILE
from chiptrial.spec.portable import portable
from chiptrial.spec.record.results import CandidateResult
from chiptrial.spec.stages import Stage, StageRun
from chiptrial.tasks.evaluation import Evaluation
from chiptrial.tasks.stage import stage
from chiptrial.tracking import bundles, records
from chiptrial.tracking.sealing import file_hashes
from chiptrial.trial.candidate import CandidateTrial
from chiptrial.trial.gathering import write_evidence
from chiptrial.trial.jobs import Measured
from chiptrial.watch.changes import Snapshot, needs_a_trial
from chiptrial.watch.superseding import snapshot_of


@stage("judge")
def judge(evaluation: Evaluation, draft: Path) -> list[CandidateResult]:
    """Everything is read back from the draft, exactly as `chiptrial verify` will read it."""
    evidence = draft / records.EVIDENCE_FOLDER
    evidence.mkdir()
    for trial in evaluation.trials:
        _gather(evaluation, trial, evidence)
    is_done = {t.name for t in evaluation.trials if t.stop is None or t.stop.is_finding}
    for name in sorted(evaluation.imported.keys() - is_done):
        shutil.rmtree(candidate_folder(evidence, name), ignore_errors=True)
        bundles.unpack(evaluation.imported[name], evidence)
        if stop := _check_tables(evaluation, evidence, name):
            bundles.mark_stopped(evidence, name, stop, keeps_measurements=False)
    _write_inputs(evaluation, draft)
    return _results(evaluation, draft)


def _write_inputs(evaluation: Evaluation, draft: Path) -> None:
    stated = evaluation.context.workload.model_copy(update={"prices": records.PRICES_FILE})
    records.write_inputs(draft, portable(stated), portable(evaluation.context.prices))


def _results(evaluation: Evaluation, draft: Path) -> list[CandidateResult]:
    workload, _ = records.read_inputs(draft)
    evidence = records.read_all_evidence(draft, workload)
    return results_of(workload, evaluation.record_context, evidence, judge=evaluation.kind.judge)


def _gather(evaluation: Evaluation, trial: CandidateTrial, evidence: Path) -> None:
    write_evidence(trial, evidence)
    if stop := _check_tables(evaluation, evidence, trial.name):
        for step, result in trial.taken:
            if isinstance(result, Measured):
                trial.runner.executor.disown(step)
        trial.taken = [each for each in trial.taken if not isinstance(each[1], Measured)]
        trial.stop = stop
        shutil.rmtree(candidate_folder(evidence, trial.name))
        write_evidence(trial, evidence)


def _check_tables(evaluation: Evaluation, evidence: Path, name: str) -> Stop | None:
    hashes = file_hashes(candidate_folder(evidence, name))
    tables = {file: sha256 for file, sha256 in hashes.items() if file.endswith(".parquet")}
    if not tables:
        return None
    context = evaluation.context
    rows, has_classes = len(context.data.evaluation.texts), QUALITY_FILE in tables
    classes = len(context.task.classes(context.workload, context.source)) if has_classes else 0
    problems = evaluation.checked(
        "decide",
        f"checking the measurements of {name}",
        [tables, rows, classes],
        lambda: evidence_problems(read_evidence(evidence, name), rows, classes),
    )
    reason = f"Its measurements failed their checks: {'; '.join(problems)}. Run it again."
    return Stop(stage="decide", reason=reason) if problems else None


class NeedsTrialError(InputError):
    pass


@stage("reuse evidence")
def reuse(evaluation: Evaluation, draft: Path) -> list[CandidateResult]:
    """Needs neither the stage cache nor the hosts that measured."""
    _write_inputs(evaluation, draft)
    workload, prices = records.read_inputs(draft)
    old = records.latest_decision(evaluation.project, workload.name)
    now = Snapshot.of(workload, prices, evaluation.record_context, evaluation.sources)
    if old is None or old.record.sources is None or needs_a_trial(snapshot_of(old), now):
        raise NeedsTrialError(f"No record's evidence holds for {workload.name}.")
    copy_evidence(records.folder_of(evaluation.project, old.record), old.record.files, draft)
    carried = {"software", "unfinished", "on_ray", "rented", "attempt"}
    sources = evaluation.sources.model_copy(update=old.record.sources.model_dump(include=carried))
    evaluation.sources, evaluation.carried_cost = sources, old.record.trial_cost
    evaluation.trials, evaluation.is_rescoring = [], True
    evaluation.runner.history += [
        StageRun(name=name, candidate=result.name, reused=True, seconds=0)
        for result in old.record.candidates
        for name in _stages_behind(result)
    ]
    results = _results(evaluation, draft)
    if any(result.stopped_in_race for result in results):
        context, sizing = evaluation.record_context, evaluation.kind.sizing
        ranking = rank_options(workload, prices, results, context, sizing=sizing)
        if names := within_reach(ranking, evaluation.context.profile):
            raise NeedsTrialError(f"{listed(names)} could now win {workload.name}.")
    return results


def copy_evidence(folder: Path, hashes: dict[str, str], draft: Path) -> None:
    """Checked, since a new record would vouch for whatever had been done to the old one."""
    prefix = f"{records.EVIDENCE_FOLDER}/"
    if (folder / prefix).is_dir():
        shutil.copytree(folder / prefix, draft / prefix, ignore=shutil.ignore_patterns(".*"))
    found, wanted = (
        {name: sha256 for name, sha256 in each.items() if name.startswith(prefix)}
        for each in (file_hashes(draft, hashes), hashes)
    )
    if found != wanted:
        raise NeedsTrialError(f"The evidence in {folder.name} was changed.")


def _stages_behind(result: CandidateResult) -> list[Stage]:
    evidence: dict[Stage, object] = {
        "compile": result.build,
        "tune": result.choice or result.tuning,
        "quality": result.quality,
        "load": result.evidence == "measured",
        "failure": result.runs.failure,
    }
    return [name for name, found in evidence.items() if found]
