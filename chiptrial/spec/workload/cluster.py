"""What a workload says about other hosts: reached by SSH, in a Ray cluster, or rented."""

from typing import Literal, Self

from pydantic import field_validator, model_validator

from chiptrial.spec.base import Count, NonNegative, Positive, Spec, Text


class Placement(Spec):
    """A candidate's own host, or what its Ray node must have beside its accelerator."""

    ssh: Text | None = None  # whatever `ssh` takes as its destination
    labels: dict[Text, Text] = {}  # Ray's, of the node
    resources: dict[Text, Positive] = {}  # Ray's custom ones

    @field_validator("ssh")
    @classmethod
    def _is_a_destination(cls, host: str | None) -> str | None:
        if host and (host.startswith("-") or host.split() != [host]):
            raise ValueError(
                "is not a host. Give NAME, USER@NAME or ssh://NAME:PORT, and put options in your "
                "SSH config or in CHIPTRIAL_SSH."
            )
        return host

    @model_validator(mode="after")
    def _is_in_one_place(self) -> Self:
        if self.ssh and (self.labels or self.resources):
            raise ValueError("has both ssh and Ray's labels or resources. Keep one.")
        return self


class ClusterSettings(Spec):
    wait_s: NonNegative = 300  # for a host to appear or come back, or for others' work to leave it
    ship: list[Text] = []  # files and folders that a node needs and the workload does not name
    hub_model: Literal["ship", "fetch"] | None = None  # sent from here, or fetched by each node
    spot: bool = False  # rent spot machines, which may be taken away during a trial
    disk_gb: Count = 256  # of a rented machine
    max_hours: Positive | None = None  # that one is kept; five times its forecast by default
