"""A priced shortlist for a language model, by estimate, before anything is rented."""

import datetime
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import inf
from pathlib import Path
from typing import Any, Literal

from pydantic import ConfigDict, ValidationInfo, field_validator

from chiptrial.decision.decide import priced_options, stated_ranking
from chiptrial.errors import InputError
from chiptrial.kinds import Kind
from chiptrial.ml_tasks.text_generation.lengths import Lengths, lengths_of
from chiptrial.spec.accelerators import all_accelerators, find_accelerators
from chiptrial.spec.base import Spec, Text
from chiptrial.spec.candidate import Candidate, Precision
from chiptrial.spec.files.yaml_file import read_yaml
from chiptrial.spec.kinds.registry import AnyDemand, KindName, demand_of
from chiptrial.spec.prices.book import bundled_offers, with_bundled_offers
from chiptrial.spec.prices.schema import Offer, Prices
from chiptrial.spec.record.schema import Option
from chiptrial.spec.workload.costs import Costs, Review, Sizing
from chiptrial.spec.workload.gates import Gates, Slo
from chiptrial.spec.workload.generation import TEXT_GENERATION, Generation
from chiptrial.spec.workload.reading import read_prices
from chiptrial.spec.workload.schema import Workload
from chiptrial.targets.screening.candidate import screen_candidate, sixteen_bits
from chiptrial.targets.screening.capacity import SPREAD, ReplicaEstimate
from chiptrial.targets.screening.report import Screened, shape_of

_PARALLEL_SIZES = (1, 2, 4, 8)
_WORTH_A_TRIAL = 3
_DEVICES = {"MI": "rocm", "TPU": "tpu", "Trainium|Inferentia": "neuron", "Gaudi": "asic"}
_CHECKED = ("A100 SXM 80GB", "H100 SXM", "H200 SXM", "B200 SXM", "MI300X")  # by published results


class _Sections(Spec):
    """Those of a workload that pricing needs."""

    model_config = ConfigDict(extra="ignore")

    kind: KindName = "online"
    prices: Text | None = None
    demand: AnyDemand
    generation: Generation = Generation()
    gates: Gates = Gates()
    sizing: Sizing = Sizing()
    costs: Costs = Costs()
    review: Review = Review()

    @field_validator("demand", mode="before")
    @classmethod
    def _of_its_kind(cls, stated: object, info: ValidationInfo) -> AnyDemand:
        return demand_of(info.data.get("kind"), stated)


class Range(Spec):
    low: float
    estimate: float
    high: float


class HardwareEstimate(Spec):
    accelerator: str
    precision: Precision
    devices_per_replica: int
    capacity_rps: Range | None  # of one replica; null if one request alone would miss a gate
    is_near_a_gate: bool  # a slow runtime might meet the gates at no rate at all
    is_checked: bool  # whether a result on this device is among those that the ranges were tried on
    offer: str | None = None  # the cheapest that no gate rules out
    is_price_stale: bool = False
    total_cost: Range | None = None  # of the base case, over the horizon
    nodes: int | None = None  # in the first year, at the estimate
    worth_a_trial: bool = False

    def candidate(self, offers: list[str]) -> Candidate:
        name = re.sub(r"\W+", "-", f"{self.accelerator}-tp{self.devices_per_replica}").lower()
        kinds = (kind for opening, kind in _DEVICES.items() if re.match(opening, self.accelerator))
        return Candidate(
            name=name,
            target="vllm",
            device=next(kinds, "cuda"),
            accelerator=self.accelerator,
            precision=self.precision,
            devices_per_replica=self.devices_per_replica,
            offers=offers,
        )


class ApiEstimate(Spec):
    offer: str
    total_cost: float
    ruled_out: str | None  # by a gate, or by its rate limits
    worth_a_trial: bool


class Shortlist(Spec):
    basis: Literal["estimate"] = "estimate"
    currency: str
    years: int
    lengths: Lengths
    hardware: list[HardwareEstimate]  # the cheapest first
    apis: list[ApiEstimate]
    notes: list[str]

    @property
    def candidates(self) -> list[dict[str, Any]]:
        """As a workload states them."""
        chosen = (row for row in self.hardware if row.worth_a_trial)
        made = (row.candidate([row.offer or ""]).model_dump(exclude_unset=True) for row in chosen)
        return [{"name": each["name"]} | each for each in made]


def make_shortlist(
    path: Path, screened: Screened, precision: Precision | None, stated: dict[str, float]
) -> Shortlist:
    """`stated` takes the place of any of the lengths. Raises InputError for what is lacking."""
    sections = read_yaml(path).parse(_Sections)
    if screened.use != "generation" or sections.kind not in ("online", "batch"):
        raise InputError("It is for a language model in an online or a batch workload.")
    lengths, prices = _lengths(sections, path.parent, stated), _prices(sections, path.parent)
    pricing = _Pricing(sections, prices, lengths)
    rows, lacking = _hardware(screened, precision, lengths, sections.gates.slo)
    hardware = sorted(pricing.priced(rows), key=_cost_order)
    dearest_best = min((row.total_cost.high for row in hardware if row.total_cost), default=inf)
    notes = [f"The table has no speed in that precision for {', '.join(lacking)}."] * bool(lacking)
    if unpriced := {offer.currency for offer in prices.offers if not prices.exchange_rate(offer)}:
        currencies = ", ".join(sorted(map(str, unpriced)))
        notes.append(f"Offers in {currencies} are left out. Add exchange_rates to the prices.")
    return Shortlist(
        currency=prices.currency,
        years=sections.costs.years,
        lengths=lengths,
        hardware=_with_the_few(hardware, dearest_best),
        apis=pricing.apis(dearest_best),
        notes=notes,
    )


def _lengths(sections: _Sections, folder: Path, stated: dict[str, float]) -> Lengths:
    counts = {key: value for key, value in stated.items() if key != "shared_tokens"}
    demand = sections.demand.model_copy(update=counts)
    found = lengths_of(demand, sections.generation, lambda name: folder / Path(name).expanduser())
    if found is None:
        raise InputError(
            "It needs the requests' lengths. Give --input-tokens and --output-tokens, or state "
            "those under demand, or name a log in generation.requests or generation.trace."
        )
    if stated.get("shared_tokens", 0) > found.input_tokens:
        raise InputError(f"--shared-tokens is over the {found.input_tokens:,.0f} input tokens.")
    return found.model_copy(update=stated | ({"source": "the flags"} if len(counts) == 2 else {}))


def _prices(sections: _Sections, folder: Path) -> Prices:
    named = sections.prices
    own = read_prices(folder / Path(named).expanduser()) if named else Prices(offers=[])
    return with_bundled_offers(own, bundled_offers())


def _hardware(
    screened: Screened, precision: Precision | None, lengths: Lengths, slo: Slo
) -> tuple[list[HardwareEstimate], list[str]]:
    """Each accelerator and parallel size that fits, and the accelerators that lack figures."""
    longest = max(
        screened.model.max_length or 0, round(lengths.input_tokens + lengths.output_tokens)
    )
    shape, rows, lacking = shape_of(screened, longest), [], []
    for device in all_accelerators():
        one = ReplicaEstimate(shape, precision or sixteen_bits(device), device, 1, lengths)
        if not one.has_figures:
            lacking += [device.name] * (one.precision not in device.lacks)
            continue
        for replica in (replace(one, devices=size) for size in _PARALLEL_SIZES):
            row = _row(replica, slo)
            deployment = row.candidate(["any"])
            if replica.sequences() and not screen_candidate(
                deployment, [], screened.config, longest
            ):
                rows.append(row)
    return rows, lacking


def _row(replica: ReplicaEstimate, slo: Slo) -> HardwareEstimate:
    rps = replica.capacity_rps(slo)
    slow = replace(replica, efficiency=replica.efficiency / SPREAD)
    return HardwareEstimate(
        accelerator=replica.device.name,
        precision=replica.precision,
        devices_per_replica=replica.devices,
        capacity_rps=Range(low=rps / SPREAD, estimate=rps, high=rps * SPREAD) if rps else None,
        is_near_a_gate=bool(rps) and not slow.capacity_rps(slo),
        is_checked=replica.device.name in _CHECKED,
    )


def _cost_order(row: HardwareEstimate) -> tuple[float, bool]:
    return row.total_cost.estimate if row.total_cost else inf, not row.capacity_rps


def _with_the_few(rows: list[HardwareEstimate], dearest_best: float) -> list[HardwareEstimate]:
    """Each accelerator's best size, if its range leaves room for it to be the cheapest."""
    best: dict[str, HardwareEstimate] = {}
    for row in rows:
        if row.total_cost and row.total_cost.low <= dearest_best:
            best.setdefault(row.accelerator, row)
    few = list(best.values())[:_WORTH_A_TRIAL]
    return [row.model_copy(update={"worth_a_trial": row in few}) for row in rows]


@dataclass(frozen=True)
class _Pricing:
    """By the cost model of a decision, with estimates in place of measured capacities."""

    sections: _Sections
    prices: Prices
    lengths: Lengths

    def priced(self, rows: list[HardwareEstimate]) -> Iterator[HardwareEstimate]:
        offers = [[offer.id for offer in self._offers if _holds(offer, row)] for row in rows]
        candidates = [row.candidate(ids or ["none"]) for row, ids in zip(rows, offers, strict=True)]
        ranges = {
            candidate: row.capacity_rps
            for candidate, row, ids in zip([c.name for c in candidates], rows, offers, strict=True)
            if ids and row.capacity_rps
        }
        offered = [each for each in candidates if each.name in ranges]
        at = {
            end: self._options(offered, {name: getattr(rps, end) for name, rps in ranges.items()})
            for end in Range.model_fields
        }
        for row, candidate in zip(rows, candidates, strict=True):
            its_own = [each for each in at["estimate"] if each.candidate == candidate.name]
            best = min((each for each in its_own if not _failed(each)), key=_total, default=None)
            if best is None or best.cases is None:
                yield row
                continue
            totals = [_total(each) for found in at.values() for each in found if each.id == best.id]
            cost = Range(low=min(totals), estimate=_total(best), high=max(totals))
            found = {"offer": best.offer, "total_cost": cost, "nodes": best.cases.base.nodes[0]}
            found["is_price_stale"] = best.price.stale
            yield row.model_copy(update=found)

    def apis(self, dearest_best: float) -> list[ApiEstimate]:
        hosted = [offer.id for offer in self._offers if offer.api]
        candidates = [Candidate(name=name, target="endpoint", offers=[name]) for name in hosted]
        return [
            ApiEstimate(
                offer=option.offer,
                total_cost=_total(option),
                ruled_out=_failed(option),
                worth_a_trial=not _failed(option) and _total(option) <= (dearest_best or inf),
            )
            for option in sorted(self._options(candidates, {}), key=_total)
        ]

    @property
    def _offers(self) -> list[Offer]:
        return [offer for offer in self.prices.offers if self.prices.exchange_rate(offer)]

    def _options(
        self, candidates: list[Candidate], capacities_rps: dict[str, float]
    ) -> list[Option]:
        if not candidates:
            return []
        lengths, sections = self.lengths, self.sections
        tokens = lengths.model_dump(include={"input_tokens", "output_tokens"})
        tokens["cached_input_share"] = lengths.shared_tokens / lengths.input_tokens
        fields: Any = dict(sections) | {"demand": sections.demand.model_copy(update=tokens)}
        workload = Workload.model_construct(**fields, task=TEXT_GENERATION, candidates=candidates)
        today, sizing = datetime.datetime.now(datetime.UTC).date(), Kind.of(workload).sizing
        ranking = stated_ranking(workload, self.prices, sizing, capacities_rps, today)
        return priced_options(ranking, self.prices)


def _holds(offer: Offer, row: HardwareEstimate) -> bool:
    """An offer whose name fits several of the table's rows is taken for the first, the least."""
    meant = [each.name for each in find_accelerators(offer.accelerator or "")][:1]
    return meant == [row.accelerator] and offer.devices >= row.devices_per_replica


def _total(option: Option) -> float:
    return option.cases.base.total if option.cases else inf


def _failed(option: Option) -> str | None:
    return next((f"{g.name}: {g.detail}" for g in option.gates if g.verdict == "fail"), None)
