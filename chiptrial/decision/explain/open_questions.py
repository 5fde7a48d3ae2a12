"""Each reason not to sign yet, with what would settle it."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator

from chiptrial.decision.cost.entries import Entry
from chiptrial.decision.explain.capacities import flips_within_intervals
from chiptrial.decision.explain.wording import figure, listed, sentence, speed
from chiptrial.decision.gates.generation import unequal_work
from chiptrial.decision.gates.options import node_mismatches
from chiptrial.decision.ranking.scoring import Ranking
from chiptrial.decision.ranking.sizing import KindSizing
from chiptrial.spec.profiles import PROFILES
from chiptrial.spec.record.results import CandidateResult
from chiptrial.spec.record.schema import Option, RecordContext

# Evidence holds only the words in which a target was refused.
_WRONG_TARGET = re.compile(r"\S+ (cannot train|does not generate text|serves only)\b")
# A target that only compiles does the same on every host, so its reason names none to go to.
_ONLY_COMPILES = re.compile(r"It compiled, and nothing ran\.(?!.*chiptrial measure)", re.DOTALL)


def has_wrong_target(result: CandidateResult) -> bool:
    """Whether its target cannot do this work at all, so that measuring elsewhere is no remedy."""
    return result.verdict == "not_measured" and bool(_WRONG_TARGET.match(result.reason))


def to_settle(ranking: Ranking, options: list[Option], context: RecordContext) -> list[str]:
    candidates = ranking.by_candidate.values()
    return [
        *filter(None, (_unsettled_candidate(entry, ranking.sizing) for entry in candidates)),
        *_unsettled_options(options),
        *(
            f"{entry.result.name} is a stand-in, which says nothing of the API that it is priced "
            "as. Measure the real one, at its url."
            for entry in candidates
            if entry.candidate.is_stand_in
        ),
        *unequal_work([entry.result for entry in candidates]),
        *_short_profile(context),
        *_open_intervals(ranking),
        *_other_nodes(ranking),
        *_rate_not_shown(ranking),
    ]


def why_none_wins(options: list[Option]) -> str:
    counts = Counter(option.verdict for option in options)
    labels = {"fail": "failed", "inconclusive": "inconclusive", "not_measured": "not measured"}
    tally = [f"{counts[verdict]} {labels[verdict]}" for verdict in sorted(counts)]
    return f"No option passes every gate: {listed(tally)}."


def gates_in_the_way(results: list[CandidateResult], options: list[Option]) -> list[str]:
    """What would let a failed option through, when none passes."""
    own_gates = {result.name: result.gates for result in results}
    failing = defaultdict(list)
    for option in options:
        gates = [*own_gates.get(option.candidate, []), *option.gates]
        for name in dict.fromkeys(gate.name for gate in gates if gate.verdict == "fail"):
            failing[name].append(str(option.id))
    blocked = [
        f"The gate {name} stops {listed(names)}. Add an option that meets it, or revise the gate."
        for name, names in failing.items()
    ]
    broken = [
        f"{result.name} failed before its gates. {sentence(result.reason)} Mend that and run again."
        for result in results
        if result.verdict == "fail" and all(gate.verdict != "fail" for gate in result.gates)
    ]
    return blocked + broken


def _unsettled_candidate(entry: Entry, sizing: KindSizing) -> str:
    result, verdict = entry.result, entry.verdict
    if verdict == "not_measured" and result.stopped_in_race:
        remedy = "Run it again: its trial goes on from where it stopped."
        return "" if result.outpriced else f"{result.name}: {result.reason} {remedy}"
    if has_wrong_target(result):
        return f"{result.name} needs another target: {result.reason}"
    if verdict == "not_measured" and _ONLY_COMPILES.match(result.reason):
        return f"{result.name} was not measured. {result.reason}"
    if verdict == "not_measured":
        return (
            f"{result.name} was not measured. Measure it on a host that has its device "
            f"(chiptrial measure WORKLOAD --only {result.name} --out FILE), or remove it."
        )
    if verdict != "inconclusive":
        return ""
    gates = [
        gate.name + (f" (about {gate.more_samples:,} more samples)" if gate.more_samples else "")
        for gate in result.gates
        if gate.verdict == "inconclusive"
    ]
    cause = f" on {listed(gates)}." if gates else f". {sentence(result.reason)}"
    return f"{result.name} is inconclusive{cause} {sizing.more_evidence}"


def _unsettled_options(options: list[Option]) -> Iterator[str]:
    waiting = defaultdict(list)
    for option in options:
        for gate in option.gates:
            is_open = option.cases or gate.name == "token_counts"
            if option.verdict != "fail" and gate.verdict != "pass" and is_open:
                waiting[gate.name, gate.detail].append(str(option.id))
    for (name, detail), names in waiting.items():
        yield f"The gate {name} cannot be judged for {listed(names)}: {detail}. Supply that figure."


def _short_profile(context: RecordContext) -> Iterator[str]:
    if PROFILES[context.profile].by_point_estimates:
        yield (
            "The smoke profile judges by point estimates from few samples, with no confidence. "
            "Run the standard profile."
        )
    elif context.profile == "quick":
        yield "The quick profile measures one start of each candidate. Run the standard profile."


def _open_intervals(ranking: Ranking) -> Iterator[str]:
    for flip in flips_within_intervals(ranking):
        candidate = flip.input.removeprefix("candidates.").removesuffix(".capacity_rps")
        yield (
            f"{flip.outcome if flip.new_winner else 'No option wins'} if the capacity of "
            f"{candidate} is "
            f"{speed(ranking.sizing, flip.flips_at)}, which is within its measured "
            "interval. A longer profile narrows the interval."
        )


def _other_nodes(ranking: Ranking) -> Iterator[str]:
    entries = [ranking.entries[option] for option in ranking.passing]
    for side in entries[0].sides if entries else ():
        if mismatches := node_mismatches(side):
            yield (
                f"The node priced for {side.id} is not shown to be the one measured: "
                f"{'; '.join(mismatches)}. "
                "Measure on that node, and name its processor in the offer."
            )
    if others := [str(entry.id) for entry in entries[1:] if node_mismatches(entry)]:
        yield (
            f"Other nodes priced are not shown to be those measured: {listed(others)}. "
            "Measure on them; each option's notes say what differs."
        )


def _rate_not_shown(ranking: Ranking) -> Iterator[str]:
    """No fleet is sized for a hosted API, so nothing else shows that it takes the peak."""
    for option in ranking.passing:
        entry = ranking.entries[option]
        api, measured_rps = entry.offer.api, entry.result.capacity_rps or 0
        if api is None or api.max_rps or api.max_tokens_per_minute:
            continue
        peak_rps = ranking.bills["high"].usage.peak_rps[:, 0, option].max()
        if peak_rps > measured_rps:
            yield (
                f"{entry.id} was measured up to {figure(measured_rps)} requests/s, and demand may "
                f"reach {figure(peak_rps)}. State the account's rate limit as api.max_rps."
            )
