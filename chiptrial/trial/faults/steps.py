"""One candidate's failure steps: one for each declared fault, so each is cached by itself."""

import dataclasses
from typing import Any

from chiptrial.execution.steps import Step
from chiptrial.spec.candidate import Deployment
from chiptrial.spec.workload.faults import ON_REPLICAS, DeclaredFault, FaultKind
from chiptrial.trial.context import open_context
from chiptrial.trial.failure import measure_failure
from chiptrial.trial.jobs import FaultJob, Measured
from chiptrial.trial.model_steps import ModelSteps, task_plan
from chiptrial.trial.rates import planned_requests
from chiptrial.trial.serving_trial import ServingTrial

_ROUGH_WATCH_S = 4
_MOST_RUNS = 6  # a run and its extension, each repeated if the generator was its limit
_DOING: dict[FaultKind, str] = {
    "kill": "killing a replica",
    "freeze": "freezing a replica",
    "node_loss": "losing a node",
    "cut_dependency": "cutting a dependency",
    "slow_dependency": "slowing a dependency",
    "network": "slowing the network",
    "overload": "overloading it",
    "rolling_update": "a rolling update and its rollback",
    "scale_out": "scaling out from cold",
}


class FaultSteps:
    def __init__(self, steps: ServingTrial) -> None:
        self._steps, self._workload = steps, steps.context.workload
        self._updated = {
            fault.name: self._with_model(index, fault)
            for index, fault in enumerate(self._workload.faults)
            if fault.to and steps.target.serving != "url" and steps.name not in fault.commands
        }

    def of(self, deployment: Deployment, start: int, peak_rps: float) -> list[Step[Any]]:
        found: list[Step[Any]] = []
        for fault in filter(self._applies, self._workload.faults):
            job = self._job(fault, deployment, start, peak_rps)
            step = self._step(job)
            if updated := self._updated.get(fault.name):
                replica = updated.serve_job(deployment).replica
                to = {"updated": replica, "updated_commit": updated.context.source.commit}
                rests_on = [*step.rests_on, updated.compile(deployment).entry]
                step = dataclasses.replace(step, job=job.model_copy(update=to), rests_on=rests_on)
                found += [*updated.exports(), updated.compile(deployment)]
            found.append(step)
        return found

    def _applies(self, fault: DeclaredFault) -> bool:
        if self._steps.name in fault.commands:
            return True
        return self._steps.target.serving != "url" or fault.kind not in ON_REPLICAS

    def _job(
        self, fault: DeclaredFault, deployment: Deployment, start: int, peak_rps: float
    ) -> FaultJob:
        commands = fault.commands.get(self._steps.name)
        replicas, lost = (1, 0) if commands else self._fleet(fault, deployment)
        load = self._steps.load_job(deployment, start, peak_rps=peak_rps, replicas=replicas)
        return FaultJob(
            **dict(load),
            fault=fault.for_everyone(),
            balancer=self._workload.balancer,
            lost=lost,
            commands=commands,
            is_a_url=self._steps.target.serving == "url",
        )

    def _fleet(self, fault: DeclaredFault, deployment: Deployment) -> tuple[int, int]:
        """How many replicas run, and how many of them are away at once."""
        together, room = self._steps.together(deployment), self._steps.room(deployment)
        if fault.kind not in ON_REPLICAS:
            return together, 0
        if fault.kind != "node_loss":
            return min(max(together, 2), room), 1
        node = fault.replicas or max(map(deployment.replicas_on, self._steps.offers))
        return min(2 * node, room), min(node, room)

    def _step(self, job: FaultJob) -> Step[Measured]:
        size = planned_requests(job, job.profile.survivor_requests, job.rate_rps)
        hold_s = job.fixed_s or max(size / job.rate_rps, job.fault.duration_s or 0)
        runs, restarts = len(job.fault.run_names()), job.replicas if job.lost else 0
        restart_s = self._steps.target.rough_start_s if restarts else 0
        run_s = runs * (hold_s + job.profile.warmup_s + _ROUGH_WATCH_S + restart_s)
        doing = _DOING[job.fault.kind]
        step = self._steps.measurement("failure", "failure", measure_failure, job, doing, run_s)
        waits_s = job.fault.watch_s + restarts * (job.timeouts.start_s + job.balancer.drain_s)
        waits_s += 4 * job.commands.timeout_s if job.commands else 0
        timeout_s = (step.timeout_s or 0) + _MOST_RUNS * runs * waits_s
        return dataclasses.replace(step, timeout_s=timeout_s)

    def _with_model(self, index: int, fault: DeclaredFault) -> ServingTrial:
        """The same candidate, with the model that the update goes to."""
        assert fault.to
        steps, context = self._steps, self._steps.context
        model = self._workload.model.model_copy(update=fault.to.model_dump(exclude_none=True))
        spec = context.spec.with_model(model, ("faults", index, "to"), faults=[])  # it only serves
        updated = open_context(spec, context.data, context.profile)
        model_steps = ModelSteps(updated, steps.runner, *task_plan(updated))
        return dataclasses.replace(steps, context=updated, model=model_steps)
