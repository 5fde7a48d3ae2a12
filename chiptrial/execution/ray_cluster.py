"""Takes steps on a Ray cluster: which node can take a candidate, and the way there."""

import contextlib
import importlib.util
import logging
import os
import re
import socket
import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self, TypeVar, cast

from chiptrial.errors import InputError
from chiptrial.execution.remote import RemoteExecutor
from chiptrial.execution.shipping import Shipment
from chiptrial.execution.steps import HostError, HostLostError, InterruptedRunError
from chiptrial.spec.accelerator_names import same_accelerator
from chiptrial.spec.base import digest
from chiptrial.spec.candidate import Candidate
from chiptrial.spec.prices.schema import Offer

TYPE_LABEL = "ray.io/accelerator-type"
# Ray counts no other device, so the rest are placed by labels alone.
_RESOURCE_OF = {"cuda": "GPU", "rocm": "GPU", "gpu": "GPU", "tpu": "TPU", "neuron": "neuron_cores"}
_ACCELERATORS = frozenset(_RESOURCE_OF.values())

Resources = dict[str, float]
T = TypeVar("T")
_POLL_S = 1.0
_NODE_LABEL = "ray.io/node-id"
_ADDRESS = re.compile(r"(?:ray://)?\[?(?P<host>[\w.:-]+?)\]?:(?P<port>\d{1,5})")
_CONNECT_TIMEOUT_S = 10
_SCHEDULING_S = 60  # for Ray to grant a free node, or to notice that it has died
_MAX_PORT = 65535


@dataclass(frozen=True)
class RayNode:
    id: str
    host: str  # a hash of its name, which outlasts a restart of Ray
    resources: Mapping[str, float]
    labels: Mapping[str, str]

    @classmethod
    def of(cls, listed: Mapping[str, Any]) -> Self:
        """From an item of `ray.nodes()`."""
        host = digest(listed["NodeManagerHostname"])[:12]
        return cls(listed["NodeID"], host, listed["Resources"], listed.get("Labels") or {})

    @property
    def accelerators(self) -> Resources:
        return {name: count for name, count in self.resources.items() if name in _ACCELERATORS}

    def __str__(self) -> str:
        return f"Ray node {self.id[:8]}"


@dataclass(frozen=True)
class NodeNeeds:
    resources: Resources  # the least that one replica takes
    labels: Mapping[str, str]
    accelerator: str | None

    @classmethod
    def of(cls, candidate: Candidate, offers: Iterable[Offer]) -> Self:
        resources: Resources = {"CPU": candidate.threads if candidate.device == "cpu" else 1}
        names = [candidate.accelerator, *(offer.accelerator for offer in offers)]
        if resource := _RESOURCE_OF.get(candidate.device):
            resources[resource] = candidate.devices_per_replica
        # Ray gives every Neuron chip one type. The node's own probe tells them apart.
        accelerator = next(filter(None, names), None) if resource in ("GPU", "TPU") else None
        stated = candidate.placement
        labels = stated.labels if stated else {}
        return cls(
            resources | (stated.resources if stated else {}),
            labels,
            None if TYPE_LABEL in labels else accelerator,
        )

    def fits(self, node: RayNode) -> bool:
        """A node that does not say which accelerator it has is asked by the candidate's probe."""
        return (
            all(node.resources.get(name, 0) >= count for name, count in self.resources.items())
            and self.labels.items() <= node.labels.items()
            and (TYPE_LABEL not in node.labels or self.is_its_type(node.labels[TYPE_LABEL]))
        )

    def is_its_type(self, label: str) -> bool:
        return self.accelerator is None or same_accelerator(self.accelerator, label)

    def to_build_on(self, node: RayNode) -> Resources:
        """Compilers time their kernels on the device, and a build depends on those that it saw."""
        return self.resources | (node.accelerators if _ACCELERATORS & {*self.resources} else {})

    def to_measure_on(self, node: RayNode) -> Resources:
        """All of it, so that Ray gives the node no other work."""
        return self.resources | node.accelerators | {"CPU": node.resources["CPU"]}

    def __str__(self) -> str:
        parts = [f"{count:g} {name}" for name, count in self.resources.items()]
        parts += [f"the accelerator {self.accelerator}"] if self.accelerator else []
        return ", ".join([*parts, *(f"{key}={value}" for key, value in self.labels.items())])


def check_address(address: str) -> None:
    """Given anything else, Ray would start a cluster of its own, or try for minutes."""
    if importlib.util.find_spec("ray") is None:
        raise InputError("--ray needs an extra: pip install 'chiptrial[ray]'")
    if address == "auto":
        return
    found = _ADDRESS.fullmatch(address)
    if not found or int(found["port"]) > _MAX_PORT:
        raise InputError(
            "--ray is not a cluster's address. Give HOST:6379, ray://HOST:10001 or auto."
        )
    try:
        socket.create_connection((found["host"], int(found["port"])), _CONNECT_TIMEOUT_S).close()
    except (OSError, UnicodeError) as error:
        raise InputError(
            f"The Ray cluster at {address} does not answer ({error}). Check `ray status`."
        ) from None


@contextlib.contextmanager
def connected(
    address: str, log: Path, wait_s: float, ending: threading.Event
) -> Iterator["Cluster"]:
    """Ray prints pages about a node that dies. They go to the log."""
    # A call after the connection has closed would else start a cluster on this host.
    os.environ.setdefault("RAY_ENABLE_AUTO_CONNECT", "0")
    import ray

    try:
        ray.init(address, namespace="chiptrial", log_to_driver=False, logging_level=logging.ERROR)
    except (ConnectionError, RuntimeError, ValueError) as error:
        cause = " ".join(str(error).split())[:300]
        raise InputError(
            f"Ray at {address} refused the connection ({cause}). Check the address, and that this "
            "host has the cluster's versions of Python and Ray."
        ) from None
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("w", encoding="utf-8") as file, contextlib.redirect_stdout(file):
        try:
            yield Cluster(wait_s, ending)
        finally:
            ray.shutdown()  # which prints the repeats that it held back


class Cluster:
    """One thread for each candidate uses it."""

    def __init__(self, wait_s: float, ending: threading.Event) -> None:
        self.wait_s, self.ending = wait_s, ending
        self._assigned: Counter[str] = Counter()  # candidates, by node
        self._held: list[str] = []  # the node of each share that is ours
        self._queues: dict[str, threading.Lock] = {}
        self._guard = threading.Lock()

    def nodes(self) -> list[RayNode]:
        import ray

        try:
            return [RayNode.of(listed) for listed in ray.nodes() if listed["Alive"]]
        except (ray.exceptions.RayError, ConnectionError) as error:
            raise HostLostError(f"the cluster does not answer ({type(error).__name__})") from None

    def choose(
        self, needs: NodeNeeds, avoided: Collection[str], before: Sequence[str]
    ) -> RayNode | None:
        """The node that has its earlier work, else the idlest with no accelerator to waste."""

        def rank(node: RayNode) -> tuple[bool, bool, bool, int, str]:
            is_new = node.id not in before, node.host not in before
            return *is_new, bool(node.accelerators), self._assigned[node.id], node.id

        fitting = [node for node in self.nodes() if needs.fits(node) and node.id not in avoided]
        with self._guard:
            if chosen := min(fitting, key=rank, default=None):
                self._assigned[chosen.id] += 1
        return chosen

    def wait_for(self, needs: NodeNeeds, before: Sequence[str]) -> RayNode | None:
        """Meanwhile the cluster's autoscaler, if it has one, is shown which node is wanted."""
        from ray.util import accelerators

        known = (name for key, name in vars(accelerators).items() if key.isupper())
        types = sorted({name for name in known if needs.accelerator and needs.is_its_type(name)})
        labels = {**needs.labels, **({TYPE_LABEL: f"in({','.join(types)})"} if types else {})}
        node, deadline_s = None, time.monotonic() + self.wait_s
        with _group(needs.resources, labels):
            while node is None and time.monotonic() < deadline_s:
                if self.ending.wait(_POLL_S):
                    raise InterruptedRunError
                node = self.choose(needs, (), before)
        return node

    def executor(
        self, node: RayNode, needs: NodeNeeds, shipment: Shipment, candidate: str, inbox: Path
    ) -> RemoteExecutor:
        return RayExecutor(shipment, candidate, inbox, self, node, needs).connect()

    def queue(self, node: RayNode) -> threading.Lock:
        """Measurements wait for a node here, so that candidates which share it alternate."""
        return self._queues.setdefault(node.id, threading.Lock())

    @contextlib.contextmanager
    def share(self, node: RayNode, resources: Resources) -> Iterator["Share"]:
        """Time spent behind our own candidates does not count against `wait_s`."""
        with _group(resources, {_NODE_LABEL: node.id}) as group:
            deadline_s = time.monotonic() + self.wait_s + _SCHEDULING_S
            while not group.wait(_POLL_S):
                self.check(node)
                if node.id in self._held:
                    deadline_s = time.monotonic() + self.wait_s + _SCHEDULING_S
                elif time.monotonic() > deadline_s:
                    raise HostError(
                        f"{node} stayed busy with other work for {self.wait_s:g} s. "
                        "Run it again when the node is free, or raise cluster.wait_s."
                    )
            self._held.append(node.id)
            try:
                yield Share(self, node, _options(group, resources))
            finally:
                self._held.remove(node.id)

    def check(self, node: RayNode) -> None:
        if self.ending.is_set():
            raise InterruptedRunError
        if all(each.id != node.id for each in self.nodes()):
            raise HostLostError(f"{node} was lost")


class _Caller:
    def call(self, function: Callable[..., T], *args: Any) -> T:
        return function(*args)


@dataclass(frozen=True)
class Share:
    """Resources of one node that are ours for now."""

    cluster: Cluster
    node: RayNode
    options: dict[str, Any]  # for `ray.remote`, to run there
    actor: Any = None  # takes every call, if there is one

    def in_one_process(self) -> Self:
        """Ray ends the actor with its placement group, and with the driver."""
        import ray

        return replace(self, actor=ray.remote(**self.options)(_Caller).remote())

    def call(self, function: Callable[..., T], *args: Any) -> T:
        """Ray would keep a task waiting for a dead node, so the node is watched meanwhile."""
        import ray

        if self.cluster.ending.is_set():
            raise InterruptedRunError
        if self.actor:
            reference = self.actor.call.remote(function, *args)
        else:  # a retry must start over on one node, which only we can arrange
            reference = ray.remote(**self.options, max_retries=0)(function).remote(*args)
        while True:
            try:
                return cast(T, ray.get(reference, timeout=_POLL_S))
            except ray.exceptions.GetTimeoutError:
                self.cluster.check(self.node)
            except ray.exceptions.RayTaskError as error:
                last_line = str(error).strip().splitlines()[-1]
                raise HostError(
                    f"{self.node} could not work for chiptrial ({last_line}). "
                    "It needs this version of chiptrial, and a folder to write in."
                ) from None
            except (ray.exceptions.RayError, ConnectionError) as error:
                raise HostLostError(f"{self.node} was lost ({type(error).__name__})") from None


@dataclass(eq=False)
class RayExecutor(RemoteExecutor):
    cluster: Cluster
    ray_node: RayNode
    needs: NodeNeeds

    def __str__(self) -> str:
        return str(self.ray_node)

    @contextlib.contextmanager
    def reserved(self, whole_node: bool, one_process: bool = False) -> Iterator[Share]:
        cluster, node, needs = self.cluster, self.ray_node, self.needs
        resources = needs.to_measure_on(node) if whole_node else needs.to_build_on(node)
        queue = cluster.queue(node) if whole_node else contextlib.nullcontext()
        with queue, cluster.share(node, resources) as share:
            yield share.in_one_process() if one_process else share


@contextlib.contextmanager
def _group(resources: Resources, labels: dict[str, str]) -> Iterator[Any]:
    """Removing it also ends whatever still runs in it."""
    import ray

    try:
        group = ray.util.placement_group([resources], bundle_label_selector=[labels])
    except ValueError as error:
        raise HostError(f"Ray refuses its placement ({error}). Correct that.") from None
    try:
        yield group
    finally:
        with contextlib.suppress(ray.exceptions.RayError, ConnectionError):
            ray.util.remove_placement_group(group)


def _options(group: Any, resources: Resources) -> dict[str, Any]:
    from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

    return {
        "num_cpus": resources["CPU"],
        "num_gpus": resources.get("GPU", 0),
        "resources": {name: n for name, n in resources.items() if name not in ("CPU", "GPU")},
        "scheduling_strategy": PlacementGroupSchedulingStrategy(group),
    }
