"""`chiptrial screen`: one workload's model against every accelerator in the table."""

import difflib
import json
import math
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from pydantic import ConfigDict, Field, field_validator

from chiptrial.errors import InputError
from chiptrial.ml_tasks import all_tasks
from chiptrial.ml_tasks.text_generation import TextGeneration
from chiptrial.models.source import resolve
from chiptrial.spec.accelerators import Accelerator, all_accelerators
from chiptrial.spec.base import Name, Spec, Text
from chiptrial.spec.candidate import Deployment, Precision
from chiptrial.spec.files.text import read_text
from chiptrial.spec.files.yaml_file import read_yaml
from chiptrial.spec.kinds.registry import KindName
from chiptrial.spec.prices.book import bundled_offers
from chiptrial.spec.prices.schema import Offer
from chiptrial.spec.workload.generation import Generation
from chiptrial.spec.workload.reading import read_prices
from chiptrial.spec.workload.schema import ModelRef
from chiptrial.targets.registry import generating_tasks
from chiptrial.targets.screening.candidate import (
    GIB,
    USABLE_SHARE,
    ModelNeeds,
    Use,
    peak_tflops,
    screen_candidate,
    sixteen_bits,
)
from chiptrial.targets.screening.shape import ModelShape, UnknownShapeError, read_shape

_LONGEST_DEFAULT = 4096

Fit = Literal["fits", "tight", "too_large", "lacks_precision"]


class _Candidate(Deployment):
    model_config = ConfigDict(extra="ignore")

    name: Name
    offers: list[Name] = Field(default_factory=list)


class _Workload(Spec):
    """The few keys that screening needs, so that any task and kind can be screened."""

    model_config = ConfigDict(extra="ignore")

    kind: KindName = "online"
    task: Text
    model: ModelRef
    generation: Generation = Generation()
    prices: Text | None = None
    candidates: list[_Candidate] = Field(default_factory=list)

    @field_validator("task")
    @classmethod
    def _is_no_misspelling(cls, task: str) -> str:
        """Any other task is one pass for each request, which a slip must not silently select."""
        close = difflib.get_close_matches(task.lower(), generating_tasks(), cutoff=0.8)
        if close and task not in close:
            raise ValueError(f"cannot be {task!r}. Did you mean {close[0]}?")
        return task


@dataclass(frozen=True)
class Screened:
    model: ModelRef
    config: dict[str, Any]
    use: Use
    candidates: dict[str, tuple[Deployment, list[Offer]]]
    own_configs: dict[str, dict[str, Any]] = field(default_factory=dict)  # by candidate


def read_screened(path: Path) -> Screened:
    workload = read_yaml(path).parse(_Workload)
    offers = dict(bundled_offers())
    if workload.prices and any(each.offers for each in workload.candidates):
        prices = read_prices(path.parent / Path(workload.prices).expanduser())
        offers |= {offer.id: offer for offer in prices.offers}
    use: Use = "generation" if workload.task in generating_tasks() else "inference"
    config = _config(workload.model, path.parent, workload.generation.config)
    task = all_tasks().get(workload.task)
    if isinstance(task, TextGeneration) and task.architecture(config) != "decoder":
        raise InputError(
            f"The estimates are for a decoder that reads text, and would leave out the encoder of "
            f"{workload.model.id}. Measure it with `chiptrial run`."
        )
    return Screened(
        model=workload.model,
        config=config,
        own_configs={
            each.name: _config(ModelRef(id=own.id, revision=own.revision or "main"), path.parent)
            for each in workload.candidates
            if (own := each.fetched_model)
        },
        use="training" if workload.kind == "training" else use,
        candidates={each.name: (each, _known(each.offers, offers)) for each in workload.candidates},
    )


def _config(model: ModelRef, folder: Path, stated: dict[str, Any] | None = None) -> dict[str, Any]:
    if not (as_folder := folder / Path(model.id).expanduser()).is_dir():
        try:
            return resolve(model.id, model.revision, as_folder).config
        except InputError:
            if stated is None:
                raise
            return stated
    path = as_folder / "config.json"  # resolve() would hash the weights beside it
    try:
        return dict(json.loads(read_text(path)))
    except (ValueError, TypeError, RecursionError):
        raise InputError(f"{path}: this is not a model's config. Check its JSON.") from None


def _known(names: list[str], offers: dict[str, Offer]) -> list[Offer]:
    """All of them or none: a candidate is rejected only if it fails on each of its offers."""
    return [offers[name] for name in names] if offers.keys() >= set(names) else []


class ModelEstimate(Spec):
    id: str
    parameters: int
    active_parameters: int
    architecture_checked: bool


class AcceleratorEstimate(Spec):
    name: str
    precision: Precision
    memory_gib: float
    fit: Fit  # on one device
    devices: int | None  # the fewest that it fits and splits over; the ceilings are for these
    compute_ceiling: float | None
    bandwidth_ceiling: float | None
    sources: list[str]


class CandidateVerdict(Spec):
    name: str
    rejected: bool
    reason: str | None


class Screening(Spec):
    basis: Literal["estimate"] = "estimate"
    model: ModelEstimate
    use: Use
    precision: Precision | None  # None stands for bf16 or fp16, whichever a device has
    batch_size: int
    length: int
    memory_bytes: dict[str, int]
    ceiling_unit: Literal["requests/s", "tokens/s"]
    accelerators: list[AcceleratorEstimate]
    candidates: list[CandidateVerdict]


def screen_workload(
    workload: Screened,
    *,
    precision: Precision | None = None,
    batch_size: int = 1,
    length: int | None = None,
) -> Screening:
    config, stated_length = workload.config, length or workload.model.max_length
    shape = shape_of(workload, stated_length)
    length = stated_length or min(shape.positions or _LONGEST_DEFAULT, _LONGEST_DEFAULT)
    needs = ModelNeeds(shape, workload.use, precision or "bf16", batch_size, length)
    memory = needs.memory()
    reasons = {
        name: screen_candidate(
            deployment, offers, workload.own_configs.get(name, config), stated_length, workload.use
        )
        for name, (deployment, offers) in workload.candidates.items()
    }
    return Screening(
        model=ModelEstimate(
            id=workload.model.id,
            parameters=shape.parameters,
            active_parameters=shape.parameters - round(shape.routed * (1 - shape.routed_share)),
            architecture_checked=shape.is_checked,
        ),
        use=workload.use,
        precision=precision,
        batch_size=batch_size,
        length=length,
        memory_bytes={key: round(n) for key, n in (vars(memory) | {"total": memory.total}).items()},
        ceiling_unit="requests/s" if workload.use == "inference" else "tokens/s",
        accelerators=[
            estimate(replace(needs, precision=precision or sixteen_bits(device)), device)
            for device in all_accelerators()
        ],
        candidates=[
            CandidateVerdict(name=name, rejected=bool(reason), reason=reason)
            for name, reason in reasons.items()
        ],
    )


def estimate(needs: ModelNeeds, device: Accelerator) -> AcceleratorEstimate:
    room_bytes = device.memory_gib * GIB
    devices = math.ceil(needs.memory().total / (room_bytes * USABLE_SHARE))
    if needs.use != "training":  # which shards by parameters, over any number
        devices = needs.shape.devices_from(devices)
    fit: Fit = "fits" if devices == 1 else "tight"
    if needs.least_memory().total > room_bytes:
        fit = "too_large"
    tflops, gb_s = peak_tflops(device, needs.precision), device.bandwidth_gb_s
    can_run = needs.precision not in device.lacks
    return AcceleratorEstimate(
        name=device.name,
        precision=needs.precision,
        memory_gib=device.memory_gib,
        fit=fit if can_run else "lacks_precision",
        devices=devices if can_run else None,
        compute_ceiling=devices * tflops * 1e12 / needs.operations() if tflops else None,
        bandwidth_ceiling=devices * gb_s * 1e9 / needs.traffic_bytes()
        if gb_s and can_run
        else None,
        sources=device.sources,
    )


def shape_of(workload: Screened, length: int | None) -> ModelShape:
    """The model's sizes, once they show that it suits the workload."""
    config, model = workload.config, f"The model {workload.model.id}"
    try:
        shape = read_shape(config)
    except UnknownShapeError as error:
        raise InputError(
            f"{model} cannot be sized from its config.json: {error}. "
            "Only text transformers can be screened."
        ) from None
    if workload.use == "generation" and config.get("architectures") and not shape.generates:
        raise InputError(
            f"{model} does not generate text, by the `architectures` in its config.json. "
            "Choose another model or task."
        )
    is_stretched = bool(config.get("rope_scaling"))  # such a model may outreach its stated limit
    if length and shape.positions and length > shape.positions and not is_stretched:
        raise InputError(
            f"{model} takes {shape.positions:,} tokens at most, not {length:,}. "
            "Lower --length or model.max_length."
        )
    return shape
