"""Approvals: signed statements beside a workload's records, and what they leave in force.

They lie beside a record because its folder is sealed, and its id would no longer hold.
"""

import datetime
import glob
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import AwareDatetime

from chiptrial.errors import InputError
from chiptrial.project import write_whole
from chiptrial.spec.base import Spec, digest
from chiptrial.spec.record.schema import DECISIONS_FOLDER
from chiptrial.tracking import signatures
from chiptrial.tracking.sealing import DECISION_FILE

SIGNERS_FILE = "allowed_signers"
_INFIX = ".approved-"

Standing = Literal["in force", "proposal", "superseded"]


class Statement(Spec):
    """What is signed."""

    workload: str
    record: str
    sha256: str  # of decision.json's content, which lists the hash of every other file
    approved_at: AwareDatetime
    reason: str | None = None


@dataclass(frozen=True)
class Approval:
    statement: Statement
    approver: str
    file: Path

    def __str__(self) -> str:
        reason = f" Reason: {self.statement.reason}" if self.statement.reason else ""
        at = self.statement.approved_at.astimezone(datetime.UTC)
        return f"Approved by {self.approver} on {at:%Y-%m-%d %H:%M} UTC.{reason}"

    @property
    def files(self) -> tuple[Path, Path]:
        return self.file, _signature_of(self.file)

    def document(self) -> dict[str, Any]:
        signed = self.statement.model_dump(mode="json", include={"approved_at", "reason"})
        return {"approver": self.approver, **signed, "file": str(self.file)}


@dataclass(frozen=True)
class Approvals:
    holding: list[Approval]  # oldest first
    problems: list[str]  # one for each of the others

    @property
    def are_used(self) -> bool:
        """One that no longer holds counts too, or its loss would put every proposal in force."""
        return bool(self.holding or self.problems)

    @property
    def in_force(self) -> str | None:
        """The record that was approved last, so that approving an earlier one goes back to it."""
        return self.holding[-1].statement.record if self.holding else None

    def of(self, record_id: str) -> list[Approval]:
        return [each for each in self.holding if each.statement.record == record_id]

    def standing(self, record_id: str, latest_id: str) -> Standing:
        if record_id == (self.in_force if self.are_used else latest_id):
            return "in force"
        is_later = self.are_used and record_id > (self.in_force or "")
        return "proposal" if is_later and not self.of(record_id) else "superseded"


def project_of(home: Path) -> Path:
    """Of a folder of records. A copy that lies elsewhere goes by the current project."""
    parent = Path(os.path.normpath(home.absolute())).parent
    return parent.parent if parent.name == DECISIONS_FOLDER else Path.cwd()


def workload_approvals(home: Path) -> Approvals:
    """Of all the records in this folder."""
    files = sorted(home.glob(f"[0-9]*{_INFIX}*.json"))
    signed = {file: home / file.name.partition(_INFIX)[0] for file in files}
    return _checked(signed, project_of(home) / SIGNERS_FILE)


def record_approvals(folder: Path, record_id: str, signers: Path | None = None) -> Approvals:
    home = Path(os.path.normpath(folder.absolute())).parent
    files = sorted(home.glob(f"{glob.escape(Path(record_id).name)}{_INFIX}*.json"))
    return _checked(dict.fromkeys(files, folder), signers or project_of(home) / SIGNERS_FILE)


def sign_record(folder: Path, workload: str, key: Path | None, reason: str | None) -> Approval:
    """Writes nothing unless the project allows the key."""
    allowed, now = project_of(folder.parent) / SIGNERS_FILE, datetime.datetime.now(datetime.UTC)
    remedy = "For each approver, it needs a line with their name and then their public key."
    if not allowed.is_file():
        raise InputError(f"There is no {allowed}, so nobody may approve. {remedy}")
    statement = Statement(
        workload=workload,
        record=folder.name,
        sha256=_sha256(folder),
        approved_at=now,
        reason=reason,
    )
    text, key = statement.model_dump_json(), key or signatures.usual_key()  # no line end to convert
    signature = signatures.sign(text.encode(), key)
    try:
        approver = signatures.signer(text.encode(), signature, allowed, now)
    except InputError as error:
        raise InputError(f"{key} cannot approve: {error}. {remedy}") from None
    file = folder.with_name(f"{folder.name}{_INFIX}{now:%Y%m%dT%H%M%S%fZ}.json")
    write_whole(_signature_of(file), signature.decode())  # first, as only the other is looked for
    write_whole(file, text)
    return Approval(statement, approver, file)


def _checked(folders: dict[Path, Path], allowed: Path) -> Approvals:
    holding, problems = [], []
    for file, folder in folders.items():
        try:
            holding.append(_approval(file, folder, allowed))
        except InputError as error:
            problems.append(f"the approval {file.name} does not hold: {error}")
    return Approvals(sorted(holding, key=lambda each: each.statement.approved_at), problems)


def _approval(file: Path, folder: Path, allowed: Path) -> Approval:
    try:
        content, signature = file.read_bytes(), _signature_of(file).read_bytes()
        statement, sha256 = Statement.model_validate_json(content), _sha256(folder)
        approver = signatures.signer(content, signature, allowed, statement.approved_at)
    except OSError as error:
        raise InputError(f"{error.filename} cannot be read ({error.strerror})") from None
    except (ValueError, OverflowError, RecursionError):
        raise InputError(f"it, or its record's {DECISION_FILE}, is damaged") from None
    if statement.sha256 != sha256 or statement.record != file.name.partition(_INFIX)[0]:
        raise InputError("it was signed for a record with another content")
    return Approval(statement, approver, file)


def _sha256(folder: Path) -> str:
    """In full, since the eight digits of an id are too few to sign."""
    return digest(json.loads((folder / DECISION_FILE).read_bytes()))


def _signature_of(file: Path) -> Path:
    return file.with_name(f"{file.name}.sig")
