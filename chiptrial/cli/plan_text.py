"""What `chiptrial run --plan` prints."""

from collections.abc import Iterator

from chiptrial.cli.progress import rough_time
from chiptrial.tasks.plan import Plan
from chiptrial.tasks.trial_costs import ApiTrial, TrialElsewhere

_MODELLESS = ("check", "screen", "cost", "decide", "record")


def plan_lines(plan: Plan) -> Iterator[str]:
    width = max(len(stage.candidate or "") for stage in plan.stages)
    for stage in plan.stages:
        action = "reuse" if stage.reused else "run"
        yield f"{stage.name:<8} {stage.candidate or '':<{width}}  {action}"
    for name in plan.imported:
        yield f"\n{name} has imported evidence, and will not be measured here."
    for name, reason in plan.stopped.items():
        yield f"\n{name} will not be measured here. {reason}"
    bills: list[TrialElsewhere | ApiTrial] = [*plan.elsewhere, *plan.apis]
    if bills:
        yield "\nEstimates, without setting up a host or downloading to it:"
        yield from (f"  {each.candidate}: {_bill(each, plan.currency)}" for each in bills)
    yield f"\nRough time: {rough_time(plan.rough_seconds)}. {_totals(plan)}"
    if plan.steps_left:
        known = f"{plan.steps_timed_before} of the {plan.steps_left} steps left"
        yield f"This host's earlier steps give the time of {known}. The rest are guesses."
    if (plan.steps_left or plan.elsewhere) and plan.is_race:
        yield "The race may stop some candidates sooner."
    if plan.max_spend is not None and (plan.rough_api_cost or 0) > plan.max_spend:
        yield "That is more than --max-spend, which would stop an API before its trial ends."


def _bill(trial: TrialElsewhere | ApiTrial, currency: str) -> str:
    cost = "an unknown cost" if trial.rough_cost is None else f"{trial.rough_cost:,.2f} {currency}"
    if isinstance(trial, TrialElsewhere):
        return f"{rough_time(trial.rough_seconds)} on {trial.offer}, for {cost}"
    rate = f"{trial.assumed_rps:,.4g} a second"
    bill = f"{trial.rough_requests:,} requests to its API, for {cost}"
    if trial.is_rate_stated:
        return f"{bill}, at its limit of {rate}"
    return f"{bill}, if it takes {rate}. A faster one costs more: set max_rps and --max-spend"


def _totals(plan: Plan) -> str:
    is_idle = all(stage.reused or stage.name in _MODELLESS for stage in plan.stages)
    if is_idle and not plan.elsewhere:
        return "Nothing will be measured, and no model loaded."
    rental = "The rental cost is unknown: a candidate has no rented offer."
    if plan.rough_rental_cost is not None:
        rental = f"Rough rental cost: {plan.rough_rental_cost:,.2f} {plan.currency}."
    if plan.rough_api_cost is None:
        return rental
    return f"{rental} Rough cost of APIs: {plan.rough_api_cost:,.2f} {plan.currency}."
