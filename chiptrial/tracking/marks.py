"""What MLflow must show first of each decision: whether it is in force, proposed or superseded.

That changes after a record is sealed, so it is worked out anew from the workload's folder.
"""

import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from chiptrial.errors import InputError
from chiptrial.report.lineage import because, made_at
from chiptrial.spec.record.schema import Record
from chiptrial.tracking import records
from chiptrial.tracking.approvals import Approvals, Standing, workload_approvals
from chiptrial.tracking.run_notes import MlflowLinks, escaped, fitted, headline, linked

log = logging.getLogger(__name__)

OUR_EXPERIMENT_NOTES = ("Latest decision: ", "Approved decision: ", "No decision is in force")
_IN_A_NAME = re.compile(r"^\[(superseded|proposal|approved)\] ")
_IN_A_NOTE = re.compile(r"\A\*\*(Superseded|Proposal|In force)\b.*(\n\n|\Z)")


@dataclass(frozen=True)
class Mark:
    """It goes before a run's name and description, whose own words stay as anyone left them."""

    word: str = ""
    banner: str = ""
    superseded_by: str | None = None

    def name(self, name: str) -> str:
        return f"[{self.word}] " * bool(self.word) + _IN_A_NAME.sub("", name)

    def note(self, note: str) -> str:
        return "\n\n".join(filter(None, [self.banner, _IN_A_NOTE.sub("", note)]))


@dataclass(frozen=True)
class Marks:
    home: Path  # of a workload's records
    links: Mapping[str, MlflowLinks]  # by record, of those that have a run

    @cached_property
    def approvals(self) -> Approvals:
        return workload_approvals(self.home)

    @cached_property
    def decisions(self) -> dict[str, Record]:
        """By id, oldest first."""
        found = []
        for folder in records.record_folders(self.home):
            try:
                found.append(records.read_decision(folder)[0])
            except InputError:  # `verify` and `history` say what is wrong with it
                log.warning("%s cannot be read, and is not marked", folder, exc_info=True)
        return {record.id: record for record in found if record.is_a_decision}

    @cached_property
    def in_force(self) -> Record | None:
        return next((r for r in self.decisions.values() if self.standing(r) == "in force"), None)

    def standing(self, record: Record) -> Standing:
        return self.approvals.standing(record.id, next(reversed(self.decisions)))

    def of(self, record: Record) -> Mark:
        standing, approved = self.standing(record), self.approvals.of(record.id)
        if standing == "proposal":
            stays = f" Until then, {self._link(self.in_force)} is." if self.in_force else ""
            return Mark("proposal", f"**Proposal.** It is in force only once approved.{stays}")
        if standing == "superseded" and (new := self._successor(record)):
            return Mark("superseded", self._superseded(record, new), new.id)
        return (
            Mark("approved", f"**In force.** {escaped(str(approved[-1]))}") if approved else Mark()
        )

    def experiment_note(self) -> str | None:
        """It starts with plain words, since the front page shows it as it is written."""
        latest, approved, nothing = OUR_EXPERIMENT_NOTES
        parts = [f"{nothing}, since no approval holds."]
        if record := self.in_force:
            links = self.links.get(record.id)
            if links is None or not (links.pages or self.approvals.are_used):
                return None  # an earlier release's run has other links, and its note stays
            urls = links.to_read | {"Summary": links.run(links.run_id), "All runs": links.table}
            start = approved if self.approvals.are_used else latest
            parts = [f"{start}{headline(record)}. {linked(urls)}"]
        proposals = [each for each in self.decisions.values() if self.standing(each) == "proposal"]
        parts += [f"A proposal waits: {self._link(each)}." for each in proposals[-1:]]
        return fitted([" ".join(parts)]) if self.decisions else None

    def _successor(self, old: Record) -> Record | None:
        """A proposal that was never approved took nobody's place."""
        for new in self.decisions.values():
            took_effect = self.approvals.of(new.id) or not new.proposal
            if new.supersedes and new.supersedes.id == old.id and took_effect:
                return new
        return self.in_force

    def _superseded(self, old: Record, new: Record) -> str:
        why = ""
        if new.supersedes and new.supersedes.id == old.id:
            why = f", {escaped(because(new, records.read_inputs(self.home / new.id)[1]))}"
        last = self.in_force
        now = f" In force now: {self._link(last)}." if last and last is not new else ""
        return f"**Superseded** by {self._link(new)}{why}.{now}"

    def _link(self, record: Record) -> str:
        text = escaped(f"{record.winner or 'no winner'} of {made_at(record.id)}")
        links = self.links.get(record.id)
        return linked({text: links.run(links.run_id)}) if links else text
