"""The priced shortlist of `chiptrial screen`, as text and as a workload's candidates."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from chiptrial.cli import params
from chiptrial.errors import InputError

if TYPE_CHECKING:
    from chiptrial.shortlist import HardwareEstimate, Range, Shortlist

_MARKS = {
    "*": "worth a trial",
    "!": "near a latency gate, which it may miss at any rate",
    "?": "the range was never checked on this device",
    "~": "an old or undated price",
}


def shortlist_lines(shortlist: "Shortlist", out: Path | None) -> Iterator[str]:
    lengths, priced = shortlist.lengths, [row for row in shortlist.hardware if row.total_cost]
    yield "Shortlist, by estimate. Only a trial can tell which of these passes, and which wins."
    yield (
        f"Requests: {lengths.input_tokens:,.0f} tokens in, {lengths.shared_tokens:,.0f} of them "
        f"cached, and {lengths.output_tokens:,.0f} out (from {lengths.source})."
    )
    cost = f"{shortlist.years} years, {shortlist.currency}"
    yield f"\n{'':<5}{'accelerator':<16}{'parallel':>8}{'requests/s':>16}{cost:>27}  offer"
    for row in priced:
        start = f"{_marks(row):<5}{row.accelerator:<16}{row.devices_per_replica:>8}"
        yield f"{start}{_range(row.capacity_rps):>16}{_range(row.total_cost):>27}  {row.offer}"
    for api in shortlist.apis:
        start = f"{'*' * api.worth_a_trial:<5}{'hosted API':<40}{two_digits(api.total_cost):>27}"
        yield f"{start}  {api.offer}" + (f", ruled out by {api.ruled_out}" * bool(api.ruled_out))
    yield "\nrequests/s is one replica's capacity within the gates, over `parallel` devices."
    yield ". ".join(f"{mark}: {meaning}" for mark, meaning in _MARKS.items()) + "."
    yield from _left_out(shortlist)
    yield from shortlist.notes
    if out:
        yield f"Wrote {out}. Put its candidates in the workload, each with its vLLM's python."


def write_candidates(shortlist: "Shortlist", out: Path) -> None:
    from chiptrial.spec.files.yaml_syntax import yaml_text

    params.check_out(out)
    if out.exists():
        raise InputError(f"--out {out} exists already. Choose another name, or move it.")
    if not shortlist.candidates:
        raise InputError("No accelerator with an offer is worth a trial. See it without --out.")
    heading = "# Chosen by `chiptrial screen`, from estimates.\n"
    out.write_text(heading + yaml_text({"candidates": shortlist.candidates}), encoding="utf-8")


def _marks(row: "HardwareEstimate") -> str:
    holds = (row.worth_a_trial, row.is_near_a_gate, not row.is_checked, row.is_price_stale)
    return "".join(mark for mark, is_so in zip(_MARKS, holds, strict=True) if is_so)


def _left_out(shortlist: "Shortlist") -> Iterator[str]:
    rows = shortlist.hardware
    names = dict.fromkeys(row.accelerator for row in rows)
    fast = {row.accelerator for row in rows if row.capacity_rps}
    priced = {row.accelerator for row in rows if row.total_cost}
    if slow := [name for name in names if name not in fast]:
        yield f"Too slow for the gates at any parallel size: {', '.join(slow)}."
    if unpriced := [name for name in names if name in fast - priced]:
        yield f"No offer within the gates for: {', '.join(unpriced)}. --json has their capacities."


def _range(found: "Range | None") -> str:
    return f"{two_digits(found.low)} to {two_digits(found.high)}" if found else ""


def two_digits(rate: float | None) -> str:
    """Two digits: the estimate is good for no more."""
    if rate is None:
        return "?"
    return f"{float(f'{rate:.2g}'):,.0f}" if rate >= 10 else f"{rate:.2g}"
