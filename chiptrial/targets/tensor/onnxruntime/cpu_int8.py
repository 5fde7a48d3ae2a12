"""int8 for ONNX Runtime's CPU kernels: dynamic for matrix products, static for convolutions."""

from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from chiptrial.ml_tasks.tensor import processor_for
from chiptrial.spec.base import Setting
from chiptrial.targets.base import ModelJob
from chiptrial.targets.onnx_quantize import calibration_rows, is_convolutional

Settings = dict[str, Setting | list[Setting]]


def save_cpu_int8(job: ModelJob, path: Path, *, per_channel: bool) -> Settings:
    import onnx

    model = onnx.load(job.model)
    # The exporter's shape notes go stale when the quantiser transposes a Gemm's weights.
    del model.graph.value_info[:]
    save = _save_static if is_convolutional(model) else _save_dynamic
    chosen = {"per_channel": per_channel, "reduce_range": sums_saturate()}
    return save(job, model, path, chosen | {"use_external_data_format": True}) | chosen


def sums_saturate() -> bool:
    """x86 without VNNI adds pairs of int8 products in 16 bits, so weights must keep to 7.

    Left at 8, DistilBERT answers at random there. The runtime is asked, not the processor's flags.
    """
    import onnxruntime
    from onnx import TensorProto, helper, numpy_helper

    size = 64
    weights = numpy_helper.from_array(np.full((size, size), 127, np.int8), "weights")
    graph = helper.make_graph(
        [helper.make_node("MatMulInteger", ["rows", "weights"], ["sums"])],
        "saturation",
        [helper.make_tensor_value_info("rows", TensorProto.UINT8, [size, size])],
        [helper.make_tensor_value_info("sums", TensorProto.INT32, [size, size])],
        [weights],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), providers=["CPUExecutionProvider"]
    )
    (sums,) = session.run(None, {"rows": np.full((size, size), 255, np.uint8)})
    return bool((sums != size * 255 * 127).any())


def _save_dynamic(job: ModelJob, model: Any, path: Path, options: dict[str, bool]) -> Settings:
    from onnxruntime.quantization import quantize_dynamic

    inside_loops = {"EnableSubgraph": True}
    quantize_dynamic(model, path, ["MatMul"], extra_options=inside_loops, **options)
    return {"quantization": "dynamic, MatMul only"}


def _save_static(job: ModelJob, model: Any, path: Path, options: dict[str, bool]) -> Settings:
    """A convolution has a fast kernel only when its result is quantised as well."""
    from onnxruntime.quantization import QuantFormat, QuantType, quantize_static

    process, rows = processor_for(job.prepared), calibration_rows(job)
    batches = (process([row]) for row in rows)
    quantize_static(
        model,
        path,
        SimpleNamespace(get_next=lambda: next(batches, None)),
        quant_format=QuantFormat.QDQ,
        activation_type=QuantType.QUInt8,
        weight_type=QuantType.QInt8,
        **options,
    )
    return {
        "quantization": "static, every operator that has a kernel",
        "calibration": "smallest and largest value",
        "calibration_rows": len(rows),
    }
