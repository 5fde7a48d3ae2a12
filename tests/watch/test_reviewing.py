"""What MLflow is given of a record, and the drift between two."""

import pytest

from chiptrial.spec.record.results import Runs
from chiptrial.tracking import run_notes
from chiptrial.tracking.figures import candidate_metrics, curves
from chiptrial.watch.drift import drift_between, drift_text
from support.decisions import make_record, measured, offer, one_candidate
from support.reports import as_source


@pytest.fixture(scope="module")
def inputs():
    return one_candidate([offer("rented", rent={"hourly": 1})], capacity_rps=100)


@pytest.fixture(scope="module")
def record(inputs):
    return make_record(*inputs)


def with_result(record, **changes):
    return record.model_copy(
        update={"candidates": [record.candidates[0].model_copy(update=changes)]}
    )


def test_a_curves_step_is_its_rate(record):
    points = [each for each in curves(record)["c"] if each[0] == "curve.latency_ms.p95"]
    assert [(step, value) for _, value, step in points] == [
        (50, 90),
        (90, 280),
        (110, 450),
        (140, 1500),
    ]


def test_slow_rates_count_by_the_minute(inputs, record):
    slow = with_result(record, capacity=measured(inputs[0].candidates[0], 0.5).capacity)
    steps = [step for name, _, step in curves(slow)["c"] if name == "curve_per_minute.rate_rps"]
    assert steps == [15, 27, 33, 42]


def test_a_result_with_no_load_runs_has_only_its_own_figures(record):
    bare = with_result(record, capacity=None, capacity_rps=None, runs=Runs())
    figures = candidate_metrics(bare, bare.candidates[0])
    assert curves(bare) == {"c": []}
    assert {"quality", "gate.latency_ms.p95", "total_cost"} <= set(figures)
    assert not [name for name in figures if name.startswith(("capacity", "peak", "failure"))]


def test_a_description_fits_and_quotes_no_markup(inputs, record):
    long = record.model_copy(update={"why": "<b>[a](b)", "to_settle": ["x" * 2000] * 9})
    links = run_notes.MlflowLinks("1", "parent", {"c": "child"})
    note = run_notes.evaluation_note(as_source(long, *inputs[:2]), links)
    assert len(note) <= 5000
    assert r"&lt;b>\[a\](b)" in note
    assert "runs/parent/artifacts/record/report.html" in note


def test_drift_alone_does_not_undo_a_reproduction(inputs, record):
    workload, prices, _ = inputs
    again = make_record(workload, prices, [measured(workload.candidates[0], 80)])
    drift = drift_between(record, again, ["c"])
    assert (drift.reproduced, drift.candidates[0].capacity_intervals_overlap) == (True, False)
    assert "-20.0%" in next(
        line for line in drift_text(drift).splitlines() if "capacity_rps" in line
    )


@pytest.mark.parametrize(
    ("changes", "why"),
    [({"verdict": "fail"}, "went from pass to fail"), ({"evidence": "none"}, "not measured again")],
)
def test_another_verdict_or_no_measurement_does(record, changes, why):
    drift = drift_between(record, with_result(record, **changes), ["c"])
    assert not drift.reproduced
    assert why in drift.why
