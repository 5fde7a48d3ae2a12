"""What a server provides: its command and its address. One that generates text says more."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from chiptrial.ml_tasks.text_generation.architectures import Architecture
from chiptrial.ml_tasks.text_generation.prompting import Bodies
from chiptrial.models.exported import ModelFormat
from chiptrial.spec.base import Setting
from chiptrial.spec.builds import Readback
from chiptrial.spec.candidate import Deployment
from chiptrial.targets.base import BaseTarget, ModelJob

Flags = dict[str, Setting]  # by name, without the dashes; a truth value is --name or --no-name
Post = Callable[[str, bytes], Any]  # from a path and a body to the JSON of the answer

_NOT_TAKEN: dict[Architecture, str] = {
    "encoder_decoder": "This target runs no model with an encoder and a decoder. Use torch, "
    "onnxruntime or openvino, or measure your own server with target: endpoint.",
    "vision": "chiptrial does not set this target up for images. Start its server with your own "
    "command, as target: endpoint, or use torch, onnxruntime or openvino.",
}


@dataclass(frozen=True)
class ServerCommand:
    command: list[str]  # empty for a server that is up already
    settings: dict[str, Setting | list[Setting]] = field(default_factory=dict)  # for the record
    env: Mapping[str, str] = field(default_factory=dict)
    cache_variables: Sequence[str] = ()  # each names an empty folder at every start


@dataclass(frozen=True)
class ServerAddress:
    url: str
    key_variable: str | None = None
    key_header: str = "Authorization"


class ServerTarget(BaseTarget):
    """It loads the model in a process of its own, and chiptrial only sends it requests."""

    model_format: ClassVar[ModelFormat] = "transformers"
    starts_alone: ClassVar[bool] = False  # on its device, where other replicas must wait for it

    @abstractmethod
    def command(self, job: ModelJob, built: Path, port: int) -> ServerCommand:
        """What starts it at this port on loopback."""

    def address(self, deployment: Deployment, port: int) -> ServerAddress:
        return ServerAddress(f"http://127.0.0.1:{port}")


class Generating(BaseTarget):
    """A target for models that generate text. One that only compiles them needs no more."""

    def model_problem(self, architecture: Architecture, config: Mapping[str, Any]) -> str:
        """Why it cannot take a model with this config.json. By default it takes decoders alone."""
        return _NOT_TAKEN.get(architecture, "")


class GenerationTarget(ServerTarget, Generating):
    """A server with the OpenAI API."""

    memory_remedy: ClassVar[str] = "Lower max_batch_size or model.max_length"

    @abstractmethod
    def readback(self, job: ModelJob, built: Path, log: str) -> Readback | None:
        """From what the running server has logged, if it can tell. Never what was asked for."""

    def ready_path(self, deployment: Deployment) -> str:
        return "/health"

    def device_memory_bytes(
        self, job: ModelJob, built: Path, log: str, kv_cache_tokens: int | None
    ) -> int | None:
        """What a replica needs of its devices at the longest context."""
        return None

    def bodies(self, deployment: Deployment) -> Bodies:
        return Bodies()

    def log_probabilities(self, ids: list[int], bodies: Bodies, post: Post) -> list[Any]:
        """Of each token after the first."""
        body = bodies.whole({"prompt": ids, "echo": True, "logprobs": 0}, bodies.least_tokens)
        choice = post("/v1/completions", body)["choices"][0]
        return list(choice["logprobs"]["token_logprobs"][1 : len(ids)])


def arguments(flags: Flags) -> list[str]:
    words = []
    for name, value in flags.items():
        if isinstance(value, bool):
            words.append(f"--{name}" if value else f"--no-{name}")
        else:
            words += [f"--{name}", str(value)]
    return words


def refuse_pinned(extra_args: list[str], pinned: Iterable[str]) -> list[str]:
    """The later flag would win, and the record would disclose the earlier one."""
    for word in extra_args:
        name = word.partition("=")[0].lstrip("-").replace("_", "-").removeprefix("no-")
        if word.startswith("-") and name in pinned:
            raise ValueError(f"has {word}, which chiptrial sets from the workload. Remove it.")
    return extra_args
