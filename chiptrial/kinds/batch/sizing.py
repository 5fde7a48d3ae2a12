"""A batch fleet is as large as its deadline needs, and is held while a job runs."""

from functools import cached_property
from typing import Any

import numpy as np

from chiptrial.decision.cost.entries import Entry
from chiptrial.decision.cost.usage import ZERO, FleetLimit, JobUsage
from chiptrial.decision.ranking.sizing import JobSizing
from chiptrial.spec.evidence.tables import Floats
from chiptrial.spec.kinds.base import HOURS_PER_YEAR
from chiptrial.spec.kinds.batch import BatchDemand
from chiptrial.spec.workload.gates import Gates
from chiptrial.spec.workload.schema import Workload
from chiptrial.stats.fleet import nodes_for

_LEAST_WINDOW = 1e-3  # of a deadline: keeps the fleet finite where the start alone misses it
_BATCH_WINDOW_H = 24  # within which hosted APIs promise a discounted batch


class BatchEntry(Entry):
    @property
    def success_share(self) -> float:
        run = self.result.batch
        return 1 - run.failed / run.items if run and run.failed < run.items else 1.0


class BatchUsage(JobUsage):
    """A job is split evenly over as many nodes as meet its deadline."""

    @cached_property
    def items(self) -> Floats:
        return self.scaled(self.table["items_per_job"])

    @cached_property
    def requests(self) -> Floats:
        return self.items * self._jobs_per_node

    @property
    def api_requests(self) -> Floats:
        table = self.table
        stated_hours = table["batch_window_hours"]
        can_wait = table["deadline_hours"] >= np.where(stated_hours, stated_hours, _BATCH_WINDOW_H)
        return self.requests * (1 - table["batch_discount"] * can_wait)

    @property
    def peak_rps(self) -> Floats:
        return self.items / (self.table["deadline_hours"] * 3600)

    @cached_property
    def work_hours(self) -> Floats:
        """Of one job on one node."""
        return self.items / (self.table.node_capacity_rps * 3600)

    @cached_property
    def working_nodes_needed(self) -> Floats:
        work_hours = self.work_hours * self.slowdown
        return nodes_for(work_hours, self._window_hours, self.table["max_utilization"], ZERO)

    @property
    def nodes_needed(self) -> Floats:
        return self.working_nodes_needed + self._spares

    def hours_of_job(self, slowdown: Floats) -> Floats:
        return self.start_hours + self.work_hours * slowdown / self._working_nodes

    def share_beyond(self, nodes: Floats) -> Floats:
        hours = (nodes - self._spares) * self._window_hours * self.table["max_utilization"]
        return np.where(nodes < self.nodes_needed, np.clip(1 - hours / self.work_hours, 0, 1), 0)

    def limits(self, stated: Gates) -> list[FleetLimit]:
        return [_deadline(self, (stated.batch and stated.batch.max_nodes) or np.inf)]

    def unit_costs(self, option: int, total: float, per_million: float) -> dict[str, Any]:
        return super().unit_costs(option, total, per_million) | {
            "per_million_items": per_million,
            "per_job": total / self.discounted(self._jobs_per_node, option),
            "job_hours": self.hours_by_year(option),
        }

    @cached_property
    def _jobs_per_node(self) -> Floats:
        return self.table["jobs_per_year"] * np.ones_like(self.table.year)

    @property
    def _window_hours(self) -> Floats:
        deadline_hours = self.table["deadline_hours"]
        return np.maximum(deadline_hours - self.start_hours, deadline_hours * _LEAST_WINDOW)

    @property
    def _saved_every_hours(self) -> Floats:
        """At the longest, a node's whole part of the job."""
        stated = self.table["checkpoint_minutes"] / 60
        longest = self._window_hours * self.table["max_utilization"]
        return np.minimum(np.where(stated, stated, np.inf), longest)


def _deadline(high: BatchUsage, max_nodes: float) -> FleetLimit:
    """The largest job, on no more nodes than it may have, each at `max_utilization`."""
    table, needed = high.table, high.working_nodes_needed
    nodes = np.minimum(needed, max_nodes) * table["max_utilization"]
    hours = high.start_hours + high.work_hours * high.slowdown / nodes

    def advice(_: Entry, option: int, holds: bool) -> str:
        if holds:
            return ""
        if high.start_hours[0, option] >= table["deadline_hours"][0, option]:
            return "its start alone takes that long"
        return f"it needs {needed[:, 0, option].max():,.0f} nodes, and may have {max_nodes:,.0f}"

    excess = "its largest job takes {observed:,.3g} hours with headroom, over {threshold:,g}"
    deadline = high.on_nodes(table["deadline_hours"])
    return FleetLimit("deadline_hours", hours.max(axis=0), deadline, excess, remark=advice)


class BatchSizing(JobSizing):
    usage, entry = BatchUsage, BatchEntry
    stepped_inputs = ("items_per_job", "deadline_hours")
    smooth_inputs = ("jobs_per_year",)
    speed_unit = "items/s"

    def input_bounds(self, key: str, workload: Workload) -> tuple[float, float]:
        """Jobs may not overlap."""
        demand = workload.demand
        assert isinstance(demand, BatchDemand)
        if key == "deadline_hours":
            return demand.node_start_minutes / 60, HOURS_PER_YEAR / demand.jobs_per_year
        if key == "jobs_per_year":
            return 0, HOURS_PER_YEAR / demand.deadline_hours
        return super().input_bounds(key, workload)
