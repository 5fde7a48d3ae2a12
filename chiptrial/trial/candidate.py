"""One candidate's way through the trial. Whatever stops it becomes its reason, and no more."""

import contextlib
import dataclasses
import functools
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import methodcaller
from typing import Any

from chiptrial.errors import CandidateError, RejectedError
from chiptrial.execution.cache import source_sha256
from chiptrial.execution.environments import Recipe, target_recipe
from chiptrial.execution.steps import Step, StepRunner
from chiptrial.spec.builds import Build, Environment
from chiptrial.spec.candidate import Deployment
from chiptrial.spec.evidence.schema import Stop
from chiptrial.spec.stages import Stage, is_reached
from chiptrial.targets.base import Probe, unavailable
from chiptrial.targets.registry import find_target
from chiptrial.trial import building
from chiptrial.trial.context import TrialContext, setting_files
from chiptrial.trial.jobs import Measured
from chiptrial.trial.kind_trial import KindTrial, Round, Steps, Tuned
from chiptrial.trial.model_steps import ModelSteps
from chiptrial.trial.screen import (
    NODE_FIELDS,
    CandidateQuestion,
    ScreenJob,
    describe_target,
    find_environment,
    find_interpreter,
    find_stack,
    make_environment,
    screen,
)

log = logging.getLogger(__name__)


class CandidateTrial:
    """On one host. `screen` and `tune` do their work; the other stages give rounds to `take`."""

    def __init__(
        self,
        index: int,
        kind: type[KindTrial],
        context: TrialContext,
        model: ModelSteps,
        runner: StepRunner,
        until: Stage | None,
    ) -> None:
        self.candidate = context.workload.candidates[index]
        self.name, self.context = self.candidate.name, context
        self.model, self.runner = model, runner
        self.offers = context.offers_of(self.candidate)
        self.steps: KindTrial | None = None  # known once it is screened
        self.environment: Environment | None = None  # likewise
        self.stage: Stage = "screen"  # the last that it worked on
        self.start = 0  # the fresh start that it is in
        self.stop: Stop | None = None
        self.taken: list[tuple[Step[Any], Any]] = []
        self.after_step: Callable[[], None] = lambda: None
        self._index, self._kind, self._until = index, kind, until
        self._stated = self.candidate.deployment()
        self.tuned = Tuned(self._stated)
        self._tuning: Steps[None] | None = None
        self._next_tuning: Step[Any] | None = None
        self._replicas = contextlib.ExitStack()

    @property
    def deployment(self) -> Deployment:
        """With the settings that have been chosen so far."""
        return self.tuned.deployment

    @property
    def is_at_a_url(self) -> bool:
        """Its server is up already, and its address is one that this host was given."""
        with contextlib.suppress(CandidateError):  # the target may be installed on the nodes alone
            serving = find_target(self.candidate.target).serving(self.deployment)
            return serving == "url" and self.candidate.placement is None
        return False

    def reaches(self, stage: Stage) -> bool:
        return self.stop is None and is_reached(stage, self._until)

    def screen(self, may_install: bool = True) -> None:
        with self._working_on("screen"):
            if problem := self.context.model_problem(self.candidate):
                raise RejectedError(problem)
            probe, sizes = self._probe(may_install), self.context.parallel_sizes(self.candidate)
            if sizes:  # the widest has the most memory, so the other settings are chosen there
                widest = max((n for n in sizes if n <= len(probe.devices)), default=sizes[0])
                self._stated = self._stated.model_copy(update={"devices_per_replica": widest})
            probe = self.runner.take(self._screen_step(probe))
            if not probe.can_compile:
                raise CandidateError(self._elsewhere(probe.missing))
            if probe.replicas_per_device and "replicas_per_device" in self._stated.left_out:
                whole_device = {"replicas_per_device": probe.replicas_per_device}
                self._stated = self._stated.model_copy(update=whole_device)
            target = self.runner.executor.ask(describe_target, self._question())
            versions = probe.versions | target.outside_versions
            self.steps = self._kind(
                name=self.name,
                deployment=self._stated,
                offers=self.offers,
                parallel_sizes=[size for size in sizes if size <= len(probe.devices)],
                files=setting_files(self.context.spec, self._index, target.file_settings),
                target=target,
                probe=probe.model_copy(update={"versions": versions}),
                context=self.context,
                model=self.model,
                runner=self.runner,
            )
            self.tuned = self.steps.tuned

    def export(self) -> Iterator[Round]:
        return self._rounds("export", lambda steps: [Round("export", steps.exports())])

    def compile(self) -> Iterator[Round]:
        return self._rounds("compile", lambda steps: [Round("compile", [steps.compile()])])

    def tune(self, only_cached: bool = False) -> None:
        while step := self.next_tuning():
            if only_cached and not self.runner.is_done(step):
                return
            with self._working_on("tune"):
                assert self._tuning
                self._next_tuning = None
                try:
                    result = self.runner.take(step)
                except CandidateError as error:
                    self._resume(functools.partial(self._tuning.throw, error))
                else:
                    self._resume(functools.partial(self._tuning.send, result))
                self.after_step()

    @property
    def starts(self) -> int:
        return self.steps.starts if self.steps and self._can_take("quality") else 0

    @contextlib.contextmanager
    def fresh_start(self, start: int) -> Iterator[None]:
        """The stages within it share their replicas."""
        self.start = start
        with self._replicas:
            self.restart()
            yield

    def restart(self) -> None:
        """Its next step gets new replicas."""
        self._replicas.close()
        self._replicas.enter_context(self.runner.fresh_start())

    def quality(self) -> Iterator[Round]:
        is_first = self.start == 0
        return self._rounds("quality", lambda s: s.quality(self.deployment) if is_first else ())

    def break_even(self, start: int, needed_rps: float) -> Iterator[Round]:
        return self._rounds("load", lambda s: s.break_even(self.deployment, start, needed_rps))

    def load(self) -> Iterator[Round]:
        return self._rounds("load", lambda steps: steps.load(self.deployment, self.start))

    def failure(self) -> Iterator[Round]:
        return self._rounds("failure", lambda steps: steps.failure(self.deployment, self.start))

    def take(self, its_round: Round) -> None:
        with self._working_on(its_round.steps[-1].stage):  # those before it may only prepare it
            behind = {step.entry for step, _ in self.taken}
            for step in (each for each in its_round.steps if each.entry not in behind):
                result = self.runner.take(step)
                self.taken.append((step, result))
                if isinstance(result, Measured) and not result.is_valid:
                    self.runner.executor.disown(step)
                if isinstance(result, Build):
                    self._check_it_can_run()
                self.after_step()

    def end(self, stop: Stop) -> None:
        self.stop = stop
        log.info("%s %s: stops. %s", stop.stage, self.name, stop.reason)
        self.runner.listener.stopped(self.name, stop)

    @property
    def is_cached(self) -> bool:
        """Whether its whole trial can be had without any work."""
        return all(map(self.runner.is_done, self.foreseen_steps()))

    def next_tuning(self) -> Step[Any] | None:
        if not (self.steps and self._can_take("tune")):
            return None
        if self._tuning is None:
            self._tuning = self.steps.tune()
            self._next_tuning = next(self._tuning, None)
        return self._next_tuning

    def foreseen_steps(self) -> Iterator[Step[Any]]:
        """Those behind it and ahead of it, as far as can be told from the results there are."""
        for each in (*self.export(), *self.compile()):
            yield from each.steps
        if step := self.next_tuning():
            search = self.context.workload.search
            left = search.trials - len(self.tuned.trials) if search else 1
            yield dataclasses.replace(step, expected_s=step.expected_s * left)
        at = self.deployment
        rounds = list(self._rounds("quality", lambda steps: steps.quality(at)))
        for start in range(self.starts):
            rounds += self._rounds("load", methodcaller("load", at, start))
            rounds += self._rounds("failure", methodcaller("failure", at, start))
        for each in rounds:
            yield from each.steps

    def _can_take(self, stage: Stage) -> bool:
        if self.steps is None or not self.reaches(stage):
            return False
        return is_reached(stage, "compile") or not self.steps.cannot_run()

    def _rounds(self, stage: Stage, of: Callable[[KindTrial], Iterable[Round]]) -> Iterator[Round]:
        for each in of(self.steps) if self.steps and self._can_take(stage) else ():
            if each.steps:
                yield each
            if self.stop:
                return

    def _check_it_can_run(self) -> None:
        if self.steps and (missing := self.steps.cannot_run()):
            remedy = missing if self.steps.target.compiles_only else self._elsewhere(missing)
            raise CandidateError(f"It compiled, and nothing ran. {remedy}")

    def _resume(self, tuning: Callable[[], Step[Any]]) -> None:
        with contextlib.suppress(StopIteration):
            self._next_tuning = tuning()

    def _screen_step(self, probe: Probe) -> Step[Probe]:
        workload, stated = self.context.workload, self._stated
        job = ScreenJob(
            deployment=stated,
            offers=self.offers,
            config=self.context.source.config,
            max_length=workload.model.max_length,
            probe=probe,
        )
        nodes = [offer.model_dump(include=NODE_FIELDS) for offer in self.offers]
        return Step(
            name="screen",
            stage="screen",
            candidate=self.name,
            function=screen,
            job=job,
            rests_on=[job.model_dump(exclude={"offers"}), nodes, source_sha256()],
            doing="fit and precision",
        )

    def _question(self) -> CandidateQuestion:
        work, folder = self.context.workload.work, self.context.folder
        return CandidateQuestion(deployment=self._stated, work=work, folder=folder)

    def _probe(self, may_install: bool) -> Probe:
        """In the candidate's interpreter. Where that is missing, it can still be screened."""
        workload, ask = self.context.workload, self.runner.executor.ask
        python = None
        if self._stated.python:
            if (python := ask(find_interpreter, self._question()).path) is None:
                return unavailable(f"Its interpreter {self.candidate.python} is not on this host.")
        elif (recipe := self._recipe()) and not (python := ask(find_environment, recipe).path):
            if not may_install:
                return unavailable("Its environment is not made yet, which a run will do.")
            self.runner.listener.started("screen", self.name, "making its environment")
            python = ask(make_environment, recipe, workload.timeouts.compile_s).path
        if python:
            self._stated = self._stated.model_copy(update={"python": python})
        asked = building.ProbeJob(**dict(self._stated), work=workload.work)
        found = ask(building.probe, asked, workload.timeouts.start_s, python)
        self.environment = found.environment
        return Probe(**found.model_dump(exclude={"environment"}))

    def _recipe(self) -> Recipe | None:
        """Of the target's own environment, if it is to have one on this host."""
        executor, changes = self.runner.executor, self.candidate.environment
        is_wanted = changes is not None or executor.has_only_the_core
        if not is_wanted or self.context.rejection_of(self.candidate):
            return None
        return target_recipe(
            executor.ask(find_stack, self._question()), changes, self.context.workload.work
        )

    def _elsewhere(self, missing: str) -> str:
        command = (
            f"chiptrial measure {self.context.spec.file.path.name} --only {self.name} "
            f"--profile {self.context.profile.name} --out {self.name}.zip"
        )
        return f"{missing.rstrip('.')}. On a host that has what it needs, run: {command}"

    @contextlib.contextmanager
    def _working_on(self, stage: Stage) -> Iterator[None]:
        self.stage = stage
        try:
            yield
        except CandidateError as error:
            rejected = isinstance(error, RejectedError)
            self.end(Stop(stage=stage, reason=str(error), rejected=rejected))


def candidate_trials(
    kind: type[KindTrial],
    context: TrialContext,
    runner: StepRunner,
    only: Sequence[str] = (),
    until: Stage | None = None,
) -> list[CandidateTrial]:
    """The trials of the chosen candidates, or of all, on the runner's host."""
    shared, trials = kind.model_steps(context, runner), []
    for index, candidate in enumerate(context.workload.candidates):
        if not only or candidate.name in only:
            own = context.of(candidate.name)
            model = shared if own is context else kind.model_steps(own, runner)
            trials.append(CandidateTrial(index, kind, own, model, runner, until))
    return trials
