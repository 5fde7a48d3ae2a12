"""Runs a load against one or more servers, in this process or shared among several."""

import contextlib
import gc
import math
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from multiprocessing.connection import Connection, wait
from time import monotonic

import numpy as np

from chiptrial.errors import CandidateError, InputError
from chiptrial.load.balancer import MAX_PROCESSES, Balancer
from chiptrial.load.engine import GeneratorLoop
from chiptrial.load.plan import ClosedLoop, LoadPlan
from chiptrial.load.poller import allow_many_sockets
from chiptrial.load.protocols import Protocol
from chiptrial.load.shared import RequestLog, SharedNumbers
from chiptrial.meters.recording import note_run, note_run_begins
from chiptrial.processes import module_command
from chiptrial.spec.evidence.tables import Floats, Requests

_LEAD_S = 0.02  # between announcing time 0 and reaching it
# What one process reads in a second with time to spare. Sending a request costs several events.
_EVENTS_PER_PROCESS = 40_000
_EVENTS_PER_SEND = 8
_IN_FLIGHT_PER_PROCESS = 64  # in a closed loop, whose rate is not known beforehand
_MOST_WINDOWS = 1000
_GARBAGE_BEFORE_A_PAUSE = 200_000  # objects


def run_load(
    urls: Sequence[str],
    protocol: Protocol,
    schedule_s: Floats,
    *,
    seed: int,
    warmup_s: float = 0,
    timeout_s: float = 60,
    balancer: Balancer | None = None,
    lags: int = 0,
    on_start: Callable[[float], None] | None = None,
    stop: threading.Event | None = None,
) -> Requests:
    """Send a request at each time of the schedule, whatever the servers do.

    `on_start` is given the `time.monotonic()` of time 0. Once `stop` is set, arrivals still to come
    are left out and those in flight finish. Every connection is closed on return.
    """
    plan = LoadPlan(urls, protocol, schedule_s, seed, warmup_s, timeout_s, balancer=balancer)
    return run_plan(replace(plan, lags=lags), on_start=on_start, stop=stop)


def run_plan(
    plan: LoadPlan,
    *,
    on_start: Callable[[float], None] | None = None,
    stop: threading.Event | None = None,
    processes: int | None = None,
) -> Requests:
    """Rows go to a file as requests end, and are read back when the run is over."""
    stop = stop or threading.Event()
    parts = _parts_of(plan, processes or processes_for(plan))
    log, hopeless = RequestLog(), SharedNumbers(len(parts))
    with contextlib.ExitStack() as stack:
        if len(parts) > 1:
            run = stack.enter_context(_in_processes(parts, log, hopeless))
        else:
            stack.enter_context(_ready_to_measure())
            run = GeneratorLoop(parts[0], log, hopeless).run
        note_run_begins()
        start = monotonic() + _LEAD_S
        if on_start:
            on_start(start)
        run(start, stop.is_set)
        rows = log.rows(start, plan.warmup_s)
        note_run(start, rows)  # while the processes are there to have their CPU time read
    return rows


def processes_for(plan: LoadPlan, cores: int | None = None) -> int:
    """Enough for the busiest second, and more after a lag, as far as there are cores."""
    arrivals = plan.arrivals
    if isinstance(arrivals, ClosedLoop):
        needed = arrivals.in_flight(len(plan.urls)) / _IN_FLIGHT_PER_PROCESS
    else:
        events = plan.protocol.events() + _EVENTS_PER_SEND
        needed = _peak_rps(arrivals) * events / _EVENTS_PER_PROCESS
    wanted = math.ceil(needed) << plan.lags
    return max(min(wanted, cores or _own_cores(), MAX_PROCESSES), 1)


def _peak_rps(times_s: Floats) -> float:
    end_s = float(times_s[-1]) if len(times_s) else 0
    window_s = max(end_s / _MOST_WINDOWS, 1)
    edges_s = np.arange(0, end_s + 2 * window_s, window_s)
    return float(np.diff(np.searchsorted(times_s, edges_s)).max()) / window_s


def _own_cores() -> int:
    """A trial confines us to those that its replicas leave. Any other server may need half."""
    host = os.cpu_count() or 1
    return min(
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else host, host // 2
    )


def _parts_of(plan: LoadPlan, processes: int) -> list[LoadPlan]:
    arrivals, plan = plan.arrivals, replace(plan, protocol=plan.protocol.for_run())
    if isinstance(arrivals, ClosedLoop):
        parts = 1 if arrivals.together else min(processes, arrivals.in_flight(len(plan.urls)))
        return [replace(plan, part=part, parts=parts) for part in range(parts)]
    if len(arrivals) and not plan.ends_conversations:
        plan = replace(plan, last_turn_s=float(arrivals[-1]))
    times_s = plan.protocol.openings_s(np.asarray(arrivals, np.float64), plan.seed)
    return [
        replace(plan, arrivals=times_s[part::processes], part=part, parts=processes)
        for part in range(processes)
    ]


@contextlib.contextmanager
def _ready_to_measure() -> Iterator[None]:
    """Allow a socket for each request in flight, and keep the collector from pausing the run.

    Requests make no garbage for it. Other threads may, so it is left on.
    """
    allow_many_sockets()
    thresholds = gc.get_threshold()
    gc.set_threshold(_GARBAGE_BEFORE_A_PAUSE)
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()
        gc.set_threshold(*thresholds)


@contextlib.contextmanager
def _in_processes(
    parts: list[LoadPlan], log: RequestLog, hopeless: SharedNumbers
) -> Iterator[Callable[[float, Callable[[], bool]], None]]:
    """Gives the function that runs the parts, once each has a process that is ready."""

    def run(start: float, should_stop: Callable[[], bool]) -> None:
        _tell(pipes, start)
        running, has_told = set(pipes), False
        while running:
            if not has_told and (has_told := should_stop()):
                _tell(pipes, "stop")
            for pipe in wait(running, timeout=0.02):
                assert isinstance(pipe, Connection)
                running.remove(pipe)
                _hear(pipe)

    balancer = parts[0].balancer
    files = [log.fd, hopeless.fd, *([balancer.routing.shared.fd] if balancer else [])]
    with contextlib.ExitStack() as stack:
        pipes = [stack.enter_context(_process(files)) for _ in parts]
        for pipe, part in zip(pipes, parts, strict=True):
            _tell([pipe], (part, log, hopeless))
        for pipe in pipes:
            _hear(pipe)
        yield run


@contextlib.contextmanager
def _process(files: list[int]) -> Iterator[Connection]:
    ours, theirs = multiprocessing.Pipe()
    # It inherits the mask, and so leaves it to us to say what these signals mean.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGINT, signal.SIGTERM))
    try:
        with theirs:
            process = subprocess.Popen(
                module_command("chiptrial.load.generator", theirs.fileno()),
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno(), *files],
                env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},  # or NumPy starts one for each core
            )
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    with process, ours:
        try:
            yield ours
        finally:
            process.kill()


def _tell(pipes: list[Connection], message: object) -> None:
    for pipe in pipes:
        with contextlib.suppress(ConnectionError):  # its end is noticed on listening
            pipe.send(message)


def _hear(pipe: Connection) -> None:
    try:
        error: Exception | None = pipe.recv()
    except (EOFError, ConnectionError):
        error = ChildProcessError(
            "A process of the load generator died, so the run is incomplete. "
            "Check that the host has memory to spare, and run it again."
        )
    if error:
        raise error


def _work(pipe: Connection) -> None:
    """One process's part. Any word from the parent, or its death, stops the arrivals."""
    with contextlib.suppress(ConnectionError, EOFError):
        try:
            part = pipe.recv()
            with _ready_to_measure():
                loop = GeneratorLoop(*part)
                pipe.send(None)
                loop.run(pipe.recv(), pipe.poll)
            pipe.send(None)
        except (InputError, CandidateError, OSError) as error:
            pipe.send(error)
        while True:  # closing with a word unread would reset the pipe before ours is read
            pipe.recv()


if __name__ == "__main__":
    _work(Connection(int(sys.argv[1])))
