"""OpenVINO on the CPU, behind our own server for generated text."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from numpy.typing import NDArray

from chiptrial.spec.builds import Readback
from chiptrial.targets.base import ModelJob, Tensors
from chiptrial.targets.servers._own import GraphServer
from chiptrial.targets.tensor.openvino import OpenVinoRuntime
from chiptrial.targets.tensor.openvino import target as plain_openvino

if TYPE_CHECKING:
    from chiptrial.ml_tasks.text_generation.graph_network import Run


class _Request(OpenVinoRuntime):
    def every_output(self, inputs: Tensors) -> list[NDArray[Any]]:
        return list(self._requests[None].infer(dict(inputs), share_inputs=True).to_tuple())


class OpenVinoGeneration(GraphServer):
    plain = plain_openvino
    # On an accelerator, the KV cache would cross to the host and back for every token.
    precisions: ClassVar = {"cpu": ("fp32", "bf16")}

    def open(self, job: ModelJob, built: Path) -> tuple["Run", Readback]:
        request = _Request(job, built)
        return request.every_output, request.readback()


target = OpenVinoGeneration()
