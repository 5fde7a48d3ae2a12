"""Whole records that verify, made by today's code from the stored evidence of real trials."""

import datetime
import shutil
import subprocess
from types import SimpleNamespace

from chiptrial.execution.steps import Listener
from chiptrial.kinds import Kind
from chiptrial.report.files import write_reports
from chiptrial.spec.prices.schema import Prices
from chiptrial.spec.record.rentals import TrialCost
from chiptrial.spec.record.schema import RULES_VERSION, RunCause, Sources
from chiptrial.tasks.evidence import copy_evidence
from chiptrial.tasks.record import with_lineage
from chiptrial.tracking import records
from support import ROOT
from support.decisions import decide, results_of

ONLINE = ROOT / "tests/tracking/format-1"
KINDS = ("online", "batch", "edge", "training", "generation")


def evidence_of(kind, scratch):
    if kind == "online":
        return ONLINE
    shutil.unpack_archive(ONLINE.with_name("format-1-kinds") / f"{kind}.zip", scratch / kind)
    return scratch / kind


def decided_again(project, source=ONLINE, hourly=None, **context):
    """Through today's record stage, an hour after the last. `hourly` is the first offer's rent."""
    old = records.read_record(source)
    prices = old.prices.model_dump(exclude_none=True)
    if hourly:
        prices["offers"][0]["rent"] = {"hourly": hourly}
    workload, prices = old.workload, Prices.model_validate(prices)
    earlier = records.record_folders(project / "decisions" / workload.name)
    when = old.record.context.created_at + datetime.timedelta(hours=len(earlier))
    context = {"created_at": when, "rules_version": RULES_VERSION} | context
    context, kind = old.record.context.model_copy(update=context), Kind.of(workload)
    (draft := project / "draft").mkdir(parents=True)
    records.write_inputs(draft, workload, prices)
    copy_evidence(source, old.record.files, draft)
    results = results_of(workload, context, records.read_all_evidence(draft, workload))
    evaluation = SimpleNamespace(
        request=SimpleNamespace(run_cause=RunCause(), ray=None, rent=None, stops_at=None),
        runner=SimpleNamespace(listener=Listener()),
        sent={},
        carried_cost=TrialCost(rentals=[], api_spend=None, total=0),
        is_rescoring=False,
        sources=Sources(),
        trials=[],
        project=project,
        context=old,
    )
    decision = decide(workload, prices, results, context)
    made = records.make_record(workload.name, decision, context, old.record.provenance)
    made = with_lineage(evaluation, made, draft)
    write_reports(made, workload, prices, draft, report=kind.report, sizing=kind.sizing)
    return records.publish(draft, made, project)


def approver(project, name="approver", is_allowed=True, options=""):
    """A new SSH key, which lies outside the project."""
    key = project.with_name(f"{project.name}-{name}")
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    if is_allowed:
        with (project / "allowed_signers").open("a") as signers:
            public = key.with_name(f"{key.name}.pub").read_text()
            signers.write(" ".join(filter(None, [f"{name}@example.com", options, public])))
    return key
