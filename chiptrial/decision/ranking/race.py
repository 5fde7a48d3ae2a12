"""What a race asks of the ranking: who goes first, and what the others need in order to win."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from chiptrial.decision.cost.table import OF_PARTNER
from chiptrial.decision.ranking.scoring import NOBODY, TIE_MARGIN, Ranking, in_batches
from chiptrial.spec.profiles import Profile
from chiptrial.spec.record.results import CandidateResult, Outpriced

_SPAN = 1e6  # capacities are searched from the peak demand over this to the peak times it
_POINTS, _ROUNDS = 256, 4


def needed_rps(ranking: Ranking, candidate: str) -> float:
    """The least capacity at which one of its options would win or tie in the base case.

    Infinite if none is enough. Zero if nothing has passed, or its cost cannot be told beforehand.
    """
    options = [
        option
        for option, entry in enumerate(ranking.entries)
        if entry.candidate.name == candidate
        and all(gate.verdict != "fail" for gate in ranking.fixed_gates[option])
    ]
    # A hosted API costs what its tokens do, and only a trial counts those.
    is_unknown = any(ranking.entries[o].offer.api or not ranking.judgeable[o] for o in options)
    # What a fleet of two candidates needs of one depends on what the other turns out to serve.
    pairs = ({side.candidate.name for side in entry.sides} for entry in ranking.entries)
    is_unknown |= any(candidate in names and len(names) > 1 for names in pairs)
    if ranking.winner == NOBODY or is_unknown:
        return 0
    if not options:
        return math.inf
    table = ranking.table.only(np.array(options))
    to_tie = ranking.merits[ranking.winner] + math.log(1 - TIE_MARGIN)
    low_rps, high_rps = _peak_rps(ranking) / _SPAN, _peak_rps(ranking) * _SPAN
    for _ in range(_ROUNDS):
        grid = np.geomspace(low_rps, high_rps, _POINTS)
        capacities = grid[:, None].repeat(len(options), axis=1)
        scenarios = dict.fromkeys(("capacity_rps", f"{OF_PARTNER}capacity_rps"), capacities)
        is_enough = (in_batches(ranking.judge, table, scenarios) >= to_tie).any(axis=1)
        if is_enough[0] or not is_enough.any():
            return 0 if is_enough[0] else math.inf
        first = int(is_enough.argmax())
        low_rps, high_rps = grid[first - 1], grid[first]
    return float(high_rps)


def outpriced(ranking: Ranking, result: CandidateResult, profile: Profile) -> Outpriced | None:
    """Why it cannot win, if its evidence shows that on every fresh start."""
    needed, test = needed_rps(ranking, result.name), result.break_even_test
    is_whole = test is not None and len(test.upper_rps) == profile.starts
    if test and is_whole and test.is_below(needed):
        upper_rps = max(filter(None, test.upper_rps))
        return Outpriced(needed_rps=None if needed == math.inf else needed, upper_rps=upper_rps)
    return Outpriced(needed_rps=None, upper_rps=None) if needed == math.inf else None


def stopped_results(ranking: Ranking) -> list[CandidateResult]:
    """Of those that a race stopped, the ones that have failed no gate."""
    results = (entry.result for entry in ranking.by_candidate.values())
    return [each for each in results if each.stopped_in_race and each.verdict != "fail"]


def within_reach(ranking: Ranking, profile: Profile) -> list[str]:
    """Those that a race stopped, and that these prices no longer rule out."""
    return [each.name for each in stopped_results(ranking) if not outpriced(ranking, each, profile)]


def supposing(ranking: Ranking, capacities_rps: Mapping[str, float | None]) -> Ranking:
    """As if these candidates had passed with such a capacity. None stands for ample."""

    def result_of(result: CandidateResult) -> CandidateResult:
        if result.name not in capacities_rps:
            return result
        rate_rps = capacities_rps[result.name] or _peak_rps(ranking) * _SPAN
        return result.model_copy(update={"capacity_rps": rate_rps})

    return replace(
        ranking,
        entries=[
            entry.changed(lambda side: replace(side, result=result_of(side.result)))
            for entry in ranking.entries
        ],
        admits=lambda entry: entry.result.name in capacities_rps or ranking.admits(entry),
    )


def promise(ranking: Ranking, predicted_rps: Mapping[str, float | None]) -> dict[str, float]:
    """Each candidate's best merit at its predicted capacity: higher is likelier to win.

    One without a prediction is given the best of the others', so that its prices place it.
    """
    best_rps = max(filter(None, predicted_rps.values()), default=_peak_rps(ranking))
    supposed = supposing(ranking, {name: rps or best_rps for name, rps in predicted_rps.items()})
    merits = zip(
        supposed.entries, supposed.judge(supposed.table)[0], supposed.fixed_gates, strict=True
    )
    found = dict.fromkeys(predicted_rps, -math.inf)
    for entry, merit, gates in merits:
        if entry.result.name in found and all(gate.verdict != "fail" for gate in gates):
            found[entry.result.name] = max(found[entry.result.name], float(merit))
    return found


def _peak_rps(ranking: Ranking) -> float:
    return float(ranking.bills["base"].usage.peak_rps.max())
