"""The evaluation flow: from a workload file to a decision record."""

import contextvars
from pathlib import Path

from prefect import flow

from chiptrial.execution.overlapping import OverlappingExecutor
from chiptrial.execution.steps import Listener
from chiptrial.project import scratch_folder
from chiptrial.spec.profiles import ProfileName
from chiptrial.spec.record.schema import RunCause
from chiptrial.spec.stages import Stage
from chiptrial.tasks.check import check
from chiptrial.tasks.compile import compile_model, tune
from chiptrial.tasks.cost import cost
from chiptrial.tasks.decide import decide
from chiptrial.tasks.evaluation import Renting, RunRequest
from chiptrial.tasks.evidence import judge
from chiptrial.tasks.export import export
from chiptrial.tasks.failure import failure
from chiptrial.tasks.hosts import on_their_hosts
from chiptrial.tasks.load import load
from chiptrial.tasks.quality import quality
from chiptrial.tasks.race import Race
from chiptrial.tasks.record import RunOutcome, record
from chiptrial.tasks.screen import screen
from chiptrial.tasks.track import tracked
from chiptrial.trial.candidate import CandidateTrial
from chiptrial.trial.schedule import in_rounds

# Not parameters of the flow, since Prefect stores those.
listener: contextvars.ContextVar[Listener] = contextvars.ContextVar("listener")
executor: contextvars.ContextVar[OverlappingExecutor] = contextvars.ContextVar("executor")


@flow(name="evaluate", persist_result=False)
def evaluate(
    workload: str,
    profile: ProfileName = "standard",
    only: list[str] | None = None,
    until: Stage | None = None,
    run_cause: RunCause | None = None,
    ray: str | None = None,
    race: bool = False,
    rent: Renting | None = None,
) -> RunOutcome:
    """Put every candidate through the same trial, and record the decision in this folder."""
    request = RunRequest(
        workload=Path(workload),
        profile=profile,
        only=only or [],
        until=until,
        run_cause=run_cause or RunCause(),
        ray=ray,
        race=race,
        rent=rent,
    )
    with executor.get(None) or OverlappingExecutor(Path.cwd()) as here:
        run = check(request, Path.cwd(), listener.get(Listener()), here)
        with tracked(run) as tracker, scratch_folder(run.project) as draft:
            on_their_hosts(run, measure)  # the stages below
            results = judge(run, draft)
            ranking = cost(run, draft, results)
            decision = decide(run, draft, results, ranking)
            return record(run, draft, decision, tracker)


def measure(trials: list[CandidateTrial], race: Race | None) -> None:
    """The candidates of one host, here or elsewhere. One that stops takes no later stage."""
    screen(trials)
    export(trials)
    compile_model(trials)
    tune(trials)
    for trial, start in race.turns(trials) if race else in_rounds(trials):
        with trial.fresh_start(start):
            quality(trial)
            if race:
                race.break_even(trial)
            load(trial)
            failure(trial)
