"""What each quality gate of a language model sends, and what it scores the outputs by."""

import json
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any

from chiptrial.errors import InputError
from chiptrial.ml_tasks.base import EvalSet
from chiptrial.ml_tasks.scorer import scorer_settings
from chiptrial.ml_tasks.text_generation import harness, overlap
from chiptrial.ml_tasks.text_generation.images import media_in
from chiptrial.ml_tasks.text_generation.replies import calls_stated
from chiptrial.ml_tasks.text_generation.schemas import check_schemas
from chiptrial.spec.base import digest
from chiptrial.spec.workload.conversations import request_of
from chiptrial.spec.workload.gates import HarnessTask, QualityGate
from chiptrial.spec.workload.generation import Generation

if TYPE_CHECKING:
    from chiptrial.inputs.datasets import Dataset
    from chiptrial.inputs.workload_data import WorkloadData
    from chiptrial.spec.workload.reading import TrialSpec

_CONSTRAINTS = {
    "type",
    "properties",
    "required",
    "enum",
    "const",
    "$ref",
    "anyOf",
    "oneOf",
    "allOf",
}


def eval_sets(
    spec: "TrialSpec",
    data: "WorkloadData",
    rows_of: Callable[["Dataset"], list[str]],
    usual_metric: str,
) -> list[EvalSet]:
    workload, found = spec.workload, []
    patterns = (workload.generation or Generation()).answer_patterns
    metric = usual_metric if data.evaluation.labels else "agreement"
    stated = workload.gates.quality_gates
    for index, gate in enumerate(stated or [QualityGate(metric=metric, min_of_reference=1)]):
        if problem := overlap.library_problem(gate.metric):
            raise InputError(
                spec.file.problem([*workload.gates.quality_at(index), "metric"], problem)
            )
        dataset = data.gates.get(gate.name, data.evaluation)
        settings = scoring_settings(spec, index) if stated else {}
        eval_set = EvalSet(
            name=gate.name,
            metric=gate.label,
            texts=rows_of(dataset),
            output="log_probabilities" if gate.metric == "perplexity" else "reply",
            labels=dataset.labels or [],
            settings={"pattern": patterns.get(gate.name), **settings},
            places=[f"{shown(dataset.path, spec)}:{line}" for line in dataset.lines],
        )
        if gate.lm_eval:
            eval_set = harness.as_eval_set(eval_set, _prompts(spec, index, gate.lm_eval))
        with_reference = workload.gates.needs_reference and not workload.reference
        _check_rows(eval_set, with_reference, spec.task.takes_images)
        found.append(eval_set)
    return found


def scoring_settings(spec: "TrialSpec", index: int) -> dict[str, Any]:
    gate = spec.workload.gates.quality_gates[index]
    if gate.judge:
        return {"judge": gate.judge.model_dump()}
    if gate.schema_file:
        return {"schema_file": Path(gate.schema_file).name, "schema": _schema(spec, index)}
    if gate.lm_eval:
        prompts = _prompts(spec, index, gate.lm_eval)
        sha256 = digest([prompts, metadata.version("lm_eval"), _own_tasks(spec, gate.lm_eval)])
        return {"lm_eval": gate.lm_eval.model_dump(), "sha256": sha256}
    return scorer_settings(spec, index)


def shown(path: Path, spec: "TrialSpec") -> str:
    """As the workload names it, so that moving the project redoes nothing."""
    folder, whole = spec.file.path.absolute().parent, path.absolute()
    return str(whole.relative_to(folder)) if whole.is_relative_to(folder) else path.name


def _check_rows(eval_set: EvalSet, with_reference: bool, takes_images: bool) -> None:
    for place, (text, label) in zip(eval_set.places, eval_set.rows, strict=True):
        request = request_of(text)
        if with_reference and request and not takes_images and media_in(request["messages"]):
            raise InputError(
                f"{place}: this row has more than text, which the unoptimised model would not be "
                "shown. For images, use task: image-text-to-text."
            )
        if problem := _row_problem(eval_set.metric, request, label, with_reference):
            raise InputError(f"{place}: {problem}")
    if eval_set.metric == "json_schema":
        check_schemas(eval_set)


def _row_problem(
    metric: str, request: dict[str, Any] | None, label: Any, with_reference: bool
) -> str:
    if metric == "perplexity" and request:
        return "perplexity scores plain text, and these are messages. Give it a dataset of texts."
    if with_reference and (keys := (request or {}).keys() & {"tools", "response_format"}):
        return (
            f"this row has {min(keys)}, which the unoptimised model cannot follow without a "
            "server. Name a candidate as `reference: NAME`, or give each quality gate a min alone."
        )
    if metric in ("tool_calls", "tool_names") and (calls := calls_stated(label)) != "":
        if calls is None:
            form = '{"name": "get_order", "arguments": {"id": 7}}'
            return f"the label is not a call. Write {form}, a list of those, or [] for none."
        if not (request and request.get("tools")):
            return "the label is a call, and the row offers no tools. Give it messages and tools."
    return overlap.label_problem(metric, label)


def _schema(spec: "TrialSpec", index: int) -> Any:
    from chiptrial.spec.files.text import read_text

    gates = spec.workload.gates
    if not (path := spec.locate(gates.quality_gates[index].schema_file or "")).is_file():
        problem = f"names {path}, which is not a file. Give a path relative to the workload."
        raise InputError(spec.file.problem([*gates.quality_at(index), "schema_file"], problem))
    try:
        schema = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: this is not valid JSON ({error}). Mend it.") from None
    # A validator ignores the keys that it does not know, and would then pass any reply.
    while isinstance(schema, dict) and (inner := schema.get("json_schema") or schema.get("schema")):
        schema = inner
    if not isinstance(schema, dict) or not _CONSTRAINTS & schema.keys():
        raise InputError(f"{path}: any JSON would meet this. Give a schema, with its type.")
    return schema


def _prompts(spec: "TrialSpec", index: int, stated: HarnessTask) -> list[harness.Prompt]:
    try:
        metadata.version("lm_eval")
        return harness.prompts_of(
            stated, spec.file.path.absolute().parent, _own_tasks(spec, stated)
        )
    except metadata.PackageNotFoundError:
        problem = "needs lm-evaluation-harness: pip install 'chiptrial[lm-eval]'"
    except InputError as error:
        problem = f"is unusable. {error}"
    at = [*spec.workload.gates.quality_at(index), "lm_eval"]
    raise InputError(spec.file.problem(at, problem))


def _own_tasks(spec: "TrialSpec", stated: HarnessTask) -> str:
    from chiptrial.inputs.named_files import content_sha256

    if stated.include_path is None:
        return ""
    folder = spec.locate(stated.include_path)
    if not folder.is_dir() or spec.file.path.resolve().is_relative_to(folder.resolve()):
        raise InputError(f"{folder} is not a folder of tasks alone. Put them in one of their own.")
    return content_sha256(folder)
