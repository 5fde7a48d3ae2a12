"""One demand case of a bill, as a record holds it."""

import numpy as np

from chiptrial.decision.cost.bill import Bill
from chiptrial.decision.cost.entries import Entry
from chiptrial.decision.cost.table import Indices
from chiptrial.decision.cost.usage import JobUsage, pue_of
from chiptrial.spec.evidence.tables import Floats
from chiptrial.spec.record.schema import Burst, CaseCost, Signed
from chiptrial.spec.workload.schema import Workload
from chiptrial.spec.workload.task import RequestSize


class CaseCosts:
    """For every option. Regret is against those that are `passing`."""

    def __init__(self, bill: Bill, workload: Workload, passing: Indices) -> None:
        usage, own, table = bill.usage, bill.on_offer, bill.usage.table
        self._bill, self._workload = bill, workload
        self._totals = bill.total[0].tolist()
        least = min((self._totals[option] for option in passing), default=0)
        self._regrets = {int(option): self._totals[option] - least for option in passing}
        self._by_year, self._upfront = self._yearly(bill.by_year), self._yearly(bill.upfront)
        self._nodes, self._on_offer = self._yearly(bill.nodes), self._yearly(own.fleet)
        self._reserved = self._yearly(bill.rental.reserved_nodes)
        discount = table.monthly_discount
        self._items = {name: self._summed(cost * discount) for name, cost in bill.items.items()}
        self._served = self._summed(usage.requests * table["success_share"] * table.discount)
        busy, hours = own.busy_hours, own.node_hours + bill.rental.lost_hours
        paid = bill.rental.paid_hours
        if mixed := bill.mixed:
            rented_hours = mixed.rented("node_hours")
            share = mixed.rented("requests") / usage.requests
            self._rented = [*map(self._yearly, (mixed.parts[1].fleet, rented_hours, share))]
            busy, hours = (
                usage.busy_hours * (1 - share) + mixed.rented("busy_hours"),
                hours + rented_hours,
            )
            paid = np.where(table["bursts"], hours, paid)
        self._busy_hours, self._node_hours, self._paid_hours = map(
            self._summed, (busy, hours, paid)
        )
        self._energy_kwh = self._summed(own.node_kwh * pue_of(table))

    def of(self, option: int, entry: Entry) -> CaseCost:
        total = self._totals[option]
        per_million = total / self._served[option] * 1e6
        energy_kwh = self._energy_kwh[option] if entry.draw else None
        paid_hours = self._paid_hours[option]
        kg_per_kwh = entry.offer.carbon_kg_per_kwh
        if kg_per_kwh is None:
            kg_per_kwh = self._workload.costs.carbon_kg_per_kwh
        # A server that counted its output alone gave no total.
        given, output = entry.tokens("input_tokens"), entry.tokens("output_tokens")
        tokens = 0 if entry.result.generation and not given else given + output
        size = entry.result.request_size or RequestSize()
        items = {name: cost[option] for name, cost in self._items.items()}
        # What is left by rounding alone must not appear on one machine and not on another.
        least_shown = max(items.values()) * 1e-12
        burst = self._burst(option, entry)
        unit_costs = self._bill.usage.unit_costs(option, total, per_million)
        if burst and "job_hours" in unit_costs:
            unit_costs["job_hours"] = self._job_hours_of_parts(option)
        return CaseCost(
            total=total,
            nodes=[*map(round, self._nodes[option])],
            items={name: cost for name, cost in items.items() if abs(cost) > least_shown},
            by_year=self._by_year[option],
            reserved_nodes=[round(count) for count in self._reserved[option]],
            utilization=self._busy_hours[option] / paid_hours if paid_hours else None,
            node_hours=None if entry.offer.api else self._node_hours[option],
            per_million_output_tokens=per_million / output if output else None,
            per_million_total_tokens=per_million / tokens if tokens else None,
            per_million_pairs=size.pairs and per_million / size.pairs,
            per_audio_hour=size.audio_s and per_million / 1e6 / size.audio_s * 3600,
            energy_kwh=energy_kwh,
            carbon_kg=energy_kwh * kg_per_kwh if energy_kwh and kg_per_kwh is not None else None,
            upfront=self._upfront[option],
            owned_nodes=[*map(round, self._on_offer[option])] if entry.offer.own else [],
            commitments=self._signed(option) if entry.offer.rent else [],
            burst=burst,
            regret=self._regrets.get(option),
            **unit_costs,
        )

    def _burst(self, option: int, entry: Entry) -> Burst | None:
        if entry.partner is None:
            return None
        nodes, hours, share = (each[option] for each in self._rented)
        return Burst(to=entry.partner.id, nodes=[*map(round, nodes)], node_hours=hours, share=share)

    def _job_hours_of_parts(self, option: int) -> list[float]:
        """The longer of the two, in each year."""
        assert self._bill.mixed
        hours = [
            np.where(np.asarray(part.share)[:, 0, option], part.hours_by_year(option) or 0, 0)
            for part in self._bill.mixed.parts
            if isinstance(part, JobUsage)
        ]
        longest: list[float] = np.maximum(*hours).tolist()
        return longest

    def _signed(self, option: int) -> list[Signed]:
        rental = self._bill.rental
        found = [
            Signed(month=slot * rental.slot_months + 1, months=term.months, nodes=round(count))
            for term, nodes in zip(rental.terms, rental.signed, strict=True)
            for slot, count in enumerate(nodes[:, 0, option].tolist())
            if count
        ]
        return sorted(found, key=lambda each: each.month)

    def _yearly(self, values: Floats) -> list[list[float]]:
        shape = (len(values), len(self._bill.usage.table))
        by_option: list[list[float]] = np.broadcast_to(values[:, 0], shape).T.tolist()
        return by_option

    def _summed(self, values: Floats) -> list[float]:
        return [each[0] for each in self._yearly(values.sum(axis=0, keepdims=True))]
