"""The options that commands share: their flags first, then the project's params.yaml."""

import os
import typing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from chiptrial.errors import InputError, did_you_mean

if TYPE_CHECKING:
    from chiptrial.tasks.evaluation import Renting, RunRequest

PARAMS_FILE = Path("params.yaml")

WorkloadArgument = Annotated[
    Path | None,
    typer.Argument(help="The workload file. Default: from params.yaml, else workload.yaml."),
]
ProfileOption = Annotated[
    str | None,
    typer.Option(
        metavar="smoke|quick|standard|rigorous",
        help="How much to measure. Default: from params.yaml, else standard.",
    ),
]
RayOption = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Measure on the nodes of this Ray cluster.")
]


def chosen(flag: str, value: str, choices: Any) -> Any:
    """The value, if it is one of a Literal's."""
    if value not in typing.get_args(choices):
        hint = did_you_mean(value, typing.get_args(choices))
        raise InputError(f"{flag} cannot be {value}. {hint}")
    return value


def workload_path(given: Path | None) -> Path:
    path = given or Path(_param("workload")[0] or "workload.yaml")
    if given is None and not path.exists():
        raise InputError(f"There is no {path}. Name a workload, or make one with `chiptrial init`.")
    return path / "workload.yaml" if (path / "workload.yaml").is_file() else path


def profile_name(given: str | None) -> Any:
    from chiptrial.spec.profiles import ProfileName

    value, source = (given, "--profile") if given else _param("profile")
    return chosen(source, value or "standard", ProfileName)


def is_race(given: bool | None) -> bool:
    value, source = _param("race") if given is None else (str(given), "")
    if value and value.lower() not in ("true", "false"):
        raise InputError(f"{source} cannot be {value}. Give true or false.")
    return (value or "").lower() == "true"


def check_ray(ray: str | None) -> None:
    if ray is not None:
        from chiptrial.execution.ray_cluster import check_address

        check_address(ray)


def run_request(
    workload: Path | None,
    profile: str | None,
    only: list[str],
    until: str | None,
    ray: str | None,
    race: bool | None,
    rent: "Renting | None" = None,
) -> "RunRequest":
    from chiptrial.spec.stages import Stage
    from chiptrial.tasks.evaluation import RunRequest

    check_ray(ray)
    return RunRequest(
        workload=workload_path(workload),
        profile=profile_name(profile),
        only=only,
        until=chosen("--until", until, Stage) if until else None,
        ray=ray,
        race=is_race(race),
        rent=rent,
    )


def _param(key: str) -> tuple[str | None, str]:
    """The value and its place. The file is DVC's, so it may hold any other key."""
    from chiptrial.spec.files.text import read_text
    from chiptrial.spec.files.yaml_file import read_yaml

    lines = read_text(PARAMS_FILE).splitlines() if PARAMS_FILE.is_file() else []
    if not any(line.partition("#")[0].strip() for line in lines):
        return None, ""
    file = read_yaml(PARAMS_FILE)
    value = file.data.get(key)
    return None if value is None else str(value), file.problem([key], "").strip()


AllowFaultCommands = Annotated[
    bool,
    typer.Option(
        "--allow-fault-commands", help="Run the workload's inject and undo commands on endpoints."
    ),
]


def allow_commands(is_allowed: bool) -> None:
    """Workers inherit it, and no cache key sees it."""
    from chiptrial.spec.workload.faults import ALLOW_COMMANDS

    if is_allowed:
        os.environ[ALLOW_COMMANDS] = "1"


MaxSpend = Annotated[
    str | None,
    typer.Option(metavar="AMOUNT", help="The most that rented machines and hosted APIs may cost."),
]


def cap_spending(amount: str | None) -> None:
    """By its variable, which is also how a watch or `dvc repro` is given one."""
    from chiptrial.meters.spending import MAX_SPEND, stated_cap

    if amount is not None:
        os.environ[MAX_SPEND] = amount.strip() or "empty"
    stated_cap()


RentFlag = Annotated[
    bool, typer.Option("--rent", help="Rent a machine for each candidate that has no host.")
]
YesFlag = Annotated[bool, typer.Option("--yes", help="Rent without asking.")]
SendCredentials = Annotated[
    list[str] | None,
    typer.Option(
        metavar="CLOUD", help="Let its machines hold your key, to remove themselves. Repeatable."
    ),
]


def renting(rent: bool, yes: bool, clouds: list[str] | None) -> "Renting | None":
    from chiptrial.meters.spending import stated_cap
    from chiptrial.spec.prices.clouds import CloudName
    from chiptrial.tasks.evaluation import Renting

    if rent and stated_cap() is None:
        raise InputError("--rent needs --max-spend AMOUNT: the most that this run may cost.")
    if clouds and not rent:
        raise InputError("--send-credentials is for --rent. Add that, or remove it.")
    named = [chosen("--send-credentials", cloud, CloudName) for cloud in clouds or []]
    return Renting(yes=yes, send_credentials=named) if rent else None


def target_names(chosen: list[str]) -> list[str]:
    from chiptrial.targets import registry

    known = registry.target_names()
    for name in chosen:
        if name not in known:
            raise InputError(f"--target {name}: it is not known. {did_you_mean(name, known)}")
    return list(dict.fromkeys(chosen)) or known


def check_out(out: Path) -> None:
    if out.is_dir() or not (out.parent.is_dir() and os.access(out.parent, os.W_OK)):
        raise InputError(f"--out {out} cannot be written. Name a file in a folder that exists.")
