"""The rows of a request log, whichever kind of file holds them."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import orjson

from chiptrial.errors import InputError
from chiptrial.inputs.tables import (
    SAMPLE_ROWS,
    Row,
    column_key,
    is_parquet,
    is_workbook,
    only_table,
)
from chiptrial.spec.files.cells import decimal_mark
from chiptrial.spec.files.problems import Problems
from chiptrial.spec.files.text import (
    MAX_LINE_CHARACTERS,
    bounded_lines,
    check_json,
    open_loosely,
)

Log = tuple[list[str], Iterable[Row]]  # the columns' names, and the rows
HasTimes = Callable[[list[str]], bool]

_ONE_COLUMN = {"time": 0}
_ACCESS_LOG_TIME = re.compile(
    r"\[(\d\d/[A-Z][a-z]{2}/\d{4}):(\d\d:\d\d:\d\d(?:\.\d+)? [-+]\d{4})\]"
)
_ACCESS_LOG_FIELDS = {
    "status": re.compile(r'\] "(?:[^"\\]|\\.)*" (\d{3}) '),
    "request_time": re.compile(r' (?:rt|request_time)="?([\d.]+)'),
}
_BARE_TIME = re.compile(r"[-+]?\d[\d\sTZ:/+.eE-]*(,\d+Z?)?")
_MAX_DEPTH = 50


def open_log(
    path: Path, has_times: HasTimes, problems: Problems, with_outcomes: bool = False
) -> Log:
    """If no column holds times, the names are those of the file's first line."""
    if is_parquet(path):
        return _parquet(path)
    first = "" if is_workbook(path) else next(iter(_first_lines(path)), "")
    if first.startswith("{") or re.match(r'\[\s*($|[]{"]|[\d.]+\s*[],])', first):
        return _json(path)
    if _ACCESS_LOG_TIME.search(first):
        own = _ACCESS_LOG_FIELDS.items() if with_outcomes else ()
        fields = {name: pattern for name, pattern in own if pattern.search(first)}
        return [*_ONE_COLUMN, *fields], _access_log(path, fields)
    if table := only_table(path, has_times):
        return table.header, table.rows(problems=problems)
    if is_workbook(path):
        return [], ()
    if not first or _BARE_TIME.fullmatch(first):
        return list(_ONE_COLUMN), _bare_times(path)
    return re.split(r"[,;\t|]", first) if first.isprintable() or "\t" in first else [], ()


def is_comment(text: str) -> bool:
    """Not every line that starts with #, since a spreadsheet's errors do."""
    return text == "#" or text.startswith(("# ", "##", "//", "```"))


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    with open_loosely(path) as file:
        yield from _filled(bounded_lines(file))


def _first_lines(path: Path) -> list[str]:
    """Two, perhaps cut short, since a whole JSON document may be on one."""
    with open_loosely(path) as file:
        lines = _filled(re.split(r"[\r\n]", file.read(MAX_LINE_CHARACTERS + 2), maxsplit=10_000))
    return [text for _, text in itertools.islice(lines, 2)]


def _filled(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Without blank lines and comments."""
    for number, line in enumerate(lines, start=1):
        if (text := line.strip("\ufeff\x1a \t\r\n")) and not is_comment(text):
            yield number, text


def _bare_times(path: Path) -> Iterator[Row]:
    sample = [text for _, text in itertools.islice(_lines(path), SAMPLE_ROWS)]
    mark = decimal_mark(sample) if any("," in text for text in sample) else "."
    return (Row(f"{path}:{number}", _ONE_COLUMN, [text], mark) for number, text in _lines(path))


def _access_log(path: Path, fields: dict[str, re.Pattern[str]]) -> Iterator[Row]:
    """The common log format of nginx and Apache."""
    columns = {column_key(name): at for at, name in enumerate([*_ONE_COLUMN, *fields])}
    for number, text in _lines(path):
        found, others = _ACCESS_LOG_TIME.search(text), (e.search(text) for e in fields.values())
        cells = [" ".join(found.groups()) if found else text, *(e[1] if e else "" for e in others)]
        yield Row(f"{path}:{number}", columns, cells)


def _json(path: Path) -> Log:
    items = _json_items(path)
    # The first may be a failed request, which lacks the keys of an answer.
    if not (sample := list(itertools.islice(items, SAMPLE_ROWS))):
        return list(_ONE_COLUMN), ()
    names = {column_key(name): name for _, item in reversed(sample) for name in _flat(item)}
    rows = (Row.from_json(place, _flat(item)) for place, item in itertools.chain(sample, items))
    return list(names.values()), rows


def _flat(item: Any, depth: int = 0) -> dict[str, Any]:
    """A nested key is named as `usage.prompt_tokens`, and a bare value is a time."""
    if not isinstance(item, dict):
        return {"time": item}
    flat: dict[str, Any] = {}
    for key, value in item.items():
        if isinstance(value, dict) and depth < _MAX_DEPTH:
            flat |= {f"{key}.{inner}": each for inner, each in _flat(value, depth + 1).items()}
        else:
            flat[key] = None if isinstance(value, list | dict) else value
    return flat


def _json_items(path: Path) -> Iterator[tuple[str, Any]]:
    """One value a line, or one document that is or holds a list."""
    head = _first_lines(path)
    if len(head) == 2 and head[0].startswith("{") and head[0].rstrip(",").endswith("}"):
        for number, text in _lines(path):
            yield f"{path}:{number}", _parsed(text.rstrip(","), path, number)
        return
    check_json(path, "Write it as JSON Lines, which is streamed.")
    with open_loosely(path) as file:
        document = _parsed(file.read(), path, 1)
    if isinstance(document, dict):
        lists = [value for value in document.values() if isinstance(value, list)]
        records = [each for each in lists if each and isinstance(each[0], dict)]
        document = records[0] if len(records) == 1 else [document]
    for number, item in enumerate(document, start=1):
        yield f"{path}: item {number}", item


def _parsed(text: str, path: Path, line: int) -> Any:
    import json

    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        try:
            return json.loads(text)  # Python's own logs may hold NaN, which orjson refuses
        except (ValueError, RecursionError) as error:
            raise InputError(
                f"{path}:{line + getattr(error, 'lineno', 1) - 1}: this is not valid JSON "
                f"({getattr(error, 'msg', error)}). Mend it, and check that the file is whole."
            ) from None


def _parquet(path: Path) -> Log:
    from chiptrial.inputs.parquet_files import ParquetTable  # pyarrow is slow to import

    table = ParquetTable(path)
    names = table.plain_names()
    columns = {column_key(name): at for at, name in enumerate(names)}

    def rows() -> Iterator[Row]:
        for number, cells in enumerate(table.rows(names, as_text=True), start=1):
            yield Row(f"{path}: row {number}", columns, cells)

    return table.names, rows()
