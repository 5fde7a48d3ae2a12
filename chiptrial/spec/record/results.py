"""What the evidence says of each candidate. Every figure here derives from raw rows."""

from typing import Literal

from chiptrial.spec.base import Spec
from chiptrial.spec.builds import Build, Environment, Host, Readback
from chiptrial.spec.candidate import Deployment
from chiptrial.spec.evidence.choice import SettingsChoice
from chiptrial.spec.evidence.episodes import RouteChange
from chiptrial.spec.evidence.imported import ImportedResult
from chiptrial.spec.kinds.batch import BatchResult
from chiptrial.spec.kinds.edge import EdgeResult
from chiptrial.spec.kinds.training import TrainingResult
from chiptrial.spec.workload.faults import FaultKind
from chiptrial.spec.workload.gates import GateResult, Verdict
from chiptrial.spec.workload.generation import GenerationResult
from chiptrial.spec.workload.task import RequestSize

Meter = Literal["wall", "nvml", "amd-smi", "rapl"]
Scope = Literal["wall", "device", "processor"]
Limit = Literal["compute", "memory_bandwidth", "host", "data_path", "unknown"]
LimitedBy = Literal["device", "server", "generator", "settings", "unknown"]
EvidenceKind = Literal["measured", "imported", "compiled", "none"]


class Power(Spec):
    """One meter's reading over the runs of one kind. A figure that was not measured is null."""

    meter: Meter
    scope: Scope  # the whole measuring host, only the devices in use, or its processors and DRAM
    mean_w: float  # of all that the scope covers
    max_w: float  # the highest mean over about a second
    idle_w: float | None  # with the model loaded and no request
    seconds: float
    replicas: int  # that were running; 0 for work that has no server, such as training
    devices: int  # accelerators in use; 0 for a CPU candidate
    rate_rps: float | None  # successes a second, of all replicas together
    joules_per_request: float | None
    joules_per_token: float | None  # of output


class DeviceUsage(Spec):
    """Shares are means over time and devices. Memory is the fullest device's."""

    utilization: float | None
    memory_activity: float | None  # the share of the time that its memory was read or written
    memory_bytes: int | None
    memory_total_bytes: int | None
    headroom: float | None  # the share of its memory that stayed free


class Usage(Spec):
    """The runs of one kind together. Processor use is in cores: 1 is one core, always busy."""

    kind: str
    seconds: float
    served_cores: float | None  # the servers or trainers that we started
    generator_cores: float | None
    sampler_cores: float | None
    other_cores: float | None  # all else on the cores that we may use, stolen time included
    throttled_share: float | None  # of the time, by the container's CPU quota
    served_memory_bytes: int | None
    host_memory_bytes: int | None
    disk_bytes_per_s: float | None
    network_bytes_per_s: float | None  # without loopback
    device: DeviceUsage | None = None
    power: list[Power] = []  # the widest scope first


class Growth(Spec):
    """Of a quantity over the longest window of the main run."""

    name: Literal["memory_bytes", "device_memory_bytes", "kv_cache_share"]
    first: float
    last: float
    seconds: float
    per_hour: float | None  # the trend of the second half; null if the window is too short


class ColdStart(Spec):
    """Medians over the fresh starts. The parts are null for a server that does not tell them."""

    total_s: float
    process_s: float | None = None  # the interpreter and our imports
    load_s: float | None = None
    compile_s: float | None = None  # the first run at each batch size, with all lazy set-up
    first_answer_s: float | None = None


class StepTime(Spec):
    """A step of a pipeline, for the mean request."""

    name: str
    mean_ms: float
    cpu_ms: float


class Bottleneck(Spec):
    run: str  # the kind of run that it was judged on
    stage: str  # preprocessing, model, postprocessing, network, step:NAME or unknown
    limit: Limit
    detail: str
    latency_ms: float | None = None  # the mean, from sending
    time_ms: dict[str, float | None] = {}  # by stage, with queue; null if the server does not tell
    steps: list[StepTime] = []
    mean_batch_size: float | None = None


class Resources(Spec):
    runs: list[Usage]
    main_run: str | None = None  # the kind that stands for the candidate, such as peak
    power: Power | None = None  # the widest meter's, in the main run
    growth: list[Growth] = []
    cold_start: ColdStart | None = None
    bottleneck: Bottleneck | None = None
    notes: list[str] = []

    def usage(self, kind: str) -> Usage | None:
        return next((run for run in self.runs if run.kind == kind), None)


class Quantile(Spec):
    """A latency in ms with its confidence bounds. Null lies among failures or beyond the sample."""

    value: float | None
    lower: float | None
    upper: float | None


class RunResult(Spec):
    """A run at one rate. The rate is per replica."""

    rate_rps: float
    scheduled: int
    succeeded: int
    failed: int
    errors: dict[str, int]
    latency_ms: dict[str, float | None]  # p50, p95, p99 and each gated percentile
    latency_intervals_ms: dict[str, Quantile]
    token_intervals_ms: dict[str, Quantile] = {}  # by gate, such as ttft_ms.p99
    valid: bool


class TimelineSlice(Spec):
    start_s: float
    succeeded: int
    failed: int
    max_latency_ms: float | None  # of the successes


class FailureResult(Spec):
    """The worst of each figure over the fresh starts; the timeline is the slowest recovery's."""

    dropped_requests: int
    recovery_s: float | None  # null: not seen before the run ended
    survivors_met_slo: bool | None  # null: inconclusive
    survivor_requests: int
    replicas: int
    measured_apart: bool  # one device: the restart and the survivors' load were separate runs
    killed_at_s: float
    restarted_at_s: float
    timeline: list[TimelineSlice]


class FaultResult(Spec):
    """One declared fault, as `FailureResult`. One that did not take effect has no figures."""

    name: str
    kind: FaultKind
    took_effect: bool
    detail: str  # how that is known
    valid: bool
    replicas: int
    victims: int
    measured_apart: bool
    dropped_requests: int | None = None
    dropped_by_cause: dict[str, int] = {}
    retried_requests: int | None = None
    detect_s: float | None = None  # null: it was planned, or the balancer took nothing out
    recovery_s: float | None = None
    survivors_met_slo: bool | None = None
    survivor_requests: int = 0
    injected_at_s: float
    undone_at_s: float
    recovered_at_s: float | None = None
    routing: list[RouteChange] = []
    timeline: list[TimelineSlice]


class Runs(Spec):
    normal: RunResult | None = None
    peak: RunResult | None = None
    failure: FailureResult | None = None  # of the first kill, or else the first fault
    faults: list[FaultResult] = []


class ScoreAtPeak(Spec):
    """Of a sample of the rows, which were asked again while the server carried its peak load."""

    rows: int
    value: float
    without_load: float  # on the same rows


class QualityResult(Spec):
    name: str = "quality"  # its gate's
    metric: str
    value: float
    reference: float | None  # null if no gate needed it
    rows: int
    correct: int | None  # null where a row is not simply right or wrong
    reference_correct: int | None
    agreement: float | None
    labelled_by: str | None = None  # the model that gave the scores, if one did
    at_peak: ScoreAtPeak | None = None


class CapacityResult(Spec):
    """Requests a second for one replica."""

    lower_rps: float
    estimate_rps: float
    upper_rps: float
    replicas_measured: int  # running together; a node that holds more is extrapolated
    trials: list[RunResult]
    limited_by: LimitedBy | None = None  # null in a record of method 1, or if no rate passed
    is_floor: bool = False  # the true capacity may be any amount higher: upper_rps bounds nothing
    detail: str = ""  # how that limit is known
    setting: str | None = None  # the one that was the limit
    replica_cores: float | None = None  # that the host had for a replica, if they were the limit


class BreakEvenTest(Spec):
    """A race's bursts of load. Rates are for one replica."""

    upper_rps: list[float | None]  # for each fresh start that was tested; null if it showed none
    is_floor: bool  # the harness or a setting was the limit, so those figures bound nothing
    detail: str  # how that is known
    bursts: list[RunResult]

    def is_below(self, needed_rps: float) -> bool:
        """As far as it was tested."""
        is_bounded = all(each is not None and each < needed_rps for each in self.upper_rps)
        return is_bounded and not self.is_floor


class Outpriced(Spec):
    """Why a candidate that a race stopped cannot win. Requests a second for one replica."""

    needed_rps: float | None  # to win or tie; null if no capacity is enough
    upper_rps: float | None  # the upper confidence bound on its capacity; null if none was needed


GENERATOR_WAS_LIMIT = "the load generator was the limit"  # a TuningTrial's note


class TuningTrial(Spec):
    settings: dict[str, float]
    rps_per_unit: float | None  # per core, or per device
    note: str = ""


class StepDrift(Spec):
    step: str
    slowdown: float  # how many times slower its host was than at its best


class HostSpeed(Spec):
    """The host's own, around a candidate's timed steps."""

    kernel: str
    kernel_ms: float  # the median reading
    clock_mhz: float | None
    stolen_share: float | None  # of its worst step
    repeated: list[StepDrift]  # each with the drift of the attempt that was discarded
    drifted: list[StepDrift] | None  # of those that count; null at smoke, which judges none


class CandidateResult(Spec):
    name: str
    deployment: Deployment  # as measured, so with the settings that a search chose
    evidence: EvidenceKind
    method_version: int | None = None  # of its evidence
    verdict: Verdict
    reason: str
    gates: list[GateResult] = []
    quality: QualityResult | None = None  # by the first gate
    other_quality: list[QualityResult] = []
    capacity_rps: float | None = None  # the lower bound, which sizing uses
    capacity: CapacityResult | None = None
    runs: Runs = Runs()
    stopped_in_race: bool = False
    break_even_test: BreakEvenTest | None = None
    outpriced: Outpriced | None = None  # if it was stopped, and today's prices justify that
    batch: BatchResult | None = None
    edge: EdgeResult | None = None
    training: TrainingResult | None = None
    generation: GenerationResult | None = None
    request_size: RequestSize | None = None
    real_time_factor: float | None = None  # a replica's seconds for each one of audio, at capacity
    resources: Resources | None = None
    imported: list[ImportedResult] = []  # other tools' results, which pass no gate
    choice: SettingsChoice | None = None
    tuning: list[TuningTrial] = []
    build: Build | None = None
    readback: Readback | None = None
    host: Host | None = None
    environment: Environment | None = None
    host_speed: HostSpeed | None = None  # null in method 1, and for a server at a URL
    startup_s: float | None = None
    memory_bytes: int | None = None  # one replica's peak: resident on a CPU, else on the device
    notes: list[str] = []

    @property
    def is_floor(self) -> bool:
        return bool(self.capacity and self.capacity.is_floor)

    @property
    def cpu_fallback_operators(self) -> list[str]:
        """By its compiler's account and its runtime's."""
        built = self.build.cpu_fallback_operators if self.build else []
        loaded = self.readback.cpu_fallback_operators if self.readback else []
        return list(dict.fromkeys([*built, *loaded]))
