"""`chiptrial ui`: MLflow's pages for this project."""

import contextlib
import signal
import sys
import webbrowser
from pathlib import Path
from typing import Annotated

import typer

from chiptrial.cli.common import command
from chiptrial.errors import InputError

_USUAL_PORT = 5000
_START_TIMEOUT_S = 180


@command
def ui(
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="Default: 5000, or any if that is taken.")
    ] = None,
    browser: Annotated[bool, typer.Option(help="Open a browser, from a terminal.")] = True,
    prefect: Annotated[
        bool, typer.Option("--prefect", help="Also serve Prefect's pages, which runs link to.")
    ] = False,
) -> None:
    """Open MLflow on this project's runs. It listens on this machine only."""
    with contextlib.suppress(KeyboardInterrupt), contextlib.ExitStack() as stack:
        is_serving = prefect and _serve_prefect(stack)
        _serve_mlflow(port, browser)
        if is_serving:  # beside a team's MLflow
            print("Press Ctrl-C to stop it.", flush=True)
            signal.pause()


def _serve_prefect(stack: contextlib.ExitStack) -> bool:
    from chiptrial.flows import server

    if not server.is_embedded():
        return False
    if not server.has_flow_runs(Path()):
        raise InputError("This folder has no flow runs. Leave out --prefect, or `chiptrial run`.")
    if server.is_taken(port := server.USUAL_PORT):
        raise InputError(
            f"--prefect needs port {port}, which is taken. If by `chiptrial watch`, that "
            "serves the same pages: leave the flag out."
        )
    stack.enter_context(server.prefect_server(Path.cwd(), port))()
    print(f"Prefect is at http://127.0.0.1:{port}", flush=True)
    return True


def _serve_mlflow(port: int | None, browser: bool) -> None:
    from importlib.metadata import entry_points

    from chiptrial.flows.server import is_taken
    from chiptrial.masking import without_login
    from chiptrial.processes import Child, free_port, module_command
    from chiptrial.project import state_folder
    from chiptrial.tracking import mlflow_app, mlflow_store

    project, outside = Path.cwd(), mlflow_store.outside_uri()
    if outside and outside.startswith(("http", "databricks")):
        _announce(without_login(outside), browser)
        return
    if not outside:
        _log_missing_records(project)
    if not outside and not mlflow_store.database(project).exists():
        raise InputError("This folder has no runs. Go to a project, or start with `chiptrial run`.")
    if port and is_taken(port):
        raise InputError(f"--port {port} is taken. Choose another.")
    port = port or (free_port() if is_taken(_USUAL_PORT) else _USUAL_PORT)
    server = module_command("mlflow", "server", "--host", "127.0.0.1", "--port", port)
    if entry_points(group=mlflow_app.GROUP, name=mlflow_app.NAME):  # not in a bare checkout
        server += ["--app-name", mlflow_app.NAME]
    env = {
        "MLFLOW_BACKEND_STORE_URI": outside or mlflow_store.embedded_uri(project),
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",  # it would start several more processes
    }
    log = state_folder(project) / "mlflow-ui.log"
    log.unlink(missing_ok=True)
    with Child([*server, "--workers=1"], log, env) as child:
        if child.wait_for_url(f"http://127.0.0.1:{port}/health", _START_TIMEOUT_S):
            _announce(f"http://127.0.0.1:{port}", browser)
            print("Press Ctrl-C to stop it.", flush=True)
            child.wait(None)
        child.kill()
        raise InputError(f"MLflow {child.last_words()}. See {log}.")


def _log_missing_records(project: Path) -> None:
    """A clone has the records and no mlruns/."""
    from chiptrial.tracking.records import DECISIONS_FOLDER, record_folders
    from chiptrial.tracking.tracker import catch_up

    for home in filter(record_folders, project.glob(f"{DECISIONS_FOLDER}/*/")):
        for record_id in catch_up(project, home.name):
            print(f"Logged {home.name}/{record_id}, which MLflow lacked.", file=sys.stderr)


def _announce(url: str, browser: bool) -> None:
    print(f"MLflow is at {url}", flush=True)
    if browser and sys.stdout.isatty() and url.startswith("http"):
        webbrowser.open(url)
