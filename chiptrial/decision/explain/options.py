"""The options as a record lists them: gated, priced and ranked."""

import datetime
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from chiptrial.decision.cost.entries import Entry
from chiptrial.decision.cost.items import LABOUR_ITEMS
from chiptrial.decision.explain.cases import CaseCosts
from chiptrial.decision.explain.contracts import contract_notes
from chiptrial.decision.explain.wording import against_winner, listed, sentence
from chiptrial.decision.gates.options import host_notes, limit_gates, node_mismatches
from chiptrial.decision.ranking.scoring import Ranking
from chiptrial.decision.sensitivity.odds import Odds
from chiptrial.spec.prices.schema import PART_PRICES, Prices
from chiptrial.spec.record.schema import Cases, Option, Payback, PriceOrigin
from chiptrial.spec.workload.gates import GateResult, Verdict, worst

_VERDICT_ORDER = ("pass", "inconclusive", "not_measured", "fail")
_LIKE_TOKENS = 0.1
_FLOOR = " Its capacity is a floor, so its fleet and cost may be lower."


@dataclass(frozen=True)
class RankedOptions:
    ranking: Ranking
    prices: Prices
    odds: Odds

    def options(self) -> list[Option]:
        """Those that pass, best first, then the others by verdict and cost."""
        ranking = self.ranking
        rank = {int(option): place for place, option in enumerate(ranking.passing)}

        def place(option: int) -> tuple[int, float]:
            cost = ranking.total(option) if ranking.entries[option].is_sized else math.inf
            return _VERDICT_ORDER.index(self._verdicts[option]), rank.get(option, cost)

        return [self._option(option) for option in sorted(range(len(ranking.entries)), key=place)]

    def _option(self, option: int) -> Option:
        ranking, entry = self.ranking, self.ranking.entries[option]
        passes = self._verdicts[option] == "pass"
        workload, effort = ranking.workload, entry.candidate.effort
        has_rate = workload.costs.engineer_day is not None
        labour = [i.name for i in LABOUR_ITEMS if not (has_rate and getattr(effort, i.key))]
        behind = ranking.merits[option] - ranking.merits[ranking.winner] if passes else None
        cases = {c: costs.of(option, entry) for c, costs in self._costs.items() if entry.is_sized}
        notes = [*node_mismatches(entry), *host_notes(entry), *entry.offer.notes]
        notes += contract_notes(ranking, option) if cases else ()
        return Option(
            candidate=entry.candidate.name,
            offer=entry.offer.id,
            verdict=self._verdicts[option],
            reason=self._reason(option) + _FLOOR * bool(entry.floors and entry.is_sized),
            payment=entry.offer.payment,
            price=self._price(entry),
            replicas_per_node=entry.replicas,
            deployment_days=ranking.table.deployment_days[0, option],
            gates=self._gates[option],
            score=None if behind is None else math.exp(behind),
            win_probability=self.odds.win_probability.get(option) if passes else None,
            cases=Cases(**cases) if cases else None,
            cash_flow=self._cash_flows[option] if entry.is_sized else [],
            payback=self._payback(option),
            power=entry.draw.recorded() if entry.draw else None,
            not_counted=[*ranking.sizing.unpriced_items(entry, workload), *labour],
            notes=[*map(sentence, notes)],
        )

    def _price(self, entry: Entry) -> PriceOrigin:
        offer, review = entry.offer, self.ranking.workload.review
        as_of = None if offer.as_of_guessed else offer.as_of or self.prices.as_of
        return PriceOrigin(
            source=offer.source,
            as_of=as_of,
            currency=offer.currency or self.prices.currency,
            exchange_rate=entry.exchange_rate,
            basis=offer.basis,
            stale=as_of is None or (self.ranking.today - as_of).days > review.stale_price_days,
        )

    @cached_property
    def _gates(self) -> list[list[GateResult]]:
        ranking = self.ranking
        return [
            [*ranking.fixed_gates[option], *limit_gates(entry, option, ranking.limits)]
            for option, entry in enumerate(ranking.entries)
        ]

    @cached_property
    def _verdicts(self) -> list[Verdict]:
        return [
            worst([entry.verdict, *(gate.verdict for gate in gates)])
            for entry, gates in zip(self.ranking.entries, self._gates, strict=True)
        ]

    def _reason(self, option: int) -> str:
        verdict, entry = self._verdicts[option], self.ranking.entries[option]
        if verdict == "pass":
            return against_winner(self.ranking, option, self.prices.currency)
        reasons = [_candidate_reason(entry)] if entry.verdict == verdict else []
        if verdict == "fail" or not reasons:
            reasons += [sentence(g.detail) for g in self._gates[option] if g.verdict == verdict]
        return " ".join(reasons)

    @cached_property
    def _costs(self) -> dict[str, CaseCosts]:
        ranking = self.ranking
        return {
            case: CaseCosts(bill, ranking.workload, ranking.passing)
            for case, bill in ranking.bills.items()
        }

    @cached_property
    def _cash_flows(self) -> list[list[float]]:
        paid: list[list[float]] = self.ranking.bills["base"].cash_flow.sum(axis=1)[:, 0].T.tolist()
        return paid

    @cached_property
    def _cheapest_rented(self) -> dict[str, int]:
        """For each candidate, among the offers that no gate of their own rules out."""
        rented = defaultdict(list)
        for option, entry in enumerate(self.ranking.entries):
            allowed = all(gate.verdict != "fail" for gate in self._gates[option])
            if entry.offer.rent and entry.is_sized and allowed:
                rented[entry.candidate.name].append(option)
        return {name: min(options, key=self.ranking.total) for name, options in rented.items()}

    def _payback(self, option: int) -> Payback | None:
        entry = self.ranking.entries[option]
        rented = self._cheapest_rented.get(entry.candidate.name)
        if rented is None or not entry.offer.own or not entry.is_sized:
            return None
        if not self.ranking.bills["base"].on_offer.fleet[:, 0, option].any():
            return None
        rented_offer = self.ranking.entries[rented].offer.id
        return self.ranking.bills["base"].payback(option, rented, rented_offer)


def _candidate_reason(entry: Entry) -> str:
    result = entry.result
    if result.verdict != "pass":
        return sentence(result.reason or f"its candidate's verdict is {result.verdict}")
    if result.evidence != "measured":
        return f"Its evidence is {result.evidence}, and only measured evidence passes."
    return "It has no measured capacity to size a fleet by."


def costs_not_counted(options: list[Option]) -> list[str]:
    """The items that some option lacks a price for, and no option has one."""
    counted = {item for option in options if option.cases for item in option.cases.base.items}
    lacking = dict.fromkeys(item for option in options for item in option.not_counted)
    return [item for item in lacking if item not in counted]


def token_warnings(entries: list[Entry]) -> list[str]:
    """Where the demand states other lengths than the trial had, and so than are priced."""
    unlike: dict[str, dict[str, None]] = defaultdict(dict)
    for entry in entries:
        for key, measured in entry.measured_tokens.items():
            stated = getattr(entry.demand, key)
            if stated and abs(measured / stated - 1) > _LIKE_TOKENS:
                unlike[key][f"{entry.candidate.name} {measured:,.0f}"] = None
    return [
        f"demand.{key} is {getattr(entries[0].demand, key):,g}, and the trial's requests had "
        f"other lengths ({listed(list(found))}). Capacity and cost hold for the trial's."
        for key, found in unlike.items()
    ]


def cache_warnings(entries: list[Entry]) -> Iterator[str]:
    """Cached input can cost a tenth of the rest, so half of what is needed to price it is told."""
    key = "cached_input_share"
    for entry in (each for each in entries if each.offer.api and each.is_sized):
        share = entry.measured_shares.get(key, getattr(entry.demand, key))
        if share > _LIKE_TOKENS and not entry.prices_apart(key):
            yield (
                f"{entry.id} pays the full price for the {share:.0%} of its input that is cached. "
                f"If that costs less, add api.{PART_PRICES[key]} to its offer."
            )
        elif entry.prices_apart(key) and not (share or key in entry.measured_shares):
            yield (
                f"{entry.id} pays the full price for all input, since its cached share is unknown. "
                f"Give generation.requests, or state demand.{key}."
            )


def stale_price_warnings(options: list[Option]) -> list[str]:
    offers: dict[datetime.date | None, dict[str, None]] = defaultdict(dict)
    for option in options:
        if option.price.stale:
            offers[option.price.as_of][option.offer] = None
    return [_stale(listed(list(ids)), as_of) for as_of, ids in offers.items()]


def _stale(offers: str, as_of: datetime.date | None) -> str:
    if as_of:
        return f"The prices of {offers} date from {as_of}. Check them, and set as_of."
    return (
        f"The prices of {offers} have no date of their own. Check them, then set as_of and drop "
        "any as_of_guessed, or import them with --as-of."
    )
