"""What the kinds that serve a model share: its builds, its replicas, and quality."""

from collections.abc import Iterator
from typing import Any

from chiptrial.execution.steps import Step, StepRunner
from chiptrial.execution.worker import Result, Work
from chiptrial.inputs.workload_data import WorkloadData
from chiptrial.ml_tasks import find_task
from chiptrial.ml_tasks.base import EvalSet, Exports
from chiptrial.serve.config import ReplicaConfig
from chiptrial.serve.placement import room_for
from chiptrial.spec.candidate import BUCKETS, TUNABLE, Deployment
from chiptrial.spec.portable import portable
from chiptrial.spec.stages import Stage
from chiptrial.spec.workload.gates import OF_ONE_MODEL
from chiptrial.spec.workload.reading import TrialSpec
from chiptrial.trial.context import TrialContext
from chiptrial.trial.jobs import LoadJob, Measured, ServeJob
from chiptrial.trial.kind_trial import KindTrial, Round
from chiptrial.trial.model_steps import ModelSteps, task_plan
from chiptrial.trial.quality import QualityJob, score_candidate

_ROUGH_CAPACITY_RPS = 40
_HANG_FACTOR = 20  # a run may be extended and repeated; beyond this it has hung
_INCIDENTAL: Any = {"replica": True, "requests": True, "timeouts": {"compile_s", "start_s"}}


class ServingTrial(KindTrial):
    @classmethod
    def check_scoring(cls, spec: TrialSpec, data: WorkloadData) -> None:
        find_task(spec.workload.task).eval_sets(spec, data, None)

    @classmethod
    def exports_of(cls, context: TrialContext) -> Exports:
        return task_plan(context)[0]

    @classmethod
    def model_steps(cls, context: TrialContext, runner: StepRunner) -> ModelSteps:
        return ModelSteps(context, runner, *task_plan(context))

    def cannot_run(self) -> str:
        if self.probe.can_run and not self.room(self.deployment):
            need = "cores" if self.deployment.device == "cpu" else "devices"
            return f"This host has too few {need} for one replica."
        return super().cannot_run()

    @property
    def searched(self) -> list[str]:
        search = self.context.workload.search
        return [name for name in TUNABLE if getattr(search, name, None)]

    @property
    def to_choose(self) -> list[str]:
        """The settings of our own servers that are neither stated nor searched."""
        fixed = [*self.searched, *["replicas_per_device"] * (self.deployment.device == "cpu")]
        left_out = self.deployment.left_out if self.target.serving == "replica" else []
        return [name for name in left_out if name not in fixed]

    @property
    def untuned(self) -> Deployment:
        """A compiler that refuses one row refuses the model, and not just our first guess."""
        stated, search = self.deployment, self.context.workload.search
        if "max_batch_size" in self.to_choose:
            return stated.model_copy(update={"max_batch_size": 1})
        if search and search.max_batch_size and "max_batch_size" in stated.left_out:
            size = min(stated.max_batch_size, max(search.max_batch_size))
            return stated.model_copy(update={"max_batch_size": size})
        return stated

    @property
    def largest_batch(self) -> int:
        """One build must serve every batch size that a search may choose."""
        search = self.context.workload.search
        return max([self.untuned.max_batch_size, *(search.max_batch_size if search else [])])

    def as_built(self, deployment: Deployment) -> Deployment:
        """Only a chosen batch size and chosen buckets need a build other than the first."""
        size, is_chosen = deployment.max_batch_size, "max_batch_size" in self.to_choose
        if size == 1 or not is_chosen or self._serves_any_batch():
            size = self.largest_batch
        buckets = {key: value for key, value in deployment.settings.items() if key in BUCKETS}
        changes = {"max_batch_size": size, "settings": self.deployment.settings | buckets}
        return self.deployment.model_copy(update=changes)

    def _serves_any_batch(self) -> bool:
        return bool((first := self.runner.peek(self.compile())) and first.serves_any_batch)

    def quality(self, deployment: Deployment) -> Iterator[Round]:
        """The reference's steps, which name no candidate, and then the candidate's own."""
        exported = {step.entry for step in self.exports()}
        reference = [step for step in self.model.reference if step.entry not in exported]
        yield Round("quality", [*reference, self.scoring(deployment)])

    @property
    def eval_sets(self) -> list[EvalSet]:
        unsuited = OF_ONE_MODEL if self.deployment.model else ()
        return [each for each in self.model.eval_sets if each.metric not in unsuited]

    def scoring(self, deployment: Deployment) -> Step[Measured]:
        task, rows = self.context.task, self.model.rows
        # Nothing here is timed, so the two replicas that the failure run needs share the rows.
        fields = dict(self.serve_job(deployment)) | {"replicas": min(self.room(deployment), 2)}
        job = QualityJob(**fields, task=task.name, eval_sets=self.eval_sets)
        doing, run_s = f"{rows:,} rows", rows * task.rough_s_per_row
        return self.measurement("quality", "quality", score_candidate, job, doing, run_s, rows)

    @property
    def rough_capacity_rps(self) -> float:
        """For a forecast, until the capacity is known."""
        limits = [offer.api.max_rps or 0 for offer in self.offers if offer.api]
        return self.predicted_rps or max(limits, default=0) or _ROUGH_CAPACITY_RPS

    def room(self, deployment: Deployment) -> int:
        return room_for(deployment, self.runner.executor.host.cores, len(self.probe.devices))

    def together(self, deployment: Deployment) -> int:
        """A whole node's replicas where this host holds them, else those that share a device."""
        nodes = [deployment.replicas_on(offer) for offer in self.offers]
        least = 1 if deployment.device == "cpu" else deployment.replicas_per_device
        return max([least, *(count for count in nodes if count <= self.room(deployment))])

    def serve_job(self, deployment: Deployment) -> ServeJob:
        context, built = self.context, self.runner.folder(self.compile(deployment))
        replica = ReplicaConfig(
            job=self.model_job(deployment),
            built=built,
            folder=context.folder,
            pipeline=context.pipeline,
            host_devices=len(self.probe.devices),
            account=context.account_of(self.name, self.offers),
        )
        return ServeJob(
            replica=replica, requests=context.requests, timeouts=context.workload.timeouts
        )

    def load_job(self, deployment: Deployment, start: int, **changes: Any) -> LoadJob:
        conditions = self.context.conditions
        fields = dict(self.serve_job(deployment)) | {
            "slo": conditions.slo,
            "profile": self.context.profile,
            "seed": conditions.seed,
            "start": start,
            "replicas": self.together(deployment),
        }
        return LoadJob(**fields | changes)

    def measurement(
        self,
        stage: Stage,
        name: str,
        function: Work[Result],
        job: ServeJob,
        doing: str,
        run_s: float,
        waits: int = _HANG_FACTOR,
    ) -> Step[Result]:
        timeouts = job.timeouts
        return Step(
            name=name,
            stage=stage,
            candidate=self.name,
            function=function,
            job=job,
            rests_on=[
                self.compile(job.replica.job.deployment).entry,
                portable(job.replica.job.deployment),
                self.context.requests_sha256,
                # A gate's own dataset reaches only the job that scores it.
                {k: v for k, v in self.context.inputs_sha256.items() if not k.startswith("gates.")},
                job.model_dump(exclude=_INCIDENTAL),
                self.runner.executor.host.id,
            ],
            doing=doing,
            expected_s=self.target.rough_start_s + run_s,
            timeout_s=3 * timeouts.start_s + _HANG_FACTOR * run_s + waits * timeouts.request_s,
            is_timed=stage != "quality",
            minds_drift=stage != "quality" and self.minds_drift,
            keeps_replicas=True,
        )
