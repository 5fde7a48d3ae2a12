"""Starting and stopping a candidate's replicas, and keeping them up from one step to the next."""

import contextlib
import logging
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from chiptrial.errors import CandidateError
from chiptrial.meters.recording import note_launch, note_ready
from chiptrial.ml_tasks import find_task
from chiptrial.serve.config import ReplicaConfig
from chiptrial.serve.dependencies import dependencies_running, in_front_of
from chiptrial.serve.handle import Replica, start_all
from chiptrial.serve.kserve_replicas import EndpointReplica, OwnReplica
from chiptrial.serve.openai_replica import OpenAiReplica
from chiptrial.serve.placement import Slot, cores_left, pin, slots_for, usable_cores
from chiptrial.serve.transcription import TranscriptionReplica
from chiptrial.targets.registry import find_target
from chiptrial.targets.servers.base import GenerationTarget

__all__ = ["Replica", "deployed", "kept_up", "none_kept", "running", "unstarted"]

log = logging.getLogger(__name__)

_DRAIN_S = 30  # and the time of a start: after that, starting anew is the quicker way to be idle


@dataclass(frozen=True)
class _Member:
    slot: Slot
    replica: Replica
    stack: contextlib.ExitStack  # stops it, and any front


class _Fleet:
    """The replicas of one config, with their pipeline's dependencies."""

    def __init__(self, config: ReplicaConfig) -> None:
        self.config = config
        self._members: list[_Member] = []
        self._shared = contextlib.ExitStack()
        self._served: tuple[ReplicaConfig, Path] | None = None  # with its URLs; and their folder

    @property
    def replicas(self) -> list[Replica]:
        return [member.replica for member in self._members]

    def keep_for(self, config: ReplicaConfig, slots: list[Slot], timeout_s: float) -> None:
        """Stop all but the replicas that are just as a start in these slots would leave them."""
        ours = [member.slot for member in self._members]
        dependencies = config.pipeline.pipeline.dependencies if config.pipeline else []
        # A dependency that we start is confined to the cores that the replicas leave.
        if config != self.config or (ours != slots and any(d.command for d in dependencies)):
            self.stop()
        self.config = config
        while [member.slot for member in self._members] != slots[: len(self._members)]:
            self._members.pop().stack.close()
        try:
            for replica in self.replicas:
                replica.drain(min(_DRAIN_S + (replica.startup_s or 0), timeout_s))
                replica.forget_peak_memory()
        except CandidateError as error:
            log.warning("The last step's replicas are not fit to go on with. %s", error)
            self.stop()

    def fill(self, slots: list[Slot], timeout_s: float) -> None:
        """Start those that are missing."""
        config, folder = self._served = self._served or self._set_up(timeout_s)
        first = len(self._members)
        for slot in slots[first:]:
            new = _Member(slot, _new_replica(config, slot, folder), contextlib.ExitStack())
            new.stack.callback(new.replica.stop)
            self._members.append(new)
        start_all(self.replicas[first:], timeout_s)
        for new in self._members[first:]:  # load goes to `url`, and checks to `client`
            if config.pipeline and new.replica.needs_front:
                url, at = new.replica.url, (config.job.listens_on, config.port)
                front = in_front_of(url, config.pipeline, new.slot.cores, timeout_s, at)
                new.replica.url = new.stack.enter_context(front)

    def stop(self) -> None:
        members, self._members, self._served = self._members, [], None
        with self._shared:
            for member in members:
                self._shared.push(member.stack)

    def _set_up(self, timeout_s: float) -> tuple[ReplicaConfig, Path]:
        config, enter = self.config, self._shared.enter_context
        if config.pipeline:
            pipeline = enter(dependencies_running(config.pipeline, timeout_s))
            config = config.model_copy(update={"pipeline": pipeline})
        return config, Path(enter(tempfile.TemporaryDirectory(prefix="chiptrial-")))


class _Keeping:
    """This process's: whether a block leaves its replicas up, and those that the last one left."""

    is_on = False
    fleet: _Fleet | None = None


@contextlib.contextmanager
def running(config: ReplicaConfig, count: int, start_timeout_s: float) -> Iterator[list[Replica]]:
    """Ready and idle replicas, with the calling thread kept off their cores if any are left."""
    deployment, cores = config.job.deployment, usable_cores()
    is_local = find_target(deployment.target, config.job.task).serving(deployment) != "url"
    slots = slots_for(deployment, count, cores, config.host_devices)
    fleet, _Keeping.fleet = _Keeping.fleet or _Fleet(config), None
    with contextlib.ExitStack() as stack:
        stack.callback(pin, 0, cores)
        stopping = stack.enter_context(contextlib.ExitStack())
        stopping.callback(fleet.stop)
        fleet.keep_for(config, slots, start_timeout_s)
        inherited = [url for each in fleet.replicas for url in (each.url, each.client.url)]
        devices = sorted({device for slot in slots for device in slot.devices})
        note_launch(deployment.device, devices, is_local)
        pin(0, cores_left(slots, cores))  # a pipeline's dependencies too
        with _logs_kept_on_failure(fleet):
            fleet.fill(slots, start_timeout_s)
            replicas = fleet.replicas
            startups_s = {each.url: each.startup_s for each in replicas}
            behind = [each.client.url for each in replicas if each.client.url != each.url]
            note_ready(startups_s, replicas[0].client.headers, behind, inherited)
            yield replicas
            if config.account:
                config.account.check()
        if _Keeping.is_on and _Keeping.fleet is None:
            _Keeping.fleet = fleet
            stopping.pop_all()


@contextlib.contextmanager
def deployed(config: ReplicaConfig, start_timeout_s: float) -> Iterator[Replica]:
    fleet = _Fleet(config)
    try:
        with _logs_kept_on_failure(fleet):
            fleet.fill([_deployed_slot(config)], start_timeout_s)
            yield fleet.replicas[0]
    finally:
        fleet.stop()


def unstarted(config: ReplicaConfig, folder: Path) -> Replica:
    """A deployed one, to tell its command by."""
    return _new_replica(config, _deployed_slot(config), folder)


def _deployed_slot(config: ReplicaConfig) -> Slot:
    """It is not pinned: containers that share a node would all choose the same cores."""
    deployment = config.job.deployment
    devices = [] if deployment.device == "cpu" else [*range(deployment.devices_per_replica)]
    return Slot([], devices, deployment.replicas_per_device)


def kept_up() -> contextlib.AbstractContextManager[None]:
    """Within it, a `running` block that ends well leaves its replicas to the next."""
    return _keeping(True)


def none_kept() -> contextlib.AbstractContextManager[None]:
    """For work that can neither inherit replicas nor pass its own on. Any that are up stop now."""
    return _keeping(False)


@contextlib.contextmanager
def _keeping(is_on: bool) -> Iterator[None]:
    _stop_kept()
    was_on, _Keeping.is_on = _Keeping.is_on, is_on
    try:
        yield
    finally:
        _Keeping.is_on = was_on
        _stop_kept()


def _stop_kept() -> None:
    fleet, _Keeping.fleet = _Keeping.fleet, None
    if fleet:
        fleet.stop()


@contextlib.contextmanager
def _logs_kept_on_failure(fleet: _Fleet) -> Iterator[None]:
    """In the worker's own log. A reason has room for one line, which is seldom the cause."""
    try:
        yield
    except CandidateError:
        for number, replica in enumerate(fleet.replicas):
            for line in replica.last_lines():
                print(f"replica {number}: {line}", file=sys.stderr)
        raise


def _new_replica(config: ReplicaConfig, slot: Slot, folder: Path) -> Replica:
    target = find_target(config.job.deployment.target, config.job.task)
    if isinstance(target, GenerationTarget):
        if config.pipeline and config.port:  # its front takes the address
            job = config.job.model_copy(update={"listens_on": "127.0.0.1"})
            config = config.model_copy(update={"job": job, "port": None})
        return OpenAiReplica(config, slot, folder)
    if target.serving(config.job.deployment) == "replica":
        return OwnReplica(config, slot, folder)
    is_audio = config.job.task and find_task(config.job.task).takes_audio
    speaks_kserve = not is_audio or config.job.deployment.settings.get("inputs")
    return (EndpointReplica if speaks_kserve else TranscriptionReplica)(config, slot, folder)
