"""What a replica is told when it starts, and what it tells of itself."""

import math
from pathlib import Path
from typing import Self

from pydantic import Field

from chiptrial.errors import CandidateError
from chiptrial.meters.spending import Account
from chiptrial.meters.system import Cgroups
from chiptrial.serve.placement import usable_cores
from chiptrial.spec.base import Spec
from chiptrial.spec.builds import Readback
from chiptrial.spec.candidate import Deployment
from chiptrial.spec.workload.generation import GenerationEvidence
from chiptrial.spec.workload.pipeline import PipelineJob
from chiptrial.targets.base import ModelJob

MODEL_NAME = "model"
READY_PATH = "/v2/health/ready"
STATUS_PATH = "/chiptrial/status"
SERVING_SETTINGS = {"threads", "max_batch_size", "batch_wait_ms", "max_queue"}
UNREPORTED = "not reported"
NO_READBACK = Readback(device=UNREPORTED, precision=UNREPORTED)  # the server has no way to tell


class ReplicaConfig(Spec):
    job: ModelJob
    built: Path
    folder: Path = Path()  # the workload's, where an endpoint's command runs
    pipeline: PipelineJob | None = None
    host_devices: int = 0  # all that the probe found, among which the host's cores are shared
    account: Account | None = None  # of a hosted API, under a cap on spending
    port: int | None = None  # of a deployed one; in a trial, any that is free


class ReplicaStatus(Spec):
    readback: Readback
    memory_bytes: int | None  # the peak: resident on a CPU, else on the device
    notes: list[str] = Field(default_factory=list)  # what a reader of its figures must know
    generation: GenerationEvidence | None = None
    settings: dict[str, float] = Field(default_factory=dict)  # those in force, for an audit
    cores: float | None = None  # that it may use

    @classmethod
    def of_this_process(cls, job: ModelJob, readback: Readback, memory_bytes: int | None) -> Self:
        return cls(
            readback=readback,
            memory_bytes=memory_bytes,
            settings=job.deployment.model_dump(include=SERVING_SETTINGS),
            cores=min(len(usable_cores()), Cgroups().cpu_limit_cores() or math.inf),
        )


def check_readback(readback: Readback, deployment: Deployment) -> None:
    if readback.device == UNREPORTED:
        return
    if readback.device != deployment.device:
        raise CandidateError(
            f"The runtime chose {readback.device} instead of {deployment.device}, "
            "so nothing was measured in that device's name."
        )
    if readback.precision != deployment.precision:
        raise CandidateError(
            f"The runtime computes in {readback.precision} on this device, not in "
            f"{deployment.precision}. Choose a precision that it has, or another host."
        )
