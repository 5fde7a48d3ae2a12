"""A real chat model that is small enough to serve in an instant, and projects around it."""

import csv
import shutil

import yaml

from chiptrial.execution.local import LocalExecutor
from chiptrial.meters.recording import recording
from chiptrial.spec.evidence.schema import read_evidence
from chiptrial.testing.specimen import chat_tokenizer
from chiptrial.trial.gathering import write_evidence
from chiptrial.trial.schedule import take_trials
from support import ROOT
from support.scoring import lined_up

EXAMPLE = ROOT / "workloads/chat"
GATES = {"ttft_ms": {"p75": 20_000}, "tpot_ms": {"p75": 20_000}, "max_error_rate": 0.05}


def questions():
    with (EXAMPLE / "data/questions.csv").open(newline="") as file:
        return list(csv.reader(file))[1:]


def tiny_llama(folder, opening="It"):
    """Save a two-layer Llama that has learnt the example's answers by heart."""
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    lessons = [
        f"<|start|>user\n{q}<|end|><|start|>model\n{opening} is {a}.<|end|>" for q, a in questions()
    ]
    tokenizer = chat_tokenizer(lessons)
    config = LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=2,
        num_attention_heads=2,
        num_key_value_heads=1,
        max_position_embeddings=512,
        initializer_range=0.1,
        bos_token_id=None,
        eos_token_id=tokenizer.eos_token_id,
    )
    torch.manual_seed(0)
    torch.set_num_threads(1)
    model, batch = LlamaForCausalLM(config), tokenizer(lessons, padding=True, return_tensors="pt")
    optimiser = torch.optim.Adam(model.parameters(), lr=1e-2)
    for _ in range(60):
        optimiser.zero_grad()
        model(batch["input_ids"], labels=batch["input_ids"]).loss.backward()
        optimiser.step()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def chat_project(folder, checkpoint, *candidates, **keys):
    """The chat example around this model. Its gates on time are too loose for any host to miss."""
    shutil.copytree(EXAMPLE, folder, dirs_exist_ok=True)
    workload = yaml.safe_load((folder / "workload.yaml").read_text()) | {
        "model": {"id": str(checkpoint), "max_length": 96},
        "generation": {
            "output_tokens": 6,
            "answer_tokens": 8,
            "answer_patterns": {"quality": r"is (\w+)"},
        },
        "gates": GATES,
        "faults": [{"kind": "kill"}],
        "sizing": {"max_utilization": 0.2},
        "candidates": [{"name": c["target"], "offers": ["rented"]} | c for c in candidates],
    }
    (folder / "workload.yaml").write_text(yaml.safe_dump(workload | keys, sort_keys=False))
    return folder


class InProcess(LocalExecutor):
    """Spares each step the seconds that a worker takes to import Transformers."""

    def ask(self, function, job, *how):
        return function(job, None)

    def _work(self, step, out):
        with recording(out):
            (out / "result.json").write_text(step.function(step.job, out).model_dump_json())


def trials_of(project, until="screen"):
    """Its candidates, taken as far as this stage."""
    take_trials(trials := lined_up(project, until, InProcess))
    return trials


def scored(project, until="quality"):
    """Each candidate's evidence, as far as this stage."""
    trials = trials_of(project, until)
    for trial in trials:
        write_evidence(trial, project / "evidence")
    return [read_evidence(project / "evidence", trial.name) for trial in trials]
