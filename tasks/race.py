"""The race: the likeliest winner takes the whole trial, and those that cannot beat it stop."""

import contextlib
import itertools
import math
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence

from chiptrial.decision.candidates import results_of
from chiptrial.decision.ranking.race import needed_rps, outpriced, promise
from chiptrial.decision.ranking.scoring import NOBODY, Ranking, rank_options
from chiptrial.spec.evidence.schema import Evidence, Stop
from chiptrial.spec.record.results import CandidateResult
from chiptrial.tasks.evaluation import Evaluation
from chiptrial.tracking.bundles import read_bundle
from chiptrial.trial.candidate import CandidateTrial
from chiptrial.trial.gathering import evidence_of
from chiptrial.trial.kind_trial import Round
from chiptrial.trial.schedule import Turns

Take = Callable[[CandidateTrial, Iterable[Round]], None]


class Race:
    """Each remote candidate's thread calls it. They go one at a time until an option passes."""

    def __init__(self, evaluation: Evaluation, take: Take) -> None:
        self._evaluation, self._take = evaluation, take
        self._changed = threading.Condition()
        self._evidence: dict[str, Evidence] = {}
        self._ranking: Ranking | None = None
        self._expected: set[str] = set()  # on other hosts, and not yet tuned
        self._waiting: dict[str, CandidateTrial] = {}
        self._running: set[str] = set()
        self._predicted_rps: dict[str, float | None] = {}
        self._cached: set[str] = set()
        for name in evaluation.measured_elsewhere:
            self.leave(name)

    def expect(self, names: Iterable[str]) -> None:
        """Nobody sets out until these have been tuned or have left."""
        self._expected.update(names)

    def leave(self, name: str) -> None:
        """Its work on other hosts is over, and whatever evidence came of it counts."""
        path = self._evaluation.imported.get(name)
        with self._changed:
            self._note(name, read_bundle(path)[1] if path else None)
            self._expected.discard(name)
            self._waiting.pop(name, None)
            self._running.discard(name)

    def by_promise(self, names: Iterable[str]) -> list[str]:
        """Of candidates that have had no host yet, so only their prices can place them."""
        merits = promise(self._rank(), dict.fromkeys(names))
        reference = self._evaluation.context.workload.reference
        return sorted(merits, key=lambda name: (name != reference, -merits[name], name))

    def is_hopeless(self, name: str) -> bool:
        """Whether no capacity would be enough. The reference is needed all the same."""
        is_reference = name == self._evaluation.context.workload.reference
        return not is_reference and needed_rps(self._rank(), name) == math.inf

    def turns(self, trials: Sequence[CandidateTrial]) -> Turns:
        """All of one candidate's fresh starts, and then the next one's."""
        left = {trial.name: trial for trial in trials if trial.starts}
        for trial in left.values():
            self._enter(trial)
        while left:
            trial = left.pop(self._wait_for_turn(left))
            yield from ((trial, start) for start in range(trial.starts) if not trial.stop)
            with self._changed:
                self._note(trial.name, evidence_of(trial))
                self._running.discard(trial.name)

    def break_even(self, trial: CandidateTrial) -> None:
        """After its quality stage: stop it if it cannot win."""
        if trial.start or trial.stop:
            return
        ranking, result = self._standing(trial)
        if trial.name in self._cached:  # stopping would save nothing
            for start in range(trial.context.profile.starts):
                self._take(trial, trial.break_even(start, needed_rps=0))
            return
        if result.verdict == "fail":
            trial.end(Stop(stage="load", reason="The race stopped it there.", raced=True))
            return
        for start in range(trial.context.profile.starts):
            if start:
                trial.restart()
            self._take(trial, trial.break_even(start, needed_rps(ranking, trial.name)))
            ranking, result = self._standing(trial)
            test, needed = result.break_even_test, needed_rps(ranking, trial.name)
            if trial.stop or not (needed == math.inf or (test and test.is_below(needed))):
                return
        if outpriced(ranking, result, trial.context.profile):
            trial.end(Stop(stage="load", reason="It cannot win at these prices.", raced=True))

    def _enter(self, trial: CandidateTrial) -> None:
        assert trial.steps
        if trial.name == trial.context.workload.reference:  # the others are judged against it
            self._take(trial, trial.quality())
        is_cached, evidence = trial.is_cached, evidence_of(trial)
        with self._changed:
            self._note(trial.name, evidence)
            self._predicted_rps[trial.name] = trial.steps.promised_rps
            self._cached = self._cached | {trial.name} if is_cached else self._cached - {trial.name}
            self._expected.discard(trial.name)
            self._running.discard(trial.name)  # as it is if its last node was lost
            self._waiting[trial.name] = trial

    def _wait_for_turn(self, ours: Iterable[str]) -> str:
        with self._changed:
            while True:
                order = [] if self._expected else self._order()
                may_go = order[:1] if not self._running else []
                if order and self._rank().winner != NOBODY:
                    may_go = order
                if name := next((each for each in may_go if each in ours), None):
                    del self._waiting[name]
                    self._running.add(name)
                    return name
                self._changed.wait()

    def _order(self) -> list[str]:
        """First those that cost nothing more, and then the likeliest winner."""
        merits = promise(self._rank(), {name: self._predicted_rps[name] for name in self._waiting})
        return sorted(merits, key=lambda name: (name not in self._cached, -merits[name], name))

    def _standing(self, trial: CandidateTrial) -> tuple[Ranking, CandidateResult]:
        evidence = evidence_of(trial)
        with self._changed:
            self._note(trial.name, evidence)
            ranking = self._rank()
        return ranking, next(e.result for e in ranking.entries if e.result.name == trial.name)

    def _note(self, name: str, evidence: Evidence | None) -> None:
        self._evidence.pop(name, None)
        self._evidence |= {name: evidence} if evidence else {}
        self._ranking = None
        self._changed.notify_all()

    def _rank(self) -> Ranking:
        self._ranking = self._ranking or ranking_so_far(self._evaluation, self._evidence)
        return self._ranking


def ranking_so_far(evaluation: Evaluation, evidence: Mapping[str, Evidence]) -> Ranking:
    """Exactly as the decision would rank them, if the run ended now."""
    workload, prices = evaluation.context.workload, evaluation.context.prices
    context, kind = evaluation.record_context, evaluation.kind
    results = results_of(workload, context, evidence, judge=kind.judge)
    return rank_options(workload, prices, results, context, sizing=kind.sizing)


def race_of(evaluation: Evaluation, take: Take) -> Race | None:
    """A run that stops before its decision has no winner to beat."""
    request = evaluation.request
    is_on = request.race and evaluation.kind.trial.can_race and not request.stops_at
    return Race(evaluation, take) if is_on else None


class _NotCachedError(Exception):
    pass


def replay_race(evaluation: Evaluation) -> None:
    """For a plan: follow the race as far as the cache goes, so that its stops are foreseen."""

    def take(trial: CandidateTrial, rounds: Iterable[Round]) -> None:
        for each in rounds:
            if not all(map(trial.runner.is_done, each.steps)):
                raise _NotCachedError
            trial.take(each)

    if race := race_of(evaluation, take):
        with contextlib.suppress(_NotCachedError):
            for trial in evaluation.trials:
                take(trial, itertools.chain(trial.export(), trial.compile()))
            for trial, start in race.turns(evaluation.trials):
                with trial.fresh_start(start):
                    take(trial, trial.quality())
                    race.break_even(trial)
                    take(trial, itertools.chain(trial.load(), trial.failure()))
