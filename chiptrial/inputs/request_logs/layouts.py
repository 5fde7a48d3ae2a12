"""The layouts that requests are logged in, each read as OpenAI's chat requests.

No message here quotes a log's text, since it may end up where the log must not.
"""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import orjson

from chiptrial.errors import InputError
from chiptrial.spec.workload.conversations import BLOCK_TOKENS, LIMIT_KEYS

Item = tuple[str, dict[str, Any]]  # with its file and line
Message = dict[str, Any]

_REQUEST_KEYS = frozenset((
    *LIMIT_KEYS, "tools", "tool_choice", "parallel_tool_calls", "functions", "function_call",
    "response_format", "temperature", "top_p", "top_k", "min_p", "n", "stop", "seed", "logprobs",
    "top_logprobs", "logit_bias", "frequency_penalty", "presence_penalty", "repetition_penalty",
    "reasoning_effort", "verbosity", "prediction", "prompt_cache_key", "chat_template_kwargs",
    "structured_outputs", "min_tokens", "ignore_eos",
))  # fmt: skip
_OURS = ("messages", "model", "stream", "stream_options", "store")  # of a request's keys
_WRAPPERS, _REPLIES = ("body", "request"), ("response", "reply", "completion")
_IDS, _DELAYS_S = ("conversation_id", "session_id"), {"delay_seconds": 1, "delay_s": 1}
_DELAYS_S |= {"delay_ms": 1000}
_KNOWN = {*_OURS, *_WRAPPERS, *_REPLIES, *_IDS, *_DELAYS_S, "timestamp", "usage", "choices", "id"}
_KNOWN |= {"conversations", "system", "custom_id", "method", "url", "turn"}
_ROLES = ("system", "developer", "user", "assistant", "tool", "function")
_MESSAGE_KEYS = ("role", "content", "name", "tool_calls", "tool_call_id", "reasoning_content")
_SHAREGPT_ROLES = {
    **dict.fromkeys(("human", "user"), "user"),
    **dict.fromkeys(("gpt", "chatgpt", "bing", "bard", "assistant"), "assistant"),
    **dict.fromkeys(("observation", "tool"), "tool"),
    "system": "system",
}
_MOST_TOKENS, _MOST_DELAY_S = 10**7, 86_400


@dataclass(frozen=True)
class Logged:
    """A request, or a whole conversation if its messages end with an answer."""

    place: str
    conversation: str | None
    messages: list[Message]
    fields: dict[str, Any]
    timestamp: Any = None
    reply: Message | None = None
    output_tokens: int | None = None
    delays_s: dict[int, float] = field(default_factory=dict)  # by the number of messages sent
    places: dict[int, str] = field(default_factory=dict)  # likewise, if it took several lines
    hash_ids: list[int] = field(default_factory=list)
    input_tokens: int = 0

    def requests(self) -> Iterator["Logged"]:
        """A whole conversation has one before each answer, and after any last question."""
        messages = self.messages
        if self.hash_ids or self.reply or not (self.places or messages[-1]["role"] == "assistant"):
            yield self
            return
        for sent, (before, answer) in enumerate(itertools.pairwise([*messages, None]), start=1):
            is_answered = answer is None or answer["role"] == "assistant"
            if before and before["role"] in ("user", "tool", "function") and is_answered:
                yield replace(
                    self,
                    place=self.places.get(sent, self.place),
                    messages=messages[:sent],
                    reply=answer,
                    output_tokens=self.output_tokens if sent + 1 == len(messages) else None,
                )


def logged_in(items: Iterable[Item], ignored: Counter[str]) -> Iterator[Logged]:
    """Counts the keys that it passes over."""

    def whole_conversation(item: Item) -> str | None:
        return str(item[1].get("conversation_id")) if "role" in item[1] else None

    for conversation, group in itertools.groupby(items, whole_conversation):
        if conversation is not None:
            yield _of_mlperf(list(group))
            continue
        for place, item in group:
            if "hash_ids" in item:
                yield _of_mooncake(place, item)
                continue
            ignored.update(item.keys() - _KNOWN - _REQUEST_KEYS)
            if "conversations" not in item:
                yield _of_openai(place, item)
            elif messages := _of_sharegpt(place, item):
                fields = {"tools": tools_in(place, item["tools"])} if item.get("tools") else {}
                yield Logged(place, None, messages, fields, places={0: place})


def _of_openai(place: str, item: dict[str, Any]) -> Logged:
    wrapped = next((item[key] for key in _WRAPPERS if isinstance(item.get(key), dict)), None)
    request = wrapped or item
    if not isinstance(messages := request.get("messages"), list) or not messages:
        raise InputError(
            f"{place}: this has no list of messages. Give chat requests, an OpenAI batch file, "
            "ShareGPT's conversations, MLPerf's turns or Mooncake's hash_ids."
        )
    check_messages(messages, [place] * len(messages))
    beside = _REQUEST_KEYS | (request.keys() - _KNOWN if wrapped else set())
    response = next((item[key] for key in _REPLIES if item.get(key)), item)
    response = response.get("body", response) if isinstance(response, dict) else response
    usage = item.get("usage") or (isinstance(response, dict) and response.get("usage")) or {}
    if not isinstance(usage, dict):
        raise InputError(f"{place}: usage is not an object with completion_tokens. Remove it.")
    for key in LIMIT_KEYS:
        _count(place, request, key)
    return Logged(
        place=place,
        conversation=_conversation(item) or _conversation(request),
        messages=messages,
        fields={k: value for k, value in request.items() if k in beside and value is not None},
        timestamp=item.get("timestamp"),
        reply=_reply_in(response),
        output_tokens=_count(place, usage, "completion_tokens")
        or _count(place, usage, "output_tokens"),
        delays_s=dict.fromkeys((len(messages), len(messages) - 1), _delay_s(place, item)),
    )


def _reply_in(response: Any) -> Message | None:
    if isinstance(response, str):
        return {"role": "assistant", "content": response}
    if isinstance(response, dict) and isinstance(choices := response.get("choices"), list):
        response = next((each.get("message") for each in choices if isinstance(each, dict)), None)
    is_message = isinstance(response, dict) and response.keys() & {"content", "tool_calls"}
    return response if is_message else None


def _of_sharegpt(place: str, item: dict[str, Any]) -> list[Message]:
    """Empty if nobody asks anything. Many exports open with an answer, which is left out."""
    said = item["conversations"]
    if not (isinstance(said, list) and all(isinstance(each, dict) for each in said)):
        raise InputError(f"{place}: conversations is not a list of from and value. Mend it.")
    messages = _system_in(item)
    for number, each in enumerate(said, start=1):
        speaker, text = (
            str(each.get("from", each.get("role"))),
            each.get("value", each.get("content")),
        )
        message: Message = {"role": _SHAREGPT_ROLES.get(speaker.lower()), "content": text}
        if speaker == "function_call":
            message = _call_in(place, text, f"call_{number}")
        elif message["role"] == "tool":
            message["tool_call_id"] = f"call_{number - 1}"
        if message["role"] != "assistant" or any(m["role"] == "user" for m in messages):
            messages.append(message)
    check_messages(messages, [place] * len(messages))
    return messages if any(each["role"] == "user" for each in messages) else []


def _call_in(place: str, text: Any, call_id: str) -> Message:
    try:
        call = orjson.loads(text)
        function = {"name": call["name"], "arguments": orjson.dumps(call["arguments"]).decode()}
    except (ValueError, LookupError, TypeError):
        raise InputError(f"{place}: a function_call needs a name and arguments in JSON.") from None
    calls = [{"id": call_id, "type": "function", "function": function}]
    return {"role": "assistant", "content": None, "tool_calls": calls}


def tools_in(place: str, tools: Any) -> list[Any]:
    try:
        listed = orjson.loads(tools) if isinstance(tools, str) else tools
        return [t if "function" in t else {"type": "function", "function": t} for t in listed]
    except (ValueError, TypeError):
        raise InputError(f"{place}: tools is not a list of functions in JSON. Mend it.") from None


def _of_mlperf(rows: list[Item]) -> Logged:
    """A row for each message. The first has the system prompt and the tools."""
    place, first = rows[0]
    messages, delays_s, places = _system_in(first), {}, {}
    at = [place] * len(messages)
    for number, (its_place, row) in enumerate(rows, start=1):
        if row.get("conversation_id") is None or row.get("turn") not in (number, str(number)):
            raise InputError(
                f"{its_place}: turn {number} of a conversation_id belongs here. Keep each "
                "conversation's rows together, and number them from 1."
            )
        added = [{key: row[key] for key in _MESSAGE_KEYS if row.get(key) is not None}]
        if isinstance(results := row.get("tool_results"), list):
            added = [{**each, "role": "tool"} if isinstance(each, dict) else {} for each in results]
        messages += added
        at += [its_place] * len(added)
        delays_s[len(messages)], places[len(messages)] = _delay_s(its_place, row), its_place
    check_messages(messages, at)
    stated = (each for _, row in rows for each in row.items() if each[1] is not None)
    fields = {key: value for key, value in stated if key in _REQUEST_KEYS}
    timestamp = first.get("timestamp")
    return Logged(place, None, messages, fields, timestamp, delays_s=delays_s, places=places)


def _of_mooncake(place: str, item: dict[str, Any]) -> Logged:
    ids, given = item["hash_ids"], _count(place, item, "input_length")
    if not (given and isinstance(ids, list) and all(type(each) is int for each in ids)):
        raise InputError(f"{place}: this needs an input_length, and hash_ids of whole numbers.")
    if len(ids) != math.ceil(given / BLOCK_TOKENS):
        raise InputError(
            f"{place}: {given:,} tokens have {len(ids):,} hash_ids. Give one for each "
            f"{BLOCK_TOKENS} tokens, as Mooncake does, or use the file as a trace."
        )
    asked, timestamp = _count(place, item, "output_length") or 1, item.get("timestamp")
    return Logged(
        place, None, [], {}, timestamp, output_tokens=asked, hash_ids=ids, input_tokens=given
    )


def _system_in(item: dict[str, Any]) -> list[Message]:
    return [{"role": "system", "content": item["system"]}] if item.get("system") else []


def check_messages(messages: list[Any], places: list[str]) -> None:
    calls: list[Any] = []
    for number, (message, place) in enumerate(zip(messages, places, strict=True), start=1):
        problem = ""
        if not isinstance(message, dict) or message.get("role") not in _ROLES:
            problem = f"has no known role. Use one of {', '.join(_ROLES[:-1])}"
        elif not _has_content(message):
            problem = "has no content. Give a text, a list of parts, or tool_calls"
        elif message["role"] == "tool" and message.get("tool_call_id", "") not in calls:
            problem = "is a tool's result, and no call before it has its tool_call_id. Add the call"
        if problem:
            raise InputError(f"{place}: message {number} {problem}.")
        calls += [call.get("id") for call in message.get("tool_calls") or ()]


def _has_content(message: Message) -> bool:
    content, calls = message.get("content"), message.get("tool_calls") or []
    if isinstance(content, str) and not calls:  # nearly every one
        return True
    lists = [calls, [] if content is None or isinstance(content, str) else content]
    is_formed = all(isinstance(e, list) and all(isinstance(p, dict) for p in e) for e in lists)
    return is_formed and (content is not None or message["role"] == "assistant")


def _conversation(item: dict[str, Any]) -> str | None:
    return next((str(item[key]) for key in _IDS if item.get(key) not in (None, "")), None)


def _count(place: str, item: dict[str, Any], key: str) -> int | None:
    return round(_number(place, item, key, _MOST_TOKENS)) or None


def _delay_s(place: str, item: dict[str, Any]) -> float:
    if item.get("delay"):
        raise InputError(f"{place}: delay has no unit. Call it delay_seconds or delay_ms.")
    each = (_number(place, item, key, n * _MOST_DELAY_S) / n for key, n in _DELAYS_S.items())
    return max(each)


def _number(place: str, item: dict[str, Any], key: str, most: float) -> float:
    value = item.get(key) or 0
    if type(value) not in (int, float) or not 0 <= value <= most:
        raise InputError(f"{place}: {key} is not a number from 0 to {most:,}. Correct it.")
    return float(value)
