"""Real servers on a tiny model, against Transformers itself."""

import json
import re

import numpy as np
import pytest

from chiptrial.targets.registry import find_generation_target
from support import shared
from support.decisions import decide, make_context, offer, one_candidate
from support.language_models import GATES, chat_project, questions, scored
from support.projects import by_name, run_json

QUALITY = [
    {"name": "quality", "metric": "exact_match", "min_of_reference": 0.8},
    {"name": "same", "metric": "agreement", "min_of_reference": 0.8},
    {"name": "fluency", "metric": "perplexity", "min_of_reference": 0.8},
]


def assert_scores_as_the_reference(evidence):
    assert evidence.about.stop is None
    ours, theirs = evidence.scores, evidence.reference_scores
    assert theirs["quality"].value.mean() > 0.8
    assert len(set(theirs["same"].value)) > len(questions()) / 2
    assert (ours["quality"].value == theirs["quality"].value).mean() > 0.95
    assert (ours["same"].value == theirs["same"].value).mean() > 0.95
    np.testing.assert_allclose(ours["fluency"].value, theirs["fluency"].value, rtol=0.01)
    assert (ours["fluency"].tokens == theirs["fluency"].tokens).all()
    found = evidence.about.generation
    assert (found.prompts_checked, found.prompts_unlike) == (len(questions()), 0)
    assert found.longest_context.tokens == 96
    assert found.server[0].most_waiting is not None
    assert (evidence.about.readback.device, evidence.about.readback.precision) == ("cpu", "fp32")


@pytest.mark.slow
def test_rows_that_join_and_leave_a_batch_get_the_tokens_that_they_would_alone(llama):
    import torch

    from chiptrial.ml_tasks.text_generation.networks import TorchNetwork, load_model
    from chiptrial.serve.generation_server import DecodingLoop, Job

    model, chance = load_model(llama), np.random.default_rng(0)
    sizes = zip(chance.integers(1, 30, 12), chance.integers(1, 9, 12), strict=True)
    jobs = [Job(chance.integers(2, 600, n).tolist(), int(most), set()) for n, most in sizes]
    engine, most_running = DecodingLoop(TorchNetwork(model), max_batch_size=3, max_queue=20), 0
    for job in jobs:
        engine.waiting.put(job)
    while not all(job.is_over for job in jobs):
        engine.iterate()
        most_running = max(most_running, len(engine.running))
    assert most_running == 3
    for job in jobs:
        ids = list(job.prompt)
        for _ in range(job.max_tokens):
            ids.append(int(model(torch.tensor([ids])).logits[0, -1].argmax()))
        assert job.tokens == ids[len(job.prompt) :]


@pytest.mark.heavy
def test_llama_cpp_scores_as_the_reference_from_a_file_that_we_wrote(llama, llama_cpp, tmp_path):
    narrow = llama_cpp | {"name": "narrow", "precision": "int4"}
    gates = GATES | {"quality": QUALITY}
    whole, narrow = scored(chat_project(tmp_path, llama, llama_cpp, narrow, gates=gates))
    assert_scores_as_the_reference(whole)
    assert narrow.about.readback.precision == "int4"
    assert not np.allclose(narrow.scores["fluency"].value, whole.scores["fluency"].value)


@pytest.mark.parametrize(
    ("used", "holder", "device", "name"),
    [
        ("CUDA0 (NVIDIA H100 PCIe) (0000:0c:00.0)", "CUDA0", "cuda", "NVIDIA H100 PCIe"),
        ("Vulkan0 (Intel(R) Arc (DG2)) (unknown id)", "Vulkan0", "gpu", "Intel(R) Arc (DG2)"),
        ("MTL0 (Apple M3 Pro)", "MTL0_Mapped", "mps", "Apple M3 Pro"),
        ("CUDA0 (NVIDIA L4) (0000:0c:00.0)", "CUDA_Host", "cpu", None),
    ],
)
def test_llama_cpp_names_the_gpu_that_holds_the_model(used, holder, device, name):
    """The first line has the format in llama.cpp's src/llama.cpp."""
    log = (
        f"llama_prepare_model_devices: using device {used} - 22000 MiB free\n"
        "print_info: file type   = Q8_0\n"
        f"load_tensors: {holder} model buffer size = 100.00 MiB\n"
    )
    found = find_generation_target("llama.cpp").readback(None, None, log)
    assert (found.device, found.accelerator) == (device, name)
    if name:
        gpu = offer("gpu", accelerator=name, rent={"hourly": 1})
        keys = {"target": "llama.cpp", "device": device, "accelerator": name, "precision": "int8"}
        workload, prices, (result,) = one_candidate([gpu], candidate_keys=keys)
        for readback, status in ((found, "decided"), (None, "provisional")):
            results = [result.model_copy(update={"readback": readback})]
            assert decide(workload, prices, results, make_context()).status == status


@pytest.mark.heavy
def test_a_gguf_file_of_another_precision_is_not_measured(llama, llama_cpp, tmp_path):
    from chiptrial.targets.servers.llama_cpp.gguf_file import write_gguf

    write_gguf(llama, "int8", tmp_path / "own.gguf")
    own = llama_cpp | {"settings": llama_cpp["settings"] | {"gguf": "own.gguf"}}
    (evidence,) = scored(chat_project(tmp_path, llama, own, reference="llama.cpp"))
    assert "computes in int8 on this device, not in fp32" in evidence.about.stop.reason
    assert not evidence.scores


@pytest.mark.heavy
def test_llama_cpp_as_an_endpoint_that_a_command_starts(llama, llama_cpp, tmp_path):
    from chiptrial.targets.servers.llama_cpp.gguf_file import write_gguf

    write_gguf(llama, "fp32", tmp_path / "own.gguf")
    flags = "-m own.gguf --host 127.0.0.1 --port {port} -t 1 --chat-template-file {chat_template}"
    settings = {"model": "m", "command": [llama_cpp["settings"]["program"], *flags.split()]}
    (evidence,) = scored(
        chat_project(tmp_path, llama, {"target": "endpoint", "settings": settings})
    )
    assert (evidence.about.stop, evidence.about.generation.prompts_unlike) == (None, 0)
    assert evidence.scores["quality"].value.mean() > 0.8


@pytest.mark.long
def test_the_whole_flow_on_our_server_and_llama_cpp(llama, llama_cpp, tmp_path):
    from chiptrial.spec.evidence.schema import read_evidence

    gates = GATES | {"quality": QUALITY}
    project = chat_project(tmp_path, llama, {"target": "torch"}, llama_cpp, gates=gates)
    record = run_json(project, "run", "workload.yaml", "--profile", "smoke")
    folder = project / record["path"]
    run_json(project, "verify", folder)
    assert_scores_as_the_reference(read_evidence(folder / "evidence", "torch"))
    for result in by_name(record).values():
        tokens = result["generation"]
        assert (tokens["output_tokens"], tokens["unequal"]) == (6, [])
        assert 15 < tokens["input_tokens"] < 30
        assert result["runs"]["failure"]
    assert by_name(record)["llama.cpp"]["build"]["settings"]["cache-prompt"] is False
    for option in record["options"]:
        tokens, case = by_name(record)[option["candidate"]]["generation"], option["cases"]["base"]
        assert case["per_million_output_tokens"] == pytest.approx(case["per_million_requests"] / 6)
        total = case["per_million_requests"] / (tokens["input_tokens"] + 6)
        assert case["per_million_total_tokens"] == pytest.approx(total)
    assert "Tokens: speed and cost" in (folder / "report.html").read_text()


@pytest.mark.long
def test_gpt2_gets_the_last_words_that_a_plain_loop_gets(tmp_path):
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    name, lines = (
        "openai-community/gpt2",
        shared("data/eval/lambada/lambada_test.jsonl").read_text(),
    )
    rows = [json.loads(line)["text"].rsplit(" ", 1) for line in lines.splitlines()[:20]]
    tokenizer, model = (
        AutoTokenizer.from_pretrained(name),
        AutoModelForCausalLM.from_pretrained(name),
    )
    expected = []
    for passage, word in rows:
        ids, made = tokenizer.encode(passage), []
        while len(made) < 4 and re.fullmatch(r"( \w*)?", tokenizer.decode(made)):
            with torch.no_grad():
                logits = model(torch.tensor([ids + made]), logits_to_keep=1).logits
            made.append(int(logits.argmax()))
        first = re.match(r" (\w+)", tokenizer.decode(made))
        expected.append(bool(first) and first[1].lower() == word.lower())
    objects = (json.dumps({"passage": passage, "word": word}) for passage, word in rows)
    (tmp_path / "lambada.jsonl").write_text("\n".join(objects))
    project = chat_project(
        tmp_path,
        name,
        {"target": "torch"},
        model={"id": name, "max_length": 160},
        dataset={"path": "lambada.jsonl", "input": "passage", "label": "word"},
        generation={
            "chat": False,
            "output_tokens": 4,
            "answer_tokens": 4,
            "answer_patterns": {"quality": r"^ (\w+)"},
        },
        timeouts={"request_s": 600},
    )
    (evidence,) = scored(project)
    assert 0 < sum(expected) < len(expected)
    assert evidence.scores["quality"].value.tolist() == expected
    assert evidence.reference_scores["quality"].value.tolist() == expected
