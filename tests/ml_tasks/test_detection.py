"""Detection, against the model's own pipeline."""

import csv
import json

import numpy as np
import pytest

from chiptrial.errors import InputError
from chiptrial.targets.buckets import Buckets
from support import shared
from support.tasks import Planned, checked_rows, example_project

pytestmark = pytest.mark.slow


def project_of(folder, change=lambda coco: None, **keys):
    file = example_project(folder, "detection", **keys) / "data/instances.json"
    coco = json.loads(file.read_text())
    coco["images"] = coco["images"][:3]
    coco["annotations"] = [each for each in coco["annotations"] if each["image_id"] <= 3]
    change(coco)
    file.write_text(json.dumps(coco))
    return folder


def save_detector(folder, model_type, processor):
    import torch
    from transformers import AutoConfig, AutoModelForObjectDetection, ResNetConfig

    sizes = {
        f"{side}_{key}": size
        for side in ("encoder", "decoder")
        for key, size in (("layers", 1), ("ffn_dim", 32))
    }
    backbone = ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], out_indices=[2])
    names = {0: "clock", 1: "stop sign", 2: "cat"}
    config = AutoConfig.for_model(
        model_type,
        backbone_config=backbone,
        d_model=32,
        num_queries=6,
        id2label=names,
        init_std=0.3,
        **sizes,
    )
    torch.manual_seed(0)
    AutoModelForObjectDetection.from_config(config).save_pretrained(folder)
    steps = {"image_processor_type": processor, "size": {"shortest_edge": 96, "longest_edge": 128}}
    (folder / "preprocessor_config.json").write_text(json.dumps(steps))
    return folder


@pytest.mark.parametrize(
    ("model_type", "processor"),
    [("detr", "DetrImageProcessor"), ("conditional_detr", "ConditionalDetrImageProcessor")],
)
def test_the_reference_is_the_pipeline_on_images_of_unlike_size(tmp_path, model_type, processor):
    from transformers import pipeline

    from chiptrial.ml_tasks.tensor import processor_for

    detector = pipeline(
        "object-detection", str(save_detector(tmp_path / "model", model_type, processor))
    )
    planned = Planned(project_of(tmp_path, model={"id": "model"})).prepared()
    for file, ours in zip(planned.context.data.evaluation.images, planned.answers(), strict=True):
        theirs = sorted(detector(str(file), threshold=0), key=lambda each: -each["score"])
        assert [each["label"] for each in ours] == [each["label"] for each in theirs]
        np.testing.assert_allclose(
            *([each["score"] for each in found] for found in (ours, theirs)), atol=1e-5
        )
        corners = [[x, y, x + w, y + h] for x, y, w, h in (each["bbox"] for each in ours)]
        np.testing.assert_allclose(corners, [[*each["box"].values()] for each in theirs], atol=1.02)

    process = processor_for(planned.folder)
    batch = process(planned.rows.texts)
    _, padded = Buckets([4], [0], process.signature).pad(batch)
    assert padded["pixel_values"].shape == (4, 3, 128, 128)
    assert padded["pixel_mask"][:3].sum() == batch["pixel_mask"].sum() < batch["pixel_mask"].size


@pytest.mark.heavy
def test_detr_finds_a_cat_without_timm(tmp_path):
    dataset = {"path": "photos.csv", "input": "image"}
    (tmp_path / "photos.csv").write_text(
        f"image\n{shared('data/eval/images_unlabelled/chelsea.png')}\n"
    )
    planned = Planned(example_project(tmp_path, "detection", "agreement", dataset=dataset))
    ((best, *_),) = planned.prepared().answers()
    assert (best["label"], best["score"] > 0.95) == ("cat", True)


def test_a_table_of_boxes_reads_as_the_coco_file(tmp_path):
    coco = checked_rows(project_of(tmp_path))
    rows = [(f"images/0{n}.jpg", label) for n, label in enumerate(coco.labels, start=1)]
    with (tmp_path / "data/boxes.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("image", "boxes"), *rows])
    dataset = {"path": "data/boxes.csv", "input": "image", "label": "boxes"}
    assert checked_rows(project_of(tmp_path, dataset=dataset)) == coco


@pytest.mark.parametrize(
    ("part", "change", "problem"),
    [
        (
            "annotations",
            {"bbox": [300, 10, 90, 20]},
            r"json:3 \(03.jpg\): the box \[300, 10, 90, 20\] reaches outside",
        ),
        ("annotations", {"bbox": [0.1, 0.1, 0.5, 0.5]}, r"json:3 .* covers no pixel"),
        ("annotations", {"bbox": [1, 2, 3]}, r"json:3 .* is no list of boxes"),
        ("annotations", {"category_id": 9}, "has the category_id 9, which the file does not list"),
        ("images", {"width": 999}, "json:3 .* its boxes are for 999 by"),
        ("images", {"file_name": "gone.jpg"}, "json:3: 'images/gone.jpg' is not a file"),
    ],
)
def test_a_bad_box_is_named_with_its_row(tmp_path, part, change, problem):
    with pytest.raises(InputError, match=problem):
        checked_rows(project_of(tmp_path, lambda coco: coco[part][-1].update(change)))


@pytest.mark.long
def test_a_detector_answers_alike_through_onnx_runtime(tmp_path):
    from chiptrial.testing.task_contract import check_task

    alone = [{"name": "ort", "target": "onnxruntime", "max_batch_size": 1, "offers": ["rented"]}]
    assert check_task(project_of(tmp_path, candidates=alone) / "workload.yaml")["quality"] > 0.8
