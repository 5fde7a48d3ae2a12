"""Images or clips as a dataset: a folder, or a table of their paths. A row holds a whole file."""

import base64
import dataclasses
import hashlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from chiptrial.errors import InputError
from chiptrial.inputs.datasets import Dataset, MissingColumnError
from chiptrial.models import audio
from chiptrial.models.images import SUFFIXES, as_row, decode
from chiptrial.models.source import whole_folder
from chiptrial.spec.base import digest
from chiptrial.spec.files.problems import MAX_ROW_PROBLEMS, Problems

# Every step that sends rows holds them all in memory, so that no disk is read under load.
MAX_BYTES = 500 * 10**6
_MAX_FILE_BYTES = 40 * 10**6  # in base64, it still fits in one request
_LABEL = "label"
_NOT_IMAGES = ("", ".txt", ".md", ".csv", ".json", ".jsonl", ".xml", ".db", ".ini", ".py", ".dvc")


class Medium(NamedTuple):
    name: str
    column: str  # of a folder
    suffixes: tuple[str, ...]


IMAGE, CLIP = Medium("image", "image", SUFFIXES), Medium("clip", "audio", audio.SUFFIXES)


def read_folder(
    folder: Path, input_column: str, label_column: str | None, medium: Medium
) -> Dataset:
    """Its `label` is the name of the folder that holds each file."""
    if label_column and medium is CLIP:
        raise InputError(f"{folder} gives no transcripts. Name a table of paths and texts.")
    for stated, known in ((input_column, medium.column), (label_column or _LABEL, _LABEL)):
        if stated != known:
            raise MissingColumnError(folder, [stated], [known])
    found = whole_folder(folder).values()
    files = [path for path in found if path.suffix.lower() not in _NOT_IMAGES]
    if not files:
        raise InputError(
            f"{folder} holds no {medium.name}s. Add files that end in {', '.join(medium.suffixes)}."
        )
    if label_column and (loose := next((path for path in files if path.parent == folder), None)):
        raise InputError(
            f"{loose} has no label. Move it into a folder named after its class, or remove "
            "dataset.label."
        )
    names = [path.relative_to(folder) for path in files]
    listing = Dataset(
        path=folder,
        sha256=digest([name.as_posix() for name in names]),
        lines=list(range(1, len(files) + 1)),
        texts=[name.as_posix() for name in names],
        labels=[name.parts[0] for name in names] if label_column else None,
    )
    return _with_content(listing, files, medium)


def with_files(table: Dataset, medium: Medium) -> Dataset:
    """For a table whose input column holds paths, relative to the table."""
    files = [table.path.parent / cell.strip() for cell in table.texts]
    with Problems(MAX_ROW_PROBLEMS) as problems:
        for row, (cell, path) in enumerate(zip(table.texts, files, strict=True)):
            if not os.path.isfile(path):  # noqa: PTH113  (Path raises for a whole text)
                problems.add(
                    f"{table.place(row)}: {cell[:80]!r} is not a file. Give the {medium.name}'s "
                    "path, "
                    "relative to this table."
                )
    return _with_content(table, files, medium)


def unreadable_files(dataset: Dataset) -> Iterator[str]:
    name, read = (CLIP.name, audio.decode) if dataset.is_audio else (IMAGE.name, decode)
    for path, line, row in zip(dataset.images, dataset.lines, dataset.texts, strict=False):
        try:
            read(base64.b64decode(row))
        except InputError as error:
            listed = "the dataset" if dataset.path.is_dir() else f"{dataset.path}:{line}"
            yield f"{path}: the {name} {error}. Replace it, or remove it from {listed}."


def _with_content(listing: Dataset, files: list[Path], medium: Medium) -> Dataset:
    sizes = {path: path.stat().st_size for path in files}
    for path, size in sizes.items():
        if not 0 < size <= _MAX_FILE_BYTES:
            problem = f"is over {_MAX_FILE_BYTES // 10**6} MB" if size else "is empty"
            raise InputError(f"{path}: the {medium.name} {problem}. Replace it, or remove it.")
    if (total := sum(sizes[path] for path in files)) > MAX_BYTES:
        raise InputError(
            f"{listing.path}: its {medium.name}s come to {total / 10**6:,.0f} MB, and a trial "
            "holds at "
            f"most {MAX_BYTES // 10**6} MB. Give a random sample of them."
        )
    rows = [as_row(path.read_bytes()) for path in files]
    hashes = [hashlib.sha256(row.encode()).hexdigest() for row in rows]
    sha256 = digest([listing.sha256, hashes])
    return dataclasses.replace(
        listing, sha256=sha256, texts=rows, images=files, is_audio=medium is CLIP
    )
