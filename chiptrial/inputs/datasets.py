"""Reads the texts and labels of a dataset, keeping every row and every value as written."""

import itertools
import json
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from chiptrial.errors import InputError, did_you_mean
from chiptrial.inputs.dataset_limits import SAMPLE_IT, check_amount
from chiptrial.inputs.dataset_tables import INVISIBLE, TableFinder, filled_lines
from chiptrial.inputs.tables import (
    Lines,
    TableReader,
    column_key,
    is_parquet,
    is_workbook,
)
from chiptrial.spec.base import file_sha256
from chiptrial.spec.files.problems import MAX_ROW_PROBLEMS, Problems
from chiptrial.spec.files.text import (
    LONG_VALUE,
    MAX_LINE_CHARACTERS,
    MAX_WHOLE_BYTES,
    EncodingError,
    check_json,
    check_size,
    encoding_warning,
    open_text,
    text_sha256,
)

_STATE_THE_ENCODING = "set dataset.encoding (such as windows-1250 or windows-1251)"
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
# Excel's, also as it saves them in German, French and Spanish; Google Sheets'; LibreOffice's.
_FORMULA_ERROR = re.compile(
    r"#¿?(NAME|NOM|NOMBRE)\?|#N/A|Err:5\d\d"
    r"|#¡?(VALUE|WERT|VALEUR|VALOR|REF|BEZUG|DIV/0|NUM|ZAHL|NULL|SPILL|CALC|ERROR)!"
)
_HALF_A_CHARACTER = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True)
class Dataset:
    """A blank cell is an empty string: the checks refuse it, with its line."""

    path: Path
    sha256: str  # differs whenever the rows' text does
    lines: list[int]  # row numbers, where the format has no lines
    texts: list[str]
    labels: list[str] | None
    more: list[list[str]] = field(default_factory=list)  # the input columns after the first
    images: list[Path] = field(default_factory=list)  # then `texts` holds these files, in base64
    is_audio: bool = False  # those files are clips
    notes: list[str] = field(default_factory=list)  # of what was assumed, or not read
    unread_columns: list[str] = field(default_factory=list)
    nested_columns: list[str] = field(default_factory=list)  # whose lists or objects became JSON
    beside: dict[str, list[str]] = field(default_factory=dict)  # optional columns, by name
    header: list[str] = field(default_factory=list)  # every column of a table, in order

    @property
    def inputs(self) -> list[list[str]]:
        return [self.texts, *self.more]

    def place(self, row: int) -> str:
        return str(self.images[row]) if self.images else f"{self.path}:{self.lines[row]}"


def read_dataset(
    path: Path,
    inputs: str | Sequence[str],
    label_column: str | None,
    *,
    header: bool = True,
    encoding: str | None = None,
    beside: Sequence[str] = (),
    may_nest: bool = False,
) -> Dataset:
    """Without a header, the columns are named 0, 1 and so on. Rows may lack those of `beside`."""
    names = [inputs] if isinstance(inputs, str) else list(inputs)
    columns = [*names, label_column] if label_column else names
    check_size(path, MAX_WHOLE_BYTES, SAMPLE_IT)
    lines: list[int] = []
    cells: list[list[str]] = [[] for _ in (*columns, *beside)]
    characters = 0
    with Problems(MAX_ROW_PROBLEMS) as problems:
        reader = _RowReader(path, columns, problems, encoding, beside, may_nest)
        for line, row in reader.rows(header):
            lines.append(line)
            for column, cell in zip(cells, row, strict=True):
                if len(cell) > MAX_LINE_CHARACTERS:
                    raise InputError(f"{path}:{line}: {LONG_VALUE}")
                column.append(cell)
                characters += len(cell)
            check_amount(path, len(lines), characters)
    cells, optional = cells[: len(columns)], cells[len(columns) :]
    return Dataset(
        path=path,
        sha256=text_sha256(path, encoding) if encoding and _is_text(path) else file_sha256(path),
        lines=lines,
        texts=cells[0],
        labels=cells[-1] if label_column else None,
        more=cells[1 : len(names)],
        notes=[*reader.notes, *_formula_notes(path, lines, dict(zip(columns, cells, strict=True)))],
        unread_columns=list(reader.unread),
        header=list(reader.header),
        nested_columns=sorted(reader.nested),
        beside=dict(zip(beside, optional, strict=True)),
    )


def _formula_notes(path: Path, lines: list[int], columns: dict[str, list[str]]) -> list[str]:
    """A spreadsheet takes a text that begins with = or - for a formula, and saves its error."""
    notes = []
    for name, cells in columns.items():
        lost = [at for at, cell in enumerate(cells) if _FORMULA_ERROR.fullmatch(cell)]
        if lost:
            others = ", ".join(str(lines[at]) for at in lost[1:MAX_ROW_PROBLEMS])
            notes.append(
                f"{path}:{lines[lost[0]]}: {name} is {cells[lost[0]]}, a spreadsheet's error in "
                "place of its value. Restore it, or remove the row."
                + (f" So are {len(lost) - 1:,} more, from line {others}." if others else "")
            )
    if notes and not _is_parquet(path) and is_workbook(path):  # elsewhere it may be the text itself
        raise InputError(*notes)
    return notes


def class_key(label: str) -> str:
    """The same for labels that differ only in case, stray spaces, or as 1.0 does from 1."""
    return re.sub(r"^(-?\d+)[.,]0{1,2}$", r"\1", label.strip().casefold())


class MissingColumnError(InputError):
    def __init__(self, path: Path, columns: Sequence[str], found: Iterable[str]) -> None:
        names = [name[:40] for name in found if name.strip()][:30]
        self.path = path
        self.hints = {c: did_you_mean(c, names) if names else "The file is empty." for c in columns}
        super().__init__(*(f"{path}: there is no column {c}. {h}" for c, h in self.hints.items()))


def positions_of(path: Path, header: Sequence[str], columns: Sequence[str]) -> list[int]:
    """An exact name comes first; else case, spaces and punctuation do not matter."""
    matches = {
        column: [at for at, name in enumerate(header) if name == column]
        or [at for at, name in enumerate(header) if column_key(name) == column_key(column)]
        for column in columns
    }
    if missing := [column for column in matches if not matches[column]]:
        raise MissingColumnError(path, missing, header)
    if twice := next((column for column in matches if matches[column][1:]), None):
        raise InputError(f"{path}: two columns are named {twice}. Rename or remove one.")
    return [matches[column][0] for column in columns]


class _Pairs(list[tuple[str, Any]]):
    """A JSON object, which may repeat a key."""


class _Number(str):
    """As it is written."""


_JSON = json.JSONDecoder(object_pairs_hook=_Pairs, parse_float=_Number, parse_int=_Number)


def _as_json(value: Any) -> str:
    if isinstance(value, dict):  # Parquet gives each object every key that any other has
        value = _Pairs((key, each) for key, each in value.items() if each is not None)
    if isinstance(value, _Pairs):
        return "{" + ", ".join(f"{_as_json(key)}: {_as_json(each)}" for key, each in value) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_as_json, value))}]"
    return (
        value if isinstance(value, _Number) else json.dumps(value, ensure_ascii=False, default=str)
    )


@dataclass
class _RowReader:
    """A row that cannot be read is added to `problems`, and the rest are read on."""

    path: Path
    columns: list[str]
    problems: Problems
    encoding: str | None = None
    beside: Sequence[str] = ()
    may_nest: bool = False
    nested: set[str] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)
    unread: dict[str, None] = field(default_factory=dict)  # the other columns, in order
    header: dict[str, None] = field(default_factory=dict)

    def rows(self, header: bool) -> Lines:
        if _is_parquet(self.path):
            return self._parquet()
        if is_json := self.path.suffix.lower() in _JSON_SUFFIXES:
            check_json(self.path)
        if not self.encoding and _is_text(self.path):
            self._note_the_encoding()
        if is_json:
            return self._objects(self._json_items())
        finder = TableFinder(self.path, self.encoding, self.notes)
        return self._cells((finder.with_header if header else finder.without_header)(self.columns))

    def _note_the_encoding(self) -> None:
        try:
            warning = encoding_warning(self.path, f"{_STATE_THE_ENCODING}, or save it as UTF-8")
        except EncodingError as error:
            raise InputError(
                f"{error} If it is all in one code page, {_STATE_THE_ENCODING}."
            ) from None
        self.notes += filter(None, [warning])

    def _positions(self, header: Sequence[str]) -> list[int | None]:
        positions = positions_of(self.path, header, self.columns)
        others = (name for at, name in enumerate(header) if at not in positions and name.strip())
        self.unread |= dict.fromkeys(others)
        self.header |= dict.fromkeys(filter(str.strip, header))
        return [*positions, *(header.index(c) if c in header else None for c in self.beside)]

    def _cells(self, table: TableReader) -> Lines:
        positions = self._positions(table.header)
        for line, cells in table.filled_lines(self.problems):
            if table.delimiter == "\t" and _holds_rows(cells, len(table.header)):
                self.problems.add(f"{self.path}:{line}: a quote swallows the next rows. Close it.")
            yield (
                line,
                ["" if at is None or at >= len(cells) else str(cells[at]) for at in positions],
            )

    def _json_items(self) -> Iterator[tuple[int, Any]]:
        """One object a line, or one list of them, whichever the file's name suggests."""
        first_lines = itertools.islice(filled_lines(self.path, self.encoding, is_json=True), 2)
        head = [text.strip(INVISIBLE) for _, text in first_lines]
        is_lines = all(text.startswith("{") for text in head) and len(head) != 1
        is_lines = is_lines and not any(text.endswith("[") for text in head[:1])
        if is_lines or (self.path.suffix.lower() != ".json" and not head[0].startswith("[")):
            for number, text in filled_lines(self.path, self.encoding, is_json=True):
                with self.problems.noting():
                    yield number, self._parsed(number, text.strip(INVISIBLE))
            return
        with open_text(self.path, self.encoding) as file:
            document = self._parsed(1, file.read())
        if isinstance(document, _Pairs):  # one row, or the rows under a key such as "data"
            lists = [value for _, value in document if type(value) is list]
            lists = [each for each in lists if each and isinstance(each[0], _Pairs)]
            document = lists[0] if len(lists) == 1 else [document]
        yield from enumerate(document if isinstance(document, list) else [document], start=1)

    def _parsed(self, first_line: int, text: str) -> Any:
        try:
            return _JSON.decode(text)
        except (ValueError, RecursionError) as error:
            line = first_line + getattr(error, "lineno", 1) - 1
            cause = getattr(error, "msg", "it nests too deep")
            raise InputError(
                f"{self.path}:{line}: this is not valid JSON ({cause}). "
                "Write one object a line, or one list of them."
            ) from None

    def _objects(self, items: Iterable[tuple[int, Any]]) -> Lines:
        positions: dict[tuple[str, ...], list[int | None]] = {}  # by a row's keys
        for line, item in items:
            if not isinstance(item, _Pairs):
                self.problems.add(f"{self.path}:{line}: the row is not an object. Give it keys.")
                continue
            keys = tuple(key for key, _ in item)
            if len(set(keys)) < len(keys):
                twice = next(key for key, count in Counter(keys).items() if count > 1)
                self.problems.add(f"{self.path}:{line}: the row has {twice} twice. Keep one.")
                continue
            try:
                if keys not in positions:
                    positions[keys] = self._positions(keys)
            except MissingColumnError as error:
                if not positions:  # then it is the workload that is wrong
                    raise
                lacks = (f"the row lacks {name}. {hint}" for name, hint in error.hints.items())
                self.problems.add(*(f"{self.path}:{line}: {each}" for each in lacks))
            else:
                values = [None if at is None else item[at][1] for at in positions[keys]]
                yield line, self._texts(line, values)

    def _parquet(self) -> Lines:
        from chiptrial.inputs.parquet_files import ParquetTable  # pyarrow is slow to import

        table = ParquetTable(self.path)
        positions = self._positions(table.names)
        names = [table.names[at] for at in positions if at is not None]
        for number, values in enumerate(map(iter, table.rows(names)), start=1):
            row = [None if at is None else next(values) for at in positions]
            yield number, self._texts(number, row)

    def _texts(self, line: int, values: Sequence[Any]) -> list[str]:
        texts = list(map(self._text, [*self.columns, *self.beside], values))
        if any(not text.isascii() and _HALF_A_CHARACTER.search(text) for text in texts):
            self.problems.add(f"{self.path}:{line}: an escape is half of a character. Remove it.")
        return texts

    def _text(self, column: str, value: Any) -> str:
        if self.may_nest and isinstance(value, list | dict):
            self.nested.add(column)
            return _as_json(value)
        return as_text(value, self.path, column)


def _is_text(path: Path) -> bool:
    return not (_is_parquet(path) or is_workbook(path))


def _is_parquet(path: Path) -> bool:
    return path.suffix.lower() == ".parquet" or is_parquet(path)


def _holds_rows(cells: list[str], width: int) -> bool:
    """Whether it spans several lines, each with a whole row's tabs."""
    lines = "\t".join(cells).split("\n")
    return width > 1 and len(lines) > 1 and all(line.count("\t") >= width - 1 for line in lines)


def as_text(value: Any, path: Path, column: str) -> str:
    """A null, or the NaN that pandas writes for one, is blank."""
    if isinstance(value, list | dict | bytes):
        raise InputError(f"{path}: {column} is not one text or number. Choose another column.")
    return "" if value is None or (isinstance(value, float) and math.isnan(value)) else str(value)
