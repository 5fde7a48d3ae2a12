"""A training candidate's time to its target, its recovery and its scaling, and their gates."""

import itertools
import math
import statistics
from collections.abc import Iterator
from dataclasses import dataclass

from chiptrial.decision.gates.verdicts import Findings, Judge, KindJudge, judged, unsettled
from chiptrial.spec.evidence.schema import Evidence
from chiptrial.spec.kinds.attempts import (
    KILLED_FILE,
    RESUMED_FILE,
    Attempt,
    TrainerReport,
    numbered,
)
from chiptrial.spec.kinds.trainer import Layout
from chiptrial.spec.kinds.training import (
    Ending,
    Estimate,
    Goal,
    Recipe,
    RecoveryResult,
    ScalingPoint,
    SeedResult,
    TrainingGates,
    TrainingResult,
)
from chiptrial.spec.workload.gates import GateResult, Verdict
from chiptrial.spec.workload.schema import Workload
from chiptrial.stats import time_to_target as stats
from chiptrial.stats.percentiles import more_requests

_REMEDIES: dict[Ending, str] = {
    "diverged": "its loss stopped being a number. Lower training.learning_rate",
    "timed_out": "it ran out of time. Raise training.max_run_s, or lower the target",
}
_OUT_OF_STEPS = "Raise training.max_steps, change the recipe, or lower the target"
_CURVE_POINTS = 200


class TrainingJudge(KindJudge):
    main_runs = ("training",)

    def findings(self, judge: Judge, workload: Workload) -> Findings:
        stated = workload.gates.training
        assert stated
        result = _training_result(judge.evidence, workload.recipe, stated.goal())
        runs = workload.recipe.runs_at(judge.evidence.about.conditions.profile)
        gates = _Gates(judge, stated, result, runs)
        every = [gates.target(), *gates.time(), *gates.recovery(), *gates.scaling()]
        return every, {"training": result}


@dataclass(frozen=True)
class _Gates:
    judge: Judge
    stated: TrainingGates
    result: TrainingResult | None
    runs: int

    def target(self) -> GateResult:
        seeds = self.result.seeds if self.result else []
        missed, needed = (
            [s for s in seeds if s.time_s is None],
            self.runs - stats.may_fail(self.runs),
        )
        name, goal = "training.min_converged_runs", f"{self.stated.metric} {self.stated.target:g}"
        verdict: Verdict = "pass"
        detail = f"{len(seeds) - len(missed)} of {_runs(self.runs)} reached {goal}"
        if len(missed) > stats.may_fail(self.runs):
            verdict = "fail"
            detail = (
                f"{len(missed)} of {_runs(len(seeds))} never reached {goal}, so there is no time "
                f"to target. {_why_not(missed[0])}"
            )
        elif len(seeds) < self.runs:
            return unsettled(name, needed, f"it made {len(seeds)} of {_runs(self.runs)}")
        gate = judged(name, verdict, len(seeds) - len(missed), needed, detail)
        return gate.model_copy(update={"samples": len(seeds)})

    def time(self) -> Iterator[GateResult]:
        if (limit_s := self.stated.max_time_s) is None:
            return
        time_s = self.result.time_to_target_s if self.result else None
        gate = self._bounded("max_time_s", time_s, limit_s, "the time to target", " s")
        if self.result and gate.verdict == "inconclusive":
            over = sum(s.time_s is None or s.time_s > limit_s for s in self.result.seeds)
            more = more_requests(self.runs, over, 0.5, self.judge.slo.confidence)
            remedy = f"; set training.seeds to {self.runs + more}" if more else ""
            gate = gate.model_copy(update={"more_samples": more, "detail": gate.detail + remedy})
        yield gate.model_copy(update={"samples": self.runs if time_s else None})

    def recovery(self) -> Iterator[GateResult]:
        """One kill is one observation, and is judged as it stands."""
        run = self.result.recovery if self.result else None
        for key, what, unit, value in (
            ("max_recovery_s", "recovery", " s", run and run.recovery_s),
            ("max_lost_steps", "the lost work", " steps", run and run.lost_steps),
        ):
            if (limit := getattr(self.stated, key)) is None:
                continue
            if value is not None:
                exact = Estimate(value=value, lower=value, upper=value)
                gate = self._bounded(key, exact, limit, what, unit)
                yield gate.model_copy(update={"lower": None, "upper": None})
            else:
                yield unsettled(f"training.{key}", limit, *self._no_recovery(run))

    def _no_recovery(self, run: RecoveryResult | None) -> tuple[str, Verdict]:
        if run and run.recovery_s is None:
            return f"after the kill, it never got back to step {run.killed_at_step}", "fail"
        if run:
            return "the command did not report `ready` with the step it resumed at", "not_measured"
        if KILLED_FILE in self.judge.evidence.others:
            return "the run ended before it could be killed after a checkpoint", "not_measured"
        return "there was no failure run", "not_measured"

    def scaling(self) -> Iterator[GateResult]:
        processes = Layout.of(self.judge.evidence.about.deployment).processes
        points = self.result.scaling if self.result else []
        whole = next((point for point in points if point.processes == processes), None)
        for key, what, figure in (
            ("min_scaling_efficiency", "scaling efficiency", "efficiency"),
            ("max_communication_share", "the communication share", "communication_share"),
        ):
            if (limit := getattr(self.stated, key)) is None:
                continue
            if processes > 1:
                yield self._bounded(key, getattr(whole, figure, None), limit, what)
            else:  # nothing to scale or to communicate; left out, it would read as unmeasured
                yield judged(f"training.{key}", "pass", "one process", limit, "")

    def _bounded(
        self, key: str, found: Estimate | None, limit: float, what: str, unit: str = ""
    ) -> GateResult:
        if found is None:
            return unsettled(f"training.{key}", limit, f"{what} is unknown")
        detail = f"{what} is {_short(found.value)}{unit}, against {limit:g}{unit}"
        return self.judge.estimate(f"training.{key}", found, limit, detail)


def _runs(count: int) -> str:
    return f"{count} run{'s' * (count != 1)}"


def _short(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _why_not(seed: SeedResult) -> str:
    best = "no score" if seed.best_metric is None else f"{seed.best_metric:.4g} at best"
    found = f"Seed {seed.seed} had {best} in {seed.steps:,} steps"
    remedy = _REMEDIES.get(seed.ending)
    return f"{found}, when {remedy}" if remedy else f"{found}. {_OUT_OF_STEPS}"


def _training_result(evidence: Evidence, recipe: Recipe, goal: Goal) -> TrainingResult | None:
    about, attempts = evidence.about, numbered(evidence.others, "seed")
    if not attempts:
        return None
    seeds = [_seed(seed, attempt, goal) for seed, attempt in attempts.items()]
    confidence, layout = about.conditions.slo.confidence, Layout.of(about.deployment)
    time_s = steps = None
    if len(seeds) == recipe.runs_at(about.conditions.profile):  # never from a part of the runs
        times_s = [math.inf if each.time_s is None else each.time_s for each in seeds]
        time_s = stats.time_to_target(times_s, confidence)
        steps = stats.trimmed_mean([math.inf if s.time_s is None else s.steps for s in seeds])
    killed, resumed = (
        Attempt.of(evidence.others[file]) if file in evidence.others else None
        for file in (KILLED_FILE, RESUMED_FILE)
    )
    is_cpu = about.deployment.device == "cpu"
    return TrainingResult(
        metric=goal.metric,
        target=goal.target,
        time_to_target_s=time_s,
        steps_to_target=steps or None,  # a command need not report its steps
        startup_s=statistics.median(attempt.startup_s for attempt in attempts.values()),
        checkpoint_interval_s=_checkpoint_interval_s([*attempts.values(), *filter(None, [killed])]),
        nodes=layout.nodes,
        cores_per_node=about.deployment.threads * layout.per_node,
        devices_per_node=0 if is_cpu else about.deployment.devices_per_replica,
        seeds=seeds,
        recovery=_recovery(killed, resumed, goal) if killed and resumed else None,
        scaling=_scaling(numbered(evidence.others, "scaling"), confidence),
    )


def _seed(seed: int, attempt: Attempt, goal: Goal) -> SeedResult:
    reached = attempt.reached(goal)
    scored = [report for report in attempt.reports if not math.isnan(report.metric)]
    shown = scored[:: -math.ceil(len(scored) / _CURVE_POINTS) or 1][::-1]  # the last stays
    best = min if goal.lower_is_better else max
    return SeedResult(
        seed=seed,
        time_s=reached.at_s - attempt.startup_s if reached else None,
        steps=attempt.last_step,
        best_metric=best((report.metric for report in scored), default=None),
        ending=attempt.ending,
        curve=[(report.at_s - attempt.startup_s, report.metric) for report in shown],
    )


def _checkpoint_interval_s(attempts: list[Attempt]) -> float | None:
    gaps_s = []
    for attempt in attempts:
        times_s = [attempt.startup_s, *(each.at_s for each in attempt.reports if each.checkpoint)]
        gaps_s += [later - earlier for earlier, later in itertools.pairwise(times_s)]
    return statistics.median(gaps_s) if gaps_s else None


def _recovery(killed: Attempt, resumed: Attempt, goal: Goal) -> RecoveryResult:
    ready, at_step = resumed.ready, killed.last_step
    caught_up = next((report for report in resumed.reports if report.step >= at_step), None)
    before = {report.step: report.loss for report in killed.reports if not math.isnan(report.loss)}
    repeats = [r for r in resumed.reports if r.step in before and not math.isnan(r.loss)]
    return RecoveryResult(
        killed_at_step=at_step,
        resumed_from_step=ready.step if ready else None,
        lost_steps=max(at_step - ready.step, 0) if ready else None,
        restart_s=ready.at_s if ready else None,
        recovery_s=caught_up.at_s if caught_up else None,
        reached_target=resumed.reached(goal) is not None,
        replay_loss_difference=max((abs(r.loss - before[r.step]) for r in repeats), default=None),
    )


def _scaling(attempts: dict[int, Attempt], confidence: float) -> list[ScalingPoint]:
    timed = {size: steps for size, each in attempts.items() if (steps := _timed_steps(each))}
    if 1 not in timed or max(attempts) not in timed:
        return []
    alone_s, points = [step.seconds for step in timed[1]], []
    for size, steps in timed.items():
        seconds = [step.seconds for step in steps]
        split = [(s.communication_s, s.seconds) for s in steps if not math.isnan(s.communication_s)]
        efficiency, share = Estimate(value=1, lower=1, upper=1), None
        if size > 1:
            efficiency = stats.scaling_efficiency(alone_s, seconds, confidence)
        if size > 1 and split:
            waits_s, wholes_s = zip(*split, strict=True)
            share = stats.communication_share(waits_s, wholes_s, confidence)
        step_s = stats.median(seconds, confidence)
        points.append(
            ScalingPoint(
                processes=size, step_s=step_s, efficiency=efficiency, communication_share=share
            )
        )
    return points


def _timed_steps(attempt: Attempt) -> list[TrainerReport]:
    """Where a trainer does not time its steps, the time since its report before serves."""
    steps = []
    for last, report in itertools.pairwise([TrainerReport(math.nan, 0), *attempt.reports]):
        if report.step > last.step and not report.ready:
            is_its_own = math.isnan(report.metric) and not report.checkpoint and report.seconds > 0
            between_s = (report.at_s - last.at_s) / (report.step - last.step)
            steps.append(report if is_its_own else report._replace(seconds=between_s))
    return [step for step in steps if step.seconds > 0]
