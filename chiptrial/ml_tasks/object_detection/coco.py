"""Boxes as COCO has them: its files, the checks on them, and its matching of answers to labels."""

import base64
import contextlib
import dataclasses
import io
import json
import math
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from chiptrial.errors import InputError
from chiptrial.ml_tasks.decoded import value_in
from chiptrial.ml_tasks.object_detection.boxes import MOST_BOXES
from chiptrial.models.images import decode
from chiptrial.spec.base import file_sha256
from chiptrial.spec.files.problems import MAX_ROW_PROBLEMS, Problems

if TYPE_CHECKING:
    from chiptrial.inputs.datasets import Dataset

_SLACK_PIXELS = 1  # labelling tools round
_BOX = "Give its left, top, width and height, in pixels."
_MALFORMED = (LookupError, TypeError, ValueError, AttributeError)


def read_coco(path: Path, with_labels: bool) -> "Dataset | None":
    """A row for each image, in the file's order. None if it is JSON of another kind."""
    from chiptrial.inputs.datasets import Dataset
    from chiptrial.spec.files.text import check_json, read_text

    check_json(path, "Give the annotations of a random sample of its images.")
    try:
        document = json.loads(read_text(path))
    except (ValueError, RecursionError):  # the reader of tables names the line
        return None
    if not (isinstance(document, dict) and "images" in document):
        return None
    try:
        names = [str(image["file_name"]).replace("\\", "/") for image in document["images"]]
        labels = _labels(path, document) if with_labels else None
    except _MALFORMED as error:
        raise InputError(
            f"{path} is not in COCO's format ({error!r}). It needs images with an id and a "
            "file_name, annotations with an image_id, a category_id and a bbox, and categories."
        ) from None
    folder = _image_folder(path, names[0]) if names else ""
    return Dataset(
        path=path,
        sha256=file_sha256(path),
        lines=list(range(1, len(names) + 1)),
        texts=[(Path(folder) / name).as_posix() for name in names],
        labels=labels,
    )


def _labels(path: Path, document: dict[str, Any]) -> list[str]:
    classes = {each["id"]: each["name"] for each in document["categories"]}
    images = {each["id"]: each | {"objects": []} for each in document["images"]}
    if len(images) < len(document["images"]):
        raise InputError(f"{path}: two images have one id. Give each its own.")
    for number, each in enumerate(document["annotations"], start=1):
        for key, known in (("image_id", images), ("category_id", classes)):
            if each[key] not in known:
                raise InputError(
                    f"{path}: annotation {number} has the {key} {each[key]!r}, which the file does "
                    "not list."
                )
        images[each["image_id"]]["objects"].append(
            {
                "label": classes[each["category_id"]],
                "bbox": each["bbox"],
                "iscrowd": each.get("iscrowd"),
            }
        )
    kept = ("objects", "width", "height")
    return [json.dumps({key: each.get(key) for key in kept}) for each in images.values()]


def _image_folder(path: Path, name: str) -> str:
    """COCO keeps annotations/instances_val2017.json beside val2017/."""
    split = path.stem.rpartition("_")[2]
    usual = ("", "images", "data", split, f"../{split}", "../images", f"../images/{split}", "..")
    return next((each for each in usual if os.path.isfile(path.parent / each / name)), "")  # noqa: PTH113


def with_checked_boxes(dataset: "Dataset") -> "Dataset":
    """Each label as a JSON list of objects. An image that cannot be read is named elsewhere."""
    labels = []
    with Problems(MAX_ROW_PROBLEMS) as problems:
        for row, cell in enumerate(dataset.labels or []):
            place = f"{dataset.path}:{dataset.lines[row]} ({dataset.images[row].name})"
            try:
                objects, stated = _objects(value_in(cell))
            except _MALFORMED:
                form = '[{"label": "cat", "bbox": [left, top, width, height]}]'
                problems.add(f"{place}: the label is no list of boxes. Write it as {form}, or [].")
                continue
            labels.append(json.dumps(objects))
            try:
                size = decode(base64.b64decode(dataset.texts[row])).size
            except InputError:
                continue
            if problem := _boxes_problem(objects, size, stated):
                problems.add(f"{place}: {problem}")
    return dataclasses.replace(dataset, labels=labels)


def _objects(label: Any) -> tuple[list[dict[str, Any]], tuple[float, float]]:
    """With the image's size, or zeros where that is not stated."""
    size = 0.0, 0.0
    if isinstance(label, dict) and "objects" in label:
        size = float(label.get("width") or 0), float(label.get("height") or 0)
        label = label["objects"]
    if isinstance(label, dict):  # the Hub's datasets have a list for each key
        label = [dict(zip(label, each, strict=True)) for each in zip(*label.values(), strict=True)]
    objects = []
    for each in label:
        left, top, width, height = map(float, each["bbox"])
        name = str(each["label"] if "label" in each else each["category"])
        objects.append(
            {
                "label": name,
                "bbox": [left, top, width, height],
                "iscrowd": int(each.get("iscrowd") or 0),
            }
        )
    return objects, size


def _boxes_problem(
    objects: list[dict[str, Any]], size: tuple[int, int], stated: tuple[float, float]
) -> str:
    image = f"{size[0]} by {size[1]} pixels"
    if all(stated) and stated != size:
        drawn_on = f"{stated[0]:g} by {stated[1]:g}"
        return f"the image is {image} when upright, and its boxes are for {drawn_on}. Redo them."
    for each in objects:
        left, top, width, height = box = each["bbox"]
        gaps = (left, top, size[0] - left - width, size[1] - top - height)
        shown = f"the box [{', '.join(f'{value:g}' for value in box)}]"
        if not math.isfinite(sum(box)) or min(width, height) <= 0 or max(box) <= 1:
            return f"{shown} covers no pixel. {_BOX}"
        if min(gaps) < -_SLACK_PIXELS:
            return f"{shown} reaches outside its image of {image}. {_BOX}"
    return ""


def matches(answers: list[Any], labels: list[Any]) -> list[dict[str, Any]]:
    """For each image, the `parts` of its scores. Only the labels' classes count."""
    from pycocotools.cocoeval import COCOeval

    names = sorted({each["label"] for objects in labels for each in objects})
    with contextlib.redirect_stdout(io.StringIO()):
        matching = COCOeval(_indexed(labels, names), _indexed(answers, names), "bbox")
        matching.params.areaRng, matching.params.maxDets = [[0, math.inf]], [MOST_BOXES]
        matching.evaluate()
    parts: list[dict[str, Any]] = [{} for _ in labels]
    for each in filter(None, matching.evalImgs):
        outcomes = (
            "".join(
                "-" if ignored else "1" if match else "0"
                for match, ignored in zip(*box, strict=True)
            )
            for box in zip(each["dtMatches"].T, each["dtIgnore"].T, strict=True)
        )
        objects = int((each["gtIgnore"] == 0).sum())
        parts[each["image_id"]][str(each["category_id"])] = (
            objects,
            [*zip(each["dtScores"], outcomes, strict=True)],
        )
    return parts


def _indexed(images: list[Any], names: list[str]) -> Any:
    from pycocotools.coco import COCO

    number = {name: index for index, name in enumerate(names)}
    boxes = [
        (row, each) for row, found in enumerate(images) for each in found if each["label"] in number
    ]
    index = COCO()
    index.dataset = {
        "images": [{"id": row} for row in range(len(images))],
        "categories": [{"id": each} for each in number.values()],
        "annotations": [
            # An id of 0 would read as no match.
            {
                "iscrowd": 0,
                **box,
                "id": at,
                "image_id": row,
                "category_id": number[box["label"]],
                "area": box["bbox"][2] * box["bbox"][3],
            }
            for at, (row, box) in enumerate(boxes, start=1)
        ],
    }
    index.createIndex()
    return index
