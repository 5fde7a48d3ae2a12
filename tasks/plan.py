"""What a run would do or reuse, found without loading a model or starting a server."""

from pathlib import Path

from chiptrial.execution.steps import Listener
from chiptrial.preflight import read_inputs
from chiptrial.project import project_lock
from chiptrial.spec.base import Spec
from chiptrial.spec.stages import Stage, StageRun, merged
from chiptrial.tasks.evaluation import Evaluation, RunRequest
from chiptrial.tasks.race import replay_race
from chiptrial.tasks.trial_costs import (
    ApiTrial,
    TrialElsewhere,
    api_trial,
    cheapest_rented,
    trial_elsewhere,
)
from chiptrial.trial.candidate import CandidateTrial
from chiptrial.trial.schedule import forecast

# Guesses, like each step's. Starting Prefect and MLflow is counted with the record.
_ALWAYS_S: dict[Stage, float] = {"cost": 1, "decide": 1, "record": 15}


class Plan(Spec):
    """Times and costs here are estimates, not measurements."""

    stages: list[StageRun]
    imported: list[str]
    stopped: dict[str, str]  # why a candidate will not be measured here
    elsewhere: list[TrialElsewhere]  # of those, the ones that another host could measure
    apis: list[ApiTrial]
    rough_seconds: float  # of the whole trial on all hosts together, which a race may cut short
    is_race: bool
    steps_left: int
    steps_timed_before: int  # those of them whose like this host has taken; the rest are guesses
    rough_rental_cost: float | None  # null if a candidate with work to do has no rented offer
    rough_api_cost: float | None  # null if no hosted API has work to do
    max_spend: float | None
    currency: str


def plan(request: RunRequest, project: Path, listener: Listener) -> Plan:
    read_inputs(request.workload, request.only)  # bad input is refused before anything is made
    with project_lock(project, lambda: listener.waiting("a run is using this folder")):
        evaluation = Evaluation(request, project, Listener())
        trials = evaluation.trials
        sent = [t for t in trials if evaluation.is_sent(t) or evaluation.machines_for(t.candidate)]
        evaluation.trials = [trial for trial in trials if trial not in sent]
        for trial in evaluation.trials if evaluation.reaches("screen") else []:
            trial.screen(may_install=False)
            trial.tune(only_cached=True)  # what it chose decides which measurements are reused
        replay_race(evaluation)
        ahead, pace = forecast(evaluation.trials), evaluation.runner.pace
        steps = (step for trial in evaluation.trials for step in trial.foreseen_steps())
        left = [step for step in steps if step.expected_s and not evaluation.runner.is_done(step)]
        away = [*sent, *filter(_needs_another_host, evaluation.trials)]
        elsewhere = [*filter(None, (trial_elsewhere(evaluation, trial) for trial in away))]
        apis = [*filter(None, map(api_trial, evaluation.trials))]
    cap = evaluation.context.cap
    closing = [
        StageRun(name=name, candidate=None, reused=False, seconds=seconds)
        for name, seconds in _ALWAYS_S.items()
        if name == "record" or evaluation.reaches("decide")
    ]
    raced = {trial.name for trial in evaluation.trials if trial.stop and trial.stop.raced}
    behind = [
        run
        for run in evaluation.runner.history
        if run.name in ("check", "screen") or run.candidate in raced
    ]
    return Plan(
        stages=merged([*behind, *ahead, *closing]),
        stopped={trial.name: reason for trial in evaluation.trials if (reason := _stop(trial))},
        imported=sorted(evaluation.measured_elsewhere),
        elsewhere=elsewhere,
        apis=apis,
        rough_seconds=round(sum(run.seconds for run in [*ahead, *closing]))
        + sum(each.rough_seconds for each in elsewhere),
        is_race=request.race,
        steps_left=len(left),
        steps_timed_before=sum(map(pace.knows, left)),
        rough_rental_cost=_rental_cost(evaluation, ahead, elsewhere),
        rough_api_cost=round(sum(each.rough_cost for each in apis), 2) if apis else None,
        max_spend=cap.amount if cap else None,
        currency=evaluation.context.prices.currency,
    )


def _stop(trial: CandidateTrial) -> str:
    if trial.stop:
        return trial.stop.reason
    return trial.steps.cannot_run() if trial.steps else ""


def _needs_another_host(trial: CandidateTrial) -> bool:
    return bool(_stop(trial)) and not (trial.stop and trial.stop.is_finding)


def _rental_cost(
    evaluation: Evaluation, ahead: list[StageRun], elsewhere: list[TrialElsewhere]
) -> float | None:
    """Each candidate's own time on one node of its cheapest rented offer."""
    costs = [each.rough_cost for each in elsewhere]
    for trial in evaluation.trials:
        seconds = sum(run.seconds for run in ahead if run.candidate == trial.name)
        if seconds and not any(offer.api for offer in trial.offers):
            _, rate = cheapest_rented(trial.offers, evaluation.context.prices)
            costs.append(rate and rate * seconds)
    return None if None in costs else round(sum(filter(None, costs)), 2)
