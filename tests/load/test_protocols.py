"""What each API sends and accepts, and keys and certificates."""

import json
import ssl
import struct
import time
from types import SimpleNamespace

import numpy as np
import pytest
import trustme

from chiptrial import http_client
from chiptrial.errors import InputError
from chiptrial.http_client import Client
from chiptrial.load.generator import run_load
from chiptrial.load.known_server import Timing, known_server
from chiptrial.load.protocols import kserve_bodies
from chiptrial.load.service import Pattern, Service, measure
from chiptrial.targets.servers.endpoint import OpenAiSettings
from support.scripted import answers, scripted

KEY = "sk-test-0123456789"
TENSORS = {
    "inputs": [
        {"name": "ids", "datatype": "INT64", "shape": [-1, -1]},
        {"name": "text", "datatype": "BYTES", "shape": [-1]},
    ]
}


def send(url, api="openai-chat", model="m", requests=1, **service):
    pattern = Pattern(rate_rps=200, duration_s=requests / 200)
    return measure(Service(url=url, api=api, model=model, **service), pattern).rows


@pytest.fixture(scope="module")
def known_url():
    with known_server(Timing(first_ms=10, gap_ms=2)) as (url, _):
        yield url


@pytest.mark.parametrize(
    ("api", "how", "tokens"),
    [
        ("openai-chat", {}, 6),
        ("openai-chat", {"stream": False}, 6),
        ("openai-completions", {}, 6),
        ("openai-completions", {"stream": False}, 6),
        ("openai-embeddings", {}, 0),
        ("kserve", {}, 0),
        ("kserve", {"binary": True}, 0),
    ],
)
def test_each_api_against_the_known_server(known_url, api, how, tokens):
    rows = send(known_url, api, "known", requests=3, output_tokens=6, **how)
    assert list(rows.error) == [""] * 3
    assert list(rows.output_tokens) == [tokens] * 3
    assert (rows.latency_ms >= (20 if tokens else 10)).all()
    assert np.isfinite(rows.ttft_ms).all() == bool(tokens and not how)


@pytest.mark.parametrize("ending", ["", "/", "/v1", "/v1/", "/v1/chat/completions"])
def test_a_url_may_hold_the_start_of_the_path(ending):
    with scripted(answers) as server:
        send(f"{server.url}/team{ending}")
    assert server.seen[0][0] == "/team/v1/chat/completions"


@pytest.mark.parametrize(
    ("ending", "root", "query"),
    [
        *((root, root, "") for root in ("/v3", "/api/v2", "/v1beta/openai", "/v1/openai")),
        ("/v1beta/openai/", "/v1beta/openai", ""),
        ("/openai", "/openai/v1", ""),
        ("/v2/team/openai/v1", "/v2/team/openai/v1", ""),
        ("/v1/openai/v1", "/v1/openai/v1", ""),
        ("/any/chat/completions", "/any", ""),
        ("/openai/deployments/d", "/openai/deployments/d", "?api-version=2024-10-21"),
        ("/openai/deployments/d/chat/completions", "/openai/deployments/d", "?api-version=1"),
    ],
)
def test_a_services_own_base_url_is_reached_by_load_and_by_a_trial(ending, root, query):
    with scripted(answers) as server:
        send(url := server.url + ending + query)
        send(url, "openai-embeddings")
        stated = OpenAiSettings(url=url, model="m").url
        send(stated)
        Client(stated).send("/v1/chat/completions", b"{}", 20)
    chat, embeddings = f"{root}/chat/completions{query}", f"{root}/embeddings{query}"
    assert [path for path, *_ in server.seen] == [chat, embeddings, chat, chat]


@pytest.mark.parametrize("query", ["?key=k", "?api-version=1&key=k", "?key=k?api-version=1"])
def test_a_workload_keeps_no_other_query(query):
    with pytest.raises(ValueError, match="Use api_key_env"):
        OpenAiSettings(url=f"http://127.0.0.1{query}", model="m")


@pytest.mark.parametrize(
    ("headers", "refusals", "waits_s", "status"),
    [
        ([], 3, [1, 2, 4], 200),
        ([("Retry-After", "7")], 1, [7], 200),
        ([("Retry-After", "7"), ("retry-after-ms", "6500")], 1, [6.5], 200),
        ([("Retry-After", "Wed, 21 Oct 2015 07:28:00 GMT")], 1, [0.1], 200),
        ([("Retry-After", "soon")], 1, [1], 200),
        ([("Retry-After", "86400")], 1, [], 429),
        ([("Retry-After", "120")], 99, [120, 120], 429),
    ],
)
def test_a_rate_limit_is_waited_out_but_not_in_a_run(
    monkeypatch, headers, refusals, waits_s, status
):
    waited_s = []
    monkeypatch.setattr(http_client, "time", SimpleNamespace(sleep=waited_s.append, time=time.time))

    def script(call):
        call.reply({}, 429 if call.number <= refusals else 200, headers=headers)

    with scripted(script) as server:
        assert list(send(server.url).error) == ["http_429"]
        assert Client(server.url).send("/v1/completions", b"{}", 20).status == status
    assert waited_s == waits_s


def test_extra_body_adds_and_removes_keys():
    with scripted(answers) as server:
        send(server.url, extra_body='{"ignore_eos": true, "stream_options": null}', input_tokens=40)
    body = json.loads(server.seen[0][2])
    assert set(body) == {"model", "messages", "max_tokens", "stream", "ignore_eos"}
    assert len(body["messages"][0]["content"].split()) == 40


def test_kserve_binary_tensors_follow_the_models_metadata():
    outputs = {"outputs": [{"name": "y", "parameters": {"binary_data_size": 4}}]}

    def script(call):
        call.reply(outputs, tail=b"1234"[: 4 - call.number])

    with scripted(script, metadata=TENSORS) as server:
        rows = send(server.url, "kserve", requests=2, binary=True, input_tokens=8)
    _, headers, body = server.seen[0]
    split = int(headers["Inference-Header-Content-Length"])
    ids, text = json.loads(body[:split])["inputs"]
    assert (ids["shape"], text["shape"]) == ([1, 8], [1])
    assert struct.unpack_from("<8qI", body, split) == (*[1] * 8, len(body) - split - 68)
    assert sorted(rows.error) == ["", "malformed"]


@pytest.mark.parametrize("api", ["openai-chat", "openai-embeddings", "kserve"])
@pytest.mark.parametrize(("body", "cause"), [({}, "malformed"), ({"error": "x"}, "error_in_body")])
def test_http_200_without_an_answer_is_a_failure(api, body, cause):
    with scripted(lambda call: call.reply(body)) as server:
        assert list(send(server.url, api).error) == [cause]


def test_prepared_bodies_go_to_their_own_path_with_their_headers():
    protocol = kserve_bodies("/v2/models/m/versions/2/infer", [b"{}"], {"X-Key": KEY})
    with scripted(lambda call: call.reply({"outputs": [{"data": [0]}]})) as server:
        assert run_load([server.url], protocol, np.zeros(1), seed=0).succeeded.all()
    path, headers, body = server.seen[0]
    assert (path, headers["X-Key"], body) == ("/v2/models/m/versions/2/infer", KEY, b"{}")
    assert KEY not in repr(protocol)


@pytest.mark.parametrize("status", [400, 401])
def test_a_key_is_sent_and_never_shown_even_if_the_server_quotes_it(monkeypatch, status):
    monkeypatch.setenv("TEST_KEY", KEY)
    with (
        scripted(lambda call: call.reply({"error": f"bad key {KEY}"}, status)) as server,
        pytest.raises(InputError, match=f"HTTP {status}") as caught,
    ):
        send(server.url, api_key_env="TEST_KEY")
    assert server.seen[0][1]["Authorization"] == f"Bearer {KEY}"
    assert KEY not in str(caught.value)


def test_nor_is_a_key_in_the_url_that_a_missing_page_repeats():
    with (
        scripted(lambda call: call.reply({"error": f"Cannot POST {call.path}"}, 404)) as server,
        pytest.raises(InputError, match=r"Cannot POST /v1/chat/completions\?\*\*\*"),
    ):
        send(f"{server.url}?code={KEY}")


def test_a_redirect_is_not_followed():
    with (
        scripted(answers) as other,
        scripted(lambda call: call.reply({}, 307, headers=[("Location", other.url)])) as server,
        pytest.raises(InputError, match="redirects"),
    ):
        send(server.url)
    assert not other.seen


def certified(authority, name):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert(name).configure_cert(context)
    return scripted(answers, tls=context)


@pytest.fixture
def authority(tmp_path, monkeypatch):
    trusted = trustme.CA()
    trusted.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    return trusted


def test_https_carries_large_requests(authority):
    with certified(authority, "127.0.0.1") as server:
        assert send(server.url, requests=3, input_tokens=100_000).succeeded.all()


@pytest.mark.parametrize(("is_trusted", "name"), [(False, "127.0.0.1"), (True, "other.test")])
def test_https_refuses_a_certificate_that_does_not_verify(authority, is_trusted, name):
    with certified(authority if is_trusted else trustme.CA(), name) as server:
        with pytest.raises(InputError, match="cannot be verified"):
            send(server.url)
        rows = run_load([server.url], kserve_bodies("/", [b"{}"], {}), np.zeros(1), seed=0)
    assert list(rows.error) == ["tls"]
    assert not server.seen
