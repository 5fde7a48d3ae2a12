"""What vLLM and SGLang have in common: their checkpoints, and speculative decoding."""

import contextlib
import json
import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from chiptrial.errors import CandidateError, InputError, RejectedError
from chiptrial.ml_tasks.text_generation.prompting import Bodies, Prompting
from chiptrial.models.source import fetch, resolve
from chiptrial.spec.base import Count, Spec, Text
from chiptrial.spec.candidate import Deployment
from chiptrial.targets.base import ModelJob
from chiptrial.targets.screening.shape import UnknownShapeError, read_shape

DTYPES = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}
BITS = {"fp8": 8, "int8": 8, "int4": 4}

Commit = Annotated[str, Field(pattern=r"^[0-9a-f]{40}$")]
Speculation = Literal["ngram", "mtp", "eagle", "eagle3", "draft_model"]

CHECKPOINT_FOLDERS = _OWN_CHECKPOINT, _DRAFT = "checkpoint", "draft"
_NEEDS_A_DRAFT = ("eagle", "eagle3", "draft_model")
_SPECULATION_FLAG = re.compile(r"--spec(ulative)?[-_]|-sc\b")


class EngineSettings(Spec):
    #: The type of the KV cache. `auto` is that of the activations.
    kv_cache_dtype: Literal["auto", "fp8"] = "auto"
    #: The type of the activations, where the weights are quantised.
    activations: Literal["bf16", "fp16"] = "bf16"
    #: Whether to run without captured graphs.
    enforce_eager: bool = False
    #: With `cold`, every start gets empty compile caches, as a new node does. Set `warm` if your
    #: nodes start with them in place.
    compile_cache: Literal["cold", "warm"] = "cold"
    #: A quantised copy of the model on the Hub. `int8`, `int4` and, on Neuron, `fp8` need one,
    #: unless `model.id` is one.
    checkpoint: Text | None = None
    #: The commit of `checkpoint`.
    revision: Commit | None = None
    #: The method of speculative decoding, if any.
    speculative: Speculation | None = None
    #: How many tokens the draft proposes in each step.
    speculative_tokens: Count = 3
    #: The draft model on the Hub, which `eagle`, `eagle3` and `draft_model` need.
    draft_model: Text | None = None
    #: The commit of `draft_model`.
    draft_revision: Commit | None = None
    #: Whether each of a replica's devices holds whole experts. A model without experts is refused.
    expert_parallel: bool = False
    #: More flags for the server. Those that chiptrial sets are refused.
    extra_args: list[str] = Field(default_factory=list)

    @model_validator(mode="after")
    def _is_pinned(self) -> Self:
        if (self.checkpoint is None) != (self.revision is None):
            raise ValueError("needs checkpoint and revision together, the latter a full commit.")
        if {bool(self.draft_model), bool(self.draft_revision)} != {
            self.speculative in _NEEDS_A_DRAFT
        }:
            raise ValueError(
                "needs draft_model and its full commit as draft_revision if speculative is "
                f"{' or '.join(_NEEDS_A_DRAFT)}, and neither otherwise."
            )
        if self.speculative and any(map(_SPECULATION_FLAG.match, self.extra_args)):
            raise ValueError("sets speculative decoding in extra_args too. Keep one.")
        return self

    @property
    def speculates(self) -> bool:
        return bool(self.speculative) or any(map(_SPECULATION_FLAG.match, self.extra_args))

    def dtype(self, deployment: Deployment) -> str:
        return DTYPES.get(deployment.precision, DTYPES[self.activations])

    def bodies(self) -> Bodies:
        """Past the end of its answer a model repeats special tokens.

        Those would stream no text, and a draft would guess them far better than a real answer's.
        """
        if self.speculates:
            return Bodies(omit=["ignore_eos"])
        return Bodies(when_timed={"skip_special_tokens": False})

    def checkpoint_in(self, job: ModelJob, built: Path) -> Path:
        return built / _OWN_CHECKPOINT if self.checkpoint else job.model

    def draft_in(self, built: Path) -> str | None:
        return str(built / _DRAFT) if self.draft_model else None

    def disclosed(self, prompting: Prompting, stored_as: str | None) -> dict[str, Any]:
        speculation = f"{self.speculative}, {self.speculative_tokens} tokens a step"
        if self.draft_model:
            speculation += f", by {self.draft_model} at {self.draft_revision}"
        elif not self.speculative:
            speculation = "as in its extra arguments" if self.speculates else "off"
        return {
            "quantization": stored_as or "none",
            "checkpoint": self.checkpoint or prompting.model_id,
            "revision": self.revision or prompting.commit,
            "compile cache": self.compile_cache,
            "speculative decoding": speculation,
            "expert parallelism": self.expert_parallel,
            "extra arguments": self.extra_args,
        }


def gather_checkpoints(
    job: ModelJob, settings: EngineSettings, out: Path
) -> tuple[str | None, int | None]:
    """Fetches those that its settings name, and gives what `_inspect` finds of the one served."""
    if settings.speculates and Prompting.read(job.prepared).generation.trace:
        raise CandidateError(
            "Speculative decoding gains by what real answers say, and a trace's prompts are made "
            "up. Use generation.requests, or the dataset's prompts."
        )
    if settings.checkpoint and settings.revision:
        _fetch(settings.checkpoint, settings.revision, out / _OWN_CHECKPOINT)
    if settings.draft_model and settings.draft_revision:
        _fetch(settings.draft_model, settings.draft_revision, out / _DRAFT)
    config = json.loads((settings.checkpoint_in(job, out) / "config.json").read_bytes())
    with contextlib.suppress(UnknownShapeError):
        if (
            settings.expert_parallel
            and (shape := read_shape(config)).is_checked
            and not shape.routed
        ):
            raise RejectedError("The model has no experts. Remove settings.expert_parallel.")
    return _inspect(config, job.deployment)


def precision_of(dtype: str, quantization: str, deployment: Deployment) -> str:
    """From what a server logs. Compiling has checked a quantised checkpoint's bits."""
    if quantization == "None":
        return {theirs: ours for ours, theirs in DTYPES.items()}.get(dtype, dtype)
    return deployment.precision if deployment.precision in BITS else quantization


def path_with(python: str) -> str:
    """It runs compilers from PATH, and its environment is never activated."""
    return os.pathsep.join([str(Path(python).parent), os.environ.get("PATH", "")])


def _fetch(model_id: str, commit: str, into: Path) -> None:
    try:
        fetch(resolve(model_id, commit, into), into)
    except InputError as error:  # it is this candidate's alone
        raise CandidateError(str(error)) from None


def _inspect(config: dict[str, Any], deployment: Deployment) -> tuple[str | None, int | None]:
    """How the checkpoint is quantised, and what a token adds to the cache, where that is plain."""
    stored_as = (config.get("quantization_config") or {}).get("quant_method")
    precision = deployment.precision
    bits, cache_values = BITS.get(precision), None
    with contextlib.suppress(UnknownShapeError):
        shape = read_shape(config)
        bits = shape.stored_bits
        if shape.is_checked and not shape.windowed_layers:
            cache_values = shape.layers * shape.cache_width
    if stored_as and bits != BITS.get(precision):
        raise RejectedError(
            f"The checkpoint is quantised to {bits} bits by {stored_as}, so it cannot run in "
            f"{precision}. State the precision that it has."
        )
    on_loading = () if deployment.device == "neuron" else ("fp8",)  # it takes no --quantization
    if not stored_as and precision in BITS and precision not in on_loading:
        raise RejectedError(
            f"On {deployment.device}, {deployment.target} runs {precision} only from a checkpoint "
            "that is quantised already. Name one in settings.checkpoint, with its commit in "
            "settings.revision."
        )
    return stored_as, cache_values
