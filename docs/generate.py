"""Writes the generated pages of docs/reference/ from the source. `make docs` runs it."""

import contextlib
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer
from pydantic import BaseModel

from chiptrial.cli.app import app
from chiptrial.errors import CandidateError
from chiptrial.ml_tasks import all_tasks
from chiptrial.spec.prices.schema import NODE_TERMS, Prices
from chiptrial.spec.workload.json_schema import AsWritten, workload_schema
from chiptrial.targets.registry import find_target, target_names
from chiptrial.targets.trainers.targets import TRAINERS

Schema = dict[str, Any]

FOLDER = Path(__file__).with_name("reference")
_NOTICE = "<!-- Written by docs/generate.py. Edit the source, and run `make docs`. -->"
_WORKLOAD = """# Workload keys

These are all the keys of `workload.yaml`. [Describing your workload](../guides/workload.md) shows
how they fit together, and `chiptrial schema` prints them as a JSON Schema. Paths are relative to
the file. Money is in the price file's currency, and a share is written as `0.25` or `25%`.
A candidate's `settings` are on [their own page](settings.md).
"""
_PRICES = """# Price file keys

These are all the keys of `prices.yaml`. [Entering prices](../guides/prices.md) shows an example,
and [the cost model](cost.md) shows how they add up. A price is for one node unless its name or
`priced_per` says otherwise. A price that is left out adds nothing, and the record lists it as not
counted.
"""
_SETTINGS = """# Target settings

These keys go under a candidate's `settings`. Some targets take other settings when they generate
text or train, and one that is not listed takes none. [Targets](targets.md) and
[servers](servers.md) say what each does.
"""
_COMMANDS = """# Commands

Every command takes `--help`, and `--verbose` to show its log on standard error.
[Runs and projects](projects.md#exit-codes) lists the exit codes.
"""
_TYPES = {"integer": "whole number", "boolean": "true or false", "string": "text"}
_BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}
_WORK = {"text-classification": "", "text-generation": ", generating text"}
_WITHOUT_HELP = {"serve --port": "The port to listen on."}


def _table(title: str, intro: str, head: list[str], rows: list[list[str]]) -> str:
    lines = [head, ["---"] * len(head), *rows] if rows else []
    table = "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
    return "\n\n".join(filter(None, [f"## {title}", intro, table])) + "\n"


def _link(title: str) -> str:
    return "[section](#{})".format(re.sub(r"[^\w -]", "", title).replace(" ", "-").lower())


def _held(schema: Schema) -> tuple[str, str] | None:
    """What leads from a key to the section that it holds, and the name of that section's class."""
    if "$ref" in schema:
        return "", schema["$ref"].rpartition("/")[2]
    inner = [("", each) for each in schema.get("anyOf", [])]
    for step, each in [*inner, ("[]", schema.get("items")), (".NAME", _values(schema))]:
        if each and (found := _held(each)):
            return step + found[0], found[1]
    return None


def _values(schema: Schema) -> Schema | None:
    """Of a mapping whose keys are the user's own."""
    values = [schema.get("additionalProperties"), *schema.get("patternProperties", {}).values()]
    return next((each for each in values if isinstance(each, dict)), None)


class Keys:
    """A table for each class of a schema. One that several keys hold is listed once."""

    def __init__(self, root: Schema) -> None:
        self._classes = root.get("$defs", {})
        self._titles: dict[str, str] = {}

    def tables(self, title: str, schema: Schema, prefix: str = "") -> Iterator[str]:
        schema = self._classes[held[1]] if (held := _held(schema)) else schema
        schema = schema.get("anyOf", [schema])[0]  # the other is its short form
        keys, inner = schema.get("properties", {}), []
        for key, value in keys.items():
            held = _held(value)
            if held and held[1] not in self._titles and self._classes[held[1]]:  # or any JSON
                path = prefix + key + held[0]
                self._titles[held[1]] = f"`{path}`"
                inner.append((f"`{path}`", value, f"{path}."))
        rows = [self._row(key, keys[key], key in schema.get("required", [])) for key in keys]
        if rows:
            yield _table(title, "", ["Key", "Value", "Default", "Meaning"], rows)
        for each in inner:
            yield from self.tables(*each)

    def _row(self, key: str, schema: Schema, is_required: bool) -> list[str]:
        default = schema.get("default")
        is_shown = default not in (None, "", [], {}) and not _held(schema)
        shown = f"`{default if isinstance(default, str) else json.dumps(default)}`" * is_shown
        meaning = schema.get("description", "")
        return [f"`{key}`", self._value(schema), "required" if is_required else shown, meaning]

    def _value(self, schema: Schema) -> str:
        if "$ref" in schema:
            title = self._titles.get(schema["$ref"].rpartition("/")[2])
            return _link(title) if title else "any"
        if choices := schema.get("anyOf"):
            kinds = (self._value(each) for each in choices if each.get("type") != "null")
            return " or ".join(dict.fromkeys(kinds))
        if words := schema.get("enum"):
            return ", ".join(f"`{word}`" for word in words)
        kind = schema.get("type", "object")
        if kind == "array":
            return f"list of {self._value(schema['items'])}"
        if (values := _values(schema)) is not None:
            names = schema.get("propertyNames", {})
            value = "any" if len(values.get("anyOf", [])) > 2 else self._value(values)
            return f"{value}, by {self._value(names) if 'enum' in names else 'name'}"
        if kind == "object":
            return "section"
        bounds = (f"{sign} {schema[key]:g}" for key, sign in _BOUNDS.items() if key in schema)
        word = "text" if isinstance(kind, list) else schema.get("format") or _TYPES.get(kind, kind)
        return f"{word} {', '.join(bounds)}".strip()


def _schema(model: type[BaseModel]) -> Schema:
    return model.model_json_schema(schema_generator=AsWritten)


def workload_tables() -> Iterator[str]:
    root = workload_schema({}, all_tasks().values())
    keys = Keys(root)
    top, *sections = keys.tables("Top level", root)
    yield top
    for rule in root["allOf"]:
        if demand := rule["then"]["properties"].get("demand"):
            kind = rule["if"]["properties"]["kind"]["const"]
            yield from keys.tables(f"`demand`, {kind}", demand, "demand.")
    yield from sections


def price_tables() -> Iterator[str]:
    root = _schema(Prices)
    for key in NODE_TERMS:  # a hosted API refuses them
        del root["$defs"]["Api"]["properties"][key]
    return Keys(root).tables("Top level", root)


def settings_tables() -> Iterator[str]:
    for name in target_names():
        titles: dict[type[BaseModel], str] = {}
        for work, use in _WORK.items():
            with contextlib.suppress(CandidateError):  # it does not do that work
                titles.setdefault(find_target(name, work).Settings, use if titles else "")
        for model, use in titles.items():
            yield from Keys(root := _schema(model)).tables(f"`{name}`{use}", root)
    trainers: dict[type[BaseModel], list[str]] = {}
    for name, trainer in TRAINERS.items():
        trainers.setdefault(trainer.Settings, []).append(f"`{name}`")
    for model, names in trainers.items():
        yield from Keys(root := _schema(model)).tables(f"Training with {', '.join(names)}", root)


def _flag_row(words: str, param: Any) -> list[str]:
    if param.param_type_name == "option":
        name = ", ".join(f"`{each}`" for each in [*param.opts, *param.secondary_opts])
        if not param.is_flag:  # a bar would end the table's cell
            value = "NAME" if "|" in (param.metavar or "") else param.metavar or "VALUE"
            name = f"`{param.opts[0]} {value}`"
    else:
        name = f"`{(param.metavar or param.name).strip('[]').upper()}`"
    stated = param.opts[0] if param.default is True else param.default
    is_shown = stated is not None and stated is not False
    default = "required" if param.required else f"`{stated}`" * is_shown
    meaning = param.help or _WITHOUT_HELP.get(f"{words.partition(' ')[2]} {param.opts[0]}", "")
    return [name, default, meaning]


def command_tables(command: Any = None, words: str = "chiptrial") -> Iterator[str]:
    command = command or typer.main.get_command(app)
    own = (each for each in command.params if each.opts[0] != "--verbose")
    rows = [_flag_row(words, each) for each in own]
    yield _table(f"`{words}`", command.help, ["Argument", "Default", "Meaning"], rows)
    for name, inner in getattr(command, "commands", {}).items():
        yield from command_tables(inner, f"{words} {name}")


def pages() -> dict[str, str]:
    parts = {
        "workload.md": [_WORKLOAD, *workload_tables()],
        "prices.md": [_PRICES, *price_tables()],
        "settings.md": [_SETTINGS, *settings_tables()],
        "commands.md": [_COMMANDS, *command_tables()],
    }
    return {name: "\n".join([*each, _NOTICE, ""]) for name, each in parts.items()}


if __name__ == "__main__":
    for name, text in pages().items():
        (FOLDER / name).write_text(text, encoding="utf-8")
