"""Evidence in one file: what it carries, what it cannot do, and when it is refused."""

import json
import os
import zipfile

import pytest

from chiptrial.cli.importing import import_bundle
from chiptrial.errors import InputError
from chiptrial.spec.evidence.schema import Stop
from chiptrial.tasks.elsewhere import find_evidence
from chiptrial.tracking import bundles
from support.bundles import paper_project, subject_of, write_bundle
from support.projects import edit

pytestmark = pytest.mark.slow


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(paper_project(tmp_path / "project"))
    return tmp_path / "project"


def files_in(folder):
    return {p.relative_to(folder).as_posix(): p for p in folder.rglob("*") if p.is_file()}


def rewritten(path, change):
    with zipfile.ZipFile(path) as bundle:
        members = {name: bundle.read(name) for name in bundle.namelist()}
    change(members)
    with zipfile.ZipFile(path, "w") as bundle:
        for name, content in members.items():
            bundle.writestr(name, content)
    return path


def unlisted(members):
    """As the first release wrote them."""
    label = json.loads(members["bundle.json"])
    members["bundle.json"] = json.dumps({k: label[k] for k in ("workload", "candidate", "gates")})


def found(project):
    context = subject_of(project / "workload.yaml")
    return find_evidence(project, context, context.spec.workload.candidates[1], earlier_on=[])


def test_every_file_of_the_evidence_arrives_in_its_place(project, tmp_path):
    names = ["reference-recall.parquet", "reference.parquet", "candidates/own/logs/seed-0.log"]
    names += ["candidates/own/reference-notes.json", "candidates/own/resources-peak.parquet"]
    path = write_bundle(project, tmp_path / "own.zip", {name: name for name in names})
    (tmp_path / "home").mkdir()
    (tmp_path / "home/reference.parquet").write_text("this host's own")
    bundles.unpack(path, tmp_path / "home")
    arrived = {name: file.read_text() for name, file in files_in(tmp_path / "home").items()}
    del arrived["candidates/own/evidence.json"]
    assert arrived == {name: name for name in names} | {"reference.parquet": "this host's own"}


def test_a_file_that_something_might_run_arrives_as_plain_data(project, tmp_path):
    files = {"candidates/own/conftest.py": "", "page.html": ""}
    bundles.unpack(write_bundle(project, tmp_path / "own.zip", files), tmp_path / "home")
    arrived = files_in(tmp_path / "home")
    assert {"candidates/own/conftest.py.bin", "page.html.bin"} < arrived.keys()
    assert not any(file.stat().st_mode & 0o111 for file in arrived.values())


@pytest.mark.parametrize(
    "name", ["../other/evidence.json", "/a.json", "shared/candidates/ort/a.json", "shared/..", ".a"]
)
def test_a_member_outside_its_folder_refuses_the_bundle(project, tmp_path, name):
    path = rewritten(write_bundle(project, tmp_path / "own.zip"), unlisted)
    assert bundles.read_bundle(path)[0].candidate == "own"
    rewritten(path, lambda members: members.update({name: "{}"}))
    with pytest.raises(ValueError, match="outside its folder"):
        bundles.unpack(path, tmp_path / "home")
    assert not (tmp_path / "home").exists()


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: rewritten(path, lambda members: members.pop("notes.txt")),
        lambda path: rewritten(path, lambda members: members.update({"notes.txt": "edited"})),
        lambda path: path.write_bytes(path.read_bytes()[:-40]),
    ],
)
def test_a_damaged_bundle_is_refused(project, tmp_path, damage):
    damage(path := write_bundle(project, tmp_path / "own", {"candidates/own/notes.txt": "as sent"}))
    assert bundles.is_bundle(path)
    with pytest.raises(InputError, match="not whole evidence"):
        import_bundle(path, None, None)


def appending(name):
    return lambda project: (project / name).open("a").write("more,positive\n")


@pytest.mark.parametrize(
    ("change", "field"),
    [
        (appending("model/model.safetensors"), "model_commit"),
        (appending("data/reviews.csv"), "dataset_sha256"),
        (lambda p: (p / "data/calibration.csv").write_text("text\nnew\n"), "dataset.calibration"),
        (appending("weights/a.gguf"), r"settings.command \(a.gguf\) had another content"),
        (lambda p: edit(p / "workload.yaml", lambda w: w.update(seed=3)), "seed is 0, not 3"),
    ],
)
def test_evidence_of_other_inputs_is_refused_by_its_field(project, tmp_path, change, field):
    path = write_bundle(project, tmp_path / "own.zip")
    copy = import_bundle(path, None, None).path
    assert found(project).path == project / copy
    change(project)
    with pytest.raises(InputError, match=f"its {field}") as refusal:
        import_bundle(path, None, None)
    assert found(project).path is None
    assert found(project).warning.partition(": ")[2] in str(refusal.value)


def test_evidence_of_another_method_is_refused(project, tmp_path):
    older = subject_of(project / "workload.yaml").conditions.model_copy(
        update={"method_version": 0}
    )
    with pytest.raises(InputError, match="its method_version is 0"):
        import_bundle(write_bundle(project, tmp_path / "own.zip", conditions=older), None, None)
    assert not (project / "imported").exists()


def test_a_file_that_only_the_other_host_has_is_no_difference(project, tmp_path):
    path = write_bundle(project, tmp_path / "own.zip")
    (project / "weights/a.gguf").unlink()
    import_bundle(path, None, None)
    assert found(project).is_whole


def test_the_latest_import_counts_whatever_the_files_dates(project, tmp_path):
    files = [write_bundle(project, tmp_path / "a.zip"), write_bundle(project, tmp_path / "b.zip")]
    rewritten(files[1], unlisted)
    *_, latest = (import_bundle(file, None, None).path for file in (*files, files[0]))
    os.utime(latest, (0, 0))
    assert found(project).path == project / latest
    assert len(list(latest.parent.iterdir())) == 2


def test_a_whole_trial_is_not_displaced_by_a_later_one_that_stopped(project, tmp_path):
    whole = import_bundle(write_bundle(project, tmp_path / "a.zip"), None, None).path
    stop = Stop(stage="load", reason="It crashed.")
    import_bundle(write_bundle(project, tmp_path / "b.zip", stop=stop), None, None)
    assert found(project).path == project / whole
