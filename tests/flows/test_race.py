"""A race through the real commands, on devices whose speed is known."""

import json
import os
import shutil
from pathlib import Path

import pytest

from chiptrial.verification import differences
from support import cli
from support.projects import by_name, run_json
from support.races import known_devices, set_rent

pytestmark = pytest.mark.long

ROW_MS = {"slow": 50, "dear": 5, "fast": 10}  # 20, 200 and 100 requests a second at the most


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = known_devices(tmp_path_factory.mktemp("race") / "project", ROW_MS)
    set_rent(folder, "dear", 1e6)
    (folder / "params.yaml").write_text("profile: smoke\nrace: true\n")
    return folder


def command(project, *words):
    path = [str(project / "plugins"), *filter(None, [os.environ.get("PYTHONPATH")])]
    return run_json(project, *words, env={"PYTHONPATH": os.pathsep.join(path)})


def measured_anew(document):
    stages = (each for each in document["stages"] if each["candidate"] and not each["reused"])
    return {(each["candidate"], each["name"]) for each in stages if each["name"] != "screen"}


@pytest.fixture(scope="module")
def raced(project):
    return command(project, "run")


def test_only_the_likeliest_winner_takes_the_whole_trial(raced):
    slow, dear, fast = (by_name(raced)[name] for name in ROW_MS)
    assert raced["winner"] == {"candidate": "fast", "offer": "fast"}
    assert 20 * 0.8 < slow["outpriced"]["upper_rps"] < slow["outpriced"]["needed_rps"]
    assert slow["outpriced"]["needed_rps"] == pytest.approx(0.99 * fast["capacity_rps"], rel=0.01)
    assert dear["outpriced"] == {"needed_rps": None, "upper_rps": None}
    assert (fast["outpriced"], slow["runs"]["peak"], slow["runs"]["failure"]) == (None,) * 3
    assert not [each for each in raced["to_settle"] if "slow" in each or "dear" in each]
    assert raced["sources"]["unfinished"] == []
    for report in ("report.html", "decision.md"):
        assert "It is outpriced: a replica needs" in Path(raced["path"], report).read_text()
    assert differences(Path(raced["path"])) == []


def test_verify_recomputes_each_stop(raced, tmp_path):
    copy = Path(shutil.copytree(raced["path"], tmp_path / raced["id"]))
    decision = json.loads((copy / "decision.json").read_text())
    by_name(decision)["slow"]["outpriced"]["needed_rps"] *= 2
    (copy / "decision.json").write_text(json.dumps(decision))
    assert "candidates[slow].outpriced.needed_rps" in differences(copy)[0]


def test_a_plan_knows_that_nothing_is_left_unless_the_race_is_called_off(project, raced):
    assert measured_anew(command(project, "run", "--plan")) == set()
    whole = measured_anew(command(project, "run", "--plan", "--no-race"))
    assert whole == {(name, stage) for name in ("slow", "dear") for stage in ("load", "failure")}


def test_a_price_that_brings_it_within_reach_has_its_trial_go_on(project, raced):
    set_rent(project, "slow", 0.9)
    record = command(project, "watch", "--once")["checks"][0]["record"]
    assert measured_anew(record) == set()
    before, after = (by_name(each)["slow"]["outpriced"] for each in (raced, record))
    assert after["needed_rps"] == pytest.approx(0.9 * before["needed_rps"], rel=0.01)

    set_rent(project, "slow", 0.02)
    record = command(project, "watch", "--once")["checks"][0]["record"]
    assert measured_anew(record) == {("slow", "load"), ("slow", "failure")}
    assert record["winner"] == {"candidate": "slow", "offer": "slow"}
    assert by_name(record)["slow"]["outpriced"] is None
    assert by_name(record)["fast"]["capacity_rps"] == by_name(raced)["fast"]["capacity_rps"]
    assert differences(Path(record["path"])) == []


def test_a_race_that_is_neither_true_nor_false_is_refused(tmp_path):
    (tmp_path / "params.yaml").write_text("race: sometimes\n")
    done = cli("run", "workload.yaml", cwd=tmp_path)
    assert done.returncode == 2
    assert "params.yaml:1: race cannot be sometimes. Give true or false." in done.stderr
