"""An edge workload's demand, its own gates, and what its runs show."""

from typing import Annotated, Any, Final

from pydantic import Field

from chiptrial.spec.base import Positive, Share, Spec
from chiptrial.spec.kinds.base import KindSchema, Misfits, Work
from chiptrial.spec.prices.schema import Prices

SINGLE_STREAM_PERCENTILE: Final = "p90"
MULTI_STREAM_PERCENTILE: Final = "p99"


class EdgeDemand(Work):
    devices: Annotated[float, Field(ge=1)]  # the first year's fleet
    daily_requests_per_device: Positive  # sets how busy one is, and so its energy
    streams: Annotated[int, Field(ge=2, le=256)] = 8  # inputs in one multi-stream query
    replaced_per_year: Share = 0  # of the devices: broken, lost or stolen


class EdgeGates(Spec):
    single_stream_ms: Positive | None = None  # p90, one input at a time
    multi_stream_ms: Positive | None = None  # p99 of a query of demand.streams inputs
    min_sustained_share: Annotated[float, Field(gt=0, lt=1)] | None = None  # of the initial speed
    max_memory_mb: Positive | None = None  # the replica's peak
    max_power_w: Positive | None = None  # one device's: metered, or else as its offer states


class Bounded(Spec):
    """Null lies among failures, or beyond what the sample can show."""

    value: float | None
    lower: float | None
    upper: float | None
    samples: int


class EdgeResult(Spec):
    """Each figure is that of the worst fresh start."""

    single_stream_ms: Bounded
    multi_stream_ms: Bounded | None
    streams: int
    run_s: float  # of the single-stream run, whose first and last fifths are compared
    initial_rps: float
    sustained_rps: float
    sustained_share: Bounded
    timeline: list[tuple[float, float]]  # seconds into that run, and the speed up to then


class EdgeSchema(KindSchema):
    demand, volume = EdgeDemand, "devices"
    gates = ("quality", "edge")
    unused_inputs = ("sizing.spare_nodes", "costs.pue", "demand.streams")
    can_burst = False

    def misfits(self, workload: Any, prices: Prices) -> Misfits:
        if workload.search:
            yield ("search",), "is for online and batch workloads. Remove it."
