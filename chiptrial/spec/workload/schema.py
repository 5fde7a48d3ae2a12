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

    #: The log's path. It may have any form that `chiptrial traffic` reads.
    log: Text
    #: The least change in the average rate or the busiest minute that counts, as a share of the
    #: demand that was decided on. A smaller change in the average counts if it passes a flip point.
    min_change: Positive = 0.2
    #: How many windows in a row must show a change, counted back from the log's last request.
    windows: Annotated[Count, Field(le=1000)] = 3
    #: The length of each window.
    window_hours: Annotated[float, Field(gt=0, le=24 * 366)] = 24
    #: The requests served for each one logged, for a log that is a sample.
    scale: Positive = 1
    #: The column of arrival times. By default it is found by its name.
    time_column: Text | None = None
    #: The unit of times that are plain numbers. `d` is for a spreadsheet's dates.
    time_unit: Literal["s", "ms", "us", "ns", "d"] | None = None
    #: The column of how long each request took. By default it is found by its name.
    latency_column: Text | None = None
    #: The unit of durations that state none, in their cells or in their column's name.
    latency_unit: Literal["s", "ms", "us", "ns"] | None = None
    #: The column of HTTP statuses, or of `ok` and `error`. By default it is found by its name.
    status_column: Text | None = None


class Watch(Spec):
    #: A request log from production, whose demand, latency and errors are compared with what was
    #: decided on.
    traffic: TrafficWatch | None = None


class ModelRef(Spec):
    #: A Hub id, a folder, a model file, an MLflow URI such as `models:/NAME@ALIAS`, or a Python
    #: class as `model/code.py:Name`.
    id: Text
    #: A branch, tag or commit on the Hub. A branch is looked up again at each run.
    revision: Text = "main"
    #: The most tokens of a text; longer ones are cut. By default it is the model's own limit. For a
    #: language model it is the longest context, prompt and answer together, and no prompt is cut.
    max_length: Count | None = None
    #: The names of the classes, in the order of the model's outputs. They are needed where no
    #: `config.json` has `id2label`.
    classes: Annotated[list[Text], Field(min_length=2)] | None = None
    #: How an embedding model makes one vector of its tokens. By default its own files say.
    pooling: Literal["mean", "cls", "max", "lasttoken"] | None = None
    #: A model that comes with Python code is refused until this is set: true runs that code, and
    #: false uses Transformers' own class. A pickle is opened only with true.
    trust_remote_code: bool | None = None
    #: The language that Whisper transcribes, such as `en`. By default it is found in each clip.
    language: Text | None = None


class SettingsSearch(Spec):
    """Values to try for every candidate. A setting left out is stated or chosen as usual."""

    #: The largest batch sizes to try.
    max_batch_size: list[Count] = []
    #: The waits for a batch to fill to try.
    batch_wait_ms: list[NonNegative] = []
    #: The numbers of threads for one replica to try.
    threads: list[Count] = []
    #: The numbers of replicas on one accelerator to try.
    replicas_per_device: list[Count] = []
    #: The tensor parallel sizes of vLLM and SGLang to try.
    devices_per_replica: list[Count] = []
    #: Values to try for a language-model server's own settings, by the setting's name.
    settings: dict[Text, Annotated[list[Positive], Field(min_length=1)]] = {}
    #: How many combinations are measured for each candidate.
    trials: Count = 8


class Timeouts(Spec):
    #: The longest that a compiler may take, or that a trainer may print nothing.
    compile_s: Positive = 3600
    #: The longest that a replica may take to start. Raise it for vLLM on a TPU or on Neuron.
    start_s: Positive = 600
    #: The longest wait for one answer.
    request_s: Positive = 60


class Workload(Spec):
    #: The workload's name, which becomes a folder of records and an MLflow experiment.
    name: Name
    #: What sort of work it is. Each kind has its own `demand` and its own gates.
    kind: KindName = "online"
    #: What the model does. It sets the form of the dataset and the metrics that a gate may use.
    task: Text
    #: The model that the candidates serve or train.
    model: ModelRef
    #: The rows on which quality is scored. They are also sent as the load.
    dataset: DatasetRef
    #: The name of a candidate whose scores stand in for those of the unoptimised model. Use it when
    #: that model is too large or too slow to run in fp32 on a CPU.
    reference: Name | None = None
    #: The prompts and answer lengths of a task that generates text.
    generation: Generation | None = None
    #: How every candidate trains, for the kind `training`. The optimiser is AdamW.
    training: Recipe | None = None
    #: Your own steps before and after the model, which are timed with it.
    pipeline: Pipeline | None = None
    #: The path of the price file, relative to this file.
    prices: Text
    #: How much work there is. Its keys depend on `kind`.
    demand: AnyDemand
    #: The limits that an option must meet to win. A gate that is left out is not applied.
    gates: Gates = Gates()
    #: The faults that strike each candidate of an online workload under peak load. Each is a
    #: section, or just the name of its kind. By default, one replica is killed.
    faults: Annotated[list[DeclaredFault], Field(min_length=1)] = [KILL]
    #: How the trial's load balancer checks replicas and retries requests during a fault.
    balancer: BalancerPolicy = BalancerPolicy()
    #: The headroom and the spare nodes with which a fleet is sized.
    sizing: Sizing = Sizing()
    #: The horizon, the rates and the demand cases that apply to every option.
    costs: Costs = Costs()
    #: How much each criterion counts in an option's score. Without it, cost alone counts.
    weights: Weights = Weights(cost=1)
    #: The low and high ends of uncertain inputs, from which the odds of winning are drawn. The
    #: names are those under `inputs` in `chiptrial cost --json`, such as
    #: `costs.electricity_per_kwh`.
    ranges: dict[str, Annotated[list[float], Field(min_length=2, max_length=2)]] = {}
    #: Where each of your figures came from, by the same names as `ranges`. The record marks a
    #: figure that is not listed as assumed.
    basis: dict[str, Basis] = {}
    #: When a decision or a price counts as old.
    review: Review = Review()
    #: Further sources that `chiptrial watch` follows.
    watch: Watch | None = None
    #: Settings for other hosts: those reached by SSH, in a Ray cluster, or rented.
    cluster: ClusterSettings | None = None
    #: Values of serving settings to measure for each candidate, in place of the trial's own choice.
    search: SettingsSearch | None = None
    #: How long a step may take before it counts as hung.
    timeouts: Timeouts = Timeouts()
    #: The seed of arrivals, inputs and the odds. Every candidate gets the same one.
    seed: Annotated[int, Field(ge=0)] = 0
    #: The ways to run the model that are compared.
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
