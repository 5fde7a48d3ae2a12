"""The two jobs of `chiptrial import`. Each checks all of its input before it stores any."""

import logging
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from chiptrial.cli import params
from chiptrial.errors import InputError, did_you_mean
from chiptrial.inputs.benchmarks.reading import read_results
from chiptrial.inputs.expectations import request_problems
from chiptrial.inputs.named_files import files_sha256
from chiptrial.kinds import Kind
from chiptrial.ml_tasks import read_workload
from chiptrial.preflight import read_inputs
from chiptrial.printable import plain
from chiptrial.report.imported import NO_GATE, text_table
from chiptrial.spec.accelerator_names import same_accelerator
from chiptrial.spec.evidence.imported import ImportedResult
from chiptrial.spec.evidence.schema import Evidence
from chiptrial.spec.files.yaml_file import read_yaml
from chiptrial.spec.processor import NOT_RECORDED
from chiptrial.spec.profiles import PROFILES
from chiptrial.spec.workload.reading import TrialSpec
from chiptrial.tracking import bundles
from chiptrial.tracking.imports import results_folder, store_results
from chiptrial.tracking.registered_models import with_registered_model
from chiptrial.trial.context import open_context

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ImportSummary:
    path: Path  # where it is stored
    results: list[dict[str, Any]]
    lines: list[str]
    notes: list[str] = field(default_factory=list)  # of the files that were passed over


def import_bundle(path: Path, workload: Path | None, candidate: str | None) -> ImportSummary:
    label, evidence = bundles.read_bundle(path)
    if candidate and candidate != label.candidate:
        raise InputError(f"{path} is evidence of {label.candidate}. Leave out --candidate.")
    if against := params.workload_path(workload) if workload else _usual_workload(label):
        _check_fit(path, label, evidence, against)
    if problems := request_problems(evidence.tables):
        raise InputError(f"{path}: {'; '.join(problems)}. Measure it again.")
    about = evidence.about
    result = {"candidate": about.name, **Kind(about.conditions.kind).judge.summary(evidence)}
    copy = bundles.store(path, label, Path())
    command = f"chiptrial run --profile {about.conditions.profile}"
    lines = [f"Kept as {copy}. `{command}` uses it for {label.candidate}."]
    unknown = "" if about.host.processor else f", whose family and model are {NOT_RECORDED}"
    lines.append(plain(f"Its host had {about.host.description}{unknown}."))
    if about.stop:
        lines.append(plain(f"Its trial stopped at {about.stop.stage}: {about.stop.reason}"))
    return ImportSummary(copy, [result], lines)


def _usual_workload(label: bundles.Label) -> Path | None:
    """The project's default one, if the evidence is for it. Any other is checked by its run."""
    try:
        path = params.workload_path(None)
        return path if read_yaml(path).data.get("name") == label.workload else None
    except InputError as error:
        log.debug("The evidence is checked against no workload: %s", error)
        return None


def _check_fit(path: Path, label: bundles.Label, evidence: Evidence, workload: Path) -> None:
    inputs, about = read_inputs(workload), evidence.about
    stated = inputs.spec.workload
    candidate = next((each for each in stated.candidates if each.name == label.candidate), None)
    found = f"it is for the candidate {label.candidate} of {label.workload}"
    if candidate and label.workload == stated.name:
        spec = with_registered_model(inputs.spec, Path.cwd())
        context = open_context(spec, inputs.data, PROFILES[about.conditions.profile])
        conditions = context.of(candidate.name).conditions
        hashes = files_sha256(spec, candidate.name)
        found = bundles.difference(label, about, conditions, candidate.deployment(), hashes)
    if found:
        raise InputError(f"{path} does not fit {workload}: {found}. Measure it again.")


def import_results(
    path: Path,
    workload: Path | None,
    candidate: str | None,
    accelerator: str | None,
    devices: int | None,
) -> ImportSummary:
    notes: list[str] = []
    results = [_on_hardware(each, accelerator, devices) for each in read_results(path, notes)]
    attached_to, use = None, "`chiptrial screen` lists them; --candidate puts them in a record."
    if candidate:
        spec = read_workload(params.workload_path(workload))
        _check_candidate(spec, candidate, results)
        attached_to, use = (spec.workload.name, candidate), "The next record shows them."
    elif workload:
        raise InputError("Add --candidate, to say which of that workload's the results are for.")
    folder = results_folder(Path(), attached_to)
    store_results(results, folder)
    lines = [*text_table(results), *_note_lines(results), *map(plain, notes)]
    lines += ["", f"Kept in {folder}. {use}", NO_GATE]
    return ImportSummary(folder, [each.model_dump(mode="json") for each in results], lines, notes)


def _note_lines(results: list[ImportedResult]) -> list[str]:
    """Each note once, with the first of the files that have it."""
    sources: dict[str, dict[str, None]] = {}
    for result in results:
        for note in result.notes:
            sources.setdefault(note, {})[result.source] = None
    return [
        plain(f"{first}{f' and {len(others):,} more' if others else ''}: {note}")
        for note, (first, *others) in sources.items()
    ]


def _on_hardware(
    result: ImportedResult, accelerator: str | None, devices: int | None
) -> ImportedResult:
    """The user's word fills a gap, and never overrules the file."""
    if accelerator and result.accelerator and not same_accelerator(accelerator, result.accelerator):
        raise InputError(f"{result.source} ran on {result.accelerator}. Leave out --accelerator.")
    if devices and result.devices and devices != result.devices:
        raise InputError(f"{result.source} ran on {result.devices}. Leave out --devices.")
    given = {"accelerator": result.accelerator or accelerator, "devices": result.devices or devices}
    return result.model_copy(update=given)


def _check_candidate(spec: TrialSpec, name: str, results: list[ImportedResult]) -> None:
    by_name = {each.name: each for each in spec.workload.candidates}
    if name not in by_name:
        hint = did_you_mean(name, by_name)
        raise InputError(f"--candidate {name}: {spec.file.path} has no such candidate. {hint}")
    candidate = by_name[name]
    offered = [offer.accelerator for offer in spec.prices.offers if offer.id in candidate.offers]
    stated = candidate.accelerator or next(filter(None, offered), None)
    ours = "a CPU" if candidate.device == "cpu" else stated
    for result in results:
        if ours and result.accelerator and not same_accelerator(ours, result.accelerator):
            raise InputError(
                f"{result.source} ran on {result.accelerator}, and {name} is on {ours}. "
                "Import it for another candidate, or without --candidate."
            )
