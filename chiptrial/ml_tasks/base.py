"""What a task provides: its rows, its exports, its reference model and its scores."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

from chiptrial.inputs.row_reading import RowReading
from chiptrial.ml_tasks.scorer import scorer_settings
from chiptrial.models.export import Exported
from chiptrial.models.exported import MODEL_FILES, ModelFormat
from chiptrial.models.source import ModelSource, fetch, resolve
from chiptrial.spec.base import Spec, digest
from chiptrial.spec.evidence.scores import Scores
from chiptrial.spec.workload.schema import Workload
from chiptrial.spec.workload.task import RequestSize

if TYPE_CHECKING:  # a replica imports this file, and has none of the readers' libraries
    from chiptrial.inputs.datasets import Dataset
    from chiptrial.inputs.workload_data import WorkloadData
    from chiptrial.spec.workload.reading import TrialSpec

Output = Literal["class", "vector", "json", "reply", "log_probabilities"]


class EvalSet(Spec):
    """The rows of a quality gate. Its threshold is left out, so changing that measures nothing."""

    name: str
    metric: str  # a gate's `label`
    texts: list[str]  # what the model is sent
    output: Output  # what it gives for each
    labels: list[Any] = []  # what those are scored against, in a form that is the task's own
    settings: dict[str, Any] = {}  # likewise
    places: list[str] = []  # each text's file and line, if a text may be refused

    @property
    def rows(self) -> list[tuple[str, Any]]:
        """Each text with its label, or with None."""
        return list(itertools.zip_longest(self.texts, self.labels))

    def at(self, rows: Sequence[int]) -> Self:
        """Only these, where each row is one text."""
        columns = {"texts": self.texts, "labels": self.labels, "places": self.places}
        kept = {key: [each[row] for row in rows] for key, each in columns.items() if each}
        return self.model_copy(update=kept)


Model = Callable[[EvalSet], Any]  # the reference or a candidate: a list or array of outputs
Note = Callable[[str], None]  # takes a finding for the record


@dataclass(frozen=True, kw_only=True, eq=False)
class Export:
    """A function that writes files for candidates to start from."""

    function: Callable[[Any, Path], Spec]
    job: Callable[..., Spec]  # given the folder of each export that it needs
    needs: Sequence["Export"] = ()  # in order, with those that they need
    rests_on: Sequence[Any] = ()  # all else that can change the files, and no path
    libraries: Sequence[str] = ()  # whose versions can
    doing: str
    is_quick: bool = False  # it needs no process of its own


@dataclass(frozen=True, kw_only=True)
class Exports:
    prepared: Export  # what a replica needs besides the model, such as the tokenizer
    models: Mapping[ModelFormat, Export]
    calibration: Export | None = None
    warnings: Sequence[str] = ()


@dataclass(frozen=True, kw_only=True)
class StarterLines:
    """The task's part of the workload that `chiptrial init` writes."""

    example: str  # whose prices and data stand in for the user's
    data: str = "data/"
    files: Mapping[str, bytes] | None = None  # in place of that data
    has_weights_to_quantise: bool = True
    model: Sequence[str] = ()
    dataset: Sequence[str]
    sections: Sequence[str] = ()
    quality: str = (
        "{metric: agreement, min_of_reference: 0.9}  # the same answer, so it needs no labels"
    )
    timing: Sequence[str] = ("latency_ms: {p95: 500}",)


class MlTask(RowReading, ABC):
    api: ClassVar[Literal["kserve", "openai"]]  # that its candidates speak
    heads: ClassVar[tuple[str, ...]] = ()  # how the names of its models' architectures end
    rough_s_per_row: ClassVar[float]  # for a forecast

    def recognises(self, source: ModelSource) -> bool:
        """Whether the model's own files say that it is for this task."""
        return not source.own_class and source.head.endswith(self.heads)

    def pin(self, spec: "TrialSpec") -> ModelSource:
        """The model at one version, without its weights. Raises InputError."""
        model = spec.workload.model
        return resolve(model.id, model.revision, spec.locate(model.id))

    @abstractmethod
    def check_model(self, workload: Workload, source: ModelSource) -> None:
        """Raise InputError for a model that cannot do the task. Only configs are read."""

    def classes(self, workload: Workload, source: ModelSource) -> list[str]:
        """Empty unless the task picks a class."""
        return []

    @abstractmethod
    def requests(self, spec: "TrialSpec", data: "WorkloadData", source: ModelSource) -> list[str]:
        """The rows that load runs send."""

    def request_size(self, dataset: "Dataset") -> RequestSize | None:
        return None

    @abstractmethod
    def eval_sets(
        self, spec: "TrialSpec", data: "WorkloadData", source: ModelSource | None
    ) -> list[EvalSet]:
        """Raises InputError for rows that would give a wrong score.

        Without the model, as in `chiptrial check`, it goes as far as it can.
        """

    def scoring_sha256(self, spec: "TrialSpec") -> dict[str, str]:
        """By a gate's result: all that its scores rest on, if that is more than its dataset."""
        gates = enumerate(spec.workload.gates.quality_gates)
        found = {gate.result_name: self.scoring_settings(spec, index) for index, gate in gates}
        return {name: digest(settings) for name, settings in found.items() if settings}

    def scoring_settings(self, spec: "TrialSpec", index: int) -> dict[str, Any]:
        """Of a quality gate that names its own means of scoring. Raises InputError."""
        return scorer_settings(spec, index)

    def other_files(self, spec: "TrialSpec") -> dict[str, Path]:
        """Those that shape a measurement beside the datasets, by the key that names them."""
        return {}

    @abstractmethod
    def exports(self, spec: "TrialSpec", data: "WorkloadData", source: ModelSource) -> Exports: ...

    @abstractmethod
    def reference(self, prepared: Path, checkpoint: Path, note: Note) -> Model:
        """The unoptimised model: fp32 on the CPU, from its own files, so a faulty export shows.

        Its output for a row is that for the row alone. It notes if a batch would change that.
        """

    def reference_limit_s(self, workload: Workload) -> float:
        """The longest that it may take over a row."""
        return 1

    @abstractmethod
    def score(self, eval_set: EvalSet, outputs: Any, prepared: Path) -> Scores:
        """It is called with the workload's folder as the current one."""

    @abstractmethod
    def starter(self, source: ModelSource) -> tuple[StarterLines, list[str]]:
        """With what the user has yet to state. Raises InputError for a model that cannot serve."""

    def trusted_starter(self, source: ModelSource) -> tuple[StarterLines, list[str]]:
        """The same, once the user has allowed the model's own code to run."""
        return self.starter(source)


def checkpoint_export(source: ModelSource) -> Export:
    """The model's files as they are."""
    return Export(
        function=fetch_weights,
        job=lambda: source,
        rests_on=[source.commit],
        doing="fetching the model",
    )


def fetch_weights(job: ModelSource, out: Path) -> Exported:
    fetch(job, out / MODEL_FILES["transformers"])
    return Exported()
