"""A pipeline's steps: loaded, and run around the batcher on threads, so that the model runs on."""

import asyncio
import contextlib
import functools
import os
import sys
import time
import types
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from chiptrial.errors import CandidateError
from chiptrial.masking import quoted
from chiptrial.serve.batching import AwaitedOrder, Batcher, Order, Outcome, QueueFullError
from chiptrial.serve.timing import Stopwatch
from chiptrial.spec.workload.pipeline import PipelineJob, PipelineStep

Context = dict[str, Any]  # one row's, which its steps share
T = TypeVar("T")


class StepError(CandidateError):
    pass


class Steps:
    """The user's code. Load and call it with the workload's folder as the current one."""

    def __init__(self, job: PipelineJob) -> None:
        for dependency in job.pipeline.dependencies:
            os.environ[dependency.variable] = job.urls[dependency.name]
        modules = functools.cache(_module)
        self._before, self._after = (
            {step.name: _load(step, job.folder, modules) for step in steps}
            for steps in (job.pipeline.before, job.pipeline.after)
        )

    def before(self, rows: Sequence[str], watch: Stopwatch) -> tuple[list[str], list[Context]]:
        contexts: list[Context] = [{"input": row} for row in rows]
        return _through(self._before, list(rows), contexts, _as_text, watch), contexts

    def after(self, outputs: list[Any], contexts: list[Context], watch: Stopwatch) -> list[Any]:
        return _through(self._after, outputs, contexts, _as_output, watch)


def _through(
    steps: dict[str, Callable[..., Any]],
    values: list[Any],
    contexts: list[Context],
    checked: Callable[[Any, Any], Any],
    watch: Stopwatch,
) -> list[Any]:
    for name, step in steps.items():
        with _as_step_error(name):
            rows = zip(values, contexts, strict=True)
            values = [checked(step(value, context), value) for value, context in rows]
        watch.lap(f"step:{name}")
    return values


def _as_text(returned: Any, _: str) -> str:
    if not isinstance(returned, str):
        raise TypeError(f"it must return the model's text, not {type(returned).__name__}")
    return returned


def _as_output(returned: Any, given: Any) -> Any:
    """A model's output keeps its form: a reply stays a text, and numbers stay as many."""
    if isinstance(given, str):
        return _as_text(returned, given)
    if np.shape(returned) != (len(given),):
        raise TypeError(f"it must return {len(given)} numbers, as it was given")
    return [float(value) for value in returned]


@contextlib.contextmanager
def _as_step_error(name: str) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        problem = quoted(f"{type(error).__name__}: {error}")
        failed = StepError(f"The pipeline's step {name} failed with {problem}")
        # The log gets the step's own lines, and not the message that may hold a secret.
        raise failed.with_traceback(error.__traceback__) from None


def _load(
    step: PipelineStep, folder: Path, modules: Callable[[Path], types.ModuleType]
) -> Callable[..., Any]:
    with _as_step_error(step.name):
        found = getattr(modules(folder / step.file), step.attribute)
        if isinstance(found, type):
            return found(**step.options)  # type: ignore[no-any-return]
        return functools.partial(found, **step.options)


def _module(file: Path) -> types.ModuleType:
    """From its source: cached bytecode misses an edit made within the same second."""
    sys.dont_write_bytecode = True
    sys.path.append(str(file.parent))
    module = types.ModuleType(f"chiptrial_pipeline_{file.stem}")
    module.__file__ = str(file)
    sys.modules[module.__name__] = module  # dataclasses and pickle look it up
    exec(compile(file.read_bytes(), file, "exec"), vars(module))
    return module


class StepThreads:
    """One pool before the model and one after it, or a backlog would hold up finished answers."""

    def __init__(self, steps: Steps, concurrency: int) -> None:
        self._steps = steps
        self._before, self._after = (ThreadPoolExecutor(concurrency, "step") for _ in range(2))

    async def before(self, order: Order) -> tuple[list[str], list[Any]]:
        return await _timed(self._before, lambda w: self._steps.before(order.texts, w), order)

    async def after(self, outputs: list[Any], contexts: list[Any], order: Order) -> list[Any]:
        return await _timed(self._after, lambda w: self._steps.after(outputs, contexts, w), order)


def step_threads(job: PipelineJob) -> StepThreads:
    """For a process that serves this pipeline and does nothing else."""
    os.chdir(job.folder)
    return StepThreads(Steps(job), job.pipeline.concurrency)


async def _timed(pool: ThreadPoolExecutor, work: Callable[[Stopwatch], T], order: Order) -> T:
    def timed() -> T:
        result = work(watch := Stopwatch())
        order.laps += watch.laps
        return result

    return await asyncio.wrap_future(pool.submit(timed))


class PipelinedModel:
    """`max_queue` bounds the rows anywhere in the pipeline."""

    def __init__(self, steps: StepThreads, batcher: Batcher) -> None:
        self.max_queue, self.timings = batcher.max_queue, batcher.timings
        self._steps, self._batcher = steps, batcher
        self._rows = 0
        self._tasks: dict[Order, asyncio.Task[Outcome]] = {}

    def submit(self, order: Order) -> None:
        if self._rows + order.size > self.max_queue:
            raise QueueFullError(f"the pipeline is full: it holds {self.max_queue} rows")
        self._rows += order.size
        order.model = self
        self._tasks[order] = task = asyncio.ensure_future(self._answer(order))

        def finish(_: object) -> None:
            self._rows -= order.size
            del self._tasks[order]
            if not task.cancelled():
                order.finish(task.result())

        task.add_done_callback(finish)

    def withdraw(self, order: Order) -> None:
        self._tasks[order].cancel()

    async def _answer(self, order: Order) -> Outcome:
        try:
            rows, contexts = await self._steps.before(order)
            inner = AwaitedOrder(rows, time.monotonic())
            if isinstance(outputs := await inner.outcome_from(self._batcher), Exception):
                return outputs
            order.laps += inner.laps
            if outputs.dtype == np.object_:
                texts = await self._steps.after(outputs[:, 0].tolist(), contexts, order)
                return np.array(texts, np.object_)[:, None]
            return np.array(await self._steps.after(outputs.tolist(), contexts, order))
        except Exception as error:
            return error
