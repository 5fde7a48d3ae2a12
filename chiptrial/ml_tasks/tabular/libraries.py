"""A model of scikit-learn, XGBoost or LightGBM, or their ONNX file: loaded, run and converted."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from chiptrial.errors import InputError
from chiptrial.ml_tasks.tabular.columns import ALL_COLUMNS, Column, Layout
from chiptrial.ml_tasks.tensor import UnstatedError
from chiptrial.models.source import PICKLE_SUFFIXES

Rows = Sequence[Sequence[Any]]  # as `Layout.values_of` gives them

_OPSETS = {"": 15, "ai.onnx.ml": 3}  # the newest that all three converters write
_NO_ZIPMAP = {"zipmap": False}


class TableModel(ABC):
    layout: Layout

    @abstractmethod
    def predict(self, rows: Rows) -> NDArray[Any]:
        """By its own library: [rows, a score for each class], or [rows, 1]."""

    @abstractmethod
    def to_onnx(self) -> Any: ...


def load_model(file: Path, is_trusted: bool) -> TableModel:
    """Raises InputError."""
    try:
        return _Graph(file) if file.suffix == ".onnx" else _wrapped(_loaded(file, is_trusted))
    except InputError:
        raise
    except ImportError as error:
        raise InputError(f"The model {file.name} needs {error.name}. Install it.") from None
    except Exception as error:  # a pickle can raise any
        raise InputError(
            f"The model {file.name} cannot be loaded ({first_line(error)}). Install the versions "
            "that it was saved with, or save it again."
        ) from None


def first_line(error: Exception) -> str:
    return f"{type(error).__name__}: {error}".strip().splitlines()[0][:300]


def _loaded(file: Path, is_trusted: bool) -> Any:
    trust = "If you trust whoever made it, set model.trust_remote_code: true."
    if file.suffix.lower() in PICKLE_SUFFIXES:
        if not is_trusted:
            raise UnstatedError(
                f"The model {file.name} is a pickle, and loading one can run any code. {trust}"
            )
        import joblib

        return joblib.load(file)
    if file.suffix.lower() == ".skops":
        import skops.io

        unknown = skops.io.get_untrusted_types(file=file)
        if unknown and not is_trusted:
            raise UnstatedError(
                f"The model {file.name} holds {', '.join(unknown)}, which skops does not vouch "
                f"for. {trust}"
            )
        return skops.io.load(file, trusted=unknown)
    if (content := file.read_bytes()).startswith(b"tree"):
        import lightgbm

        return lightgbm.Booster(model_str=content.decode().replace("\r\n", "\n"))
    import xgboost

    return xgboost.Booster(model_file=bytearray(content))


def _wrapped(model: Any) -> TableModel:
    model = getattr(model, "best_estimator_", model)  # of a search
    library = type(model).__module__.partition(".")[0]
    if not hasattr(model, "predict"):
        raise InputError(
            f"The model is a {type(model).__name__}, which has no predict(). Save the estimator "
            "itself."
        )
    return {"xgboost": _XGBoost, "lightgbm": _LightGbm}.get(library, _Estimator)(model)


def _columns(names: Sequence[Any] | None, count: int) -> list[Column]:
    return [
        Column(name=str(name))
        for name in ([f"x{n}" for n in range(count)] if names is None else names)
    ]


def _coded(column: Column, categories: Sequence[Any]) -> Column:
    return column.model_copy(update={"kind": "code", "categories": list(map(str, categories))})


def _by_class(scores: NDArray[Any], classes: Sequence[str]) -> NDArray[Any]:
    scores = np.reshape(scores, (len(scores), -1))
    if not classes and scores.shape[1] > 1:
        raise InputError("The model predicts several targets, and a gate scores one.")
    return np.hstack([1 - scores, scores]) if classes and scores.shape[1] == 1 else scores


class _XGBoost(TableModel):
    def __init__(self, model: Any) -> None:
        booster = model.get_booster() if hasattr(model, "get_booster") else model
        if not np.isnan(getattr(model, "missing", np.nan)):
            raise InputError(
                "The model takes a number for a missing value. Train it with NaN for those."
            )
        is_estimator = booster is not model or booster.attr("scikit_learn")
        if is_estimator and (best := booster.attr("best_iteration")):  # its predict() stops there
            booster = booster[: int(best) + 1]
        self._booster, learner = booster, json.loads(booster.save_config())["learner"]
        self._objective, count = (
            learner["objective"]["name"],
            int(learner["learner_model_param"]["num_class"]),
        )
        columns = _columns(booster.feature_names, booster.num_features())
        if "c" in (booster.feature_types or []):
            kept = dict(booster.get_categories(export_to_arrow=True).to_arrow())
            columns = [
                c if kept.get(c.name) is None else _coded(c, kept[c.name].to_pylist())
                for c in columns
            ]
        classes = range(count or 2 * (self._objective == "binary:logistic"))
        self.layout = Layout(
            columns=columns, classes=[*map(str, classes)], is_named=bool(booster.feature_names)
        )

    def predict(self, rows: Rows) -> NDArray[Any]:
        import xgboost
        from scipy.special import softmax

        booster, is_margin = self._booster, self._objective == "multi:softmax"
        matrix = xgboost.DMatrix(
            np.array(rows, float),
            feature_names=booster.feature_names,
            feature_types=booster.feature_types,
            enable_categorical=True,
        )
        scores = booster.predict(matrix, output_margin=is_margin)
        return _by_class(softmax(scores, axis=1) if is_margin else scores, self.layout.classes)

    def to_onnx(self) -> Any:
        from onnxmltools import convert_xgboost

        booster = self._booster.copy()
        booster.feature_names = None  # the converter knows them by number
        return convert_xgboost(
            booster, initial_types=_one_matrix(self.layout), target_opset=_OPSETS[""]
        )


class _LightGbm(TableModel):
    def __init__(self, model: Any) -> None:
        self._booster = booster = getattr(model, "booster_", model)
        about = booster.dump_model(num_iteration=1)
        columns, known = _columns(about["feature_names"], 0), booster.pandas_categorical or []
        stated = re.search(r"\[categorical_feature: ([\d,]*)\]", booster.model_to_string())
        places = sorted(map(int, filter(None, stated[1].split(",")))) if stated and known else []
        if len(places) != len(known):
            raise InputError(
                "The model does not say which of its columns pandas' categories belong to. Train "
                "it with categorical_feature='auto' and unordered categories."
            )
        for at, categories in zip(places, known, strict=True):
            columns[at] = _coded(columns[at], categories)
        count = {"binary": 2, "multiclass": about["num_class"], "multiclassova": about["num_class"]}
        classes = getattr(
            model, "classes_", range(count.get(about.get("objective", "none").split()[0], 0))
        )
        self.layout = Layout(
            columns=columns, classes=[*map(str, classes)], is_named=columns[0].name != "Column_0"
        )

    def predict(self, rows: Rows) -> NDArray[Any]:
        return _by_class(self._booster.predict(np.array(rows, float)), self.layout.classes)

    def to_onnx(self) -> Any:
        from onnxmltools import convert_lightgbm

        return convert_lightgbm(
            self._booster,
            initial_types=_one_matrix(self.layout),
            target_opset=_OPSETS[""],
            **_NO_ZIPMAP,
        )


def _one_matrix(layout: Layout) -> list[tuple[str, Any]]:
    from onnxmltools.convert.common.data_types import FloatTensorType

    return [(ALL_COLUMNS, FloatTensorType([None, len(layout.columns)]))]


class _Estimator(TableModel):
    """Of scikit-learn, or a pipeline of it that ends in any of the three."""

    def __init__(self, model: Any) -> None:
        self._model, names = model, getattr(model, "feature_names_in_", None)
        columns = _columns(names, model.n_features_in_)
        categories = dict(_categories(model, [each.name for each in columns]))
        if categories or _takes_columns(model):
            columns = [_apart(each, categories.get(each.name)) for each in columns]
        classes = [*map(str, getattr(model, "classes_", []))]
        self.layout = Layout(columns=columns, classes=classes, is_named=names is not None)

    def predict(self, rows: Rows) -> NDArray[Any]:
        import pandas

        frame = pandas.DataFrame(rows, columns=[each.name for each in self.layout.columns])
        table = frame.replace("nan", np.nan)
        table = table if self.layout.is_named else table.to_numpy()
        if not self.layout.classes:
            return _by_class(self._model.predict(table), [])
        if hasattr(self._model, "predict_proba"):
            return np.asarray(self._model.predict_proba(table))
        margins = self._model.decision_function(table)
        return np.asarray(margins if margins.ndim == 2 else np.column_stack([-margins, margins]))

    def to_onnx(self) -> Any:
        from skl2onnx import convert_sklearn
        from skl2onnx.common import data_types

        last = _steps(self._model)[-1]
        _register_booster(last)
        types = {
            "float32": data_types.FloatTensorType,
            "int64": data_types.Int64TensorType,
            "object": data_types.StringTensorType,
        }
        inputs = [
            (name, types[t.dtype]([None, *t.shape])) for name, t in self.layout.tensors.items()
        ]
        return convert_sklearn(self._model, initial_types=inputs, target_opset=_OPSETS)


def _steps(model: Any) -> list[Any]:
    return (
        [step for _, each in model.steps for step in _steps(each)]
        if hasattr(model, "steps")
        else [model]
    )


def _takes_columns(model: Any) -> bool:
    return any(hasattr(step, "transformers_") for step in _steps(model))


def _categories(model: Any, names: list[str]) -> Iterator[tuple[str, NDArray[Any]]]:
    """Those that its encoders know, by the column that they come from."""
    for step in _steps(model):
        if len(getattr(step, "categories_", [])) == len(names):
            yield from zip(names, step.categories_, strict=True)
            return
        if hasattr(step, "transformers_"):
            for name, transformer, _ in step.transformers_:
                chosen = [names[at] for at in step._transformer_to_input_indices[name]]
                yield from _categories(transformer, chosen) if chosen else ()
            return


def _apart(column: Column, categories: NDArray[Any] | None) -> Column:
    """With an input of its own, which the converter finds by the column's name."""
    known = [] if categories is None else categories.tolist()
    is_text = any(isinstance(each, str) for each in known)
    names = [str(each) for each in known if each == each and each is not None]  # not NaN
    kind = "text" if is_text else "integer" if known else "number"
    return Column(name=column.name, kind=kind, categories=names, tensor=column.name)


def _register_booster(estimator: Any) -> None:
    from skl2onnx import update_registered_converter
    from skl2onnx.common import shape_calculator as shapes

    kind = type(estimator)
    if kind.__module__.startswith("xgboost"):
        from onnxmltools.convert.xgboost.operator_converters.XGBoost import (
            convert_xgboost as convert,
        )
    elif kind.__module__.startswith("lightgbm"):
        from onnxmltools.convert.lightgbm.operator_converters.LightGbm import (
            convert_lightgbm as convert,
        )
    else:
        return
    if hasattr(estimator, "classes_"):
        options = {"nocl": [True, False], "zipmap": [True, False, "columns"]}
        update_registered_converter(
            kind,
            kind.__name__,
            shapes.calculate_linear_classifier_output_shapes,
            convert,
            options=options,
        )
    else:
        update_registered_converter(
            kind,
            kind.__name__,
            shapes.calculate_linear_regressor_output_shapes,
            convert,
            options={"split": None},
        )


class _Graph(TableModel):
    def __init__(self, file: Path) -> None:
        import onnx

        self._model = without_zipmap(onnx.load(file))
        graph, stored = self._model.graph, {each.name for each in self._model.graph.initializer}
        kinds: dict[int, Any] = {onnx.TensorProto.STRING: "text", onnx.TensorProto.INT64: "integer"}
        self._types = {
            each.name: each.type.tensor_type for each in graph.input if each.name not in stored
        }
        columns = [
            Column(
                name=name if len(self._types) > 1 else f"x{at}",
                kind=kinds.get(each.elem_type, "number"),
                tensor=name,
            )
            for name, each in self._types.items()
            for at in range(each.shape.dim[1].dim_value)
        ]
        if not columns or len({each.name for each in columns}) < len(columns):
            raise InputError(
                f"{file.name} takes neither one matrix of a stated width nor an input for each "
                "column."
            )
        nodes = onnx.load(file, load_external_data=False).graph.node
        stated = (a for node in nodes for a in node.attribute if a.name.startswith("classlabels_"))
        classes = next(([*a.ints, *map(bytes.decode, a.strings)] for a in stated), [])
        self.layout = Layout(
            columns=columns, classes=[*map(str, classes)], is_named=len(self._types) > 1
        )

    def predict(self, rows: Rows) -> NDArray[Any]:
        import onnx
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        session = onnxruntime.InferenceSession(
            self._model.SerializeToString(), options, ["CPUExecutionProvider"]
        )
        cells, homes = np.array(rows, np.object_), np.array([c.tensor for c in self.layout.columns])
        dtypes = {
            n: onnx.helper.tensor_dtype_to_np_dtype(t.elem_type) for n, t in self._types.items()
        }
        outputs = session.run(
            None, {n: cells[:, homes == n].astype(dtypes[n], order="C") for n in dtypes}
        )
        return _by_class(
            next(each for each in outputs if each.dtype.kind == "f"), self.layout.classes
        )

    def to_onnx(self) -> Any:
        return self._model


def without_zipmap(model: Any) -> Any:
    """The converters end a classifier in a list of dictionaries, where we want its tensor."""
    import onnx

    for node in [each for each in model.graph.node if each.op_type == "ZipMap"]:
        output = next(each for each in model.graph.output if each.name == node.output[0])
        output.CopyFrom(
            onnx.helper.make_tensor_value_info(output.name, onnx.TensorProto.FLOAT, [None, None])
        )
        node.CopyFrom(onnx.helper.make_node("Identity", node.input, node.output, node.name))
    return model
