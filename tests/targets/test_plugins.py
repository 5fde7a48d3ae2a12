"""Other people's targets, found through a real entry point. The guide's example is one."""

import json
import os
import re

import pytest

from chiptrial.errors import CandidateError
from chiptrial.spec.candidate import Deployment
from chiptrial.targets.registry import find_target, target_names
from chiptrial.testing.contract import check_target
from support import ROOT, cli
from support.plugins import install_plugins


@pytest.fixture
def plugins(tmp_path, monkeypatch):
    guide = (ROOT / "docs/guides/extending.md").read_text()
    example = re.search(r"```python\n(.*?)```", guide, re.DOTALL)[1]
    install_plugins(
        tmp_path,
        acme=example,
        broken="import no_such_sdk",
        crashing="import os; os.abort()",
        classy="from chiptrial.targets.base import Target as target",
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)


@pytest.mark.slow
def test_the_guides_example_keeps_the_contract(plugins, specimen):
    assert check_target(Deployment(target="acme"), specimen).reached == "ran"


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("broken", "failed to load.*no_such_sdk"),
        ("classy", "must name an instance"),
        ("tensorrt_rtx", r"Did you mean tensorrt-rtx\?"),
    ],
)
def test_an_unusable_target_says_why(name, reason, plugins):
    assert {"acme", "torch", "tensorrt-rtx"} <= set(target_names())
    with pytest.raises(CandidateError, match=reason):
        find_target(name)


@pytest.mark.slow
def test_doctor_outlives_a_target_that_crashes(plugins):
    done = cli("doctor", "--json", *(f"--target={n}" for n in ("crashing", "acme", "endpoint")))
    assert done.returncode == 0, done.stderr
    crashing, acme, endpoint = json.loads(done.stdout)["targets"]
    assert not crashing["can_compile"]
    assert "SIGABRT" in crashing["missing"]
    assert (acme["device"], acme["precisions"], acme["can_run"]) == ("cpu", ["fp32"], True)
    assert endpoint["can_run"]
