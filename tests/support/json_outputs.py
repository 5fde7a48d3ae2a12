"""What each command prints with --json, in a scratch project.

Where a command would need a whole trial or minutes, that part gives a stored record's results.
"""

import contextlib
import functools
import json
import tempfile
from pathlib import Path
from unittest.mock import patch

from support.bundles import write_bundle
from support.manual import RECORD, scratch_project
from support.price_lists import SKYPILOT, invoke, saved
from support.projects import edit
from support.watching import http_server, make_owning_cheap, write_record

CATALOG = SKYPILOT + "gpu_1x_a10,A10,1,30,200,0.75,,us-east-1,\nfree,A10,1,30,200,,,us-east-1,\n"
CHAT = "--api openai-chat --model known --output-tokens 2 --slo p99=500"


def printed(line):
    done = invoke(*line.split(), "--json")
    assert done.exit_code in (0, 3), done.output
    return json.loads(done.stdout)


def _stored():
    from chiptrial.tracking.records import read_record

    return read_record(RECORD).record


def _run():
    from chiptrial.spec.stages import StageRun
    from chiptrial.tasks.record import RunOutcome

    stages = [StageRun(name="check", candidate=None, reused=True, seconds=0)]
    with patch(
        "chiptrial.flows.local.run_here", return_value=RunOutcome(_stored(), RECORD, stages)
    ):
        return printed("run")


def _reproduce():
    from chiptrial.watch.drift import drift_between

    drift = drift_between(_stored(), _stored(), ["ort-int8"])
    with patch("chiptrial.flows.local.reproduce_here", return_value=(drift, RECORD)):
        return printed(f"reproduce {RECORD}")


def _watch():
    from chiptrial.watch.checks import check_workload

    write_record(Path.cwd())
    make_owning_cheap(Path.cwd())
    checks = [(check_workload(Path("workload.yaml"), Path.cwd(), None, "smoke"), None)]
    with patch("chiptrial.flows.watching.check_once", return_value=checks):
        return printed("watch --once")


def _diff():
    before = write_record(Path.cwd())[1]
    make_owning_cheap(Path.cwd())
    return printed(f"diff {before} {write_record(Path.cwd())[1]}")


def _approved():
    """What `approve` printed, with the record's folder."""
    from support.stored import approver, decided_again

    folder, key = decided_again(Path.cwd())[1], approver(Path.cwd())
    return printed(f"approve {folder} --key {key} --reason accepted"), folder


def _measure():
    edit(Path("workload.yaml"), lambda workload: workload["candidates"][0].update(target="abacus"))
    return printed("measure workload.yaml --only ort --out ort.zip")


def _self_test():
    from chiptrial.load.self_test import climb

    with patch("chiptrial.load.self_test.climb", lambda tell: climb(tell, (100,), step_s=0.2)):
        return printed("doctor --self-test")


def _hardware():
    """Its one candidate gets no model, so its checks are listed and none is run."""
    own_lock = patch.dict("os.environ", CHIPTRIAL_HOST_LOCK="lock")
    with own_lock, patch("chiptrial.hardware.run.HardwareCheck._line_up"):
        return printed("doctor --hardware --target onnxruntime")


def _against_a_server(command, flags):
    from chiptrial.load.known_server import Timing, known_server

    with known_server(Timing(first_ms=5, gap_ms=1)) as (url, _):
        return printed(f"{command} {url} {CHAT} {flags}")


def _refresh():
    with http_server(lambda *_: (200, CATALOG.encode())) as url:
        return printed(f"prices refresh skypilot-lambda --url {url} --out new.yaml")


def _import_evidence():
    return printed(f"import {write_bundle(Path.cwd(), Path('own.zip'))} --workload workload.yaml")


def _import_prices():
    return printed(f"prices import {saved(Path(), 'lambda.csv', CATALOG)} --out new.yaml")


def _hosts():
    from chiptrial.execution.renting.machines import Machine, Order
    from chiptrial.execution.renting.renter import _rental_for, now

    order = Order("ort", Machine("rented", "aws", "c7i.large", "us-east-1", 1), 20)
    (folder := Path(".chiptrial/rented")).mkdir(parents=True)
    rental = _rental_for(order, "tiny", "USD", is_spot=False).ended(now())
    (folder / f"{rental.name}.json").write_text(rental.model_dump_json())
    return printed("hosts")


def _deploy():
    with patch("chiptrial.deployment.folder.write_deployment"):
        return printed(f"deploy {RECORD} --out service")


def _audit():
    from chiptrial.deployment.audit import Audit, Check

    check = Check(name="capacity", finding="same", detail="")
    found = Audit(record="", candidate="", passed=True, checks=[check])
    with patch("chiptrial.deployment.audit.audit", return_value=found):
        return printed(f"audit {RECORD} http://127.0.0.1:1")


# By the command, with the flag that gives it another document if there is one.
_OUTPUTS = {
    "approve": lambda: _approved()[0],
    "audit": _audit,
    "capacity": functools.partial(
        _against_a_server, "capacity", "--trials 1 --trial-duration 0.3 --start-rate 100 --warmup 0"
    ),
    "check": "check",
    "clean": "clean",
    "cost": "cost workload.yaml --capacity ort=500",
    "deploy": _deploy,
    "diff": _diff,
    "doctor": "doctor --target endpoint",
    "doctor --hardware": _hardware,
    "doctor --self-test": _self_test,
    "history": "history",
    "hosts": _hosts,
    "import": "import result.json",
    "import --workload": _import_evidence,
    "init": "init new",
    "load": functools.partial(_against_a_server, "load", "--rate 100 --duration 0.3"),
    "measure": _measure,
    "prices book": "prices book",
    "prices import": _import_prices,
    "prices refresh": _refresh,
    "reproduce": _reproduce,
    "run": _run,
    "run --plan": "run --plan --only ort",
    "schema": "schema",
    "screen": "screen workload.yaml",
    "traffic": "traffic log.csv",
    "verify": lambda: printed(f"verify {_approved()[1]}"),
    "watch --once": _watch,
}
COMMANDS = list(_OUTPUTS)


def json_output(command):
    how = _OUTPUTS[command]
    with (
        tempfile.TemporaryDirectory() as scratch,
        contextlib.chdir(scratch_project(Path(scratch, "project"))),
    ):
        return printed(how) if isinstance(how, str) else how()
