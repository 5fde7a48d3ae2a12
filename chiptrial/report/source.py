"""What is reported on: a record, with the workload and prices that it was decided from."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self

from chiptrial.report.blocks import UNMEASURED, Cell, Section
from chiptrial.report.names import Name
from chiptrial.report.text import commas, number
from chiptrial.spec.candidate import Deployment
from chiptrial.spec.prices.schema import Offer, Prices
from chiptrial.spec.profiles import PROFILES
from chiptrial.spec.record.results import CandidateResult
from chiptrial.spec.record.schema import CaseCost, Cases, Option, Record
from chiptrial.spec.workload.costs import Costs
from chiptrial.spec.workload.schema import Workload

PER_REQUEST = {"per_million_requests": "Per million requests"}
_TASK_UNITS = {
    "per_million_output_tokens": "Per million output tokens",
    "per_million_total_tokens": "Per million total tokens",
    "per_million_pairs": "Per million pairs",
    "per_audio_hour": "Per hour of audio",
}
PROCESS_SETTINGS = ("threads", "devices_per_replica", "replicas_per_device")
LIMITS = {
    "device": "the device",
    "server": "the server",
    "generator": "the load generator",
    "settings": "the settings",
    "unknown": "unknown",
}
STATUSES = {
    "decided": "Decided",
    "provisional": "Provisional: do not sign yet",
    "no_winner": "No winner",
    "partial": "Partial",
}


@dataclass(frozen=True)
class ReportSource:
    record: Record
    workload: Workload
    prices: Prices
    kind: "KindReport"

    @classmethod
    def of(cls, record: Record, workload: Workload, prices: Prices, kind: "KindReport") -> Self:
        """With the winner before the other candidates, so that no narrow screen hides it."""
        winner = record.winner and record.winner.candidate
        ordered = sorted(record.candidates, key=lambda result: result.name != winner)
        return cls(record.model_copy(update={"candidates": ordered}), workload, prices, kind)

    @cached_property
    def winner(self) -> Option | None:
        return next((each for each in self.record.options if each.id == self.record.winner), None)

    @cached_property
    def priced(self) -> list[tuple[Option, Cases]]:
        """In the record's order, so the winner is first."""
        return [(option, option.cases) for option in self.record.options if option.cases]

    @cached_property
    def offers(self) -> dict[str, Offer]:
        return {offer.id: offer for offer in self.prices.offers}

    @property
    def horizon(self) -> str:
        return f"{self.workload.costs.years}-year"

    @property
    def discounting(self) -> str:
        return discounting(self.workload.costs)

    @property
    def confidence(self) -> float:
        return PROFILES[self.record.context.profile].slo(self.workload.gates).confidence


def discounting(costs: Costs) -> str:
    """How every total is counted."""
    rate, by_month = costs.discount_rate, ", month by month" * (costs.discounting == "monthly")
    text = f"discounted at {rate * 100:g}% a year{by_month}" if rate else "not discounted"
    return f"after {costs.tax.rate * 100:g}% tax, {text}" if costs.tax else text


def counts_tokens(record: Record) -> bool:
    """Generated text is compared by its tokens."""
    return any(result.generation for result in record.candidates)


def caution(record: Record) -> str:
    """What every page of a report must say, if anything."""
    if not PROFILES[record.context.profile].by_point_estimates:
        return ""
    return "Smoke profile: gates were judged by point estimates from few samples. Do not buy on it."


def status_of(record: Record) -> str:
    return STATUSES[record.status] + ". A proposal" * record.proposal


def at_least(result: CandidateResult) -> str:
    """Goes before any figure of its capacity."""
    return "at least " * result.is_floor


def real_time(result: CandidateResult) -> str:
    """Of speech: a replica's seconds for each second of audio."""
    factor = result.real_time_factor
    return f"real-time factor {'at most ' * result.is_floor}{number(factor)}" if factor else ""


def gates_changed(record: Record) -> str:
    history = record.context.gates_history
    if len(history) < 2:
        return ""
    return f"The gates were changed on {history[-1].since:%Y-%m-%d}, after evidence existed."


class KindReport(ABC):
    """How a kind of workload is shown. Each kind's `report.py` has a subclass."""

    units: ClassVar[dict[str, str]]  # the label of each unit cost, by field; its main one first
    node_name = "node"
    job_name = "job"
    fleet_purpose = ""  # follows the number of nodes
    capacity_heading = "Capacity"
    capacity_unit = "requests/s"
    # In the disclosures.
    process_name = "replica"
    held_equal = "seed and arrival pattern"
    settings_title = "Serving settings"
    settings: tuple[str, ...] = (*PROCESS_SETTINGS, "max_batch_size", "batch_wait_ms", "max_queue")

    @abstractmethod
    def sections(self, source: ReportSource) -> list[Section]:
        """What was measured. They follow the gates."""

    @abstractmethod
    def columns(self, result: CandidateResult, record: Record) -> Iterator[tuple[str, str]]:
        """A candidate's figures in the terminal's summary, each after its heading."""

    @abstractmethod
    def alarms(self, result: CandidateResult) -> Iterator[str]:
        """What a buyer must hear of its runs, gated or not. Each sentence follows its name."""

    def capacity(self, result: CandidateResult) -> Cell:
        """What its fleet is sized by."""
        if not result.capacity_rps:
            return Cell("no rate passed", style="absent") if result.capacity else UNMEASURED
        rate = Name("", self.capacity_unit).show(result.capacity_rps, 3)
        return Cell(
            at_least(result) + rate, commas([f"one {self.process_name}", real_time(result)])
        )

    def fleet_note(self, source: ReportSource, winner: Option) -> str:
        """Follows what the first screen says of the winner's fleet."""
        return ""

    def runtime(self, deployment: Deployment) -> str:
        """What the winner's fleet runs."""
        return f"{deployment.target} at {deployment.precision}"

    def unit_costs(self, case: CaseCost) -> dict[str, float]:
        """Those that it has, by label."""
        costs = {label: getattr(case, key) for key, label in (self.units | _TASK_UNITS).items()}
        return {label: cost for label, cost in costs.items() if cost is not None}

    def unit_columns(self, cases: Iterable[CaseCost]) -> dict[str, list[float | None]]:
        """Each unit cost that any of them has, for all of them."""
        costs = [self.unit_costs(case) for case in cases]
        labels = (self.units | _TASK_UNITS).values()
        columns = {label: [each.get(label) for each in costs] for label in labels}
        return {label: row for label, row in columns.items() if any(c is not None for c in row)}
