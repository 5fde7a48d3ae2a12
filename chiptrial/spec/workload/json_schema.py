"""The JSON Schema of a workload, derived from the types that read one."""

import contextlib
import inspect
import re
from collections.abc import Collection, Mapping
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, models_json_schema

from chiptrial.spec.kinds.registry import DEMANDS, KINDS
from chiptrial.spec.workload.schema import Workload
from chiptrial.spec.workload.task import TaskTraits

_COMMENTED_FIELD = re.compile(r"^    (\w+): .*  # (?!type:|noqa)(.+)$", re.MULTILINE)
_DESCRIBED_FIELD = re.compile(r"^((?:    #: .+\n)+)    (\w+): ", re.MULTILINE)


class AsWritten(GenerateJsonSchema):
    """Describes what the reader accepts, so that an editor never marks a valid file."""

    def str_schema(self, schema: Any) -> JsonSchemaValue:
        return super().str_schema(schema) | {"type": ["string", "number"]}  # such as `label: 2`

    def function_before_schema(self, schema: Any) -> JsonSchemaValue:
        """These validators expand a short form, such as a command line or a fault's name."""
        return {"anyOf": [super().function_before_schema(schema), {"type": "string"}]}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def model_schema(self, schema: Any) -> JsonSchemaValue:
        described = super().model_schema(schema)
        if "anyOf" in described and "additionalProperties" in described:
            # Beside the alternatives, it would see none of their keys and so refuse them all.
            described["anyOf"][0]["additionalProperties"] = described.pop("additionalProperties")
        keys = described.get("anyOf", [described])[0].get("properties", {})
        for name, comment in _comments(schema["cls"]).items():
            if name in keys:
                keys[name]["description"] = comment
        return described


def workload_schema(
    settings: Mapping[str, type[BaseModel]], tasks: Collection[TaskTraits]
) -> dict[str, Any]:
    """`settings` holds each target's own, by its name."""
    models: list[type[BaseModel]] = [Workload, *DEMANDS.values(), *settings.values()]
    found, whole = models_json_schema(
        [(model, "validation") for model in models], schema_generator=AsWritten
    )
    references = {model: schema for (model, _), schema in found.items()}
    root = whole["$defs"].pop("Workload")
    metrics = sorted({metric for task in tasks for metric in task.metrics})
    gate, keys = whole["$defs"]["QualityGate"]["properties"], root["properties"]
    _retype(gate, "metric", default="accuracy", enum=metrics, type="string")
    _retype(keys, "task", enum=[task.name for task in tasks], type="string")
    _retype(keys, "demand", type="object")
    default = Workload.model_fields["kind"].default
    root["allOf"] = [
        _when("kind", kind, "demand", references[model], is_default=kind == default)
        for kind, model in DEMANDS.items()
    ]
    # Generation and training have targets of their own, under some of the same names.
    by_target = [_when("target", name, "settings", references[m]) for name, m in settings.items()]
    generating = [task.name for task in tasks if task.generates_text]
    kinds = [kind for kind, schema in KINDS.items() if schema.has_own_targets]
    others = {"task": {"not": {"enum": generating}}, "kind": {"not": {"enum": kinds}}}
    candidates = {"candidates": {"items": {"allOf": by_target or [{}]}}}
    root["allOf"].append({"if": {"properties": others}, "then": {"properties": candidates}})
    return {"$schema": GenerateJsonSchema.schema_dialect, **root, **whole}


def _retype(keys: dict[str, Any], name: str, **schema: Any) -> None:
    keys[name] = schema | {"description": keys[name].get("description", "")}


def _when(key: str, value: str, then: str, schema: Any, is_default: bool = False) -> dict[str, Any]:
    condition = {"properties": {key: {"const": value}}, "required": [] if is_default else [key]}
    return {"if": condition, "then": {"properties": {then: schema}}}


def _comments(model: type) -> dict[str, str]:
    """The `#:` lines above each field, or else its line's remark, for editors and the manual."""
    comments: dict[str, str] = {}
    for each in reversed(model.__mro__):
        if issubclass(each, BaseModel) and each is not BaseModel:
            with contextlib.suppress(OSError, TypeError):  # installed without its source
                source = inspect.getsource(each)
                comments |= dict(_COMMENTED_FIELD.findall(source))
                for lines, name in _DESCRIBED_FIELD.findall(source):
                    comments[name] = " ".join(lines.replace("#: ", "").split())
    return comments
