"""ONNX Runtime on the CPU, behind our own server for generated text."""

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from numpy.typing import NDArray

from chiptrial.spec.builds import Build, Readback
from chiptrial.targets.base import ModelJob, Tensors
from chiptrial.targets.servers._own import KEPT_IN_FP32, GraphServer
from chiptrial.targets.tensor.onnxruntime import OnnxRuntimeSession
from chiptrial.targets.tensor.onnxruntime import target as plain_onnxruntime
from chiptrial.targets.tensor.onnxruntime.cpu_int8 import sums_saturate

if TYPE_CHECKING:
    from chiptrial.ml_tasks.text_generation.graph_network import Run


class _Session(OnnxRuntimeSession):
    def every_output(self, inputs: Tensors) -> list[NDArray[Any]]:
        return list(self._sessions[None].run(None, inputs))


class OnnxRuntimeGeneration(GraphServer):
    plain = plain_onnxruntime
    # On an accelerator, the KV cache would cross to the host and back for every token.
    precisions: ClassVar = {"cpu": ("fp32", "int8")}

    def compile_graph(self, job: ModelJob, out: Path) -> Build:
        if job.deployment.precision != "int8":
            return super().compile_graph(job, out)
        with tempfile.TemporaryDirectory() as scratch:
            _quantise(job.model, quantised := Path(scratch, job.model.name))
            as_it_is = job.deployment.model_copy(update={"precision": "fp32"})
            changes = {"model": quantised, "deployment": as_it_is}
            return super().compile_graph(job.model_copy(update=changes), out)

    def open(self, job: ModelJob, built: Path) -> tuple["Run", Readback]:
        session = _Session(job, built)
        return session.every_output, session.readback()


def _quantise(source: Path, path: Path) -> None:
    import onnx
    from onnxruntime.quantization import quantize_dynamic

    model = onnx.load(source)
    del model.graph.value_info[:]  # they go stale when the quantiser transposes a Gemm's weights
    quantize_dynamic(
        model,
        path,
        op_types_to_quantize=["MatMul"],
        nodes_to_exclude=[node.name for node in model.graph.node if _is_kept(node)],
        per_channel=True,
        reduce_range=sums_saturate(),
        use_external_data_format=True,
    )


def _is_kept(node: Any) -> bool:
    """The exporter notes the modules that each node came from."""
    notes = {each.key: each.value for each in node.metadata_props}
    return any(f"{name}'" in notes.get("pkg.torch.onnx.name_scopes", "") for name in KEPT_IN_FP32)


target = OnnxRuntimeGeneration()
