"""`dvc exp show` and `dvc plots`, on the dvc.yaml that `init` writes."""

import json
import os
import subprocess
import sys

import pytest
import yaml

from support import ROOT
from support.stored import ONLINE

pytestmark = pytest.mark.heavy

# In place of a trial: the stored record's figures, beside the prices as they are now.
STAGE = f"""
import dataclasses, pathlib
from chiptrial.spec.files.yaml_file import read_yaml
from chiptrial.spec.prices.schema import Prices
from chiptrial.tracking import dvc_outputs, records
stored = records.read_record(pathlib.Path({str(ONLINE)!r}))
prices = read_yaml(pathlib.Path("prices.yaml")).parse(Prices)
dvc_outputs.write_dvc_outputs(pathlib.Path(), dataclasses.replace(stored, prices=prices))
"""


def test_an_experiment_shows_the_price_that_changed_and_plots_cost_and_latency(tmp_path):
    def run(*words):
        env = os.environ | {"DVC_TEST": "1"}
        done = subprocess.run(words, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def dvc(*words):
        return run(sys.executable, "-m", "dvc", *words)

    pipeline = yaml.safe_load((ROOT / "workloads/project.dvc.yaml").read_text())
    pipeline["stages"]["evaluate"] |= {"cmd": f"{sys.executable} stage.py", "deps": ["prices.yaml"]}
    (tmp_path / "dvc.yaml").write_text(yaml.safe_dump(pipeline))
    (tmp_path / "stage.py").write_text(STAGE)
    (tmp_path / "params.yaml").write_text("profile: smoke\n")
    (tmp_path / "prices.yaml").write_text((ONLINE / "prices.yaml").read_text())
    run("git", "init")
    run("git", "config", "user.name", "a")
    run("git", "config", "user.email", "a@example.com")
    dvc("init")
    dvc("repro")
    run("git", "add", ".")
    run("git", "commit", "-m", "all")
    dvc("exp", "run", "-S", "prices.yaml:offers.0.rent.hourly=1.23", "--name", "dear")
    head, *rows = dvc("exp", "show", "--only-changed", "--csv").splitlines()
    at = head.split(",").index("offers.rented.rent.hourly")
    assert next(row for row in rows if row.startswith("dear")).split(",")[at] == "1.23"
    plots = json.loads(dvc("plots", "show", "--json"))["data"]
    cost, latency = (
        plots[f"decisions/{name}.json"][0]["content"]["data"]["values"][0]
        for name in ("cost", "latency")
    )
    assert (cost["option"], latency["candidate"]) == ("ort-int8 on rented", "ort-int8: p95 latency")
    assert min(cost["cost"], latency["ms"]) > 0
