"""A team's servers and the Hub, which go away in the middle of a run and are given secrets."""

import hashlib
import json
import os
import signal
import sys

import pytest

import chiptrial
from support.models import tiny_classifier
from support.projects import by_name, redone, run_json, write_project
from support.runs import Run, column, open_runs
from support.team_servers import TeamServers
from support.watching import ROWS, http_server, word_classifier

pytestmark = pytest.mark.long

MARK = "n0t-f0r-sharing"
SECRETS = ["HF_TOKEN", "PREFECT_API_KEY", "CHIPTRIAL_NOTIFY_SECRET", "AWS_SECRET_ACCESS_KEY"]
# As servers do that print their settings and then fail to start.
BLABS = "import os, sys; print(os.environ); sys.exit('bad token ' + os.environ['HF_TOKEN'])"
CANDIDATES = [
    {"name": "ort", "target": "onnxruntime", "offers": ["rented"]},
    {
        "name": "blabs",
        "target": "endpoint",
        "offers": ["rented"],
        "settings": {
            "command": [sys.executable, "-c", BLABS, "{port}", "--api-key", f"typed-{MARK}"],
            "model": "m",
        },
    },
]


@pytest.fixture(scope="module")
def story(tmp_path_factory):
    """One run is killed. In the next, MLflow goes away. The third finds it back."""
    folder = tmp_path_factory.mktemp("away")
    project = write_project(folder / "project", ROWS, candidates=CANDIDATES)
    word_classifier(project / "model")
    with TeamServers(folder) as servers:
        env = os.environ | servers.env | {name: f"{name.lower()}-{MARK}" for name in SECRETS}
        env["MLFLOW_TRACKING_URI"] = servers.mlflow.replace("//", f"//team:{MARK}@")
        with Run(project, env=env) as killed:
            assert killed.until("load").signal(signal.SIGKILL) == -signal.SIGKILL
        stores = folder / "team.db", folder / "prefect/prefect.db"
        assert len(open_runs(*stores)) >= 2
        with Run(project, env=env) as bereft:
            bereft.until("load")
            servers.kill_mlflow()
            assert bereft.end() == 0
        servers.start_mlflow()
        with Run(project, env=env) as last:
            assert last.end() == 0
    return folder, stores, killed, bereft, last


def test_the_record_outlasts_mlflow_and_reaches_it_with_the_next_run(story):
    folder, stores, _, bereft, last = story
    record = json.loads(bereft.stdout)
    assert any(line.startswith("warning MLflow lacks a record") for line in bereft.progress)
    assert chiptrial.verify(record["path"]) == []
    run_id = record["provenance"]["mlflow_run_id"]
    assert column(stores[0], f"SELECT status FROM runs WHERE run_uuid = '{run_id}'") == ["FINISHED"]
    assert list(folder.glob(f"artifacts/*/{run_id}/**/report.html"))
    assert not any(line.startswith(("load ort", "quality ort")) for line in last.progress)


def test_no_run_stays_open_on_the_teams_servers(story):
    assert open_runs(*story[1]) == []


def test_no_secret_is_in_any_file_or_output(story):
    folder, _, *runs = story
    assert "bad token ***" in by_name(json.loads(runs[-1].stdout))["blabs"]["reason"]
    files = [path for path in folder.rglob("*") if path.is_file()]
    found = {path: path.read_bytes() for path in files}
    for path in (folder / "project/workload.yaml", *folder.glob("project/.chiptrial/cache/*/*/*")):
        if path in found:  # the user's own words, and the private cache that starts the server
            found[path] = found[path].replace(f"typed-{MARK}".encode(), b"")
    assert [path for path, content in found.items() if MARK.encode() in content] == []
    assert not any(MARK in line for run in runs for line in run.progress)


def test_the_hub_is_needed_only_until_the_model_is_fetched(tmp_path):
    files = {path.name: path.read_bytes() for path in tiny_classifier(tmp_path / "hub").iterdir()}
    commit, hub = "a" * 40, {"is_up": True, "goes_at": "model.safetensors"}

    def answer(method, path, *_):
        if path.rpartition("/")[2] == hub["goes_at"]:
            hub["is_up"] = False
        if not hub["is_up"]:
            return 503, b""
        if "/tree/" in path:
            tree = [
                {"type": "file", "path": name, "size": len(body), "oid": _oid(body)}
                for name, body in files.items()
            ]
            return 200, json.dumps(tree).encode()
        if "/api/" in path:
            return 200, json.dumps({"id": "team/tiny", "sha": commit}).encode()
        body = files[path.rpartition("/")[2]]
        return 200, body, {"X-Repo-Commit": commit, "ETag": f'"{_oid(body)}"'}

    project = write_project(tmp_path / "project", model={"id": "team/tiny", "max_length": 24})
    with http_server(answer) as url:
        env = os.environ | {"HF_ENDPOINT": url, "HF_HOME": str(tmp_path / "hf")}
        env |= {"HF_HUB_OFFLINE": "0", "HF_HUB_CACHE": str(tmp_path / "hf/hub")}
        with Run(project, "--until=export", env=env) as run:
            assert run.end() == 2
        assert "team/tiny could not be fetched" in json.loads(run.stdout)["errors"][0]
        hub.update(is_up=True, goes_at=None)
        with Run(project, "--until=compile", env=env) as run:
            run.until("compile")
            hub["is_up"] = False
            assert run.end() == 0
        assert redone(run_json(project, "run", "--until=compile", env=env)) == {"record"}
    assert open_runs(project / "mlruns/mlflow.db", project / ".chiptrial/prefect/prefect.db") == []


def _oid(body):
    return hashlib.sha1(body).hexdigest()
