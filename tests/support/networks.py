"""Several hosts on one machine, each in namespaces of its own, on a network with no way out."""

import contextlib
import os
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from chiptrial.execution.environments import core_recipe, make

SSHD = "/usr/sbin/sshd"
_SUBNET = "198.18.0"  # reserved for benchmarks
_LOOPBACK_UP = "ip link set lo up"


class Namespace(contextlib.ExitStack):
    """Everything in it ends when it is closed, and with the tests."""

    def __init__(self, set_up=_LOOPBACK_UP):
        super().__init__()
        if os.geteuid() or not all(map(shutil.which, ("unshare", "nsenter", "ip"))):
            pytest.skip("it needs root, util-linux and iproute2")
        kinds = ["--net", "--mount", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"]
        script = f"{set_up}\necho up\nread _"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        holder = self.enter_context(
            subprocess.Popen(["unshare", *kinds, "sh", "-ec", script], **pipes)
        )
        if holder.stdout.readline() != "up\n":
            pytest.skip("namespaces are not allowed here")
        self.pid = psutil.Process(holder.pid).children()[0].pid

    def inside(self, folder="/", kinds="-nmup"):
        return ["nsenter", "-t", str(self.pid), *(f"-{k}" for k in kinds[1:]), f"--wdns={folder}"]

    def do(self, command, **how):
        done = subprocess.run(
            [*self.inside(), "sh", "-ec", command], capture_output=True, text=True, **how
        )
        assert done.returncode == 0, done.stderr + done.stdout
        return done.stdout


class Host(Namespace):
    """It cannot see the project, and keeps all that it makes on a disk of its own."""

    def __init__(self, network, name, address, disk_size=None):
        self.name, self.address, self._network = name, address, network
        self.disk = network.folder / name
        self.disk.mkdir()
        mounts = {network.hidden: "1m", "/run": "1m", "/dev/shm": "16g"} | (
            {self.disk: disk_size} if disk_size else {}
        )
        hiding = [
            f"mount -t tmpfs -o size={size},mode=755 none {at}" for at, size in mounts.items()
        ]
        super().__init__("\n".join([_LOOPBACK_UP, f"hostname {name}", *hiding]))
        self.variables = {
            "CHIPTRIAL_NODE_FOLDER": self.disk,
            "CHIPTRIAL_HOST_LOCK": "/run/lock",
            "PATH": f"{network.folder}/bin:/usr/bin:/bin",
        } | network.offline_uv
        network.home.do(f"ip link add {name} master net up type veth peer name eth0")
        subprocess.run(
            [*network.near, "ip", "link", "set", "eth0", "netns", str(self.pid)], check=True
        )
        self.do(f"ip addr add {address}/24 dev eth0; ip link set eth0 up")

    def start_sshd(self):
        keys = self._network.folder
        settings = {
            "HostKey": keys / "host_key",
            "AuthorizedKeysFile": keys / "key.pub",
            "StrictModes": "no",
            "UsePAM": "no",
            "PermitRootLogin": "prohibit-password",
            "SetEnv": " ".join(f"{name}={value}" for name, value in self.variables.items()),
        }
        options = shlex.join(f"-o{name}={value}" for name, value in settings.items())
        self.do(f"mkdir /run/sshd; {SSHD} -f /dev/null {options}")
        while ":22 " not in self.do("ss -ltn"):
            time.sleep(0.05)
        return self

    def set_link(self, state):
        self._network.home.do(f"ip link set {self.name} {state}")

    def logs(self, pattern):
        return sorted(path.name for path in self.disk.glob(f"*/.chiptrial/logs/{pattern}"))


class Network(contextlib.ExitStack):
    """`near` runs a command at home, which reaches the hosts by `ssh` and the given `env`."""

    def __init__(self, folder, hidden):
        super().__init__()
        if not Path(SSHD).exists():
            pytest.skip("it needs openssh-server")
        self.folder, self.hidden, self.hosts = folder, hidden, {}
        bridge = f"ip link add net up type bridge; ip addr add {_SUBNET}.1/24 dev net"
        self.home = self.enter_context(Namespace(f"{_LOOPBACK_UP}; {bridge}"))
        self.near = ["nsenter", "-t", str(self.home.pid), "-n"]
        (folder / "bin").mkdir(parents=True)
        for name in ("key", "host_key", "other_key"):
            subprocess.run(
                ["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", folder / name], check=True
            )
        (folder / "known_hosts").write_text(f"{_SUBNET}.* {(folder / 'host_key.pub').read_text()}")
        (folder / "bin/uv").symlink_to(Path(sys.executable).with_name("uv"))
        (folder / "bin/python3").symlink_to(Path(sys.executable).resolve())
        self.offline_uv, self._config = {"UV_OFFLINE": 1, "UV_COMPILE_BYTECODE": 0}, []
        # A dead link is noticed sooner than by default.
        sooner = "-o ServerAliveInterval=2 -o ServerAliveCountMax=4 -o ConnectTimeout=8"
        self.env = os.environ | {"CHIPTRIAL_SSH": f"ssh -F {folder}/config {sooner}"}

    def add(self, name, **options):
        host = Host(self, name, f"{_SUBNET}.{len(self.hosts) + 2}", **options)
        self.hosts[name] = self.enter_context(host)
        self.alias(name, host)
        return host

    def alias(self, name, host, key="key", known="known_hosts"):
        self._config.append(
            f"Host {name}\n HostName {host.address}\n IdentityFile {self.folder / key}\n"
            f" IdentitiesOnly yes\n UserKnownHostsFile {self.folder / known}\n"
        )
        (self.folder / "config").write_text("".join(self._config))

    def stock_packages(self, monkeypatch):
        """The hosts reach no index, so their uv installs from a cache that is filled out here."""
        monkeypatch.setenv("CHIPTRIAL_NODE_FOLDER", str(self.folder / "stock"))
        monkeypatch.setenv("UV_COMPILE_BYTECODE", "0")
        make(core_recipe(None))
