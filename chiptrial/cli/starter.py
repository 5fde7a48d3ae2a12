"""A first project for the user's own model: its task, a commented workload, and stand-in data."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import jinja2

from chiptrial.cli.examples import WORKLOAD_FILE, WORKLOADS, example_files
from chiptrial.errors import CandidateError, InputError, did_you_mean
from chiptrial.ml_tasks import all_tasks, task_of
from chiptrial.ml_tasks.base import MlTask
from chiptrial.models.source import REGISTRY_PREFIX, ModelSource, check_class_is_apart, resolve
from chiptrial.spec.accelerator_names import same_accelerator
from chiptrial.spec.prices.book import bundled_offers
from chiptrial.targets.registry import find_target, model_problem, target_names
from chiptrial.tracking.registered_models import fetch_registered
from chiptrial.trial.building import Ability, survey


@dataclass(frozen=True)
class Starter:
    files: dict[str, bytes]
    notes: list[str] = field(default_factory=list)
    model_path: str | None = None

    @property
    def dependencies(self) -> list[str]:
        """What `dvc repro` must watch, beside the workload, its prices and data/."""
        tops = {name.partition("/")[0] for name in self.files}
        others = sorted(tops - {WORKLOAD_FILE, "prices.yaml", "data", "README.md"})
        return [*others, *filter(None, [self.model_path])]


def starter_for(
    model: str, stated_task: str | None, project: Path, is_trusted: bool = False
) -> Starter:
    if stated_task and stated_task not in all_tasks():
        hint = did_you_mean(stated_task, all_tasks())
        raise InputError(f"--task cannot be {stated_task}. {hint}")
    is_registered = model.startswith(REGISTRY_PREFIX)
    path = fetch_registered(project, model) if is_registered else Path(model).expanduser()
    check_class_is_apart(path, project / WORKLOAD_FILE)
    source = resolve(model, "main", path)
    task = all_tasks()[stated_task] if stated_task else task_of(source)
    if task is None:
        kind = "".join(f" (a {head})" for head in (source.config.get("architectures") or [])[:1])
        raise InputError(
            f"The files of {model}{kind} name no task that chiptrial has. If it does one of "
            f"{', '.join(all_tasks())}, give that as --task."
        )
    lines, notes = task.trusted_starter(source) if is_trusted else task.starter(source)
    is_local = source.folder is not None and not is_registered
    model_id = _as_seen_from(project, path) if is_local else model
    candidates = candidates_here(task, source)
    candidates = [c for c in candidates if lines.has_weights_to_quantise or c.precision != "int8"]
    workload = _template().render(
        name=_name(model_id),
        task=task.name,
        model_id=model_id,
        is_on_hub=source.folder is None,
        source=source,
        lines=lines,
        notes=notes,
        is_trusted=is_trusted,
        candidates=candidates,
    )
    files = {
        name: content
        for name, content in example_files(lines.example).items()
        if name.startswith((lines.data, "prices.yaml")) and not name.endswith(".py")
    }
    if lines.files is not None:
        files = {"prices.yaml": files["prices.yaml"], **lines.files}
    names = ", ".join(each.name for each in candidates if not each.left_out)
    notes = [f"The task is {task.name}, and the candidates are {names}.", *notes]
    watched = str(Path(model_id).parent) if source.own_class else model_id
    return Starter({WORKLOAD_FILE: workload.encode()} | files, notes, watched if is_local else None)


def _as_seen_from(project: Path, path: Path) -> str:
    whole, home = path.resolve(), project.resolve()
    return str(whole.relative_to(home) if whole.is_relative_to(home) else whole)


def _name(model_id: str) -> str:
    last = model_id.removeprefix(REGISTRY_PREFIX)
    last = re.split("[/@]", last)[0] if last != model_id else Path(last).name.rpartition(":")[2]
    name = re.sub(r"[^A-Za-z0-9._-]+", "-", last.removesuffix(".onnx"))
    return name.strip("._-")[:100] or "model"


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(WORKLOADS),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["quoted"] = lambda text: json.dumps(text, ensure_ascii=False)
    return environment.get_template("starter.yaml.j2")


_CPU_OFFERS = ["rented", "owned"]  # those of every example's price file
_NEED_NO_CALIBRATION = ("onnxruntime", "llama.cpp")


@dataclass(frozen=True)
class Proposed:
    target: str
    device: str
    precision: str
    accelerator: str | None
    offers: list[str]
    left_out: str = ""  # why it is written as a comment

    @property
    def name(self) -> str:
        device = [] if self.device == "cpu" else [self.device]
        return "-".join([self.target, *device, self.precision])


def candidates_here(task: MlTask, source: ModelSource) -> list[Proposed]:
    rows = survey([name for name in target_names() if _takes(name, task, source)])
    # The survey is of each name's first target, which may have more devices than this task's.
    rows = [row for row in rows if row.device in find_target(row.target, task.name).precisions]
    found = [each for row in rows if row.can_run for each in _proposed(row)]
    if all(each.left_out for each in found):
        raise InputError("No target runs this model here. `chiptrial doctor` says what is missing.")
    return sorted(found, key=lambda each: bool(each.left_out))


def _takes(name: str, task: MlTask, source: ModelSource) -> bool:
    try:
        target = find_target(name, task.name)
    except CandidateError:
        return False
    if model_problem(name, task.name, source.config):
        return False
    is_readable = target.model_format == "onnx" or not (source.onnx_file or source.table_file)
    return is_readable and not target.compiles_only and name != "endpoint"


def _proposed(row: Ability) -> Iterator[Proposed]:
    if row.device == "cpu":
        precisions = [row.precisions[0]]
        if row.target in _NEED_NO_CALIBRATION:
            precisions = list(dict.fromkeys([*precisions, "int8"]))
        slow = "it compiles each shape, which takes minutes" if row.target == "xla" else ""
        for precision in precisions:
            yield Proposed(row.target, "cpu", precision, None, _CPU_OFFERS, slow)
    elif row.devices:
        precision = next(p for p in ("fp16", "bf16", *row.precisions) if p in row.precisions)
        offers = _listed_offers(row.devices[0])
        unpriced = "" if offers else "add an offer with this accelerator to prices.yaml"
        yield Proposed(row.target, row.device, precision, row.devices[0], offers, unpriced)


def _listed_offers(device: str) -> list[str]:
    offers = bundled_offers().values()
    return [o.id for o in offers if o.accelerator and same_accelerator(o.accelerator, device)]
