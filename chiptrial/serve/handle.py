"""What a trial needs of a server, whoever wrote it and whoever started it."""

import contextlib
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import ClassVar
from urllib.parse import urlsplit

import psutil

from chiptrial.errors import CandidateError
from chiptrial.http_client import RATE_LIMITED, Client, Reply, api_key_in, import_httpx, proxy_notes
from chiptrial.meters.servers import MeteredServer
from chiptrial.meters.system import peak_resident_bytes
from chiptrial.processes import Child, family_of, free_port
from chiptrial.serve.config import ReplicaConfig, ReplicaStatus
from chiptrial.serve.placement import Slot, environment_of, pin
from chiptrial.targets.servers.base import ServerCommand, ServerTarget

_LAST_LINES = 60
_POLL_S = 0.02
_POLLS_PER_PROBE = 25
_BUSY = (RATE_LIMITED, 503)
_RESET_PEAK = "5"  # see proc_pid_clear_refs(5)
_STOP_GRACE_S = 10  # lets Triton free its shared memory, and `docker run` stop its container


class Replica(ABC):
    """It keeps its port across restarts, as one behind a balancer does."""

    ready_path: str
    infer_path: str
    start_order = 0  # it is started once those with a lower one are ready
    needs_front: ClassVar[bool] = False  # whether a pipeline's steps run in a process before it

    def __init__(
        self,
        config: ReplicaConfig,
        slot: Slot,
        log_file: Path,
        client: Client,
        server: ServerCommand,
    ) -> None:
        self.client, self.url = client, client.url
        self.startup_s: float | None = None  # its first, under no load; None for one at a URL
        self._job, self._cores, self.log_file = config.job, slot.cores, log_file
        self.command, self.env = server.command, environment_of(config.job, slot) | {**server.env}
        self._cache_variables = server.cache_variables
        self._account = config.account
        self._child: Child | None = None
        import_httpx()

    @abstractmethod
    def request_for(self, text: str, timeout_s: float) -> bytes:
        """The body that asks for the model's output for one text."""

    @abstractmethod
    def status(self, timeout_s: float) -> ReplicaStatus: ...

    @abstractmethod
    def _probe(self) -> bytes | None:
        """A cheap request that queues as the load's do. None if it has had no load."""

    @property
    def child(self) -> Child | None:
        """Its present process, unless it is a server at a URL."""
        return self._child

    def start(self) -> None:
        self._started_s = time.monotonic()
        if self.command:
            caches = {v: tempfile.mkdtemp(dir=self.log_file.parent) for v in self._cache_variables}
            self._child = Child(self.command, self.log_file, self.env | caches)
            pin(self._child.pid, self._cores)

    def wait_ready(self, timeout_s: float) -> None:
        while self._child:
            if self._answers(self.ready_path):
                self.startup_s = self.startup_s or time.monotonic() - self._started_s
                return
            self.check_alive(wait_s=_POLL_S)
            self._check_worth_waiting(timeout_s)

    def check_alive(self, wait_s: float = 0) -> None:
        if self._child and self._child.wait(wait_s) is not None:
            raise CandidateError(f"The replica {self.client.quoted(self._child.last_words())}")

    def drain(self, timeout_s: float) -> None:
        """Until it has worked off what earlier runs left behind. Raises CandidateError if not.

        Many servers go on with requests whose clients have left. A new one waits behind those.
        """
        deadline_s = time.monotonic() + timeout_s
        while (left_s := deadline_s - time.monotonic()) > 0:
            self.check_alive()
            has_answered = self._answers_probe(left_s)
            for _ in range(_POLLS_PER_PROBE):  # its count may lag behind its answer
                if has_answered and not self._holds_requests():
                    return
                time.sleep(_POLL_S)
        raise CandidateError(f"The replica was still busy after {timeout_s:.0f} s.")

    def forget_peak_memory(self) -> None:
        """Of the host, where Linux lets it begin again from what is held now."""
        for process in self._processes():
            with contextlib.suppress(OSError):
                Path(f"/proc/{process.pid}/clear_refs").write_text(_RESET_PEAK)

    def last_lines(self) -> list[str]:
        text = self._child.output() if self._child else ""
        return [self.client.quoted(line) for line in text.splitlines()[-_LAST_LINES:]]

    def kill(self) -> int:
        """SIGKILL, with no chance to finish what it holds. Returns the exit code."""
        if self._child is None:
            raise CandidateError("A server at a URL is not ours to kill.")
        return self._child.kill()

    def stop(self) -> None:
        """End it once the runs are over."""
        if self._child:
            self._child.kill()

    def ask(self, path: str, body: bytes | None, timeout_s: float) -> Reply:
        """One request outside any timed run. Anything but success stops the candidate."""
        reply = self._send(path, body, timeout_s)
        if reply.status != 200:
            raise CandidateError(self._refusal(path, reply))
        return reply

    def _send(self, path: str, body: bytes | None, timeout_s: float) -> Reply:
        try:
            return self._paid_for(self.client, path, body, timeout_s)
        except OSError as error:
            cause = error
        # Raised out here, so that no traceback holds the server's words unfiltered.
        self.check_alive(wait_s=0.5)
        if isinstance(cause, TimeoutError):
            raise CandidateError(
                f"The replica gave no answer within {timeout_s:g} s. "
                "If it is only slow, raise timeouts.request_s."
            )
        raise CandidateError(self._unreachable(self.client.quoted(str(cause))))

    def _paid_for(self, client: Client, path: str, body: bytes | None, timeout_s: float) -> Reply:
        if self._account is None or body is None:
            return client.send(path, body, timeout_s)
        reserved = self._account.reserve(body)
        if (reply := client.send(path, body, timeout_s)).status < 300:
            self._account.settle_answer(reserved, reply.body)
        else:
            self._account.refund(reserved)
        return reply

    def _answers_probe(self, timeout_s: float) -> bool:
        """By the load's way, so through any pipeline. False while its queue is full."""
        if (body := self._probe()) is None:
            return True
        try:
            client = replace(self.client, url=self.url)
            reply = self._paid_for(client, self.infer_path, body, timeout_s)
        except OSError as error:
            raise CandidateError(self._unreachable(self.client.quoted(str(error)))) from None
        if reply.status not in (200, *_BUSY):
            raise CandidateError(self._refusal(self.infer_path, reply))
        return reply.status == 200

    def _holds_requests(self) -> bool:
        """By its own count, since one that batches tokens lets a short request overtake."""
        if self._child is None:  # a server at a URL may have other users
            return False
        figures = MeteredServer(self.client.url, self.client.headers).read()
        return any(figures.get(f"server.requests_{state}") for state in ("waiting", "running"))

    def _processes(self) -> list[psutil.Process]:
        if self._child is None or self._child.wait(0) is not None:
            return []
        return family_of(self._child.pid)

    def _answers(self, path: str) -> bool:
        with contextlib.suppress(OSError):  # it is polled until it listens
            return self.client.send(path, None, timeout_s=1).status == 200
        return False

    def _check_worth_waiting(self, timeout_s: float) -> None:
        if time.monotonic() - self._started_s > timeout_s:
            raise CandidateError(
                f"The replica was not ready after {timeout_s:g} s. "
                "If it is only slow, raise timeouts.start_s."
            )

    def _refusal(self, path: str, reply: Reply) -> str:
        said = self.client.quoted(reply.body.decode(errors="replace"))
        return f"The replica answered HTTP {reply.status}: {said}"

    def _unreachable(self, cause: str) -> str:
        return f"The replica gave no answer ({cause})."


class ForeignReplica(Replica):
    """A target's server or the user's, which may start processes of its own or want a key."""

    def __init__(
        self,
        config: ReplicaConfig,
        slot: Slot,
        folder: Path,
        target: ServerTarget,
        env: Mapping[str, str] | None = None,
    ) -> None:
        deployment, port = config.job.deployment, config.port or free_port()
        address = target.address(deployment, port)
        client = Client(address.url, api_key_in(address.key_variable), address.key_header)
        server = target.command(config.job, config.built, port)
        if target.serving(deployment) == "command":
            server = replace(server, command=in_folder(config.folder, server.command))
        self._key_variable, self._server_settings = address.key_variable, server.settings
        self.start_order = slot.place if target.starts_alone else 0
        server = replace(server, env={**(env or {}), **server.env})
        super().__init__(config, slot, folder / f"replica-{port}.log", client, server)

    def kill(self) -> int:
        if self._child and not self._holds_its_port():
            raise CandidateError(
                "The server runs outside the command's own processes, as under `docker run`, so "
                "killing them would not stop it. For a failure run, start the server directly."
            )
        return self._end(self._processes())

    def stop(self) -> None:
        if self._child:
            processes = self._processes()
            _terminate(processes)
            self._end(processes)

    def _end(self, processes: list[psutil.Process]) -> int:
        code = super().kill()
        for process in processes:  # some servers put their workers in a group of their own
            with contextlib.suppress(psutil.Error):
                process.kill()
        return code

    def _holds_its_port(self) -> bool:
        port = urlsplit(self.client.url).port
        for process in self._processes():
            with contextlib.suppress(psutil.Error):
                sockets = process.net_connections("tcp")
                if any(s.status == psutil.CONN_LISTEN and s.laddr.port == port for s in sockets):
                    return True
        return False

    def _memory_bytes(self) -> int | None:
        peaks = (peak_resident_bytes(process.pid) for process in self._processes())
        return sum(peaks) if self._holds_its_port() else None

    def _placement_notes(self) -> list[str]:
        notes = []
        if self._child is None:
            notes.append(
                "Whatever is behind the URL counts as one replica, and the network's time as its "
                "own. Only commands that the workload gives under faults can stop it."
            )
        elif not self._holds_its_port():
            notes.append("It ran outside the command's processes, and so on cores of its choosing.")
        return notes + proxy_notes(self.client.url)

    def _refusal(self, path: str, reply: Reply) -> str:
        if problem := self._access_problem(path, reply):
            return problem
        said = self.client.quoted(reply.body.decode(errors="replace")) or "no reason given"
        return (
            f"The server answered HTTP {reply.status} at {path}: {said}. "
            "Check the candidate's settings."
        )

    def _access_problem(self, path: str, reply: Reply) -> str:
        """The message for a refused key, a redirect or a lasting rate limit, and else nothing."""
        answered = f"The server answered HTTP {reply.status} at {path}"
        if reply.status in (401, 403):  # not quoted: servers repeat part of a key that they refuse
            variable = self._key_variable or "a variable, and name it in api_key_env"
            return f"{answered}. Put a valid key in {variable}."
        if reply.status == RATE_LIMITED:
            said = self.client.quoted(reply.body.decode(errors="replace"))
            return f"{answered}, for longer than can be waited out ({said}). Raise its quota."
        if 300 <= reply.status < 400:
            return f"{answered}. Give the URL that it redirects to."
        return ""

    def _unreachable(self, cause: str) -> str:
        if self._child:
            return super()._unreachable(cause)
        return (
            f"{self.url} gave no answer ({cause}). Check the URL, and that the server is running."
        )


def start_all(replicas: Collection[Replica], timeout_s: float) -> None:
    """Until all are ready: at once, but for those that would race for one device's memory."""
    for order in sorted({replica.start_order for replica in replicas}):
        together = [replica for replica in replicas if replica.start_order == order]
        for replica in together:
            replica.start()
        for replica in together:
            replica.wait_ready(timeout_s)


def _terminate(processes: list[psutil.Process]) -> None:
    deadline_s = time.monotonic() + _STOP_GRACE_S
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.terminate()
    for process in processes:
        with contextlib.suppress(psutil.Error):
            # One shell among them is our own, which waits to kill the rest.
            while process.name() != "sh" and process.status() != psutil.STATUS_ZOMBIE:
                if time.monotonic() > deadline_s:
                    return
                time.sleep(0.02)


def in_folder(folder: Path, command: Sequence[str]) -> list[str]:
    return ["/bin/sh", "-c", 'cd "$0" && exec "$@"', str(folder), *command]
