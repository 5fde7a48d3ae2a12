"""How a record follows from the one before, in a reviewer's words."""

import datetime
import re

from chiptrial.decision.explain.wording import listed
from chiptrial.report.names import input_name
from chiptrial.spec.prices.schema import Prices
from chiptrial.spec.record.schema import Change, Record

_CHANGES_SHOWN = 2


def lineage(record: Record, prices: Prices) -> str:
    """For the first screen. Empty for a first decision."""
    proposal = "It is a proposal, and is not in force until it is approved."
    if (old := record.supersedes) is None:
        return proposal * record.proposal
    earlier = f"decision of {made_at(old.id)} ({old.winner or 'no winner'})"
    if record.proposal:
        return f"{proposal} It would replace the approved {earlier}, {because(record, prices)}."
    return f"It replaces the {earlier}, {because(record, prices)}."


def made_at(record_id: str) -> str:
    try:
        at = datetime.datetime.strptime(record_id.partition("-")[0], "%Y%m%dT%H%M%SZ")
    except ValueError:  # it was edited, which `verify` reports
        return record_id
    return f"{at:%Y-%m-%d %H:%M} UTC"


def because(record: Record, prices: Prices) -> str:
    """Why it supersedes the one that it names."""
    changes = record.supersedes.changes if record.supersedes else []
    if not changes:
        return "because it was run again with the same inputs"
    # A price in a new currency has no one unit.
    is_one_currency = not any(change.input.endswith("currency") for change in changes)
    known = {each.name for each in record.inputs} if is_one_currency else set()
    plainest = sorted(changes, key=lambda each: each.kind == "price" and each.input not in known)
    shown = [_clause(change, known, prices) for change in plainest[:_CHANGES_SHOWN]]
    rest = len(changes[_CHANGES_SHOWN:])
    return f"because {listed(shown + [f'{rest:,} more changed'] * bool(rest))}"


def _clause(change: Change, cost_inputs: set[str], prices: Prices) -> str:
    if change.after is None or change.input not in cost_inputs:
        return re.sub(r"^(The|It) ", lambda word: word[0].lower(), change.detail.removesuffix("."))
    name = input_name(change.input, prices)
    label = name.label[:1].lower() + name.label[1:]
    if change.before is None:
        return f"the {label} is now {name.show(change.after, 6)}"
    return f"the {label} went from {name.span(change.before, change.after, 6)}"
