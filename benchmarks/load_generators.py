"""chiptrial's load generator beside other generators, and its own scaling.

Run: python benchmarks/load_generators.py cost|ceiling --peers FOLDER --tokenizer FOLDER
     python benchmarks/load_generators.py scaling
FOLDER holds a folder for each peer: see docs/reference/benchmarks.md. Linux only. All of
a client's processes share one core, and the known-timing server has another.
"""

import argparse
import contextlib
import multiprocessing
import os
import resource
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil
from load_clients import PEERS, Chiptrial, Job

from chiptrial.load.known_server import KnownServer
from chiptrial.load.self_test import MAX_ERROR_MS, TIMING
from chiptrial.processes import Child

RATES_RPS = (25, 50, 100, 200, 400, 800, 1200, 1600, 2400, 3200, 4800)
WARMUP_SHARE = 0.2  # of the requests, left out of CPU and error
LEAST_DELIVERED = 0.85  # of the rate: a peer's short Poisson schedule is slow by chance
RUN_LIMIT_S = 180
SERVER_CORE, CLIENT_CORE = sorted(os.sched_getaffinity(0))[:2]


class CountingServer(KnownServer):
    def __init__(self):
        super().__init__(TIMING)
        self.requests = multiprocessing.RawValue("q")

    def schedule(self, client, reply):
        self.requests.value += reply.is_work
        super().schedule(client, reply)


@dataclass(frozen=True)
class Sample:
    at_s: float
    requests: int
    cpu_s: float
    held_mb: float


@dataclass(frozen=True)
class Result:
    first_request_s: float
    delivered_rps: float
    cpu_ms: float  # for each request, while the load is steady: no start-up and no report
    error_ms: float  # p99 of the first-token time less the server's
    wall_s: float
    peak_mb: float
    growth_mb: float  # while the load is steady


@contextlib.contextmanager
def serving():
    server = CountingServer()
    process = multiprocessing.get_context("fork").Process(target=server.serve, daemon=True)
    process.start()
    try:
        yield f"http://127.0.0.1:{server.listener.getsockname()[1]}", server.requests
    finally:
        process.kill()
        server.listener.close()


def over_tree(pid, figure):
    total = 0
    for process in [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]:
        with contextlib.suppress(psutil.Error, OSError):
            total += figure(process)
    return total


def high_water_mb(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int((status.partition("VmHWM:")[2].split() or [0])[0]) * 1024 / 1e6


def watch(child, requests, total):
    """Samples at the first request, the end of warm-up and near the last; and the peak memory."""
    marks, samples, peak_mb = [1, WARMUP_SHARE * total, 0.95 * total], [], 0
    began_s = time.monotonic()
    while child.wait(0) is None and time.monotonic() < began_s + RUN_LIMIT_S:
        if marks and requests.value >= marks[0]:
            marks.pop(0)
            at_s, seen = time.monotonic() - began_s, requests.value
            cpu_s = over_tree(child.pid, lambda process: sum(process.cpu_times()[:2]))
            held_mb = over_tree(child.pid, lambda process: process.memory_info().rss / 1e6)
            samples.append(Sample(at_s, seen, cpu_s, held_mb))
        elif requests.value >= total:
            peak_mb = max(peak_mb, over_tree(child.pid, high_water_mb))
        time.sleep(0.01)
    return samples, time.monotonic() - began_s, peak_mb


def run(client, rate_rps, duration_s, tokenizer=None):
    with tempfile.TemporaryDirectory() as name, serving() as (url, requests):
        job, log = Job(url, rate_rps, duration_s, Path(name), tokenizer), Path(name, "log")
        command = ["env", "-C", name, "taskset", "-c", CLIENT_CORE, *client.command(job)]
        with Child(list(map(str, command)), log) as child:
            samples, wall_s, peak_mb = watch(child, requests, job.requests)
        if len(samples) < 3:
            raise SystemExit(f"{client.name} did not finish:\n{log.read_text()[-3000:]}")
        times_ms = [ms for _, ms in sorted(client.first_tokens(job.folder))]
    failed = [np.inf] * (requests.value - len(times_ms))
    steady_ms = np.array(times_ms[int(WARMUP_SHARE * len(times_ms)) :] + failed)
    first, start, end = samples
    result = Result(
        first_request_s=first.at_s,
        delivered_rps=(end.requests - start.requests) / (end.at_s - start.at_s),
        cpu_ms=1000 * (end.cpu_s - start.cpu_s) / (end.requests - start.requests),
        error_ms=np.quantile(abs(steady_ms - TIMING.first_ms), 0.99, method="inverted_cdf"),
        wall_s=wall_s,
        peak_mb=peak_mb,
        growth_mb=end.held_mb - start.held_mb,
    )
    print(
        f"| {client.name} | {rate_rps:,} | {job.requests:,} | {result.delivered_rps:,.0f} "
        f"| {result.cpu_ms:.2f} | {result.error_ms:.1f} | {result.first_request_s:.2f} "
        f"| {result.wall_s:.1f} | {result.peak_mb:.0f} |",
        flush=True,
    )
    return result


def cost(peers, tokenizer):
    """Ours runs first and last, and the mean counts, since the host drifts."""
    clients = [Chiptrial(), *peers, Chiptrial()]
    first_ms, *theirs_ms, last_ms = (run(each, 100, 20, tokenizer).cpu_ms for each in clients)
    print("\nCPU a request, over each peer's (target: at most 0.25 for each in Python)")
    for peer, cpu_ms in zip(peers, theirs_ms, strict=True):
        print(f"{peer.name}: {(first_ms + last_ms) / 2 / cpu_ms:.2f}")


def ceiling_of(client, tokenizer):
    """Up from 100 a second while the client is accurate, or down until it is. Two tries a rate."""

    def is_accurate(rate_rps):
        results = (run(client, rate_rps, 5, tokenizer) for _ in range(2))
        least_rps = LEAST_DELIVERED * rate_rps
        return any(r.error_ms < MAX_ERROR_MS and r.delivered_rps >= least_rps for r in results)

    best_rps = 0
    for rate_rps in (rate for rate in RATES_RPS if rate >= 100):
        if not is_accurate(rate_rps):
            break
        best_rps = rate_rps
    lower = (rate for rate in reversed(RATES_RPS) if rate < 100)
    return best_rps or next(filter(is_accurate, lower), 0)


def ceiling(peers, tokenizer):
    found = {each.name: ceiling_of(each, tokenizer) for each in [Chiptrial(), *peers]}
    print(f"\nHighest rate with p99 first-token error under {MAX_ERROR_MS:g} ms: {found}")
    if best_rps := max((found[peer.name] for peer in peers if peer.is_python), default=0):
        times = found[Chiptrial.name] / best_rps
        print(f"{times:.1f} times the best Python peer's (target: at least 4)")


def scaling():
    small, large = (run(Chiptrial(), 1000, duration_s) for duration_s in (5, 50))
    print(
        f"\nFirst request after {small.first_request_s:.2f} s (target: 1), in "
        f"{large.peak_mb:.0f} MB (target: 150). Ten times the requests: "
        f"{large.wall_s / small.wall_s:.1f} times the time and "
        f"{large.peak_mb / small.peak_mb:.2f} times the memory (targets: 10). "
        f"While the longer run sent, its memory grew by {large.growth_mb:.1f} MB"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["cost", "ceiling", "scaling"])
    parser.add_argument("--peers", type=Path)
    parser.add_argument("--tokenizer", type=Path, help="a Hugging Face tokenizer, for the peers")
    parser.add_argument("--only", action="append", help="a peer's name")
    options = parser.parse_args()
    if options.part != "scaling" and not (options.peers and options.tokenizer):
        parser.error("this part needs --peers and --tokenizer")
    os.sched_setaffinity(0, {SERVER_CORE})
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    print(
        "| Client | Asked, /s | Requests | Delivered, /s | CPU ms a request | p99 error, ms "
        "| First request, s | Whole run, s | Peak MB |\n" + "|---" * 9 + "|"
    )
    if options.part == "scaling":
        return scaling()
    chosen = [peer for peer in PEERS if peer.name in (options.only or [peer.name])]
    peers = [peer(options.peers.resolve()) for peer in chosen]
    return {"cost": cost, "ceiling": ceiling}[options.part](peers, options.tokenizer.resolve())


if __name__ == "__main__":
    main()
