"""Runs or reproduces an evaluation in this process, with no server to start by hand."""

import contextlib
import logging
import shutil
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from chiptrial.errors import InputError, did_you_mean
from chiptrial.execution.overlapping import OverlappingExecutor, WaitsOnly
from chiptrial.execution.steps import Listener, StepRunner
from chiptrial.flows.server import is_embedded, prefect_server
from chiptrial.preflight import Inputs, read_inputs
from chiptrial.project import project_lock, state_folder
from chiptrial.spec.base import digest
from chiptrial.spec.profiles import PROFILES
from chiptrial.spec.record.schema import RunCause
from chiptrial.spec.stages import is_reached
from chiptrial.tasks.evaluation import Renting, RunRequest
from chiptrial.tracking import bundles
from chiptrial.tracking.records import StoredRecord
from chiptrial.trial.context import open_context
from chiptrial.trial.head_start import begin_download
from chiptrial.watch.checks import chosen_before
from chiptrial.watch.drift import Drift, drift_between
from chiptrial.watch.pinning import origin_of, write_pinned

if TYPE_CHECKING:
    from chiptrial.tasks.record import RunOutcome

log = logging.getLogger(__name__)

_RECORDING_TIMEOUT_S = 20


def run_here(request: RunRequest, listener: Listener) -> "RunOutcome":
    inputs = read_inputs(request.workload, request.only)  # bad input is refused before any work
    with (
        this_project_lock(listener),
        OverlappingExecutor(Path.cwd()) as here,
        orchestrated(listener, lambda: _head_start(request, inputs, here, listener)) as outcomes,
    ):
        from chiptrial.flows import evaluate as flow

        token = flow.executor.set(here)
        try:
            outcomes.append(call_evaluate(request))
        finally:
            flow.executor.reset(token)
    return outcomes[0]


def _head_start(
    request: RunRequest, inputs: Inputs, executor: OverlappingExecutor, listener: Listener
) -> None:
    """A folder's first run fetches its model while Prefect starts. The flow reports any error."""
    workload = inputs.spec.workload
    names = request.only or [candidate.name for candidate in workload.candidates]
    here = (each.name for each in workload.candidates if each.name in names and not each.ssh_host)
    ours = [name for name in here if not bundles.kept(Path.cwd(), workload.name, name)]
    is_first = not any(entry.startswith("prepared/") for entry in executor.cache.entries())
    if (
        ours
        and is_first
        and not (request.ray or request.rent)
        and is_reached("export", request.until)
    ):
        with contextlib.suppress(InputError):
            context = open_context(inputs.spec, inputs.data, PROFILES[request.profile])
            runner = StepRunner(executor, WaitsOnly(listener))
            begin_download(inputs.kind.trial, context, runner, ours)


def call_evaluate(request: RunRequest) -> "RunOutcome":
    """Prefect must have its server by now. Each field of the request is a parameter of the flow."""
    from chiptrial.flows.evaluate import evaluate

    flow: Callable[..., RunOutcome] = evaluate
    return flow(**dict(request, workload=str(request.workload)))


def this_project_lock(listener: Listener) -> contextlib.AbstractContextManager[None]:
    return project_lock(Path.cwd(), lambda: listener.waiting("another run is using this folder"))


@contextlib.contextmanager
def orchestrated(
    listener: Listener, meanwhile: Callable[[], None] = lambda: None
) -> Iterator[list["RunOutcome"]]:
    """Flows may be imported and called within this. Add each run's outcome to the list."""
    is_ours, outcomes = is_embedded(), list["RunOutcome"]()
    with prefect_server(Path.cwd()) as wait_for_server:
        listener.waiting("Prefect and MLflow are starting")
        meanwhile()
        from chiptrial.flows import evaluate as flow
        from chiptrial.tasks.check import close_all_killed

        wait_for_server()
        if is_ours:
            close_all_killed()
        flow.listener.set(listener)
        try:
            yield outcomes
        finally:
            _send_pending_events()
        for outcome in outcomes if is_ours else []:
            _wait_until_recorded(outcome.record.provenance.prefect_flow_run_id)


def _send_pending_events() -> None:
    """Left to the interpreter's exit, they would find the server gone."""
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    for worker in (EventsWorker, APILogWorker):
        try:
            worker.drain_all(timeout=_RECORDING_TIMEOUT_S)
        except TimeoutError:
            log.warning("Prefect's %s did not send all that it held", worker.__name__)


def _wait_until_recorded(flow_run_id: str | None) -> None:
    """The server writes task runs some time after it hears of them, and we are about to end it."""
    from prefect import get_client
    from prefect.client.schemas.filters import FlowRunFilter

    ours = FlowRunFilter.model_validate({"id": {"any_": [uuid.UUID(flow_run_id)]}})
    deadline_s = time.monotonic() + _RECORDING_TIMEOUT_S
    with get_client(sync_client=True) as client:
        while time.monotonic() < deadline_s:
            runs = client.read_task_runs(flow_run_filter=ours)
            is_final = [run.state is not None and run.state.is_final() for run in runs]
            if all(is_final) and any(run.name == "record" for run in runs):
                return
            time.sleep(0.2)
    log.warning("Prefect has not recorded every task of the flow run %s", flow_run_id)


def reproduce_here(
    stored: StoredRecord,
    origin: Path | None,
    model: str | None,
    only: list[str],
    ray: str | None,
    listener: Listener,
    rent: Renting | None = None,
) -> tuple[Drift, Path]:
    """Measures again in a project of its own, so that nothing is reused.

    Gives the drift and the new record's folder. One that is interrupted goes on where it stopped.
    """
    old, project = stored.record, Path.cwd()
    names = [each.name for each in old.candidates]
    if unknown := next((name for name in only if name not in names), None):
        hint = did_you_mean(unknown, names)
        raise InputError(f"--only {unknown}: the record has no such candidate. {hint}")
    only = list(dict.fromkeys(only)) or chosen_before(stored, stored.workload)
    aside = state_folder(project) / "reproducing" / digest(old.id)[:12]
    with this_project_lock(listener):
        origin = origin or origin_of(stored, project)
        pinned = write_pinned(stored, origin, model, project, aside / "inputs")
        read_inputs(pinned)
        request = RunRequest(
            workload=pinned,
            profile=old.context.profile,
            only=only,
            until=old.context.until,
            run_cause=RunCause(reproduces=old.id, home=project),
            ray=ray,
            race=old.context.was_raced,
            rent=rent,
        )
        with orchestrated(listener) as outcomes, contextlib.chdir(aside):
            outcomes.append(outcome := call_evaluate(request))
        folder = project / outcome.record.path
        folder.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(outcome.path, folder)
        shutil.rmtree(aside)
    return drift_between(old, outcome.record, only or names), folder
