"""One candidate's evidence as one file, to carry from the host that measured it.

The archive holds its label, the candidate's own files, and under `shared/` those that lie beside
the candidates' folders, such as the reference model's answers.
"""

import contextlib
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path

from chiptrial.errors import InputError
from chiptrial.project import replacing
from chiptrial.spec.base import Name, Spec, file_sha256
from chiptrial.spec.candidate import Deployment
from chiptrial.spec.evidence.schema import (
    EVIDENCE_FILE,
    CandidateEvidence,
    Conditions,
    Evidence,
    Stop,
    candidate_folder,
    read_evidence,
)
from chiptrial.spec.evidence.scores import REFERENCE_FILE
from chiptrial.spec.portable import portable
from chiptrial.spec.record.schema import GatesVersion
from chiptrial.tracking.gates import add_gates

IMPORTED_FOLDER = "imported"
_LABEL_FILE = "bundle.json"
_SHARED = "shared/"
_MAX_UNPACKED_BYTES = 4 * 2**30
_PART = r"\w[\w.+=@ -]*"
_MEMBER = re.compile(rf"{_SHARED}{_PART}|(?!{_SHARED})({_PART}/)*{_PART}")
# A record is opened by browsers and test runners, so a file of any other type is made inert.
_DATA = (".parquet", ".json", ".jsonl", ".csv", ".tsv", ".txt", ".log", ".yaml", ".png", ".bin")
_DAMAGE = (OSError, ValueError, LookupError, TypeError, RuntimeError, EOFError, zlib.error)


class Label(Spec):
    format_version: int = 1
    workload: Name
    candidate: Name
    gates: GatesVersion  # in force when it was measured
    inputs_sha256: dict[str, str] = {}  # of the files that the workload named there
    members_sha256: dict[str, str] | None = None  # the first bundles list none
    node: list[str] = []  # the host that measured it: for Ray, its node's id too
    steps: int = 0  # how many it had taken, if its trial there is unfinished


def is_bundle(path: Path) -> bool:
    """Any archive but a workbook, so that one which was cut short is reported as such."""
    try:
        with path.open("rb") as file:
            is_archive = file.read(2) == b"PK"
    except OSError:
        return False
    with contextlib.suppress(*_DAMAGE, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return "xl/workbook.xml" not in archive.namelist()
    return is_archive or path.suffix == ".zip"


def pack(evidence: Path, label: Label, out: Path) -> None:
    folder = candidate_folder(evidence, label.candidate)
    members = {f"{_SHARED}{path.name}": path for path in evidence.iterdir()}
    members |= {path.relative_to(folder).as_posix(): path for path in folder.rglob("*")}
    members = {n: p for n, p in sorted(members.items()) if p.is_file() and p.name[0] != "."}
    listed = {"members_sha256": {name: file_sha256(path) for name, path in members.items()}}
    with (
        replacing(out) as partial,
        zipfile.ZipFile(partial, "w", strict_timestamps=False) as bundle,
    ):
        bundle.writestr(_LABEL_FILE, label.model_copy(update=listed).model_dump_json())
        for name, path in members.items():
            bundle.write(path, name)


def unpack(path: Path, evidence: Path) -> Label:
    """Writes plain files, in the candidate's folder or beside it, and replaces no shared one."""
    with zipfile.ZipFile(path) as bundle:
        if sum(member.file_size for member in bundle.infolist()) > _MAX_UNPACKED_BYTES:
            raise ValueError("it is too large")
        label = Label.model_validate_json(bundle.read(_LABEL_FILE))
        listed = label.members_sha256
        names = [name for name in bundle.namelist() if name != _LABEL_FILE and name[-1] != "/"]
        places = {name: _place(name, evidence, label.candidate) for name in listed or names}
        for name, place in places.items():
            if place.parent == evidence and place.exists():
                continue
            place.parent.mkdir(parents=True, exist_ok=True)
            with bundle.open(name) as packed, place.open("wb") as file:
                shutil.copyfileobj(packed, file)
            if listed and file_sha256(place) != listed[name]:
                raise ValueError(f"{name} was changed")
    return label


def _place(name: str, evidence: Path, candidate: str) -> Path:
    if not _MEMBER.fullmatch(name):
        raise ValueError(f"{name!r} lies outside its folder")
    is_shared = name.startswith(_SHARED) or name == REFERENCE_FILE
    name = name.removeprefix(_SHARED) + ("" if name.endswith(_DATA) else ".bin")
    return (evidence if is_shared else candidate_folder(evidence, candidate)) / name


def read_bundle(path: Path) -> tuple[Label, Evidence]:
    with tempfile.TemporaryDirectory(prefix="chiptrial-") as scratch:
        try:
            label = unpack(path, Path(scratch))
            evidence = read_evidence(Path(scratch), label.candidate)
            if evidence.about.name != label.candidate:
                raise ValueError(f"it names both {label.candidate} and {evidence.about.name}")
        except (*_DAMAGE, zipfile.BadZipFile) as error:
            cause = str(error).replace(scratch, "").partition("\n")[0][:200]
            raise InputError(
                f"{path} is not whole evidence from this version of `chiptrial measure` "
                f"({cause}). Copy it again, or measure again."
            ) from None
    return label, evidence


def difference(
    label: Label,
    about: CandidateEvidence,
    conditions: Conditions,
    stated: Deployment,
    inputs_sha256: Mapping[str, str],
) -> str:
    """The first field that is not what a workload asks for. Only files on both hosts count."""
    theirs = label.inputs_sha256
    changed = (key for key, ours in inputs_sha256.items() if theirs.get(key, ours) != ours)
    if key := next(changed, None):
        return f"its {key} had another content"
    return about.unlike(portable(conditions), stated)


def mark_stopped(evidence: Path, candidate: str, stop: Stop, keeps_measurements: bool) -> None:
    """Amend an unpacked candidate whose trial turned out not to be whole."""
    folder = candidate_folder(evidence, candidate)
    about = CandidateEvidence.model_validate_json((folder / EVIDENCE_FILE).read_bytes())
    if not keeps_measurements:
        built = about.model_dump(include={"name", "deployment", "conditions", "host", "build"})
        about = CandidateEvidence.model_validate(built)
        shutil.rmtree(folder)
        folder.mkdir()
    (folder / EVIDENCE_FILE).write_text(
        about.model_copy(update={"stop": stop}).model_dump_json(indent=2)
    )


def store(path: Path, label: Label, project: Path) -> Path:
    """Numbered, since a clone has no dates. Importing never overwrites earlier evidence."""
    add_gates(project, label.workload, label.gates)
    folder = project / IMPORTED_FOLDER / label.workload / label.candidate
    name, earlier = f"{file_sha256(path)[:12]}.zip", kept(project, label.workload, label.candidate)
    number = 1 + max(map(_number, earlier), default=0)
    with replacing(new := folder / f"{number}-{name}") as partial:
        shutil.copyfile(path, partial)
    for same in (each for each in earlier if each.name.endswith(name)):
        same.unlink()
    return new


def kept(project: Path, workload: str, candidate: str) -> list[Path]:
    """The latest import first."""
    paths = (project / IMPORTED_FOLDER / workload / candidate).glob("*.zip")
    return sorted(paths, key=lambda path: (_number(path), path.stat().st_mtime_ns), reverse=True)


def _number(path: Path) -> int:
    found = re.match(r"(\d+)-", path.name)
    return int(found[1]) if found else 0
