"""What a model needs of a device, by estimate, and the candidates that clearly cannot work."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from chiptrial.spec.accelerators import Accelerator, find_accelerators
from chiptrial.spec.candidate import Deployment, Precision
from chiptrial.spec.prices.schema import Offer
from chiptrial.targets.registry import brings_own_model
from chiptrial.targets.screening.shape import ModelShape, UnknownShapeError, read_shape

log = logging.getLogger(__name__)

Use = Literal["inference", "generation", "training"]

GIB = 2**30
USABLE_SHARE = 0.9  # the driver, the runtime and fragmentation take the rest
TENSOR_PARALLEL = ("vllm", "sglang")  # the targets that split a model by its heads
_BITS = {
    "fp32": 32,
    "tf32": 32,
    "bf16": 16,
    "fp16": 16,
    "int16": 16,
    "fp8": 8,
    "int8": 8,
    "int4": 4,
}
_ADAM_BYTES = 8  # two fp32 moments for each parameter
_FP32_BYTES = 4
_PREFILL_TOKENS = 8192  # servers take a long prompt in pieces
_PARTS = {
    "weights": "weights",
    "activations": "activations",
    "kv_cache": "KV cache",
    "gradients": "gradients",
    "optimizer": "optimiser state",
}


@dataclass(frozen=True)
class MemoryEstimate:
    """In bytes."""

    weights: float
    activations: float
    kv_cache: float
    gradients: float
    optimizer: float

    @property
    def total(self) -> float:
        return sum(vars(self).values())


@dataclass(frozen=True)
class ModelNeeds:
    """A model put to one use. The unit of work is a request in inference, and else a token."""

    shape: ModelShape
    use: Use
    precision: Precision
    batch_size: int
    length: int

    def memory(self) -> MemoryEstimate:
        shape, is_training = self.shape, self.use == "training"
        # Quantisers leave the embeddings alone.
        weights = shape.layer_parameters * self._weight_bytes + shape.embeddings * self._value_bytes
        master_copy_bytes = _FP32_BYTES if self._value_bytes < _FP32_BYTES else 0
        return MemoryEstimate(
            weights=weights,
            activations=self._activation_bytes(),
            kv_cache=self._cache_bytes(),
            gradients=weights if is_training else 0,
            optimizer=shape.parameters * (_ADAM_BYTES + master_copy_bytes) if is_training else 0,
        )

    def least_memory(self) -> MemoryEstimate:
        """What no runtime can avoid: one sequence, every weight quantised, an 8-bit cache."""
        one = ModelNeeds(self.shape, self.use, self.precision, 1, self.length).memory()
        return MemoryEstimate(
            weights=self.shape.parameters * self._weight_bytes,
            activations=min(self.length, 512) * self.shape.hidden * self._value_bytes,
            kv_cache=one.kv_cache / self._value_bytes,
            gradients=one.gradients,
            optimizer=one.optimizer,
        )

    def operations(self) -> float:
        """For one unit of work, with a multiplication and an addition counted as two."""
        shape = self.shape
        matrices = 2 * (shape.active_in_layers + self._output_parameters)
        attention = 4 * shape.attention_width * shape.attended(self.length)
        if self.use == "generation":
            return matrices + attention
        per_token = matrices + attention / (2 if shape.generates else 1)  # half is masked
        return 3 * per_token if self.use == "training" else per_token * self.length

    def traffic_bytes(self) -> float:
        """What one unit of work reads: its share of the batch's weights, and its own cache."""
        shape = self.shape
        if self.use == "training":
            memory = self.memory()
            return (memory.total - memory.activations) / (self.batch_size * self.length)
        tokens = self.batch_size * (1 if self.use == "generation" else self.length)
        experts = shape.routed * (1 - (1 - shape.routed_share) ** tokens)
        weights = (shape.always_used + experts) * self._weight_bytes
        output = self._output_parameters * self._value_bytes
        return (weights + output + self._cache_bytes()) / self.batch_size

    @property
    def _value_bytes(self) -> int:
        return max(_BITS[self.precision] // 8, 2)

    @property
    def _weight_bytes(self) -> float:
        if self.use == "training":
            return self._value_bytes
        return min(_BITS[self.precision], self.shape.stored_bits or 32) / 8

    @property
    def _output_parameters(self) -> int:
        predicts_tokens = self.shape.generates and self.use != "inference"
        return self.shape.vocabulary * self.shape.hidden if predicts_tokens else 0

    def _cache_bytes(self) -> float:
        if self.use != "generation":
            return 0
        values = self.shape.cache_width * self.shape.attended(self.length)
        return self.batch_size * values * self._value_bytes

    def _activation_bytes(self) -> float:
        """One layer's working set, with fused attention, which stores no table of scores."""
        shape, tokens = self.shape, self.batch_size * self.length
        values = 2 * shape.hidden + shape.attention_width + shape.cache_width
        values += shape.feed_forward_width
        if self.use == "generation":
            tokens = min(tokens, _PREFILL_TOKENS)
        if self.use != "training":
            return tokens * values * self._value_bytes
        # With recomputation: each layer's input, one layer with its gradients, and the logits.
        logits_bytes = shape.vocabulary * _FP32_BYTES if shape.generates else 0
        stored = shape.layers * shape.hidden + 2 * values
        return tokens * (stored * self._value_bytes + logits_bytes)


def screen_candidate(
    deployment: Deployment,
    offers: Sequence[Offer],
    config: Mapping[str, Any],
    max_length: int | None,
    use: Use | None = None,
) -> str | None:
    """The reason to reject a candidate, if every device that it may run on has one.

    The batch size plays no part: the compiler, or the device, judges that far better.
    """
    if deployment.device == "cpu" or brings_own_model(deployment.target):
        return None
    try:
        shape = read_shape(config)
    except UnknownShapeError as error:
        log.debug("The model's shape is not screened: %s", error)
        shape = None
    if shape and (reason := _cannot_split(deployment, shape)):
        return reason
    least = _least_memory(deployment, shape, max_length, use)
    stated_gib = max((offer.device_memory_gb or 0 for offer in offers), default=0)
    names = [deployment.accelerator] if deployment.accelerator else [o.accelerator for o in offers]
    devices = [find_accelerators(name or "") for name in names]
    if not all(devices):
        return None
    reasons = [
        _lacks_precision(deployment, device) or _too_small(deployment, device, stated_gib, least)
        for matches in devices
        for device in matches
    ]
    return " ".join(dict.fromkeys(reasons)) if reasons and all(reasons) else None


def sixteen_bits(device: Accelerator) -> Precision:
    return "fp16" if "fp16" in device.peak_tflops and "bf16" not in device.peak_tflops else "bf16"


def peak_tflops(device: Accelerator, precision: Precision) -> float | None:
    """int4 is a way to store weights: the products are still in 16 bits."""
    return device.peak_tflops.get(sixteen_bits(device) if precision == "int4" else precision)


def memory_parts(memory: MemoryEstimate) -> str:
    """Such as "weights 131.4, KV cache 0.6", in GiB."""
    sizes = {label: getattr(memory, key) / GIB for key, label in _PARTS.items()}
    return ", ".join(f"{label} {gib_text(size)}" for label, size in sizes.items() if size)


def gib_text(size_gib: float) -> str:
    if size_gib < 0.01:
        return "under 0.01"
    return f"{size_gib:,.1f}" if size_gib >= 1 else f"{size_gib:.2f}"


def _cannot_split(deployment: Deployment, shape: ModelShape) -> str:
    """On Neuron, the compiler pads the heads to suit."""
    devices, by_heads = deployment.devices_per_replica, deployment.target in TENSOR_PARALLEL
    if not by_heads or deployment.device == "neuron" or shape.splits_over(devices):
        return ""
    above = shape.devices_from(devices)
    below = max(filter(shape.splits_over, range(1, min(devices, shape.heads + 1))))
    return (
        f"The model's {shape.heads} attention heads and {shape.kv_heads} KV heads cannot be split "
        f"evenly over {devices} devices. Set devices_per_replica to {below}"
        + (f" or {above}." if shape.splits_over(above) else ".")
    )


def _least_memory(
    deployment: Deployment, shape: ModelShape | None, max_length: int | None, use: Use | None
) -> MemoryEstimate | None:
    if shape is None or not shape.is_checked:
        return None
    use = use or ("generation" if shape.generates else "inference")
    return ModelNeeds(shape, use, deployment.precision, 1, max_length or 1).least_memory()


def _lacks_precision(deployment: Deployment, device: Accelerator) -> str:
    if deployment.precision not in device.lacks:
        return ""
    remedy = f"Use one of: {', '.join(device.peak_tflops)}" if device.peak_tflops else "Use another"
    return f"The {device.name} has no {deployment.precision} arithmetic. {remedy}."


def _too_small(
    deployment: Deployment, device: Accelerator, stated_gib: float, least: MemoryEstimate | None
) -> str:
    share = deployment.devices_per_replica / deployment.replicas_per_device
    room_gib = max(device.memory_gib, stated_gib) * share
    if least is None or least.total <= room_gib * GIB:
        return ""
    remedy = "Lower replicas_per_device" if share < 1 else "Raise devices_per_replica"
    return (
        f"By estimate, the model needs at least {gib_text(least.total / GIB)} GiB in "
        f"{deployment.precision} ({memory_parts(least)}), and a replica has {room_gib:.4g} GiB on "
        f"{share:.3g} × {device.name}. {remedy}, or choose a lower precision or a larger device."
    )
