"""A language model's capacity on a device, estimated from data sheets.

A request takes the time of its arithmetic and of its reads from memory, at a share of the peak
rates. Larger batches share the reading of the weights, as far as memory and the gates allow.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from chiptrial.ml_tasks.text_generation.lengths import Lengths
from chiptrial.spec.accelerators import Accelerator
from chiptrial.spec.candidate import Precision
from chiptrial.spec.workload.gates import Slo, quantile_of
from chiptrial.targets.screening.candidate import GIB, USABLE_SHARE, ModelNeeds, peak_tflops
from chiptrial.targets.screening.shape import ModelShape

EFFICIENCY = 0.57  # of the peak rates. benchmarks/shortlist.py fits it to published results
SPREAD = math.sqrt(3)  # a range runs this many times below and above its estimate

# Assumed, and not fitted.
_KEPT_AT_EACH_DOUBLING = 0.9  # of a replica's devices, which must exchange their results
_MEAN_OF_BOUND = 0.7  # where a mean time lies when its high percentile is at the gate
_MOST_SEQUENCES = 1024


@dataclass(frozen=True)
class ReplicaEstimate:
    shape: ModelShape
    precision: Precision
    device: Accelerator
    devices: int
    lengths: Lengths
    efficiency: float = EFFICIENCY

    @property
    def has_figures(self) -> bool:
        return bool(peak_tflops(self.device, self.precision) and self.device.bandwidth_gb_s)

    def sequences(self) -> int:
        """How many of average length fit beside the weights."""
        memory = self._needs(self._mean_length).memory()
        room_bytes = self.devices * self.device.memory_gib * GIB * USABLE_SHARE
        return max(int((room_bytes - memory.weights - memory.activations) / memory.kv_cache), 0)

    def capacity_rps(self, slo: Slo) -> float:
        """0 if even one request alone would miss a gate."""
        made, most = self.lengths.output_tokens, min(self.sequences(), _MOST_SEQUENCES)
        bounds_ms = [*slo.latency_ms.values(), *(ms * made for ms in slo.tpot_ms.values())]
        longest_s = min(bounds_ms, default=math.inf) / 1000
        prefill_s = self._prefill_s
        if not most or self._request_s(1) - prefill_s * (not slo.latency_ms) > longest_s:
            return 0
        batch = _highest(
            lambda size: size * self._request_s(size) <= _MEAN_OF_BOUND * longest_s, most
        )
        # Below a batch of one, the replica is idle for that share of the time.
        rates = [min(batch, 1) / self._request_s(max(batch, 1))]
        for percentile, bound_ms in slo.ttft_ms.items():
            rates.append(
                _busy_share(prefill_s, bound_ms / 1000, quantile_of(percentile)) / prefill_s
            )
        return min(rates)

    def _request_s(self, batch: float) -> float:
        """Of the replica's time, when it runs this many at once."""
        needs = replace(self._needs(self._mean_length), batch_size=max(round(batch), 1))
        read_s = needs.traffic_bytes() / ((self.device.bandwidth_gb_s or 0) * 1e9 * self._share)
        return self._prefill_s + self.lengths.output_tokens * (self._compute_s(needs) + read_s)

    @property
    def _prefill_s(self) -> float:
        given, shared = self.lengths.input_tokens, self.lengths.shared_tokens
        return max(given - shared, 1) * self._compute_s(self._needs((given + shared) / 2))

    def _compute_s(self, needs: ModelNeeds) -> float:
        tflops = peak_tflops(self.device, self.precision) or 0
        return needs.operations() / (tflops * 1e12 * self._share)

    @property
    def _share(self) -> float:
        """Of one device's peak rates."""
        kept: float = _KEPT_AT_EACH_DOUBLING ** math.log2(self.devices)
        return self.efficiency * self.devices * kept

    @property
    def _mean_length(self) -> float:
        return self.lengths.input_tokens + self.lengths.output_tokens / 2

    def _needs(self, length: float) -> ModelNeeds:
        return ModelNeeds(self.shape, "generation", self.precision, 1, math.ceil(length))


def _busy_share(prefill_s: float, bound_s: float, quantile: float) -> float:
    """Prompts queue to be read. The waits' tail is that of M/D/1 in heavy traffic."""
    if (slack := bound_s / prefill_s - 1) < 0:
        return 0
    return _highest(lambda busy: busy * math.exp(-2 * (1 - busy) * slack) <= 1 - quantile, 1)


def _highest(holds: Callable[[float], bool], most: float) -> float:
    low, high = 0.0, most
    for _ in range(30):
        middle = (low + high) / 2
        low, high = (middle, high) if holds(middle) else (low, middle)
    return low
