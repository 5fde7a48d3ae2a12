"""Runs a watch from this process: one check of each workload, or deployments until stopped."""

import asyncio
import contextlib
import datetime
import os
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from chiptrial.errors import InputError
from chiptrial.execution.steps import Listener
from chiptrial.flows.local import orchestrated, this_project_lock
from chiptrial.flows.server import USUAL_PORT, is_embedded, is_taken, prefect_server
from chiptrial.masking import without_login
from chiptrial.processes import Child, free_port, locked, module_command
from chiptrial.project import state_folder
from chiptrial.spec.base import Spec
from chiptrial.spec.profiles import ProfileName
from chiptrial.watch import events
from chiptrial.watch.checks import Finding, check_workload
from chiptrial.watch.sources import LocalFiles
from chiptrial.watch.webhooks import Receiver, listening

if TYPE_CHECKING:
    from chiptrial.tasks.record import RunOutcome

_TICK_S = 1
_POLL_S = 3
_PAUSING_S = 60  # for the schedules, when we are stopped
# Prefect's log takes a run's progress, and the terminal only what a check prints.
_LOGGING = {"PREFECT_LOGGING_LEVEL": "INFO", "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL"}


class WatchService(Spec):
    workloads: dict[str, Path]  # by name
    profile: ProfileName | None
    first_profile: ProfileName
    first_race: bool = False
    ray: str | None
    every_s: float
    cron: str | None
    settle_s: float


def check_once(
    workloads: Sequence[Path],
    profile: ProfileName | None,
    first_profile: ProfileName,
    ray: str | None,
    listener: Listener,
    first_race: bool = False,
) -> list[tuple[Finding, "RunOutcome | None"]]:
    """Prefect is started only if there is something to run."""
    with this_project_lock(listener):
        findings = [
            check_workload(path, Path.cwd(), profile, first_profile, first_race)
            for path in workloads
        ]
        refuse_duplicate_names([(each.name, each.path) for each in findings])
        for finding in findings:
            finding.announce_missed(Path.cwd(), events.has_prefect())
        due = [each for each in findings if each.changes]
        outcomes = _decide_all(due, ray, listener) if due else {}
        findings[-1].deliver_notices(Path.cwd())
    return [(each, outcomes.get(each.name)) for each in findings]


def refuse_duplicate_names(workloads: Sequence[tuple[str, Path]]) -> None:
    """They would share their records, and each would seem to be a change to the other."""
    seen: dict[str, Path] = {}
    for name, path in workloads:
        if seen.setdefault(name, path) != path:
            raise InputError(f"{seen[name]} and {path} are both named {name}. Rename one.")


def _decide_all(due: list[Finding], ray: str | None, listener: Listener) -> dict[str, "RunOutcome"]:
    outcomes = {}
    with due[0].noting_errors(), orchestrated(listener) as finished:
        from chiptrial.flows.watch import decide_again

        for finding in due:
            with finding.noting_errors():
                outcomes[finding.name] = decide_again(finding, ray)
                finished.append(outcomes[finding.name])
    return outcomes


def keep_watching(
    service: WatchService,
    webhooks: tuple[str, int] | None,
    serves: bool,
    listener: Listener,
    say: Callable[[str], None],
) -> None:
    """Returns only by an exception, such as Ctrl-C's."""
    files = LocalFiles(service.workloads)
    receiver = Receiver(files.models, _request_check) if webhooks else None
    state = state_folder(Path.cwd())
    with contextlib.ExitStack() as stack:
        stack.enter_context(locked(state / "watch.lock", _refuse_a_second_watch))
        say(f"Prefect is at {_start_prefect(stack, listener)}")
        _check_cron(service.cron)
        if receiver and webhooks:
            port = stack.enter_context(listening(receiver, *webhooks))
            urls = (f"http://{webhooks[0]}:{port}{path}" for path in receiver.paths)
            say(f"Webhooks are taken at {' and '.join(urls)}")
        while not serves:
            time.sleep(_TICK_S)
        (output := state / "watch.log").write_text("")
        command = module_command(__name__, service.model_dump_json())
        runner = Child(command, output, _LOGGING)
        stack.callback(runner.kill, _PAUSING_S)
        _follow(runner, stack.enter_context(output.open(errors="replace")), files, say)
        raise InputError(f"Prefect's runner {runner.last_words()}. See {output}.")


def _start_prefect(stack: contextlib.ExitStack, listener: Listener) -> str:
    is_ours = is_embedded()
    with this_project_lock(listener):  # two servers that set up one database at once collide
        port = free_port() if is_ours and is_taken(USUAL_PORT) else USUAL_PORT
        stack.enter_context(prefect_server(Path.cwd(), port))()
        if is_ours:
            from chiptrial.tasks.check import close_all_killed

            close_all_killed(checks_too=True)
    return without_login(os.environ["PREFECT_API_URL"])


def _check_cron(text: str | None) -> None:
    from prefect.client.schemas.schedules import CronSchedule

    try:
        if text:
            CronSchedule(cron=text)
    except ValueError:
        raise InputError(f"--cron cannot be {text}. Give five fields, as in '0 6 * * *'.") from None


def _follow(runner: Child, output: TextIO, files: LocalFiles, say: Callable[[str], None]) -> None:
    while runner.wait(_TICK_S) is None:
        for line in output.readlines():
            say(line.rstrip())
        for name in files.touched():
            try:
                _request_check(name, "file")
            except InputError as error:  # the next scheduled check finds the edit
                say(f"{name}: Error: {error}")


def _request_check(name: str, cause: str) -> None:
    events.emit(events.SOURCE_CHANGED, name, {"cause": cause})


def _refuse_a_second_watch() -> None:
    raise InputError("Another `chiptrial watch` is serving this folder. Stop it, or use --once.")


async def _serve(service: WatchService) -> None:
    """A deployment for each workload. It has a process of its own, which its runs die with."""
    from prefect import get_client
    from prefect.deployments.runner import RunnerDeployment
    from prefect.events import DeploymentEventTrigger
    from prefect.runner import Runner
    from prefect.types.entrypoint import EntrypointType

    from chiptrial.flows.watch import watch

    # One run at a time: they would only wait for the project's folder.
    runner = Runner("chiptrial", query_seconds=_POLL_S, prefetch_seconds=0, limit=1)
    settle = datetime.timedelta(seconds=service.settle_s)
    shared = service.model_dump(include={"profile", "first_profile", "first_race", "ray"})
    for name, path in service.workloads.items():
        # It fires at the first event, ignores the rest of the burst, and runs once that is over.
        trigger = DeploymentEventTrigger(
            name=f"chiptrial {name}",
            expect={events.SOURCE_CHANGED},
            match={"prefect.resource.id": events.resource_id(name)},
            within=settle,
            schedule_after=settle,
        )
        deployment = RunnerDeployment.from_flow(
            watch,
            name=name,
            interval=None if service.cron else service.every_s,
            cron=service.cron,
            triggers=[trigger],
            parameters=shared | {"workload": str(path)},
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
        deployment_id = await runner.aadd_deployment(deployment)
        async with get_client() as client:  # for whatever changed while nobody watched
            await client.create_flow_run_from_deployment(deployment_id)
        print(f"{name}: Serving the deployment watch/{deployment.name}.", flush=True)
    await runner.start()


if __name__ == "__main__":
    asyncio.run(_serve(WatchService.model_validate_json(sys.argv[1])))
