"""What the tasks share whose model maps each row to one vector, and so suits any compiler."""

import contextlib
import json
from abc import abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from chiptrial.errors import CandidateError, InputError
from chiptrial.ml_tasks import find_task, task_of, task_of_head
from chiptrial.ml_tasks.base import EvalSet, Export, Exports, MlTask, Model, Note, StarterLines
from chiptrial.ml_tasks.scorer import scores_by
from chiptrial.models.export import Exported, ExportJob, export_onnx, save_program
from chiptrial.models.exported import (
    CALIBRATION_FILE,
    EXAMPLES_FILE,
    MODEL_FILES,
    SIGNATURE_FILE,
    ModelRecipe,
    Processor,
    Signature,
)
from chiptrial.models.onnx_file import OnnxGraph
from chiptrial.models.own_class import OwnModel, OwnProcessor, signature_of
from chiptrial.models.reference import ROUNDING, batch_error, each_alone, reference_network
from chiptrial.models.source import ModelSource, check_class_is_apart, fetch
from chiptrial.models.tokens import Encoder, pad_on, token_signature
from chiptrial.spec.base import Spec
from chiptrial.spec.evidence.scores import Scores
from chiptrial.spec.workload.gates import QualityGate
from chiptrial.spec.workload.schema import ModelRef, Workload

if TYPE_CHECKING:
    from chiptrial.inputs.datasets import Dataset
    from chiptrial.inputs.workload_data import WorkloadData
    from chiptrial.spec.workload.reading import TrialSpec

_ROWS_COMPARED = 16  # alone, and in one batch


class UnstatedError(InputError):
    """The model may suit the task, once the workload says more about it."""


class UnscorableError(Exception):
    """Completes "gates.quality.metric is spearman, which ..."."""


class PrepareJob(Spec):
    source: ModelSource
    max_length: int | None
    recipe: ModelRecipe
    examples: list[str] = []  # two rows or more, for a Python class
    most_parts: int = 1


class CalibrationRows(Spec):
    texts: list[str]


class TensorTask(MlTask):
    """By default its rows are texts, and a Transformers tokenizer makes the inputs."""

    api = "kserve"
    rough_s_per_row = 0.025
    auto_class: ClassVar[str] = "AutoModel"
    output: ClassVar[str]  # the tensor's name
    libraries: ClassVar[tuple[str, ...]] = ()  # that pre-process, beside Transformers'

    def pin(self, spec: "TrialSpec") -> ModelSource:
        check_class_is_apart(spec.locate(spec.workload.model.id), spec.file.path)
        return super().pin(spec)

    def check_model(self, workload: Workload, source: ModelSource) -> None:
        recipe = self.recipe(workload.model, source)
        if not (source.own_class or self.takes_files):
            source.check_length(workload.model.max_length)
        if source.folder and source.onnx_file:
            OnnxGraph(source.folder / source.onnx_file, with_weights=False).check(recipe)

    def recipe(self, model: ModelRef, source: ModelSource) -> ModelRecipe:
        """Raises InputError if the model cannot do the task."""
        if source.table_file:
            raise InputError(f"The model {model.id} takes rows of a table. Set task: tabular.")
        if model.language and not self.takes_audio:
            raise InputError("model.language is for Whisper. Remove it.")
        if not source.own_class:
            self._check_head(source)
        network = "onnx" if source.onnx_file else "python" if source.own_class else "transformers"
        # Transformers would quietly use a class of its own by that name, which may compute another.
        has_code = network == "transformers" and source.config.get("auto_map")
        if has_code and model.trust_remote_code is None:
            raise UnstatedError(
                f"The model {model.id} comes with Python code. Read it, then set "
                "model.trust_remote_code: true to run it, or false to use Transformers' own "
                "classes."
            )
        return ModelRecipe(
            task=self.name,
            network=network,
            onnx_file=source.onnx_file,
            own_class=source.own_class,
            trust_remote_code=bool(model.trust_remote_code),
            auto_class=self.auto_class,
            output=self.output,
            takes_images=self.takes_images,
        )

    def head_problem(self, trained_for: MlTask | None) -> str:
        """Completes "the model is a BertForMaskedLM, which ...". Empty if it serves even so."""
        return "has no trained head for this task"

    def _check_head(self, source: ModelSource) -> None:
        if "pretrained_cfg" in source.config:
            raise InputError(
                f"The model {source.id} is a timm checkpoint. Load it in a Python class, or export "
                "it to ONNX."
            )
        trained_for = task_of_head(source)
        if source.head and trained_for is not self and (problem := self.head_problem(trained_for)):
            remedy = f"Choose a model trained for {self.name}"
            if its_task := task_of(source):
                remedy += f", or set task: {its_task.name}"
            raise InputError(
                f"The model {source.id} is a {source.head}, which {problem}. {remedy}."
            )

    def rows(self, dataset: "Dataset", recipe: ModelRecipe) -> list[str]:
        """Several columns make one JSON list."""
        if not dataset.more:
            return dataset.texts
        return [json.dumps(row, ensure_ascii=False) for row in zip(*dataset.inputs, strict=True)]

    def requests(self, spec: "TrialSpec", data: "WorkloadData", source: ModelSource) -> list[str]:
        return self.rows(data.evaluation, self.recipe(spec.workload.model, source))

    def eval_sets(
        self, spec: "TrialSpec", data: "WorkloadData", source: ModelSource | None
    ) -> list[EvalSet]:
        gates, model = spec.workload.gates, spec.workload.model
        recipe = ModelRecipe(task=self.name, own_class=model.id if ".py:" in model.id else None)
        recipe = self.recipe(model, source) if source else recipe
        # With no gate, the record still shows the figure that the data allows.
        unstated = QualityGate(metric=self.default_metric(data.evaluation), min_of_reference=1)
        found = []
        for index, gate in enumerate(gates.quality_gates or [unstated]):
            make = self._own_metric_set if gate.metric == "custom" else self.eval_set
            try:
                made = make(gate, data.gates.get(gate.name, data.evaluation), recipe)
                own = {"settings": self.scoring_settings(spec, index)} if gate.scorer else {}
                found.append(made.model_copy(update=own))
            except UnscorableError as error:
                at = (*gates.quality_at(index), "metric")
                raise InputError(spec.file.problem(at, f"is {gate.label}, which {error}")) from None
        return found

    def default_metric(self, dataset: "Dataset") -> str:
        return self.metrics[0]

    def eval_set(self, gate: QualityGate, dataset: "Dataset", recipe: ModelRecipe) -> EvalSet:
        """A vector for each row, with its label as written. Raises UnscorableError."""
        texts, labels = self.rows(dataset, recipe), dataset.labels or []
        return EvalSet(
            name=gate.name, metric=gate.label, texts=texts, output="vector", labels=labels
        )

    def _own_metric_set(
        self, gate: QualityGate, dataset: "Dataset", recipe: ModelRecipe
    ) -> EvalSet:
        if recipe.own_class is None and gate.scorer is None:
            raise UnscorableError(
                "needs a Python class with score() as model.id, or scorer: file.py:name."
            )
        found = TensorTask.eval_set(self, gate, dataset, recipe)
        if len(found.texts) != len(dataset.texts):
            raise UnscorableError("scores one vector a row. Give one column as dataset.input.")
        return found

    def score(self, eval_set: EvalSet, outputs: Any, prepared: Path) -> Scores:
        """By the metric `custom`, which is the user's own. Subclasses add theirs."""
        if call := eval_set.settings.get("scorer"):
            return Scores.of(
                eval_set.metric, eval_set.rows, scores_by(call, outputs, eval_set.rows)
            )
        model = OwnModel(prepared / MODEL_FILES["transformers"])
        labels = eval_set.labels or [None] * len(eval_set.texts)
        values = [model.score(each, label) for each, label in zip(outputs, labels, strict=True)]
        if min(values) < 0:
            raise InputError(
                f"{model.name}: score() gave {min(values):g}. A gate is a share of the reference's "
                "score, so return zero or more, and more for a better answer."
            )
        return Scores.of(eval_set.metric, list(zip(eval_set.texts, labels, strict=True)), values)

    def signature(self, job: PrepareJob, graph: OnnxGraph | None, out: Path) -> Signature:
        """The model's inputs. Also saves what `processor` will need."""
        return token_signature(job.source, job.max_length, job.recipe, graph, out)

    def processor(self, prepared: Path) -> Processor:
        return Encoder(prepared)

    def most_parts(self, dataset: "Dataset", recipe: ModelRecipe) -> int:
        """How many rows of a batch its largest request fills."""
        return 1

    def exports(self, spec: "TrialSpec", data: "WorkloadData", source: ModelSource) -> Exports:
        recipe = self.recipe(spec.workload.model, source)
        # The extremes show whether a class's shapes depend on the row.
        rows = self.requests(spec, data, source) if recipe.own_class else []
        job = PrepareJob(
            source=source,
            max_length=spec.workload.model.max_length,
            recipe=recipe,
            examples=[min(rows, key=len), max(rows, key=len)] if rows else [],
            most_parts=self.most_parts(data.evaluation, recipe),
        )
        of_onnx = ["onnx", "onnxruntime"] if recipe.onnx_file else []
        prepared = Export(
            function=prepare,
            job=lambda: job,
            rests_on=[source.commit, job.model_dump(exclude={"source"})],
            libraries=["torch", "transformers", "tokenizers", *self.libraries, *of_onnx],
            doing="fetching the model",
        )
        pt2 = Export(
            function=export_pt2,
            job=lambda folder: ExportJob(prepared=folder),
            needs=[prepared],
            doing="torch.export",
        )
        onnx = Export(
            function=export_onnx,
            job=lambda folder, of: ExportJob(prepared=folder, program=of / MODEL_FILES["pt2"]),
            needs=[prepared, pt2],
            libraries=["onnx", "onnxscript"],
            doing="ONNX",
        )
        typical = self.rows(data.calibration, recipe) if data.calibration else []
        return Exports(
            prepared=prepared,
            models={"transformers": prepared, "pt2": pt2, "onnx": prepared if of_onnx else onnx},
            calibration=calibration_export(typical) if typical else None,
        )

    def reference(self, prepared: Path, checkpoint: Path, note: Note) -> Model:
        predict = reference_model(prepared, note)
        return lambda eval_set: predict(eval_set.texts)

    def starter(self, source: ModelSource) -> tuple[StarterLines, list[str]]:
        return self._starter(ModelRef(id=source.id), source)

    def trusted_starter(self, source: ModelSource) -> tuple[StarterLines, list[str]]:
        return self._starter(ModelRef(id=source.id, trust_remote_code=True), source)

    def _starter(self, model: ModelRef, source: ModelSource) -> tuple[StarterLines, list[str]]:
        try:
            self.recipe(model, source)
        except UnstatedError as error:
            return self.starter_lines(source), [str(error)]
        return self.starter_lines(source), []

    @abstractmethod
    def starter_lines(self, source: ModelSource) -> StarterLines: ...

    @staticmethod
    def max_length_lines(source: ModelSource) -> list[str]:
        return [] if source.own_class else ["# max_length: 128  # in tokens; longer texts are cut"]


def find_tensor_task(name: str) -> TensorTask:
    task = find_task(name)
    assert isinstance(task, TensorTask), f"{name} has no tensors to compile"
    return task


def processor_for(prepared: Path) -> Processor:
    recipe = ModelRecipe.read(prepared / MODEL_FILES["transformers"])
    if recipe.own_class:
        return OwnProcessor(prepared)
    return find_tensor_task(recipe.task).processor(prepared)


def reference_model(
    prepared: Path, note: Note | None = None
) -> Callable[[Sequence[str]], NDArray[np.float32]]:
    """From any number of rows to [rows, width]. With `note`, it also tries some in a batch."""
    process = processor_for(prepared)
    network = reference_network(prepared, process.signature.inputs)

    def predict(rows: Sequence[str]) -> NDArray[np.float32]:
        outputs = each_alone(network, process, rows)
        if not np.isfinite(outputs).all():
            raise InputError("The unoptimised model gives NaN or infinity. Check its weights.")
        if note and len(sample := of_all_lengths(rows, _ROWS_COMPARED)) > 1:
            error = batch_error(network, process, [rows[at] for at in sample], outputs[sample])
            if error > ROUNDING:
                note(
                    f"The model's output for a row depends on its batch: {len(sample)} rows "
                    f"together were up to {error:.1%} of the largest output away from the "
                    "same rows alone. The reference takes each row alone. To serve those answers, "
                    "mend the model's padding, or set max_batch_size: 1."
                )
        return outputs

    return predict


def of_all_lengths(rows: Sequence[str], most: int) -> list[int]:
    """With the shortest and the longest, so that their batch has the most padding."""
    by_length = sorted(range(len(rows)), key=lambda row: len(rows[row]))
    places = np.linspace(0, len(rows) - 1, min(len(rows), most))
    return [by_length[round(place)] for place in places]


def prepare(job: PrepareJob, out: Path) -> Signature:
    """Gather the model's files, fix its pre-processing, and find what goes in and comes out."""
    folder, recipe = out / MODEL_FILES["transformers"], job.recipe
    fetch(job.source, folder, with_code=recipe.trust_remote_code)
    recipe.write(folder)
    graph = OnnxGraph(folder / recipe.onnx_file) if recipe.onnx_file else None
    if recipe.own_class:
        signature = _own_inputs(job, folder, graph, out)
    else:
        signature = find_tensor_task(recipe.task).signature(job, graph, out)
    signature = signature.model_copy(update={"classes": recipe.classes, "output": recipe.output})
    (out / SIGNATURE_FILE).write_text(signature.model_dump_json())
    if graph:
        graph.save(out / MODEL_FILES["onnx"], signature, recipe)
    if signature.is_decoded:  # whose positions count from a row's start
        return pad_on("right", out) if signature.padding_side == "left" else signature
    if not (recipe.classes and recipe.network == "transformers"):  # then its config tells
        signature = _with_output(job, signature, out)
        (out / SIGNATURE_FILE).write_text(signature.model_dump_json())
    if signature.padding_side == "left" and not recipe.own_class:
        return _padded_as_the_model_needs(out)
    return signature


def _padded_as_the_model_needs(out: Path) -> Signature:
    """A tokenizer set up for generation pads on the left, which moves every token's position.

    That stays only for a model that the right does not suit, as one that reads the last column.
    """
    signature = pad_on("right", out)
    with contextlib.suppress(CandidateError):  # one that is yet to be trained has no head
        process, network = processor_for(out), reference_network(out, signature.inputs)
        rows = process.example_rows
        if batch_error(network, process, rows, each_alone(network, process, rows)) > ROUNDING:
            return pad_on("left", out)
    return signature


def _with_output(job: PrepareJob, signature: Signature, out: Path) -> Signature:
    process = processor_for(out)
    rows = process.example_rows
    shape = reference_network(out, signature.inputs)(process(rows)).shape
    classes = len(signature.classes)
    if len(shape) != 2 or shape[0] != len(rows) or (classes and shape[1] != classes):
        wanted = f"a score for each of its {classes} classes" if classes else "one vector"
        raise InputError(
            f"For {len(rows)} rows, the model {job.source.id} gives the shape {list(shape)}, and "
            f"a row needs {wanted}. Check the task{' and model.classes' if classes else ''}."
        )
    return signature.model_copy(update={"dimensions": None if classes else shape[1]})


def _own_inputs(job: PrepareJob, folder: Path, graph: OnnxGraph | None, out: Path) -> Signature:
    model = OwnModel(folder)
    if graph and model.has("load"):
        raise InputError(f"{model.name} has both load() and a {graph.name} beside it. Keep one.")
    if job.max_length:
        raise InputError(f"{model.name} does its own pre-processing. Remove model.max_length.")
    (out / EXAMPLES_FILE).write_text(json.dumps(job.examples))
    return signature_of(model, job.examples)


def export_pt2(job: ExportJob, out: Path) -> Exported:
    return save_program(job.prepared, processor_for(job.prepared), out)


def calibration_export(texts: list[str]) -> Export:
    return Export(
        function=keep_calibration,
        job=lambda: CalibrationRows(texts=texts),
        rests_on=[texts],
        doing="the calibration rows",
        is_quick=True,
    )


def keep_calibration(job: CalibrationRows, out: Path) -> Exported:
    (out / CALIBRATION_FILE).write_text(json.dumps(job.texts))
    return Exported()
