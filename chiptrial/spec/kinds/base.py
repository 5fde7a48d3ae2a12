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

    response_kb: NonNegative = 0
    request_kb: NonNegative = 0
    input_tokens: NonNegative = 0  # on average. What a trial counts replaces these and their shares
    output_tokens: NonNegative = 0
    cached_input_share: Share = 0  # of the input tokens, read from a hosted API's cache
    cache_write_share: Share = 0  # of the input tokens, written to that cache
    reasoning_share: Share = 0  # of the output tokens

    @model_validator(mode="after")
    def _shares_fit(self) -> Self:
        if self.cached_input_share + self.cache_write_share > 1 + 1e-9:
            raise ValueError(
                "has a cached_input_share and a cache_write_share that add up to over 1. Lower one."
            )
        return self


class Work(Sizes):
    growth_per_year: Annotated[float, Field(gt=-1, le=100)] = 0

    @property
    def normal_share(self) -> float:
        """There is no peak, so a normal run has the same rate."""
        return 1.0


class Jobs(Work):
    """Work that starts and ends, so that rented nodes are handed back in between."""

    node_start_minutes: NonNegative = 0  # paid for before a node works, beside the model's start
    checkpoint_minutes: Positive | None = None  # without it, an interrupted node starts over
    off_peak_share: Share = 0  # of the hours, at an offer's off_peak_hourly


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
