"""A batch workload's demand, its own gate, and what its offline runs show."""

from typing import Self

from pydantic import model_validator

from chiptrial.spec.base import Count, Positive, Spec
from chiptrial.spec.kinds.base import HOURS_PER_YEAR, Jobs, KindSchema


class BatchDemand(Jobs):
    #: The items of one job in the first year. Growth and the demand cases scale it.
    items_per_job: Positive
    #: The time allowed from asking for a job's nodes to its last item.
    deadline_hours: Positive
    #: How many jobs there are. They may not overlap.
    jobs_per_year: Positive = 365

    @model_validator(mode="after")
    def _fits_the_year(self) -> Self:
        if self.jobs_per_year * self.deadline_hours > HOURS_PER_YEAR * (1 + 1e-9):
            raise ValueError(
                f"has {self.jobs_per_year:g} jobs a year of {self.deadline_hours:g} hours each, "
                "which would overlap. Lower jobs_per_year or deadline_hours."
            )
        if self.node_start_minutes >= self.deadline_hours * 60:
            raise ValueError(
                "has a node_start_minutes that leaves no time before the deadline. "
                "Lower it, or raise deadline_hours."
            )
        return self


class BatchGates(Spec):
    #: The most nodes that one job may use to meet its deadline.
    max_nodes: Count | None = None


class BatchResult(Spec):
    """Every fresh start's offline run together. The rate is in the candidate's `capacity`."""

    batch_size: int
    in_flight: int  # items held before each replica
    items: int
    failed: int
    seconds: float
    valid: bool


class BatchSchema(KindSchema):
    demand, volume = BatchDemand, "items_per_job"
    gates = ("quality", "batch")
    takes_hosted_api = True
