"""Audits in which only the server's behaviour can tell, and a language model's."""

import json

import pytest

from support.deployments import audited, served
from support.language_models import chat_project
from support.projects import run_json
from support.races import known_devices

pytestmark = pytest.mark.long


def test_a_device_of_half_the_speed_fails_and_the_measured_one_passes(tmp_path, monkeypatch):
    project = known_devices(tmp_path / "project", {"known": 20}, sizing={"max_utilization": 0.8})
    out = tmp_path / "out"
    monkeypatch.setenv("PYTHONPATH", str(project / "plugins"))
    record = run_json(project, "run", "--profile", "quick")
    run_json(project, "deploy", record["path"], "--out", out)
    with served(out) as url:
        _, findings = audited(project, record, url)
    assert (findings["capacity"], findings["latency_ms.p95"]) == ("same", "same")
    stated = json.loads((out / "deployment.json").read_text())
    stated["deployment"]["settings"]["row_ms"] = 40
    (out / "deployment.json").write_text(json.dumps(stated))
    with served(out) as url:
        code, findings = audited(project, record, url)
    assert (code, findings["capacity"], findings["latency_ms.p95"]) == (3, "differs", "differs")


def test_a_language_model_is_deployed_without_its_prompts_and_audited(tmp_path, llama):
    project, out = chat_project(tmp_path / "project", llama, {"target": "torch"}), tmp_path / "out"
    record = run_json(project, "run", "--profile", "smoke")
    run_json(project, "deploy", record["path"], "--out", out)
    assert json.loads((out / "prepared/prompting.json").read_text())["texts"] == []
    with served(out, ready_path="/health") as url:
        _, findings = audited(project, record, url)
    del findings["capacity"]  # this host's own speed varies too much for two smoke runs
    assert (set(findings.values()), "precision" in findings) == ({"same"}, True)
