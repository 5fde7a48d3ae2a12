"""Tells a disk that is full or read-only from a fault of a candidate, or of ours."""

import contextlib
import errno
import shutil
from collections.abc import Iterable
from pathlib import Path

from chiptrial.errors import InputError, chain_of
from chiptrial.masking import without_secrets

# The system's words, which most libraries quote, and SQLite's.
_FULL = ("No space left on device", "Disk quota exceeded", "database or disk is full")
_NEARLY_NONE_BYTES = 2**20
_REMEDY = "Free some space and run it again. Finished work is kept."


def full_disk(failure: str, folders: Iterable[Path]) -> InputError | None:
    """The error to raise instead, if this failure came of a full disk.

    Some libraries give no cause, so the folders that were being written to are checked too.
    """
    full = {}
    for folder in folders:
        with contextlib.suppress(OSError):
            if shutil.disk_usage(folder).free < _NEARLY_NONE_BYTES:
                full[str(_mount_of(folder))] = True
    if full:
        return InputError(f"{_FULL[0]}: the disk at {' and '.join(full)} ran out. {_REMEDY}")
    # It may be a quota, /dev/shm, or a disk that has room again now that the attempt is gone.
    said = lack_of_space(failure)
    return InputError(f"{said}. {_REMEDY}") if said else None


def lack_of_space(failure: str) -> str:
    """The line that speaks of it, if any does."""
    lines = (line for line in failure.splitlines() if any(words in line for words in _FULL))
    return without_secrets(next(lines, "")).strip(" .")[-300:]


def disk_problem(error: BaseException, folders: Iterable[Path]) -> InputError | None:
    """The same for an exception, or for a place that may not be written to."""
    if isinstance(error, OSError) and error.errno in (errno.EACCES, errno.EROFS) and error.filename:
        return InputError(f"{error.filename}: {error.strerror}. Check its owner and permissions.")
    return full_disk(with_causes(error), folders)


def with_causes(error: BaseException) -> str:
    return "\n".join(map(str, chain_of(error)))


def _mount_of(folder: Path) -> Path:
    folder = folder.resolve()
    return next(each for each in (folder, *folder.parents) if each.is_mount())
