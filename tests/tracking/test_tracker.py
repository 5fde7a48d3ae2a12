"""What MLflow holds while a trial runs, and as decisions follow one another."""

import json

import pytest

from chiptrial.execution.steps import Listener
from chiptrial.tasks.track import AlsoToMlflow
from chiptrial.tracking import records
from chiptrial.tracking.dvc_outputs import write_dvc_outputs
from chiptrial.tracking.figures import candidate_metrics, curves
from chiptrial.tracking.tracker import Tracker, catch_up, open_experiment
from chiptrial.watch.approving import approve
from support.stored import ONLINE, approver, decided_again, evidence_of

pytestmark = pytest.mark.slow

NOTE = "mlflow.note.content"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return tmp_path_factory.mktemp("project")


def test_candidates_have_runs_from_the_start_which_end_with_their_parent(project):
    stored, experiment = records.read_record(ONLINE), open_experiment(project, "live")
    tracker = Tracker(experiment, stored.workload, stored.record.context)

    def children():
        return list(experiment.runs(f"tags.`mlflow.parentRunId` = '{tracker.run_id}'"))

    AlsoToMlflow(Listener(), tracker).started("load", "ort-int8", "the <peak> run")
    assert {run.info.run_name for run in children()} == {c.name for c in stored.record.candidates}
    (busy,) = (run for run in children() if run.data.tags["stage"] == "load")
    assert (busy.info.run_name, busy.info.status) == ("ort-int8", "RUNNING")
    note = experiment.client.get_run(tracker.run_id).data.tags[NOTE]
    assert "ort-int8, load, the &lt;peak> run" in note
    tracker.give_up("KILLED")
    assert {run.info.status for run in children()} == {"KILLED"}


def test_marks_follow_what_is_in_force_and_keep_a_reviewers_words(project):
    first, second = (decided_again(project, hourly=hourly) for hourly in (0.41, 1.23))
    assert len(catch_up(project, "sentiment")) == 2
    experiment = open_experiment(project, "sentiment")

    def run_of(made):
        return next(experiment.runs(f"tags.record = '{made[0].id}' and tags.winner != ''"))

    def marks(*made):
        return [run_of(each).info.run_name.partition(" ")[0] for each in made]

    assert marks(first, second) == ["[superseded]", "ort-int8"]
    tags = run_of(first).data.tags
    assert tags["superseded_by"] == second[0].id
    experiment.client.set_tag(run_of(first).info.run_id, NOTE, f"{tags[NOTE]}\n\nOur own words.")

    key = approver(project)
    assert approve(first[1], key, "a pilot").warnings == []
    third = decided_again(project, hourly=2)
    catch_up(project, "sentiment")
    assert marks(first, second, third) == ["[approved]", "[proposal]", "[proposal]"]
    tags = run_of(first).data.tags
    assert tags[NOTE].startswith("**In force.** Approved by approver@example.com")
    assert tags[NOTE].endswith("Our own words.")
    assert "superseded_by" not in tags
    assert "Superseded" not in tags[NOTE]
    assert len(experiment.client.list_artifacts(run_of(first).info.run_id, "approvals")) == 2
    front = experiment.client.get_experiment(experiment.id).tags[NOTE]
    assert front.startswith("Approved decision: ")
    assert run_of(third).info.run_id in front.partition("A proposal waits")[2]

    approve(third[1], key, "a pilot")
    assert marks(first, second, third) == ["[superseded]", "[superseded]", "[approved]"]


def test_logging_a_record_again_repeats_no_point(project):
    stored, experiment = records.read_record(ONLINE), open_experiment(project, "again")
    tracker = Tracker(experiment, stored.workload, stored.record.context)
    for _ in range(2):
        tracker.log_record(stored.record, ONLINE)
    assert len(experiment.client.get_metric_history(tracker.run_id, "total_cost")) == 1


def test_a_short_training_run_keeps_its_points_and_an_unknown_size_is_left_out(tmp_path):
    record = records.read_record(evidence_of("training", tmp_path)).record
    ours = record.candidates[0]
    steps = {step for name, _, step in curves(record)[ours.name] if name.startswith("curve_by_ms")}
    assert len(steps) == len(ours.training.seeds[0].curve) > 1
    assert "artifact_bytes" not in candidate_metrics(record, ours)


def test_a_language_model_is_charted_by_its_gated_figures(tmp_path):
    stored = records.read_record(evidence_of("generation", tmp_path))
    names = {name for name, _, _ in curves(stored.record)["torch"]}
    assert {"curve.ttft_ms.p75", "curve.tpot_ms.p75", "curve.latency_ms.p95"} <= names
    write_dvc_outputs(tmp_path, stored)
    bars = json.loads((tmp_path / "decisions/latency.json").read_text())
    assert bars[0]["candidate"] == "torch: p75 time to first token"
