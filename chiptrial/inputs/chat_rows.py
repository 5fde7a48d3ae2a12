"""A dataset whose input is a column of chat messages. Each row becomes one request, as JSON."""

import contextlib
from dataclasses import replace
from typing import Any

import orjson

from chiptrial.errors import InputError
from chiptrial.inputs.datasets import Dataset
from chiptrial.inputs.request_logs.layouts import check_messages, tools_in
from chiptrial.spec.files.problems import MAX_ROW_PROBLEMS, Problems
from chiptrial.spec.workload.conversations import as_row

# The columns that are sent with the messages, where a row has them.
REQUEST_COLUMNS = ("tools", "tool_choice", "parallel_tool_calls", "response_format")


def with_requests(dataset: Dataset, inputs: list[str]) -> Dataset:
    """As it is, unless its input holds messages."""
    nested = [column for column in inputs if column in dataset.nested_columns]
    if nested and dataset.more:
        raise InputError(f"{dataset.path}: {nested[0]} is not a text. Give it as the only input.")
    if dataset.more or not (nested or any(map(_request_in, dataset.texts[:2]))):
        return dataset
    texts = []
    with Problems(MAX_ROW_PROBLEMS) as problems:
        for row in range(len(dataset.texts)):
            with problems.noting():
                texts.append(as_row(_request_at(dataset, row)))
    unread = [column for column in dataset.unread_columns if column not in REQUEST_COLUMNS]
    return replace(dataset, texts=texts, unread_columns=unread)


def _request_in(text: str) -> dict[str, Any] | None:
    with contextlib.suppress(ValueError, LookupError, TypeError):
        value = orjson.loads(text)
        request: dict[str, Any] = value if isinstance(value, dict) else {"messages": value}
        if request["messages"][0]["role"]:
            return {k: v for k, v in request.items() if k in ("messages", *REQUEST_COLUMNS)}
    return None


def _request_at(dataset: Dataset, row: int) -> dict[str, Any]:
    place = dataset.place(row)
    if (request := _request_in(dataset.texts[row])) is None:
        raise InputError(
            f"{place}: the input is not a list of messages. Write it in JSON, as "
            '[{"role": "user", "content": "Hello"}].'
        )
    check_messages(messages := request["messages"], [place] * len(messages))
    if messages[-1]["role"] == "assistant":
        raise InputError(f"{place}: the messages end with an answer. Make that the row's label.")
    for key, cells in dataset.beside.items():
        if cells[row].strip():
            request[key] = _value_of(key, cells[row].strip(), place)
    if tools := request.pop("tools", None):
        request["tools"] = tools_in(place, tools)
    return request


def _value_of(key: str, cell: str, place: str) -> Any:
    if cell.isalpha():  # a word such as required, or a truth value as a spreadsheet saves it
        return {"true": True, "false": False}.get(cell.lower(), cell)
    try:
        return orjson.loads(cell)
    except ValueError:
        raise InputError(f"{place}: {key} is not valid JSON. Mend it.") from None
