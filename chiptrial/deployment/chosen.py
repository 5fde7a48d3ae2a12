"""The option of a record that is to be deployed or audited."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from chiptrial.errors import InputError, did_you_mean
from chiptrial.spec.evidence.schema import Evidence
from chiptrial.spec.prices.schema import Offer
from chiptrial.spec.record.results import CandidateResult
from chiptrial.spec.record.schema import Option
from chiptrial.tracking.approvals import Approvals, workload_approvals
from chiptrial.tracking.records import StoredRecord, read_all_evidence, read_record, record_folder
from chiptrial.verification import differences


@dataclass(frozen=True)
class Chosen:
    stored: StoredRecord
    result: CandidateResult
    option: Option
    all_evidence: dict[str, Evidence]
    approvals: Approvals

    @classmethod
    def of(cls, record: Path, candidate: str | None) -> Self:
        """The winner, or else this candidate's best option."""
        # A workload's folder stands for its approved record, if it has one.
        folder = record_folder(record / (workload_approvals(record).in_force or ""))
        if found := differences(folder):
            raise InputError(f"{folder} does not verify: {found[0]}. Restore it, or run again.")
        stored = read_record(folder)
        results, winner = (
            {each.name: each for each in stored.record.candidates},
            stored.record.winner,
        )
        if stored.workload.kind == "training":
            raise InputError(f"{folder} decides where to train, which leaves nothing to serve.")
        if not (name := candidate or (winner and winner.candidate)):
            raise InputError(f"{folder} has no winner. To take one all the same, use --candidate.")
        if name not in results:
            raise InputError(f"--candidate {name} is not in it. {did_you_mean(name, results)}")
        options = [each for each in stored.record.options if each.candidate == name]
        if results[name].evidence != "measured" or not options:
            raise InputError(f"{name} was not measured and priced. {results[name].reason}")
        option = next((each for each in options if each.id == winner), options[0])
        evidence = read_all_evidence(folder, stored.workload)
        return cls(stored, results[name], option, evidence, workload_approvals(folder.parent))

    @property
    def evidence(self) -> Evidence:
        return self.all_evidence[self.result.name]

    @property
    def offer(self) -> Offer:
        return next(each for each in self.stored.prices.offers if each.id == self.option.offer)

    @property
    def doubts(self) -> list[str]:
        """What whoever deploys it should know first."""
        record, found = self.stored.record, []
        if (record.proposal or self.approvals.are_used) and self.approvals.in_force != record.id:
            found.append(f"{record.id} is not the approved decision.")
        if self.option.id != record.winner:
            found.append(f"{self.option.id} is not the record's winner. {self.option.reason}")
        if self.option.cases and (burst := self.option.cases.base.burst):
            found.append(f"This deploys the first owned nodes alone. Route the rest to {burst.to}.")
        if record.status != "decided":
            found.append(" ".join([f"The decision is {record.status}.", *record.to_settle[:1]]))
        return found
