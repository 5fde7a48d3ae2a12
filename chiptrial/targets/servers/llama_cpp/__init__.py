"""llama.cpp's own server, on a GGUF file: the user's, or one written from the checkpoint."""

import re
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal

from pydantic import Field, field_validator

from chiptrial.errors import CandidateError
from chiptrial.ml_tasks.text_generation.prompting import TEMPLATE_FILE, Bodies, Prompting
from chiptrial.spec.base import Count, Spec, Text
from chiptrial.spec.builds import Build, Readback
from chiptrial.spec.candidate import Deployment
from chiptrial.targets.base import ModelJob, Probe, Stack, installed_versions, unavailable
from chiptrial.targets.common import visible_devices
from chiptrial.targets.servers.base import (
    Flags,
    GenerationTarget,
    Post,
    ServerCommand,
    arguments,
    refuse_pinned,
)
from chiptrial.targets.servers.llama_cpp.gguf_file import TENSOR_TYPES, write_gguf

_GGUF_FILE = "model.gguf"
# What llama.cpp calls the devices of each backend, and the variable that hides some of them.
_BACKENDS = {
    "cuda": ("CUDA", "CUDA_VISIBLE_DEVICES"),
    "rocm": ("ROCm", "HIP_VISIBLE_DEVICES"),
    "mps": ("MTL", ""),
    "gpu": ("Vulkan", "GGML_VK_VISIBLE_DEVICES"),
}
_PINNED = (
    "m model c ctx-size np parallel t threads tb threads-batch b batch-size ub ubatch-size ngl "
    "gpu-layers n-gpu-layers dev device ctk cache-type-k ctv cache-type-v fa flash-attn fit "
    "cache-prompt cram cache-ram chat-template chat-template-file context-shift host port"
)
# Its name, which may hold brackets, and then in newer builds its place on the bus.
_DEVICE_IN_USE = re.compile(r"using device \w+ \((.*?)\)(?: \([^()]*\))? - \d+ MiB free")
_SLOTS = 4  # llama-server's own default, on any device
_HTTP_THREADS_SPARE = 64  # each request holds one while it waits for a slot


class LlamaCppSettings(Spec):
    #: Your own GGUF file. Without one, chiptrial writes it from the checkpoint.
    gguf: Text | None = None
    #: The server's program: a name on `PATH`, or an absolute path.
    program: Text = "llama-server"
    #: The prompt tokens in one step.
    batch_size: Count = 2048
    #: The prompt tokens in one pass through the model.
    ubatch_size: Count = 512
    #: The type of the KV cache.
    kv_cache_type: Literal["f32", "f16", "bf16", "q8_0", "q4_0"] = "f16"
    #: Whether to use flash attention.
    flash_attention: bool = True
    #: More flags for the server. Those that chiptrial sets are refused.
    extra_args: list[str] = Field(default_factory=list)

    @field_validator("extra_args")
    @classmethod
    def _leave_ours_alone(cls, words: list[str]) -> list[str]:
        return refuse_pinned(words, _PINNED.split())


class LlamaCpp(GenerationTarget):
    precisions: ClassVar = dict.fromkeys(("cpu", *_BACKENDS), tuple(TENSOR_TYPES))
    Settings = LlamaCppSettings
    file_settings = ("gguf",)
    serving_settings = ("batch_size", "ubatch_size")
    builds_whole_model = True

    def stack(self, deployment: Deployment) -> Stack:
        return Stack(lacks="llama-server")

    def probe(self, deployment: Deployment) -> Probe:
        if (program := shutil.which(_settings(deployment).program)) is None:
            return unavailable(
                "llama.cpp's llama-server is not on PATH. Install it (conda install -c conda-forge "
                "llama.cpp, or brew install llama.cpp), or name it in settings.program."
            )
        version = re.search(r"version: (.*)", _output_of(program, "--version"))
        if version is None:
            return unavailable(f"{program} does not start. Try it with --version.")
        versions = {"llama.cpp": version[1], **installed_versions("gguf")}
        if deployment.device == "cpu":
            return Probe(can_compile=True, can_run=True, versions=versions)
        backend = _BACKENDS[deployment.device][0]
        names = re.findall(
            rf"(?m)^ +{backend}\d+: (.*?) \(\d+ MiB", _output_of(program, "--list-devices")
        )
        if not names:
            return unavailable(f"llama-server finds no {backend} device, or was built without it.")
        return Probe(can_compile=True, can_run=True, devices=names, versions=versions)

    def device_env(self, deployment: Deployment, devices: Sequence[int]) -> dict[str, str]:
        variable = _BACKENDS.get(deployment.device, ("", ""))[1]
        return visible_devices(variable, devices) if variable else {}

    def needs_weights(self, deployment: Deployment) -> bool:
        return _settings(deployment).gguf is None

    def compile(self, job: ModelJob, out: Path) -> Build:
        if "gguf" in job.files:
            weights = f"{job.files['gguf'].name}, which is the user's own"
        else:
            write_gguf(job.model, job.deployment.precision, out / _GGUF_FILE)
            weights = f"written as {TENSOR_TYPES[job.deployment.precision]}"
        return Build(facts={"weights": weights}, serves_any_batch=True, default_batch_size=_SLOTS)

    def command(self, job: ModelJob, built: Path, port: int) -> ServerCommand:
        settings, prompting = _settings(job.deployment), Prompting.read(job.prepared)
        flags = _flags(job.deployment, settings, prompting)
        plumbing: Flags = {
            "model": str(job.files.get("gguf", built / _GGUF_FILE)),
            "host": job.listens_on,
            "port": port,
            "threads-http": job.deployment.max_batch_size + _HTTP_THREADS_SPARE,
            "verbosity": 4,  # the lowest that logs the file's type and each buffer's device
            "metrics": True,
            "offline": True,
            "webui": False,
        }
        if prompting.generation.chat:
            plumbing |= {"jinja": True, "chat-template-file": str(job.prepared / TEMPLATE_FILE)}
        command = [settings.program, *arguments(flags | plumbing), *settings.extra_args]
        return ServerCommand(command, {**flags, "extra arguments": [*settings.extra_args]})

    def readback(self, job: ModelJob, built: Path, log: str) -> Readback:
        holders = " ".join(re.findall(r"(\w+) +model buffer size", log))
        # With its number: CUDA_Host is the host's memory.
        on = (kind for kind, (name, _) in _BACKENDS.items() if re.search(rf"{name}\d", holders))
        if not holders or not (kinds := re.findall(r"file type += (?:all )?(\w+)", log)):
            raise CandidateError("llama-server did not log what it loaded. Install a newer build.")
        device, names = next(on, "cpu"), _DEVICE_IN_USE.findall(log)
        name = names[-1] if names and device != "cpu" else None
        return Readback(device=device, precision=precision_of(kinds[-1]), accelerator=name)

    def device_memory_bytes(
        self, job: ModelJob, built: Path, log: str, kv_cache_tokens: int | None
    ) -> int | None:
        """It sets aside every slot's whole context when it starts."""
        backend = _BACKENDS[job.deployment.device][0]
        found = re.findall(rf"({backend}\d\w*) +(\w+) buffer size = +([\d.]+) MiB", log)
        sizes_mib = {(device, use): float(size) for device, use, size in found}  # the last of each
        return round(sum(sizes_mib.values()) * 2**20) or None

    def log_probabilities(self, ids: list[int], bodies: Bodies, post: Post) -> list[Any]:
        """It scores only what it generates, so a grammar makes it generate this text."""
        fields = {
            "prompt": ids[:1],
            "grammar": "root ::= " + " ".join(f"<[{token}]>" for token in ids[1:]),
            "n_probs": 1,
            "post_sampling_probs": False,  # the model's own, before the grammar
        }
        chosen = post("/completion", bodies.whole(fields, len(ids) - 1))["completion_probabilities"]
        if [step["id"] for step in chosen] != ids[1:]:
            raise CandidateError(
                "llama.cpp does not score every token of a row, as when a character spans several "
                "tokens. Remove such rows from the perplexity gate's dataset, or use another "
                "metric."
            )
        return [step["logprob"] for step in chosen]


def precision_of(file_type: str) -> str:
    """The narrowest of ours that holds it: Q4_K is int4, and Q5_K is int8."""
    if bits := re.match(r"[IT]?Q(\d)", file_type):
        return "int4" if int(bits[1]) <= 4 else "int8"
    return {name: ours for ours, name in TENSOR_TYPES.items()}.get(file_type, file_type)


def _settings(deployment: Deployment) -> LlamaCppSettings:
    return LlamaCppSettings.model_validate(deployment.settings)


def _flags(deployment: Deployment, settings: LlamaCppSettings, prompting: Prompting) -> Flags:
    devices, reuses = "none", prompting.generation.shares_prefixes
    if deployment.device != "cpu":
        backend = _BACKENDS[deployment.device][0]
        devices = ",".join(f"{backend}{at}" for at in range(deployment.devices_per_replica))
    return {
        # Shared out among the slots, each of which stops one token short of its part.
        "ctx-size": (prompting.context_tokens + 1) * deployment.max_batch_size,
        "parallel": deployment.max_batch_size,
        "kv-unified": False,
        "threads": deployment.threads,
        "threads-batch": deployment.threads,
        "batch-size": settings.batch_size,
        "ubatch-size": settings.ubatch_size,
        "device": devices,
        "gpu-layers": 0 if deployment.device == "cpu" else "all",
        "fit": "off",  # else it moves layers to the CPU, or shrinks the context, unasked
        "flash-attn": "on" if settings.flash_attention else "off",
        "cache-type-k": settings.kv_cache_type,
        "cache-type-v": settings.kv_cache_type,
        "cache-prompt": reuses,
        "cache-ram": 8192 if reuses else 0,
        "context-shift": False,
        "reasoning-format": "none",  # the reply stays whole, as with the other servers
        "repeat-penalty": 1,
        "seed": 0,
    }


def _output_of(program: str, flag: str) -> str:
    done = subprocess.run([program, flag], capture_output=True, text=True, check=False)
    return done.stdout + done.stderr


target = LlamaCpp()
