"""A dataset on the Hugging Face Hub. Only its data files are fetched, and none of its code.

The `datasets` library says which files make a split, and what a class is called. Its loaders
cannot serve: they retype values such as NA and 1.10, unpack a file of any size, refuse a repository
that also holds a script, and fetch from any address that a card names.
"""

import contextlib
import functools
import glob
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from chiptrial.errors import InputError, did_you_mean
from chiptrial.inputs.dataset_limits import SAMPLE_IT, check_amount
from chiptrial.inputs.datasets import as_text, positions_of, read_dataset
from chiptrial.inputs.sources.base import Source, SourceError, UnreachableError
from chiptrial.inputs.tables import is_parquet
from chiptrial.models.images import SUFFIXES as IMAGE_SUFFIXES
from chiptrial.spec.files.text import MAX_WHOLE_BYTES
from chiptrial.spec.workload.dataset import DatasetRef

MAX_DOWNLOAD_BYTES = 2 * 10**9

_TIMEOUT_S = 20
_TABLE_SUFFIXES = (".parquet", ".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".txt", ".xlsx")
_PACKED = re.compile(r"\.(gz|bz2|zst)$")
_NOTES_FILE = "notes.json"
_NAMES_SHOWN = 8


class HubSource(Source):
    key = "hub"

    def __init__(self, stated: DatasetRef, takes_images: bool, takes_lists: bool = False) -> None:
        super().__init__(f"hf://datasets/{stated.hub}", stated.revision or "main")
        self._id, self._stated, self._takes_images = str(stated.hub), stated, takes_images
        self._takes_lists = takes_lists

    def ask_commit(self) -> str:
        return str(self._info.sha)

    def fetch(self, path: str, columns: list[str]) -> Path:
        name = re.sub(r"[^A-Za-z0-9]+", "-", f"{self._id} {PurePosixPath(path).stem}").strip("-")
        asked = [self._stated.config, path, columns, self._stated.header, self._takes_images]
        asked += filter(None, [self._stated.encoding])
        try:
            folder = self.cached([name, asked], lambda out: self._build(path, columns, out / name))
        except UnreachableError as error:
            raise SourceError(
                f"names {path}, which is not fetched yet, and the Hub is out of reach ({error}). "
                "Check the network."
            ) from None
        fetched = folder / name if (folder / name).is_dir() else folder / f"{name}.jsonl"
        if (folder / _NOTES_FILE).exists():
            self.notes[fetched] = json.loads((folder / _NOTES_FILE).read_bytes())
        return fetched

    def _build(self, path: str, columns: list[str], out: Path) -> None:
        sizes = {each.rfilename: each.size or 0 for each in self._info.siblings or []}
        suffixes = _TABLE_SUFFIXES + (IMAGE_SUFFIXES if self._takes_images else ())
        names = [name for name in sizes if name.lower().endswith(suffixes) and name[0] != "."]
        for name in filter(_PACKED.search, sizes):
            plain = _PACKED.sub("", name)  # which may be there too, with the same rows
            is_wanted = name == path or (plain not in sizes and name[0] != ".")
            names += [name] if is_wanted and plain.lower().endswith(_TABLE_SUFFIXES) else []
        files = files_of(path, self._stated.config, self._info.card_data or {}, names)
        if (size := sum(sizes[name] for name in files)) > MAX_DOWNLOAD_BYTES:
            raise SourceError(
                f"names {size / 10**6:,.0f} MB, and the limit is {MAX_DOWNLOAD_BYTES // 10**6:,} "
                f"MB. Name one file, such as {files[0]}."
            )
        if images := [name for name in files if _is_image(name)]:
            self._copy(images, out)
        else:
            self._write_rows(files, list(dict.fromkeys(columns)), out.with_suffix(".jsonl"))

    def _write_rows(self, files: list[str], columns: list[str], out: Path) -> None:
        """As JSON Lines, whose bytes are the same on every host. An image goes beside them."""
        rows = size = 0
        notes: list[str] = []
        with out.open("w", encoding="utf-8", newline="\n") as file:
            for part in _unpacked(map(self._download, files)):
                for first, *others in self._rows(part, columns, notes):
                    rows += 1
                    if self._takes_images:
                        content = _image_in(first, part, columns[0])
                        first, size = f"images/{rows}", size + len(content)
                        (out.parent / "images").mkdir(exist_ok=True)
                        (out.parent / first).write_bytes(content)
                    cells = zip(columns, [first, *others], strict=True)
                    texts = {column: self._text(value, part, column) for column, value in cells}
                    size += file.write(json.dumps(texts, ensure_ascii=False) + "\n")
                    check_amount(part.name, rows, size)
        out.with_name(_NOTES_FILE).write_text(json.dumps(notes))

    def _text(self, value: Any, part: Path, column: str) -> str:
        is_nested = self._takes_lists and isinstance(value, list | dict)
        return json.dumps(value, default=str) if is_nested else as_text(value, part, column)

    def _rows(self, part: Path, columns: list[str], notes: list[str]) -> Iterator[Sequence[Any]]:
        if is_parquet(part):
            return _parquet_rows(part, columns)
        stated = self._stated
        dataset = read_dataset(
            part,
            columns,
            None,
            header=stated.header,
            encoding=stated.encoding,
            may_nest=self._takes_lists,
        )
        notes += [note.replace(str(part), part.name) for note in dataset.notes]
        return zip(*dataset.inputs, strict=True)

    def _copy(self, images: list[str], out: Path) -> None:
        root = os.path.commonpath([PurePosixPath(name).parent.parent for name in images])
        for name in images:
            copy, fetched = out / PurePosixPath(name).relative_to(root), self._download(name)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(fetched, copy)

    @functools.cached_property
    def _info(self) -> Any:
        """Of the revision at first, and of its commit if that was pinned without asking."""
        from huggingface_hub import HfApi

        with self._explaining():
            return HfApi().dataset_info(
                self._id, revision=self.commit, timeout=_TIMEOUT_S, files_metadata=True
            )

    def _download(self, name: str) -> Path:
        from huggingface_hub import hf_hub_download
        from huggingface_hub.utils.tqdm import disable_progress_bars

        disable_progress_bars()  # they would cut into ours
        with self._explaining():
            path = hf_hub_download(
                self._id, name, repo_type="dataset", revision=self.commit, etag_timeout=_TIMEOUT_S
            )
        return Path(path)

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        from huggingface_hub import errors

        try:
            yield
        except errors.RevisionNotFoundError:
            problem = f"names {self.commit}, which {self._id} lacks. Give a branch, tag or commit."
            raise SourceError(problem, "revision") from None
        except errors.GatedRepoError:
            remedy = "is gated. Accept its terms on the Hub, and set HF_TOKEN."
            raise SourceError(f"names {self._id}, which {remedy}", self.key) from None
        except (errors.RepositoryNotFoundError, errors.HFValidationError):
            remedy = "is no dataset on the Hub. Write OWNER/NAME; if it is private, set HF_TOKEN."
            raise SourceError(f"names {self._id}, which {remedy}", self.key) from None
        except Exception as error:  # each HTTP library that it has used has errors of its own
            raise UnreachableError(type(error).__name__) from None


def files_of(wanted: str, config: str | None, card: Any, names: list[str]) -> list[str]:
    """Those of a repository's data files that a name, pattern, folder or split stands for."""
    if not names:
        raise SourceError(
            "holds no table that can be read, and a loading script is never run. "
            "Try revision: refs/convert/parquet, the Hub's own conversion.",
            "hub",
        )
    if wanted in names:
        return [_inside(wanted)]
    # Empty files of those names, so that nothing is downloaded to choose what to download.
    with tempfile.TemporaryDirectory(prefix="chiptrial-hub-") as folder:
        root = Path(folder).resolve()
        for name in map(_inside, names):
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).touch()
        if "/" in wanted or "*" in wanted:
            found = _matching(root, root, [wanted, f"{wanted.rstrip('/')}/**"])
        else:
            found = _split(wanted, config, card, root, names)
    if not found:
        raise SourceError(f"names {wanted}, which fits no file. The files are: {_listed(names)}.")
    return found


def _split(wanted: str, config: str | None, card: Any, root: Path, names: list[str]) -> list[str]:
    stated = _stated_config(config, card)
    folder = root / _inside(str((stated or {}).get("data_dir") or ""))
    if stated and (splits := stated.get("data_files")):
        if wanted not in splits:
            raise SourceError(f"cannot be {wanted}. {did_you_mean(wanted, splits)}")
        return _matching(root, folder, splits[wanted])
    # The Hub's conversion to Parquet has no card, and a folder for each config.
    own = [path for path in root.rglob(_inside(config)) if path.is_dir()] if config else []
    if config and not own and stated is None:
        problem = f"names {config}, which is not in the card. The files are: {_listed(names)}."
        raise SourceError(problem, "config")
    found = {name for each in own or [folder] for name in _matching(root, each, _named_for(wanted))}
    return _of_one_split(wanted, sorted(found))


def _stated_config(config: str | None, card: Any) -> dict[str, Any] | None:
    """What the dataset's card says of that config, or its default one, with its files by split."""
    try:
        configs = _datasets().utils.metadata.MetadataConfigs.from_dataset_card_data(card)
        name = config or configs.get_default_config_name()
        by_name = {str(each): dict(stated) for each, stated in configs.items()}
        if (stated := by_name.get(str(name))) and stated.get("data_files"):
            stated["data_files"] = _datasets().data_files.sanitize_patterns(stated["data_files"])
    except (ValueError, TypeError) as error:
        cause = str(error).strip().partition("\n")[0]
        problem = f"has a card that cannot be read ({cause}). Name its files in place of a split."
        raise SourceError(problem, "hub") from None
    if by_name and name is None:
        raise SourceError(f"is missing. Use one of: {_listed(list(by_name))}.", "config")
    if by_name and str(name) not in by_name:
        raise SourceError(f"cannot be {name}. {did_you_mean(name, by_name)}", "config")
    return stated


def _named_for(split: str) -> list[str]:
    """Without a card, a split is a word in its files' or their folder's name.

    `get_data_patterns` knows only three splits, and drops named files once a folder is named too.
    """
    hub = _datasets().data_files
    forms = hub.KEYWORDS_IN_DIR_NAME_BASE_PATTERNS + hub.KEYWORDS_IN_FILENAME_BASE_PATTERNS
    words = hub.SPLIT_KEYWORDS.get(split, [split])
    return [form.format(keyword=word, sep=hub.NON_WORDS_CHARS) for form in forms for word in words]


def _of_one_split(split: str, found: list[str]) -> list[str]:
    """`datasets` would join the files of several configs, or take a class for a split."""
    if images := [name for name in found if _is_image(name)]:
        keywords = _datasets().data_files.SPLIT_KEYWORDS
        own = keywords.get(split, [split])
        every = {*own, *(word for words in keywords.values() for word in words)}

        def outermost(name: str) -> str | None:
            return next((part for part in name.split("/")[:-1] if part in every), None)

        return [name for name in images if outermost(name) in own] or images
    # Parts of one split differ only in their numbers.
    kinds = {
        (path.parent, re.sub(r"\d+(-[0-9a-f]{16})?", "", path.name))
        for path in map(PurePosixPath, found)
    }
    if len(kinds) > 1:
        raise SourceError(
            f"names {split}, which could be any of {_listed(found)}. Add config, or name a file."
        )
    return found


def _matching(root: Path, folder: Path, patterns: list[str]) -> list[str]:
    found = set()
    for pattern in map(_inside, patterns):
        if (folder / pattern).is_file():  # whatever brackets its name has
            pattern = glob.escape(pattern)
        # Older cards have ** within a name, which fsspec now refuses.
        pattern = re.sub(r"(?<=[^/])\*\*", "*", re.sub(r"\*\*(?=[^/])", "**/*", pattern))
        try:
            found.update(_datasets().data_files.resolve_pattern(pattern, str(folder)))
        except FileNotFoundError:
            continue  # another pattern may fit
    return sorted(Path(path).relative_to(root).as_posix() for path in found)


def _inside(name: str) -> str:
    if re.search(r"^/|://|::|(^|/)\.\.(/|$)", name):
        raise SourceError(f"leads to {name}, which lies outside the repository. Name a file in it.")
    return name


def _unpacked(parts: Iterable[Path]) -> Iterator[Path]:
    """A packed part is on the disk only until the next is asked for."""
    for part in parts:
        if not _PACKED.search(part.name):
            yield part
            continue
        with tempfile.TemporaryDirectory(prefix="chiptrial-hub-") as folder:
            _unpack(part, plain := Path(folder, part.stem))
            yield plain


def _unpack(part: Path, plain: Path) -> None:
    import pyarrow as pa

    try:
        with pa.input_stream(part, compression="detect") as packed, plain.open("wb") as file:
            while block := packed.read(1 << 20):
                if file.tell() + file.write(block) > MAX_WHOLE_BYTES:
                    limit = f"it unpacks to over {MAX_WHOLE_BYTES // 10**6:,} MB"
                    raise InputError(f"{part.name}: {limit}. {SAMPLE_IT}")
    except OSError as error:
        raise InputError(f"{part.name}: it cannot be unpacked ({error}). Name another.") from None


def _parquet_rows(part: Path, columns: list[str]) -> Iterator[list[Any]]:
    """With each class by its name, which Parquet holds as a number."""
    from chiptrial.inputs.parquet_files import ParquetTable  # pyarrow is slow to import

    table = ParquetTable(part)
    names = [table.names[at] for at in positions_of(part, table.names, columns)]
    try:
        features = _datasets().Features.from_arrow_schema(table.schema)
    except (ValueError, TypeError, LookupError) as error:
        raise InputError(
            f"{part.name}: its column types cannot be read ({error}). Upgrade datasets."
        ) from None
    classes = [dict(enumerate(getattr(features[name], "names", ()))) for name in names]
    for number, values in enumerate(table.rows(names), start=1):
        for name, value, known in zip(names, values, classes, strict=True):
            if known and value not in known:
                raise InputError(
                    f"{part.name}:{number}: {name} is {value}, which is none of its classes, as "
                    "when a test split's labels are withheld. Choose another split."
                )
        yield [known[v] if known else v for v, known in zip(values, classes, strict=True)]


def _image_in(cell: Any, part: Path, column: str) -> bytes:
    content = cell.get("bytes") if isinstance(cell, dict) else cell
    if not isinstance(content, bytes):
        raise InputError(
            f"{part.name}: {column} does not hold the images themselves. Name the column that "
            "does, or a folder of images."
        )
    return content


def _datasets() -> Any:
    """It brings pandas, so a host that only measures may lack it."""
    try:
        # By a module within it, since a project's own datasets/ folder imports too.
        import datasets.data_files
        import datasets.utils.metadata
    except ImportError:
        raise SourceError(
            "needs the datasets library on this host: pip install datasets. Or copy "
            "~/.cache/chiptrial/datasets from a host that has fetched it.",
            "hub",
        ) from None
    return datasets


def _is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def _listed(names: Sequence[str]) -> str:
    return ", ".join([*sorted(names)[:_NAMES_SHOWN], *(["..."] if names[_NAMES_SHOWN:] else [])])
