"""An online option's cash flow, worked out node by node and month by month, without the product.

It reads the two files' values, and is told what is signed: the commitments, or the nodes to own.
"""

import math
from dataclasses import dataclass


@dataclass
class Side:
    offer: object
    effort: object
    node_rps: float
    exchange_rate: float


class Books:
    def __init__(self, workload, case):
        self.workload, self.costs, self.case = workload, workload.costs, case
        self.months = 12 * self.costs.years
        self.cash, self.deducted = [0.0] * self.months, [0.0] * self.months

    def pay(self, month, amount):
        self.cash[month] += amount
        self.deducted[month] += amount

    def depreciate(self, amount, start, end):
        months = 12 * self.costs.tax.depreciation_years if self.costs.tax else 1
        left = amount
        for month in range(start, end):
            part = left if month == end - 1 else min(amount / months, left)
            self.deducted[month] += part
            left -= part

    def flow(self):
        rate = self.costs.tax.rate if self.costs.tax else 0
        return [cash - rate * less for cash, less in zip(self.cash, self.deducted, strict=True)]

    def total(self):
        is_monthly, rate = self.costs.discounting == "monthly", self.costs.discount_rate
        flow = enumerate(self.flow())
        return sum(paid / (1 + rate) ** (m / 12 if is_monthly else m // 12) for m, paid in flow)

    def rates_rps(self, year):
        demand = self.workload.demand
        peak = demand.peak_rps * self.case * (1 + demand.growth_per_year) ** year
        return [peak * hour / max(demand.hourly_profile) for hour in demand.hourly_profile]

    def nodes(self, rate_rps, side, spares=None):
        sizing = self.workload.sizing
        nodes = math.ceil(rate_rps / side.node_rps / sizing.max_utilization - 1e-9)
        nodes += sizing.spare_nodes if spares is None else spares
        regions = sizing.active_regions
        return regions * math.ceil(nodes / (regions - 1)) if regions else nodes

    def labour(self, effort):
        day = self.costs.engineer_day
        self.pay(0, effort.porting_days * day)
        self.pay(self.months - 1, effort.exit_days * day)
        days = effort.operations_days_per_month + effort.on_call_days_per_month
        for month in range(self.months):
            self.pay(month, (days + effort.recovery_test_days_per_year / 12) * day)

    def settle(self, side, bills):
        """An offer's bills, in its own currency, less its credits."""
        granted = getattr(side.offer.terms, "credits", None)
        left = granted.amount if granted else 0
        for month, bill in enumerate(bills):
            spent = min(left, bill) if granted and month < granted.expire_month else 0
            left -= spent
            self.pay(month, (bill - spent) * side.exchange_rate)

    def monthly_fees(self, side, nodes, rates_rps, is_open=True):
        terms = side.offer.terms
        per_node = get(terms, "storage_per_node_month", "monitoring_per_node_month")
        per_node += get(terms, "rack_per_node_month")
        per_node += get(terms, "colocation_per_kw_month") * get(terms, "power_w") / 1000
        millions = sum(rates_rps) / 24 * 3600 * 730 / 1e6
        per_million = self.workload.demand.response_kb * get(
            terms, "egress_per_gb", "transfer_per_gb"
        )
        per_million += get(terms, "per_million_requests")
        fixed = get(terms, "network_per_month", "backup_per_month") * is_open
        return nodes * per_node + millions * per_million + fixed

    def yearly_fees(self, side, month, nodes, is_open=True):
        licences = nodes * get(side.offer.terms, "licence_per_node_year") * (month % 12 == 0)
        return licences + get(side.offer.terms, "exit_fee") * is_open * (month == self.months - 1)


def get(terms, *keys):
    return sum(getattr(terms, key, None) or 0 for key in keys)


def level(terms, month):
    return (1 + get(terms, "price_change_per_year")) ** (month // 12)


def hourly_nodes(books, side, year):
    nodes = [books.nodes(rate_rps, side) for rate_rps in books.rates_rps(year)]
    return nodes if side.offer.rent.autoscale else [max(nodes)] * 24


def rented(workload, side, signed, case=1):
    """`signed` has a first month, a commitment and a number of nodes for each signature."""
    books, rent = Books(workload, case), side.offer.rent
    bills, committed, net = [0.0] * books.months, [0] * books.months, 1 - get(rent, "discount")
    for start, term, nodes in signed:
        bills[start] += nodes * term.upfront * level(rent, start)
        for month in range(start, start + term.months):
            due = min(month, books.months - 1)
            bills[due] += nodes * term.hourly * 730 * net * level(rent, start)
            committed[due] += nodes * (month == due)
    for month in range(books.months):
        nodes = hourly_nodes(books, side, month // 12)
        hours = sum(max(each - committed[month], 0) for each in nodes) * 730 / 24
        bills[month] += hours * rent.hourly * net * level(rent, month)
        bills[month] += books.monthly_fees(side, max(nodes), books.rates_rps(month // 12))
        bills[month] += books.yearly_fees(side, month, max(nodes))
    books.settle(side, bills)
    books.labour(side.effort)
    return books


def fleet_to_own(workload, side, case):
    books, forecast = Books(workload, case), Books(workload, 1)
    fleet = [forecast.nodes(max(forecast.rates_rps(0)), side)]
    for year in range(workload.costs.years):
        fleet.append(max(fleet[-1], books.nodes(max(books.rates_rps(year)), side)))
    return fleet[1:]


def owned(workload, side, fleet, partner=None, case=1):
    books, own = Books(workload, case), side.offer.own
    bills, partners_bills = [0.0] * books.months, [0.0] * books.months
    for year, (before, now) in enumerate(zip([0, *fleet], fleet, strict=False)):
        start, assets = 12 * year, (now - before) * get(own, "network_per_node")
        if now and not before:
            bills[start] += get(own, "setup", "facility_work")
            assets += get(own, "cold_spares") * get(own, "purchase") * level(own, start)
        books.cash[start] += assets
        books.depreciate(assets, start, books.months)
        life = 12 * (own.useful_life_years or 100)
        for month in range(start, books.months, life):
            take = _lease if own.lease else _buy
            take(books, own, (now - before) * level(own, month), month, life)
    for month in range(books.months):
        nodes, rates_rps = fleet[month // 12], books.rates_rps(month // 12)
        waiting = min(max(side.offer.lead_time_days * 12 / 365 - month, 0), 1)
        if partner:
            whole, _, _, _ = _overflow(books, side, partner, 0, month)
            bill, most, left_rps, is_open = _overflow(books, side, partner, nodes, month)
            partners_bills[month] = waiting * whole + (1 - waiting) * bill
            partners_bills[month] += books.yearly_fees(partner, month, most, is_open)
            rates_rps = [rate - left for rate, left in zip(rates_rps, left_rps, strict=True)]
        bills[month] += books.monthly_fees(side, nodes, rates_rps, nodes > 0)
        bills[month] += books.yearly_fees(side, month, nodes, nodes > 0)
        bills[month] += nodes * 730 * waiting * get(own, "bridge_hourly")
        busy_nodes = sum(rates_rps) / 24 / side.node_rps
        kwh = (nodes * own.idle_power_w + busy_nodes * (own.power_w - own.idle_power_w)) * 0.73
        tariff = own.electricity_per_kwh or workload.costs.electricity_per_kwh
        bills[month] += kwh * (own.pue or workload.costs.pue) * tariff
    books.settle(side, bills)
    books.labour(side.effort)
    if partner:
        books.settle(partner, partners_bills)
        if partner.effort is not side.effort:
            books.labour(partner.effort)
    return books


def _overflow(books, side, partner, nodes, month):
    sizing, rent = books.workload.sizing, partner.offer.rent
    if sizing.active_regions:
        nodes -= math.ceil(nodes / sizing.active_regions)
    taken_rps = max(nodes - sizing.spare_nodes, 0) * side.node_rps * sizing.max_utilization
    left_rps = [max(rate_rps - taken_rps, 0) for rate_rps in books.rates_rps(month // 12)]
    spares = max(sizing.spare_nodes - nodes, 0)
    hired = [books.nodes(rate_rps, partner, spares) if rent else 0 for rate_rps in left_rps]
    is_open = any(left_rps) or any(hired)
    bill = books.monthly_fees(partner, max(hired), left_rps, is_open)
    if rent:
        bill += (
            sum(hired) * 730 / 24 * rent.hourly * (1 - get(rent, "discount")) * level(rent, month)
        )
    return bill, max(hired), left_rps, is_open


def _buy(books, own, nodes, start, life):
    price, end = nodes * own.purchase, min(start + life, books.months)
    books.depreciate(price, start, end)
    debt = 0 if own.financing_rate is None else price
    books.cash[start] += price - debt
    repayment = debt / (end - start)
    for month in range(start, end):
        books.pay(
            month, (debt * get(own, "financing_rate") + price * get(own, "support_per_year")) / 12
        )
        books.cash[month] += repayment
        debt -= repayment
    if own.resale_share is not None:
        worn = (end - start) / life if own.useful_life_years else 1
        books.pay(end - 1, -price * (1 - worn * (1 - own.resale_share)))


def _lease(books, own, nodes, start, life):
    lease, end = own.lease, min(start + life, books.months)
    expiry = start + lease.months
    for month in range(start, max(expiry, end) if lease.buyout is None else expiry):
        books.pay(min(month, books.months - 1), nodes * lease.monthly)
    if lease.buyout is not None and expiry < end:
        books.cash[expiry] += nodes * lease.buyout
        books.depreciate(nodes * lease.buyout, expiry, end)
