"""The capacity search: a probe, then trials within a budget.

The search reaches a server only through a `Runner`, so simulated queues drive the same code.
"""

import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from chiptrial.load.conversations import Conversing
from chiptrial.load.generator import run_plan
from chiptrial.load.plan import STOP_GRACE_S, ClosedLoop, LoadPlan, Patience, exact_poisson
from chiptrial.load.protocols import Protocol
from chiptrial.spec.evidence.tables import Floats, Requests
from chiptrial.spec.workload.gates import Slo
from chiptrial.stats.capacity import StartCapacity, Trial, meets_gates, usable_trials
from chiptrial.stats.load_gates import bounds_of, generator_limit, served_rps
from chiptrial.stats.percentiles import percentile

# Arrivals, seed, warm-up in seconds, and when to give up.
Runner = Callable[[Floats | ClosedLoop, int, float, Patience | None], Requests]

MAX_INVALID_TRIALS = 3
SETTLING_REQUESTS = 5
HIGH_RPS = 500  # below it, a generator lags because its host is busy, and not for the rate
MIN_TRIAL_REQUESTS = 10
MAX_TRIAL_REQUESTS = 5_000_000
MIN_REQUESTS = 2 * MIN_TRIAL_REQUESTS  # a probe and one trial
MAX_PROBE_CONCURRENCY = 1024
FIRST_SHARE_OF_PROBE, FIRST_SHARE_OF_PREDICTION = 0.75, 0.93
CONFIRMS_PREDICTION = 0.6  # of it: a probe stops short of full batches
# A lower bound needs a trial that met the gates, and an upper bound one that did not.
AROUND_ESTIMATE = (0.93, 1.04)
WELL_BELOW, SAFE_SHARE = 0.85, 0.9
LEAST_SHARE_OF_MET = 0.65
WIDE_INTERVAL = 0.6  # the lower bound as a share of the estimate


@dataclass(frozen=True)
class Budget:
    trials: int
    trial_s: float
    warmup_s: float
    max_requests: int | None = None  # everything sent: probing, warm-up and invalid trials too
    extra_trials: int = 0  # added once, if the planned trials leave a wide interval


def http_runner(
    urls: Sequence[str],
    protocol: Protocol,
    timeout_s: float,
    processes: int | None = None,
    stop: threading.Event | None = None,
    *,
    slo: Slo | None = None,
    checks_request: bool = False,
) -> Runner:
    """After a run that lagged more than `slo` allows, the later ones get more processes."""
    lags = 0

    def run(
        arrivals: Floats | ClosedLoop, seed: int, warmup_s: float, patience: Patience | None
    ) -> Requests:
        nonlocal checks_request, lags
        plan = LoadPlan(urls, protocol, arrivals, seed, warmup_s, timeout_s, STOP_GRACE_S)
        plan = replace(plan, patience=patience, checks_request=checks_request, lags=lags)
        checks_request = False  # a later refusal is a result, and must not cost the earlier ones
        rows = run_plan(plan, stop=stop, processes=processes)
        lags += not isinstance(arrivals, ClosedLoop) and generator_limit(rows, slo) is not None
        return rows

    return run


def settling_s(runner: Runner, protocol: Protocol, slo: Slo) -> float:
    """The warm-up after which conversations keep up their rate. It sends a few turns to tell."""
    if not isinstance(protocol, Conversing) or protocol.log.mean_turns == 1:
        return 0
    rows = runner(ClosedLoop(1, requests=SETTLING_REQUESTS), 0, 0, None)
    turn_s = float(np.mean(rows.done_s - rows.scheduled_s)) if len(rows) else 0
    return max(protocol.settling_s(turn_s), max(slo.conversation_ms.values(), default=0) / 1000)


def default_trial_s(slo: Slo, output_tokens: int) -> float:
    """A queue needs many times the bound to show that it is growing."""
    return max(15.0, 30 * _longest_answer_s(slo, output_tokens))


def default_timeout_s(slo: Slo, output_tokens: int) -> float:
    """Without a latency bound, nothing says how long a good answer may take."""
    return max(10.0 if slo.latency_ms else 120.0, 20 * _longest_answer_s(slo, output_tokens))


def _longest_answer_s(slo: Slo, output_tokens: int) -> float:
    first_ms, gap_ms = (max(each.values(), default=0) for each in (slo.ttft_ms, slo.tpot_ms))
    return max(slo.latency_ms.values(), default=first_ms + gap_ms * output_tokens) / 1000


class Search:
    def __init__(self, runner: Runner, slo: Slo, budget: Budget, seed: int) -> None:
        self.requests = 0
        self.has_answered = False
        self._runner = runner
        self._slo = slo
        self._budget = budget
        self._random = np.random.default_rng(seed)

    def run(
        self,
        start_rps: float | None = None,
        on_trial: Callable[[Trial], None] | None = None,
        should_stop: Callable[[], bool] = lambda: False,
        predicted_rps: float | None = None,
    ) -> list[Trial]:
        """Every trial that was run, invalid ones too. Rates are totals over all the servers."""
        rate_rps = start_rps or first_rate(self.probe(), predicted_rps)
        trials: list[Trial] = []
        left, extra, invalid = self._budget.trials, self._budget.extra_trials, 0
        while left and invalid <= MAX_INVALID_TRIALS and not should_stop():
            if (trial := self._try(rate_rps, left)) is None or should_stop():
                break
            trials.append(trial)
            if on_trial:
                on_trial(trial)
            if generator_limit(trial.rows, self._slo):
                if invalid and left == self._budget.trials and rate_rps >= HIGH_RPS:
                    rate_rps /= 2  # until one is valid, or a fast server would get no floor at all
                    continue
                invalid += 1
                # Once may be a hiccup of the host; twice suggests that the rate is beyond it.
                rate_rps *= 1 if invalid == 1 else 0.7
                continue
            left -= 1
            if is_dead(trials) or is_futile(usable_trials(trials, self._slo), self._slo):
                break
            if not left and extra and is_wide(trials, self._slo):
                left, extra = extra, 0
            rate_rps = next_rate(trials, self._slo)
        return trials

    def probe(self) -> float:
        """Roughly the best throughput within the bounds, from rounds at rising concurrency."""
        best_rps, concurrency = 0.0, 1
        allowance = self._requests_left() / 10
        while concurrency <= MAX_PROBE_CONCURRENCY:
            requests = max(6, 3 * concurrency)
            if best_rps and self.requests + requests > allowance:
                break
            loop = ClosedLoop(concurrency, requests=int(min(requests, max(allowance, 1))))
            rows = self._send(loop, 0, Patience(requests=1))
            if not (len(rows) and rows.succeeded.all()):  # an interrupt leaves none
                break
            # Little's law, without the first round, which met a cold and empty server.
            later_ms = rows.latency_ms[min(concurrency, len(rows) - 1) :]
            rate_rps = concurrency * 1000 / float(later_ms.mean())
            was_late = is_late(rows, self._slo, quantile=0.5)
            has_gained = rate_rps > 1.5 * best_rps
            best_rps = max(best_rps, rate_rps) if not (was_late and best_rps) else best_rps
            if was_late or not has_gained:
                break
            concurrency *= 4
        return best_rps or MIN_TRIAL_REQUESTS / self._budget.trial_s

    def _try(self, rate_rps: float, trials_left: int) -> Trial | None:
        budget, left = self._budget, self._requests_left()
        if left < MIN_TRIAL_REQUESTS:
            return None
        wanted = max(rate_rps * (budget.warmup_s + budget.trial_s), MIN_TRIAL_REQUESTS)
        share = max(left / trials_left, MIN_TRIAL_REQUESTS)
        total = int(min(wanted, share, MAX_TRIAL_REQUESTS))
        warm_share = max(1 / 4, budget.warmup_s / (budget.warmup_s + budget.trial_s))
        warm = min(round(rate_rps * budget.warmup_s), int(total * warm_share))
        warmup_s = warm / rate_rps
        schedule_s = np.concatenate(
            [
                exact_poisson(rate_rps, warm, seed=self._seed()),
                exact_poisson(rate_rps, total - warm, seed=self._seed()) + warmup_s,
            ]
        )
        trial = Trial(rate_rps, self._send(schedule_s, warmup_s, patience_for(total, self._slo)))
        sent_s = trial.rows.steady().scheduled_s
        if not trial.rows.turn.any() or len(sent_s) < MIN_TRIAL_REQUESTS:
            return trial
        # Conversations send more turns or fewer than planned. A server that is behind gets fewer.
        return replace(trial, rate_rps=len(sent_s) / float(sent_s[-1] - warmup_s))

    def _send(self, arrivals: Floats | ClosedLoop, warmup_s: float, patience: Patience) -> Requests:
        rows = self._runner(arrivals, self._seed(), warmup_s, patience)
        self.requests += len(rows)
        self.has_answered |= bool(rows.succeeded.any())
        return rows

    def _seed(self) -> int:
        return int(self._random.integers(2**31))

    def _requests_left(self) -> float:
        return (self._budget.max_requests or math.inf) - self.requests


def first_rate(probed_rps: float, predicted_rps: float | None) -> float:
    """A prediction knows the latency bounds, which a probe does not, but nothing of the host."""
    if predicted_rps and probed_rps >= CONFIRMS_PREDICTION * predicted_rps:
        return FIRST_SHARE_OF_PREDICTION * predicted_rps
    return FIRST_SHARE_OF_PROBE * probed_rps


def next_rate(trials: Sequence[Trial], slo: Slo) -> float:
    """Down until a trial meets the gates, up until one does not, then around the estimate."""
    usable = usable_trials(trials, slo)
    if not usable:
        return trials[-1].rate_rps / 2
    met = [meets_gates(trial, slo) for trial in usable]
    if not any(met):
        lowest = usable[0]
        served = served_rps(lowest.rate_rps, lowest.rows) or lowest.rate_rps
        return served * max(0.7 ** len(usable), 0.4)
    if all(met):
        return usable[-1].rate_rps * min(1.25 ** len(usable), 4)
    found = StartCapacity(usable, slo)
    estimate_rps = found.estimate_rps
    if met[-1] and estimate_rps >= usable[-1].rate_rps:
        return estimate_rps * 1.25
    highest_met = max(trial.rate_rps for trial, was_met in zip(usable, met, strict=True) if was_met)
    if highest_met < WELL_BELOW * estimate_rps:  # the lower bound never exceeds a rate that was met
        return estimate_rps * SAFE_SHARE
    if found.needs_slower_trial_for(SAFE_SHARE**2 * estimate_rps):
        above = (
            trial.rate_rps for trial in usable if trial.rate_rps >= WIDE_INTERVAL * estimate_rps
        )
        return WELL_BELOW * min(estimate_rps, *above)
    # One bad moment of the host can drag the estimate far down, where a trial would teach little.
    return max(estimate_rps * AROUND_ESTIMATE[len(usable) % 2], LEAST_SHARE_OF_MET * highest_met)


def patience_for(requests: int, slo: Slo) -> Patience:
    """Hopeless is several times the share that the gates allow, at twice their bounds."""
    shares = [1 - bound.quantile for bound in bounds_of(slo)]
    share = max(0.1, 2 * max([slo.max_error_rate, *shares]))
    return Patience(
        requests=max(math.ceil(share * requests), 5),
        latency_s=2 * min(slo.latency_ms.values(), default=math.inf) / 1000,
        ttft_s=2 * min(slo.ttft_ms.values(), default=math.inf) / 1000,
    )


def is_wide(trials: list[Trial], slo: Slo) -> bool:
    capacity = StartCapacity(trials, slo)
    is_open = math.isinf(capacity.upper_rps)
    return is_open or capacity.lower_rps < WIDE_INTERVAL * capacity.estimate_rps


def is_dead(trials: list[Trial]) -> bool:
    """Whether two trials in a row had no success, not even the first request of a warm-up."""
    return len(trials) >= 2 and not any(trial.rows.succeeded.any() for trial in trials[-2:])


def is_futile(usable: list[Trial], slo: Slo) -> bool:
    """Whether, at two rates or more, not one request was good: a lower rate would not help."""
    return (
        len(usable) >= 2
        and all(is_late(trial.rows, slo, quantile=0) for trial in usable)
        and _was_idle(usable[0])
    )


def _was_idle(trial: Trial) -> bool:
    """Whether some request had the server to itself."""
    rows = trial.rows
    return bool((rows.scheduled_s[1:] > np.maximum.accumulate(rows.done_s)[:-1]).any())


def is_late(rows: Requests, slo: Slo, quantile: float) -> bool:
    samples = ((np.sort(bound.values(rows)), bound) for bound in bounds_of(slo))
    return any(not len(ms) or percentile(ms, quantile) > bound.limit_ms for ms, bound in samples)
