"""Steps in a real replica, around the reference, and in front of a language-model server."""

import contextlib
import http.client
import sys
import time
import traceback

import numpy as np
import orjson
import psutil
import pytest

from chiptrial.errors import CandidateError
from chiptrial.http_client import Client
from chiptrial.load.generator import run_plan
from chiptrial.load.plan import ClosedLoop, LoadPlan
from chiptrial.meters.recording import recording
from chiptrial.meters.servers import figures_in
from chiptrial.serve.dependencies import dependencies_running, in_front_of, through_pipeline
from chiptrial.serve.replicas import running
from support.sampled import judged
from support.word_model import kserve_text, logits_of, replica_config

PATIENCE_S = 120
CODE = """
    import os, pathlib, time, urllib.request

    class Retrieve:
        def __init__(self):
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            self.fetch = lambda name: direct.open(f"{os.environ['CHIPTRIAL_FILES_URL']}/{name}")

        def __call__(self, name, context):
            while name == "held" and not pathlib.Path("released").exists():
                pathlib.Path("holding").touch()
                time.sleep(0.005)
            return self.fetch(name).read().decode()

    def rank(text, context):
        until_s = time.thread_time() + 0.25 * (context["input"] == "costly")
        while time.thread_time() < until_s:
            pass
        return text

    def flip(logits, context):
        return logits[::-1] if context["input"] == "flipped" else logits
"""
FILES = {"plain": "good good", "flipped": "good", "costly": "bad", "held": "bad"}
SERVICE = ["{python}", "-m", "http.server", "--bind", "127.0.0.1", "{port}"]


@pytest.fixture(scope="module")
def config(tmp_path_factory, job_of):
    folder = tmp_path_factory.mktemp("pipeline")
    for name, text in FILES.items():
        (folder / name).write_text(text)
    service = {"name": "files", "command": SERVICE}
    job = job_of(
        folder, CODE, ["Retrieve", "rank"], ["flip"], dependencies=[service], concurrency=2
    )
    return replica_config(folder, max_batch_size=2, max_queue=2).model_copy(
        update={"pipeline": job}
    )


@pytest.fixture(scope="module")
def replica(config):
    with running(config, 1, PATIENCE_S) as (replica,):
        yield replica


def soon(holds):
    deadline_s = time.monotonic() + PATIENCE_S
    while not holds() and time.monotonic() < deadline_s:
        time.sleep(0.005)
    return holds()


def post(replica, text):
    return replica.client.send(replica.infer_path, replica.request_for(text, 0), PATIENCE_S)


@pytest.mark.slow
class TestInAReplica:
    def test_it_and_the_reference_take_the_same_steps(self, replica, config):
        rows, expected = ["plain", "flipped"], [[0, 2], [1, 0]]
        assert replica.infer(rows, "logits", PATIENCE_S).tolist() == expected
        reference = through_pipeline(
            config.pipeline, rows, lambda t: np.array([*map(logits_of, t)])
        )
        assert reference.tolist() == expected

    def test_a_failed_step_is_named_and_fails_its_own_request_only(self, replica):
        reply = post(replica, "absent")
        assert (reply.status, b"step retrieve failed with HTTPError" in reply.body) == (500, True)
        assert replica.classify(["plain"], PATIENCE_S) == [1]

    def test_a_full_pipeline_refuses_and_a_client_that_leaves_frees_its_place(
        self, replica, config
    ):
        body = orjson.loads(replica.request_for("held", 0))
        body["inputs"][0] |= {"shape": [2], "data": ["held", "plain"]}
        leaver = http.client.HTTPConnection(replica.url.removeprefix("http://"))
        with contextlib.closing(leaver):
            leaver.request("POST", replica.infer_path, orjson.dumps(body))
            assert soon((config.folder / "holding").exists)
            assert post(replica, "plain").status == 503
        assert soon(lambda: post(replica, "plain").status == 200)
        (config.folder / "released").touch()


@pytest.mark.slow
def test_a_cpu_bound_step_shows_as_such_and_its_dependency_ends_with_the_run(config, tmp_path):
    before = set(psutil.Process().children(recursive=True))
    with recording(tmp_path), running(config, 1, PATIENCE_S) as (replica,):
        plan = LoadPlan(
            [replica.url], kserve_text("model", ["costly"]), ClosedLoop(1, requests=4), 0
        )
        run_plan(plan).write(tmp_path / "peak-0.parquet")
    verdict = judged(tmp_path).bottleneck
    assert verdict.stage == "step:rank"
    assert [step.name for step in verdict.steps] == ["retrieve", "rank", "flip"]
    assert verdict.steps[1].cpu_ms >= 250 > verdict.steps[0].cpu_ms
    assert set(psutil.Process().children(recursive=True)) <= before


@pytest.mark.parametrize(
    ("code", "key", "said"),
    [
        ("def step(text, context): pass", "before", "must return the model's text, not NoneType"),
        ("def step(logits, context): return 1", "after", "must return 2 numbers"),
        ("import no_such_module", "after", "step step failed with ModuleNotFoundError"),
        ("def step(text, context): raise SystemExit(1)", "before", "failed with SystemExit"),
        ("import os\nraise OSError(os.environ['INDEX_KEY'])", "before", r"OSError: \*\*\*"),
    ],
)
def test_a_wrong_step_gives_no_score(tmp_path, job_of, monkeypatch, code, key, said):
    monkeypatch.setenv("INDEX_KEY", "made up for this test")
    with pytest.raises(CandidateError, match=said) as caught:
        through_pipeline(
            job_of(tmp_path, code, **{key: ["step"]}), ["a"], lambda _: np.ones((1, 2))
        )
    assert "made up" not in "".join(traceback.format_exception(caught.value))


def test_a_dependency_that_dies_is_quoted_unless_a_url_replaces_it(tmp_path, job_of):
    service = {"name": "index", "command": ["sh", "-c", "echo no index; exit 3", "{port}"]}
    job = job_of(tmp_path, "", ["step"], dependencies=[service])
    with (
        pytest.raises(CandidateError, match="dependency index exited 3: no index"),
        dependencies_running(job, PATIENCE_S),
    ):
        pass
    with dependencies_running(job.through({"index": "http://127.0.0.1"}), PATIENCE_S) as ready:
        assert ready.urls == {"index": "http://127.0.0.1"}


AROUND_A_REPLY = """
    def augment(text, context):
        return f"found {text}"

    def validate(reply, context):
        if "wrong" in reply:
            raise ValueError(reply)
        return reply.upper()
"""
ECHO = """
import json, sys
from http.server import BaseHTTPRequestHandler, HTTPServer

class Echo(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_error(503 if self.headers["Authorization"] == "Bearer key" else 401)

    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        text = asked["messages"][-1]["content"]
        body = json.dumps({"choices": [{"message": {"content": text}}]})
        if asked.get("stream"):
            events = [json.dumps({"choices": [{"delta": {"content": c}}]}) for c in text]
            body = "".join(f"data: {event}\\n\\n" for event in [*events, "[DONE]"])
        self.send_response(200)
        self.end_headers()
        self.wfile.write(body.encode())

HTTPServer(("127.0.0.1", int(sys.argv[1])), Echo).serve_forever()
"""


@pytest.mark.slow
def test_in_front_of_a_language_model(tmp_path, job_of):
    echo = {"name": "echo", "command": [sys.executable, "-c", ECHO, "{port}"]}
    stated = job_of(tmp_path, AROUND_A_REPLY, ["augment"], ["validate"], dependencies=[echo])
    with (
        dependencies_running(stated, PATIENCE_S) as job,
        in_front_of(job.urls["echo"], job, [], PATIENCE_S, ("127.0.0.1", None)) as url,
    ):
        client = Client(url, "key")

        def ask(text, **fields):
            body = orjson.dumps({"messages": [{"role": "user", "content": text}], **fields})
            return client.send("/v1/chat/completions", body, PATIENCE_S)

        assert orjson.loads(ask("it").body)["choices"][0]["message"]["content"] == "FOUND IT"
        assert ask("it", stream=True).body.count(b"delta") == len("found it")
        assert b"ValueError: found wrong" in ask("wrong", stream=True).body
        assert (ask("wrong").status, ask("it", messages=[]).status) == (500, 400)
        assert client.send("/health", None, PATIENCE_S).status == 503
        figures = figures_in(client.send("/metrics", None, PATIENCE_S).body.decode())
    assert figures["server.requests_total"] == 2
    assert "server.stage_cpu_seconds_total.step:validate" in figures
    assert "server.stage_cpu_seconds_total.model" not in figures
    assert through_pipeline(job, ["it"], list) == ["FOUND IT"]
