"""From a real record to a folder, from that alone to a service, and back to the record."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import urllib.request

import kubernetes_validate
import pytest
import yaml

from chiptrial.processes import free_port
from support import cli
from support.deployments import audited, served, serving
from support.models import tiny_classifier
from support.projects import by_name, edit, run_json, write_project
from support.side_envs import bare_python, installed_with

pytestmark = pytest.mark.heavy

STATED = {"target": "onnxruntime", "offers": ["rented"], "max_batch_size": 2}
CANDIDATES = [
    STATED | {"name": "wide", "threads": 2},
    STATED | {"name": "int8", "precision": "int8"},
]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = write_project(tmp_path_factory.mktemp("project"), candidates=CANDIDATES)
    tiny_classifier(folder / "model")

    def as_a_cloud_has_it(prices):
        prices["offers"][0] |= {"instance": "c7i.4xlarge", "rent": {"hourly": 1, "autoscale": True}}

    edit(folder / "prices.yaml", as_a_cloud_has_it)
    return folder


@pytest.fixture(scope="module")
def record(project):
    return run_json(project, "run", "--profile", "smoke")


@pytest.fixture(scope="module")
def folders(project, record, tmp_path_factory):
    outs = {name: tmp_path_factory.mktemp("deployed") / name for name in ("wide", "int8")}
    for name, out in outs.items():
        run_json(project, "deploy", record["path"], "--candidate", name, "--out", out)
    return outs


def test_it_starts_from_its_folder_alone_and_passes_its_audit(project, record, folders, tmp_path):
    """By the Dockerfile's own command, with no chiptrial installed and no package but its pins."""
    pins = [line.partition("==")[0] for line in (folders["wide"] / "requirements.txt").open()]
    files = installed_with(*pins)
    python = bare_python(tmp_path / "env", lambda name: name in files)
    folder = shutil.copytree(folders["wide"], tmp_path / "app")
    last_line = (folder / "Dockerfile").read_text().splitlines()[-1]
    _, *words, _, _ = json.loads(last_line.removeprefix("CMD "))
    with serving(
        tmp_path / "log", "env", "-C", folder, python, *words, "127.0.0.1", "{port}"
    ) as url:
        _, findings = audited(project, record, url, "--candidate", "wide")
    # The host's own speed may halve between two smoke runs: test_audit.py has a known device.
    del findings["capacity"]
    assert {"precision", "threads", "quality", "quality.rows", "latency_ms.p95"} <= findings.keys()
    assert set(findings.values()) == {"same"}


def test_the_wrong_precision_fails_its_audit(project, record, folders):
    with served(folders["int8"]) as url:
        code, findings = audited(project, record, url, "--candidate", "wide")
    assert (code, findings["precision"]) == (3, "differs")


def test_half_the_threads_fail_its_audit(project, record, folders, tmp_path):
    folder = shutil.copytree(folders["wide"], tmp_path / "halved")
    stated = json.loads((folder / "deployment.json").read_text())
    stated["deployment"]["threads"] = 1
    (folder / "deployment.json").write_text(json.dumps(stated))
    with served(folder, "taskset", "-c", min(os.sched_getaffinity(0))) as url:
        code, findings = audited(project, record, url, "--candidate", "wide")
    assert (code, findings["threads"], findings["cores"]) == (3, "differs", "differs")


def test_the_readmes_command_is_the_servers_own(folders, tmp_path):
    folder = shutil.copytree(folders["int8"], tmp_path / "app")
    (line,) = (each for each in (folder / "README.md").open() if "chiptrial.serve.server" in each)
    *words, _ = (sys.executable if word == "python" else word for word in shlex.split(line))
    with serving(tmp_path / "log", "env", "-C", folder, *words, "{port}") as url:
        status = json.load(urllib.request.urlopen(f"{url}/chiptrial/status"))
    assert status["readback"]["precision"] == "int8"


def test_the_manifests_are_valid_and_hold_the_priced_fleet(record, folders):
    objects = list(yaml.safe_load_all((folders["wide"] / "kubernetes.yaml").read_text()))
    for each in objects:
        kubernetes_validate.validate(each, "1.34", strict=True)
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(objects[0] | {"spec": {"replica": 1}}, "1.34", strict=True)
    pods, _, scaler = (each["spec"] for each in objects)
    (cases,) = (each["cases"] for each in record["options"] if each["candidate"] == "wide")
    assert pods["replicas"] == 4 * cases["base"]["nodes"][0]  # of 8 cores, at 2 threads
    assert (scaler["minReplicas"], scaler["maxReplicas"]) == (8, 4 * cases["high"]["nodes"][-1])
    target = scaler["metrics"][0]["pods"]["target"]["averageValue"]
    assert target == f"{int(200 * by_name(record)['wide']['capacity_rps'])}m"
    assert [*pods["template"]["spec"]["nodeSelector"].values()] == ["c7i.4xlarge"]
    assert f"Year 1 takes {pods['replicas']} pods" in (folders["wide"] / "README.md").read_text()


def test_the_folders_texts_name_no_path_of_this_host(project, folders):
    found = subprocess.run(
        ["grep", "-rlIF", "-e", project.parent, "-e", sys.prefix, folders["wide"]],
        capture_output=True,
    )
    assert found.stdout == b""


def test_what_cannot_be_deployed_or_served_is_refused(project, record, folders, tmp_path):
    def refusal(*words, cwd=project):
        done = cli(*words, cwd=cwd)
        assert done.returncode == 2, done.stderr
        return done.stderr

    assert "is not empty" in refusal("deploy", record["path"], "--out", folders["wide"])
    out = ("--out", tmp_path / "out")
    assert "Did you mean wide?" in refusal("deploy", record["path"], *out, "--candidate", "wid")
    assert "does not have built/" in refusal("deploy", record["path"], *out, cwd=tmp_path)
    assert list(tmp_path.iterdir()) == []
    assert "has no deployment.json" in refusal("serve", tmp_path)
    assert "gave no answer" in refusal("audit", record["path"], f"http://127.0.0.1:{free_port()}")
    assert "The URL" in refusal("audit", record["path"], "localhost")
    edited = shutil.copytree(record["path"], tmp_path / "edited")
    (edited / "prices.yaml").write_text("offers: []")
    assert "does not verify" in refusal("deploy", edited, *out)
