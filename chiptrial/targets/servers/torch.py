"""Transformers in eager PyTorch, behind our own server: the baseline that runs anywhere."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from chiptrial.ml_tasks.text_generation.prompting import Prompting
from chiptrial.spec.builds import Readback
from chiptrial.spec.candidate import Deployment
from chiptrial.targets.base import ModelJob
from chiptrial.targets.servers._own import KEPT_IN_FP32, OwnServer
from chiptrial.targets.tensor.torch import devices as torch_devices
from chiptrial.targets.tensor.torch import target as plain_torch

if TYPE_CHECKING:
    from chiptrial.ml_tasks.text_generation.networks import Network


class TorchGeneration(OwnServer):
    plain = plain_torch
    precisions: ClassVar = plain_torch.precisions

    def device_env(self, deployment: Deployment, devices: Sequence[int]) -> dict[str, str]:
        return plain_torch.device_env(deployment, devices)

    def load(self, job: ModelJob, built: Path) -> tuple["Network", Readback]:
        import torch

        from chiptrial.ml_tasks.text_generation.networks import DTYPES, TorchNetwork, load_model

        deployment, architecture = job.deployment, Prompting.read(job.prepared).architecture
        torch.set_num_threads(deployment.threads)
        model = load_model(job.model, architecture, deployment.precision)
        model.to(torch_devices.select(deployment))
        if deployment.precision == "int8":
            _quantise(model)
        precision = next(name for name, dtype in DTYPES.items() if dtype == model.dtype)
        quantised = torch.ao.nn.quantized.dynamic.Linear
        if any(isinstance(part, quantised) for part in model.get_decoder().modules()):
            precision = "int8"
        return TorchNetwork(model, architecture), torch_devices.readback(model.device, precision)


def _quantise(model: Any) -> None:
    import torch

    how = torch.ao.quantization.per_channel_dynamic_qconfig
    linear = (name for name, part in model.named_modules() if isinstance(part, torch.nn.Linear))
    chosen = {name: how for name in linear if not name.endswith(KEPT_IN_FP32)}
    torch.ao.quantization.quantize_dynamic(model, chosen, inplace=True)


target = TorchGeneration()
