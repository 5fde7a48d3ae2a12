"""The record stage: the record's folder and lineage, and what MLflow, Prefect and DVC show."""

import logging
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from prefect.artifacts import create_markdown_artifact
from prefect.runtime import flow_run

from chiptrial.decision.explain.wording import sentence
from chiptrial.errors import InputError
from chiptrial.report.files import first_screen_markdown, write_reports
from chiptrial.report.source import ReportSource
from chiptrial.spec.record.schema import Decision, Provenance, Record
from chiptrial.spec.stages import StageRun, merged
from chiptrial.tasks.evaluation import Evaluation
from chiptrial.tasks.rent import trial_cost
from chiptrial.tasks.stage import stage
from chiptrial.tasks.track import log_record, surviving_mlflow
from chiptrial.tracking import records
from chiptrial.tracking.approvals import workload_approvals
from chiptrial.tracking.dvc_outputs import write_dvc_outputs
from chiptrial.tracking.dvc_project import experiment_name
from chiptrial.tracking.tracker import Tracker
from chiptrial.version import __version__
from chiptrial.watch import events
from chiptrial.watch.superseding import superseded
from chiptrial.watch.versions import versions_used

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunOutcome:
    record: Record
    path: Path
    stages: list[StageRun]
    api_spend: float | None = None  # at most; it is counted only under a cap

    def document(self) -> dict[str, Any]:
        """What `chiptrial run --json` prints."""
        stages = [stage.model_dump(mode="json") for stage in self.stages]
        of_the_run = {"path": str(self.path), "stages": stages, "api_spend": self.api_spend}
        return self.record.model_dump(mode="json") | of_the_run


@stage("record")
def record(evaluation: Evaluation, draft: Path, decision: Decision, tracker: Tracker) -> RunOutcome:
    provenance = Provenance(
        chiptrial_version=__version__, mlflow_run_id=tracker.run_id, prefect_flow_run_id=flow_run.id
    )
    with evaluation.runner.timing("record", "the report and MLflow"):
        made = records.make_record(
            evaluation.context.workload.name, decision, evaluation.record_context, provenance
        )
        made = with_lineage(evaluation, made, draft)
        kind, inputs = evaluation.kind, records.read_inputs(draft)
        write_reports(made, *inputs, draft, report=kind.report, sizing=kind.sizing)
        made, folder = records.publish(draft, made, evaluation.project)
        write_dvc_outputs(evaluation.project, records.StoredRecord(made, *inputs))
        announce(evaluation, made)
        _show_in_prefect(ReportSource.of(made, *inputs, kind.report))
        with surviving_mlflow(evaluation):
            log_record(tracker, made, folder)
    stages = merged(evaluation.runner.history)
    asked = [run for run in stages if run.name == "record" or evaluation.reaches(run.name)]
    return RunOutcome(made, folder, asked, made.trial_cost.api_spend if made.trial_cost else None)


def _show_in_prefect(source: ReportSource) -> None:
    """Under one key for each workload, so that Prefect lists its decisions as versions."""
    record = source.record
    key = re.sub(r"[^a-z0-9]+", "-", f"decision-{record.workload.lower()}")
    try:
        create_markdown_artifact(first_screen_markdown(source), key, f"Record {record.id}")
    except Exception:  # the record is written by now
        log.warning("Prefect did not take the summary", exc_info=True)


def with_lineage(evaluation: Evaluation, record: Record, draft: Path) -> Record:
    """Add what a watch will compare with, and name the record that this one supersedes."""
    run_cause, sources = evaluation.request.run_cause, evaluation.sources
    on_ray = bool(evaluation.request.ray)
    cost = evaluation.carried_cost or trial_cost(evaluation)
    if not evaluation.is_rescoring:  # which keeps what its evidence came with
        here = [each for each in evaluation.trials if each.name not in evaluation.sent]
        found = {"software": versions_used(here), "unfinished": _unfinished(evaluation, record)}
        is_rented = bool(evaluation.request.rent or (cost and cost.rentals))
        sources = sources.model_copy(update=found | {"on_ray": on_ray, "rented": is_rented})
    origin = {"reproduces": run_cause.reproduces, "experiment": experiment_name()}
    record = record.model_copy(update={"sources": sources, "trial_cost": cost, **origin})
    if not record.is_a_decision:
        return record
    approvals = workload_approvals(records.folder_of(evaluation.project, record).parent)
    for problem in approvals.problems:
        evaluation.runner.listener.warned(sentence(problem))
    record = record.model_copy(update={"proposal": approvals.are_used})
    if old := _in_force(evaluation):
        new = records.StoredRecord(record, *records.read_inputs(draft))
        record = record.model_copy(update={"supersedes": superseded(old, new, run_cause)})
    return record


def announce(evaluation: Evaluation, record: Record) -> None:
    """The record is written by now, so a listener that is down costs only a warning."""
    notice, project = events.notice_of(record), evaluation.project
    problems = events.announce(project, notice, record.id) if notice else [events.deliver(project)]
    for problem in filter(None, problems):
        evaluation.runner.listener.warned(problem)


def _in_force(evaluation: Evaluation) -> records.StoredRecord | None:
    try:
        return records.decision_in_force(evaluation.project, evaluation.context.workload.name)
    except InputError as error:
        evaluation.runner.listener.warned(f"This record supersedes none. {error}")
        return None


def _unfinished(evaluation: Evaluation, record: Record) -> list[str]:
    """Those that stopped though they could have run, so that another try may succeed."""
    here = {trial.name: trial.steps for trial in evaluation.trials if trial.steps}
    stopped = {
        trial.name for trial in evaluation.trials if trial.stop and not trial.stop.is_finding
    }
    names = [name for name, steps in here.items() if name in stopped and not steps.cannot_run()]
    for result in [] if evaluation.request.stops_at else record.candidates:
        was_sent = result.name in evaluation.sent
        is_accounted_for = result.evidence == "compiled" or result.stopped_in_race
        if was_sent and result.verdict == "not_measured" and not is_accounted_for:
            names.append(result.name)  # no host took it, or its host was lost
    return names
