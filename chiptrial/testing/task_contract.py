"""What chiptrial relies on in a task, checked by taking a workload as far as its quality."""

import math
import tempfile
from pathlib import Path

from chiptrial.execution.local import LocalExecutor
from chiptrial.execution.steps import Listener, StepRunner
from chiptrial.ml_tasks.base import MlTask
from chiptrial.preflight import read_inputs
from chiptrial.spec.evidence.schema import Evidence
from chiptrial.spec.evidence.scores import CLASSES
from chiptrial.spec.profiles import PROFILES
from chiptrial.stats.scores import summarise_scores
from chiptrial.testing.contract import ContractError, require
from chiptrial.trial.candidate import candidate_trials
from chiptrial.trial.context import TrialContext, open_context
from chiptrial.trial.gathering import evidence_of
from chiptrial.trial.model_steps import task_plan
from chiptrial.trial.schedule import take_trials

__all__ = ["ContractError", "check_task"]

_TOLERANCE = 0.02  # of the reference's figure, for a candidate in fp32


def check_task(workload: Path) -> dict[str, float]:
    """The reference's figure for each gate. Raises ContractError at a breach.

    Every candidate is compiled and served, each in a process of its own, as in a trial.
    """
    inputs = read_inputs(workload)
    context = open_context(inputs.spec, inputs.data, PROFILES["smoke"])
    _check_declaration(context.task)
    _check_rows(context)
    with tempfile.TemporaryDirectory(prefix="chiptrial-") as scratch:
        runner = StepRunner(LocalExecutor(Path(scratch)), Listener())
        trials = candidate_trials(inputs.kind.trial, context, runner, until="quality")
        take_trials(trials)
        return [_figures(evidence_of(each)) for each in trials][-1]


def _check_declaration(task: MlTask) -> None:
    for name in ("api", "metrics", "rough_s_per_row"):
        require(getattr(task, name, None), f"the task states no {name}")


def _check_rows(context: TrialContext) -> None:
    require(context.requests, "it makes no request of the dataset's rows")
    require(all(isinstance(each, str) for each in context.requests), "a request is no text")
    first, second = (task_plan(context)[1] for _ in range(2))
    require(first == second, "its eval sets differ from one reading to the next")
    for each in first:
        restored = type(each).model_validate_json(each.model_dump_json())
        require(restored.texts == each.texts, f"the rows of {each.name} do not survive JSON")
    context.task.eval_sets(context.spec, context.data, None)  # as `check` does without the model


def _figures(evidence: Evidence) -> dict[str, float]:
    about, figures = evidence.about, {}
    require(not about.stop, f"{about.name} stopped: {about.stop and about.stop.reason}")
    require(evidence.reference_scores, "the reference has no scores")
    for name, theirs in evidence.reference_scores.items():
        ours = evidence.scores[name]
        require(len(ours.value) == len(theirs.value), f"{name} scores other rows for {about.name}")
        if name == CLASSES:
            ours, theirs = ours.by("agreement"), theirs.by("agreement")
        if (result := summarise_scores(name, ours, theirs)) is None or result.reference is None:
            raise ContractError(f"{name} has no finite figure")
        is_near = math.isclose(result.value, result.reference, rel_tol=_TOLERANCE)
        require(
            is_near or about.deployment.precision != "fp32",
            f"{about.name} scores {result.value:.4g} on {name}, and the reference "
            f"{result.reference:.4g}",
        )
        figures[name] = result.reference
    return figures
