"""What changed between two records, and which change moved the winner."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from chiptrial.decision.ranking.scoring import rank_options
from chiptrial.decision.ranking.sizing import KindSizing
from chiptrial.errors import InputError
from chiptrial.spec.base import Spec
from chiptrial.spec.builds import Host
from chiptrial.spec.prices.schema import PART_PRICES, Prices
from chiptrial.spec.processor import NOT_RECORDED, Processor
from chiptrial.spec.record.results import CandidateResult
from chiptrial.spec.record.schema import OptionId, Record, Status
from chiptrial.spec.workload.gates import Verdict
from chiptrial.spec.workload.named_offers import named_offers
from chiptrial.spec.workload.schema import Workload

Place = tuple[str, ...]
Tree = dict[str, Any]

_KINDS = {
    **dict.fromkeys(("offers", "currency", "as_of", "exchange_rates"), "price"),
    **{name: name for name in ("model", "dataset", "demand", "software", "evidence")},
    "date": "age",
}
_SCALE = (("demand", "daily_requests"), ("demand", "peak_rps"))
# Beside speed, the findings that can move a winner, each with the field of a result that holds it.
_DECIDING = {
    "verdict": "verdict",
    "input_tokens": "generation",
    "output_tokens": "generation",
    **dict.fromkeys(PART_PRICES, "generation"),
    "power_w": "resources",
}


class InputChange(Spec):
    kind: str
    input: str
    before: Any
    after: Any
    decisive: bool  # this change alone turns the first record's winner into the second's


class Summary(Spec):
    id: str
    status: Status
    winner: OptionId | None
    currency: str


class Standing(Spec):
    verdict: Verdict
    total: float | None  # of the base case


class OptionChange(Spec):
    candidate: str
    offer: str
    before: Standing | None
    after: Standing | None


class Difference(Spec):
    before: Summary
    after: Summary
    why: str
    changes: list[InputChange]
    options: list[OptionChange]


@dataclass(frozen=True)
class Side:
    record: Record
    workload: Workload
    prices: Prices
    sizing: KindSizing

    @cached_property
    def tree(self) -> Tree:
        """All that the decision rests on, with lists keyed by name."""
        context = self.record.context
        tree = self.workload.model_dump(mode="json") | self.prices.model_dump(mode="json")
        tree["candidates"] = {each["name"]: each for each in tree["candidates"]}
        named = named_offers(self.workload, self.prices)
        tree["offers"] = {each["id"]: each for each in tree["offers"] if each["id"] in named}
        tree["model"]["commit"] = context.model.commit
        for name, model in context.own_models.items():
            tree["candidates"][name]["model"]["commit"] = model.commit
        tree["dataset"]["sha256"] = context.dataset.sha256
        # A record's files are copies, so where they came from is no change.
        del tree["prices"], tree["dataset"]["path"]
        return tree | {
            "date": context.created_at.date().isoformat(),
            "profile": context.profile,
            "inputs_sha256": context.inputs_sha256,
            "evidence": {
                each.name: _findings(each, self.sizing) for each in self.record.candidates
            },
            "software": {e.name: e.build.versions for e in self.record.candidates if e.build},
        }

    @property
    def summary(self) -> Summary:
        return Summary(**{key: getattr(self.record, key) for key in Summary.model_fields})


def difference(old: Side, new: Side) -> Difference:
    changes = [
        InputChange(
            kind=_KINDS.get(place[0], "workload"),
            input=".".join(place),
            before=before,
            after=after,
            decisive=_is_decisive(place, old, new),
        )
        for place, before, after in differences((), old.tree, new.tree)
    ]
    return Difference(
        before=old.summary,
        after=new.summary,
        why=_why(old.record, new.record, changes),
        changes=changes,
        options=list(_option_changes(old.record, new.record)),
    )


def _findings(result: CandidateResult, sizing: KindSizing) -> Tree:
    power = result.resources.power if result.resources else None
    return {
        "kind": result.evidence,
        "verdict": result.verdict,
        "capacity_rps": result.capacity_rps,
        "time_to_target_s": None,  # `diff --json` has both keys for every kind
        sizing.speed_input: sizing.measured_speed(result),
        **{share: getattr(result.generation, share, None) for share in PART_PRICES},
        "input_tokens": result.generation and result.generation.input_tokens,
        "output_tokens": result.generation and result.generation.output_tokens,
        "power_w": power.mean_w if power else None,
        "quality": result.quality and result.quality.value,
        "memory_bytes": result.memory_bytes,
        "cpu": result.host and result.host.cpu,
        "processor": result.host and _processor(result.host),
        "gates": {gate.name: gate.verdict for gate in result.gates},
    }


def _processor(host: Host) -> Tree:
    return (
        host.processor.model_dump()
        if host.processor
        else dict.fromkeys(Processor.model_fields, NOT_RECORDED)
    )


def differences(place: Place, before: Any, after: Any) -> Iterator[tuple[Place, Any, Any]]:
    """Each place at which two trees differ, with both values. An absent key counts as None."""
    if isinstance(before, dict) and isinstance(after, dict):
        for key in before | after:
            yield from differences((*place, key), before.get(key), after.get(key))
    elif before != after:
        yield place, before, after


def _is_decisive(place: Place, old: Side, new: Side) -> bool:
    winners = (old.record.winner, new.record.winner)
    if winners[0] == winners[1] or old.record.context.until or new.record.context.until:
        return False
    # Scores are independent, so no change to a third option puts one of these above the other.
    concerned = {name for each in winners if each for name in (each.candidate, each.offer)}
    for option in (*old.record.options, *new.record.options):
        if option.id in winners and option.cases and (burst := option.cases.base.burst):
            concerned |= {burst.to.candidate, burst.to.offer}
    if place[0] in ("offers", "candidates", "evidence") and place[1] not in concerned:
        return False
    if place[0] == "evidence" and (
        len(place) < 3 or place[2] not in (*_DECIDING, old.sizing.speed_input)
    ):
        return False
    try:
        return _winner_with(place, old, new) == new.record.winner
    except (ValueError, InputError):  # the change is only valid together with another
        return False


def _winner_with(place: Place, old: Side, new: Side) -> OptionId | None:
    """Decide the first record again with one change. What it newly names comes with it."""
    tree = copy.deepcopy(old.tree)
    for each in _SCALE if place in _SCALE else (place,):
        _graft(each, new.tree, tree)
    offers = new.tree["offers"] | old.tree["offers"] | tree["offers"]
    prices = {key: tree[key] for key in Prices.model_fields} | {"offers": list(offers.values())}
    unchanged = {key: getattr(old.workload, key) for key in ("prices", "model", "dataset")}
    workload = {key: tree.get(key) for key in Workload.model_fields} | unchanged
    workload["candidates"] = list(tree["candidates"].values())
    if not any(tree["weights"].values()):
        raise ValueError("no weight is left")
    results = {each.name: each for each in (*new.record.candidates, *old.record.candidates)}
    if place[0] == "evidence":
        remeasured = {each.name: each for each in new.record.candidates}
        results[place[1]] = _remeasured(
            results[place[1]], remeasured[place[1]], place[2], old.sizing
        )
    context = new.record.context if place == ("date",) else old.record.context
    changed = Workload.model_validate(workload), Prices.model_validate(prices)
    ranking = rank_options(*changed, [*results.values()], context, sizing=old.sizing)
    return ranking.id_of(ranking.winner)


def _remeasured(
    old: CandidateResult, new: CandidateResult, key: str, sizing: KindSizing
) -> CandidateResult:
    """A first capacity is a part of the first verdict, and no change of its own."""
    if key == "verdict" and sizing.measured_speed(old) is None:
        return new
    field = _DECIDING.get(key, sizing.speed_field)
    return old.model_copy(update={field: getattr(new, field)})


def _graft(place: Place, source: Tree, target: Tree) -> None:
    for key in place[:-1]:
        source, target = source[key], target[key]
    if place[-1] in source:
        target[place[-1]] = source[place[-1]]
    else:
        del target[place[-1]]


def _why(old: Record, new: Record, changes: list[InputChange]) -> str:
    if old.winner == new.winner:
        return f"The winner is still {new.winner}." if new.winner else "Neither has a winner."
    moved = f"The winner changed from {old.winner or 'none'} to {new.winner or 'none'}."
    if old.context.until or new.context.until:
        return f"{moved} One of the runs stopped before its decision."
    decisive = [change.input for change in changes if change.decisive]
    cause = "No one change does that: it takes several together."
    if decisive:
        cause = f"The change to {' or to '.join(decisive)} is enough to do that."
    reasons = [option.reason for option in new.options if option.id == old.winner]
    now = f" As for {old.winner}: {reasons[0]}" if reasons else ""
    return f"{moved} {cause}{now}"


def _option_changes(old: Record, new: Record) -> Iterator[OptionChange]:
    before, after = _standings(old), _standings(new)
    for option in after | before:
        if before.get(option) != after.get(option):
            yield OptionChange(**dict(option), before=before.get(option), after=after.get(option))


def _standings(record: Record) -> dict[OptionId, Standing]:
    return {
        option.id: Standing(
            verdict=option.verdict,
            total=round(option.cases.base.total, 2) if option.cases else None,
        )
        for option in record.options
    }
