"""Reads a workload with its price file, and checks that the two fit together."""

import difflib
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from chiptrial.errors import InputError, did_you_mean
from chiptrial.spec.accelerator_names import same_accelerator
from chiptrial.spec.candidate import Candidate
from chiptrial.spec.files.cells import CURRENCIES_OF_SIGN
from chiptrial.spec.files.misread import misread_numbers
from chiptrial.spec.files.problems import Problems
from chiptrial.spec.files.text import encoding_warning
from chiptrial.spec.files.yaml_file import Location, YamlFile, read_yaml
from chiptrial.spec.kinds.registry import KINDS
from chiptrial.spec.prices.book import bundled_offers, with_bundled_offers
from chiptrial.spec.prices.checks import price_problems
from chiptrial.spec.prices.plausibility import doubt_warnings, doubts, exchange_warnings
from chiptrial.spec.prices.schema import Offer, Prices
from chiptrial.spec.workload.checks import (
    cost_problems,
    fault_problems,
    gate_problems,
    kind_problems,
)
from chiptrial.spec.workload.meaning import meaning_problems, meaning_warnings
from chiptrial.spec.workload.named_offers import burst_candidates, named_offers
from chiptrial.spec.workload.schema import ModelRef, Workload
from chiptrial.spec.workload.task import TaskTraits

MAX_OFFERS_LISTED = 20


@dataclass(frozen=True)
class TrialSpec:
    """A workload and its prices, with the file that they came from."""

    workload: Workload
    prices: Prices
    file: YamlFile
    task: TaskTraits
    fetched: dict[str, Path] = field(default_factory=dict)  # where each URI was downloaded to
    model_at: Location = ("model", "id")  # where the file names `workload.model`

    def warnings(self) -> list[str]:
        """What may have been misread, or not meant, in the two files."""
        paths = (self.file.path, self.locate(self.workload.prices))
        return [
            *filter(None, map(encoding_warning, paths)),
            *meaning_warnings(self.file, self.workload),
            *price_warnings(self.workload, self.prices),
        ]

    def with_model(self, model: ModelRef, at: Location, **changes: object) -> Self:
        workload = self.workload.model_copy(update={"model": model, **changes})
        return replace(self, workload=workload, model_at=at)

    @property
    def with_own_models(self) -> dict[str, Self]:
        """By the name of each candidate whose own model is fetched: the workload as it sees it."""
        workload, specs = self.workload, {}
        of_ours = {"chat_template": None, "config": None}
        generation = workload.generation and workload.generation.model_copy(update=of_ours)
        for index, candidate in enumerate(workload.candidates):
            if own := candidate.fetched_model:
                named = {"id": own.id, "revision": own.revision or "main"}
                model, at = workload.model.model_copy(update=named), ("candidates", index, "model")
                specs[candidate.name] = self.with_model(model, at, generation=generation)
        return specs

    def locate(self, path: str) -> Path:
        """A path written in the workload file, which is relative to that file."""
        return self.fetched.get(path) or self.file.path.parent / Path(path).expanduser()


def price_warnings(workload: Workload, prices: Prices) -> list[str]:
    """About the offers that its candidates name."""
    named = named_offers(workload, prices)
    doubted = doubts(prices.offers, prices.currency)
    used = {offer.currency for offer in prices.offers if offer.id in named}
    return [
        *doubt_warnings({name: each for name, each in doubted.items() if name in named}),
        *exchange_warnings(prices, used),
    ]


def read_prices(path: Path) -> Prices:
    with Problems() as problems:
        file = read_yaml(path, problems)
        prices = file.parse(Prices)
        problems.add(*_repeats(file, "offers", "id", [offer.id for offer in prices.offers]))
        problems.add(*_currency_problems(file, prices), *price_problems(file, prices))
    return prices


def read_trial_spec(path: Path, tasks: Mapping[str, TaskTraits]) -> TrialSpec:
    """Each check runs as soon as what it needs is valid, so that most errors show together."""
    workload = prices = None
    with Problems() as problems:
        file = read_yaml(path, problems)
        problems.add(*_task_problems(file, tasks))
        with problems.noting():
            workload = file.parse(Workload)
            problems.add(*misread_numbers(file, workload))
            problems.add(*_workload_problems(file, workload, tasks.get(workload.task)))
        named = workload.prices if workload else file.data.get("prices")
        if named and isinstance(named, str):
            prices = _named_prices(file, named)
        if workload and prices:
            offers = (name for candidate in workload.candidates for name in candidate.offers)
            prices = with_bundled_offers(prices, offers)
            prices = with_bundled_offers(prices, sorted(named_offers(workload, prices)))
            problems.add(*_offer_problems(file, workload, prices))
            problems.add(*meaning_problems(file, workload, prices))
            problems.add(*_currency_problems(file, prices))
    assert workload
    assert prices
    task = tasks[workload.task]
    found = list(kind_problems(file, workload, prices))
    if found := found or list(cost_problems(file, workload, prices, task)):
        raise InputError(*found)
    return TrialSpec(workload, prices, file, task)


def _named_prices(file: YamlFile, named: str) -> Prices:
    path = file.path.parent / os.path.expanduser(named)  # noqa: PTH111  (Path raises)
    if not os.path.isfile(path):  # noqa: PTH113
        remedy = f"names {path}, which is not a file. Give a path relative to the workload."
        raise InputError(file.problem(["prices"], remedy))
    return read_prices(path)


def _repeats(file: YamlFile, section: str, key: str, names: Sequence[str]) -> Iterator[str]:
    seen: set[str] = set()
    for index, name in enumerate(names):
        # Names become folders, and some file systems ignore case.
        if name.lower() in seen:
            yield file.problem([section, index, key], f"repeats {name}. Give each its own {key}.")
        seen.add(name.lower())


def _currency_problems(file: YamlFile, prices: Prices) -> Iterator[str]:
    """A sign beside an amount converts nothing, so it must be that of the currency in force."""
    for at, written in file.currencies.items():
        own = prices.offers[int(at[1])].currency if at[0] == "offers" else None
        currency = own or prices.currency
        if currency not in CURRENCIES_OF_SIGN.get(written, (written,)):
            remedy = "Convert it, or set `currency` in the price file."
            yield file.problem(at, f"is in {written}, but amounts here are in {currency}. {remedy}")


def _task_problems(file: YamlFile, tasks: Collection[str]) -> Iterator[str]:
    if (
        (name := file.data.get("task"))
        and isinstance(name, str | int | float)
        and name not in tasks
    ):
        yield file.problem(["task"], f"cannot be {name!r}. {did_you_mean(str(name), tasks)}")


def _workload_problems(
    file: YamlFile, workload: Workload, task: TaskTraits | None
) -> Iterator[str]:
    yield from _repeats(file, "candidates", "name", [each.name for each in workload.candidates])
    yield from gate_problems(file, workload, task) if task else []
    yield from fault_problems(file, workload)
    if not any(workload.weights.model_dump().values()):
        yield file.problem(["weights"], "are all zero. Raise one, or remove the section.")


def _offer_problems(file: YamlFile, workload: Workload, prices: Prices) -> Iterator[str]:
    offers = {offer.id: offer for offer in prices.offers}
    for index, candidate in enumerate(workload.candidates):
        for position, name in enumerate(candidate.offers):
            if name not in offers:
                problem = f"names {name}, which {workload.prices} lacks. "
                problem += _offer_hint(name, offers)
            elif name in candidate.offers[:position]:
                problem = f"repeats {name}. Keep one."
            else:
                problem = _misfit(candidate, offers[name])
                problem = problem or _burst_problem(workload, prices, offers, candidate, name)
            if problem:
                yield file.problem(["candidates", index, "offers", position], problem)


def _burst_problem(
    workload: Workload, prices: Prices, offers: Mapping[str, Offer], candidate: Candidate, own: str
) -> str:
    owned = offers[own]
    if not (owned.own and (name := owned.own.burst_to)):
        return ""
    bursts = f"names {owned.id}, which bursts to {name},"
    if not KINDS[workload.kind].can_burst:
        return f"{bursts} and {workload.kind} work stays on its own device. Remove burst_to."
    if (rented := offers.get(name)) is None:
        return f"{bursts} which {workload.prices} lacks. {_offer_hint(name, offers)}"
    if not (rented.api or (rented.rent and rented.rent.hourly)):
        return f"{bursts} which is not paid by the hour. Name one with rent.hourly, or an API."
    first, *others = burst_candidates(candidate, name, workload.candidates)
    if others:
        return (
            f"{bursts} which both {first.name} and {others[0].name} name. "
            "Give the one that should take the overflow an offer of its own."
        )
    if name in first.offers:
        return ""
    devices = owned.accelerator, rented.accelerator
    is_alike = devices[0] == devices[1] or (all(devices) and same_accelerator(*map(str, devices)))
    if rented.api or not is_alike or _misfit(candidate, rented):
        return f"{bursts} on which {candidate.name} cannot run. Add a candidate that names {name}."
    if prices.exchange_rate(rented) is None:
        return f"{bursts} which is priced in {rented.currency}. Add that to exchange_rates."
    return ""


def _offer_hint(name: str, own: Collection[str]) -> str:
    if near := difflib.get_close_matches(name.lower(), [*own, *bundled_offers()], n=1):
        return f"Did you mean {near[0]}?"
    if 0 < len(own) <= MAX_OFFERS_LISTED:
        return did_you_mean(name, own)
    return "Add that offer, or name one that `chiptrial prices book` lists."


def _misfit(candidate: Candidate, offer: Offer) -> str:
    if offer.api:
        return ""
    if candidate.device != "cpu" and offer.accelerator is None:
        return f"names {offer.id}, which has no accelerator. Choose an offer with one."
    if candidate.replicas_on(offer) == 0:
        need = "threads" if candidate.device == "cpu" else "devices_per_replica"
        return (
            f"names {offer.id}, whose node cannot hold one replica. "
            f"Lower {need}, or state the offer's cores and devices."
        )
    return ""
