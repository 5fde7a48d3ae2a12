"""Speech, against the models' own pipelines and a server whose transcripts are known."""

import base64
import email.parser
import io
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from chiptrial.errors import InputError
from chiptrial.models.audio import decode_row
from support.projects import by_name, edit, run_json
from support.tasks import Planned, checked_rows, example_project

pytestmark = pytest.mark.slow


def project_of(folder, model="openai/whisper-tiny", rows=3, **keys):
    table = example_project(folder, "speech", model={"id": model}, **keys) / "data/clips.csv"
    table.write_text("".join(table.read_text().splitlines(keepends=True)[: rows + 1]))
    return folder


def tone(rate_hz, kind, seconds=1):
    import soundfile

    wave = 0.5 * np.sin(2 * np.pi * 440 * np.arange(seconds * rate_hz) / rate_hz)
    soundfile.write(file := io.BytesIO(), np.column_stack([wave, wave]), rate_hz, format=kind)
    return file.getvalue()


@pytest.mark.parametrize(("rate_hz", "kind"), [(8000, "WAV"), (96000, "FLAC"), (44100, "MP3")])
def test_a_tone_keeps_its_pitch_and_length_in_any_format_and_rate(rate_hz, kind):
    samples, _ = decode_row(base64.b64encode(tone(rate_hz, kind)).decode(), 16000)
    assert samples.shape == (16000,)
    assert np.abs(np.fft.rfft(samples)).argmax() == 440


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("openai/whisper-tiny", {"generate_kwargs": {"num_beams": 1}}),
        ("facebook/wav2vec2-base-960h", {}),
    ],
)
def test_the_reference_is_the_pipeline(tmp_path, model, options):
    import soundfile
    from transformers import pipeline

    project = project_of(tmp_path, model)
    # Backwards, it gives the model doubts that the two must settle alike.
    samples, rate_hz = soundfile.read(clip := project / "data/clips/002.flac")
    soundfile.write(clip, np.concatenate([samples, samples[::-1]]), rate_hz)
    planned, listener = Planned(project).prepared(), pipeline("automatic-speech-recognition", model)
    truth = [listener(decode_row(row, 16000)[0], **options)["text"] for row in planned.rows.texts]
    assert [each["text"] for each in planned.answers()] == [each.strip() for each in truth]
    assert "my kettle" in truth[0].lower()


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (lambda: b"no audio at all", "is damaged, or is not WAV"),
        (lambda: tone(16000, "WAV")[:9000], "is cut short"),
        (lambda: tone(16000, "FLAC")[:3000], "is damaged|is cut short"),
        (lambda: tone(16000, "MP3", 4)[:4000], "is damaged|is cut short"),
        (lambda: tone(16000, "WAV", 0), "holds no sound"),
    ],
)
def test_a_corrupt_clip_is_named_with_its_row(tmp_path, content, problem):
    (project_of(tmp_path) / "data/clips/002.flac").write_bytes(content())
    with pytest.raises(InputError, match=rf"002.flac: the clip ({problem}).*clips.csv:3"):
        checked_rows(tmp_path)


def test_a_long_clip_is_cut_into_windows_and_the_user_is_told(tmp_path):
    from chiptrial.ml_tasks.tensor import processor_for

    (project_of(tmp_path, rows=1) / "data/clips/001.wav").write_bytes(tone(8000, "WAV", 70))
    planned = Planned(tmp_path).prepared()
    assert "1 clips are over 30 s long" in planned.exports.warnings[0]
    assert planned.context.request_size.audio_s == 70
    assert processor_for(planned.folder)(planned.rows.texts)["input_features"].shape == (
        3,
        80,
        3000,
    )


@pytest.mark.long
def test_a_transcription_endpoint_is_scored_loaded_and_priced_by_the_hour(tmp_path):
    import soundfile

    clips = project_of(tmp_path, rows=2) / "data/clips"
    said = {
        (clips / "001.wav").read_bytes(): "Where is my kettle",
        (clips / "002.flac").read_bytes(): "Please return a kettle!",
    }
    seen = set()

    class Server(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            head = f"Content-Type: {self.headers['Content-Type']}\r\n\r\n".encode()
            parts = email.parser.BytesParser().parsebytes(head + body).get_payload()
            form = {p.get_param("name", header="content-disposition"): p for p in parts}
            seen.add((self.path, form["model"].get_payload(), form["file"].get_filename()))
            answer = json.dumps({"text": said[form["file"].get_payload(decode=True)]}).encode()
            self.wfile.write(
                b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(answer), answer)
            )

    with ThreadingHTTPServer(("127.0.0.1", 0), Server) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        settings = {"url": f"http://127.0.0.1:{server.server_port}/v1", "model": "theirs"}
        offer = {"id": "api", "source": "test", "region": "x", "api": {"per_million_requests": 500}}
        candidate = {"name": "api", "target": "endpoint", "settings": settings, "offers": ["api"]}
        edit(tmp_path / "prices.yaml", lambda prices: prices.update(offers=[offer]))
        demand = {"daily_requests": 100_000, "peak_rps": 5}
        edit(tmp_path / "workload.yaml", lambda w: w.update(candidates=[candidate], demand=demand))
        try:
            record = run_json(tmp_path, "run", "--profile", "smoke")
        finally:
            server.shutdown()
    assert seen == {
        ("/v1/audio/transcriptions", "theirs", name) for name in ("clip.wav", "clip.flac")
    }
    found, (option,) = by_name(record)["api"], record["options"]
    mean_s = np.mean([soundfile.info(clips / name).duration for name in ("001.wav", "002.flac")])
    assert found["quality"]["value"] == pytest.approx(1 / 8)
    assert found["real_time_factor"] == pytest.approx(1 / (found["capacity_rps"] * mean_s))
    assert option["cases"]["base"]["per_audio_hour"] == pytest.approx(
        500 / 1e6 * 3600 / mean_s, rel=0.02
    )


@pytest.mark.long
def test_whisper_transcribes_alike_through_onnx_runtime(tmp_path):
    from chiptrial.testing.task_contract import check_task

    assert check_task(project_of(tmp_path, rows=12) / "workload.yaml")["quality"] < 0.25
