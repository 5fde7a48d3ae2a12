"""One check of a workload's sources: what changed since its decision, and what that calls for."""

import contextlib
import datetime
import itertools
import logging
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import cast

from chiptrial.decision.explain.wording import sentence
from chiptrial.errors import InputError
from chiptrial.inputs.traces.outcomes import Outcomes
from chiptrial.inputs.traces.reading import read_trace
from chiptrial.preflight import Inputs, read_inputs
from chiptrial.spec.evidence.schema import METHOD_VERSION
from chiptrial.spec.kinds.online import Demand
from chiptrial.spec.kinds.registry import KINDS
from chiptrial.spec.portable import portable
from chiptrial.spec.profiles import PROFILES, ProfileName
from chiptrial.spec.record.schema import Change, Record, RunCause
from chiptrial.spec.workload.reading import TrialSpec
from chiptrial.spec.workload.schema import Workload
from chiptrial.stats.load_gates import bounds_of
from chiptrial.tracking.approvals import workload_approvals
from chiptrial.tracking.records import StoredRecord, folder_of, latest_decision
from chiptrial.tracking.registered_models import with_registered_model
from chiptrial.trial.context import open_context
from chiptrial.watch.changes import Snapshot, changes_between, describe_changes, needs_a_trial
from chiptrial.watch.events import deliver
from chiptrial.watch.service import MissedGate, announce_missed, read_service
from chiptrial.watch.sources import read_sources
from chiptrial.watch.superseding import snapshot_of
from chiptrial.watch.traffic import read_traffic
from chiptrial.watch.versions import confirmed, versions_now

log = logging.getLogger(__name__)

MAX_ATTEMPTS = 3  # at a change whose run leaves a candidate unfinished


@dataclass
class Finding:
    """With no changes, no errors and no gate missed, the decision stands."""

    path: Path
    name: str
    profile: ProfileName
    changes: list[Change] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)  # each a source that could not be read
    notes: list[str] = field(default_factory=list)
    missed: list[MissedGate] | None = None  # by the service in its log, if that was read
    needs_a_trial: bool = True
    was_on_ray: bool = False
    was_rented: bool = False
    race: bool = False
    only: list[str] = field(default_factory=list)
    run_cause: RunCause = field(default_factory=lambda: RunCause(attempt=1))

    def announce_missed(self, project: Path, to_prefect: bool) -> None:
        if self.missed is not None:
            self.errors += announce_missed(project, self.name, self.missed, to_prefect)

    def deliver_notices(self, project: Path) -> None:
        if (refusal := deliver(project)) and refusal not in self.errors:
            self.errors.append(refusal)

    @contextlib.contextmanager
    def noting_errors(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            log.debug("%s cannot be checked in full", self.path, exc_info=True)
            self.errors += error.problems


def check_workload(
    path: Path,
    project: Path,
    profile: ProfileName | None,
    first_profile: ProfileName,
    first_race: bool = False,
) -> Finding:
    """The latest decision is the only memory, so a change stays until a record has taken it."""
    finding = Finding(path, str(path), profile or first_profile, race=first_race)
    with finding.noting_errors():
        inputs = read_inputs(path)
        finding.name = inputs.spec.workload.name
        finding.errors += inputs.data.unreachable  # a run would use its cache; nothing was seen
        stored = latest_decision(project, finding.name)
        if stored is None:
            detail = "It has no decision yet."
            finding.changes = [Change(kind="workload", input="name", detail=detail)]
        else:
            finding.profile = profile or stored.record.context.profile
            finding.only = chosen_before(stored, inputs.spec.workload)
            finding.race = stored.record.context.was_raced
            finding.was_on_ray = bool(stored.record.sources and stored.record.sources.on_ray)
            finding.was_rented = bool(stored.record.sources and stored.record.sources.rented)
            _compare(finding, inputs, stored, project)
            _note_approvals(finding, stored.record, project)
    return finding


def _note_approvals(finding: Finding, latest: Record, project: Path) -> None:
    approvals = workload_approvals(folder_of(project, latest).parent)
    finding.notes += map(sentence, approvals.problems)
    if not finding.changes and approvals.standing(latest.id, latest.id) == "proposal":
        finding.notes.append(f"The proposal {latest.id} still waits for `chiptrial approve`.")


def _compare(finding: Finding, inputs: Inputs, stored: StoredRecord, project: Path) -> None:
    spec, before = inputs.spec, snapshot_of(stored)
    commit, inputs_sha256, software, demand = None, None, {}, _demand_in_force(spec, stored)
    own_commits = {}
    with finding.noting_errors():
        fetched = with_registered_model(spec, project)
        context = open_context(fetched, inputs.data, PROFILES[finding.profile])
        inputs_sha256 = context.inputs_sha256
        commit = confirmed(spec.workload.model, context.source.commit)
        for name, source in context.own_sources.items():
            own_commits[name] = confirmed(context.of(name).workload.model, source.commit)
    with finding.noting_errors():
        software = versions_now(spec, before.sources.software if before.sources else ())
    with finding.noting_errors():
        demand = _logged_demand(finding, spec, stored, demand) or demand
    workload = spec.workload.model_copy(update={"demand": demand} if demand else {})
    after = Snapshot(
        # As a record would store it.
        workload=Workload.model_validate(portable(workload).model_dump(exclude_none=True)),
        prices=portable(spec.prices),
        model_commit=commit,
        own_commits=own_commits,
        dataset_sha256=inputs.data.evaluation.sha256,
        inputs_sha256=inputs_sha256,
        profile=finding.profile,
        method_version=METHOD_VERSION,
        today=datetime.datetime.now(datetime.UTC).date(),
        sources=read_sources(spec, project).model_copy(update={"software": software}),
    )
    finding.changes = changes_between(before, after)
    finding.needs_a_trial = before.sources is None or needs_a_trial(before, after)
    finding.run_cause = RunCause(demand=demand, attempt=1)
    if before.sources is None:
        finding.notes.append("Its record lists no software. Run it again to have that watched.")
    _try_again(finding, stored)


def _try_again(finding: Finding, stored: StoredRecord) -> None:
    """A change is not settled by a record in which a candidate crashed or hung."""
    sources, old = stored.record.sources, stored.record.supersedes
    if not (sources and sources.unfinished and sources.attempt):
        return
    names = ", ".join(sources.unfinished)
    if sources.attempt >= MAX_ATTEMPTS:
        finding.notes.append(f"{names} did not finish in {sources.attempt} runs. See the record.")
        return
    first = Change(kind="workload", input="candidates", detail=f"{names} did not finish.")
    retried = old.changes if old and old.changes else [first]
    attempt = 1 if finding.changes and finding.needs_a_trial else sources.attempt + 1
    finding.run_cause = RunCause(demand=finding.run_cause.demand, attempt=attempt, retried=retried)
    finding.changes = list(dict.fromkeys([*retried, *finding.changes]))
    finding.needs_a_trial = True


def chosen_before(stored: StoredRecord, workload: Workload) -> list[str]:
    """Candidates that were left out by --only stay out. New ones join."""
    words = shlex.split(stored.record.context.command)
    chosen = {name for flag, name in itertools.pairwise(words) if flag == "--only"}
    left_out = {each.name for each in stored.workload.candidates} - chosen
    names = [each.name for each in workload.candidates if each.name not in left_out]
    return names if chosen else []


def _demand_in_force(spec: TrialSpec, stored: StoredRecord) -> Demand | None:
    """A log's demand holds until the workload's own is edited, or the log is no longer watched."""
    workload, sources = spec.workload, stored.record.sources
    is_watched = workload.watch and workload.watch.traffic
    is_unedited = sources and sources.stated_demand == workload.demand
    return cast(Demand, stored.workload.demand) if is_watched and is_unedited else None


def _logged_demand(
    finding: Finding, spec: TrialSpec, stored: StoredRecord, in_force: Demand | None
) -> Demand | None:
    rule = spec.workload.watch.traffic if spec.workload.watch else None
    if rule is None:
        return None
    if KINDS[spec.workload.kind].volume != "daily_requests":  # which is what a log counts
        problem = "is for an online workload. Remove it."
        raise InputError(spec.file.problem(["watch", "traffic"], problem))
    demand = in_force or cast(Demand, spec.workload.demand)
    slo = spec.workload.gates.slo
    outcomes = Outcomes(rule, {bound.metric for bound in bounds_of(slo)})
    trace = read_trace(spec.locate(rule.log), rule.time_column, rule.time_unit, outcomes)
    service = read_service(trace, rule, slo)
    finding.missed = service.missed
    flips = stored.record.triggers if demand == stored.workload.demand else []
    now_s = datetime.datetime.now(datetime.UTC).timestamp()
    logged = read_traffic(trace, rule, demand, flips, now_s)
    finding.notes += [f"{rule.log}: {note}" for note in trace.notes]
    finding.notes += filter(None, [logged.note, *service.notes])
    return logged.demand


def check_lines(finding: Finding, record: Record | None) -> list[str]:
    """What a check prints."""
    lines = []
    if finding.changes:
        lines.append(describe_changes(finding.changes))
    elif not (finding.errors or finding.missed):
        lines.append("No change.")
    if finding.missed:
        lines += [f"Alert: {each.detail}" for each in finding.missed]
        lines.append("`chiptrial audit` compares the service with the record that chose it.")
    if record:
        lines.append(f"{_outcome(record)} Record: {folder_of(Path(), record)}")
    lines += [f"Note: {note}" for note in finding.notes]
    lines += [f"Error: {error}" for error in finding.errors]
    return [f"{finding.name}: {line}" for line in lines]


def _outcome(record: Record) -> str:
    if record.proposal:
        outcome = f"{record.winner} ({record.status})" if record.winner else "no option passes"
        return f"Proposal: {outcome}. It is not in force until it is approved."
    if record.winner is None:
        return "No option passes."
    old = record.supersedes
    how = "" if old is None else "now " if old.winner_changed else "still "
    return f"The winner is {how}{record.winner} ({record.status})."
