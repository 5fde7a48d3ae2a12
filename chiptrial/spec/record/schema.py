"""The decision record, as `decision.json` holds it, and how it follows from the one before."""

import datetime
import shlex
from pathlib import Path
from typing import Any, Literal

from chiptrial.spec.base import Spec
from chiptrial.spec.evidence.imported import ImportedResult
from chiptrial.spec.kinds.online import Demand
from chiptrial.spec.profiles import ProfileName
from chiptrial.spec.record.rentals import TrialCost
from chiptrial.spec.record.results import CandidateResult
from chiptrial.spec.workload.costs import Basis
from chiptrial.spec.workload.dataset import DatasetOrigin
from chiptrial.spec.workload.gates import GateResult, Verdict

ChangeKind = Literal["model", "dataset", "price", "demand", "software", "age", "workload"]
DECISIONS_FOLDER = "decisions"
FORMAT_VERSION = 2  # since 2, the id covers the reports
REPORT_FILES = ("report.html", "decision.md", "cost.xlsx")
Status = Literal["decided", "provisional", "no_winner", "partial"]


class Change(Spec):
    kind: ChangeKind
    input: str  # its key, such as offers.rented.rent.hourly
    detail: str
    before: float | None = None  # of a number, which may have been added or removed
    after: float | None = None


class Supersedes(Spec):
    id: str
    winner: str | None  # of that record
    winner_changed: bool
    why: str
    changes: list[Change]
    mlflow_run_id: str | None = None


class Sources(Spec):
    """What a run read that its workload, prices and context do not show."""

    files: dict[str, str] = {}  # by the key that names each: its MD5, by which DVC finds it
    imported: str | None = None  # a hash of the list of imports
    software: dict[str, dict[str, str]] = {}  # by candidate, of those tried on the deciding host
    stated_demand: Demand | None = None  # the file's own, where a request log's was used instead
    unfinished: list[str] = []  # the candidates that crashed or hung
    on_ray: bool = False
    rented: bool = False
    attempt: int = 0  # a watch's first try at a change is 1


class RunCause(Spec):
    """Why a run takes place, when it is not simply asked for."""

    demand: Demand | None = None  # from a request log, in place of the workload's
    attempt: int = 0
    retried: list[Change] = []  # what the attempt before was for
    reproduces: str | None = None  # a record's id
    home: Path | None = None  # the project whose MLflow store takes a reproduction


class ModelInfo(Spec):
    id: str
    revision: str  # as asked for
    commit: str  # the Hub's commit, or a hash of a local folder's content


class DatasetInfo(Spec):
    file: str
    rows: int
    sha256: str
    dvc_md5: str | None = None
    dvc_file: str | None = None


class GatesVersion(Spec):
    sha256: str
    since: datetime.datetime
    gates: dict[str, Any]


# Raised when the same workload, prices and evidence come to give another decision.
RULES_VERSION = 4


class RecordContext(Spec):
    """All that a decision rests on besides the workload, the prices and the measurements."""

    created_at: datetime.datetime
    profile: ProfileName
    until: str | None = None
    model: ModelInfo
    own_models: dict[str, ModelInfo] = {}  # by candidate, of those that were fetched
    dataset: DatasetInfo
    dataset_origins: dict[str, DatasetOrigin] = {}  # of those that were fetched, by their key
    gates_history: list[GatesVersion] = []  # oldest first; the last is in force
    command: str = ""
    method_version: int = 1  # of the measurements, which a later release may make differently
    rules_version: int = 1  # of deciding. A record is verified by the rules that made it
    inputs_sha256: dict[str, str] = {}  # of other files that shape a measurement, by their key
    imported: dict[str, list[ImportedResult]] = {}  # other tools' results, by candidate

    def model_of(self, candidate: str) -> ModelInfo:
        return self.own_models.get(candidate, self.model)

    @property
    def was_raced(self) -> bool:
        return "--race" in shlex.split(self.command)

    @property
    def names_limits(self) -> bool:
        """A record of method 1 knows no floors, and is verified by its own rules."""
        return self.method_version >= 2

    @property
    def counts_interruptions(self) -> bool:
        """Under the first rules, the availability gate left out spot interruptions."""
        return self.rules_version >= 2

    @property
    def knows_contracts(self) -> bool:
        """Earlier rules knew no change in prices, and no cost of losing an online spot node.

        They also spread interest and a stand-in's rent evenly over each year.
        """
        return self.rules_version >= 3

    @property
    def passes_only_what_ran(self) -> bool:
        """Earlier rules passed a trainer of one process on scaling, even if it never started."""
        return self.rules_version >= 4


class OptionId(Spec):
    candidate: str
    offer: str

    def __str__(self) -> str:
        return f"{self.candidate} on {self.offer}"


class Signed(Spec):
    """Nodes that are put under one commitment."""

    month: int  # the first is 1
    months: int
    nodes: int


class Burst(Spec):
    """What a mixed fleet rents beside the nodes that it owns, by year."""

    to: OptionId
    nodes: list[int]  # at peak; none for a hosted API
    node_hours: list[float]
    share: list[float]  # of the work


class CaseCost(Spec):
    """One demand case over the whole horizon. Money is discounted, and lists run by year."""

    total: float
    nodes: list[int]
    per_million_requests: float | None  # null for training, which serves none
    items: dict[str, float]  # they sum to the total; resale, credits and tax are negative
    by_year: list[float]
    reserved_nodes: list[int]
    utilization: float | None  # busy node-hours over those paid for; null for a hosted API
    per_million_output_tokens: float | None = None
    per_million_total_tokens: float | None = None
    per_million_pairs: float | None = None  # of a query and a passage
    per_audio_hour: float | None = None
    energy_kwh: float | None = None
    carbon_kg: float | None = None
    node_hours: float | None = None  # that the nodes run for
    per_million_items: float | None = None  # batch
    per_job: float | None = None
    per_run: float | None = None  # training
    job_hours: list[float] = []  # how long one job or training run holds its nodes
    per_device: float | None = None  # edge
    per_device_year: float | None = None
    upfront: list[float] = []  # what gates.max_capex bounds; not discounted
    owned_nodes: list[int] = []  # bought or leased
    commitments: list[Signed] = []
    burst: Burst | None = None
    regret: float | None = None  # of an option that passes: its total above the least of theirs


class NodePower(Spec):
    """What one node draws, and whether that was measured or is its offer's word."""

    power_w: float
    idle_power_w: float
    basis: Literal["measured", "partly measured", "stated"]
    source: str


class Cases(Spec):
    low: CaseCost
    base: CaseCost
    high: CaseCost


class PriceOrigin(Spec):
    source: str
    as_of: datetime.date | None
    currency: str  # the offer's own
    exchange_rate: float
    basis: Basis
    stale: bool  # too old, or undated


class Payback(Spec):
    """When owning has cost less than the candidate's rented offer, for good. Null is never."""

    rented_offer: str
    month: int | None  # the first is 1
    hours: float | None


class Option(Spec):
    candidate: str
    offer: str
    verdict: Verdict
    reason: str  # why it won or lost
    payment: Literal["rent", "own", "api"]
    price: PriceOrigin
    replicas_per_node: int
    deployment_days: float
    gates: list[GateResult] = []  # the option's own; the candidate has the others
    score: float | None = None  # of an option that passes; the winner's is 1
    win_probability: float | None = None  # of an option that passes
    cases: Cases | None = None  # null without a capacity to size it by
    cash_flow: list[float] = []  # paid in each month of the base case, not discounted
    payback: Payback | None = None  # of an owned option that has a rented rival
    power: NodePower | None = None  # null if it was neither measured nor stated
    not_counted: list[str] = []  # the cost items that have no price
    notes: list[str] = []

    @property
    def id(self) -> OptionId:
        return OptionId(candidate=self.candidate, offer=self.offer)


class Flip(Spec):
    """The nearest value on one side of the current one at which the winner changes."""

    input: str
    current: float
    flips_at: float
    new_winner: OptionId | None  # null: no option passes
    is_tie: bool = False  # it only draws level there, and comes first by name

    @property
    def outcome(self) -> str:
        if self.new_winner is None:
            return "no option passes"
        return f"{self.new_winner} {'ties' if self.is_tie else 'wins'}"


class Steady(Spec):
    """An input that was searched from `low` to `high` without changing the winner."""

    input: str
    current: float
    low: float
    high: float


class BreakEven(Spec):
    """The capacity of one replica at which an unmeasured candidate would win, if it passed."""

    candidate: str
    offer: str | None
    capacity_rps: float | None  # null: no capacity is enough
    detail: str


class Trigger(Spec):
    kind: Literal["demand", "price", "workload", "model", "dataset", "software", "age"]
    threshold: float | str
    input: str
    when: Literal["above", "below", "differs", "after"]
    detail: str


class CostInput(Spec):
    name: str
    value: float
    basis: Basis
    source: str


class Decision(Spec):
    """The pure function's result, which `chiptrial verify` recomputes."""

    status: Status
    winner: OptionId | None
    why: str
    to_settle: list[str]  # each reason not to sign yet, with what would settle it
    currency: str
    candidates: list[CandidateResult]
    options: list[Option]  # those that pass first, best first
    tied_with: list[OptionId] = []  # too close to the winner to call
    flips: list[Flip] = []  # nearest first
    steady: list[Steady] = []
    break_even: list[BreakEven] = []
    triggers: list[Trigger] = []
    inputs: list[CostInput] = []
    gates_not_applied: list[str] = []
    costs_not_counted: list[str] = []  # in every option; each option lists its own
    warnings: list[str] = []  # such as stale prices; they do not change the status

    def best_option(self, candidate: str) -> Option | None:
        return next((option for option in self.options if option.candidate == candidate), None)


class Provenance(Spec):
    chiptrial_version: str
    mlflow_run_id: str | None = None
    prefect_flow_run_id: str | None = None


class Record(Decision):
    format_version: int = FORMAT_VERSION
    id: str
    workload: str
    context: RecordContext
    provenance: Provenance
    supersedes: Supersedes | None = None
    proposal: bool = False  # it was made after an approval, and so is in force only once approved
    reproduces: str | None = None  # the id of the record that this one measured again
    experiment: str | None = None  # the name of the DVC experiment that made it
    sources: Sources | None = None
    trial_cost: TrialCost | None = None
    files: dict[str, str]  # the SHA-256 of every other file in the record's folder

    @property
    def is_a_decision(self) -> bool:
        """Whether it takes the place of the one in force, or is proposed to."""
        return self.status != "partial" and not (self.reproduces or self.experiment)

    @property
    def path(self) -> Path:
        """Of its folder, within the project."""
        aside = "reproductions" if self.reproduces else "experiments" if self.experiment else ""
        return Path(aside or DECISIONS_FOLDER, self.workload, self.id)
