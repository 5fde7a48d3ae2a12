"""Object detection, by DETR and its kin: boxes with a class and a score, in any size of image."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from chiptrial.errors import InputError
from chiptrial.ml_tasks.base import EvalSet, StarterLines
from chiptrial.ml_tasks.classification import class_indices
from chiptrial.ml_tasks.decoded import DecodedTask
from chiptrial.ml_tasks.object_detection import coco
from chiptrial.ml_tasks.object_detection.boxes import BoxProcessor, box_signature
from chiptrial.ml_tasks.tensor import PrepareJob, UnscorableError
from chiptrial.models.exported import ModelRecipe, Processor, Signature
from chiptrial.models.onnx_file import OnnxGraph
from chiptrial.models.source import ModelSource
from chiptrial.spec.evidence.scores import Scores
from chiptrial.spec.workload.gates import QualityGate
from chiptrial.spec.workload.schema import ModelRef, Workload
from chiptrial.stats.corpus import each_alone

if TYPE_CHECKING:
    from chiptrial.inputs.datasets import Dataset

_SURE = 0.5  # the score from which Transformers' pipeline shows a box
_STARTER_CLASSES = {"clock", "stop sign"}


class ObjectDetection(DecodedTask):
    name = "object-detection"
    heads = ("ForObjectDetection",)
    metrics = ("map", "agreement", "custom")
    auto_class = "AutoModelForObjectDetection"
    output = "detections"
    takes_images = takes_lists = True
    extra, packages = "detection", {"pycocotools": "pycocotools", "transformers": "transformers"}
    libraries = ("pillow",)
    rough_s_per_row = 2

    def recipe(self, model: ModelRef, source: ModelSource) -> ModelRecipe:
        recipe, names = super().recipe(model, source), source.config.get("id2label") or {}
        if recipe.network != "transformers":
            raise InputError(
                f"The model {model.id} is an ONNX file. Give a detector as a checkpoint."
            )
        own = [str(names[key]) for key in sorted(names, key=int)] or ["LABEL_0", "LABEL_1"]
        if model.classes and len(model.classes) != len(own):
            raise InputError(
                f"The model {model.id} has {len(own):,} classes. List as many in model.classes."
            )
        return recipe.model_copy(
            update={"classes": model.classes or own, "builder": f"{__name__}.network:load"}
        )

    def read_own_format(
        self, path: Path, with_labels: bool, encoding: str | None
    ) -> "Dataset | None":
        return coco.read_coco(path, with_labels) if path.suffix.lower() == ".json" else None

    def arranged(self, dataset: "Dataset", columns: Sequence[str]) -> "Dataset":
        return coco.with_checked_boxes(dataset) if dataset.labels else dataset

    def labels(self, dataset: "Dataset", recipe: ModelRecipe) -> list[Any]:
        """With the model's own name for each class."""
        images = [json.loads(each) for each in dataset.labels or []]
        names = sorted({each["label"] for objects in images for each in objects})
        if not (names and recipe.classes):
            return images
        if numbers := [n for n in names if n.isdecimal() and n not in recipe.classes]:
            raise InputError(
                f"{dataset.path}: the class {numbers[0]} is a number, whose order may not be the "
                "model's. Write the classes' names."
            )
        indices = class_indices(names, recipe.classes, str(dataset.path))
        own = {name: recipe.classes[index] for name, index in zip(names, indices, strict=True)}
        return [[each | {"label": own[each["label"]]} for each in objects] for objects in images]

    def eval_set(self, gate: QualityGate, dataset: "Dataset", recipe: ModelRecipe) -> EvalSet:
        found = super().eval_set(gate, dataset, recipe)
        if gate.metric == "map" and not any(map(json.loads, found.labels)):
            raise UnscorableError(f"needs boxes, and {dataset.path.name} has none.")
        return found

    def gist(self, answer: Any) -> list[str]:
        """What it is sure of, wherever that is."""
        return sorted(each["label"] for each in answer if each["score"] > _SURE and each["bbox"])

    def score_answers(self, eval_set: EvalSet, answers: list[Any], labels: list[Any]) -> Scores:
        parts = coco.matches(answers, labels)
        return Scores.of(eval_set.metric, eval_set.rows, each_alone("map", parts), parts=parts)

    def reference_limit_s(self, workload: Workload) -> float:
        return 30

    def signature(self, job: PrepareJob, graph: OnnxGraph | None, out: Path) -> Signature:
        return box_signature(job.source.id, out)

    def processor(self, prepared: Path) -> Processor:
        return BoxProcessor(prepared)

    def starter_lines(self, source: ModelSource) -> StarterLines:
        is_known = set((source.config.get("id2label") or {}).values()) >= _STARTER_CLASSES
        label = (
            "label: annotations"
            if is_known
            else "# label: annotations  # of the model's own classes, for the metric map"
        )
        return StarterLines(
            example="detection",
            dataset=[
                "path: data/instances.json  # COCO's format, or a table of paths and boxes",
                "input: image",
                label,
                "calibration: data/calibration  # typical images that are not scored, for int8",
            ],
            quality=f"{{metric: {'map' if is_known else 'agreement'}, min_of_reference: 0.8}}",
            timing=["latency_ms: {p95: 10000}"],
        )


task = ObjectDetection()
