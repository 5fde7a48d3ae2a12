"""The sglang target, and what it shares with vLLM: speculative decoding and parallel sizes."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from pydantic import ValidationError

from chiptrial.errors import CandidateError, RejectedError
from chiptrial.meters.servers import figures_in
from chiptrial.ml_tasks.text_generation.prompting import PROMPTING_FILE, Prompting
from chiptrial.serve.openai_replica import kv_cache_tokens
from chiptrial.spec.builds import Readback
from chiptrial.spec.candidate import Deployment
from chiptrial.spec.workload.generation import Generation
from chiptrial.targets.base import ModelJob
from chiptrial.targets.registry import find_target
from chiptrial.targets.servers import sglang
from chiptrial.trial.jobs import Measured
from chiptrial.trial.schedule import take_trials
from chiptrial.trial.tuning import Tried
from support.language_models import InProcess, chat_project
from support.llm_servers import sglang_python
from support.model_configs import LLAMA_8B, MIXTRAL
from support.projects import edit
from support.scoring import lined_up

DRAFT = {"speculative": "eagle3", "draft_model": "maker/draft", "draft_revision": "d" * 40}


def job_in(folder, generation=None, config=LLAMA_8B, **fields):
    (folder / "model").mkdir(parents=True)
    (folder / "model/config.json").write_text(json.dumps(config))
    prompting = Prompting(
        generation=Generation(**generation or {}),
        model_id="maker/8b",
        commit="c" * 40,
        context_tokens=8192,
        words=[],
        word_tokens=1,
    )
    (folder / PROMPTING_FILE).write_text(prompting.model_dump_json())
    (folder / sglang.SERVED_FILE).write_text(sglang.Served(accelerator="H100").model_dump_json())
    deployment = Deployment(**{"target": "sglang", "device": "cuda", "precision": "bf16"} | fields)
    return ModelJob(deployment=deployment, prepared=folder, model=folder / "model")


@pytest.mark.heavy
@pytest.mark.skipif(sys.platform != "linux", reason="SGLang's package is for Linux")
def test_its_own_parser_reads_our_flags_as_we_mean_them(tmp_path):
    cases = [
        {"max_batch_size": 64},
        {"precision": "fp8", "settings": {"kv_cache_dtype": "fp8", "enforce_eager": True}},
        {
            "devices_per_replica": 4,
            "generation": {"prefix_reuse": {}},
            "settings": {"expert_parallel": True, "mem_fraction_static": 0.7, **DRAFT},
        },
        {"settings": {"speculative": "ngram", "speculative_tokens": 5}},
        {"settings": sglang.target.example_settings("cuda")[""]},
        {"settings": {"extra_args": ["--no-such-flag"]}},
    ]
    jobs = [job_in(tmp_path / str(at), **case) for at, case in enumerate(cases)]
    servers = [sglang.target.command(job, job.prepared, 8123) for job in jobs]
    done = subprocess.run(
        [sglang_python("1.0.1"), "-P", Path(__file__).with_name("sglang_parser.py")],
        input=json.dumps([each.command[each.command.index("-m") + 2 :] for each in servers]),
        env=os.environ | dict(servers[0].env) | {"HF_HUB_OFFLINE": "1"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    plain, fp8, wide, ngram, example, wrong = json.loads(done.stdout.splitlines()[-1])
    expected = {
        "model_path": str(jobs[0].model),
        "host": "127.0.0.1",
        "port": 8123,
        "dtype": "bfloat16",
        "quantization": None,
        "context_length": 8192 + 16,
        "max_running_requests": 64,
        "disable_radix_cache": True,
        "sampling_defaults": "openai",
        "tp_size": 1,
        "speculative_algorithm": None,
        "allow_auto_truncate": False,
        "trust_remote_code": False,
    }
    assert {key: plain[key] for key in expected} == expected
    assert (fp8["kv_cache_dtype"], fp8["disable_decode_cuda_graph"]) == ("fp8_e4m3", True)
    assert (wide["tp_size"], wide["ep_size"], wide["mem_fraction_static"]) == (4, 4, 0.7)
    assert (wide["disable_radix_cache"], wide["enable_cache_report"]) == (False, True)
    assert (wide["speculative_algorithm"], wide["speculative_num_steps"]) == ("EAGLE3", 3)
    assert wide["speculative_draft_model_path"] == str(jobs[2].prepared / "draft")
    assert (ngram["speculative_algorithm"], ngram["speculative_num_draft_tokens"]) == ("NGRAM", 6)
    assert (example["max_total_tokens"], wrong) == (16384, None)
    for parsed, precision in ((plain, "bf16"), (fp8, "fp8")):
        found = sglang.target.readback(jobs[1], jobs[1].prepared, parsed["logged"])
        assert found == Readback(device="cuda", precision=precision, accelerator="H100")


@pytest.mark.parametrize("word", ["--tp", "--context-len=9", "--dtype", "--allow-auto-truncate"])
def test_extra_arguments_cannot_undo_what_is_disclosed(word):
    with pytest.raises(ValidationError, match="chiptrial sets"):
        sglang.SglangSettings(extra_args=[word])


def test_a_log_without_its_arguments_reads_back_nothing(tmp_path):
    with pytest.raises(CandidateError, match="did not log"):
        sglang.target.readback(job_in(tmp_path), tmp_path, "The server is ready.")


def test_its_metrics_have_our_names():
    page = (
        'sglang:num_queue_reqs{model_name="model",tp_rank="0"} 3.0\n'
        'sglang:max_total_num_tokens{model_name="model"} 1.2e+06\n'
    )
    assert (figures_in(page), kv_cache_tokens(page)) == ({"server.requests_waiting": 3}, 1_200_000)


@pytest.mark.parametrize("name", ["vllm", "sglang"])
@pytest.mark.parametrize(
    ("settings", "is_forced"),
    [({}, True), ({"speculative": "ngram"}, False), ({"extra_args": ["--speculative-x"]}, False)],
)
def test_no_length_is_forced_under_speculative_decoding(name, settings, is_forced):
    bodies = find_target(name).bodies(Deployment(target=name, settings=settings))
    assert json.loads(bodies.timed({"prompt": "?"}, 9)).get("ignore_eos", False) == is_forced


def test_speculative_decoding_and_expert_parallelism_are_disclosed(tmp_path):
    job = job_in(tmp_path, settings=DRAFT | {"expert_parallel": True})
    disclosed = sglang.target.command(job, tmp_path, 1).settings
    assert disclosed["speculative decoding"].startswith("eagle3, 3 tokens a step, by maker/draft")
    assert disclosed["expert parallelism"] is True


@pytest.mark.parametrize(
    "settings", [{"speculative": "eagle"}, DRAFT | {"speculative": "ngram"}, {"draft_model": "a/b"}]
)
def test_a_draft_model_is_pinned_and_is_used(settings):
    with pytest.raises(ValidationError, match="needs draft_model"):
        sglang.SglangSettings(**settings)


def test_settings_that_would_mislead_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(sglang.torch_devices, "names", lambda _: ["H100"])
    experts = {"expert_parallel": True}
    assert sglang.target.compile(job_in(tmp_path / "a", config=MIXTRAL, settings=experts), tmp_path)
    with pytest.raises(RejectedError, match="has no experts"):
        sglang.target.compile(job_in(tmp_path / "b", settings=experts), tmp_path)
    traced = job_in(tmp_path / "c", {"trace": "t.csv"}, settings={"speculative": "ngram"})
    with pytest.raises(CandidateError, match="made up"):
        sglang.target.compile(traced, tmp_path)


@pytest.mark.slow
def test_the_parallel_size_with_the_most_for_each_device_is_chosen(llama, monkeypatch, tmp_path):
    """The model has two heads, so it cannot be split four ways. Two devices triple its rate."""
    tried = []

    class Host(InProcess):
        def _work(self, step, out):
            if step.name not in ("quality", "tuning"):
                return super()._work(step, out)
            size = step.job.replica.job.deployment.devices_per_replica
            tried.append((step.name, size))
            readback = Readback(device="cuda", precision="bf16")
            result = Measured(readback=readback, startup_s=1, memory_bytes=None)
            result = Tried(rps_per_unit={1: 10, 2: 15}[size]) if step.name == "tuning" else result
            return (out / "result.json").write_text(result.model_dump_json())

    monkeypatch.setattr(sglang, "installed_versions", lambda *_: {"sglang": "1"})
    monkeypatch.setattr(sglang.torch_devices, "names", lambda _: ["NVIDIA L40S"] * 4)
    candidate = {"target": "sglang", "device": "cuda", "precision": "bf16", "offers": ["four"]}
    chat_project(tmp_path, llama, candidate, search={"devices_per_replica": [1, 2, 4, 8]})
    node = {"id": "four", "source": "test", "region": "eu", "accelerator": "L40S", "devices": 4}
    edit(tmp_path / "prices.yaml", lambda p: p["offers"].append(node | {"rent": {"hourly": 9}}))
    take_trials(trials := lined_up(tmp_path, "tune", Host))
    assert tried == [("quality", 2), ("tuning", 2), ("tuning", 1)]
    assert trials[0].deployment.replicas_on(trials[0].offers[0]) == 2
