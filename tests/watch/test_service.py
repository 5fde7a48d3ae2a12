"""The latency and errors in a request log, against the gates."""

import json

import pytest

from chiptrial.errors import InputError
from chiptrial.inputs.traces.outcomes import Outcomes
from chiptrial.inputs.traces.reading import read_trace
from chiptrial.spec.workload.gates import Slo
from chiptrial.spec.workload.schema import TrafficWatch
from chiptrial.watch.service import read_service
from support.price_lists import invoke
from support.projects import edit
from support.watching import http_server, word_project, write_record

SLO = Slo(latency_ms={"p95": 400})
BOTH = ["latency_ms.p95", "max_error_rate"]
REQUESTS = 1080  # one a second, so three windows of six minutes


def write_log(path, head, row):
    path.write_text("\n".join([f"offset_s,{head}", *(f"{n},{row(n)}" for n in range(REQUESTS))]))
    return path


def judged(path, slo=SLO, **keys):
    rule = TrafficWatch(log=path.name, window_hours=0.1, **keys)
    trace = read_trace(path, outcomes=Outcomes(rule, ["latency_ms", "ttft_ms"]))
    service = read_service(trace, rule, slo)
    return {each.gate: each.observed for each in service.missed}, " ".join(
        [*trace.notes, *service.notes]
    )


@pytest.mark.parametrize(
    ("head", "slow", "good", "bad"),
    [
        ("latency_ms,status", "5000", "200", "500"),
        ("request_time,http.status_code", "5.0", "404", "429"),
        ("Duration (s),success", "5", "true", "false"),
        ("latency,error", "5s", "", "timed out"),
        ("response_time_us,status", "5000000", "ok", "error"),
    ],
)
def test_slow_answers_and_errors_are_found_however_they_are_written(
    tmp_path, head, slow, good, bad
):
    log = write_log(tmp_path / "log.csv", head, lambda n: f"{slow},{good if n % 3 else bad}")
    assert judged(log)[0] == pytest.approx(dict(zip(BOTH, (5000, 1 / 3), strict=True)))


def test_an_access_log_and_nested_json_are_read(tmp_path):
    line = '::1 - - [01/Dec/2026:09:00:{:02} +0000] "POST /v1 HTTP/1.1" 503 9 "-" "a" rt=5.000\n'
    (tmp_path / "access.log").write_text("".join(map(line.format, range(60))))
    assert judged(tmp_path / "access.log")[0] == {"max_error_rate": 1}
    rows = ({"offset_s": n, "timing": {"ttft_ms": 900}} for n in range(60))
    (tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert judged(tmp_path / "log.jsonl", Slo(ttft_ms={"p90": 500}))[0] == {"ttft_ms.p90": 900}


def test_chance_and_a_past_outage_raise_no_alert(tmp_path):
    def row(n):
        return f"{900 if n % 19 == 0 else 90},{500 if n < 100 else 200}"

    missed, notes = judged(write_log(tmp_path / "log.csv", "latency_ms,status", row))
    assert missed == {}
    assert notes == "The gate on failed requests was missed in 1 earlier window, but not the last."


def test_what_cannot_be_judged_is_said_and_never_guessed(tmp_path):
    log = write_log(tmp_path / "log.csv", "latency,result", lambda n: "5,500")
    missed, notes = judged(log)
    assert missed == {}
    assert "latency has no unit" in notes
    assert "does not show p95 latency and failed requests" in notes
    assert judged(log, latency_unit="s")[0] == {"latency_ms.p95": 5000}
    assert judged(log, status_column="result")[0] == {"max_error_rate": 1}
    with pytest.raises(InputError, match="Did you mean result"):
        judged(log, status_column="reslt")


@pytest.mark.slow
def test_a_watch_alerts_exits_3_and_notifies_once_for_each_outage(tmp_path, monkeypatch):
    monkeypatch.chdir(word_project(tmp_path, demand={"daily_requests": 86_400, "peak_rps": 1}))
    rule = {"log": "log.csv", "window_hours": 0.1}
    edit(tmp_path / "workload.yaml", lambda workload: workload.update(watch={"traffic": rule}))
    write_record(tmp_path)
    heard = []

    def hear(method, path, headers, body):
        heard.append(json.loads(body))
        return 200, b""

    def watch(ms, bad):
        write_log(
            tmp_path / "log.csv", "latency_ms,status", lambda n: f"{ms},{200 if n % 3 else bad}"
        )
        return invoke("watch", "--once")

    with http_server(hear) as url:
        monkeypatch.setenv("CHIPTRIAL_NOTIFY_URL", url)
        checks = [watch(*each) for each in [(5000, 500), (5000, 500), (90, 200), (90, 500)]]
    assert [each.exit_code for each in checks] == [3, 3, 0, 3]
    assert ["No change" in each.output for each in checks] == [False, False, True, False]
    assert "p95 latency (5,000 ms, against 3,000 ms)" in checks[0].output
    assert [[gate["gate"] for gate in each["missed"]] for each in heard] == [BOTH, BOTH[1:]]
