"""What the decision rests on, how far each input can move, and how to get it again."""

from collections import defaultdict
from collections.abc import Iterator

from chiptrial.report.blocks import Axis, Bar, Cell, Section, Table, cells
from chiptrial.report.names import input_name, item_name
from chiptrial.report.source import ReportSource
from chiptrial.report.text import amount, commas, counted, new_winner, number, percent
from chiptrial.spec.record.rentals import Rental, TrialCost
from chiptrial.spec.record.schema import Flip, Option, Record

_CHANGE = Axis("", [-1, 1])


def sensitivity(source: ReportSource) -> Section:
    record = source.record
    return Section(
        "Sensitivity",
        "The nearest value of each input, the others fixed, at which the winner changes. The "
        "nearest come first, and passing any of them is a reason to decide again."
        if record.flips
        else "",
        tables=[_flips(source), _steady(source)],
        notes=list(_reviews(record)),
    )


def _flips(source: ReportSource) -> Table:
    rows = []
    for flip in source.record.flips:
        name = input_name(flip.input, source.prices)
        now, then = name.apart(flip.current, flip.flips_at)
        rows.append(cells(name.label, now, then, _change(flip), new_winner(flip)))
    head = cells("Input", "Now", "Flips at", Cell("Change", "drawn up to 100%"), "Then wins")
    return Table(head, rows, numeric=(1, 2, 3))


def _change(flip: Flip) -> Cell:
    sign = "+" if flip.flips_at > flip.current else ""
    if flip.input == "demand.growth_per_year":  # a share of a growth rate misleads
        return Cell(f"{sign}{number((flip.flips_at - flip.current) * 100, 2)} points")
    if not flip.current:
        return Cell("from zero")
    change = flip.flips_at / flip.current - 1
    return Cell(f"{sign}{percent(change, 2)}", bar=Bar(50, _CHANGE.at(change), rule=50))


def _steady(source: ReportSource) -> Table:
    rows = []
    for each in source.record.steady:
        name = input_name(each.input, source.prices)
        rows.append(cells(name.label, name.show(each.current), name.span(each.low, each.high)))
    title = "Inputs that do not change the winner"
    return Table(cells("Input", "Now", "Searched from"), rows, title, numeric=(1, 2))


def _reviews(record: Record) -> Iterator[str]:
    """The other triggers repeat the flip points."""
    for trigger in record.triggers:
        if trigger.when == "after":
            yield f"Decide again after {trigger.threshold}. {trigger.detail}"
        elif trigger.when == "differs":
            is_software = trigger.kind == "software"
            what = trigger.input if is_software else f"the {trigger.kind}"
            value = trigger.threshold if is_software else str(trigger.threshold)[:12]
            yield f"Decide again if {what} is no longer {value}. {trigger.detail}"


def assumptions(source: ReportSource) -> Section:
    rows = []
    for each in source.record.inputs:
        name = input_name(each.name, source.prices)
        rows.append(cells(name.label, name.show(each.value, 6), each.basis, each.source))
    inputs = Table(cells("Input", "Value", "Basis", "Source"), rows, "Inputs", numeric=[1])
    return Section(
        "Assumptions",
        "An input is measured, quoted by a vendor, or assumed. A cost with no price adds nothing "
        "to a total.",
        tables=[_prices(source), inputs],
        notes=list(_notes(source.record)),
    )


def _prices(source: ReportSource) -> Table:
    by_offer = defaultdict(list)
    for option in source.record.options:
        by_offer[option.offer].append(option)
    head = cells("Offer", "Source", "As of", "Currency", "Not counted")
    return Table(head, [_offer(source, options) for options in by_offer.values()], "Prices")


def _offer(source: ReportSource, options: list[Option]) -> list[Cell]:
    first, price, currency = options[0], options[0].price, source.record.currency
    rate = f"at {number(price.exchange_rate, 6)} {currency}" if price.currency != currency else ""
    omitted = dict.fromkeys(item for option in options for item in option.not_counted)
    partly = {item for item in omitted if not all(item in each.not_counted for each in options)}
    return cells(
        Cell(first.offer, f"{first.payment}, {source.offers[first.offer].region}"),
        Cell(price.source, price.basis),
        Cell(str(price.as_of or "undated"), "stale" * price.stale, "strong" if price.stale else ""),
        Cell(price.currency, rate),
        commas(item_name(item) + " (for some candidates)" * (item in partly) for item in omitted),
    )


def _notes(record: Record) -> Iterator[str]:
    noted = defaultdict(list)
    for option in record.options:
        for note in option.notes:
            noted[note].append(str(option.id))
    return (f"{commas(options)}: {note}" for note, options in noted.items())


def trial_cost_line(cost: TrialCost, currency: str) -> str:
    parts = [counted(len(cost.rentals), "rented machine")] if cost.rentals else []
    parts += [f"{amount(cost.api_spend)} for hosted APIs"] if cost.api_spend else []
    return (
        f"The trial itself cost about {amount(cost.total)} {currency}, with {' and '.join(parts)}. "
        "That is an estimate at list prices, without data transfer."
    )


def trial_cost(source: ReportSource) -> Section:
    cost, title = source.record.trial_cost, "What the trial cost"
    if not (cost and (cost.rentals or cost.api_spend)):
        return Section(title, "")
    head = cells("Candidate", "Machine", "Rented", "Minutes", "An hour", "Cost")
    table = Table(head, [_rental(each) for each in cost.rentals], numeric=(3, 4, 5))
    lead = trial_cost_line(cost, source.record.currency)
    return Section(title, "", tables=[table], notes=[lead])


def _rental(rental: Rental) -> list[Cell]:
    minutes = ((rental.ended_at or rental.deadline) - rental.started_at).total_seconds() / 60
    doubt = "" if rental.ended_at else "at most: it was not seen to end"
    place = commas([rental.cloud, rental.region, "spot, priced on demand" * rental.is_spot])
    return cells(
        rental.candidate,
        Cell(rental.instance, place),
        Cell(f"{rental.started_at:%Y-%m-%d %H:%M %Z}", "" if rental.was_up else "it never came up"),
        number(minutes, 2),
        amount(rental.hourly),
        Cell(f"{amount(rental.cost)} {rental.currency}", doubt),
    )


def reproduction(source: ReportSource) -> Section:
    record = source.record
    context, provenance, old = record.context, record.provenance, record.supersedes
    facts = {
        "Record": record.id,
        "Written": f"{context.created_at:%Y-%m-%d %H:%M %Z}",
        "Would supersede" if record.proposal else "Supersedes": old.id if old else None,
        "Reproduces": record.reproduces,
        "DVC experiment, never in force": record.experiment,
        "Profile": context.profile,
        "Seed": str(source.workload.seed),
        "Model": f"{context.model.id} at {context.model.revision}",
        "Model commit": context.model.commit,
        **{f"Model of {name}": f"{m.id} at {m.commit}" for name, m in context.own_models.items()},
        "Dataset": f"{context.dataset.file}, {counted(context.dataset.rows, 'row')}",
        **{
            f"Source of {key}": f"{origin.source} at {origin.revision}, commit {origin.commit}"
            for key, origin in context.dataset_origins.items()
        },
        "Dataset SHA-256": context.dataset.sha256,
        "Dataset MD5 in DVC": context.dataset.dvc_md5,
        "Gates SHA-256": context.gates_history[-1].sha256 if context.gates_history else None,
        "chiptrial": provenance.chiptrial_version,
        "MLflow run": provenance.mlflow_run_id,
        "Prefect flow run": provenance.prefect_flow_run_id,
    }
    rows = [cells(name, Cell(value, style="code")) for name, value in facts.items() if value]
    if old:
        rows.insert(3, cells("Why", old.why))
    lead = "The verify command recomputes this record from its raw evidence, offline."
    return Section(
        "Reproduce",
        f"{lead} The other is the one that made it." if context.command else lead,
        tables=[Table(cells("Provenance", "Value"), rows)],
        commands=[
            f"chiptrial verify {record.path.as_posix()}",
            *filter(None, [context.command]),
        ],
    )
