"""How vLLM is set up: each platform's devices, and every flag, since its defaults vary."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from pydantic import Field, field_validator

from chiptrial.ml_tasks.text_generation.prompting import Prompting
from chiptrial.spec.accelerators import find_accelerators
from chiptrial.spec.base import Count, Positive, Spec
from chiptrial.spec.candidate import Deployment
from chiptrial.targets.common import visible_gpus
from chiptrial.targets.servers._engines import EngineSettings
from chiptrial.targets.servers.base import Flags, refuse_pinned
from chiptrial.targets.tensor.neuron import chips as neuron_chips
from chiptrial.targets.tensor.torch import devices as torch_devices
from chiptrial.targets.tensor.xla.devices import chip_names, tpu_slice

INSTALL = {
    "cuda": "pip install vllm",
    "rocm": "install vLLM's ROCm build",
    "tpu": "pip install vllm-tpu",
    "neuron": "install the vllm-neuron plug-in from AWS's package index",
    "cpu": "install vLLM's CPU build: its default package has no CPU kernels",
}

_PINNED = (
    "model tokenizer revision dtype q quantization kv-cache-dtype max-model-len max-num-seqs "
    "max-num-batched-tokens enable-chunked-prefill enable-prefix-caching generation-config "
    "override-generation-config seed tp tensor-parallel-size pp pipeline-parallel-size dp "
    "data-parallel-size gpu-memory-utilization kv-cache-memory-bytes enforce-eager chat-template "
    "served-model-name host port config"
)
_TPU_TOKENS = {"v6 ?(e|lite)": 1024, "v5 ?(e|lite)": 512, "v5p?$": 256}
_LARGEST_BLOCK_TOKENS = 128
_NEURON_CACHE_CAP = 0.3  # the plug-in's default, as a share of what gpu-memory-utilization allows
_UNKNOWN_CACHE_BYTES = 4 * 2**30


def device_names(deployment: Deployment) -> list[str]:
    if deployment.device == "neuron":
        return neuron_chips.attached_names()
    if deployment.device == "tpu":
        return chip_names(deployment)
    return torch_devices.names(deployment.device)


def built_for() -> str:
    """The platform that this vLLM chooses here. Asking may make a plug-in look for its device."""
    from vllm.platforms import current_platform

    return "neuron" if "Neuron" in type(current_platform).__name__ else current_platform.device_name


def device_bytes(deployment: Deployment, name: str) -> int | None:
    """Of one device: as its driver reports it, or else as its maker states it."""
    if deployment.device in ("cuda", "rocm"):
        import torch

        return int(torch.cuda.get_device_properties(0).total_memory)
    return min((round(each.memory_gib * 2**30) for each in find_accelerators(name)), default=None)


def tensor_parallel_size(deployment: Deployment) -> int:
    if deployment.device == "cpu":
        return 1
    return deployment.devices_per_replica * _ranks_per_device(deployment)


def confined_to(deployment: Deployment, devices: Sequence[int]) -> dict[str, str]:
    if deployment.device == "cpu":
        return {"VLLM_CPU_OMP_THREADS_BIND": "nobind"}  # it would take cores that are not its own
    if deployment.device == "neuron":
        # Despite its name, the variable counts cores.
        cores = _ranks_per_device(deployment)
        return {"NEURON_VISIBLE_DEVICES": f"{devices[0] * cores}-{(devices[-1] + 1) * cores - 1}"}
    if deployment.device == "tpu":
        return tpu_slice(devices)
    return visible_gpus(deployment.device, devices)


def _ranks_per_device(deployment: Deployment) -> int:
    if deployment.device != "neuron":
        return 1
    name = next(iter(neuron_chips.attached_names()), deployment.accelerator)
    chip = neuron_chips.chip_named(name)
    return chip.cores if chip else 1


class VllmSettings(EngineSettings):
    #: The tokens in one step. Left out, it is vLLM's own for the device, such as 8,192 on an H100,
    #: and the default here is only where a search starts.
    max_num_batched_tokens: Count = 2048
    #: The share of a device's memory that vLLM may use. It is divided among the replicas on the
    #: device, which start one after the other.
    gpu_memory_utilization: Annotated[float, Field(gt=0, le=1)] = 0.9
    #: The size of the KV cache. By default it is what `gpu_memory_utilization` leaves or, on a CPU,
    #: enough for `max_batch_size` whole contexts.
    kv_cache_gib: Positive | None = None
    #: Whether a long prompt may be read over several steps.
    chunked_prefill: bool = True

    @field_validator("extra_args")
    @classmethod
    def _leave_ours_alone(cls, words: list[str]) -> list[str]:
        return refuse_pinned(words, _PINNED.split())


class Served(Spec):
    """What compiling found of the host and the checkpoint."""

    platform: str
    accelerator: str | None = None
    device_bytes: int | None = None
    devices_per_tpu: int = 1  # JAX's, in one chip; each is a rank
    stored_as: str | None = None  # the method of a checkpoint that is quantised already
    cache_values: int | None = None  # that one token adds to the KV cache
    has_own_name: bool = True  # whether its package is called vllm, as its command assumes


def token_bytes(deployment: Deployment, settings: VllmSettings, served: Served) -> int | None:
    width = 1 if settings.kv_cache_dtype == "fp8" else 4 if deployment.precision == "fp32" else 2
    return served.cache_values and served.cache_values * width


def memory_share(deployment: Deployment, settings: VllmSettings) -> float:
    return round(settings.gpu_memory_utilization / deployment.replicas_per_device, 4)


def _own_defaults(deployment: Deployment, served: Served) -> tuple[int, int]:
    """The sequences and the batched tokens that `vllm serve` takes on this device, as of 0.35."""
    name, memory_gib = (served.accelerator or "").lower(), (served.device_bytes or 0) / 2**30
    if deployment.device == "tpu":
        return 256, next((n for chip, n in _TPU_TOKENS.items() if re.search(chip, name)), 2048)
    if (
        deployment.device in ("cuda", "rocm")
        and memory_gib >= 70
        and not re.search("a100|gb10", name)
    ):
        return 1024, 16384 if memory_gib >= 160 else 8192
    return {"cpu": 128, "neuron": 32}.get(deployment.device, 256), 2048


def default_sequences(deployment: Deployment, prompting: Prompting, served: Served) -> int:
    """vLLM's own. On a CPU, no more than its usual cache holds whole, since they size it here."""
    sequences = _own_defaults(deployment, served)[0]
    one = deployment.model_copy(update={"max_batch_size": 1})
    if deployment.device == "cpu" and (each_bytes := _full_batch_bytes(one, prompting, served)):
        return max(min(sequences, _UNKNOWN_CACHE_BYTES // each_bytes), 1)
    return sequences


def pinned_flags(deployment: Deployment, prompting: Prompting, served: Served) -> Flags:
    settings = VllmSettings.model_validate(deployment.settings)
    whole_prompt = 0 if settings.chunked_prefill else prompting.context_tokens
    batched_tokens = settings.max_num_batched_tokens
    if "max_num_batched_tokens" not in settings.model_fields_set:
        batched_tokens = _own_defaults(deployment, served)[1]
    flags: Flags = {
        "dtype": settings.dtype(deployment),
        "kv-cache-dtype": settings.kv_cache_dtype,
        "max-model-len": prompting.context_tokens,
        "max-num-seqs": deployment.max_batch_size,
        "max-num-batched-tokens": max(batched_tokens, deployment.max_batch_size, whole_prompt),
        "enable-chunked-prefill": settings.chunked_prefill,
        "enable-prefix-caching": prompting.generation.shares_prefixes,
        "generation-config": "vllm",  # else the checkpoint's sampling and output cap apply
        "seed": 0,
        "tensor-parallel-size": tensor_parallel_size(deployment) * served.devices_per_tpu,
        "enforce-eager": settings.enforce_eager,
    }
    if prompting.generation.shares_prefixes:
        flags["enable-prompt-tokens-details"] = True  # or `usage` has no cached tokens
    if settings.expert_parallel:
        flags["enable-expert-parallel"] = True
    if deployment.precision == "fp8" and not served.stored_as:
        flags["quantization"] = "fp8"
    if deployment.device != "cpu":
        flags["gpu-memory-utilization"] = memory_share(deployment, settings)
    if settings.kv_cache_gib:
        flags["kv-cache-memory-bytes"] = round(settings.kv_cache_gib * 2**30)
    elif deployment.device == "cpu":  # else each replica takes nearly all of the host's memory
        needed = _full_batch_bytes(deployment, prompting, served)
        flags["kv-cache-memory-bytes"] = needed or _UNKNOWN_CACHE_BYTES
    return flags


def speculative_config(settings: VllmSettings, built: Path) -> str:
    config = {
        "method": settings.speculative,
        "num_speculative_tokens": settings.speculative_tokens,
        "model": settings.draft_in(built),
    }
    return json.dumps({key: value for key, value in config.items() if value})


def pinned_variables(
    deployment: Deployment, prompting: Prompting, served: Served
) -> dict[str, str]:
    """What Neuron's plug-in takes from the environment alone."""
    if deployment.device != "neuron":
        return {}
    settings, cap = VllmSettings.model_validate(deployment.settings), _NEURON_CACHE_CAP
    if served.device_bytes:
        budget = served.device_bytes * deployment.devices_per_replica
        budget = round(budget * settings.gpu_memory_utilization)
        # It runs only as many sequences as the cache holds whole. No more than that is asked for,
        # since the cache is compiled in, and the compiler refuses one that leaves too little.
        cap = max(cap, _full_batch_bytes(deployment, prompting, served) / budget)
        cap = settings.kv_cache_gib * 2**30 / budget if settings.kv_cache_gib else cap
    return {
        "NEURON_SKIP_EFA_AFFINITY": "1",  # else it stops where a chip has no EFA card beside it
        "VLLM_NEURON_KV_GMU_BUDGET_CAP_FRACTION": f"{min(cap, 1):.4g}",
    }


def _full_batch_bytes(deployment: Deployment, prompting: Prompting, served: Served) -> int:
    """The KV cache of max_batch_size whole contexts, or 0 where a token's is not known."""
    tokens = deployment.max_batch_size * (prompting.context_tokens + 2 * _LARGEST_BLOCK_TOKENS)
    settings = VllmSettings.model_validate(deployment.settings)
    return tokens * (token_bytes(deployment, settings, served) or 0)
