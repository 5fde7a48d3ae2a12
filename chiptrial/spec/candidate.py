"""A candidate: a target on a device at a precision, with its settings."""

import json
import re
from typing import Annotated, Any, Literal

from pydantic import Field, SerializerFunctionWrapHandler, field_validator, model_serializer

from chiptrial.spec.base import Count, Name, NonNegative, Setting, Spec, Text
from chiptrial.spec.prices.schema import Offer
from chiptrial.spec.workload.cluster import Placement
from chiptrial.spec.workload.costs import Effort, Ratings

Precision = Literal["fp32", "tf32", "bf16", "fp16", "int16", "fp8", "int8", "int4"]
# What a trial chooses for each candidate that leaves it out.
TUNABLE = ("max_batch_size", "batch_wait_ms", "max_queue", "replicas_per_device")
BUCKETS = ("batch_buckets", "length_buckets")  # and these `settings`, where shapes are fixed
_OF_THE_MODEL = r"\{(checkpoint|chat_template)\}"  # among a command's placeholders
_CHOSEN = Field(
    description="Chosen for each candidate that leaves it out.",
    json_schema_extra=lambda schema: schema.update(default=None),
)


class OwnModel(Spec):
    """A Hub id, a folder or a `models:/` URI. Of an endpoint's, any name."""

    id: Text
    revision: Text | None = None

    def __str__(self) -> str:
        return f"{self.id} at {self.revision}" if self.revision else self.id


Requirement = Annotated[str, Field(pattern=r"^\S[^\n\r]*$")]  # a line of a requirements file


class EnvironmentChanges(Spec):
    """To the recipe from which chiptrial makes a candidate's environment."""

    add: list[Requirement] = []  # beside the target's own packages, or in place of one
    replace: list[Requirement] = []  # all of the target's own, and the core's pins with them
    core: list[Requirement] = []  # for the measuring core too, as a scorer's or a plug-in
    python_version: Annotated[str, Field(pattern=r"^3\.(1[1-9]|[2-9]\d)(\.\d+)?$")] | None = None


class Deployment(Spec):
    """The part of a candidate that can change a measurement."""

    target: Text
    device: Text = "cpu"
    accelerator: Text | None = None
    precision: Precision = "fp32"
    threads: Count = 1
    devices_per_replica: Count = 1
    replicas_per_device: Annotated[Count, _CHOSEN] = 1
    max_batch_size: Annotated[Count, _CHOSEN] = 4
    batch_wait_ms: Annotated[NonNegative, _CHOSEN] = 0
    max_queue: Annotated[Count, _CHOSEN] = 256
    python: Text | None = None
    settings: dict[str, Setting | list[Setting]] = {}  # the target's own
    model: OwnModel | None = None  # a language model in place of the workload's

    @field_validator("settings", mode="before")
    @classmethod
    def _with_body_as_json(cls, settings: Any) -> Any:
        """Settings stay flat, so that records can show them side by side."""
        if isinstance(settings, dict) and isinstance(body := settings.get("extra_body"), dict):
            return settings | {"extra_body": json.dumps(body, default=str)}
        return settings

    @property
    def left_out(self) -> list[str]:
        """The tunable settings that only hold their defaults."""
        return [name for name in TUNABLE if name not in self.model_fields_set]

    @property
    def fetched_model(self) -> OwnModel | None:
        """Its own model, unless an endpoint has that already and we only know its name."""
        command = str(self.settings.get("command"))
        is_ours_to_fetch = self.target != "endpoint" or re.search(_OF_THE_MODEL, command)
        return self.model if is_ours_to_fetch else None

    @property
    def is_stand_in(self) -> bool:
        return self.target == "endpoint" and self.settings.get("stand_in") is True

    def replicas_on(self, offer: Offer) -> int:
        """How many replicas one node of this offer holds. A hosted API counts as one."""
        if offer.api:
            return 1
        if self.device == "cpu":
            return (offer.cores or 0) // self.threads
        return offer.devices // self.devices_per_replica * self.replicas_per_device


class Candidate(Deployment):
    name: Name
    offers: Annotated[list[Name], Field(min_length=1)]
    effort: Effort = Effort()
    ratings: Ratings = Ratings()
    placement: Placement | None = None  # on an SSH host or a Ray cluster
    environment: EnvironmentChanges | None = None  # stated, it is made on this host too

    @property
    def ssh_host(self) -> str | None:
        return self.placement.ssh if self.placement else None

    def deployment(self) -> Deployment:
        return Deployment(**self.model_dump(include=set(Deployment.model_fields)))

    @model_serializer(mode="wrap")
    def _as_stated(self, dump: SerializerFunctionWrapHandler) -> Any:
        """A default that was written down would be read back as a stated setting."""
        left_out = self.left_out
        return {name: value for name, value in dump(self).items() if name not in left_out}
