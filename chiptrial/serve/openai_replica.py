"""A server that speaks the OpenAI API, as a replica: a target's, the user's, or one at a URL."""

import logging
import re
import signal
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import orjson

from chiptrial.errors import CandidateError, memory_error_in
from chiptrial.http_client import RATE_LIMITED, Reply, proxy_notes
from chiptrial.meters.counters import Reading
from chiptrial.meters.recording import readings_until_now
from chiptrial.ml_tasks.base import EvalSet
from chiptrial.ml_tasks.text_generation.prompting import Bodies, Prompting
from chiptrial.ml_tasks.text_generation.replies import reply_in
from chiptrial.ml_tasks.text_generation.scoring import answer_tokens
from chiptrial.serve.config import NO_READBACK, ReplicaConfig, ReplicaStatus
from chiptrial.serve.handle import ForeignReplica
from chiptrial.serve.placement import Slot
from chiptrial.serve.tensors import MALFORMED
from chiptrial.spec.builds import Readback
from chiptrial.spec.workload.generation import GenerationEvidence, ServerMetrics
from chiptrial.targets.registry import find_generation_target

log = logging.getLogger(__name__)

_TOO_LONG = re.compile(r"(?i)context (?:length|size|window)|maximum (?:model|input) length")
_CAUSE = re.compile(r"(?m)\b[\w.]*(?:Error|Exception): .*|\berror(?::| loading| while).*")
_GAUGES = {
    "most_waiting": "server.requests_waiting",
    "most_running": "server.requests_running",
    "most_kv_cache_use": "server.kv_cache_share",
}
_COUNTERS = {
    "preemptions": "server.preemptions_total",
    "prefix_hit_tokens": "server.prefix_hit_tokens_total",
}


@dataclass(frozen=True)
class Completion:
    text: str
    prompt_tokens: int | None  # by the server's count


class OpenAiReplica(ForeignReplica):
    needs_front = True

    def __init__(self, config: ReplicaConfig, slot: Slot, folder: Path) -> None:
        deployment, self._built = config.job.deployment, config.built
        self.target = find_generation_target(deployment.target)
        self.prompting = Prompting.read(config.job.prepared)
        bodies = self.target.bodies(deployment)
        omit = [*bodies.omit, *([] if self.prompting.generation.ignore_eos else ["ignore_eos"])]
        changes = {"ends_own_answers": deployment.model is not None, "omit": omit}
        self.bodies = bodies.model_copy(update=changes)
        self.ready_path, self.infer_path = self.target.ready_path(deployment), self.prompting.path
        self.is_endpoint = self.target.serving(deployment) != "replica"
        env = {"TOKENIZERS_PARALLELISM": "false"}
        env |= {} if self.is_endpoint else {"HF_HUB_OFFLINE": "1"}
        super().__init__(config, slot, folder, self.target, env)

    def request_for(self, text: str, timeout_s: float) -> bytes:
        tokens = self.prompting.generation.answer_tokens
        return self.bodies.whole(self.prompting.plain(text), tokens)

    def requests_for(self, eval_set: EvalSet) -> list[bytes]:
        tokens = answer_tokens(eval_set, self.prompting)
        return [self.bodies.whole(self.prompting.plain(text), tokens) for text in eval_set.texts]

    def find_least_tokens(self, timeout_s: float) -> None:
        """Hosted models may refuse a low limit: some want 16 tokens, others room to reason."""
        body = self.bodies.whole(self.prompting.plain(self.prompting.filler(1)), 1)
        if self._send(self.infer_path, body, timeout_s).status not in (200, RATE_LIMITED):
            least = {"least_tokens": self.prompting.generation.answer_tokens}
            self.bodies = self.bodies.model_copy(update=least)

    def check_takes(self, body: bytes, what: str, timeout_s: float) -> None:
        """The server's words are left out, since they may repeat a log's text."""
        if (reply := self._send(self.infer_path, body, timeout_s)).status not in (
            200,
            RATE_LIMITED,
        ):
            remedy = _remedy_for(reply.body.decode(errors="replace"), self.bodies, self.is_endpoint)
            raise CandidateError(f"The server answered HTTP {reply.status} to {what}. {remedy}")

    def _probe(self) -> bytes:
        """Hosted models may refuse a low limit, but take the one that the load asks for."""
        tokens = self.prompting.asked_tokens(0) if self.is_endpoint else 1
        return self.bodies.whole(self.prompting.plain(self.prompting.filler(1)), tokens)

    def complete(self, body: bytes, timeout_s: float) -> Completion:
        answer = self.ask(self.infer_path, body, timeout_s).body
        try:
            document = orjson.loads(answer)
            choice = document["choices"][0]
            message = choice["message"] if "message" in choice else {"content": choice["text"]}
            text = reply_in(message | {"finish_reason": choice.get("finish_reason")})
            if choice.get("finish_reason") in ("error", "abort"):
                raise ValueError("the server gave up")
            return Completion(text, (document.get("usage") or {}).get("prompt_tokens"))
        except MALFORMED:
            said = self.client.quoted(answer.decode(errors="replace"))
        raise CandidateError(f"The server's answer is not a whole OpenAI completion: {said}")

    def log_probabilities(self, ids: list[int], timeout_s: float) -> list[float]:
        """Of each token after the first. Sent as numbers, so all candidates score the same ones."""

        def post(path: str, body: bytes) -> Any:
            return orjson.loads(self.ask(path, body, timeout_s).body)

        try:
            values = list(map(float, self.target.log_probabilities(ids, self.bodies, post)))
        except MALFORMED:
            values = []
        if len(values) != len(ids) - 1:
            raise CandidateError(
                "The server does not give the probabilities of a prompt's own tokens (echo with "
                "logprobs), which perplexity needs. Use exact_match or agreement."
            )
        return values

    def kv_cache_tokens(self, timeout_s: float) -> int | None:
        try:
            page = self.client.send("/metrics", None, timeout_s).body
        except OSError as error:
            log.debug("The server gave no /metrics: %s", self.client.quoted(str(error)))
            return None
        return kv_cache_tokens(page.decode(errors="replace"))

    def readback(self) -> Readback:
        return self.target.readback(self._job, self._built, self._logged()) or NO_READBACK

    def status(self, timeout_s: float) -> ReplicaStatus:
        job, built = self._job, self._built
        if job.deployment.device == "cpu":
            memory = self._memory_bytes()
        else:
            cache_tokens = self.kv_cache_tokens(timeout_s)
            memory = self.target.device_memory_bytes(job, built, self._logged(), cache_tokens)
        metrics = server_metrics(readings_until_now())
        return ReplicaStatus(
            readback=self.readback(),
            memory_bytes=memory,
            notes=self._notes(),
            generation=GenerationEvidence(
                settings=self._server_settings, server=[metrics] if metrics else []
            ),
        )

    def check_alive(self, wait_s: float = 0) -> None:
        if self._child is None or (code := self._child.wait(wait_s)) is None:
            return
        logged, quoted = self._logged(), self.client.quoted
        if line := memory_error_in(logged):
            raise CandidateError(self._out_of_memory(line))
        if code == -signal.SIGKILL:
            raise CandidateError(
                "The server was killed by SIGKILL, as the system does when it runs out of memory. "
                f"{self.target.memory_remedy}, or choose a lower precision or a larger host."
            )
        cause = _first_cause(logged)
        words = f"exited {code}: {cause}" if cause else self._child.last_words()
        raise CandidateError(f"The server {quoted(words)}")

    def _logged(self) -> str:
        return self._child.output() if self._child else ""

    def _notes(self) -> list[str]:
        if not self.is_endpoint:
            return []
        notes = ["Its model, device and precision are as the workload states: none was read back."]
        if self.prompting.architecture == "vision":
            notes.append(
                "The load sends each image many times. A server that caches what it has seen, as "
                "vLLM does by default, is slower on new images unless that cache was off here."
            )
        if self._child is None:
            notes.append(
                "All that is behind its URL counts as one replica, with the network's time. Only "
                "commands that the workload gives under faults can stop it."
            )
        return notes + proxy_notes(self.client.url)

    def _out_of_memory(self, line: str) -> str:
        return (
            f"The server ran out of memory ({self.client.quoted(line)}). "
            f"{self.target.memory_remedy}, or choose a lower precision or a larger device."
        )

    def _refusal(self, path: str, reply: Reply) -> str:
        text = reply.body.decode(errors="replace")
        if reply.status >= 500 and (line := memory_error_in(f"{text}\n{self._logged()}")):
            return self._out_of_memory(line)
        if self.is_endpoint and (problem := self._access_problem(path, reply)):
            return problem
        return (
            f"The server answered HTTP {reply.status} at {path}: "
            f"{self.client.quoted(text).rstrip('.') or 'no reason given'}. "
            f"{_remedy_for(text, self.bodies, self.is_endpoint)}"
        )


def _first_cause(logged: str) -> str | None:
    """A server of several processes ends with errors that only follow from the first."""
    unwarned = re.sub(r"(?m)^.*\bWARNING\b.*$", "", logged)
    found = _CAUSE.search(unwarned)
    return found[0] if found else None


def _remedy_for(said: str, bodies: Bodies, is_endpoint: bool) -> str:
    if _TOO_LONG.search(said):
        return "Its context is shorter than the workload's: raise it, or lower model.max_length."
    if "tool-call-parser" in said:
        return "For tools, add --enable-auto-tool-choice and --tool-call-parser to its arguments."
    if not is_endpoint:
        return "Check the candidate's settings, and the server's version."
    if bodies.limit_key == "max_tokens" and "max_completion_tokens" in said:
        return "It rejects the parameter max_tokens. Set max_tokens_key: max_completion_tokens."
    for parameter, cost in {
        "ignore_eos": "its answers may then be shorter than the others', which is flagged",
        "temperature": "it then samples as it likes, which its quality will show",
        "stream_options": "its tokens are then counted by the pieces that arrive",
    }.items():
        if parameter in said:
            return f"It rejects the parameter {parameter}. List that in settings.omit: {cost}."
    if re.search(r"echo|logprobs", said):
        return "It cannot score a text, as perplexity needs. Use exact_match or agreement."
    return "Check the candidate's settings."


def server_metrics(readings: list[Reading]) -> ServerMetrics | None:
    """From the resource sampler's readings, so a short burst may have passed unseen."""
    series = {
        key: values
        for key, name in (_GAUGES | _COUNTERS).items()
        if (values := [reading[name] for reading in readings if name in reading])
    }
    if not series:
        return None
    figures = {key: max(v) if key in _GAUGES else v[-1] - v[0] for key, v in series.items()}
    return ServerMetrics.model_validate({"samples": max(map(len, series.values())), **figures})


def kv_cache_tokens(page: str) -> int | None:
    info = re.search(r"vllm:cache_config_info\{(.*)\}", page)
    sizes = {key: int(n) for key, n in re.findall(r'(\w+)="(\d+)"', info[1] if info else "")}
    in_blocks = sizes.get("num_gpu_blocks", 0) * sizes.get("block_size", 0)
    pool = re.search(r"(?m)^sglang:max_total_num_tokens(?:\{.*\})? ([\d.e+]+)$", page)
    return sizes.get("kv_cache_size_tokens") or in_blocks or (pool and int(float(pool[1]))) or None
