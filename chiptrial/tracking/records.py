"""A record's folder: written whole or not at all, and read back anywhere."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from chiptrial.errors import InputError
from chiptrial.spec.evidence.schema import Evidence, candidate_folder, read_evidence
from chiptrial.spec.files.yaml_file import read_yaml
from chiptrial.spec.files.yaml_syntax import yaml_text
from chiptrial.spec.prices.schema import Prices
from chiptrial.spec.record.schema import DECISIONS_FOLDER as DECISIONS_FOLDER
from chiptrial.spec.record.schema import FORMAT_VERSION, Decision, Provenance, Record, RecordContext
from chiptrial.spec.workload.schema import Workload
from chiptrial.tracking.approvals import workload_approvals
from chiptrial.tracking.sealing import DECISION_FILE, blank_id, file_hashes, fill_in_id, id_of

WORKLOAD_FILE = "workload.yaml"
PRICES_FILE = "prices.yaml"
EVIDENCE_FOLDER = "evidence"


@dataclass(frozen=True)
class StoredRecord:
    record: Record
    workload: Workload
    prices: Prices


def write_inputs(draft: Path, workload: Workload, prices: Prices) -> None:
    """With every default spelt out, so that a later change of defaults leaves the record alone."""
    for name, value in ((WORKLOAD_FILE, workload), (PRICES_FILE, prices)):
        text = yaml_text(value.model_dump(mode="json", exclude_none=True))
        (draft / name).write_text(text, encoding="utf-8")


def read_inputs(folder: Path) -> tuple[Workload, Prices]:
    """Without the checks on a user's own files, which a later release may make stricter."""
    workload, prices = (read_yaml(folder / name) for name in (WORKLOAD_FILE, PRICES_FILE))
    return workload.parse(Workload), prices.parse(Prices)


def read_all_evidence(folder: Path, workload: Workload) -> dict[str, Evidence]:
    evidence = folder / EVIDENCE_FOLDER
    names = (candidate.name for candidate in workload.candidates)
    return {n: read_evidence(evidence, n) for n in names if candidate_folder(evidence, n).is_dir()}


def make_record(
    name: str, decision: Decision, context: RecordContext, provenance: Provenance
) -> Record:
    """With a blank id and no files, until it is published."""
    identity = {"id": blank_id(context), "workload": name, "files": {}}
    return Record.model_validate(
        dict(decision) | identity | {"context": context, "provenance": provenance}
    )


def publish(draft: Path, record: Record, project: Path) -> tuple[Record, Path]:
    """Give the finished draft its id, and move it into place in one step."""
    document = json.loads(record.model_dump_json()) | {"files": file_hashes(draft)}
    record_id = id_of(draft, document, record.context)
    fill_in_id(draft, record.id, record_id)
    record = record.model_copy(update={"id": record_id, "files": file_hashes(draft)})
    (draft / DECISION_FILE).write_text(record.model_dump_json(indent=2) + "\n", encoding="utf-8")
    folder = folder_of(project, record)
    folder.parent.mkdir(parents=True, exist_ok=True)
    # The decisions may be on another disk, where a move is a copy that can be cut short.
    for cut_short in folder.parent.glob(".[0-9]*T*Z-*/"):
        shutil.rmtree(cut_short, ignore_errors=True)
    hidden = folder.with_name(f".{record.id}")
    shutil.move(draft, hidden)
    hidden.rename(folder)
    return record, folder


def folder_of(project: Path, record: Record) -> Path:
    return project / record.path


def latest_record(records: Path) -> Path | None:
    """The newest in the folder of one workload's records."""
    return max(record_folders(records), default=None)


def record_folders(records: Path) -> list[Path]:
    """All in the folder of one workload's records, oldest first."""
    return sorted(path.parent for path in records.glob(f"[0-9]*/{DECISION_FILE}"))


def decision_in_force(project: Path, name: str) -> StoredRecord | None:
    """The one that was approved last, or the latest while the workload has no approval."""
    approvals = workload_approvals(home := project / DECISIONS_FOLDER / name)
    if not approvals.are_used:
        return latest_decision(project, name)
    return read_record(home / approvals.in_force) if approvals.in_force else None


def latest_decision(project: Path, name: str) -> StoredRecord | None:
    """The newest record of a workload that was not stopped early. It may be a proposal."""
    for folder in reversed(record_folders(project / DECISIONS_FOLDER / name)):
        record, _ = read_decision(folder)
        if record.status != "partial":
            return StoredRecord(record, *read_inputs(folder))
    return None


def record_folder(path: Path) -> Path:
    """From a record's folder or its decision.json, or the newest of a workload's records."""
    folder = path.parent if path.name == DECISION_FILE else path
    found = folder if (folder / DECISION_FILE).is_file() else latest_record(folder)
    if found is None:
        raise InputError(
            f"{path} is not a record: it has no {DECISION_FILE}. "
            f"Give a folder such as {DECISIONS_FOLDER}/WORKLOAD/ID."
        )
    return found


class DamagedRecordError(InputError):
    pass


def read_decision(folder: Path) -> tuple[Record, dict[str, Any]]:
    """The record, and its JSON as it was stored."""
    path = folder / DECISION_FILE
    remedy = "Restore it from MLflow or a backup."
    try:
        document = json.loads(path.read_bytes())
        if (version := document["format_version"]) > FORMAT_VERSION:
            raise InputError(f"{path} has format {version}, which is newer. Upgrade chiptrial.")
        return Record.model_validate(document), document
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"]))
        raise DamagedRecordError(f"{path}: {key} is wrong ({first['msg']}). {remedy}") from None
    except (OSError, ValueError, TypeError, KeyError, RecursionError):
        raise DamagedRecordError(f"{path} is not a record's JSON. {remedy}") from None


def read_record(path: Path) -> StoredRecord:
    folder = record_folder(path)
    return StoredRecord(read_decision(folder)[0], *read_inputs(folder))
