"""The targets of a training workload. Each asks a serving target what the host has."""

import glob
import os
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

from chiptrial.errors import CandidateError, did_you_mean
from chiptrial.inputs.code_files import code_behind
from chiptrial.spec.base import digest, file_sha256
from chiptrial.spec.builds import Build
from chiptrial.spec.candidate import Deployment
from chiptrial.spec.kinds.trainer import CommandSettings, HostSettings, Layout
from chiptrial.targets.base import (
    BaseTarget,
    ModelJob,
    Probe,
    Stack,
    installed_versions,
    unavailable,
)
from chiptrial.targets.servers import endpoint
from chiptrial.targets.tensor import neuron, torch, xla
from chiptrial.targets.tensor.neuron.chips import attached_names


class Trainer(BaseTarget):
    model_format = "transformers"
    Settings: ClassVar[type[HostSettings]] = HostSettings
    counterpart: ClassVar[BaseTarget]  # the serving target that knows the same devices
    uses_torchrun: ClassVar[bool] = True

    def stack(self, deployment: Deployment) -> Stack:
        return self.counterpart.stack(deployment.model_copy(update={"settings": {}}))

    def probe(self, deployment: Deployment) -> Probe:
        one_device = deployment.model_copy(update={"devices_per_replica": 1, "settings": {}})
        found, needed = self.probe_one_device(one_device), deployment.devices_per_replica
        if not found.can_run:
            return unavailable(found.missing)
        if 0 < len(found.devices) < needed:
            return unavailable(f"It trains on {needed} devices; this host has {len(found.devices)}")
        return found

    def probe_one_device(self, one_device: Deployment) -> Probe:
        return self.counterpart.probe(one_device)

    def compile(self, job: ModelJob, out: Path) -> Build:
        """Each run compiles as it starts, which is timed apart."""
        return Build(settings=job.deployment.settings)

    def device_env(self, deployment: Deployment, devices: Sequence[int]) -> dict[str, str]:
        return self.counterpart.device_env(deployment, devices)


class TorchTrainer(Trainer):
    counterpart = torch.target
    precisions: ClassVar = {
        "cpu": ("fp32", "bf16"),
        "cuda": ("fp32", "tf32", "bf16", "fp16"),
        "rocm": ("fp32", "bf16", "fp16"),
    }


class XlaTrainer(Trainer):
    counterpart = xla.target
    uses_torchrun = False  # one interpreter drives all of a host's devices
    precisions: ClassVar = {
        "cpu": ("fp32",),
        "cuda": ("fp32", "tf32", "bf16"),
        "tpu": ("fp32", "bf16"),
    }

    def device_env(self, deployment: Deployment, devices: Sequence[int]) -> dict[str, str]:
        # Left to itself JAX starts libtpu too, which asks the cloud's metadata service for a chip.
        env = {"JAX_PLATFORMS": ",".join(dict.fromkeys([deployment.device, "cpu"]))}
        if deployment.device == "tpu" and len(devices) * Layout.of(deployment).nodes > 1:
            return env  # the slice's own variables describe it
        return env | super().device_env(deployment, devices)


class NeuronTrainer(Trainer):
    """On `cpu` it runs the same PyTorch/XLA code with no chip, to try a workload out."""

    counterpart = neuron.target
    precisions: ClassVar = {"neuron": ("fp32", "bf16"), "cpu": ("fp32", "bf16")}

    def probe(self, deployment: Deployment) -> Probe:
        if deployment.device == "cpu" and Layout.of(deployment).processes > 1:
            raise CandidateError("On a CPU, the neuron target has one process. Use torch or xla.")
        return super().probe(deployment)

    def probe_one_device(self, one_device: Deployment) -> Probe:
        if one_device.device == "neuron":
            return super().probe_one_device(one_device)
        versions = installed_versions("torch", "torch-xla", "transformers")
        if len(versions) < 3:
            return unavailable(
                "PyTorch/XLA is missing. In an environment of its own (python: on the candidate): "
                "pip install torch==2.9.0 torch-xla==2.9.0 transformers"
            )
        return Probe(can_compile=True, can_run=True, versions=versions)

    def device_env(self, deployment: Deployment, devices: Sequence[int]) -> dict[str, str]:
        # Without the flag, the compiler of an SDK before 2.27 would turn fp32 into bf16.
        flags = f"{os.environ.get('NEURON_CC_FLAGS', '')} --auto-cast=none".strip()
        return {"PJRT_DEVICE": deployment.device.upper(), "NEURON_CC_FLAGS": flags}


class CommandTrainer(Trainer):
    counterpart = endpoint.kserve
    precisions: ClassVar = endpoint.kserve.precisions
    Settings = CommandSettings
    brings_own_model = True

    def probe_one_device(self, one_device: Deployment) -> Probe:
        if one_device.device == "neuron":
            if not (names := attached_names()):
                return unavailable("This host has no Trainium chip.")
            return Probe(can_compile=True, can_run=True, devices=names)
        found = super().probe_one_device(one_device)
        versions = installed_versions("torch", "transformers", "jax", "tensorflow")
        return found.model_copy(update={"versions": versions})

    def outside_versions(self, deployment: Deployment, folder: Path) -> dict[str, str]:
        """The content of each file that the command names or uses, or that `files` matches."""
        settings = CommandSettings.model_validate(deployment.settings)
        named = [glob.escape(word.rpartition("=")[2]) for word in settings.command]
        names = {
            name
            for pattern in (*named, *settings.files)
            for name in glob.glob(pattern, root_dir=folder, recursive=True)  # noqa: PTH207
            if (folder / name).is_file()
        }
        names |= {os.path.relpath(file, folder) for file in code_behind(settings.command, folder)}
        hashes = [file_sha256(folder / name) for name in sorted(names)]
        return {"command files": digest(hashes)[:12]} if hashes else {}


TRAINERS: dict[str, Trainer] = {
    "torch": TorchTrainer(),
    "xla": XlaTrainer(),
    "neuron": NeuronTrainer(),
    "command": CommandTrainer(),
}


def find_trainer(name: str) -> Trainer:
    if name not in TRAINERS:
        raise CandidateError(f"{name} cannot train. {did_you_mean(name, TRAINERS)}")
    return TRAINERS[name]
