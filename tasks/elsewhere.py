"""Evidence that this host did not measure: imported by hand, or sent home by another host."""

import logging
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from chiptrial.errors import InputError
from chiptrial.execution.cache import source_sha256
from chiptrial.execution.renting.machines import Machine
from chiptrial.inputs.named_files import files_sha256
from chiptrial.project import STATE_FOLDER
from chiptrial.spec.base import digest
from chiptrial.spec.candidate import Candidate
from chiptrial.spec.evidence.schema import Stop, read_evidence
from chiptrial.tracking import bundles
from chiptrial.trial.candidate import CandidateTrial
from chiptrial.trial.context import TrialContext
from chiptrial.trial.gathering import write_evidence

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Found:
    path: Path | None = None
    is_whole: bool = False  # if not, it is used only when this run gets no further
    warning: str = ""


def find_evidence(
    project: Path,
    context: TrialContext,
    candidate: Candidate,
    earlier_on: Sequence[Machine | None],
    in_race: bool = False,
) -> Found:
    """The latest whole trial that is like the rest of the evidence, else the latest part of one.

    `earlier_on` are the rented machines whose trials count, with None for a host of the user's.
    """
    name, paths = candidate.name, bundles.kept(project, context.workload.name, candidate.name)
    hashes = files_sha256(context.spec, name) if paths else {}
    parts, refusals, conditions = [], [], context.of(name).conditions
    for path in paths:
        label, evidence = bundles.read_bundle(path)
        about, stated = evidence.about, candidate.deployment()
        if difference := bundles.difference(label, about, conditions, stated, hashes):
            refusals.append(f"The evidence imported for {name} is unused: {difference}.")
        elif about.stop is None or about.stop.rejected:
            return Found(path, is_whole=True)
        else:
            parts.append(path)
    for machine in earlier_on:
        was_there = _folder(project, context, candidate, machine).is_dir()  # else nothing is hashed
        kept = was_there and RemoteEvidence(project, context, candidate, machine).usable(in_race)
        if kept:
            return Found(kept, True, earlier_run(name))
    return Found(parts[0]) if parts else Found(warning=next(iter(refusals), ""))


def earlier_run(candidate: str) -> str:
    return f"{candidate} keeps the evidence of an earlier run on another host."


class RemoteEvidence:
    """A candidate's last whole trial under today's conditions, and its last unfinished one.

    They outlast the nodes that measured them, and this run.
    """

    def __init__(
        self, project: Path, context: TrialContext, candidate: Candidate, machine: Machine | None
    ) -> None:
        stated = [
            context.of(candidate.name).conditions,
            candidate.deployment(),
            candidate.left_out,
            candidate.placement and candidate.placement.model_dump(exclude_none=True),
            *filter(None, [candidate.environment, machine and machine.identity]),
        ]
        key = digest([*stated, files_sha256(context.spec, candidate.name)])[:24]
        folder = _folder(project, context, candidate, machine)
        self.unfinished = folder / f"{key}.unfinished.zip"
        self._measured = folder / f"{key}.zip"
        self._raced = folder / f"{key}.raced.zip"
        # Like a cached one, a refusal counts only if this very code made it.
        self._refused = folder / f"{key}.refused-{source_sha256()[:12]}.zip"

    def whole(self) -> Path | None:
        if label_of(self._refused):
            return self._refused
        if label_of(self._measured) and not bundles.read_bundle(self._measured)[1].about.stop:
            return self._measured  # the first release put refusals here too
        return None

    def usable(self, in_race: bool) -> Path | None:
        """A race may make do with a trial that an earlier one stopped: deciding checks the stop."""
        return self.whole() or (self._raced if in_race and label_of(self._raced) else None)

    def keep(self, trial: CandidateTrial, label: bundles.Label) -> Path:
        """Of a trial that has ended with a finding."""
        if trial.stop and trial.stop.raced:
            return pack_evidence(trial, label, self._raced)
        path = pack_evidence(trial, label, self._refused if trial.stop else self._measured)
        for outdated in set(path.parent.glob(f"{self._measured.stem}.*")) - {path}:
            outdated.unlink()
        return path

    def keep_unfinished(self, trial: CandidateTrial, label: bundles.Label, stop: Stop) -> None:
        """With the reason that holds if nothing more is heard of it. One that got further stays."""
        steps, earlier = len(trial.runner.history), label_of(self.unfinished)
        if earlier is None or earlier.steps <= steps:
            pack_evidence(trial, label.model_copy(update={"steps": steps}), self.unfinished, stop)

    def unfinished_because(self, reason: str) -> Path | None:
        """With today's reason, in place of the one that an earlier run left."""
        if (label := label_of(self.unfinished)) is None:
            return None
        with tempfile.TemporaryDirectory(prefix="chiptrial-") as scratch:
            bundles.unpack(self.unfinished, evidence := Path(scratch))
            earlier = read_evidence(evidence, label.candidate).about.stop
            stop = Stop(stage=earlier.stage if earlier else "screen", reason=reason)
            bundles.mark_stopped(evidence, label.candidate, stop, keeps_measurements=True)
            bundles.pack(evidence, label, self.unfinished)
        return self.unfinished


def pack_evidence(
    trial: CandidateTrial, label: bundles.Label, out: Path, stop: Stop | None = None
) -> Path:
    with tempfile.TemporaryDirectory(prefix="chiptrial-") as scratch:
        write_evidence(trial, evidence := Path(scratch))
        if stop:
            bundles.mark_stopped(evidence, trial.name, stop, keeps_measurements=True)
        bundles.pack(evidence, label, out)
    return out


def label_of(path: Path) -> bundles.Label | None:
    """None for a file that is absent or damaged, whose work is simply done again."""
    try:
        return bundles.read_bundle(path)[0] if path.exists() else None
    except InputError as error:
        log.warning("%s", error)
        return None


def _folder(
    project: Path, context: TrialContext, candidate: Candidate, machine: Machine | None
) -> Path:
    way = "ssh" if machine or candidate.ssh_host else "ray"
    return project / STATE_FOLDER / way / context.workload.name / candidate.name
