"""A team's own Prefect and MLflow servers, on loopback."""

import contextlib
import glob
import os
import shutil
import subprocess
import tempfile

import httpx
import pytest

from chiptrial.processes import Child, free_port, module_command

PATIENCE_S = 900


def post(url, body):
    return httpx.post(url, json=body, timeout=120, trust_env=False).raise_for_status().json()


@contextlib.contextmanager
def postgresql():
    """Yields the URI of an empty database. It refuses to run as root, so root's is nobody's."""
    path = os.pathsep.join([os.environ["PATH"], *glob.glob("/usr/lib/postgresql/*/bin")])  # noqa: PTH207
    if not (program := shutil.which("pg_ctl", path=path)):
        pytest.skip("needs PostgreSQL's pg_ctl")
    user, port = "nobody" if os.geteuid() == 0 else None, free_port()
    with tempfile.TemporaryDirectory() as folder:  # pytest's own are closed to other users

        def pg_ctl(*words):
            subprocess.run([program, "-s", "-D", "data", *words], cwd=folder, user=user, check=True)

        if user:
            shutil.chown(folder, user)
        pg_ctl("init", "-o", "--username=team --auth=trust --encoding=UTF8 --no-locale --no-sync")
        pg_ctl("start", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k ''")
        try:
            yield f"postgresql+psycopg2://team@127.0.0.1:{port}/postgres"
        finally:
            pg_ctl("stop", "-m", "immediate")


def start_mlflow(folder, port, env=None, store=None):
    command = module_command(
        "mlflow", "server", "--port", port, "--workers=1",
        "--backend-store-uri", store or f"sqlite:///{folder}/team.db",
        f"--artifacts-destination={folder}/artifacts",
    )  # fmt: skip
    env = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", **(env or {})}
    return Child(command, folder / "mlflow.log", env)


def start_prefect(folder, port):
    app = "prefect.server.api.server:create_app"
    env = {"PREFECT_HOME": str(folder / "prefect"), "PREFECT_UI_ENABLED": "0"}
    command = module_command("uvicorn", "--factory", app, "--port", port)
    return Child(command, folder / "prefect.log", env)


class TeamServers(contextlib.ExitStack):
    def __init__(self, folder, mlflow_env=None):
        super().__init__()
        self._folder, self._mlflow_env, self._mlflow_port = folder, mlflow_env, free_port()
        self._prefect_port = free_port()
        self.prefect = f"http://127.0.0.1:{self._prefect_port}/api"
        self.mlflow = f"http://127.0.0.1:{self._mlflow_port}"
        self.env = {
            "PREFECT_API_URL": self.prefect,
            "PREFECT_HOME": str(folder / "client"),
            "MLFLOW_TRACKING_URI": self.mlflow,
        }

    def __enter__(self):
        prefect = self.enter_context(start_prefect(self._folder, self._prefect_port))
        self.start_mlflow()
        assert prefect.wait_for_url(f"{self.prefect}/health", PATIENCE_S), prefect.last_words()
        return self

    def start_mlflow(self):
        server = self.enter_context(start_mlflow(self._folder, self._mlflow_port, self._mlflow_env))
        self.kill_mlflow = server.kill
        assert server.wait_for_url(f"{self.mlflow}/health", PATIENCE_S), server.last_words()
