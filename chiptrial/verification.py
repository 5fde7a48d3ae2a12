"""Recomputes a record from its raw evidence, and names whatever differs."""

import json
import logging
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from chiptrial.decision.candidates import results_of
from chiptrial.decision.decide import decide
from chiptrial.kinds import Kind
from chiptrial.report.claims import misstatements
from chiptrial.spec.record.schema import REPORT_FILES, Record
from chiptrial.tracking import records
from chiptrial.tracking.approvals import Approvals, record_approvals
from chiptrial.tracking.sealing import DECISION_FILE, file_hashes, id_of

log = logging.getLogger(__name__)

_TOLERANCE = 1e-6  # another processor or NumPy may round the last digits differently
# Another version may word the same result differently. The id guards the wording instead.
_PROSE = {"why", "to_settle", "reason", "detail", "notes", "warnings"}


def differences(folder: Path, signers: Path | None = None) -> list[str]:
    """Empty if the record holds, and so does each approval beside it."""
    return [*own_differences(folder), *approvals_of(folder, signers).problems]


def approvals_of(folder: Path, signers: Path | None = None) -> Approvals:
    try:
        return record_approvals(folder, records.read_decision(folder)[0].id, signers)
    except records.DamagedRecordError:  # which is among its own differences
        return Approvals([], [])


def own_differences(folder: Path) -> list[str]:
    try:
        record, document = records.read_decision(folder)
    except records.DamagedRecordError as error:
        return [str(error)]
    if found := [*_changed_files(folder, record), *_recomputed(folder, record, document)]:
        return found
    if record.format_version == 1 and (found := list(misstatements(folder, record))):
        return found
    if record.id != id_of(folder, document, record.context):
        edited = DECISION_FILE if record.format_version == 1 else f"{DECISION_FILE} or a report"
        return [f"{edited} was edited: the record's content no longer gives its id"]
    return []


def _changed_files(folder: Path, record: Record) -> Iterator[str]:
    present = file_hashes(folder, record.files)
    for name, sha256 in record.files.items():
        if name not in present:
            yield f"{name} is missing"
        elif present[name] != sha256:
            yield f"{name} was changed after the record was written"
    for name in sorted(present.keys() - record.files.keys()):
        if name in REPORT_FILES:
            yield f"{name} is not among the files that {DECISION_FILE} lists"
        # Format 1 let people keep their own files beside the reports.
        elif record.format_version > 1 or name.startswith(f"{records.EVIDENCE_FOLDER}/"):
            yield f"{name} was added after the record was written"


def _recomputed(folder: Path, record: Record, document: dict[str, Any]) -> list[str]:
    try:
        workload, prices = records.read_inputs(folder)
        evidence = records.read_all_evidence(folder, workload)
        kind = Kind.of(workload)
        results = results_of(workload, record.context, evidence, judge=kind.judge)
        decision = decide(workload, prices, results, record.context, sizing=kind.sizing)
    except Exception as error:  # an edited table can break any step, in any way
        log.debug("%s cannot be recomputed", folder, exc_info=True)
        cause = " ".join(f"{type(error).__name__}: {error}".split())[:300]
        return [f"the decision cannot be recomputed from these files ({cause})"]
    fresh = json.loads(decision.model_dump_json())
    if record.format_version == 1:  # its release knew fewer gates
        known = dict.fromkeys(record.gates_not_applied)
        fresh["gates_not_applied"] = [name for name in known if name in decision.gates_not_applied]
    return list(_compare("", document, fresh))


def _compare(key: str, stored: Any, fresh: Any) -> Iterator[str]:
    if isinstance(stored, dict) and isinstance(fresh, dict):
        # Only the keys of both: a later version adds some.
        for name in fresh:
            if name in stored and name not in _PROSE:
                yield from _compare(f"{key}.{name}", stored[name], fresh[name])
    elif isinstance(stored, list) and isinstance(fresh, list) and len(stored) == len(fresh):
        for index, (ours, theirs) in enumerate(zip(stored, fresh, strict=True)):
            label = theirs.get("name", index) if isinstance(theirs, dict) else index
            yield from _compare(f"{key}[{label}]", ours, theirs)
    elif not _is_same(stored, fresh):
        yield f"{key[1:]} is {_shown(stored)}, and the evidence gives {_shown(fresh)}"


def _is_same(stored: Any, fresh: Any) -> bool:
    if isinstance(stored, float) and isinstance(fresh, float):
        return math.isclose(stored, fresh, rel_tol=_TOLERANCE, abs_tol=1e-9)
    return bool(stored == fresh)


def _shown(value: Any) -> str:
    if isinstance(value, list):
        return f"a list of {len(value)}"
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 120 else f"{text[:117]}..."
