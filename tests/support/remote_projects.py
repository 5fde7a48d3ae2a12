"""A project whose model takes no time to build, for trials on other hosts."""

import numpy as np

from support.projects import edit, write_project
from support.word_model import CLASSES, word_model

ON_ANY = {"target": "onnxruntime", "offers": ["rented"]}


def word_project(folder, candidates, **keys):
    model = {"id": "model/model.onnx", "classes": CLASSES}
    write_project(folder, candidates=candidates, model=model, **keys)
    write_model(folder / "model")
    return folder


def write_model(folder):
    """The word model, which needs no export, and a weighted product that shows its precision."""
    import onnx

    folder.mkdir()
    model = onnx.load(path := word_model(folder) / "model.onnx")
    model.graph.node[-1].output[0] = "scored"
    model.graph.node.append(onnx.helper.make_node("MatMul", ["scored", "mix"], ["logits"]))
    mix = np.array([[1, 0.1], [0.2, 1]], np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(mix, "mix"))
    onnx.save(model, path)


def change(project, **keys):
    edit(project / "workload.yaml", lambda workload: workload.update(keys))


def has_load_runs(record, candidate):
    prefix = f"evidence/candidates/{candidate}/capacity"
    return any(name.startswith(prefix) for name in record["files"])


def redone(record, candidate):
    return {s["name"] for s in record["stages"] if s["candidate"] == candidate and not s["reused"]}
