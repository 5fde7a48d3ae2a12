"""`chiptrial run` and `reproduce`: from a workload file, or a record, to a new decision."""

import contextlib
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from chiptrial.cli import params
from chiptrial.cli.common import JsonFlag, command, json_text
from chiptrial.errors import EXIT_ANSWER_IS_NO, InputError

if TYPE_CHECKING:
    from chiptrial.tasks.evaluation import RunRequest


@command
def run(
    workload: params.WorkloadArgument = None,
    profile: params.ProfileOption = None,
    only: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Measure just this candidate. Repeatable."),
    ] = None,
    until: Annotated[
        str | None,
        typer.Option(metavar="STAGE", help="Stop after this stage, such as compile or quality."),
    ] = None,
    plan: Annotated[
        bool, typer.Option("--plan", help="Only show what would run or be reused.")
    ] = False,
    race: Annotated[
        bool | None,
        typer.Option(
            "--race/--no-race",
            help="Stop each candidate that cannot win. Default: from params.yaml, else not.",
        ),
    ] = None,
    ray: params.RayOption = None,
    allow_fault_commands: params.AllowFaultCommands = False,
    max_spend: params.MaxSpend = None,
    rent: params.RentFlag = False,
    yes: params.YesFlag = False,
    send_credentials: params.SendCredentials = None,
    as_json: JsonFlag = False,
) -> None:
    """Put every candidate through the same trial, and write the decision."""
    params.allow_commands(allow_fault_commands)
    params.cap_spending(max_spend)
    renting = params.renting(rent, yes, send_credentials)
    request = params.run_request(workload, profile, only or [], until, ray, race, renting)
    (_plan if plan else _run)(request, as_json)


def _run(request: "RunRequest", as_json: bool) -> None:
    from rich.console import Console

    from chiptrial.cli.progress import Progress
    from chiptrial.flows.local import run_here
    from chiptrial.kinds import Kind
    from chiptrial.report.sections.assumptions import trial_cost_line
    from chiptrial.report.terminal import print_summary
    from chiptrial.tracking.records import read_inputs

    with Progress() as progress:
        outcome = run_here(request, progress)
    if as_json:
        print(json_text(outcome.document()))
    else:
        workload, _ = read_inputs(outcome.path)
        shown, kind = outcome.path.relative_to(Path.cwd()), Kind.of(workload)
        print_summary(outcome.record, shown, Console(), report=kind.report)
        if (cost := outcome.record.trial_cost) and cost.rentals:
            print(trial_cost_line(cost, outcome.record.currency))
        elif outcome.api_spend is not None:
            spent = f"{outcome.api_spend:,.2f} {outcome.record.currency}"
            print(f"This run's requests to hosted APIs cost at most {spent}, at list prices.")
    if outcome.record.status == "no_winner":
        raise typer.Exit(EXIT_ANSWER_IS_NO)


def _plan(request: "RunRequest", as_json: bool) -> None:
    from chiptrial.cli.plan_text import plan_lines
    from chiptrial.cli.progress import Progress
    from chiptrial.tasks.plan import plan

    with contextlib.redirect_stdout(sys.stderr):
        found = plan(request, Path.cwd(), Progress())
    print(json_text(found.model_dump(mode="json")) if as_json else "\n".join(plan_lines(found)))


@command
def reproduce(
    record: Annotated[Path, typer.Argument(help="A record's folder, or its decision.json.")],
    only: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Measure just this candidate. Repeatable."),
    ] = None,
    workload: Annotated[
        Path | None,
        typer.Option(help="The file that its paths are relative to. Default: as it was run."),
    ] = None,
    model: Annotated[
        str | None,
        typer.Option(metavar="ID", help="A copy of the recorded model, if that has been replaced."),
    ] = None,
    ray: params.RayOption = None,
    allow_fault_commands: params.AllowFaultCommands = False,
    max_spend: params.MaxSpend = None,
    rent: params.RentFlag = False,
    yes: params.YesFlag = False,
    send_credentials: params.SendCredentials = None,
    as_json: JsonFlag = False,
) -> None:
    """Measure again with the recorded model, data and settings, and report the drift."""
    from chiptrial.cli.progress import Progress
    from chiptrial.flows.local import reproduce_here
    from chiptrial.tracking.records import read_record
    from chiptrial.watch.drift import drift_text

    params.allow_commands(allow_fault_commands)
    params.cap_spending(max_spend)
    params.check_ray(ray)
    renting = params.renting(rent, yes, send_credentials)
    stored = read_record(record)
    if workload and not workload.is_file():
        raise InputError(f"--workload {workload} is not a file. Name the record's workload file.")
    with Progress() as progress:
        drift, folder = reproduce_here(stored, workload, model, only or [], ray, progress, renting)
    if as_json:
        print(json_text(drift.model_dump(mode="json") | {"path": str(folder)}))
    else:
        print(f"{drift_text(drift)}\n\nReproduction: {folder.relative_to(Path.cwd())}")
    if not drift.reproduced:
        raise typer.Exit(EXIT_ANSWER_IS_NO)
