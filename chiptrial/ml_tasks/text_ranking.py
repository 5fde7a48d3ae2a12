"""Reranking: a cross-encoder scores each of a query's passages. A request holds them all."""

import dataclasses
import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from chiptrial.errors import InputError
from chiptrial.ml_tasks.base import EvalSet, StarterLines
from chiptrial.ml_tasks.decoded import DecodedTask, answers_of, list_in
from chiptrial.ml_tasks.tensor import PrepareJob, UnscorableError
from chiptrial.models.exported import Encoded, ModelRecipe, Processor, Run, Signature, by_request
from chiptrial.models.onnx_file import OnnxGraph
from chiptrial.models.source import ModelSource
from chiptrial.models.tokens import PartsEncoder
from chiptrial.spec.evidence.scores import Scores
from chiptrial.spec.workload.gates import QualityGate
from chiptrial.spec.workload.schema import ModelRef, Workload
from chiptrial.spec.workload.task import RequestSize

if TYPE_CHECKING:
    from chiptrial.inputs.datasets import Dataset

_MOST_PARTS = 128  # of one request in one run of the model; more take several runs
_HEAD = "ForSequenceClassification"


class TextRanking(DecodedTask):
    name = "text-ranking"
    metrics = ("ndcg", "mrr", "spearman", "agreement", "custom")
    auto_class = "AutoModelForSequenceClassification"
    output = "scores"
    takes_several_columns = takes_lists = True
    extra, packages = "ranking", {"sklearn": "scikit-learn"}
    rough_s_per_row = 0.2

    def recognises(self, source: ModelSource) -> bool:
        return source.head.endswith(_HEAD) and len(source.config.get("id2label") or "01") == 1

    def recipe(self, model: ModelRef, source: ModelSource) -> ModelRecipe:
        recipe = super().recipe(model, source)
        if (scores := len(source.config.get("id2label") or "")) > 2:
            raise InputError(
                f"The model {model.id} has {scores} classes, and a reranker gives one score. "
                "Choose a cross-encoder."
            )
        return recipe

    def _check_head(self, source: ModelSource) -> None:
        if not source.head.endswith(_HEAD):
            super()._check_head(source)

    def arranged(self, dataset: "Dataset", columns: Sequence[str]) -> "Dataset":
        """A row for each pair, also where the file has one for each query."""
        if len(dataset.inputs) != 2:
            raise InputError(
                f"{dataset.path}: {self.name} takes input: [query, passage]. Name both."
            )
        pairs: list[Any] = [
            (line, query, passage, label)
            for row, (line, query) in enumerate(zip(dataset.lines, dataset.texts, strict=True))
            for passage, label in _passages(dataset, row, columns[1] in dataset.nested_columns)
        ]
        lines, queries, passages, labels = ([pair[at] for pair in pairs] for at in range(4))
        return dataclasses.replace(
            dataset, lines=lines, texts=queries, more=[passages], labels=dataset.labels and labels
        )

    def rows(self, dataset: "Dataset", recipe: ModelRecipe) -> list[str]:
        return [
            _request(query, [dataset.more[0][row] for row in rows])
            for query, rows in _by_query(dataset).items()
        ]

    def request_size(self, dataset: "Dataset") -> RequestSize:
        return RequestSize(pairs=len(dataset.texts) / len(_by_query(dataset)))

    def most_parts(self, dataset: "Dataset", recipe: ModelRecipe) -> int:
        return min(max(map(len, _by_query(dataset).values()), default=1), _MOST_PARTS)

    def labels(self, dataset: "Dataset", recipe: ModelRecipe) -> list[list[float]]:
        return [[_relevance(dataset, row) for row in rows] for rows in _by_query(dataset).values()]

    def default_metric(self, dataset: "Dataset") -> str:
        is_ranked = len(set(dataset.texts)) < len(dataset.texts) / 2
        return "agreement" if not dataset.labels else "ndcg" if is_ranked else "spearman"

    def eval_set(self, gate: QualityGate, dataset: "Dataset", recipe: ModelRecipe) -> EvalSet:
        found = super().eval_set(gate, dataset, recipe)
        grades = [json.loads(each) for each in found.labels]
        if gate.metric == "spearman" and len({g for each in grades for g in each}) < 2:
            raise UnscorableError(
                f"ranks the pairs, and all in {dataset.path.name} have one label."
            )
        if gate.metric in ("ndcg", "mrr"):
            if min(map(min, grades), default=0) < 0:
                raise UnscorableError(
                    "takes no relevance below 0. Write 0 for an irrelevant passage."
                )
            if not any(min(each) < max(each) for each in grades):
                raise UnscorableError(
                    "any model would score alike: no query has passages of unlike relevance. Add "
                    "some, or use spearman."
                )
            if gate.metric == "mrr" and min(map(min, grades)) > 0:
                raise UnscorableError("counts all above 0 as relevant, so every passage. Use ndcg.")
        if gate.metric == "agreement" and len(found.texts) == len(dataset.texts):
            raise UnscorableError("compares each query's best passage, and each has only one.")
        return found.model_copy(update={"settings": {"k": gate.k}})

    def gist(self, answer: Any) -> int:
        return int(np.argmax(np.array(answer, float)))

    def score_answers(self, eval_set: EvalSet, answers: list[Any], labels: list[Any]) -> Scores:
        if list(map(np.shape, answers)) != list(map(np.shape, labels)):
            raise self.misshapen()
        if eval_set.metric == "spearman":
            requests = zip(map(json.loads, eval_set.texts), labels, strict=True)
            pairs = [
                (request["query"], *pair)
                for request, grades in requests
                for pair in zip(request["passages"], grades, strict=True)
            ]
            scores = [score for each in answers for score in each]
            return Scores.of("spearman", pairs, scores, labels=[grade for *_, grade in pairs])
        of_query = _ndcg if eval_set.metric.startswith("ndcg") else _reciprocal_rank
        k = eval_set.settings["k"]
        queries = zip(answers, labels, strict=True)
        values = [of_query(np.array(scores), np.array(grades), k) for scores, grades in queries]
        return Scores.of(eval_set.metric, eval_set.rows, values)

    def alone(self, network: Run, process: Processor, row: str) -> list[float]:
        request = json.loads(row)
        pairs = (_request(request["query"], [each]) for each in request["passages"])
        return [answers_of(network, process, [pair])[0][0] for pair in pairs]

    def reference_limit_s(self, workload: Workload) -> float:
        return 60

    def signature(self, job: PrepareJob, graph: OnnxGraph | None, out: Path) -> Signature:
        decoded = {"is_decoded": True, "dimensions": 2, "most_parts": job.most_parts}
        return super().signature(job, graph, out).model_copy(update=decoded)

    def processor(self, prepared: Path) -> Processor:
        return PairEncoder(prepared)

    def starter_lines(self, source: ModelSource) -> StarterLines:
        return StarterLines(
            example="ranking",
            model=self.max_length_lines(source),
            dataset=[
                "path: data/pairs.csv  # a row for each pair; a request is a query with its "
                "passages",
                "input: [query, passage]",
                "label: relevance",
            ],
            quality="{metric: ndcg, k: 10, min_of_reference: 0.97}  # or mrr, or spearman",
            timing=["latency_ms: {p95: 1000}"],
        )


class PairEncoder(PartsEncoder):
    """A row is {"query": ..., "passages": [...]}, and its answer is a score for each passage."""

    def __init__(self, prepared: Path) -> None:
        super().__init__(prepared)
        self.warmup_row = _request("a query", self.example_rows)
        self.example_rows = [self.warmup_row, _request("another query", ["and its passage"])]

    def encode(self, rows: Sequence[str]) -> list[Encoded]:
        return [self._in_parts(self._tokenizer.encode_batch_fast(_pairs(row))) for row in rows]

    def decode(self, output: NDArray[Any], rows: Sequence[Encoded]) -> list[list[float]]:
        """The logit, or of two classes the log-odds of the second."""
        scores = output[:, 0] if output.shape[1] == 1 else output[:, 1] - output[:, 0]
        return [each.tolist() for each in by_request(scores, rows)]


def _request(query: str, passages: Sequence[str]) -> str:
    return json.dumps({"query": query, "passages": passages}, ensure_ascii=False)


def _pairs(row: str) -> list[tuple[str, str]]:
    try:
        request = json.loads(row)
        query, passages = request["query"], request["passages"]
    except (ValueError, LookupError, TypeError):
        query = passages = None
    is_listed = passages and isinstance(passages, list)
    if not (is_listed and all(isinstance(each, str) for each in (query, *passages))):
        raise InputError('A row is not {"query": text, "passages": [one text or more]}.')
    return [(query, each) for each in passages]


def _by_query(dataset: "Dataset") -> dict[str, list[int]]:
    rows: dict[str, list[int]] = {}
    for row, query in enumerate(dataset.texts):
        rows.setdefault(query.strip(), []).append(row)
    return rows


def _passages(dataset: "Dataset", row: int, is_nested: bool) -> list[tuple[str, str]]:
    """Each with its label. A passage that only looks like a list, beside one label, is a text."""
    cell, label = dataset.more[0][row], dataset.labels[row] if dataset.labels else ""
    passages, labels = list_in(cell), list_in(label)
    if passages == []:
        raise InputError(f"{dataset.place(row)}: the list of passages is empty. Remove the row.")
    if passages is None or (label and labels is None and not is_nested):
        return [(cell, label)]
    if not all(isinstance(each, str) for each in passages):
        raise InputError(f"{dataset.place(row)}: a passage is no text. Give a list of texts.")
    if dataset.labels and len(labels or []) != len(passages):
        raise InputError(
            f"{dataset.place(row)}: there are {len(passages)} passages. Give a list of as many "
            "labels."
        )
    return list(zip(passages, map(str, labels or [""] * len(passages)), strict=True))


def _relevance(dataset: "Dataset", row: int) -> float:
    label = (dataset.labels or [])[row].strip().casefold()
    try:
        grade = float({"true": "1", "false": "0"}.get(label, label).replace(",", "."))
    except ValueError:
        grade = math.nan
    if not math.isfinite(grade):
        raise InputError(
            f"{dataset.place(row)}: the label {label[:40]!r} is not a number. Give the passage's "
            "relevance, with 0 for none."
        )
    return grade


def _ndcg(scores: NDArray[Any], grades: NDArray[Any], k: int) -> float:
    from sklearn.metrics import ndcg_score

    return float(ndcg_score([grades], [scores], k=k) if len(grades) > 1 else grades[0] > 0)


def _reciprocal_rank(scores: NDArray[Any], grades: NDArray[Any], k: int) -> float:
    """The relevant passage loses ties, or a model that scores all alike would find it first."""
    if not (is_relevant := grades > 0).any():
        return 0
    rank = 1 + int((scores[~is_relevant] >= scores[is_relevant].max()).sum())
    return 1 / rank if rank <= k else 0


task = TextRanking()
