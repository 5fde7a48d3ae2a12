"""The `chiptrial` command: the list of subcommands."""

import io
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from chiptrial.cli import prices
from chiptrial.cli.clean import clean
from chiptrial.cli.common import VerboseFlag
from chiptrial.cli.cost import cost
from chiptrial.cli.deploy import audit, deploy, serve
from chiptrial.cli.doctor import doctor
from chiptrial.cli.elsewhere import import_evidence, measure
from chiptrial.cli.hosts import hosts
from chiptrial.cli.load import capacity, load
from chiptrial.cli.records import approve, diff, history, verify
from chiptrial.cli.run import reproduce, run
from chiptrial.cli.screen import screen
from chiptrial.cli.traffic import traffic
from chiptrial.cli.ui import ui
from chiptrial.cli.watch import watch
from chiptrial.cli.workload import check, init, schema
from chiptrial.version import __version__

app = typer.Typer(
    name="chiptrial",
    help="Choose AI hardware by a controlled trial of your own workload.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # importing Rich would double the time that --help takes
    context_settings={"max_content_width": 120},
)
_COMMANDS: dict[str, Callable[..., None]] = {
    "init": init,
    "check": check,
    "schema": schema,
    "run": run,
    "verify": verify,
    "approve": approve,
    "diff": diff,
    "history": history,
    "reproduce": reproduce,
    "watch": watch,
    "deploy": deploy,
    "serve": serve,
    "audit": audit,
    "hosts": hosts,
    "doctor": doctor,
    "clean": clean,
    "ui": ui,
    "measure": measure,
    "import": import_evidence,
    "cost": cost,
    "load": load,
    "capacity": capacity,
    "traffic": traffic,
    "screen": screen,
}
for _name, _function in _COMMANDS.items():
    # The list would else cut each summary off at the end of its line.
    app.command(_name, short_help=(_function.__doc__ or "").partition("\n")[0])(_function)
app.add_typer(prices.app, name="prices")


@app.callback(invoke_without_command=True)
def _options(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
    verbose: VerboseFlag = False,
) -> None:
    if version:
        print(f"chiptrial {__version__}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        context.fail("Missing command.")


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a locale may lack a user's letters
    app()
