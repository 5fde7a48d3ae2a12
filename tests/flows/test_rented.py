"""`chiptrial run --rent`, in a stand-in cloud whose machines are real sshd hosts."""

import contextlib
import signal
from pathlib import Path

import pytest

from chiptrial.execution.renting.renter import rentals_of
from chiptrial.verification import differences
from support.fake_sky import FakeCloud
from support.networks import Network
from support.projects import by_name, edit
from support.remote_projects import ON_ANY, change, has_load_runs, word_project
from support.runs import Run, record_of, until

RENT = ("--rent", "--max-spend", "10")
OFFERS = {
    "intel": ("c7i.large", "us-east-1", 0.5),
    "amd": ("c7a.large", "us-east-1", 0.6),
    "scarce": ("c8g.large", "us-east-1", 0.5),
    "keyed": ("gpu_1x_a10", "us-east-1", 0.5),
    "abroad": ("c7i.large", "ap-east-1", 0.5),
}


def candidate(offer, **keys):
    return ON_ANY | {"name": offer, "offers": [offer], "max_batch_size": 2} | keys


@contextlib.contextmanager
def rentable(folder, candidates, **keys):
    """Gives a function that starts a run, the cloud and the network."""
    project = word_project(folder / "project", candidates, **keys)
    offers = [
        {"id": name, "source": "test", "cores": 8, "instance": instance, "region": region}
        | {"rent": {"hourly": hourly}}
        for name, (instance, region, hourly) in OFFERS.items()
    ]
    edit(project / "prices.yaml", lambda prices: prices.update(offers=offers))
    edit(project / "workload.yaml", lambda w: w["gates"].update(regions=["us-east-1"]))
    with Network(folder / "network", hidden=project) as network:
        with pytest.MonkeyPatch.context() as patch:
            network.stock_packages(patch)
        hosts = {OFFERS[n][0]: network.add(n).start_sshd().address for n in ("intel", "amd")}
        hosts |= {"c8g.large": None, "gpu_1x_a10": None}
        cloud = FakeCloud(folder / "cloud", hosts, network.folder / "key")
        env = network.env | cloud.env

        def run(*flags, answers=""):
            started = Run(project, *flags, env=env, prefix=network.near)
            started.process.stdin.write(answers)
            started.process.stdin.flush()
            return started

        yield run, cloud, network


@pytest.fixture(scope="module")
def rented(tmp_path_factory):
    """The user declines to send a key, and agrees to the bill. One spot machine is taken away."""
    candidates = [*map(candidate, OFFERS), candidate("intel", name="refused", precision="int4")]
    folder = tmp_path_factory.mktemp("rented")
    with (
        rentable(folder, candidates, cluster={"spot": True}) as (run, cloud, network),
        run(*RENT, answers="n\ny\n") as running,
    ):
        running.until("load amd: capacity search, on the rented c7a.large")
        (name,) = (n for n, each in cloud.running().items() if each["instance"] == "c7a.large")
        (cloud.folder / f"{name}.machine").unlink()
        network.hosts["amd"].close()
        yield record_of(running), cloud


@pytest.mark.heavy
def test_the_node_priced_is_the_node_measured_and_it_is_released(rented):
    record, cloud = rented
    assert record["winner"] == {"candidate": "intel", "offer": "intel"}
    assert has_load_runs(record, "intel")
    assert by_name(record)["intel"]["environment"]["is_made"]
    assert (cloud.running(), differences(Path(record["path"]))) == ({}, [])


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("amd", "Its spot machine was pre-empted"),
        ("scarce", "The cloud has no c8g.large in aws us-east-1 in stock"),
        ("keyed", "To allow that, add --send-credentials lambda"),
        ("abroad", "No machine was rented, since each of its offers fails: regions"),
        ("refused", "onnxruntime has no int4"),
    ],
)
def test_each_other_candidate_has_a_plain_reason(rented, name, reason):
    assert reason in by_name(rented[0])[name]["reason"]


@pytest.mark.heavy
def test_the_bill_is_shown_first_and_the_record_has_what_the_trial_cost(rented):
    record, cloud = rented
    lines, cost = record["progress"], record["trial_cost"]
    asked = next(at for at, line in enumerate(lines) if line.startswith("Rent them?"))
    assert lines[asked - 1].endswith("The cap: 10.00.")
    assert not any("renting" in line for line in lines[:asked])
    assert len(cloud.calls("launch")) == 3
    by_candidate = {each["candidate"]: each["cost"] for each in cost["rentals"]}
    assert by_candidate["scarce"] == 0 < by_candidate["intel"] < 0.2
    assert (cost["total"], cost["api_spend"]) == (pytest.approx(sum(by_candidate.values())), 0)
    assert "The trial itself cost about" in Path(record["path"], "decision.md").read_text()


@pytest.mark.long
def test_nothing_is_rented_without_a_yes_or_under_too_low_a_cap_and_nothing_twice(tmp_path):
    with rentable(tmp_path, [candidate("amd"), candidate("intel")]) as (run, cloud, _):
        with run(*RENT, answers="\n") as declined:
            assert (declined.end(), "Nothing was rented" in declined.stdout) == (2, True)
        with run("--rent", "--max-spend", "0.1", "--yes") as poor:
            assert (poor.end(), "needs --max-spend 0." in poor.stdout) == (2, True)
        assert cloud.calls("launch") == []
        with run(*RENT, "--yes", "--race") as raced:
            first = record_of(raced)
        with run(*RENT, "--yes", "--race") as again:
            second = record_of(again)
    calls = [call["words"] for call in cloud.calls("launch")]
    assert [words[words.index("--instance-type") + 1] for words in calls] == [
        "c7i.large",
        "c7a.large",
    ]
    cheaper, dearer = rentals_of(tmp_path / "project")
    assert cheaper.ended_at < dearer.started_at
    assert second["trial_cost"] == first["trial_cost"]


@pytest.mark.long
def test_a_run_that_is_killed_at_any_stage_leaves_nothing_rented(tmp_path):
    stages = ["screen intel: renting", "screen intel: setting up", "export", "quality", "load"]
    stages += ["failure", "record intel: releasing"]
    with rentable(tmp_path, [candidate("intel")]) as (run, cloud, _):
        for size, (stage, number) in enumerate(
            [("load", signal.SIGINT), *((stage, signal.SIGKILL) for stage in stages)], 2
        ):
            model = {"id": "model/model.onnx", "classes": ["negative", "positive"]}
            change(
                tmp_path / "project", model=model | {"max_length": size + 4}
            )  # nothing is reused
            with run(*RENT, "--yes") as running:
                running.until("screen intel: renting")
                if "renting" not in stage:
                    running.until(stage)
                running.process.send_signal(number)
                running.process.wait()
                until(lambda: all(each.ended_at for each in rentals_of(tmp_path / "project")))
            assert cloud.running() == {}
    assert len(cloud.calls("launch")) >= len(stages)
