"""Takes steps on another host. A subclass supplies the way there, and nothing else."""

import contextlib
import dataclasses
import logging
import os
import shutil
from abc import abstractmethod
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Protocol, Self, TypeVar, cast

from pydantic import BaseModel

from chiptrial.errors import CandidateError
from chiptrial.execution import node
from chiptrial.execution.environments import package_of
from chiptrial.execution.shipping import HUB_FOLDER, MESSAGE_BYTES, Shipment, mirrored
from chiptrial.execution.steps import Executor, HostError, Listener, Step, StepReport
from chiptrial.execution.worker import Result, Work
from chiptrial.project import replacing
from chiptrial.spec.base import Spec, file_sha256
from chiptrial.spec.builds import Host
from chiptrial.spec.workload.faults import ALLOW_COMMANDS

log = logging.getLogger(__name__)

T = TypeVar("T")


class Channel(Protocol):
    def call(self, function: Callable[..., T], *args: Any) -> T:
        """Run a function of `node` there. Raises HostError."""


@dataclasses.dataclass(eq=False)
class RemoteExecutor(Executor):
    """For one candidate on one node. Results and tables come home to `inbox` after each step."""

    shipment: Shipment
    candidate: str
    inbox: Path

    def __post_init__(self) -> None:
        self._held = contextlib.ExitStack()  # the node, while it keeps replicas up
        self._held_channel: Channel | None = None

    @abstractmethod
    def reserved(
        self, whole_node: bool, one_process: bool = False
    ) -> contextlib.AbstractContextManager[Channel]:
        """Wait for the node. Even a question waits, so that it disturbs no one's measurement.

        With `one_process`, every call reaches the same process, which ends with the reservation
        and with us.
        """

    def connect(self) -> Self:
        """Send what the node lacks, and learn what it has."""
        shipment, project_id = self.shipment, self.shipment.project_id
        wanted, in_use = shipment.manifest(self.candidate), list(shipment.everything)
        with shipment.lock(str(self)), self.reserved(whole_node=False) as channel:
            if (theirs := channel.call(node.release)) != node.release():
                raise HostError(
                    f"{self} has chiptrial {theirs}, and this host {node.release()}. "
                    "Install the same."
                )
            lacking = channel.call(node.lacking, project_id, wanted, in_use)
            for message in shipment.messages(lacking):
                channel.call(node.receive, project_id, message)
            self._node = channel.call(node.describe, project_id, mirrored(shipment.folder))
        self._moved_texts = shipment.moved_texts(self.candidate, self._node.mirror)
        return self

    @property
    def host(self) -> Host:
        return self._node.host

    def versions(self, *distributions: str) -> dict[str, str]:
        installed = {package_of(name): version for name, version in self._node.versions}
        return {n: installed[package_of(n)] for n in distributions if package_of(n) in installed}

    def folder(self, step: Step[Any]) -> Path:
        return self.inbox / step.entry

    def has(self, step: Step[Any]) -> bool:
        if step.entry not in self._node.entries:
            return False  # if another candidate has made it since, `take` finds it
        with self._channel(whole_node=False) as channel:
            files = channel.call(node.cached, self.shipment.project_id, self._moved_step(step))
        self._keep(step, files)
        return bool(files)

    def take(self, step: Step[Any], listener: Listener) -> StepReport:
        if not (step.keeps_replicas and self._is_in_fresh_start):
            self._let_go()
        elif self._held_channel is None:
            reservation = self.reserved(whole_node=True, one_process=True)
            self._held_channel = self._held.enter_context(reservation)
        project_id, is_held = self.shipment.project_id, self._held_channel is not None
        with self._channel(whole_node=not step.is_build) as channel:
            listener.started(step.stage, step.candidate, f"{step.doing}, on {self}")
            reply = channel.call(node.take, project_id, self._moved_step(step), self._env, is_held)
        if isinstance(reply, str):
            raise HostError(f"On {self}: {reply}")
        report, files = reply
        self._keep(step, files)
        return report

    def disown(self, step: Step[Any]) -> None:
        with self._channel(whole_node=False) as channel:
            channel.call(node.disown, self.shipment.project_id, step.entry)

    def download(self, file: Path, sha256: str, to: Path) -> None:
        """A file of a step's folder, which takes its place only when it is whole."""
        project_id, name = self.shipment.project_id, file.relative_to(self.inbox).as_posix()
        with self._channel(whole_node=False) as channel, replacing(to) as partial:
            with partial.open("wb") as copy:
                while data := channel.call(node.read, project_id, name, copy.tell(), MESSAGE_BYTES):
                    copy.write(data)
            if file_sha256(partial) != sha256:
                raise HostError(f"{file.name} has changed on {self} since it was built.")

    def ask(
        self,
        function: Work[Result],
        job: Spec,
        timeout_s: float | None = None,
        python: str | None = None,
    ) -> Result:
        with self._channel(whole_node=False) as channel:
            reply = channel.call(node.ask, function, self._moved(job), timeout_s, python)
        if isinstance(reply, str):
            raise HostError(f"On {self}: {reply}")
        if isinstance(reply, CandidateError):
            raise reply
        return cast(Result, reply)

    @contextlib.contextmanager
    def _channel(self, whole_node: bool) -> Iterator[Channel]:
        """While we hold the node, a second reservation would wait for the first for ever."""
        if self._held_channel is None:
            with self.reserved(whole_node) as channel:
                yield channel
            return
        try:
            yield self._held_channel
        except BaseException:  # its process may be gone, or still busy: it is not asked to end
            self._held_channel = None
            self._held.close()
            raise

    def _let_go(self) -> None:
        channel, self._held_channel = self._held_channel, None
        with self._held:
            try:
                if channel:
                    channel.call(node.end_fresh_start, self.shipment.project_id)
            except HostError as error:  # every result is home, and the next step will meet it
                log.info("%s did not stop its replicas: %s", self, error)

    @property
    def _env(self) -> dict[str, str]:
        # Only this host can give that permission. No other variable is sent, so no secret is.
        env = {ALLOW_COMMANDS: os.environ.get(ALLOW_COMMANDS, "")}
        if self.shipment.has_hub_model:
            env["HF_HUB_CACHE"] = str(self._node.mirror / HUB_FOLDER)
        return env

    def _keep(self, step: Step[Any], files: node.Files) -> None:
        if step.repeated_for:
            shutil.rmtree(self.folder(step), ignore_errors=True)  # with the first attempt's tables
        self.folder(step).mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            (self.folder(step) / Path(name).name).write_bytes(content)

    def _moved_step(self, step: Step[Any]) -> Step[Any]:
        return dataclasses.replace(step, job=self._moved(step.job))

    def _moved(self, value: Any) -> Any:
        """As the node must read it: a step's folder is in its cache, and all else in its mirror."""
        match value:
            case str():
                return self._moved_texts.get(value, value)
            case Path() if value.is_relative_to(self.inbox):
                return self._node.cache / value.relative_to(self.inbox)
            case Path():
                return self._node.mirror / mirrored(value)
            case BaseModel():
                return value.model_copy(update=self._moved(dict(value)))
            case dict():
                return {key: self._moved(each) for key, each in value.items()}
            case list():
                return [self._moved(each) for each in value]
        return value
