"""The measuring half of a kind of workload: the steps that each stage takes for one candidate."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from chiptrial.execution.steps import Step, StepRunner
from chiptrial.inputs.workload_data import WorkloadData
from chiptrial.ml_tasks.base import Exports
from chiptrial.spec.base import file_sha256
from chiptrial.spec.builds import Build
from chiptrial.spec.candidate import Deployment
from chiptrial.spec.evidence.choice import SettingsChoice
from chiptrial.spec.prices.schema import Offer
from chiptrial.spec.record.results import TuningTrial
from chiptrial.spec.workload.reading import TrialSpec
from chiptrial.targets.base import ModelJob, Probe
from chiptrial.trial.building import compile_model
from chiptrial.trial.context import TrialContext
from chiptrial.trial.model_steps import ModelSteps
from chiptrial.trial.screen import TargetTraits

Outcome = TypeVar("Outcome")
Steps = Generator[Step[Any], Any, Outcome]  # each is sent its result, or thrown its error

_SERVING_ONLY = {"threads", "replicas_per_device", "batch_wait_ms", "max_queue"}


@dataclass(frozen=True)
class Round:
    """Steps that one candidate takes in a row, which Prefect shows as one task."""

    name: str
    steps: list[Step[Any]]


@dataclass
class Tuned:
    deployment: Deployment
    choice: SettingsChoice | None = None
    trials: list[TuningTrial] = field(default_factory=list)  # of the workload's `search`


@dataclass(kw_only=True)
class KindTrial(ABC):
    """One for each candidate that passed its screening.

    It describes steps and takes none, since forecasts ask too. Rounds are asked for one at a
    time, so each can be sized by the results before it. The tables of each step that returns a
    `Measured` become evidence. A kind skips the stages for which it has no rounds.
    """

    can_race: ClassVar[bool] = False  # whether it has a `break_even`

    name: str
    deployment: Deployment  # as stated
    offers: list[Offer]
    parallel_sizes: list[int] = field(default_factory=list)  # to search, on this host
    files: dict[str, Path]  # that its settings name
    target: TargetTraits
    probe: Probe
    context: TrialContext
    model: ModelSteps
    runner: StepRunner

    @classmethod  # noqa: B027  (optional)
    def check_rows(cls, spec: TrialSpec, data: WorkloadData) -> None:
        """Raise InputError for rows that this kind cannot use, as soon as they are read."""

    @classmethod  # noqa: B027  (optional)
    def check_scoring(cls, spec: TrialSpec, data: WorkloadData) -> None:
        """Raise what `model_steps` would of the gates' rows, as far as can be without the model."""

    @classmethod
    @abstractmethod
    def exports_of(cls, context: TrialContext) -> Exports:
        """Raises all that `model_steps` would, and needs no project."""

    @classmethod
    @abstractmethod
    def model_steps(cls, context: TrialContext, runner: StepRunner) -> ModelSteps:
        """Those that all candidates share."""

    def cannot_run(self) -> str:
        """What this host lacks, if it can only compile."""
        return "" if self.probe.can_run else self.probe.missing or "This host lacks its device."

    def exports(self) -> list[Step[Any]]:
        return self.model.exports_for(self.target)

    @property
    def untuned(self) -> Deployment:
        """What it is first built as, and what it stays if nothing is chosen for it."""
        return self.deployment

    def as_built(self, deployment: Deployment) -> Deployment:
        """What the build that serves this deployment is compiled for."""
        return deployment

    def compile(self, deployment: Deployment | None = None) -> Step[Build]:
        workload, deployment = self.context.workload, self.as_built(deployment or self.untuned)
        return Step(
            name="compile",
            stage="compile",
            candidate=self.name,
            function=compile_model,
            job=self.model_job(deployment),
            rests_on=[
                [step.entry for step in self.exports()],
                deployment.model_dump(exclude={"python", *_SERVING_ONLY}),
                {key: file_sha256(path) for key, path in self.files.items()},
                self.probe.versions,
                self.probe.devices,
                self.runner.executor.host.built_for,
                *self.runner.executor.host.variables,
            ],
            doing=f"{deployment.target} {deployment.precision}",
            expected_s=10,
            timeout_s=workload.timeouts.compile_s,
            python=deployment.python,
        )

    @functools.cached_property
    def tuned(self) -> Tuned:
        return Tuned(self.untuned)

    def tune(self) -> Steps[None]:
        """The steps that settle its serving settings, which it notes in `tuned` as it goes."""
        yield from ()

    @property
    def predicted_rps(self) -> float | None:
        """Of one replica, as far as tuning can tell. An estimate, which passes no gate."""
        return self.tuned.choice.predicted_rps if self.tuned.choice else None

    @property
    def promised_rps(self) -> float | None:
        """What a race orders it by. It need only be fair among the candidates."""
        return self.predicted_rps

    @property
    def minds_drift(self) -> bool:
        """Smoke claims no speed, and a server at a URL runs on another host."""
        return not self.context.profile.by_point_estimates and self.target.serving != "url"

    @property
    def starts(self) -> int:
        """How many turns it takes. `load` and `failure` are asked for the rounds of each."""
        return self.context.profile.starts

    def quality(self, deployment: Deployment) -> Iterable[Round]:
        return ()

    def break_even(self, deployment: Deployment, start: int, needed_rps: float) -> Iterable[Round]:
        """In a race: a short test of whether its capacity is below the one that it needs to win."""
        return ()

    @abstractmethod
    def load(self, deployment: Deployment, start: int) -> Iterable[Round]: ...

    def failure(self, deployment: Deployment, start: int) -> Iterable[Round]:
        return ()

    def model_job(self, deployment: Deployment) -> ModelJob:
        return ModelJob(
            deployment=deployment,
            prepared=self.model.prepared,
            model=self.model.model_path(self.target.model_format),
            calibration=self.model.calibration_path(),
            files=self.files,
            task=self.context.workload.work,
        )
