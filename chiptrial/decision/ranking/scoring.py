"""Scores, and the winner. No option's score depends on any other option."""

import datetime
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from chiptrial.decision.cost.bill import Bill
from chiptrial.decision.cost.entries import Entry, entries_of
from chiptrial.decision.cost.table import DAYS_PER_YEAR, CostTable, Indices, table_of
from chiptrial.decision.cost.usage import FleetLimit
from chiptrial.decision.gates.limits import limits_on
from chiptrial.decision.gates.options import fixed_gates, partner_gates
from chiptrial.decision.ranking.sizing import KindSizing
from chiptrial.errors import InputError
from chiptrial.spec.evidence.tables import Flags, Floats
from chiptrial.spec.prices.schema import Prices
from chiptrial.spec.record.results import CandidateResult
from chiptrial.spec.record.schema import OptionId, RecordContext
from chiptrial.spec.workload.costs import Ratings, Weights
from chiptrial.spec.workload.gates import GateResult
from chiptrial.spec.workload.schema import Workload

NOBODY = -1
TIE_MARGIN = 0.01  # of the winner's score
_COST_BREAKS_TIES = 1e-11
_ONE_CONTRACT_BREAKS_TIES = 1e-9  # a mixed fleet that owns all or nothing equals another option
AS_GOOD_AS_FREE = 1e-100  # credits can pay a whole bill
_CELLS_WORTH_SORTING = 1000
_CELLS_AT_ONCE = 100_000  # bounds memory, and keeps the arrays in the processor's cache


def merit(bill: Bill) -> Floats:
    """The logarithm of the weighted geometric mean of the criteria: higher is better."""
    table = bill.usage.table
    cheapness = -np.log(np.maximum(bill.total, AS_GOOD_AS_FREE))
    criteria = {
        "cost": cheapness,
        "deployment_time": -np.log1p(table.deployment_days / DAYS_PER_YEAR),
        **{name: np.log(table[name]) for name in Ratings.model_fields},
    }
    weights = {name: table[f"weights.{name}"] for name in Weights.model_fields}
    weighted = sum(weights[name] * value for name, value in criteria.items())
    mean: Floats = weighted / sum(weights.values()) + _COST_BREAKS_TIES * cheapness
    return mean - _ONE_CONTRACT_BREAKS_TIES * table["bursts"]


def cost_weight(table: CostTable) -> Floats:
    """The power of the total by which `merit` divides an option's other criteria."""
    weights = np.sum([table[f"weights.{name}"] for name in Weights.model_fields], axis=0)
    share: Floats = table["weights.cost"] / weights
    return share + _COST_BREAKS_TIES


def in_batches(
    evaluate: Callable[[CostTable], Floats], table: CostTable, scenarios: dict[str, Floats]
) -> Floats:
    """`evaluate` with some inputs varied by scenario: (scenarios, options)."""
    count = max(len(values) for values in scenarios.values())
    results = np.empty((count, len(table)))
    # Options that are paid for alike go together, so that none waits for another's arithmetic.
    is_large = results.size > _CELLS_WORTH_SORTING
    for options, alike in table.by_payment if is_large else [(np.arange(len(table)), table)]:
        step = max(1, _CELLS_AT_ONCE // (len(alike) * table.years * len(table.hours_by_share)))
        for start in range(0, count, step):
            batch = {key: values[start : start + step] for key, values in scenarios.items()}
            batch = {k: v[:, options] if v.shape[1] > 1 else v for k, v in batch.items()}
            results[start : start + step, options] = evaluate(alike.varied(batch))
    return results


@dataclass(frozen=True)
class Ranking:
    workload: Workload
    sizing: KindSizing
    entries: list[Entry]
    today: datetime.date
    counts_interruptions: bool = True  # in availability
    knows_contracts: bool = True
    # Whether its candidate counts as having passed.
    admits: Callable[[Entry], bool] = lambda entry: entry.verdict == "pass"

    @cached_property
    def table(self) -> CostTable:
        hours_by_share = self.sizing.hours_by_share(self.workload)
        return table_of(self.workload, self.entries, hours_by_share, self.knows_contracts)

    @cached_property
    def by_candidate(self) -> dict[str, Entry]:
        """Any one of each candidate's options."""
        return {entry.candidate.name: entry for entry in self.entries}

    @cached_property
    def bills(self) -> dict[str, Bill]:
        cases = self.workload.costs.demand_cases
        base = Bill(self.sizing.usage(self.table))
        _refuse_overflow(high := base.in_case(cases.high))
        return {"low": base.in_case(cases.low), "base": base, "high": high}

    @cached_property
    def limits(self) -> list[FleetLimit]:
        return limits_on(self.bills["base"], self.workload, self.today, self.counts_interruptions)

    @cached_property
    def fixed_gates(self) -> list[list[GateResult]]:
        gates = self.workload.gates
        return [
            [*fixed_gates(e, gates), *partner_gates(e, gates, self.admits(e.partner or e))]
            for e in self.entries
        ]

    @cached_property
    def judgeable(self) -> Flags:
        """Whether each option's offer states every figure that the limits need."""
        lacking = [
            any(limit.applies(option) and limit.lacks(entry) for limit in self.limits)
            for option, entry in enumerate(self.entries)
        ]
        return ~np.array(lacking)

    @cached_property
    def contenders(self) -> Indices:
        """The options that only a limit can keep from passing."""
        admitted = [
            self.admits(entry) and entry.is_sized and all(gate.verdict == "pass" for gate in gates)
            for entry, gates in zip(self.entries, self.fixed_gates, strict=True)
        ]
        return np.flatnonzero(np.array(admitted) & self.judgeable)

    @cached_property
    def merits(self) -> Floats:
        """One for each option; minus infinity if it does not pass."""
        merits = np.full(len(self.entries), -np.inf)
        merits[self.contenders] = self.judge(self.table)[0, self.contenders]
        return merits

    @cached_property
    def passing(self) -> Indices:
        """Best first."""
        order = np.argsort(-self.merits, kind="stable")
        return order[np.isfinite(self.merits[order])]

    @property
    def winner(self) -> int:
        return int(self.passing[0]) if self.passing.size else NOBODY

    def id_of(self, option: int) -> OptionId | None:
        return None if option == NOBODY else self.entries[option].id

    def total(self, option: int, case: str = "base") -> float:
        return float(self.bills[case].total[0, option])

    def repeats_winner(self, option: int) -> bool:
        """Whether it is a mixed fleet that comes to what the winner, which is none, does."""
        is_mixed = self.entries[option].partner and not self.entries[self.winner].partner
        behind = self.merits[self.winner] - self.merits[option]
        return bool(is_mixed and behind < 2 * _ONE_CONTRACT_BREAKS_TIES)

    def judge(self, table: CostTable) -> Floats:
        """The merits of a table's options, or minus infinity where one breaks a limit."""
        bill = Bill(self.sizing.usage(table))
        merits = merit(bill)
        for limit in limits_on(bill, self.workload, self.today, self.counts_interruptions):
            merits = np.where(limit.holds, merits, -np.inf)
        return merits


def _refuse_overflow(bill: Bill) -> None:
    """Leaves room for the searches, which multiply inputs a hundredfold."""
    usage = bill.usage
    with np.errstate(all="ignore"):
        fits = bool((usage.fleet < 1e12).all() and (usage.requests > 1e-100).all())
        if fits:
            totals = [np.abs(line.total) for line in bill.lines]
            fits = all(each.max() < 1e100 for each in totals) and bool(np.all(sum(totals) > 0))
    if not fits:
        raise InputError(
            "The fleet or its cost is too large or too small to compute. "
            "Check the units of demand, growth_per_year, capacity and the prices."
        )


def rank_options(
    workload: Workload,
    prices: Prices,
    candidates: list[CandidateResult],
    context: RecordContext,
    *,
    sizing: KindSizing,
) -> Ranking:
    """The gates and scores alone, which are enough to name the winner."""
    entries = entries_of(workload, prices, candidates, sizing.entry)
    rules = context.counts_interruptions, context.knows_contracts
    return Ranking(workload, sizing, entries, context.created_at.date(), *rules)
