"""Escape characters from a user's file must show as text wherever they are repeated."""

import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from chiptrial.printable import as_text
from chiptrial.tracking import run_notes
from chiptrial.tracking.records import read_record
from chiptrial.tracking.tracker import _texts
from support import ROOT
from support.price_lists import invoke
from support.projects import edit
from support.reports import as_source

CLEARS_THE_SCREEN = "a\x1b[2Jb"
SHOWN = "a\ufffd[2Jb"


@pytest.fixture
def workload(tmp_path):
    return shutil.copytree(ROOT / "workloads/sentiment", tmp_path / "w") / "workload.yaml"


def test_cost_shows_those_of_a_prices_source(workload):
    def mark(prices):
        for offer in prices["offers"]:
            offer.update(source=CLEARS_THE_SCREEN, region=CLEARS_THE_SCREEN, as_of="2001-01-01")

    edit(workload.with_name("prices.yaml"), mark)
    said = invoke("cost", workload, "--capacity", "ort-int8=100").output
    assert SHOWN in said
    assert "\x1b" not in said


def test_an_error_shows_those_of_what_it_quotes():
    assert f"{SHOWN} is not a record" in invoke("verify", CLEARS_THE_SCREEN).output


def test_mlflow_shows_those_of_a_reason_or_a_setting():
    stored = read_record(Path(__file__).with_name("format-1"))
    record = stored.record.model_copy(update={"why": CLEARS_THE_SCREEN})
    links = run_notes.MlflowLinks("1", "2", {each.name: "3" for each in record.candidates})
    note = run_notes.evaluation_note(as_source(record, stored.workload, stored.prices), links)
    assert "a\ufffd\\[2Jb" in note
    assert _texts({"settings": {"model": CLEARS_THE_SCREEN}}) == {"settings.model": SHOWN}


@given(st.text(st.characters(max_codepoint=0x17F)))
def test_only_control_characters_are_replaced(text):
    acts = [(c < " " and c not in "\t\n") or "\x7f" <= c <= "\x9f" for c in text]
    assert as_text(text) == "".join("\ufffd" if a else c for a, c in zip(acts, text, strict=True))
