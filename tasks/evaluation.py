"""One evaluation as its tasks share it. Needs no Prefect, so that a plan can use it too."""

import datetime
import json
import shlex
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar, cast

from chiptrial.errors import InputError
from chiptrial.execution.cache import StageCache
from chiptrial.execution.local import LocalExecutor
from chiptrial.execution.pace import Pace
from chiptrial.execution.renting.machines import Machine, machines_of
from chiptrial.execution.steps import Listener, StepRunner
from chiptrial.inputs.expectations import CHECKS_VERSION, check_data
from chiptrial.inputs.suites import Suite, Validation
from chiptrial.meters.spending import SpendCap, stated_cap
from chiptrial.preflight import read_inputs
from chiptrial.project import state_folder
from chiptrial.spec.base import Spec, digest
from chiptrial.spec.candidate import Candidate
from chiptrial.spec.portable import portable
from chiptrial.spec.prices.clouds import CloudName
from chiptrial.spec.profiles import PROFILES, ProfileName
from chiptrial.spec.record.rentals import TrialCost
from chiptrial.spec.record.schema import (
    RULES_VERSION,
    DatasetInfo,
    ModelInfo,
    RecordContext,
    RunCause,
)
from chiptrial.spec.stages import Stage, is_reached
from chiptrial.spec.workload.cluster import ClusterSettings
from chiptrial.spec.workload.dataset import SOURCE_KEYS
from chiptrial.tasks.elsewhere import find_evidence
from chiptrial.tracking.data_versions import version_dataset
from chiptrial.tracking.gates import gates_history
from chiptrial.tracking.imports import attached_results
from chiptrial.tracking.registered_models import with_registered_model
from chiptrial.trial.candidate import CandidateTrial, candidate_trials
from chiptrial.trial.context import TrialContext, open_context
from chiptrial.watch.sources import for_run_cause

Found = TypeVar("Found")  # as JSON holds it


class Renting(Spec):
    """What the user has agreed to beforehand."""

    yes: bool = False  # to the bill
    send_credentials: list[CloudName] = []


class RunRequest(Spec):
    workload: Path
    profile: ProfileName = "standard"
    only: list[str] = []
    until: Stage | None = None
    run_cause: RunCause = RunCause()
    ray: str | None = None  # a cluster's address
    race: bool = False
    rent: Renting | None = None

    @property
    def stops_at(self) -> Stage | None:
        """A decision is always recorded, so stopping at either stage is a whole run."""
        return None if is_reached("decide", self.until) else self.until

    def command(self, project: Path) -> str:
        path, project = self.workload.resolve(), project.resolve()
        shown = path.relative_to(project) if path.is_relative_to(project) else path.name
        words = ["chiptrial", "run", str(shown), "--profile", self.profile]
        words += [word for name in self.only for word in ("--only", name)]
        words += ["--ray", "auto"] if self.ray else []  # a record names no host
        words += ["--race"] if self.race else []
        words += ["--rent", "--max-spend", f"{stated_cap() or 0:.10g}"] if self.rent else []
        return shlex.join([*words, *(["--until", self.stops_at] if self.stops_at else [])])


# Not a dataclass: Prefect would search all of one for futures, at every call of a task.
class Evaluation:
    """How far a run has come. What is on trial is its `context`."""

    def __init__(
        self,
        request: RunRequest,
        project: Path,
        listener: Listener,
        executor: LocalExecutor | None = None,
    ) -> None:
        self.request, self.project = request, project
        self.home = request.run_cause.home or project  # which differs for a reproduction
        executor = executor or LocalExecutor(project)
        pace = Pace(state_folder(project) / "pace" / f"{executor.host.id}.json")
        self.runner = StepRunner(executor, listener, pace)
        inputs = read_inputs(request.workload, request.only)
        inputs, self.sources = for_run_cause(inputs, project, request.run_cause)
        self.kind, data = inputs.kind, inputs.data
        stated = inputs.spec.workload.dataset.model_dump(exclude={*SOURCE_KEYS, "expectations"})
        hashes = [(each.sha256, len(each.inputs), each.labels) for each in data.by_role.values()]
        found = self.checked("check", "the dataset", [stated, hashes], lambda: check_data(data))
        self.warnings = [*inputs.warnings, *found]
        self.validations = {suite.key: self._validation(suite) for suite in inputs.suites}
        spec = with_registered_model(inputs.spec, project)
        cap = SpendCap.begin(project, spec.prices.currency)
        self.cluster = spec.workload.cluster or ClusterSettings()
        self.context = open_context(spec, data, PROFILES[request.profile], cap)
        self.warnings += _beyond_the_cap(self.context, request) if cap else []
        self.record_context = self._unpinned()
        self.imported: dict[str, Path] = {}  # by candidate
        self.measured_elsewhere: set[str] = set()  # those of them whose trial is whole
        for candidate in spec.workload.candidates:
            self._find_imported(candidate)
        trials = self.trials_on(self.runner, request.only)
        self.trials = [trial for trial in trials if trial.name not in self.measured_elsewhere]
        self.sent: set[str] = set()  # to other hosts, in this run
        self.is_rescoring = False
        self.carried_cost: TrialCost | None = None  # of the record whose evidence it reuses

    def trials_on(self, runner: StepRunner, only: list[str]) -> list[CandidateTrial]:
        return candidate_trials(self.kind.trial, self.context, runner, only, self.request.stops_at)

    def trial_of(self, name: str) -> CandidateTrial:
        return next(trial for trial in self.trials if trial.name == name)

    def machines_for(self, candidate: Candidate) -> list[Machine]:
        """Those that this run may rent for it, the cheapest first."""
        is_homeless = self.request.rent and not (candidate.placement or "url" in candidate.settings)
        return self._machines_of(candidate) if is_homeless else []

    def is_sent(self, trial: CandidateTrial) -> bool:
        """To a host of the user's own."""
        is_for_ray = self.request.ray and not (
            trial.is_at_a_url or self.machines_for(trial.candidate)
        )
        return self.reaches("screen") and bool(trial.candidate.ssh_host or is_for_ray)

    def _machines_of(self, candidate: Candidate) -> list[Machine]:
        return machines_of(self.context.offers_of(candidate), self.context.prices)

    def _find_imported(self, candidate: Candidate) -> None:
        earlier_on: Sequence[Machine | None] = self.machines_for(candidate)
        # A user's own host is asked first, since only it knows whether its software has changed.
        if not (earlier_on or self.request.ray or candidate.ssh_host):
            earlier_on = [*self._machines_of(candidate), None]
        found = find_evidence(self.project, self.context, candidate, earlier_on, self.request.race)
        if found.path:
            self.imported[candidate.name] = found.path
        if found.is_whole:
            self.measured_elsewhere.add(candidate.name)
        self.warnings += filter(None, [found.warning])

    def reaches(self, stage: Stage) -> bool:
        return is_reached(stage, self.request.stops_at)

    def _validation(self, suite: Suite) -> Validation:
        what = f"the expectations of {suite.key}"
        found = self.checked("check", what, suite.rests_on, suite.validation)
        self.warnings += suite.warnings(found)
        return found

    def checked(self, stage: Stage, what: str, rests_on: Any, check: Callable[[], Found]) -> Found:
        """What a check finds, remembered, since Great Expectations takes seconds to import."""
        cache = StageCache(self.project)
        entry = f"checks/{digest([CHECKS_VERSION, what, rests_on])[:24]}"
        reused = cache.has(entry)
        with self.runner.timing(stage, what, reused):
            if not reused:
                with cache.building(entry) as out:
                    (out / "found.json").write_text(json.dumps(check()))
        return cast(Found, json.loads((cache.folder(entry) / "found.json").read_text()))

    def pin(self) -> RecordContext:
        """Version the data and fix the gates, before anything is measured."""
        workload, data = self.context.workload, self.context.data
        name, main = workload.name, data.evaluation
        for role, other in data.by_role.items():
            if other is not main:
                version_dataset(self.project, f"{name}/{role}", other.path, other.images)
        md5, pointer = version_dataset(self.project, name, main.path, main.images)
        versioned = {"dvc_md5": md5, "dvc_file": pointer}
        pinned = {
            "dataset": self.record_context.dataset.model_copy(update=versioned),
            "gates_history": gates_history(self.project, workload, self.reaches("quality")),
            "imported": attached_results(self.project, workload),
        }
        self.record_context = portable(self.record_context.model_copy(update=pinned))
        return self.record_context

    def _unpinned(self) -> RecordContext:
        """All of it that can be had without writing to the project."""
        context, data = self.context, self.context.data
        main = data.evaluation
        return RecordContext(
            created_at=datetime.datetime.now(datetime.UTC),
            profile=self.request.profile,
            until=self.request.stops_at,
            model=_model_info(context),
            own_models={name: _model_info(context.of(name)) for name in context.own_sources},
            dataset=DatasetInfo(file=main.path.name, rows=len(main.texts), sha256=main.sha256),
            dataset_origins=data.origins,
            method_version=self.context.conditions.method_version,
            rules_version=RULES_VERSION,
            inputs_sha256=self.context.inputs_sha256,
            command=self.request.command(self.project),
        )


def _beyond_the_cap(context: TrialContext, request: RunRequest) -> list[str]:
    """A warning of each bill that it cannot see. Raises InputError for a hosted API's."""
    workload, hosted = context.workload, {each.id for each in context.prices.offers if each.api}
    for index, candidate in enumerate(workload.candidates):
        is_sent = candidate.ssh_host or (request.ray and candidate.placement)
        if is_sent and hosted.intersection(candidate.offers):
            problem = "sends a hosted API's trial where --max-spend cannot count it. Remove it."
            raise InputError(context.spec.file.problem(["candidates", index, "placement"], problem))
    judges = {gate.judge.model for gate in workload.gates.quality_gates if gate.judge}
    return [f"--max-spend does not count the judge {name}, which has no price." for name in judges]


def _model_info(context: TrialContext) -> ModelInfo:
    model = context.workload.model
    return ModelInfo(id=model.id, revision=model.revision, commit=context.source.commit)
