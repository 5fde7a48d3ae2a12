"""Times a runtime by itself, in the candidate's interpreter, on batches of the dataset's rows."""

import heapq
import math
import os
import time
from collections.abc import Sequence, Sized
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from chiptrial.execution.worker import for_the_record
from chiptrial.meters.system import peak_resident_bytes
from chiptrial.ml_tasks.tensor import processor_for
from chiptrial.models.exported import Encoded, in_parts
from chiptrial.serve.batching import SORTED_BATCHES, answers_in
from chiptrial.serve.dependencies import model_inputs
from chiptrial.serve.placement import environment_of, pin, slots_for, usable_cores
from chiptrial.spec.base import Spec
from chiptrial.spec.evidence.choice import TimedBatch
from chiptrial.targets.base import Tensors
from chiptrial.targets.registry import find_tensor_runtime
from chiptrial.trial.jobs import ServeJob

MOST_ROWS = 4096
PASSES = 3  # over every size in turn, so that a slow moment of the host favours none
_SAMPLE_ROWS = 512
_LONG_ROWS = 64  # by their bytes, among which the one of most tokens is looked for
_GAIN = 1.05  # in throughput, without which two doublings end the search
_RESOLUTION = 1.04  # of a bisection
_SLOW_PREPROCESSING = 10  # times the longest batch: more than a replica's cores could hide
_GOLDEN = (math.sqrt(5) - 1) / 2


class TimingPlan(Spec):
    """Which sizes are worth timing for a kind of workload, and how its queue fills them."""

    longest_ms: float  # no larger batch follows one that takes longer
    ample_ms: float | None = None  # nor one longer than this, unless its doubling gained
    most_rows: int = MOST_ROWS
    queued_ms: float = 0  # of work that waits at full load, which a replica sorts by length
    queued_batches: int = 1  # or so many batches, if that is more

    def next_size(self, batches: Sequence[TimedBatch]) -> int | None:
        """Doubling, and bisecting below a size that failed, for as long as it may gain."""
        fitting, failed = fitting_batches(batches), smallest_failure(batches)
        if not fitting:
            return 1 if failed > 1 else None
        top = fitting[-1]
        rates = [each.rows / each.run_ms for each in fitting]
        far_below = [rate for rate, b in zip(rates, fitting, strict=True) if 4 * b.rows <= top.rows]
        half = [rate for rate, b in zip(rates, fitting, strict=True) if 2 * b.rows <= top.rows]
        if (
            max(top.run_ms, top.preprocess_ms / _SLOW_PREPROCESSING) > self.longest_ms
            or max(rates) < _GAIN * max(far_below, default=0)
            or (top.run_ms > (self.ample_ms or math.inf) and rates[-1] < _GAIN * max([0, *half]))
            or failed <= max(top.rows + 1, top.rows * _RESOLUTION)
            or top.rows >= self.most_rows
        ):
            return None
        doubled = min(2 * top.rows, self.most_rows)
        return doubled if doubled < failed else (top.rows + int(failed)) // 2


def smallest_failure(batches: Sequence[TimedBatch]) -> float:
    return min((each.rows for each in batches if each.error), default=math.inf)


def fitting_batches(batches: Sequence[TimedBatch]) -> list[TimedBatch]:
    """The latest times of each size below any that failed, smallest first."""
    failed = smallest_failure(batches)
    latest = {each.rows: each for each in batches if each.rows < failed}
    return [latest[rows] for rows in sorted(latest)]


class TimingJob(ServeJob):
    plan: TimingPlan
    pass_s: float  # for each size
    earlier: list[TimedBatch] = []
    sizes: list[int] = []  # these alone; else each that the plan asks for, up to max_batch_size


class Timed(Spec):
    batches: list[TimedBatch]
    row_tokens: list[int] = []  # the median row's, the 90th percentile's and the longest's
    is_complete: bool = False  # the plan asked for no further size


def time_batches(job: TimingJob, out: Path) -> Timed:
    timer, most_rows = _Timer(job), job.replica.job.deployment.max_batch_size
    rows = None
    for size in job.sizes:
        if smallest_failure(timer.batches) > size:
            timer.add(size)
    while not job.sizes and (rows := job.plan.next_size([*job.earlier, *timer.batches])):
        if rows > most_rows:
            break
        timer.add(rows)
    for _ in range(PASSES - 1):
        timer.repeat()
    is_complete = not (job.sizes or rows)
    return Timed(batches=timer.batches, row_tokens=timer.row_tokens(), is_complete=is_complete)


_Batch = tuple[list[Encoded], Tensors]


@dataclass
class _Size:
    rows: int
    batches: list[_Batch] = field(default_factory=list)
    passes_s: list[list[float]] = field(default_factory=list)
    preprocess_s: float = 0
    memory_bytes: int | None = None
    error: str = ""

    def summary(self) -> TimedBatch:
        if self.error:
            return TimedBatch(rows=self.rows, error=self.error)
        runs_ms = np.array(self.passes_s) * 1000
        low, middle, high = np.quantile(runs_ms, [0.16, 0.5, 0.84])
        return TimedBatch(
            rows=self.rows,
            runs=runs_ms.size,
            run_ms=float(np.median(runs_ms, axis=0).mean()),
            preprocess_ms=self.preprocess_s * 1000,
            spread=(high - low) / 2 / middle,
            memory_bytes=self.memory_bytes,
        )


class _Timer:
    """Holds the runtime, on the cores and the device that a first replica would have."""

    def __init__(self, job: TimingJob) -> None:
        config, model = job.replica, job.replica.job
        (slot,) = slots_for(model.deployment, 1, usable_cores(), config.host_devices)
        longest = heapq.nlargest(_LONG_ROWS, job.requests, key=lambda row: len(row.encode()))
        rows = model_inputs(config.pipeline, [*_spread_evenly(job.requests), *longest])
        os.environ.update(environment_of(model, slot))
        pin(0, slot.cores)
        self._job, self._process = job, processor_for(model.prepared)
        self._rows = rows[:_SAMPLE_ROWS]
        self._longest = max(rows, key=len if self._process.signature.fixed else self._tokens)
        self._runtime = find_tensor_runtime(model.deployment.target).load(model, config.built)
        self._most_rows = model.most_rows
        self._sizes: list[_Size] = []
        self._row_s = next((b.run_ms / 1000 for b in fitting_batches(job.earlier)), 0)

    @property
    def batches(self) -> list[TimedBatch]:
        return [size.summary() for size in self._sizes]

    def add(self, rows: int) -> None:
        """Its first run has the longest row. That warms it up, and shows whether it fits."""
        self._sizes.append(size := _Size(rows))
        self._run(size, self._batch([self._longest, *self._sample(rows - 1)]))
        self._row_s = self._row_s or self._run(size, self._batch(self._sample(1)))
        if size.error:
            return
        texts, started_s = self._as_queued(rows), time.perf_counter()
        size.batches = [self._batch(batch) for batch in texts]
        size.preprocess_s = (time.perf_counter() - started_s) / len(texts)
        self._pass(size)
        on_cpu = self._job.replica.job.deployment.device == "cpu"
        memory = peak_resident_bytes(os.getpid()) if on_cpu else self._runtime.device_memory_bytes()
        size.memory_bytes = memory

    def repeat(self) -> None:
        for size in self._sizes:
            self._pass(size)

    def row_tokens(self) -> list[int]:
        if self._process.signature.fixed:
            return []
        tokens = list(map(self._tokens, (*self._rows, self._longest)))
        return [math.ceil(each) for each in np.quantile(tokens, [0.5, 0.9, 1])]

    def _tokens(self, row: str) -> int:
        return int(self._process([row])[self._process.signature.inputs[0]].shape[1])

    def _batch(self, rows: list[str]) -> _Batch:
        encoded = self._process.encode(rows)
        return encoded, self._process.collate(encoded)

    def _answers(self, encoded: list[Encoded], tensors: Tensors) -> Sized:
        """A replica decodes on the model's thread too."""
        if not self._process.signature.is_decoded:
            return self._runtime.run(tensors)
        output = in_parts(self._runtime.run, self._most_rows)(tensors)
        return answers_in(output, self._process, encoded)

    def _pass(self, size: _Size) -> None:
        size.passes_s.append([self._run(size, batch) for batch in size.batches])

    def _run(self, size: _Size, batch: _Batch) -> float:
        """A size has failed only if it does so twice in a row."""
        error, rows = size.error, len(batch[0])
        for _ in range(0 if error else 2):
            started_s = time.perf_counter()
            try:
                if (answers := len(self._answers(*batch))) != rows:
                    raise ValueError(f"the model gave {answers} rows for {rows}")
                return time.perf_counter() - started_s
            except Exception as failure:
                error = for_the_record(f"{type(failure).__name__}: {failure}")
        size.error = error
        return 0

    def _as_queued(self, rows: int) -> list[list[str]]:
        """Batches as a replica at full load forms them. All small sizes get the same rows."""
        plan, fit = self._job.plan, self._job.pass_s / self._row_s
        queued = max(int(plan.queued_ms / 1000 / self._row_s) // rows, plan.queued_batches)
        window = rows * (1 if self._process.signature.fixed else min(queued, SORTED_BATCHES))
        count = 2 ** int(math.log2(min(max(fit, 1), _SAMPLE_ROWS)))
        sample = self._sample(math.ceil(count / window) * window)
        windows = (sample[at : at + window] for at in range(0, len(sample), window))
        ordered = [row for each in windows for row in sorted(each, key=len)]
        return [ordered[at : at + rows] for at in range(0, len(ordered), rows)]

    def _sample(self, count: int) -> list[str]:
        return [self._rows[at % len(self._rows)] for at in range(count)]


def _spread_evenly(rows: list[str]) -> list[str]:
    """A sample in an order in which any run has short and long rows as the dataset has."""
    by_length = sorted(rows, key=len)
    places = (0.5 + _GOLDEN * np.arange(_SAMPLE_ROWS)) % 1
    return [by_length[int(place * len(rows))] for place in places]
