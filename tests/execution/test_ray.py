"""Trials on a real Ray cluster of two local nodes, neither of which can see the project."""

import contextlib
import os
import shutil
import sqlite3
from pathlib import Path
from unittest.mock import patch

import pytest

from chiptrial.verification import differences
from support.projects import by_name, edit
from support.races import known_devices, set_rent
from support.ray_cluster import LocalCluster
from support.remote_projects import ON_ANY, has_load_runs, redone, word_project

pytestmark = pytest.mark.extra("ray")

CANDIDATES = [
    ON_ANY | {"name": "left", "placement": {"labels": {"pool": "left"}}},
    ON_ANY | {"name": "right", "max_batch_size": 2, "placement": {"resources": {"special": 1}}},
    ON_ANY | {"name": "absent", "device": "cuda", "offers": ["l4"]},
]
L4 = {"id": "l4", "source": "test", "region": "eu", "accelerator": "L4", "rent": {"hourly": 1}}
# Ray takes a node's word for its GPU, and no candidate here uses it.
SPECIAL = {
    "resources": {"special": 1},
    "num_gpus": 1,
    "labels": {"ray.io/accelerator-type": "H100"},
}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = word_project(tmp_path_factory.mktemp("project"), CANDIDATES, cluster={"wait_s": 2})
    edit(folder / "prices.yaml", lambda prices: prices["offers"].append(L4))
    return folder


@pytest.fixture(scope="module")
def cluster(project, tmp_path_factory):
    with LocalCluster(tmp_path_factory.mktemp("cluster"), hidden=project) as cluster:
        cluster.start("left")
        cluster.start("right", **SPECIAL)
        yield cluster


def once(words, action):
    """For `on_line`."""
    waiting = [action]

    def hear(line):
        print(line, end="")
        if words in line and waiting:
            waiting.pop()()

    return hear


@pytest.fixture(scope="module")
def first(project, cluster):
    """One node dies in the middle of its candidate's trial."""
    killing = once("right: capacity search, on Ray", lambda: cluster.kill("right"))
    return cluster.run(project, "--profile", "smoke", on_line=killing)


@pytest.fixture(scope="module")
def second(project, cluster, first):
    """It is back with its disk, dies again, and returns during the run."""

    def restart():
        cluster.kill("right")
        cluster.start("right", **SPECIAL)

    edit(project / "prices.yaml", lambda prices: prices["offers"][0]["rent"].update(hourly=0.6))
    changes = {"cluster": {"wait_s": 600}, "candidates": CANDIDATES[:2]}
    edit(project / "workload.yaml", lambda workload: workload.update(changes))
    cluster.start("right", **SPECIAL)
    restarting = once("right: capacity search, on Ray", restart)
    return cluster.run(project, "--profile", "smoke", on_line=restarting)


@pytest.mark.long
def test_a_lost_node_is_reported_and_its_finished_evidence_is_kept(first):
    left, right, _ = first["candidates"]
    assert (left["evidence"], left["quality"]["rows"]) == ("measured", 120)
    assert has_load_runs(first, "left")
    assert (right["verdict"], right["runs"]["peak"]) == ("not_measured", None)
    assert "was lost" in right["reason"]
    assert right["quality"]["rows"] == 120
    assert differences(Path(first["path"])) == []


@pytest.mark.long
def test_a_candidate_that_no_node_can_take_is_not_measured(first):
    absent = by_name(first)["absent"]
    assert (absent["verdict"], absent["evidence"]) == ("not_measured", "none")
    assert "No Ray node had 1 CPU, 1 GPU, the accelerator L4 within 2 s" in absent["reason"]


@pytest.mark.long
def test_lost_work_is_retried_and_both_candidates_reach_one_record(second):
    assert [each["evidence"] for each in second["candidates"]] == ["measured"] * 2
    assert all(each["verdict"] != "not_measured" for each in second["candidates"])
    assert has_load_runs(second, "left")
    assert has_load_runs(second, "right")
    assert differences(Path(second["path"])) == []


@pytest.mark.long
def test_each_candidate_ran_on_its_own_node(cluster, second):
    for name in ("left", "right"):
        logs = (cluster.folder / name).glob("*/.chiptrial/logs/*.quality.log")
        assert [log.name for log in logs] == [f"{name}.quality.log"]


@pytest.mark.long
def test_a_second_run_reuses_what_the_nodes_finished(first, second):
    assert {"compile", "quality", "load"} <= redone(first, "left")
    # A run that a busy machine made invalid is rightly taken again.
    assert redone(second, "left") <= {"load", "failure"}
    assert redone(second, "right") <= {"load", "failure"}
    assert "export" not in redone(second, None)


@pytest.mark.long
def test_prefect_has_the_same_tasks_as_for_a_trial_at_home(project, first):
    with contextlib.closing(sqlite3.connect(project / ".chiptrial/prefect/prefect.db")) as history:
        tasks = set(history.execute("select name, state_type from task_run"))
    assert {("quality right", "COMPLETED"), ("capacity left", "COMPLETED")} <= tasks
    assert {("capacity right", "FAILED"), ("on Ray right", "COMPLETED")} <= tasks
    assert "RUNNING" not in {state for _, state in tasks}


@pytest.mark.long
def test_a_race_stops_a_candidate_on_another_node_and_its_trial_can_go_on(tmp_path):
    project = known_devices(tmp_path / "project", {"slow": 50, "fast": 10})
    plugins = shutil.move(project / "plugins", tmp_path)

    def place(workload):
        for each in workload["candidates"]:
            each["placement"] = {"labels": {"pool": each["name"]}}

    edit(project / "workload.yaml", place)
    with (
        patch.dict(os.environ, PYTHONPATH=plugins),
        LocalCluster(tmp_path / "cluster", hidden=project) as nodes,
    ):
        nodes.start("slow")
        nodes.start("fast")
        raced = nodes.run(project, "--profile", "smoke", "--race")
        set_rent(project, "slow", 0.02)
        resumed = nodes.run(project, "--profile", "smoke", "--race")
    stop = by_name(raced)["slow"]["outpriced"]
    assert (raced["winner"]["candidate"], stop["upper_rps"] < stop["needed_rps"]) == ("fast", True)
    assert (resumed["winner"]["candidate"], redone(resumed, "slow")) == (
        "slow",
        {"load", "failure"},
    )
    assert differences(Path(raced["path"])) == differences(Path(resumed["path"])) == []
