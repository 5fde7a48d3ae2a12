"""What a buyer should know of an option's contract and of time, which its total does not show."""

from collections.abc import Iterator

from chiptrial.decision.cost.bill import CREDITS
from chiptrial.decision.explain.wording import listed
from chiptrial.decision.ranking.scoring import NOBODY, Ranking
from chiptrial.spec.record.schema import Flip
from chiptrial.spec.workload.cost_inputs import RENT_CHANGE


def contract_warnings(ranking: Ranking, flips: list[Flip]) -> list[str]:
    of_rents = [*_falling_rents(ranking, flips), *_lapsing_credits(ranking)]
    return [*of_rents, *_unpriced_mixes(ranking), *_waits(ranking), *_interruptions(ranking)]


def contract_notes(ranking: Ranking, option: int) -> Iterator[str]:
    entry, bill = ranking.entries[option], ranking.bills["base"]
    if lost := _unused_credits(ranking, option):
        yield f"{lost:,.0f} of its credits go unused"
    if entry.partner and not bill.on_offer.fleet[:, 0, option].any():
        yield "it owns no node, since none both pays and fits the limits"
    if entry.offer.own and entry.offer.own.pue and not entry.is_cooled:
        yield "its own.pue is left out, since a device needs no cooling"


def flat_rents(ranking: Ranking) -> set[str]:
    """The rented offers in the running that state no change in price."""
    offers = (side.offer for option in ranking.contenders for side in ranking.entries[option].sides)
    return {offer.id for offer in offers if offer.rent and offer.rent.price_change_per_year is None}


def _unused_credits(ranking: Ranking, option: int) -> float:
    entry = ranking.entries[option]
    if not (entry.offer.rent and (granted := entry.offer.rent.credits) and granted.amount):
        return 0
    spent = -ranking.bills["base"].items[CREDITS][:, 0, option].sum() / entry.exchange_rate
    return round(granted.amount - float(spent), 2)


def _lapsing_credits(ranking: Ranking) -> Iterator[str]:
    lapsing = {
        entry.offer.id: None
        for option, entry in enumerate(ranking.entries)
        if entry.is_sized and entry.offer.rent and entry.offer.rent.commitments
        if ranking.total(option) and _unused_credits(ranking, option)
    }
    if lapsing:
        yield (
            f"Credits on {listed(list(lapsing))} expire unused, and commitments are chosen without "
            "regard to them. Paying more before they expire, and less after, may cost less."
        )


def _falling_rents(ranking: Ranking, flips: list[Flip]) -> Iterator[str]:
    """A purchase is paid at today's prices, and its rivals' rents are not."""
    if ranking.winner == NOBODY or not ranking.entries[ranking.winner].offer.own:
        return
    flat = {f"offers.{offer}.rent.{RENT_CHANGE}" for offer in flat_rents(ranking)}
    falls = [flip for flip in flips if flip.input in flat and flip.flips_at < 0 and flip.new_winner]
    if nearest := max(falls, key=lambda flip: flip.flips_at, default=None):
        yield (
            f"Rents are taken to stay flat for {ranking.table.years} years. If they fall by "
            f"{-nearest.flips_at:.1%} a year, {ranking.id_of(ranking.winner)} loses to "
            f"{nearest.new_winner}. State rent.{RENT_CHANGE}."
        )


def _unpriced_mixes(ranking: Ranking) -> Iterator[str]:
    for entry in ranking.entries:
        if entry.capacity_rps and entry.partner and not entry.partner.is_sized:
            yield (
                f"{entry.id} is not priced: it bursts to {entry.partner.id}, which has no "
                "capacity. Measure or state that."
            )


def _waits(ranking: Ranking) -> Iterator[str]:
    offers = {entry.offer.id: entry.offer for entry in ranking.entries if entry.is_sized}
    waiting = [
        f"{name} ({offer.lead_time_days:g} days)"
        for name, offer in offers.items()
        if offer.own and offer.lead_time_days
        if offer.own.bridge_hourly is None and not offer.own.burst_to
    ]
    if waiting:
        yield (
            f"Nothing serves during the lead time of {listed(waiting)}, and no stand-in is priced, "
            "so owning looks cheaper than it is. Add own.bridge_hourly or own.burst_to."
        )


def _interruptions(ranking: Ranking) -> Iterator[str]:
    """Jobs are only delayed by them, which their cost and deadline already count."""
    usage, workload = ranking.bills["base"].usage, ranking.workload
    if workload.kind != "online":
        return
    on_spot = [o for o, e in enumerate(ranking.entries) if e.is_sized and usage.spot_share[0, o]]

    def offers(options: list[int]) -> str:
        return listed(list(dict.fromkeys(ranking.entries[option].offer.id for option in options)))

    rents = {option: ranking.entries[option].offer.rent for option in on_spot}
    per_day = {option: rent and rent.spot_interruptions_per_day for option, rent in rents.items()}
    if unknown := [option for option in on_spot if per_day[option] is None]:
        yield (
            f"Spot nodes on {offers(unknown)} are taken never to be interrupted. "
            "State rent.spot_interruptions_per_day."
        )
    interrupted = [option for option in on_spot if per_day[option]]
    if interrupted and not workload.gates.availability:
        yield (
            f"Spot interruptions on {offers(interrupted)} take nodes out of service, and no gate "
            "bounds that. Add gates.availability."
        )
    starts = usage.table["node_start_minutes"] + usage.table["replacement_hours"]
    if instant := [option for option in interrupted if not starts[0, option]]:
        yield (
            f"An interrupted node on {offers(instant)} is taken to be replaced at once. "
            "State demand.node_start_minutes."
        )
