"""What a stranger must be able to tell from the first screen, for every kind."""

import re

import pytest

from chiptrial.decision.explain.open_questions import has_wrong_target
from chiptrial.errors import CandidateError
from chiptrial.report.alarms import alarms
from chiptrial.report.names import Name, with_gate_words
from chiptrial.report.plans import fleet_plan
from chiptrial.spec.record.results import Growth, Resources
from chiptrial.targets.registry import find_target
from chiptrial.verification import differences
from support import decisions as d
from support.reports import Document, as_source, changed, page_in, trial
from support.stored import KINDS, decided_again, evidence_of

pytestmark = pytest.mark.slow

OFFERS = [d.offer("o", rent={"hourly": 1})]


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kinds")
    return {kind: decided_again(folder / "project", evidence_of(kind, folder)) for kind in KINDS}


def first_screen(folder):
    return Document((folder / "report.html").read_text().partition("</header>")[0]).text


def test_training_says_what_went_wrong_and_passes_nothing_that_never_ran(made):
    record, folder = made["training"]
    text = first_screen(folder)
    assert "two-hosts never recovered from being killed at step 12." in text
    assert "serves-only needs another target: onnxruntime cannot train." in text
    assert "--only serves-only" not in text
    assert "It fails “runs that reach the target”" in text
    (unrun,) = (each for each in record.candidates if each.name == "serves-only")
    assert {gate.verdict for gate in unrun.gates} == {"not_measured"}
    assert differences(folder) == []


@pytest.mark.parametrize(
    ("target", "work"),
    [("openvino", "training"), ("xla", "text-generation"), ("vllm", "embedding")],
)
def test_each_refusal_of_a_target_is_told_from_a_missing_device(target, work):
    with pytest.raises(CandidateError) as refusal:
        find_target(target, work)
    workload, _, _ = d.one_candidate(OFFERS)
    (absent,) = d.results_for(workload, {})
    assert not has_wrong_target(absent)
    assert has_wrong_target(changed(absent, reason=str(refusal.value)))


def test_a_flip_to_equal_costs_is_a_tie_and_one_to_lower_costs_a_win(made):
    assert "llama.cpp on rented ties beyond that." in first_screen(made["generation"][1])
    assert "ort on owned wins beyond that." in first_screen(made["edge"][1])
    assert not any(flip.is_tie for flip in trial()[0].flips)


def test_a_batch_job_says_why_its_gate_shows_a_longer_time(made):
    text = first_screen(made["batch"][1])
    assert "takes 47.2 minutes at first. The deadline is judged on 3.834 hours" in text
    assert "at 20% of its measured speed" in text


def test_devices_are_not_called_nodes(made):
    assert "with the devices under 0.1% busy" in first_screen(made["edge"][1])


@pytest.mark.parametrize("kind", KINDS)
def test_no_gate_is_shown_by_its_key_and_one_is_not_plural(made, kind):
    text = page_in(made[kind][1]).text
    assert (
        re.findall(r"max_power_kw|min_memory_headroom|required_by|min_converged_runs", text) == []
    )
    assert re.findall(r"(?<![\d.,])1 (?:requests|runs|nodes|devices|rows|items)\b", text) == []
    assert Name("", "requests a day").show(1) == "1 request a day"


def test_a_remedy_keeps_the_key_to_edit():
    said = with_gate_words("It fails max_power_kw. Raise gates.max_power_kw.", ["max_power_kw"])
    assert said == "It fails “power”. Raise gates.max_power_kw."


def test_a_new_record_says_what_it_replaces_and_why(tmp_path):
    old, _ = decided_again(tmp_path, hourly=0.41)
    new, folder = decided_again(tmp_path, hourly=1.23)
    text = first_screen(folder)
    assert f"made on {new.context.created_at:%Y-%m-%d %H:%M} UTC" in text
    assert f"replaces the decision of {old.context.created_at:%Y-%m-%d %H:%M} UTC" in text
    assert "because the on-demand price of rented went from 0.41 to 1.23 USD an hour." in text


def test_a_price_that_is_new_is_named_in_words(tmp_path):
    decided_again(tmp_path, hourly=0.41)
    text = first_screen(decided_again(tmp_path)[1])
    assert "the storage cost of rented is now 5 USD a node-month" in text


@pytest.mark.parametrize(
    ("terms", "nodes", "said"),
    [
        ("rent", [4, 5, 5], "Rent 4 nodes now and 5 from month 13."),
        ("rent", [4, 4, 4], "Rent 4 nodes."),
        ("rent", [4, 4, 2], "Rent 4 nodes now and 2 from month 25."),
        ("own", [4, 5, 5], "Buy 4 nodes now and 1 more in month 13, at 3,100 USD each."),
        ("own", list(range(1, 11)), "month 97 and 1 more in month 109, at"),
    ],
)
def test_a_fleet_is_told_by_when_it_changes(terms, nodes, said):
    record, _, prices = trial("decided")
    stated = {"rent": {"hourly": 1}, "own": {"purchase": 3100, "power_w": 100}}
    (offer,) = d.make_prices([d.offer("o", **{terms: stated[terms]})]).offers
    case = changed(record.options[0].cases.base, nodes=nodes, owned_nodes=nodes)
    assert said in fleet_plan(offer, case, prices, "node")


def test_speech_shows_its_real_time_factor():
    record, workload, prices = trial("decided")
    result = changed(record.candidates[0], real_time_factor=0.025)
    assert (
        "real-time factor 0.025" in as_source(record, workload, prices).kind.capacity(result).note
    )


LEAK = Growth(name="memory_bytes", first=1e8, last=2e8, seconds=120, per_hour=3e9)


@pytest.mark.parametrize(
    ("part", "keys", "said"),
    [
        ("failure", {"recovery_s": None}, "had not recovered from the fault “kill”"),
        ("failure", {"survivors_met_slo": False}, "missed its latency or error gates"),
        ("peak", {"failed": 20}, "failed 20 of 400 requests at peak load"),
        ("quality", {"correct": 600}, "got 600 of 872 rows right, and the reference 794"),
        ("resources", {"growth": [LEAK]}, "still growing by 3 GB an hour"),
    ],
)
def test_what_is_alarming_is_said_though_no_gate_asks(part, keys, said):
    workload, prices, (result,) = d.one_candidate(OFFERS)
    record = d.make_record(workload, prices, [result])
    kind = as_source(record, workload, prices).kind
    assert alarms(record, kind) == []
    if part in ("failure", "peak"):
        worse = {
            "runs": changed(result.runs, **{part: changed(getattr(result.runs, part), **keys)})
        }
    else:
        worse = {part: changed(getattr(result, part) or Resources(runs=[]), **keys)}
    (alarm,) = alarms(changed(record, candidates=[changed(result, **worse)]), kind)
    assert said in alarm
