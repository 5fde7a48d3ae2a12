"""What another capacity would change: within its interval, above a floor, or before any trial."""

from collections.abc import Iterator

import numpy as np

from chiptrial.decision.cost.table import Indices
from chiptrial.decision.explain.wording import speed
from chiptrial.decision.ranking.scoring import NOBODY, Ranking
from chiptrial.decision.sensitivity.flips import FOLD, Crossing, Sweep, flip_at, options_moved
from chiptrial.spec.record.schema import BreakEven, Flip

_NEVER = "No capacity would make it win, so a trial is not worth its cost."


def flips_within_intervals(ranking: Ranking) -> list[Flip]:
    """Fleets are sized by a capacity's lower bound, but by its estimate in a smoke run."""
    by_candidate = _by_candidate(ranking, ranking.contenders)
    entries = {name: ranking.by_candidate[name] for name in by_candidate}
    floors = _floors(ranking)  # `flips_above_floors` has their upper side
    intervals = {
        name: (sized_by, interval[0], sized_by if name in floors else interval[2])
        for name, entry in entries.items()
        if (interval := entry.capacity_interval) and (sized_by := entry.capacity_rps)
    }
    if not intervals or ranking.winner == NOBODY:
        return []
    names = list(intervals)
    sized, lower, upper = np.array(list(intervals.values())).T
    lower = np.maximum(lower, sized / FOLD)  # a bound of zero sizes no fleet
    sweep = Sweep.of_capacities(ranking, {name: by_candidate[name] for name in names})
    return [
        _flip(ranking, names[index], sized[index], crossing)
        for end in (upper, lower)
        if (end != sized).any()
        for index, crossing in sweep.crossings(np.linspace(sized, end, 128)).items()
    ]


def flips_above_floors(ranking: Ranking) -> list[Flip]:
    """The least capacity at which one of a floor's options would take the winner's place.

    That includes an option which breaks a limit, such as the budget, only by its fleet's size.
    """
    if not (floors := _floors(ranking)):
        return []
    sized = np.array([ranking.by_candidate[name].capacity_rps or 1.0 for name in floors])
    grid = np.geomspace(sized, np.maximum(_ample_rps(ranking), sized * FOLD), 256)
    crossings = Sweep.of_capacities(ranking, floors).crossings(grid)
    return [
        _flip(ranking, name, sized[index], crossing)
        for index, (name, options) in enumerate(floors.items())
        if (crossing := crossings.get(index)) and crossing.new_winner in options
    ]


def _flip(ranking: Ranking, candidate: str, sized_rps: float, crossing: Crossing) -> Flip:
    return flip_at(ranking, f"candidates.{candidate}.capacity_rps", sized_rps, crossing)


def _floors(ranking: Ranking) -> dict[str, Indices]:
    floors = {
        name: [option for option in options if name in ranking.entries[option].floors]
        for name, options in _by_candidate(ranking, ranking.contenders).items()
    }
    return {name: np.array(options) for name, options in floors.items() if options}


def _ample_rps(ranking: Ranking) -> float:
    """A capacity at which one replica idles all day."""
    peak_rps = float(ranking.bills["base"].usage.peak_rps.max())
    return max(peak_rps * 1e3, ranking.sizing.search_up_to_rps)


def break_even(ranking: Ranking) -> list[BreakEven]:
    """For each candidate still to be measured, supposing that it passes its own gates."""
    waiting = [
        option
        for option, entry in enumerate(ranking.entries)
        if entry.verdict == "not_measured"
        and not (ranking.admits(entry) or entry.result.outpriced)
        and not (entry.capacity_rps and entry.partner and not entry.partner.is_sized)
        and not entry.uncounted_tokens  # there is no price to compare
    ]
    hopeful = _by_candidate(ranking, np.array([o for o in waiting if _could_pass(ranking, o)]))
    names = dict.fromkeys(ranking.entries[option].candidate.name for option in waiting)
    hopeful = {name: options for name, options in hopeful.items() if name in names}
    found = {each.candidate: each for each in _least_to_win(ranking, hopeful)}
    barred = "None of its offers passes the gates on an option, whatever its capacity."
    return [
        found.get(name) or BreakEven(candidate=name, offer=None, capacity_rps=None, detail=barred)
        for name in names
    ]


def winner_if_faster(ranking: Ranking, candidate: str, times: float) -> int:
    """The first other winner on the way to that many times its capacity, else the same one.

    One that does not pass is supposed to, at the most that its measurements allow.
    """
    own = [option for option, entry in enumerate(ranking.entries) if entry.result.name == candidate]
    entry = ranking.entries[own[0]]
    if ranking.admits(entry):
        options, from_rps = np.intersect1d(own, ranking.contenders), entry.capacity_rps
    else:
        options = np.array([option for option in own if _could_pass(ranking, option)])
        test = entry.result.break_even_test
        from_rps = max(filter(None, test.upper_rps), default=None) if test else None
        from_rps = entry.capacity_interval[2] if entry.capacity_interval else from_rps
    if not options.size:
        return ranking.winner
    grid = (from_rps or _ample_rps(ranking)) * np.linspace(1, times, 32)[:, None]
    winners = Sweep.of_capacities(ranking, {candidate: options}).winners(grid)[:, 0]
    return int(next((each for each in winners if each != ranking.winner), ranking.winner))


def _by_candidate(ranking: Ranking, options: Indices) -> dict[str, Indices]:
    moved = options_moved(ranking, options)
    return {owner: found for (scope, owner), found in moved.items() if scope == "candidate"}


def _could_pass(ranking: Ranking, option: int) -> bool:
    fixed = all(gate.verdict in ("pass", "not_measured") for gate in ranking.fixed_gates[option])
    entry = ranking.entries[option]
    can_burst = all(side.candidate is entry.candidate or side.is_sized for side in entry.sides)
    return fixed and can_burst and bool(ranking.judgeable[option])


def _least_to_win(ranking: Ranking, hopeful: dict[str, Indices]) -> Iterator[BreakEven]:
    if not hopeful:
        return
    least = ranking.bills["base"].usage.peak_rps.max() / 1e6  # a million replicas at peak
    grid = np.geomspace(least, _ample_rps(ranking), 64)[:, None].repeat(len(hopeful), axis=1)
    sweep = Sweep.of_capacities(ranking, hopeful)
    at_least = sweep.winners(grid[:1])[0]
    crossings = sweep.crossings(grid)
    for index, name in enumerate(hopeful):
        found = BreakEven(candidate=name, offer=None, capacity_rps=None, detail=_NEVER)
        if at_least[index] != ranking.winner:
            found = _wins(ranking, int(at_least[index]), 0)
        elif index in crossings:
            found = _wins(ranking, crossings[index].new_winner, crossings[index].at)
        yield found


def _wins(ranking: Ranking, option: int, capacity_rps: float) -> BreakEven:
    winner = ranking.entries[option].id
    when = f"from {speed(ranking.sizing, capacity_rps)}" if capacity_rps else "at any capacity"
    return BreakEven(
        candidate=winner.candidate,
        offer=winner.offer,
        capacity_rps=capacity_rps,
        detail=f"If it passes its gates, it wins on {winner.offer} {when}.",
    )
