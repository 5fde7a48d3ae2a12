"""Writes a record's workload again, pinned to the model and the files that it was decided on."""

import logging
import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from chiptrial.errors import InputError
from chiptrial.inputs.code_files import file_part
from chiptrial.inputs.named_files import Place, keyed, source_places, texts_in
from chiptrial.inputs.workload_data import read_data
from chiptrial.ml_tasks import read_workload
from chiptrial.models.source import REGISTRY_PREFIX
from chiptrial.spec.files.yaml_file import read_yaml
from chiptrial.spec.files.yaml_syntax import yaml_text
from chiptrial.spec.portable import comparable
from chiptrial.spec.record.schema import ModelInfo, RecordContext
from chiptrial.spec.workload.dataset import is_url
from chiptrial.spec.workload.reading import TrialSpec
from chiptrial.spec.workload.schema import Workload
from chiptrial.tracking.dvc_project import restore
from chiptrial.tracking.records import StoredRecord
from chiptrial.watch.sources import md5_of
from chiptrial.watch.versions import is_hub_commit, pinned_commit, registered_as

log = logging.getLogger(__name__)

_WORKLOAD, _PRICES, _RESTORED = ".workload.yaml", ".prices.yaml", ".restored"


def origin_of(stored: StoredRecord, project: Path) -> Path:
    """The workload file that the record's command names. It may be gone."""
    words = shlex.split(stored.record.context.command)
    return project / (words[2] if len(words) > 2 else "workload.yaml")


def write_pinned(
    stored: StoredRecord, origin: Path, model: str | None, project: Path, folder: Path
) -> Path:
    """Returns the workload file, in a folder that has links to all that lies beside `origin`."""
    base = origin.absolute().parent
    _link_neighbours(base, folder)
    tree = keyed(stored.workload.model_dump(mode="json", exclude_none=True))
    _restore_redacted(tree, origin)
    _pin_files(tree, stored, base, project, folder / _RESTORED)
    _pin_sources(tree, stored, base)
    context = stored.record.context
    _pin_model(tree["model"], context.model, context, base, model, project)
    for name, own in context.own_models.items():
        _pin_model(tree["candidates"][name]["model"], own, context, base, None, project)
    for candidate in tree["candidates"].values():
        if "/" in candidate.get("python", ""):
            candidate["python"] = str(base / Path(candidate["python"]).expanduser())
    tree |= {"candidates": [*tree["candidates"].values()], "prices": _PRICES}
    tree.pop("watch", None)
    for at in stored.workload.datasets:  # these rows met the suite as it was then
        _at(tree, at).pop("expectations", None)
    if (growth := tree["demand"]["growth_per_year"]) > 1:  # bare, it would be taken for a slip
        tree["demand"]["growth_per_year"] = f"{100 * growth:.12g}%"
    prices = stored.prices.model_dump(mode="json", exclude_none=True)
    for name, value in ((_WORKLOAD, tree), (_PRICES, prices)):
        (folder / name).write_text(yaml_text(value), encoding="utf-8")
    _check_pins(read_workload(folder / _WORKLOAD), stored, project)
    return folder / _WORKLOAD


def _link_neighbours(base: Path, folder: Path) -> None:
    """A server's command names its files relative to the workload."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for path in base.glob("[!.]*"):
        (folder / path.name).symlink_to(path)


def _restore_redacted(tree: dict[str, Any], origin: Path) -> None:
    """A record holds no absolute path and no secret, but the workload file may still have them."""
    try:
        stated = keyed(read_yaml(origin).parse(Workload).model_dump(mode="json", exclude_none=True))
    except InputError:
        log.debug("%s cannot be read, so only the record is used", origin, exc_info=True)
        return
    recorded, redacted = (dict(texts_in(comparable(each))) for each in (tree, stated))
    for place, text in texts_in(stated):
        if recorded.get(place) == redacted[place]:
            _set(tree, place, text)


def _pin_files(
    tree: dict[str, Any], stored: StoredRecord, base: Path, project: Path, restored: Path
) -> None:
    record = stored.record
    md5s = {"dataset.path": record.context.dataset.dvc_md5}
    md5s |= record.sources.files if record.sources else {}
    elsewhere = set(source_places(stored.workload))
    for place, text in list(texts_in(tree)):
        if place in elsewhere or not (md5 := md5s.get(".".join(place))):
            continue
        file = file_part(text)
        path = base / Path(file).expanduser()
        if not (path.exists() and md5_of(path) == md5):
            path = _restored(project, md5, path, restored / md5)
        _set(tree, place, f"{path}{text.removeprefix(file)}")


def _pin_sources(tree: dict[str, Any], stored: StoredRecord, base: Path) -> None:
    stated = dict(texts_in(tree))
    for key, origin in stored.record.context.dataset_origins.items():
        at = tuple(key.split("."))
        _set(tree, (*at, "revision"), origin.commit)
        if (*at, "hub") not in stated and not is_url(repo := stated.get((*at, "repo"), ".")):
            _set(tree, (*at, "repo"), str(base / Path(repo).expanduser()))


def _restored(project: Path, md5: str, present: Path, into: Path) -> Path:
    is_folder = md5.endswith(".dir")
    try:
        restore(project, md5, path := into / present.name)
    except InputError:
        if is_folder and present.exists():  # the dataset's own hash says if it is unchanged
            log.debug("Using %s as it is", present, exc_info=True)
            return present
        raise
    # DVC stores a table of images in one folder with them.
    tables = (each for each in path.rglob("*") if each.name == present.name and each.is_file())
    return next(tables, path) if is_folder else path


def _pin_model(
    stated: dict[str, Any],
    pinned: ModelInfo,
    context: RecordContext,
    base: Path,
    given: str | None,
    project: Path,
) -> None:
    local = base / Path(stated["id"]).expanduser()
    if given:
        stated["id"] = str(Path(given).absolute()) if Path(file_part(given)).exists() else given
    elif pinned.id.startswith(REGISTRY_PREFIX):
        stated["id"] = registered_as(project, pinned, context.created_at)
    elif is_hub_commit(pinned.commit):
        stated["revision"] = pinned.commit
    elif Path(file_part(str(local))).exists():
        stated["id"] = str(local)


def _check_pins(spec: TrialSpec, stored: StoredRecord, project: Path) -> None:
    context = stored.record.context
    _check_model(spec, context.model, project, "Give a copy of that version with --model.")
    for name, own in spec.with_own_models.items():
        _check_model(own, context.model_of(name), project, "Put that version back.")
    if read_data(spec).evaluation.sha256 != context.dataset.sha256:
        raise InputError(
            f"{context.dataset.file} is not as it was recorded, and DVC does not hold all of it. "
            "Check out the project as it was then."
        )


def _check_model(spec: TrialSpec, pinned: ModelInfo, project: Path, remedy: str) -> None:
    try:
        commit = pinned_commit(spec, project)
    except InputError as error:
        raise InputError(f"{error} {remedy}") from None
    if commit != pinned.commit:
        raise InputError(
            f"The model {pinned.id} is now {commit[:12]}, and the record's was "
            f"{pinned.commit[:12]}. {remedy}"
        )


def _at(tree: Any, place: Sequence[str | int]) -> Any:
    for key in place:
        tree = tree[int(key) if isinstance(tree, list) else key]
    return tree


def _set(tree: Any, place: Place, value: str) -> None:
    tree = _at(tree, place[:-1])
    tree[int(place[-1]) if isinstance(tree, list) else place[-1]] = value
