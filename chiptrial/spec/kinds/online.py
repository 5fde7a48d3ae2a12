"""An online workload: requests that arrive at a rate through the day."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from chiptrial.spec.base import NonNegative, Positive
from chiptrial.spec.kinds.base import KindSchema, Sizes
from chiptrial.spec.workload.costs import SECONDS_PER_DAY

HourlyProfile = Annotated[list[NonNegative], Field(min_length=24, max_length=24)]


class Demand(Sizes):
    #: The requests of an average day in the first year.
    daily_requests: Positive
    #: The requests a second at the peak, in the first year. The fleet is sized for this.
    peak_rps: Positive
    #: How long the peak lasts. The rest of the day is taken to be flat.
    peak_hours_per_day: Annotated[float, Field(gt=0, le=24)] = 4
    #: The yearly growth of demand, as a share. It may be negative.
    growth_per_year: Annotated[float, Field(gt=-1, le=100)] = 0
    #: 24 relative figures for the hours of the day, in place of the peak hours. The busiest hour is
    #: sized for `peak_rps`, and the others in proportion.
    hourly_profile: HourlyProfile | None = None
    #: The share of the peak by which demand can rise in a minute. An autoscaled fleet then keeps
    #: enough nodes to cover that rise while new ones start.
    ramp_per_minute: NonNegative = 0
    #: How long a newly rented node takes until it can start its replicas.
    node_start_minutes: NonNegative = 0

    @property
    def average_rps(self) -> float:
        return self.daily_requests / SECONDS_PER_DAY

    @property
    def normal_share(self) -> float:
        """The normal run's rate, as a share of the peak run's."""
        # Rounded, so that scaling both figures of the demand measures nothing again.
        return float(f"{self.average_rps / self.peak_rps:.3g}")

    @model_validator(mode="after")
    def _day_adds_up(self) -> Self:
        if self.average_rps > self.peak_rps * (1 + 1e-9):
            raise ValueError(
                f"has a peak_rps of {self.peak_rps:g}, below its daily average of "
                f"{self.average_rps:g} a second. Raise peak_rps or lower daily_requests."
            )
        if self.hourly_profile is None:
            self._check_peak_hours()
        else:
            self._check_profile(self.hourly_profile)
        return self

    def _check_profile(self, profile: list[float]) -> None:
        if not any(profile):
            raise ValueError("has an hourly_profile of zeros. Give each hour's share of traffic.")
        busiest_rps = self.daily_requests * max(profile) / sum(profile) / 3600
        if busiest_rps > self.peak_rps * (1 + 1e-9):
            raise ValueError(
                f"has an hourly_profile whose busiest hour averages {busiest_rps:g} a second, "
                "above peak_rps. Raise peak_rps or flatten the profile."
            )

    def _check_peak_hours(self) -> None:
        in_peak = self.peak_rps * self.peak_hours_per_day * 3600
        if in_peak > self.daily_requests * (1 + 1e-9):
            raise ValueError(
                f"has {in_peak:,.0f} requests in its peak hours alone, more than daily_requests. "
                "Lower peak_rps or peak_hours_per_day, or raise daily_requests."
            )


class OnlineSchema(KindSchema):
    demand, volume = Demand, "daily_requests"
    gates = (
        *("quality", "latency_ms", "ttft_ms", "tpot_ms", "preset", "conversation_ms"),
        *("failure", "availability"),
    )
    sections = (("sizing", "active_regions"),)
    takes_hosted_api = True
