"""The error of the shortlist's capacity ranges on published results, each left out of its own fit.

python benchmarks/shortlist.py FOLDER

FOLDER holds mlperf_inference_v4.1/, as MLCommons lays its results out, and vllm/, with llm-d's
results of `vllm bench serve` as DEVICE/vllm-Nreplicas/*.json.
"""

import json
import math
import re
import statistics
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from chiptrial.ml_tasks.text_generation.lengths import Lengths
from chiptrial.spec.accelerators import find_accelerators
from chiptrial.spec.workload.gates import Gates, Slo
from chiptrial.targets.screening.capacity import EFFICIENCY, SPREAD, ReplicaEstimate
from chiptrial.targets.screening.shape import read_shape

_LLAMA = {"model_type": "llama", "architectures": ["LlamaForCausalLM"]}
_LLAMA |= {"num_key_value_heads": 8, "tie_word_embeddings": False}
_SIZES = (
    "hidden_size",
    "intermediate_size",
    "num_hidden_layers",
    "num_attention_heads",
    "vocab_size",
)
LLAMA_2_70B, LLAMA_3_8B = (
    read_shape(_LLAMA | dict(zip(_SIZES, sizes, strict=True)))
    for sizes in ((8192, 28672, 80, 64, 32000), (4096, 14336, 32, 32, 128256))
)
_OPEN_ORCA_TOKENS = 221  # assumed as the mean input of Llama 2 70B: its logs do not give it
_DEVICE_OF = {"H100": "H100 SXM", "H200": "H200 SXM", "B200": "B200 SXM", "MI300X": "MI300X"}
_DEVICE_OF["A100"] = "A100 SXM 80GB"  # assumed: its files do not say which


@dataclass(frozen=True)
class Published:
    name: str
    replicas: list[ReplicaEstimate]  # the parallel sizes that it may have used
    slo: Slo
    device_rps: float

    @property
    def device(self) -> str:
        return self.replicas[0].device.name

    def estimate_rps(self, efficiency: float) -> float:
        """For one device, at the best parallel size."""
        sized = (replace(each, efficiency=efficiency) for each in self.replicas)
        return max(each.capacity_rps(self.slo) / each.devices for each in sized)


def mlperf_results(folder: Path) -> Iterator[Published]:
    """All are taken as fp8, though the B200 ran in four bits."""
    for log in sorted(folder.glob("*/*/results/*/llama2*/*/performance/*/*summary.txt")):
        scenario, system = log.parts[-4], log.parts[-6]
        about = json.loads((log.parents[6] / "systems" / f"{system}.json").read_text())
        devices, text = int(about["accelerators_per_node"]), log.read_text()
        rps, tokens_per_s = (
            float(re.findall(rf"(?im)^(?:completed )?{unit} per second *: ([\d.]+)", text)[0])
            for unit in ("samples", "tokens")
        )
        lengths = Lengths(input_tokens=_OPEN_ORCA_TOKENS, output_tokens=tokens_per_s / rps)
        name = next(name for key, name in _DEVICE_OF.items() if key in system)
        one = ReplicaEstimate(LLAMA_2_70B, "fp8", find_accelerators(name)[0], 1, lengths)
        replicas = [replace(one, devices=size) for size in (1, 2, 4, 8) if size <= devices]
        slo = Gates(preset="mlperf-server").slo if scenario == "Server" else Slo()
        yield Published(f"MLPerf {scenario}", replicas, slo, rps / devices)


def vllm_results(folder: Path) -> Iterator[Published]:
    """Each ran at a set rate, so that rate is its capacity under the p99 that it showed.

    Their arrivals were nearly even, so their first tokens waited in no queue, and set no gate.
    """
    for path in sorted(folder.glob("*/vllm-*replicas/*.json")):
        run, replicas = json.loads(path.read_text()), int(re.sub(r"\D", "", path.parent.name))
        given, made = (run[f"total_{key}_tokens"] / run["completed"] for key in ("input", "output"))
        device = find_accelerators(_DEVICE_OF[path.parts[-3]])[0]
        lengths = Lengths(input_tokens=given, output_tokens=made)
        replica = ReplicaEstimate(LLAMA_3_8B, "bf16", device, 1, lengths)
        slo = Slo(tpot_ms={"p99": run["p99_tpot_ms"]})
        yield Published(
            f"vLLM, {given:,.0f} in", [replica], slo, run["request_throughput"] / replicas
        )


class Errors:
    def __init__(self, folder: Path) -> None:
        self.results = [
            *mlperf_results(folder / "mlperf_inference_v4.1"),
            *vllm_results(folder / "vllm"),
        ]
        self._ratios = {  # of each estimate to its result, by efficiency
            share / 100: [each.estimate_rps(share / 100) / each.device_rps for each in self.results]
            for share in range(30, 101)
        }

    def fit(self, is_used: Callable[[Published], bool] = lambda _: True) -> float:
        """By least squares of the logarithms."""

        def misfit(efficiency: float) -> float:
            pairs = zip(self.results, self._ratios[efficiency], strict=True)
            return sum(math.log(ratio or 1e-9) ** 2 for each, ratio in pairs if is_used(each))

        return min(self._ratios, key=misfit)

    def ratios(self, is_left_out: Callable[[Published, Published], bool]) -> list[float]:
        return [
            self._ratios[self.fit(lambda other, own=own: not is_left_out(own, other))][index]
            for index, own in enumerate(self.results)
        ]


def inside(ratios: list[float]) -> int:
    return sum(1 / SPREAD <= ratio <= SPREAD for ratio in ratios)


def main(folder: Path) -> None:
    errors = Errors(folder)
    alone = errors.ratios(lambda own, other: own is other)
    by_device = errors.ratios(lambda own, other: own.device == other.device)
    print(f"Fitted to all: {errors.fit()}. In use: {EFFICIENCY}.")
    print(
        "Result, requests/s a device, and estimate over result without it, and without its device"
    )
    for each, one, other in zip(errors.results, alone, by_device, strict=True):
        print(f"{each.device:<14}{each.name:<17}{each.device_rps:7.2f}{one:7.2f}{other:7.2f}")
    for name, ratios in (("it", alone), ("its device", by_device)):
        median = statistics.median(max(ratio, 1 / ratio) for ratio in ratios)
        print(f"Without {name}: {inside(ratios)} of {len(ratios)} inside, median {median:.2f}×.")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
