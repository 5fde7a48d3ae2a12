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

    #: The judge's OpenAI-compatible base URL.
    url: Annotated[Text, AfterValidator(plain_url)]
    #: That server's name for the judging model.
    model: Text
    #: A description of a good reply, which the judge grades by.
    rubric: Text
    #: The best grade that the judge can give. The worst is 0.
    out_of: Annotated[Count, Field(le=100)] = 1
    #: The name of the environment variable that holds the judge's API key.
    api_key_env: Annotated[Text, AfterValidator(variable_name)] | None = None
    #: The header that carries the key. `Authorization` gets `Bearer KEY`, and any other the bare
    #: key.
    api_key_header: Annotated[str, Field(pattern=HEADER_NAME)] = "Authorization"
    #: Keys to add to each request to the judge. A null takes one out.
    extra_body: dict[str, JsonValue] = {}


class HarnessTask(Spec):
    """Of lm-evaluation-harness, in its own words."""

    #: The name of one of the harness's tasks or groups.
    task: Text
    #: Which of the task's metrics to use, where it has several.
    metric: Text | None = None
    #: Which of the task's filters to use, where it has several.
    filter: Text | None = None
    #: The number of examples in each prompt. By default it is the task's own.
    num_fewshot: Annotated[int, Field(ge=0)] | None = None
    #: Use only this many documents of each task, from its start.
    limit: Count | None = None
    #: A folder of your own tasks, with their data files.
    include_path: Text | None = None


class QualityGate(Spec):
    #: The gate's name, which each gate in a list needs. Its result is called `quality.NAME`.
    name: Name = "quality"
    #: What is scored. It must be one of the task's metrics.
    metric: Text = "accuracy"
    #: The least share of the unoptimised model's score that a candidate must keep. Where lower is
    #: better, the share is the reference's figure over the candidate's. A gate needs this, `min` or
    #: `max`.
    min_of_reference: Positive | None = None
    #: The lowest score that passes.
    min: float | None = None
    #: The highest score that passes, for a metric where lower is better.
    max: float | None = None
    #: How many of the first results count for `recall`, `ndcg` and `mrr`.
    k: Count = 10
    #: How far the total length of generated answers may be from the reference's, as a share.
    max_length_change: NonNegative = 0.1
    #: Rows for this gate alone, such as a safety set. By default it uses the workload's.
    dataset: DatasetRef | None = None
    #: For the metric `custom`, your function that scores one row, as `file.py:function`.
    scorer: Call | None = None
    #: For the metric `json_schema`, the schema that every reply must meet. By default it is the one
    #: in each row's request.
    schema_file: Text | None = None
    #: For the metric `judge`, the language model that grades the replies.
    judge: JudgeModel | None = None
    #: For the metric `lm_eval`, the task of lm-evaluation-harness to run.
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
    #: The longest that a candidate may take to recover from any fault.
    max_recovery_s: NonNegative | None = None
    #: The most requests that one fault may lose. It does not apply to `overload`, `cut_dependency`
    #: or `scale_out`.
    max_dropped_requests: Annotated[int, Field(ge=0)] | None = None
    #: Other limits for single faults, by the fault's name.
    per_fault: dict[str, FaultLimits] | None = None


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
    #: One quality gate, or a list of them.
    quality: Annotated[QualityGate | list[QualityGate], one_or_several(QualityGate)] | None = None
    #: Limits on the time to a whole answer, such as `{p95: 400}`. They must hold in the normal and
    #: the peak run. An online workload needs at least one limit on time.
    latency_ms: dict[Percentile, Positive] = {}
    #: Limits on a language model's time to its first token, from when the request was due.
    ttft_ms: dict[Percentile, Positive] = {}
    #: Limits on the mean time between the later tokens of an answer.
    tpot_ms: dict[Percentile, Positive] = {}
    #: Takes MLPerf Inference's p99 limits for `ttft_ms` and `tpot_ms`, where those state none.
    preset: Preset | None = None
    #: Limits on the time of a whole conversation in `generation.requests`, with its delays.
    conversation_ms: dict[Percentile, Positive] = {}
    #: The share of requests that may fail, over the normal and peak runs together.
    max_error_rate: OpenShare = 0.01
    #: The statistical confidence that every verdict needs.
    confidence: Annotated[float, Field(ge=0.5, lt=1)] = 0.95
    #: Limits on what each fault may do. Stating it also requires the time gates to hold while a
    #: fault lasts.
    failure: FailureGates | None = None
    #: The gates that only a batch workload has.
    batch: BatchGates | None = None
    #: The gates that only an edge workload has.
    edge: EdgeGates | None = None
    #: The quality target of a training workload, which is required, and its gates.
    training: TrainingGates | None = None
    # On an option.
    #: The regions that an offer may be in. A `*` matches any text, as in `eu-*`.
    regions: list[Text] | None = None
    #: The share of the time in which an online fleet must have enough nodes for its peak.
    availability: AvailabilityGate | None = None
    #: The most that an owned fleet may draw at full power, without its cooling.
    max_power_kw: Positive | None = None
    #: The share of a node's or a device's memory that its replicas must leave free.
    min_memory_headroom: OpenShare | None = None
    #: How sensitive the data is. An offer's `max_sensitivity` must be at least this.
    sensitivity: Sensitivity | None = None
    #: Whether an offer must be on your premises.
    on_premises_only: bool = False
    #: The most rack units that an owned fleet may fill.
    max_rack_units: Positive | None = None
    #: The most that the base case may cost over the whole horizon.
    budget: Positive | None = None
    #: The most that the base case may pay up front in any one year.
    max_capex: Positive | None = None
    #: The day by which porting and the offer's lead time must end, counted from the day of the
    #: decision.
    required_by: datetime.date | None = None
    #: In the `closed` division, a candidate must have the gates' `precision` and no `settings`.
    division: Literal["open", "closed"] = "open"
    #: The precision that the closed division requires.
    precision: Precision | None = None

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
