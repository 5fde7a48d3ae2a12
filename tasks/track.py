"""An evaluation's runs in MLflow: opened before it measures, kept up to date, and closed."""

import contextlib
import logging
from collections.abc import Callable, Iterator
from pathlib import Path

from prefect.runtime import flow_run

from chiptrial.execution.steps import Listener
from chiptrial.masking import cause_of, without_login
from chiptrial.spec.evidence.schema import Stop
from chiptrial.spec.portable import without_paths
from chiptrial.spec.record.schema import Record
from chiptrial.spec.stages import Stage, StageRun
from chiptrial.tasks.evaluation import Evaluation
from chiptrial.tasks.stage import retried_stage
from chiptrial.tracking.tracker import Tracker, log_missing_records, open_experiment

log = logging.getLogger(__name__)


@contextlib.contextmanager
def tracked(evaluation: Evaluation) -> Iterator[Tracker]:
    tracker = open_runs(evaluation)
    evaluation.runner.listener = AlsoToMlflow(evaluation.runner.listener, tracker)
    status = "KILLED"  # by Ctrl-C or a signal, neither of which is an Exception
    try:
        yield tracker
        status = "FAILED"  # if MLflow did not take the record
    except Exception:
        status = "FAILED"
        raise
    finally:
        try:
            tracker.give_up(status)
        except Exception:  # the next run closes it
            log.debug("MLflow's run is left open", exc_info=True)


@retried_stage("open MLflow")
def open_runs(evaluation: Evaluation) -> Tracker:
    experiment = open_experiment(evaluation.home, evaluation.context.workload.name)
    with surviving_mlflow(evaluation):
        for record_id in log_missing_records(experiment):
            evaluation.runner.listener.waiting(f"MLflow lacked {record_id}, and has it now")
    return Tracker(
        experiment,
        evaluation.context.workload,
        evaluation.record_context,
        validations=evaluation.validations,
    )


@retried_stage("log to MLflow")
def log_record(tracker: Tracker, record: Record, folder: Path) -> None:
    tracker.log_record(record, folder, without_login(flow_run.ui_url or ""))


@contextlib.contextmanager
def surviving_mlflow(evaluation: Evaluation) -> Iterator[None]:
    """A server that went away during hours of measuring must not cost the record."""
    try:
        yield
    except Exception as error:
        remedy = "The next run in this folder logs it."
        evaluation.runner.listener.warned(f"MLflow lacks a record ({cause_of(error)}). {remedy}")


class AlsoToMlflow(Listener):
    """It writes as a step begins, and so never while one is being timed."""

    def __init__(self, listener: Listener, tracker: Tracker) -> None:
        self._listener, self._tracker, self._is_heard = listener, tracker, True

    def started(self, stage: Stage, candidate: str | None, doing: str) -> None:
        self._listener.started(stage, candidate, doing)
        self._tell(stage, candidate, doing)

    def stopped(self, candidate: str, stop: Stop) -> None:
        self._listener.stopped(candidate, stop)
        self._tell(stop.stage, candidate, f"stopped. {without_paths(stop.reason)}")

    def lined_up(self, seconds_left: Callable[[], float]) -> None:
        self._listener.lined_up(seconds_left)

    def finished(self, run: StageRun) -> None:
        self._listener.finished(run)

    def waiting(self, message: str) -> None:
        self._listener.waiting(message)

    def warned(self, message: str) -> None:
        self._listener.warned(message)

    def agrees(self, question: str) -> bool:
        return self._listener.agrees(question)

    def _tell(self, stage: str, candidate: str | None, doing: str) -> None:
        try:
            if self._is_heard:
                self._tracker.log_progress(stage, candidate, doing)
        except Exception:  # no later step waits for a server that is away
            self._is_heard = False
            log.warning("MLflow is told of no more progress", exc_info=True)
