"""The inputs of an evaluation, read and checked before anything is made."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from chiptrial.errors import InputError, did_you_mean
from chiptrial.inputs.suites import Suite, read_suites
from chiptrial.inputs.workload_data import WorkloadData, read_data
from chiptrial.kinds import Kind
from chiptrial.ml_tasks import read_workload
from chiptrial.models.source import UnfetchedError
from chiptrial.spec.files.problems import Problems
from chiptrial.spec.profiles import PROFILES
from chiptrial.spec.workload.reading import TrialSpec
from chiptrial.trial.context import TrialContext, check_targets, open_context


@dataclass(frozen=True)
class Inputs:
    kind: Kind
    spec: TrialSpec
    data: WorkloadData
    warnings: list[str]
    suites: Sequence[Suite] = ()


def read_inputs(workload: Path, only: Sequence[str] = ()) -> Inputs:
    """All that can be checked at once, without creating anything in the project."""
    spec = read_workload(workload)
    kind = Kind.of(spec.workload)
    names = [candidate.name for candidate in spec.workload.candidates]
    if unknown := next((name for name in only if name not in names), None):
        hint = did_you_mean(unknown, names)
        raise InputError(f"--only {unknown}: {workload} has no such candidate. {hint}")
    with Problems() as problems:
        with problems.noting():
            data = read_data(spec)
            kind.trial.check_rows(spec, data)
            suites = read_suites(spec, data)
        warnings = check_targets(spec, only)
    return Inputs(kind, spec, data, [*data.warnings, *spec.warnings(), *warnings], suites)


def check_model(inputs: Inputs) -> list[str]:
    """Raise what a run would before its first step, and return its warnings. Loads no model."""
    spec, trial = inputs.spec, inputs.kind.trial
    try:
        context = open_context(spec, inputs.data, PROFILES["smoke"])  # any profile would do
        for name in spec.with_own_models:
            trial.exports_of(context.of(name))
        return [*trial.exports_of(context).warnings, *_rejections(context)]
    except UnfetchedError as error:
        trial.check_scoring(spec, inputs.data)
        return [f"The model was not checked. {error.__cause__ or error}"]


def _rejections(context: TrialContext) -> Iterator[str]:
    for index, candidate in enumerate(context.workload.candidates):
        if reason := context.rejection_of(candidate):
            yield context.spec.file.problem(["candidates", index], f"will be rejected. {reason}")
