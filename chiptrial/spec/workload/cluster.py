"""What a workload says about other hosts: reached by SSH, in a Ray cluster, or rented."""

from typing import Literal, Self

from pydantic import field_validator, model_validator

from chiptrial.spec.base import Count, NonNegative, Positive, Spec, Text


class Placement(Spec):
    """A candidate's own host, or what its Ray node must have beside its accelerator."""

    #: The host to measure on, as `ssh` takes it: `NAME`, `USER@NAME` or `ssh://NAME:PORT`.
    ssh: Text | None = None
    #: Labels that the candidate's Ray node must have.
    labels: dict[Text, Text] = {}
    #: Custom resources that the candidate's Ray node must have.
    resources: dict[Text, Positive] = {}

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
    #: How long to wait for a host to appear or come back, or for others' work to leave it. The
    #: candidate is then not measured.
    wait_s: NonNegative = 300
    #: Files and folders that a host needs and that the workload does not name.
    ship: list[Text] = []
    #: Whether a Hub model is downloaded here and sent (`ship`), or fetched by each host at the same
    #: commit (`fetch`). The default is `fetch` for text generation and otherwise `ship`. No token
    #: is sent, so a gated model on a rented machine needs `ship`.
    hub_model: Literal["ship", "fetch"] | None = None
    #: Whether to rent spot machines, which may be taken away during a trial. They still count
    #: against the cap at the on-demand price.
    spot: bool = False
    #: The size of each rented machine's disk.
    disk_gb: Count = 256
    #: The longest that a rented machine is kept, if the cap can pay for that. By default it is five
    #: times the forecast.
    max_hours: Positive | None = None
