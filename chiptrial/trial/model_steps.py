"""The steps that all candidates share: the model's exports, and the reference's scores."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from chiptrial.execution.steps import Step, StepRunner
from chiptrial.ml_tasks.base import EvalSet, Export, Exports
from chiptrial.models.exported import CALIBRATION_FILE, MODEL_FILES, ModelFormat
from chiptrial.trial.context import TrialContext, blaming_the_model
from chiptrial.trial.quality import ReferenceJob, score_reference
from chiptrial.trial.screen import TargetTraits

_ROUGH_EXPORT_S = 10
_ROUGH_LOADING_S = 5


def task_plan(context: TrialContext) -> tuple[Exports, list[EvalSet]]:
    """For a model that is served as it is. Raises InputError if it cannot be scored."""
    task, inputs = context.task, (context.spec, context.data, context.source)
    with blaming_the_model(context.spec):
        task.check_model(context.workload, context.source)
    return task.exports(*inputs), task.eval_sets(*inputs)


class ModelSteps:
    """It describes steps and takes none, so plans stay quick."""

    def __init__(
        self,
        context: TrialContext,
        runner: StepRunner,
        exports: Exports,
        eval_sets: Sequence[EvalSet] = (),
    ) -> None:
        self._context, self._runner, self._exports = context, runner, exports
        self._step = functools.cache(self._export_step)
        self.eval_sets = list(eval_sets)
        self.rows = sum(
            map(len, {(each.output, *each.texts): each.texts for each in eval_sets}.values())
        )
        self.preparing, self.prepared = self._step(exports.prepared), self._folder(exports.prepared)
        for warning in () if context.shared else exports.warnings:
            runner.listener.warned(warning)

    def exports_for(self, target: TargetTraits) -> list[Step[Any]]:
        wanted = [self._exports.calibration, self._exports.prepared]
        if target.needs_weights:
            model = self._exports.models[target.model_format]
            wanted += [*model.needs, model]
        return [self._step(export) for export in dict.fromkeys(wanted) if export]

    def model_path(self, model_format: ModelFormat) -> Path:
        return self._folder(self._exports.models[model_format]) / MODEL_FILES[model_format]

    def calibration_path(self) -> Path | None:
        export = self._exports.calibration
        return self._folder(export) / CALIBRATION_FILE if export else None

    @functools.cached_property
    def reference(self) -> list[Step[Any]]:
        """Fetching the checkpoint and scoring it, unless a candidate stands in for it.

        It is always the workload's model. A language model's is slow, so it is also left out
        where no gate reads it.
        """
        context, workload = self._context, self._context.workload
        if context.shared:
            shared = ModelSteps(context.shared, self._runner, *task_plan(context.shared))
            return [shared.preparing, *shared.reference] if shared.reference else []
        if workload.reference or (
            context.task.generates_text and not workload.gates.needs_reference
        ):
            return []
        checkpoint = self._step(self._exports.models["transformers"])
        scoring = Step(
            name="reference",
            stage="quality",
            function=score_reference,
            job=ReferenceJob(
                task=workload.task,
                prepared=self.prepared,
                checkpoint=self.model_path("transformers"),
                folder=context.folder,
                eval_sets=self.eval_sets,
                pipeline=context.pipeline,
            ),
            rests_on=[
                self.preparing.entry,
                self.eval_sets,
                context.pipeline and context.pipeline.sha256,
                self._runner.executor.versions("torch"),
                *self._runner.executor.host.variables,
            ],
            doing="the reference model",
            expected_s=_ROUGH_LOADING_S + self.rows * context.task.rough_s_per_row,
            timeout_s=workload.timeouts.compile_s
            + self.rows * context.task.reference_limit_s(workload),
        )
        return [checkpoint, scoring]

    def _folder(self, export: Export) -> Path:
        return self._runner.folder(self._step(export))

    def _export_step(self, export: Export) -> Step[Any]:
        roles: dict[Export | None, str] = {self._exports.calibration: "calibration"}
        roles |= {each: model_format for model_format, each in self._exports.models.items()}
        return Step(
            name="prepared" if export is self._exports.prepared else roles.get(export, "export"),
            stage="export",
            function=export.function,
            job=export.job(*map(self._folder, export.needs)),
            rests_on=[
                [self._step(each).entry for each in export.needs],
                export.rests_on,
                self._runner.executor.versions(*export.libraries),
            ],
            doing=export.doing,
            expected_s=0 if export.is_quick else _ROUGH_EXPORT_S,
            timeout_s=None if export.is_quick else self._context.workload.timeouts.compile_s,
        )
