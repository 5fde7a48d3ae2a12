"""An option before it is priced: a candidate, its result and one of its offers."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

from chiptrial.decision.cost.power import Draw, node_draw
from chiptrial.errors import InputError
from chiptrial.spec.candidate import Candidate
from chiptrial.spec.kinds.registry import AnyDemand
from chiptrial.spec.prices.schema import PART_PRICES, TOKEN_PRICES, Offer, Prices
from chiptrial.spec.record.results import CandidateResult
from chiptrial.spec.record.schema import OptionId
from chiptrial.spec.workload.faults import AvailabilityGate
from chiptrial.spec.workload.gates import GateResult, Gates, Verdict
from chiptrial.spec.workload.named_offers import burst_candidates
from chiptrial.spec.workload.schema import Workload
from chiptrial.stats.fleet import measured_outage_s

_LIKE_CORES = 1.15  # a host like the node loses about this much to the load generator


@dataclass(frozen=True)
class Entry:
    """A kind's subclass says how its results size a fleet, where that differs."""

    candidate: Candidate
    result: CandidateResult
    offer: Offer
    exchange_rate: float
    demand: AnyDemand
    stated_nodes: int = 1  # that one unit of work takes, where that was not measured
    needs_no_capacity: bool = False  # a hosted API, when only its cost is asked for
    partner: "Entry | None" = None  # the option that it bursts to
    is_cooled: ClassVar[bool] = True

    @property
    def id(self) -> OptionId:
        return OptionId(candidate=self.candidate.name, offer=self.offer.id)

    @property
    def sides(self) -> tuple["Entry", ...]:
        return (self, self.partner) if self.partner else (self,)

    def changed(self, change: Callable[["Entry"], "Entry"]) -> "Entry":
        """With its partner changed alike."""
        return replace(change(self), partner=self.partner and change(self.partner))

    @property
    def capacity_rps(self) -> float | None:
        """One replica's units of work a second, which fleets are sized by."""
        return self.result.capacity_rps

    @property
    def capacity_interval(self) -> tuple[float, float, float] | None:
        """The lower bound, the estimate and the upper bound, if it was measured."""
        found = self.result.capacity
        return (found.lower_rps, found.estimate_rps, found.upper_rps) if found else None

    @property
    def is_floor(self) -> bool:
        """Where the host's cores were the limit, a node with no more of them would do no better."""
        capacity, cores = self.result.capacity, self.offer.cores
        if capacity and capacity.replica_cores:
            return not cores or cores > _LIKE_CORES * capacity.replica_cores * self.replicas
        return self.result.is_floor

    @property
    def floors(self) -> set[str]:
        """The candidates in its fleet whose capacity is one."""
        return {side.candidate.name for side in self.sides if side.is_floor}

    @property
    def replicas(self) -> int:
        """On one node."""
        return self.result.deployment.replicas_on(self.offer)

    @property
    def replica_name(self) -> str:
        return "one replica"

    @property
    def success_share(self) -> float:
        return 1.0

    @property
    def verdict(self) -> Verdict:
        """On its candidate. Only measured evidence passes."""
        if self.result.verdict != "pass":
            return self.result.verdict
        if self.result.evidence != "measured":
            return "not_measured"
        return "pass" if self.capacity_rps else "inconclusive"

    def numbers(self) -> dict[str, float]:
        """For the cost table, where its kind's `FleetUsage` reads them."""
        startup_s = self.result.startup_s or 0.0
        return {"nodes_per_run": self.stated_nodes, "startup_s": startup_s, "restart_s": startup_s}

    def own_gates(self, stated: Gates) -> list[GateResult]:
        """Its kind's gates on an option that no price, demand or capacity can change."""
        return []

    @property
    def is_sized(self) -> bool:
        has_fleet = self.needs_no_capacity or (self.capacity_rps and self.replicas)
        can_burst = self.partner is None or self.partner.is_sized
        return bool(has_fleet and can_burst and not self.uncounted_tokens)

    @property
    def measured_tokens(self) -> dict[str, float]:
        """Of the average request in the trial. They take the place of the demand's own figures."""
        found = self.result.generation
        counts = {key: getattr(found, key) for key in TOKEN_PRICES} if found else {}
        return {key: count for key, count in counts.items() if count}

    @property
    def measured_shares(self) -> dict[str, float]:
        """Of those tokens, as far as the trial could tell them."""
        found = self.result.generation
        shares = {key: getattr(found, key) for key in PART_PRICES} if found else {}
        return {key: share for key, share in shares.items() if share is not None}

    def prices_apart(self, share: str) -> bool:
        return getattr(self.offer.api, PART_PRICES[share], None) is not None

    def tokens(self, key: str) -> float:
        return self.measured_tokens.get(key) or float(getattr(self.demand, key))

    @property
    def uncounted_tokens(self) -> list[str]:
        """Those that its hosted API charges for, and that were neither measured nor stated."""
        api = self.offer.api
        charged = [key for key, price in TOKEN_PRICES.items() if api and getattr(api, price)]
        return [key for key in charged if not self.tokens(key)]

    @cached_property
    def draw(self) -> Draw | None:
        reading = self.result.resources.power if self.result.resources else None
        return node_draw(self.offer, reading, self.replicas, self.result.capacity_rps)

    @property
    def outage_s(self) -> float | None:
        return measured_outage_s(self.result.runs)

    def node_failures(self, gate: AvailabilityGate) -> dict[str, float]:
        """Before a trial, the recovery time is left out, which can only flatter the option."""
        own = gate.for_offer(self.offer.id)
        return {
            "node_failures_per_year": own.node_failures_per_year,
            "replacement_hours": own.replacement_hours,
            "outage_s": self.outage_s or 0,
        }


def unmeasured(candidate: Candidate, reason: str) -> CandidateResult:
    return CandidateResult(
        name=candidate.name,
        deployment=candidate.deployment(),
        evidence="none",
        verdict="not_measured",
        reason=reason,
    )


def entries_of(
    workload: Workload, prices: Prices, results: list[CandidateResult], entry: type[Entry]
) -> list[Entry]:
    """Sorted by name, so that the order of the files never settles an exact tie."""
    by_name = {result.name: result for result in results}
    offers = {offer.id: offer for offer in prices.offers}
    candidates = sorted(workload.candidates, key=lambda each: each.name)

    def entry_of(candidate: Candidate, name: str) -> Entry:
        result = by_name.get(candidate.name) or unmeasured(candidate, "It has no evidence.")
        offer, partner = offers[name], None
        if offer.own and (rented := offer.own.burst_to):
            partner = entry_of(burst_candidates(candidate, rented, candidates)[0], rented)
        rate = _exchange_rate(prices, offer)
        return entry(candidate, result, offer, rate, workload.demand, partner=partner)

    return [entry_of(each, name) for each in candidates for name in sorted(each.offers)]


def _exchange_rate(prices: Prices, offer: Offer) -> float:
    rate = prices.exchange_rate(offer)
    if rate is None:
        raise InputError(
            f"The offer {offer.id} is priced in {offer.currency} and its file in "
            f"{prices.currency}. Add exchange_rates.{offer.currency} to the price file."
        )
    return rate
