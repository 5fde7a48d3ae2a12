"""The watch flow: one check of a workload, and a new decision if something changed."""

from pathlib import Path
from typing import Any

from prefect import Flow, State, flow, get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import FlowRun
from prefect.states import Completed

from chiptrial.errors import InputError
from chiptrial.execution.steps import Listener
from chiptrial.flows.evaluate import evaluate, listener
from chiptrial.flows.local import this_project_lock
from chiptrial.flows.rescore import rescore
from chiptrial.spec.evidence.schema import Stop
from chiptrial.spec.profiles import ProfileName
from chiptrial.spec.stages import Stage
from chiptrial.tasks.evidence import NeedsTrialError
from chiptrial.tasks.record import RunOutcome
from chiptrial.tasks.stage import masking_errors
from chiptrial.watch.checks import Finding, check_lines, check_workload

_RETRY_DELAYS_S: list[float] = [10, 60]


def _report_failure(flow: Flow[..., Any], flow_run: FlowRun, state: State[Any]) -> None:
    print(
        f"The check {flow_run.name} failed. The next one tries again. {state.message}", flush=True
    )


@flow(
    name="watch", persist_result=False, on_failure=[_report_failure], on_crashed=[_report_failure]
)
def watch(
    workload: str = "workload.yaml",
    profile: ProfileName | None = None,
    first_profile: ProfileName = "standard",
    ray: str | None = None,
    first_race: bool = False,
) -> State[None]:
    """Decide again if a source has changed. The profile is the last decision's, unless given.

    It races if the last decision did. `first_profile` and `first_race` serve when there is none.
    """
    listener.set(_PrefectLogListener())
    outcome, missed = check_sources(Path(workload), profile, first_profile, ray, first_race)
    if outcome:
        name = "Proposed" if outcome.record.proposal else "Decided"
        return Completed(name=name, message=f"{outcome.record.id}: {outcome.record.why}")
    return Completed(name="Alert", message=missed) if missed else Completed(name="Unchanged")


@task(
    name="check sources",
    retries=len(_RETRY_DELAYS_S),
    retry_delay_seconds=_RETRY_DELAYS_S,
    cache_policy=NO_CACHE,
    persist_result=False,
)
@masking_errors()
def check_sources(
    workload: Path,
    profile: ProfileName | None,
    first_profile: ProfileName,
    ray: str | None,
    first_race: bool,
) -> tuple[RunOutcome | None, str]:
    """Any new record, and the gates that its log misses.

    The check and the run hold one lock, so two checks of one change make one record.
    """
    with this_project_lock(listener.get()):
        finding = check_workload(workload, Path.cwd(), profile, first_profile, first_race)
        finding.announce_missed(Path.cwd(), to_prefect=True)
        outcome = None
        if finding.changes:
            with finding.noting_errors():
                outcome = decide_again(finding, ray)
        finding.deliver_notices(Path.cwd())
    for line in check_lines(finding, outcome.record if outcome else None):
        get_run_logger().info(line)
        print(line, flush=True)
    if finding.errors:
        raise InputError(*finding.errors)
    return outcome, " ".join(each.detail for each in finding.missed or [])


def decide_again(finding: Finding, ray: str | None) -> RunOutcome:
    path, profile, only = str(finding.path), finding.profile, finding.only
    if not finding.needs_a_trial:
        try:
            return rescore(path, profile, only, finding.run_cause, finding.race)
        except NeedsTrialError as refusal:
            listener.get().warned(f"{refusal} It is evaluated instead.")
    if finding.was_on_ray and not ray:  # this host would lack the devices, and change the winner
        raise InputError(f"{finding.name} was measured on Ray, and must be again. Add --ray.")
    if finding.was_rented:
        raise InputError(
            f"{finding.name} was measured on rented machines, and a watch rents none. "
            "Run `chiptrial run --rent --max-spend AMOUNT`."
        )
    return evaluate(path, profile, only, run_cause=finding.run_cause, ray=ray, race=finding.race)


class _PrefectLogListener(Listener):
    """A deployment's run has no terminal, so its progress goes to Prefect's log."""

    def started(self, stage: Stage, candidate: str | None, doing: str) -> None:
        get_run_logger().info(f"{stage} {candidate + ': ' if candidate else ''}{doing}")

    def stopped(self, candidate: str, stop: Stop) -> None:
        self.warned(f"{candidate} stops at {stop.stage}. {stop.reason}")

    def waiting(self, message: str) -> None:
        get_run_logger().info(f"waiting: {message}")

    def warned(self, message: str) -> None:
        get_run_logger().warning(message)
