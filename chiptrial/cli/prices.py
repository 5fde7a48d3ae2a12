"""`chiptrial prices`: import a price list, fetch a public one, or list the bundled book."""

import datetime
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from chiptrial.cli.common import JsonFlag, command, json_text

if TYPE_CHECKING:
    from chiptrial.inputs.prices.importing import ImportedOffers
    from chiptrial.inputs.prices.price_file import Merge
    from chiptrial.inputs.prices.rates import Selection
    from chiptrial.spec.prices.schema import Prices

app = typer.Typer(help="Turn vendors' price lists into offers.", no_args_is_help=True)

Regions = Annotated[
    list[str] | None, typer.Option("--region", help="Only this region. May be repeated.")
]
Instances = Annotated[
    list[str] | None, typer.Option("--instance", help="Only this instance type. May be repeated.")
]
AllPlatforms = Annotated[
    bool,
    typer.Option(
        "--all-platforms", help="Also Windows, licensed and dedicated prices, as separate offers."
    ),
]
Out = Annotated[
    Path | None,
    typer.Option("--out", help="Write this price file, or merge into it, keeping your own offers."),
]


@app.command("import")
@command
def import_(
    files: Annotated[list[Path], typer.Argument(help="Price lists or quote sheets.")],
    regions: Regions = None,
    instances: Instances = None,
    all_platforms: AllPlatforms = False,
    as_of: Annotated[
        datetime.datetime | None,
        typer.Option("--as-of", formats=["%Y-%m-%d"], help="The date of a list that states none."),
    ] = None,
    out: Out = None,
    as_json: JsonFlag = False,
) -> None:
    """Print the offers in SkyPilot, AWS or Azure price lists, or in your own quote sheet."""
    from chiptrial.inputs.prices.importing import PriceList, import_prices

    day = as_of.date() if as_of else None
    lists = [PriceList(path, path.name, day) for path in dict.fromkeys(files)]
    _deliver(import_prices(lists, _selection(regions, instances, all_platforms)), out, as_json)


@app.command()
@command
def refresh(
    source: Annotated[
        str, typer.Argument(help="aws, azure, skypilot-aws, skypilot-gcp or skypilot-lambda.")
    ],
    regions: Regions = None,
    instances: Instances = None,
    all_platforms: AllPlatforms = False,
    url: Annotated[
        str | None, typer.Option("--url", help="A mirror to use in place of the vendor's address.")
    ] = None,
    out: Out = None,
    as_json: JsonFlag = False,
) -> None:
    """Download a public price list and import it."""
    from chiptrial.inputs.prices.refresh import refresh_prices

    selection = _selection(regions, instances, all_platforms)
    _deliver(refresh_prices(source, selection, url), out, as_json)


@app.command()
@command
def book(as_json: JsonFlag = False) -> None:
    """List the bundled offers, which a candidate may name without a price of your own."""
    from chiptrial.inputs.prices.price_file import offer_data
    from chiptrial.spec.prices.book import bundled_offers

    offers = bundled_offers().values()
    if as_json:
        print(json_text({"offers": [offer_data(offer) for offer in offers]}))
        return
    print(f"{'id':<38} {'node':<19} {'USD/hour':>9}  as of")
    for offer in offers:
        assert offer.rent is not None
        node = f"{offer.devices} × {offer.accelerator}"
        node = node if offer.accelerator else f"{offer.cores} cores"
        print(f"{offer.id:<38} {node:<19} {offer.rent.list_hourly:>9.4f}  {offer.as_of}")
    print("\nSecond-hand list prices; --json says what rate each is. Check them before you sign.")


def _selection(
    regions: list[str] | None, instances: list[str] | None, all_platforms: bool
) -> "Selection":
    from chiptrial.inputs.prices.rates import Selection

    def names(given: list[str] | None) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name.strip().lower() for name in given or []))

    return Selection(names(regions), names(instances), all_platforms)


def _deliver(imported: "ImportedOffers", out: Path | None, as_json: bool) -> None:
    from chiptrial.inputs.prices import price_file
    from chiptrial.spec.prices.schema import Prices

    offers = imported.offers
    merge = price_file.write_offers(out, offers) if out else None
    currency = price_file.main_currency(offers)
    prices = merge.prices if merge else Prices(currency=currency, offers=offers)
    warnings = [*imported.warnings, *_missing_rates(prices)]
    if merge and merge.warning:
        warnings.append(merge.warning)
    if as_json:
        document: dict[str, Any] = {
            "currency": currency,
            "offers": [price_file.offer_data(offer) for offer in offers],
            "skipped": [{"reason": why, "rows": n} for why, n in imported.skipped.most_common()],
            "warnings": warnings,
        }
        if merge:
            document["written"] = _outcomes(merge)
        print(json_text(document))
    elif not merge:
        typer.echo(price_file.price_file_text(offers).encode(), nl=False)  # UTF-8 in any locale
    lines = [f"Offers: {len(offers):,}. Rows skipped: {imported.skipped.total():,}."]
    lines += [f"{rows:>10,}  {why}" for why, rows in imported.skipped.most_common()]
    lines += warnings
    if merge:
        counts = ", ".join(f"{len(ids):,} {name}" for name, ids in _outcomes(merge).items())
        lines.append(f"{out}: {counts}.")
        lines += [f"{name}: yours is kept. Delete it to take the list's." for name in merge.kept]
    print("\n".join(lines), file=sys.stderr)


def _outcomes(merge: "Merge") -> dict[str, list[str]]:
    return {name: getattr(merge, name) for name in ("added", "updated", "unchanged", "kept")}


def _missing_rates(prices: "Prices") -> list[str]:
    unconverted = {o.currency or "" for o in prices.offers if prices.exchange_rate(o) is None}
    return [
        f"Some offers are in {code} and the file is in {prices.currency}. To compare them, add "
        f"exchange_rates: {{{code}: RATE}}, the worth of one {code} in {prices.currency}."
        for code in sorted(unconverted)
    ]
