"""Approving with real SSH keys, and what is in force afterwards."""

import json
import shutil
import subprocess

import pytest

import chiptrial
from chiptrial.deployment.chosen import Chosen
from chiptrial.tracking.records import decision_in_force, latest_decision
from chiptrial.watch.events import notice_of
from support.price_lists import invoke
from support.reports import page_in
from support.stored import approver, decided_again
from support.watching import http_server

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("ssh-keygen"), reason="needs OpenSSH's ssh-keygen"),
]
RENT, DEAR = 0.05, 50


@pytest.fixture(scope="module")
def decided(tmp_path_factory):
    project = tmp_path_factory.mktemp("decided")
    return project, decided_again(project, hourly=RENT)[0]


@pytest.fixture
def project(decided, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(decided[0], tmp_path / "project"))
    return tmp_path / "project"


@pytest.fixture
def first(decided):
    return decided[1]


@pytest.fixture
def key(project):
    return approver(project)


def printed(*words, exit_code=0):
    done = invoke(*words, "--json")
    assert done.exit_code == exit_code, done.output
    return json.loads(done.stdout)


def approve(record, key, **keys):
    return printed("approve", record.path, "--key", key, "--reason", "a pilot", **keys)


def in_force(project):
    stored = decision_in_force(project, "sentiment")
    return stored and stored.record.id


def test_verify_names_the_approver_and_openssh_alone_agrees(project, first, key):
    file = approve(first, key)["file"]
    said = invoke("verify", first.path).output
    assert "Approved by approver@example.com on" in said
    assert "Reason: a pilot" in said
    check = ["-f", "allowed_signers", "-I", "approver@example.com", "-n", "chiptrial-approval"]
    statement = (project / file).read_bytes()
    command = ["ssh-keygen", "-Y", "verify", *check, "-s", f"{file}.sig"]
    assert subprocess.run(command, input=statement, capture_output=True).returncode == 0


def test_what_may_not_be_approved_leaves_no_file(project, first, key, monkeypatch):
    def refusal(path, *flags):
        return " ".join(printed("approve", path, *flags, exit_code=2)["errors"])

    signed = "--reason", "a pilot", "--key"
    assert first.to_settle[0] in refusal(first.path, "--key", key, "--reason", " ")
    assert "is not one that" in refusal(first.path, *signed, approver(project, "other", False))
    assert "cannot sign" in refusal(first.path, *signed, project / "absent")
    assert "This is a copy" in refusal(shutil.copytree(first.path, "copy"), *signed, key)
    assert "no winner" in refusal(decided_again(project, until="compile")[1], *signed, key)
    monkeypatch.setenv("HOME", str(project))
    assert "no SSH key" in refusal(first.path, *signed[:2])
    (project / "allowed_signers").unlink()
    assert "nobody may approve" in refusal(first.path, *signed, key)
    (first.path / "report.html").write_text("another")
    assert "does not verify" in refusal(first.path, *signed, key)
    assert list(project.rglob("*.approved-*")) == []


@pytest.mark.parametrize(
    ("pattern", "change", "said"),
    [
        ("**/*.approved-*.json", lambda b: b.replace(b"a pilot", b"for good"), "was changed after"),
        ("**/*.approved-*.json", lambda b: b[:20], "is damaged"),
        ("**/*.sig", lambda b: b"", "was changed after"),
        ("**/decision.json", lambda b: b.replace(b"USD", b"EUR"), "with another content"),
        ("allowed_signers", lambda b: b"", "is not one that"),
        ("allowed_signers", lambda b: b.replace(b" ", b' valid-before="20200101" ', 1), "not one"),
    ],
)
def test_an_approval_that_no_longer_holds_fails_and_promotes_nothing(
    project, first, key, pattern, change, said
):
    approve(first, key)
    (file,) = project.glob(pattern)
    file.write_bytes(change(file.read_bytes()))
    assert said in printed("verify", first.path, exit_code=3)["differences"][-1]
    assert in_force(project) is None


def test_a_copy_with_windows_line_ends_verifies_against_named_signers(
    project, first, key, tmp_path
):
    approve(first, key)
    copy = shutil.copytree(first.path.parent, tmp_path / "copy")
    signers = (project / "allowed_signers").rename(tmp_path / "signers")
    for file in (signers, *copy.glob("*.approved-*"), *copy.glob("*/decision.json")):
        file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    assert "cannot be read" in chiptrial.verify(copy / first.id)[0]
    assert printed("verify", copy / first.id, "--allowed-signers", signers)["approvals"]


def test_an_approval_does_not_move_to_another_record(project, first, key):
    second, folder = decided_again(project, hourly=DEAR)
    approve(first, key)
    for file in list(project.rglob("*.approved-*")):
        shutil.copy(file, file.with_name(file.name.replace(first.id, second.id)))
    assert "another content" in chiptrial.verify(folder)[0]
    assert in_force(project) == first.id


def test_later_decisions_are_proposals_until_one_is_approved(project, first, key, monkeypatch):
    approve(first, key)
    decided_again(project, hourly=RENT * 1.1)
    new, folder = decided_again(project, hourly=DEAR)
    assert (new.proposal, new.supersedes.id) == (True, first.id)
    assert new.winner != first.winner
    assert (in_force(project), latest_decision(project, "sentiment").record.id) == (
        first.id,
        new.id,
    )
    assert notice_of(new)["event"] == "chiptrial.decision.proposed"
    assert "is not in force until it is approved. It would replace" in page_in(folder).text
    listed = printed("history")["decisions"]
    assert [(e["in_force"], e["proposal"]) for e in listed] == [(True, False), *[(False, True)] * 2]
    assert Chosen.of(folder.parent, None).stored.record.id == first.id
    assert "is not the approved decision" in Chosen.of(folder, None).doubts[0]

    heard = []

    def hear(method, path, headers, body):
        heard.append(json.loads(body))
        return 200, b""

    with http_server(hear) as url:
        monkeypatch.setenv("CHIPTRIAL_NOTIFY_URL", url)
        approve(new, key)
        assert in_force(project) == new.id
        approve(first, key)
    assert in_force(project) == first.id
    changes = [(each["event"], each["record"]) for each in heard]
    assert changes == [("chiptrial.winner.changed", each.id) for each in (new, first)]
