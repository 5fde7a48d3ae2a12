"""One true run, through real servers, Prefect, MLflow and DVC, and what a user does next."""

import contextlib
import hashlib
import json
import os
import re
import shutil
import sqlite3
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest
import yaml

import chiptrial
from chiptrial.spec.evidence.tables import Requests
from support import ROOT, cli
from support.models import tiny_classifier
from support.projects import by_name, edit, redone, run_json, write_project

pytestmark = pytest.mark.slow

CANDIDATES = [
    {"name": "ort", "target": "onnxruntime", "offers": ["rented", "owned", "cheap"]},
    {"name": "unknown", "target": "abacus", "offers": ["rented"]},
    {"name": "too-coarse", "target": "onnxruntime", "precision": "int4", "offers": ["rented"]},
]


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    project = tmp_path_factory.mktemp("first") / "a project"
    assert cli("init", project).returncode == 0
    shutil.rmtree(project / "data")
    write_project(project, candidates=CANDIDATES)
    (project / "params.yaml").write_text("workload: workload.yaml\nprofile: smoke\n")
    tiny_classifier(project / "model")
    done = cli("run", "--json", cwd=project)
    assert done.returncode == 0, done.stderr + done.stdout
    return project, json.loads(done.stdout), done.stderr


@pytest.fixture
def moved(first, tmp_path):
    return Path(shutil.copytree(first[0], tmp_path / "moved", symlinks=True))


@pytest.fixture
def copy(first, tmp_path):
    return Path(shutil.copytree(first[1]["path"], tmp_path / "copy"))


def mlflow_runs(project):
    from mlflow import MlflowClient

    client = MlflowClient(f"sqlite:///{project}/mlruns/mlflow.db")
    return client, client.search_runs([client.get_experiment_by_name("tiny").experiment_id])


def test_the_cheapest_allowed_option_wins(first):
    _, record, _ = first
    assert record["status"] == "provisional"
    assert record["winner"] == {"candidate": "ort", "offer": "rented"}
    cheap = next(option for option in record["options"] if option["offer"] == "cheap")
    assert [gate["name"] for gate in cheap["gates"] if gate["verdict"] == "fail"] == ["regions"]
    cases = record["options"][0]["cases"]
    assert cases["low"]["total"] <= cases["base"]["total"] <= cases["high"]["total"]


def test_the_candidate_is_scored_and_has_its_three_runs(first):
    ort = by_name(first[1])["ort"]
    assert ort["evidence"] == "measured"
    assert ort["quality"]["value"] == ort["quality"]["reference"] > 0.8
    assert ort["runs"]["peak"]["rate_rps"] == pytest.approx(0.2 * ort["capacity_rps"])
    assert ort["runs"]["normal"]["rate_rps"] < ort["runs"]["peak"]["rate_rps"]
    assert ort["runs"]["failure"]["recovery_s"] > 0
    about = Path(first[1]["path"], "evidence/candidates/ort/evidence.json").read_text()
    (episode,) = (run["episode"] for run in json.loads(about)["runs"] if run["episode"])
    assert (episode["kind"], [each["was_hit"] for each in episode["victims"]]) == ("kill", [True])


def test_candidates_that_cannot_run_have_their_reasons(first):
    found = by_name(first[1])
    assert found["unknown"]["verdict"] == "not_measured"
    assert "abacus" in found["unknown"]["reason"]
    assert found["too-coarse"]["verdict"] == "fail"
    assert "int4" in found["too-coarse"]["reason"]


def test_progress_is_ours_alone(first):
    lines = first[2].splitlines()
    assert any(line.startswith("load     ort: ") and "left)" in line for line in lines)
    stages = {stage["name"] for stage in first[1]["stages"]} | {"waiting", "warning"}
    assert [line for line in lines if line.split()[0] not in stages] == []


def test_the_record_holds_no_path_of_this_machine(first):
    project, record, _ = first
    for path in Path(record["path"]).rglob("*.*"):
        for private in (project.parent, sys.prefix):
            assert str(private).encode() not in path.read_bytes(), path


def test_dvc_holds_the_dataset(first):
    project, record, _ = first
    data, dataset = (project / "data/reviews.csv").read_bytes(), record["context"]["dataset"]
    md5 = hashlib.md5(data).hexdigest()
    assert (dataset["dvc_md5"], dataset["sha256"]) == (md5, hashlib.sha256(data).hexdigest())
    assert md5 in (project / dataset["dvc_file"]).read_text()
    assert (project / ".dvc/cache/files/md5" / md5[:2] / md5[2:]).read_bytes() == data


def test_mlflow_has_a_parent_with_the_record_and_a_child_for_each_candidate(first):
    project, record, _ = first
    client, runs = mlflow_runs(project)
    parent = record["provenance"]["mlflow_run_id"]
    children = {r.info.run_name: r for r in runs if r.data.tags.get("mlflow.parentRunId") == parent}
    assert set(children) == set(by_name(record))
    assert {run.info.status for run in runs} == {"FINISHED"}
    ort = children["ort"].data
    assert ort.metrics["capacity_rps"] == by_name(record)["ort"]["capacity_rps"]
    assert ort.params["dataset.sha256"] == record["context"]["dataset"]["sha256"]
    assert {"host.cpu", "versions.onnxruntime", "precision", "gates_sha256"} <= set(ort.params)
    assert "capacity_rps" not in children["unknown"].data.metrics
    assert "record/report.html" in [each.path for each in client.list_artifacts(parent, "record")]


def test_prefect_recorded_every_task(first):
    with contextlib.closing(sqlite3.connect(first[0] / ".chiptrial/prefect/prefect.db")) as store:
        tasks = dict(store.execute("SELECT name, state_type FROM task_run"))
        assert list(store.execute("SELECT state_type FROM flow_run")) == [("COMPLETED",)]
    assert {"check", "compile ort", "failure ort", "cost", "record"} <= set(tasks)
    assert set(tasks.values()) == {"COMPLETED"}


def test_a_price_edit_redoes_only_cost_and_decision(first, moved):
    edit(moved / "prices.yaml", lambda prices: prices["offers"][2]["own"].update(purchase=900))
    assert redone(run_json(moved, "run", "--plan")) == {"cost", "decide", "record"}
    shutil.rmtree(moved / ".chiptrial/logs")  # each worker that loads a model leaves a log
    second = run_json(moved, "run")
    assert redone(second) == {"cost", "decide", "record"}
    assert [log.name for log in (moved / ".chiptrial/logs").iterdir()] == ["run.log"]  # no worker
    assert second["winner"] == {"candidate": "ort", "offer": "owned"}
    assert second["candidates"] == first[1]["candidates"]
    assert "purchase" in cli("diff", first[1]["path"], second["path"]).stdout


@pytest.mark.parametrize(
    ("file", "old", "new", "expected", "reused"),
    [
        ("data/reviews.csv", ",negative", ",positive", {"quality"}, {"export", "compile", "load"}),
        ("model/config.json", "{", "{ ", {"export", "compile", "quality", "load"}, {"check"}),
        ("workload.yaml", "3000", "2000", {"tune", "load", "failure"}, {"export", "compile"}),
    ],
)
def test_the_plan_follows_content_and_not_paths(moved, file, old, new, expected, reused):
    (moved / file).write_text((moved / file).read_text().replace(old, new, 1))
    stages = redone(run_json(moved, "run", "--plan"))
    assert expected <= stages
    assert not reused & stages


def test_dvc_repro_with_an_impossible_gate_gives_no_winner(moved):
    edit(moved / "workload.yaml", lambda w: w["gates"]["quality"].update(min_of_reference=1.5))
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}

    def dvc(*args):
        return subprocess.check_output(["dvc", *args], cwd=moved, env=env, text=True)

    assert "No winner" in dvc("repro")
    assert "no_winner" in dvc("metrics", "show")
    record = run_json(moved, "run", exit_code=3)
    assert (record["status"], record["winner"]) == ("no_winner", None)
    history = record["context"]["gates_history"]
    assert [each["gates"]["quality"]["min_of_reference"] for each in history] == [0.9, 1.5]


def test_ui_serves_the_record_after_the_project_moved(first, moved):
    run_id = first[1]["provenance"]["mlflow_run_id"]
    next(moved.glob(f"mlruns/**/{run_id}/**/decision.md")).write_text("the moved copy")
    command = [sys.executable, "-m", "chiptrial", "ui"]
    with subprocess.Popen(command, cwd=moved, stdout=subprocess.PIPE, text=True) as ui:
        try:
            url = ui.stdout.readline().split()[-1]
            query = f"get-artifact?run_id={run_id}&path=record/decision.md"
            with urllib.request.urlopen(f"{url}/{query}", timeout=120) as reply:
                assert reply.read() == b"the moved copy"
        finally:
            ui.terminate()


@pytest.mark.long
def test_the_manuals_python_runs_as_a_subflow_of_a_users_own(first, moved):
    page = (ROOT / "docs/guides/automation.md").read_text()
    (example,) = re.findall(r"```python\n(.*?)```", page, re.S)
    theirs = {
        "PREFECT_HOME": str(moved / "their-prefect"),
        "PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS": "300",
    }
    done = subprocess.run(
        [sys.executable, "-c", example],
        cwd=moved,
        env=os.environ | theirs,
        capture_output=True,
        text=True,
    )
    assert done.stdout.strip() == str(first[1]["winner"]), done.stderr
    with contextlib.closing(sqlite3.connect(moved / "their-prefect/prefect.db")) as database:
        subflows = "select count(*) from flow_run where parent_task_run_id is not null"
        assert database.execute(subflows).fetchone() == (1,)


def test_python_outside_a_flow_gives_results_and_raises_for_bad_input(first, moved, monkeypatch):
    monkeypatch.chdir(moved)
    with pytest.raises(chiptrial.InputError, match="Did you mean ort"):
        chiptrial.evaluate("workload.yaml", only=["orf"])
    edit(moved / "workload.yaml", lambda workload: workload["gates"].update(regions=["mars"]))
    record = chiptrial.evaluate("workload.yaml", profile="smoke")
    assert (record["status"], chiptrial.verify(record["path"])) == ("no_winner", [])
    assert "PREFECT_API_URL" not in os.environ


@pytest.mark.long
def test_the_github_example_comments_the_decision(first, moved, tmp_path):
    workflow = yaml.safe_load((ROOT / "docs/examples/github-actions.yml").read_text())
    steps = {step.get("name"): step.get("run") for step in workflow["jobs"]["decide"]["steps"]}
    script = "\n".join(
        ['gh() { cat "$5"; }', steps["Decide"], 'export "$(cat "$GITHUB_ENV")"', steps["Comment"]]
    )
    env = os.environ | {"GITHUB_ENV": str(tmp_path / "env"), "PULL_REQUEST": "1"}
    env["PATH"] = f"{Path(sys.executable).parent}:{env['PATH']}"
    done = subprocess.run(["bash", "-ec", script], cwd=moved, env=env, capture_output=True)
    assert done.returncode == 0, done.stderr
    assert b"ort on rented" in done.stdout


def test_a_copy_verifies(copy):
    assert run_json(copy.parent, "verify", "copy")["verified"]


def test_an_edited_winner_is_named(copy):
    path = copy / "decision.json"
    record = json.loads(path.read_text())
    path.write_text(json.dumps(record | {"winner": {"candidate": "ort", "offer": "cheap"}}))
    assert run_json(copy, "verify", ".", exit_code=3)["differences"] == [
        'winner.offer is "cheap", and the evidence gives "rented"'
    ]


def test_an_edited_measurement_is_named_even_with_its_hash_mended(copy):
    name = "evidence/candidates/ort/peak-0-0.parquet"
    old_hash, rows = (
        hashlib.sha256((copy / name).read_bytes()).hexdigest(),
        Requests.read(copy / name),
    )
    Requests(**rows.columns() | {"done_s": rows.done_s + 0.5}).write(copy / name)
    assert f"{name} was changed" in run_json(copy, "verify", ".", exit_code=3)["differences"][0]
    new_hash, path = hashlib.sha256((copy / name).read_bytes()).hexdigest(), copy / "decision.json"
    path.write_text(path.read_text().replace(old_hash, new_hash))
    found = run_json(copy, "verify", ".", exit_code=3)["differences"]
    assert any(line.startswith("candidates[ort].runs.peak.latency_ms.p95 is") for line in found)


@pytest.mark.parametrize(
    ("file", "damage", "named"),
    [
        ("evidence/reference.parquet", Path.unlink, "reference.parquet is missing"),
        ("evidence/reference.parquet", lambda p: p.write_text("x"), "cannot be recomputed"),
        ("decision.json", lambda p: p.write_text("{"), "not a record's JSON"),
        (
            "decision.json",
            lambda p: p.write_text(p.read_text().replace("chiptrial run", "chiptrial  run")),
            "no longer gives its id",
        ),
    ],
)
def test_a_damaged_record_does_not_verify(copy, file, damage, named):
    damage(copy / file)
    assert named in "\n".join(run_json(copy, "verify", ".", exit_code=3)["differences"])
