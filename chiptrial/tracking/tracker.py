"""Logs an evaluation to MLflow: a parent run, a child for each candidate, and the record."""

import json
import logging
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from chiptrial.disk import disk_problem
from chiptrial.errors import InputError
from chiptrial.masking import cause_of, redacted
from chiptrial.printable import as_text
from chiptrial.project import folder_id
from chiptrial.spec.portable import portable
from chiptrial.spec.record.results import CandidateResult
from chiptrial.spec.record.schema import ModelInfo, Record, RecordContext
from chiptrial.spec.workload.schema import Workload
from chiptrial.tracking import figures, mlflow_store, records, run_notes
from chiptrial.tracking.figures import Point
from chiptrial.version import __version__

log = logging.getLogger(__name__)

_NOTE_TAG = "mlflow.note.content"
_EVALUATIONS = "tags.`chiptrial.kind` = 'evaluation'"
_FOLDER_TAG = "chiptrial.folder"
_MAX_VALUE_CHARACTERS = 6000


class Experiment:
    """A workload's experiment. Open one only while you hold the project's lock."""

    def __init__(self, project: Path, name: str) -> None:
        self.project, self.name = project, name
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

        now_ms = int(time.time() * 1000)
        self.client.log_batch(
            run_id,
            metrics=[Metric(_key(name), value, now_ms, step) for name, value, step in points],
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
            tags = {"mlflow.experimentKind": "custom_model_development"}  # opens on the runs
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


def log_missing_records(experiment: Experiment) -> Iterator[str]:
    """Log each record whose run was cut short, and yield its id.

    The embedded store is not in git, so it also gets those that came with a clone. A team's
    server gets none that were not made on it.
    """
    runs = {run.info.run_id: run for run in experiment.runs(_EVALUATIONS, deleted_too=True)}
    logged = {run.data.tags.get("record") for run in runs.values() if run.info.status == "FINISHED"}
    folders = experiment.project / records.DECISIONS_FOLDER / experiment.name
    for folder in records.record_folders(folders):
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
            run_id = own and own.info.run_id
            tracker = Tracker(experiment, stored.workload, stored.record.context, run_id)
            tracker.log_record(stored.record, folder)
            yield stored.record.id


class Tracker:
    """Making one opens the parent run, so that the gates' hash is logged before any measuring."""

    def __init__(
        self,
        experiment: Experiment,
        workload: Workload,
        context: RecordContext,
        run_id: str | None = None,
    ) -> None:
        self._experiment, self._client, self._is_logged = experiment, experiment.client, False
        try:
            self.run_id = self._resume(run_id) if run_id else self._start(workload, context)
        except Exception as error:
            raise _refusal(error, experiment.project) from None

    def log_record(self, record: Record, folder: Path, prefect_url: str | None = None) -> None:
        child = {"chiptrial.kind": "candidate", "mlflow.parentRunId": self.run_id}
        children = {
            each.name: self._experiment.start(each.name, _context_of(record, each), child)
            for each in record.candidates
        }
        lines, old = figures.curves(record), record.supersedes
        links = run_notes.MlflowLinks(
            experiment_id=self._experiment.id,
            run_id=self.run_id,
            children=children,
            measured=[each.name for each in record.candidates if each.evidence == "measured"],
            charted=figures.main_curves([point for each in lines.values() for point in each]),
            prefect_url=prefect_url,
            previous_run_id=self._run_of(old.id) if old else None,
        )
        for result in record.candidates:
            self._log_candidate(record, result, links, lines[result.name])
        kinds = {change.kind for change in old.changes} if old else set()
        tags = {
            "record": record.id,
            "status": record.status,
            "winner": record.winner or "none",
            "supersedes": old and old.id,
            "changed": ", ".join(sorted(kinds)) or None,
            "reproduces": record.reproduces,
            "experiment": record.experiment,
            "prefect_flow_run_id": record.provenance.prefect_flow_run_id,
            "mlflow.runName": run_notes.run_name(record),
            _NOTE_TAG: run_notes.evaluation_note(record, links),
        }
        self._experiment.log(
            self.run_id, tags=tags, points=_points(figures.headline_metrics(record))
        )
        self._client.log_artifacts(self.run_id, str(folder), "record")
        if links.previous_run_id:
            self._client.set_tag(links.previous_run_id, "superseded_by", record.id)
        if record.is_a_decision:
            self._mark_as_latest(record, links)
        self._client.set_terminated(self.run_id)
        self._is_logged = True

    def give_up(self, status: str) -> None:
        """End a run that got no record."""
        if not self._is_logged:
            self._client.set_terminated(self.run_id, status)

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
        option, run_id = figures.best_option(record, result), links.children[result.name]
        environment = {
            "host": result.host and result.host.model_dump(),
            "versions": result.build and result.build.versions,
            "readback": result.readback and result.readback.model_dump(),
        }
        outcome = {
            "record": record.id,
            "candidate": result.name,
            "verdict": result.verdict,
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

    def _mark_as_latest(self, record: Record, links: run_notes.MlflowLinks) -> None:
        # The description is left alone once someone has written their own.
        note = self._client.get_experiment(self._experiment.id).tags.get(_NOTE_TAG)
        if not note or note.startswith(run_notes.LATEST):
            note = run_notes.experiment_note(record, links)
            self._client.set_experiment_tag(self._experiment.id, _NOTE_TAG, note)


def _refusal(error: Exception, project: Path) -> InputError:
    log.debug("MLflow cannot start a run", exc_info=error)
    remedy = "Check mlruns/. If it is damaged, move it away: it is made again from the records."
    if mlflow_store.outside_uri():
        remedy = "Check MLFLOW_TRACKING_URI, or unset it."
    refusal = InputError(f"MLflow cannot start a run ({cause_of(error)}). {remedy}")
    return disk_problem(error, [project]) or refusal


def _points(metrics: Mapping[str, float]) -> list[Point]:
    return [(name, value, 0) for name, value in metrics.items()]


def _context_of(record: Record, result: CandidateResult) -> RecordContext:
    """With the model that this candidate served. An endpoint's own has no commit that we know."""
    model, own = record.context.model_of(result.name), result.deployment.model
    if own and result.name not in record.context.own_models:
        model = ModelInfo(id=own.id, revision=own.revision or "not stated", commit="not known")
    return record.context.model_copy(update={"model": model})
