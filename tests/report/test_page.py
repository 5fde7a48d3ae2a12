"""What report.html says, against the record that it shows."""

import functools

import pytest

from chiptrial.spec.workload.gates import GateResult
from support import decisions as d
from support.reports import STATUSES, changed, page_in, trial, troubled_trial, written

SECTIONS = [
    "Gates",
    "Latency against load",
    "Failure",
    "Quality",
    "Cost by item",
    "Cost by case",
    "Cash flow",
    "Sensitivity",
    "Disclosures",
    "Assumptions",
    "Reproduce",
]
example = functools.cache(trial)


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    return page_in(written(example(), tmp_path_factory.mktemp("report")))


@pytest.fixture(scope="module")
def troubled(tmp_path_factory):
    return page_in(written(troubled_trial(), tmp_path_factory.mktemp("report")))


def test_the_first_screen_answers_a_reviewers_questions(page):
    record = example()[0]
    first_screen = page.text.partition("".join(SECTIONS))[0]
    low, base, high = (f"{case.total:,.0f}" for _, case in record.options[0].cases)
    assert len(first_screen) < len(page.text) / 2
    for expected in [
        f"Run {record.winner}",
        f"3-year cost{base} USD",
        f"Range{low} to {high}",
        *(option.reason for option in record.options),
        *record.to_settle,
        "What would change it Reserved price of rented rises from 0.24 to",
        record.break_even[0].detail,
        "What was not measured trt-l4: no measurements.",
        "The prices of gpu date from 2026-01-05",
    ]:
        assert expected in first_screen


def test_the_items_and_cases_are_the_records(page):
    priced = [option.cases for option in example()[0].options if option.cases][:5]
    assert page.row("Total") == [f"{cases.base.total:,.0f}" for cases in priced]
    assert page.row("Purchase")[:2] == ["–", f"{priced[1].base.items['purchase']:,.0f}"]
    assert page.row("Demand in the low case") == ["50%", "assumed", "workload file"]
    assert page.row("Replica capacity of ort-int8")[:2] == ["105 requests/s", "measured"]


def test_every_flip_point_and_review_trigger_is_shown(page):
    record = example()[0]
    start = next(index for index, row in enumerate(page.rows) if "Flips at" in row) + 1
    shown = [row[-1] for row in page.rows[start : start + len(record.flips)]]
    assert shown == [str(flip.new_winner or "no option passes") for flip in record.flips]
    assert "Decide again after 2027-06-13" in page.text
    assert "Decide again if onnxruntime is no longer 1.0" in page.text
    assert f"chiptrial verify decisions/sentiment/{record.id}" in page.text


def test_a_gate_shows_its_limit_its_interval_and_who_was_not_measured(page):
    assert page.row("p95 latency at most 400 ms") == [
        "passes: 240 ms interval 216 to 276 ms",
        "fails: 520 ms interval 468 to 598 ms",
        "passes: 240 ms interval 216 to 276 ms",
        "not measured",
    ]


@pytest.mark.parametrize(
    ("name", "observed", "threshold", "shown"),
    [
        ("availability", 0.999984, 0.99999, ("Availability at least 99.999%", "fails: 99.998%")),
        ("availability", 0.99991, 0.99995, ("Availability at least 99.995%", "fails: 99.99%")),
        ("latency_ms.p95", 400.04, 400, ("p95 latency at most 400 ms", "fails: 400.04 ms")),
    ],
)
def test_rounding_never_hides_why_a_gate_failed(tmp_path, name, observed, threshold, shown):
    workload, prices, (result,) = d.one_candidate([d.offer("o", rent={"hourly": 1})])
    gate = GateResult(name=name, verdict="fail", observed=observed, threshold=threshold)
    record = d.make_record(workload, prices, [changed(result, gates=[gate], verdict="fail")])
    assert list(shown) in page_in(written((record, workload, prices), tmp_path)).rows


def test_the_page_needs_nothing_outside_itself(page):
    assert {tag for tag, _ in page.tags}.isdisjoint({"script", "link", "img", "iframe"})
    links = [attrs["href"] for _, attrs in page.tags if "href" in attrs]
    assert links == [f"#{attrs['id']}" for tag, attrs in page.tags if tag == "section"]
    assert ("meta", {"charset": "utf-8"}) in page.tags


def test_what_has_no_figure_is_never_shown_as_one(troubled):
    assert troubled.row("torch-fp32 peak run")[3:] == [
        "not measured",
        "among failures",
        "not measured",
    ]
    for expected in (
        "not seen in the run",
        "normal run, invalid",
        "trt-l4: compiled, and never run",
    ):
        assert expected in troubled.text
    assert {"None", "nan", "inf"}.isdisjoint(troubled.text.split())


def test_gates_that_changed_are_shown_in_both_versions(troubled):
    assert troubled.row("latency_ms.p95") == ["250", "400 changed"]
    assert "The gates were changed on 2026-12-14, after evidence existed." in troubled.text


def test_a_precision_other_than_was_asked_for_is_disclosed(troubled):
    assert troubled.row("Precision")[0] == "int8 and fp32 asked for int8"


def test_the_capacity_shown_for_sizing_is_the_one_that_was_used(tmp_path):
    workload, prices, (result,) = d.one_candidate([d.offer("o", rent={"hourly": 1})])
    result = changed(result, capacity=changed(result.capacity, lower_rps=20.0, upper_rps=70.0))
    record = d.make_record(workload, prices, [result], d.make_context(profile="smoke"))
    page = page_in(written((record, workload, prices), tmp_path))
    assert ["c", "50", "20", "50", "70", "1"] in page.rows
    assert "sized by its estimate" in page.text


def test_a_tie_is_the_headline(tmp_path):
    offers = [d.offer("a", rent={"hourly": 1}), d.offer("b", rent={"hourly": 1.001})]
    workload, prices, results = d.one_candidate(offers)
    reported = d.make_record(workload, prices, results), workload, prices
    assert "A tie: run c on a, or c on b" in page_in(written(reported, tmp_path)).text


@pytest.mark.slow
@pytest.mark.parametrize("status", STATUSES)
def test_only_a_record_with_a_winner_recommends(tmp_path, status):
    reported = example() if status == "provisional" else trial(status)
    text = page_in(written(reported, tmp_path)).text
    assert text.startswith("sentiment: Run ") == (status in ("decided", "provisional"))
    assert ("do not sign yet" in text) == (status == "provisional")
    assert reported[0].why in text
