"""The data files that a workload names, with errors that point at the workload's own lines."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from chiptrial.errors import InputError
from chiptrial.inputs.chat_rows import REQUEST_COLUMNS, with_requests
from chiptrial.inputs.datasets import Dataset, MissingColumnError, class_key, read_dataset
from chiptrial.inputs.image_sets import CLIP, IMAGE, Medium, read_folder, with_files
from chiptrial.inputs.row_reading import RowReading
from chiptrial.inputs.sources.base import Source, SourceError
from chiptrial.inputs.sources.hub import HubSource
from chiptrial.inputs.sources.repository import RepositorySource
from chiptrial.spec.files.problems import Problems
from chiptrial.spec.files.yaml_file import Location
from chiptrial.spec.kinds.training import any_on_our_loop
from chiptrial.spec.workload.conversations import request_of
from chiptrial.spec.workload.dataset import DatasetOrigin, DatasetRef
from chiptrial.spec.workload.generation import Generation
from chiptrial.spec.workload.reading import TrialSpec


@dataclass(frozen=True)
class WorkloadData:
    evaluation: Dataset
    calibration: Dataset | None
    train: Dataset | None = None
    gates: dict[str, Dataset] = field(default_factory=dict)  # by name, those that have their own
    origins: dict[str, DatasetOrigin] = field(default_factory=dict)  # by the dataset's key
    fetched: dict[Location, Path] = field(default_factory=dict)  # by the key that names each
    unreachable: list[str] = field(default_factory=list)  # a message for each such source

    @property
    def by_role(self) -> dict[str, Dataset]:
        own = {"evaluation": self.evaluation, "calibration": self.calibration, "train": self.train}
        of_gates = {f"gate-{name}": dataset for name, dataset in self.gates.items()}
        return {role: dataset for role, dataset in own.items() if dataset} | of_gates

    @property
    def warnings(self) -> list[str]:
        return self.unreachable + [note for each in self.by_role.values() for note in each.notes]


def read_data(spec: TrialSpec) -> WorkloadData:
    stated = spec.workload.datasets
    read: dict[Location, Dataset] = {}
    sources: dict[Location, Source] = {}
    with Problems() as problems:
        for at, dataset in stated.items():
            with problems.noting():
                section = _Section(spec, dataset, at)
                sources |= {at: section.source} if section.source else {}
                for key in dataset.paths if at == ("dataset",) else ["path"]:
                    with problems.noting():
                        read[(*at, key)] = section.read(key)
    gates = [gate.name for gate in spec.workload.gates.quality_gates if gate.dataset]
    scored = [read[(*at, "path")] for at in stated]
    data = WorkloadData(
        evaluation=scored[0],
        calibration=read.get(("dataset", "calibration")),
        train=read.get(("dataset", "train")),
        gates=dict(zip(gates, scored[1:], strict=True)),
        origins={".".join(map(str, at)): source.origin for at, source in sources.items()},
        fetched={at: d.path for at, d in read.items() if stated[at[:-1]].is_fetched(str(at[-1]))},
        unreachable=[
            spec.file.problem([*at, source.key], source.unreachable)
            for at, source in sources.items()
            if source.unreachable
        ],
    )
    for other, kind in ((data.calibration, "calibrated"), (data.train, "trained")):
        if other:
            _check_apart(other, scored, kind)
    return data


def _check_apart(other: Dataset, scored: list[Dataset], kind: str) -> None:
    seen = {row for dataset in scored for row in _comparable(dataset)}
    if both := [at for at, row in enumerate(_comparable(other)) if any(row) and row in seen]:
        lines = ", ".join(str(other.lines[at]) for at in both[1:5])
        also = f" ({len(both):,} rows in all; next: {lines})" if lines else ""
        what = "clip" if other.is_audio else "image" if other.images else "text"
        raise InputError(
            f"{other.place(both[0])}: this {what} is an evaluation "
            f"row too{also}, which would flatter a {kind} model's score. Keep it in one of the two."
        )


def _comparable(dataset: Dataset) -> list[tuple[str, ...]]:
    return [tuple(c.strip().casefold() for c in row) for row in zip(*dataset.inputs, strict=True)]


class _Section:
    """One `dataset` of the workload. All its files come from one commit."""

    def __init__(self, spec: TrialSpec, stated: DatasetRef, at: Location) -> None:
        self._spec, self._stated, self._at = spec, stated, at
        task = spec.task
        assert isinstance(task, RowReading)
        task.check_installed()
        self._task, workload = task, spec.workload
        is_chat = task.generates_text and (workload.generation or Generation()).chat
        self._takes_messages = is_chat and not workload.pipeline  # whose steps take a text
        if len(stated.inputs) > 1 and not task.takes_several_columns:
            problem = f"lists {len(stated.inputs)} columns, and {task.name} takes one. Keep one."
            raise self._error("input", problem)
        self.source: Source | None = None
        try:
            if stated.hub:
                self.source = HubSource(stated, task.takes_files, task.takes_lists)
            elif stated.is_fetched("path"):
                self.source = RepositorySource(stated, spec.file.path.parent, task.takes_files)
            if self.source:
                self.source.pin()
        except SourceError as error:
            raise self._error(error.key or "path", str(error)) from None

    def read(self, key: str) -> Dataset:
        stated = self._stated
        label = None if key == "calibration" else stated.label
        try:
            path = self._found(key, [*stated.inputs, *filter(None, [label])])
            if path.is_dir():
                return read_folder(path, stated.inputs[0], label, self._medium)
            # A Hub dataset's rows were decoded when they were fetched.
            encoding = None if stated.hub and stated.is_fetched(key) else stated.encoding
            own = self._task.read_own_format(path, bool(label), encoding)
            dataset = own or read_dataset(
                path,
                stated.inputs,
                label,
                header=stated.header,
                encoding=encoding,
                beside=REQUEST_COLUMNS if self._takes_messages else (),
                may_nest=self._takes_messages or self._task.takes_lists,
            )
            dataset = with_requests(dataset, stated.inputs) if self._takes_messages else dataset
            dataset.notes.extend(self.source.notes.get(path, []) if self.source else [])
            is_of_paths = self._task.takes_files and not any(map(request_of, dataset.texts[:1]))
            dataset = with_files(dataset, self._medium) if is_of_paths else dataset
            return self._task.arranged(dataset, stated.inputs)
        except SourceError as error:
            raise self._error(error.key or key, str(error)) from None
        except MissingColumnError as error:
            raise InputError(*(self._lacking(error, column) for column in error.hints)) from None
        except OSError as error:
            problem = f"names {stated.paths[key]}, which cannot be read ({error}). Check the file."
            raise self._error(key, problem) from None

    @property
    def _medium(self) -> Medium:
        return CLIP if self._task.takes_audio else IMAGE

    def _found(self, key: str, columns: list[str]) -> Path:
        stated = self._stated.paths[key]
        if self.source and self._stated.is_fetched(key):
            path = self.source.fetch(stated, columns)
        else:
            path = self._spec.locate(stated)
        if path.is_file() or (self._task.takes_files and path.is_dir()):
            return path
        remedy = "Give a path relative to the workload."
        if path.is_dir():
            remedy = "Only a task with images or clips takes a folder."
        elif path.with_name(f"{path.name}.dvc").exists():
            remedy = "Fetch it with `dvc pull`."
        raise self._error(key, f"names {path}, which is not a file. {remedy}")

    def _lacking(self, error: MissingColumnError, column: str) -> str:
        hint = error.hints[column]
        if self._stated.header and column.isdecimal():
            hint = "To name columns by position, add header: false."
        key = "label" if column == self._stated.label else "input"
        return str(self._error(key, f"names the column {column}, which {error.path} lacks. {hint}"))

    def _error(self, key: str, message: str) -> InputError:
        return InputError(self._spec.file.problem([*self._at, key], message))


def labels_of(dataset: Dataset) -> list[str]:
    return [class_key(label) for label in dataset.labels or []]


def classes_of(train: Dataset) -> list[str]:
    return sorted(set(labels_of(train)))


def check_training_rows(spec: TrialSpec, data: WorkloadData) -> None:
    """For our own loop. A command reads the files in its own way."""
    workload, train, evaluation = spec.workload, data.train, data.evaluation
    goal, batch_size = workload.gates.training, workload.recipe.batch_size
    if not (train and goal and any_on_our_loop(workload.candidates)):
        return
    classes, labels = set(labels_of(train)), labels_of(evaluation)
    if not classes or not labels or "" in {*classes, *labels}:
        return  # the checks of each file name its blank cells
    if len(classes) < 2:
        raise InputError(f"{train.path}: every row has the same label. Add another class's rows.")
    for line, label in zip(evaluation.lines, labels, strict=True):
        if label not in classes:
            raise InputError(
                f"{evaluation.path}:{line}: the label {label!r} is on no row of {train.path.name}, "
                f"so it cannot be learnt. Use one of: {', '.join(sorted(classes)[:10])}."
            )
    if len(train.texts) < batch_size:
        problem = f"is {batch_size}, and {train.path.name} has {len(train.texts)} rows. Lower it."
        raise InputError(spec.file.problem(["training", "batch_size"], problem))
    label, count = Counter(labels).most_common(1)[0]
    if goal.is_met_by(count / len(labels)):
        problem = f"is met by always answering {label!r} ({count / len(labels):.3g}). Raise it."
        raise InputError(spec.file.problem(["gates", "training", "target"], problem))
