"""The parts of a workload that only cost and score depend on."""

from typing import Annotated, Literal

from pydantic import Field

from chiptrial.spec.base import Count, NonNegative, Share, Spec

SECONDS_PER_DAY = 86_400
Rating = Annotated[float, Field(ge=1, le=5)]
Basis = Literal["measured", "quoted", "assumed"]


class Sizing(Spec):
    max_utilization: Annotated[float, Field(gt=0, le=1)] = 0.8
    spare_nodes: Annotated[int, Field(ge=0)] = 1
    spot_share: Share = 0  # of the node-hours that are not reserved
    spot_overhead: NonNegative = 0  # extra spot hours lost to interruptions, as a share
    active_regions: Count | None = None  # any one of them may be lost at the peak


class DemandCases(Spec):
    low: Annotated[float, Field(gt=0, le=1)] = 0.5
    high: Annotated[float, Field(ge=1)] = 1.5


class Tax(Spec):
    rate: Annotated[float, Field(ge=0, lt=1)]
    depreciation_years: Annotated[float, Field(ge=1 / 12, le=50)]


class Costs(Spec):
    years: Annotated[int, Field(ge=1, le=30)] = 3
    electricity_per_kwh: NonNegative | None = None
    pue: Annotated[float, Field(ge=1)] = 1.4
    engineer_day: NonNegative | None = None
    discount_rate: Share = 0
    discounting: Literal["yearly", "monthly"] = "yearly"
    tax: Tax | None = None
    demand_cases: DemandCases = DemandCases()
    model_lifetime_months: Annotated[float, Field(ge=1)] | None = None  # each model is ported anew
    carbon_kg_per_kwh: NonNegative | None = None


class Review(Spec):
    after_days: Annotated[int, Field(ge=1, le=36_500)] = 180
    stale_price_days: Count = 90


class Weights(Spec):
    cost: NonNegative = 0
    deployment_time: NonNegative = 0
    software_fit: NonNegative = 0
    operational_skills: NonNegative = 0
    supply_risk: NonNegative = 0
    portability: NonNegative = 0


class Effort(Spec):
    porting_days: NonNegative = 0
    operations_days_per_month: NonNegative = 0
    on_call_days_per_month: NonNegative = 0
    recovery_test_days_per_year: NonNegative = 0
    exit_days: NonNegative = 0


class Ratings(Spec):
    """From 1, worst, to 5."""

    software_fit: Rating = 3
    operational_skills: Rating = 3
    supply_risk: Rating = 3
    portability: Rating = 3
