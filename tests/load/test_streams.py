"""Streams that real servers send, over a real connection, and the parser's properties."""

import itertools
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from chiptrial.load.answers import TokenStream
from chiptrial.load.connection import LOST
from chiptrial.load.generator import run_load
from chiptrial.load.service import Pattern, Service, measure
from chiptrial.spec.workload.gates import Slo
from support.scripted import DONE, FINISH, TOKEN, delta, event, scripted, usage


def one_request(script, timeout_s=20, **service):
    with scripted(script) as server:
        described = Service(url=server.url, api="openai-chat", model="m", **service)
        return measure(described, Pattern(rate_rps=1, duration_s=1), timeout_s=timeout_s)


def one_stream(*events, ends=True, **service):
    return one_request(lambda call: call.stream(events, ends=ends), **service).rows


def test_a_role_only_chunk_is_not_the_first_token():
    rows = one_stream(delta(role="assistant", content=""), 0.3, TOKEN, FINISH, DONE)
    assert rows.succeeded.all()
    assert rows.ttft_ms[0] >= 300
    assert rows.output_tokens[0] == 1


@pytest.mark.parametrize("key", ["reasoning_content", "reasoning"])
def test_reasoning_is_the_first_token(key):
    stream = TokenStream(max_events=10)
    for read_at, piece in enumerate([delta(**{key: "hm"}), TOKEN, FINISH, DONE]):
        stream.feed(piece, read_at)
    assert (stream.first_token_at, stream.last_token_at, stream.tokens) == (0, 1, 2)


@pytest.mark.parametrize(
    "error",
    [
        event({"error": {"message": "out of memory"}}),
        event({"object": "error", "message": "out of memory"}),
        b"event: error\ndata: {}\n\n",
        delta("abort"),
    ],
)
def test_an_error_event_after_tokens_is_a_failure(error):
    assert list(one_stream(TOKEN, TOKEN, TOKEN, error, DONE).error) == ["error_in_body"]


def test_a_whole_answer_that_the_server_gave_up_on_has_the_same_cause():
    aborted = {"choices": [{"message": {"content": "a"}, "finish_reason": "abort"}]}
    run = one_request(lambda call: call.reply(aborted), stream=False)
    assert list(run.rows.error) == ["error_in_body"]


@pytest.mark.parametrize("ending", [[], [DONE], [TOKEN[:20]]])
def test_a_body_that_ends_cleanly_with_no_finish_reason_is_a_failure(ending):
    assert list(one_stream(*[TOKEN] * 8, *ending).error) == ["cut_short"]


def test_a_connection_that_drops_in_a_stream_is_a_failure():
    assert list(one_stream(TOKEN, ends=False).error) == ["connection_lost"]


def test_a_finish_reason_with_no_done_is_a_success():
    assert one_stream(TOKEN, FINISH).succeeded.all()


def test_tokens_are_counted_as_they_came_and_short_answers_are_flagged():
    run = one_request(lambda call: call.stream([*[TOKEN] * 30, FINISH]), output_tokens=100)
    report = run.report(Slo(), is_gated=False)
    assert report["output_tokens"] == 30
    assert any("unequal" in note and "30.0" in note for note in report["notes"])


def test_the_servers_count_comes_before_the_number_of_chunks():
    rows = one_stream(TOKEN, 0.1, delta(content=" word" * 10), FINISH, usage(11), DONE)
    assert rows.output_tokens[0] == 11
    assert rows.tpot_ms[0] == pytest.approx((rows.last_token_s - rows.first_token_s)[0] * 100)


def test_tokens_that_are_parsed_together_keep_their_own_times():
    rows = one_stream(TOKEN, 0.05, TOKEN, 0.4, FINISH, DONE)
    assert rows.last_token_s[0] >= 0.05
    assert rows.done_s[0] - rows.last_token_s[0] > 0.1


@pytest.mark.parametrize(
    ("ending", "ends", "error"),
    [([FINISH, DONE], True, ""), ([delta("abort")], True, "error_in_body"), ([], False, LOST)],
)
def test_a_long_stream_that_is_read_late_has_the_times_at_which_it_came(ending, ends, error):
    """The server's clock is ours, so each time must lie after its write and before our return."""
    written_at, starts = [], []

    def events():
        for _ in range(8):
            written_at.append(time.monotonic())
            yield from (TOKEN, 0.015)
        yield from ending

    with scripted(lambda call: call.stream(events(), ends=ends)) as server:
        protocol = Service(url=server.url, api="openai-chat", model="m").connect()
        rows = run_load([server.url], protocol, np.zeros(1), seed=0, on_start=starts.append)
        returned_s = time.monotonic() - starts[0]
    assert (rows.error[0], rows.output_tokens[0]) == (error, 8)
    assert written_at[-1] - starts[0] <= rows.last_token_s[0] <= rows.done_s[0] <= returned_s


def test_a_stream_that_comes_a_byte_at_a_time_is_whole():
    def script(call):
        call.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
        call.wfile.write(b"%x\r\n%b\r\n" % (len(TOKEN + FINISH), TOKEN + FINISH))
        for byte in b"0\r\n\r\n":
            time.sleep(0.01)
            call.wfile.write(bytes([byte]))

    rows = one_request(script).rows
    assert rows.succeeded.all()
    assert rows.done_s[0] == rows.last_token_s[0]


def test_a_stream_without_end_is_cut_off():
    run = one_request(lambda call: call.stream(itertools.repeat(TOKEN * 100)))
    assert list(run.rows.error) == ["endless"]


def test_a_trickle_of_comments_does_not_put_off_the_timeout():
    run = one_request(lambda call: call.stream(itertools.cycle([b": ping\n\n", 0.01])), 0.2)
    assert list(run.rows.error) == ["timeout"]


def parsed(pieces):
    stream = TokenStream(max_events=1000)
    for piece in pieces:
        stream.feed(piece, 0)
    stream.finish()
    return stream.error, stream.tokens


def cut_up(data, cuts):
    edges = [0, *sorted(cut % (len(data) + 1) for cut in cuts), len(data)]
    return [data[start:end] for start, end in itertools.pairwise(edges)]


TEXTS = st.lists(st.text(max_size=8), max_size=12)
CUTS = st.lists(st.integers(0, 10**6), max_size=40)


@given(TEXTS, CUTS, st.sampled_from([b"\n", b"\r\n", b"\r"]), st.booleans())
def test_any_split_and_line_ending_gives_the_same_tokens(texts, cuts, newline, has_comments):
    comment = b": ping\n\n" if has_comments else b""
    body = comment.join([*(delta(content=text) for text in texts), FINISH, DONE])
    expected = "" if any(texts) else "empty", sum(map(bool, texts))
    assert parsed(cut_up(body.replace(b"\n", newline), cuts)) == expected


@given(TEXTS, st.integers(0, 10**6))
def test_a_stream_cut_anywhere_before_its_finish_reason_fails(texts, cut):
    body = b"".join(delta(content=text) for text in texts) + FINISH.rstrip()
    assert parsed([body[: cut % len(body)]])[0] == "cut_short"


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(
            st.sampled_from(["choices", "delta", "content", "usage", "completion_tokens", "text"]),
            inner,
        )
    ),
    max_leaves=8,
)


@given(st.lists(JSON.map(event) | st.binary(max_size=30), max_size=6))
def test_nonsense_is_a_failure_and_never_a_crash(pieces):
    error, tokens = parsed(pieces)
    assert error
    assert 0 <= tokens < 2**31


def read_whole(pieces, **keys):
    stream = TokenStream(max_events=100, **keys)
    for read_at, piece in enumerate([*pieces, DONE], start=1):
        stream.feed(piece, read_at)
    stream.finish()
    return stream


@pytest.mark.parametrize(
    ("has_tools", "reason", "error"),
    [(True, "length", ""), (True, "stop", "empty"), (False, "length", "empty")],
)
def test_a_call_that_our_limit_cut_before_its_name_is_no_failure(has_tools, reason, error):
    stream = read_whole([delta(reason), usage(5)], has_tools=has_tools)
    assert stream.error == error
    assert error or (stream.tokens, stream.first_token_at, stream.timed_tokens(0)) == (5, 3, -1)


def test_the_hidden_markup_of_a_call_does_not_flatter_the_time_per_token():
    """Of 27 tokens, the 7 of the arguments come after the name."""
    parts = [{"name": "track"}, *({"arguments": t} for t in ('{"', 'order":', *"706", "}"))]
    calls = [delta(tool_calls=[{"function": part}]) for part in parts]
    assert read_whole([*calls, FINISH, usage(27)]).timed_tokens(0) == 7
