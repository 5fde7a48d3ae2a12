"""The files that a candidate's replicas read, which are those that a deployment needs.

prepared/   the tokenizer and the signature
export/     the exported model, unless the build holds all of it
built/      the compiler's output
workload/   the files that the candidate and the pipeline name, as they lie beside the workload
"""

import functools
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from chiptrial.execution.cache import hashes_in
from chiptrial.execution.worker import RESULT_FILE
from chiptrial.inputs.code_files import files_behind
from chiptrial.inputs.named_files import named_paths
from chiptrial.ml_tasks.text_generation.logged import CONVERSATIONS_FILE
from chiptrial.models.exported import MODEL_FILES, RECIPE_FILE
from chiptrial.project import STATE_FOLDER
from chiptrial.serve.deployed import BUILT, EXPORT, PREPARED, WORKLOAD
from chiptrial.spec.base import file_sha256
from chiptrial.spec.builds import ServedFiles
from chiptrial.spec.workload.reading import TrialSpec
from chiptrial.targets.servers._engines import CHECKPOINT_FOLDERS
from chiptrial.trial.candidate import CandidateTrial
from chiptrial.trial.serving_trial import ServingTrial


def served_files(trial: CandidateTrial) -> ServedFiles | None:
    """None until it is built, and for a kind that serves nothing."""
    if not (folders := _folders(trial)):
        return None
    assert trial.steps
    model = trial.model.model_path(trial.steps.target.model_format)
    hashes = {place: sha256 for place, _, sha256 in cached_files(trial)}
    return ServedFiles(
        model=f"{PREPARED if model.parent == folders[PREPARED] else EXPORT}/{model.name}",
        sha256=hashes | dict(_named_files(trial.context.spec, trial.name)),
    )


def cached_files(trial: CandidateTrial) -> Iterator[tuple[str, Path, str]]:
    """Those that steps made: each one's place, its path in its step's folder, and its hash."""
    for part, folder in _folders(trial).items():
        for name, sha256 in hashes_in(folder).items():
            if name not in (RESULT_FILE, CONVERSATIONS_FILE):
                yield f"{part}/{name}", folder / name, sha256


def builds_folder(project: Path) -> Path:
    """Holds the files that came home from other hosts, each named by its hash."""
    return project / STATE_FOLDER / "builds"


def is_of_a_checkpoint(place: str) -> bool:
    """Whether it is only a copy, which can be fetched again at the pinned commit."""
    part, folder, *rest = PurePosixPath(place).parts
    if part == BUILT:
        return bool(rest) and folder in CHECKPOINT_FOLDERS
    return part != WORKLOAD and folder == MODEL_FILES["transformers"] and rest != [RECIPE_FILE]


def _folders(trial: CandidateTrial) -> dict[str, Path]:
    steps = trial.steps
    if not isinstance(steps, ServingTrial) or steps.target.serving == "url" or not trial.taken:
        return {}
    if not trial.runner.peek(build := steps.compile(trial.deployment)):
        return {}
    folders = {PREPARED: trial.model.prepared, BUILT: trial.runner.folder(build)}
    export = trial.model.model_path(steps.target.model_format).parent
    is_read = steps.target.needs_weights and not steps.target.builds_whole_model
    return folders | ({EXPORT: export} if is_read and export != folders[PREPARED] else {})


def _named_files(spec: TrialSpec, candidate: str) -> Iterator[tuple[str, str]]:
    """One that lies outside the workload's folder is listed by its name alone, after `..`."""
    folder = spec.file.path.parent
    for named in named_paths(spec):
        if named.place[0] == "pipeline" or named.place[:3] == ("candidates", candidate, "settings"):
            for file in sorted(files_behind(named.path, folder)):
                name = os.path.relpath(file, folder)
                is_outside = name.startswith("../") or named.stated[0] in "/~"
                sha256 = _sha256(file.absolute(), file.stat().st_mtime_ns)
                yield f"{WORKLOAD}/{f'../{file.name}' if is_outside else name}", sha256


@functools.cache  # evidence is written after every step, and a GGUF file takes seconds to hash
def _sha256(file: Path, mtime_ns: int) -> str:
    return file_sha256(file)
