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
_CHOSEN = Field(json_schema_extra=lambda schema: schema.update(default=None))


class OwnModel(Spec):
    """A Hub id, a folder or a `models:/` URI. Of an endpoint's, any name."""

    #: A Hub id, a folder or a `models:/` URI. For an endpoint's own model, it may be any name.
    id: Text
    #: A branch, tag or commit of that model.
    revision: Text | None = None

    def __str__(self) -> str:
        return f"{self.id} at {self.revision}" if self.revision else self.id


Requirement = Annotated[str, Field(pattern=r"^\S[^\n\r]*$")]  # a line of a requirements file


class EnvironmentChanges(Spec):
    """To the recipe from which chiptrial makes a candidate's environment."""

    #: More lines of a requirements file. One that names a package of the target's recipe takes its
    #: place.
    add: list[Requirement] = []
    #: Requirements in place of all of the target's own. Beside them, the environment gets only what
    #: a replica imports, in any version that fits.
    replace: list[Requirement] = []
    #: Packages that the measuring core needs too: a plug-in, or what your scorer, model class or
    #: pipeline imports.
    core: list[Requirement] = []
    #: The version of Python in the target's environment, such as "3.12". The core has your own
    #: host's.
    python_version: Annotated[str, Field(pattern=r"^3\.(1[1-9]|[2-9]\d)(\.\d+)?$")] | None = None


class Deployment(Spec):
    """The part of a candidate that can change a measurement."""

    #: The compiler and runtime, such as `onnxruntime` or `vllm`.
    target: Text
    #: The kind of device, such as `cpu`, `cuda`, `rocm`, `tpu` or `neuron`. It is read back from
    #: the runtime, and nothing is measured if the runtime chose another.
    device: Text = "cpu"
    #: The model of the device, such as `L4`. Each of the candidate's offers must have the same one.
    accelerator: Text | None = None
    #: The number format to compute in. It is read back from the runtime, as the device is.
    precision: Precision = "fp32"
    #: The cores of one replica. A CPU node holds `cores // threads` replicas.
    threads: Count = 1
    #: The devices that one replica is split over. In training, it is the number of processes on
    #: each host.
    devices_per_replica: Count = 1
    #: How many replicas share one accelerator. Left out, the trial chooses it.
    replicas_per_device: Annotated[Count, _CHOSEN] = 1
    #: The most rows, or sequences, that a replica runs at once. Left out, the trial chooses it.
    max_batch_size: Annotated[Count, _CHOSEN] = 4
    #: How long the oldest row waits for a batch to fill. Left out, the trial chooses it.
    batch_wait_ms: Annotated[NonNegative, _CHOSEN] = 0
    #: How many rows may wait before a replica refuses requests. Left out, the trial chooses it.
    max_queue: Annotated[Count, _CHOSEN] = 256
    #: Another interpreter to compile and serve in, for a vendor's stack whose versions conflict
    #: with chiptrial's.
    python: Text | None = None
    #: The target's own settings.
    settings: dict[str, Setting | list[Setting]] = {}
    #: A language model that this candidate serves in place of the workload's.
    model: OwnModel | None = None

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
    #: The candidate's name in commands and reports.
    name: Name
    #: The ids of the offers to price it on, from your price file or the bundled price book.
    offers: Annotated[list[Name], Field(min_length=1)]
    #: The labour that it needs, in days at `costs.engineer_day`.
    effort: Effort = Effort()
    #: Your own ratings of it, from 1 (worst) to 5. They count only as far as `weights` says.
    ratings: Ratings = Ratings()
    #: Where it is measured: on an SSH host, or on certain nodes of a Ray cluster.
    placement: Placement | None = None
    #: Changes to the Python environment that chiptrial makes for it. Stating this, even as `{}`,
    #: also has the environment made on your own host or a Ray node.
    environment: EnvironmentChanges | None = None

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
