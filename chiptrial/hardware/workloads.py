"""The check's candidates, and the two workloads that they are tried on."""

import csv
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from chiptrial.errors import CandidateError
from chiptrial.inputs.workload_data import read_data
from chiptrial.kinds.online.measure import OnlineTrial
from chiptrial.ml_tasks import find_task
from chiptrial.ml_tasks.text_generation.prompting import WORDS
from chiptrial.models.export import Exported
from chiptrial.spec.base import Spec
from chiptrial.spec.candidate import Candidate
from chiptrial.spec.files.yaml_file import YamlFile
from chiptrial.spec.prices.schema import Prices
from chiptrial.spec.profiles import PROFILES
from chiptrial.spec.workload.generation import TEXT_GENERATION
from chiptrial.spec.workload.reading import TrialSpec
from chiptrial.spec.workload.schema import Workload
from chiptrial.targets.registry import find_generation_target, find_tensor_runtime
from chiptrial.testing import specimen
from chiptrial.trial.building import Ability, Variant
from chiptrial.trial.choosing import Goal
from chiptrial.trial.context import TrialContext, open_context

EMBEDDING = "embedding"
GATE = "quality"

_ROWS = 48
_MOST_BATCH_ROWS = 8
# Both metrics keep a number for each row, where a class would hide all but gross errors. The
# bounds on time are loose, since they only steer the tuning and the capacity search.
_SECTIONS: dict[str, dict[str, Any]] = {
    EMBEDDING: {
        "dataset": {
            "path": "rows.csv",
            "calibration": "calibration.csv",
            "input": ["first", "second"],
            "label": "row",
        },
        "gates": {
            GATE: {"metric": "spearman", "min_of_reference": 1},
            "latency_ms": {"p90": 1000},
        },
    },
    TEXT_GENERATION: {
        "dataset": {"path": "rows.csv", "input": "first"},
        "generation": {"output_tokens": 4, "answer_tokens": 4},
        "gates": {
            GATE: {"metric": "perplexity", "min_of_reference": 1},
            "ttft_ms": {"p90": 2000},
            "tpot_ms": {"p90": 1000},
        },
    },
}


class ShortTrial(OnlineTrial):
    def goal(self) -> Goal:
        """So small a model gains from thousands of rows, and each try costs a build or a start."""
        goal = super().goal()
        plan = goal.plan.model_copy(update={"most_rows": _MOST_BATCH_ROWS})
        return replace(goal, plan=plan, most_replicas=2)


def candidates_for(
    abilities: Sequence[Ability], precision: str | None, python: str | None
) -> list[tuple[str, Candidate]]:
    """Each with its task. A target's further variants come last, as they matter least."""
    usual = [(task, row, row.variants[0]) for task in _SECTIONS for row in abilities]
    further = [(EMBEDDING, row, each) for row in abilities for each in row.variants[1:]]
    found: list[tuple[str, Candidate]] = []
    for task, row, variant in (*usual, *further):
        if variant.missing or not _serves(row.target, task):
            continue
        fields = _fields(task, row, variant) | {"python": python}
        fields["precision"] = precision or row.precisions[0]
        if variant != row.variants[0]:  # one build, which for Inductor takes a minute
            fields["max_batch_size"] = _MOST_BATCH_ROWS
        # Each count of replicas is a start of its own, so one candidate tries them for a device.
        if not row.replicas_per_device and any(each.device == row.device for _, each in found):
            fields["replicas_per_device"] = 1
        found.append((task, Candidate.model_validate(fields)))
    return found


def _fields(task: str, row: Ability, variant: Variant) -> dict[str, Any]:
    words = row.target, row.device, variant.name, "llm" if task == TEXT_GENERATION else ""
    return {
        "name": (name := "-".join(filter(None, words)).replace(".", "-")),
        "target": row.target,
        "device": row.device,
        "accelerator": next(iter(row.devices), None),
        "settings": variant.settings,
        "offers": [name],
    }


def _serves(target: str, task: str) -> bool:
    try:
        found = (find_tensor_runtime if task == EMBEDDING else find_generation_target)(target)
    except CandidateError:
        return False
    return task == EMBEDDING or found.model_format != "onnx"  # those generate on the CPU alone


class ModelsJob(Spec):
    folder: Path
    tasks: list[str]


def save_models(job: ModelsJob, out: Path) -> Exported:
    for task in job.tasks:
        save = specimen.save_embedder if task == EMBEDDING else specimen.save_decoder
        save(job.folder / task / "model")
    return Exported()


def context_of(
    folder: Path, task: str, candidates: Sequence[Candidate], budget_s: float
) -> TrialContext:
    """Around a model of `save_models`. No workload file is written: a bare host cannot read one."""
    for seed, name in enumerate(("rows.csv", "calibration.csv")):
        with (folder / task / name).open("w", newline="") as table:
            csv.writer(table).writerows([("first", "second", "row"), *_rows(task, seed)])
    offers = [
        {"id": each.name, "source": "none", "region": "here", "rent": {"hourly": 1}}  # never priced
        | ({"accelerator": each.accelerator} if each.accelerator else {"cores": 1})
        for each in candidates
    ]
    workload = {
        "name": "hardware-check",
        "task": task,
        "model": {"id": "./model"},
        "prices": "prices.yaml",
        "demand": {"daily_requests": 86_400, "peak_rps": 1},
        # A start that hangs ends within its turn, and so leaves its log.
        "timeouts": {"start_s": max(budget_s / 5, 90), "compile_s": budget_s},
        "sizing": {"max_utilization": 0.2},  # so that a restart finds a core on a small host
        "candidates": [each.model_dump(exclude_unset=True) for each in candidates],
        **_SECTIONS[task],
    }
    file = YamlFile(folder / task / "workload.yaml", workload, lines={})
    prices = Prices.model_validate({"currency": "USD", "offers": offers})
    spec = TrialSpec(file.parse(Workload), prices, file, find_task(task))
    return open_context(spec, read_data(spec), PROFILES["smoke"])


def _rows(task: str, seed: int) -> Iterator[tuple[str, str, int]]:
    """Ragged, from one word to more than the embedder takes, so that padding is checked too."""
    words = specimen.WORDS if task == EMBEDDING else WORDS
    for row in range(_ROWS):
        lengths = 2 + row, 1 + 7 * row % specimen.MAX_LENGTH
        first, second = (specimen.sentence(seed + row + 5 * size, size, words) for size in lengths)
        yield first, second, row
