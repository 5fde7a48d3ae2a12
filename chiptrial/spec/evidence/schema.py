"""Raw measurements, with the conditions and the environment that produced them.

evidence/reference.parquet                     the unoptimised model's classes
evidence/reference-<gate>.parquet              or its scores, for each quality gate
evidence/candidates/<name>/evidence.json       a CandidateEvidence
evidence/candidates/<name>/*.parquet           its classes or scores, and each run's tables
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from chiptrial.spec.base import Name, Spec
from chiptrial.spec.builds import Build, Environment, Host, Readback, ServedFiles
from chiptrial.spec.candidate import Deployment
from chiptrial.spec.evidence.choice import SettingsChoice
from chiptrial.spec.evidence.episodes import Episode
from chiptrial.spec.evidence.host_readings import StepReadings
from chiptrial.spec.evidence.scores import (
    QUALITY_FILE,
    REFERENCE_FILE,
    REFERENCE_PREFIX,
    SCORES_PREFIX,
    Scores,
    read_scores,
)
from chiptrial.spec.evidence.tables import Columns, Requests, read_columns
from chiptrial.spec.kinds.registry import KindName
from chiptrial.spec.kinds.training import TrainingConditions
from chiptrial.spec.portable import comparable
from chiptrial.spec.profiles import Profile, ProfileName
from chiptrial.spec.record.results import TuningTrial
from chiptrial.spec.workload.faults import KILL, BalancerPolicy, DeclaredFault
from chiptrial.spec.workload.gates import Slo
from chiptrial.spec.workload.generation import Generation, GenerationEvidence
from chiptrial.spec.workload.schema import SettingsSearch, Workload
from chiptrial.spec.workload.task import RequestSize

# Raise this when a change to the measuring code makes old and new evidence unlike.
METHOD_VERSION = 2

EVIDENCE_FILE = "evidence.json"

RunKind = Literal[
    "capacity",
    "break_even",
    "normal",
    "peak",
    "failure",
    "offline",
    "single_stream",
    "multi_stream",
]


class Conditions(Spec):
    """What must be equal across candidates for them to be compared."""

    kind: KindName = "online"
    task: str = "text-classification"
    model_commit: str
    max_length: int | None
    model_settings: dict[str, object] = {}  # those stated of classes, pooling and repository code
    dataset_sha256: str
    dataset_columns: list[str | None]
    gate_columns: dict[str, list[str | None]] = {}  # of each gate that has its own dataset
    inputs_sha256: dict[str, str] = {}
    seed: int
    profile: ProfileName
    slo: Slo
    max_utilization: float  # sets the peak run's rate
    normal_share: float  # of that rate, in the normal run
    search: SettingsSearch | None
    faults: list[DeclaredFault] = [KILL]
    balancer: BalancerPolicy = BalancerPolicy()
    generation: Generation | None = None
    training: TrainingConditions | None = None
    method_version: int


def conditions_of(
    workload: Workload,
    profile: Profile,
    model_commit: str,
    dataset_sha256: str,
    method_version: int = METHOD_VERSION,
    inputs_sha256: dict[str, str] | None = None,
) -> Conditions:
    return Conditions(
        kind=workload.kind,
        task=workload.task,
        model_commit=model_commit,
        max_length=workload.model.max_length,
        model_settings=workload.model.model_dump(
            include={"classes", "pooling", "trust_remote_code", "language"}, exclude_none=True
        ),
        dataset_sha256=dataset_sha256,
        dataset_columns=workload.dataset.columns,
        gate_columns={g.name: g.dataset.columns for g in workload.gates.quality_gates if g.dataset},
        inputs_sha256=inputs_sha256 or {},
        seed=workload.seed,
        profile=profile.name,
        slo=profile.slo(workload.gates),
        max_utilization=workload.sizing.max_utilization,
        normal_share=workload.demand.normal_share,
        search=workload.search,
        faults=[fault.for_everyone() for fault in workload.faults],
        balancer=workload.balancer,
        generation=workload.generation and workload.generation.model_copy(update={"config": None}),
        training=TrainingConditions.of(workload.recipe, workload.gates.training),
        method_version=method_version,
    )


class Fault(Spec):
    """A replica that was killed and restarted, as evidence stored it before `Episode`."""

    replica: int
    exit_code: int
    killed_at_s: float
    restarted_at_s: float
    judged_from_s: float  # between these two, the survivors carried the load alone
    judged_to_s: float


class Run(Spec):
    file: Annotated[str, Field(pattern=r"^[a-z0-9-]+\.parquet$")]
    kind: RunKind
    start: int  # which fresh start of the replicas
    look: int = 0  # 1 for the one extension that an inconclusive run may get
    rate_rps: float  # per replica; in a failure run, per survivor
    replicas: int
    seed: int
    fault: Fault | None = None
    episode: Episode | None = None
    in_flight: int | None = None  # for each replica, in a run that waits for its answers


class Stop(Spec):
    """Why a candidate's trial ended early."""

    stage: str
    reason: str
    rejected: bool = False  # it can never serve this model, as opposed to not measured here
    raced: bool = False  # a race stopped it, since it could not win at that day's prices

    @property
    def is_finding(self) -> bool:
        """As opposed to a mishap, after which another try or another host may get further."""
        return self.rejected or self.raced


class CandidateEvidence(Spec):
    name: Name
    deployment: Deployment
    conditions: Conditions
    host: Host
    host_readings: list[StepReadings] = []  # of each timed step; not recorded in method 1
    environment: Environment | None = None
    build: Build | None = None
    served: ServedFiles | None = None
    readback: Readback | None = None
    stop: Stop | None = None
    startup_s: float | None = None
    memory_bytes: int | None = None
    generation: GenerationEvidence | None = None
    request_size: RequestSize | None = None
    stated: list[str] = []  # the tunable settings that its workload stated; unknown in method 1
    choice: SettingsChoice | None = None
    tuning: list[TuningTrial] = []
    generator_lowered_rate: bool = False  # in a capacity search, because it lagged
    replica_cores: float | None = None  # of the host's, under load; not recorded in method 1
    runs: list[Run] = []
    notes: list[str] = []

    def unlike(self, conditions: Conditions, stated: Deployment) -> str:
        """The first field that is not what a workload asks for, with both values, if any is.

        Evidence of an earlier method is accepted, with whatever settings that method filled in.
        """
        own = self.conditions
        if 1 <= own.method_version < conditions.method_version:
            search = conditions.search and own.search
            own = own.model_copy(
                update={"method_version": conditions.method_version, "search": search}
            )
        searched = conditions.search.model_dump() if conditions.search else {}
        free: dict[str, Any] = {name: True for name, values in searched.items() if values}
        buckets = self.choice.chosen_settings - set(stated.settings) if self.choice else set()
        free |= {"python": True, "settings": {*searched.get("settings", ()), *buckets}}
        free |= {name: True for name in stated.left_out if name not in self.stated}
        found = own.model_dump() | comparable(self.deployment.model_dump(exclude=free))
        wanted = conditions.model_dump() | comparable(stated.model_dump(exclude=free))
        wanted |= {name: "left out" for name in stated.left_out if name not in free}
        differing = (name for name in wanted if found[name] != wanted[name])
        return next((f"its {n} is {found[n]}, not {wanted[n]}" for n in differing), "")


@dataclass(frozen=True)
class Evidence:
    """One candidate's evidence, with its tables in memory."""

    about: CandidateEvidence
    tables: dict[str, Requests] = field(default_factory=dict)  # by file name
    scores: dict[str, Scores] = field(default_factory=dict)  # by gate
    reference_scores: dict[str, Scores] = field(default_factory=dict)
    others: dict[str, Columns] = field(default_factory=dict)  # every other table, by file name

    def runs(self, kind: RunKind) -> list[tuple[Run, Requests]]:
        return [(run, self.tables[run.file]) for run in self.about.runs if run.kind == kind]


def candidate_folder(evidence: Path, name: str) -> Path:
    return evidence / "candidates" / name


def read_evidence(evidence: Path, name: str) -> Evidence:
    folder = candidate_folder(evidence, name)
    about = CandidateEvidence.model_validate_json((folder / EVIDENCE_FILE).read_bytes())
    tables = {run.file: Requests.read(folder / run.file) for run in about.runs}
    others = {
        path.name: read_columns(path)
        for path in sorted(folder.glob("*.parquet"))
        if path.name not in (QUALITY_FILE, *tables) and not path.name.startswith(SCORES_PREFIX)
    }
    scores = read_scores(folder, SCORES_PREFIX, QUALITY_FILE)
    of_reference = read_scores(evidence, REFERENCE_PREFIX, REFERENCE_FILE)
    return Evidence(about, tables, scores, of_reference, others)
