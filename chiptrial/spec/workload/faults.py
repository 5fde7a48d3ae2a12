"""The faults that a workload declares, the balancer that meets them, and the gates on them."""

from typing import Annotated, Any, Literal, Self, get_args

from pydantic import Field, model_validator

from chiptrial.spec.base import Count, Name, NonNegative, Positive, Spec, Text

FaultKind = Literal[
    "kill", "freeze", "node_loss", "cut_dependency", "slow_dependency", "network", "overload",
    "rolling_update", "scale_out",
]  # fmt: skip

# No service is expected to keep its latency, or all of its requests, while one of these lasts.
BEYOND_MEANS: tuple[FaultKind, ...] = ("cut_dependency", "overload", "scale_out")
ON_REPLICAS: tuple[FaultKind, ...] = ("kill", "freeze", "node_loss", "rolling_update", "scale_out")
UNPLANNED: tuple[FaultKind, ...] = ("kill", "freeze", "node_loss")
_ON_DEPENDENCIES: tuple[FaultKind, ...] = ("cut_dependency", "slow_dependency")
ALLOW_COMMANDS = "CHIPTRIAL_ALLOW_FAULT_COMMANDS"  # a variable, which no workload can set

_TAKEN_BY: dict[str, tuple[FaultKind, ...]] = {
    "replicas": ("node_loss",),
    "dependency": _ON_DEPENDENCIES,
    "delay_ms": ("slow_dependency", "network"),
    "bandwidth_mbps": ("slow_dependency", "network"),
    "factor": ("overload",),
    "to": ("rolling_update",),
}


class FaultCommands(Spec):
    """Shell commands that bring a fault about on an endpoint. They run only when allowed."""

    #: The command that brings the fault about. What it leaves running is killed before the undo.
    inject: Text
    #: The command that ends the fault. It should return once the service is whole. Recovery counts
    #: from its start, and is at least as long as it takes.
    undo: Text
    #: A command that fails before the inject and succeeds after it. Without one, the proof is that
    #: requests failed after the inject and none before.
    confirm: Text | None = None
    #: The share of the endpoint's capacity that is left while the fault lasts. It scales the load.
    surviving_share: Annotated[float, Field(gt=0, le=1)] = 1
    #: The longest that each of these commands may take.
    timeout_s: Positive = 300


class UpdatedModel(Spec):
    #: A Hub id or a folder. By default it is the workload's model.
    id: Text | None = None
    #: A branch, tag or commit of that model.
    revision: Text = "main"


class DeclaredFault(Spec):
    #: Which fault it is.
    kind: FaultKind
    #: Its name in the gates and the record. By default it is its kind, so name a kind that you
    #: declare twice.
    name: Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]{0,39}$")] = ""
    #: The least time for which it lasts. By default the profile and the gates set that. It is not
    #: for `scale_out`.
    duration_s: Positive | None = None
    #: The longest wait for a backlog to clear once the fault has ended.
    watch_s: Positive = 60
    #: For `node_loss`, how many replicas die together. By default it is as many as the candidate's
    #: largest node holds.
    replicas: Count | None = None
    #: For `cut_dependency` and `slow_dependency`, the name of one of the pipeline's dependencies.
    dependency: Text | None = None
    #: For `network` and `slow_dependency`, the time added to each round trip.
    delay_ms: Annotated[float, Field(ge=1)] | None = None
    #: For `network` and `slow_dependency`, the link's speed each way, which its connections share.
    bandwidth_mbps: Positive | None = None
    #: For `overload`, the load as a multiple of the peak. It is 2 by default.
    factor: Annotated[float, Field(gt=1, le=100)] | None = None
    #: For `rolling_update`, the model to update to. By default it is the same model again.
    to: UpdatedModel | None = None
    #: Your own shell commands that bring this fault about on an endpoint, by the candidate's name.
    #: They run only with `--allow-fault-commands`.
    commands: dict[Name, FaultCommands] = {}

    @model_validator(mode="before")
    @classmethod
    def _named(cls, stated: Any) -> Any:
        stated = {"kind": stated} if isinstance(stated, str) else stated
        if isinstance(stated, dict) and stated.get("kind") in get_args(FaultKind):
            return {"name": stated["kind"]} | stated
        return stated

    @model_validator(mode="after")
    def _has_its_own_keys(self) -> Self:
        for key, kinds in _TAKEN_BY.items():
            if getattr(self, key) is not None and self.kind not in kinds:
                raise ValueError(f"has {key}, which is for {' and '.join(kinds)}. Remove it.")
        if self.kind in _ON_DEPENDENCIES and not self.dependency:
            raise ValueError("needs a dependency. Name one of the pipeline's.")
        if self.kind in _TAKEN_BY["delay_ms"] and not (self.delay_ms or self.bandwidth_mbps):
            raise ValueError("slows nothing. Give delay_ms, bandwidth_mbps or both.")
        if self.duration_s and self.kind == "scale_out":
            raise ValueError("lasts until the new replica serves. Remove duration_s.")
        if self.commands and self.kind in ("overload", "scale_out"):
            raise ValueError("is made by the load itself, and takes no commands. Remove them.")
        return self

    @property
    def surge(self) -> float:
        return self.factor or 2

    def run_names(self, candidate: str = "") -> list[str]:
        """A rolling update is two runs, unless a candidate's commands roll it out and back."""
        if self.kind != "rolling_update" or candidate in self.commands:
            return [self.name]
        return [self.name, "rollback" if self.name == self.kind else f"{self.name}_rollback"]

    def for_everyone(self) -> Self:
        """Without the commands, which are how one candidate comes by the same fault."""
        return self.model_copy(update={"commands": {}})


KILL = DeclaredFault(kind="kill")


class BalancerPolicy(Spec):
    #: The time between checks of a replica's ready page.
    health_interval_s: Annotated[float, Field(ge=0.05)] = 0.25
    #: How long a check may take, so a frozen replica is found no sooner. A replica that is taken
    #: out for this loses its requests in flight.
    health_timeout_s: Positive = 2
    #: The failed checks in a row that take a replica out. A refused connection does so at once.
    unhealthy_after: Count = 1
    #: The good checks in a row that put a replica back.
    healthy_after: Count = 1
    #: How often a request that got no part of an answer is sent again, to another replica if there
    #: is one. A stream that has begun is never retried.
    retries: Annotated[int, Field(ge=0, le=10)] = 0
    #: HTTP statuses that are retried too, such as `[502, 503]`.
    retry_statuses: list[Annotated[int, Field(ge=400, le=599)]] = []
    #: How long a rolling update waits for requests in flight before it stops a replica.
    drain_s: NonNegative = 30


class FaultLimits(Spec):
    """One fault's gates, in place of those for every fault."""

    #: The longest that a candidate may take to recover from this fault.
    max_recovery_s: NonNegative | None = None
    #: The most requests that this fault may lose.
    max_dropped_requests: Annotated[int, Field(ge=0)] | None = None
    #: Whether the time gates must hold while this fault lasts.
    survivors: bool | None = None


class NodeFailures(Spec):
    #: How often you expect each node of this offer to fail.
    node_failures_per_year: NonNegative | None = None
    #: How long it takes to replace a node of this offer.
    replacement_hours: NonNegative | None = None


class AvailabilityGate(Spec):
    #: The least share of the time in which enough nodes for the peak are up.
    min: Annotated[float, Field(gt=0, lt=1)]
    #: How often you expect each node to fail.
    node_failures_per_year: NonNegative
    #: How long it takes until there is a node to restart on.
    replacement_hours: NonNegative
    #: Other figures for the nodes of single offers, by the offer's id.
    by_offer: dict[Name, NodeFailures] = {}

    def for_offer(self, offer: str) -> Self:
        own = self.by_offer.get(offer, NodeFailures())
        return self.model_copy(update=own.model_dump(exclude_none=True))
