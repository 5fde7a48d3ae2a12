"""`chiptrial cost`: what-if costs from stated capacities."""

import datetime
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from chiptrial.cli.common import JsonFlag, command, json_text
from chiptrial.errors import InputError, did_you_mean


@command
def cost(
    workload: Annotated[
        list[Path], typer.Argument(help="The workload file, or several with --pool.")
    ],
    capacity: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=RPS",
            help="One replica's requests or items a second. Repeatable. A hosted API needs none.",
        ),
    ] = None,
    time_to_target: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=SECONDS", help="For training, in place of --capacity."),
    ] = None,
    nodes: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=N", help="The nodes of one training run; 1 by default."),
    ] = None,
    pool: Annotated[
        bool,
        typer.Option(
            "--pool",
            help="Price the workloads on one fleet, from their records' capacities or --capacity.",
        ),
    ] = False,
    xlsx: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write a workbook that can be edited.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Price the options from stated capacities. Measures nothing and writes no record."""
    from chiptrial.decision.decide import stated_ranking, what_if
    from chiptrial.kinds import Kind
    from chiptrial.ml_tasks import read_workload
    from chiptrial.report.commands import cost_text

    today = datetime.datetime.now(datetime.UTC).date()
    if pool:
        if xlsx or time_to_target or nodes:
            name = "--xlsx" if xlsx else (_TIME if time_to_target else _NODES).name
            raise InputError(f"{name} is for one workload, and does not go with --pool. Remove it.")
        _pool(workload, capacity or [], today, as_json)
        return
    if len(workload) > 1:
        raise InputError("There are several workloads. Give one, or add --pool for a shared fleet.")
    spec = read_workload(workload[0])
    kind, names = Kind.of(spec.workload), [each.name for each in spec.workload.candidates]
    if kind.sizing.speed_input == "time_to_target_s":
        if capacity:
            raise InputError("--capacity is not for training. Use --time-to-target NAME=SECONDS.")
        times_s = _TIME.required(time_to_target, names)
        capacities = {name: 1 / seconds for name, seconds in times_s.items()}
    elif time_to_target or nodes:
        flag = _TIME if time_to_target else _NODES
        raise InputError(f"{flag.name} is for training, and this is {kind.name}. Use --capacity.")
    else:
        hosted = {offer.id for offer in spec.prices.offers if offer.api}
        has_api = any(hosted.intersection(each.offers) for each in spec.workload.candidates)
        capacities = {} if has_api and not capacity else _CAPACITY.required(capacity, names)
    nodes_per_run = {name: int(count) for name, count in _NODES.read(nodes or [], names).items()}
    ranking = stated_ranking(
        spec.workload, spec.prices, kind.sizing, capacities, today, nodes_per_run
    )
    result = what_if(ranking, spec.prices)
    result = result.model_copy(update={"warnings": [*spec.warnings(), *result.warnings]})
    if xlsx:
        from chiptrial.report.workbook import write_what_if

        write_what_if(result, ranking, spec.prices, _checked_workbook(xlsx))
    text = cost_text(result, spec.workload.costs, spec.prices, kind.report)
    print(json_text(result.model_dump(mode="json")) if as_json else text)


def _checked_workbook(path: Path) -> Path:
    from chiptrial.tracking.sealing import DECISION_FILE

    if path.suffix.lower() != ".xlsx" or path.is_dir():
        raise InputError(f"--xlsx {path}: give a file whose name ends in .xlsx.")
    if not path.parent.is_dir():
        raise InputError(f"--xlsx {path}: there is no folder {path.parent}. Make it first.")
    if (path.parent / DECISION_FILE).exists():
        raise InputError(f"--xlsx {path}: that folder is a record, and is sealed. Choose another.")
    return path


def _pool(paths: list[Path], pairs: list[str], today: datetime.date, as_json: bool) -> None:
    from chiptrial.ml_tasks import read_workload
    from chiptrial.pooling import pooled
    from chiptrial.report.commands import pool_text

    specs = [read_workload(path) for path in paths]
    own = [(spec.workload.name, each.name) for spec in specs for each in spec.workload.candidates]
    names = [*dict.fromkeys(name for _, name in own), *map("/".join, own)]
    pool = pooled(specs, _CAPACITY.read(pairs, names), Path.cwd(), today)
    text = pool_text(pool, specs[0].workload.costs)
    print(json_text(pool.model_dump(mode="json")) if as_json else text)


@dataclass(frozen=True)
class _Flag:
    """One that gives a number for each candidate."""

    name: str
    unit: str
    noun: str
    meaning: str
    is_whole: bool = False

    def required(self, pairs: list[str] | None, names: list[str]) -> dict[str, float]:
        if not pairs:
            example = f"{self.name} {names[0]}=100"
            raise InputError(f"{self.name} is missing. Add one, such as {example}.")
        return self.read(pairs, names)

    def read(self, pairs: list[str], names: list[str]) -> dict[str, float]:
        values = {}
        for pair in pairs:
            name, _, text = (part.strip() for part in pair.partition("="))
            given = f"{self.name} {pair}"
            if "=" not in pair:
                raise InputError(f"{given}: write it as NAME={self.unit}, such as {names[0]}=100.")
            if name not in names:
                hint = did_you_mean(name, names)
                raise InputError(f"{given}: the workload has no such candidate. {hint}")
            if name in values:
                raise InputError(f"{given}: {name} already has a {self.noun}. Keep one.")
            values[name] = self._number(given, text)
        return values

    def _number(self, given: str, text: str) -> float:
        from chiptrial.spec.files.cells import parse_number

        try:
            value = parse_number(text, ".") or 0.0
        except ValueError:
            value = math.nan
        if not 0 < value < math.inf or (self.is_whole and not value.is_integer()):
            whole = "whole " * self.is_whole
            raise InputError(f"{given}: give {self.meaning} as a {whole}number above zero.")
        return value


_CAPACITY = _Flag("--capacity", "RPS", "capacity", "requests a second")
_TIME = _Flag("--time-to-target", "SECONDS", "time", "seconds")
_NODES = _Flag("--nodes", "N", "count", "nodes", is_whole=True)
