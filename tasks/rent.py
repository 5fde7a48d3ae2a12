"""`--rent`: which candidates are worth a machine, the bill that is agreed to, and their trials."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from pathlib import Path

from chiptrial.errors import CandidateError, InputError
from chiptrial.execution.renting.machines import (
    SET_UP_MINUTES,
    Order,
    least_cap,
    with_deadlines,
    with_list_price,
)
from chiptrial.execution.renting.renter import Renter, release_all, rentals_of
from chiptrial.execution.renting.skypilot import CLOUDS
from chiptrial.execution.ssh import Connections
from chiptrial.execution.steps import HostError, StepRunner
from chiptrial.meters.spending import MAX_SPEND, SpendCap
from chiptrial.spec.evidence.schema import Stop
from chiptrial.spec.record.rentals import TrialCost
from chiptrial.targets.registry import find_target
from chiptrial.tasks.elsewhere import label_of
from chiptrial.tasks.evaluation import Evaluation
from chiptrial.tasks.race import ranking_so_far
from chiptrial.tasks.remote_trial import Errand, SshTrial, StartsOnly
from chiptrial.tasks.trial_costs import trial_elsewhere
from chiptrial.trial.candidate import CandidateTrial

_DEARER = 1.1  # than its offer: a list price that a buyer should hear of


class _NotRentedError(Exception):
    """With the candidate's reason."""


def agreed_orders(evaluation: Evaluation) -> list[Order]:
    """Those that this host can refuse are left to it, and the rest of the refused are stopped."""
    if not (evaluation.request.rent and evaluation.reaches("screen")):
        return []
    release_all(evaluation.home, evaluation.runner.listener)  # which a lost run left
    orders: list[Order] = []
    with Renter(evaluation.home) as renter:
        for trial in evaluation.trials:
            with _stopping(trial):
                orders += filter(None, [_order_for(evaluation, trial, renter)])
    if orders := _with_consent_to_keys(evaluation, orders):
        orders = _within_the_cap(evaluation, orders)
        _confirm(evaluation, orders)
    return orders


@contextlib.contextmanager
def _stopping(trial: CandidateTrial) -> Iterator[None]:
    try:
        yield
    except (HostError, _NotRentedError) as error:
        trial.end(Stop(stage="screen", reason=str(error)))


def _order_for(evaluation: Evaluation, trial: CandidateTrial, renter: Renter) -> Order | None:
    listener, prices = evaluation.runner.listener, evaluation.context.prices
    if not (machine := next(iter(evaluation.machines_for(trial.candidate)), None)):
        if not (evaluation.is_sent(trial) or trial.is_at_a_url):
            listener.warned(
                f"{trial.name} is tried on this host: none of its offers is rented and has an "
                "instance in a known cloud."
            )
        return None
    _check_offers(evaluation, trial)
    _check_recipe(trial)
    offer = next(each for each in trial.offers if each.id == machine.offer)
    if _is_refused_here(evaluation, trial) or not (
        work := trial_elsewhere(evaluation, trial, offer)
    ):
        return None
    listener.started("screen", trial.name, f"the price of {machine}")
    usd = renter.skypilot(machine.cloud).list_price_usd(machine)
    if (
        listed := with_list_price(machine, usd, 0, prices).hourly
    ) > _DEARER * machine.hourly + 0.01:
        listener.warned(
            f"SkyPilot lists {machine} at {listed:,.2f} {prices.currency} an hour, and the offer "
            f"{offer.id} says {machine.hourly:,.2f}. Check the offer: the decision rests on it."
        )
    machine = with_list_price(machine, usd, evaluation.cluster.disk_gb, prices)
    return Order(trial.name, machine, SET_UP_MINUTES + math.ceil(work.rough_seconds / 60))


def _check_offers(evaluation: Evaluation, trial: CandidateTrial) -> None:
    if trial.name == evaluation.context.workload.reference:  # the others are judged against it
        return
    ranking = ranking_so_far(evaluation, {})
    failed = [
        next((gate.name for gate in gates if gate.verdict == "fail"), "")
        for entry, gates in zip(ranking.entries, ranking.fixed_gates, strict=True)
        if entry.candidate.name == trial.name
    ]
    if all(failed):
        gates = ", ".join(dict.fromkeys(failed))
        raise _NotRentedError(f"No machine was rented, since each of its offers fails: {gates}.")


def _check_recipe(trial: CandidateTrial) -> None:
    candidate = trial.candidate
    if candidate.python or candidate.environment:  # the user has said where it comes from
        return
    with contextlib.suppress(CandidateError):  # screening says what is wrong
        target = find_target(candidate.target, trial.context.workload.work)
        if candidate.device in target.precisions and (lacks := target.stack(candidate).lacks):
            raise _NotRentedError(
                f"No machine was rented, since a new one lacks {lacks}. Say where it comes from "
                "in the candidate's environment, or give it a host of your own with placement.ssh."
            )


def _is_refused_here(evaluation: Evaluation, at_home: CandidateTrial) -> bool:
    """By its screening, its export or its compiler, as far as this host has them."""
    runner = StepRunner(evaluation.runner.executor, StartsOnly(evaluation.runner.listener))
    (trial,) = evaluation.trials_on(runner, [at_home.name])
    trial.screen(may_install=False)
    for rounds in (trial.export, trial.compile):
        for each in rounds():
            trial.take(each)
    return bool(trial.stop and trial.stop.rejected)


def _with_consent_to_keys(evaluation: Evaluation, orders: list[Order]) -> list[Order]:
    """`--yes` agrees to a bill, and to no more."""
    rent, listener = evaluation.request.rent, evaluation.runner.listener
    assert rent
    for cloud in sorted({each.machine.cloud for each in orders} - {*rent.send_credentials}):
        why = (
            f"A machine in {cloud} can remove itself at its deadline only with a copy of your "
            f"credentials, ~/{CLOUDS[cloud].credentials}."
        )
        if CLOUDS[cloud].has_role or (not rent.yes and listener.agrees(f"{why} Send them?")):
            continue
        reason = f"{why} To allow that, add --send-credentials {cloud}."
        for name in (each.candidate for each in orders if each.machine.cloud == cloud):
            evaluation.trial_of(name).end(Stop(stage="screen", reason=reason))
        orders = [each for each in orders if each.machine.cloud != cloud]
    return orders


def _within_the_cap(evaluation: Evaluation, orders: list[Order]) -> list[Order]:
    cap = _cap_of(evaluation)
    if (least := least_cap(orders)) > cap.amount:
        raise InputError(
            *_bill(with_deadlines(orders, least + 0.01, None), cap),
            f"Nothing was rented: with the time to start and end each machine, that needs "
            f"--max-spend {math.ceil(100 * least) / 100:.2f} or more. Raise it, or choose fewer "
            "candidates with --only or a shorter profile.",
        )
    return with_deadlines(orders, cap.amount, evaluation.cluster.max_hours)


def _confirm(evaluation: Evaluation, orders: list[Order]) -> None:
    rent, listener = evaluation.request.rent, evaluation.runner.listener
    lines = list(_bill(orders, _cap_of(evaluation)))
    if rent and rent.yes:
        listener.waiting("\n".join(lines))
    elif not listener.agrees("\n".join([*lines, "Rent them?"])):
        raise InputError("Nothing was rented. Answer yes, or add --yes where nobody can answer.")


def _bill(orders: Sequence[Order], cap: SpendCap) -> Iterator[str]:
    yield f"Machines to rent, in {cap.currency} at list prices, without data transfer:"
    for each in orders:
        yield (
            f"  {each.candidate}: {each.machine}, {each.machine.hourly:,.2f} an hour. About "
            f"{each.rough_minutes} min for {each.rough_cost:,.2f}. It removes itself after "
            f"{each.minutes} min, so at most {each.most:,.2f}."
        )
    rough, most = (
        sum(each) for each in zip(*((o.rough_cost, o.most) for o in orders), strict=True)
    )
    yield f"Estimated: {rough:,.2f}. At most: {most:,.2f}. The cap: {cap.amount:,.2f}."


def _cap_of(evaluation: Evaluation) -> SpendCap:
    if evaluation.context.cap is None:  # the command has checked, and a flow's caller may not
        raise InputError(f"Renting needs a cap. Set {MAX_SPEND}.")
    return evaluation.context.cap


class RentedTrial(SshTrial):
    way = "rented for"

    def __init__(
        self, errand: Errand, order: Order, connections: Connections, renter: Renter
    ) -> None:
        at_home = errand.evaluation.trial_of(order.candidate)
        super().__init__(errand, at_home, connections, order.machine)
        self._order, self._renter = order, renter

    def _on_its_host(self) -> Path | None:
        evaluation, cap = self._evaluation, _cap_of(self._evaluation)
        order = self._order.within(cap.amount - cap.spent)  # hosted APIs may have had a part
        if order.minutes < min(self._order.minutes, order.rough_minutes):
            raise HostError(f"What is left of --max-spend is too little for {order.machine}.")
        self._listener.started("screen", self.name, f"renting {order.machine}")
        workload = evaluation.context.workload.name
        with self._renter.rented(order, workload, cap, evaluation.cluster) as destination:
            path = self._take_at(destination, shown=f"the rented {order.machine.instance}")
            self._listener.started("record", self.name, f"releasing {order.machine}")
        return path


def trial_cost(evaluation: Evaluation) -> TrialCost | None:
    """None if nothing was rented, and nothing counted."""
    context, cap = evaluation.record_context, evaluation.context.cap
    labels = filter(None, map(label_of, evaluation.imported.values()))
    behind = {name for label in labels for name in label.node}
    rentals = [
        each
        for each in rentals_of(evaluation.home)
        if each.started_at >= context.created_at or each.name in behind
    ]
    if not (rentals or cap):
        return None
    api_spend = cap.spent_on_apis if cap else None
    total = sum(each.cost for each in rentals) + (api_spend or 0)
    return TrialCost(rentals=rentals, api_spend=api_spend, total=total)
