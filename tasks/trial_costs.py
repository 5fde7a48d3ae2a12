"""A plan's estimates of the bills: for trials on other hosts, and for requests to hosted APIs."""

import functools
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

from chiptrial.execution import worker
from chiptrial.execution.host import describe_host
from chiptrial.execution.local import LocalExecutor
from chiptrial.execution.steps import Listener, Step, StepRunner
from chiptrial.execution.worker import Result, Work
from chiptrial.ml_tasks.text_generation.lengths import Lengths, lengths_of
from chiptrial.spec.base import Spec
from chiptrial.spec.builds import Host
from chiptrial.spec.prices.schema import Offer, Prices
from chiptrial.spec.workload.generation import Generation
from chiptrial.tasks.evaluation import Evaluation
from chiptrial.trial import building
from chiptrial.trial.candidate import CandidateTrial
from chiptrial.trial.jobs import LoadJob
from chiptrial.trial.quality import QualityJob
from chiptrial.trial.rates import steady_sizes
from chiptrial.trial.schedule import forecast
from chiptrial.trial.screen import FoundInterpreter, find_environment, find_interpreter
from chiptrial.trial.serving_trial import ServingTrial


class TrialElsewhere(Spec):
    candidate: str
    offer: str  # its cheapest rented one, if it has any
    rough_seconds: float
    rough_cost: float | None


class ApiTrial(Spec):
    candidate: str
    assumed_rps: float  # its capacity, which sets the rate of every load run
    is_rate_stated: bool  # as its offer's max_rps
    rough_requests: int
    rough_cost: float


def cheapest_rented(offers: Sequence[Offer], prices: Prices) -> tuple[Offer, float | None]:
    """With what one node costs for a second. Where none is rented, the first offer and None."""
    rates = [(prices.node_hourly(each) / 3600, at) for at, each in enumerate(offers) if each.rent]
    rate, index = min(rates, default=(None, 0))
    return offers[index], rate


class _ForeseenHost(LocalExecutor):
    """A new node of an offer, taken to have all that a candidate needs. It only screens."""

    def __init__(self, project: Path, offer: Offer) -> None:
        super().__init__(project)
        self._offer = offer

    @functools.cached_property
    def host(self) -> Host:
        here = describe_host()
        return here.model_copy(update={"cores": self._offer.cores or here.cores})

    def has(self, step: Step[Any]) -> bool:
        return step.stage == "screen" and super().has(step)

    def ask(self, function: Work[Result], job: Any, *_: object) -> Result:
        if function is find_interpreter:
            return cast(Result, FoundInterpreter(path=job.deployment.python))
        if function is find_environment:
            return cast(Result, FoundInterpreter(path=sys.executable))
        if function is building.probe:
            devices = [] if job.device == "cpu" else [self._offer.accelerator] * self._offer.devices
            return cast(Result, building.Probed(can_compile=True, can_run=True, devices=devices))
        return worker.ask(function, job)


def trial_elsewhere(
    evaluation: Evaluation, here: CandidateTrial, on: Offer | None = None
) -> TrialElsewhere | None:
    """None if no host could measure it. Each host exports the model and scores the reference."""
    offer, rate = cheapest_rented([on] if on else here.offers, evaluation.context.prices)
    runner = StepRunner(_ForeseenHost(evaluation.project, offer), Listener())
    (trial,) = evaluation.trials_on(runner, [here.name])
    trial.screen()
    if trial.steps is None or trial.steps.target.compiles_only or trial.steps.cannot_run():
        return None
    seconds = round(sum(run.seconds for run in forecast([trial])))
    cost = None if rate is None else round(seconds * rate, 2)
    return TrialElsewhere(
        candidate=trial.name, offer=offer.id, rough_seconds=seconds, rough_cost=cost
    )


def api_trial(trial: CandidateTrial) -> ApiTrial | None:
    """Of the steps that are left. None if it is no hosted API, or has none left."""
    context, steps = trial.context, trial.steps
    if (tariff := context.tariff_of(trial.offers)) is None or not isinstance(steps, ServingTrial):
        return None
    left = [step for step in trial.foreseen_steps() if not trial.runner.is_done(step)]
    if not (requests := sum(_requests_in(step, steps) for step in left)):
        return None
    workload, lengths = context.workload, Lengths(input_tokens=0, output_tokens=0)
    if context.task.generates_text:
        generation = workload.generation or Generation()
        found = lengths_of(workload.demand, generation, context.spec.locate, context.requests)
        lengths = found or lengths
    cached = (lengths.shared_tokens, 0, 0)
    each = tariff.cost(lengths.input_tokens, lengths.output_tokens, cached)
    return ApiTrial(
        candidate=trial.name,
        assumed_rps=steps.rough_capacity_rps,
        is_rate_stated=any(offer.api and offer.api.max_rps for offer in trial.offers),
        rough_requests=round(requests),
        rough_cost=round(requests * each, 2),
    )


def _requests_in(step: Step[Any], trial: ServingTrial) -> float:
    if isinstance(step.job, QualityJob):
        return trial.model.rows
    if isinstance(step.job, LoadJob):
        run_s = step.expected_s - trial.target.rough_start_s
        if step.job.normal_rps:
            return sum(steady_sizes(step.job))
        return run_s * (step.job.peak_rps or trial.rough_capacity_rps)
    return 0
