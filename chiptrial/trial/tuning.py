"""Tuning: the settings that are left out are chosen, and then the workload's `search` runs."""

import itertools
from abc import abstractmethod
from pathlib import Path

from chiptrial.errors import CandidateError
from chiptrial.execution.steps import Step
from chiptrial.serve.placement import room_for
from chiptrial.serve.replicas import running
from chiptrial.spec.base import Spec, digest
from chiptrial.spec.candidate import Deployment
from chiptrial.spec.record.results import GENERATOR_WAS_LIMIT, TuningTrial
from chiptrial.spec.workload.schema import SettingsSearch
from chiptrial.stats.capacity import StartCapacity, usable_trials
from chiptrial.trial.choosing import Chooser, Goal, from_server_defaults
from chiptrial.trial.jobs import LoadJob
from chiptrial.trial.kind_trial import Steps, Tuned
from chiptrial.trial.rates import search_capacity, search_s
from chiptrial.trial.serving_trial import ServingTrial

Settings = dict[str, float]

_TUNING_TRIALS = 3
_OWN = "settings."  # before the name of a target's own setting


class Tried(Spec):
    rps_per_unit: float | None  # None: the generator was the limit


class TunedTrial(ServingTrial):
    """Of a kind whose candidates are each measured at their best."""

    @abstractmethod
    def goal(self) -> Goal: ...

    @property
    def predicted_rps(self) -> float | None:
        best = max((trial.rps_per_unit or 0 for trial in self.tuned.trials), default=0)
        return best / per_unit(self.tuned.deployment, 1) or super().predicted_rps

    @property
    def promised_rps(self) -> float | None:
        """A language model's server has no prediction, and tuning has sent it the quality rows."""
        if self.predicted_rps or not self.context.task.generates_text:
            return self.predicted_rps
        scored = self.runner.peek(self.scoring(self.tuned.deployment))
        return scored.generation.scored_rps if scored and scored.generation else None

    def rate_settings(self, deployment: Deployment) -> Step[Tried]:
        """The step that rates one point of `search`: by default, a short capacity search."""
        profile = self.context.profile.model_copy(update={"capacity_trials": _TUNING_TRIALS})
        job = self.load_job(deployment, 0, profile=profile)
        return self.measurement(
            "tune", "tuning", try_settings, job, "serving settings", search_s(job)
        )

    def tune(self) -> Steps[None]:
        tuned = self.tuned
        if self.target.serving != "replica":  # the settings are our own servers'
            return
        build = self.runner.peek(self.compile()) or (yield self.compile())
        if self.context.task.api == "openai":
            tuned.deployment, tuned.choice = yield from from_server_defaults(self, build)
        else:
            chooser = Chooser(self, self.goal(), build)
            yield from chooser.choose()
            tuned.deployment, tuned.choice = chooser.deployment, chooser.choice
        if search := self.context.workload.search:
            yield from self._search(search, tuned)
        # The rest of the device stands idle and is priced, however busy these replicas are.
        if tuned.deployment.replicas_per_device < (self.probe.replicas_per_device or 0):
            rising = ["replicas_per_device", *tuned.choice.still_rising]
            tuned.choice = tuned.choice.model_copy(update={"still_rising": rising})

    def _search(self, search: SettingsSearch, tuned: Tuned) -> Steps[None]:
        cores = [offer.cores for offer in self.offers if offer.cores]
        max_threads, start = min([self.runner.executor.host.cores, *cores]), tuned.deployment
        own = self.target.serving_settings
        search = search.model_copy(update={"devices_per_replica": self.parallel_sizes})
        while settings := next_settings(search, start, tuned.trials, max_threads, own):
            yield from self.try_point(start, settings)
        if tuned.choice and tuned.deployment != start:  # it was for other settings
            tuned.choice = tuned.choice.model_copy(update={"predicted_rps": None})

    def try_point(self, start: Deployment, settings: Settings) -> Steps[float]:
        """Its rate, or 0 if it has none. The best point so far becomes the deployment."""
        step, tuned = self.rate_settings(with_settings(start, settings)), self.tuned
        try:
            rate = (yield step).rps_per_unit
            note = "" if rate is not None else GENERATOR_WAS_LIMIT
        except CandidateError as error:  # such as a batch too large for the device
            rate, note = None, str(error)
        if rate is None:
            self.runner.executor.disown(step)
        tuned.trials.append(TuningTrial(settings=settings, rps_per_unit=rate, note=note))
        tuned.deployment = with_settings(start, best_settings(tuned.trials) or {})
        return rate or 0


def search_axes(
    search: SettingsSearch, deployment: Deployment, own: Settings
) -> dict[str, list[float]]:
    axes = search.model_dump(exclude={"trials", "settings"})
    # Only those that a server reads when it starts: the search compiles nothing again.
    axes |= {_OWN + key: values for key, values in search.settings.items() if key in own}
    if deployment.device == "cpu":
        del axes["replicas_per_device"]  # there, threads decide how many replicas a node holds
    return {name: sorted(set(values)) for name, values in axes.items() if values}


def with_settings(deployment: Deployment, settings: Settings) -> Deployment:
    fields = deployment.model_dump()
    for name, value in settings.items():
        section = fields["settings"] if name.startswith(_OWN) else fields
        section[name.removeprefix(_OWN)] = int(value) if value % 1 == 0 else value
    return Deployment.model_validate(fields)


def next_settings(
    search: SettingsSearch,
    deployment: Deployment,
    tried: list[TuningTrial],
    max_threads: int,
    own: Settings | None = None,
) -> Settings | None:
    """The untried point nearest the best so far, starting nearest the candidate's own settings.

    The budget is always spent, so that no candidate gets more tuning than another. `own` has
    the target's settings that may be searched, each at the candidate's value.
    """
    axes = search_axes(search, deployment, own or {})
    grid = (dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values()))
    seen = [trial.settings for trial in tried]
    left = [p for p in grid if p not in seen and p.get("threads", 1) <= max_threads]
    if len(tried) >= search.trials or not left or not axes:
        return None
    stated = dict(deployment) | {_OWN + key: value for key, value in (own or {}).items()}
    centre = best_settings(tried) or {
        name: min(values, key=lambda value: abs(value - stated[name]))
        for name, values in axes.items()
    }

    def distance(point: Settings) -> tuple[int, str]:
        steps = (abs(v.index(point[name]) - v.index(centre[name])) for name, v in axes.items())
        return sum(steps), digest(point)  # the hash breaks ties without favouring one setting

    return min(left, key=distance)


def best_settings(tried: list[TuningTrial]) -> Settings | None:
    served = [trial for trial in tried if trial.rps_per_unit]
    return max(served, key=lambda trial: trial.rps_per_unit or 0).settings if served else None


def try_settings(job: LoadJob, out: Path) -> Tried:
    """Capacity for each core or device, since those are what a node's price buys."""
    deployment = job.replica.job.deployment
    with running(job.replica, job.replicas, job.timeouts.start_s) as replicas:
        trials = search_capacity(job, replicas, "tuning")
    if not usable_trials(trials, job.slo):
        return Tried(rps_per_unit=None)
    replica_rps = StartCapacity(trials, job.slo).estimate_rps / job.replicas
    return Tried(rps_per_unit=per_unit(deployment, replica_rps))


def per_unit(deployment: Deployment, replica_rps: float) -> float:
    units = deployment.threads if deployment.device == "cpu" else deployment.devices_per_replica
    return replica_rps * room_for(deployment, units, units) / units
