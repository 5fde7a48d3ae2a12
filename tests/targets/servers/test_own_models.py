"""Candidates that bring their own model to a server that chiptrial starts."""

import datetime
import json
import shutil

import pytest

from chiptrial.decision.candidates import results_of
from chiptrial.errors import InputError
from chiptrial.execution.steps import Listener
from chiptrial.preflight import check_model, read_inputs
from chiptrial.spec.evidence.schema import read_evidence
from chiptrial.tasks.evaluation import Evaluation, RunRequest
from chiptrial.tasks.hosts import shipment_of
from chiptrial.trial.gathering import write_evidence
from chiptrial.trial.schedule import take_trials
from chiptrial.watch.changes import Snapshot, changes_between
from support.language_models import GATES, InProcess, chat_project, tiny_llama

pytestmark = pytest.mark.slow

OTHER = {"name": "other", "target": "torch", "model": {"id": "other"}}


@pytest.fixture(scope="module")
def wordier(tmp_path_factory):
    return tiny_llama(tmp_path_factory.mktemp("wordier"), opening="Well now, it")


@pytest.fixture
def project(llama, wordier, tmp_path):
    shutil.copytree(wordier, tmp_path / "other")
    quality = [
        {"metric": "exact_match", "min_of_reference": 0.9, "min": 0.8},
        {"name": "wording", "metric": "agreement", "min": 0.9},
    ]
    generation = {
        "output_tokens": 3,
        "answer_tokens": 20,
        "answer_patterns": {"quality": r"is (\w+)"},
    }
    keys = {"gates": GATES | {"quality": quality}, "generation": generation}
    return chat_project(tmp_path, llama, {"target": "torch"}, OTHER, **keys)


def evaluation_of(project, **keys):
    request = RunRequest(workload=project / "workload.yaml", profile="smoke", **keys)
    return Evaluation(request, project, Listener(), InProcess(project))


def retrain(folder):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"rms_norm_eps": 1e-5}))


def test_it_serves_its_own_model_and_is_held_to_the_workloads_reference(project):
    run = evaluation_of(project, only=["other"], until="quality")
    take_trials(run.trials)
    write_evidence(run.trials[0], project / "evidence")
    evidence = {"other": read_evidence(project / "evidence", "other")}

    def result(context):
        return results_of(run.context.workload, context, evidence, judge=run.kind.judge)[1]

    found, own = evidence["other"], result(run.record_context)
    assert found.about.conditions.model_commit == run.record_context.own_models["other"].commit
    assert found.about.conditions.model_commit != run.record_context.model.commit
    assert (
        found.scores["quality"].tokens.mean() > found.reference_scores["quality"].tokens.mean() + 2
    )
    assert (found.about.generation.prompts_checked, found.about.generation.prompts_unlike) == (
        60,
        0,
    )
    verdicts = {gate.name: gate.verdict for gate in own.gates if gate.name.startswith("quality")}
    assert verdicts == {"quality": "pass", "quality.min": "pass"}
    retrain(project / "other")
    assert "its model_commit is" in result(evaluation_of(project).record_context).reason


def test_a_change_to_it_is_noticed_and_redoes_that_candidate_alone(project):
    def state():
        run = evaluation_of(project)
        context = run.record_context.model_copy(
            update={"created_at": datetime.datetime(2027, 1, 1)}
        )
        snapshot = Snapshot.of(run.context.workload, run.context.prices, context, run.sources)
        return snapshot, [trial.model.preparing.entry for trial in run.trials]

    before, entries = state()
    retrain(project / "other")
    after, new_entries = state()
    assert [each.input for each in changes_between(before, after)] == [
        "candidates.other.model.commit"
    ]
    assert [old == new for old, new in zip(entries, new_entries, strict=True)] == [True, False]


def test_a_node_is_sent_it_only_for_that_candidate(project):
    shipment = shipment_of(evaluation_of(project))
    sent = [
        any("/other/model" in name for name in shipment.manifest(c)) for c in ("torch", "other")
    ]
    assert sent == [False, True]


def test_check_names_the_candidate_whose_model_is_unusable(project):
    (project / "other/config.json").unlink()
    with pytest.raises(InputError, match=r"candidates.*model is unusable.*config\.json is missing"):
        check_model(read_inputs(project / "workload.yaml"))
