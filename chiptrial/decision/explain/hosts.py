"""What a record says of hosts that drifted, and of hosts that are unlike each other."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from chiptrial.decision.cost.entries import Entry
from chiptrial.decision.explain.capacities import winner_if_faster
from chiptrial.decision.explain.wording import listed
from chiptrial.decision.ranking.scoring import NOBODY, Ranking
from chiptrial.spec.record.results import CandidateResult
from chiptrial.stats.host_drift import KERNEL_DRIFT

_NAMES_ONE_MODEL = re.compile(r"\bmodel \w|\b\d\w{2,}\b", re.IGNORECASE)  # as 7763 and 7R13 do


class Doubt(NamedTuple):
    text: str
    is_open: bool  # a reason not to sign; otherwise a warning


def host_doubts(ranking: Ranking) -> list[Doubt]:
    return [*_drifts(ranking), *_unlike_hosts(ranking), *_vague_offer(ranking)]


def _drifts(ranking: Ranking) -> Iterator[Doubt]:
    for result in {entry.result.name: entry.result for entry in ranking.entries}.values():
        if not (result.host_speed and (drifted := result.host_speed.drifted)):
            continue
        steps = listed([f"{each.step} ({each.slowdown:.2f} times)" for each in drifted])
        found = (
            f"The host of {result.name} was slower than at its best around "
            f"the step{'s' * (len(drifted) > 1)} {steps}."
        )
        times, winner = max(each.slowdown for each in drifted), ranking.winner
        if _rests_on_speed(result):
            winner = winner_if_faster(ranking, result.name, times)
        if winner == ranking.winner:
            yield Doubt(f"{found} A drift of that size does not change the winner.", False)
            continue
        passing = "" if result.verdict == "pass" else ", and then passes its gates"
        yield Doubt(
            f"{found} {ranking.id_of(winner) or 'No option'} wins if {result.name} is that much "
            f"faster{passing}. Run it again when the host is quiet, which takes such steps "
            "again. If it stays slower, run `chiptrial clean`, so that all are measured alike.",
            True,
        )


def _rests_on_speed(result: CandidateResult) -> bool:
    """Not so for one that was stopped, or that wrong answers keep from passing."""
    unmet = {gate.name.partition(".")[0] for gate in result.gates if gate.verdict != "pass"}
    return result.verdict == "pass" or bool(unmet and "quality" not in unmet)


def _unlike_hosts(ranking: Ranking) -> Iterator[Doubt]:
    """Hosts may well differ. It matters where one name or one priced node makes them look alike."""
    by_host = defaultdict(list)
    for entry in filter(_ran_on_its_host, ranking.entries):
        assert entry.result.host
        by_host[entry.result.host.id].append(entry)
    for ours, theirs in itertools.combinations(by_host.values(), 2):
        one, other = ours[0].result.host, theirs[0].result.host
        assert one
        assert other
        if one.cpu != other.cpu and not _offers(ours) & _offers(theirs):
            continue
        hosts = f"two hosts called {one.cpu}" if one.cpu == other.cpu else "two hosts"
        found = f"{_names(ours)} ran on one of {hosts}, and {_names(theirs)} on the other."
        told = one.processor_differences(other)
        if differences := [*(told or ()), *_kernel_difference(ours, theirs)]:
            found += f" They differ: {'; '.join(differences)}."
            on_cpus = sorted(_offers(ours, "cpu") & _offers(theirs, "cpu"))
            if on_cpus and one.processor and other.processor:
                remedy = f"They cannot both be {listed(on_cpus)}. Measure all on the node priced."
                yield Doubt(f"{found} {remedy}", True)
            else:
                yield Doubt(found, False)
        elif told is None:
            unknown = "The processor's family and model are not recorded, so they may differ."
            yield Doubt(f"{found} {unknown}", False)


def _ran_on_its_host(entry: Entry) -> bool:
    result = entry.result
    is_local = "url" not in result.deployment.settings and not entry.offer.api
    return bool(result.host and result.evidence == "measured" and is_local)


def _offers(entries: list[Entry], device: str | None = None) -> set[str]:
    return {each.offer.id for each in entries if device in (None, each.result.deployment.device)}


def _names(entries: list[Entry]) -> str:
    return listed(list(dict.fromkeys(each.result.name for each in entries)))


def _kernel_difference(ours: list[Entry], theirs: list[Entry]) -> Iterator[str]:
    """It tells apart two hosts that hide their clocks."""
    one, other = (
        min(
            (s for each in entries if (s := each.result.host_speed) and s.drifted is not None),
            key=lambda speed: speed.kernel_ms,
            default=None,
        )
        for entries in (ours, theirs)
    )
    if not (one and other and one.kernel == other.kernel):
        return
    if max(one.kernel_ms, other.kernel_ms) > KERNEL_DRIFT * min(one.kernel_ms, other.kernel_ms):
        yield f"a fixed kernel took {one.kernel_ms:.1f} ms against {other.kernel_ms:.1f}"


def _vague_offer(ranking: Ranking) -> Iterator[Doubt]:
    if ranking.winner == NOBODY or not _ran_on_its_host(entry := ranking.entries[ranking.winner]):
        return
    host, priced = entry.result.host, entry.offer.cpu
    if not (priced and host and host.processor and entry.result.deployment.device == "cpu"):
        return
    if not _NAMES_ONE_MODEL.search(priced.partition("@")[0]):
        yield Doubt(
            f"The cpu of {entry.offer.id}, {priced}, is a name that unlike processors share. "
            f"{entry.result.name} was measured on {host.processor.identity}. Check that the node "
            "has that one, and add its family and model to the offer's cpu.",
            False,
        )
