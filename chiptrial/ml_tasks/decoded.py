"""What the tasks share whose answer is decoded from the model's output, and sent as JSON."""

import ast
import contextlib
import json
import re
from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from chiptrial.errors import CandidateError, InputError
from chiptrial.ml_tasks.base import EvalSet, Model, Note
from chiptrial.ml_tasks.scorer import scores_by
from chiptrial.ml_tasks.tensor import TensorTask, UnscorableError, of_all_lengths, processor_for
from chiptrial.models.exported import ModelRecipe, Processor, Run
from chiptrial.models.reference import reference_network
from chiptrial.models.source import ModelSource
from chiptrial.spec.evidence.scores import Scores, fingerprint
from chiptrial.spec.workload.gates import QualityGate
from chiptrial.spec.workload.schema import ModelRef

if TYPE_CHECKING:
    from chiptrial.inputs.datasets import Dataset

_ROWS_COMPARED = 4  # alone, and in one batch


class DecodedTask(TensorTask):
    """Its processor has `decode`, which a replica runs and times with the model."""

    def recipe(self, model: ModelRef, source: ModelSource) -> ModelRecipe:
        if source.own_class:
            raise InputError(f"The task {self.name} takes no Python class. Use task: custom.")
        return super().recipe(model, source)

    def default_metric(self, dataset: "Dataset") -> str:
        return self.metrics[0] if dataset.labels else "agreement"

    @abstractmethod
    def labels(self, dataset: "Dataset", recipe: ModelRecipe) -> list[Any]:
        """One for each of `rows`, of JSON's types. Raises InputError, with the row.

        Where the model could not be fetched, the recipe has no classes.
        """

    @abstractmethod
    def gist(self, answer: Any) -> Any:
        """What two answers must have in common to agree."""

    @abstractmethod
    def score_answers(self, eval_set: EvalSet, answers: list[Any], labels: list[Any]) -> Scores:
        """By one of the task's own metrics."""

    def eval_set(self, gate: QualityGate, dataset: "Dataset", recipe: ModelRecipe) -> EvalSet:
        labels = self.labels(dataset, recipe) if dataset.labels else []
        return EvalSet(
            name=gate.name,
            metric=gate.label,
            texts=self.rows(dataset, recipe),
            output="json",
            labels=[json.dumps(each) for each in labels],  # so that repeated rows can be found
        )

    def _own_metric_set(
        self, gate: QualityGate, dataset: "Dataset", recipe: ModelRecipe
    ) -> EvalSet:
        if gate.scorer is None:
            raise UnscorableError("needs your function. Add scorer: file.py:name.")
        return self.eval_set(gate, dataset, recipe)

    def score(self, eval_set: EvalSet, outputs: Any, prepared: Path) -> Scores:
        rows = [(text, label and json.loads(label)) for text, label in eval_set.rows]
        try:
            answers = [json.loads(each) for each in outputs]
            gists = [fingerprint(self.gist(each)) for each in answers]
        except (ValueError, LookupError, TypeError, AttributeError):
            raise self.misshapen() from None
        if eval_set.metric == "agreement":
            return Scores.of("agreement", eval_set.texts, gists)
        if call := eval_set.settings.get("scorer"):
            return Scores.of(eval_set.metric, eval_set.rows, scores_by(call, answers, rows))
        return self.score_answers(eval_set, answers, [label for _, label in rows])

    def misshapen(self) -> CandidateError:
        return CandidateError(
            f"Its answers are not in the form that the manual gives for {self.name}. Check "
            "settings.model and settings.output, and any step of a pipeline."
        )

    def reference(self, prepared: Path, checkpoint: Path, note: Note) -> Model:
        process = processor_for(prepared)
        network = reference_network(prepared, process.signature.inputs)

        def predict(eval_set: EvalSet) -> list[str]:
            rows = eval_set.texts
            answers = [self.alone(network, process, row) for row in rows]
            sample = of_all_lengths(rows, _ROWS_COMPARED)
            batched = answers_of(network, process, [rows[at] for at in sample])
            pairs = zip(sample, batched, strict=True)
            if changed := sum(self.gist(answers[at]) != self.gist(each) for at, each in pairs):
                note(
                    f"The model's answer for a row depends on its batch: of {len(sample)} rows "
                    f"padded into one, {changed} changed. The reference takes each row alone. To "
                    "serve those answers, set max_batch_size: 1."
                )
            return list(map(json.dumps, answers))

        return predict

    def alone(self, network: Run, process: Processor, row: str) -> Any:
        """The answer to one row, without padding."""
        return answers_of(network, process, [row])[0]


def answers_of(network: Run, process: Processor, rows: Sequence[str]) -> Sequence[Any]:
    encoded = process.encode(rows)
    if not np.isfinite(output := network(process.collate(encoded))).all():
        raise InputError("The unoptimised model gives NaN or infinity. Check its weights.")
    return process.decode(output, encoded)


def value_in(cell: str) -> Any:
    """A cell's list or object, in JSON or as pandas writes one into a CSV file. Else None."""
    text = cell.strip()
    # NumPy writes ['a' 'b'], which Python would join into one text.
    parsers = (
        (json.loads,) if re.match(r"\[('[^']*'\s+)+'", text) else (json.loads, ast.literal_eval)
    )
    for parse in parsers if text.startswith(("[", "{")) else ():
        with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return parse(text)
    return None


def list_in(cell: str) -> list[Any] | None:
    return found if isinstance(found := value_in(cell), list) else None
