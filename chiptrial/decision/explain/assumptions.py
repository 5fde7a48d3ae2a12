"""What each input of a decision rests on, and the changes that call for deciding again."""

import datetime
from collections.abc import Iterator

from chiptrial.decision.ranking.scoring import NOBODY, Ranking
from chiptrial.spec.prices.schema import PART_PRICES, TOKEN_PRICES
from chiptrial.spec.record.schema import CostInput, Flip, RecordContext, Trigger
from chiptrial.spec.workload.cost_inputs import StatedInput


def cost_inputs(ranking: Ranking, inputs: dict[str, StatedInput]) -> list[CostInput]:
    """Every input that counts, marked measured, quoted or assumed."""
    offers = {side.offer.id: side.offer for entry in ranking.entries for side in entry.sides}
    marked = list(_measured(ranking))
    weights, replaced = ranking.workload.weights, set(_replaced_by_measurement(ranking))
    for each in (each for each in inputs.values() if each.name not in replaced):
        is_unweighted = each.path[-2] == "ratings" and not getattr(weights, each.key)
        if not each.value or is_unweighted:
            continue
        offer = offers[each.owner] if each.scope == "offer" else None
        basis = ranking.workload.basis.get(each.name, offer.basis if offer else "assumed")
        source = "price file" if each.scope == "currency" else "workload file"
        source = offer.source if offer else source
        marked.append(CostInput(name=each.name, value=each.value, basis=basis, source=source))
    return marked


def _measured(ranking: Ranking) -> Iterator[CostInput]:
    for name, entry in ranking.by_candidate.items():
        if entry.capacity_rps:
            result = entry.result
            yield CostInput(
                name=f"candidates.{name}.{ranking.sizing.speed_input}",
                value=ranking.sizing.speed(entry.capacity_rps),
                basis="measured" if result.evidence == "measured" else "assumed",
                source="stated" if result.evidence == "none" else f"{result.evidence} evidence",
            )
    for name, entry in ranking.by_candidate.items():
        for key, count in (entry.measured_tokens | entry.measured_shares).items():
            yield CostInput(
                name=f"candidates.{name}.{key}", value=count, basis="measured", source="its server"
            )
    for entry in ranking.entries:
        if entry.draw and entry.draw.basis != "stated":
            yield CostInput(
                name=f"options.{entry.id}.power_w",
                value=entry.draw.busy_w,
                basis="measured" if entry.draw.basis == "measured" else "assumed",
                source=entry.draw.label,
            )


def _replaced_by_measurement(ranking: Ranking) -> Iterator[str]:
    """The stated inputs that no option is priced by."""
    entries = ranking.entries
    for key in (*TOKEN_PRICES, *PART_PRICES):
        if all(key in entry.measured_tokens | entry.measured_shares for entry in entries):
            yield f"demand.{key}"
    unmetered = {e.offer.id for e in entries if e.draw is None or e.draw.basis == "stated"}
    for offer in (entry.offer for entry in entries if entry.offer.id not in unmetered):
        if not (offer.own and offer.own.colocation_per_kw_month):
            yield f"offers.{offer.id}.{offer.payment}.power_w"


def triggers(
    ranking: Ranking, flips: list[Flip], within_reach: list[Flip], context: RecordContext
) -> Iterator[Trigger]:
    for flip in flips:
        yield _at(flip, f"{flip.outcome} there." if flip.new_winner else "No option passes there.")
    for flip in within_reach:
        yield _at(flip, f"{flip.new_winner} could win there, so its trial must go on.")
    own_models = {f"candidates.{name}.model": each for name, each in context.own_models.items()}
    for key, model in {"model": context.model, **own_models}.items():
        yield Trigger(
            kind="model",
            threshold=model.commit,
            input=f"{key}.revision",
            when="differs",
            detail=f"The evidence holds for this commit of {model.id} only.",
        )
    yield Trigger(
        kind="dataset",
        threshold=context.dataset.sha256,
        input="dataset.path",
        when="differs",
        detail=f"Quality was scored on this content of {context.dataset.file}.",
    )
    build = None if ranking.winner == NOBODY else ranking.entries[ranking.winner].result.build
    for package, version in sorted(build.versions.items() if build else []):
        detail = f"The winner was measured with this version of {package}."
        yield Trigger(
            kind="software", threshold=version, input=package, when="differs", detail=detail
        )
    days = ranking.workload.review.after_days
    yield Trigger(
        kind="age",
        threshold=(ranking.today + datetime.timedelta(days=days)).isoformat(),
        input="review.after_days",
        when="after",
        detail=f"The decision is then {days} days old.",
    )


def _at(flip: Flip, detail: str) -> Trigger:
    section = flip.input.split(".")[0]
    is_price = section in ("offers", "exchange_rates")
    return Trigger(
        kind="demand" if section == "demand" else "price" if is_price else "workload",
        threshold=flip.flips_at,
        input=flip.input,
        when="above" if flip.flips_at > flip.current else "below",
        detail=detail,
    )
