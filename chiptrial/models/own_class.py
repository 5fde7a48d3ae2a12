"""The user's Python class: its pre-processing, its network and its metric."""

import contextlib
import importlib.util
import json
import math
import sys
import traceback
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from chiptrial.errors import InputError, did_you_mean
from chiptrial.models.exported import (
    EXAMPLES_FILE,
    MODEL_FILES,
    TOKEN_INPUTS,
    Encoded,
    ModelRecipe,
    Processor,
    RowTensor,
    Signature,
)
from chiptrial.models.images import decode_row

Arrays = dict[str, NDArray[Any]]

_MODULE = "chiptrial_own_model"
_DTYPES = ("float32", "int64", "int32", "uint8", "bool")


class OwnModel:
    """An instance of the class, whose faults become errors that name its file and line."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._recipe = folder.resolve(), ModelRecipe.read(folder)
        self.name = str(self._recipe.own_class)
        file, _, class_name = self.name.partition(":")
        with self._blamed("importing it"):
            module = import_file(self._folder / file, _MODULE)
        classes = [name for name, value in vars(module).items() if isinstance(value, type)]
        if class_name not in classes:
            hint = did_you_mean(class_name, classes) if classes else "It defines none."
            raise InputError(f"{file} has no class {class_name}. {hint}")
        with self._blamed(f"{class_name}(folder)"):
            self.instance = getattr(module, class_name)(self._folder)

    def has(self, method: str) -> bool:
        return callable(getattr(self.instance, method, None))

    def preprocess(self, rows: Sequence[str]) -> Arrays:
        items = [decode_row(row) for row in rows] if self._recipe.takes_images else list(rows)
        result = self._call("preprocess", items)
        if not isinstance(result, Mapping) or not result:
            raise InputError(f"{self.name}: preprocess() must return a dict of arrays, by name.")
        with self._blamed("reading what preprocess() returned"):
            arrays = {str(name): _array(value) for name, value in result.items()}
        for name, array in arrays.items():
            if array.shape[:1] != (len(rows),) or array.dtype.name not in _DTYPES:
                raise InputError(
                    f"{self.name}: for {len(rows)} rows, preprocess() gave {name} as "
                    f"{array.dtype.name} {list(array.shape)}. Put the rows first, and use one of "
                    f"{', '.join(_DTYPES)}."
                )
        return arrays

    def load(self) -> Any:
        import torch

        network = self._call("load")
        if not isinstance(network, torch.nn.Module):
            raise InputError(f"{self.name}: load() must return a torch.nn.Module.")
        return network

    def score(self, output: NDArray[Any], label: str | None) -> float:
        value = self._call("score", output, label)
        with contextlib.suppress(TypeError, ValueError):
            if math.isfinite(value):
                return float(value)
        raise InputError(f"{self.name}: score() gave {value!r:.40}. Return one finite number.")

    def _call(self, method: str, *arguments: Any) -> Any:
        if not self.has(method):
            raise InputError(f"{self.name} has no method {method}(). Add one.")
        with self._blamed(f"{method}()"):
            return getattr(self.instance, method)(*arguments)

    @contextlib.contextmanager
    def _blamed(self, doing: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise fault_in(self._folder, self.name, doing, error) from error


def fault_in(folder: Path, name: str, doing: str, error: Exception) -> InputError:
    """At the innermost line of the model's own files."""
    frames = [
        (Path(frame.filename), frame.lineno) for frame in traceback.extract_tb(error.__traceback__)
    ]
    own = [f"{f.relative_to(folder)}:{line}" for f, line in frames if f.is_relative_to(folder)]
    return InputError(f"{[name, *own][-1]}: {doing} raised {type(error).__name__}: {error}")


def import_file(file: Path, name: str) -> Any:
    sys.dont_write_bytecode = True  # the folder is a finished entry of the cache
    if str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))  # last, so that its files hide no library
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _array(value: Any) -> NDArray[Any]:
    array = np.asarray(value, order="C")
    return array.astype(np.float32) if array.dtype == np.float64 else array


def signature_of(model: OwnModel, examples: Sequence[str]) -> Signature:
    """Tokens if the class says how long they may grow, else the shapes that the examples get."""
    arrays = model.preprocess(examples)
    length = getattr(model.instance, "max_length", None)
    is_tokens = "input_ids" in arrays and arrays.keys() <= set(TOKEN_INPUTS)
    if is_tokens and length and all(each.dtype == np.int64 for each in arrays.values()):
        return Signature(
            inputs=list(arrays),
            max_length=length,
            pad_token_id=getattr(model.instance, "pad_token_id", 0),
            padding_side=getattr(model.instance, "padding_side", "right"),
        )
    fixed = {k: RowTensor(dtype=v.dtype.name, shape=list(v.shape[1:])) for k, v in arrays.items()}
    signature = Signature(inputs=list(arrays), fixed=fixed)
    for row in examples:
        _checked(model, model.preprocess([row]), signature)
    return signature


def _checked(model: OwnModel, arrays: Arrays, signature: Signature) -> Arrays:
    """In the signature's order, which the exported graphs take them in."""
    if arrays.keys() != set(signature.inputs):
        raise InputError(f"{model.name}: preprocess() must give the same names for every batch.")
    for name, array in arrays.items():
        length = min(array.shape[-1], signature.max_length)
        shape, dtype = signature.shape_of(name, len(array), length), signature.dtype_of(name)
        if (array.shape, array.dtype.name) != (shape, dtype):
            raise InputError(
                f"{model.name}: preprocess() gave {name} as {array.dtype.name} "
                f"{list(array.shape)}, not {dtype} {list(shape)}. Give every row one shape, or "
                "for int64 input_ids set the attribute max_length, and cut them to it."
            )
    return {name: arrays[name] for name in signature.inputs}


class OwnProcessor(Processor):
    def __init__(self, prepared: Path) -> None:
        self.signature = Signature.read(prepared)
        self.output = self.signature.output
        self.example_rows: list[str] = json.loads((prepared / EXAMPLES_FILE).read_bytes())
        self.warmup_row = self.example_rows[0]
        self._model = OwnModel(prepared / MODEL_FILES["transformers"])
        # The class need not be thread-safe. It pads tokens itself, so it needs their whole batch.
        self.most_encoders = 1 if self.signature.fixed else 0

    def encode(self, rows: Sequence[str]) -> list[Encoded]:
        arrays = [each.copy() for each in self(rows).values()]  # it may reuse its own
        return list(zip(*arrays, strict=True))

    def collate(self, rows: Sequence[Encoded]) -> Arrays:
        return self.signature.stacked(rows)

    def __call__(self, rows: Sequence[str]) -> Arrays:
        return _checked(self._model, self._model.preprocess(rows), self.signature)
