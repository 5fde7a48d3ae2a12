"""`chiptrial deploy`, `serve` and `audit`: from a record to a service, and back."""

import socket
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from chiptrial.cli import params
from chiptrial.cli.common import JsonFlag, command, json_text
from chiptrial.errors import EXIT_ANSWER_IS_NO, CandidateError, InputError

if TYPE_CHECKING:
    from chiptrial.serve.deployed import Deployed

RecordArgument = Annotated[Path, typer.Argument(help="A record's folder, or its decision.json.")]
CandidateOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="This candidate, in place of the winner.")
]
_HOSTS = ("127.0.0.1", "0.0.0.0")


@command
def deploy(
    record: RecordArgument,
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder to write.")],
    candidate: CandidateOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Write the winner as it was measured, with a Dockerfile and Kubernetes manifests."""
    from chiptrial.deployment.chosen import Chosen
    from chiptrial.deployment.folder import write_deployment

    chosen = Chosen.of(record, candidate)
    write_deployment(chosen, Path.cwd(), out)
    if as_json:
        print(json_text({"path": str(out), **dict(chosen.option.id), "warnings": chosen.doubts}))
    else:
        wrote = f"Wrote {chosen.option.id} to {out}. Nothing was applied: see its README.md."
        print("\n".join([*chosen.doubts, wrote]))


@command
def serve(
    folder: Annotated[Path, typer.Argument(help="A folder from `chiptrial deploy`.")],
    port: Annotated[int, typer.Option(min=1, max=65535)] = 8000,
    host: Annotated[str, typer.Option(help="0.0.0.0 opens it to other hosts.")] = _HOSTS[0],
    python: Annotated[
        str | None, typer.Option(metavar="PATH", help="An interpreter that has its packages.")
    ] = None,
) -> None:
    """Run one replica of a deployed winner, until it is stopped."""
    from chiptrial.serve import deployed

    if host not in _HOSTS:
        raise InputError(f"--host cannot be {host}. Give {' or '.join(_HOSTS)}.")
    found = deployed.Deployed.read(folder)
    try:
        socket.create_server((host, port)).close()
    except OSError as error:
        raise InputError(f"--port {port} is not free ({error.strerror}). Give another.") from None
    try:
        deployed.serve(folder, host, port, python or _interpreter_for(found, folder))
    except CandidateError as error:
        raise ChildProcessError(str(error)) from None


def _interpreter_for(found: "Deployed", folder: Path) -> str | None:
    """None for our own, if that has the measured versions."""
    from chiptrial.execution.environments import Recipe, made_before, make
    from chiptrial.serve.deployed import REQUIREMENTS_FILE
    from chiptrial.targets.base import installed_versions

    if installed_versions(*found.versions) == found.versions:
        return None
    lines = (folder / REQUIREMENTS_FILE).read_text().splitlines()
    recipe = Recipe(python_version=found.python_version, requirements=lines)
    if not made_before(recipe):
        print(f"Making an environment with the versions in {REQUIREMENTS_FILE}.", file=sys.stderr)
    return make(recipe)


@command
def audit(
    record: RecordArgument,
    url: Annotated[str, typer.Argument(help="Of the live deployment, which will be overloaded.")],
    replicas: Annotated[int, typer.Option(min=1, help="How many are behind the URL.")] = 1,
    candidate: CandidateOption = None,
    profile: Annotated[
        str | None,
        typer.Option(metavar="smoke|quick|standard|rigorous", help="Default: the record's."),
    ] = None,
    api_key_env: Annotated[
        str | None, typer.Option(metavar="VARIABLE", help="Holds the deployment's API key.")
    ] = None,
    max_spend: params.MaxSpend = None,
    as_json: JsonFlag = False,
) -> None:
    """Check a live deployment against its record's quality, latency and capacity."""
    from chiptrial.cli.progress import Progress
    from chiptrial.deployment import audit as auditing
    from chiptrial.deployment.chosen import Chosen

    params.cap_spending(max_spend)
    chosen = Chosen.of(record, candidate)
    service = auditing.Service(url=url, replicas=replicas, api_key_env=api_key_env)
    profile_name = params.profile_name(profile or chosen.stored.record.context.profile)
    with Progress() as progress:
        found = auditing.audit(chosen, service, profile_name, Path.cwd(), progress)
    if as_json:
        print(json_text(found.model_dump(mode="json")))
    else:
        width = max(len(check.name) for check in found.checks)
        for check in found.checks:
            print(f"{check.finding:<7}  {check.name:<{width}}  {check.detail}")
        differing, unknown = (
            ", ".join(check.name for check in found.checks if check.finding == finding)
            for finding in ("differs", "unknown")
        )
        outcome = f"It differs from the record in {differing}." if differing else "Nothing differs."
        print(f"\n{outcome}" + (f" Not settled: {unknown}." if unknown else ""))
    if not found.passed:
        raise typer.Exit(EXIT_ANSWER_IS_NO)
