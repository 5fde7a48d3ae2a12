"""When a charge is paid. Months count from 0, and a horizon is a whole number of years."""

import functools
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np

from chiptrial.spec.evidence.tables import Flags, Floats


class Moment(IntEnum):
    """Within a month. Only the hour of a payback depends on it."""

    OPENS = 0
    THROUGH = 1
    CLOSES = 2


@dataclass(frozen=True, eq=False)
class Schedule:
    """What is paid in each month for one unit that is counted in each period."""

    shares: Floats  # (periods, months)
    agreed_in: Floats  # (periods,): the year whose prices each period pays
    moment: Moment = Moment.THROUGH

    @cached_property
    def evened(self) -> "Schedule":
        """With each year's payments spread evenly over that year."""
        by_year = self.shares.reshape(len(self.shares), -1, 12).mean(axis=2)
        return Schedule(by_year.repeat(12, axis=1), self.agreed_in)


@dataclass(frozen=True)
class Spans:
    """A stretch of months from the start of each period, which may reach past the horizon."""

    years: int
    every: int  # months between periods
    months: int
    after: int = 0  # months from a period's start to its span's

    @cached_property
    def start(self) -> Floats:
        return np.arange(0.0, 12 * self.years, self.every)[:, None] + self.after

    @cached_property
    def end(self) -> Floats:
        return np.minimum(self.start + self.months, 12 * self.years)

    @cached_property
    def month(self) -> Floats:
        return np.arange(12.0 * self.years)

    @cached_property
    def within(self) -> Flags:
        return (self.start <= self.month) & (self.month < self.end)

    @cached_property
    def length(self) -> Floats:
        """In months before the horizon."""
        return np.maximum(self.end - self.start, 1)

    def paying(self, shares: Floats | Flags, moment: Moment = Moment.THROUGH) -> Schedule:
        return Schedule(np.where(self.within, shares, 0.0), self.start[:, 0] // 12, moment)

    @cached_property
    def at_start(self) -> Schedule:
        return self.paying(self.month == self.start, Moment.OPENS)

    @cached_property
    def at_end(self) -> Schedule:
        return self.paying(self.month == self.end - 1, Moment.CLOSES)

    @cached_property
    def each_month(self) -> Schedule:
        return self.paying(self.within)

    @cached_property
    def spread(self) -> Schedule:
        return self.paying(1 / self.length)

    @cached_property
    def months_owed(self) -> Schedule:
        """Those after the horizon, which fall due as it ends."""
        owed = self.start + self.months - self.end
        return self.paying(owed * self.at_end.shares, Moment.CLOSES)

    @cached_property
    def balance(self) -> Schedule:
        """The share still owed as each month opens, of a debt that is repaid by `spread`."""
        return self.paying((self.end - self.month) / self.length)

    @cached_property
    def used_at_end(self) -> Schedule:
        return self.paying(self.length / self.months * self.at_end.shares, Moment.CLOSES)

    @cached_property
    def unused_at_end(self) -> Schedule:
        return self.paying(self.at_end.shares - self.used_at_end.shares, Moment.CLOSES)


spans = functools.lru_cache(maxsize=512)(Spans)


@functools.lru_cache(maxsize=512)
def depreciation(held: Spans, months: int) -> Schedule:
    """In a straight line. What is left when the asset goes, or the horizon ends, is written off."""
    straight = (held.month < held.start + months) * held.within / months
    left = 1 - straight.sum(axis=1, keepdims=True)
    return held.paying(straight + left * held.at_end.shares)


@functools.lru_cache(maxsize=512)
def agreed_with(schedule: Schedule, contract: Spans) -> Schedule:
    """At the prices of the year in which an earlier contract was signed."""
    return Schedule(schedule.shares, contract.at_start.agreed_in, schedule.moment)


@functools.lru_cache(maxsize=512)
def first_months(years: int, months: int) -> Schedule:
    """Each of them is a period of its own."""
    return Schedule(np.eye(months, 12 * years), np.arange(float(months)) // 12)
