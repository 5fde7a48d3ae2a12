"""A language model's token counts and speed, and whether it did the same work as the others."""

from collections.abc import Iterator

import numpy as np

from chiptrial.spec.builds import Build
from chiptrial.spec.candidate import Deployment
from chiptrial.spec.evidence.schema import CandidateEvidence, Evidence
from chiptrial.spec.evidence.tables import Floats, Requests
from chiptrial.spec.record.results import CandidateResult
from chiptrial.spec.workload.generation import Generation, GenerationEvidence, GenerationResult
from chiptrial.spec.workload.schema import Workload

_LENGTH_TOLERANCE = 0.02
_OWN_ENDING_TOLERANCE = 0.1
_ENOUGH_OF_PEAK, _BY_CHANCE = 0.9, 3  # a share, and standard deviations
_UNLIKE_TOLERANCE = 0.05  # two programs may split a rare word differently


def generation_result(evidence: Evidence) -> GenerationResult | None:
    found, every_run = evidence.about.generation, evidence.about.runs
    # A capacity search overloads on purpose, so its rows count only where there are no others.
    runs = [run for run in every_run if run.kind not in ("capacity", "failure")] or every_run
    if not (found and found.asked_output_tokens and runs):
        return None
    rows = _answered(Requests.join([evidence.tables[run.file] for run in runs]))
    if not len(rows):
        return None
    lengths = np.array(found.asked_output_tokens)
    asked, given = (
        float(lengths[rows.input_row % len(lengths)].mean()),
        float(rows.output_tokens.mean()),
    )
    peak = [_answered(table) for _, table in evidence.runs("peak")]
    tpot_ms = _median([table.tpot_ms for table in peak])
    stated, deployment = (
        evidence.about.conditions.generation or Generation(),
        evidence.about.deployment,
    )
    is_forced, may_cache = stated.ignore_eos and not deployment.model, stated.shares_prefixes
    unequal = [
        *(_other_length(deployment, asked, given) if is_forced else ()),
        *_other_prompts(found),
    ]
    return GenerationResult(
        input_tokens=float(rows.input_tokens.mean()) if rows.input_tokens.all() else None,
        output_tokens=given,
        asked_output_tokens=asked,
        may_end_sooner=not stated.ignore_eos,
        cached_input_share=rows.share_of("cached_input_tokens") if may_cache else None,
        cache_write_share=rows.share_of("cache_write_tokens") if may_cache else None,
        reasoning_share=rows.share_of("reasoning_tokens"),
        tokens_per_s_per_user=1000 / tpot_ms if tpot_ms else None,
        ttft_ms=_median([table.ttft_ms for table in peak]),
        unequal=[*unequal, *_short_of_peak(evidence)],
        longest_context=found.longest_context,
        server=found.server,
    )


def as_started(about: CandidateEvidence) -> Build | None:
    """A server takes its settings when it starts, after any search has chosen among them."""
    if about.build is None or about.generation is None:
        return about.build
    settings = about.build.settings | about.generation.settings
    return about.build.model_copy(update={"settings": settings})


def unequal_work(results: list[CandidateResult]) -> Iterator[str]:
    """Reasons not to sign. A candidate that has failed cannot have won by them."""
    for result in results:
        if result.generation and result.verdict != "fail":
            for flaw in result.generation.unequal:
                yield f"{result.name} did other work than the workload states: {flaw}"
    shares = {  # of the tokens asked for, since each rate reaches other rows
        result.name: found.output_tokens / found.asked_output_tokens
        for result in results
        if (found := result.generation) and found.may_end_sooner
        if result.verdict != "fail" and not result.deployment.model
    }
    longest = max(shares, key=shares.__getitem__, default="")
    for name, share in shares.items():
        if (shortfall := 1 - share / shares[longest]) > _OWN_ENDING_TOLERANCE:
            yield (
                f"{name}'s answers under load were {shortfall:.0%} shorter than {longest}'s, "
                "which flatters its speed. Find out why the same model ends them sooner there."
            )


def other_models(workload: Workload) -> Iterator[str]:
    skipped = [g.result_name for g in workload.gates.quality_gates if not g.suits_other_models]
    for candidate in (each for each in workload.candidates if each.model):
        yield (
            f"The models differ: {candidate.name} serves {candidate.model}, not "
            f"{workload.model.id}. It counts its own tokens and ends its own answers, and only the "
            "quality gates show how good those are."
            + f" It is not held to {', '.join(skipped)}."
            * bool(skipped)
        )


def judged_by_models(workload: Workload) -> Iterator[str]:
    for gate in workload.gates.quality_gates:
        if gate.judge:
            yield (
                f"The scores of {gate.result_name} are model-labelled, by {gate.judge.model}. "
                "Their bounds leave out the judge's own errors."
            )


def _answered(rows: Requests) -> Requests:
    return rows.where(rows.succeeded & ~rows.warmup)


def _median(parts: list[Floats]) -> float | None:
    values = np.concatenate([[], *parts])
    known = values[np.isfinite(values)]
    return float(np.median(known)) if len(known) else None


def _short_of_peak(evidence: Evidence) -> Iterator[str]:
    """Conversations that outlast the warm-up have not yet reached their rate."""
    runs = [(run, rows.steady()) for run, rows in evidence.runs("peak")]
    runs = [(run, rows) for run, rows in runs if rows.turn.any()]
    planned = sum(run.rate_rps * run.replicas * np.ptp(rows.scheduled_s) for run, rows in runs)
    sent, opened = sum(len(r) for _, r in runs), sum(int((r.turn == 0).sum()) for _, r in runs)
    if sent < planned * min(_ENOUGH_OF_PEAK, 1 - _BY_CHANCE / np.sqrt(opened + 1)):
        yield (
            f"its peak run had {sent / planned:.0%} of the turns that were planned, since its "
            "conversations had not settled. Use a longer profile."
        )


def _other_length(deployment: Deployment, asked: float, given: float) -> Iterator[str]:
    remedy = "Use a server that takes ignore_eos, or ask for as many tokens as it gives."
    if deployment.settings.get("speculative"):
        remedy = "Set generation.ignore_eos: false, so that the others' answers end as its do."
    if abs(given / asked - 1) > _LENGTH_TOLERANCE:
        averaged = f"averaged {given:.4g} tokens of the {asked:.4g} asked for"
        yield f"its answers under load {averaged}. {remedy}"


def _other_prompts(found: GenerationEvidence) -> Iterator[str]:
    if found.prompts_unlike > _UNLIKE_TOLERANCE * found.prompts_checked:
        yield (
            f"it made {found.prompts_unlike:,} of {found.prompts_checked:,} prompts another "
            "length, so its chat template or tokenizer differs. Give it the workload's."
        )
