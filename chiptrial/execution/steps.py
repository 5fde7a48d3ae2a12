"""A step of work, the executor that says where it is taken, and the runner that takes it once."""

import contextlib
import functools
import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Generic

from chiptrial.errors import CandidateError, RejectedError
from chiptrial.execution import worker
from chiptrial.execution.cache import refusal_in
from chiptrial.execution.pace import Pace
from chiptrial.execution.worker import Result, Work
from chiptrial.spec.base import Spec, digest
from chiptrial.spec.builds import Host
from chiptrial.spec.evidence.host_readings import READINGS_FILE, StepReadings
from chiptrial.spec.evidence.schema import METHOD_VERSION, Stop
from chiptrial.spec.stages import Stage, StageRun, is_reached
from chiptrial.stats.host_drift import drift_of

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Step(Generic[Result]):
    name: str  # of its folder in the cache, and of its log. A new name loses what users have cached
    stage: Stage
    candidate: str | None = None  # None when candidates share it
    function: Work[Result]
    job: Spec  # it names a file or folder by a Path, which an executor moves to its own host
    rests_on: list[Any]  # all that can change the result, and no path: its hash names the entry
    doing: str
    expected_s: float = 0  # a rough guess, for plans and progress only
    timeout_s: float | None = None  # None for a quick one that needs no worker
    python: str | None = None
    is_timed: bool = False
    minds_drift: bool = False  # it counts only if its host kept its speed
    repeated_for: float | None = None  # the host's slowdown around a first attempt
    keeps_replicas: bool = False  # within a fresh start, it leaves them up for the next such step

    @functools.cached_property
    def entry(self) -> str:
        """It holds across releases of chiptrial for as long as the method does."""
        return f"{self.name}/{digest([METHOD_VERSION, self.rests_on])[:24]}"

    @property
    def keeps_schedule(self) -> bool:
        """Its length is planned, and does not follow the host's speed."""
        return self.keeps_replicas and self.stage in ("load", "failure")

    @property
    def is_build(self) -> bool:
        """Builds may share a host. Every later step has it to itself."""
        return is_reached(self.stage, "compile")


@dataclass(frozen=True)
class StepReport:
    seconds: float = 0  # of its own, without the wait for its host
    reused: bool = False
    crash: str = ""  # why it left no entry


class Listener:
    """Hears of the work as it goes."""

    def lined_up(self, seconds_left: Callable[[], float]) -> None: ...
    def started(self, stage: Stage, candidate: str | None, doing: str) -> None: ...
    def finished(self, run: StageRun) -> None: ...
    def stopped(self, candidate: str, stop: Stop) -> None: ...
    def waiting(self, message: str) -> None: ...
    def warned(self, message: str) -> None: ...

    def agrees(self, question: str) -> bool:
        """Where there is nobody to ask, nobody has agreed."""
        return False


class HostError(Exception):
    """The host can take no more of a trial. That says nothing of the candidate."""


class HostLostError(HostError):
    """It went away, and may come back."""


class InterruptedRunError(Exception):
    """The run is ending, so a candidate's thread must too."""


class Executor(ABC):
    """One host that takes steps and caches their results. `str()` of it says which."""

    has_only_the_core = False  # so each target's own environment is made there
    _is_in_fresh_start = False

    @property
    @abstractmethod
    def host(self) -> Host: ...

    @abstractmethod
    def versions(self, *distributions: str) -> dict[str, str]:
        """Of those that are installed there."""

    @abstractmethod
    def folder(self, step: Step[Any]) -> Path:
        """How a job names the step's output. Only its result and tables can be read from here."""

    @abstractmethod
    def has(self, step: Step[Any]) -> bool:
        """Whether it is cached there. If so, its result and tables are in its folder."""

    @abstractmethod
    def take(self, step: Step[Any], listener: Listener) -> StepReport:
        """Do the work, and leave its result and tables, or its refusal, in its folder."""

    def take_ahead(self, steps: Sequence[Step[Any]], listener: Listener) -> None:  # noqa: B027  (optional)
        """A hint that these untimed steps will be asked for. Each needs those before it."""

    @contextlib.contextmanager
    def fresh_start(self) -> Iterator[None]:
        """Within it, consecutive steps that keep replicas share them, one worker and the host."""
        self._let_go()
        was_in_one, self._is_in_fresh_start = self._is_in_fresh_start, True
        try:
            yield
        finally:
            self._is_in_fresh_start = was_in_one
            self._let_go()

    @abstractmethod
    def _let_go(self) -> None:
        """Stop any replicas that were kept up, and free the host."""

    @abstractmethod
    def disown(self, step: Step[Any]) -> None:
        """Leave its files for this run, and have the next one take it again."""

    @abstractmethod
    def ask(
        self,
        function: Work[Result],
        job: Spec,
        timeout_s: float | None = None,
        python: str | None = None,
    ) -> Result:
        """A question whose answer is never cached, such as what the host has today."""


class StepRunner:
    """Takes each step once in a run, and keeps the account of what was reused."""

    def __init__(self, executor: Executor, listener: Listener, pace: Pace | None = None) -> None:
        self.executor, self.listener, self.pace = executor, listener, pace or Pace()
        self._timed: dict[str, tuple[Step[Any], StepReadings]] = {}  # that mind drift, by entry
        self.history: list[StageRun] = []
        self._outcomes: dict[str, Spec | CandidateError] = {}
        self._is_cached: dict[str, bool] = {}

    def folder(self, step: Step[Any]) -> Path:
        return self.executor.folder(step)

    def is_done(self, step: Step[Any]) -> bool:
        if step.entry not in self._is_cached:
            self._is_cached[step.entry] = self.executor.has(step)
        return step.entry in self._outcomes or self._is_cached[step.entry]

    def peek(self, step: Step[Result]) -> Result | None:
        """The result, if it is there without any work."""
        if not self.is_done(step):
            return None
        outcome = self._outcomes.get(step.entry) or self._read(step)
        return None if isinstance(outcome, CandidateError) else outcome  # type: ignore[return-value]

    def take(self, step: Step[Result]) -> Result:
        """The result, or its CandidateError. A refusal is cached; a crash is tried next run."""
        if step.entry not in self._outcomes or step.candidate:
            report = StepReport(reused=True) if self.is_done(step) else self._work(step)
            if step.entry not in self._outcomes:
                crash = CandidateError(report.crash) if report.crash else None
                self._outcomes[step.entry] = crash or self._read(step)
                if step.minds_drift and not crash:
                    self._disown_drifted(step)
            what = f"{step.entry} on {self.executor}"
            self._account_for(step.stage, step.candidate, report, what)
        outcome = self._outcomes[step.entry]
        if isinstance(outcome, CandidateError):
            raise outcome
        return outcome  # type: ignore[return-value]

    def take_ahead(self, steps: Sequence[Step[Any]]) -> None:
        self.executor.take_ahead(steps, self.listener)

    def readings(self, step: Step[Any]) -> StepReadings | None:
        """Of the host, around a timed step that is done."""
        file = self.folder(step) / READINGS_FILE
        return StepReadings.model_validate_json(file.read_bytes()) if file.exists() else None

    def fresh_start(self) -> contextlib.AbstractContextManager[None]:
        """Within it, a step with `keeps_replicas` finds the replicas of the one before still up.

        Any other step that is taken stops them, and so does its end. Cached steps start nothing.
        """
        return self.executor.fresh_start()

    @contextlib.contextmanager
    def timing(self, stage: Stage, doing: str, reused: bool = False) -> Iterator[None]:
        """Accounts for work of the run's own, which is no step."""
        if not reused:
            self.listener.started(stage, None, doing)
        started_s = time.monotonic()
        yield
        self._account_for(stage, None, StepReport(time.monotonic() - started_s, reused), doing)

    def _work(self, step: Step[Any]) -> StepReport:
        whose = step.candidate or "(shared)"
        log.info("%s %s: taking %s on %s", step.stage, whose, step.entry, self.executor)
        report = self.executor.take(step, self.listener)
        if report.crash or report.reused:
            return report
        self.pace.note(step, report.seconds)
        # A fault may be a user's own command, which is run no more often than they asked.
        may_repeat = step.minds_drift and step.stage != "failure" and not step.repeated_for
        if may_repeat and (readings := self.readings(step)) and (slowdown := self._drift(readings)):
            self.listener.warned(
                f"The host was {slowdown:.1f} times slower around {step.candidate}'s "
                f"{step.doing}, so that is taken again."
            )
            self.executor.disown(step)
            again = self._work(replace(step, repeated_for=slowdown))
            return replace(again, seconds=report.seconds + again.seconds)
        return report

    def _drift(self, readings: StepReadings) -> float | None:
        return drift_of(readings, [each for _, each in self._timed.values()])

    def _disown_drifted(self, latest: Step[Any]) -> None:
        """The record says so, and the next run takes them again. A later step may show it."""
        if readings := self.readings(latest):
            self._timed[latest.entry] = latest, readings
        for step, each in list(self._timed.values()):
            if self._drift(each):
                self.executor.disown(step)
                del self._timed[step.entry]

    def _read(self, step: Step[Result]) -> Result | RejectedError:
        folder = self.folder(step)
        if (refusal := refusal_in(folder)) is not None:
            return RejectedError(refusal)
        return worker.read_result(step.function, folder)

    def _account_for(
        self, stage: Stage, candidate: str | None, report: StepReport, what: str
    ) -> None:
        how = "reused" if report.reused else f"took {report.seconds:.1f} s"
        crash = f", and crashed: {report.crash}" if report.crash else ""
        log.info("%s %s: %s %s%s", stage, candidate or "(shared)", what, how, crash)
        run = StageRun(
            name=stage, candidate=candidate, reused=report.reused, seconds=report.seconds
        )
        self.history.append(run)
        self.listener.finished(run)
