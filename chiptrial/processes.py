"""Child processes that cannot outlive us, even if we are killed outright."""

import contextlib
import fcntl
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Self

from chiptrial.masking import secrets_in, without_secrets

if TYPE_CHECKING:
    import psutil

# The shell leaves a watcher on our end of a pipe, then becomes the command. However we end, the
# pipe closes, and the watcher kills the command's whole process group. Where there is a /proc, it
# first finds those that have left the group, by a mark in their environment.
LEASH_MARK = "CHIPTRIAL_LEASH"
_LEASH = (
    "mark=$1; shift; exec 3<&0; { trap '' TERM; read _ <&3; "
    f"kill -KILL $(grep -lsxz {LEASH_MARK}=$mark /proc/[0-9]*/environ | tr -cs 0-9 ' '); "
    "kill -KILL 0; "
    f'}} >/dev/null 2>&1 & export {LEASH_MARK}=$mark; exec "$@" </dev/null 3<&-'
)
# This one runs the command instead, unless it is sent a line first.
_GUARD = 'trap "" TERM; read _ && exit; trap - TERM; exec "$@" </dev/null'
# And this one leaves it running, with nobody to wait for it.
_DETACH = 'exec 2<&0; "$@" <&2 2>/dev/null &'
_STOP_WAIT_S = 5
_CATCH_UP_S = 30


def module_command(module: str, *args: object, python: str | None = None) -> list[str]:
    """The command that runs one of our modules. -P keeps the user's folder off its path."""
    launcher = Path(__file__).with_name("launch.py")
    return [python or sys.executable, "-P", str(launcher), module, *map(str, args)]


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


@contextlib.contextmanager
def locked(path: Path, on_wait: Callable[[], None], shared: bool = False) -> Iterator[None]:
    """Wait for any other process that holds it. The system frees the lock when its holder dies."""
    kind = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    # In /tmp, even root may not ask to create a file that is another user's.
    mode = "a" if not path.exists() else "r+" if os.access(path, os.W_OK) else "r"
    with path.open(mode) as file:
        try:
            fcntl.flock(file, kind | fcntl.LOCK_NB)
        except BlockingIOError:
            on_wait()
            fcntl.flock(file, kind)
        yield


def unleashed_env() -> dict[str, str]:
    """Our environment, for a process that the leash on us must spare."""
    return {name: value for name, value in os.environ.items() if name != LEASH_MARK}


@contextlib.contextmanager
def guarded(command: Sequence[str]) -> Iterator[None]:
    """Have this command run if we are killed within the block, and so cannot tidy up ourselves."""
    guard = subprocess.Popen(
        ["/bin/sh", "-c", _GUARD, "chiptrial", *command],
        stdin=subprocess.PIPE,
        env=unleashed_env(),
        start_new_session=True,
    )
    try:
        yield
    finally:
        guard.communicate(b"\n")


class _MaskedLog:
    """A file that is appended to through `log_writer`, if there are secrets to keep out of it."""

    def __init__(self, path: Path, secrets: list[str]) -> None:
        self._path, self._secrets = path, secrets
        self._writer: socket.socket | None = None

    @contextlib.contextmanager
    def opened(self) -> Iterator[int]:
        """A descriptor to give a child."""
        with self._path.open("ab") as file:
            if not self._secrets:
                yield file.fileno()
                return
            self._writer, theirs = socket.socketpair()
            script = Path(__file__).with_name("log_writer.py")
            command = [sys.executable, "-I", "-S", str(script), str(theirs.fileno())]
            with (
                theirs,
                subprocess.Popen(
                    ["/bin/sh", "-c", _DETACH, "chiptrial", *command],
                    stdin=subprocess.PIPE,
                    stdout=file,
                    stderr=subprocess.DEVNULL,
                    pass_fds=[theirs.fileno()],
                    env=unleashed_env(),
                    start_new_session=True,
                ) as starter,
            ):
                assert starter.stdin
                words = (os.fsencode(secret).hex() for secret in self._secrets)
                self._writer.sendall(f"{' '.join(words)}\n".encode())
                yield starter.stdin.fileno()

    def catch_up(self) -> None:
        """Wait until the file holds all that was printed so far."""
        if self._writer:
            with contextlib.suppress(OSError):  # it has ended, or is closed: all is written
                self._writer.settimeout(_CATCH_UP_S)
                self._writer.send(b"?")
                self._writer.recv(1)

    def close(self) -> None:
        self.catch_up()
        if self._writer:
            self._writer.close()

    def read(self) -> str:
        self.catch_up()
        return self._path.read_text(errors="replace")


class Child:
    """A command in a process group of its own, with its output appended to a log.

    Servers print their settings. So the secrets in its environment, in the command and in
    whatever else was `stated` for it are masked before they reach the log.
    """

    def __init__(
        self,
        command: Sequence[str],
        log: Path,
        env: Mapping[str, str] | None = None,
        stated: object = None,
        pass_fds: Sequence[int] = (),
    ) -> None:
        self._env = {**unleashed_env(), **(env or {})}
        self._stated = [list(command), stated]
        self._log = _MaskedLog(log, secrets_in(self._env, self._stated))
        with self._log.opened() as output:
            self._process = subprocess.Popen(
                ["/bin/sh", "-c", _LEASH, "chiptrial", os.urandom(8).hex(), *command],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                env=self._env,
                pass_fds=pass_fds,
                start_new_session=True,
            )
        self.pid = self._process.pid

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def wait(self, timeout_s: float | None) -> int | None:
        """The exit code, or None if it is still running after this long."""
        try:
            return self._process.wait(timeout_s)
        except subprocess.TimeoutExpired:
            return None

    def wait_for_url(self, url: str, timeout_s: float) -> bool:
        """Whether it came to answer on this machine, before it ended or the time ran out."""
        import httpx  # a candidate's interpreter lacks it, and starts no such server

        deadline_s = time.monotonic() + timeout_s
        with httpx.Client(trust_env=False, timeout=5) as direct:
            while self.wait(0.1) is None and time.monotonic() < deadline_s:
                with contextlib.suppress(httpx.TransportError):  # it is not listening yet
                    if direct.get(url).is_success:
                        return True
        return False

    def kill(self, grace_s: float = 0) -> int:
        """End the whole group, first with SIGTERM if given time, and return the exit code."""
        lifeline = self._process.stdin
        if lifeline and not lifeline.closed:
            if grace_s:
                self._process.terminate()
                self.wait(grace_s)
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)
            lifeline.close()
            self._process.wait()
            self._log.close()
        return self._process.wait()

    @contextlib.contextmanager
    def frozen(self) -> Iterator[bool]:
        """Stop it and all that it started, for the block. Gives whether all were seen to stop."""
        import psutil

        family = family_of(self.pid)

        def signal_all(number: signal.Signals) -> None:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, number)
            for process in family:  # some servers put their workers in a group of their own
                with contextlib.suppress(psutil.Error):
                    process.send_signal(number)

        # The leash's watcher is stopped with the rest, and must be woken to do its work.
        pids = [f"-{self.pid}", *(str(process.pid) for process in family)]
        with guarded(["/bin/sh", "-c", 'kill -s CONT -- "$@" 2>/dev/null', "chiptrial", *pids]):
            try:
                signal_all(signal.SIGSTOP)
                yield _come_to_a_stop([process.pid for process in family])
            finally:
                signal_all(signal.SIGCONT)

    def next_log(self, log: Path, stated: object) -> contextlib.AbstractContextManager[int]:
        """A descriptor to send it, for its output from now on. Earlier secrets stay masked."""
        self._log.close()
        self._stated.append(stated)
        self._log = _MaskedLog(log, secrets_in(self._env, self._stated))
        return self._log.opened()

    def flush_log(self) -> None:
        self._log.catch_up()

    def output(self) -> str:
        """Its log so far."""
        return self._log.read()

    def last_words(self) -> str:
        """How it ended, with the last line of its log."""
        code = self._process.returncode or 0
        ending = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited {code}"
        lines = self.output().strip().splitlines()
        return f"{ending}: {without_secrets(lines[-1]).strip()[:500]}" if lines else ending


def family_of(pid: int) -> list["psutil.Process"]:
    """It and all that it started. Empty if it has gone."""
    import psutil

    try:
        first = psutil.Process(pid)
        return [first, *first.children(recursive=True)]
    except psutil.Error:
        return []


def _come_to_a_stop(pids: list[int]) -> bool:
    """Whether the first has stopped, and every other has stopped or ended."""
    import psutil

    def state(pid: int) -> str:
        with contextlib.suppress(psutil.Error):
            return str(psutil.Process(pid).status())
        return psutil.STATUS_ZOMBIE

    deadline_s = time.monotonic() + _STOP_WAIT_S
    while pids and time.monotonic() < deadline_s:
        states = [state(pid) for pid in pids]
        if set(states) <= {psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE}:
            return states[0] == psutil.STATUS_STOPPED
        time.sleep(0.002)
    return False
