"""A project's files on their way to a node, with the node's side called in this process."""

import dataclasses
import shutil
from pathlib import Path

import pytest

from chiptrial.errors import InputError
from chiptrial.execution import environments, node, shipping
from chiptrial.execution.shipping import Shipment, mirrored
from chiptrial.models.source import ModelSource
from chiptrial.spec.base import Spec
from chiptrial.spec.candidate import Deployment
from support.bundles import paper_project, subject_of
from support.nodes import NodeInProcess
from support.projects import edit

pytestmark = pytest.mark.slow

SHARED = {
    "model/config.json",
    "model/model.safetensors",
    "data/reviews.csv",
    "data/calibration.csv",
}


class Job(Spec):
    deployment: Deployment
    source: ModelSource
    folder: Path


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv(environments.FOLDER_VARIABLE, str(tmp_path / "node"))
    return paper_project(tmp_path / "home/project")


def shipment_of(project, source=None, ships_hub_model=True):
    context = subject_of(project / "workload.yaml")
    return Shipment("p", context.spec, context.data, source or context.source, ships_hub_model)


def ship(project, candidate):
    """The files that were sent, and the project's folder on the node."""
    shipment = shipment_of(project)
    names = node.lacking("p", shipment.manifest(candidate), shipment.everything.keys())
    for message in shipment.messages(names):
        node.receive("p", message)
    sent = {name.removeprefix(f"{mirrored(project)}/") for name in names}
    return sent, node.mirror_root("p") / mirrored(project)


def test_a_node_gets_what_its_candidate_names_and_nothing_else(project):
    assert ship(project, "ort")[0] == SHARED
    assert ship(project, "own")[0] == {"serve.py", "helper.py", "weights/a.gguf"}


def test_only_what_changed_is_sent_again_and_what_is_gone_is_removed(project):
    _, there = ship(project, "own")
    (project / "weights/a.gguf").write_text("two")
    (there / "helper.py").write_text("edited on the node")
    assert ship(project, "own")[0] == {"weights/a.gguf", "helper.py"}
    (project / "model/model.safetensors").rename(project / "model/pytorch_model.bin")
    assert ship(project, "own")[0] == {"model/pytorch_model.bin"}
    assert not (there / "model/model.safetensors").exists()


@pytest.mark.parametrize("size", [0, 63, 64, 65, 128, 1000])
def test_a_file_arrives_whole_however_it_is_cut(project, monkeypatch, size):
    monkeypatch.setattr(shipping, "MESSAGE_BYTES", 64)
    (project / "weights/a.gguf").write_bytes(content := (bytes(range(251)) * 4)[:size])
    (project / "data/reviews.csv").write_text("text,label\ngood,positive\n")
    assert (ship(project, "own")[1] / "weights/a.gguf").read_bytes() == content


def test_a_job_reads_on_the_node_the_files_that_it_names_here(project, tmp_path):
    outside = project.parent / "else where"
    shutil.move(project / "model", outside / "model")
    shutil.move(project / "weights", outside / "weights")
    settings = {"gguf": str(outside / "weights/a.gguf"), "command": ["/usr/bin/env", "serve.py"]}
    edit(project / "workload.yaml", lambda w: w["model"].update(id=str(outside / "model")))
    context = subject_of(project / "workload.yaml")
    own = context.workload.candidates[1].model_copy(update={"settings": settings})
    spec = dataclasses.replace(
        context.spec, workload=context.workload.model_copy(update={"candidates": [own]})
    )
    shipment = Shipment("p", spec, context.data, context.source, ships_hub_model=True)
    executor = NodeInProcess(shipment, "own", tmp_path / "inbox", tmp_path / "node").connect()
    shutil.rmtree(tmp_path / "home")

    def read(job: Job, out) -> Job:
        assert Path(job.deployment.settings["gguf"]).read_text() == "one"
        assert (job.source.folder / "model.safetensors").read_text() == "weights"
        assert (job.folder / "serve.py").is_file()
        return job

    job = Job(deployment=own.deployment(), source=context.source, folder=project)
    assert executor.ask(read, job).deployment.settings["command"] == settings["command"]


def test_a_folder_is_sent_on_request_without_its_hidden_files(project):
    (project / "weights/.token").write_text("secret")
    (project / "weights/loop").symlink_to(project / "weights")
    edit(project / "workload.yaml", lambda w: w.update(cluster={"ship": ["weights"]}))
    assert ship(project, "ort")[0] == SHARED | {"weights/a.gguf", "weights/unused.gguf"}
    edit(project / "workload.yaml", lambda w: w.update(cluster={"ship": ["."]}))
    with pytest.raises(InputError, match=r"workload.yaml:\d+: cluster.ship"):
        ship(project, "ort")


@pytest.mark.parametrize(
    ("how", "names"), [("ship", ["snapshots/c/a.bin", "trees/c.json"]), ("fetch", [])]
)
def test_a_hub_model_is_pinned_and_sent_as_the_hubs_cache(project, monkeypatch, how, names):
    cached = project.parent / "hub/models--org--m"
    for name in ("snapshots/c/a.bin", "trees/c.json", "snapshots/old/a.bin"):
        (cached / name).parent.mkdir(parents=True)
        (cached / name).touch()
    monkeypatch.setattr(shipping.models, "download", lambda *_, **__: cached / "snapshots/c")
    shipment = shipment_of(project, ModelSource(id="org/m", commit="c", config={}), how == "ship")
    sent = [name for name in shipment.manifest("ort") if name.startswith(shipping.HUB_FOLDER)]
    assert sent == [f".hub/models--org--m/{name}" for name in names]
