"""What limits a capacity, and what a floor does to a decision, on devices of known speed."""

import functools
import io
import math
from dataclasses import replace

import pytest
from rich.console import Console

from chiptrial.kinds import Kind
from chiptrial.report.files import write_reports
from chiptrial.report.terminal import print_summary
from chiptrial.spec.evidence.choice import SettingsChoice, TimedBatch
from chiptrial.spec.record.results import GENERATOR_WAS_LIMIT, TuningTrial
from support import decisions as d
from support.simulated_devices import Replica, evidence_of

CONTEXT = d.make_context()
SMALL, MEDIUM, LARGE = Replica(4, 4), Replica(20, 0.5), Replica(20, 0.02)
BEHIND_A_SLOW_HOST = replace(LARGE, host_ms=0.4)  # which passes 2,500 requests a second
DEMAND = {"daily_requests": 1e10, "peak_rps": 200_000}
BATCH = {"items_per_job": 1e9, "deadline_hours": 8, "jobs_per_year": 50}
EDGE = {"devices": 10, "daily_requests_per_device": 1000}


def on_device(name, rows, offers=None, **keys):
    stated = {"device": "cuda", "accelerator": "L4", "max_batch_size": rows} | keys
    return d.candidate(name, offers or [name], **stated)


def workload_of(*candidates, bound_ms=200, gates=None, **keys):
    gates = {"latency_ms": {} if "kind" in keys else {"p95": bound_ms}} | (gates or {})
    return d.make_workload(list(candidates), gates, **{"demand": DEMAND} | keys)


def result_of(replica, rows, *, device="cuda", context=CONTEXT, workload=None, **keys):
    workload = workload_of(on_device("a", rows, device=device), **(workload or {}))
    evidence = evidence_of(workload, context, "a", replica, **keys)
    return d.results_of(workload, context, {"a": evidence})[0]


def limit_of(*args, **keys):
    capacity = result_of(*args, **keys).capacity
    return capacity.limited_by, capacity.is_floor


def tried(rates):
    return [TuningTrial(settings={"max_batch_size": n}, rps_per_unit=r) for n, r in rates.items()]


@pytest.mark.parametrize(
    ("replica", "rows", "bound_ms", "expected"),
    [
        (SMALL, 48, 200, ("device", False)),
        (MEDIUM, 256, 200, ("device", False)),
        (MEDIUM, 256, 80, ("device", False)),
        (Replica(60, 1), 1, 100, ("device", False)),  # nearly idle at its limit
        (MEDIUM, 1, 200, ("settings", True)),
        (MEDIUM, 4, 200, ("settings", True)),
        (MEDIUM, 64, 200, ("settings", True)),
        (BEHIND_A_SLOW_HOST, 1024, 200, ("server", True)),  # its runtime is never idle
        (BEHIND_A_SLOW_HOST, 1024, 70, ("server", True)),
        (replace(MEDIUM, host_ms=1.1), 256, 200, ("server", True)),
        (replace(MEDIUM, is_foreign=True), 256, 200, ("unknown", False)),
    ],
)
def test_the_true_limit_is_named(replica, rows, bound_ms, expected):
    assert limit_of(replica, rows, workload={"bound_ms": bound_ms}) == expected


@pytest.mark.parametrize(
    ("replica", "rows", "bounds_ms", "expected"),
    [
        (Replica(5, 0.5), 256, {"p50": 15, "p99": 400}, ("device", False)),
        (Replica(20, 0.1), 1024, {"p50": 40, "p99": 400}, ("device", False)),
        (BEHIND_A_SLOW_HOST, 1024, {"p50": 40}, ("server", True)),  # alone, it takes over 10,000
    ],
)
def test_each_bound_limits_the_batch_by_its_own_percentile(replica, rows, bounds_ms, expected):
    assert limit_of(replica, rows, workload={"gates": {"latency_ms": bounds_ms}}) == expected


@pytest.mark.parametrize(
    ("rates", "failed", "expected"),
    [
        ({16: 570}, [], ("settings", True)),
        ({15: 545, 16: 570}, [], ("settings", True)),
        ({16: 570}, [TimedBatch(rows=17, error="out of memory")], ("device", False)),
        ({16: 570, 32: None}, [], ("device", False)),
    ],
)
def test_a_search_too_narrow_to_show_a_rise_still_leaves_a_floor(rates, failed, expected):
    batches = [TimedBatch(rows=n, run_ms=20 + n / 2) for n in (1, 16)]
    choice = SettingsChoice(batches=batches + failed)
    assert limit_of(MEDIUM, 16, choice=choice, tuning=tried(rates)) == expected


def test_where_more_replicas_would_gain_no_node_is_taken_to_be_at_its_limit():
    choice = SettingsChoice(still_rising=["replicas_per_device"])
    capacity = result_of(BEHIND_A_SLOW_HOST, 1024, choice=choice).capacity
    assert (capacity.setting, capacity.replica_cores) == ("replicas_per_device", None)


def test_a_generator_that_lags_gives_a_floor():
    capacity = result_of(replace(LARGE, generator_rps=1500), 1024, start_rps=800).capacity
    assert (capacity.limited_by, capacity.is_floor) == ("generator", True)
    assert "lag" in capacity.detail


def test_latency_that_stays_flat_until_it_collapses_does_not_inflate_the_estimate():
    capacity = measured("large").capacity
    assert capacity.lower_rps <= 2500 <= capacity.upper_rps
    assert capacity.estimate_rps == pytest.approx(2500, rel=0.05)


def test_a_search_that_never_overloads_it_gives_a_floor():
    assert limit_of(LARGE, 4096, trials=1) == ("generator", True)


def test_a_batch_that_fills_the_devices_memory_is_the_devices_limit():
    assert limit_of(MEDIUM, 16, tuning=tried({8: 330, 16: 570, 32: None})) == ("device", False)


def test_a_larger_batch_that_the_generator_could_not_drive_leaves_a_floor():
    *tuning, undriven = tried({8: 330, 16: 570, 32: None})
    tuning.append(undriven.model_copy(update={"note": GENERATOR_WAS_LIMIT}))
    assert limit_of(MEDIUM, 16, tuning=tuning) == ("settings", True)


@pytest.mark.parametrize(
    ("in_server", "alone", "rows", "keys", "expected"),
    [
        (MEDIUM, MEDIUM, 16, {}, ("device", False)),  # larger batches did not fit
        (MEDIUM, MEDIUM, 16, {"still_rising": ["max_batch_size"]}, ("settings", True)),
        (MEDIUM, MEDIUM, 256, {"still_rising": ["replicas_per_device"]}, ("settings", True)),
        (MEDIUM, LARGE, 256, {}, ("server", True)),  # a busy host slows the runtime's thread
        (BEHIND_A_SLOW_HOST, LARGE, 512, {"still_rising": ["max_batch_size"]}, ("server", True)),
    ],
)
def test_the_runtimes_own_times_come_first(in_server, alone, rows, keys, expected):
    batches = [TimedBatch(rows=n, run_ms=alone.batch_ms + n * alone.row_ms) for n in (1, rows)]
    assert limit_of(in_server, rows, choice=SettingsChoice(batches=batches, **keys)) == expected


def test_a_cpu_candidates_server_works_on_the_cores_that_are_priced():
    assert limit_of(Replica(0, 0.5, host_ms=4), 1, device="cpu") == ("server", False)
    assert limit_of(Replica(0, 20), 1, device="cpu") == ("device", False)


@pytest.mark.parametrize(
    ("replica", "rates", "expected"),
    [
        (SMALL, {16: 235, 32: 242}, ("device", False)),
        (MEDIUM, {16: 570, 32: 890}, ("settings", True)),
        (replace(MEDIUM, host_ms=3), {16: 330, 32: 333}, ("server", True)),
    ],
)
def test_a_batch_jobs_limit_is_named(replica, rates, expected):
    kind = {"kind": "batch", "demand": BATCH}
    assert limit_of(replica, 32, workload=kind, tuning=tried(rates)) == expected


@pytest.mark.parametrize(
    ("replica", "expected"),
    [
        (MEDIUM, ("device", False)),
        (Replica(1, 0, host_ms=10), ("server", False)),
        (replace(MEDIUM, generator_rps=10), ("generator", True)),
    ],
)
def test_an_edge_devices_limit_is_named(replica, expected):
    assert limit_of(replica, 1, workload={"kind": "edge", "demand": EDGE}) == expected


@functools.cache
def measured(name):
    replica, rows = {"medium": (MEDIUM, 256), "large": (BEHIND_A_SLOW_HOST, 1024)}[name]
    return result_of(replica, rows).model_copy(update={"name": name})


def contest(*, large=None, medium=None, gates=None, results=None):
    """`large` costs four times as much, and is truly over fifteen times as fast."""
    own = {"medium": {"rent": {"hourly": 3}} | (medium or {})}
    own["large"] = {"rent": {"hourly": 12}} | (large or {})
    prices = d.make_prices([d.offer(n, accelerator="L4", **{"cores": 16} | own[n]) for n in own])
    workload = workload_of(on_device("medium", 256), on_device("large", 1024), gates=gates)
    record = d.make_record(workload, prices, results or list(map(measured, own)), CONTEXT)
    return record, workload, prices


def test_a_floor_that_could_win_keeps_the_decision_open():
    record, *_ = contest()
    medium, large = record.candidates
    assert (record.winner.candidate, record.status) == ("medium", "provisional")
    (flip,) = (each for each in record.flips if each.input == "candidates.large.capacity_rps")
    assert flip.flips_at == pytest.approx(4 * medium.capacity_rps, rel=0.1)
    assert flip.flips_at > large.capacity.upper_rps
    (question,) = record.to_settle
    assert "large is a floor" in question
    assert f"wins from {flip.flips_at:,.0f} requests/s" in question
    assert f"about {math.ceil(2 * flip.flips_at / large.capacity_rps)} cores" in question
    # Within its measured interval it would never win.
    odds = {option.candidate: option.win_probability for option in record.options}
    assert odds["large"] == pytest.approx(large.capacity.estimate_rps / flip.flips_at, abs=0.06)


@pytest.mark.parametrize("large", [{"quota_nodes": 100}, {"quota_nodes": 30}])
def test_so_does_one_that_fails_a_gate_only_by_its_fleets_size(large):
    record, *_ = contest(large=large)
    assert [option.verdict for option in record.options] == ["pass", "fail"]
    assert record.status == "provisional"
    assert "large on large wins from" in record.to_settle[0]


def test_with_no_winner_a_floor_is_shown_as_a_way_to_one():
    record, *_ = contest(gates={"budget": 5e6})
    assert record.status == "no_winner"
    assert "large on large wins from" in record.to_settle[-1]


@pytest.mark.parametrize(
    ("large", "winner"),
    [
        ({"rent": {"hourly": 3}}, "large"),
        ({"rent": {"hourly": 3000}}, "medium"),  # its one node and spare cost more than all others
        ({"region": "us-east-1"}, "medium"),
    ],
)
def test_a_floor_that_cannot_change_the_winner_does_not(large, winner):
    record, *_ = contest(large=large, gates={"regions": ["eu-*"]})
    assert (record.winner.candidate, record.status) == (winner, "decided")
    assert record.candidates[1].capacity.is_floor


@pytest.mark.parametrize(("cores", "is_floor"), [(1, False), (2, True), (None, True)])
def test_the_servers_limit_is_a_floor_unless_the_node_has_no_more_cores(cores, is_floor):
    record, *_ = contest(large={"cores": cores})
    capacity = record.candidates[1].capacity
    assert (capacity.limited_by, capacity.is_floor) == ("server", is_floor)
    assert record.status == ("provisional" if is_floor else "decided")


def test_the_offers_host_is_compared_with_the_one_measured():
    def medium_with(offer, **used):
        result = measured("medium")
        runs = [run.model_copy(update=used) for run in result.resources.runs]
        resources = result.resources.model_copy(update={"runs": runs})
        results = [result.model_copy(update={"resources": resources}), measured("large")]
        record, *_ = contest(medium=offer, large={"cores": 1}, results=results)
        return record.status, " ".join(record.options[0].notes)

    assert medium_with({"cores": 4}, served_cores=3.5) == ("decided", "")
    status, notes = medium_with(
        {"cores": 2, "memory_gb": 4}, served_cores=3.5, served_memory_bytes=6e9
    )
    assert status == "provisional"
    assert "has 2 cores, and its replicas would use 3.5" in notes
    assert "has 4 GB of memory, and its replicas would use 6" in notes
    status, notes = medium_with({"cpu": "Other 1"})  # the device was its limit
    assert (status, "cpu is Other 1" in notes) == ("decided", True)
    record, *_ = contest(large={"cores": 1, "cpu": "Other 1"})  # the host was
    assert "large on large" in record.to_settle[0]


@pytest.mark.parametrize(
    ("rates", "advice"),
    [({4: 9, 8: 10}, ["larger"]), ({2: 10, 4: 9}, ["smaller"]), ({4: 10, 8: 9}, [])],
)
def test_a_best_setting_at_the_edge_of_its_grid_is_warned_of(rates, advice):
    workload, prices, (result,) = d.one_candidate(
        [d.offer("o", rent={"hourly": 1})], search={"max_batch_size": [2, 4, 8]}
    )
    results = [result.model_copy(update={"tuning": tried(rates)})]
    warnings = d.decide(workload, prices, results, CONTEXT).warnings
    assert [each.split("Add ")[1].split()[0] for each in warnings] == advice


def test_a_record_of_method_1_knows_no_floors():
    assert limit_of(MEDIUM, 4, context=d.make_context(method_version=1)) == (None, False)


@pytest.mark.parametrize(("methods", "status"), [((1, 2), "provisional"), ((1, 1), "decided")])
def test_evidence_of_the_earlier_method_is_used_and_named(methods, status):
    _, workload, prices = contest(large={"cores": 1})
    evidence = {
        name: evidence_of(workload, CONTEXT, name, MEDIUM, method=method)
        for name, method in zip(("medium", "large"), methods, strict=True)
    }
    decision = d.decide(workload, prices, d.results_of(workload, CONTEXT, evidence), CONTEXT)
    assert (decision.winner.candidate, decision.status) == ("medium", status)
    (said,) = [*decision.to_settle, *decision.warnings]
    assert said.startswith("The evidence for medium")
    assert "earlier method" in said


def test_the_terminal_and_the_report_show_a_floor_as_at_least(tmp_path):
    record, workload, prices = contest()
    medium, large = (f"{each.capacity_rps:,.0f}" for each in record.candidates)
    report, terminal = Kind.of(workload).report, io.StringIO()
    print_summary(record, tmp_path, Console(file=terminal, width=80), report=report)
    write_reports(
        record, workload, prices, tmp_path, report=report, sizing=Kind.of(workload).sizing
    )
    files = [(tmp_path / name).read_text() for name in ("decision.md", "report.html")]
    for text in (terminal.getvalue(), *files):
        assert f"at least {large}" in text
        assert f"at least {medium}" not in text
        assert "the server" in text
    assert "| none (a floor) |" in files[0]
