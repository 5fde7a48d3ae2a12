import hashlib
import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from chiptrial.tasks.evidence import copy_evidence
from chiptrial.tracking import records, sealing
from chiptrial.verification import differences
from chiptrial.watch.events import notice_of
from support.stored import decided_again

pytestmark = pytest.mark.slow

OLD = Path(__file__).with_name("format-1")
REPORTS = ["report.html", "decision.md", "cost.xlsx"]


@pytest.fixture(scope="module")
def new(tmp_path_factory):
    return decided_again(tmp_path_factory.mktemp("project"))[1]


@pytest.fixture(params=["format 1", "format 2"])
def copy(request, new, tmp_path):
    return shutil.copytree(OLD if request.param == "format 1" else new, tmp_path / "copy")


def document_of(folder):
    return json.loads((folder / "decision.json").read_bytes())


def edit(folder, **keys):
    (folder / "decision.json").write_text(json.dumps(document_of(folder) | keys))


def mend_hash(folder, name):
    sha256 = hashlib.sha256((folder / name).read_bytes()).hexdigest()
    edit(folder, files=document_of(folder)["files"] | {name: sha256})


def replace_in(path, old, new, count=-1):
    if path.suffix != ".xlsx":
        path.write_bytes(path.read_bytes().replace(old, new, count))
        return
    with zipfile.ZipFile(path) as book:
        members = {name: book.read(name) for name in book.namelist()}
    with zipfile.ZipFile(path, "w") as book:
        for name, content in members.items():
            book.writestr(name, content.replace(old, new, count))


def test_a_new_record_verifies_and_each_report_prints_its_id(new):
    assert differences(new) == []
    for name, sha256 in document_of(new)["files"].items():
        assert hashlib.sha256((new / name).read_bytes()).hexdigest() == sha256
    for name in REPORTS[:2]:
        assert f"chiptrial verify decisions/sentiment/{new.name}" in (new / name).read_text()
    assert ("Record", new.name) in openpyxl.load_workbook(new / "cost.xlsx")["Summary"].values


@pytest.mark.parametrize("name", REPORTS)
@pytest.mark.parametrize("claim", [(b"Run ort-int8", b"Run ort-fp32"), (b"34,033", b"14,033")])
def test_a_report_with_another_winner_or_total_fails_with_its_hash_mended(copy, name, claim):
    replace_in(copy / name, *claim)
    mend_hash(copy, name)
    assert "report" in (found := differences(copy)[0]) or name in found


def test_another_options_total_in_the_workbook_fails(copy):
    total = document_of(copy)["options"][1]["cases"]["base"]["total"]
    replace_in(copy / "cost.xlsx", f"<v>{int(total)}".encode(), b"<v>1")
    mend_hash(copy, "cost.xlsx")
    assert differences(copy)


@pytest.mark.parametrize("is_deleted", [False, True])
def test_a_report_whose_line_was_removed_fails(copy, is_deleted):
    files = document_of(copy)["files"]
    del files["report.html"]
    edit(copy, files=files)
    if is_deleted:
        (copy / "report.html").unlink()
    assert "report" in differences(copy)[0]


def test_another_date_in_the_id_fails(copy):
    record_id = document_of(copy)["id"]
    for name in [*REPORTS, "decision.json"]:
        replace_in(copy / name, record_id.encode(), f"2031{record_id[4:]}".encode())
    for name in REPORTS:
        mend_hash(copy, name)
    assert "no longer gives its id" in differences(copy)[0]


@pytest.mark.parametrize("gate", ["quality", "a repeated one"])
def test_a_longer_list_of_gates_not_applied_is_named(copy, gate):
    stored = document_of(copy)["gates_not_applied"]
    edit(copy, gates_not_applied=[*stored, gate if gate == "quality" else stored[0]])
    assert differences(copy)[0].startswith("gates_not_applied is a list of")


def test_a_new_record_cannot_pass_for_an_old_one_or_take_another_file(new, tmp_path):
    copy = shutil.copytree(new, tmp_path / "copy")
    for name in (".DS_Store", "~$cost.xlsx", "report-final.html"):
        (copy / name).write_text("x")
    assert differences(copy) == ["report-final.html was added after the record was written"]
    edit(copy, format_version=1)
    record, document = records.read_decision(copy)
    assert differences(copy)
    assert sealing.id_of(copy, document, record.context) != record.id


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("Desktop.ini", False),
        ("evidence/Icon\r", False),
        ("evidence/reference.parquet:Zone.Identifier", False),
        ("@eaDir/report.html@SynoResource", False),
        ("Thumbs.db.html", True),
        ("~$report.html", True),
    ],
)
def test_only_what_a_file_manager_leaves_may_be_added(new, tmp_path, name, counts):
    added = shutil.copytree(new, tmp_path / "copy") / name
    added.parent.mkdir(exist_ok=True)
    added.touch()
    assert (name in sealing.file_hashes(tmp_path / "copy")) == counts


@settings(max_examples=25)
@given(name=st.sampled_from(REPORTS[:2]), share=st.floats(0, 0.999))
def test_any_byte_of_a_report_changes_the_id(new, name, share):
    record, document = records.read_decision(new)
    whole = (new / name).read_bytes()
    at = int(share * len(whole))
    try:
        (new / name).write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        assert sealing.id_of(new, document, record.context) != record.id
    finally:
        (new / name).write_bytes(whole)


def git(folder, *words):
    who = ["-c", "user.name=a", "-c", "user.email=a@example.com"]
    subprocess.run(["git", *who, *words], cwd=folder, check=True, capture_output=True)


def commit_all(folder):
    git(folder, "add", ".")
    git(folder, "commit", "-m", "all")


def test_a_clone_with_windows_line_ends_verifies_and_lends_its_evidence(copy, tmp_path):
    git(copy, "init")
    commit_all(copy)
    git(tmp_path, "clone", "-c", "core.autocrlf=true", "copy", "clone")
    assert b"\r\n" in (tmp_path / "clone/report.html").read_bytes()
    assert differences(tmp_path / "clone") == []
    copy_evidence(tmp_path / "clone", document_of(copy)["files"], tmp_path / "draft")


def test_an_experiment_leaves_the_decision_in_force(tmp_path, monkeypatch):
    in_force = shutil.copytree(OLD, tmp_path / "decisions/sentiment" / document_of(OLD)["id"])
    edit(in_force, winner={"candidate": "ort-int8", "offer": "owned"})
    monkeypatch.setenv("DVC_EXP_NAME", "cheap-rent")
    record, folder = decided_again(tmp_path)
    assert folder == tmp_path / "experiments/sentiment" / record.id
    assert (record.experiment, record.supersedes, notice_of(record)) == ("cheap-rent", None, None)
    assert records.decision_in_force(tmp_path, "sentiment").record.id == in_force.name
    monkeypatch.delenv("DVC_EXP_NAME")
    assert notice_of(decided_again(tmp_path)[0])["supersedes"]["id"] == in_force.name


def test_dvc_tells_an_experiment_from_a_reproduction_of_its_stages(tmp_path):
    code = "from chiptrial.tracking.dvc_project import experiment_name as n; print('is', n())"
    stage = {"cmd": f'{sys.executable} -c "{code}"', "params": ["hourly"]}
    (tmp_path / "dvc.yaml").write_text(json.dumps({"stages": {"evaluate": stage}}))
    (tmp_path / "params.yaml").write_text("hourly: 1\n")
    git(tmp_path, "init")
    git(tmp_path, "config", "user.name", "a")
    git(tmp_path, "config", "user.email", "a@example.com")

    def dvc(*words):
        command, env = [sys.executable, "-m", "dvc", *words], os.environ | {"DVC_TEST": "1"}
        return subprocess.check_output(command, cwd=tmp_path, env=env, text=True)

    dvc("init")
    assert "is None" in dvc("repro")
    commit_all(tmp_path)
    assert "is cheap" in dvc("exp", "run", "-S", "hourly=0.5", "--name", "cheap")
