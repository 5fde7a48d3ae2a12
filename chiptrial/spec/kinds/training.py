"""A training workload: its demand, recipe and gates, their checks, and what its runs come to."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field

from chiptrial.spec.base import Count, NonNegative, Positive, Share, Spec, Text
from chiptrial.spec.candidate import Candidate
from chiptrial.spec.kinds.base import Jobs, KindSchema, Misfits
from chiptrial.spec.kinds.trainer import Layout
from chiptrial.spec.prices.schema import Prices
from chiptrial.spec.workload.dataset import DatasetRef

Whole = Annotated[int, Field(ge=0)]
Ending = Literal["stopped", "finished", "diverged", "timed_out", "crashed"]  # stopped by us

# The fewest whose slowest run (5), or second slowest (8 at 95%, 11 at 99%), bounds the median.
SEEDS_BY_PROFILE = {"smoke": 1, "quick": 5, "standard": 8, "rigorous": 11}


class TrainingDemand(Jobs):
    #: The runs to the quality target in the first year. Growth and the demand cases scale it.
    runs_per_year: Positive
    #: How many runs must be able to go on at once.
    concurrent_runs: Count = 1


class Recipe(Spec):
    """How every candidate trains. The optimiser is AdamW."""

    #: The rows in one step, shared out among all the processes.
    batch_size: Count = 32
    #: AdamW's learning rate after the warm-up.
    learning_rate: Positive = 5e-5
    #: AdamW's weight decay, which applies to every weight.
    weight_decay: NonNegative = 0.01
    #: The steps over which the learning rate rises from zero.
    warmup_steps: Whole = 0
    #: The learning rate after the warm-up. With `linear`, it falls to zero at `max_steps`.
    schedule: Literal["constant", "linear"] = "constant"
    #: The norm to which gradients are clipped.
    max_grad_norm: Positive = 1
    #: The dropout probability. By default it is the model's own.
    dropout: Annotated[float, Field(ge=0, lt=1)] | None = None
    #: A run that has not reached the target after this many steps counts as never converging.
    max_steps: Count = 1000
    #: A run that has not reached the target after this many seconds counts as never converging.
    max_run_s: Positive = 86_400
    #: The steps between evaluations, and so the resolution of the time to target.
    evaluate_every_steps: Count = 50
    #: The steps between checkpoints.
    checkpoint_every_steps: Count = 100
    #: How many runs each candidate makes to the target. By default it is 1 at `smoke`, 5 at
    #: `quick`, 8 at `standard` and 11 at `rigorous`.
    seeds: Annotated[int, Field(ge=3)] | None = None

    def runs_at(self, profile: str) -> int:
        return self.seeds or SEEDS_BY_PROFILE[profile]


class Goal(Spec):
    """The quality that ends a run."""

    #: The score on the evaluation rows at which a run ends. Every run but one must reach it.
    target: float
    #: The name of that score. Any other than `accuracy` needs the target `command`.
    metric: Text = "accuracy"
    #: Whether the score must fall to the target, as a loss does.
    lower_is_better: bool = False

    def is_met_by(self, value: float | None) -> bool:
        if value is None:
            return False
        return value <= self.target if self.lower_is_better else value >= self.target


class TrainingGates(Goal):
    #: The limit on the time to target, with its evaluations and checkpoints.
    max_time_s: Positive | None = None
    #: The longest time from a kill until the lost steps have been made up.
    max_recovery_s: Positive | None = None
    #: The most steps that a kill midway between two checkpoints may lose.
    max_lost_steps: Whole | None = None
    #: The least throughput of the whole job, as a share of one process's times the number of
    #: processes.
    min_scaling_efficiency: Positive | None = None
    #: The largest share of a step that may be spent on communication between processes.
    max_communication_share: Share | None = None

    def goal(self) -> Goal:
        return Goal(**self.model_dump(include=set(Goal.model_fields)))


class TrainingConditions(Spec):
    """What must be equal across candidates, beside the model and the evaluation rows."""

    recipe: Recipe
    goal: Goal

    @classmethod
    def of(cls, recipe: Recipe, gates: TrainingGates | None) -> Self | None:
        return cls(recipe=recipe, goal=gates.goal()) if gates else None


class Estimate(Spec):
    """A bound is null where the sample is too small to give one."""

    value: float
    lower: float | None
    upper: float | None


class SeedResult(Spec):
    seed: int
    time_s: float | None  # null: it never reached the target
    steps: int
    best_metric: float | None
    ending: Ending
    curve: list[tuple[float, float]]  # seconds on the clock, and the metric


class RecoveryResult(Spec):
    killed_at_step: int
    resumed_from_step: int | None  # null, like the next three: it did not come back
    lost_steps: int | None
    restart_s: float | None  # from the kill until it was ready to train
    recovery_s: float | None  # from the kill until it had made up the lost steps
    reached_target: bool
    replay_loss_difference: float | None  # the largest, between a lost step and its repeat


class ScalingPoint(Spec):
    processes: int
    step_s: Estimate
    efficiency: Estimate  # throughput, over that of one process times their number
    communication_share: Estimate | None


class TrainingResult(Spec):
    """One job takes `nodes` nodes, and on each `cores_per_node` or else `devices_per_node`."""

    metric: str
    target: float
    time_to_target_s: Estimate | None  # null: too few runs converged, and there is no score
    steps_to_target: float | None
    startup_s: float  # paid for, but not part of the time to target
    checkpoint_interval_s: float | None  # a failure loses half of it, on average
    nodes: int
    cores_per_node: int
    devices_per_node: int  # zero on a CPU
    seeds: list[SeedResult]
    recovery: RecoveryResult | None = None
    scaling: list[ScalingPoint] = []


class TrainingSchema(KindSchema):
    demand, volume = TrainingDemand, "runs_per_year"
    gates = ("training",)
    has_own_targets = True
    sections = (("training",), ("dataset", "train"))

    def misfits(self, workload: Any, prices: Prices) -> Misfits:
        goal, candidates = workload.gates.training, workload.candidates
        if goal is None:
            yield ("gates", "training"), "is missing. State the quality to reach, as {target: 0.9}."
        if workload.search:
            yield ("search",), "tunes a server. Give each way to train its own candidate."
        yield from _recipe(workload.recipe)
        if any_on_our_loop(candidates):
            yield from _own_loop(workload.task, workload.dataset, goal)
        yield from _candidates(candidates, workload.recipe.batch_size, prices)


def any_on_our_loop(candidates: list[Candidate]) -> bool:
    return any(candidate.target != "command" for candidate in candidates)


def _recipe(recipe: Recipe) -> Misfits:
    for key in ("warmup_steps", "checkpoint_every_steps"):
        if (steps := getattr(recipe, key)) >= recipe.max_steps:
            problem = f"is {steps}, and a run ends at max_steps, {recipe.max_steps}. Lower it."
            yield ("training", key), problem


def _own_loop(task: str, dataset: DatasetRef, goal: Goal | None) -> Misfits:
    or_command = "or train with target: command."
    if task != "text-classification":
        yield ("task",), f"cannot be trained by our loop. Use text-classification, {or_command}"
    if dataset.train is None:
        yield ("dataset", "train"), "is missing. Name the file of rows to train on."
    if dataset.label is None:
        yield ("dataset", "label"), "is missing. Name the column that holds the classes."
    if goal and (goal.metric != "accuracy" or goal.lower_is_better):
        yield ("gates", "training", "metric"), f"is not our loop's. Use accuracy, {or_command}"
    elif goal and goal.target > 1:
        yield ("gates", "training", "target"), "is above 1. Write an accuracy of 90% as 0.9."


def _candidates(candidates: list[Candidate], batch_size: int, prices: Prices) -> Misfits:
    for index, candidate in enumerate(candidates):
        at, layout = ("candidates", index), Layout.of(candidate)
        if candidate.replicas_per_device > 1 and candidate.device != "neuron":
            problem = "counts a Trainium chip's cores here. For processes, use devices_per_replica."
            yield (*at, "replicas_per_device"), problem
        if batch_size % layout.processes:
            problem = f"is {batch_size}, which the {layout.processes} processes of {candidate.name}"
            yield ("training", "batch_size"), f"{problem} cannot share. Use a multiple of that."
        cores = candidate.threads * layout.per_node if candidate.device == "cpu" else 0
        for offer in (each for each in prices.offers if each.id in candidate.offers):
            if offer.cores and offer.cores < cores:
                problem = f"names {offer.id}, which has {offer.cores} cores; one job takes {cores}."
                yield (*at, "offers"), f"{problem} Lower threads or devices_per_replica."
