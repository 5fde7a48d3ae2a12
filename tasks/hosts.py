"""Where each candidate's trial is taken: here, over SSH, on a Ray node or on a rented machine."""

import contextlib
import platform
import threading
from collections.abc import Callable, Iterator, Sequence

from prefect import State
from prefect.futures import as_completed, wait

from chiptrial.execution.ray_cluster import connected
from chiptrial.execution.renting.machines import Order
from chiptrial.execution.renting.renter import renting
from chiptrial.execution.shipping import Shipment
from chiptrial.execution.ssh import Connections
from chiptrial.project import state_folder
from chiptrial.spec.base import digest
from chiptrial.spec.evidence.schema import Stop
from chiptrial.tasks.evaluation import Evaluation
from chiptrial.tasks.race import Race, race_of
from chiptrial.tasks.remote_trial import Errand, RayTrial, RemoteTrial, SshTrial
from chiptrial.tasks.rent import RentedTrial, agreed_orders
from chiptrial.tasks.stage import final_state, stage, take_rounds
from chiptrial.trial.candidate import CandidateTrial

_ENDING_S = 10
_CANNOT_WIN = Stop(stage="screen", reason="It cannot win at these prices.", raced=True)


def on_their_hosts(
    evaluation: Evaluation, measure: Callable[[list[CandidateTrial], Race | None], None]
) -> None:
    """This host measures once the others are done, so that nothing disturbs it."""
    race = race_of(evaluation, take_rounds)
    orders = agreed_orders(evaluation)
    rented = {order.candidate for order in orders}
    away = [t for t in evaluation.trials if evaluation.is_sent(t)]
    stopped = (trial.name for trial in evaluation.trials if trial.stop)  # instead of being rented
    evaluation.sent = {*rented, *stopped, *(trial.name for trial in away)}
    here = [trial for trial in evaluation.trials if trial.name not in evaluation.sent]

    def stages(trials: list[CandidateTrial]) -> None:
        measure(trials, race)

    _side_by_side(evaluation, stages, race, away, [] if race else orders)
    stages(here)
    # One at a time, after all that is free: no machine is paid to wait for its turn.
    for name in race.by_promise(rented) if race else []:
        (order,) = (each for each in orders if each.candidate == name)
        if race and race.is_hopeless(name):
            evaluation.trial_of(name).end(_CANNOT_WIN)
        else:
            _side_by_side(evaluation, stages, race, [], [order])


def _side_by_side(
    evaluation: Evaluation,
    stages: Callable[[list[CandidateTrial]], None],
    race: Race | None,
    trials: Sequence[CandidateTrial],
    orders: Sequence[Order],
) -> None:
    """Each candidate has a thread."""
    if not (trials or orders):
        return
    listener, wait_s = evaluation.runner.listener, evaluation.cluster.wait_s
    connections = Connections(listener, wait_s, ending := threading.Event())
    errand = Errand(evaluation, stages, shipment_of(evaluation))
    with contextlib.ExitStack() as stack:
        remotes = list(_remotes(errand, trials, orders, connections, stack))
        if race:
            race.expect(remote.name for remote in remotes)
        futures = [elsewhere.submit(evaluation, remote, race) for remote in remotes]
        try:
            for future in as_completed(futures):
                future.result()
        finally:
            ending.set()  # each thread then frees its host
            connections.close()
            wait(futures, timeout=_ENDING_S)


def _remotes(
    errand: Errand,
    trials: Sequence[CandidateTrial],
    orders: Sequence[Order],
    connections: Connections,
    stack: contextlib.ExitStack,
) -> Iterator[RemoteTrial]:
    evaluation, ending = errand.evaluation, connections.ending
    yield from (SshTrial(errand, each, connections) for each in trials if each.candidate.ssh_host)
    if on_ray := [each for each in trials if not each.candidate.ssh_host]:
        address, log = (
            str(evaluation.request.ray),
            state_folder(evaluation.project) / "logs/ray.log",
        )
        cluster = stack.enter_context(connected(address, log, connections.wait_s, ending))
        yield from (RayTrial(errand, each, cluster) for each in on_ray)
    if orders:
        renter = stack.enter_context(renting(evaluation.home, connections.listener, ending))
        yield from (RentedTrial(errand, each, connections, renter) for each in orders)


def shipment_of(evaluation: Evaluation) -> Shipment:
    context, workload = evaluation.context, evaluation.context.workload
    project_id = digest([platform.node(), str(evaluation.project.resolve()), workload.name])[:16]
    usual = "fetch" if context.task.generates_text else "ship"  # by the size of their models
    ships_hub_model = (evaluation.cluster.hub_model or usual) == "ship"
    return Shipment(
        project_id, context.spec, context.data, context.source, ships_hub_model, context.own_sources
    )


@stage("elsewhere", "{remote.way} {remote.name}")
def elsewhere(evaluation: Evaluation, remote: RemoteTrial, race: Race | None) -> State[None]:
    try:
        return final_state(_bring_home(evaluation, remote))
    finally:
        if race:  # whatever became of it, nobody waits for it any more
            race.leave(remote.name)


def _bring_home(evaluation: Evaluation, remote: RemoteTrial) -> Stop | None:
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
