"""The tasks that a model may do. Each is a module or folder of its name that defines `task`.

Another package adds one with an entry point.
"""

import functools
import importlib
import importlib.metadata
import pkgutil
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from chiptrial.errors import CandidateError
from chiptrial.ml_tasks.base import MlTask
from chiptrial.models.source import ModelSource

if TYPE_CHECKING:
    from chiptrial.spec.workload.reading import TrialSpec

ENTRY_POINT_GROUP = "chiptrial.ml_tasks"


@functools.cache
def all_tasks() -> dict[str, MlTask]:
    """Ours come first, so a plug-in neither replaces one nor takes its models."""
    names = (f"{__name__}.{found.name}" for found in pkgutil.iter_modules(__path__))
    modules = map(importlib.import_module, names)
    ours = {module.task.name: module.task for module in modules if hasattr(module, "task")}
    return ours | {task.name: task for task in _plug_ins() if task.name not in ours}


def _plug_ins() -> Iterator[MlTask]:
    """One that is broken stops no workload of another task."""
    for entry in importlib.metadata.entry_points(group=ENTRY_POINT_GROUP):
        try:
            loaded = entry.load()
        except Exception as error:
            warnings.warn(f"The plug-in for {entry.name} failed to load: {error!r}", stacklevel=1)
            continue
        if isinstance(loaded, MlTask) and loaded.name == entry.name:
            yield loaded
        else:
            warnings.warn(f"The plug-in for {entry.name} is no MlTask of that name.", stacklevel=1)


def find_task(name: str) -> MlTask:
    if name not in all_tasks():
        raise CandidateError(f"This Python lacks the task {name}. Install its plug-in there.")
    return all_tasks()[name]


def task_of(source: ModelSource) -> MlTask | None:
    """None where the model's files do not say, or name a task that chiptrial lacks."""
    return next((task for task in all_tasks().values() if task.recognises(source)), None)


def task_of_head(source: ModelSource) -> MlTask | None:
    return next((task for task in all_tasks().values() if source.head.endswith(task.heads)), None)


def read_workload(path: Path) -> "TrialSpec":
    """A workload file and its prices, checked against each other and against its task."""
    from chiptrial.spec.workload.reading import read_trial_spec  # a replica has no YAML reader

    return read_trial_spec(path, all_tasks())
