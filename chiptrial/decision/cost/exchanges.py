"""Makes a plan of commitments the cheapest there is, for many options and scenarios at once.

Layers are planned one by one, which misses that two terms may overlap to end with the horizon.
A plan is a flow through time, along terms and flexible hours, and is the cheapest exactly when no
cycle of exchanges has a negative cost. SciPy would solve one cell at a time, and a decision has a
million. The tests check these results against it.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from chiptrial.decision.cost.table import Indices
from chiptrial.spec.evidence.tables import Flags, Floats

_ROUNDING = 1e-9  # of a term's cost
_NONE = -1


@dataclass(frozen=True)
class Choices:
    """The last axis of each is the cells."""

    slots_of: list[int]  # of each term
    term_costs: Floats  # (terms, slots): of signing for one node, or infinite
    top: Floats  # (layers, 1): the last node of each
    nodes: Floats  # (layers, 1)
    flexible_costs: Floats  # (layers, slots): of one of its nodes, without a commitment
    first_slot: int  # what is signed before it stands

    def only(self, cells: Indices) -> Self:
        arrays = (self.term_costs, self.top, self.nodes, self.flexible_costs)
        costs, top, nodes, flexible = (each[..., cells] for each in arrays)
        return replace(self, term_costs=costs, top=top, nodes=nodes, flexible_costs=flexible)

    def between(self, low: Floats, high: Floats) -> Floats:
        """What the nodes above `low` and up to `high` cost by the hour, in each slot."""
        nodes = np.minimum(self.top, high) - np.maximum(self.top - self.nodes, low)
        costs: Floats = (np.maximum(nodes, 0) * self.flexible_costs).sum(axis=0)
        return costs


@dataclass(frozen=True)
class _Arc:
    """From the start of one slot to that of another."""

    start: int
    end: int
    costs: Floats
    term: int = _NONE  # that is signed if the arc runs forwards, and else given up


def cheapest(choices: Choices, signed: Floats) -> Floats:
    """`signed` is a plan to start from: (terms, slots, cells)."""
    signed = signed.copy()
    cells = np.arange(signed.shape[-1])
    step = np.ones(len(cells))  # nodes that are exchanged at once
    while cells.size:
        plan = signed[..., cells]
        change = _saving_cycle(_arcs(choices, plan, step), plan.shape)
        signed[..., cells] = plan + change * step
        saved = change.any(axis=(0, 1))
        step = np.where(saved, step * 2, step // 2)
        left = np.flatnonzero(step)
        choices, cells, step = choices.only(left), cells[left], step[left]
    return signed


def _arcs(choices: Choices, plan: Floats, step: Floats) -> list[_Arc]:
    """Forwards in order, and then backwards in order, so that few passes find every path."""
    slots, costs = plan.shape[1], choices.term_costs
    noise = np.where(np.isinf(costs), 0, costs).max(axis=(0, 1)) * _ROUNDING * step
    held = np.zeros_like(plan[0])
    forwards, backwards = [], []
    for slot in range(slots):
        for term, length in enumerate(choices.slots_of):
            end, cost = min(slot + length, slots), costs[term, slot] * step
            held[slot:end] += plan[term, slot]
            if slot >= choices.first_slot and not np.isinf(cost).all():
                forwards.append(_Arc(slot, end, cost + noise, term))
                if (can_go := plan[term, slot] >= step).any():
                    backwards.append(_Arc(end, slot, np.where(can_go, noise - cost, np.inf), term))
    fewer = np.where(held < step, np.inf, choices.between(held - step, held))
    more = choices.between(held, held + step)
    forwards += [_Arc(slot, slot + 1, noise + fewer[slot]) for slot in range(slots)]
    backwards += [_Arc(slot + 1, slot, noise - more[slot]) for slot in range(slots)]
    return [*sorted(forwards, key=lambda a: a.start), *sorted(backwards, key=lambda a: -a.start)]


def _saving_cycle(arcs: list[_Arc], shape: tuple[int, ...]) -> Floats:
    """The terms that one such cycle signs, as 1, and gives up, as -1. By Bellman and Ford."""
    points, change = shape[1] + 1, np.zeros(shape)
    least, came_by = np.zeros((points, shape[2])), np.full((points, shape[2]), _NONE)
    for _ in range(points // 2 + 2):
        before = least.copy()
        for index, arc in enumerate(arcs):
            cost = least[arc.start] + arc.costs
            np.putmask(came_by[arc.end], cost < least[arc.end], index)
            np.minimum(least[arc.end], cost, out=least[arc.end])
        if not (falls := least < before).any():
            return change
    cells = np.flatnonzero(falls.any(axis=0))
    starts, terms = np.array([(arc.start, arc.term) for arc in arcs]).T
    at = falls[:, cells].argmax(axis=0)
    for _ in range(points):  # back from a point that still falls, until on the cycle
        at = starts[came_by[at, cells]]
    origin = at
    is_open: Flags = np.ones(len(cells), dtype=bool)
    for _ in range(points):
        by = came_by[at, cells]
        on = is_open & (terms[by] != _NONE)
        change[terms[by][on], np.minimum(starts[by], at)[on], cells[on]] += np.sign(
            at - starts[by]
        )[on]
        at = starts[by]
        is_open &= at != origin
    return change
