"""The rescoring flow: a new decision from the evidence of the last, with nothing measured."""

from pathlib import Path

from prefect import flow

from chiptrial.execution.steps import Listener
from chiptrial.flows.evaluate import listener
from chiptrial.project import scratch_folder
from chiptrial.spec.profiles import ProfileName
from chiptrial.spec.record.schema import RunCause
from chiptrial.tasks.check import check
from chiptrial.tasks.cost import cost
from chiptrial.tasks.decide import decide
from chiptrial.tasks.evaluation import RunRequest
from chiptrial.tasks.evidence import reuse
from chiptrial.tasks.record import RunOutcome, record
from chiptrial.tasks.track import tracked


@flow(name="rescore", persist_result=False)
def rescore(
    workload: str,
    profile: ProfileName,
    only: list[str],
    run_cause: RunCause | None = None,
    race: bool = False,
) -> RunOutcome:
    """Price and decide again. It is refused if anything that was measured has changed."""
    request = RunRequest(
        workload=Path(workload),
        profile=profile,
        only=only,
        run_cause=run_cause or RunCause(),
        race=race,
    )
    run = check(request, Path.cwd(), listener.get(Listener()))
    with scratch_folder(run.project) as draft:
        results = reuse(run, draft)
        with tracked(run) as tracker:
            ranking = cost(run, draft, results)
            decision = decide(run, draft, results, ranking)
            return record(run, draft, decision, tracker)
