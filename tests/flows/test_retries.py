"""Which failures a task is tried again for."""

import sqlite3
import traceback

import httpx
import pytest
from huggingface_hub.errors import OfflineModeIsEnabled

from chiptrial.errors import InputError
from chiptrial.processes import free_port
from chiptrial.tasks.stage import is_transient, stage
from chiptrial.tracking.tracker import open_experiment
from support.watching import http_server

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("status", "expected"), [(503, True), (429, True), (401, False)])
def test_a_busy_server_is_transient_and_a_refusal_is_not(status, expected):
    with http_server(lambda *_: (status, b"")) as url, pytest.raises(httpx.HTTPError) as error:
        httpx.get(url, trust_env=False).raise_for_status()
    assert is_transient(error.value) == expected


def test_an_absent_or_busy_mlflow_is_transient_behind_our_own_message(tmp_path, monkeypatch):
    def is_tried_again(url):
        monkeypatch.setenv("MLFLOW_TRACKING_URI", url)
        with pytest.raises(InputError) as error:
            open_experiment(tmp_path, "w")
        return is_transient(error.value)

    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    with http_server(lambda *_: (503, b"")) as busy, http_server(lambda *_: (403, b"")) as closed:
        urls = f"http://127.0.0.1:{free_port()}", busy, closed
        assert list(map(is_tried_again, urls)) == [True, True, False]


def test_a_stages_error_loses_its_secrets_and_is_still_transient(monkeypatch):
    from mlflow import MlflowClient, MlflowException

    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    password = "n0t-f0r-sharing"
    client = MlflowClient(f"http://team:{password}@127.0.0.1:{free_port()}")
    with pytest.raises(MlflowException, match=password):
        client.get_run("any")
    with pytest.raises(MlflowException, match=r"127\.0\.0\.1") as error:
        stage("log")(lambda: client.get_run("any")).fn()
    assert password not in "".join(traceback.format_exception(error.value))
    assert is_transient(error.value)


def test_bad_input_and_working_offline_are_not_and_a_locked_store_is():
    errors = (
        InputError("bad"),
        OfflineModeIsEnabled(),
        sqlite3.OperationalError("database is locked"),
    )
    assert list(map(is_transient, errors)) == [False, False, True]
