"""The manual's Python and its printed output, and the account of every example that it has."""

import json
import re
import shlex
import shutil
import subprocess
import sys
import tomllib

import numpy as np
import pytest

from support import ROOT, shared
from support.manual import BLOCKS, RECORD, block_with, blocks_of, written_in
from support.model_configs import LLAMA_70B
from support.price_lists import invoke, offers_in, saved

# Examples are known by their page and some of their words.
TESTED_HERE = []
TESTED_ELSEWHERE = {
    ("guides/automation.md", "chiptrial.evaluate("): "flows/test_end_to_end.py",
    ("reference/kinds.md", "Per million items"): "kinds/test_examples.py",
    ("reference/kinds.md", "Per device"): "kinds/test_examples.py",
    ("reference/kinds.md", "Per run"): "kinds/test_examples.py",
    ("reference/cost.md", "Per million"): "decision/test_cost_command.py",
    ("guides/extending.md", "class Acme("): "targets/test_plugins.py",
}
NOT_RUN = {
    ("README.md", "3-year USD"): "the figures of one real trial",
    ("tutorial.md", "Peak p95"): "the figures of one real trial",
    ("reference/targets.md", "checks passed"): "the figures of one real check",
    ("reference/targets.md", "does not support"): "a vendor's compiler says it",
    ("concepts/trial.md", "check → screen"): "a diagram",
    ("development.md", "measuring"): "a diagram",
}


def example(page, words, *others):
    """Gives the test that example, as `block`. It finds any others by itself."""
    TESTED_HERE.extend((page, each) for each in (words, *others))
    return pytest.mark.parametrize("block", [(page, words)], ids=[page], indirect=True)


@pytest.fixture
def block(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return block_with(*request.param)


def unaccounted(blocks):
    """The files beside this one take all of the shell and the YAML."""
    known = [*TESTED_HERE, *TESTED_ELSEWHERE, *NOT_RUN]
    others = (block for block in blocks if block.language not in ("sh", "yaml"))
    return [str(block) for block in others if not any(block.holds(*each) for each in known)]


def test_every_example_is_accounted_for():
    assert unaccounted(BLOCKS) == [], "Test each here, or say in one of the tables why not."
    assert unaccounted(blocks_of("new.md", "Text.\n\n```python\nprint()\n```\n")) == ["new.md:3"]


def test_the_account_names_only_what_exists():
    for page, words in [*TESTED_ELSEWHERE, *NOT_RUN]:
        block_with(page, words)
    for (page, _), file in TESTED_ELSEWHERE.items():
        assert page in (ROOT / "tests" / file).read_text()


def executed(block, **names):
    exec(compile(block.text, str(block), "exec"), names)
    return names


def assert_prints_what_it_shows(block):
    """A transcript may leave lines out, and an ellipsis stands for some words."""
    command, *shown = block.text.splitlines()
    printed = invoke(*shlex.split(command)[2:]).stdout
    patterns = (".*".join(map(re.escape, line.split("…"))) for line in shown)
    assert [each for each in patterns if not re.search(f"^{each}$", printed, re.M)] == [], printed


@example("reference/screening.md", "$ chiptrial screen workload.yaml")
def test_screening_a_large_model(block, tmp_path):
    (workload,) = (each for each in written_in("yaml") if each.page == block.page)
    saved(tmp_path, "workload.yaml", workload.text)
    (tmp_path / "llama").mkdir()
    saved(tmp_path, "llama/config.json", json.dumps(LLAMA_70B))
    assert_prints_what_it_shows(block)


@pytest.mark.slow
@example("reference/screening.md", "$ chiptrial screen workloads/")
def test_the_shortlist_of_an_example(block, tmp_path):
    shutil.copytree(ROOT / "workloads/llm-8b", tmp_path / "workloads/llm-8b")
    assert_prints_what_it_shows(block)


@pytest.mark.slow
@example("reference/formats.md", "$ chiptrial traffic")
def test_the_demand_of_a_public_trace(block, tmp_path):
    shutil.copy(shared("data/traces/azure_llm_2023/AzureLLMInferenceTrace_conv.csv"), tmp_path)
    assert_prints_what_it_shows(block)


@pytest.mark.slow
@example("guides/review.md", "the evidence gives")
def test_what_verify_says_of_an_edited_winner(block, tmp_path):
    path = shutil.copytree(RECORD, tmp_path / "record") / "decision.json"
    record = json.loads(path.read_bytes())
    record["winner"]["offer"] = "rented-us"
    path.write_text(json.dumps(record))
    assert block.text in invoke("verify", "record").stdout


@example("guides/prices.md", "id,vendor")
def test_the_quote_sheet(block, tmp_path):
    offers = offers_in(saved(tmp_path, "quotes.csv", block.text))
    assert offers["l4-rented"]["rent"]["hourly"] == 0.85
    assert offers["l4-bought"]["own"] == {"purchase": 7200, "power_w": 450}


@example("reference/imports.md", "id,supplier")
def test_the_quote_sheet_with_terms(block, tmp_path):
    offers = offers_in(saved(tmp_path, "quotes.csv", block.text))
    terms = [{"months": 12, "hourly": 19}, {"months": 36, "upfront": 180_000, "hourly": 7}]
    assert offers["h100"]["rent"] == {"hourly": 24, "commitments": terms}
    lease = {"monthly": 8200, "months": 36, "buyout": 25_000}
    assert offers["h100-leased"]["own"] == {"lease": lease}


@example("reference/watch.md", '"checks"')
def test_the_keys_of_a_check_are_in_the_snapshot(block):
    shown = set(re.findall(r'"(\w+)":', json.dumps(json.loads(block.text))))
    snapshot = (ROOT / "tests/interface/snapshot.txt").read_text()
    assert shown == set(re.findall(r"^json watch --once \S*?(\w+)$", snapshot, re.M))


@pytest.mark.slow
@example("reference/watch.md", "create_webhook")
def test_asking_mlflow_for_a_webhook(block):
    """tests/watch/test_team.py has a real server deliver one."""
    from unittest.mock import create_autospec

    from mlflow import MlflowClient
    from mlflow.entities.webhook import WebhookEvent

    client = create_autospec(MlflowClient)
    executed(block, MlflowClient=client, SECRET="secret")
    _, url, (event,) = client.return_value.create_webhook.call_args.args
    assert url.endswith("/mlflow")
    assert WebhookEvent.from_str(event).entity == "model_version_alias"


@example("reference/targets.md", "numpy.savez")
def test_saving_samples(block, tmp_path):
    from chiptrial.targets.tensor._simulation import SimulationRows

    executed(block, numpy=np, inputs=np.ones((5, 3)), float_model=lambda rows: rows * 2)
    samples = SimulationRows.read(tmp_path / "keywords.npz", {"any_name": (1, 3)})
    assert (len(samples.rows()), samples.expected.sum()) == (5, 30)


@example("guides/application.md", "def retrieve")
def test_the_steps_of_a_pipeline(block, tmp_path, monkeypatch):
    from chiptrial.serve.steps import Steps
    from chiptrial.serve.timing import Stopwatch
    from chiptrial.spec.workload.pipeline import PipelineJob

    monkeypatch.setattr("sys.path", [*sys.path])
    monkeypatch.setattr("sys.dont_write_bytecode", False)
    saved(tmp_path, "steps.py", f"search = str.upper\n{block.text}")
    calls = {"before": "retrieve", "after": "validate"}
    pipeline = {when: [{"name": name, "call": f"steps.py:{name}"}] for when, name in calls.items()}
    steps = Steps(PipelineJob(pipeline=pipeline, folder=tmp_path, content_sha256=""))
    texts, contexts = steps.before(["a claim"], Stopwatch())
    assert texts == ["A CLAIM\n\na claim"]
    assert steps.after([[0.2, 0.8]], contexts, Stopwatch()) == [[0.2, 0.8]]


@example("guides/application.md", "class Forecaster")
def test_the_outline_of_a_class_is_that_of_the_shipped_one(block):
    signatures = re.findall(r"def (\w+)\((.*?)\)", block.text)
    source = (ROOT / "workloads/own-model/model/forecaster.py").read_text()
    untyped = re.sub(r": [\w.]+(\[.*?\])?( \| None)?(?=[,)])", "", source)
    assert len(signatures) == sum(map(callable, vars(executed(block)["Forecaster"]).values())) > 0
    assert set(signatures) <= set(re.findall(r"def (\w+)\((.*?)\)", untyped))


@example("guides/kinds.md", "def report")
def test_a_trainers_reports(block, capsys):
    from chiptrial.targets.trainers.job import parse

    executed(block, json=json, resumed_step=0, step=4, loss=0.5, score=0.9)
    ready, loss, metric, saving = map(parse, capsys.readouterr().out.splitlines())
    assert (ready.ready, loss.loss, metric.metric, saving.checkpoint) == (True, 0.5, 0.9, True)


@pytest.mark.heavy
@example("guides/extending.md", "def test_contract")
def test_a_new_target_passes_the_guides_test(block, tmp_path, monkeypatch):
    from support.plugins import install_plugins

    install_plugins(tmp_path, acme=block_with(block.page, "class Acme(").text)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    (tmp_path / "work").mkdir()
    executed(block)["test_contract"](tmp_path / "work")


@example("guides/extending.md", '"chiptrial.targets"')
def test_the_entry_point_is_the_one_that_those_tests_install(block, tmp_path):
    from support.plugins import install_plugins

    ((group, points),) = tomllib.loads(block.text)["project"]["entry-points"].items()
    (installed,) = install_plugins(tmp_path, acme="").glob("*/entry_points.txt")
    assert installed.read_text() == f"[{group}]\nacme = {points['acme']}\n"


@pytest.fixture
def task_plugin(block, tmp_path):
    """The guide's task, installed by the guide's entry point."""
    from support.plugins import install_plugins

    stated = tomllib.loads(block_with(block.page, '"chiptrial.ml_tasks"').text)
    ((group, points),) = stated["project"]["entry-points"].items()
    ((name, value),) = points.items()
    (file,) = install_plugins(tmp_path / "site").glob("*/entry_points.txt")
    file.write_text(f"[{group}]\n{name} = {value}\n")
    saved(tmp_path, "site/acme_task.py", block_with(block.page, "class Regression(").text)
    return tmp_path / "site"


@example("guides/extending.md", "class Regression(", '"chiptrial.ml_tasks"')
def test_a_new_task_is_found_by_its_entry_point(task_plugin, monkeypatch):
    from chiptrial.ml_tasks import all_tasks

    monkeypatch.syspath_prepend(task_plugin)
    assert all_tasks.__wrapped__()["text-regression"].metrics == ("closeness",)


@pytest.mark.long
@example("guides/extending.md", "def test_task")
def test_a_new_task_passes_the_guides_test(block, task_plugin, tmp_path, monkeypatch):
    from chiptrial.testing.specimen import save_checkpoint, sentence
    from support.projects import write_project

    project = write_project(
        tmp_path / "project",
        [(sentence(seed, 5), 0.5) for seed in range(8)],
        task="text-regression",
        gates={"quality": {"metric": "closeness", "min_of_reference": 1}, "latency_ms": {"p95": 1}},
        candidates=[{"name": "torch", "target": "torch", "offers": ["rented"]}],
    )
    save_checkpoint(project / "model")
    monkeypatch.setenv("PYTHONPATH", str(task_plugin), prepend=":")
    subprocess.run([sys.executable, "-c", f"{block.text}\ntest_task()"], cwd=project, check=True)
