"""Flip points: for each input, the nearest value on either side at which the winner changes."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from chiptrial.decision.cost.entries import Entry
from chiptrial.decision.cost.items import LABOUR_ITEMS, OFFER_ITEMS
from chiptrial.decision.cost.table import OF_PARTNER, CostTable, Indices
from chiptrial.decision.ranking.scoring import NOBODY, Ranking, in_batches
from chiptrial.spec.evidence.tables import Flags, Floats
from chiptrial.spec.record.schema import Flip, Steady
from chiptrial.spec.workload.cost_inputs import RENT_CHANGE, StatedInput
from chiptrial.spec.workload.costs import Effort, Weights

Owner = tuple[str, str]  # the scope of an input, and its candidate, offer or currency

_SPLITS = np.linspace(0, 1, 9)[:, None]
_ROUNDS = 11  # each narrows a crossing eightfold
EITHER_SIDE = 1e-7  # how far from a crossing, relative to it, the winner is decided again
_WELL_PAST = 1000  # such steps, where options that merely cross are no longer level
_LEVEL = 2e-9  # of merit: no more than what breaks ties
FOLD = 100  # most inputs are searched from a hundredth of their value to a hundred times it
MAX_YEARS = 10
_FIXED_RANGES = {
    "growth_per_year": (-0.9, 3.0),
    "discount_rate": (0.0, 0.5),
    "support_per_year": (0.0, 1.0),
    "financing_rate": (0.0, 1.0),
    "resale_share": (0.0, 0.99),
    "replaced_per_year": (0.0, 1.0),
    "spot_interruptions_per_day": (0.0, 100.0),
    RENT_CHANGE: (-0.9, 1.0),
    "discount": (0.0, 0.99),
    "tax.rate": (0.0, 0.99),
    "own.pue": (1.0, 3.0),
}
_RENTS = ("hourly", "spot_hourly", "reserved_hourly", "reserved_1y_hourly", "reserved_3y_hourly")
# Whole nodes and whole portings make cost a staircase in these, with many crossings.
_STEPPED = ("growth_per_year", "model_lifetime_months")
_KEYS = {
    *_STEPPED,
    *("electricity_per_kwh", "engineer_day", "exchange_rate", "off_peak_hourly"),
    *_FIXED_RANGES,
    *_RENTS,
    *("purchase", "bridge_hourly", "lease.monthly", "lease.buyout", "own.electricity_per_kwh"),
    *("credits.amount", "commitments.hourly", "commitments.upfront"),
    *(item.key for item in (*OFFER_ITEMS, *LABOUR_ITEMS) if item.key != "cold_spares"),
    *(f"weights.{name}" for name in Weights.model_fields),
}
_GRID = np.concatenate([[0], np.geomspace(1e-3, 1, 40)])[:, None]


@dataclass(frozen=True)
class Crossing:
    at: float
    new_winner: int
    is_tie: bool = False


@dataclass(frozen=True)
class Sweep:
    """Inputs with one key, such as every offer's hourly price. Each is varied alone."""

    ranking: Ranking
    key: str  # in the table
    owners: list[Owner]
    options: list[Indices]  # those that each input moves

    @classmethod
    def of_capacities(cls, ranking: Ranking, by_candidate: dict[str, Indices]) -> Self:
        owners = [("candidate", name) for name in by_candidate]
        return cls(ranking, "capacity_rps", owners, list(by_candidate.values()))

    def only(self, indices: Indices) -> Self:
        owners, options = [self.owners[i] for i in indices], [self.options[i] for i in indices]
        return replace(self, owners=owners, options=options)

    def merits(self, values: Floats) -> Floats:
        """From values of the shape (scenarios, inputs), the merit of each option that they move."""
        scenarios = {
            key: np.where(moves, values[:, self._input_of], self._table[key])
            for key, moves in self._keys.items()
        }
        return in_batches(self.ranking.judge, self._table, scenarios)

    def winners(self, values: Floats) -> Indices:
        """The whole decision again for each value: the options that it does not move stand."""
        merits = self.merits(values)
        best = np.maximum.reduceat(merits, self._starts, axis=1)
        leaders = np.where(
            merits == best[:, self._input_of], self._moved, len(self.ranking.entries)
        )
        leader = np.minimum.reduceat(leaders, self._starts, axis=1)
        rival = self._best_unmoved
        rival_merit = np.where(rival == NOBODY, -np.inf, self.ranking.merits[rival])
        leads = (best > rival_merit) | ((best == rival_merit) & (leader < rival))
        return np.where(leads & np.isfinite(best), leader, rival)

    def crossings(self, grid: Floats) -> dict[int, Crossing]:
        """Each input's first change of winner along `grid`, whose first row changes nothing."""
        changed = self.winners(grid) != self.ranking.winner
        found = np.flatnonzero(changed.any(axis=0))
        if not found.size:
            return {}
        sweep = self.only(found)
        near, far = _bracket(grid[:, found], changed[:, found])
        direction = np.sign(far - near)
        close = sweep._in_play(near, far)
        for _ in range(_ROUNDS):
            finer = near + (far - near) * _SPLITS
            finer[-1] = far
            near, far = _bracket(finer, close.winners(finer) != self.ranking.winner)
        checked = sweep._checked(far, direction, grid[0, found])
        return {int(found[index]): crossing for index, crossing in checked.items()}

    def _in_play(self, near: Floats, far: Floats) -> Self:
        """Of a workload's input, without the options that stay behind the winner in that span."""
        is_winner = self._moved == self.ranking.winner
        if not (self._moves_all and is_winner.any()):
            return self
        merits = self.merits(np.stack([near, far]))
        return replace(
            self, options=[self._moved[merits.max(axis=0) >= merits[:, is_winner].min()]]
        )

    @property
    def _moves_all(self) -> bool:
        return self.owners[0][0] == "workload"

    def _checked(self, at: Floats, direction: Floats, start: Floats) -> dict[int, Crossing]:
        step = direction * EITHER_SIDE * np.where(at, np.abs(at), 1)
        short_of = np.where((at - step - start) * direction > 0, at - step, start)
        before, after = self.winners(np.stack([short_of, at + step]))
        holds = (before == self.ranking.winner) & (after != self.ranking.winner)
        (beyond,) = self.merits((at + step * _WELL_PAST)[None])
        crossings = {}
        for index in map(int, np.flatnonzero(holds)):
            merits, rival = self.ranking.merits.copy(), int(after[index])
            merits[self.options[index]] = beyond[self._input_of == index]
            is_tie = _are_level(merits, self.ranking.winner, rival)
            crossings[index] = Crossing(float(at[index]), rival, is_tie)
        return crossings

    @cached_property
    def _moved(self) -> Indices:
        return np.concatenate(self.options)

    @cached_property
    def _keys(self) -> dict[str, Flags]:
        owners = [self.owners[index] for index in self._input_of]
        return keys_moved(self.ranking, self.key, owners, self._moved)

    @cached_property
    def _table(self) -> CostTable:
        return self.ranking.table.only(self._moved)

    @cached_property
    def _input_of(self) -> Indices:
        return np.repeat(np.arange(len(self.options)), [len(each) for each in self.options])

    @cached_property
    def _starts(self) -> Indices:
        return np.searchsorted(self._input_of, np.arange(len(self.options)))

    @cached_property
    def _best_unmoved(self) -> Indices:
        """The winner, except for the one input that moves it."""
        ranking = self.ranking
        if self._moves_all:
            return np.full(1, NOBODY)
        rival = np.full(len(self.options), ranking.winner)
        for index in self._input_of[self._moved == ranking.winner]:
            others = ranking.passing[~np.isin(ranking.passing, self.options[index])]
            rival[index] = others[0] if others.size else NOBODY
        return rival


def _are_level(merits: Floats, winner: int, rival: int) -> bool:
    if NOBODY in (winner, rival) or not np.isfinite(merits[winner]):
        return False
    return bool(abs(merits[winner] - merits[rival]) < _LEVEL)


def _bracket(grid: Floats, changed: Flags) -> tuple[Floats, Floats]:
    first = np.maximum(changed.argmax(axis=0), 1)
    indices = np.arange(grid.shape[1])
    return grid[first - 1, indices], grid[first, indices]


def flips_of(ranking: Ranking, inputs: dict[str, StatedInput]) -> tuple[list[Flip], list[Steady]]:
    if ranking.winner == NOBODY:
        return [], []
    flips, steady = [], []
    for searched, crossings in [*_sweeps(ranking, inputs), _horizons(ranking)]:
        if not crossings:
            steady.append(searched)
        flips += [flip_at(ranking, searched.input, searched.current, each) for each in crossings]
    return nearest_first(flips), steady


def flip_at(ranking: Ranking, name: str, current: float, crossing: Crossing) -> Flip:
    return Flip(
        input=name,
        current=current,
        flips_at=crossing.at,
        new_winner=ranking.id_of(crossing.new_winner),
        is_tie=crossing.is_tie,
    )


def nearest_first(flips: list[Flip]) -> list[Flip]:
    return sorted(flips, key=lambda flip: (round(distance(flip), 5), flip.input, flip.flips_at))


def distance(flip: Flip) -> float:
    """From 0, at the current value, to 1. Half and double are equally far."""
    offset = 1 if flip.input.endswith(("growth_per_year", RENT_CHANGE)) else 0
    ends = (flip.current + offset, flip.flips_at + offset)
    return 1 - min(ends) / max(ends)


def owners_of(entry: Entry) -> list[Owner]:
    offer = entry.offer
    return [
        ("candidate", entry.candidate.name),
        ("offer", offer.id),
        ("currency", offer.currency or ""),
    ]


def options_moved(ranking: Ranking, options: Indices) -> dict[Owner, Indices]:
    """Those of `options` that the inputs of each scope and owner move."""
    moved = defaultdict(list)
    for option in options:
        owners = (owner for side in ranking.entries[option].sides for owner in owners_of(side))
        for owner in (("workload", ""), *dict.fromkeys(owners)):
            moved[owner].append(option)
    return {owner: np.array(found) for owner, found in moved.items()}


def keys_moved(
    ranking: Ranking, key: str, owners: list[Owner], options: Indices
) -> dict[str, Flags]:
    """Where in the table each option has its owner's input: as its own, its partner's, or both."""
    if owners[0][0] == "workload" or not ranking.table.has("bursts"):
        return {key: np.ones(len(options), dtype=bool)}
    own, partners = [], []
    for owner, option in zip(owners, options, strict=True):
        entry = ranking.entries[option]
        own.append(owner in owners_of(entry))
        is_counted_once = own[-1] and key in Effort.model_fields
        partners.append(
            bool(entry.partner and owner in owners_of(entry.partner)) and not is_counted_once
        )
    found = {key: np.array(own), OF_PARTNER + key: np.array(partners)}
    return {each: moves for each, moves in found.items() if moves.any()}


def _sweeps(
    ranking: Ranking, inputs: dict[str, StatedInput]
) -> Iterator[tuple[Steady, list[Crossing]]]:
    moved = options_moved(ranking, ranking.contenders)
    by_key = defaultdict(list)
    for each in inputs.values():
        if (each.scope, each.owner) in moved and (ends := _search_range(each, ranking)):
            searched = Steady(input=each.name, current=each.value, low=ends[0], high=ends[1])
            by_key[each.key].append((searched, (each.scope, each.owner)))
    for key, members in by_key.items():
        owners: list[Owner] = [owner for _, owner in members]
        sweep = Sweep(ranking, key, owners, [moved[owner] for owner in owners])
        current, low, high = np.array([(s.current, s.low, s.high) for s, _ in members]).T
        sides = [_crossings(sweep, current, end) for end in (low, high)]
        for index, (searched, _) in enumerate(members):
            yield searched, [side[index] for side in sides if index in side]


def _search_range(stated: StatedInput, ranking: Ranking) -> tuple[float, float] | None:
    value, sizing = stated.value, ranking.sizing
    unnumbered = re.sub(r"\.\d+", "", stated.key)
    if unnumbered not in (*_KEYS, *sizing.stepped_inputs, *sizing.smooth_inputs):
        return None
    if stated.key == RENT_CHANGE and not ranking.knows_contracts:
        return None
    if stated.key == "model_lifetime_months":
        return 1.0, max(value, 12.0 * ranking.table.years)
    if stated.key in _FIXED_RANGES:
        low, high = _FIXED_RANGES[stated.key]
        return min(low, value), max(high, value)
    if stated.path[0] == "weights":
        others = sum(weight for _, weight in ranking.workload.weights) - value
        return (0.0, FOLD * max(others, value)) if others > 0 else None
    if stated.key == "porting_days":
        return 0.0, FOLD * max(value, 10)
    least, most = ranking.sizing.input_bounds(stated.key, ranking.workload)
    return (max(value / FOLD, least), min(value * FOLD, max(most, value))) if value else None


def _crossings(sweep: Sweep, current: Floats, end: Floats) -> dict[int, Crossing]:
    if (current == end).all():
        return {}
    if sweep.key not in (*_STEPPED, *sweep.ranking.sizing.stepped_inputs):
        return sweep.crossings(current + (end - current) * _GRID)
    offset = 1 if sweep.key == "growth_per_year" else 0
    grid = np.geomspace(current + offset, end + offset, 96) - offset
    grid[0] = current
    return sweep.crossings(_refined(sweep, grid))


def _refined(sweep: Sweep, grid: Floats) -> Floats:
    """Add to one input's grid wherever a short spell of another winner could hide in it.

    Every cost moves the same way along the grid. So the winner holds between two points if its
    worse merit there beats the better merit of every rival.
    """
    winner = sweep.ranking.winner
    merits = sweep.merits(grid)
    for _ in range(40):
        is_winner = sweep.options[0] == winner
        lost = np.flatnonzero((merits[:, ~is_winner] > merits[:, is_winner]).any(axis=1))
        keep = lost[0] + 1 if lost.size else len(grid)
        grid, merits = grid[:keep], merits[:keep]
        at_worst = np.minimum(merits[:-1], merits[1:])[:, is_winner]
        threats = (np.maximum(merits[:-1], merits[1:]) > at_worst) & ~is_winner
        wide = np.abs(np.diff(grid[:, 0])) > 1e-5 * np.maximum(np.abs(grid[1:, 0]), 0.1)
        unsure = np.flatnonzero(threats.any(axis=1) & wide)[:64]
        if not unsure.size:
            break
        in_play = threats.any(axis=0) | is_winner
        sweep, merits = replace(sweep, options=[sweep.options[0][in_play]]), merits[:, in_play]
        middles = (grid[unsure] + grid[unsure + 1]) / 2
        grid = np.insert(grid, unsure + 1, middles, axis=0)
        merits = np.insert(merits, unsure + 1, sweep.merits(middles), axis=0)
    return grid


def _horizons(ranking: Ranking) -> tuple[Steady, list[Crossing]]:
    """The horizon is a whole number of years, so each is decided in turn."""
    years, most = ranking.table.years, max(ranking.table.years, MAX_YEARS)
    crossings = []
    for side in (range(years - 1, 0, -1), range(years + 1, most + 1)):
        for horizon in side:
            merits = _merits_over(ranking, horizon)
            winner = int(merits.argmax()) if np.isfinite(merits).any() else NOBODY
            if winner != ranking.winner:
                is_tie = _are_level(merits, ranking.winner, winner)
                crossings.append(Crossing(horizon, winner, is_tie))
                break
    return Steady(input="costs.years", current=years, low=1, high=most), crossings


def _merits_over(ranking: Ranking, years: int) -> Floats:
    table = replace(ranking.table.only(ranking.contenders), years=years)
    if ranking.workload.costs.model_lifetime_months is None:
        table = table.varied({"model_lifetime_months": np.full((1, len(table)), 12.0 * years)})
    merits = ranking.merits.copy()
    merits[ranking.contenders] = ranking.judge(table)[0]
    return merits
