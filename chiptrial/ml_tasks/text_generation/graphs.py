"""The ONNX graphs of a generating model, one for each function of its network."""

from pathlib import Path
from typing import Any, Literal, Self

from chiptrial.errors import CandidateError
from chiptrial.ml_tasks.text_generation.architectures import Architecture
from chiptrial.models.export import Exported
from chiptrial.models.exported import MODEL_FILES
from chiptrial.spec.base import Spec

GraphName = Literal["step", "encode", "see"]
# One whose size varies: rows, new tokens, those before, both, and the encoder's or the images'.
Axis = Literal["batch", "new", "past", "all", "source", "features"]
Shapes = dict[str, list[int | Axis]]  # by input, in order

GRAPH_FILES: dict[GraphName, str] = {
    "step": MODEL_FILES["onnx"],
    "encode": "encoder.onnx",
    "see": "vision.onnx",
}
_LAYOUT_FILE = "graphs.json"
# All unlike and above 1, or the exporter would take them for equal or for fixed.
_TRACED: dict[Axis, int] = {"batch": 2, "new": 3, "past": 4, "all": 7, "source": 5, "features": 6}
_INTEGERS = ("ids", "mask", "positions", "source_mask", "feature_rows")


class Graphs(Spec):
    """What a server must know of them, so that it reads no checkpoint."""

    architecture: Architecture
    inputs: dict[GraphName, Shapes]
    end_tokens: list[int]
    image_token: int | None
    feature_width: int

    @classmethod
    def read(cls, folder: Path) -> Self:
        return cls.model_validate_json((folder / _LAYOUT_FILE).read_bytes())

    def write(self, folder: Path) -> None:
        (folder / _LAYOUT_FILE).write_text(self.model_dump_json())


class GraphsJob(Spec):
    checkpoint: Path
    architecture: Architecture


def export_graphs(job: GraphsJob, out: Path) -> Exported:
    import torch

    from chiptrial.ml_tasks.text_generation.networks import TorchNetwork, load_model

    architecture = job.architecture
    # Other kinds of attention choose their way by the shapes that they are traced with.
    model = load_model(job.checkpoint, architecture, attn_implementation="eager")
    # Tied to the embeddings, it would be exported as their transpose, which no quantiser takes.
    head = model.get_output_embeddings()
    head.weight = torch.nn.Parameter(head.weight.detach().clone())
    network = TorchNetwork(model, architecture)
    with torch.no_grad():
        inputs = _input_shapes(network)
        for name, shapes in inputs.items():
            _export(network, name, shapes, out / GRAPH_FILES[name])
    Graphs(
        architecture=architecture,
        inputs=inputs,
        end_tokens=network.end_tokens,
        image_token=network.image_token,
        feature_width=network.feature_width,
    ).write(out)
    return Exported()


def _input_shapes(network: Any) -> dict[GraphName, Shapes]:
    """Those of the keys and values are found by a run."""
    step: Shapes = {"ids": ["batch", "new"], "mask": ["batch", "all"]}
    step["positions"] = ["batch", "new"]
    found: dict[GraphName, Shapes] = {"step": step}
    past: list[Any] = []
    source: list[Any] = []
    if network.architecture == "encoder_decoder":
        found["encode"] = {"ids": ["batch", "source"], "mask": ["batch", "source"]}
        step["source_mask"] = ["batch", "source"]
        source = network.encode(**_examples(found["encode"]))
    if network.architecture == "vision":
        vision = network.model.config.vision_config
        found["see"] = {"tiles": [1, vision.num_channels, vision.image_size, vision.image_size]}
        step |= {"features": ["features", network.feature_width], "feature_rows": ["batch", "new"]}
    network.step(_examples(step | {"mask": ["batch", "new"]}), past, source)
    cached: dict[Axis, list[Any]] = {"past": past, "source": source}
    for axis, tensors in cached.items():
        for at, each in enumerate(tensors):
            step[f"{axis}.{at}"] = ["batch", each.shape[1], axis, each.shape[3]]
    return found


def _examples(shapes: Shapes) -> dict[str, Any]:
    import torch

    return {
        name: torch.ones(
            [size if isinstance(size, int) else _TRACED[size] for size in shape],
            dtype=torch.long if name in _INTEGERS else torch.float32,
        )
        for name, shape in shapes.items()
    }


def _export(network: Any, name: GraphName, shapes: Shapes, path: Path) -> None:
    import torch

    class Graph(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.model = network.model

        def forward(self, tensors: list[Any]) -> list[Any]:
            given = dict(zip(shapes, tensors, strict=True))
            if name != "step":
                return list(network.encode(**given)) if name == "encode" else [network.see(**given)]
            past, source = (
                [given.pop(key) for key in shapes if key.startswith(kind)]
                for kind in ("past.", "source.")
            )
            return [network.step(given, past, source), *past]

    varying = [
        {axis: torch.export.Dim.DYNAMIC for axis, size in enumerate(shape) if size in _TRACED}
        for shape in shapes.values()
    ]
    example = list(_examples(shapes).values())
    try:
        traced = torch.export.export(Graph().eval(), (example,), dynamic_shapes=(varying,))
        program = torch.onnx.export(traced, input_names=list(shapes), verbose=False)
    except Exception as error:  # the exporter has many kinds, and the innermost names the operator
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        said = str(cause).strip().partition("\n")[0][:300]
        raise CandidateError(
            f"The model cannot be exported to ONNX: {said.rstrip('.')}. Use target: torch."
        ) from error
    program.save(path, external_data=True)
