"""The unoptimised model: fp32 on the CPU, from the user's own files, so a faulty export shows."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from chiptrial.errors import InputError
from chiptrial.models.exported import MODEL_FILES, ModelRecipe, Processor, Run
from chiptrial.models.own_class import fault_in

ROUNDING = 2e-3  # of the largest output: a batch may differ by this much from its rows alone


def each_alone(network: Run, process: Processor, rows: Sequence[str]) -> NDArray[np.float32]:
    """No batch and no padding: a mistake there would be the candidates' too, and so go unseen."""
    return np.array([network(process([row])).ravel() for row in rows], np.float32)


def batch_error(
    network: Run, process: Processor, rows: Sequence[str], alone: NDArray[np.float32]
) -> float:
    """How far one batch of these rows is from their outputs alone, as a share of the largest."""
    gaps = np.abs(network(process(rows)).reshape(alone.shape) - alone)
    return float(np.nan_to_num(gaps.max() / (np.abs(alone).max() or 1), nan=np.inf))


def reference_network(prepared: Path, inputs: list[str]) -> Run:
    folder = (prepared / MODEL_FILES["transformers"]).resolve()
    recipe = ModelRecipe.read(folder)
    if recipe.network == "onnx":
        return _unoptimised_session(prepared / MODEL_FILES["onnx"], str(recipe.onnx_file))

    import torch

    from chiptrial.models.pytorch import load_module, set_pad_id

    module = load_module(folder, inputs)

    def run(tensors: Mapping[str, NDArray[Any]]) -> NDArray[Any]:
        if recipe.pad_token_id is not None:  # a row alone meets the model as it was saved
            is_alone = len(tensors[inputs[0]]) == 1
            set_pad_id(module.model, None if is_alone else recipe.pad_token_id)
        try:
            with torch.inference_mode():
                result = module(*(torch.from_numpy(tensors[name]) for name in inputs))
        except Exception as error:
            if recipe.own_class is None:
                raise
            raise fault_in(folder, recipe.own_class, "the network", error) from error
        if not isinstance(result, torch.Tensor):
            raise InputError(f"The network returns a {type(result).__name__}. Return one tensor.")
        return np.asarray(result)

    return run


def _unoptimised_session(path: Path, name: str) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    except Exception as error:
        raise InputError(f"ONNX Runtime cannot load {name}: {error}") from None

    def run(tensors: Mapping[str, NDArray[Any]]) -> NDArray[Any]:
        try:
            return np.asarray(session.run(None, dict(tensors))[0])
        except Exception as error:
            raise InputError(f"{name} fails on the pre-processed rows: {error}") from None

    return run
