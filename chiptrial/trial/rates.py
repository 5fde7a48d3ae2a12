"""The load runs: at a rate (capacity, normal and peak), and in a closed loop."""

import functools
import itertools
import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from chiptrial.errors import CandidateError
from chiptrial.load import plan as arrivals
from chiptrial.load.conversations import WorkloadRequests
from chiptrial.load.generator import run_load, run_plan
from chiptrial.load.openai_api import WorkloadPrompts
from chiptrial.load.plan import ClosedLoop, LoadPlan
from chiptrial.load.protocols import Protocol, kserve_bodies, transcription_forms
from chiptrial.load.search import Budget, Search, http_runner, settling_s
from chiptrial.load.shared import ROUNDING_S
from chiptrial.ml_tasks.text_generation.logged import LoggedPrompts
from chiptrial.serve.kserve_replicas import EndpointReplica
from chiptrial.serve.openai_replica import OpenAiReplica
from chiptrial.serve.replicas import Replica, running
from chiptrial.serve.transcription import TranscriptionReplica
from chiptrial.spec.evidence.schema import Run
from chiptrial.spec.evidence.tables import Requests
from chiptrial.spec.profiles import Profile
from chiptrial.spec.workload.gates import Slo
from chiptrial.stats.capacity import Trial, informative_trials
from chiptrial.stats.load_gates import bounds_of, generator_limit, judge_bounds, judge_errors
from chiptrial.stats.percentiles import requests_needed
from chiptrial.stats.sequential_test import split_error_rate
from chiptrial.trial.jobs import LoadJob, Measured, ServeJob

Outcome = TypeVar("Outcome")
Job = TypeVar("Job", bound=LoadJob)

EXTENSION = 2  # an inconclusive run gets this many times its size again, once
EXTRA_TRIALS = 2  # for a capacity search that ends with a wide interval, once
_ATTEMPTS = 3  # at a run that the generator itself held back
_BOUNDS_PER_TRIAL = 30  # a queue needs many times the latency bound to show that it is growing
_STRAGGLERS = 1  # requests over the bound that a run of the planned size can absorb
_LEAST_PILOT_S = 0.1


def trial_budget(profile: Profile, slo: Slo) -> Budget:
    if profile.by_point_estimates:
        return Budget(profile.capacity_trials, profile.capacity_trial_s, profile.warmup_s)
    each_s = max(profile.capacity_trial_s, _BOUNDS_PER_TRIAL * slo.longest_wait_ms / 1000)
    return Budget(profile.capacity_trials, each_s, profile.warmup_s, extra_trials=EXTRA_TRIALS)


def trial_s(job: LoadJob) -> float:
    return trial_budget(job.profile, job.slo).trial_s


def search_s(job: LoadJob) -> float:
    return job.profile.capacity_trials * (trial_s(job) + job.profile.warmup_s)


def planned_requests(job: LoadJob, least: int, rate_rps: float) -> int:
    """A run's size: the profile's, within its durations, unless the gates need more."""
    least = math.ceil(min(least, job.profile.longest_run_s * rate_rps))
    sizes = [least, math.ceil(job.profile.min_run_s * rate_rps)]
    if not job.profile.by_point_estimates:
        confidence = split_error_rate(job.slo).confidence
        for bound in bounds_of(job.slo):
            needed = requests_needed(bound.quantile, confidence, over=_STRAGGLERS)
            turns = job.mean_turns if bound.metric == "conversation_ms" else 1
            sizes.append(math.ceil(needed * turns))
    return max(sizes)


def steady_sizes(job: LoadJob) -> tuple[int, int]:
    """Requests for the normal and the peak run, which together must settle the error gate."""
    normal = planned_requests(job, job.profile.normal_requests, job.normal_rps * job.replicas)
    peak = planned_requests(job, job.profile.peak_requests, job.peak_rps * job.replicas)
    if not job.profile.by_point_estimates:
        confidence = split_error_rate(job.slo).confidence
        peak = max(peak, requests_needed(1 - job.slo.max_error_rate, confidence) - normal)
    return normal, peak


def until_valid(
    job: LoadJob, attempt: Callable[[int], tuple[Requests, Outcome]]
) -> tuple[Requests, Outcome]:
    """Repeat a run for as long as the generator was its limit, up to a few times.

    An attempt is told how many have lagged before it, so that it takes more processes.
    """
    for lags in range(_ATTEMPTS):
        rows, outcome = attempt(lags)
        if generator_limit(rows, job.slo) is None:
            break
    return rows, outcome


def protocol_for(job: LoadJob, replica: Replica) -> Protocol:
    return replace(_requests_for(job, replica), account=job.replica.account)


def _requests_for(job: LoadJob, replica: Replica) -> Protocol:
    if isinstance(replica, OpenAiReplica) and replica.prompting.generation.requests:
        return logged_requests(job, replica)
    if isinstance(replica, OpenAiReplica):
        return WorkloadPrompts(
            model=replica.bodies.model,
            prompting=replica.prompting,
            bodies=replica.bodies,
            key_headers=replica.client.headers,
            is_rewritten=job.replica.pipeline is not None,
        )
    bodies = [replica.request_for(text, job.timeouts.request_s) for text in job.requests]
    if isinstance(replica, TranscriptionReplica):
        client = replica.client
        return transcription_forms(replica.infer_path, bodies, client.headers, client.content_type)
    sizes = replica.output_sizes() if isinstance(replica, EndpointReplica) else ()
    return kserve_bodies(replica.infer_path, bodies, replica.client.headers, sizes)


def logged_requests(job: ServeJob, replica: OpenAiReplica) -> WorkloadRequests:
    return WorkloadRequests(
        model=replica.bodies.model,
        prompts=_logged_prompts(job.replica.job.prepared),
        bodies=replica.bodies,
        asked_tokens=replica.prompting.output_tokens,
        key_headers=replica.client.headers,
    )


_logged_prompts = functools.lru_cache(maxsize=1)(LoggedPrompts.read)


def settled(job: Job, replicas: list[Replica]) -> Job:
    """With the longer warm-up that conversations need, and the number of their turns."""
    protocol = protocol_for(job, replicas[0])
    if not isinstance(protocol, WorkloadRequests):
        return job
    runner = http_runner([replicas[0].url], protocol, job.timeouts.request_s)
    warmup_s = max(job.profile.warmup_s, settling_s(runner, protocol, job.slo))
    profile = job.profile.model_copy(update={"warmup_s": warmup_s})
    return job.model_copy(update={"profile": profile, "mean_turns": protocol.log.mean_turns})


def save(job: LoadJob, rows: Requests, out: Path, name: str, **about: Any) -> Run:
    """Write a run's rows, and describe it."""
    run = Run(
        file=f"{name.replace('_', '-')}.parquet", start=job.start, replicas=job.replicas, **about
    )
    rows.write(out / run.file)
    return run


def search_capacity(job: LoadJob, replicas: list[Replica], purpose: str) -> list[Trial]:
    job = settled(job, replicas)
    budget, urls = trial_budget(job.profile, job.slo), [replica.url for replica in replicas]
    if purpose == "tuning":
        budget = replace(budget, extra_trials=0)
    runner = http_runner(urls, protocol_for(job, replicas[0]), job.timeouts.request_s, slo=job.slo)
    search = Search(runner, job.slo, budget, job.seed_for(purpose))
    predicted_rps = job.predicted_rps and job.predicted_rps * len(replicas)
    trials = search.run(on_trial=lambda _: check_alive(replicas), predicted_rps=predicted_rps)
    check_alive(replicas)
    slowest = min(trials, key=lambda trial: trial.rate_rps, default=None)
    if search.has_answered and slowest and not slowest.rows.succeeded.any():
        # No rate explains that, so it says nothing of the capacity.
        raise CandidateError(
            f"It answered at first, and then no request at {slowest.rate_rps:.3g} a second "
            f"({slowest.rows.error[0]}). It may be down, out of quota or still overloaded. "
            "Check it, and run again."
        )
    return trials


def measure_capacity(job: LoadJob, out: Path) -> Measured:
    with running(job.replica, job.replicas, job.timeouts.start_s) as replicas:
        runs, trials = [], search_capacity(job, replicas, "capacity")
        seed = job.seed_for("capacity")
        for index, trial in enumerate(trials):
            name, rate_rps = f"capacity-{job.start}-{index}", trial.rate_rps / job.replicas
            runs.append(
                save(job, trial.rows, out, name, kind="capacity", rate_rps=rate_rps, seed=seed)
            )
        is_valid = 2 * len(informative_trials(trials, job.slo)) >= len(trials)
        was_lowered = any(
            then.rate_rps < first.rate_rps and generator_limit(first.rows, job.slo)
            for first, then in itertools.pairwise(trials)
        )
        measured = Measured.of(replicas[0], job, runs, is_valid)
        return measured.model_copy(update={"generator_lowered_rate": was_lowered})


def measure_steady(job: LoadJob, out: Path) -> Measured:
    """The normal run, then a step up to the peak run, and once more if a gate is unsettled."""
    with running(job.replica, job.replicas, job.timeouts.start_s) as replicas:
        job = settled(job, replicas)
        runs, rates = [], {"normal": job.normal_rps, "peak": job.peak_rps}
        for look, scale in enumerate((1, EXTENSION)):
            tables = _step_up(job, replicas, look, scale)
            for (kind, rate_rps), rows in zip(rates.items(), tables, strict=True):
                about = {"look": look, "rate_rps": rate_rps, "seed": job.seed_for("steady", look)}
                runs.append(save(job, rows, out, f"{kind}-{job.start}-{look}", kind=kind, **about))
            is_valid = generator_limit(Requests.join(tables), job.slo) is None
            if not is_valid or not _needs_extension(job, tables):
                break
        return Measured.of(replicas[0], job, runs, is_valid)


def _step_up(job: LoadJob, replicas: list[Replica], look: int, scale: int) -> list[Requests]:
    normal, peak = (size * scale for size in steady_sizes(job))
    normal_rps, peak_rps = job.normal_rps * job.replicas, job.peak_rps * job.replicas
    warmup = math.ceil(job.profile.warmup_s * normal_rps)
    seed = job.seed_for("steady", look)
    rising = math.ceil(job.profile.warmup_s * peak_rps) if job.mean_turns > 1 else 0
    schedule_s = arrivals.step([(normal_rps, warmup + normal), (peak_rps, rising + peak)], seed)

    def attempt(lags: int) -> tuple[Requests, None]:
        rows = run_load(
            [replica.url for replica in replicas],
            protocol_for(job, replicas[0]),
            schedule_s,
            seed=seed,
            warmup_s=float(schedule_s[warmup]),
            timeout_s=job.timeouts.request_s,
            lags=lags,
        )
        check_alive(replicas)
        return rows, None

    rows, _ = until_valid(job, attempt)
    at_peak, has_risen = (
        rows.scheduled_s >= schedule_s[warmup + normal + each] - ROUNDING_S for each in (0, rising)
    )
    rows = replace(rows, warmup=rows.warmup | (at_peak & ~has_risen))
    return [rows.where(~at_peak), rows.where(at_peak)]


def _needs_extension(job: LoadJob, tables: list[Requests]) -> bool:
    if job.profile.by_point_estimates:
        return False
    slo = split_error_rate(job.slo)
    gates = [gate for rows in tables for gate in judge_bounds(rows, slo)]
    verdicts = {gate.verdict for gate in [*gates, judge_errors(Requests.join(tables), slo)]}
    return "inconclusive" in verdicts and "fail" not in verdicts


def check_alive(replicas: list[Replica]) -> None:
    for replica in replicas:
        replica.check_alive()


def run_closed(
    job: LoadJob, replicas: list[Replica], loop: ClosedLoop, purpose: str, lags: int = 0
) -> Requests:
    """Each replica has a loop of its own: in a shared one, the slowest would starve the rest."""
    urls, protocol = [replica.url for replica in replicas], protocol_for(job, replicas[0])
    loops, seed = replace(loop, per_server=True), job.seed_for(purpose, 0)
    rows = run_plan(
        LoadPlan(urls, protocol, loops, seed, timeout_s=job.timeouts.request_s, lags=lags)
    )
    check_alive(replicas)
    return rows


def pilot_rps(job: LoadJob, replicas: list[Replica], in_flight: int) -> float:
    """Warms the replicas up. One's rough rate then fixes a run's size before the run starts."""
    loop = ClosedLoop(in_flight, duration_s=max(job.profile.warmup_s, _LEAST_PILOT_S))
    rows = run_closed(job, replicas, loop, "pilot")
    if not rows.succeeded.any():
        cause = rows.error[0] if len(rows) else "none was sent"
        raise CandidateError(
            f"No request of the warm-up succeeded with {in_flight} in flight ({cause}). "
            "If it is only slow, raise timeouts.request_s."
        )
    return float(rows.succeeded.sum() / len(replicas) / rows.done_s.max())
