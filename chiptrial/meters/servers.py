"""What servers say of themselves at /metrics: our replica, vLLM, SGLang and llama.cpp."""

import contextlib
import http.client
import math
import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from time import monotonic
from urllib.parse import urlsplit

from chiptrial.meters.counters import Reading, Total

_TIMES = {
    "vllm:e2e_request_latency_seconds_count": "requests_total",
    "vllm:e2e_request_latency_seconds_sum": "request_seconds_total",
    "vllm:request_queue_time_seconds_sum": "stage_seconds_total.queue",
    "vllm:request_inference_time_seconds_sum": "stage_seconds_total.model",
    "sglang:e2e_request_latency_seconds_count": "requests_total",
    "sglang:e2e_request_latency_seconds_sum": "request_seconds_total",
    "llamacpp:prompt_seconds_total": "stage_seconds_total.model",
    "llamacpp:tokens_predicted_seconds_total": "stage_seconds_total.model",
}
_QUEUE_AND_CACHE = {
    "vllm:num_requests_waiting": "requests_waiting",
    "vllm:num_requests_running": "requests_running",
    "vllm:kv_cache_usage_perc": "kv_cache_share",
    "vllm:num_preemptions_total": "preemptions_total",
    "vllm:prefix_cache_hits_total": "prefix_hit_tokens_total",
    "sglang:num_queue_reqs": "requests_waiting",
    "sglang:num_running_reqs": "requests_running",
    "sglang:token_usage": "kv_cache_share",
    "sglang:num_retracted_requests_total": "preemptions_total",
    "sglang:cached_tokens_total": "prefix_hit_tokens_total",
    "llamacpp:requests_deferred": "requests_waiting",
    "llamacpp:requests_processing": "requests_running",
}
_FOREIGN = _TIMES | _QUEUE_AND_CACHE
_OURS = "chiptrial_"
_STARTUP = "server.startup_seconds"
_LINE = re.compile(
    rf'^({_OURS}\w+|{"|".join(_FOREIGN)})(?:\{{\w+="([^"]*)".*\}})? (\S+)', re.MULTILINE
)
_FOREIGN_PERIOD_S = 2  # vLLM renders 60 kB on the thread that also streams tokens
_FIRST_TIMEOUT_S, _TIMEOUT_S = 2, 0.25
_MAX_PAGE_BYTES = 4 * 2**20


def figures_in(page: str) -> Reading:
    """Under our own names. A server's engines add up, but for a share, which is the fullest's."""
    figures: defaultdict[str, float] = defaultdict(float)
    for metric, label, text in _LINE.findall(page):
        name = _FOREIGN.get(metric) or ".".join(filter(None, (metric[len(_OURS) :], label)))
        with contextlib.suppress(ValueError):
            if math.isfinite(value := float(text)):
                _merge(figures, f"server.{name}", value, adds_up=not name.endswith("_share"))
    return dict(figures)


def _merge(figures: defaultdict[str, float], name: str, value: float, adds_up: bool) -> None:
    figures[name] = figures[name] + value if adds_up else max(figures[name], value)


class MeteredServer:
    def __init__(self, url: str, headers: Mapping[str, str], is_behind: bool = False) -> None:
        """Of one that is behind a pipeline's steps, the times are part of the pipeline's own."""
        self._url, self._headers = urlsplit(url), dict(headers)
        self._left_out = {f"server.{name}" for name in _TIMES.values() if is_behind}
        self._totals: dict[str, Total] = {}
        self.is_retired = False  # its port may be another program's by now
        page = self._page(_FIRST_TIMEOUT_S)
        self._first_figures = figures_in(page)
        self.has_figures, self.is_ours = bool(self._first_figures), _OURS in page

    def leave_out_its_past(self) -> None:
        """It served an earlier step, whose recording has that work and its start."""
        for name, value in self._first_figures.items():
            if name.startswith(_STARTUP):
                self._left_out.add(name)
            elif "_total" in name and name not in self._left_out:
                self._totals[name] = Total()
                self._totals[name].add(value)

    def read(self) -> Reading:
        """One that is down keeps its totals, and adds to them when it is back."""
        gauges = {}
        for name, value in figures_in("" if self.is_retired else self._page(_TIMEOUT_S)).items():
            if name in self._left_out:
                continue
            if "_total" not in name:
                gauges[name] = value
                continue
            if name not in self._totals:
                self._totals[name] = Total()
                self._totals[name].add(0)
            self._totals[name].add(value)
        return gauges | {name: total.gained for name, total in self._totals.items()}

    def _page(self, timeout_s: float) -> str:
        """Empty while the server is down, as it is meant to be in a failure run."""
        # Not httpx: it takes three times the CPU for a request, and the sampler keeps within 1%
        # of a core by sampling less often.
        is_secure = self._url.scheme == "https"
        kind = http.client.HTTPSConnection if is_secure else http.client.HTTPConnection
        with (
            contextlib.suppress(OSError, http.client.HTTPException),
            contextlib.closing(kind(self._url.netloc, timeout=timeout_s)) as connection,
        ):
            path = self._url.path.rstrip("/").removesuffix("/v1") + "/metrics"
            connection.request("GET", path, headers=self._headers)
            if (response := connection.getresponse()).status == 200:
                return response.read(_MAX_PAGE_BYTES).decode(errors="replace")
        return ""


class Servers:
    """A candidate's replicas as one: their counters add up, and of a gauge the highest counts.

    A server with no figures is asked only once.
    """

    def __init__(self) -> None:
        self._servers: list[MeteredServer] = []
        self._due_s = 0.0

    def watch(
        self,
        urls: list[str],
        behind: list[str],
        headers: Mapping[str, str],
        inherited: Collection[str] = (),
    ) -> None:
        """These take the place of any before them."""
        for server in self._servers:
            server.is_retired = True
        for url in (*urls, *behind):
            server = MeteredServer(url, headers, url in behind)
            if url in inherited:
                server.leave_out_its_past()
            if server.has_figures:
                self._servers.append(server)

    def read_at_once(self) -> None:
        self._due_s = 0

    def read(self) -> Reading:
        if monotonic() < self._due_s:
            return {}
        if not all(server.is_ours for server in self._servers):
            self._due_s = monotonic() + _FOREIGN_PERIOD_S
        figures: defaultdict[str, float] = defaultdict(float)
        for server in self._servers:
            for name, value in server.read().items():
                _merge(figures, name, value, adds_up="_total" in name)
        return dict(figures)
