"""The parts of a workload that only cost and score depend on."""

from typing import Annotated, Literal

from pydantic import Field

from chiptrial.spec.base import Count, NonNegative, Share, Spec

SECONDS_PER_DAY = 86_400
Rating = Annotated[float, Field(ge=1, le=5)]
Basis = Literal["measured", "quoted", "assumed"]


class Sizing(Spec):
    #: The share of its capacity that a node may use at the peak.
    max_utilization: Annotated[float, Field(gt=0, le=1)] = 0.8
    #: How many nodes a fleet has beyond those that the peak needs.
    spare_nodes: Annotated[int, Field(ge=0)] = 1
    #: The share of the unreserved node-hours that run on spot, where that is cheaper.
    spot_share: Share = 0
    #: The extra spot hours that interruptions cost, as a share of the useful ones.
    spot_overhead: NonNegative = 0
    #: For an online workload, the number of regions that each hold an equal part of the fleet. Any
    #: one of them may be lost at the peak.
    active_regions: Count | None = None


class DemandCases(Spec):
    #: Demand in the low case, as a multiple of the forecast.
    low: Annotated[float, Field(gt=0, le=1)] = 0.5
    #: Demand in the high case, as a multiple of the forecast.
    high: Annotated[float, Field(ge=1)] = 1.5


class Tax(Spec):
    #: The share of each deduction that you save in tax.
    rate: Annotated[float, Field(ge=0, lt=1)]
    #: The years over which equipment is deducted, in a straight line.
    depreciation_years: Annotated[float, Field(ge=1 / 12, le=50)]


class Costs(Spec):
    #: The horizon: how many years are priced.
    years: Annotated[int, Field(ge=1, le=30)] = 3
    #: The price of electricity for owned nodes. Without it, electricity is not counted.
    electricity_per_kwh: NonNegative | None = None
    #: Power usage effectiveness: the site's whole power, with cooling, over that of the nodes.
    pue: Annotated[float, Field(ge=1)] = 1.4
    #: The cost of one day of a candidate's `effort`. Without it, labour is not counted.
    engineer_day: NonNegative | None = None
    #: The yearly rate at which later payments are discounted.
    discount_rate: Share = 0
    #: With `monthly`, a payment in month m is divided by (1 + rate)^(m / 12). With `yearly`, a
    #: year's payments count as made on its first day, which favours paying up front. New projects
    #: state `monthly`.
    discounting: Literal["yearly", "monthly"] = "yearly"
    #: Makes every total an after-tax one. It assumes that there is profit to deduct from.
    tax: Tax | None = None
    #: The low and the high demand at which every option is also priced.
    demand_cases: DemandCases = DemandCases()
    #: How long a model serves before the next one must be ported. By default it is the whole
    #: horizon.
    model_lifetime_months: Annotated[float, Field(ge=1)] | None = None
    #: The carbon that your electricity emits. Without a figure here or in the offer, none is
    #: reported.
    carbon_kg_per_kwh: NonNegative | None = None


class Review(Spec):
    #: The age at which a decision is due to be made again.
    after_days: Annotated[int, Field(ge=1, le=36_500)] = 180
    #: The age at which a price is flagged as stale. An undated price always is.
    stale_price_days: Count = 90


class Weights(Spec):
    #: The weight of the base case's total cost.
    cost: NonNegative = 0
    #: The weight of the porting days and the offer's lead time.
    deployment_time: NonNegative = 0
    #: The weight of the candidate's rating for `software_fit`.
    software_fit: NonNegative = 0
    #: The weight of the candidate's rating for `operational_skills`.
    operational_skills: NonNegative = 0
    #: The weight of the candidate's rating for `supply_risk`.
    supply_risk: NonNegative = 0
    #: The weight of the candidate's rating for `portability`.
    portability: NonNegative = 0


class Effort(Spec):
    #: The days to bring a model onto this candidate. They are spent again for each new model, and
    #: delay deployment.
    porting_days: NonNegative = 0
    #: The days spent on running it.
    operations_days_per_month: NonNegative = 0
    #: The days spent on call for it.
    on_call_days_per_month: NonNegative = 0
    #: The days spent on rehearsing its recovery.
    recovery_test_days_per_year: NonNegative = 0
    #: The days to move off it at the end of the horizon.
    exit_days: NonNegative = 0


class Ratings(Spec):
    """From 1, worst, to 5."""

    #: How well it fits the software that you have.
    software_fit: Rating = 3
    #: How well your team can run it.
    operational_skills: Rating = 3
    #: How safe its supply is: 5 is the least risk.
    supply_risk: Rating = 3
    #: How easily the work could move to other hardware.
    portability: Rating = 3
