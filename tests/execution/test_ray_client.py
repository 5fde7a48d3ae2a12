"""Ray across two hosts in namespaces of their own, reached from a third by a ray:// address."""

import os
import sys
from pathlib import Path

import pytest

from chiptrial.verification import differences
from support.networks import Network
from support.projects import by_name
from support.ray_cluster import SWITCHES
from support.remote_projects import ON_ANY, has_load_runs, word_project
from support.runs import Run, record_of

pytestmark = [pytest.mark.extra("ray"), pytest.mark.long]


def test_two_nodes_with_no_shared_folder_reach_one_record(tmp_path):
    names = ("head", "worker")
    candidates = [
        ON_ANY | {"name": name, "placement": {"labels": {"pool": name}}} for name in names
    ]
    project = word_project(tmp_path / "project", candidates)
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    env = os.environ | SWITCHES | {"HOME": str(tmp_path), "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1"}
    with Network(tmp_path / "network", hidden=project) as network:
        head, worker = map(network.add, names)
        joining = {
            head: "--head --include-dashboard=false --ray-client-server-port=10001",
            worker: f"--address={head.address}:6379",
        }
        for host, flags in joining.items():
            own = {"CHIPTRIAL_NODE_FOLDER": str(host.disk), "CHIPTRIAL_HOST_LOCK": "/run/lock"}
            host.do(
                f"{Path(sys.executable).with_name('ray')} start {flags} --num-cpus=2 "
                f"--node-ip-address={host.address} --labels=pool={host.name} "
                f">{host.disk}/ray.log 2>&1 || {{ cat {host.disk}/ray.log; exit 1; }}",
                env=env | own | {"RAY_TMPDIR": "/dev/shm"},
            )
        address = f"ray://{head.address}:10001"
        with Run(project, "--ray", address, env=env, prefix=network.near) as run:
            record = record_of(run)
        assert [host.logs("*.quality.log") for host in joining] == [
            [f"{n}.quality.log"] for n in names
        ]
    assert [by_name(record)[name]["reason"] for name in names] == ["It passes every gate."] * 2
    assert all(has_load_runs(record, name) for name in names)
    assert differences(Path(record["path"])) == []
