"""The decision, a pure function of workload, prices and results; and the same on stated speeds."""

import datetime
from dataclasses import replace

from chiptrial.decision.cost.entries import Entry, entries_of, unmeasured
from chiptrial.decision.explain.assumptions import cost_inputs, triggers
from chiptrial.decision.explain.capacities import break_even, flips_above_floors
from chiptrial.decision.explain.contracts import contract_warnings
from chiptrial.decision.explain.floors import earlier_method, floors_to_settle, grid_warnings
from chiptrial.decision.explain.hosts import host_doubts
from chiptrial.decision.explain.open_questions import gates_in_the_way, to_settle, why_none_wins
from chiptrial.decision.explain.options import (
    RankedOptions,
    cache_warnings,
    costs_not_counted,
    stale_price_warnings,
    token_warnings,
)
from chiptrial.decision.explain.race import (
    flips_within_reach,
    outpriced_sentence,
    with_stops_checked,
)
from chiptrial.decision.explain.wording import why_it_wins
from chiptrial.decision.gates.generation import judged_by_models, other_models
from chiptrial.decision.gates.options import gates_not_applied
from chiptrial.decision.ranking.scoring import NOBODY, Ranking, rank_options
from chiptrial.decision.ranking.sizing import KindSizing
from chiptrial.decision.sensitivity.flips import flips_of, nearest_first
from chiptrial.decision.sensitivity.odds import Odds, odds
from chiptrial.errors import InputError
from chiptrial.spec.base import Spec
from chiptrial.spec.prices.schema import Prices
from chiptrial.spec.profiles import PROFILES
from chiptrial.spec.record.results import CandidateResult
from chiptrial.spec.record.schema import (
    BreakEven,
    CostInput,
    Decision,
    Flip,
    Option,
    OptionId,
    RecordContext,
    Status,
)
from chiptrial.spec.workload.cost_inputs import stated_inputs
from chiptrial.spec.workload.schema import Workload


def decide(
    workload: Workload,
    prices: Prices,
    candidates: list[CandidateResult],
    context: RecordContext,
    ranking: Ranking | None = None,
    *,
    sizing: KindSizing,
) -> Decision:
    """A caller that already has `rank_options` of the same arguments may pass it in."""
    if context.until:
        return _partial(workload, prices, candidates, context)
    ranking = ranking or rank_options(workload, prices, candidates, context, sizing=sizing)
    ranking = with_stops_checked(ranking, PROFILES[context.profile])
    inputs = stated_inputs(workload, prices)
    chances = odds(ranking, inputs)
    options = RankedOptions(ranking, prices, chances).options()
    candidates = [_as_priced(result, ranking) for result in candidates]
    above_floors = flips_above_floors(ranking)
    doubts = host_doubts(ranking)
    questions = [
        *(doubt.text for doubt in doubts if doubt.is_open),
        *floors_to_settle(ranking, above_floors),
        *earlier_method(candidates, context, beside_newer=True),
        *to_settle(ranking, options, context),
    ]
    flips, steady = flips_of(ranking, inputs)
    warnings = [
        *contract_warnings(ranking, flips),
        *other_models(workload),
        *judged_by_models(workload),
        *(doubt.text for doubt in doubts if not doubt.is_open),
        *stale_price_warnings(options),
        *token_warnings(ranking.entries),
        *cache_warnings(ranking.entries),
        *grid_warnings(candidates, workload),
        *earlier_method(candidates, context, beside_newer=False),
    ]
    if ranking.winner == NOBODY:
        status: Status = "no_winner"
        why = why_none_wins(options)
        questions = gates_in_the_way(candidates, options) + questions
    else:
        status = "provisional" if questions else "decided"
        why = why_it_wins(ranking, chances, prices.currency) + outpriced_sentence(candidates)
    within_reach = flips_within_reach(ranking, inputs)
    steady = [each for each in steady if all(each.input != flip.input for flip in within_reach)]
    flips = nearest_first([*flips, *above_floors])
    return Decision(
        status=status,
        winner=ranking.id_of(ranking.winner),
        why=why,
        to_settle=questions,
        currency=prices.currency,
        candidates=candidates,
        options=options,
        tied_with=[ranking.entries[option].id for option in chances.tied],
        flips=flips,
        steady=steady,
        break_even=break_even(ranking),
        triggers=list(triggers(ranking, flips, within_reach, context)),
        inputs=cost_inputs(ranking, inputs),
        gates_not_applied=gates_not_applied(workload, context),
        costs_not_counted=costs_not_counted(options),
        warnings=warnings,
    )


def _as_priced(result: CandidateResult, ranking: Ranking) -> CandidateResult:
    """Only prices tell whether it is outpriced, or a capacity that cores limited is a floor."""
    entries = [entry for entry in ranking.entries if entry.result.name == result.name]
    result = entries[0].result
    if result.capacity is None:
        return result
    is_floor = any(entry.is_floor for entry in entries)
    capacity = result.capacity.model_copy(update={"is_floor": is_floor})
    return result.model_copy(update={"capacity": capacity})


def _partial(
    workload: Workload, prices: Prices, candidates: list[CandidateResult], context: RecordContext
) -> Decision:
    return Decision(
        status="partial",
        winner=None,
        why=f"The run stopped after its {context.until} stage, so nothing was decided.",
        to_settle=["Run it again without --until."],
        currency=prices.currency,
        candidates=candidates,
        options=[],
        gates_not_applied=gates_not_applied(workload, context),
    )


class WhatIf(Spec):
    """Costs from capacities that are stated and not measured. Nothing here passes a gate."""

    currency: str
    would_win: OptionId | None  # if each stated capacity held, and its candidate passed
    options: list[Option]
    flips: list[Flip]
    break_even: list[BreakEven]  # for the candidates that were given no capacity
    inputs: list[CostInput]
    costs_not_counted: list[str]
    warnings: list[str]


def what_if(ranking: Ranking, prices: Prices) -> WhatIf:
    """Of a `stated_ranking`."""
    workload, options = ranking.workload, priced_options(ranking, prices)
    inputs = stated_inputs(workload, prices)
    flips, _ = flips_of(ranking, inputs)
    return WhatIf(
        currency=prices.currency,
        would_win=ranking.id_of(ranking.winner),
        options=options,
        flips=flips,
        break_even=break_even(ranking),
        inputs=cost_inputs(ranking, inputs),
        costs_not_counted=costs_not_counted(options),
        warnings=[
            *contract_warnings(ranking, flips),
            *stale_price_warnings(options),
            *cache_warnings(ranking.entries),
        ],
    )


def priced_options(ranking: Ranking, prices: Prices) -> list[Option]:
    return [each for each in RankedOptions(ranking, prices, Odds({}, [])).options() if each.cases]


def stated_ranking(
    workload: Workload,
    prices: Prices,
    sizing: KindSizing,
    capacities_rps: dict[str, float],
    today: datetime.date,
    nodes_per_run: dict[str, int] | None = None,
) -> Ranking:
    """As if each candidate had the stated capacity."""
    results = [
        unmeasured(candidate, "Its capacity was stated, not measured.").model_copy(
            update={"capacity_rps": capacities_rps.get(candidate.name)}
        )
        for candidate in workload.candidates
    ]

    def as_stated(entry: Entry) -> Entry:
        nodes = (nodes_per_run or {}).get(entry.candidate.name, 1)
        return replace(entry, stated_nodes=nodes, needs_no_capacity=entry.offer.api is not None)

    entries = [e.changed(as_stated) for e in entries_of(workload, prices, results, sizing.entry)]
    for entry in entries:
        if entry.uncounted_tokens and (
            entry.candidate.name in capacities_rps or not capacities_rps
        ):
            raise InputError(
                f"{entry.id} is priced by tokens, and only a trial counts them. "
                f"Add demand.{entry.uncounted_tokens[0]} to the workload."
            )
    return Ranking(workload, sizing, entries, today, admits=lambda entry: entry.is_sized)
