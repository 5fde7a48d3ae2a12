"""The cap's arithmetic, and that a machine is released however its renter ends."""

import datetime
import json
import os
import signal
import subprocess
import sys

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from chiptrial.errors import InputError
from chiptrial.execution.renting import renter
from chiptrial.execution.renting.machines import (
    Machine,
    Order,
    least_cap,
    machines_of,
    with_deadlines,
    with_list_price,
)
from chiptrial.execution.renting.renter import rentals_of
from chiptrial.spec.prices.book import bundled_offers
from chiptrial.spec.prices.schema import Offer, Prices
from support import ROOT, cli
from support.fake_sky import FakeCloud
from support.runs import until


def machine(hourly):
    return Machine("offer", "aws", "c7i.large", "us-east-1", hourly)


def test_a_cap_is_shared_by_the_forecasts():
    """With 18 minutes each for starting and ending, they need 6 × 60 + 12 × 120 minutes: 30."""
    orders = [Order("a", machine(6), 42), Order("b", machine(12), 102)]
    assert least_cap(orders) == 30
    assert [each.minutes for each in with_deadlines(orders, 60, None)] == [102, 222]
    assert [each.minutes for each in with_deadlines(orders, 6000, None)] == [210, 510]
    assert [each.minutes for each in with_deadlines(orders, 6000, 1.5)] == [90, 90]


@given(
    st.lists(st.tuples(st.floats(0.01, 200), st.integers(16, 600)), min_size=1, max_size=6),
    st.floats(1, 20_000),
)
def test_all_deadlines_together_stay_under_the_cap(forecasts, cap):
    orders = [Order("a", machine(hourly), minutes) for hourly, minutes in forecasts]
    assume(least_cap(orders) <= cap)
    timed = with_deadlines(orders, cap, None)
    assert sum(each.machine.hourly * (each.minutes + 18) / 60 for each in timed) <= cap + 1e-9
    assert all(each.minutes >= each.rough_minutes - 1 for each in timed)


def test_the_dearer_of_the_offer_and_the_list_counts_in_the_files_currency():
    euros = Prices(currency="EUR", exchange_rates={"USD": 0.5}, offers=[])
    assert with_list_price(machine(1), 4, 730, euros).hourly == pytest.approx(2 + 0.1)
    assert with_list_price(machine(3), 4, 0, euros).hourly == 3
    with pytest.raises(InputError, match="Add exchange_rates"):
        with_list_price(machine(1), 4, 0, Prices(currency="EUR", offers=[]))


@pytest.mark.parametrize(
    ("instance", "region", "resources"),
    [
        ("p5.48xlarge", "us-east-1", "aws/us-east-1 --instance-type p5.48xlarge"),
        ("Standard_D8s_v5", "eastus", "azure/eastus --instance-type Standard_D8s_v5"),
        ("gpu_8x_h100_sxm5", "us-west-1", "lambda/us-west-1 --instance-type gpu_8x_h100_sxm5"),
        ("tpu-v6e-4", "us-east5", "gcp/us-east5 --gpus tpu-v6e-4"),
        (
            "n1-standard-8-1xt4",
            "us-west1",
            "gcp/us-west1 --instance-type n1-standard-8 --gpus T4:1",
        ),
    ],
)
def test_an_offer_names_its_machine(instance, region, resources):
    named = {"id": "a", "source": "test", "instance": instance, "region": region, "cores": 8}
    offer = Offer(**named, devices=4, priced_per="device", rent={"hourly": 2})
    (found,) = machines_of([offer], Prices(offers=[]))
    assert (found.resources, found.hourly) == (["--infra", *resources.split()], 8)


def test_an_owned_offer_and_one_in_no_known_cloud_name_none():
    named = {"id": "a", "source": "test", "region": "eu", "cores": 8, "instance": "big"}
    offers = [Offer(**named, rent={"hourly": 1}), Offer(**named, cloud="aws", own={"purchase": 1})]
    assert machines_of(offers, Prices(offers=[])) == []


def test_each_machine_of_the_price_book_is_in_the_cloud_that_its_id_names():
    found = machines_of(bundled_offers().values(), Prices(offers=[]))
    assert len(found) > 15
    assert [each.offer for each in found if not each.offer.startswith(each.cloud)] == []


@pytest.fixture
def cloud(tmp_path):
    (tmp_path / "project").mkdir()
    return FakeCloud(tmp_path / "cloud", {"c7i.large": "nowhere", "p5.48xlarge": None})


def rent(cloud, *instances, cap=100):
    return subprocess.Popen(
        [sys.executable, ROOT / "tests/support/renting_script.py", *instances],
        cwd=cloud.folder.with_name("project"),
        env=os.environ | cloud.env | {"CHIPTRIAL_MAX_SPEND": str(cap), "HF_TOKEN": "of-the-hub"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def hosts(cloud, *words):
    project = cloud.folder.with_name("project")
    return cli("hosts", *words, cwd=project, env=os.environ | cloud.env)


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("stage", ["launching", "up", "releasing"])
def test_nothing_is_left_rented_after_a_signal(cloud, tmp_path, stage, number):
    (hold := cloud.folder / stage).touch()
    with rent(cloud, "c7i.large") as run:
        until(cloud.running)
        if stage != "launching":
            assert [run.stdout.readline() for _ in range(2)][1] == "c7i.large is up\n"
        if stage == "releasing":
            print(file=run.stdin, flush=True)
            until(lambda: cloud.calls("down"))
        run.send_signal(number)
        until(lambda: run.poll() is not None or len(cloud.calls("down")) > (stage == "releasing"))
        hold.unlink()
        until(lambda: rentals_of(tmp_path / "project")[0].ended_at)
    assert cloud.running() == {}


@pytest.mark.slow
def test_a_machine_is_not_rented_past_the_cap_nor_used_without_its_timer(cloud):
    assert "could have passed --max-spend" in rent(cloud, "c7i.large", cap=0.79).communicate()[0]
    assert cloud.calls("launch") == []
    (cloud.folder / "deaf").touch()
    assert "would not remove itself" in rent(cloud, "c7i.large", cap=0.81).communicate()[0]
    assert (len(cloud.calls("launch")), cloud.running()) == (1, {})


@pytest.mark.slow
def test_a_machine_that_was_not_to_be_had_costs_nothing_and_the_next_is_rented(cloud, tmp_path):
    said, _ = rent(cloud, "p5.48xlarge", "c7i.large", cap=0.81).communicate()
    assert "has no p5.48xlarge in aws us-east-1 in stock" in said
    assert [each.cost > 0 for each in rentals_of(tmp_path / "project")] == [False, True]
    seen = cloud.calls("launch")[0]["env"]
    assert ("HF_TOKEN" in seen, seen["HOME"].startswith(str(tmp_path))) == (False, True)


@pytest.mark.slow
def test_hosts_lists_and_releases_what_this_project_rented_and_nothing_else(cloud, tmp_path):
    other = {"name": "theirs", "off_at_s": 1e12}
    (cloud.folder / "theirs.machine").write_text(json.dumps(other))
    (cloud.folder / "stuck").touch()
    rent(cloud, "c7i.large").communicate()
    (rental,) = rentals_of(tmp_path / "project")
    assert cloud.running()[rental.name]["off_at_s"] < rental.deadline.timestamp()
    listed = hosts(cloud).stdout
    assert (f"{rental.name}  a  c7i.large" in listed, "theirs" in listed) == (True, False)
    assert "Still rented: 1." in listed
    assert hosts(cloud, "--release", "theirs").returncode == 2
    assert hosts(cloud, "--release").returncode == 3
    (cloud.folder / "stuck").unlink()
    assert "Still rented: none." in hosts(cloud, "--release").stdout
    assert list(cloud.running()) == ["theirs"]


@pytest.mark.slow
def test_a_machine_that_removed_itself_is_charged_to_its_deadline(cloud, tmp_path, monkeypatch):
    (cloud.folder / "stuck").touch()
    rent(cloud, "c7i.large").communicate()
    (before,) = rentals_of(project := tmp_path / "project")
    (cloud.folder / f"{before.name}.machine").unlink()
    monkeypatch.setenv("CHIPTRIAL_SKY", cloud.env["CHIPTRIAL_SKY"])
    monkeypatch.setattr(renter, "now", lambda: before.deadline + datetime.timedelta(days=3))
    assert renter.release_all(project, renter.Listener()) == []
    assert rentals_of(project)[0].cost == pytest.approx(48 / 60)
