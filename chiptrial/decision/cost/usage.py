"""What a demand case uses in each year: nodes, hours and energy. Each kind has its subclass."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from chiptrial.decision.cost.entries import Entry
from chiptrial.decision.cost.table import DAYS_PER_YEAR, CostTable, Indices
from chiptrial.spec.evidence.tables import Flags, Floats
from chiptrial.spec.kinds.base import HOURS_PER_YEAR
from chiptrial.spec.workload.gates import Gates

KB_PER_GB = 1e6
ONE = np.ones((1, 1))
ZERO = np.zeros((1, 1))


@dataclass(frozen=True)
class FleetLimit:
    """`observed` may not pass `threshold`. Both have the shape (scenarios, options).

    It does not apply to an option whose threshold is infinite.
    """

    name: str
    observed: Floats
    threshold: Floats
    excess: str  # describes a failure
    lacks: Callable[[Entry], str] = lambda _: ""  # the figure without which it cannot be judged
    needs_capacity: bool = True
    is_floor: bool = False
    remark: Callable[[Entry, int, bool], str] = lambda *_: ""  # given the option, and if it holds

    @cached_property
    def holds(self) -> Flags:
        if self.is_floor:
            return self.observed >= self.threshold
        return self.observed * (1 - 1e-12) <= self.threshold  # exactly at the limit passes

    def applies(self, option: int) -> bool:
        return bool(np.isfinite(self.threshold[0, option]))


@dataclass(frozen=True)
class FleetUsage(ABC):
    """Each property has the shape (years, scenarios, options)."""

    table: CostTable
    case: float | Floats = 1.0  # demand as a multiple of the forecast
    share: float | Floats = 1.0  # of that demand, which this part of a mixed fleet serves
    held: Floats | None = None  # the nodes of such a part, where its demand does not set them

    @property
    @abstractmethod
    def requests(self) -> Floats:
        """The year's units of work: requests, items or training runs."""

    @property
    @abstractmethod
    def peak_rps(self) -> Floats:
        """The most units a second that the whole fleet must get through."""

    @property
    @abstractmethod
    def nodes_needed(self) -> Floats:
        """At once, with spares."""

    @property
    def working_nodes(self) -> Floats:
        """Those without which the peak is not served."""
        return self.nodes_needed - self.table["spare_nodes"]

    def limits(self, stated: Gates) -> list[FleetLimit]:
        """Its kind's gates that move with the fleet."""
        return []

    def unit_costs(self, option: int, total: float, per_million: float) -> dict[str, Any]:
        """Fields of a `CaseCost`. Each divides by a quantity that is discounted as money is."""
        return {"per_million_requests": per_million}

    def discounted(self, by_year: Floats, option: int) -> float:
        return float(by_year[:, 0, option] @ self.table.discount[:, 0, 0])

    def only(self, options: Indices) -> Self:
        """Of the forecast."""
        return replace(self, table=self.table.only(options))

    def split(self, owned: Floats) -> tuple["FleetUsage", "FleetUsage"]:
        """What so many nodes serve, and what the options that they burst to are left with."""
        left = self.share_beyond(owned) * self.table["bursts"]
        rented = replace(self, table=self.table.partner, share=left)
        return replace(self, share=1 - left, held=owned), rented

    def share_beyond(self, nodes: Floats) -> Floats:
        """Of each year's work, which so many owned nodes cannot take."""
        raise NotImplementedError

    def on_nodes(self, threshold: Floats) -> Floats:
        """A limit that does not apply to a hosted API."""
        return np.where(self.table["hosted"], np.inf, threshold)

    @cached_property
    def forecast(self) -> Self:
        """The base case, which whatever is signed on day one follows."""
        is_base = isinstance(self.case, float) and self.case == 1
        return self if is_base else replace(self, case=1.0)

    def scaled(self, stated: Floats) -> Floats:
        """A figure of the first year's forecast, in each year of this case."""
        growth = (1 + self.table["growth_per_year"]) ** self.table.year
        return stated * self.case * growth * self.share

    @cached_property
    def peak_nodes(self) -> Floats:
        return self.nodes_needed * (1 - self.table["hosted"])

    @cached_property
    def fleet(self) -> Floats:
        """The nodes held at peak. An owned fleet never shrinks."""
        if self.held is not None:
            return self.held
        if not self.table.has("owned"):
            return self.peak_nodes
        at_least_day_one = np.maximum(self.peak_nodes, self.forecast.peak_nodes[0])
        owned = np.maximum.accumulate(at_least_day_one, axis=0)
        return np.where(self.table["owned"], owned, self.peak_nodes)

    @cached_property
    def bought(self) -> Floats:
        return np.diff(self.fleet, axis=-3, prepend=0)

    @cached_property
    def running(self) -> Floats:
        """The nodes that run in each part of the year, along an extra first axis."""
        return self.fleet[None]

    def over_the_year(self, by_part: Floats | Flags) -> Floats:
        """Node-hours, from nodes shaped like `running`."""
        hours = np.array(list(self.table.hours_by_share.values())) * DAYS_PER_YEAR
        if len(by_part) == 1:
            return np.asarray(by_part[0] * hours.sum())
        total: Floats = np.einsum("p,p...->...", hours, by_part)
        return total

    @cached_property
    def node_hours(self) -> Floats:
        return self.over_the_year(self.running)

    @property
    def node_months(self) -> Floats:
        return self.fleet * 12

    @property
    def response_gb(self) -> Floats:
        return self.requests * (self.table["response_kb"] / KB_PER_GB)

    @property
    def transferred_gb(self) -> Floats:
        return self.response_gb + self.requests * (self.table["request_kb"] / KB_PER_GB)

    @cached_property
    def busy_hours(self) -> Floats:
        nodes = self.table["nodes_per_run"] * (1 - self.table["hosted"])
        return self.requests / (self.table.node_capacity_rps * 3600) * nodes

    @property
    def lost_share(self) -> Floats:
        """The further hours that interruptions cost, for each hour of work on spot."""
        return ZERO

    @cached_property
    def on_demand_price(self) -> Floats:
        """Of an average hour, some of which may be off-peak."""
        table = self.table
        return table["hourly"] + self.off_peak_share * (table["off_peak_hourly"] - table["hourly"])

    @property
    def off_peak_share(self) -> Floats:
        return np.where(self.table["off_peak_hourly"], self.table["off_peak_share"], 0)

    @cached_property
    def spot_price(self) -> Floats:
        """Of an hour of work that is kept."""
        return self.table["spot_hourly"] * (1 + self.table["spot_overhead"]) * (1 + self.lost_share)

    @cached_property
    def spot_share(self) -> Floats:
        saves = (self.spot_price > 0) & (self.spot_price < self.on_demand_price)
        return np.where(saves, self.table["spot_share"], 0)

    def tokens(self, key: str) -> Floats:
        """Of one request: as measured, else as stated."""
        measured = self.table[f"measured_{key}"]
        return np.where(measured, measured, self.table[key])

    def share_priced_apart(self, share: str) -> Floats:
        """As measured, else as stated. It is 0 where the offer has no price for that part."""
        measured = self.table[f"measured_{share}"]
        return np.where(measured < 0, self.table[share], measured) * self.table[f"prices_{share}"]

    @property
    def api_requests(self) -> Floats:
        """As many as would cost the same at a hosted API's list prices."""
        return self.requests

    @cached_property
    def node_kwh(self) -> Floats:
        """What the nodes draw, before cooling."""
        table = self.table
        stated_idle_w = np.where(table["idle_stated"], table["idle_power_w"], table["power_w"])
        full_w = np.where(table["metered_w"], table["metered_w"], table["power_w"])
        idle_w = np.where(table["metered_w"], table["metered_idle_w"], stated_idle_w)
        watt_hours: Floats = self.node_hours * idle_w + self.busy_hours * (full_w - idle_w)
        return watt_hours / 1000

    @cached_property
    def portings(self) -> Floats:
        """One at the start, and one more each time that the model is replaced."""
        lifetimes = 12 * (self.table.year + 1) / self.table["model_lifetime_months"]
        return np.diff(np.ceil(lifetimes), axis=0, prepend=0)

    @property
    def every_year(self) -> Floats:
        return np.ones_like(self.table.year)

    @property
    def months(self) -> Floats:
        return 12 * self.every_year

    @property
    def last_year(self) -> Floats:
        return np.where(self.table.year == self.table.years - 1, 1.0, 0.0)

    @cached_property
    def is_open(self) -> Floats:
        """Whether the offer is in use. A part of a mixed fleet may not be."""
        if self.table.is_partner:
            return np.where(self.fleet + self.share, 1.0, 0.0)
        if self.held is None:
            return self.every_year
        return np.where(self.table["bursts"], self.held > 0, 1.0)

    @property
    def open_months(self) -> Floats:
        return 12 * self.is_open

    @property
    def opened(self) -> Floats:
        return np.diff(self.is_open, axis=-3, prepend=0)

    @property
    def closed(self) -> Floats:
        return self.is_open * self.last_year


def pue_of(inputs: Any) -> Any:
    """An offer's own, else the workload's."""
    return inputs["own.pue"] + inputs["pue"] * inputs["has_shared_pue"]


def lost_to_interruptions(per_hour: Floats, saved_every_h: Floats, restart_h: Floats) -> Floats:
    """Further hours for each hour of work, when interruptions come at random.

    Work since the last checkpoint is done again after a restart, which can itself be cut short.
    """
    exposed = np.clip(per_hour * saved_every_h, 1e-300, 50)
    slowdown: Floats = np.expm1(exposed) / exposed * np.exp(np.minimum(per_hour * restart_h, 50))
    return slowdown - 1


class JobUsage(FleetUsage):
    """Rented nodes are held only while a job runs. Owned ones stay on, and have spares."""

    @abstractmethod
    def hours_of_job(self, slowdown: Floats) -> Floats:
        """From asking for its nodes to its end."""

    @property
    @abstractmethod
    def _jobs_per_node(self) -> Floats:
        """The jobs that one node takes part in, each year."""

    @property
    @abstractmethod
    def _saved_every_hours(self) -> Floats: ...

    def hours_by_year(self, option: int) -> list[float]:
        """Of one job. A hosted API holds no nodes."""
        return [] if self.table["hosted"][0, option] else self.job_hours[:, 0, option].tolist()

    @cached_property
    def job_hours(self) -> Floats:
        return self.hours_of_job(self.slowdown)

    @cached_property
    def lost_share(self) -> Floats:
        """The loss of any one of its nodes interrupts a training run."""
        per_hour = self.table["spot_interruptions_per_day"] / 24 * self.table["nodes_per_run"]
        restart_h = self.table["restart_s"] / 3600 + self._node_start_hours
        return lost_to_interruptions(per_hour, self._saved_every_hours, restart_h)

    @cached_property
    def slowdown(self) -> Floats:
        """How much longer interruptions make a job."""
        return 1 + self.spot_share * ((1 + self.table["spot_overhead"]) * (1 + self.lost_share) - 1)

    @cached_property
    def start_hours(self) -> Floats:
        return self.table["startup_s"] / 3600 + self._node_start_hours

    def over_the_year(self, by_part: Floats | Flags) -> Floats:
        """Without the hours lost to interruptions, which the price of spot hours carries."""
        hours: Floats = by_part[0] * self._hours_held
        return hours

    @property
    def node_months(self) -> Floats:
        return self.node_hours / HOURS_PER_YEAR * 12

    @cached_property
    def _hours_held(self) -> Floats:
        return np.where(
            self.table["owned"], HOURS_PER_YEAR, self._jobs_per_node * self.hours_of_job(ONE)
        )

    @property
    def _node_start_hours(self) -> Floats:
        return self.table["node_start_minutes"] / 60 * (1 - self.table["owned"])

    @property
    def _spares(self) -> Floats:
        return self.table["spare_nodes"] * self.table["owned"]

    @property
    def _working_nodes(self) -> Floats:
        return np.maximum(self.fleet - self._spares, 1)  # a hosted API has none
