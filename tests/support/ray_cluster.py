"""A Ray cluster of local nodes that can reach nothing but loopback.

Ray asks cloud metadata addresses who it is. The switches below stop that, and where the system
allows it the cluster and its driver also live in a network namespace with no other interface.
There the nodes have the project's folder hidden from them, so that no disk can be shared.
"""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

# Brings loopback up with SIOCSIFFLAGS, hides a folder, and becomes the rest of its arguments.
_ISOLATE = """
import fcntl, os, socket, struct, subprocess, sys
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 0x41))
subprocess.run(["mount", "-t", "tmpfs", "none", sys.argv[1]], check=True)
os.execvp(sys.argv[2], sys.argv[2:])
"""
SWITCHES = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # else it finds its address by a route to 8.8.8.8
    "RAY_AUTH_MODE": "disabled",
    # The rest let it bear a slow or crowded machine.
    "RAY_enable_worker_prestart": "0",
    "RAY_worker_niceness": "0",
    "RAY_worker_register_timeout_seconds": "300",
    "RAY_agent_register_timeout_ms": "300000",
    "RAY_raylet_start_wait_time_s": "60",
    "RAY_memory_monitor_refresh_ms": "0",
    "RAY_health_check_timeout_ms": "120000",
    "RAY_health_check_period_ms": "1000",
}


def _isolation(hidden):
    """The start of a command that runs in new namespaces, or nothing where that is refused."""
    prefix = ["unshare", "-rnm", sys.executable, "-c", _ISOLATE, str(hidden)]
    if not all(map(shutil.which, ("unshare", "nsenter", "mount"))):
        return []
    tried = subprocess.run([*prefix, "true"], capture_output=True, check=False)
    return prefix if tried.returncode == 0 else []


class LocalCluster(contextlib.ExitStack):
    def __init__(self, folder, hidden):
        super().__init__()
        self.folder, self.address = folder, None
        (folder / "home").mkdir(parents=True)
        (folder / "home/ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        sockets = self.enter_context(  # their paths must be short
            tempfile.TemporaryDirectory(prefix="ray", dir="/tmp", ignore_cleanup_errors=True)
        )
        self.env = SWITCHES | {"HOME": str(folder / "home"), "RAY_TMPDIR": sockets}
        isolation = _isolation(hidden)
        self._nodes = self.enter_context(
            subprocess.Popen(
                [*isolation, sys.executable, "-P", Path(__file__).with_name("ray_nodes.py")],
                cwd=folder,
                env=os.environ | self.env,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self.enter_context((folder / "nodes.log").open("w")),
                text=True,
            )
        )
        joining = ["nsenter", "--preserve-credentials", "-U", "-n", "-t", str(self._nodes.pid)]
        self.inside = joining if isolation else []

    def start(self, name, labels=None, **options):
        """A node labelled pool=NAME. The first is the head. A name keeps its disk."""
        labels = {"pool": name} | (labels or {})
        env = {"CHIPTRIAL_NODE_FOLDER": str(self.folder / name)}
        self._order(name=name, env=env, labels=labels, num_cpus=2, **options)

    def kill(self, name):
        self._order(name=name)

    def _order(self, **order):
        print(json.dumps(order), file=self._nodes.stdin, flush=True)
        self.address = self._nodes.stdout.readline().strip()
        assert self.address, (self.folder / "nodes.log").read_text()

    def run(self, project, *args, on_line=lambda line: None):
        """The record of `chiptrial run --ray`. Each line of its progress goes to `on_line`."""
        command = [sys.executable, "-P", "-m", "chiptrial", "run", "--ray", self.address, "--json"]
        lines = []
        with (
            tempfile.TemporaryFile() as stdout,
            subprocess.Popen(
                [*self.inside, *command, *args],
                cwd=project,
                env=os.environ | self.env,
                stdout=stdout,
                stderr=subprocess.PIPE,
                text=True,
            ) as run,
            contextlib.ExitStack() as on_failure,
        ):
            on_failure.callback(run.kill)
            for line in run.stderr:
                lines.append(line)
                on_line(line)
            assert run.wait() in (0, 3), "".join(lines)
            assert "Traceback" not in "".join(lines), "".join(lines)
            stdout.seek(0)
            return json.load(stdout)
