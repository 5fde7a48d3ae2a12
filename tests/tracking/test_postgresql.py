"""A trial, an approval and a proposal on a team's MLflow, with PostgreSQL and proxied artifacts."""

import json
import os
from types import SimpleNamespace

import httpx
import pytest

import chiptrial
from chiptrial.processes import free_port
from support.projects import edit, run_json, write_project
from support.runs import Run, column, record_of
from support.stored import approver
from support.team_servers import PATIENCE_S, postgresql, start_mlflow
from support.watching import ROWS, http_server, make_owning_cheap, word_classifier

pytestmark = pytest.mark.long

SUITE = {"expectations": [{"type": "expect_table_row_count_to_equal", "kwargs": {"value": 60}}]}


def busy_at_first(url):
    """A gateway that turns its first request away."""
    statuses = iter([503])

    def answer(method, path, headers, body):
        if status := next(statuses, None):
            return status, b""
        kind = {"Content-Type": headers.get("Content-Type", "")}
        reply = httpx.request(
            method, url + path, content=body, headers=kind, timeout=120, trust_env=False
        )
        return reply.status_code, reply.content

    return http_server(answer)


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    from mlflow import MlflowClient

    folder, port = tmp_path_factory.mktemp("team"), free_port()
    project, url = write_project(folder / "project", ROWS), f"http://127.0.0.1:{port}"
    word_classifier(project / "model")
    (project / "suite.json").write_text(json.dumps(SUITE))
    edit(project / "workload.yaml", lambda w: w["dataset"].update(expectations="suite.json"))
    with postgresql() as store, start_mlflow(folder, port, store=store) as server:
        assert server.wait_for_url(f"{url}/health", PATIENCE_S), server.last_words()
        env, client = os.environ | {"MLFLOW_TRACKING_URI": url}, MlflowClient(url)
        with Run(project, env=env) as run:
            run.until("load")
            live = client.search_runs([client.get_experiment_by_name("tiny").experiment_id])
            first = record_of(run)
        signed = "--key", approver(project), "--reason", "a pilot"
        assert run_json(project, "approve", first["path"], *signed, env=env)["warnings"] == []
        make_owning_cheap(project)
        with busy_at_first(url) as gateway:
            shaky = env | {"MLFLOW_TRACKING_URI": gateway, "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0"}
            (check,) = run_json(project, "watch", "--once", env=shaky)["checks"]
        yield SimpleNamespace(
            project=project,
            env=env,
            client=client,
            store=store,
            signed=signed,
            live=live,
            first=first,
            proposal=check["record"],
            prefect=project / ".chiptrial/prefect/prefect.db",
        )


def run_of(team, record):
    return team.client.get_run(record["provenance"]["mlflow_run_id"])


def test_the_candidate_had_a_run_while_it_was_measured(team):
    (child,) = (run for run in team.live if run.info.run_name == "ort")
    assert child.info.status == "RUNNING"
    assert child.data.tags["stage"] != "waiting"
    assert team.client.get_run(child.info.run_id).data.metrics["capacity_rps"] > 0


def test_the_runs_are_in_postgresql_and_a_download_verifies(team, tmp_path):
    import psycopg2

    with (
        psycopg2.connect(team.store.replace("+psycopg2", "")) as database,
        database.cursor() as rows,
    ):
        rows.execute("SELECT status, artifact_uri LIKE 'mlflow-artifacts:%' FROM runs")
        assert rows.fetchall() == [("FINISHED", True)] * 4
    assert not (team.project / "mlruns/mlflow.db").exists()
    team.client.download_artifacts(run_of(team, team.first).info.run_id, "", str(tmp_path))
    assert chiptrial.verify(tmp_path / "record") == []
    assert json.loads((tmp_path / "expectations/dataset.json").read_text())["success"]
    assert "requests/s" in (tmp_path / "comparison.html").read_text()


def test_prefect_retried_the_busy_server_and_has_each_summary(team):
    assert sorted(
        column(team.prefect, "SELECT run_count FROM task_run WHERE name = 'open MLflow'")
    ) == [1, 2]
    summaries = column(team.prefect, "SELECT data FROM artifact WHERE key = 'decision-tiny'")
    assert sorted("Run ort on owned" in each for each in summaries) == [False, True]


def test_the_approved_decision_stays_until_the_proposal_is_approved(team):
    def marks():
        return [run_of(team, e).info.run_name.split()[0] for e in (team.first, team.proposal)]

    assert marks() == ["[approved]", "[proposal]"]
    (check,) = run_json(team.project, "watch", "--once", env=team.env)["checks"]
    assert check["record"] is None
    assert any("still waits" in note for note in check["notes"])
    run_json(team.project, "approve", team.proposal["path"], *team.signed, env=team.env)
    assert marks() == ["[superseded]", "[approved]"]
    note = run_of(team, team.first).data.tags["mlflow.note.content"]
    assert "because the purchase price of owned went from 90,000 to 900 USD" in note
