"""Whether a reply is valid against a JSON schema: the gate's, or that of its own request."""

import json
from typing import Any, NoReturn

from chiptrial.errors import InputError
from chiptrial.ml_tasks.base import EvalSet
from chiptrial.ml_tasks.text_generation.replies import functions_in, message_of
from chiptrial.spec.workload.conversations import request_of

Schemas = dict[str | None, Any]  # of each tool's arguments by its name, and under None of the text


def check_schemas(eval_set: EvalSet) -> None:
    """Raises InputError for a row that has none, or one that is not a schema."""
    from jsonschema import SchemaError

    checked: set[str] = set()
    for place, text in zip(eval_set.places, eval_set.texts, strict=True):
        if not (schemas := _schemas_of(eval_set, text)):
            raise InputError(
                f"{place}: this row has no schema to be valid against. Give the gate a "
                "schema_file, or the row messages with a response_format or tools."
            )
        for written in set(map(json.dumps, schemas.values())) - checked:
            checked.add(written)
            try:
                _validator_class(schema := json.loads(written)).check_schema(schema)
            except SchemaError as error:
                where = eval_set.settings.get("schema_file", place)
                cause = f"{error.json_path}: {error.message[:200]}"
                raise InputError(f"{where}: this is no JSON schema ({cause}). Mend it.") from None


def valid_replies(eval_set: EvalSet, replies: list[str]) -> list[float]:
    pairs = zip(eval_set.texts, replies, strict=True)
    return [float(_is_valid(message_of(reply), _schemas_of(eval_set, t))) for t, reply in pairs]


def _schemas_of(eval_set: EvalSet, text: str) -> Schemas:
    if "schema" in eval_set.settings:
        return {None: eval_set.settings["schema"]}
    request = request_of(text) or {}
    functions = functions_in(request.get("tools") or [])
    schemas: Schemas = {each.get("name"): each.get("parameters") or {} for each in functions}
    form = request.get("response_format")
    if isinstance(form, dict) and form.get("type") != "text":
        stated = (form.get("json_schema") or form).get("schema")
        schemas[None] = {"type": "object"} if stated is None else stated
    return schemas


def _is_valid(message: dict[str, Any], schemas: Schemas) -> bool:
    """Words where only tools have schemas are invalid, or a model that never calls would pass."""
    calls = [(each["name"], each.get("arguments") or "{}") for each in functions_in(message)]
    return all(
        name in schemas and _meets(value, schemas[name])
        for name, value in calls or [(None, message["content"])]
    )


def _meets(value: Any, schema: Any) -> bool:
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    try:
        document = json.loads(value, parse_constant=_refuse) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        return False
    try:  # with a registry of our own, no $ref is fetched
        return bool(_validator_class(schema)(schema, registry=Registry()).is_valid(document))
    except Unresolvable as error:
        raise InputError(f"A schema refers to {error.ref}, which it lacks. Put that in.") from None


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not JSON")


def _validator_class(schema: Any) -> Any:
    from jsonschema import Draft202012Validator, validators

    return validators.validator_for(
        schema if isinstance(schema, dict) else {}, Draft202012Validator
    )
