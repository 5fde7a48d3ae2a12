"""What the tasks have in common."""

import contextlib
import functools
import re
from collections.abc import Callable, Iterable, Iterator
from typing import ParamSpec, TypeVar

from prefect import State, Task, task
from prefect.cache_policies import NO_CACHE
from prefect.states import Completed

from chiptrial.errors import InputError, chain_of
from chiptrial.masking import without_secrets
from chiptrial.spec.evidence.schema import Stop
from chiptrial.trial.candidate import CandidateTrial
from chiptrial.trial.kind_trial import Round

P = ParamSpec("P")
R = TypeVar("R")
RETRY_DELAYS_S: list[float] = [2, 8]
_AWAY = {"ConnectionError", "TimeoutError", "Timeout", "TransportError", "RetryError"}
_BUSY_STATUSES = {408, 429, 500, 502, 503, 504}


def stage(name: str, run_name: str | None = None) -> Callable[[Callable[P, R]], Task[P, R]]:
    """Prefect's cache is off: it keys on arguments, and ours on the content behind them."""
    return lambda function: task(
        name=name, task_run_name=run_name or name, cache_policy=NO_CACHE, persist_result=False
    )(masking_errors()(function))


@contextlib.contextmanager
def masking_errors() -> Iterator[None]:
    """Prefect stores a failed task's error, and a client's own may quote a URL with its login."""
    try:
        yield
    except Exception as error:
        for each in (each for each in chain_of(error) if not isinstance(each, InputError)):
            each.args = tuple(without_secrets(a) if isinstance(a, str) else a for a in each.args)
        raise


def retried_stage(name: str) -> Callable[[Callable[P, R]], Task[P, R]]:
    """One that is safe to repeat, and is if a server was away or busy. Bad input fails at once."""
    return lambda function: stage(name)(function).with_options(
        retries=len(RETRY_DELAYS_S),
        retry_delay_seconds=RETRY_DELAYS_S,
        retry_condition_fn=lambda task, task_run, state: is_transient(state.data),
    )


def is_transient(error: object) -> bool:
    """Our own errors only quote a client's, so the whole chain is searched."""
    chain = chain_of(error)
    # By name, as each HTTP library has its own, and some are slow to import.
    kinds = {kind.__name__ for each in chain for kind in type(each).__mro__}
    statuses = {getattr(getattr(each, "response", None), "status_code", None) for each in chain}
    said = " ".join(map(str, chain))
    statuses |= set(map(int, re.findall(r"failed with error code (\d{3})", said)))  # MLflow's way
    is_locked = "OperationalError" in kinds and "is locked" in said
    is_away = bool(kinds & _AWAY or statuses & _BUSY_STATUSES)
    return is_locked or (is_away and "OfflineModeIsEnabled" not in kinds)


def take_rounds(trial: CandidateTrial, rounds: Iterable[Round]) -> None:
    for each in rounds:
        candidate_task(each.name)(trial, functools.partial(trial.take, each))


@functools.cache
def candidate_task(name: str) -> Callable[[CandidateTrial, Callable[[], None]], object]:
    """Does some of a trial's work, which Prefect shows as `NAME CANDIDATE`."""

    @stage(name, f"{name} {{trial.name}}")
    def do(trial: CandidateTrial, work: Callable[[], None]) -> State[None]:
        before = len(trial.runner.history)
        work()
        is_reused = all(run.reused for run in trial.runner.history[before:])
        # A screening asks its host anew, whatever it finds in the cache.
        return final_state(trial.stop, is_reused and trial.stage != "screen")

    return do


def final_state(stop: Stop | None, is_reused: bool = False) -> State[None]:
    """A candidate that stops is a finding, not a failure of the flow."""
    if stop:
        return Completed(name="Stopped", message=stop.reason)
    return Completed(name="Reused") if is_reused else Completed()
