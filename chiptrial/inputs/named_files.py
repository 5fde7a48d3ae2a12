"""The files that a workload names, found by value, so that a new key needs no line here."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from chiptrial.errors import InputError
from chiptrial.inputs.code_files import (
    files_behind,
    files_under,
    is_input,
    paths_in,
    paths_in_command,
)
from chiptrial.spec.base import digest, file_sha256
from chiptrial.spec.portable import comparable
from chiptrial.spec.workload.dataset import SOURCE_KEYS
from chiptrial.spec.workload.reading import TrialSpec
from chiptrial.spec.workload.schema import Workload

Place = tuple[str, ...]

# These hold words that a folder may be called too, or a path that is another host's own.
_NO_INPUT = {"name", "kind", "task", "reference", "prices", "watch", "offers", "placement", "ssh"}
_NO_INPUT |= {"target", "device", "precision", "input", "label", "classes", "metric", "python"}
_NO_INPUT |= {"encoding", "expectations"}  # a suite checks the rows, and shapes no measurement
_WORDS_OF_A_COMMAND = {"command", "args"}
_NOT_MEASURED_WITH = ("demand", "costs")


@dataclass(frozen=True)
class Named:
    place: Place  # a candidate is there by its name
    stated: str  # the path alone
    path: Path

    @property
    def is_a_model(self) -> bool:
        """The workload's or a candidate's own, which is known by its commit."""
        return (self.place[2:] if self.place[0] == "candidates" else self.place) == ("model", "id")

    @property
    def is_pinned(self) -> bool:
        """The conditions of a measurement hold its hash."""
        return self.is_a_model or self.place == ("dataset", "path")

    def concerns(self, candidate: str) -> bool:
        return self.place[0] != "candidates" or self.place[1] == candidate


def texts_in(value: Any, place: Place = ()) -> Iterator[tuple[Place, str]]:
    if isinstance(value, str):
        yield place, value
    elif isinstance(value, dict | list):
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from texts_in(each, (*place, str(key)))


def keyed(workload: dict[str, Any]) -> dict[str, Any]:
    """With the candidates by name, since their order means nothing."""
    return workload | {"candidates": {each["name"]: each for each in workload["candidates"]}}


def named_paths(spec: TrialSpec) -> Iterator[Named]:
    """Each file or folder that is there, but for a folder that holds the workload itself."""
    home = spec.file.path.resolve().parent
    elsewhere = set(source_places(spec.workload))
    for place, text in texts_in(keyed(spec.workload.model_dump(mode="json"))):
        if place in elsewhere or (place[0], *place[2:3]) == ("candidates", "environment"):
            continue
        key = next(part for part in reversed(place) if not part.isdecimal())
        if place[0] in _NO_INPUT or (key in _NO_INPUT and "settings" not in place):
            continue
        for stated in paths_in_command(text) if key in _WORDS_OF_A_COMMAND else paths_in(text):
            path = spec.file.path.parent / os.path.expanduser(stated)  # noqa: PTH111  (Path raises)
            if is_input(path, home):
                yield Named(place, stated, path)


def source_places(workload: Workload) -> Iterator[Place]:
    """The keys that name a repository, or a path in one. A local file of that name is another."""
    for at, dataset in workload.datasets.items():
        for key in (*SOURCE_KEYS, *filter(dataset.is_fetched, dataset.paths)):
            yield (*map(str, at), key)


def files_sha256(spec: TrialSpec, candidate: str) -> dict[str, str]:
    """The content of all that can shape this candidate's measurements, by the key that names it."""
    hashes = {}
    for named in named_paths(spec):
        is_aside = named.place[0] in _NOT_MEASURED_WITH or named.is_pinned
        is_aside |= named.stated in spec.fetched  # another host has its source in its place
        if named.concerns(candidate) and not is_aside:
            place = named.place[2:] if named.place[0] == "candidates" else named.place
            key = ".".join(part for part in place if not part.isdecimal())
            hashes[f"{key} ({Path(named.stated).name})"] = content_sha256(named.path)
            folder = spec.file.path.parent
            for used in files_behind(named.path, folder) - set(files_under(named.path)):
                hashes[f"{key} (uses {os.path.relpath(used, folder)})"] = content_sha256(used)
    for fault in spec.workload.faults:
        if commands := fault.commands.get(candidate):
            hashes[f"faults.{fault.name}.commands"] = digest(comparable(commands.model_dump()))
    return hashes


def content_sha256(path: Path) -> str:
    try:
        files = files_under(path)
        return digest({file.relative_to(path).as_posix(): file_sha256(file) for file in files})
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}). Check the file.") from None
