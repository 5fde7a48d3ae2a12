"""The public names against `snapshot.txt`. Running this file adds the new ones to it."""

import importlib
import inspect
import typing
from pathlib import Path

import pytest
import typer
from pydantic import BaseModel

import chiptrial
from chiptrial import ml_tasks
from chiptrial.cli.app import app
from chiptrial.spec.prices.schema import Prices
from chiptrial.spec.record.schema import Record
from chiptrial.spec.workload.schema import Workload
from chiptrial.tasks.plan import Plan
from support.json_outputs import COMMANDS, json_output

SNAPSHOT = Path(__file__).with_name("snapshot.txt")
# Below these, the keys are data or vary from run to run.
NOT_OPENED = {"errors", "details", "versions", "gates", "files"}
# Further down, a record's models hold the keys, and a schema's are the workload's.
DEPTHS = {"run": 2, "cost": 2, "schema": 1}
# What docs/guides/extending.md tells the author of a task to use, by class or function.
TASK_INTERFACE = {
    "ml_tasks.base.MlTask": ("score",),
    "ml_tasks.base.StarterLines": (),
    "ml_tasks.decoded.DecodedTask": ("labels", "gist", "score_answers"),
    "ml_tasks.tensor.TensorTask": ("head_problem", "processor", "signature", "starter_lines"),
    "models.exported.Processor": (),
    "spec.evidence.scores.Scores": ("of",),
    "testing.task_contract.check_task": (),
}


def commands(command, words):
    own = [each.opts[0] if each.param_type_name == "option" else "ARG" for each in command.params]
    yield from (f"{words} {name}" for name in ["--help", *own])
    for name, inner in getattr(command, "commands", {}).items():
        yield from commands(inner, f"{words} {name}")


def keys(annotation, path):
    """By their place in the file, since the classes that hold them are not public."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        for name, field in annotation.model_fields.items():
            yield f"key {path}.{name}"
            yield from keys(field.annotation, f"{path}.{name}")
    for inner in typing.get_args(annotation):
        yield from keys(inner, path)


def functions():
    for name in chiptrial.__all__:
        value = getattr(chiptrial, name)
        yield f"python {name}"
        if inspect.isfunction(value):
            yield from (f"python {name} {each}" for each in inspect.signature(value).parameters)


def task_interface():
    yield f"entry-point {ml_tasks.ENTRY_POINT_GROUP}"
    for path, members in TASK_INTERFACE.items():
        module, _, name = path.rpartition(".")
        value = getattr(importlib.import_module(f"chiptrial.{module}"), name)
        yield f"python {path}"
        yield from (f"python {path}.{each}" for each in members if hasattr(value, each))


def public_names():
    files = {"workload": Workload, "prices": Prices, "record": Record, "plan": Plan}
    stored = (key for name, model in files.items() for key in keys(model, name))
    python = [*functions(), *task_interface()]
    return {*commands(typer.main.get_command(app), "chiptrial"), *stored, *python}


def paths(value, depth, prefix=""):
    if isinstance(value, list):
        for each in value:
            yield from paths(each, depth, prefix)
    elif isinstance(value, dict) and depth:
        for key, inner in value.items():
            yield prefix + key
            if key not in NOT_OPENED:
                yield from paths(inner, depth - 1, f"{prefix}{key}.")


def json_keys(command):
    found = paths(json_output(command), DEPTHS.get(command, 4))
    return {f"json {command} {path}" for path in found}


def assert_as_in_the_snapshot(names, belongs):
    kept = set(filter(belongs, SNAPSHOT.read_text().splitlines()))
    assert kept - names == set(), "users' scripts rely on these"
    assert names - kept == set(), "run `make docs`"


def test_no_public_name_has_gone_or_is_missing_from_the_snapshot():
    assert_as_in_the_snapshot(public_names(), lambda line: not line.startswith("json "))


@pytest.mark.slow
@pytest.mark.parametrize("command", COMMANDS)
def test_no_json_key_has_gone_or_is_missing_from_the_snapshot(command):
    assert_as_in_the_snapshot(
        json_keys(command), lambda line: line.rpartition(" ")[0] == f"json {command}"
    )


def test_every_command_with_json_has_its_keys_there():
    flags = (name.removeprefix("chiptrial ") for name in public_names())
    with_json = {name.removesuffix(" --json") for name in flags if name.endswith(" --json")}
    assert with_json == {command.partition(" --")[0] for command in COMMANDS}


if __name__ == "__main__":
    names = {*SNAPSHOT.read_text().splitlines(), *public_names()}.union(*map(json_keys, COMMANDS))
    SNAPSHOT.write_text("".join(f"{name}\n" for name in sorted(names)))
