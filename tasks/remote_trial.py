"""One candidate on another host, from the search for that host to its evidence at home."""

import logging
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from chiptrial.execution.ray_cluster import Cluster, NodeNeeds, RayNode
from chiptrial.execution.remote import RemoteExecutor
from chiptrial.execution.renting.machines import Machine
from chiptrial.execution.shipping import Shipment
from chiptrial.execution.ssh import Connections, Destination, SshExecutor
from chiptrial.execution.steps import HostError, HostLostError, Listener, StepRunner
from chiptrial.inputs.named_files import files_sha256
from chiptrial.project import state_folder
from chiptrial.spec.evidence.schema import Stop
from chiptrial.spec.portable import without_paths
from chiptrial.spec.stages import Stage
from chiptrial.tasks.elsewhere import RemoteEvidence, earlier_run, label_of, pack_evidence
from chiptrial.tasks.evaluation import Evaluation
from chiptrial.tracking.bundles import Label
from chiptrial.trial.candidate import CandidateTrial
from chiptrial.trial.served import builds_folder, cached_files, is_of_a_checkpoint

log = logging.getLogger(__name__)

Stages = Callable[[list[CandidateTrial]], None]  # takes trials that are on one host

_MAX_LOSSES = 4
_MAX_RULED_OUT = 3  # a build that fails everywhere need not be tried on a whole cluster
_BUILDING = ("screen", "export", "compile")  # where another node may do better


@dataclass(frozen=True)
class Errand:
    """What all of a run's remote trials share."""

    evaluation: Evaluation
    stages: Stages
    shipment: Shipment


class StartsOnly(Listener):
    """A stop on one node may not be final, and ends would mingle with other candidates'."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener

    def started(self, stage: Stage, candidate: str | None, doing: str) -> None:
        self._listener.started(stage, candidate, doing)


class RemoteTrial(ABC):
    """Measurements from two hosts are never mixed: on each, a new trial starts from the top."""

    way: str  # as Prefect shows it

    def __init__(
        self, errand: Errand, at_home: CandidateTrial, machine: Machine | None = None
    ) -> None:
        self.name, self.at_home = at_home.name, at_home
        self.attempts: list[tuple[CandidateTrial, Label]] = []
        self.stop: Stop | None = None
        self._errand, self._evaluation = errand, errand.evaluation
        self._listener = self._evaluation.runner.listener
        project, context = self._evaluation.project, self._evaluation.context
        self._evidence = RemoteEvidence(project, context, at_home.candidate, machine)

    @abstractmethod
    def run(self) -> Path | None:
        """The file of its evidence, if it has any. Whatever stops it becomes its reason."""

    def _inbox(self) -> Path:
        scratch = state_folder(self._evaluation.project) / "scratch"  # the next run empties it
        scratch.mkdir(exist_ok=True)
        return Path(tempfile.mkdtemp(dir=scratch)).absolute()

    def _take_on(self, executor: RemoteExecutor, node: list[str]) -> Path | None:
        """None if it stopped without a finding. Raises HostError."""
        trial, label = self._start_on(executor, node)
        self._errand.stages([trial])
        self.stop = stop = trial.stop
        if stop and not stop.is_finding:
            return None
        if self._evaluation.request.stops_at:
            return pack_evidence(trial, label, executor.inbox / "evidence.zip")
        path = self._evidence.keep(trial, label)
        if not stop:
            self._bring_build(trial, executor)
        return path

    def _start_on(self, executor: RemoteExecutor, node: list[str]) -> tuple[CandidateTrial, Label]:
        evaluation = self._evaluation
        runner = StepRunner(executor, StartsOnly(self._listener))
        (trial,) = evaluation.trials_on(runner, [self.name])
        label = Label(
            workload=evaluation.context.workload.name,
            candidate=self.name,
            gates=evaluation.record_context.gates_history[-1],
            inputs_sha256=files_sha256(evaluation.context.spec, self.name),
            node=node,
        )
        cut_short = f"Its trial on {executor} was cut short. Run it again."
        # At once, so that it survives this host's end as well as the node's.
        trial.after_step = lambda: self._evidence.keep_unfinished(
            trial, label, Stop(stage=trial.stage, reason=cut_short)
        )
        self.attempts.append((trial, label))
        return trial, label

    def _bring_build(self, trial: CandidateTrial, executor: RemoteExecutor) -> None:
        """So that it can be deployed when the host is gone. Its evidence is home already."""
        kept = builds_folder(self._evaluation.project)
        try:
            for place, file, sha256 in cached_files(trial):
                if not (is_of_a_checkpoint(place) or (kept / sha256).exists()):
                    executor.download(file, sha256, kept / sha256)
        except (HostError, OSError) as error:
            cause = without_paths(str(error)).rstrip(".")
            self._listener.warned(
                f"{self.name} cannot be deployed: its build is not home. {cause}."
            )

    def _give_up(self, reason: str) -> Path | None:
        earlier = self._evidence.usable(self._evaluation.request.race)
        if earlier and not self.stop:  # no host has found fault with it
            self._listener.warned(f"{earlier_run(self.name)} {reason}")
            return earlier
        self.stop = Stop(stage="screen", reason=reason)
        if self.attempts:
            trial, label = max(reversed(self.attempts), key=lambda a: len(a[0].runner.history))
            self.stop = Stop(stage=trial.stage, reason=reason)
            self._evidence.keep_unfinished(trial, label, self.stop)
        return self._evidence.unfinished_because(reason)


class SshTrial(RemoteTrial):
    way = "over SSH"

    def __init__(
        self,
        errand: Errand,
        at_home: CandidateTrial,
        connections: Connections,
        machine: Machine | None = None,
    ) -> None:
        super().__init__(errand, at_home, machine)
        self._connections = connections

    def run(self) -> Path | None:
        try:
            path = self._on_its_host()
        except HostLostError as error:
            return self._give_up(f"{error}. What had finished is kept. Run it again.")
        except HostError as error:
            return self._give_up(without_paths(str(error)))
        return path or self._give_up(self.stop.reason if self.stop else "")

    def _on_its_host(self) -> Path | None:
        host = str(self.at_home.candidate.ssh_host)
        return self._take_at(Destination(host), shown=host)

    def _take_at(self, destination: Destination, shown: str) -> Path | None:
        candidate, shipment = self.at_home.candidate, self._errand.shipment
        work = self.at_home.context.workload.work
        executor = SshExecutor(
            shipment,
            self.name,
            self._inbox(),
            self._connections,
            destination,
            candidate,
            shown,
            work,
        )
        try:
            return self._take_on(executor.connect(), [destination.host])
        finally:
            executor.close()


class RayTrial(RemoteTrial):
    way = "on Ray"

    def __init__(self, errand: Errand, at_home: CandidateTrial, cluster: Cluster) -> None:
        super().__init__(errand, at_home)
        self._cluster = cluster
        self._needs = NodeNeeds.of(at_home.candidate, at_home.offers)
        self._earlier = self._evidence.whole()
        self._ruled_out: set[str] = set()  # nodes that cannot run it

    def run(self) -> Path | None:
        why, losses = "", 0
        while losses < _MAX_LOSSES:
            try:
                if (node := self._find_node()) is None:
                    return self._give_up(why or self._no_node())
                if path := self._try(node):
                    return path
                self._ruled_out.add(node.id)
                why = self.stop.reason if self.stop else ""
                if len(self._ruled_out) == _MAX_RULED_OUT:
                    return self._give_up(why)
            except HostLostError as error:
                why, losses = self._note_loss(str(error)), losses + 1
            except HostError as error:  # of the cluster or the placement, not of one node
                return self._give_up(str(error))
        return self._give_up(f"Its work was lost {_MAX_LOSSES} times. Check the nodes' logs.")

    def _find_node(self) -> RayNode | None:
        earlier = label_of(self._evidence.usable(in_race=True) or self._evidence.unfinished)
        before = earlier.node if earlier else []
        node = self._cluster.choose(self._needs, self._ruled_out, before)
        if node or self._earlier or self._ruled_out:  # with a result in hand, none is worth a wait
            return node
        self._listener.waiting(
            f"{self.name} needs a node with {self._needs}: up to {self._cluster.wait_s:g} s"
        )
        return self._cluster.wait_for(self._needs, before)

    def _try(self, node: RayNode) -> Path | None:
        """None if this node cannot run it, though another may."""
        shipment, inbox = self._errand.shipment, self._inbox()
        try:
            executor = self._cluster.executor(node, self._needs, shipment, self.name, inbox)
            path = self._take_on(executor, [node.id, node.host])
        except HostLostError:
            raise
        except HostError as error:
            log.info("%s cannot run %s: %s", node, self.name, error)
            self.stop = Stop(stage="screen", reason=without_paths(str(error)))
            return None
        if path or not self.stop or self.stop.stage in _BUILDING:
            return path
        return self._give_up(self.stop.reason)

    def _no_node(self) -> str:
        return (
            f"No Ray node had {self._needs} within {self._cluster.wait_s:g} s. "
            "Add one, or raise cluster.wait_s."
        )

    def _note_loss(self, loss: str) -> str:
        log.info("%s: %s", self.name, loss)
        self._listener.warned(f"{self.name}: {loss}. Its finished evidence is kept.")
        return (
            f"{loss[0].upper()}{loss[1:]}, and no other node could take it within "
            f"{self._cluster.wait_s:g} s. What had finished is kept. Run it again."
        )
