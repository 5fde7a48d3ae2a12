"""The stage cache: one folder for each finished step, named by the hash of all that it rests on."""

import contextlib
import functools
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from chiptrial.project import STATE_FOLDER, scratch_folder
from chiptrial.spec.base import digest, file_sha256
from chiptrial.spec.evidence.host_readings import READINGS_FILE
from chiptrial.version import PACKAGE_FOLDER

MANIFEST_FILE = ".manifest.json"
REFUSAL_FILE = "rejected.txt"  # the hash of the code that refused, and then the reason


class StageCache:
    def __init__(self, project: Path) -> None:
        self._project = project.resolve()
        self.root = self._project / STATE_FOLDER / "cache"

    def folder(self, entry: str) -> Path:
        return self.root / entry

    def has(self, entry: str) -> bool:
        """Whether the entry is there with every file as it was written.

        A refusal counts only if this very code made it, so that none outlives our fix of it.
        """
        folder = self.folder(entry)
        try:
            manifest = json.loads((folder / MANIFEST_FILE).read_bytes())
            if REFUSAL_FILE in manifest and _read_refusal(folder)[0] != source_sha256():
                return False
            return all(_is_intact(folder / name, *facts) for name, facts in manifest.items())
        except (OSError, ValueError, TypeError, AttributeError):
            return False

    def entries(self) -> set[str]:
        """Every finished one, unchecked."""
        manifests = self.root.glob(f"*/*/{MANIFEST_FILE}")
        return {path.parent.relative_to(self.root).as_posix() for path in manifests}

    @contextlib.contextmanager
    def building(self, entry: str) -> Iterator[Path]:
        """An empty folder that becomes the entry if the block ends without an error."""
        with scratch_folder(self._project) as out:
            yield out
            files = (path for path in out.rglob("*") if path.is_file())
            manifest = {str(path.relative_to(out)): _facts(path) for path in files}
            (out / MANIFEST_FILE).write_text(json.dumps(manifest))
            folder = self.folder(entry)
            shutil.rmtree(folder, ignore_errors=True)
            folder.parent.mkdir(parents=True, exist_ok=True)
            out.rename(folder)

    def disown(self, entry: str) -> None:
        """Leave the files for this run, and have the next one make them again."""
        (self.folder(entry) / MANIFEST_FILE).unlink(missing_ok=True)

    def clear(self, keep_measurements: bool = False) -> int:
        """The bytes that it frees, which those of a link or a shared file are not."""
        freed_bytes = 0
        for folder in filter(Path.is_dir, list(self.root.glob("*/*"))):
            is_measured = (folder / READINGS_FILE).exists() or any(folder.glob("*.parquet"))
            if folder.is_symlink() or folder.parent.is_symlink():
                continue
            if keep_measurements and is_measured:
                continue
            stats = (Path(at, name).lstat() for at, _, names in os.walk(folder) for name in names)
            freed_bytes += sum(stat.st_size for stat in stats if stat.st_nlink == 1)
            (folder / MANIFEST_FILE).unlink(missing_ok=True)
            shutil.rmtree(folder)
        return freed_bytes


def hashes_in(folder: Path) -> dict[str, str]:
    """The SHA-256 of each file of an entry, by its name. Empty if it is not finished."""
    if not (folder / MANIFEST_FILE).exists():
        return {}
    manifest = json.loads((folder / MANIFEST_FILE).read_bytes())
    return {name: sha256 for name, (_, _, sha256) in manifest.items()}


def source_files() -> dict[str, Path]:
    """chiptrial's own, by their names within the package."""
    files: dict[str, Path] = {}
    for parent, folders, names in os.walk(PACKAGE_FOLDER, followlinks=True):  # a checkout has links
        folders[:] = set(folders) - {"workloads", "__pycache__"}  # the examples are users' code
        paths = (Path(parent, name) for name in names if not name.startswith("."))
        files |= {path.relative_to(PACKAGE_FOLDER).as_posix(): path for path in paths}
    return dict(sorted(files.items()))


@functools.cache
def source_sha256() -> str:
    """Of chiptrial's own code, which changes more often than its version does."""
    return digest({n: file_sha256(path) for n, path in source_files().items() if n.endswith(".py")})


def write_refusal(out: Path, reason: str) -> None:
    """In place of whatever the step had written."""
    shutil.rmtree(out)
    out.mkdir()
    (out / REFUSAL_FILE).write_text(f"{source_sha256()}\n{reason}", encoding="utf-8")


def refusal_in(folder: Path) -> str | None:
    return _read_refusal(folder)[1] if (folder / REFUSAL_FILE).exists() else None


def _read_refusal(folder: Path) -> tuple[str, str]:
    code, _, reason = (folder / REFUSAL_FILE).read_text(encoding="utf-8").partition("\n")
    return code, reason


def _facts(path: Path) -> tuple[int, int, str]:
    stat = path.stat()
    return stat.st_size, stat.st_mtime_ns, file_sha256(path)


def _is_intact(path: Path, size_bytes: int, mtime_ns: int, sha256: str) -> bool:
    stat = path.stat()
    # Weights take seconds to hash, so an untouched large file is trusted.
    is_untouched = stat.st_mtime_ns == mtime_ns and size_bytes > 2**24
    return stat.st_size == size_bytes and (is_untouched or file_sha256(path) == sha256)
