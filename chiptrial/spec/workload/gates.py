"""The pass/fail conditions of a workload, and the verdicts on them."""

import datetime
import math
from collections.abc import Iterable
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, JsonValue, model_validator

from chiptrial.spec.base import Count, Name, NonNegative, Positive, Spec, Text
from chiptrial.spec.candidate import Precision
from chiptrial.spec.kinds.batch import BatchGates
from chiptrial.spec.kinds.edge import EdgeGates
from chiptrial.spec.kinds.training import TrainingGates
from chiptrial.spec.prices.schema import Sensitivity
from chiptrial.spec.workload.dataset import DatasetRef, one_or_several
from chiptrial.spec.workload.faults import AvailabilityGate, FaultLimits
from chiptrial.spec.workload.pipeline import Call
from chiptrial.spec.workload.services import HEADER_NAME, plain_url, variable_name

Percentile = Literal["p50", "p75", "p90", "p95", "p99", "p99.9"]
Verdict = Literal["pass", "fail", "inconclusive", "not_measured"]
OpenShare = Annotated[float, Field(gt=0, lt=1)]

Preset = Literal["mlperf-server", "mlperf-interactive", "mlperf-8b-server", "mlperf-8b-interactive"]

# MLPerf Inference's p99 bounds on the first token and on each after it, for Llama 2 70B and
# Llama 3.1 8B.
PRESETS_MS: dict[Preset, tuple[float, float]] = {
    "mlperf-server": (2000, 200),
    "mlperf-interactive": (450, 40),
    "mlperf-8b-server": (2000, 100),
    "mlperf-8b-interactive": (500, 30),
}


def quantile_of(percentile: str) -> float:
    """0.95 for "p95"."""
    return round(float(percentile[1:]) / 100, 6)


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    """One failure fails the whole; a pass needs every part to pass."""
    seen = set(verdicts)
    order: tuple[Verdict, ...] = ("fail", "not_measured", "inconclusive")
    return next((verdict for verdict in order if verdict in seen), "pass")


OF_ONE_MODEL = ("agreement", "perplexity")  # these compare words or tokens, and not answers
JUDGE_LABEL = "judge (model-labelled)"  # its metric, wherever that is shown
_SHARES = (
    *("accuracy", "error_rate", "agreement", "exact_match", "recall"),
    *("tool_calls", "tool_names", "json_schema", "judge"),
    *("ndcg", "mrr", "f1", "map", "rouge", "roc_auc"),
)
_OF_FIRST_K = ("recall", "ndcg", "mrr")
_METRIC_OF_KEY = {
    "scorer": "custom",
    "schema_file": "json_schema",
    "judge": "judge",
    "lm_eval": "lm_eval",
}
LOWER_IS_BETTER = ("error_rate", "perplexity", "wer", "cer", "rmse", "mae")


class JudgeModel(Spec):
    """A language model at an OpenAI-compatible URL, which is sent each prompt and its reply."""

    url: Annotated[Text, AfterValidator(plain_url)]
    model: Text
    rubric: Text  # what a good reply does
    out_of: Annotated[Count, Field(le=100)] = 1  # the best score. The worst is 0
    api_key_env: Annotated[Text, AfterValidator(variable_name)] | None = None
    api_key_header: Annotated[str, Field(pattern=HEADER_NAME)] = "Authorization"
    extra_body: dict[str, JsonValue] = {}  # keys to add to each request. A null takes one out


class HarnessTask(Spec):
    """Of lm-evaluation-harness, in its own words."""

    task: Text  # a task or a group
    metric: Text | None = None  # needed where it has several
    filter: Text | None = None  # likewise
    num_fewshot: Annotated[int, Field(ge=0)] | None = None  # the task's own by default
    limit: Count | None = None  # the first so many documents of each task
    include_path: Text | None = None  # a folder of your own tasks


class QualityGate(Spec):
    name: Name = "quality"
    metric: Text = "accuracy"
    min_of_reference: Positive | None = None  # as a share of the reference's score
    min: float | None = None  # on the candidate's own score
    max: float | None = None
    k: Count = 10  # for recall, ndcg and mrr
    max_length_change: NonNegative = 0.1  # of generated answers, against the reference's
    dataset: DatasetRef | None = None  # the workload's by default
    scorer: Call | None = None  # for custom: file.py:function
    schema_file: Text | None = None  # for json_schema. By default, that of each row's request
    judge: JudgeModel | None = None
    lm_eval: HarnessTask | None = None

    @model_validator(mode="after")
    def _suits_its_metric(self) -> Self:
        for key, metric in _METRIC_OF_KEY.items():
            if getattr(self, key) and self.metric != metric:
                raise ValueError(f"has {key}, which is for metric: {metric}. Set that metric.")
            if self.metric == key and not getattr(self, key):
                raise ValueError(f"has metric: {key}, and does not say which. Add a {key} section.")
        if self.lm_eval and self.dataset:
            raise ValueError("has a dataset, and its lm_eval task brings its own. Remove it.")
        return self

    @model_validator(mode="after")
    def _has_a_limit(self) -> Self:
        if not self.limits and self.min_of_reference is None:
            raise ValueError(
                "has no limit. Add min_of_reference, or min or max for the score itself."
            )
        if self.limits.get("min", -math.inf) > self.limits.get("max", math.inf):
            raise ValueError("has a min above its max. Correct one.")
        for key, limit in self.limits.items():
            if self.metric in _SHARES and not 0 <= limit <= 1:
                raise ValueError(f"has a {key} of {limit:g}, and {self.metric} runs from 0 to 1.")
            if self.metric in LOWER_IS_BETTER and key == "min":
                raise ValueError(f"has min, which a worse {self.metric} would pass. Use max.")
        return self

    @property
    def limits(self) -> dict[str, float]:
        """Those of `min` and `max` that it states."""
        return {key: limit for key in ("min", "max") if (limit := getattr(self, key)) is not None}

    @property
    def needs_reference(self) -> bool:
        return self.min_of_reference is not None or self.metric == "agreement"

    @property
    def suits_other_models(self) -> bool:
        return self.metric not in OF_ONE_MODEL

    @property
    def label(self) -> str:
        if self.judge:
            return JUDGE_LABEL
        if self.lm_eval:
            return f"lm_eval {self.lm_eval.task}"
        return f"{self.metric}@{self.k}" if self.metric in _OF_FIRST_K else self.metric

    @property
    def result_name(self) -> str:
        return "quality" if self.name == "quality" else f"quality.{self.name}"


class FailureGates(Spec):
    max_recovery_s: NonNegative | None = None
    max_dropped_requests: Annotated[int, Field(ge=0)] | None = None
    per_fault: dict[str, FaultLimits] | None = None  # by the fault's name


class Slo(Spec):
    """The gates that a load run is judged by. Bounds are keyed by percentile."""

    latency_ms: dict[Percentile, Positive] = {}
    ttft_ms: dict[Percentile, Positive] = {}
    tpot_ms: dict[Percentile, Positive] = {}
    conversation_ms: dict[Percentile, Positive] = {}
    max_error_rate: OpenShare = 0.01
    confidence: Annotated[float, Field(ge=0.5, lt=1)] = 0.95

    @property
    def percentiles(self) -> set[Percentile]:
        """Of the bounds on each request."""
        return {*self.latency_ms, *self.ttft_ms, *self.tpot_ms}

    @property
    def longest_wait_ms(self) -> float:
        """The loosest bound on an answer, or else on its first token, or else on any other."""
        return max((self.latency_ms or self.ttft_ms or self.tpot_ms).values())


class Gates(Spec):
    # On a candidate.
    quality: Annotated[QualityGate | list[QualityGate], one_or_several(QualityGate)] | None = None
    latency_ms: dict[Percentile, Positive] = {}
    ttft_ms: dict[Percentile, Positive] = {}
    tpot_ms: dict[Percentile, Positive] = {}
    preset: Preset | None = None  # p99 bounds for the two above, where they state none
    conversation_ms: dict[Percentile, Positive] = {}  # from its first turn to its last, with delays
    max_error_rate: OpenShare = 0.01
    confidence: Annotated[float, Field(ge=0.5, lt=1)] = 0.95
    failure: FailureGates | None = None
    batch: BatchGates | None = None
    edge: EdgeGates | None = None
    training: TrainingGates | None = None
    # On an option.
    regions: list[Text] | None = None
    availability: AvailabilityGate | None = None
    max_power_kw: Positive | None = None
    min_memory_headroom: OpenShare | None = None
    sensitivity: Sensitivity | None = None
    on_premises_only: bool = False
    max_rack_units: Positive | None = None
    budget: Positive | None = None  # for the base case's total
    max_capex: Positive | None = None  # paid up front in any year of the base case
    required_by: datetime.date | None = None
    division: Literal["open", "closed"] = "open"
    precision: Precision | None = None  # the closed division's

    def quality_at(self, index: int) -> tuple[str | int, ...]:
        """Where the workload states one of `quality_gates`."""
        return ("gates", "quality", *([index] if isinstance(self.quality, list) else []))

    @property
    def quality_gates(self) -> list[QualityGate]:
        return self.quality if isinstance(self.quality, list) else [*filter(None, [self.quality])]

    @property
    def needs_reference(self) -> bool:
        return not self.quality_gates or any(gate.needs_reference for gate in self.quality_gates)

    @property
    def slo(self) -> Slo:
        ttft_ms, tpot_ms = self.ttft_ms, self.tpot_ms
        if self.preset:
            first_ms, each_ms = PRESETS_MS[self.preset]
            ttft_ms, tpot_ms = {"p99": first_ms, **ttft_ms}, {"p99": each_ms, **tpot_ms}
        return Slo(
            latency_ms=self.latency_ms,
            ttft_ms=ttft_ms,
            tpot_ms=tpot_ms,
            conversation_ms=self.conversation_ms,
            max_error_rate=self.max_error_rate,
            confidence=self.confidence,
        )


class GateResult(Spec):
    """`observed` is null when nothing was measured, or when it lies among failed requests."""

    name: str
    verdict: Verdict
    observed: float | str | None
    threshold: float | str
    lower: float | None = None
    upper: float | None = None
    samples: int | None = None
    more_samples: int | None = None
    detail: str = ""
