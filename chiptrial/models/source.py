"""Finds a model on the Hugging Face Hub or on this disk, and pins it to one version."""

import contextlib
import functools
import json
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from chiptrial.disk import disk_problem
from chiptrial.errors import InputError
from chiptrial.spec.base import Spec, digest, file_sha256

REGISTRY_PREFIX = "models:/"

_SMALL_FILES = ["*.json", "*.txt", "*.model", "*.jinja"]
_WEIGHTS = ("*.safetensors", "pytorch_model*.bin")
_OTHER_FORMATS = ["onnx/*", "openvino/*", "coreml/*", "checkpoint*/*"]
_HUB_TIMEOUT_S = 20
_CLASS = re.compile(r"(.+\.py)(?::(\w+))?")
_NETWORK_OF_A_CLASS = "model.onnx"
MODULES_FILE = "modules.json"
PICKLE_SUFFIXES = (".pkl", ".pickle", ".joblib")
_BOOSTER = re.compile(
    rb"(?s)tree\r?\n|\{.{0,20}learner"
)  # LightGBM's text, XGBoost's JSON or UBJSON
# What describes an ONNX file's inputs and outputs, when it lies beside it.
_COMPANIONS = (
    *("config.json", "preprocessor_config.json", "tokenizer.json", "tokenizer_config.json"),
    *("special_tokens_map.json", "added_tokens.json", "vocab.txt", "vocab.json", "merges.txt"),
    *("spiece.model", "sentencepiece.bpe.model", "tokenizer.model", MODULES_FILE),
    *("sentence_bert_config.json", "config_sentence_transformers.json"),
)
# These number their positions from one past the padding token's id.
_LIKE_ROBERTA = (
    *("roberta", "roberta-prelayernorm", "xlm-roberta", "xlm-roberta-xl", "camembert", "mpnet"),
    *("longformer", "data2vec-text", "ibert", "luke", "xmod"),
)
Files = dict[str, Path]  # by the name that each has inside the model


class UnfetchedError(InputError):
    """The model could not be had here and now, which says nothing against the workload."""


class ModelSource(Spec):
    id: str
    commit: str  # the Hub's commit, or a hash of the local files' content
    folder: Path | None = None  # only for a local model
    config: dict[str, Any]
    onnx_file: str | None = None  # in the folder
    own_class: str | None = None  # file.py:Name, in the folder
    table_file: str | None = None  # of scikit-learn, XGBoost or LightGBM, in the folder

    @property
    def head(self) -> str:
        """Its architecture's name, such as BertForSequenceClassification, if it gives one."""
        heads = self.config.get("architectures")
        return str(heads[0]) if heads and isinstance(heads, list) else ""

    @property
    def text_config(self) -> dict[str, Any]:
        inner = self.config.get("text_config")
        return self.config | inner if isinstance(inner, dict) else self.config

    @property
    def most_tokens(self) -> int | None:
        """That its positions allow, if its config says."""
        config = self.text_config
        positions = config.get("max_position_embeddings") or config.get("n_positions")
        if not isinstance(positions, int) or positions < 1:
            return None
        if config.get("model_type") in _LIKE_ROBERTA:
            pad_id = config.get("pad_token_id")
            return positions - 1 - (pad_id if isinstance(pad_id, int) else 1)
        return positions

    def check_length(self, stated: int | None, limit: int | None = None) -> None:
        if stated and (limit := limit or self.most_tokens) and stated > limit:
            raise InputError(
                f"model.max_length is {stated:,}, but {self.id} takes {limit:,} tokens at most. "
                "Lower it, or remove it."
            )


def resolve(model_id: str, revision: str, as_path: Path) -> ModelSource:
    """Pin a model, fetching its config alone. With the Hub down, the last known commit serves.

    `as_path` is where the id points if it is local, or where a registered model was fetched to.
    """
    if file := _table_file(as_path):
        folder, commit = file.parent.resolve(), file_sha256(file)
        return ModelSource(
            id=model_id, commit=commit, config={}, folder=folder, table_file=file.name
        )
    if as_path.is_dir() or as_path.suffix == ".onnx" or _CLASS.fullmatch(as_path.name):
        return _local(model_id, as_path)
    if model_id.startswith(REGISTRY_PREFIX):
        raise UnfetchedError(
            f"The model {model_id} is in MLflow's registry, which this command does not open. "
            "Download it, and give its folder as model.id."
        )
    if as_path.is_file():
        raise InputError(
            f"The model {model_id} is a file of another kind than .onnx. Give a folder from "
            "save_pretrained(), or a Python class that loads this file, as model/code.py:Name."
        )

    from huggingface_hub import hf_hub_download

    try:
        path = hf_hub_download(
            model_id, "config.json", revision=revision, etag_timeout=_HUB_TIMEOUT_S
        )
    except Exception as error:
        raise _hub_problem(model_id, revision, error) from None
    return ModelSource(id=model_id, commit=Path(path).parent.name, config=read_json(Path(path), {}))


def check_class_is_apart(as_path: Path, workload: Path) -> None:
    """Or each new price, and each record, would count as a new model."""
    is_class = _CLASS.fullmatch(as_path.name) and not as_path.is_dir()
    if is_class and workload.resolve().is_relative_to(as_path.parent.resolve()):
        raise InputError(
            "Every file in a class's folder counts as the model, and this one holds the "
            "workload. Move the class and its weights into a folder of their own."
        )


def config_folder(source: ModelSource) -> Path:
    """Where the model's JSON files are, which for the Hub's fetches those and no weights."""
    if source.folder is None:
        return _hub_configs(source.id, source.commit)
    config = local_files(source).get("config.json")
    return config.parent if config else source.folder


def fetch(source: ModelSource, into: Path, *, with_code: bool = False) -> None:
    """Put the pinned files in a folder that later edits to the original cannot reach."""
    into.mkdir()
    files = local_files(source) if source.folder else checkpoint_files(download(source, with_code))
    for name, path in files.items():
        (into / name).parent.mkdir(parents=True, exist_ok=True)
        if source.folder is None:  # the Hub's cache never rewrites a file
            with contextlib.suppress(OSError):  # it may be on another disk, or another user's
                os.link(path.resolve(), into / name)
                continue
        shutil.copyfile(path, into / name)


def _table_file(path: Path) -> Path | None:
    """The file itself, or the one in a folder that MLflow saved."""
    if (path / "MLmodel").is_file() and not (path / "config.json").exists():
        return next(filter(None, map(_table_file, sorted(path.glob("model.*")))), None)
    if not path.is_file():
        return None
    with path.open("rb") as file:
        is_booster = _BOOSTER.match(file.read(64))
    return path if is_booster or path.suffix.lower() in (*PICKLE_SUFFIXES, ".skops") else None


def _local(model_id: str, path: Path) -> ModelSource:
    folder, onnx_file, own_class = _layout(path)
    source = ModelSource(
        id=model_id,
        commit="",
        folder=folder.resolve(),
        config={},
        onnx_file=onnx_file,
        own_class=own_class,
    )
    files = local_files(source)
    if "config.json" not in files and not (onnx_file or own_class):
        raise InputError(
            f"{path / 'config.json'} is missing. Save the model with save_pretrained(), or name "
            "an .onnx file or a Python class."
        )
    hashes = {name: file_sha256(file) for name, file in files.items()}
    config = read_json(files["config.json"], {}) if "config.json" in files else {}
    commit = digest([own_class, hashes] if own_class else hashes)
    return source.model_copy(update={"commit": commit, "config": config})


def _layout(path: Path) -> tuple[Path, str | None, str | None]:
    """The model's folder, and the ONNX file and Python class in it."""
    if path.is_dir():
        graphs = sorted(path.glob("*.onnx"))
        has_weights = any(any(path.glob(pattern)) for pattern in _WEIGHTS)
        return path, graphs[0].name if len(graphs) == 1 and not has_weights else None, None
    named = _CLASS.fullmatch(path.name)
    file = path.with_name(named[1]) if named else path
    if not file.is_file():
        raise InputError(f"{file} is not a file. Give a path relative to the workload.")
    if named is None:
        return file.parent, file.name, None
    if named[2] is None:
        raise InputError(f"{file} needs the name of its class, as in {file.name}:MyModel.")
    has_graph = file.with_name(_NETWORK_OF_A_CLASS).is_file()
    return file.parent, _NETWORK_OF_A_CLASS if has_graph else None, path.name


def local_files(source: ModelSource) -> Files:
    assert source.folder is not None
    if source.table_file:
        return {source.table_file: source.folder / source.table_file}
    if source.own_class:
        return whole_folder(source.folder)
    if source.onnx_file:
        return onnx_files(source.folder / source.onnx_file)
    return checkpoint_files(source.folder)


def download(source: ModelSource, with_code: bool) -> Path:
    small = [*_SMALL_FILES, *(["*.py"] if with_code else [])]
    for weights in _WEIGHTS:
        folder = _snapshot(source, [*small, weights], ["*/*"])
        if any(folder.glob(weights)):
            if (folder / MODULES_FILE).exists():  # its pooling is in folders such as 2_Dense/
                _snapshot(source, ["?_*/*.json", f"?_*/{weights}"], [])
            return folder
    _ask_the_hub(source)
    raise InputError(
        f"{source.id} has no PyTorch weights. Choose a model that has them, or download its "
        ".onnx file and name that."
    )


def _ask_the_hub(source: ModelSource) -> None:
    """With the Hub down, a download gives whatever part of the model the cache has."""
    from huggingface_hub import HfApi

    try:
        HfApi().model_info(source.id, revision=source.commit, timeout=_HUB_TIMEOUT_S)
    except Exception as error:
        raise _hub_problem(source.id, source.commit, error) from None


@functools.cache  # a commit's files never change
def _hub_configs(model_id: str, commit: str) -> Path:
    source = ModelSource(id=model_id, commit=commit, config={})
    return _snapshot(source, ["*.json", "*.jinja"], _OTHER_FORMATS)


def _snapshot(source: ModelSource, wanted: Sequence[str], unwanted: Sequence[str]) -> Path:
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    disable_progress_bars()  # they would cut into ours
    try:
        folder = snapshot_download(
            source.id,
            revision=source.commit,
            allow_patterns=[*wanted],
            ignore_patterns=[*unwanted],
            etag_timeout=_HUB_TIMEOUT_S,
        )
    except Exception as error:
        raise _hub_problem(source.id, source.commit, error) from None
    return Path(folder)


def _hub_problem(model_id: str, revision: str, error: Exception) -> InputError:
    from huggingface_hub import constants, errors

    if problem := disk_problem(error, [Path(constants.HF_HUB_CACHE)]):
        return problem
    if isinstance(error, errors.GatedRepoError):
        remedy = "is gated. Accept its terms on the Hub, and set HF_TOKEN."
        return UnfetchedError(f"The model {model_id} {remedy}")
    if isinstance(error, errors.RevisionNotFoundError):
        remedy = f"has no revision {revision}. Give a branch, tag or commit as model.revision."
    elif isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError):
        remedy = "is neither a folder nor a model on the Hub. Check it; if private, set HF_TOKEN."
    else:
        return UnfetchedError(
            f"The model {model_id} could not be fetched ({type(error).__name__}). Check the id "
            "and the network, or give a local folder as model.id."
        )
    return InputError(f"The model {model_id} {remedy}")


def checkpoint_files(folder: Path) -> Files:
    """Its top level, which leaves out a trainer's earlier checkpoints, and its pooling."""
    return {path.name: path for path in _visible_files(folder)} | _module_files(folder)


def onnx_files(file: Path) -> Files:
    """The graph, its weights, and its companions: beside it, or above the Hub's onnx/ folder."""
    is_nested = file.parent.name == "onnx" and not (file.parent / "config.json").exists()
    home = file.parent.parent if is_nested else file.parent
    companions = {name: home / name for name in _COMPANIONS if (home / name).is_file()}
    weights = {name: file.parent / name for name in _external_weights(file)}
    return {file.name: file} | weights | companions | _module_files(home)


def whole_folder(folder: Path) -> Files:
    return {path.relative_to(folder).as_posix(): path for path in _walk(folder)}


def read_json(path: Path, default: Any) -> Any:
    """A file of the same type as `default`, which stands in for one that is absent."""
    if not path.exists():
        return default
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError):
        content = None
    if not isinstance(content, type(default)):
        raise InputError(f"{path} is not a model's config. Save the model again.")
    return content


def is_inside(name: str) -> bool:
    """Whether a path that a model's own file gives stays within the model."""
    return not Path(name).is_absolute() and ".." not in Path(name).parts


def _walk(folder: Path) -> Iterator[Path]:
    for parent, folders, _ in os.walk(folder, followlinks=True):
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__pycache__")))
        yield from _visible_files(Path(parent))


def _visible_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.is_file() and path.name[0] != ".")


def _module_files(folder: Path) -> Files:
    modules = read_json(folder / MODULES_FILE, [])
    names = [str(each.get("path", "")) for each in modules if isinstance(each, dict)]
    folders = [name for name in names if name and is_inside(name) and (folder / name).is_dir()]
    return {f"{name}/{p.name}": p for name in folders for p in _visible_files(folder / name)}


def _external_weights(file: Path) -> list[str]:
    import onnx

    try:
        graph = onnx.load(file, format="protobuf", load_external_data=False).graph
    except Exception:  # protobuf's own
        graph = None
    if graph is None or not graph.output:
        raise InputError(f"{file} is not an ONNX model, or is cut short. Export it again.")
    tensors = [*graph.initializer, *(each.t for node in graph.node for each in node.attribute)]
    names = {e.value for tensor in tensors for e in tensor.external_data if e.key == "location"}
    for name in sorted(names):
        if not (is_inside(name) and (file.parent / name).is_file()):
            raise InputError(f"{file} keeps its weights in {name}. Put that file beside it.")
    return sorted(names)
