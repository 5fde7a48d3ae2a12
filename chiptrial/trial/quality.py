"""Scores for every eval set: of the unoptimised model, and through a candidate's own server."""

import contextlib
import itertools
import queue
import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from chiptrial.errors import CandidateError, memory_error_in
from chiptrial.ml_tasks import find_task
from chiptrial.ml_tasks.base import EvalSet, Model
from chiptrial.ml_tasks.text_generation.prompting import MARK_BITS, load_tokenizer
from chiptrial.ml_tasks.text_generation.scoring import tokenised
from chiptrial.serve.config import check_readback
from chiptrial.serve.dependencies import through_pipeline
from chiptrial.serve.http import MAX_REQUEST_BYTES
from chiptrial.serve.kserve_replicas import KServeReplica
from chiptrial.serve.openai_replica import Completion, OpenAiReplica
from chiptrial.serve.replicas import Replica, running
from chiptrial.spec.base import Spec
from chiptrial.spec.evidence.scores import Scores, reference_file, scores_file
from chiptrial.spec.workload.generation import LongestContext
from chiptrial.spec.workload.pipeline import PipelineJob
from chiptrial.trial.jobs import Measured, ServeJob
from chiptrial.trial.rates import logged_requests

_MOST_REQUEST_BYTES = MAX_REQUEST_BYTES // 2  # which leaves room for JSON's escapes


class ReferenceJob(Spec):
    task: str
    prepared: Path
    checkpoint: Path
    folder: Path = Path()  # the workload's
    eval_sets: list[EvalSet]
    pipeline: PipelineJob | None = None


class ReferenceScored(Spec):
    notes: list[str] = []


class QualityJob(ServeJob):
    task: str
    eval_sets: list[EvalSet]


def score_reference(job: ReferenceJob, out: Path) -> ReferenceScored:
    notes: list[str] = []
    model = find_task(job.task).reference(job.prepared, job.checkpoint, notes.append)
    for eval_set, outputs in _outputs_for(job.eval_sets, model, job.pipeline):
        scores = scored(job.task, eval_set, outputs, job.prepared, job.folder)
        scores.write(out / reference_file(eval_set.name))
    return ReferenceScored(notes=notes)


def score_candidate(job: QualityJob, out: Path) -> Measured:
    with running(job.replica, job.replicas, job.timeouts.start_s) as replicas:
        for replica in replicas:
            readback = replica.status(job.timeouts.request_s).readback
            check_readback(readback, job.replica.job.deployment)
        is_openai = find_task(job.task).api == "openai"
        model = OpenAiModel(job, replicas) if is_openai else KServeModel(job, replicas)
        for eval_set, outputs in _outputs_for(job.eval_sets, model, model.pipeline):
            scores = scored(
                job.task, eval_set, outputs, job.replica.job.prepared, job.replica.folder
            )
            scores.write(out / scores_file(eval_set.name))
        return model.measured()


def scored(task: str, eval_set: EvalSet, outputs: Any, prepared: Path, folder: Path) -> Scores:
    prepared = prepared.absolute()
    with contextlib.chdir(folder):
        return find_task(task).score(eval_set, outputs, prepared)


def _outputs_for(
    eval_sets: list[EvalSet], model: Model, pipeline: PipelineJob | None
) -> Iterator[tuple[EvalSet, Any]]:
    outputs: dict[tuple[str, ...], Any] = {}  # rows are sent once, however many gates read them
    for eval_set in eval_sets:
        if (rows := (eval_set.output, *eval_set.texts)) not in outputs:
            outputs[rows] = _outputs(eval_set, model, pipeline)
        yield eval_set, outputs[rows]


def _outputs(eval_set: EvalSet, model: Model, pipeline: PipelineJob | None) -> Any:
    def predict(texts: Sequence[str]) -> Any:
        return model(eval_set.model_copy(update={"texts": list(texts)}))

    is_request = eval_set.output != "log_probabilities"  # which are of the text as it stands
    return through_pipeline(pipeline if is_request else None, eval_set.texts, predict)


class KServeModel:
    pipeline: PipelineJob | None = None  # our replica runs it

    def __init__(self, job: ServeJob, replicas: list[Replica]) -> None:
        self._job, self._replicas = job, replicas
        self._idle: queue.SimpleQueue[KServeReplica] = queue.SimpleQueue()
        for replica in replicas:
            assert isinstance(replica, KServeReplica)
            self._idle.put(replica)

    def __call__(self, eval_set: EvalSet) -> Any:
        """Full batches in the dataset's order: int8 answers depend on the rest of their batch."""
        texts, size = eval_set.texts, self._job.replica.job.deployment.max_batch_size
        size = min(size, _MOST_REQUEST_BYTES // max(len(text.encode()) + 1 for text in texts) or 1)
        batches = [texts[first : first + size] for first in range(0, len(texts), size)]
        output = self._job.replica.job.signature.output if eval_set.output != "class" else None
        with ThreadPoolExecutor(len(self._replicas)) as pool:
            answers = np.concatenate(list(pool.map(lambda each: self._ask(each, output), batches)))
        return answers.ravel().tolist() if eval_set.output == "json" else answers

    def measured(self) -> Measured:
        return Measured.of(self._replicas[0], self._job, [])

    def _ask(self, texts: list[str], output: str | None) -> Any:
        replica = self._idle.get()  # one batch at a time, or the server would merge them
        try:
            return answers_in_parts(replica, texts, output, self._job.timeouts.request_s)
        finally:
            self._idle.put(replica)


def answers_in_parts(
    replica: KServeReplica, texts: list[str], output: str | None, timeout_s: float
) -> Any:
    """A batch is sized for the rows of the load, and a gate's own may be far longer."""
    try:
        if output:
            return replica.infer(texts, output, timeout_s)
        return replica.classify(texts, timeout_s)
    except CandidateError as error:
        if len(texts) == 1 or not memory_error_in(str(error)):
            raise
    halves = texts[: len(texts) // 2], texts[len(texts) // 2 :]
    return np.concatenate([answers_in_parts(replica, half, output, timeout_s) for half in halves])


Row = TypeVar("Row")
Result = TypeVar("Result")
_LONGEST_ANSWER_TOKENS = 4
_MOST_KINDS_TRIED = 8
_MOST_AT_ONCE = 256  # for each replica


class OpenAiModel:
    """A server with the OpenAI API as a model to score, with the checks before any timed run."""

    def __init__(self, job: ServeJob, replicas: list[Replica]) -> None:
        self.pipeline, self._job = job.replica.pipeline, job
        self._replicas = [each for each in replicas if isinstance(each, OpenAiReplica)]
        self._first = first = self._replicas[0]
        self._deployment, self._timeout_s = job.replica.job.deployment, job.timeouts.request_s
        self._tokenizer = load_tokenizer(job.replica.job.prepared)
        self._lengths: list[tuple[int, int]] = []  # of each prompt: by our count and the server's
        self._scored_rps: float | None = None
        for replica in self._replicas:
            if replica.is_endpoint:
                replica.find_least_tokens(self._timeout_s)
        # A parameter that a timed run would have refused is named now, not counted as failures.
        if first.prompting.generation.requests:
            self._try_logged_requests()
            return
        prompt = first.prompting.marked(first.prompting.row_text(0), secrets.randbits(MARK_BITS))
        tokens = first.prompting.asked_tokens(0) if first.is_endpoint else 1
        first.ask(first.infer_path, first.bodies.timed(prompt, tokens), self._timeout_s)

    def _try_logged_requests(self) -> None:
        """One with each set of parameters."""
        requests = logged_requests(self._job, self._first).for_run()
        log = requests.log
        rows = {tuple(sorted(log.part(turn.fields))): row for row, turn in enumerate(log.turns)}
        for keys, row in itertools.islice(rows.items(), _MOST_KINDS_TRIED):
            what = f"{log.turns[row].place}, which has {', '.join(['messages', *keys])}"
            self._first.check_takes(requests.body(row), what, self._timeout_s)

    def __call__(self, eval_set: EvalSet) -> list[Any]:
        rows = tokenised(eval_set, self._first.prompting, self._tokenizer)
        has_our_tokenizer = self._deployment.model == self._deployment.fetched_model
        if eval_set.output == "log_probabilities" and not has_our_tokenizer:
            raise CandidateError(
                f"The gate {eval_set.name} scores given tokens, and this model's tokenizer is not "
                "known. Use a task whose answers are generated."
            )
        if eval_set.output == "log_probabilities":
            return self._each(OpenAiReplica.log_probabilities, rows)
        bodies = self._first.requests_for(eval_set)
        started_s = time.monotonic()
        completions = self._each(OpenAiReplica.complete, bodies)
        self._scored_rps = len(bodies) / len(self._replicas) / (time.monotonic() - started_s)
        if has_our_tokenizer:
            self._check_lengths(rows, completions)
        if 2 * (empty := sum(not each.text.strip() for each in completions)) > len(rows):
            raise CandidateError(
                f"{empty:,} of the server's {len(rows):,} replies held no text and no tool call, "
                "so there is nothing to score. If the model reasons first, raise "
                "generation.answer_tokens."
            )
        return [each.text for each in completions]

    def measured(self) -> Measured:
        found = {
            "longest_context": self._fill_context(),
            "asked_output_tokens": self._first.prompting.output_tokens,
            "scored_rps": self._scored_rps,
            "prompts_checked": len(self._lengths),
            "prompts_unlike": sum(ours != theirs for ours, theirs in self._lengths),
        }
        measured = Measured.of(self._first, self._job, [])
        assert measured.generation
        return measured.model_copy(
            update={"generation": measured.generation.model_copy(update=found)}
        )

    def _fill_context(self) -> LongestContext:
        """The replica's peak memory is read after this."""
        first, prompting = self._first, self._first.prompting
        requests, context = prompting.generation.longest_requests, prompting.context_tokens
        wanted = max(_LONGEST_ANSWER_TOKENS, first.bodies.least_tokens)
        answer_tokens = min(wanted, context - prompting.frame_tokens)
        words = prompting.words_within(context - answer_tokens)

        def ask(seed: int) -> Completion:
            prompt = prompting.marked(prompting.filler(words, seed), secrets.randbits(MARK_BITS))
            body = first.bodies.whole(prompt | {"ignore_eos": True}, answer_tokens)
            return first.complete(body, self._timeout_s)

        try:
            with ThreadPoolExecutor(requests) as pool:
                read = [each.prompt_tokens for each in pool.map(ask, range(requests))]
        except CandidateError as error:
            raise CandidateError(f"At the longest context, {context:,} tokens: {error}") from None
        if (least := min(filter(None, read), default=words)) < words:
            raise CandidateError(
                f"The server read only {least:,} tokens of a prompt of {words:,} words, so it cuts "
                "long prompts. Raise its context, or lower model.max_length."
            )
        cache_tokens = first.kv_cache_tokens(self._timeout_s)
        return LongestContext(tokens=context, requests=requests, kv_cache_tokens=cache_tokens)

    def _each(
        self, ask: Callable[[OpenAiReplica, Row, float], Result], rows: Sequence[Row]
    ) -> list[Result]:
        """As many at once as the replicas batch, since a batch can change a reply."""
        at_once = min(self._deployment.max_batch_size, _MOST_AT_ONCE) * len(self._replicas)
        replicas, timeouts_s = itertools.cycle(self._replicas), itertools.repeat(self._timeout_s)
        with ThreadPoolExecutor(at_once) as pool:
            return list(pool.map(ask, replicas, rows, timeouts_s))

    def _check_lengths(self, rows: list[list[int]], completions: list[Completion]) -> None:
        """A server that applies another template, or cuts a prompt, counts other tokens."""
        pairs = zip(rows, completions, strict=True)
        lengths = [(len(ids), each.prompt_tokens) for ids, each in pairs if each.prompt_tokens]
        self._lengths += lengths
        unlike = [(ours, theirs) for ours, theirs in lengths if ours != theirs]
        if 2 * len(unlike) > len(lengths) and not self._first.is_endpoint:
            raise CandidateError(
                f"The server made {len(unlike):,} of {len(lengths):,} prompts another length, such "
                f"as {unlike[0][1]} tokens for {unlike[0][0]}, so its chat template or tokenizer "
                "is not the workload's. Check that it was given this model."
            )
