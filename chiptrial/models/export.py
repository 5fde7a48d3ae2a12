"""Export: from a prepared model to torch.export and ONNX, with dynamic batch and length."""

from pathlib import Path
from typing import Any

from chiptrial.models.exported import MODEL_FILES, Processor, Signature
from chiptrial.spec.base import Spec


class ExportJob(Spec):
    prepared: Path
    program: Path | None = None  # the torch.export file, for formats that derive from it


class Exported(Spec):
    """The result of a step that leaves only files."""


def save_program(prepared: Path, process: Processor, out: Path) -> Exported:
    import torch

    from chiptrial.models.pytorch import exported_program, load_module

    module = load_module(prepared / MODEL_FILES["transformers"], process.signature.inputs)
    example = {k: torch.from_numpy(v) for k, v in process(process.example_rows).items()}
    program = exported_program(module, process.signature, example)
    torch.export.save(program, out / MODEL_FILES["pt2"])
    return Exported()


def export_onnx(job: ExportJob, out: Path) -> Exported:
    import torch

    signature = Signature.read(job.prepared)
    program = torch.onnx.export(
        torch.export.load(job.program),
        input_names=signature.inputs,
        output_names=[signature.output],
        verbose=False,
    )
    for name, tensor in zip(signature.inputs, program.model.graph.inputs, strict=True):
        varying = signature.fixed[name].varying_axes[::-1] if signature.fixed else [1]
        names = ("width", "height") if signature.fixed else ("length",)
        axes = {0: "batch", **dict(zip(varying, names, strict=False))}
        # Inputs share sizes only if the graph relates them.
        sizes = {tensor.shape[axis]: each for axis, each in axes.items()}
        program.rename_axes({size: each for size, each in sizes.items() if size != each})
    _free_the_name(program.model.graph, signature.output)
    program.save(out / MODEL_FILES["onnx"], external_data=True)
    return Exported()


def _free_the_name(graph: Any, output: str) -> None:
    """The exporter names values after operators, and one of those is `embedding`."""
    for node in graph:
        for value in node.outputs:
            if value.name == output and not value.is_graph_output():
                value.name = f"{output}_inner"
    graph.outputs[0].name = output
