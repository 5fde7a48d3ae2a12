"""SkyPilot's command, for one cloud. It gets and releases machines, and carries no work.

It copies to a machine every credential that it finds, for any cloud and for the Hugging Face Hub,
and has no switch for most of them. So it runs in a home folder of its own, which links to one
cloud's credentials and holds nothing else of the user's.
"""

import contextlib
import json
import os
import re
import shutil
import tempfile
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from chiptrial.errors import CandidateError
from chiptrial.execution.environments import Recipe, make
from chiptrial.execution.renting.machines import BOOT_MINUTES, Machine
from chiptrial.execution.steps import HostError, InterruptedRunError
from chiptrial.masking import quoted
from chiptrial.processes import LEASH_MARK, Child, free_port
from chiptrial.project import write_whole
from chiptrial.spec.files.yaml_file import read_yaml
from chiptrial.spec.prices.clouds import CloudName
from chiptrial.spec.workload.cluster import ClusterSettings

SKY_VARIABLE = "CHIPTRIAL_SKY"
REQUIREMENT = "skypilot[{}]>=0.14.3,<0.15"


@dataclass(frozen=True)
class Cloud:
    credentials: str  # their folder, from the user's home
    variables: tuple[str, ...] = ()  # how their names begin
    has_role: bool = False  # a machine gets one, by which it removes itself without a key


CLOUDS: dict[CloudName, Cloud] = {
    "aws": Cloud(".aws", ("AWS_",), has_role=True),
    "gcp": Cloud(".config/gcloud", ("GOOGLE_", "CLOUDSDK_"), has_role=True),
    "azure": Cloud(".azure", ("AZURE_",)),  # SkyPilot signs in there by the user's CLI login alone
    "lambda": Cloud(".lambda_cloud"),
    "runpod": Cloud(".runpod"),
}
_PLAIN_VARIABLES = re.compile(
    r"(?i)PATH|USER|LOGNAME|LANG|LC_\w+|TMPDIR|\w+_PROXY|SSL_CERT_\w+|\w+_CA_BUNDLE|PIP_\w+"
)
_START_S, _COMMAND_S = 180, 600
_POLL_S = 0.2
_REFUSALS = {
    r"no quota|quota[ _]?exceeded|exceed\w* .{0,40}quota|VcpuLimitExceeded|InstanceLimitExceeded|"
    r"MaxSpotInstanceCount": "Your account has no quota for {}. Ask the cloud for one, or choose "
    "another region",
    r"Insufficient\w*Capacity|insufficient-capacity|RESOURCE_POOL_EXHAUSTED|SkuNotAvailable|"
    r"AllocationFailed|no (longer any )?instances": "The cloud has no {} in stock. Try later, or "
    "choose another region",
}


class NothingRentedError(HostError):
    """The cloud turned the request down."""


class SkyPilot:
    def __init__(self, cloud: CloudName, folder: Path, ending: threading.Event) -> None:
        self._cloud, self._home, self._ending = cloud, folder.absolute() / cloud, ending
        self._port_file, self._is_checked = self._home / "port", False

    @contextlib.contextmanager
    def serving(self) -> Iterator["SkyPilot"]:
        """Its API server, unless a run has one up. Ours ends with us, and so does any launch."""
        self._program = self._find_program()
        self._furnish_home()
        self._port = int(self._port_file.read_text()) if self._port_file.exists() else 0
        if self._port and self._is_up():
            yield self
            return
        self._port = free_port()
        (log := self._home / "server.log").unlink(missing_ok=True)
        with Child(self._command("api", "start", "--foreground"), log) as server:
            if not server.wait_for_url(self._health_url, _START_S):
                ending = server.last_words() if server.wait(0) is not None else "hung"
                raise HostError(f"SkyPilot's server {quoted(ending)}. See {log}.")
            write_whole(self._port_file, str(self._port))
            try:
                yield self
            finally:
                self._port_file.unlink(missing_ok=True)

    def list_price_usd(self, machine: Machine) -> float:
        """Of an hour on demand. It also shows that the cloud and the machine are known."""
        if not self._is_checked:  # it would else remember an earlier lack of credentials
            self._is_checked, _ = self._run("check", self._cloud)
        is_done, said = self._run("launch", "--dryrun", "--yes", *machine.resources)
        if not (is_done and (chosen := re.search(r"(?m)\s(\d+\.\d+)\s+✔\s*$", said))):
            raise NothingRentedError(
                f"SkyPilot cannot rent {machine} ({_cause(said)}). Check the offer's cloud, "
                f"instance and region, and your credentials in ~/{CLOUDS[self._cloud].credentials}."
            )
        return float(chosen[1]) + 0.005  # it is rounded to the cent

    def launch(self, name: str, machine: Machine, minutes: int, settings: ClusterSettings) -> None:
        """With an empty task, since the timer is armed only once a task's set-up is over."""
        words = ["launch", "--yes", "--cluster", name, *machine.resources]
        words += ["--disk-size", str(settings.disk_gb), "--use-spot" if settings.spot else ""]
        words += ["--down", "--idle-minutes-to-autostop", str(minutes), "--wait-for", "none"]
        if self._cloud == "aws":  # from its first boot, which covers the minutes before that
            halt = json.dumps([f"shutdown -h +{BOOT_MINUTES + minutes + 2}"])
            words += ["--config", f"aws.post_provision_runcmd={halt}"]
        is_done, said = self._run(*filter(None, words), timeout_s=60 * BOOT_MINUTES)
        if not is_done:
            for sign, reason in _REFUSALS.items():
                if re.search(sign, said, re.IGNORECASE):
                    raise NothingRentedError(f"{reason.format(machine)}.")
            raise HostError(f"SkyPilot did not get {machine} ({_cause(said)}). Run it again.")
        found = self.status(name, refresh=False) or {}
        if not (found.get("to_down") and 0 < found.get("autostop", 0) <= minutes):
            raise HostError(f"{machine} would not remove itself in time, so it was not used.")

    def status(self, name: str, refresh: bool = True) -> dict[str, Any] | None:
        """None if the machine is gone. Raises HostError if that cannot be told."""
        is_done, said = self._run("status", "--output", "json", *["--refresh"] * refresh, name)
        if is_done and (start := re.search(r"(?m)^\[", said)):
            with contextlib.suppress(ValueError):
                listed = json.JSONDecoder().raw_decode(said, start.start())[0]
                return next((dict(each) for each in listed if each["name"] == name), None)
        raise HostError(f"SkyPilot could not say what became of {name} ({_cause(said)})")

    def down(self, name: str) -> None:
        """Raises HostError unless it is gone."""
        _, said = self._run("down", "--yes", name)
        if self.status(name, refresh=False):
            raise HostError(f"{name} could not be released ({_cause(said)})")

    def ssh_options(self, name: str) -> list[str]:
        """SkyPilot's config checks no host key. This keeps the first one seen, and checks that."""
        generated, known = self._home / ".sky/generated", self._home / f"{name}.known_hosts"
        settings = {
            "IdentityFile": generated / f"ssh-keys/{name}.key",  # its own says ~, the user's home
            "UserKnownHostsFile": known,
            "StrictHostKeyChecking": "accept-new",
        }
        options = (word for key, each in settings.items() for word in ("-o", f'{key}="{each}"'))
        return ["-F", str(generated / "ssh" / name), *options]

    def _find_program(self) -> str:
        if stated := os.environ.get(SKY_VARIABLE):
            return os.path.abspath(shutil.which(stated) or stated)  # noqa: PTH100
        try:
            python = make(Recipe(requirements=[REQUIREMENT.format(self._cloud)]))
        except CandidateError as error:
            cause = str(error).partition("). ")[0].removeprefix("Its environment")
            raise HostError(f"SkyPilot's environment{cause}). Set {SKY_VARIABLE}.") from None
        return str(Path(python).with_name("sky"))

    def _furnish_home(self) -> None:
        """Of the user's own SkyPilot it takes the catalogs, and this cloud's part of the config.

        It builds a wheel of itself for each machine, and so needs pip's settings.
        """
        cloud, theirs = CLOUDS[self._cloud], Path.home()
        for name in (cloud.credentials, ".sky/catalogs", ".config/pip"):
            (link := self._home / name).parent.mkdir(parents=True, exist_ok=True)
            if (theirs / name).exists() and not os.path.lexists(link):
                link.symlink_to(theirs / name)
        stated = theirs / ".sky/config.yaml"
        has_config = stated.is_file() and stated.stat().st_size
        section = dict((has_config and read_yaml(stated).data.get(self._cloud)) or {})
        if cloud.has_role and section.get("remote_identity") in (None, "LOCAL_CREDENTIALS"):
            section["remote_identity"] = "NO_UPLOAD"
        config = {"allowed_clouds": [self._cloud]} | ({self._cloud: section} if section else {})
        write_whole(self._home / ".sky/config.yaml", json.dumps(config))

    @property
    def _health_url(self) -> str:
        return f"http://127.0.0.1:{self._port}/api/health"

    def _is_up(self) -> bool:
        import httpx

        with contextlib.suppress(httpx.TransportError):
            return httpx.get(self._health_url, trust_env=False, timeout=5).is_success
        return False

    def _command(self, *words: str) -> list[str]:
        """`env` drops the user's other variables, and leaves the cloud's out of `ps`."""
        kept = CLOUDS[self._cloud].variables
        dropped = (
            n for n in os.environ if not (_PLAIN_VARIABLES.fullmatch(n) or n.startswith(kept))
        )
        own = {
            "HOME": self._home,
            "PATH": os.pathsep.join([str(Path(self._program).parent), os.environ.get("PATH", "")]),
            "SKYPILOT_API_SERVER_LOCAL_PORT": self._port,
            "SKYPILOT_DISABLE_USAGE_COLLECTION": 1,
            "PYTHONUTF8": 1,
        }
        unset = (word for name in dropped if name != LEASH_MARK for word in ("-u", name))
        in_its_home = ["/bin/sh", "-c", 'cd && exec "$0" "$@"', self._program]
        return ["env", *unset, *(f"{k}={value}" for k, value in own.items()), *in_its_home, *words]

    def _run(self, *words: str, timeout_s: float = _COMMAND_S) -> tuple[bool, str]:
        """Whether it succeeded, and what it printed, which is also added to the home's log."""
        deadline_s = time.time() + timeout_s  # a cloud's clock runs while a laptop sleeps
        with (
            tempfile.TemporaryDirectory(prefix="chiptrial-") as scratch,
            Child(self._command(*words), Path(scratch, "log")) as child,
        ):
            while (code := child.wait(_POLL_S)) is None and time.time() < deadline_s:
                if self._ending.is_set():
                    raise InterruptedRunError
            said = re.sub(r"\x1b\[[\d;?]*[a-zA-Z]", "", child.output())
        if code is None:
            said += f"\nTimeoutError: it had not finished after {timeout_s / 60:g} minutes"
        with contextlib.suppress(OSError), (self._home / "commands.log").open("a") as log:
            log.write(f"$ sky {' '.join(words)}\n{said}\n")  # a full disk must not stop a release
        return code == 0, said


def _cause(said: str) -> str:
    """The cloud's own words, where SkyPilot passes them on."""
    errors = re.findall(r"handler error: (.*)", said)
    errors = errors or re.findall(r"(?m)^[\w.]*(?:Error|Exception): (.*)", said)
    return quoted((errors or said.strip().splitlines() or ["no reason given"])[-1]).rstrip(".")
