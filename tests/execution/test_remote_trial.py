"""What becomes of a candidate as nodes come, go and turn it down. The nodes here are scripts."""

import shutil
from pathlib import Path

import pytest

from chiptrial.errors import CandidateError, RejectedError
from chiptrial.execution.ray_cluster import RayNode
from chiptrial.execution.steps import HostLostError, Listener, Step, StepRunner
from chiptrial.spec.base import Spec
from chiptrial.spec.builds import Readback
from chiptrial.tasks import elsewhere
from chiptrial.tasks.evaluation import Evaluation, RunRequest
from chiptrial.tasks.hosts import shipment_of
from chiptrial.tasks.remote_trial import Errand, RayTrial
from chiptrial.tracking import bundles
from chiptrial.trial.jobs import Measured
from chiptrial.trial.kind_trial import Round
from support.bundles import paper_project
from support.nodes import NodeInProcess

pytestmark = pytest.mark.slow

NO_RUNTIME, REFUSAL = "It lacks the runtime.", "No such operator."


class Act(Spec):
    act: str
    note: str


def perform(job: Act, out: Path) -> Measured:
    if job.act in (NO_RUNTIME, REFUSAL):
        raise (RejectedError if job.act == REFUSAL else CandidateError)(job.act)
    if job.note == "one":  # a table in the evidence would have to be a real one
        (out / "table.parquet").write_text(job.note)
    facts = {"startup_s": None, "memory_bytes": None, "is_valid": job.act != "invalid"}
    return Measured(readback=Readback(device="cpu", precision="fp32"), notes=[job.note], **facts)


def step_of(act, note):
    return Step(
        name="act",
        stage="compile" if act in (NO_RUNTIME, REFUSAL) else "load",
        candidate="own",
        function=perform,
        job=Act(act=act, note=note),
        rests_on=[act, note],
        doing=act,
        expected_s=0,
        timeout_s=None,
    )


class Nodes:
    """A cluster on which each node takes the steps in its list, until one is `dies`."""

    wait_s = 0

    def __init__(self, folder, scripts):
        self._folder, self._scripts = folder, scripts

    def choose(self, needs, avoided, before):
        names = (name for name in self._scripts if name not in avoided)
        return next((RayNode(name, "h", {}, {}) for name in names), None)

    def wait_for(self, needs, before):
        return None

    def executor(self, node, needs, shipment, candidate, inbox):
        return NodeInProcess(shipment, candidate, inbox, self._folder / node.id).connect()

    def stages(self, trials):
        (trial,) = trials
        name = trial.runner.executor.disk.name
        for number, act in enumerate(self._scripts[name], 1):
            if act == "dies":
                del self._scripts[name]
                raise HostLostError(f"node {name} was lost")
            trial.take(Round("measure", [step_of(act, f"{name} {number}")]))


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Its dataset is neither checked nor versioned, which would take seconds."""
    monkeypatch.setattr("chiptrial.tasks.evaluation.check_data", lambda data: [])
    monkeypatch.setattr("chiptrial.tasks.evaluation.version_dataset", lambda *_: ("0", "a.dvc"))
    return paper_project(tmp_path / "project")


def evaluation_of(project, **stated):
    request = RunRequest(workload=project / "workload.yaml", only=["own"], **stated)
    return Evaluation(request, project, Listener())


def outcome(project, until=None, **scripts):
    """The steps that its evidence has, and why it stopped."""
    evaluation, nodes = (
        evaluation_of(project, until=until, ray="auto"),
        Nodes(project.parent, scripts),
    )
    evaluation.pin()
    errand = Errand(evaluation, nodes.stages, shipment_of(evaluation))
    remote = RayTrial(errand, *evaluation.trials, nodes)
    if (path := remote.run()) is None:
        return None, remote.stop.reason
    about = bundles.read_bundle(path)[1].about
    return about.notes, about.stop and about.stop.reason


def serves_without_ray(project):
    return "own" in evaluation_of(project).measured_elsewhere


def test_lost_work_starts_again_on_another_node(project):
    assert outcome(project, a=["step", "step", "dies"], b=["step"]) == (["b 1"], None)


def test_the_furthest_attempt_is_reported_and_a_later_one_erases_nothing(project):
    evidence, reason = outcome(project, a=["step", "step", "dies"], b=["step", "dies"])
    assert evidence == ["a 1", "a 2"]
    assert "Node b was lost, and no other node could take it" in reason
    assert not serves_without_ray(project)
    assert outcome(project, b=["step", "dies"])[0] == evidence


def test_a_node_that_cannot_run_it_gives_way_and_a_refusal_is_final(project):
    assert outcome(project, a=[NO_RUNTIME]) == ([], NO_RUNTIME)
    assert outcome(project, a=[NO_RUNTIME], b=["step"]) == (["b 1"], None)
    assert outcome(project, a=[REFUSAL], b=["step"]) == ([], REFUSAL)


def test_a_whole_trial_serves_once_its_node_is_gone_until_an_input_changes(project, monkeypatch):
    outcome(project, a=["step"])
    monkeypatch.setattr(elsewhere, "source_sha256", lambda: "a later commit")
    assert outcome(project) == (["a 1"], None)
    assert serves_without_ray(project)
    (project / "weights/a.gguf").write_text("other weights")
    assert outcome(project)[0] is None
    assert not serves_without_ray(project)


def test_a_refusal_does_not_outlive_the_code_that_made_it(project, monkeypatch):
    outcome(project, a=[REFUSAL])
    assert serves_without_ray(project)
    (refused,) = project.glob(".chiptrial/ray/tiny/own/*.zip")
    # As the first release named it.
    shutil.copyfile(refused, refused.with_name(f"{refused.name.partition('.')[0]}.zip"))
    monkeypatch.setattr(elsewhere, "source_sha256", lambda: "a later commit")
    assert not serves_without_ray(project)


def test_a_trial_that_was_told_to_stop_early_is_never_taken_for_a_whole_one(project):
    assert outcome(project, until="load", a=["step"]) == (["a 1"], None)
    assert not serves_without_ray(project)


def test_a_node_is_ours_alone_to_measure_and_a_later_run_reuses_its_valid_steps(project, tmp_path):
    shipment = shipment_of(evaluation_of(project))
    valid, invalid = step_of("step", "one"), step_of("invalid", "two")

    def runner(inbox):
        node = NodeInProcess(shipment, "own", tmp_path / inbox, tmp_path / "node")
        return StepRunner(node.connect(), Listener())

    first = runner("first")
    first.take(valid)
    first.take(invalid)
    first.executor.disown(invalid)
    with pytest.raises(RejectedError):
        first.take(step_of(REFUSAL, ""))
    assert first.executor.reservations == [False, True, True, False, False]
    second = runner("second")
    assert [second.is_done(step) for step in (valid, invalid)] == [True, False]
    assert (second.folder(valid) / "table.parquet").read_text() == "one"
