"""A sample of the quality rows, asked again while the replicas carry their peak load."""

import contextlib
import itertools
import math
import random
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np

from chiptrial.errors import CandidateError
from chiptrial.load import plan as arrivals
from chiptrial.load.generator import run_load
from chiptrial.ml_tasks.base import EvalSet
from chiptrial.serve.openai_replica import OpenAiReplica
from chiptrial.serve.replicas import Replica, running
from chiptrial.spec.evidence.scores import at_peak_file, first_rows
from chiptrial.spec.profiles import Profile
from chiptrial.trial.jobs import LoadJob, Measured
from chiptrial.trial.quality import scored
from chiptrial.trial.rates import check_alive, protocol_for, settled

_ADDED_SHARE = 0.1  # of the peak rate, unless one request at a time is more


class PeakQualityJob(LoadJob):
    task: str
    eval_sets: list[EvalSet]


def sample_rows(profile: Profile) -> int:
    """At most, of each gate."""
    return profile.peak_requests // 3


def sample_s(profile: Profile) -> float:
    """After this, no further row is asked."""
    return profile.capacity_trial_s


def score_at_peak(job: PeakQualityJob, out: Path) -> Measured:
    """In a run of its own, since these requests would disturb one that is timed."""
    with running(job.replica, job.replicas, job.timeouts.start_s) as started:
        job = settled(job, started)
        replicas = [each for each in started if isinstance(each, OpenAiReplica)]
        samples = [_sample(job, eval_set, replicas[0]) for eval_set in job.eval_sets]
        in_turns = itertools.chain(*itertools.zip_longest(*(each.values() for each in samples)))
        with _under_peak_load(job, started):
            replies = _replies(job, replicas, list(dict.fromkeys(filter(None, in_turns))))
        check_alive(started)
        for eval_set, sample in zip(job.eval_sets, samples, strict=True):
            if rows := [row for row, body in sample.items() if body in replies]:
                outputs, config = [replies[sample[row]] for row in rows], job.replica
                found = scored(
                    job.task, eval_set.at(rows), outputs, config.job.prepared, config.folder
                )
                placed = replace(found, first_row=np.array(rows, np.int32))
                placed.write(out / at_peak_file(eval_set.name))
        notes = [] if replies else ["No row of the quality sample was answered at peak load."]
        measured = Measured.of(replicas[0], job, [])
        return measured.model_copy(update={"generation": None, "notes": measured.notes + notes})


def _sample(job: PeakQualityJob, eval_set: EvalSet, replica: OpenAiReplica) -> dict[int, bytes]:
    """The request of each row. All candidates take the same distinct rows, in the same order."""
    rows = np.unique(first_rows(eval_set.texts)).tolist()
    random.Random(job.seed).shuffle(rows)
    rows = rows[: sample_rows(job.profile)]
    return dict(zip(rows, replica.requests_for(eval_set.at(rows)), strict=True))


@contextlib.contextmanager
def _under_peak_load(job: LoadJob, replicas: list[Replica]) -> Iterator[None]:
    rate_rps, seed, stop = job.peak_rps * job.replicas, job.seed_for("at peak"), threading.Event()
    longest_s = job.profile.warmup_s + sample_s(job.profile) + job.timeouts.request_s
    schedule_s = arrivals.poisson(rate_rps, seed=seed, requests=math.ceil(rate_rps * longest_s))
    load = [each.url for each in replicas], protocol_for(job, replicas[0]), schedule_s
    has_begun = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(
            run_load,
            *load,
            seed=seed,
            timeout_s=job.timeouts.request_s,
            on_start=lambda _: has_begun.set(),
            stop=stop,
        )
        run.add_done_callback(lambda _: has_begun.set())
        try:
            has_begun.wait()
            time.sleep(job.profile.warmup_s)
            yield
        finally:
            stop.set()
        run.result()


def _replies(job: LoadJob, replicas: list[OpenAiReplica], bodies: list[bytes]) -> dict[bytes, str]:
    """A request that fails is left out: the error gate judges those, without this added load."""
    started_s, replies = time.monotonic(), {}

    def ask(replica: OpenAiReplica, body: bytes) -> None:
        if time.monotonic() < started_s + sample_s(job.profile):
            with contextlib.suppress(CandidateError):
                replies[body] = replica.complete(body, job.timeouts.request_s).text

    ask(replicas[0], bodies[0])
    in_flight = job.peak_rps * job.replicas * (time.monotonic() - started_s)
    with ThreadPoolExecutor(math.ceil(_ADDED_SHARE * in_flight)) as pool:
        list(pool.map(ask, itertools.cycle(replicas), bodies[1:]))
    return replies
