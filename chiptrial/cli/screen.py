"""`chiptrial screen`: which accelerators could hold a model, from its config alone."""

import typing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from chiptrial.cli.common import JsonFlag, command, json_text
from chiptrial.cli.shortlist_text import shortlist_lines, two_digits, write_candidates
from chiptrial.errors import InputError, did_you_mean

if TYPE_CHECKING:
    from chiptrial.spec.candidate import Precision
    from chiptrial.targets.screening.report import AcceleratorEstimate, Screening

_FITS = {"fits": "fits", "tight": "tight", "too_large": "too large"}
_FOOTING = (
    "The lower ceiling binds, on that many devices together; real speeds are well below it.",
    "tight: fits only with a smaller batch or no margin. ?: no sourced figure.",
)
_WORK = {"inference": "requests", "generation": "output tokens", "training": "training tokens"}


@command
def screen(
    workload: Annotated[Path, typer.Argument(help="The workload file.")],
    precision: Annotated[
        str | None, typer.Option(help="Such as fp8. By default bf16 or fp16, as a device has it.")
    ] = None,
    batch_size: Annotated[int, typer.Option(min=1, max=10**7, help="Sequences at once.")] = 1,
    length: Annotated[
        int | None,
        typer.Option(min=1, max=10**8, help="Tokens in each. By default model.max_length."),
    ] = None,
    input_tokens: Annotated[
        int | None, typer.Option(min=1, max=10**8, help="Of the average request.")
    ] = None,
    output_tokens: Annotated[
        int | None, typer.Option(min=1, max=10**8, help="Of the average answer.")
    ] = None,
    shared_tokens: Annotated[
        int | None, typer.Option(min=0, max=10**8, help="Input tokens that a prefix cache holds.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the shortlist there as candidates.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Estimate the model's fit, speed and cost on every accelerator. Downloads no weights."""
    from chiptrial.report.imported import NO_GATE, text_table
    from chiptrial.shortlist import make_shortlist
    from chiptrial.targets.screening.report import read_screened, screen_workload
    from chiptrial.tracking.imports import all_results

    chosen = _precision(precision)
    screened = read_screened(workload)
    result = screen_workload(screened, precision=chosen, batch_size=batch_size, length=length)
    flags = {"input": input_tokens, "output": output_tokens, "shared": shared_tokens}
    lengths = {f"{key}_tokens": float(count) for key, count in flags.items() if count is not None}
    try:
        shortlist, why_none = make_shortlist(workload, screened, chosen, lengths), ""
    except InputError as error:
        why_none = f"There is no priced shortlist. {error}"
        if lengths or out:  # otherwise none was asked for, and the rest stands without it
            raise InputError(why_none) from None
        shortlist = None
    if shortlist and out:
        write_candidates(shortlist, out)
    imported = all_results(Path())
    if as_json:
        others = [each.model_dump(mode="json") for each in imported]
        more = {"imported": others, "shortlist": shortlist and shortlist.model_dump(mode="json")}
        print(json_text(result.model_dump(mode="json") | more))
        return
    print("\n".join([*_heading(result), "", *_table(result), "", *_FOOTING]))
    if result.use == "generation":
        print("\n".join(["", *(shortlist_lines(shortlist, out) if shortlist else [why_none])]))
    if result.candidates:
        print()
    for each in result.candidates:
        print(f"{each.name}: " + (f"rejected. {each.reason}" if each.reason else "not rejected"))
    if imported:
        print("\n".join(["", f"Imported results. {NO_GATE}", *text_table(imported)]))


def _precision(text: str | None) -> "Precision | None":
    from chiptrial.spec.candidate import Precision

    known = typing.get_args(Precision)
    if text is not None and text not in known:
        raise InputError(f"--precision {text}: it is not known. {did_you_mean(text, known)}")
    return typing.cast("Precision | None", text)


def _heading(result: "Screening") -> list[str]:
    from chiptrial.targets.screening.candidate import GIB, MemoryEstimate, gib_text, memory_parts

    model, parts = result.model, dict(result.memory_bytes)
    size = f"{_count(model.parameters)} parameters"
    if model.active_parameters < model.parameters:
        size += f", {_count(model.active_parameters)} of them used for a token"
    lines = [
        "Estimates from the model's config and from data sheets. Nothing was measured.",
        f"Model: {model.id}, {size}",
        f"Use: {result.use} in {result.precision or '16 bits'}, "
        f"{result.batch_size:,} × {result.length:,} tokens",
        f"Memory: {gib_text(parts.pop('total') / GIB)} GiB "
        f"({memory_parts(MemoryEstimate(**parts))})",
    ]
    if not model.architecture_checked:
        lines.append("This architecture is sized as if it were Llama's, which may be far off.")
    return lines


def _table(result: "Screening") -> list[str]:
    unit = f"ceiling, {_WORK[result.use]}/s"
    columns = f"{'accelerator':<21} GiB  {'on one':<10} devices{'compute':>13}{'bandwidth':>14}"
    return [f"{unit:>72}", columns, *map(_row, result.accelerators)]


def _row(row: "AcceleratorEstimate") -> str:
    start = f"{row.name:<21}{row.memory_gib:>4g}  "
    if row.fit == "lacks_precision":
        return f"{start}has no {row.precision}"
    ceilings = f"{two_digits(row.compute_ceiling):>13}{two_digits(row.bandwidth_ceiling):>14}"
    return f"{start}{_FITS[row.fit]:<10}{row.devices:>8,}{ceilings}"


def _count(parameters: int) -> str:
    return f"{parameters / 1e9:,.1f}B" if parameters >= 1e9 else f"{parameters / 1e6:.3g}M"
