"""A training candidate's settings, and the processes and hosts that it takes."""

import re
import shlex
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from chiptrial.spec.base import Count, Spec, Text
from chiptrial.spec.candidate import Deployment


def _as_words(command: object) -> object:
    try:
        return shlex.split(command) if isinstance(command, str) else command
    except ValueError:
        raise ValueError("has an unclosed quote. Close it, or write a list of words.") from None


Words = Annotated[list[str], BeforeValidator(_as_words), Field(min_length=1)]


class HostSettings(Spec):
    #: The hosts of a job that spans several. Run chiptrial on the first of them.
    hosts: list[Annotated[str, Field(pattern=r"^\w[\w.:@-]*$")]] = []
    #: The command that starts a job on `{host}`, in place of ssh. It must take one shell line and
    #: pass its standard input on.
    launcher: Words = ["ssh", "-o", "BatchMode=yes", "{host}"]

    @model_validator(mode="after")
    def _has_several(self) -> Self:
        if len(self.hosts) == 1:
            raise ValueError("names one host. List this host and then the others, or remove hosts.")
        return self


class CommandSettings(HostSettings):
    #: Your training command, with placeholders such as `{python}`, `{seed}` and `{checkpoints}`.
    command: Words
    #: Whether several processes are started by `torchrun`. With false, the command starts once on
    #: each host.
    torchrun: bool = True
    #: A regular expression with one group, which finds the metric in the script's own output.
    metric_pattern: Text | None = None
    #: Patterns of further files whose change should train again.
    files: list[Text] = []

    @field_validator("metric_pattern")
    @classmethod
    def _has_one_group(cls, pattern: str) -> str:
        try:
            groups = re.compile(pattern).groups
        except re.error as error:
            raise ValueError(f"is not a regular expression: {error}.") from None
        if groups != 1:
            raise ValueError("needs one group, around the number, as in accuracy=([0-9.]+).")
        return pattern


class Layout(Spec):
    """A process here is one copy of the model, though JAX drives a host's from one interpreter."""

    nodes: Count = 1
    per_node: Count = 1

    @property
    def processes(self) -> int:
        return self.nodes * self.per_node

    @classmethod
    def of(cls, deployment: Deployment) -> Self:
        hosts = deployment.settings.get("hosts")
        return cls(
            nodes=len(hosts) if hosts and isinstance(hosts, list) else 1,
            per_node=deployment.devices_per_replica * deployment.replicas_per_device,
        )
