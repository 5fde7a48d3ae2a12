"""Puts a record in force: it is checked and signed, and then MLflow and any listener are told."""

import os
from dataclasses import dataclass
from pathlib import Path

from chiptrial.errors import InputError
from chiptrial.masking import cause_of
from chiptrial.spec.record.schema import Record, RunCause
from chiptrial.tracking import mlflow_store, records
from chiptrial.tracking.approvals import Approval, project_of, sign_record
from chiptrial.tracking.tracker import catch_up
from chiptrial.verification import own_differences
from chiptrial.watch import events
from chiptrial.watch.superseding import superseded


@dataclass(frozen=True)
class Approved:
    record: Record
    approval: Approval
    warnings: list[str]  # of who could not be told


def approve(path: Path, key: Path | None, reason: str | None) -> Approved:
    folder = Path(os.path.normpath(records.record_folder(path).absolute()))
    project, reason = project_of(folder.parent), (reason or "").strip() or None
    if found := own_differences(folder):
        raise InputError(f"{folder.name} does not verify: {found[0]}. Restore it, or run again.")
    new = records.read_record(folder)
    _check(new.record, folder == records.folder_of(project, new.record), reason)
    old = records.decision_in_force(project, new.record.workload)
    approval = sign_record(folder, new.record.workload, key, reason)
    warnings = _tell_mlflow(project, new.record.workload)
    if old and old.record.winner != new.record.winner:
        notice = events.approval_notice(new.record, superseded(old, new, RunCause()), approval)
        warnings += events.announce(project, notice, approval.file.stem, events.has_prefect())
    return Approved(new.record, approval, warnings)


def _check(record: Record, is_in_its_place: bool, reason: str | None) -> None:
    if record.reproduces or record.experiment:
        what = "a reproduction" if record.reproduces else "a DVC experiment"
        raise InputError(f"{record.id} is {what}, which is never in force. Use `chiptrial run`.")
    if record.winner is None:
        raise InputError(f"{record.id} has no winner to approve. {record.why}")
    if not is_in_its_place:
        raise InputError(f"This is a copy. Approve {record.path}, in its project.")
    if record.status == "provisional" and not reason:
        raise InputError(
            f"{record.id} is provisional. Settle what is open, or say with --reason why it may be "
            "signed all the same:",
            *(f"- {each}" for each in record.to_settle),
        )


def _tell_mlflow(project: Path, name: str) -> list[str]:
    try:
        if mlflow_store.outside_uri() or mlflow_store.database(project).exists():
            catch_up(project, name)
    except Exception as error:  # each kind of store has errors of its own
        return [f"MLflow does not show it yet ({cause_of(error)}). The next run here sees to that."]
    return []
