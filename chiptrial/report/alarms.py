"""What was measured and should worry a buyer, whether or not a gate asked for it."""

from collections.abc import Iterator

from chiptrial.decision.explain.wording import listed
from chiptrial.report.source import KindReport
from chiptrial.report.text import counted, percent, size
from chiptrial.spec.record.results import CandidateResult, QualityResult, Resources
from chiptrial.spec.record.schema import Record

HEADING = "Measured, and alarming"
_FAILED_SHARE = 0.01  # the default of gates.max_error_rate
_SHARE_OF_REFERENCE = 0.95
_HEADROOM = 0.05
_GROWTH_AN_HOUR = 0.5  # of what it held at the end


def alarms(record: Record, kind: KindReport) -> list[str]:
    """Of each candidate that is recommended."""
    names = {option.candidate for option in (record.winner, *record.tied_with) if option}
    return [
        f"{result.name} {alarm}"
        for result in record.candidates
        if result.name in names
        for alarm in (*kind.alarms(result), *_of_any_kind(result))
    ]


def failures(failed: int, count: int, noun: str, when: str) -> Iterator[str]:
    if failed > count * _FAILED_SHARE:
        yield f"failed {failed:,} of {counted(count, noun)} {when}."


def _of_any_kind(result: CandidateResult) -> Iterator[str]:
    for quality in filter(None, (result.quality, *result.other_quality)):
        yield from _quality(quality)
    if (operators := result.cpu_fallback_operators) and result.deployment.device != "cpu":
        yield f"ran {listed(operators)} on the CPU, and not on its device."
    if result.resources:
        yield from _memory(result.resources)


def _quality(quality: QualityResult) -> Iterator[str]:
    """Only of answers that are right or wrong, since another metric may be better when lower."""
    right, of_reference, peak = quality.correct, quality.reference_correct, quality.at_peak
    if right is None:
        return
    if of_reference and right < of_reference * _SHARE_OF_REFERENCE:
        yield f"got {right:,} of {quality.rows:,} rows right, and the reference {of_reference:,}."
    if peak and peak.value < peak.without_load * _SHARE_OF_REFERENCE:
        yield f"scored {percent(peak.value)} at peak load, and {percent(peak.without_load)} idle."


def _memory(resources: Resources) -> Iterator[str]:
    free = [run.device.headroom for run in resources.runs if run.device]
    if (least := min((each for each in free if each is not None), default=1)) < _HEADROOM:
        yield f"left only {percent(least, 2)} of its device's memory free."
    for growth in resources.growth:
        is_memory = growth.name != "kv_cache_share"  # which a server fills by design
        if is_memory and growth.per_hour and growth.per_hour > growth.last * _GROWTH_AN_HOUR:
            yield (
                f"held {size(growth.last)} of memory, which was still growing by "
                f"{size(growth.per_hour)} an hour when its run ended."
            )
