"""All that runs on a remote node, however it is reached: its mirror of our files, and its steps.

Arguments and results are plain values that can be pickled. A text in place of a result says what
is wrong with the node.
"""

import contextlib
import importlib.metadata
import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from chiptrial.errors import CandidateError, InputError
from chiptrial.execution import worker
from chiptrial.execution.cache import MANIFEST_FILE, REFUSAL_FILE, StageCache, source_sha256
from chiptrial.execution.environments import own_folder
from chiptrial.execution.host import describe_host
from chiptrial.execution.local import LocalExecutor
from chiptrial.execution.steps import Listener, Step, StepReport
from chiptrial.execution.worker import Result, Work
from chiptrial.processes import locked
from chiptrial.project import write_whole
from chiptrial.spec.base import Spec, file_sha256
from chiptrial.spec.builds import Host
from chiptrial.spec.evidence.host_readings import READINGS_FILE
from chiptrial.spec.portable import portable
from chiptrial.version import __version__

Files = dict[str, bytes]  # by name

_LEDGER = "shipped.json"


@dataclass(frozen=True)
class Piece:
    name: str  # from the mirror's root
    offset: int
    data: bytes
    sha256: str | None  # of the whole file, with its last piece
    is_executable: bool = False


@dataclass(frozen=True)
class NodeFacts:
    host: Host
    mirror: Path
    cache: Path
    entries: set[str]  # of the cache, unchecked
    versions: list[tuple[str, str]]  # each installed distribution. Of two, the later one counts


def release() -> str:
    """Jobs are made at home and done here, so both need the very same code."""
    return f"{__version__} (source {source_sha256()[:8]})"


def describe(project_id: str, workload_folder: str) -> NodeFacts:
    root, cache = mirror_root(project_id), StageCache(project_folder(project_id))
    (root / workload_folder).mkdir(parents=True, exist_ok=True)  # commands run in it
    installed = [(each.name, each.version) for each in importlib.metadata.distributions()]
    versions = [(name, version) for name, version in reversed(installed) if name]
    return NodeFacts(describe_host(), root, cache.root, cache.entries(), versions)


def ask(
    function: Work[Result], job: Spec, timeout_s: float | None, python: str | None
) -> Result | CandidateError | str:
    try:
        return worker.ask(function, job, timeout_s, python)
    except CandidateError as error:
        return error
    except InputError as error:
        return worker.for_the_record(str(error))


_fresh_starts: dict[str, tuple[LocalExecutor, contextlib.ExitStack]] = {}  # by project


def end_fresh_start(project_id: str) -> None:
    if project_id in _fresh_starts:
        _fresh_starts.pop(project_id)[1].close()


def _executor(project_id: str, env: Mapping[str, str], in_fresh_start: bool) -> LocalExecutor:
    """A fresh start lives in this process, and dies with it. The next process begins another."""
    if project_id in _fresh_starts:
        return _fresh_starts[project_id][0]
    executor = LocalExecutor(project_folder(project_id), env, builds_share_host=True)
    if in_fresh_start:
        _fresh_starts[project_id] = executor, (stack := contextlib.ExitStack())
        stack.enter_context(executor.fresh_start())
    return executor


def take(
    project_id: str, step: Step[Any], env: Mapping[str, str], in_fresh_start: bool
) -> tuple[StepReport, Files] | str:
    executor = _executor(project_id, env, in_fresh_start)
    folder = executor.folder(step)
    folder.parent.mkdir(parents=True, exist_ok=True)
    # Candidates that build side by side share their exports.
    with locked(folder.with_name(f".{folder.name}.lock"), lambda: None):
        if files := cached(project_id, step):
            return StepReport(reused=True), files
        try:
            report = executor.take(step, Listener())
        except InputError as error:
            return worker.for_the_record(str(error))
        return report, {} if report.crash else _for_home(step, folder)


def cached(project_id: str, step: Step[Any]) -> Files:
    cache = StageCache(project_folder(project_id))
    return _for_home(step, cache.folder(step.entry)) if cache.has(step.entry) else {}


def read(project_id: str, name: str, offset: int, size_bytes: int) -> bytes:
    """A part of a file in the cache."""
    with (StageCache(project_folder(project_id)).root / name).open("rb") as file:
        file.seek(offset)
        return file.read(size_bytes)


def disown(project_id: str, entry: str) -> None:
    StageCache(project_folder(project_id)).disown(entry)


def _for_home(step: Step[Any], folder: Path) -> Files:
    """Only this node can tell its own paths from other text, so they are cut here."""
    if (folder / REFUSAL_FILE).exists():
        return {REFUSAL_FILE: (folder / REFUSAL_FILE).read_bytes()}
    result = portable(worker.read_result(step.function, folder))
    files = [*folder.glob("*.parquet"), *folder.glob(READINGS_FILE), *folder.glob(MANIFEST_FILE)]
    return {file.name: file.read_bytes() for file in files} | {
        worker.RESULT_FILE: result.model_dump_json().encode()
    }


def project_folder(project_id: str) -> Path:
    """Holds the mirror, and the stage cache that outlasts a run."""
    return own_folder() / project_id


def mirror_root(project_id: str) -> Path:
    return project_folder(project_id) / "files"


def lacking(project_id: str, wanted: Mapping[str, str], in_use: Collection[str]) -> list[str]:
    """The wanted files that are absent or differ. Those that no candidate uses are removed."""
    root, ledger = mirror_root(project_id), _read_ledger(project_id)
    for name in ledger.keys() - in_use:
        (root / name).unlink(missing_ok=True)
        del ledger[name]
    _write_ledger(project_id, ledger)
    return [
        name for name, sha256 in wanted.items() if ledger.get(name) != _state(root / name, sha256)
    ]


def receive(project_id: str, pieces: Sequence[Piece]) -> None:
    """A file takes its place only when it is whole. A message may come twice."""
    ledger = _read_ledger(project_id)
    for piece in pieces:
        path = mirror_root(project_id) / piece.name
        partial = path.with_name(f".{path.name}.partial")
        path.parent.mkdir(parents=True, exist_ok=True)
        if piece.sha256 and ledger.get(piece.name) == _state(path, piece.sha256):
            continue
        with partial.open("ab") as file:
            file.truncate(piece.offset)
            file.write(piece.data)
        if piece.sha256 is None:
            continue
        if file_sha256(partial) != piece.sha256:
            raise OSError(f"{path.name} changed while it was being sent")
        partial.chmod(0o700 if piece.is_executable else 0o600)
        ledger[piece.name] = _state(partial.replace(path), piece.sha256)
    _write_ledger(project_id, ledger)


def _state(path: Path, sha256: str) -> str:
    """With its size and date, so that a copy which was edited on the node is sent again."""
    if not path.is_file():
        return "absent"
    return f"{sha256} {path.stat().st_size} {path.stat().st_mtime_ns}"


def _read_ledger(project_id: str) -> dict[str, str]:
    try:
        return dict(json.loads((project_folder(project_id) / _LEDGER).read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def _write_ledger(project_id: str, ledger: Mapping[str, str]) -> None:
    write_whole(project_folder(project_id) / _LEDGER, json.dumps(ledger))
