"""`chiptrial watch`: decide again when something changed."""

import contextlib
import signal
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from chiptrial.cli import params
from chiptrial.cli.common import JsonFlag, command, json_text
from chiptrial.errors import EXIT_ANSWER_IS_NO, EXIT_BAD_INPUT, InputError

if TYPE_CHECKING:
    from chiptrial.tasks.record import RunOutcome
    from chiptrial.watch.checks import Finding

_YEAR_S = 366 * 86_400


@command
def watch(
    workloads: Annotated[
        list[Path] | None,
        typer.Argument(help="Workload files. Default: from params.yaml, else workload.yaml."),
    ] = None,
    once: Annotated[bool, typer.Option("--once", help="Check each once, for cron or CI.")] = False,
    profile: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Default: that of the last decision, else as in `run`."),
    ] = None,
    every: Annotated[
        int, typer.Option(metavar="SECONDS", min=10, max=_YEAR_S, help="Between checks.")
    ] = 3600,
    cron: Annotated[
        str | None, typer.Option(metavar="EXPRESSION", help="In UTC, in place of --every.")
    ] = None,
    settle: Annotated[
        int,
        typer.Option(metavar="SECONDS", min=1, max=3600, help="Events this close make one check."),
    ] = 10,
    webhooks: Annotated[
        str | None,
        typer.Option(metavar="[HOST:]PORT", help="Take the Hub's and MLflow's webhooks here."),
    ] = None,
    serve: Annotated[
        bool, typer.Option(help="With --no-serve, only pass webhooks on, as for a work pool.")
    ] = True,
    ray: params.RayOption = None,
    allow_fault_commands: params.AllowFaultCommands = False,
    as_json: JsonFlag = False,
) -> None:
    """Decide again when the model, data, prices, traffic or software change, or a record ages."""
    params.allow_commands(allow_fault_commands)
    params.check_ray(ray)
    paths = [*dict.fromkeys(map(params.workload_path, workloads or []))]
    paths = paths or [params.workload_path(None)]
    first_profile = params.profile_name(profile)
    forced = first_profile if profile else None
    if once:
        if webhooks or cron or not serve:
            raise InputError(
                "--once takes no schedule and no webhooks. Leave out one or the other."
            )
        _once(paths, forced, first_profile, ray, as_json)
        return
    if as_json:
        raise InputError("--json is for one check. Add --once.")
    address = _address(webhooks) if webhooks else None

    from chiptrial.cli.progress import Progress
    from chiptrial.flows.server import is_embedded
    from chiptrial.flows.watching import WatchService, keep_watching, refuse_duplicate_names
    from chiptrial.preflight import read_inputs

    if not serve and (is_embedded() or not webhooks):
        raise InputError(
            "--no-serve passes webhooks to your server. Give --webhooks and PREFECT_API_URL."
        )
    named = [(read_inputs(path).spec.workload.name, path) for path in paths]
    refuse_duplicate_names(named)
    service = WatchService(
        workloads=dict(named),
        profile=forced,
        first_profile=first_profile,
        first_race=params.is_race(None),
        ray=ray,
        every_s=every,
        cron=cron,
        settle_s=settle,
    )
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that schedules are paused
    with contextlib.suppress(KeyboardInterrupt):
        keep_watching(service, address, serve, Progress(), _say)


def _once(
    paths: list[Path], profile: Any, first_profile: Any, ray: str | None, as_json: bool
) -> None:
    from chiptrial.cli.progress import Progress
    from chiptrial.flows.watching import check_once
    from chiptrial.watch.checks import check_lines

    with Progress() as progress:
        checks = check_once(paths, profile, first_profile, ray, progress, params.is_race(None))
    errors = [error for finding, _ in checks for error in finding.errors]
    for finding, outcome in checks:
        for line in check_lines(finding, outcome.record if outcome else None):
            is_error = line.startswith(f"{finding.name}: Error: ")
            print(line, file=sys.stderr if as_json or is_error else sys.stdout)
    if as_json:
        print(json_text({"checks": [_document(*check) for check in checks], "errors": errors}))
    if errors:
        raise typer.Exit(EXIT_BAD_INPUT)
    if any(f.missed or (made and made.record.status == "no_winner") for f, made in checks):
        raise typer.Exit(EXIT_ANSWER_IS_NO)


def _document(finding: "Finding", outcome: "RunOutcome | None") -> dict[str, Any]:
    return {
        "workload": finding.name,
        "file": str(finding.path),
        "changes": [change.model_dump() for change in finding.changes],
        "record": outcome and outcome.document(),
        "missed": [each.model_dump() for each in finding.missed or []],
        "errors": finding.errors,
        "notes": finding.notes,
    }


def _say(line: str) -> None:
    print(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {line}", flush=True)


def _address(text: str) -> tuple[str, int]:
    host, _, port = text.rpartition(":")
    if not (port.isdecimal() and float(port) <= 65_535):
        raise InputError(f"--webhooks cannot be {text}. Give a port, or HOST:PORT.")
    return host or "127.0.0.1", int(port)
