"""Evidence measured on a bare host, with a settings search, and decided on a team's servers."""

import json
import os
import shutil
import subprocess
import urllib.request

import pytest

from chiptrial.processes import free_port
from support import cli
from support.models import tiny_classifier
from support.projects import by_name, edit, run_json, write_project
from support.side_envs import bare_python
from support.team_servers import TeamServers

pytestmark = pytest.mark.long

ABSENT = ("prefect", "mlflow", "dvc", "great_expectations", "pandas", "ray")
OFFERS = ["rented"]
CANDIDATES = [
    {"name": "far", "target": "onnxruntime", "precision": "int8", "offers": OFFERS},
    {"name": "near", "target": "torch", "python": "absent/python", "offers": OFFERS},
]


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    host = tmp_path_factory.mktemp("host")
    search = {"max_batch_size": [1, 8, 16], "trials": 2}
    tiny_classifier(write_project(host, candidates=CANDIDATES, search=search) / "model")
    python = bare_python(
        tmp_path_factory.mktemp("bare"), lambda n: not n.lower().startswith(ABSENT)
    )
    lacks = f"import importlib.util as u; assert not any(map(u.find_spec, {ABSENT}))"
    subprocess.run([python, "-P", "-c", lacks], check=True)
    flags = ["--only", "far", "--profile", "smoke", "--out", "far.zip"]
    command = [python, "-P", "-m", "chiptrial", "measure", "workload.yaml", *flags]
    subprocess.run(command, cwd=host, check=True)
    return host / "far.zip"


@pytest.fixture
def home(bundle, tmp_path):
    skipped = shutil.ignore_patterns(".chiptrial", "*.zip")
    return shutil.copytree(bundle.parent, tmp_path / "home", ignore=skipped)


@pytest.fixture
def team_servers(tmp_path):
    with TeamServers(tmp_path) as servers:
        yield os.environ | servers.env


def fetch(url):
    with urllib.request.urlopen(url, timeout=60) as reply:
        return json.load(reply)


def test_imported_evidence_decides_on_a_teams_own_servers(bundle, home, team_servers, tmp_path):
    edit(home / "workload.yaml", lambda w: w["gates"]["quality"].update(min_of_reference=0.5))
    (imported,) = run_json(home, "import", bundle, "--workload", "workload.yaml")["results"]
    record = run_json(home, "run", "--profile", "smoke", env=team_servers)
    far = by_name(record)["far"]
    assert "far" not in {stage["candidate"] for stage in record["stages"]}
    assert len(record["context"]["gates_history"]) == 2
    assert record["winner"]["candidate"] == "far"
    assert far["capacity_rps"] == imported["throughput_rps"]
    assert "absent/python is not on this host" in by_name(record)["near"]["reason"]
    assert len(far["tuning"]) == 2
    best = max(far["tuning"], key=lambda trial: trial["rps_per_unit"] or 0)
    assert far["deployment"]["max_batch_size"] == best["settings"]["max_batch_size"]
    assert cli("verify", record["path"]).returncode == 0

    flow_run = record["provenance"]["prefect_flow_run_id"]
    assert (
        fetch(f"{team_servers['PREFECT_API_URL']}/flow_runs/{flow_run}")["state_type"]
        == "COMPLETED"
    )
    assert list(
        tmp_path.glob(f"artifacts/*/{record['provenance']['mlflow_run_id']}/**/report.html")
    )
    assert not (home / "mlruns").exists()
    assert not (home / ".chiptrial/prefect").exists()


@pytest.mark.parametrize("variable", ["PREFECT_API_URL", "MLFLOW_TRACKING_URI"])
def test_a_server_that_is_down_is_bad_input(home, variable, tmp_path):
    env = {variable: f"http://127.0.0.1:{free_port()}", "PREFECT_HOME": str(tmp_path / "client")}
    assert variable in run_json(home, "run", exit_code=2, env=os.environ | env)["errors"][0]
