"""What a replica is told when it starts, and what it tells of itself."""

from pathlib import Path

from pydantic import Field

from chiptrial.meters.spending import Account
from chiptrial.spec.base import Spec
from chiptrial.spec.builds import Readback
from chiptrial.spec.workload.generation import GenerationEvidence
from chiptrial.spec.workload.pipeline import PipelineJob
from chiptrial.targets.base import ModelJob

MODEL_NAME = "model"
READY_PATH = "/v2/health/ready"
STATUS_PATH = "/chiptrial/status"
UNREPORTED = "not reported"
NO_READBACK = Readback(device=UNREPORTED, precision=UNREPORTED)  # the server has no way to tell


class ReplicaConfig(Spec):
    job: ModelJob
    built: Path
    folder: Path = Path()  # the workload's, where an endpoint's command runs
    pipeline: PipelineJob | None = None
    host_devices: int = 0  # all that the probe found, among which the host's cores are shared
    account: Account | None = None  # of a hosted API, under a cap on spending


class ReplicaStatus(Spec):
    readback: Readback
    memory_bytes: int | None  # the peak: resident on a CPU, else on the device
    notes: list[str] = Field(default_factory=list)  # what a reader of its figures must know
    generation: GenerationEvidence | None = None
