"""Every gate with its verdict, the gates before any change, and quality against the reference."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from chiptrial.report.blocks import (
    ABSENT,
    UNMEASURED,
    Axis,
    Bar,
    Cell,
    Section,
    Table,
    cells,
    in_groups,
    side_by_side,
    verdict_cell,
)
from chiptrial.report.names import Name, gate_name, gate_words, metric_words
from chiptrial.report.source import ReportSource, caution
from chiptrial.report.summary import option_cell
from chiptrial.report.text import VERDICTS, counted, percent, setting
from chiptrial.spec.record.results import CandidateResult, QualityResult
from chiptrial.spec.record.schema import Record
from chiptrial.spec.workload.gates import GateResult, QualityGate

GateKey = tuple[str, int]  # a name, and which of the gates with that name
_SHARE = Name("", "%")


def gates(source: ReportSource) -> Section:
    record = source.record
    rule = (
        "Each gate was judged by its point estimate, whatever its bounds."
        if caution(record)
        else f"A measured gate passes only if its {percent(source.confidence)} confidence bound "
        "does, and is inconclusive while its bounds lie on both sides of the limit."
    )
    by_candidate = [_on_candidates(group, record) for group in in_groups(record.candidates)]
    unstated = "; ".join(map(gate_words, record.gates_not_applied))
    return Section(
        "Gates",
        f"One failed gate rules an option out, whatever it costs. {rule}",
        tables=[*by_candidate, *_on_options(record), *_history(record)],
        notes=[f"Not stated, so not applied: {unstated}."] if unstated else [],
    )


def _keyed(results: list[GateResult]) -> dict[GateKey, GateResult]:
    seen: Counter[str] = Counter()
    keyed = {}
    for gate in results:
        keyed[gate.name, seen[gate.name]] = gate
        seen[gate.name] += 1
    return keyed


def _on_candidates(group: Sequence[CandidateResult], record: Record) -> Table:
    columns = [_keyed(result.gates) for result in group]
    stated = {key: gate for column in columns for key, gate in column.items()}
    rows = [cells(Cell("All gates", style="strong"), *(verdict_cell(c.verdict) for c in group))]
    for key, gate in stated.items():
        name = gate_name(gate.name, record.currency)
        found = (_judged(column[key], name) if key in column else UNMEASURED for column in columns)
        rows.append(cells(Cell(name.label, _limit(gate, name)), *found))
    return Table(cells("Gate", *(result.name for result in group)), rows, even=True)


def _on_options(record: Record) -> Iterator[Table]:
    by_option = [{gate.name: gate for gate in option.gates} for option in record.options]
    names = [cells("Option", *(option_cell(option, record) for option in record.options))]
    for group in in_groups(list(dict.fromkeys(key for found in by_option for key in found))):
        columns = [
            _column([found.get(key) for found in by_option], gate_name(key, record.currency))
            for key in group
        ]
        head, *rows = map(list, zip(*names, *columns, strict=True))
        caption = "A dash: the gate does not apply to that offer."
        has_dash = any(ABSENT in column for column in columns)
        yield Table(head, rows, "Gates on each option", caption * has_dash, even=True)


def _column(results: list[GateResult | None], name: Name) -> list[Cell]:
    """The limit goes in the heading, unless offers have limits of their own."""
    limits = {_limit(gate, name) for gate in results if gate}
    shared = limits.pop() if len(limits) == 1 else ""
    return [Cell(name.label, shared), *(_held(gate, name, not shared) for gate in results)]


def _limit(gate: GateResult, name: Name) -> str:
    if isinstance(gate.threshold, str):
        return f"required: {gate.threshold}"
    floors = ("quality", "availability", "replicas_per_node")
    is_floor = any(part in floors or part.startswith("min_") for part in gate.name.split("."))
    is_floor = is_floor and not gate.name.endswith((".length", ".max"))
    digits = 8 if name.unit == "%" else 4  # a share is as it was stated, such as 99.995%
    return f"{'at least' if is_floor else 'at most'} {name.show(gate.threshold, digits)}"


def _observed(gate: GateResult, name: Name) -> str:
    outcome = VERDICTS[gate.verdict]
    if isinstance(gate.observed, float) and isinstance(gate.threshold, float):
        return f"{outcome}: {name.apart(gate.observed, gate.threshold)[0]}"
    return outcome if gate.observed is None else f"{outcome}: {name.show(gate.observed)}"


def _judged(gate: GateResult, name: Name) -> Cell:
    more = f"about {gate.more_samples:,} more samples would settle it" if gate.more_samples else ""
    interval = name.interval(gate.lower, gate.upper)
    notes = [interval and f"interval {interval}", gate.detail, more]
    return Cell(_observed(gate, name), "; ".join(filter(None, notes)), gate.verdict)


def _held(gate: GateResult | None, name: Name, with_limit: bool) -> Cell:
    if gate is None:
        return ABSENT
    note = gate.detail if gate.observed is None or "power" in gate.name else ""  # says whose figure
    return Cell(_observed(gate, name), note or _limit(gate, name) * with_limit, gate.verdict)


def _history(record: Record) -> list[Table]:
    history = record.context.gates_history
    if len(history) < 2:
        return []
    versions = [dict(_flattened(version.gates)) for version in history]
    keys = dict.fromkeys(key for version in versions for key in version)
    columns = []
    for index, (version, stated) in enumerate(zip(history, versions, strict=True)):
        before = versions[max(index - 1, 0)]
        title = "In force" if index == len(history) - 1 else f"Version {index + 1}"
        heading = Cell(title, f"since {version.since:%Y-%m-%d %H:%M}, {version.sha256[:12]}")
        columns.append((heading, {k: _stated(stated.get(k), before.get(k)) for k in keys}))
    return side_by_side("Gate", columns, "The gates changed after evidence existed")


def _stated(value: str | None, before: str | None) -> Cell:
    text = "not stated" if value is None else value
    return Cell(text) if value == before else Cell(text, "changed", "strong")


def _flattened(values: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in values.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        elif value is not None:
            yield f"{prefix}{key}", setting(value)


def quality(source: ReportSource) -> Section:
    gates, named = source.workload.gates.quality_gates, source.workload.reference
    tables = [_quality_table(source, gate) for gate in gates] or [_quality_table(source, None)]
    reference = f"the candidate {named}" if named else "the unoptimised model"
    return Section(
        "Quality",
        f"Scored on {source.record.context.dataset.file}, through each candidate's own server. "
        + f"The reference is {reference} on the same rows." * source.workload.gates.needs_reference,
        tables=[table for table in tables if table],
    )


def _quality_table(source: ReportSource, gate: QualityGate | None) -> Table | None:
    candidates = source.record.candidates
    scored = {
        each.name: found
        for each in candidates
        for found in (each.quality, *each.other_quality)
        if found and found.name == (gate.name if gate else "quality")
    }
    if not scored:
        return None
    judged = {c.name: g for c in candidates for g in c.gates if gate and g.name == gate.result_name}
    shares = [
        share
        for each in judged.values()
        for share in (each.lower, each.observed, each.upper, each.threshold)
        if isinstance(share, float)
    ]
    axis = Axis.linear("", [*shares, 1], from_zero=False)
    metric, title = next(iter(scored.values())).metric, ""
    head = cells("Candidate", metric_words(metric, is_heading=True), "Reference", "Same answer")
    if gate and gate.min_of_reference:
        limit = f"the line is the limit, {percent(gate.min_of_reference, 4)}"
        head += cells(Cell("Share of the reference", limit), "Gate")
    if gate and (gate.name != "quality" or gate.dataset):
        title = f"The gate {gate.name}" + (f", on {gate.dataset.path}" if gate.dataset else "")
    rows = [
        cells(name, *_scores(scored.get(name)), *_against_gate(judged.get(name), axis))[: len(head)]
        for name in (each.name for each in candidates)
    ]
    if any(each.at_peak for each in scored.values()):
        head += cells(Cell("At peak load", "a sample of the rows"))
        for row, candidate in zip(rows, candidates, strict=True):
            row += cells(_at_peak(scored.get(candidate.name)))
    return Table(head, rows, title, numeric=range(1, 5))


def _at_peak(quality: QualityResult | None) -> Cell:
    if quality is None or (sample := quality.at_peak) is None:
        return ABSENT
    style = ".4f" if quality.correct is None else ".2%"
    note = f"{sample.without_load:{style}} without load, on the same {sample.rows:,}"
    return Cell(format(sample.value, style), note)


def _scores(quality: QualityResult | None) -> list[Cell]:
    if quality is None:
        return [UNMEASURED, ABSENT, ABSENT]

    def score(value: float, right: int | None) -> Cell:
        if right is None:
            return Cell(f"{value:.4f}", f"on {counted(quality.rows, 'row')}")
        return Cell(f"{value:.2%}", f"{right:,} of {quality.rows:,} right")

    return [
        score(quality.value, quality.correct),
        ABSENT
        if quality.reference is None
        else score(quality.reference, quality.reference_correct),
        ABSENT if quality.agreement is None else Cell(f"{quality.agreement:.2%}"),
    ]


def _against_gate(gate: GateResult | None, axis: Axis) -> list[Cell]:
    if gate is None:
        return [ABSENT, ABSENT]
    if not isinstance(gate.observed, float):
        return [ABSENT, verdict_cell(gate.verdict, gate.detail)]
    ends = (gate.observed if end is None else end for end in (gate.lower, gate.upper))
    low, high = map(axis.at, ends)
    bar = Bar(low, high, axis.at(gate.observed), axis.at(float(gate.threshold)))
    share = Cell(f"{gate.observed:.2%}", _SHARE.interval(gate.lower, gate.upper), bar=bar)
    return [share, verdict_cell(gate.verdict)]
