import datetime

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.price_lists import imported, offers_in, refusal, saved

SHEET = (
    "id,vendor,region,gpu,gpus,hourly,purchase,currency,date,power,support_per_year\n"
    "rented,Café Cloud,eu-west,L4,1,0.85,,EUR,2026-11-20,,\n"
    "bought,Reseller,on-prem,L4,2,,7200.5,EUR,2026-11-20,450,0.08\n"
)
TERMS = [{"hourly": 0.85}, {"purchase": 7200.5, "power_w": 450, "support_per_year": 0.08}]


@pytest.fixture
def sheet(tmp_path):
    return lambda text, encoding="utf-8": saved(tmp_path, "quotes.csv", text, encoding)


def assert_is_the_sheet(offers):
    assert [offer.get("rent") or offer["own"] for offer in offers] == TERMS
    assert [(o["id"], o["source"], o["devices"]) for o in offers] == [
        ("rented", "Café Cloud", 1),
        ("bought", "Reseller", 2),
    ]
    assert {(o["currency"], o["as_of"], o["basis"]) for o in offers} == {
        ("EUR", "2026-11-20", "quoted")
    }


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (SHEET, "utf-8"),
        (SHEET.replace("\n", "\r\n"), "utf-8-sig"),
        (SHEET, "cp1252"),
        (SHEET.replace(",", "\t"), "utf-16"),
        (SHEET.replace(",", ";").replace(".", ",").replace("7200", "7.200"), "utf-8"),
        (f"Quotes for the trial\n\n{SHEET}\nTotal,,,,,,7200.5,,,,\n", "utf-8"),
        (
            SHEET.replace("7200.5", '"€7,200.50"').replace("0.08", "8%").replace("450", "450 W"),
            "utf-8",
        ),
        (SHEET.replace("2026-11-20", "20 Nov 2026").replace("hourly", "Price per hour"), "utf-8"),
    ],
    ids=["plain", "Windows", "ANSI", "tabs", "decimal commas", "title and total", "units", "words"],
)
def test_a_sheet_as_people_save_it(sheet, text, encoding):
    assert_is_the_sheet(imported(sheet(text, encoding))["offers"])


def test_a_workbook_is_read_from_its_visible_sheets(tmp_path):
    book, day = openpyxl.Workbook(), datetime.datetime(2026, 11, 20)
    book.active.append(["Notes for the reader"])
    for title in ("Old", "Quotes"):
        page = book.create_sheet(title)
        page.append(SHEET.splitlines()[0].split(","))
        page.append(["rented", "Café Cloud", "eu-west", "L4", 1, 0.85, None, "EUR", day])
        page.append(["bought", "Reseller", "on-prem", "L4", 2, None, 7200.5, "EUR", day, 450, 0.08])
    book["Old"].sheet_state = "hidden"
    book.save(tmp_path / "quotes.xlsx")
    assert_is_the_sheet(imported(tmp_path / "quotes.xlsx")["offers"])

    book["Quotes"]["F2"] = -1
    book.save(tmp_path / "quotes.xlsx")
    assert "quotes.xlsx[Quotes]:2: hourly" in imported(tmp_path / "quotes.xlsx")["warnings"][0]


def test_a_price_per_gpu_or_per_month_keeps_its_meaning(sheet):
    path = sheet(
        "id,region,gpu,gpus,Hourly per GPU (USD),monthly\na,eu,H100,8,2.5,\nb,eu,H100,8,,730\n"
    )
    a, b = imported(path)["offers"]
    assert (a["priced_per"], a["rent"]) == ("device", {"hourly": 2.5})
    assert (b.get("priced_per", "node"), b["rent"]) == ("node", {"hourly": 1})


def test_what_is_assumed_or_left_unread_is_said(sheet):
    document = imported(sheet("name,vcpus,purchase,colour\nBig box,32,9000,red\n"))
    (offer,) = document["offers"]
    assert (offer["id"], offer["cores"], offer["region"]) == ("big-box", 16, "on-prem")
    assert offer["as_of_guessed"] is True
    assert "USD is assumed" in " ".join(offer["notes"])
    assert "'colour' is not read" in document["warnings"][0]


def test_a_total_that_adds_up_cores_is_not_a_machine(sheet):
    path = sheet(
        "name,cores,purchase\nTotalBox,8,900\nb,8,1000\nSubtotal,16,1900\nTOTAL:,16,1900\n"
    )
    assert list(offers_in(path)) == ["TotalBox", "b"]


def test_names_in_any_script_keep_their_rows_apart(sheet):
    ids = list(offers_in(sheet("name,cores,purchase\nCafé 1,8,1\n東京 1,8,2\n大阪 1,8,3\n")))
    assert (ids[0], len(ids)) == ("cafe-1", 3)


def test_two_currencies_ask_for_a_rate(sheet):
    document = imported(sheet("id,region,cores,hourly\na,eu,4,€1\nb,us,4,$1\nc,us,4,$2\n"))
    assert [offer["currency"] for offer in document["offers"]] == ["EUR", "USD", "USD"]
    assert any("exchange_rates: {EUR: RATE}" in warning for warning in document["warnings"])


def test_a_zero_or_pending_quote_is_never_an_offer(sheet):
    path = sheet("id,region,cores,hourly\na,eu,4,0\nb,eu,4,TBD\nc,eu,4,\nd,eu,4,1\n")
    assert list(offers_in(path)) == ["d"]


@pytest.mark.parametrize(
    ("columns", "cells", "message"),
    [
        ("hourly", "cheap", "is not a number"),
        ("hourly", "inf", "is not a number"),
        ("hourly", "(0.5)", "is negative"),
        ("purchase", '"1,200"', "could be read two ways"),
        ("purchase", "7.200 €", "Write 7200 or 7.2000"),
        ("purchase,setup,support_per_year", "900,1.500,0.08", "Write 1500 or 1.5000"),
        ("price,unit", "1.200,month", "Write 1200 or 1.2000"),
        ("hourly,Contract", "0.2,3 years", "no on-demand price"),
        ("hourly,Minimum", "0.2,12 months", "no on-demand price"),
        ("hourly,Preemptible", "0.2,Yes", "no on-demand price"),
        ("hourly,Tier", "0.2,interruptible", "no on-demand price"),
        ("hourly,Deposit", "0.2,5000", "changes what is paid"),
        ("hourly,Discount 2026", "0.2,15%", "changes what is paid"),
        ("hourly,Pricing model", "0.2,Spot", "no on-demand price"),
        ("hourly,billing", "0.2,1-year reserved", "no on-demand price"),
        ("hourly,currency", "1,dollars", "is not a currency code"),
        ("hourly,date", "1,03/04/2026", "could be more than one day"),
        ("hourly,purchase", "1,900", "both hourly and purchase"),
        ("hourly,setup", "1,900", "does not apply to a rented node"),
        ("hourly,currency", "€1,USD", "EUR and USD"),
        ("price", "1", "does not say what it pays for"),
        ("hourly", "1,5", "more cells than the header"),
        ("hourly", '"1', "a quote is never closed"),
        ("purchase,support_per_year", "900,8", "support_per_year"),
    ],
)
def test_a_doubtful_cell_is_refused_by_row(sheet, columns, cells, message):
    problem = refusal(sheet(f"id,region,cores,{columns}\na,eu,4,{cells}\n"))
    assert "quotes.csv:2: " in problem
    assert message in problem


def test_every_bad_row_is_named_and_the_others_are_given(sheet):
    document = imported(sheet("id,region,cores,hourly\na,eu,4,-1\nb,eu,4,1\nc,eu,0.5,1\n"))
    assert [offer["id"] for offer in document["offers"]] == ["b"]
    assert [line.split(":")[1] for line in document["warnings"][:2]] == ["2", "4"]


@pytest.mark.parametrize(
    ("columns", "cells"),
    [
        ("upfront,term_months,discount", "0,,0%"),
        ("Contract,Minimum,Preemptible,Tier", "C-1042,1 hour,no,Gold"),
        ("3-year commitment,Payment terms", "0.6,Net 30"),
        ("commitment,Pricing model", "none,On-Demand"),
    ],
)
def test_a_column_that_sets_no_condition_leaves_the_price_as_it_is(sheet, columns, cells):
    path = sheet(f"id,region,cores,hourly,{columns}\na,eu,4,1,{cells}\n")
    assert offers_in(path)["a"]["rent"] == {"hourly": 1}


def test_other_cells_with_decimal_commas_show_a_point_to_mark_thousands(sheet):
    path = sheet("id;region;cores;hourly;purchase\na;eu;8;1,21 €;\nb;eu;8;;7.200 €\n")
    assert offers_in(path)["b"]["own"] == {"purchase": 7200}


@given(st.integers(1, 16), st.lists(st.booleans(), min_size=4, max_size=4))
def test_each_column_is_for_the_node_or_a_gpu_by_its_own_heading(tmp_path_factory, gpus, per_gpu):
    of_one = {"hourly": 4, "spot price": 2, "reserved_1y_hourly": 3, "cores": 6}
    columns = {
        f"{name} per GPU" if is_each else name: amount if is_each else amount * gpus
        for (name, amount), is_each in zip(of_one.items(), per_gpu, strict=True)
    }
    text = (
        f"id,region,gpu,gpus,{','.join(columns)}\n"
        f"a,eu,Example,{gpus},{','.join(map(str, columns.values()))}\n"
    )
    offer = offers_in(saved(tmp_path_factory.mktemp("quotes"), "quotes.csv", text))["a"]
    units = gpus if offer.get("priced_per") == "device" else 1
    of_node = {key: price * units for key, price in offer["rent"].items()}
    assert of_node == {"hourly": 4 * gpus, "spot_hourly": 2 * gpus, "reserved_1y_hourly": 3 * gpus}
    assert offer["cores"] == 6 * gpus


@pytest.mark.parametrize("unit", ["per GPU", "GPU", "GPU-hour"])
def test_the_number_of_gpus_and_their_unit_may_stand_in_a_cell(sheet, unit):
    offer = offers_in(sheet(f"id,region,gpu,hourly,unit\na,eu,8x H100,2.5,{unit}\n"))["a"]
    assert (offer["devices"], offer["priced_per"]) == (8, "device")


@pytest.fixture
def formatted(tmp_path):
    def save(number_format, currency=None, price=130):
        book = openpyxl.Workbook()
        book.active.append(["id", "region", "cores", "hourly", "currency"])
        book.active.append(["a", "eu", 4, price, currency])
        book.active["D2"].number_format = number_format
        book.save(tmp_path / "quotes.xlsx")
        return tmp_path / "quotes.xlsx"

    return save


@pytest.mark.parametrize("price", [130, 1.212])
@pytest.mark.parametrize(
    ("number_format", "stated", "currency"),
    [
        ("[$¥-411]#,##0", None, "JPY"),
        ("[$¥-804]#,##0.00", None, "CNY"),
        ('"¥"#,##0', "JPY", "JPY"),
        ("#,##0.00\\ [$€-407]", None, "EUR"),
        ('_-* #,##0.00\\ "€"_-;\\-* #,##0.00\\ "€"_-', None, "EUR"),
        ('"£"#,##0.00;[Red]-"£"#,##0.00', None, "GBP"),
        ("[$CHF]\\ #,##0", None, "CHF"),
        ("[$$-1009]#,##0", None, "CAD"),
        ('#,##0\\ "kr"', "SEK", "SEK"),
        ('"$"#,##0.00', None, "USD"),
        ("[$-407]#,##0.00\\ _€", None, "USD"),
    ],
)
def test_a_cells_format_gives_its_currency(formatted, number_format, stated, currency, price):
    offer = offers_in(formatted(number_format, stated, price))["a"]
    assert (offer["currency"], offer["rent"]) == (currency, {"hourly": price})


@pytest.mark.parametrize(
    ("number_format", "stated"),
    [('"¥"#,##0', None), ("[$R$-416]#,##0", None), ('0 "zł"', None), ('0 "€"', "USD")],
)
def test_a_format_that_leaves_the_currency_open_asks_for_it(formatted, number_format, stated):
    assert "State one code in a currency column" in refusal(formatted(number_format, stated))


@pytest.mark.parametrize(
    ("row", "doubt"),
    [
        ("H100,8,,,2.5,,", "one H100 comes to 0.312 USD an hour"),
        ("L4,1,,,620,,", "one L4 comes to 620 USD an hour"),
        ("H100,8,640,,30,,", "device_memory_gb is 640, and one H100 has 80"),
        ("8x H100,1,,,30,,", "devices is 1"),
        ("H100,1,,,,,30", "one H100 is bought for 30 USD"),
        (",,,8,1,1.5,", "spot_hourly of 1.5 is above"),
        (",,,8,730,,", "one core comes to 91.25 an hour"),
        (",,,8,,,3.1", "one core is bought for 0.3875"),
    ],
)
def test_an_implausible_offer_is_warned_of_and_keeps_the_doubt(sheet, row, doubt):
    header = "id,region,gpu,gpus,vram,cores,hourly,spot,purchase\n"
    sound = "b,eu,,,,8,1,0.3,\nc,eu,H100,8,80,,16,,\nd,eu,L4,2,22.4,,,,7200\n"
    document = imported(sheet(f"{header}a,eu,{row}\n{sound}"), "--as-of", "2026-03-01")
    (warning,) = document["warnings"]
    assert warning.startswith("Check the offer a: ")
    assert doubt in warning
    assert doubt in document["offers"][0]["notes"][-1]
