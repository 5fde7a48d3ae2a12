"""From images to a detector's inputs, and from its output to boxes, as its own processor does."""

import inspect
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from chiptrial.errors import InputError
from chiptrial.ml_tasks.image_classification import check_has_processor, stock_processor
from chiptrial.models.exported import (
    MODEL_FILES,
    Encoded,
    ModelRecipe,
    Processor,
    RowTensor,
    Signature,
)
from chiptrial.models.images import decode_row, noise, noise_row

MOST_BOXES = 100  # for each image, as COCO counts

_PROBE_SIZES = ((40, 40), (400, 30), (30, 400), (333, 251), (3000, 3000))
_LEAST_SIDE = 64  # in pixels. A sliver is padded to this
_SOFTMAX_FILE = "has_no_object_class"


class BoxProcessor(Processor):
    """A row is an image file in base64. An answer's `bbox` is COCO's: left, top, width, height."""

    def __init__(self, prepared: Path) -> None:
        self.signature = Signature.read(prepared)
        self.output, self.warmup_row = self.signature.output, noise_row()
        self.example_rows = [self.warmup_row, noise_row(150, 100)]
        self._stock = stock_processor(prepared / MODEL_FILES["transformers"])
        self._is_softmax = (prepared / _SOFTMAX_FILE).exists()

    def encode(self, rows: Sequence[str]) -> list[Encoded]:
        return [(_pixels(self._stock, image), image.size) for image in map(decode_row, rows)]

    def collate(self, rows: Sequence[Encoded]) -> dict[str, NDArray[Any]]:
        count = len(self.signature.inputs)
        batch = self.signature.stacked(
            [(each, np.ones(each.shape[1:], bool))[:count] for each, _ in rows]
        )
        lacking = [(0, max(_LEAST_SIDE - side, 0)) for side in batch["pixel_values"].shape[2:]]
        if not (self.signature.has_varying_sizes and np.any(lacking)):
            return batch
        return {name: np.pad(a, [*[(0, 0)] * (a.ndim - 2), *lacking]) for name, a in batch.items()}

    def decode(self, output: NDArray[Any], rows: Sequence[Encoded]) -> list[list[dict[str, Any]]]:
        names, answers = self.signature.classes, []
        for queries, (_, size) in zip(output, rows, strict=True):
            found = (each.tolist() for each in detections(queries, size, self._is_softmax))
            answers.append(
                [
                    {"label": names[c], "score": s, "bbox": box}
                    for c, s, box in zip(*found, strict=True)
                ]
            )
        return answers


def detections(
    queries: NDArray[Any], size: Sequence[int], is_softmax: bool
) -> tuple[NDArray[Any], ...]:
    """Classes, scores and boxes, best first.

    DETR gives each query one class, or the last for none. Later models score each class by itself.
    """
    logits, boxes = queries[:, :-4].astype(np.float64), queries[:, -4:].astype(np.float64)
    if is_softmax:
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        classes = odds[:, :-1].argmax(axis=1)
        scores = odds[:, :-1].max(axis=1) / odds.sum(axis=1)
        chosen = np.argsort(-scores, kind="stable")[:MOST_BOXES]
        classes, scores = classes[chosen], scores[chosen]
    else:
        best = np.argsort(-logits, axis=None, kind="stable")[:MOST_BOXES]
        chosen, classes = np.divmod(best, logits.shape[1])
        scores = np.exp(-np.logaddexp(0, -logits.ravel()[best]))
    centres, sides = boxes[chosen, :2], boxes[chosen, 2:]
    return classes, scores, np.round(np.hstack([centres - sides / 2, sides]) * [*size, *size], 2)


def _pixels(processor: Any, image: Any) -> NDArray[np.float32]:
    try:
        return np.asarray(processor(image)["pixel_values"][0], np.float32)
    except ValueError as error:
        raise InputError(
            f"An image of {image.width} by {image.height} cannot be resized: {error}"
        ) from None


def box_signature(model_id: str, prepared: Path) -> Signature:
    import torch

    from chiptrial.models.pytorch import load_module

    folder = prepared / MODEL_FILES["transformers"]
    check_has_processor(model_id, folder)
    processor = stock_processor(folder)
    if getattr(processor, "pad_size", None):
        raise InputError(
            f"The image processor of {model_id} pads to a pad_size, which moves its boxes. Remove "
            "that."
        )
    shapes = np.array([_pixels(processor, noise(*size)).shape for size in _PROBE_SIZES])
    most, varies = shapes.max(axis=0).tolist(), bool(np.ptp(shapes, axis=0).any())
    least = [3, _LEAST_SIDE, _LEAST_SIDE] if varies else None
    fixed = {"pixel_values": RowTensor(dtype="float32", shape=most, least=least)}
    module = load_module(folder, ["pixel_values"])
    if varies and "pixel_mask" not in inspect.signature(module.model.model.forward).parameters:
        raise InputError(
            f"The model {model_id} takes no pixel_mask, so padding would move its boxes. Give its "
            "image processor a height and a width."
        )
    if varies:
        fixed["pixel_mask"] = RowTensor(dtype="int64", shape=most[1:], least=[_LEAST_SIDE] * 2)
    with torch.inference_mode():
        queries = module(torch.from_numpy(_pixels(processor, noise(*_PROBE_SIZES[0]))[None]))[
            0
        ].numpy()
    is_softmax = queries.shape[1] - 4 > len(ModelRecipe.read(folder).classes)
    if not _is_as_stock(processor, queries.shape, is_softmax):
        raise InputError(
            f"The model {model_id} makes its boxes in a way that chiptrial does not know. Choose a "
            "kin of DETR."
        )
    if is_softmax:
        (prepared / _SOFTMAX_FILE).touch()
    return Signature(inputs=list(fixed), fixed=fixed, is_decoded=True, dimensions=queries.size)


def _is_as_stock(processor: Any, shape: tuple[int, ...], is_softmax: bool) -> bool:
    """Whether our best boxes, for some output, are those of the model's own processor."""
    import torch

    queries, (width, height) = np.random.default_rng(0).random(shape, np.float32), _PROBE_SIZES[3]
    logits, boxes = torch.from_numpy(queries[None]).split([shape[1] - 4, 4], -1)
    (theirs,) = processor.post_process_object_detection(
        SimpleNamespace(logits=logits, pred_boxes=boxes),
        threshold=0,
        target_sizes=[(height, width)],
    )
    classes, scores, found = (each[:3] for each in detections(queries, (width, height), is_softmax))
    best = theirs["scores"].argsort(descending=True)[: len(classes)]
    corners = np.hstack([found[:, :2], found[:, :2] + found[:, 2:]])
    return bool(
        (theirs["labels"][best].numpy() == classes).all()
        and np.allclose(theirs["scores"][best].numpy(), scores, atol=1e-4)
        and np.allclose(theirs["boxes"][best].numpy(), corners, atol=0.1)
    )
