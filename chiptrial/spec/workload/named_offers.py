"""The offers that price a workload: those that its candidates name, and those they burst to."""

from collections.abc import Iterable

from chiptrial.spec.candidate import Candidate
from chiptrial.spec.prices.schema import Prices
from chiptrial.spec.workload.schema import Workload


def named_offers(workload: Workload, prices: Prices) -> set[str]:
    named = {name for candidate in workload.candidates for name in candidate.offers}
    owned = (offer.own for offer in prices.offers if offer.id in named and offer.own)
    return named | {own.burst_to for own in owned if own.burst_to}


def burst_candidates(owner: Candidate, offer: str, every: Iterable[Candidate]) -> list[Candidate]:
    """Those that could serve the owner's overflow on that offer. More than one is an error."""
    if offer in owner.offers:
        return [owner]
    return [each for each in every if offer in each.offers] or [owner]
