"""What every target provides, and what a tensor runtime adds: a model loaded in our replica."""

import importlib.metadata
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal

from numpy.typing import NDArray

from chiptrial.models.exported import ModelFormat, Signature
from chiptrial.spec.base import Setting, Spec
from chiptrial.spec.builds import Build, Readback
from chiptrial.spec.candidate import Deployment

Tensors = Mapping[str, NDArray[Any]]
NamedSettings = dict[str, dict[str, Setting | list[Setting]]]
# What answers requests: a server that we set up, the user's command, or one that is up already.
Serving = Literal["replica", "command", "url"]


class Probe(Spec):
    """What this host can do for one deployment."""

    can_compile: bool
    can_run: bool
    missing: str = ""  # what is lacking, and how to get it
    devices: list[str] = []  # the name of each accelerator; empty for a CPU
    versions: dict[str, str] = {}  # a change in any of these redoes the candidate's work
    replicas_per_device: int | None = None  # that fill a device, where its design settles that


class Stack(Spec):
    """What a target needs beyond the measuring core: the recipe of its environment."""

    packages: list[str] = []  # as pip takes them
    is_apart: bool = False  # their pins conflict with the core's, so they are all that it gets
    lacks: str = ""  # what it needs that no public package holds, so that no machine is rented


class ModelJob(Spec):
    """A deployment, and the exported model that it starts from."""

    deployment: Deployment
    prepared: Path  # the signature and the tokenizer
    model: Path  # in the target's `model_format`
    calibration: Path | None = None  # a JSON list of texts, none of them an evaluation row
    files: dict[str, Path] = {}  # where each of the target's `file_settings` points
    task: str | None = None  # one name may stand for a different target in each
    listens_on: str = "127.0.0.1"  # another address only once it is deployed

    @property
    def signature(self) -> Signature:
        return Signature.read(self.prepared)

    @property
    def most_rows(self) -> int:
        """Of one batch of tensors. A request may fill several, as a query does with passages."""
        return self.deployment.max_batch_size * self.signature.most_parts


class Runtime(ABC):
    """A loaded model. One thread calls it at a time."""

    @abstractmethod
    def run(self, inputs: Tensors) -> NDArray[Any]:
        """Logits for a batch, returned only once the device has finished."""

    @abstractmethod
    def readback(self) -> Readback:
        """The device and precision as the runtime reports them, never as they were asked for."""

    def device_memory_bytes(self) -> int | None:
        """The peak so far, where the device is not the CPU and its runtime tells."""
        return None

    def device_memory(self) -> dict[str, int]:
        """Bytes `in_use` now and their `limit`, if the runtime tells. Any thread may call it."""
        return {}


class NoSettings(Spec):
    pass


class BaseTarget(ABC):
    """All that a compile-only target needs. Tensor runtimes, servers and trainers extend it.

    Import the vendor's SDK inside the methods: they run in the candidate's own interpreter.
    """

    model_format: ClassVar[ModelFormat]
    precisions: ClassVar[Mapping[str, Sequence[str]]]  # by device
    Settings: ClassVar[type[Spec]] = NoSettings  # the candidate's `settings`
    file_settings: ClassVar[Sequence[str]] = ()  # those that name a file, whose content counts
    serving_settings: ClassVar[Sequence[str]] = ()  # numbers that a search may vary, uncompiled
    compiles_only: ClassVar[bool] = False  # chiptrial cannot run its builds on any host
    builds_whole_model: ClassVar[bool] = False  # so a replica never reads `job.model`
    brings_own_model: ClassVar[bool] = False  # so the workload's config says nothing of its size
    # By device, one that it compiles for when none is attached. `chiptrial doctor` probes with it.
    example_accelerators: ClassVar[Mapping[str, str]] = {}

    @abstractmethod
    def probe(self, deployment: Deployment) -> Probe:
        """Runs on every evaluation, so keep it quick."""

    @abstractmethod
    def compile(self, job: ModelJob, out: Path) -> Build:
        """Write the build into `out`. Raise RejectedError if the compiler refuses."""

    def stack(self, deployment: Deployment) -> Stack:
        return Stack()

    def device_env(self, deployment: Deployment, devices: Sequence[int]) -> dict[str, str]:
        """The variables that confine a replica to these of the probe's devices."""
        return {}

    def serving(self, deployment: Deployment) -> Serving:
        return "replica"

    def example_settings(self, device: str) -> NamedSettings:
        """Those that `chiptrial doctor --hardware` tries, by name, with the usual ones first."""
        return {"": {}}

    def rough_start_s(self, deployment: Deployment) -> float:
        """A guess at how long its replicas take to start, for plans only."""
        return 4 if deployment.device == "cpu" else 15

    def outside_versions(self, deployment: Deployment, folder: Path) -> dict[str, str]:
        """More of the probe's `versions`, from files under the workload's folder."""
        return {}

    def needs_weights(self, deployment: Deployment) -> bool:
        """Whether `job.model` is read, and so has to be fetched."""
        return True


class Target(BaseTarget):
    """A tensor runtime: chiptrial's replica server runs the model that it loads."""

    @abstractmethod
    def load(self, job: ModelJob, built: Path) -> Runtime:
        """Never fall back to another device: raise CandidateError instead."""


def installed_versions(*distributions: str) -> dict[str, str]:
    """The versions of those that are installed, found without importing them."""
    versions = {}
    for name in distributions:
        try:
            versions[name] = importlib.metadata.version(name)
        except importlib.metadata.PackageNotFoundError:
            continue
    return versions


def unavailable(missing: str) -> Probe:
    return Probe(can_compile=False, can_run=False, missing=missing)
