"""What a trial itself cost: the machines that were rented for it, and its requests to APIs."""

import datetime

from chiptrial.spec.base import Name, Spec
from chiptrial.spec.prices.clouds import CloudName


class Rental(Spec):
    """One machine, by our own clock at its list price. The cloud's bill has the last word."""

    name: Name
    workload: Name
    candidate: Name
    offer: Name
    cloud: CloudName
    instance: str
    region: str
    is_spot: bool  # it is priced on demand all the same, which is the most that it can cost
    hourly: float  # with its disk
    currency: str
    started_at: datetime.datetime  # when it was asked for
    deadline: datetime.datetime  # by when it has removed itself
    was_up: bool = False
    ended_at: datetime.datetime | None = None  # null until the cloud has said that it is gone
    cost: float  # until then, all that it can cost by its deadline

    def ended(self, at: datetime.datetime) -> "Rental":
        hours = (at - self.started_at).total_seconds() / 3600
        return self.model_copy(update={"ended_at": at, "cost": hours * self.hourly})


class TrialCost(Spec):
    """An estimate, in the record's currency."""

    rentals: list[Rental]  # this run's, and earlier ones whose evidence it uses
    api_spend: float | None  # of this run, at most; it is counted only under a cap
    total: float
