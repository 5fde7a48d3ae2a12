"""The team's own evaluation of a language model: its messages, tools, schemas, code and judge."""

import contextlib
import csv
import json
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from chiptrial.errors import CandidateError, InputError
from chiptrial.ml_tasks.text_generation import task
from chiptrial.ml_tasks.text_generation.judging import score_in
from chiptrial.ml_tasks.text_generation.prompting import WORDS, Prompting
from chiptrial.ml_tasks.text_generation.replies import reply_in
from chiptrial.ml_tasks.text_generation.scoring import score_replies
from chiptrial.preflight import read_inputs
from chiptrial.spec.workload.generation import Generation
from support.conversations import said, written
from support.language_models import GATES, chat_project
from support.scripted import scripted

BY_WORDS = SimpleNamespace(encode=lambda text, **_: text.split())
ORDER = {"type": "object", "properties": {"id": {"type": "integer"}}, "required": ["id"]}
TOOLS = [{"type": "function", "function": {"name": "get_order", "parameters": ORDER}}]
ROW = {
    "messages": [said("system", "Help."), said("user", "Order 7, Zoë?")],
    "tools": TOOLS,
    "expected": {"name": "get_order", "arguments": {"id": 7}},
}


def inputs_of(folder, gate, rows=(ROW,), file="rows.jsonl"):
    dataset = {"path": file, "input": "messages", "label": "expected"}
    gates = GATES | {"quality": {"min": 0.5} | gate}
    chat_project(
        folder, "a/model", {"target": "torch"}, dataset=dataset, gates=gates, generation={}
    )
    if not (folder / file).exists():
        written(folder / file, rows)
    return read_inputs(folder / "workload.yaml")


def eval_set_of(folder, *given, **keys):
    inputs = inputs_of(folder, *given, **keys)
    return task.eval_sets(inputs.spec, inputs.data, None)[0]


def score(folder, gate, message, row=ROW):
    eval_set = eval_set_of(folder, gate, [row])
    with contextlib.chdir(folder):
        return score_replies(eval_set, [reply_in(message)], BY_WORDS).value[0]


def calling(name, arguments):
    return {"tool_calls": [{"id": "1", "function": {"name": name, "arguments": arguments}}]}


@pytest.mark.parametrize("file", ["rows.jsonl", "rows.csv", "rows.parquet"])
def test_a_column_of_messages_is_sent_whole_with_its_tools(tmp_path, file):
    rows = [ROW, {"messages": [said("user", "Hi")], "expected": ROW["expected"]}]
    if file.endswith("csv"):
        with (tmp_path / file).open("w", newline="", encoding="utf-8-sig") as out:
            cells = ([json.dumps(row[key]) if key in row else "" for key in ROW] for row in rows)
            csv.writer(out).writerows([list(ROW), *cells])
    elif file.endswith("parquet"):
        pq.write_table(pa.Table.from_pylist(rows), tmp_path / file)
    eval_set = eval_set_of(tmp_path, {"metric": "exact_match"}, rows, file=file)
    fields = {"model_id": "m", "commit": "c", "context_tokens": 9, "word_tokens": 1}
    prompting = Prompting(generation=Generation(system="Ours."), words=WORDS, **fields)
    assert list(map(prompting.plain, eval_set.texts)) == [
        {"messages": ROW["messages"], "tools": TOOLS},
        {"messages": [said("system", "Ours."), said("user", "Hi")]},
    ]
    assert json.loads(eval_set.labels[0]) == ROW["expected"]
    under_load = prompting.marked(eval_set.texts[0], 5)
    assert under_load["messages"][0]["content"].endswith(". Help.")
    assert (under_load["messages"][1], under_load["tools"]) == (ROW["messages"][1], TOOLS)


@pytest.mark.parametrize(
    ("gate", "change", "message"),
    [
        ({}, {"messages": "Hello"}, "2: the input is not a list of messages"),
        ({}, {"messages": [said("user", "a"), said("assistant", "b")]}, "2: .* end with an answer"),
        ({}, {"messages": [said("tool", "a") | {"tool_call_id": "x"}]}, "2: .* no call before it"),
        ({}, {"expected": "get_order(7)"}, "2: the label is not a call"),
        ({}, {"tools": None}, "2: the label is a call, and the row offers no tools"),
        ({"min_of_reference": 0.9}, {}, "1: this row has tools, which the unoptimised model"),
        ({"metric": "json_schema"}, {"tools": None}, "2: this row has no schema"),
        ({"metric": "perplexity", "min": None, "max": 9}, {}, "1: perplexity scores plain text"),
        ({"metric": "custom"}, {}, "needs your function"),
        ({"metric": "custom", "scorer": "none.py:score"}, {}, "none.py, which is not a file"),
        ({"scorer": "a.py:score"}, {}, "which is for metric: custom"),
        ({"metric": "judge"}, {}, "Add a judge section"),
    ],
)
def test_rows_and_gates_that_would_score_wrongly_are_named(tmp_path, gate, change, message):
    with pytest.raises(InputError, match=message):
        eval_set_of(tmp_path, {"metric": "tool_calls"} | gate, [ROW, ROW | change])


@pytest.mark.parametrize(
    ("message", "calls", "names", "schema"),
    [
        (calling("get_order", '{"id": 7}'), 1, 1, 1),
        (calling("get_order", '{"id": 8}'), 0, 1, 1),
        (calling("get_order", '{"id": "7"}'), 0, 1, 0),
        (calling("get_order", '{"id": 7'), 0, 1, 0),
        (calling("made_up", '{"id": 7}'), 0, 0, 0),
        ({"content": '{"name": "get_order", "arguments": {"id": 7}}'}, 0, 0, 0),
    ],
)
def test_a_call_is_scored_whole_by_name_and_by_its_schema(tmp_path, message, calls, names, schema):
    metrics = ("tool_calls", "tool_names", "json_schema")
    assert [score(tmp_path, {"metric": each}, message) for each in metrics] == [
        calls,
        names,
        schema,
    ]


def test_a_row_may_expect_no_call(tmp_path):
    messages = ({"content": "Hello."}, calling("get_order", "{}"))
    row = ROW | {"expected": []}
    assert [score(tmp_path, {"metric": "tool_calls"}, each, row) for each in messages] == [1, 0]


@pytest.mark.parametrize(
    ("text", "is_valid"),
    [(' {"id": 7}\n', 1), ("{}", 0), ('```json\n{"id": 7}\n```', 0), ('{"id": 7, "a": NaN}', 0)],
)
def test_a_text_is_valid_against_its_request_or_a_file(tmp_path, text, is_valid):
    form = {"type": "json_schema", "json_schema": {"name": "order", "schema": ORDER}}
    (tmp_path / "order.json").write_text(json.dumps(form), encoding="utf-8-sig")
    gate, message = {"metric": "json_schema"}, {"content": text}
    assert score(tmp_path, gate, message, ROW | {"response_format": form}) == is_valid
    assert score(tmp_path, gate | {"schema_file": "order.json"}, message) == is_valid


@pytest.mark.parametrize(
    ("schema", "message"), [({"id": 7}, "any JSON would meet"), ({"type": "obj"}, "no JSON schema")]
)
def test_a_file_that_is_no_schema_is_refused(tmp_path, schema, message):
    (tmp_path / "order.json").write_text(json.dumps(schema))
    with pytest.raises(InputError, match=message):
        eval_set_of(tmp_path, {"metric": "json_schema", "schema_file": "order.json"})


def test_a_schema_fetches_nothing(tmp_path):
    with scripted(None, metadata=ORDER) as server:
        (tmp_path / "order.json").write_text(json.dumps({"$ref": server.url}))
        with pytest.raises(InputError, match="refers to"):
            score(
                tmp_path, {"metric": "json_schema", "schema_file": "order.json"}, {"content": "1"}
            )


SCORER = """
from weights import WEIGHT
def calls(reply, label):
    return WEIGHT * len(reply["tool_calls"]) + len(reply["content"])
def asked(reply, label, request):
    return len(request["messages"]) + ("get_order" in label)
def broken(reply, label):
    return reply["nothing"]
def wordy(reply, label):
    return "good"
"""


def test_a_scorer_sees_the_whole_reply_and_its_faults_are_placed(tmp_path):
    (tmp_path / "score.py").write_text(SCORER)
    (tmp_path / "weights.py").write_text("WEIGHT = 10")

    def by(name):
        message = calling("get_order", "{}") | {"content": "Hm."}
        return score(tmp_path, {"metric": "custom", "scorer": f"score.py:{name}"}, message)

    assert (by("calls"), by("asked")) == (13, 3)
    for name, message in [
        ("broken", "score.py:8: the scorer raised KeyError"),
        ("wordy", "gave 'good'"),
        ("call", "Did you mean calls"),
    ]:
        with pytest.raises(InputError, match=message):
            by(name)


def test_evidence_rests_on_what_a_scorer_imports(tmp_path):
    (tmp_path / "score.py").write_text(SCORER)
    hashes = []
    for weight in (10, 11, 10):
        (tmp_path / "weights.py").write_text(f"WEIGHT = {weight}")
        inputs = inputs_of(tmp_path, {"metric": "custom", "scorer": "score.py:calls"})
        hashes.append(task.scoring_sha256(inputs.spec))
    assert hashes[0] == hashes[2] != hashes[1]


def judged(folder, verdict, status=200):
    with scripted(lambda c: c.reply({"choices": [{"message": verdict}]}, status)) as server:
        judge = {"url": server.url, "model": "wise", "rubric": "Is it {polite}?", "out_of": 4}
        judge |= {"extra_body": {"temperature": None}, "api_key_env": "JUDGE_KEY"}
        found = score(folder, {"metric": "judge", "judge": judge}, {"content": "Score: 4"})
    return found, *server.seen[0]


def test_a_judge_is_shown_the_row_and_gives_a_share(tmp_path, monkeypatch):
    monkeypatch.setenv("JUDGE_KEY", "sesame")
    found, path, headers, body = judged(tmp_path, {"content": "It says Score: 4.\n**Score:** 1/4"})
    assert (found, path, headers["Authorization"]) == (
        0.25,
        "/v1/chat/completions",
        "Bearer sesame",
    )
    instructions, material = (each["content"] for each in json.loads(body)["messages"])
    assert "Is it {polite}?" in instructions
    assert json.loads(material)["request"]["messages"] == ROW["messages"]
    assert "temperature" not in json.loads(body)
    with pytest.raises(CandidateError, match=r"no score from 0 to 4 for rows\.jsonl:1"):
        judged(tmp_path, {"content": "Very good."})
    with pytest.raises(CandidateError, match="HTTP 500"):
        judged(tmp_path, None, 500)


@pytest.mark.parametrize("verdict", ["Score: 5", "Score: -1", "Score: 3/10", "4", "Score: N"])
def test_a_verdict_off_the_scale_is_no_score(verdict):
    assert score_in(verdict, out_of=4) is None
