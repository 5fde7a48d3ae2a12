"""How often each option wins when the uncertain inputs are drawn at random."""

import zlib
from dataclasses import dataclass

import numpy as np

from chiptrial.decision.cost.bill import Bill
from chiptrial.decision.cost.table import CostTable, Indices
from chiptrial.decision.ranking.scoring import TIE_MARGIN, Ranking, in_batches, merit
from chiptrial.decision.sensitivity.flips import Owner, keys_moved, options_moved
from chiptrial.spec.evidence.tables import Floats
from chiptrial.spec.workload.cost_inputs import StatedInput

DRAWS = 1000
TIE_SHARE = 0.4  # of the draws, in which a rival beats the winner


@dataclass(frozen=True)
class Odds:
    win_probability: dict[int, float]
    tied: list[int]


def odds(ranking: Ranking, inputs: dict[str, StatedInput]) -> Odds:
    passing = ranking.passing
    if not passing.size:
        return Odds({}, [])
    table = ranking.table.only(passing)

    def merit_as_it_turns_out(drawn: CostTable) -> Floats:
        return merit(Bill(ranking.sizing.usage(drawn, drawn["case"])))

    merits = in_batches(merit_as_it_turns_out, table, _draws(ranking, table, inputs))
    leads = merits == merits.max(axis=1, keepdims=True)
    wins = (leads / leads.sum(axis=1, keepdims=True)).mean(axis=0)  # exact ties share a draw
    often_better = (merits > merits[:, :1]).mean(axis=0) >= TIE_SHARE
    close = np.exp(ranking.merits[passing] - ranking.merits[ranking.winner]) >= 1 - TIE_MARGIN
    close &= [not ranking.repeats_winner(option) for option in passing]
    return Odds(
        dict(zip(passing.tolist(), wins.tolist(), strict=True)),
        passing[often_better | close][1:].tolist(),
    )


def _draws(ranking: Ranking, table: CostTable, inputs: dict[str, StatedInput]) -> dict[str, Floats]:
    workload = ranking.workload
    cases = workload.costs.demand_cases
    draws = {"case": _triangular(workload.seed, "case", cases.low, 1, cases.high)}
    column_of = np.zeros(len(ranking.entries), dtype=np.intp)
    column_of[ranking.passing] = np.arange(len(table))

    def vary(key: str, owner: Owner, drawn: Floats, options: Indices) -> None:
        for each, moves in keys_moved(ranking, key, [owner] * len(options), options).items():
            if each not in draws:
                draws[each] = table[each].repeat(DRAWS, axis=0)
            draws[each][:, column_of[options[moves]]] = drawn

    def triangular(key: str, owner: Owner, low: float, mode: float, high: float) -> Floats:
        return _triangular(workload.seed, f"{owner[1]}.{key}", low, mode, high)

    moved = options_moved(ranking, ranking.passing)
    for owner, options in moved.items():
        name = owner[1]
        if owner[0] == "candidate" and (interval := ranking.by_candidate[name].capacity_interval):
            drawn = triangular("capacity_rps", owner, *interval)
            vary("capacity_rps", owner, drawn, options)
            # A floor bounds nothing: one draw in n is over n times as high, whatever n is.
            if floors := [o for o in options if name in ranking.entries[o].floors]:
                higher = drawn / (1 - _uniform(workload.seed, name))
                vary("capacity_rps", owner, higher, np.array(floors))
    for name, (low, high) in workload.ranges.items():
        stated = inputs[name]
        if (owner := (stated.scope, stated.owner)) in moved:
            drawn = triangular(stated.key, owner, low, stated.value, high)
            vary(stated.key, owner, drawn, moved[owner])
    return draws


def _uniform(seed: int, name: str) -> Floats:
    """Seeded by name, so that adding an option leaves the others' draws as they were.

    NumPy keeps a bit generator's stream stable between versions, but not its distributions.
    """
    bits = np.random.PCG64([seed, zlib.crc32(name.encode())]).random_raw((DRAWS, 1))
    return bits / 2.0**64


def _triangular(seed: int, name: str, low: float, mode: float, high: float) -> Floats:
    uniform = _uniform(seed, name)
    below, above, width = max(mode - low, 0), max(high - mode, 0), max(high - low, 0)
    rising = low + np.sqrt(uniform * width * below)
    falling = high - np.sqrt((1 - uniform) * width * above)
    return np.where(uniform * width < below, rising, falling)
