"""Logs an evaluation to MLflow: a parent run, a child for each candidate, and the record."""

import contextlib
import json
import logging
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from chiptrial.disk import disk_problem
from chiptrial.errors import InputError
from chiptrial.kinds import Kind
from chiptrial.masking import cause_of, redacted
from chiptrial.printable import as_text
from chiptrial.project import folder_id, project_lock
from chiptrial.report.excerpts import excerpts
from chiptrial.report.source import ReportSource
from chiptrial.spec.candidate import Candidate
from chiptrial.spec.portable import portable
from chiptrial.spec.record.results import CandidateResult
from chiptrial.spec.record.schema import ModelInfo, Record, RecordContext
from chiptrial.spec.workload.schema import Workload
from chiptrial.tracking import figures, mlflow_store, records, run_notes
from chiptrial.tracking.approvals import Approval
from chiptrial.tracking.figures import Point
from chiptrial.tracking.marks import OUR_EXPERIMENT_NOTES, Mark, Marks
from chiptrial.version import __version__

log = logging.getLogger(__name__)

_NOTE_TAG = "mlflow.note.content"
_EVALUATIONS = "tags.`chiptrial.kind` = 'evaluation'"
_FOLDER_TAG = "chiptrial.folder"
_PAGES_TAG = "chiptrial.pages"
_MAX_VALUE_CHARACTERS = 6000


class Experiment:
    """A workload's experiment. Open one only while you hold the project's lock."""

    def __init__(self, project: Path, name: str) -> None:
        self.project, self.name = project, name
        self.home = project / records.DECISIONS_FOLDER / name
        self._opened_ms = int(time.time() * 1000)
        self.is_embedded = mlflow_store.outside_uri() is None
        self.client = mlflow_store.open_client(project)
        self.id = self._open()
        self._close_killed_runs()

    def start(self, name: str, context: RecordContext, tags: Mapping[str, str]) -> str:
        from mlflow.entities import Dataset, DatasetInput, InputTag

        data, started_ms = context.dataset, int(context.created_at.timestamp() * 1000)
        tags = {**tags, "mlflow.source.name": context.command, _FOLDER_TAG: folder_id(self.project)}
        run_id = str(self.client.create_run(self.id, started_ms, tags, name).info.run_id)
        source = json.dumps({"uri": data.dvc_file or data.file})
        digest, rows = (data.dvc_md5 or data.sha256)[:32], json.dumps({"num_rows": data.rows})
        dataset = Dataset(data.file, digest, "local", source, profile=rows)
        use = InputTag("mlflow.data.context", "evaluation")
        self.client.log_inputs(run_id, [DatasetInput(dataset, [use])])
        shared = context.model_dump(include={"profile", "until", "model", "dataset"})
        shared["gates_sha256"] = context.gates_history[-1].sha256
        self.log(run_id, shared | {"chiptrial_version": __version__})
        return run_id

    def log(
        self,
        run_id: str,
        params: Mapping[str, Any] | None = None,
        tags: Mapping[str, Any] | None = None,
        points: Sequence[Point] = (),
    ) -> None:
        from mlflow.entities import Metric, Param, RunTag

        at_ms = self._opened_ms  # with one time, a point that is sent again is stored once
        self.client.log_batch(
            run_id,
            metrics=[Metric(_key(name), value, at_ms, step) for name, value, step in points],
            params=[Param(*pair) for pair in _texts(params or {}).items()],
            tags=[RunTag(*pair) for pair in _texts(tags or {}).items()],
        )

    def runs(self, where: str, deleted_too: bool = False) -> Iterator[Any]:
        from mlflow.entities import ViewType

        view, token = ViewType.ALL if deleted_too else ViewType.ACTIVE_ONLY, None
        while True:
            page = self.client.search_runs([self.id], where, view, page_token=token)
            yield from page
            if not (token := page.token):
                return

    def _open(self) -> str:
        name = mlflow_store.experiment_name(self.name)
        experiment = self.client.get_experiment_by_name(name)
        if experiment is None:
            ours = mlflow_store.artifact_location(self.project, self.name)
            tags = {"mlflow.experimentKind": "custom_model_development"}  # of runs, not traces
            location = ours if self.is_embedded else None
            return str(self.client.create_experiment(name, location, tags))
        if experiment.lifecycle_stage == "deleted":
            self.client.restore_experiment(experiment.experiment_id)
        return str(experiment.experiment_id)

    def _close_killed_runs(self) -> None:
        """A run of this folder that is still open was killed. On a team's server, others live."""
        ours = f"tags.`{_FOLDER_TAG}` = '{folder_id(self.project)}'"
        among = [self.id]
        if self.is_embedded:  # the folder may have moved since
            ours = "tags.`chiptrial.kind` != ''"
            among = [each.experiment_id for each in self.client.search_experiments()]
        for run in self.client.search_runs(among, f"status = 'RUNNING' and {ours}"):
            self.client.set_terminated(run.info.run_id, "KILLED")


def _texts(values: Mapping[str, Any]) -> dict[str, str]:
    """An earlier release's record may hold a secret that it did not know for one."""
    flat = figures.flattened(redacted(dict(values)))
    return {_key(name): as_text(str(x))[:_MAX_VALUE_CHARACTERS] for name, x in flat.items()}


def _key(name: str) -> str:
    """One character that MLflow dislikes would lose the whole batch, as would a leading dot."""
    return re.sub(r"[^\w.-]|(?<![^.])\.", "_", name)[:250]


def open_experiment(project: Path, name: str) -> Experiment:
    try:
        return Experiment(project, name)
    except Exception as error:  # each kind of store has errors of its own
        raise _refusal(error, project) from None


def catch_up(project: Path, name: str) -> list[str]:
    """Between runs, give MLflow the records and approvals that it lacks. A run sees to its own."""

    def do_not_wait() -> None:
        raise BlockingIOError

    with contextlib.suppress(BlockingIOError), project_lock(project, do_not_wait):
        experiment = open_experiment(project, name)
        logged = list(log_missing_records(experiment))
        mark_decisions(experiment)
        return logged
    return []


def log_missing_records(experiment: Experiment) -> Iterator[str]:
    """Log each record whose run was cut short, and yield its id.

    The embedded store is not in git, so it also gets those that came with a clone. A team's
    server gets none that were not made on it.
    """
    runs = {run.info.run_id: run for run in experiment.runs(_EVALUATIONS, deleted_too=True)}
    logged = {run.data.tags.get("record") for run in runs.values() if run.info.status == "FINISHED"}
    is_any_new = False
    for folder in records.record_folders(experiment.home):
        if folder.name in logged:
            continue
        try:
            stored = records.read_record(folder)
        except InputError:  # `verify` and `history` say what is wrong with it
            log.warning("%s cannot be read, and is not logged to MLflow", folder, exc_info=True)
            continue
        own = runs.get(stored.record.provenance.mlflow_run_id)
        if stored.record.id in logged or (own and own.info.lifecycle_stage == "deleted"):
            continue
        if own or experiment.is_embedded:
            run_id, is_any_new = own and own.info.run_id, True
            tracker = Tracker(experiment, stored.workload, stored.record.context, run_id)
            tracker.log_unmarked(stored.record, folder)
            yield stored.record.id
    if is_any_new:
        mark_decisions(experiment)


def mark_decisions(experiment: Experiment) -> None:
    """Make each decision's run, and the experiment, say what is in force."""
    client, found = experiment.client, experiment.runs(_EVALUATIONS)
    runs = {run.data.tags["record"]: run for run in found if "record" in run.data.tags}
    links = {
        record_id: run_notes.MlflowLinks(
            experiment.id, run.info.run_id, pages=run.data.tags.get(_PAGES_TAG, "").split()
        )
        for record_id, run in runs.items()
    }
    marks = Marks(experiment.home, links)
    for record in (each for each in marks.decisions.values() if each.id in runs):
        later = runs[record.id].data.tags.get("superseded_by")
        # On a team's server, another checkout may know of a record that this one has yet to pull.
        if not later or later in marks.decisions or experiment.is_embedded:
            _mark(experiment, runs[record.id], marks.of(record), marks.approvals.of(record.id))
    # The description is left alone once someone has written their own.
    old, new = client.get_experiment(experiment.id).tags.get(_NOTE_TAG), marks.experiment_note()
    if new and new != old and (not old or old.startswith(OUR_EXPERIMENT_NOTES)):
        client.set_experiment_tag(experiment.id, _NOTE_TAG, new)


def _mark(experiment: Experiment, run: Any, mark: Mark, approvals: list[Approval]) -> None:
    client, run_id, present = experiment.client, run.info.run_id, run.data.tags
    wanted = {
        "mlflow.runName": mark.name(run.info.run_name),
        _NOTE_TAG: mark.note(present.get(_NOTE_TAG, "")),
        "superseded_by": mark.superseded_by,
        "approved_by": ", ".join(dict.fromkeys(each.approver for each in approvals)) or None,
    }
    changed = {key: value for key, value in wanted.items() if value != present.get(key)}
    for file in (file for each in approvals for file in each.files) if changed else ():
        client.log_artifact(run_id, str(file), "approvals")
    for key in (key for key, value in changed.items() if value is None):
        client.delete_tag(run_id, key)
    if any(changed.values()):
        experiment.log(run_id, tags=changed)


class Tracker:
    """Making one opens the runs, so that the gates' hash is logged before any measuring."""

    def __init__(
        self,
        experiment: Experiment,
        workload: Workload,
        context: RecordContext,
        run_id: str | None = None,
        validations: Mapping[str, Mapping[str, Any]] | None = None,
    ) -> None:
        self._experiment, self._client, self._is_logged = experiment, experiment.client, False
        try:
            self.run_id = self._resume(run_id) if run_id else self._start(workload, context)
            self._children = {
                each.name: self._start_child(each, context)
                for each in portable(workload).candidates
            }
            self._log_validations(validations or {})
        except Exception as error:
            raise _refusal(error, experiment.project) from None

    def log_progress(self, stage: str, candidate: str | None, doing: str) -> None:
        """For a reviewer who looks in while it measures. Figures wait until they are judged."""
        if child := self._children.get(candidate or ""):
            note = run_notes.progress_note(f"{stage}, {doing}")
            self._experiment.log(child, tags={"stage": stage, _NOTE_TAG: note})
        links = run_notes.MlflowLinks(self._experiment.id, self.run_id, self._children)
        note = run_notes.progress_note(", ".join(filter(None, [candidate, stage, doing])), links)
        self._experiment.log(self.run_id, tags={"stage": stage, _NOTE_TAG: note})

    def _log_validations(self, validations: Mapping[str, Mapping[str, Any]]) -> None:
        """Great Expectations' results, by the key of the dataset that each is of."""
        for key, result in validations.items():
            self._client.log_dict(self.run_id, result, f"expectations/{key}.json")
            met = "{successful_expectations} of {evaluated_expectations} met"
            tags = {f"expectations.{key}": met.format(**result["statistics"])}
            self._experiment.log(self.run_id, tags=tags)

    def log_record(self, record: Record, folder: Path, prefect_url: str | None = None) -> None:
        """It may be called again after a failure."""
        self.log_unmarked(record, folder, prefect_url)
        if record.is_a_decision:
            mark_decisions(self._experiment)

    def log_unmarked(self, record: Record, folder: Path, prefect_url: str | None = None) -> None:
        workload, prices = records.read_inputs(folder)
        source = ReportSource.of(record, workload, prices, Kind.of(workload).report)
        lines, old, pages = figures.curves(record), record.supersedes, excerpts(source)
        links = run_notes.MlflowLinks(
            experiment_id=self._experiment.id,
            run_id=self.run_id,
            children=self._children,
            measured=[each.name for each in record.candidates if each.evidence == "measured"],
            pages=pages,
            prefect_url=prefect_url,
            previous_run_id=self._run_of(old.id) if old else None,
        )
        for result in record.candidates:
            self._log_candidate(record, result, links, lines[result.name])
        kinds = {change.kind for change in old.changes} if old else set()
        tags = {
            "record": record.id,
            "status": record.status,
            "stage": "done",
            "winner": record.winner or "none",
            "supersedes": old and old.id,
            "changed": ", ".join(sorted(kinds)) or None,
            "reproduces": record.reproduces,
            "experiment": record.experiment,
            "prefect_flow_run_id": record.provenance.prefect_flow_run_id,
            "mlflow.runName": run_notes.run_name(record),
            _PAGES_TAG: " ".join(pages),
            _NOTE_TAG: run_notes.evaluation_note(source, links),
        }
        self._experiment.log(
            self.run_id, tags=tags, points=_points(figures.headline_metrics(record))
        )
        self._client.log_artifacts(self.run_id, str(folder), "record")
        for name, page in pages.items():
            self._client.log_text(self.run_id, page, name)
        self._client.set_terminated(self.run_id)
        self._is_logged = True

    def give_up(self, status: str) -> None:
        """End the runs that got no record."""
        for run_id in [] if self._is_logged else [*self._children.values(), self.run_id]:
            self._client.set_terminated(run_id, status)

    def _start_child(self, candidate: Candidate, context: RecordContext) -> str:
        tags = {"chiptrial.kind": "candidate", "mlflow.parentRunId": self.run_id}
        tags |= {"stage": "waiting", _NOTE_TAG: run_notes.progress_note("waiting for its turn")}
        return self._experiment.start(candidate.name, _context_of(context, candidate), tags)

    def _start(self, workload: Workload, context: RecordContext) -> str:
        name = f"{workload.name} {context.created_at:%Y-%m-%d %H:%M} ({context.profile})"
        run_id = self._experiment.start(name, context, {"chiptrial.kind": "evaluation"})
        shown = {"demand", "gates", "sizing", "seed"}
        self._experiment.log(run_id, portable(workload).model_dump(mode="json", include=shown))
        return run_id

    def _resume(self, run_id: str) -> str:
        for child in list(self._experiment.runs(f"tags.`mlflow.parentRunId` = '{run_id}'")):
            self._client.delete_run(child.info.run_id)
        return run_id

    def _run_of(self, record_id: str) -> str | None:
        """By its tag, since a record's own run id is that of the store where it was made."""
        found = self._experiment.runs(f"{_EVALUATIONS} and tags.record = '{record_id}'")
        return next((str(run.info.run_id) for run in found), None)

    def _log_candidate(
        self,
        record: Record,
        result: CandidateResult,
        links: run_notes.MlflowLinks,
        curve: list[Point],
    ) -> None:
        option, run_id = record.best_option(result.name), links.children[result.name]
        environment = {
            "host": result.host and result.host.model_dump(),
            "versions": result.build and result.build.versions,
            "readback": result.readback and result.readback.model_dump(),
        }
        outcome = {
            "record": record.id,
            "candidate": result.name,
            "verdict": result.verdict,
            "stage": "done",
            "wins": "yes" if record.winner and record.winner.candidate == result.name else "no",
            "evidence": result.evidence,
            "offer": option and option.offer,
            "gate": {gate.name: gate.verdict for gate in result.gates},
            _NOTE_TAG: run_notes.candidate_note(record, result, links),
        }
        points = [*_points(figures.candidate_metrics(record, result)), *curve]
        settings = result.deployment.model_dump(exclude={"model"})
        self._experiment.log(run_id, settings | environment, outcome, points)
        self._client.set_terminated(run_id)


def _refusal(error: Exception, project: Path) -> InputError:
    log.debug("MLflow cannot start a run", exc_info=error)
    remedy = "Check mlruns/. If it is damaged, move it away: it is made again from the records."
    if mlflow_store.outside_uri():
        remedy = "Check MLFLOW_TRACKING_URI, or unset it."
    refusal = InputError(f"MLflow cannot start a run ({cause_of(error)}). {remedy}")
    return disk_problem(error, [project]) or refusal


def _points(metrics: Mapping[str, float]) -> list[Point]:
    return [(name, value, 0) for name, value in metrics.items()]


def _context_of(context: RecordContext, candidate: Candidate) -> RecordContext:
    """With the model that this candidate serves. An endpoint's own has no commit that we know."""
    model, own = context.model_of(candidate.name), candidate.deployment().model
    if own and candidate.name not in context.own_models:
        model = ModelInfo(id=own.id, revision=own.revision or "not stated", commit="not known")
    return context.model_copy(update={"model": model})
