"""What goes wrong gets a message with its remedy, and no score."""

import itertools
import os
import shutil
import sys

import pytest

from chiptrial.decision.gates.generation import generation_result
from chiptrial.errors import InputError
from chiptrial.ml_tasks.text_generation.prepare import PromptsJob, prepare_prompts
from chiptrial.ml_tasks.text_generation.prompting import Prompting, load_tokenizer, prompt_ids
from chiptrial.ml_tasks.text_generation.reference import check_room
from chiptrial.models.source import ModelSource
from chiptrial.spec.evidence.schema import read_evidence
from chiptrial.testing.specimen import CHAT_TEMPLATE
from chiptrial.trial.gathering import write_evidence
from chiptrial.trial.rates import measure_steady
from support import ROOT, cli
from support.language_models import GATES, chat_project, scored, trials_of

pytestmark = pytest.mark.slow
TORCH = {"target": "torch"}


def completion(prompt_tokens=None, tokens=6):
    usage = {"prompt_tokens": prompt_tokens, "completion_tokens": tokens}
    choice = {"message": {"content": "It is Paris."}, "text": "", "finish_reason": "stop"}
    return 200, {"choices": [choice], "usage": usage}


def endpoint_project(folder, llama, keys=None, **settings):
    candidate = {"target": "endpoint", "settings": {"model": "m", **settings}}
    return chat_project(folder, llama, candidate, reference="endpoint", **keys or {})


def reason_of(project):
    (evidence,) = scored(project)
    assert not evidence.scores
    return evidence.about.stop.reason


def test_an_over_long_prompt_is_named_by_its_line(llama, tmp_path):
    project = chat_project(tmp_path, llama, TORCH)
    with (project / "data/questions.csv").open("a") as file:
        file.write("time " * 90 + ",Paris\n")
    with pytest.raises(InputError, match=r"questions.csv:62: this prompt takes 1\d\d .* holds 96"):
        trials_of(project, "export")


def test_so_is_one_in_the_dataset_of_a_gate(llama, tmp_path):
    (tmp_path / "long.csv").write_text("text\nshort\n" + "time " * 90)
    gate = {"metric": "agreement", "min_of_reference": 0.9}
    gate["dataset"] = {"path": "long.csv", "input": "text"}
    with pytest.raises(InputError, match=r"long.csv:3: this prompt takes"):
        scored(chat_project(tmp_path, llama, TORCH, gates=GATES | {"quality": gate}))


def test_a_missing_chat_template_and_its_remedy(llama, tmp_path):
    bare = shutil.copytree(llama, tmp_path / "bare", ignore=shutil.ignore_patterns("*.jinja"))
    with pytest.raises(InputError, match=r"has no chat template.*generation.chat: false"):
        trials_of(chat_project(tmp_path, bare, TORCH), "export")
    (tmp_path / "own.jinja").write_text(CHAT_TEMPLATE)
    generation = {"chat_template": "own.jinja", "output_tokens": 6}
    (trial,) = trials_of(chat_project(tmp_path, bare, TORCH, generation=generation), "export")
    assert (trial.model.prepared / "chat_template.jinja").read_text() == CHAT_TEMPLATE


def test_prompts_have_the_lengths_of_a_trace_or_are_clipped_on_request(llama, tmp_path):
    (tmp_path / "t.csv").write_text("time,input_tokens,output_tokens\n0,40,9\n1,75,3\n2,200,16")
    with pytest.raises(InputError, match=r"t.csv: its longest request takes 216 .*clip_trace"):
        trials_of(chat_project(tmp_path, llama, TORCH, generation={"trace": "t.csv"}), "export")
    generation = {"trace": "t.csv", "clip_trace": True, "prefix_reuse": {"tokens": 10}}
    (trial,) = trials_of(chat_project(tmp_path, llama, TORCH, generation=generation), "export")
    prompting, tokenizer = (
        Prompting.read(trial.model.prepared),
        load_tokenizer(trial.model.prepared),
    )
    prompts = [prompting.marked(prompting.row_text(row), 12345) for row in range(3)]
    lengths = [len(prompt_ids(tokenizer, prompt)) for prompt in prompts]
    assert prompting.output_tokens == [9, 3, 16]
    assert all(0 <= most - n <= 1 for most, n in zip([40, 75, 80], lengths, strict=True))


@pytest.fixture
def gated_hub(answering, tmp_path):
    hub = answering(lambda _: (401, {}, ("X-Error-Code", "GatedRepo")))
    return os.environ | {"HF_ENDPOINT": hub, "HF_HOME": str(tmp_path / "hub"), "HF_TOKEN": ""}


def test_a_gated_model_without_a_token(gated_hub, tmp_path):
    chat_project(tmp_path, "maker/gated", TORCH)
    measure = ("measure", "workload.yaml", "--only", "torch", "--out", "a.zip")
    done = cli(*measure, cwd=tmp_path, env=gated_hub)
    assert done.returncode == 2
    assert "is gated. Accept its terms on the Hub, and set HF_TOKEN" in done.stderr


def test_a_full_disk_is_not_taken_for_a_gated_model(tmp_path, monkeypatch):
    def full(*_, **__):
        raise OSError("Can't load the tokenizer") from OSError(28, os.strerror(28))

    monkeypatch.setattr("transformers.AutoTokenizer.from_pretrained", full)
    job = PromptsJob.model_construct(source=ModelSource(id="maker/model", commit="0", config={}))
    with pytest.raises(InputError, match="No space left on device"):
        prepare_prompts(job, tmp_path)


def test_the_8b_example_screens_without_its_model_and_says_what_to_run(tmp_path, monkeypatch):
    def withheld(*_):
        raise InputError("It is gated.")

    monkeypatch.setattr("chiptrial.ml_tasks.base.resolve", withheld)
    project = shutil.copytree(ROOT / "workloads/llm-8b", tmp_path / "8b")
    trials = trials_of(project)
    assert [trial.name for trial in trials] == ["l4", "l40s", "h100", "tpu-v6e", "trainium2"]
    for trial in trials:
        command = f"workload.yaml --only {trial.name} --profile smoke --out {trial.name}.zip"
        assert f"chiptrial measure {command}" in trial.stop.reason
        assert "vllm-env/bin/python is not on this host" in trial.stop.reason
        assert not trial.stop.rejected
    workload = project / "workload.yaml"
    workload.write_text(workload.read_text().replace("precision: fp8", "precision: fp32"))
    assert "By estimate, the model needs at least" in trials_of(project)[0].stop.reason


def test_a_rejected_parameter_and_the_shorter_answers_without_it(llama, answering, tmp_path):
    def strict(body):
        if "ignore_eos" in body:
            return 400, {"error": {"message": "Unrecognized request argument: ignore_eos"}}
        return completion(tokens=4)

    url = answering(strict)
    reason = reason_of(endpoint_project(tmp_path / "a", llama, url=url))
    assert "rejects the parameter ignore_eos. List that in settings.omit" in reason

    project = endpoint_project(tmp_path / "b", llama, url=f"{url}/v1", omit=["ignore_eos"])
    (trial,) = trials_of(project, "quality")
    job = trial.steps.load_job(trial.deployment, 0, peak_rps=200, normal_rps=200)
    step = trial.steps.measurement("load", "steady", measure_steady, job, "", 0)
    trial.taken.append((step, trial.runner.take(step)))
    write_evidence(trial, project / "evidence")
    result = generation_result(read_evidence(project / "evidence", "endpoint"))
    assert (result.input_tokens, result.output_tokens, result.asked_output_tokens) == (None, 4, 6)
    assert "averaged 4 tokens of the 6 asked for" in result.unequal[0]


def test_another_template_is_counted_and_a_cut_prompt_stops_the_trial(llama, answering, tmp_path):
    url = answering(lambda _: completion(prompt_tokens=90))
    (evidence,) = scored(endpoint_project(tmp_path / "a", llama, url=url))
    assert evidence.about.generation.prompts_unlike == 60
    url = answering(lambda _: completion(prompt_tokens=30))
    assert "cuts long prompts" in reason_of(endpoint_project(tmp_path / "b", llama, url=url))


@pytest.mark.parametrize("least", [5, 20])
def test_a_rate_limit_and_a_least_limit_of_tokens_do_not_stop_it(llama, answering, tmp_path, least):
    numbers = itertools.count()

    def hosted(body):
        if next(numbers) == 30:
            return 429, {}, ("Retry-After", "0")
        if body.get("max_tokens", least) < least:
            return 400, {"error": {"message": f"max_tokens must be at least {least}"}}
        return completion()

    keys = {"generation": {"output_tokens": 24, "answer_tokens": 24}}
    (evidence,) = scored(endpoint_project(tmp_path, llama, keys, url=answering(hosted)))
    assert evidence.about.stop is None
    assert len(evidence.scores["quality"].value) == 60


def test_empty_replies_do_not_agree_and_tool_calls_are_not_empty(llama, answering, tmp_path):
    def project(name, **message):
        choice = {"message": {"content": None, **message}, "finish_reason": "length"}
        url = answering(lambda _: (200, {"choices": [choice]}))
        gates = GATES | {"quality": {"metric": "agreement", "min_of_reference": 0.9}}
        return endpoint_project(tmp_path / name, llama, {"gates": gates}, url=url)

    assert "60 of the server's 60 replies held no text" in reason_of(project("a", reasoning="hm"))
    (right,), (wrong,) = (
        scored(project(name, tool_calls=[{"function": {"name": name, "arguments": arguments}}]))
        for name, arguments in (("get_order", '{"id": 7}'), ("delete_account", '{"id": '))
    )
    assert not (right.scores["quality"].value == wrong.scores["quality"].value).any()


def test_a_server_that_cannot_score_a_text_gets_no_perplexity(llama, answering, tmp_path):
    gates = GATES | {"quality": {"metric": "perplexity", "min_of_reference": 0.9}}
    url = answering(lambda _: completion())
    reason = reason_of(endpoint_project(tmp_path, llama, {"gates": gates}, url=url))
    assert "which perplexity needs. Use exact_match or agreement" in reason


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("import numpy; numpy.ones(2**58, 'b')", "ran out of memory (numpy"),
        ("import os; os.kill(os.getpid(), 9)", "as the system does when it runs out of memory"),
    ],
)
def test_a_server_that_runs_out_of_memory(llama, tmp_path, code, said):
    command = [sys.executable, "-c", code, "{port}"]
    reason = reason_of(endpoint_project(tmp_path, llama, command=command))
    assert said in reason
    assert "model.max_length" in reason


def test_a_reference_too_large_for_the_host():
    from transformers import LlamaConfig

    with pytest.raises(InputError, match="Name a candidate to stand in for it"):
        check_room(LlamaConfig(num_hidden_layers=1, vocab_size=10**9))


def test_without_llama_cpp_the_message_says_how_to_get_it(llama, tmp_path):
    absent = {"target": "llama.cpp", "settings": {"program": str(tmp_path / "llama-server")}}
    (trial,) = trials_of(chat_project(tmp_path, llama, absent))
    assert "conda install -c conda-forge llama.cpp" in trial.stop.reason
