"""lm-evaluation-harness tasks as gates, against scores that are worked out without chiptrial."""

import numpy as np
import pytest
import yaml

from chiptrial.errors import InputError
from chiptrial.preflight import check_model, read_inputs
from support.conversations import written
from support.language_models import GATES, chat_project, questions, scored

pytestmark = pytest.mark.extra("lm-eval")

ROWS = questions()[:12]
DOCUMENTS = [  # every third has a wrong label
    {"q": q, "a": a if n % 3 else "Nowhere", "choices": [a, ROWS[n - 1][1]]}
    for n, (q, a) in enumerate(ROWS)
]
DATA = {"dataset_path": "json", "dataset_kwargs": {"data_files": {"test": "tasks/rows.jsonl"}}}
MEAN = {"aggregation": "mean", "higher_is_better": True}
FIRST_WORD = [{"function": "regex", "regex_pattern": "is (.+)"}, {"function": "take_first"}]
TASKS = {
    "written": {
        "output_type": "generate_until",
        "doc_to_text": "q",
        "doc_to_target": "a",
        "generation_kwargs": {"until": ["."], "max_gen_toks": 10},
        "filter_list": [{"name": "word", "filter": FIRST_WORD}],
        "metric_list": [{"metric": "exact_match", **MEAN}],
    },
    "chosen": {
        "output_type": "multiple_choice",
        "doc_to_text": "{{q}} It is",
        "doc_to_choice": "choices",
        "doc_to_target": 0,
        "metric_list": [{"metric": "acc", **MEAN}, {"metric": "acc_norm", **MEAN}],
    },
}


def project(folder, llama, *tasks):
    gates = [
        {"name": each["task"], "metric": "lm_eval", "min": 0.5}
        | {"lm_eval": each | {"include_path": "tasks"}}
        for each in tasks
    ]
    stated = {"gates": GATES | {"quality": gates}, "generation": {"output_tokens": 4}}
    chat_project(folder, llama, {"target": "torch"}, **stated)
    (folder / "tasks").mkdir()
    written(folder / "tasks/rows.jsonl", DOCUMENTS)
    for name, config in TASKS.items():
        config = {"task": name, "test_split": "test"} | DATA | config
        (folder / f"tasks/{name}.yaml").write_text(yaml.safe_dump(config))
    return folder


def right_choices(llama):
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model, tokenizer = (k.from_pretrained(llama) for k in (AutoModelForCausalLM, AutoTokenizer))

    def likelihood(context, choice):
        ids = tokenizer(f"{context} {choice}", return_tensors="pt")["input_ids"]
        labels = ids.clone()
        labels[0, : len(tokenizer.encode(context))] = -100
        with torch.no_grad():
            return -float(model(ids, labels=labels).loss) * int((labels >= 0).sum())

    each = ([likelihood(f"{d['q']} It is", c) for c in d["choices"]] for d in DOCUMENTS)
    return [float(np.argmax(found) == 0) for found in each]


def test_generated_and_chosen_answers_are_scored_by_the_harness(llama, tmp_path):
    tasks = {"task": "written", "limit": 9}, {"task": "chosen", "metric": "acc"}
    (evidence,) = scored(project(tmp_path, llama, *tasks))
    assert evidence.about.stop is None
    assert evidence.scores["written"].value.tolist() == [0, 1, 1] * 3
    assert evidence.scores["chosen"].value.tolist() == right_choices(llama)
    assert evidence.scores["chosen"].metric == "lm_eval chosen"


def test_a_task_with_two_metrics_is_asked_which(llama, tmp_path):
    path = project(tmp_path, llama, {"task": "chosen"}) / "workload.yaml"
    with pytest.raises(InputError, match=r"workload\.yaml:\d+: .*one of: acc, acc_norm"):
        check_model(read_inputs(path))
