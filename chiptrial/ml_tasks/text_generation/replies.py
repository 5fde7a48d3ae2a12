"""A chat message as one text, in which equal calls of tools are written alike."""

import json
from typing import Any

_BEFORE_CALLS = "\n\x1e"  # ASCII's record separator, which JSON never holds unescaped


class Reply(str):
    """A message's words, and then its calls."""

    message: dict[str, Any]


def reply_in(message: dict[str, Any]) -> Reply:
    """Raises TypeError or LookupError if it is not a message."""
    text = message.get("content") or message.get("refusal") or ""
    if isinstance(text, list):  # of parts, some of which may be reasoning
        text = "".join(part.get("text", "") for part in text)
    if not isinstance(text, str):
        raise TypeError("the content is not text")
    calls = message.get("tool_calls") or message.get("function_call")
    reply = Reply(text + _BEFORE_CALLS + _written(calls) if calls else text)
    reply.message = {"role": "assistant", **message, "content": text}
    return reply


def message_of(reply: str) -> dict[str, Any]:
    """With `content` and `tool_calls` always there. The reference and a pipeline give bare text."""
    message = reply.message if isinstance(reply, Reply) else {"role": "assistant", "content": reply}
    return message | {"tool_calls": message.get("tool_calls") or []}


def functions_in(value: Any) -> list[dict[str, Any]]:
    """Those that are called, in a message, a call or a list of calls."""
    if isinstance(value, dict) and {"role", "tool_calls", "function_call"} & value.keys():
        value = value.get("tool_calls") or value.get("function_call") or []
    listed = value if isinstance(value, list) else [value]
    return [call.get("function") or call.get("custom") or call for call in listed]


def calls_in(reply: str) -> str:
    """Empty if it made none."""
    _, found, calls = reply.rpartition(_BEFORE_CALLS)
    return calls if found else ""


def calls_stated(label: str) -> str | None:
    """Of a label such as {"name": "get_order", "arguments": {"id": 7}}. None for any other."""
    try:
        return _written(json.loads(label))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return None


def _written(calls: Any) -> str:
    """Calls in one message are made side by side, so their order does not count. Nor do ids."""
    return " ".join(sorted(f"{each['name']}({_arguments(each)})" for each in functions_in(calls)))


def _arguments(function: dict[str, Any]) -> str:
    given = function.get("arguments") or function.get("input") or {}
    text = given if isinstance(given, str) else json.dumps(given)
    try:
        return json.dumps(json.loads(text, parse_float=_number), sort_keys=True, ensure_ascii=False)
    except (ValueError, RecursionError):
        return f"not JSON: {text!r}"


def _number(text: str) -> float:
    return int(value) if (value := float(text)).is_integer() else value
