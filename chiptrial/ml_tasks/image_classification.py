"""Image classification, with the resizing and scaling that a model expects."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from chiptrial.errors import InputError
from chiptrial.ml_tasks.base import StarterLines
from chiptrial.ml_tasks.classification import Classification
from chiptrial.ml_tasks.tensor import PrepareJob
from chiptrial.models.exported import (
    MODEL_FILES,
    Encoded,
    ModelRecipe,
    Processor,
    RowTensor,
    Signature,
)
from chiptrial.models.images import decode_row, noise, noise_row
from chiptrial.models.onnx_file import OnnxGraph
from chiptrial.models.source import ModelSource
from chiptrial.spec.base import Spec

_PROBE_SIZES = ((333, 251), (97, 640), (40, 40))
STEPS_FILE = "image_steps.json"
_CONVNEXT_CROPS_BELOW = 384


class ImageClassification(Classification):
    name = "image-classification"
    heads = ("ForImageClassification", "ForImageClassificationWithTeacher")
    auto_class = "AutoModelForImageClassification"
    takes_images = True
    libraries = ("pillow",)
    rough_s_per_row = 0.08

    def signature(self, job: PrepareJob, graph: OnnxGraph | None, out: Path) -> Signature:
        folder = out / MODEL_FILES["transformers"]
        check_has_processor(job.source.id, folder)
        processor, probes = stock_processor(folder), [noise(*s) for s in _PROBE_SIZES]
        shapes = {stock_pixels(processor, [probe]).shape[1:] for probe in probes}
        if len(shapes) > 1:
            raise InputError(
                f"The image processor of {job.source.id} gives images of varying size, which "
                "cannot share a batch. Give it a height and a width, or a crop."
            )
        if steps := equivalent_steps(processor, probes):
            (out / STEPS_FILE).write_text(steps.model_dump_json())
        name = graph.inputs[0] if graph and graph.inputs else "pixel_values"
        return Signature(
            inputs=[name], fixed={name: RowTensor(dtype="float32", shape=[*shapes.pop()])}
        )

    def processor(self, prepared: Path) -> Processor:
        return ImageProcessor(prepared)

    def starter_lines(self, source: ModelSource) -> StarterLines:
        return StarterLines(
            example="images",
            model=self.classes_lines(source),
            dataset=[
                "path: data/images  # a folder of images, or a table with a column of their paths",
                "input: image",
                "# label: label  # with a folder for each of the model's classes, the metric can "
                "be accuracy",
                "calibration: data/calibration  # typical images that are not scored, for int8",
            ],
            timing=["latency_ms: {p95: 2000}"],
        )


class ImageSteps(Spec):
    """What most of Transformers' image processors do, without the seconds that it takes to load."""

    size: tuple[int, int] | int  # width and height, or the shorter side
    resample: int
    crop: tuple[int, int] | None
    scale: list[float]  # by channel
    offset: list[float]

    def __call__(self, image: Any) -> NDArray[np.float32]:
        image = image.resize(self._size_for(*image.size), self.resample)
        if self.crop:
            width, height = self.crop
            left, top = (image.width - width) // 2, (image.height - height) // 2
            image = image.crop((left, top, left + width, top + height))
        pixels = np.asarray(image).transpose(2, 0, 1).astype(np.float32, order="C")
        pixels *= np.array(self.scale, np.float32)[:, None, None]
        pixels += np.array(self.offset, np.float32)[:, None, None]
        return pixels

    def _size_for(self, width: int, height: int) -> tuple[int, int]:
        if not isinstance(self.size, int):
            return self.size
        longer = int(self.size * max(width, height) / min(width, height))
        return (self.size, longer) if width <= height else (longer, self.size)


class ImageProcessor(Processor):
    """A row is an image file in base64."""

    def __init__(self, prepared: Path) -> None:
        self.signature = Signature.read(prepared)
        self.output, self.warmup_row = self.signature.output, noise_row()
        self.example_rows = [self.warmup_row, noise_row(100, 150)]
        file = prepared / STEPS_FILE
        self._steps = ImageSteps.model_validate_json(file.read_bytes()) if file.exists() else None
        folder = prepared / MODEL_FILES["transformers"]
        self._stock = None if self._steps else stock_processor(folder)

    def encode(self, rows: Sequence[str]) -> list[Encoded]:
        images = map(decode_row, rows)
        if self._steps:
            return [(self._steps(image),) for image in images]
        return [(pixels,) for pixels in stock_pixels(self._stock, list(images))]

    def collate(self, rows: Sequence[Encoded]) -> dict[str, NDArray[Any]]:
        return self.signature.stacked(rows)


def check_has_processor(model_id: str, folder: Path) -> None:
    if not (folder / "preprocessor_config.json").exists():
        raise InputError(
            f"The model {model_id} lacks a preprocessor_config.json. Save its image "
            "processor beside it with save_pretrained(), or pre-process in a Python class."
        )


def stock_processor(folder: Path) -> Any:
    from transformers.models.auto.image_processing_auto import AutoImageProcessor

    trust = ModelRecipe.read(folder).trust_remote_code
    return AutoImageProcessor.from_pretrained(folder, backend="pil", trust_remote_code=trust)


def stock_pixels(processor: Any, images: Sequence[Any]) -> NDArray[np.float32]:
    return np.stack([processor(image)["pixel_values"][0] for image in images]).astype(np.float32)


def equivalent_steps(processor: Any, probes: Sequence[Any]) -> ImageSteps | None:
    """Steps that give the processor's own pixels for each of these images, if we have such."""
    try:
        steps = _steps_like(processor)
        ours = np.stack([steps(image) for image in probes])
    except (AttributeError, LookupError, TypeError, ValueError):
        return None
    theirs = stock_pixels(processor, probes)
    return steps if ours.shape == theirs.shape and np.allclose(ours, theirs, atol=1e-4) else None


def _steps_like(processor: Any) -> ImageSteps:
    size = processor.size.get("shortest_edge") or _sides(processor.size)
    crop = _sides(processor.crop_size) if getattr(processor, "do_center_crop", None) else None
    if (share := getattr(processor, "crop_pct", None)) and isinstance(size, int):
        is_cropped = size < _CONVNEXT_CROPS_BELOW
        size, crop = (int(size / share), (size, size)) if is_cropped else ((size, size), None)
    is_normalised = getattr(processor, "do_normalize", None)
    mean, deviation = (processor.image_mean, processor.image_std) if is_normalised else (0, 1)
    deviations = np.broadcast_to(deviation, 3)
    return ImageSteps(
        size=size,
        resample=int(processor.resample),
        crop=crop,
        scale=((processor.rescale_factor if processor.do_rescale else 1) / deviations).tolist(),
        offset=(-np.broadcast_to(mean, 3) / deviations).tolist(),
    )


def _sides(size: Any) -> tuple[int, int]:
    return size["width"], size["height"]


task = ImageClassification()
