"""Training's unit of work is a whole run to the target, on nodes that it has to itself."""

from functools import cached_property
from typing import Any

import numpy as np

from chiptrial.decision.cost.entries import Entry
from chiptrial.decision.cost.usage import ONE, ZERO, JobUsage
from chiptrial.decision.ranking.sizing import JobSizing
from chiptrial.spec.evidence.tables import Floats
from chiptrial.spec.kinds.base import HOURS_PER_YEAR
from chiptrial.spec.record.results import CandidateResult
from chiptrial.stats.fleet import nodes_for

_SHORTEST_RUN_S = 1e-3  # a model may meet its target before its first step


class TrainingEntry(Entry):
    @property
    def capacity_rps(self) -> float | None:
        interval = self.capacity_interval
        return interval[1] if interval else super().capacity_rps

    @property
    def capacity_interval(self) -> tuple[float, float, float] | None:
        if not (self.result.training and (time_s := self.result.training.time_to_target_s)):
            return None
        slowest, quickest = time_s.upper or time_s.value, time_s.lower or time_s.value
        times_s = (max(slowest, time_s.value), time_s.value, min(quickest, time_s.value))
        lower, estimate, upper = (1 / max(each, _SHORTEST_RUN_S) for each in times_s)
        return lower, estimate, upper

    @property
    def replicas(self) -> int:
        if (run := self.result.training) is None:
            return min(super().replicas, 1)
        enough_cores = (self.offer.cores or 0) >= run.cores_per_node
        enough_devices = self.offer.devices >= run.devices_per_node
        return int(enough_devices if run.devices_per_node else enough_cores)

    @property
    def replica_name(self) -> str:
        return "its part of a run" if self.result.training else super().replica_name

    def numbers(self) -> dict[str, float]:
        if (run := self.result.training) is None:
            return super().numbers() | {"checkpoint_interval_s": 0.0}
        return {
            "nodes_per_run": run.nodes,
            "startup_s": run.startup_s,
            "restart_s": (run.recovery.restart_s if run.recovery else None) or run.startup_s,
            "checkpoint_interval_s": run.checkpoint_interval_s or 0.0,
        }


class TrainingUsage(JobUsage):
    """A run has its nodes to itself, and runs queue for as many such sets as the year needs."""

    @cached_property
    def requests(self) -> Floats:
        return self.scaled(self.table["runs_per_year"])

    @property
    def peak_rps(self) -> Floats:
        return self.requests / (HOURS_PER_YEAR * 3600)

    @cached_property
    def nodes_needed(self) -> Floats:
        table, year = self.table, HOURS_PER_YEAR * ONE
        sets = nodes_for(self.requests * self.job_hours, year, table["max_utilization"], ZERO)
        at_once = nodes_for(table["concurrent_runs"] * self.share, ONE, ONE, ZERO)
        return np.maximum(sets, at_once) * table["nodes_per_run"] + self._spares

    def share_beyond(self, nodes: Floats) -> Floats:
        """At worst, runs always come `concurrent_runs` at a time."""
        table = self.table
        sets = np.maximum(nodes - self._spares, 0) // table["nodes_per_run"]
        runs = sets * HOURS_PER_YEAR * table["max_utilization"] / self.job_hours
        taken = np.minimum(runs / self.requests, sets / table["concurrent_runs"])
        return np.where(nodes < self.nodes_needed, np.clip(1 - taken, 0, 1), 0)

    def hours_of_job(self, slowdown: Floats) -> Floats:
        return (self.start_hours + self._to_target_hours * slowdown) * np.ones_like(self.table.year)

    def unit_costs(self, option: int, total: float, per_million: float) -> dict[str, Any]:
        return {
            "per_million_requests": None,
            "per_run": total / self.discounted(self.requests, option),
            "job_hours": self.hours_by_year(option),
        }

    @property
    def _to_target_hours(self) -> Floats:
        return 1 / (self.table["capacity_rps"] * 3600)

    @property
    def _jobs_per_node(self) -> Floats:
        return self.requests * self.table["nodes_per_run"] / self._working_nodes

    @property
    def _saved_every_hours(self) -> Floats:
        stated, found = self.table["checkpoint_minutes"] / 60, self.table["checkpoint_interval_s"]
        every_h = np.where(stated, stated, np.where(found, found / 3600, np.inf))
        return np.minimum(every_h, self._to_target_hours)


class TrainingSizing(JobSizing):
    usage, entry = TrainingUsage, TrainingEntry
    stepped_inputs = ("runs_per_year",)
    search_up_to_rps = 1.0
    more_evidence = "A longer profile, or a higher training.seeds, gives more runs."
    speed_input, speed_field, speed_unit = "time_to_target_s", "training", "s to the target"

    def speed(self, capacity_rps: float) -> float:
        return 1 / capacity_rps

    def measured_speed(self, result: CandidateResult) -> float | None:
        time_s = result.training.time_to_target_s if result.training else None
        return time_s.value if time_s else None
