"""Trials through real sshd hosts, each in its own namespaces, none of which can see the project."""

import shutil
import signal
import time
from pathlib import Path

import pytest

from chiptrial.verification import differences
from support import cli
from support.networks import Network
from support.projects import by_name
from support.remote_projects import ON_ANY, change, has_load_runs, redone, word_project
from support.runs import Run, record_of

pytestmark = pytest.mark.heavy


def on(host, name=None, **keys):
    return ON_ANY | {"name": name or host, "placement": {"ssh": host}, "max_batch_size": 2} | keys


UNREACHED = {
    "nameless": "Its name is not known",
    "stranger": "Its key is not known",
    "locked": "It refused your key",
    "full": "The disk is full",
}
CANDIDATES = [
    on("left"),
    on("right"),
    *map(on, UNREACHED),
    on("left", "unmade", environment={"add": ["no-such-package-anywhere"]}),
]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return word_project(tmp_path_factory.mktemp("home") / "project", CANDIDATES)


@pytest.fixture(scope="module")
def network(project, tmp_path_factory):
    with Network(tmp_path_factory.mktemp("network"), hidden=project) as network:
        with pytest.MonkeyPatch.context() as patch:
            network.stock_packages(patch)
        left = network.add("left").start_sshd()
        network.add("right").start_sshd()
        network.add("full", disk_size="1m").start_sshd()
        network.alias("stranger", left, known="nothing")
        network.alias("locked", left, key="other_key")
        yield network


def run_on(network, project, *flags):
    return Run(project, *flags, env=network.env, prefix=network.near)


@pytest.fixture(scope="module")
def first(project, network):
    """One host's link is cut in mid-step, for long enough that the connection dies."""
    with run_on(network, project) as run:
        run.until("load right: capacity search, on right")
        time.sleep(1)
        network.hosts["right"].set_link("down")
        run.until("waiting right does not answer")
        network.hosts["right"].set_link("up")
        return record_of(run)


def test_two_hosts_reach_one_record_that_verifies(first, network):
    for name in ("left", "right"):
        assert (by_name(first)[name]["evidence"], has_load_runs(first, name)) == ("measured", True)
        assert network.hosts[name].logs("*.quality.log") == [f"{name}.quality.log"]
    assert by_name(first)["left"]["host"]["id"] != by_name(first)["right"]["host"]["id"]
    assert differences(Path(first["path"])) == []


def test_hosts_measure_side_by_side(first):
    def line(words):
        return next(at for at, each in enumerate(first["progress"]) if each.startswith(words))

    assert line("compile right") < line("failure left")
    assert line("compile left") < line("failure right")


def test_a_step_goes_on_while_its_link_is_cut(first, network):
    assert by_name(first)["right"]["runs"]["failure"] is not None
    (log,) = network.hosts["right"].disk.glob("*/sessions/right.log")
    assert "Traceback" not in log.read_text()


def test_the_record_lists_the_environment_that_was_made(first, network):
    environment = by_name(first)["left"]["environment"]
    assert environment["is_made"]
    assert {"onnxruntime", "protobuf"} <= environment["packages"].keys()
    assert not {"prefect", "mlflow", "pandas", "chiptrial"} & environment["packages"].keys()
    assert "Environments that chiptrial made" in Path(first["path"], "decision.md").read_text()
    assert len(list(network.hosts["right"].disk.glob("environments/*"))) == 1


@pytest.mark.parametrize(
    ("name", "words"), [*UNREACHED.items(), ("unmade", "no-such-package-anywhere")]
)
def test_a_host_that_cannot_be_used_gives_the_cause_and_the_remedy(first, name, words):
    assert by_name(first)[name]["verdict"] == "not_measured"
    assert words in by_name(first)[name]["reason"]


@pytest.fixture(scope="module")
def second(project, network, first):
    """A new candidate's host is lost for good, and the other host now refuses the key."""
    candidates = [on("left"), on("right", "doomed", max_batch_size=3)]
    change(project, candidates=candidates, cluster={"wait_s": 2})
    (network.folder / "config").write_text(
        (network.folder / "config").read_text().replace("/key\n", "/other_key\n", 1)
    )
    with run_on(network, project) as run:
        run.until("load doomed: capacity search, on right")
        network.hosts["right"].close()
        return record_of(run)


def test_a_host_that_is_lost_for_good_keeps_what_had_finished(second):
    doomed = by_name(second)["doomed"]
    assert (doomed["verdict"], doomed["quality"]["rows"]) == ("not_measured", 120)
    assert "right was lost, and did not come back within 2 s" in doomed["reason"]
    assert differences(Path(second["path"])) == []


def test_a_refused_key_loses_no_earlier_evidence(first, second):
    assert by_name(second)["left"]["capacity"] == by_name(first)["left"]["capacity"]
    (warning,) = (line for line in second["progress"] if "left keeps the evidence" in line)
    assert "It refused your key" in warning


def test_a_build_came_home_and_is_deployed_when_its_host_is_gone(project, first, second, tmp_path):
    shutil.rmtree(project / ".chiptrial/cache")
    done = cli(
        "deploy", first["path"], "--candidate", "right", "--out", tmp_path / "out", cwd=project
    )
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "out/built/model.onnx").stat().st_size > 0
    kept = {path.read_bytes() for path in (project / ".chiptrial/builds").iterdir()}
    assert (project / "model/model.onnx").read_bytes() not in kept  # the checkpoint stayed behind


@pytest.mark.long
def test_the_next_run_picks_up_the_step_of_one_that_was_killed(tmp_path, monkeypatch):
    project = word_project(tmp_path / "project", [on("far")])
    with Network(tmp_path / "network", hidden=project) as network:
        network.stock_packages(monkeypatch)
        network.add("far").start_sshd()
        with run_on(network, project) as run:
            run.until("load far: capacity search, on far")
            time.sleep(1)
            run.signal(signal.SIGKILL)
        with run_on(network, project) as run:
            record = record_of(run)
    assert not any("capacity search" in line for line in run.progress)
    assert (redone(record, "far"), has_load_runs(record, "far")) == ({"load", "failure"}, True)
