"""One story on a team's own Prefect server, MLflow server and DVC remote, all on loopback."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import time

import pytest

from chiptrial.processes import Child, free_port, module_command
from chiptrial.tracking.records import record_folders
from chiptrial.watch.webhooks import signature
from support import cli
from support.browser import DESKTOP, chromium
from support.projects import run_json, write_project
from support.team_servers import PATIENCE_S, TeamServers, post
from support.watching import ROWS, http_server, make_owning_cheap, word_classifier

pytestmark = pytest.mark.long

SECRET = "shared with MLflow"


def servers(folder):
    from cryptography.fernet import Fernet

    for_webhooks = {
        "MLFLOW_WEBHOOK_CACHE_TTL": "0",  # else a new webhook is unseen for up to a minute
        "MLFLOW_WEBHOOK_ALLOWED_SCHEMES": "http",
        "MLFLOW_WEBHOOK_ALLOW_PRIVATE_IPS": "true",
        "MLFLOW_WEBHOOK_SECRET_ENCRYPTION_KEY": Fernet.generate_key().decode(),
    }
    return TeamServers(folder, for_webhooks)


class Team:
    def __init__(self, folder, prefect, mlflow, notify):
        from mlflow import MlflowClient

        self.folder, self.prefect, self.mlflow = folder, prefect, mlflow
        self.client = MlflowClient(mlflow, mlflow)
        model = {"id": "models:/words@champion", "max_length": 24}
        self.project = write_project(folder / "project", ROWS, model=model)
        self.env = os.environ | {
            "PREFECT_API_URL": prefect,
            "PREFECT_HOME": str(folder / "client"),
            "MLFLOW_TRACKING_URI": mlflow,
            "CHIPTRIAL_MLFLOW_SECRET": SECRET,
            "CHIPTRIAL_NOTIFY_URL": notify,
            "CHIPTRIAL_NOTIFY_SECRET": "ours",
        }

    def promote(self, strength):
        run = self.client.create_run("0").info
        self.client.log_artifacts(run.run_id, word_classifier(self.folder / "m", strength), "m")
        source = f"{run.artifact_uri}/m"
        version = self.client.create_model_version("words", source, run.run_id).version
        self.client.set_registered_model_alias("words", "champion", version)

    def records(self):
        folders = record_folders(self.project / "decisions/tiny")
        return [json.loads((folder / "decision.json").read_text()) for folder in folders]

    def flow_runs(self, flow):
        return post(f"{self.prefect}/flow_runs/filter", {"flows": {"name": {"any_": [flow]}}})

    def events(self, name):
        found = post(f"{self.prefect}/events/filter", {"filter": {"event": {"name": [name]}}})
        return found["events"]

    def decided(self, count):
        states = [run["state_name"] for run in self.flow_runs("watch")]
        assert not {"Failed", "Crashed"} & set(states), (self.folder / "watch.log").read_text()
        return states.count("Decided") >= count

    def wait(self, watch, condition):
        deadline_s = time.monotonic() + PATIENCE_S
        while not condition():
            is_waiting = watch.wait(1) is None and time.monotonic() < deadline_s
            assert is_waiting, (self.folder / "watch.log").read_text()


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    """A watch decides, then follows a price edit and a newly promoted model, and is stopped."""
    folder, notices = tmp_path_factory.mktemp("team"), []

    def take_notice(method, path, headers, body):
        notices.append((headers, body))
        return (500 if len(notices) == 1 else 200), b""

    with servers(folder) as theirs, http_server(take_notice) as notify:
        team, port = Team(folder, theirs.prefect, theirs.mlflow, notify), free_port()
        team.notices, hook = notices, f"http://127.0.0.1:{port}/mlflow"
        team.client.create_registered_model("words")
        team.promote(strength=1)
        team.client.create_webhook("ours", hook, ["model_version_alias.created"], secret=SECRET)
        stranger = team.client.create_webhook("theirs", hook, ["model_version.created"], secret="x")
        flags = ["--profile", "smoke", "--webhooks", port, "--settle", 1]
        command = module_command("chiptrial", "watch", *flags)
        with contextlib.chdir(team.project):
            watch = Child(command, folder / "watch.log", team.env)
        with watch:
            team.wait(watch, lambda: team.decided(1))
            team.refusal = team.client.test_webhook(stranger.webhook_id)
            make_owning_cheap(team.project)
            team.wait(watch, lambda: team.decided(2))
            team.promote(strength=2)
            team.wait(watch, lambda: team.decided(3))
            team.wait(watch, lambda: len(team.events("chiptrial.source.changed")) >= 2)
            team.exit_code = watch.kill(grace_s=PATIENCE_S)
        team.first, team.repriced, team.remeasured = team.records()
        yield team


def test_the_deployment_had_a_schedule_and_is_paused_by_a_stop(team):
    (deployment,) = post(f"{team.prefect}/deployments/filter", {})
    assert (deployment["name"], team.exit_code) == ("tiny", 0)
    assert deployment["schedules"][0]["schedule"]["interval"] == 3600
    assert deployment["paused"]


def test_a_price_edit_is_rescored_from_the_same_evidence(team):
    old, new = team.first, team.repriced
    assert [run["id"] for run in team.flow_runs("rescore")] == [
        new["provenance"]["prefect_flow_run_id"]
    ]
    assert new["candidates"] == old["candidates"]
    assert (old["winner"]["offer"], new["winner"]["offer"]) == ("rented", "owned")
    assert new["supersedes"]["id"] == old["id"]
    assert "offers.owned.own.purchase went from 90,000 to 900" in new["supersedes"]["why"]
    assert cli("verify", team.project / "decisions/tiny" / new["id"]).returncode == 0


def test_a_promoted_model_is_measured(team):
    old, new = team.repriced, team.remeasured
    assert [change["kind"] for change in new["supersedes"]["changes"]] == ["model"]
    assert new["context"]["model"]["commit"] != old["context"]["model"]["commit"]
    table = "evidence/candidates/ort/peak-0-0.parquet"
    assert new["files"][table] != old["files"][table]
    assert len(team.flow_runs("evaluate")) == 2


def test_a_wrong_secret_asks_for_nothing(team):
    assert team.refusal.response_status == 401
    causes = [event["payload"]["cause"] for event in team.events("chiptrial.source.changed")]
    assert sorted(causes) == ["file", "mlflow webhook"]


def test_a_changed_winner_is_an_event_and_a_signed_notice_that_is_sent_again(team):
    changed = [e["payload"]["record"] for e in team.events("chiptrial.winner.changed")]
    assert team.repriced["id"] in changed
    assert team.first["id"] not in changed
    (_, refused), (headers, body), *_ = team.notices
    assert body == refused
    assert json.loads(body)["winner"] == team.repriced["winner"]
    signed = (headers["X-Chiptrial-Delivery-Id"], headers["X-Chiptrial-Timestamp"], body)
    assert headers["X-Chiptrial-Signature"] == signature("ours", *signed)


def test_no_change_gives_no_run(team):
    (check,) = run_json(team.project, "watch", "--once", env=team.env)["checks"]
    assert (check["workload"], check["changes"], check["record"]) == ("tiny", [], None)
    assert len(team.flow_runs("evaluate") + team.flow_runs("rescore")) == len(team.records()) == 3


def link(page, name):
    return page.get_by_role("link", name=name, exact=True).first


def follow(page, name):
    """MLflow opens the links of a description in a new tab."""
    with page.expect_popup() as popup:
        link(page, name).click()
    return popup.value


def test_a_reviewer_reaches_the_report_in_two_clicks(team):
    with chromium() as browser:
        context = browser.new_context(viewport=DESKTOP)
        context.set_default_timeout(300_000)
        page = context.new_page()
        page.goto(team.mlflow)
        link(page, "tiny").click()
        report = follow(page, "Open the report").frame_locator("iframe").first
        report.get_by_text(team.remeasured["id"]).first.wait_for(state="attached")


def test_a_runs_description_links_to_the_decision_before_and_to_prefect(team):
    old, new = (each["provenance"] for each in (team.first, team.repriced))
    note = team.client.get_run(new["mlflow_run_id"]).data.tags["mlflow.note.content"]
    assert f"/runs/{old['mlflow_run_id']}?" in note
    assert f"[Prefect run]({team.prefect.removesuffix('/api')}/" in note
    assert f"{new['prefect_flow_run_id']})" in note
    assert "went from 90,000 to 900" in note


def test_the_first_record_is_reproduced_from_the_registry_and_a_dvc_remote(team, tmp_path):
    project, stored = shutil.copytree(team.project, tmp_path / "clone", symlinks=True), {}

    def remote(method, path, headers, body):
        if method == "POST":
            stored[path] = body
        return (200, stored[path]) if path in stored else (404, b"")

    with http_server(remote) as url:
        for args in (["remote", "add", "--default", "team", url], ["push"]):
            subprocess.run([sys.executable, "-m", "dvc", *args], cwd=project, check=True)
        for name in (".dvc/cache", "datasets", ".chiptrial"):
            shutil.rmtree(project / name)
        (project / "data/reviews.csv").write_text("text,label\nreplaced since,positive\n")
        done = cli(
            "reproduce", f"decisions/tiny/{team.first['id']}", "--json", cwd=project, env=team.env
        )
    assert done.returncode in (0, 3), done.stderr
    drift = json.loads(done.stdout)
    assert done.returncode == (0 if drift["reproduced"] else 3)
    again = json.loads((project / drift["path"] / "decision.json").read_text())
    assert (again["reproduces"], again["supersedes"]) == (team.first["id"], None)
    assert again["context"]["model"]["id"] == "models:/words/1"
    assert again["context"]["dataset"]["sha256"] == team.first["context"]["dataset"]["sha256"]
    figures = {figure["name"]: figure for figure in drift["candidates"][0]["figures"]}
    assert figures["quality"]["change"] == 0
    assert figures["startup_s"]["change"] != 0
    assert len(record_folders(project / "decisions/tiny")) == 3
    assert "replaced since" in (project / "data/reviews.csv").read_text()
