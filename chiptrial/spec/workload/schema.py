"""A workload: one service, with its model, data, demand, gates and candidates."""

from typing import Annotated, Literal

from pydantic import Field, ValidationInfo, field_validator

from chiptrial.spec.base import Count, Name, NonNegative, Positive, Spec, Text
from chiptrial.spec.candidate import Candidate
from chiptrial.spec.kinds.registry import AnyDemand, KindName, demand_of
from chiptrial.spec.kinds.training import Recipe
from chiptrial.spec.workload.cluster import ClusterSettings
from chiptrial.spec.workload.costs import Basis, Costs, Review, Sizing, Weights
from chiptrial.spec.workload.dataset import DatasetRef
from chiptrial.spec.workload.faults import KILL, BalancerPolicy, DeclaredFault
from chiptrial.spec.workload.gates import Gates
from chiptrial.spec.workload.generation import Generation
from chiptrial.spec.workload.pipeline import Pipeline


class TrafficWatch(Spec):
    """A change is sustained if each of the log's last windows shows it."""

    log: Text  # a request log, in any form that `chiptrial traffic` reads
    min_change: Positive = 0.2  # as a share of the demand that was decided on
    windows: Annotated[Count, Field(le=1000)] = 3  # that must each show a change
    window_hours: Annotated[float, Field(gt=0, le=24 * 366)] = 24  # the length of each
    scale: Positive = 1  # requests served for each one logged
    time_column: Text | None = None  # found by its name by default
    time_unit: Literal["s", "ms", "us", "ns", "d"] | None = None  # of times that are numbers
    latency_column: Text | None = None  # how long each request took; found by its name by default
    latency_unit: Literal["s", "ms", "us", "ns"] | None = None  # of durations that state none
    status_column: Text | None = None  # an HTTP status, or ok or error; by default, by its name


class Watch(Spec):
    traffic: TrafficWatch | None = None  # a request log, for its demand, latency and errors


class ModelRef(Spec):
    id: Text
    revision: Text = "main"
    max_length: Count | None = None  # tokens; the model's own limit by default
    classes: Annotated[list[Text], Field(min_length=2)] | None = None  # in order of output
    pooling: Literal["mean", "cls", "max", "lasttoken"] | None = None  # its own config's by default
    trust_remote_code: bool | None = (
        None  # a pickle, or a model with code, is refused until it is set
    )
    language: Text | None = (
        None  # that Whisper transcribes, such as en; found in each clip by default
    )


class SettingsSearch(Spec):
    """Values to try for every candidate. A setting left out is stated or chosen as usual."""

    max_batch_size: list[Count] = []
    batch_wait_ms: list[NonNegative] = []
    threads: list[Count] = []
    replicas_per_device: list[Count] = []
    devices_per_replica: list[Count] = []  # the tensor parallel size of vLLM and SGLang
    settings: dict[Text, Annotated[list[Positive], Field(min_length=1)]] = {}  # a target's own
    trials: Count = 8


class Timeouts(Spec):
    compile_s: Positive = 3600
    start_s: Positive = 600
    request_s: Positive = 60


class Workload(Spec):
    name: Name
    kind: KindName = "online"
    task: Text
    model: ModelRef
    dataset: DatasetRef
    reference: Name | None = None  # the candidate that stands in for the unoptimised model
    generation: Generation | None = None
    training: Recipe | None = None
    pipeline: Pipeline | None = None
    prices: Text
    demand: AnyDemand
    gates: Gates = Gates()
    faults: Annotated[list[DeclaredFault], Field(min_length=1)] = [KILL]
    balancer: BalancerPolicy = BalancerPolicy()
    sizing: Sizing = Sizing()
    costs: Costs = Costs()
    weights: Weights = Weights(cost=1)
    ranges: dict[str, Annotated[list[float], Field(min_length=2, max_length=2)]] = {}  # by input
    basis: dict[str, Basis] = {}  # by input
    review: Review = Review()
    watch: Watch | None = None
    cluster: ClusterSettings | None = None
    search: SettingsSearch | None = None
    timeouts: Timeouts = Timeouts()
    seed: Annotated[int, Field(ge=0)] = 0
    candidates: Annotated[list[Candidate], Field(min_length=1)]

    @property
    def work(self) -> str:
        """What its targets are chosen for: a task to serve, or training."""
        return "training" if self.kind == "training" else self.task

    @property
    def datasets(self) -> dict[tuple[str | int, ...], DatasetRef]:
        """Its own and then its gates', by where each is stated."""
        gates = enumerate(self.gates.quality_gates)
        of_gates = {
            (*self.gates.quality_at(at), "dataset"): g.dataset for at, g in gates if g.dataset
        }
        return {("dataset",): self.dataset, **of_gates}

    @property
    def recipe(self) -> Recipe:
        return self.training or Recipe()

    @field_validator("demand", mode="before")
    @classmethod
    def _of_its_kind(cls, stated: object, info: ValidationInfo) -> AnyDemand:
        return demand_of(info.data.get("kind"), stated)
