"""An online workload: a capacity search, and the normal, peak and failure runs that it sizes."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

from chiptrial.execution.steps import Step
from chiptrial.spec.candidate import Deployment
from chiptrial.spec.evidence.schema import Run
from chiptrial.spec.evidence.tables import Requests
from chiptrial.spec.workload.generation import Generation
from chiptrial.stats.batching import queue_capacity_rps
from chiptrial.stats.break_even import Burst, upper_bound_rps
from chiptrial.stats.capacity import Capacity, replica_capacity, sizing_rps
from chiptrial.trial.batch_timing import TimingPlan
from chiptrial.trial.break_even import SHARE_OF_NEEDED, BreakEvenJob, burst_s, measure_break_even
from chiptrial.trial.choosing import Goal
from chiptrial.trial.faults.steps import FaultSteps
from chiptrial.trial.jobs import Measured
from chiptrial.trial.kind_trial import Round
from chiptrial.trial.quality_at_peak import PeakQualityJob, sample_rows, sample_s, score_at_peak
from chiptrial.trial.rates import measure_capacity, measure_steady, search_s, steady_sizes
from chiptrial.trial.tuning import TunedTrial

_ROUGH_BURSTS = 3
_NEAR = 0.9  # of the rate needed: a burst there that did not rule it out is not repeated


@dataclass
class OnlineTrial(TunedTrial):
    can_race = True

    def __post_init__(self) -> None:
        self._capacities: dict[tuple[str, ...], Capacity | None] = {}
        self._faults = FaultSteps(self)  # now, so that an update's bad model is refused early

    def goal(self) -> Goal:
        """A request waits for the batch before its own, so half of the bound is spent queueing."""
        bounds_ms = self.context.conditions.slo.latency_ms
        longest_ms = max(bounds_ms.values())
        plan = TimingPlan(longest_ms=longest_ms, queued_ms=longest_ms / 2)
        return Goal(plan, functools.partial(queue_capacity_rps, bounds_ms=bounds_ms))

    @property
    def starts(self) -> int:
        """Each of the profile's but the last may need a second, once the capacity is known."""
        return 2 * self.context.profile.starts - 1

    def load(self, deployment: Deployment, start: int) -> Iterator[Round]:
        searches = self.context.profile.starts
        if start < searches:
            yield Round("capacity", [self._capacity_search(deployment, start)])
        if peak_rps := self._peak_rps(deployment, start):
            yield Round("normal and peak", [self._steady(deployment, start % searches, peak_rps)])
            if start % searches == 0:
                yield Round("quality at peak", self._scoring_at_peak(deployment, peak_rps))

    def failure(self, deployment: Deployment, start: int) -> Iterator[Round]:
        if peak_rps := self._peak_rps(deployment, start):
            own = start % self.context.profile.starts
            yield Round("failure", self._faults.of(deployment, own, peak_rps))

    def break_even(self, deployment: Deployment, start: int, needed_rps: float) -> Iterator[Round]:
        """The tests that earlier runs made, and a new one unless they answer today's question."""
        if (self.context.workload.generation or Generation()).requests:
            return  # a burst would be of first turns on a cold cache, which are not the usual ones
        slo, highest_rps = self.context.conditions.slo, SHARE_OF_NEEDED * needed_rps
        bursts: list[Burst] = []
        for attempt in itertools.count():
            step = self._bursts(deployment, start, attempt)
            if not self.runner.is_done(step):
                break
            yield Round("break-even", [step])
            bursts += [Burst.of(run.rate_rps, rows, slo) for run, rows in self._runs_of(step)]
        is_ruled_out = (upper_bound_rps(bursts, slo) or math.inf) < needed_rps
        was_tried = any(_NEAR * needed_rps <= burst.rate_rps < needed_rps for burst in bursts)
        if 0 < needed_rps < math.inf and not (is_ruled_out or was_tried):
            job = step.job.model_copy(update={"highest_rps": highest_rps, "earlier": bursts})
            yield Round("break-even", [dataclasses.replace(step, job=job)])

    def _bursts(self, deployment: Deployment, start: int, attempt: int) -> Step[Measured]:
        """Its entry leaves out the rate needed: a burst is evidence, whatever price prompted it."""
        load = self.load_job(deployment, start, predicted_rps=self.predicted_rps)
        job, doing = BreakEvenJob(**dict(load), attempt=attempt), "break-even test"
        run_s = _ROUGH_BURSTS * burst_s(job)
        return self.measurement("load", "break-even", measure_break_even, job, doing, run_s)

    def _capacity_search(self, deployment: Deployment, start: int) -> Step[Measured]:
        job = self.load_job(deployment, start, predicted_rps=self.predicted_rps)
        doing, run_s = "capacity search", search_s(job)
        return self.measurement("load", "capacity", measure_capacity, job, doing, run_s)

    def _steady(self, deployment: Deployment, start: int, peak_rps: float) -> Step[Measured]:
        share = self.context.conditions.normal_share
        job = self.load_job(deployment, start, peak_rps=peak_rps, normal_rps=share * peak_rps)
        normal, peak = steady_sizes(job)
        run_s = (normal / job.normal_rps + peak / peak_rps) / job.replicas + job.profile.warmup_s
        return self.measurement(
            "load", "steady", measure_steady, job, "normal and peak runs", run_s
        )

    def _scoring_at_peak(self, deployment: Deployment, peak_rps: float) -> list[Step[Measured]]:
        """Of replies that a gate reads. A pipeline's steps would have to run beside the load."""
        workload, profile = self.context.workload, self.context.profile
        eval_sets = [each for each in self.eval_sets if each.output == "reply"]
        if not (eval_sets and workload.gates.quality) or workload.pipeline:
            return []
        load = self.load_job(deployment, 0, peak_rps=peak_rps)
        job = PeakQualityJob(**dict(load), task=workload.task, eval_sets=eval_sets)
        doing, run_s = "answers at peak load", profile.warmup_s + sample_s(profile)
        waits = sample_rows(profile) * len(eval_sets)
        return [self.measurement("quality", "at-peak", score_at_peak, job, doing, run_s, waits)]

    def _peak_rps(self, deployment: Deployment, start: int) -> float:
        """For the runs that this start takes: at least what a fleet would give one replica."""
        profile = self.context.profile
        if held_rps := self.context.held_peak_rps:
            return held_rps if start < profile.starts else 0
        searches = [self._capacity_search(deployment, each) for each in range(profile.starts)]
        if not all(map(self.runner.peek, searches[: start + 1])):  # only a forecast asks so early
            rough_rps = self._utilization * self.rough_capacity_rps
            return rough_rps if start < profile.starts else 0
        if start < profile.starts - 1:
            return self._early_peak_rps(searches[: start + 1])
        if start >= profile.starts and self._early_peak_rps(searches[: start % profile.starts + 1]):
            return 0  # it has had its runs
        capacity = self._capacity(searches)
        # With no lower bound the candidate cannot pass, but its runs still inform.
        rate_rps = capacity and (sizing_rps(capacity, profile) or capacity.estimate_rps)
        return self._utilization * (rate_rps or 0)

    def _early_peak_rps(self, searches: list[Step[Measured]]) -> float:
        """The capacity will not exceed any start's estimate, so the lowest so far stands for it.

        Zero if this start has not shown that it can take that rate. Its runs then wait.
        """
        found = [self._capacity([search]) or Capacity(0, 0, 0) for search in searches]
        peak_rps = self._utilization * min(each.estimate_rps for each in found)
        return peak_rps if peak_rps <= found[-1].lower_rps else 0

    def _capacity(self, searches: list[Step[Measured]]) -> Capacity | None:
        key = tuple(step.entry for step in searches)
        if key not in self._capacities:
            runs = [run for step in searches for run in self._runs_of(step)]
            self._capacities[key] = replica_capacity(runs, self.context.conditions.slo)
        return self._capacities[key]

    def _runs_of(self, step: Step[Measured]) -> list[tuple[Run, Requests]]:
        measured, folder = self.runner.peek(step), self.runner.folder(step)
        return (
            [(run, Requests.read(folder / run.file)) for run in measured.runs] if measured else []
        )

    @property
    def _utilization(self) -> float:
        return self.context.workload.sizing.max_utilization
