"""A server that the user runs, speaking KServe v2 or the OpenAI API: at a URL, or by a command."""

import itertools
import os
import re
import shlex
import typing
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self
from urllib.parse import urlsplit

import orjson
from pydantic import AfterValidator, Field, field_validator, model_validator

from chiptrial.http_client import url_at
from chiptrial.inputs.code_files import code_behind
from chiptrial.ml_tasks.text_generation.architectures import Architecture
from chiptrial.ml_tasks.text_generation.prompting import TEMPLATE_FILE, Bodies, Dispensable
from chiptrial.processes import free_port
from chiptrial.spec.base import Count, Spec, Text, digest
from chiptrial.spec.builds import Build
from chiptrial.spec.candidate import Deployment, Precision
from chiptrial.spec.workload.conversations import LIMIT_KEYS
from chiptrial.spec.workload.services import HEADER_NAME, plain_url, variable_name
from chiptrial.targets.base import ModelJob, Probe, Serving, unavailable
from chiptrial.targets.common import visible_devices
from chiptrial.targets.servers.base import (
    GenerationTarget,
    ServerAddress,
    ServerCommand,
    ServerTarget,
)
from chiptrial.targets.tensor.tensorrt import cuda

_DEVICES = ("cpu", "cuda", "rocm", "tpu", "neuron", "mps", "gpu", "npu", "fpga", "asic")
_MAX_FILES = 10_000
_KSERVE_ONLY = ("version", "inputs", "output", "pad_to")


class EndpointSettings(Spec):
    #: The address of a server that is running already. Give this or `command`.
    url: Text | None = None
    #: A command that starts the server on 127.0.0.1 at `{port}`.
    command: list[str] | None = None
    #: The server's name for the model.
    model: Text
    #: For KServe, the model's version, if it is not the server's default.
    version: Text | None = None
    # The server's names for the text, or for the ids, the mask and the token types in that order.
    #: For KServe, the name of the text input, or those of the ids, mask and token types in that
    #: order. By default they are read from the model's metadata.
    inputs: list[Text] = Field(default_factory=list, max_length=3)
    #: For KServe, the output that holds the scores, class or embedding. By default it is found by
    #: its name.
    output: Text | None = None
    #: For KServe, the length to pad token inputs to. By default it is any fixed length in the
    #: metadata.
    pad_to: Count | None = None
    #: The name of the environment variable that holds the API key.
    api_key_env: Annotated[Text, AfterValidator(variable_name)] | None = None
    #: The header that carries the key. `Authorization` gets `Bearer KEY`, and any other the bare
    #: key.
    api_key_header: Annotated[str, Field(pattern=HEADER_NAME)] = "Authorization"
    #: Lets a `command` be priced by a hosted API's offer, to rehearse a trial. The decision then
    #: stays provisional.
    stand_in: bool = False
    #: Any text. Change it to have the server measured again.
    revision: Text | None = None

    @field_validator("url")
    @classmethod
    def _is_a_plain_url(cls, url: str) -> str:
        parts = urlsplit(plain_url(url))
        return parts._replace(path=cls._root_of(parts.path.rstrip("/"))).geturl()

    @classmethod
    def _root_of(cls, path: str) -> str:
        return re.sub(r"/v2(/models/.*)?$", "", path)

    @field_validator("command", mode="before")
    @classmethod
    def _as_words(cls, command: object) -> object:
        try:
            return shlex.split(command) if isinstance(command, str) else command
        except ValueError:
            raise ValueError("has an unclosed quote. Close it, or write a list of words.") from None

    @field_validator("command")
    @classmethod
    def _takes_a_port(cls, command: list[str]) -> list[str]:
        if not any("{port}" in word for word in command):
            raise ValueError("has no {port}. Put it where the server takes its HTTP port.")
        return command

    @field_validator("inputs", mode="before")
    @classmethod
    def _as_list(cls, inputs: object) -> object:
        return [inputs] if isinstance(inputs, str) else inputs

    @model_validator(mode="after")
    def _has_one_server(self) -> Self:
        if (self.url is None) == (self.command is None):
            raise ValueError("needs exactly one of url and command.")
        return self


class OpenAiSettings(EndpointSettings):
    #: Parameters to leave out of each request, because the server rejects them.
    omit: list[Dispensable] = Field(default_factory=list)
    #: The name under which the limit on an answer's length is sent.
    max_tokens_key: Literal["max_tokens", "max_completion_tokens"] = "max_tokens"
    #: Keys to add to each request, such as `{reasoning_effort: low}`. A null takes one out.
    extra_body: Text | None = None
    #: The path that answers 200 once a command's server can serve.
    ready_path: str = Field(default="/health", pattern=r"^/[!-~]*$")

    @classmethod
    def _root_of(cls, path: str) -> str:
        """Without /v1, beside which /health and /metrics lie, if the API is then still found."""
        root, operation = re.sub(r"/v1(/(chat/)?completions)?$", "", path), "/v1/completions"
        return root if url_at(root, operation) == url_at(path, operation) else path

    @field_validator("extra_body")
    @classmethod
    def _is_an_object(cls, text: str) -> str:
        try:
            keys = orjson.loads(text).keys()
        except (ValueError, AttributeError):
            raise ValueError("is not a mapping. Write it as {reasoning_effort: low}.") from None
        if ours := sorted(keys & {"messages", "prompt", "stream", *LIMIT_KEYS}):
            raise ValueError(f"has {ours[0]}, which the trial sets for every candidate. Remove it.")
        return text

    @model_validator(mode="after")
    def _has_no_tensors(self) -> Self:
        if stated := [key for key in _KSERVE_ONLY if key in self.model_fields_set]:
            raise ValueError(f"has {stated[0]}, which is for KServe servers. Remove it.")
        return self


class _Endpoint(ServerTarget):
    """The device and precision are the user's word: neither API has a way to ask for them."""

    precisions: ClassVar = dict.fromkeys(_DEVICES, typing.get_args(Precision))
    Settings: ClassVar[type[EndpointSettings]]
    brings_own_model = True

    def serving(self, deployment: Deployment) -> Serving:
        return "url" if "url" in deployment.settings else "command"

    def probe(self, deployment: Deployment) -> Probe:
        """Asks no server, so that its evidence can be priced again after it is shut down."""
        if self.serving(deployment) == "url" and deployment.replicas_per_device > 1:
            return unavailable("A URL is measured as one replica. Remove replicas_per_device.")
        if self.serving(deployment) == "url" or deployment.device != "cuda":
            return Probe(can_compile=True, can_run=True)
        return _probe_gpus()

    def device_env(self, deployment: Deployment, devices: Sequence[int]) -> dict[str, str]:
        if deployment.device == "cpu":
            return dict.fromkeys(("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"), "-1")
        is_counted = deployment.device == "cuda"
        return visible_devices("CUDA_VISIBLE_DEVICES", devices) if is_counted else {}

    def outside_versions(self, deployment: Deployment, folder: Path) -> dict[str, str]:
        """The size and date of each file that the command names or uses, or in such a folder."""
        words = self.Settings.model_validate(deployment.settings).command or []
        paths = [folder / word.rpartition("=")[2] for word in words if word.rpartition("=")[2]]
        paths = [*sorted(code_behind(words, folder) - set(paths)), *paths]
        files = list(itertools.islice(itertools.chain(*map(_files, paths)), _MAX_FILES))
        return {"server files": digest(files)[:12]} if files else {}

    def compile(self, job: ModelJob, out: Path) -> Build:
        return Build(settings=job.deployment.settings)

    def command(self, job: ModelJob, built: Path, port: int) -> ServerCommand:
        """The user's, with its placeholders filled in. It runs in the workload's folder."""
        values = self._placeholders(job) | {"port": port}
        placeholder = re.compile(rf"\{{(spare_port|{'|'.join(values)})\}}")

        def fill(found: re.Match[str]) -> str:
            return str(values.get(found[1]) or free_port())

        words = self.Settings.model_validate(job.deployment.settings).command or []
        return ServerCommand([placeholder.sub(fill, word) for word in words])

    def address(self, deployment: Deployment, port: int) -> ServerAddress:
        settings = self.Settings.model_validate(deployment.settings)
        url = settings.url or super().address(deployment, port).url
        return ServerAddress(url, settings.api_key_env, settings.api_key_header)

    def _placeholders(self, job: ModelJob) -> dict[str, object]:
        threads = job.deployment.threads
        return {"host": job.listens_on, "threads": threads, "checkpoint": job.model.resolve()}


class KServeEndpoint(_Endpoint):
    Settings = EndpointSettings


class OpenAiEndpoint(_Endpoint, GenerationTarget):
    Settings = OpenAiSettings
    memory_remedy = "Lower the server's own limits or model.max_length"

    def model_problem(self, architecture: Architecture, config: Mapping[str, Any]) -> str:
        return ""

    def needs_weights(self, deployment: Deployment) -> bool:
        return "{checkpoint}" in str(deployment.settings.get("command"))

    def readback(self, job: ModelJob, built: Path, log: str) -> None:
        return None

    def ready_path(self, deployment: Deployment) -> str:
        return OpenAiSettings.model_validate(deployment.settings).ready_path

    def bodies(self, deployment: Deployment) -> Bodies:
        settings = OpenAiSettings.model_validate(deployment.settings)
        return Bodies(
            model=settings.model,
            limit_key=settings.max_tokens_key,
            omit=[*settings.omit, "ignore_eos"] if deployment.model else settings.omit,
            extra=orjson.loads(settings.extra_body or "{}"),
        )

    def _placeholders(self, job: ModelJob) -> dict[str, object]:
        template = (job.prepared / TEMPLATE_FILE).resolve()
        return super()._placeholders(job) | {"chat_template": template}


def _probe_gpus() -> Probe:
    """Most servers would start without a GPU, and quietly use the CPU."""
    try:
        gpus = cuda.gpu_names()
    except ImportError:
        return unavailable("Finding this host's GPUs needs a package: pip install cuda-bindings")
    if not gpus:
        return unavailable(cuda.no_gpu())
    return Probe(can_compile=True, can_run=True, devices=gpus)


def _files(path: Path) -> Iterator[tuple[str, int, int]]:
    try:
        if not path.is_dir():
            yield path.name, path.stat().st_size, path.stat().st_mtime_ns
            return
    except (OSError, ValueError):  # most words are not paths
        return
    for parent, folders, names in os.walk(path):
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__pycache__")))
        for name in sorted(names):
            yield from _files(Path(parent, name))


kserve = KServeEndpoint()
targets = (kserve, OpenAiEndpoint())
