"""The check stage: killed runs are closed, the files are valid, and all inputs are pinned."""

import logging
from pathlib import Path
from typing import Any

from prefect import get_client
from prefect.client.schemas.filters import FlowRunFilter, TaskRunFilter
from prefect.runtime import flow_run
from prefect.states import Crashed

from chiptrial.execution.local import LocalExecutor
from chiptrial.execution.steps import Listener
from chiptrial.project import folder_id
from chiptrial.tasks.evaluation import Evaluation, RunRequest
from chiptrial.tasks.stage import retried_stage

log = logging.getLogger(__name__)

_IS_OPEN = {"state": {"type": {"any_": ["PENDING", "RUNNING"]}}}


@retried_stage("check")
def check(
    request: RunRequest, project: Path, listener: Listener, executor: LocalExecutor | None = None
) -> Evaluation:
    _close_killed_here(request.run_cause.home or project)
    evaluation = Evaluation(request, project, listener, executor)
    for warning in evaluation.warnings:
        log.info("warning: %s", warning)
        listener.warned(warning)
    evaluation.pin()
    return evaluation


def close_all_killed(checks_too: bool = False) -> None:
    """On the embedded server, while the folder is ours alone.

    A deployment's check is spared unless asked for: it may be waiting for its turn.
    """
    with get_client(sync_client=True) as client:
        for run in client.read_flow_runs(flow_run_filter=FlowRunFilter.model_validate(_IS_OPEN)):
            if checks_too or run.deployment_id is None:
                _close(client, run.id)


def _close_killed_here(project: Path) -> None:
    """On any server: mark this flow run as the folder's, and close those marked before it."""
    tag = f"chiptrial-folder-{folder_id(project)}"
    marked = FlowRunFilter.model_validate(_IS_OPEN | {"tags": {"all_": [tag]}})
    with get_client(sync_client=True) as client:
        for run in client.read_flow_runs(flow_run_filter=marked):
            _close(client, run.id)
        client.update_flow_run(flow_run.id, tags=[*flow_run.tags, tag])


def _close(client: Any, flow_run_id: object) -> None:
    its_own = FlowRunFilter.model_validate({"id": {"any_": [flow_run_id]}})
    still_open = TaskRunFilter.model_validate(_IS_OPEN)
    for task_run in client.read_task_runs(flow_run_filter=its_own, task_run_filter=still_open):
        client.set_task_run_state(task_run.id, Crashed(message="It was killed."), force=True)
    client.set_flow_run_state(flow_run_id, Crashed(message="It was killed."), force=True)
