"""A log's conversations as a load, against servers whose answers are known."""

import json
import time

import numpy as np
import pytest

from chiptrial.inputs.request_logs.reading import read_requests
from chiptrial.load.conversations import LoggedRequests
from chiptrial.load.generator import run_load
from chiptrial.load.known_server import Timing, known_server
from chiptrial.load.search import Budget, Search, settling_s
from chiptrial.meters.usage import Usage
from chiptrial.ml_tasks.text_generation.logged import LoggedPrompts
from chiptrial.spec.evidence.tables import Requests
from chiptrial.spec.workload.gates import Slo
from chiptrial.stats.capacity import estimate_capacity
from support.conversations import (
    SYSTEM,
    TOOLS,
    ConversationQueue,
    cached_share,
    requests_of,
    said,
    words_read,
    written,
)
from support.price_lists import invoke
from support.scripted import answers, scripted


def load(url, log, flags="", command="load"):
    chat = ["--api", "openai-chat", "--model", "known", "--requests", log, "--json"]
    return json.loads(invoke(command, url, *chat, *flags.split()).stdout)


def protocol_of(path):
    prompts = LoggedPrompts(read_requests(path)[0])
    return LoggedRequests(model="known", prompts=prompts, is_streamed=True)


def three_turns(**keys):
    history = [
        SYSTEM,
        *(said(role, f"{role}{n}") for n in range(3) for role in ("user", "assistant")),
    ]
    return [{"conversation_id": "c", "messages": history[:sent]} | keys for sent in (2, 4, 6)]


@pytest.mark.parametrize("flags", ["", "--processes 2", "--no-stream"])
def test_the_cached_share_is_the_logs_own_however_often_it_is_sent(tmp_path, flags):
    lines = requests_of(20)
    log = written(tmp_path / "log.jsonl", lines)
    with known_server(Timing(first_ms=1, gap_ms=1, cache_tokens=10**7)) as (url, _):
        for _ in range(2):
            report = load(url, log, f"--rate 400 --duration 0.7 {flags}")
            assert 272 < report["scheduled"] == report["succeeded"] <= 280
            assert report["cached_input_share"] == pytest.approx(cached_share(lines), abs=0.03)
            share = report["cached_input_tokens"] / report["input_tokens"]
            assert share == report["cached_input_share"]
            assert report["output_tokens"] == 2 * report["succeeded"]


def test_a_turn_goes_out_whole_when_the_last_has_ended_and_its_delay_is_over(tmp_path):
    own = {"tools": TOOLS, "temperature": 0.7, "response_format": {"type": "json_object"}}
    lines, rows = three_turns(delay_ms=60, **own), tmp_path / "rows.parquet"
    with scripted(lambda call: (time.sleep(0.02), answers(call))) as server:
        flags = f"--rate 30 --duration 0.1 --out {rows} --slo conversation.p50=170"
        report = load(server.url, written(tmp_path / "log.jsonl", lines), flags)
    for (_, _, body), line in zip(server.seen, lines, strict=True):
        request = json.loads(body)
        assert own.items() <= request.items()
        assert "delay_ms" not in request
        assert request["messages"][1].pop("content").endswith(". user0")
        assert request["messages"] == [SYSTEM, {"role": "user"}, *line["messages"][2:]]
    rows = Requests.read(rows)
    assert rows.scheduled_s[1:] == pytest.approx(rows.done_s[:-1] + 0.06)
    assert report["conversation_ms"]["p50"] == pytest.approx(rows.done_s[-1] * 1000)
    assert (report["conversations"], report["goodput_rps"] < report["achieved_rps"]) == (1, True)


@pytest.mark.parametrize("flags", ["--rate 300 --duration 0.1", "--concurrency 2 --duration 0.2"])
def test_a_failed_turn_ends_its_conversation_and_fails_the_rest(tmp_path, flags):
    def script(call):
        answers(call) if len(call.json["messages"]) == 2 else call.reply({}, 503)

    with scripted(script) as server:
        report = load(server.url, written(tmp_path / "log.jsonl", three_turns()), flags)
    ended = report["conversations"]
    assert report["errors"] == {"earlier_turn_failed": ended, "http_503": ended}
    assert len(server.seen) == report["scheduled"] - ended
    assert report["conversation_ms"]["p50"] is None


def test_no_turn_is_lost_to_a_server_that_hangs_up_after_each_stream(tmp_path):
    def script(call):
        answers(call)
        time.sleep(0.005)
        call.hang_up()

    with scripted(script) as server:
        log = written(tmp_path / "log.jsonl", three_turns())
        report = load(server.url, log, "--rate 30 --duration 0.1")
    assert (report["succeeded"], report["errors"]) == (3, {})


def test_without_a_rate_the_logs_own_times_are_replayed(tmp_path):
    lines = [line | {"timestamp": 1_790_000_000 + 2 * n} for n, line in enumerate(three_turns())]
    lines.insert(1, {"messages": [said("user", "alone")], "timestamp": 1_790_000_001})
    with scripted(answers) as server:
        flags = f"--speed 4 --out {tmp_path / 'rows.parquet'}"
        load(server.url, written(tmp_path / "log.jsonl", lines), flags)
    rows = Requests.read(tmp_path / "rows.parquet")
    assert rows.turn.tolist() == [0, 0, 1, 2]
    assert rows.scheduled_s == pytest.approx([0, 0.25, 0.5, 1])


def test_a_conversation_stays_with_its_replica_and_no_turn_follows_the_last_arrival(tmp_path):
    protocol = protocol_of(written(tmp_path / "log.jsonl", three_turns(delay_ms=50)))
    with scripted(answers) as one, scripted(answers) as other:
        rows = run_load([one.url, other.url], protocol, np.arange(60) / 100, seed=0)
    for conversation in np.unique(rows.input_row // 3):
        assert len(set(rows.replica[rows.input_row // 3 == conversation])) == 1
    assert set(rows.replica) == {0, 1}
    assert len(rows) < 60
    assert rows.scheduled_s.max() <= 0.59


@pytest.mark.slow
@pytest.mark.parametrize("delay_seconds", [0, 2])
def test_the_search_finds_the_capacity_for_conversations(tmp_path, delay_seconds):
    lines = requests_of(100, delay_seconds=delay_seconds)
    protocol, slo = (
        protocol_of(written(tmp_path / "log.jsonl", lines)),
        Slo(latency_ms={"p95": 300}),
    )
    queue = ConversationQueue(protocol, 5 + 0.2 * np.minimum(words_read(lines)[1], 50))
    true_rps = queue.true_capacity_rps(0.95, 300, conversations=15_000)
    budget = Budget(8, 15, max(1, settling_s(queue.run, protocol, slo)))
    searches = (Search(queue.run, slo, budget, seed).run() for seed in range(20))
    lower_rps = np.array([estimate_capacity(trials, slo).lower_rps for trials in searches])
    assert (lower_rps > true_rps).sum() <= 2
    assert np.median(lower_rps) >= 0.85 * true_rps


@pytest.mark.parametrize(
    ("usage", "counts"),
    [
        ({}, (100, -1, -1, -1, 0)),
        ({"prompt_tokens_details": {"cached_tokens": 0}}, (100, 0, -1, -1, 0)),
        ({"prompt_cache_hit_tokens": 64}, (100, 64, -1, -1, 0)),
        (
            {"cache_read_input_tokens": 900, "cache_creation_input_tokens": 50},
            (1050, 900, 50, -1, 0),
        ),
        ({"completion_tokens_details": {"reasoning_tokens": 8}}, (100, -1, -1, 8, 0)),
        ({"reasoning_tokens": 30, "total_tokens": 140}, (100, -1, -1, 30, 30)),
    ],
)
def test_each_dialect_of_usage_is_read(usage, counts):
    assert Usage.of({"usage": {"prompt_tokens": 100, "completion_tokens": 10} | usage}) == counts
