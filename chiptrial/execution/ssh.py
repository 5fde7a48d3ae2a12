"""Takes steps on a host that the user's own `ssh` reaches: setting it up, and staying in touch."""

import base64
import contextlib
import functools
import io
import logging
import os
import pickle
import re
import shlex
import signal
import subprocess
import tempfile
import threading
import time
import zipfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import IO, Any, Self, TypeVar, cast

from chiptrial.disk import lack_of_space
from chiptrial.errors import CandidateError
from chiptrial.execution import node
from chiptrial.execution.cache import source_files, source_sha256
from chiptrial.execution.environments import (
    CORE,
    OWN_FOLDER,
    PYTHON_VERSION,
    core_recipe,
    install_problem,
    needed_for,
    package_of,
)
from chiptrial.execution.remote import RemoteExecutor
from chiptrial.execution.session import GREETING
from chiptrial.execution.steps import (
    HostError,
    HostLostError,
    InterruptedRunError,
    Listener,
    StepReport,
)
from chiptrial.masking import quoted
from chiptrial.processes import guarded
from chiptrial.spec.base import Spec
from chiptrial.spec.candidate import Candidate

log = logging.getLogger(__name__)

T = TypeVar("T")

SSH_VARIABLE = "CHIPTRIAL_SSH"
# None of these weakens the check of a host's key. With nobody to ask, a new key is refused.
_OPTIONS = (
    *("BatchMode=yes", "ConnectTimeout=15", "ServerAliveInterval=5", "ServerAliveCountMax=6"),
    *("ForwardAgent=no", "ForwardX11=no", "ClearAllForwardings=yes"),
    *("RequestTTY=no", "RemoteCommand=none"),
)
_SSH_FAILED = 255  # any other exit code is the remote command's
_RETRY_S = 2
_MAX_DROPS = 10  # within one call
_REMEDIES = {
    "IDENTIFICATION HAS CHANGED": "Its key has changed. If you expect that, remove the old one "
    "with ssh-keygen -R, and connect once by hand",
    "Host key verification failed": "Its key is not known. Connect once by hand, and check the "
    "fingerprint",
    "Permission denied|Too many authentication": "It refused your key. Check the user and the "
    "key, and add one that has a passphrase to your agent",
    "Could not resolve": "Its name is not known. Check placement.ssh and your SSH config",
}
_HAS_THE_CORE = """
import importlib.metadata, sys
assert "%d.%d" % sys.version_info[:2] == sys.argv[1]
list(map(importlib.metadata.version, sys.argv[2:]))
"""
_UNPACK = """
import base64, io, os, sys, tempfile, zipfile
packed, code = base64.b64decode(sys.stdin.read()), sys.argv[1]
if not os.path.isdir(code):
    os.makedirs(os.path.dirname(code), exist_ok=True)
    draft = tempfile.mkdtemp(dir=os.path.dirname(code))
    zipfile.ZipFile(io.BytesIO(packed)).extractall(draft)
    os.path.isdir(code) or os.rename(draft, code)
"""
_SET_UP = """
python={stated}
case $python in "~/"*) python=$HOME/${{python#"~/"}};; esac
if ! "$python" -c {has_the_core} 2>/dev/null </dev/null; then
{make_the_core}
fi
code={own_folder}/code/{release}
"$python" -c {unpack} "$code" <<'END'
{packed}
END
printf '\\n%s\\n%s\\n' "$python" "$code/chiptrial/launch.py"
"""


@dataclass(frozen=True)
class Destination:
    host: str  # as `ssh` takes it
    options: Sequence[str] = ()  # of `ssh`, before our own
    why_gone: Callable[[], str] = lambda: ""  # asked while it is away; empty if it may come back


class _DroppedError(Exception):
    """With what `ssh` said."""


class Connections:
    """A run's. Each candidate's thread has its own, and closing this ends them all."""

    def __init__(self, listener: Listener, wait_s: float, ending: threading.Event) -> None:
        self.listener, self.wait_s, self.ending = listener, wait_s, ending
        self._turns: dict[str, threading.Lock] = {}
        self._open: set[subprocess.Popen[bytes]] = set()

    def turn(self, host: str) -> threading.Lock:
        return self._turns.setdefault(host, threading.Lock())

    def close(self) -> None:
        for process in list(self._open):
            _kill(process)

    @contextlib.contextmanager
    def running(self, to: Destination, *words: str) -> Iterator["_Command"]:
        """As with GIT_SSH_COMMAND, a shell reads the user's command."""
        own = [word for option in _OPTIONS for word in ("-o", option)]
        shell = ["/bin/sh", "-c", f'{os.environ.get(SSH_VARIABLE) or "ssh"} "$@"', "ssh"]
        with tempfile.TemporaryFile() as said:
            process = subprocess.Popen(
                [*shell, *to.options, *own, to.host, shlex.join(words)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=said,
                start_new_session=True,
            )
            self._open.add(process)
            try:
                with guarded(["/bin/sh", "-c", f"kill -s KILL -- -{process.pid} 2>/dev/null"]):
                    if self.ending.is_set():
                        raise InterruptedRunError
                    yield _Command(process, said)
            finally:
                self._open.discard(process)
                _kill(process)
                with contextlib.suppress(BrokenPipeError), process:  # it may hold unsent bytes
                    pass


def _kill(process: subprocess.Popen[bytes]) -> None:
    if process.poll() is None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)


@dataclass(frozen=True)
class _Command:
    process: subprocess.Popen[bytes]
    stderr: IO[bytes]

    def failure(self) -> str:
        """Once it has ended: what the remote command said. Raises if it was the link that ended."""
        code = self.process.wait()
        self.stderr.seek(0)
        said = self.stderr.read().decode(errors="replace")
        if code in (0, _SSH_FAILED) or code < 0 or code > 128:
            raise _DroppedError(said)
        return said


class _Replies(pickle.Unpickler):
    """A host that has been broken into must not get to run code here."""

    def find_class(self, module: str, name: str) -> Any:
        if module.startswith("pathlib") and name == "PosixPath":
            return super().find_class(module, name)
        if module.startswith("chiptrial.") and "__main__" not in module and "." not in name:
            found = super().find_class(module, name)
            plain = (Spec, CandidateError, StepReport, node.NodeFacts)
            if isinstance(found, type) and issubclass(found, plain):
                return found
        raise HostError(f"A host answered with a {quoted(name)}, which no step gives.")


@dataclass(eq=False)
class SshExecutor(RemoteExecutor):
    """Every call can be repeated, which is all that it takes to pick up after a lost link."""

    connections: Connections
    destination: Destination
    stated: Candidate
    shown: str  # its name in messages
    work: str = ""  # the task, whose own packages the core then has
    _launcher: list[str] = field(default_factory=list, init=False)
    _host_name: bytes | None = field(default=None, init=False)
    _session: _Command | None = field(default=None, init=False)
    _session_end: contextlib.ExitStack = field(default_factory=contextlib.ExitStack, init=False)
    _lost_s: float | None = field(default=None, init=False)

    has_only_the_core = True

    def __str__(self) -> str:
        return self.shown

    def connect(self) -> Self:
        self.connections.listener.started("screen", self.candidate, f"setting up {self}")
        try:
            with self.connections.running(self.destination, "true") as command:
                if command.process.wait():
                    said = quoted(command.failure())
                    raise HostError(f"{self} runs no command ({said}). Check {SSH_VARIABLE}.")
        except _DroppedError as error:
            raise HostError(_unreachable(self.shown, str(error))) from None
        with self.reserved(whole_node=False):
            self._launcher, self._lost_s = self._in_touch(self._set_up), None
        return super().connect()

    def close(self) -> None:
        self._session = None
        self._session_end.close()

    @contextlib.contextmanager
    def reserved(self, whole_node: bool, one_process: bool = False) -> Iterator[Self]:
        with self.connections.turn(self.destination.host):
            yield self

    def call(self, function: Callable[..., T], *args: Any) -> T:
        value, error = self._in_touch(lambda: self._exchange(pickle.dumps((function, args))))
        if error:
            raise HostError(self._problem(error))
        return cast(T, value)

    def _set_up(self) -> list[str]:
        """The core and our code, unless they are there. Gives the command that runs a module."""
        core = [package_of(line) for line in (*CORE, *needed_for(self.work)) if ";" not in line]
        script = _SET_UP.format(
            stated=shlex.quote(self.stated.python or ""),
            has_the_core=shlex.join([_HAS_THE_CORE, PYTHON_VERSION, *core]),
            make_the_core=core_recipe(self.stated.environment, self.work).script,
            own_folder=OWN_FOLDER,
            release=source_sha256()[:16],
            unpack=shlex.quote(_UNPACK),
            packed=_packed_source(),
        )
        with self.connections.running(self.destination, "sh", "-e") as command:
            printed, _ = command.process.communicate(script.encode())
            if command.process.returncode:
                raise HostError(f"On {self}: {install_problem(command.failure())}")
        python, launcher = printed.decode(errors="replace").splitlines()[-2:]
        return [python, "-P", launcher]

    def _exchange(self, request: bytes) -> tuple[Any, str]:
        session = self._session or self._open_session()
        assert session.process.stdin
        assert session.process.stdout
        try:
            session.process.stdin.write(request)
            session.process.stdin.flush()
            return cast(tuple[Any, str], _Replies(session.process.stdout).load())
        except (BrokenPipeError, EOFError, pickle.UnpicklingError):
            raise HostError(self._problem(session.failure())) from None

    def _open_session(self) -> _Command:
        words = [*self._launcher, "chiptrial.execution.session", self.shipment.project_id]
        running = self.connections.running(self.destination, *words, self.candidate)
        session = self._session_end.enter_context(running)
        assert session.process.stdout
        greeting = next((line for line in session.process.stdout if GREETING in line), None)
        if greeting is None:
            raise HostError(self._problem(session.failure()))
        if greeting != (self._host_name or greeting):
            raise HostError(f"{self} now leads to another machine. Name one machine.")
        self._session, self._host_name, self._lost_s = session, greeting, None
        return session

    def _in_touch(self, attempt: Callable[[], T]) -> T:
        """A sleeping laptop's clock stands still, so it has the whole wait once it wakes."""
        connections, drops, has_warned = self.connections, 0, False
        while drops < _MAX_DROPS:
            try:
                return attempt()
            except _DroppedError as error:
                log.info("The connection to %s ended: %s", self, error)
                said = str(error)
            self.close()
            if self._lost_s is None:  # once is no news: an idle session ends by itself
                self._lost_s, drops, has_warned = time.monotonic(), drops + 1, False
            elif why := self.destination.why_gone():
                raise HostLostError(why)
            elif time.monotonic() - self._lost_s > connections.wait_s:
                raise HostLostError(
                    f"{self} was lost, and did not come back within {connections.wait_s:g} s "
                    f"({_last_line(said)})"
                )
            elif not has_warned:
                has_warned = True
                connections.listener.waiting(f"{self} does not answer. Its step goes on there")
            if connections.ending.wait(_RETRY_S * has_warned):
                raise InterruptedRunError
        raise HostLostError(f"{self} dropped the connection {drops} times in one step")

    def _problem(self, said: str) -> str:
        if lack := lack_of_space(said):
            return (
                f"The disk of {self} is full ({quoted(lack)}). Free some space there, or point "
                "its CHIPTRIAL_NODE_FOLDER at a larger disk, and run it again."
            )
        return (
            f"{self} could not work for chiptrial ({_last_line(said)}). See the logs under its "
            "~/.cache/chiptrial."
        )


def _unreachable(host: str, said: str) -> str:
    remedies = (remedy for sign, remedy in _REMEDIES.items() if re.search(sign, said))
    remedy = next(remedies, "Check that it is up, and that ssh reaches it from this host")
    return f"{host} cannot be reached ({_last_line(said)}). {remedy}."


def _last_line(said: str) -> str:
    return quoted(said.strip().rpartition("\n")[2]).rstrip(".") or "no reason given"


@functools.cache
def _packed_source() -> str:
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for name, path in source_files().items():
            archive.write(path, f"chiptrial/{name}")
    return base64.encodebytes(packed.getvalue()).decode()
