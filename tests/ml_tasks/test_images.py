import io
import json
import shutil

import numpy as np
import pytest
import yaml
from PIL import Image

from chiptrial.errors import InputError
from chiptrial.inputs.image_sets import unreadable_files
from chiptrial.ml_tasks.classification import class_indices
from chiptrial.ml_tasks.image_classification import STEPS_FILE, stock_processor
from chiptrial.ml_tasks.tensor import processor_for
from chiptrial.models import images
from chiptrial.preflight import read_inputs
from chiptrial.testing.specimen import save_image_checkpoint
from chiptrial.tracking.data_versions import version_dataset
from support.projects import edit, write_project


def encoded(image, kind="PNG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


@pytest.fixture
def project(tmp_path):
    dataset = {"path": "pets", "input": "image", "label": "label"}
    write_project(tmp_path, task="image-classification", dataset=dataset)
    for width, name in enumerate(["cat/a.png", "cat/b.PNG", "dog/indoors/c.png"], start=20):
        (tmp_path / "pets" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "pets" / name).write_bytes(encoded(images.noise(width, 20)))
    (tmp_path / "pets/README.md").touch()
    (tmp_path / "pets/cat/.DS_Store").touch()
    return tmp_path


def dataset_of(project, **changes):
    edit(project / "workload.yaml", lambda workload: workload["dataset"].update(changes))
    return read_inputs(project / "workload.yaml").data.evaluation


def as_table(project, *paths):
    (project / "data/pets.csv").write_text("image,label\n" + "".join(f"{p},cat\n" for p in paths))
    return dataset_of(project, path="data/pets.csv")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "settings", "is_ours"),
    [
        ("ConvNext", {"size": {"shortest_edge": 32}}, True),
        ("ViT", {"size": {"height": 24, "width": 40}}, True),
        ("Bit", {"size": {"shortest_edge": 37}, "crop_size": 32}, True),
        ("MobileViT", {"size": {"shortest_edge": 37}, "crop_size": 32}, False),  # it wants BGR
    ],
)
def test_pixels_are_those_of_the_models_own_processor(kind, settings, is_ours, tmp_path, prepared):
    model = save_image_checkpoint(tmp_path)
    config = {"image_processor_type": f"{kind}ImageProcessor", **settings}
    (model / "preprocessor_config.json").write_text(json.dumps(config))
    folder = prepared(model, "image-classification")
    pictures = [images.noise(71, 50), images.noise(18, 90).convert("L")]
    found = processor_for(folder)([images.as_row(encoded(each)) for each in pictures])
    stock = stock_processor(model)
    expected = stock([each.convert("RGB") for each in pictures])["pixel_values"]
    np.testing.assert_allclose(found["pixel_values"], np.stack(expected), atol=1e-5)
    assert (folder / STEPS_FILE).exists() == is_ours


def test_a_photo_is_turned_upright():
    exif = Image.Exif()
    exif[0x0112] = 6
    assert images.decode(encoded(images.noise(30, 10), "JPEG", exif=exif)).size == (10, 30)


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b"<html>Not found</html>", "is none of JPEG"),
        (encoded(images.noise(64, 64), "JPEG")[:1500], "is damaged"),
        (encoded(Image.new("I;16", (4, 4))), "more than 8 bits"),
    ],
    ids=["no image", "cut short", "16 bits"],
)
def test_an_unreadable_image_is_named(content, complaint, project):
    (project / "pets/dog/bad.jpg").write_bytes(content)
    (problem,) = unreadable_files(dataset_of(project))
    assert "pets/dog/bad.jpg: the image" in problem
    assert complaint in problem
    with pytest.raises(InputError, match=complaint):
        images.decode_row(images.as_row(content))


def test_folders_are_labels_and_content_is_the_version(project, tmp_path_factory):
    first = dataset_of(project)
    assert first.labels == ["cat", "cat", "dog"]
    moved = shutil.copytree(project, tmp_path_factory.mktemp("moved") / "project")
    assert dataset_of(moved).sha256 == first.sha256
    (moved / "pets/cat/a.png").rename(moved / "pets/dog/a.png")
    assert dataset_of(moved).sha256 != first.sha256

    table = as_table(project, "../pets/cat/a.png")
    assert table.texts == first.texts[:1]
    (project / "pets/cat/a.png").write_bytes(encoded(images.noise(9, 9)))
    assert dataset_of(project).sha256 != table.sha256


def test_faults_in_an_image_set(project):
    with pytest.raises(InputError, match=r"a\.png: this image is an evaluation row too"):
        dataset_of(project, calibration="pets/cat")
    shutil.copy(project / "pets/cat/a.png", project / "pets/loose.png")
    with pytest.raises(InputError, match=r"loose\.png has no label"):
        dataset_of(project, calibration=None)
    with pytest.raises(InputError, match=r"pets\.csv:3: 'gone\.png' is not a file"):
        as_table(project, "../pets/cat/a.png", "gone.png")


def test_a_label_may_be_a_synonym_unless_two_classes_share_it():
    classes = ["tabby, tabby cat", "crane", "crane", "Cardigan, Welsh corgi"]
    assert class_indices(["tabby_cat", "welsh corgi"], classes, "pets") == [0, 3]
    with pytest.raises(InputError, match="'crane' fits the model's classes 1 and 2"):
        class_indices(["tabby", "crane"], classes, "pets")


@pytest.mark.slow
@pytest.mark.parametrize("is_table", [False, True])
def test_dvc_keeps_every_version_of_the_images(is_table, project, monkeypatch):
    dataset = as_table(project, "../pets/cat/a.png") if is_table else dataset_of(project)
    first, pointer = version_dataset(project, "w", dataset.path, dataset.images)
    assert yaml.safe_load((project / pointer).read_text())["outs"][0]["md5"] == first
    with monkeypatch.context() as patch:
        patch.setattr(
            "chiptrial.tracking.data_versions._add", None
        )  # unchanged, so DVC is not asked
        assert version_dataset(project, "w", dataset.path, dataset.images) == (first, pointer)
    old = (project / "pets/cat/a.png").read_bytes()
    (project / "pets/cat/a.png").write_bytes(encoded(images.noise(9, 9)))
    assert version_dataset(project, "w", dataset.path, dataset.images)[0] != first
    assert old in [path.read_bytes() for path in project.glob(".dvc/cache/files/md5/*/*")]
