"""SGLang's own server, on NVIDIA and AMD GPUs. Written from the source of its version 1.0.1."""

import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, ClassVar

from pydantic import Field, field_validator

from chiptrial.errors import CandidateError
from chiptrial.ml_tasks.text_generation.prompting import TEMPLATE_FILE, Bodies, Prompting
from chiptrial.spec.base import Count, Spec
from chiptrial.spec.builds import Build, Readback
from chiptrial.spec.candidate import Deployment
from chiptrial.targets.base import (
    ModelJob,
    NamedSettings,
    Probe,
    Stack,
    installed_versions,
    unavailable,
)
from chiptrial.targets.common import visible_gpus
from chiptrial.targets.servers._engines import (
    BITS,
    EngineSettings,
    gather_checkpoints,
    path_with,
    precision_of,
)
from chiptrial.targets.servers.base import (
    Flags,
    GenerationTarget,
    ServerCommand,
    arguments,
    refuse_pinned,
)
from chiptrial.targets.tensor.torch import devices as torch_devices

SERVED_FILE = "served.json"

_PINNED = (
    "model model-path tokenizer-path revision dtype quantization kv-cache-dtype context-length "
    "max-running-requests chunked-prefill-size mem-fraction-static disable-radix-cache "
    "sampling-defaults random-seed tp tp-size tensor-parallel-size pp-size pipeline-parallel-size "
    "dp dp-size data-parallel-size ep ep-size expert-parallel-size chat-template device "
    "allow-auto-truncate served-model-name host port config log-level"
)
_ALGORITHMS = {
    "ngram": "NGRAM",
    "mtp": "NEXTN",
    "eagle": "EAGLE",
    "eagle3": "EAGLE3",
    "draft_model": "STANDALONE",
}
_SEQUENCES = 2048  # the least that it allows by itself; its KV cache then sets the real limit
_KEPT_TOKENS = 16  # it keeps 6 of a context for itself, and room for the tokens that it proposes
_CACHES = ("SGLANG_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")
_ROUGH_LOADING_S, _ROUGH_COMPILE_S = 60, 120
_VARIABLES = {
    "SGLANG_HOST_IP": "127.0.0.1",  # else it finds its address by a socket to the outside
    "SGLANG_ENABLE_HEALTH_ENDPOINT_GENERATION": "0",  # else each check generates, and waits
    "SGLANG_ALLOW_OVERWRITE_LONGER_CONTEXT_LEN": "1",  # for the tokens that it keeps
}


class SglangSettings(EngineSettings):
    #: The prompt tokens in one step. By default it is SGLang's own for the device.
    chunked_prefill_size: Count | None = None
    # Of a device's memory, for the weights and the KV cache. Its own by default.
    #: The share of a device's memory for the weights and the KV cache. By default it is SGLang's
    #: own.
    mem_fraction_static: Annotated[float, Field(gt=0, le=1)] | None = None

    @field_validator("extra_args")
    @classmethod
    def _leave_ours_alone(cls, words: list[str]) -> list[str]:
        """Its parser takes any unique beginning of a flag for the whole."""
        pinned = _PINNED.split()
        return refuse_pinned(words, {f[:end] for f in pinned for end in range(2, len(f) + 1)})


class Served(Spec):
    """What compiling found of the host and the checkpoint."""

    accelerator: str
    stored_as: str | None = None  # the method of a checkpoint that is quantised already


class Sglang(GenerationTarget):
    precisions: ClassVar = dict.fromkeys(("cuda", "rocm"), ("bf16", "fp16", *BITS))
    Settings = SglangSettings
    serving_settings = ("chunked_prefill_size", "mem_fraction_static")
    memory_remedy = (
        "Lower settings.mem_fraction_static, settings.chunked_prefill_size or model.max_length, "
        "or raise devices_per_replica"
    )

    def stack(self, deployment: Deployment) -> Stack:
        if deployment.device == "cuda":
            return Stack(packages=["sglang"], is_apart=True)
        return Stack(is_apart=True, lacks="SGLang's ROCm build")

    def probe(self, deployment: Deployment) -> Probe:
        # It sizes its cache by the memory that it finds free.
        if deployment.replicas_per_device > 1:
            raise CandidateError("SGLang takes whole GPUs. Remove replicas_per_device.")
        if not installed_versions("sglang"):
            return unavailable(
                "SGLang is not installed. In an environment of its own (environment: {} or "
                "python: on the candidate), pip install sglang, or install its ROCm build."
            )
        if not (names := torch_devices.names(deployment.device)):
            return unavailable(torch_devices.missing(deployment.device))
        versions = installed_versions("sglang", "sglang-kernel", "torch", "transformers")
        return Probe(can_compile=True, can_run=True, devices=names, versions=versions)

    def device_env(self, deployment: Deployment, devices: Sequence[int]) -> dict[str, str]:
        return visible_gpus(deployment.device, devices)

    def needs_weights(self, deployment: Deployment) -> bool:
        return _settings(deployment).checkpoint is None

    def bodies(self, deployment: Deployment) -> Bodies:
        return _settings(deployment).bodies()

    def compile(self, job: ModelJob, out: Path) -> Build:
        """SGLang compiles when it starts, which counts as start-up time."""
        stored_as, _ = gather_checkpoints(job, _settings(job.deployment), out)
        name = torch_devices.names(job.deployment.device)[0]
        (out / SERVED_FILE).write_text(
            Served(accelerator=name, stored_as=stored_as).model_dump_json()
        )
        return Build(serves_any_batch=True, default_batch_size=_SEQUENCES)

    def command(self, job: ModelJob, built: Path, port: int) -> ServerCommand:
        settings, prompting = _settings(job.deployment), Prompting.read(job.prepared)
        stored_as = _served(built).stored_as
        flags = _flags(job.deployment, settings, prompting, stored_as)
        plumbing: Flags = {
            "model-path": str(settings.checkpoint_in(job, built)),
            "served-model-name": "model",
            "host": job.listens_on,
            "port": port,
            "enable-metrics": True,
            "log-level-http": "warning",
        }
        if prompting.generation.chat:
            plumbing["chat-template"] = str(job.prepared / TEMPLATE_FILE)
        if draft := settings.draft_in(built):
            plumbing["speculative-draft-model-path"] = draft
        python = job.deployment.python or sys.executable
        command = [python, "-P", "-m", "sglang.launch_server", *arguments(flags | plumbing)]
        return ServerCommand(
            [*command, *settings.extra_args],
            settings.disclosed(prompting, stored_as) | flags,
            _VARIABLES | {"PATH": path_with(python)},
            _CACHES if settings.compile_cache == "cold" else (),
        )

    def example_settings(self, device: str) -> NamedSettings:
        """A cold start takes minutes, and a tiny model would get millions of cached tokens."""
        cache = ["--max-total-tokens", "16384"]
        return {"": {"compile_cache": "warm", "enforce_eager": True, "extra_args": [*cache]}}

    def rough_start_s(self, deployment: Deployment) -> float:
        is_cold = _settings(deployment).compile_cache == "cold"
        return _ROUGH_LOADING_S + _ROUGH_COMPILE_S * is_cold

    def readback(self, job: ModelJob, built: Path, log: str) -> Readback:
        """From its arguments as it resolved them, and from what it says of the weights."""
        resolved = re.search(r"server_args=.*", log)
        keys = r"'(dtype|quantization|device)': '?([\w-]+)"
        found = dict(reversed(re.findall(keys, resolved[0] if resolved else "")))
        if len(found) < 3:
            raise CandidateError("SGLang did not log its arguments. Leave its logging as it is.")
        stored = re.search(r"Load weight end\..*?\bquant=([\w-]+)", log)
        quantization = stored[1] if stored else found["quantization"]
        return Readback(
            device=job.deployment.device if found["device"] == "cuda" else found["device"],
            precision=precision_of(found["dtype"], quantization, job.deployment),
            accelerator=_served(built).accelerator,
        )


def _settings(deployment: Deployment) -> SglangSettings:
    return SglangSettings.model_validate(deployment.settings)


def _served(built: Path) -> Served:
    return Served.model_validate_json((built / SERVED_FILE).read_bytes())


def _flags(
    deployment: Deployment, settings: SglangSettings, prompting: Prompting, stored_as: str | None
) -> Flags:
    """Its switches have no --no- form, so those that are off are left out."""
    devices, shares = deployment.devices_per_replica, prompting.generation.shares_prefixes
    proposed = settings.speculative_tokens if settings.speculative else 0
    flags: Flags = {
        "dtype": settings.dtype(deployment),
        "quantization": "fp8" if deployment.precision == "fp8" and not stored_as else "",
        "kv-cache-dtype": "fp8_e4m3" if settings.kv_cache_dtype == "fp8" else "auto",
        "context-length": prompting.context_tokens + _KEPT_TOKENS + proposed,
        "max-running-requests": deployment.max_batch_size,
        "chunked-prefill-size": settings.chunked_prefill_size or 0,
        "mem-fraction-static": settings.mem_fraction_static or 0,
        "disable-radix-cache": not shares,
        "enable-cache-report": shares,  # or `usage` has no cached tokens
        "sampling-defaults": "openai",  # else the checkpoint's own apply
        "random-seed": 1,
        "tp-size": devices,
        "ep-size": devices if settings.expert_parallel else 1,
        "disable-decode-cuda-graph": settings.enforce_eager,
        "disable-prefill-cuda-graph": settings.enforce_eager,
    }
    if settings.speculative:
        flags["speculative-algorithm"] = _ALGORITHMS[settings.speculative]
        flags["speculative-num-draft-tokens"] = proposed + 1  # it counts the one that is sure
    if settings.speculative not in (None, "ngram"):
        flags |= {"speculative-num-steps": proposed, "speculative-eagle-topk": 1}
    return {name: value for name, value in flags.items() if value}


target = Sglang()
