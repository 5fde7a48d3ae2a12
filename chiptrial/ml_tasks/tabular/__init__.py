"""Classifiers and regressors of rows of numbers and categories, served through ONNX."""

import csv
import dataclasses
import functools
import io
import json
import math
import random
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from chiptrial.errors import InputError, first_of
from chiptrial.ml_tasks.base import EvalSet, Export, Exports, Model, Note, StarterLines
from chiptrial.ml_tasks.classification import class_indices
from chiptrial.ml_tasks.decoded import DecodedTask
from chiptrial.ml_tasks.tabular.columns import LAYOUT_FILE, Column, Layout, RowProcessor
from chiptrial.ml_tasks.tabular.libraries import TableModel, first_line, load_model, without_zipmap
from chiptrial.ml_tasks.tensor import UnscorableError, UnstatedError, calibration_export
from chiptrial.models.exported import MODEL_FILES, SIGNATURE_FILE, ModelRecipe, Processor, Signature
from chiptrial.models.onnx_file import OnnxGraph
from chiptrial.models.reference import reference_network
from chiptrial.models.source import ModelSource, fetch
from chiptrial.spec.base import Spec
from chiptrial.spec.evidence.scores import Scores
from chiptrial.spec.workload.gates import QualityGate
from chiptrial.spec.workload.schema import ModelRef, Workload

if TYPE_CHECKING:
    from chiptrial.inputs.datasets import Dataset
    from chiptrial.inputs.workload_data import WorkloadData
    from chiptrial.spec.workload.reading import TrialSpec

_OF_CLASSES, _OF_VALUES = ("accuracy", "roc_auc"), ("rmse", "mae")
_CONVERTED = "converted.onnx"
_ROWS_COMPARED = 64  # between the model and its conversion
_STARTER_ROWS = 200
_AGREEING_FIGURES = 3  # of a regressor's value


class ConvertJob(Spec):
    source: ModelSource
    recipe: ModelRecipe
    layout: Layout
    examples: list[str]


class Tabular(DecodedTask):
    name = "tabular"
    metrics = (*_OF_CLASSES, *_OF_VALUES, "agreement", "custom")
    output = "prediction"
    takes_several_columns = True
    extra = "tabular"
    packages = {"sklearn": "scikit-learn", **{p: p for p in ("onnxmltools", "pandas", "skl2onnx")}}
    libraries = ("scikit-learn", "skl2onnx", "onnxmltools", "xgboost", "xgboost-cpu", "lightgbm")
    rough_s_per_row = 0.001

    def recognises(self, source: ModelSource) -> bool:
        if not (source.folder and source.onnx_file) or source.own_class or source.config:
            return bool(source.table_file)
        import onnx

        graph = onnx.load(source.folder / source.onnx_file, load_external_data=False).graph
        return any(node.domain == "ai.onnx.ml" for node in graph.node)

    def recipe(self, model: ModelRef, source: ModelSource) -> ModelRecipe:
        file = source.table_file or source.onnx_file
        if not (file and source.folder) or source.own_class:
            raise InputError(
                f"The model {model.id} is no file of scikit-learn, XGBoost, LightGBM or ONNX. Name "
                "one, or the folder that MLflow saved."
            )
        is_trusted = bool(model.trust_remote_code)
        layout = _loaded(source.folder / file, is_trusted, source.commit).layout
        if model.classes and len(model.classes) != len(layout.classes):
            raise InputError(
                f"The model {model.id} has {len(layout.classes)} classes. List as many in "
                "model.classes."
            )
        return ModelRecipe(
            task=self.name,
            network="onnx",
            onnx_file=file,
            trust_remote_code=is_trusted,
            classes=model.classes or layout.classes,
            output=self.output,
            settings=layout.model_dump(),
        )

    def check_model(self, workload: Workload, source: ModelSource) -> None:
        _layout(self.recipe(workload.model, source), workload.dataset.inputs)

    def arranged(self, dataset: "Dataset", columns: Sequence[str]) -> "Dataset":
        """One object for each row, in which a blank cell is a missing value."""
        rows = (dict(zip(columns, row, strict=True)) for row in zip(*dataset.inputs, strict=True))
        return dataclasses.replace(
            dataset, texts=[json.dumps(row, ensure_ascii=False) for row in rows], more=[]
        )

    def default_metric(self, dataset: "Dataset") -> str:
        return "agreement"  # only the model knows whether its labels are classes

    def labels(self, dataset: "Dataset", recipe: ModelRecipe) -> list[Any]:
        """A class's number, or the value."""
        stated = dataset.labels or []
        if not recipe.settings:
            return stated
        if recipe.classes:
            return _class_numbers(stated, recipe.classes, str(dataset.path))
        column = Column(name="the label")
        values = [_in_row(dataset, row, column.value_of, label) for row, label in enumerate(stated)]
        if (
            row := next((at for at, each in enumerate(values) if math.isnan(each)), None)
        ) is not None:
            raise InputError(f"{dataset.place(row)}: the label is missing. Remove the row.")
        return values

    def eval_set(self, gate: QualityGate, dataset: "Dataset", recipe: ModelRecipe) -> EvalSet:
        if recipe.settings and dataset.texts:
            classes, layout = (
                len(recipe.classes),
                _layout(recipe, list(json.loads(dataset.texts[0]))),
            )
            if gate.metric in (_OF_VALUES if classes else _OF_CLASSES):
                kind, own = ("classifier", _OF_CLASSES) if classes else ("regressor", _OF_VALUES)
                raise UnscorableError(f"cannot score a {kind}. Use {' or '.join(own)}.")
            if gate.metric == "roc_auc" and classes != 2:
                raise UnscorableError(
                    f"is for two classes, and the model has {classes}. Use accuracy."
                )
            for row, text in enumerate(dataset.texts):
                _in_row(dataset, row, layout.values_of, text)
        return (
            super()
            .eval_set(gate, dataset, recipe)
            .model_copy(update={"settings": {"classes": recipe.classes}})
        )

    def gist(self, answer: Any) -> str:
        return (
            str(answer["label"])
            if "label" in answer
            else f"{answer['value']:.{_AGREEING_FIGURES}g}"
        )

    def score_answers(self, eval_set: EvalSet, answers: list[Any], labels: list[Any]) -> Scores:
        metric, pairs = eval_set.metric, list(zip(answers, labels, strict=True))
        try:
            if metric == "accuracy":
                right = [
                    str(a["label"]) == eval_set.settings["classes"][label] for a, label in pairs
                ]
                return Scores.of(metric, eval_set.rows, right)
            if metric == "roc_auc":
                parts = [(float(answer["scores"][1]), label) for answer, label in pairs]
                return Scores.of(
                    metric, eval_set.rows, [s if is_it else -s for s, is_it in parts], parts=parts
                )
            errors = [abs(answer["value"] - label) for answer, label in pairs]
        except (LookupError, TypeError, ValueError):
            raise self.misshapen() from None
        parts = [(each**2 if metric == "rmse" else each, 1) for each in errors]
        return Scores.of(metric, eval_set.rows, errors, parts=parts)

    def processor(self, prepared: Path) -> Processor:
        return RowProcessor(prepared)

    def exports(self, spec: "TrialSpec", data: "WorkloadData", source: ModelSource) -> Exports:
        recipe, rows = self.recipe(spec.workload.model, source), data.evaluation.texts
        layout = _layout(recipe, spec.workload.dataset.inputs)
        job = ConvertJob(
            source=source,
            recipe=recipe,
            layout=layout,
            examples=rows[:: len(rows) // _ROWS_COMPARED or 1],
        )
        prepared = Export(
            function=convert,
            job=lambda: job,
            rests_on=[source.commit, recipe, layout],
            libraries=["onnx", "onnxruntime", *self.libraries],
            doing="converting the model to ONNX",
        )
        return Exports(
            prepared=prepared,
            models=dict.fromkeys(MODEL_FILES, prepared),
            calibration=calibration_export(data.calibration.texts) if data.calibration else None,
            warnings=list(_warnings(layout, data.evaluation)),
        )

    def reference(self, prepared: Path, checkpoint: Path, note: Note) -> Model:
        model, layout = _model_in(prepared), Layout.read(prepared)
        return lambda eval_set: list(
            map(json.dumps, layout.answers(_predicted(model, layout, eval_set.texts)))
        )

    def _starter(self, model: ModelRef, source: ModelSource) -> tuple[StarterLines, list[str]]:
        try:
            columns, notes = Layout(**self.recipe(model, source).settings).columns, []
        except UnstatedError as error:
            again = "`chiptrial init --trust-remote-code` also writes rows that fit it."
            columns, notes = [Column(name="first"), Column(name="second")], [f"{error} {again}"]
        lines = dataclasses.replace(
            self.starter_lines(source),
            files={"data/rows.csv": _random_rows(columns)},
            dataset=[
                "path: data/rows.csv  # random values: put in real rows, which take other branches",
                f"input: {json.dumps([each.name for each in columns], ensure_ascii=False)}",
                "# label: target  # with labels, the metric can be accuracy, roc_auc, rmse or mae",
            ],
        )
        return lines, notes

    def starter_lines(self, source: ModelSource) -> StarterLines:
        return StarterLines(
            example="embedding",
            dataset=[],
            has_weights_to_quantise=False,
            timing=["latency_ms: {p95: 100}"],
        )


@functools.lru_cache(maxsize=1)
def _loaded(file: Path, is_trusted: bool, commit: str) -> TableModel:
    return load_model(file, is_trusted)


def _model_in(prepared: Path) -> TableModel:
    recipe = ModelRecipe.read(folder := prepared / MODEL_FILES["transformers"])
    return load_model(folder / str(recipe.onnx_file), recipe.trust_remote_code)


def _layout(recipe: ModelRecipe, stated: Sequence[str]) -> Layout:
    """The model's columns under the dataset's names. A model that has names goes by them."""
    own = Layout(**recipe.settings)
    names = list(stated)
    if own.is_named:
        by_key = {_key(name): name for name in stated} | {name: name for name in stated}
        names = [by_key.get(each.name) or by_key.get(_key(each.name), "") for each in own.columns]
        if lacking := [
            each.name for each, name in zip(own.columns, names, strict=True) if not name
        ]:
            raise InputError(f"The model takes {first_of(lacking, 10)}. Add that to dataset.input.")
    elif len(stated) != len(own.columns):
        raise InputError(
            f"The model takes {len(own.columns)} columns, and dataset.input lists {len(stated)}. "
            "List them all, in the order in which it was trained."
        )
    columns = [
        each.model_copy(update={"name": name})
        for each, name in zip(own.columns, names, strict=True)
    ]
    return own.model_copy(update={"columns": columns, "classes": recipe.classes})


def _key(name: str) -> str:
    """LightGBM and the converters write _ for a space or a sign."""
    return re.sub(r"\W", "_", name.strip().casefold())


def _class_numbers(labels: list[str], classes: list[str], where: str) -> list[int]:
    """A model whose classes are 1, 2 and 3 must not have a label 0 read as its first."""
    from chiptrial.inputs.datasets import class_key

    known = [class_key(each) for each in classes]
    keys = [class_key(each) for each in labels]
    if not all(each.lstrip("-").isdecimal() for each in known):
        return class_indices(labels, classes, where)
    if unknown := sorted(set(keys) - set(known)):
        raise InputError(
            f"{where}: the label {unknown[0]!r} is none of the model's classes, "
            f"{first_of(classes, 10)}. "
            "If those stand for names, list the names in model.classes."
        )
    return [known.index(each) for each in keys]


def _in_row(dataset: "Dataset", row: int, read: Any, cell: str) -> Any:
    try:
        return read(cell)
    except InputError as error:
        raise InputError(f"{dataset.place(row)}: {error}") from None


def _warnings(layout: Layout, dataset: "Dataset") -> list[str]:
    warnings, rows = [], [json.loads(text) for text in dataset.texts]
    if not layout.is_named:
        warnings.append(
            "The model does not name its columns, so dataset.input must list them in the order in "
            "which it was trained."
        )
    for column in (
        each for each in layout.columns if each.kind in ("text", "code") and each.categories
    ):
        if unknown := sorted({row[column.name] for row in rows} - {*column.categories, ""}):
            warnings.append(
                f"{dataset.path.name}: {column.name} has values that the model never saw: "
                f"{first_of(unknown, 5)}."
            )
    return warnings


def _predicted(model: TableModel, layout: Layout, rows: Sequence[str]) -> Any:
    try:
        outputs = model.predict([layout.values_of(row) for row in rows])
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"The model fails on the dataset's rows: {first_line(error)}") from None
    if not np.isfinite(outputs).all():
        raise InputError("The model gives NaN or infinity. Check the dataset's missing values.")
    return outputs


def convert(job: ConvertJob, out: Path) -> Signature:
    import onnx

    fetch(job.source, folder := out / MODEL_FILES["transformers"])
    job.recipe.write(folder)
    model = _model_in(out)
    expected = _predicted(model, job.layout, job.examples)
    try:
        onnx.save(without_zipmap(model.to_onnx()), out / _CONVERTED)
    except Exception as error:  # the converters name what they lack
        raise InputError(f"The model cannot be converted to ONNX. {first_line(error)}") from None
    graph = OnnxGraph(out / _CONVERTED)
    (out / _CONVERTED).unlink()
    # The converters rename an input whose name is no identifier.
    renamed = dict(zip(job.layout.tensors, graph.inputs, strict=True))
    columns = [
        each.model_copy(update={"tensor": renamed[each.tensor]}) for each in job.layout.columns
    ]
    layout = job.layout.model_copy(update={"columns": columns})
    signature = Signature(
        inputs=graph.inputs,
        fixed=layout.tensors,
        output=job.recipe.output,
        is_decoded=True,
        dimensions=expected.shape[1],
    )
    (out / LAYOUT_FILE).write_text(layout.model_dump_json())
    (out / SIGNATURE_FILE).write_text(signature.model_dump_json())
    graph.save(out / MODEL_FILES["onnx"], signature, job.recipe)
    _check_conversion(
        reference_network(out, signature.inputs)(RowProcessor(out)(job.examples)), expected
    )
    return signature


def _check_conversion(found: Any, expected: Any) -> None:
    """A row may take another branch in float32, which is for the gates to judge. Most may not."""
    near = 1e-3 * np.abs(expected).max()
    if found.shape != expected.shape or np.median(np.abs(found - expected).max(axis=1)) > near:
        raise InputError(
            "The model answers otherwise once it is converted to ONNX, so the converter lacks one "
            "of its settings, such as its objective. Export it yourself, and name that file."
        )


def _random_rows(columns: Sequence[Column]) -> bytes:
    chance, text = random.Random(0), io.StringIO()
    rows = (
        [
            chance.choice(c.categories)
            if c.categories
            else chance.randrange(3)
            if c.kind == "integer"
            else round(chance.gauss(0, 1) * 10 ** chance.randrange(3), 3)
            for c in columns
        ]
        for _ in range(_STARTER_ROWS)
    )
    csv.writer(text, lineterminator="\n").writerows([[each.name for each in columns], *rows])
    return text.getvalue().encode()


task = Tabular()
