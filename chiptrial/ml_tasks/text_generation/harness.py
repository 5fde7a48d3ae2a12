"""lm-evaluation-harness tasks: it writes the prompts and scores the outputs, and we serve them.

It runs in a process of its own, in the workload's folder, where a task's files are looked for.
"""

import functools
import itertools
import json
import math
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from chiptrial.errors import InputError, did_you_mean
from chiptrial.ml_tasks.base import EvalSet
from chiptrial.processes import module_command
from chiptrial.spec.base import Spec, digest
from chiptrial.spec.evidence.scores import Scores
from chiptrial.spec.workload.gates import HarnessTask

_SEED = 1234  # the harness's own, for few-shot examples
ANSWER_TOKENS = 256  # likewise, where a task states none
_OUTPUT_TYPES = ("generate_until", "multiple_choice")
_LISTED_WITHOUT_LIMIT = 50_000


class Prompt(Spec):
    document: str  # a hash of it and its prompts. A multiple-choice one has one for each choice
    context: str
    continuation: str | None = None  # None where an answer is generated
    answer_tokens: int = 0


@functools.lru_cache(maxsize=8)
def prompts_of(stated: HarnessTask, folder: Path, _files_sha256: str) -> list[Prompt]:
    return [Prompt(**each) for each in _in_own_process({"task": stated.model_dump()}, folder)]


def as_eval_set(eval_set: EvalSet, prompts: list[Prompt]) -> EvalSet:
    task, is_choice = eval_set.settings["lm_eval"]["task"], prompts[0].continuation is not None
    tokens = {"answer_tokens": max(each.answer_tokens for each in prompts)}
    return eval_set.model_copy(
        update={
            "texts": [each.context + (each.continuation or "") for each in prompts],
            "output": "log_probabilities" if is_choice else "reply",
            "labels": [[each.document, len(each.context.rstrip())] for each in prompts],
            "settings": eval_set.settings | tokens,
            "places": [f"Prompt {n} of {task}" for n in range(1, len(prompts) + 1)],
        }
    )


def score_outputs(eval_set: EvalSet, outputs: list[Any], tokenizer: Any) -> Scores:
    """A row for each document."""
    by_document: dict[str, list[Any]] = {}
    for (text, (document, context)), output in zip(eval_set.rows, outputs, strict=True):
        if eval_set.output == "log_probabilities":  # of each token after the text's first
            output = sum(output[max(len(tokenizer.encode(text[:context])) - 1, 0) :])
        by_document.setdefault(document, []).append(output)
    question = {"task": eval_set.settings["lm_eval"], "outputs": by_document}
    values = _in_own_process(question, Path())
    if not values.keys() >= by_document.keys():
        raise InputError(
            "lm-evaluation-harness gave other prompts the second time, so nothing can be scored. "
            "Use the same version and data on every host, and a task that is not random."
        )
    contents = [document.partition("/")[2] for document in by_document]
    return Scores.of(eval_set.metric, contents, [values[document] for document in by_document])


def _in_own_process(question: dict[str, Any], folder: Path) -> Any:
    with tempfile.TemporaryDirectory(prefix="chiptrial-") as scratch:
        (file := Path(scratch, "exchange.json")).write_text(json.dumps(question))
        command = module_command(f"{__package__}.harness", file)
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
        if done.returncode:
            last_line = done.stderr.strip().rpartition("\n")[2][:400]
            raise InputError(f"lm-evaluation-harness cannot run this task. {last_line}")
        return json.loads(file.read_bytes())


def _tasks(stated: HarnessTask) -> Iterator[Any]:
    """Each with its requests built, as the harness's own evaluator builds them."""
    from lm_eval.tasks import TaskManager

    # Indexing its own tasks takes seconds.
    manager = TaskManager(include_path=stated.include_path, include_defaults=False)
    if stated.task not in manager.all_subtasks:
        manager = TaskManager(include_path=stated.include_path)
    if stated.task not in manager.all_tasks:
        sys.exit(f"It has no task {stated.task}. {did_you_mean(stated.task, manager.all_tasks)}")
    for name, task in sorted(manager.load(stated.task)["tasks"].items()):
        if task.OUTPUT_TYPE not in _OUTPUT_TYPES:
            sys.exit(f"{name} is {task.OUTPUT_TYPE}. Choose {' or '.join(_OUTPUT_TYPES)}.")
        is_unusual = any(getattr(task, flag, False) for flag in ("UNSAFE_CODE", "MULTIMODAL"))
        if is_unusual or task.config.repeats > 1:
            sys.exit(f"{name} runs a model's code, takes images or samples. Choose another.")
        if stated.num_fewshot is not None and task.get_config("num_fewshot") != 0:
            task.set_config("num_fewshot", stated.num_fewshot)
        if not stated.limit and len(task.eval_docs) > _LISTED_WITHOUT_LIMIT:
            sys.exit(f"{name} has {len(task.eval_docs):,} documents. Set limit.")
        task.set_fewshot_seed(_SEED)
        task.build_all_requests(limit=stated.limit)
        yield task


def _figure(stated: HarnessTask, task: Any) -> tuple[str, str]:
    """Its metric and filter. Bounds are for a mean over documents."""
    metric = _chosen("metric", stated.metric, task.aggregation())
    if task.aggregation()[metric].__name__ != "mean" or not task.higher_is_better()[metric]:
        sys.exit(f"{metric} is not a mean of scores that are the higher the better. Use another.")
    if (task.OUTPUT_TYPE, metric) == ("multiple_choice", "exact_match"):
        sys.exit("Its exact_match needs greedy choices, which servers do not tell. Use acc.")
    filters = [each["name"] for each in task.config.filter_list or [{"name": "none"}]]
    return metric, _chosen("filter", stated.filter, filters)


def _chosen(key: str, stated: str | None, known: Iterable[str]) -> str:
    if stated in (names := list(known)) or (stated is None and len(names) == 1):
        return stated or names[0]
    sys.exit(f"Set {key} to one of: {', '.join(names)}.")


def _documents(task: Any) -> Iterator[tuple[str, list[Any]]]:
    for number, group in itertools.groupby(task.instances, lambda each: each.doc_id):
        instances = list(group)
        content = [str(instances[0].doc), [str(each.args) for each in instances]]
        yield f"{number}/{digest([task.task_name, content])[:16]}", instances


def _listed(stated: HarnessTask) -> Iterator[Prompt]:
    tasks = list(_tasks(stated))
    if len({task.OUTPUT_TYPE for task in tasks}) > 1:
        sys.exit(f"{stated.task} mixes kinds of task. Give each kind a gate of its own.")
    for task in tasks:
        _figure(stated, task)
        for document, instances in _documents(task):
            for context, second, *_ in (each.args for each in instances):
                if isinstance(second, str):
                    yield Prompt(document=document, context=context, continuation=second)
                else:
                    tokens = second.get("max_gen_toks", ANSWER_TOKENS)
                    yield Prompt(document=document, context=context, answer_tokens=tokens)


def _scored(stated: HarnessTask, outputs: dict[str, list[Any]]) -> Iterator[tuple[str, float]]:
    for task in _tasks(stated):
        (metric, chosen), documents = _figure(stated, task), dict(_documents(task))
        for document, instances in documents.items():
            blank = ["" if task.OUTPUT_TYPE == "generate_until" else 0.0] * len(instances)
            for instance, output in zip(instances, outputs.get(document, blank), strict=True):
                instance.resps = [_as_response(output, instance.args[1])]
        task.apply_filters()
        for document in documents.keys() & outputs.keys():
            responses = [each.filtered_resps[chosen] for each in documents[document]]
            value = task.process_results(documents[document][0].doc, responses)[metric]
            if not math.isfinite(value):
                sys.exit(f"It scored a document as {value}.")
            yield document, float(value)


def _as_response(output: str | float, settings: Any) -> Any:
    if not isinstance(output, str):
        return output, False  # whether it is the greedy choice, which acc and acc_norm ignore
    until = settings.get("until") or []
    for stop in filter(None, [until] if isinstance(until, str) else until):
        output = output.partition(stop)[0]
    return output


def _answer(file: Path) -> None:
    question = json.loads(file.read_bytes())
    stated = HarnessTask(**question["task"])
    if "outputs" in question:
        file.write_text(json.dumps(dict(_scored(stated, question["outputs"]))))
    else:
        file.write_text(json.dumps([each.model_dump() for each in _listed(stated)]))


if __name__ == "__main__":
    _answer(Path(sys.argv[1]))
