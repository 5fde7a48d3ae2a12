"""What classifiers share: naming their classes, matching labels to those, and scoring."""

import difflib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from chiptrial.errors import InputError
from chiptrial.ml_tasks.base import EvalSet, MlTask
from chiptrial.ml_tasks.tensor import TensorTask, UnstatedError
from chiptrial.models.exported import ModelRecipe
from chiptrial.models.source import ModelSource
from chiptrial.spec.evidence.scores import CLASSES, NO_LABEL, Scores
from chiptrial.spec.workload.gates import QualityGate
from chiptrial.spec.workload.schema import ModelRef, Workload

if TYPE_CHECKING:
    from chiptrial.inputs.datasets import Dataset
    from chiptrial.inputs.workload_data import WorkloadData
    from chiptrial.spec.workload.reading import TrialSpec

_CLASSES_SHOWN = 10


class Classification(TensorTask):
    metrics = ("accuracy", "error_rate", "agreement", "custom")
    output = "logits"

    def recipe(self, model: ModelRef, source: ModelSource) -> ModelRecipe:
        recipe = super().recipe(model, source)
        return recipe.model_copy(update={"classes": stated_classes(model, source, recipe)})

    def classes(self, workload: Workload, source: ModelSource) -> list[str]:
        return self.recipe(workload.model, source).classes

    def head_problem(self, trained_for: MlTask | None) -> str:
        if isinstance(trained_for, Classification):
            return f"takes {'images' if trained_for.takes_images else 'text'}"
        return "has no trained classification head"

    def eval_sets(
        self, spec: "TrialSpec", data: "WorkloadData", source: ModelSource | None
    ) -> list[EvalSet]:
        if source is None:  # only the model knows its classes
            return []
        found = {each.name: each for each in super().eval_sets(spec, data, source)}
        # Classes are kept even if no gate reads them, unless the labels are for the user's metric.
        stated = spec.workload.gates.quality_gates
        if CLASSES not in found and all(gate.dataset for gate in stated):
            recipe = self.recipe(spec.workload.model, source)
            found[CLASSES] = self.eval_set(QualityGate(min_of_reference=1), data.evaluation, recipe)
        # A class can be read from a vector, so no row is sent twice.
        as_vectors = [each.texts for each in found.values() if each.output == "vector"]
        return [
            each.model_copy(update={"output": "vector"}) if each.texts in as_vectors else each
            for each in found.values()
        ]

    def eval_set(self, gate: QualityGate, dataset: "Dataset", recipe: ModelRecipe) -> EvalSet:
        """On the workload's own dataset the classes are kept, and serve every gate's metric."""
        name, metric = (gate.name, gate.metric) if gate.dataset else (CLASSES, CLASSES)
        labels = class_indices(dataset.labels or [], recipe.classes, str(dataset.path))
        texts = self.rows(dataset, recipe)
        return EvalSet(name=name, metric=metric, texts=texts, output="class", labels=labels)

    def score(self, eval_set: EvalSet, outputs: Any, prepared: Path) -> Scores:
        if eval_set.metric == "custom":
            return super().score(eval_set, outputs, prepared)
        predicted = (outputs if outputs.ndim == 1 else outputs.argmax(axis=1)).tolist()
        labels = eval_set.labels or [NO_LABEL] * len(predicted)
        labelled = list(zip(eval_set.texts, labels, strict=True))
        rows = eval_set.texts if eval_set.metric == "agreement" else labelled
        classes = Scores.of(CLASSES, rows, predicted, labels=labels)
        return classes if eval_set.metric == CLASSES else classes.by(eval_set.metric)

    @staticmethod
    def classes_lines(source: ModelSource) -> list[str]:
        line = "# classes: [first, second]  # in the order of its outputs"
        return [] if "id2label" in source.config else [line]


def stated_classes(model: ModelRef, source: ModelSource, recipe: ModelRecipe) -> list[str]:
    """The workload's, or else the model's own."""
    is_described = recipe.network == "transformers" or "id2label" in source.config
    if not is_described and not model.classes:
        raise UnstatedError(
            f"The model {model.id} does not name its classes. List them, in the order of its "
            "outputs, as model.classes."
        )
    own = _named_classes(model.id, source.config) if is_described else []
    if own and model.classes and len(own) != len(model.classes):
        raise InputError(
            f"The model {model.id} has {len(own):,} classes, and model.classes lists "
            f"{len(model.classes):,}. Give one name for each."
        )
    return model.classes or own


def _named_classes(model_id: str, config: Mapping[str, Any]) -> list[str]:
    """In order of output."""
    # Transformers leaves its default of two unnamed classes out of the file.
    names = config.get("id2label") or {"0": "LABEL_0", "1": "LABEL_1"}
    if len(names) < 2 or config.get("problem_type") in ("regression", "multi_label_classification"):
        raise InputError(
            f"The model {model_id} does not pick one class of several, so accuracy cannot score "
            "it. Choose a single-label classifier."
        )
    return [str(names[key]) for key in sorted(names, key=int)]


def class_indices(labels: Sequence[str], classes: Sequence[str], where: str) -> list[int]:
    """Read labels as the classes' names, whatever their case, or else as their numbers."""
    by_name = _by_name(classes)
    by_number = {
        f"{index}{decimals}": [index]
        for index in range(len(classes))
        for decimals in ("", ".0", ",0", ".00", ",00")
    }
    cleaned = [label.strip().casefold() for label in labels]
    index_of = max(by_name, by_number, key=lambda known: sum(each in known for each in cleaned))
    if unknown := sorted({label for label in cleaned if label not in index_of}):
        near = difflib.get_close_matches(unknown[0], by_name, n=1, cutoff=0.8)
        raise InputError(
            f"{where}: the labels {', '.join(map(repr, unknown[:5]))} are not classes of the "
            f"model. Use its names ({_listed(classes)}) or 0 to {len(classes) - 1}."
            + (f" Did you mean {near[0]}?" if near else "")
        )
    if shared := next((label for label in cleaned if len(index_of[label]) > 1), None):
        raise InputError(
            f"{where}: the label {shared!r} fits the model's classes "
            f"{' and '.join(map(str, index_of[shared]))}. Use their numbers as the labels."
        )
    return [index_of[label][0] for label in cleaned]


def _by_name(classes: Sequence[str]) -> dict[str, list[int]]:
    """ImageNet's names list synonyms, as "tabby, tabby cat", and folders write tabby_cat."""
    whole: dict[str, list[int]] = {}
    parts: dict[str, list[int]] = {}
    for index, name in enumerate(each.strip().casefold() for each in classes):
        whole.setdefault(name, []).append(index)
        for part in {form for each in name.split(", ") for form in (each, each.replace(" ", "_"))}:
            parts.setdefault(part, []).append(index)
    return parts | whole


def _listed(classes: Sequence[str]) -> str:
    more = ", ..." if len(classes) > _CLASSES_SHOWN else ""
    return ", ".join(name.partition(", ")[0] for name in classes[:_CLASSES_SHOWN]) + more
