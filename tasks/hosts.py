"""Where each candidate's trial is taken: on this host, or on a node of a Ray cluster."""

import logging
import platform
import tempfile
from collections.abc import Callable
from pathlib import Path

from prefect import State
from prefect.futures import as_completed, wait

from chiptrial.execution.ray_cluster import Cluster, NodeNeeds, RayNode, connected
from chiptrial.execution.shipping import Shipment
from chiptrial.execution.steps import HostError, HostLostError, Listener, StepRunner
from chiptrial.inputs.named_files import files_sha256
from chiptrial.project import state_folder
from chiptrial.spec.base import digest
from chiptrial.spec.evidence.schema import Stop
from chiptrial.spec.portable import without_paths
from chiptrial.spec.stages import Stage
from chiptrial.spec.workload.cluster import ClusterSettings
from chiptrial.tasks.elsewhere import RemoteEvidence, label_of, pack_evidence
from chiptrial.tasks.evaluation import Evaluation
from chiptrial.tasks.race import Race, race_of
from chiptrial.tasks.stage import final_state, stage, take_rounds
from chiptrial.tracking.bundles import Label
from chiptrial.trial.candidate import CandidateTrial

log = logging.getLogger(__name__)

Stages = Callable[[list[CandidateTrial]], None]  # takes trials that are on one host

_MAX_LOSSES = 4
_MAX_RULED_OUT = 3  # a build that fails everywhere need not be tried on a whole cluster
_BUILDING = ("screen", "export", "compile")  # where another node may do better
_ENDING_S = 10


def on_their_hosts(
    evaluation: Evaluation, measure: Callable[[list[CandidateTrial], Race | None], None]
) -> None:
    race = race_of(evaluation, take_rounds)

    def stages(trials: list[CandidateTrial]) -> None:
        measure(trials, race)

    address = evaluation.request.ray if evaluation.reaches("screen") else None
    here = [trial for trial in evaluation.trials if not address or trial.is_at_a_url]
    if address and (away := [trial for trial in evaluation.trials if trial not in here]):
        _on_cluster(evaluation, away, stages, race, address)
    stages(here)


def _on_cluster(
    evaluation: Evaluation,
    trials: list[CandidateTrial],
    stages: Stages,
    race: Race | None,
    address: str,
) -> None:
    """Each candidate has a thread, so that hosts work side by side."""
    settings = evaluation.context.workload.cluster or ClusterSettings()
    ray_log, shipment = state_folder(evaluation.project) / "logs/ray.log", shipment_of(evaluation)
    with connected(address, ray_log, settings.wait_s) as cluster:
        remotes = [RemoteTrial(evaluation, trial, stages, cluster, shipment) for trial in trials]
        if race:
            race.expect(trial.name for trial in trials)
        futures = [on_ray.submit(evaluation, remote, race) for remote in remotes]
        try:
            for future in as_completed(futures):
                future.result()
        finally:
            cluster.ending.set()  # each thread then frees its node
            wait(futures, timeout=_ENDING_S)


def shipment_of(evaluation: Evaluation) -> Shipment:
    context, workload = evaluation.context, evaluation.context.workload
    project_id = digest([platform.node(), str(evaluation.project.resolve()), workload.name])[:16]
    usual = "fetch" if context.task.generates_text else "ship"  # by the size of their models
    ships_hub_model = ((workload.cluster and workload.cluster.hub_model) or usual) == "ship"
    return Shipment(
        project_id, context.spec, context.data, context.source, ships_hub_model, context.own_sources
    )


@stage("on Ray", "on Ray {remote.name}")
def on_ray(evaluation: Evaluation, remote: "RemoteTrial", race: Race | None) -> State[None]:
    try:
        return final_state(_bring_home(evaluation, remote))
    finally:
        if race:  # whatever became of it, nobody waits for it any more
            race.leave(remote.name)


def _bring_home(evaluation: Evaluation, remote: "RemoteTrial") -> Stop | None:
    evidence, stop = remote.run(), remote.stop
    remote.at_home.stop = stop
    if evidence:
        evaluation.trials.remove(remote.at_home)
        # A trial that was cut short gives way to any evidence that the user has imported.
        if not (stop and not stop.is_finding and remote.name in evaluation.imported):
            evaluation.imported[remote.name] = evidence
    for trial, _ in remote.attempts:
        evaluation.runner.history += trial.runner.history
    if stop:
        evaluation.runner.listener.stopped(remote.name, stop)
    return stop


class _StartsOnly(Listener):
    """A stop on one node may not be final, and ends would mingle with other candidates'."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener

    def started(self, stage: Stage, candidate: str | None, doing: str) -> None:
        self._listener.started(stage, candidate, doing)


class RemoteTrial:
    """One candidate on a cluster, from the search for a node to its evidence at home.

    Measurements from two nodes are never mixed: on each, a new trial starts from the top.
    """

    def __init__(
        self,
        evaluation: Evaluation,
        at_home: CandidateTrial,
        stages: Stages,
        cluster: Cluster,
        shipment: Shipment,
    ) -> None:
        self.name, self.at_home = at_home.name, at_home
        self.attempts: list[tuple[CandidateTrial, Label]] = []
        self.stop: Stop | None = None
        self._evaluation, self._listener = evaluation, evaluation.runner.listener
        self._stages, self._cluster, self._shipment = stages, cluster, shipment
        self._needs = NodeNeeds.of(at_home.candidate, at_home.offers)
        self._evidence = RemoteEvidence(evaluation.project, evaluation.context, at_home.candidate)
        self._earlier = self._evidence.whole()
        self._ruled_out: set[str] = set()  # nodes that cannot run it

    def run(self) -> Path | None:
        """The file of its evidence, if it has any. Whatever stops it becomes its reason."""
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
        scratch = state_folder(self._evaluation.project) / "scratch"  # the next run empties it
        scratch.mkdir(exist_ok=True)
        inbox = Path(tempfile.mkdtemp(dir=scratch)).absolute()
        try:
            trial, label = self._start_on(node, inbox)
            self._stages([trial])
        except HostLostError:
            raise
        except HostError as error:
            log.info("%s cannot run %s: %s", node, self.name, error)
            self.stop = Stop(stage="screen", reason=without_paths(str(error)))
            return None
        self.stop = stop = trial.stop
        if stop and not stop.is_finding:
            return None if stop.stage in _BUILDING else self._give_up(stop.reason)
        if self._evaluation.request.stops_at:
            return pack_evidence(trial, label, inbox / "evidence.zip")
        return self._evidence.keep(trial, label)

    def _start_on(self, node: RayNode, inbox: Path) -> tuple[CandidateTrial, Label]:
        evaluation = self._evaluation
        executor = self._cluster.executor(node, self._needs, self._shipment, self.name, inbox)
        runner = StepRunner(executor, _StartsOnly(self._listener))
        (trial,) = evaluation.trials_on(runner, [self.name])
        label = Label(
            workload=evaluation.context.workload.name,
            candidate=self.name,
            gates=evaluation.record_context.gates_history[-1],
            inputs_sha256=files_sha256(evaluation.context.spec, self.name),
            node=[node.id, node.host],
        )
        cut_short = f"Its trial on {node} was cut short. Run it again."
        # At once, so that it survives this host's end as well as the node's.
        trial.after_step = lambda: self._evidence.keep_unfinished(
            trial, label, Stop(stage=trial.stage, reason=cut_short)
        )
        self.attempts.append((trial, label))
        return trial, label

    def _give_up(self, reason: str) -> Path | None:
        earlier = self._evidence.usable(self._evaluation.request.race)
        if earlier and not self.stop:  # no node has found fault with it
            self._listener.warned(f"{self.name} keeps the evidence of an earlier run on Ray.")
            return earlier
        self.stop = Stop(stage="screen", reason=reason)
        if self.attempts:
            trial, label = max(reversed(self.attempts), key=lambda a: len(a[0].runner.history))
            self.stop = Stop(stage=trial.stage, reason=reason)
            self._evidence.keep_unfinished(trial, label, self.stop)
        return self._evidence.unfinished if label_of(self._evidence.unfinished) else None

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
