"""What the kinds' schemas share. Each kind has a module here, listed in `KINDS`."""

from collections.abc import Iterator
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from chiptrial.spec.base import NonNegative, Positive, Share, Spec
from chiptrial.spec.files.yaml_file import Location
from chiptrial.spec.prices.schema import Prices

HOURS_PER_YEAR = 8760

Misfits = Iterator[tuple[Location, str]]  # where in the workload file, and what is wrong there


class Sizes(Spec):
    """Those of one unit of work: an item, a request or a training run."""

    #: The size of an average response, for the prices of egress and transfer.
    response_kb: NonNegative = 0
    #: The size of an average request, for the price of transfer.
    request_kb: NonNegative = 0
    #: The tokens of an average prompt. Where a trial counts tokens, its counts replace this and the
    #: four keys after it.
    input_tokens: NonNegative = 0
    #: The tokens of an average answer.
    output_tokens: NonNegative = 0
    #: The share of the input tokens that a hosted API reads from its cache.
    cached_input_share: Share = 0
    #: The share of the input tokens that a hosted API writes to its cache.
    cache_write_share: Share = 0
    #: The share of the output tokens that are reasoning.
    reasoning_share: Share = 0

    @model_validator(mode="after")
    def _shares_fit(self) -> Self:
        if self.cached_input_share + self.cache_write_share > 1 + 1e-9:
            raise ValueError(
                "has a cached_input_share and a cache_write_share that add up to over 1. Lower one."
            )
        return self


class Work(Sizes):
    #: The yearly growth of demand, as a share. It may be negative.
    growth_per_year: Annotated[float, Field(gt=-1, le=100)] = 0

    @property
    def normal_share(self) -> float:
        """There is no peak, so a normal run has the same rate."""
        return 1.0


class Jobs(Work):
    """Work that starts and ends, so that rented nodes are handed back in between."""

    #: How long a rented node is paid for before it can work. The model's measured start is added to
    #: it.
    node_start_minutes: NonNegative = 0
    #: How often a node saves its work, which limits what a spot interruption loses. Without it, a
    #: batch node starts over, and a training run saves as often as it did in the trial.
    checkpoint_minutes: Positive | None = None
    #: The share of the on-demand hours that are paid at an offer's `off_peak_hourly`.
    off_peak_share: Share = 0


class KindSchema:
    """What a workload of one kind may state."""

    demand: type[Spec]
    volume: str  # the key of its demand that growth and the demand cases multiply
    gates: tuple[str, ...]  # a gate that no kind lists suits them all
    sections: tuple[tuple[str, ...], ...] = ()  # of the workload, which only this kind reads
    unused_inputs: tuple[str, ...] = ()  # they have defaults, which do not enter its cost
    takes_hosted_api = False
    can_burst = True
    has_own_targets = False  # they may share a name with one that serves a model

    def misfits(self, workload: Any, prices: Prices) -> Misfits:
        """Its own checks. `Workload` is built from these modules, so they cannot name it."""
        return iter(())
