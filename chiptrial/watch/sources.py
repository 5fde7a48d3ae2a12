"""The files that a workload names: a hash of each, and noticing when one is touched."""

import contextlib
import dataclasses
import itertools
import logging
from collections.abc import Iterator, Mapping
from pathlib import Path

from chiptrial.errors import InputError
from chiptrial.inputs.code_files import files_under
from chiptrial.inputs.named_files import Named, named_paths
from chiptrial.ml_tasks import read_workload
from chiptrial.preflight import Inputs
from chiptrial.spec.base import digest
from chiptrial.spec.record.schema import RunCause, Sources
from chiptrial.spec.workload.reading import TrialSpec
from chiptrial.spec.workload.schema import ModelRef
from chiptrial.tracking.bundles import IMPORTED_FOLDER
from chiptrial.tracking.data_versions import file_md5, folder_md5

log = logging.getLogger(__name__)

_COMMANDS = {"command", "args"}
_MAX_FILES_IN_A_FOLDER = 200  # the rest are left to the schedule

Stamps = list[tuple[Path, int, int]]


def for_run_cause(inputs: Inputs, project: Path, run_cause: RunCause) -> tuple[Inputs, Sources]:
    """The inputs to run on, and their sources now, so that an edit during the run is noticed."""
    spec = inputs.spec
    sources = read_sources(spec, project).model_copy(update={"attempt": run_cause.attempt})
    if run_cause.demand is None:
        return inputs, sources
    workload = spec.workload.model_copy(update={"demand": run_cause.demand})
    inputs = dataclasses.replace(inputs, spec=dataclasses.replace(spec, workload=workload))
    return inputs, sources.model_copy(update={"stated_demand": spec.workload.demand})


def read_sources(spec: TrialSpec, project: Path) -> Sources:
    imports = project / IMPORTED_FOLDER / spec.workload.name
    # Imports are named by their content.
    names = sorted(p.relative_to(imports).as_posix() for p in imports.rglob("[!.]*.*"))
    return Sources(
        files={_key(each): md5_of(each.path) for each in named_paths(spec) if _counts(each)},
        imported=digest(names)[:12] if names else None,
    )


def _counts(named: Named) -> bool:
    """A server's files can be huge, and count among its versions instead."""
    is_a_servers = named.place[0] == "candidates" and bool(_COMMANDS.intersection(named.place))
    is_script = named.path.suffix in (".py", ".sh")  # no version covers one that ran elsewhere
    return not named.is_pinned and (is_script or not is_a_servers)


def _key(named: Named) -> str:
    """One command can name several files."""
    key = ".".join(named.place)
    return f"{key} ({named.path.name})" if _COMMANDS.intersection(named.place) else key


def md5_of(path: Path) -> str:
    """As DVC would hash it."""
    if path.is_dir():
        return folder_md5({file.relative_to(path).as_posix(): file for file in files_under(path)})
    return file_md5(path)


class LocalFiles:
    """Polls sizes and times, so that a check need not wait for its schedule."""

    def __init__(self, workloads: Mapping[str, Path]) -> None:
        self._specs = {name: read_workload(path) for name, path in workloads.items()}
        self._paths = {name: _paths(spec) for name, spec in self._specs.items()}
        self._stamps = {name: _stamps(paths) for name, paths in self._paths.items()}
        self._being_written: set[str] = set()

    def models(self) -> dict[str, ModelRef]:
        """As each workload last named its own."""
        return {name: spec.workload.model for name, spec in self._specs.items()}

    def touched(self) -> Iterator[str]:
        """The workloads whose files have changed, and have been still since the last call."""
        for name, paths in self._paths.items():
            before, self._stamps[name] = self._stamps[name], _stamps(paths)
            if before != self._stamps[name]:
                self._being_written.add(name)
            elif name in self._being_written:
                self._being_written.remove(name)
                self._read_again(name)
                yield name

    def _read_again(self, name: str) -> None:
        try:
            self._specs[name] = read_workload(self._specs[name].file.path)
            self._paths[name] = _paths(self._specs[name])
            self._stamps[name] = _stamps(self._paths[name])
        except InputError as error:  # the check reports it
            log.debug("The files of %s are watched as they were: %s", name, error)


def _paths(spec: TrialSpec) -> list[Path]:
    """Not the request log, which is always being written."""
    named = (each.path for each in named_paths(spec))
    return [spec.file.path, spec.locate(spec.workload.prices), *named]


def _stamps(paths: list[Path]) -> Stamps:
    stamps = []
    for path in paths:
        with contextlib.suppress(OSError):  # a file that is gone changes the stamps too
            for file in itertools.islice(files_under(path), _MAX_FILES_IN_A_FOLDER):
                stat = file.stat()
                stamps.append((file, stat.st_size, stat.st_mtime_ns))
    return stamps
