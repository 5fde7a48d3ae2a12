"""Arm's Ethos-U NPUs: Vela compiles, and LiteRT simulates the arithmetic. Nothing is timed."""

import csv
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Literal, Self

from pydantic import model_validator

from chiptrial.errors import CandidateError, RejectedError
from chiptrial.spec.base import Positive, Setting, Spec, Text
from chiptrial.spec.builds import Build
from chiptrial.spec.candidate import Deployment
from chiptrial.targets.base import (
    BaseTarget,
    ModelJob,
    Probe,
    Stack,
    installed_versions,
    unavailable,
)
from chiptrial.targets.common import unsupported
from chiptrial.targets.tensor._simulation import EXPECTED, SimulationRows, agreement
from chiptrial.targets.tensor.ethos_u.litert import MASK_VALUE, Simulator, convert, operators

_NPU_OPERATOR = "ethos-u"
_REFUSAL = re.compile(r"operator: (\w+), ofm: '(.*?)'[^\n]*\n\s*Reason: ([^\n(]*)")
_MACS = {"u55": (32, 64, 128, 256), "u65": (256, 512), "u85": (128, 256, 512, 1024, 2048)}
_NPUS = [f"ethos-{family}-{macs}" for family, sizes in _MACS.items() for macs in sizes]
_MEMORIES = ("sram", "dram", "on_chip_flash", "off_chip_flash")
# The reference kernels are plain loops, so a large model is simulated on fewer rows.
_SIMULATED_MACS, _LEAST_ROWS = 10**11, 10
_NO_BOARD = "To measure a board, put it behind a KServe v2 server and use target: endpoint."


@dataclass(frozen=True)
class CpuOperator:
    kind: str
    result: str
    reason: str

    def __str__(self) -> str:
        # Converters name a tensor after every module above it.
        name = self.result.strip(";").rpartition("/")[2].rpartition(".")[2] or self.result
        return f"{self.kind} at {name[-80:]}" + (f" ({self.reason})" if self.reason else "")


@dataclass(frozen=True)
class Compiled:
    summary: dict[str, str]  # Vela's own, by its column names
    npu_operators: int
    on_cpu: list[CpuOperator]


def _compile_with_vela(model: Path, options: Mapping[str, object], to: Path) -> Compiled:
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    with tempfile.TemporaryDirectory() as scratch:
        shutil.copyfile(model, Path(scratch, "model.tflite"))  # it goes by the name's ending
        command = [sys.executable, "-m", "ethosu.vela", "model.tflite", "--output-dir=.", *flags]
        done = subprocess.run(
            command,
            cwd=scratch,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )
        print(done.stdout)
        summaries = list(Path(scratch).glob("model_summary_*.csv"))
        if done.returncode or not summaries:
            last_line = (done.stdout.strip().splitlines() or ["it said nothing"])[-1]
            said = last_line.strip().removeprefix("ethosu.vela.errors.")
            raise CandidateError(f"Vela exited {done.returncode}: {said}")
        (summary,) = csv.DictReader(summaries[0].read_text().splitlines())
        shutil.move(Path(scratch, "model_vela.tflite"), to)
    reasons = {result: reason.strip() for _, result, reason in _REFUSAL.findall(done.stdout)}
    placed = re.search(r"NPU operators = (\d+)", done.stdout)
    if placed is None:
        raise CandidateError("This version of Vela does not say where it placed the operators.")
    on_cpu = [
        CpuOperator(kind, result, reasons.get(result, ""))
        for kind, result in operators(to)
        if kind != _NPU_OPERATOR
    ]
    return Compiled(summary, int(placed[1]), on_cpu)


class EthosUSettings(Spec):
    #: A quantised `.tflite` file to compile in place of the workload's model.
    model: Text | None = None
    #: An `.npz` file of inputs for that model, with the float model's outputs as `expected`.
    samples: Text | None = None
    #: Your board's `vela.ini`. By default it is Arm's own.
    config: Text | None = None
    #: A section of that file. Give it together with `memory_mode`. By default it is Vela's
    #: reference system for the NPU.
    system_config: Text | None = None
    #: A section of that file. Give it together with `system_config`.
    memory_mode: Text | None = None
    #: What Vela optimises for.
    optimise: Literal["Performance", "Size"] = "Performance"
    #: The SRAM that the board can spare. A model that needs more fails, with Vela's figure.
    sram_kib: Positive | None = None
    #: Whether operators that the NPU lacks may run on the CPU. A model with nothing on the NPU
    #: always fails.
    cpu_fallback: bool = True

    @model_validator(mode="after")
    def _pairs_are_whole(self) -> Self:
        if (self.model is None) != (self.samples is None):
            raise ValueError("needs both of model and samples, or neither.")
        is_custom = self.config or self.system_config or self.memory_mode
        if is_custom and not (self.system_config and self.memory_mode):
            raise ValueError(
                "needs both of system_config and memory_mode: Vela takes them together."
            )
        return self


class EthosU(BaseTarget):
    model_format = "transformers"
    precisions: ClassVar = {"npu": ("int8", "int16")}
    Settings = EthosUSettings
    file_settings = ("model", "samples", "config")
    compiles_only = True
    brings_own_model = True
    example_accelerators: ClassVar = {"npu": "Ethos-U55-128"}

    def stack(self, deployment: Deployment) -> Stack:
        if "model" in deployment.settings:
            return Stack(packages=["ethos-u-vela>=5", "ai-edge-litert>=2.3"])
        return Stack(packages=["litert-torch>=0.10", "ethos-u-vela>=5"], is_apart=True)

    def probe(self, deployment: Deployment) -> Probe:
        versions = installed_versions("ethos-u-vela", "ai-edge-litert")
        if len(versions) < 2:
            return unavailable('Vela or LiteRT is missing: pip install ".[edge]"')
        if _npu(deployment) not in _NPUS:
            return unavailable(f"Set accelerator to one of: {', '.join(_NPUS)}.")
        if "model" not in deployment.settings:
            versions |= installed_versions("litert-torch", "ai-edge-quantizer")
            if "litert-torch" not in versions:
                return unavailable(
                    "Give a quantised .tflite file as settings.model. Or, to have the workload's "
                    "model converted, name as python: an interpreter with: pip install "
                    '"litert-torch>=0.10" ethos-u-vela orjson pydantic'
                )
        return Probe(can_compile=True, can_run=False, missing=_NO_BOARD, versions=versions)

    def compile(self, job: ModelJob, out: Path) -> Build:
        settings = EthosUSettings.model_validate(job.deployment.settings)
        model = job.files.get("model", out / "model.tflite")
        converted = None if settings.model else convert(job, model)
        simulate = Simulator(model)
        if (found := simulate.precision()) != job.deployment.precision:
            raise RejectedError(
                f"{model.name} computes in {found}, not in {job.deployment.precision}. "
                "An Ethos-U needs weights and activations quantised to int8, or int16 activations."
            )
        samples = converted or SimulationRows.read(job.files["samples"], simulate.shapes)
        if samples.expected is None:
            raise CandidateError(f"Add the float model's outputs to the samples, as `{EXPECTED}`.")
        compiled = _compile_with_vela(model, _options(job, settings), out / "model_vela.tflite")
        _check_fit(compiled, settings, _npu(job.deployment))
        facts = _facts(compiled)
        rows = max(_SIMULATED_MACS // max(int(facts["multiply_accumulates"]), 1), _LEAST_ROWS)
        facts |= agreement(list(map(simulate, samples.rows()[:rows])), samples.expected[:rows])
        in_force = settings.model_dump(exclude_none=True)
        in_force |= {key: compiled.summary[key] for key in ("system_config", "memory_mode")}
        if converted:
            model.unlink()  # only Vela's file goes onto the board
        if converted and not job.signature.fixed:
            in_force |= {"length": job.signature.max_length}
            in_force |= {"attention_mask_value": MASK_VALUE}
        return Build(
            settings=in_force,
            facts={"compiled_from": model.name if settings.model else "the workload's model"}
            | facts,
            cpu_fallback_operators=sorted({operator.kind for operator in compiled.on_cpu}),
        )


def _npu(deployment: Deployment) -> str:
    return "-".join(re.findall(r"[a-z0-9]+", (deployment.accelerator or "").lower())).removeprefix(
        "arm-"
    )


def _options(job: ModelJob, settings: EthosUSettings) -> dict[str, object]:
    options = settings.model_dump(
        include={"system_config", "memory_mode", "optimise"}, exclude_none=True
    )
    if settings.sram_kib:  # Vela trades speed for memory until it fits, if it can
        options["arena_cache_size"] = int(settings.sram_kib * 1024)
    if settings.system_config:
        options["config"] = job.files.get("config", "Arm/vela.ini")
    return options | {"accelerator_config": _npu(job.deployment)}


def _check_fit(compiled: Compiled, settings: EthosUSettings, npu: str) -> None:
    if compiled.on_cpu and not (settings.cpu_fallback and compiled.npu_operators):
        raise unsupported(f"Vela for {npu}", [str(operator) for operator in compiled.on_cpu])
    needed_kib = float(compiled.summary["sram_memory_used"])
    if settings.sram_kib and needed_kib > settings.sram_kib:
        raise RejectedError(
            f"By Vela's count the model needs {needed_kib:.4g} KiB of SRAM, and sram_kib is "
            f"{settings.sram_kib:g}. Try optimise: Size, or a smaller input."
        )


def _facts(compiled: Compiled) -> dict[str, Setting]:
    summary = compiled.summary
    used_kib = {memory: float(summary[f"{memory}_memory_used"]) for memory in _MEMORIES}
    return {
        "compiled_for": summary["accelerator_configuration"],
        "npu_operators": compiled.npu_operators,
        "cpu_operators": len(compiled.on_cpu),
        **{f"{memory}_bytes": round(kib * 1024) for memory, kib in used_kib.items() if kib},
        "multiply_accumulates": int(float(summary["nn_macs"])),
        # It leaves out whatever falls back to the CPU.
        "estimated_npu_cycles": int(float(summary["cycles_total"])),
    }


target = EthosU()
