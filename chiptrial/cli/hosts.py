"""`chiptrial hosts`: the machines that this project has rented, and no others."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from chiptrial.cli.common import JsonFlag, command, json_text
from chiptrial.errors import EXIT_ANSWER_IS_NO, InputError, did_you_mean

if TYPE_CHECKING:
    from chiptrial.execution.steps import Listener
    from chiptrial.spec.record.rentals import Rental


@command
def hosts(
    names: Annotated[list[str] | None, typer.Argument(help="Only these machines.")] = None,
    release: Annotated[bool, typer.Option("--release", help="Release them now.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """List the machines that this project has rented, or release them."""
    from chiptrial.cli.progress import Progress
    from chiptrial.execution.renting.renter import release_all, rentals_of

    project = Path.cwd()
    known = [rental.name for rental in rentals_of(project)]
    if unknown := next((name for name in names or [] if name not in known), None):
        hint = did_you_mean(unknown, known) if known else "It has rented none."
        raise InputError(f"This project has rented no machine called {unknown}. {hint}")
    with Progress() as progress:
        left = release_all(project, progress, names or []) if release else []
        rentals = [each for each in rentals_of(project) if each.name in (names or known)]
        rentals = rentals if release else _refreshed(project, rentals, progress)
    if as_json:
        print(json_text({"hosts": [each.model_dump(mode="json") for each in rentals]}))
    else:
        held = sum(not each.ended_at for each in rentals)
        print("\n".join([*map(_line, rentals), f"Still rented: {held or 'none'}."]))
    if left:
        raise typer.Exit(EXIT_ANSWER_IS_NO)


def _refreshed(project: Path, rentals: list["Rental"], listener: "Listener") -> list["Rental"]:
    from chiptrial.execution.renting.renter import Renter
    from chiptrial.execution.steps import HostError

    if all(each.ended_at for each in rentals):
        return rentals
    found = []
    with Renter(project) as renter:
        for rental in rentals:
            try:
                found.append(renter.refreshed(rental))
            except HostError as error:
                listener.warned(f"{str(error).rstrip('.')}. It is shown as last known.")
                found.append(rental)
    return found


def _line(rental: "Rental") -> str:
    cost = f"{rental.cost:,.2f} {rental.currency}"
    state = f"RENTED until {rental.deadline:%Y-%m-%d %H:%M} UTC, for at most {cost}"
    if rental.ended_at:
        state = f"released {rental.ended_at:%Y-%m-%d %H:%M} UTC, about {cost}"
    machine = f"{rental.instance} in {rental.cloud} {rental.region}"
    return f"{rental.name}  {rental.candidate}  {machine}  {state}"
