"""Kills, a full disk, damage and a second run: finished work is kept, and nothing is left open."""

import json
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import chiptrial
from chiptrial.tracking.records import record_folders
from support.projects import redone, run_json, write_project
from support.runs import Run, column, namespace, open_runs
from support.watching import ROWS, make_owning_cheap, word_classifier

# The export is taken while Prefect starts, so the kills before these meet it.
STAGES = ["screen", "compile", "quality ort", "load", "failure", "cost", "record"]


def stores(project):
    return project / "mlruns/mlflow.db", project / ".chiptrial/prefect/prefect.db"


def assert_in_order(project, records):
    assert open_runs(*stores(project)) == []
    folders = record_folders(project / "decisions/tiny")
    assert len(folders) >= records
    assert sorted((project / "decisions/tiny").iterdir()) == folders
    assert [chiptrial.verify(folder) for folder in folders] == [[]] * len(folders)
    logged = column(stores(project)[0], "SELECT value FROM tags WHERE key = 'record'")
    assert {folder.name for folder in folders} == set(logged)


def kill_while_it_makes(project, pattern):
    """Once the file holds a few tables, which is before it holds them all."""
    with Run(project) as run:
        while not any(_size(path) > 20_000 for path in project.glob(pattern)):
            assert run.process.poll() is None
            time.sleep(0.005)
        assert run.signal(signal.SIGKILL) == -signal.SIGKILL


def _size(path):
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0


def new_project(folder):
    word_classifier(write_project(folder / "project", ROWS) / "model")
    return folder / "project"


@pytest.fixture(scope="module")
def killed_once(tmp_path_factory):
    """A project whose first run was killed under load, and the record of its second."""
    project = new_project(tmp_path_factory.mktemp("killed"))
    with Run(project) as run:
        run.until("load")
        time.sleep(2)  # for its replicas to start
        assert run.signal(signal.SIGKILL) == -signal.SIGKILL
    return project, run_json(project, "run", "--profile", "smoke")


@pytest.fixture
def project(killed_once, tmp_path):
    return shutil.copytree(killed_once[0], tmp_path / "project", symlinks=True)


@pytest.mark.heavy
def test_a_kill_leaves_nothing_running_and_costs_no_finished_work(killed_once):
    project, record = killed_once
    assert redone(record) == {"load", "failure", "cost", "decide", "record"}
    assert record["winner"] == {"candidate": "ort", "offer": "rented"}
    assert_in_order(project, records=1)


@pytest.mark.long
def test_a_kill_at_each_stage_loses_only_the_step_in_progress(tmp_path):
    project = new_project(tmp_path)
    kill_while_it_makes(project, ".chiptrial/prefect/prefect.db*")
    with Run(project) as run:
        assert run.until("check").signal(signal.SIGKILL) == -signal.SIGKILL
    kill_while_it_makes(project, ".chiptrial/scratch/*/mlflow.db")
    run_json(project, "run", "--until", "check")
    worked_on = []
    for stage in STAGES:
        with Run(project) as run:
            run.until(stage)
            if stage in ("load", "failure"):
                time.sleep(2)  # for its replicas to start
            assert run.signal(signal.SIGKILL) == -signal.SIGKILL
        worked_on.append(run.progress)
    record = run_json(project, "run", "--profile", "smoke")
    for line in ("compile ort", "quality ort", "load ort: capacity"):
        runs = [any(each.startswith(line) for each in progress) for progress in worked_on]
        assert sum(runs) == 2, line  # the one that was killed there, and the next
    assert record["winner"] == {"candidate": "ort", "offer": "rented"}
    assert redone(record) == {"cost", "decide", "record"}
    assert_in_order(project, records=2)
    assert list((project / ".chiptrial/scratch").iterdir()) == []


@pytest.mark.long
@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_closes_its_own_runs(project, sent):
    shutil.rmtree(project / ".chiptrial/cache/capacity")
    with Run(project) as run:
        run.until("load")
        time.sleep(2)
        assert run.signal(sent) in (-sent, 128 + sent)
    mlflow_db, prefect_db = stores(project)
    assert column(mlflow_db, "SELECT status FROM runs ORDER BY start_time")[-1] == "KILLED"
    assert "RUNNING" not in column(prefect_db, "SELECT state_type FROM flow_run")


@pytest.mark.long
def test_two_runs_take_turns_and_a_damaged_step_is_taken_once_more(project):
    (table,) = project.glob(".chiptrial/cache/*/*/quality.parquet")
    table.write_bytes(table.read_bytes()[:-1] + b"?")
    with Run(project) as first, Run(project) as second:
        assert (first.end(), second.end()) == (0, 0)
    waited, led = sorted((first, second), key=lambda run: "another run" not in run.progress[0])
    assert waited.progress[0] == "waiting another run is using this folder"
    assert redone(json.loads(led.stdout)) >= {"quality"}
    assert redone(json.loads(led.stdout)).isdisjoint({"export", "compile", "load", "failure"})
    assert redone(json.loads(waited.stdout)) == {"cost", "decide", "record"}
    assert_in_order(project, records=3)


@pytest.mark.long
def test_a_full_disk_is_named_and_costs_no_finished_work(project, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    script = 'mount -t tmpfs -o size=200m disk "$1" && cp -a "$2" "$1" && echo && read _'
    holder = [*namespace("--mount"), "sh", "-c", script, "sh", disk, project]
    with subprocess.Popen(holder, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as held:
        assert held.stdout.readline() == b"\n"
        inside = ["nsenter", f"--target={held.pid}", "--user", "--mount", "--preserve-credentials"]
        inside += ["env", f"--chdir={disk}/project"]
        seen = Path(f"/proc/{held.pid}/root{disk}")
        shutil.rmtree(seen / "project/.chiptrial/cache/capacity")
        for stage in ("load", None):  # it fills during one run, and is still full for the next
            with Run(project, prefix=inside) as run:
                if stage:
                    run.until(stage)
                    with pytest.raises(OSError, match="No space"):
                        (seen / "filler").write_bytes(bytes(200 * 2**20))
                assert run.end() == 2
            assert f"the disk at {disk} ran out" in json.loads(run.stdout)["errors"][0]
        (seen / "filler").unlink()
        with Run(project, prefix=inside) as run:
            assert run.end() == 0
        assert redone(json.loads(run.stdout)).isdisjoint({"export", "compile", "quality"})
        assert_in_order(shutil.copytree(seen / "project", tmp_path / "after"), records=2)


@pytest.mark.long
def test_a_clone_decides_and_has_every_record_in_mlflow(project, tmp_path):
    from mlflow import MlflowClient

    def git(*words):
        who = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
        subprocess.run(["git", *who, *map(str, words)], cwd=project, check=True)

    git("init", "-q")
    git("add", "-A")
    git("commit", "-qm", "Decide")
    git("clone", "-q", project, clone := tmp_path / "clone")
    shutil.rmtree(project)
    assert not (clone / "mlruns").exists()
    command = [sys.executable, "-P", "-m", "chiptrial", "ui"]
    with subprocess.Popen(command, cwd=clone, stdout=subprocess.PIPE) as ui:
        line = ui.stdout.readline()
        ui.terminate()
    assert line.startswith(b"MLflow is at")
    client = MlflowClient(f"sqlite:///{clone}/mlruns/mlflow.db")
    old = record_folders(clone / "decisions/tiny")[-1]
    (logged,) = client.search_runs(["1"], f"tags.record = '{old.name}' and tags.winner != ''")
    report = client.download_artifacts(logged.info.run_id, "record/report.html", str(tmp_path))
    assert Path(report).read_bytes() == (old / "report.html").read_bytes()

    make_owning_cheap(clone)
    record = run_json(clone, "run", "--profile", "smoke")
    assert (record["winner"]["offer"], record["supersedes"]["id"]) == ("owned", old.name)
    note = client.get_run(record["provenance"]["mlflow_run_id"]).data.tags["mlflow.note.content"]
    assert f"[Previous decision](#/experiments/1/runs/{logged.info.run_id}" in note
    assert_in_order(clone, records=2)
