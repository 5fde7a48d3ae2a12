"""A candidate's quality figures and gates, from its scores and the reference's."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from chiptrial.decision.gates.verdicts import Judge, unsettled
from chiptrial.spec.evidence.scores import CLASS_METRICS, CLASSES, NO_LABEL, Scores, at_peak_file
from chiptrial.spec.record.results import QualityResult, ScoreAtPeak
from chiptrial.spec.workload.gates import GateResult, Gates, QualityGate
from chiptrial.stats.scores import (
    is_worse,
    judge_length,
    judge_limits,
    judge_scores,
    moved_rows,
    summarise_scores,
)


@dataclass(frozen=True)
class Quality:
    judge: Judge
    stated: Gates
    references: dict[str, Scores]  # by gate

    def results(self) -> list[QualityResult]:
        """One for each gate that was scored, or for the task's own metric if none is stated."""
        shown = [
            (gate.name, self._table_of(gate), gate.metric) for gate in self.stated.quality_gates
        ]
        if self.stated.quality is None:
            tables = self.judge.evidence.scores
            shown = [(_name_of(table), table, _metric_of(tables[table])) for table in tables]
        return [result for each in shown if (result := self._result(*each))]

    def gates(self) -> list[GateResult]:
        applied = (g for g in self.stated.quality_gates if self._is_like or g.suits_other_models)
        return [result for gate in applied for result in self._judged(gate)]

    def changes_since(self, earlier: "Quality") -> dict[str, tuple[int, int, bool]]:
        """Where a row is right or wrong: how many fell, how many rose, and whether it is worse."""
        found = {}
        for result in (each for each in self.results() if each.correct is not None):
            stated = (each for each in self.stated.quality_gates if each.name == result.name)
            gate = next(stated, None) or QualityGate(metric=result.metric, min_of_reference=1)
            table = self._table_of(gate)
            (now, theirs), (before, _) = (q._pair(table, gate.metric) for q in (self, earlier))
            if now and before and len(now.value) == len(before.value):
                pair = now, before, theirs or before, gate
                found[result.name] = *moved_rows(*pair), is_worse(*pair, self.judge.slo.confidence)
        return found

    @property
    def _is_like(self) -> bool:
        """Whether it serves the reference's own model."""
        return self.judge.evidence.about.deployment.model is None

    def _result(self, name: str, table: str, metric: str) -> QualityResult | None:
        ours, theirs = self._pair(table, metric)
        is_whole = theirs or not self.stated.needs_reference
        result = summarise_scores(name, ours, theirs) if ours and is_whole else None
        if result and theirs and table == CLASSES:
            same = self.judge.evidence.scores[table].value == self.references[table].value
            return result.model_copy(update={"agreement": float(same.mean())})
        gate = next((each for each in self.stated.quality_gates if each.name == name), None)
        if not (result and gate and ours):
            return result
        by = gate.judge and gate.judge.model
        return result.model_copy(
            update={"labelled_by": by, "at_peak": self._at_peak(gate, ours, theirs)}
        )

    def _at_peak(
        self, gate: QualityGate, ours: Scores, theirs: Scores | None
    ) -> ScoreAtPeak | None:
        if (found := self._sample(gate, ours, theirs)) is None:
            return None
        loaded, before = (summarise_scores(gate.name, each, found[2]) for each in found[:2])
        if not (loaded and before):
            return None
        return ScoreAtPeak(rows=loaded.rows, value=loaded.value, without_load=before.value)

    def _sample(
        self, gate: QualityGate, ours: Scores, theirs: Scores | None
    ) -> tuple[Scores, Scores, Scores] | None:
        """Some rows' scores: at peak load, without load, and the reference's."""
        file = at_peak_file(gate.name)
        if (columns := self.judge.evidence.others.get(file)) is None:
            return None
        rows = (sample := Scores.in_columns(columns, file)).first_row
        return (
            sample.at(np.arange(len(rows), dtype=np.int32)),
            ours.at(rows),
            (theirs or ours).at(rows),
        )

    def _against_limits(
        self, gate: QualityGate, ours: Scores, theirs: Scores
    ) -> Iterator[GateResult]:
        how = gate, self.judge.slo.confidence, self.judge.by_point_estimates
        yield from [judge_scores(ours, theirs, *how)] if gate.min_of_reference else ()
        yield from judge_limits(ours, theirs, *how) if gate.limits else ()

    def _judged_at_peak(
        self, gate: QualityGate, ours: Scores, theirs: Scores | None
    ) -> Iterator[GateResult]:
        """The sample is too small to settle most gates, so it is judged only if load harmed it."""
        found = self._sample(gate, ours, theirs)
        if found and is_worse(*found, gate, self.judge.slo.confidence):
            for result in self._against_limits(gate, found[0], found[2]):
                name = result.name.replace(gate.result_name, f"{gate.result_name}.at_peak", 1)
                detail = f"its answers are worse at peak load, where {result.detail}"
                yield result.model_copy(update={"name": name, "detail": detail})

    def _judged(self, gate: QualityGate) -> Iterator[GateResult]:
        ours, theirs = self._pair(self._table_of(gate), gate.metric)
        if ours and ours.metric == gate.label and (theirs or not gate.needs_reference):
            yield from self._against_limits(gate, ours, theirs or ours)
            if theirs and gate.min_of_reference and self._is_like:
                yield from judge_length(ours, theirs, gate)
            yield from self._judged_at_peak(gate, ours, theirs)
            return
        detail = "no row was scored"
        if ours := self.judge.evidence.scores.get(gate.name):
            detail = "the reference has no scores for these rows"
            if ours.metric != gate.label:
                detail = f"it was scored by {ours.metric}, not by {gate.label}"
        if gate.min_of_reference:
            yield unsettled(gate.result_name, gate.min_of_reference, detail)
        for key, limit in gate.limits.items():
            yield unsettled(f"{gate.result_name}.{key}", limit, detail)

    def _table_of(self, gate: QualityGate) -> str:
        is_of_classes = gate.metric in CLASS_METRICS and gate.dataset is None
        return (
            CLASSES if is_of_classes and gate.name not in self.judge.evidence.scores else gate.name
        )

    def _pair(self, table: str, metric: str) -> tuple[Scores | None, Scores | None]:
        """Its scores, and the reference's if those are of the same rows."""
        ours, theirs = self.judge.evidence.scores.get(table), self.references.get(table)
        if not (ours and theirs) or (ours.metric, len(ours.value)) != (
            theirs.metric,
            len(theirs.value),
        ):
            theirs = None
        if table == CLASSES:
            return ours and ours.by(metric), theirs and theirs.by(metric)
        return ours, theirs


def _name_of(table: str) -> str:
    return "quality" if table == CLASSES else table


def _metric_of(scores: Scores) -> str:
    if scores.metric != CLASSES:
        return scores.metric
    return "agreement" if (scores.label == NO_LABEL).all() else "accuracy"
