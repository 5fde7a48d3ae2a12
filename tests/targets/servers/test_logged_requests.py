"""A trial on the team's own requests, with a candidate that is another model."""

import contextlib
import itertools
import json
import sqlite3
from pathlib import Path

import pytest

from chiptrial.errors import InputError
from chiptrial.preflight import read_inputs
from support.conversations import TOOLS, said, written
from support.language_models import GATES, chat_project, questions, scored
from support.projects import by_name, edit, run_json
from support.scripted import DONE, FINISH, TOKEN, event, scripted

ANSWERS = dict(questions())
USAGE = {
    "prompt_tokens": 200,
    "completion_tokens": 9,
    "prompt_tokens_details": {"cached_tokens": 150},
}
GENERATION = {
    "requests": "log.jsonl",
    "answer_tokens": 8,
    "answer_patterns": {"quality": r"is (\w+)"},
}
QUALITY = {"metric": "exact_match", "min": 0.7}
PRICES = {"input_per_million_tokens": 1, "cached_input_per_million_tokens": 0.1}


def project_with_log(folder, llama, *candidates, gates=(), **keys):
    system = said("system", "time", 20)
    talks = [
        [system, said("user", f"secret {n}"), said("assistant", "day", 4), said("user", "secret?")]
        for n in range(8)
    ]
    lines = [{"messages": [*talk, said("assistant", "way", 4)], "tools": TOOLS} for talk in talks]
    gates = GATES | {"quality": QUALITY} | dict(gates)
    chat_project(folder, llama, *candidates, generation=GENERATION, gates=gates, **keys)
    edit(folder / "workload.yaml", lambda workload: workload["model"].update(max_length=160))
    written(folder / "log.jsonl", lines)
    return folder


def another_model(call):
    if call.json.get("stream"):
        call.stream([*[TOKEN] * 9, FINISH, event({"choices": [], "usage": USAGE}), DONE])
    else:
        text = f"Well, if you ask me, it is {ANSWERS.get(call.json['messages'][-1]['content'])}."
        call.reply({"choices": [{"message": {"content": text}}], "usage": USAGE})


def hosted(url, **keys):
    settings = {"url": url, "model": "large", "extra_body": {"reasoning_effort": "low"}}
    return {
        "name": "api",
        "target": "endpoint",
        "model": {"id": "large"},
        "settings": settings,
    } | keys


@pytest.mark.long
def test_a_log_goes_through_llama_cpp_and_a_hosted_api_to_a_record(llama, llama_cpp, tmp_path):
    def paced(call):
        call.server.closing.wait(0.05)
        another_model(call)

    with scripted(paced, metadata={"ok": True}) as server:
        api, gates = (
            hosted(server.url, offers=["api"]),
            {"conversation_ms": {"p50": 1000}, "tpot_ms": {}},
        )
        project = project_with_log(tmp_path, llama, llama_cpp, api, gates=gates)
        offer = {"id": "api", "source": "test", "region": "eu", "api": PRICES}
        edit(project / "prices.yaml", lambda prices: prices["offers"].append(offer))
        record = run_json(project, "run", "workload.yaml", "--profile", "smoke")
    run_json(project, "verify", folder := project / record["path"])
    ours, theirs = (by_name(record)[name] for name in ("llama.cpp", "api"))
    assert ours["generation"]["cached_input_share"] > 0.4
    assert ours["generation"]["output_tokens"] == ours["generation"]["asked_output_tokens"]
    assert (theirs["generation"]["cached_input_share"], theirs["generation"]["unequal"]) == (
        0.75,
        [],
    )
    assert (theirs["quality"]["value"], theirs["quality"]["reference"]) == (1, None)
    for result in (ours, theirs):
        assert {"quality.min", "conversation_ms.p50"} <= {gate["name"] for gate in result["gates"]}
    (option,) = (each for each in record["options"] if each["offer"] == "api")
    assert option["cases"]["base"]["per_million_requests"] == pytest.approx(50 + 15)
    assert record["warnings"][0].startswith("The models differ: api serves large")
    timed = [body for _, _, text in server.seen if (body := json.loads(text)).get("stream")]
    assert all((body["tools"], body["reasoning_effort"]) == (TOOLS, "low") for body in timed)
    assert not any(body.keys() & {"ignore_eos", "max_tokens"} for body in timed)
    with contextlib.closing(sqlite3.connect(next((project / "mlruns").glob("*.db")))) as store:
        assert ("large",) in store.execute("select value from params where key = 'model.id'")
    kept = [*folder.rglob("*"), *(project / "mlruns").rglob("*")]
    assert not [path for path in filter(Path.is_file, kept) if b"secret?" in path.read_bytes()]


@pytest.mark.slow
def test_a_server_that_refuses_a_logged_request_is_not_quoted(llama, tmp_path):
    def script(call):
        call.reply(call.json, 400) if "tools" in call.json else another_model(call)

    with scripted(script, metadata={"ok": True}) as server:
        (evidence,) = scored(project_with_log(tmp_path, llama, hosted(server.url)))
    assert "HTTP 400 to log.jsonl:8, which has messages, tools" in evidence.about.stop.reason
    assert "secret" not in evidence.about.stop.reason


@pytest.mark.slow
def test_a_server_that_goes_down_in_its_search_is_not_measured(llama, tmp_path):
    timed = itertools.count()

    def script(call):
        call.server.closing.wait(0.02)
        if call.json.get("stream") and next(timed) >= 20:  # within the probe
            call.reply({}, 500)
        else:
            another_model(call)

    with scripted(script, metadata={"ok": True}) as server:
        project = project_with_log(tmp_path, llama, hosted(server.url), gates={"tpot_ms": {}})
        (evidence,) = scored(project, until="load")
    stop = evidence.about.stop
    assert (stop.stage, stop.is_finding, evidence.runs("capacity")) == ("load", False, [])
    assert "It answered at first" in stop.reason
    assert "http_500" in stop.reason


@pytest.mark.slow
def test_a_request_over_the_context_is_named_with_its_line(llama, tmp_path):
    project = project_with_log(tmp_path, llama, hosted("http://127.0.0.1:1"))
    with (project / "log.jsonl").open("a") as file:
        file.write(json.dumps({"messages": [said("user", "time", 200)]}))
    with pytest.raises(InputError, match=r"log\.jsonl:9: this prompt takes 2\d\d tokens"):
        scored(project)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"gates": {"quality": {"metric": "agreement", "min": 0.9}}}, "any model can meet"),
        ({"reference": "api"}, "cannot be the reference"),
    ],
)
def test_another_model_is_refused_where_it_could_not_be_judged(tmp_path, change, message):
    project = project_with_log(tmp_path, "some/model", hosted("http://127.0.0.1:1"), **change)
    with pytest.raises(InputError, match=message):
        read_inputs(project / "workload.yaml")


@pytest.mark.long
def test_the_assistant_example_reaches_a_record_that_verifies(llama_cpp, tmp_path):
    run_json(tmp_path, "init", "--example", "assistant")
    program = llama_cpp["settings"]
    edit(tmp_path / "workload.yaml", lambda w: w["candidates"][0]["settings"].update(program))
    record = run_json(tmp_path, "run", "--profile", "smoke", "--no-race", "--max-spend", "20")
    run_json(tmp_path, "verify", tmp_path / record["path"])
    for result in record["candidates"]:
        assert result["quality"]["value"] > 0.8
        assert result["generation"]["cached_input_share"] > 0.5
    assert 0 < record["api_spend"] <= 20
    assert any("api is a stand-in" in reason for reason in record["to_settle"])
