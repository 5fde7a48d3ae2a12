"""Fetches a model from MLflow's registry, so that the measuring side sees only a folder."""

import dataclasses
import datetime
import logging
import re
import shutil
import tempfile
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from chiptrial.errors import InputError
from chiptrial.masking import cause_of
from chiptrial.models.source import REGISTRY_PREFIX
from chiptrial.project import state_folder
from chiptrial.spec.base import digest
from chiptrial.spec.workload.reading import TrialSpec
from chiptrial.tracking import mlflow_store

log = logging.getLogger(__name__)

_URI = re.compile(r"models:/(?P<name>[^/@]+)(?:/(?P<version>\d+|latest)|@(?P<alias>[\w-]+))?/?")
_FOLDER = "registered"


def with_registered_model(spec: TrialSpec, project: Path) -> TrialSpec:
    """The same spec, in which each model that is a `models:/` URI locates a folder."""
    fetched = {}
    for each in (spec, *spec.with_own_models.values()):
        try:
            if (uri := each.workload.model.id).startswith(REGISTRY_PREFIX):
                fetched[uri] = fetch_registered(project, uri)
        except InputError as error:
            raise InputError(spec.file.problem(each.model_at, f"is unusable. {error}")) from None
    return dataclasses.replace(spec, fetched=fetched) if fetched else spec


def fetch_registered(project: Path, uri: str) -> Path:
    """The version that the URI names today. Each is downloaded once."""
    parts = _URI.fullmatch(uri)
    if parts is None or not (parts["version"] or parts["alias"] or parts["name"].startswith("m-")):
        raise InputError(
            f"Write {uri} as models:/NAME/3, models:/NAME/latest or models:/NAME@ALIAS."
        )
    if not (mlflow_store.outside_registry_uri() or mlflow_store.database(project).exists()):
        raise InputError(f"There is no registry to find {uri} in. Set MLFLOW_TRACKING_URI.")
    if find_spec("mlflow") is None:  # as on a host that only measures
        raise InputError(f"Fetching {uri} needs MLflow: pip install mlflow")
    try:
        client = mlflow_store.open_registry(project)
        location, created = _location(client, **parts.groupdict())
        folder = state_folder(project) / _FOLDER / digest([location, created])[:24]
        if not folder.exists():
            _download(client, location, folder, uri)
    except InputError:
        raise
    except Exception as error:  # each kind of store has errors of its own
        log.debug("MLflow cannot give %s", uri, exc_info=True)
        raise InputError(
            f"MLflow cannot give {uri} ({cause_of(error)}). Check it, and MLFLOW_TRACKING_URI."
        ) from None
    return folder


def version_numbers(project: Path, name: str, when: datetime.datetime) -> list[int]:
    """The likeliest to have been in use then comes first: the newest of those that existed."""
    try:
        found = _versions(mlflow_store.open_registry(project), name)
    except Exception as error:  # each kind of store has errors of its own
        log.debug("MLflow cannot list %s", name, exc_info=True)
        cause = cause_of(error)
        raise InputError(f"MLflow cannot list {name} ({cause}). Check its server.") from None
    then_ms = when.timestamp() * 1000
    order = sorted(found, key=lambda v: (v.creation_timestamp > then_ms, -int(v.version)))
    return [int(each.version) for each in order]


def _versions(client: Any, name: str) -> list[Any]:
    found: list[Any] = []
    token = None
    while True:
        page = client.search_model_versions(f"name = {name!r}", page_token=token)
        found += page
        if not (token := page.token):
            return found


def _location(client: Any, name: str, version: str | None, alias: str | None) -> tuple[str, int]:
    """Where the files are, and when they were registered."""
    if alias:
        found = client.get_model_version_by_alias(name, alias)
    elif version == "latest":
        # Unity Catalog has no stages, and so lists no latest versions.
        versions = client.get_registered_model(name).latest_versions or _versions(client, name)
        found = max(versions, key=lambda each: int(each.version), default=None)
        if found is None:
            raise InputError(f"The registered model {name} has no version yet. Register one.")
    elif version:
        found = client.get_model_version(name, version)
    else:  # a logged model's id
        logged = client.get_logged_model(name)
        return logged.artifact_location, logged.creation_timestamp
    if mlflow_store.is_unity_catalog():
        # Its storage opens only with the credentials that MLflow fetches for such a URI.
        return f"{REGISTRY_PREFIX}{name}/{found.version}", found.creation_timestamp
    return client.get_model_version_download_uri(name, found.version), found.creation_timestamp


def _download(client: Any, location: str, folder: Path, uri: str) -> None:
    from mlflow.artifacts import download_artifacts

    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".") as scratch:
        raw, whole = Path(scratch, "raw"), Path(scratch, "whole")
        root = download_artifacts(location, dst_path=str(raw), tracking_uri=client.tracking_uri)
        for part in _parts(Path(root), uri):
            shutil.copytree(part, whole, dirs_exist_ok=True)
        if not folder.exists():  # another run may have fetched it meanwhile
            whole.rename(folder)


def _parts(root: Path, uri: str) -> list[Path]:
    """The folders that together are a checkpoint, or an ONNX file with its companions."""
    if not (root / "MLmodel").exists():
        return [root]  # logged as plain artifacts
    flavors = YAML(typ="safe").load(root / "MLmodel").get("flavors") or {}
    if "sentence_transformers" in flavors:
        return [root / "model.sentence_transformer"]
    if "onnx" in flavors:
        return [root, *(path for path in [root / "extra_files"] if path.is_dir())]
    if flavors.keys() & {"sklearn", "xgboost", "lightgbm"}:
        return [root]
    if "transformers" not in flavors:
        raise InputError(
            f"{uri} has the flavors {', '.join(flavors)}. Log it with mlflow.transformers, "
            "sentence_transformers, sklearn, xgboost, lightgbm or onnx, or load it in a Python "
            "class."
        )
    if not (root / "model/config.json").exists():
        raise InputError(
            f"{uri} holds no whole checkpoint. Log it with save_pretrained=True, and with any "
            "adapter merged."
        )
    # The model comes last, so that its config.json stands.
    return [*sorted(path for path in root.glob("components/*") if path.is_dir()), root / "model"]
