"""Finds a target by its name and, since several may share one, by what it is wanted for."""

import contextlib
import importlib
import importlib.metadata
import pkgutil
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from chiptrial.errors import CandidateError, did_you_mean
from chiptrial.ml_tasks import all_tasks
from chiptrial.ml_tasks.text_generation import TextGeneration
from chiptrial.targets import servers, tensor
from chiptrial.targets.base import BaseTarget, Target
from chiptrial.targets.servers.base import Generating, GenerationTarget

ENTRY_POINT_GROUP = "chiptrial.targets"
TRAINING = "training"


def target_names() -> list[str]:
    plug_ins = importlib.metadata.entry_points(group=ENTRY_POINT_GROUP).names
    return sorted({*_adapters(tensor), *_adapters(servers), *plug_ins})


def find_target(name: str, work: str | None = None) -> BaseTarget:
    """For the task that it is to serve, or for "training".

    Without either, only its probe and its placement are sure to be the right ones.
    """
    if work == TRAINING:
        # They import several tensor adapters, which a replica has no use for.
        from chiptrial.targets.trainers.targets import find_trainer

        return find_trainer(name)
    if work and work in generating_tasks():
        return _generating(name)
    for target in _named(name):
        if work is None or not isinstance(target, Generating):
            return target
    tasks = ", ".join(generating_tasks())
    raise CandidateError(
        f"{name} serves only tasks that generate text: {tasks}. Choose another target."
    )


def find_generation_target(name: str) -> GenerationTarget:
    if not isinstance(target := _generating(name), GenerationTarget):
        raise CandidateError(
            f"{name} only compiles a model that generates text. Choose another target."
        )
    return target


def model_problem(name: str, work: str, config: dict[str, Any]) -> str:
    """Why the target cannot take a generating model, as far as this host can tell."""
    if isinstance(task := all_tasks().get(work), TextGeneration):
        with contextlib.suppress(CandidateError):  # a plug-in may be on the nodes alone
            return _generating(name).model_problem(task.architecture(config), config)
    return ""


def _generating(name: str) -> Generating:
    for target in _named(name):
        if isinstance(target, Generating):
            return target
    raise CandidateError(f"{name} does not generate text. Use {', '.join(_adapters(servers))}.")


def find_tensor_runtime(name: str) -> Target:
    if not isinstance(target := find_target(name), Target):
        raise CandidateError(f"{name} loads no model into a replica. Choose another target.")
    return target


def generating_tasks() -> list[str]:
    """Those that are served over the OpenAI API."""
    return [name for name, task in all_tasks().items() if task.api == "openai"]


def brings_own_model(name: str) -> bool:
    """Of our own targets: a plug-in is not imported to be asked."""
    from chiptrial.targets.trainers.targets import TRAINERS

    trainers = [TRAINERS[name]] if name in TRAINERS else []
    return any(target.brings_own_model for target in (*_built_in(name), *trainers))


def _adapters(package: ModuleType) -> dict[str, str]:
    """By target, the file or folder of its name. So adding one touches no other file."""
    return {
        name.replace("_cpp", ".cpp").replace("_", "-"): f"{package.__name__}.{name}"
        for _, name, _ in pkgutil.iter_modules(package.__path__)
        if name != "base" and not name.startswith("_")
    }


def _built_in(name: str) -> Iterator[BaseTarget]:
    """An adapter defines `target`, or `targets` if it has one for each API."""
    for package in (tensor, servers):
        if path := _adapters(package).get(name):
            module = importlib.import_module(path)
            yield from getattr(module, "targets", None) or [module.target]


def _named(name: str) -> list[BaseTarget]:
    return list(_built_in(name)) or [_plug_in(name)]


def _plug_in(name: str) -> BaseTarget:
    for entry in importlib.metadata.entry_points(group=ENTRY_POINT_GROUP, name=name):
        try:
            loaded = entry.load()
        except Exception as error:
            raise CandidateError(f"The plug-in for {name} failed to load: {error!r}") from error
        if not isinstance(loaded, BaseTarget):
            raise CandidateError(f"The plug-in for {name} must name an instance of Target.")
        return loaded
    raise CandidateError(f"{name} is not a known target. {did_you_mean(name, target_names())}")
