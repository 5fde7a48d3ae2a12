"""An edge workload's demand, its own gates, and what its runs show."""

from typing import Annotated, Any, Final

from pydantic import Field

from chiptrial.spec.base import Positive, Share, Spec
from chiptrial.spec.kinds.base import KindSchema, Misfits, Work
from chiptrial.spec.prices.schema import Prices

SINGLE_STREAM_PERCENTILE: Final = "p90"
MULTI_STREAM_PERCENTILE: Final = "p99"


class EdgeDemand(Work):
    #: The size of the fleet in the first year. Growth and the demand cases scale it.
    devices: Annotated[float, Field(ge=1)]
    #: The requests that one device serves in a day, which set how busy it is and so its energy.
    daily_requests_per_device: Positive
    #: The inputs in one multi-stream query.
    streams: Annotated[int, Field(ge=2, le=256)] = 8
    #: The share of the devices that break or go missing each year, and are bought again.
    replaced_per_year: Share = 0


class EdgeGates(Spec):
    #: The limit on p90 latency, when inputs come one at a time.
    single_stream_ms: Positive | None = None
    #: The limit on the p99 latency of a query of `demand.streams` inputs.
    multi_stream_ms: Positive | None = None
    #: The least share of its initial speed that a device must keep to the end of a long run.
    min_sustained_share: Annotated[float, Field(gt=0, lt=1)] | None = None
    #: The limit on the replica's peak memory: resident memory on a CPU, and otherwise the device's.
    max_memory_mb: Positive | None = None
    #: The limit on one device's power, by a meter's reading or else by its offer's `power_w`.
    max_power_w: Positive | None = None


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
