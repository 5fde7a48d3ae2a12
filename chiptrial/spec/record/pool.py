"""What `chiptrial cost --pool` finds. Money is for the whole horizon, as in a record."""

from typing import Literal

from chiptrial.spec.base import Spec


class PoolShare(Spec):
    """One workload's part of the base case."""

    workload: str
    candidate: str
    capacity_basis: Literal["measured", "stated"]
    share: float  # of the node-hours that the workloads' replicas need
    total: float
    separate_total: float  # of its own winner, on a fleet of its own


class PooledOption(Spec):
    offer: str
    low: float
    base: float
    high: float
    nodes: list[int]  # at peak in each year, owned and rented
    separate_total: float  # with a fleet for each workload, on this offer
    separate_nodes: list[int]
    shares: list[PoolShare]
    failures: list[str]  # the gates that the shared fleet breaks


class Pool(Spec):
    currency: str
    options: list[PooledOption]  # cheapest first
    best_offer: str | None  # the cheapest that breaks no gate
    separate_total: float  # of each workload's own winner
    saving: float | None  # of the best offer against that; it may be negative
    warnings: list[str]
