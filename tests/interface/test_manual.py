"""The manual against the product: its links, its commands and its generated pages."""

import re
import runpy

import pytest
import typer

from chiptrial.cli.app import app
from chiptrial.spec.base import Spec
from chiptrial.spec.workload.json_schema import AsWritten
from support import ROOT
from support.manual import DOCS, PAGES


def anchors(page):
    titles = re.findall(r"^#+ (.+)$", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def is_broken(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return not target.exists() or bool(anchor and anchor not in anchors(target))


def unknown_words(line):
    command, words = typer.main.get_command(app), line.split()
    while words and words[0][0].isalpha() and hasattr(command, "commands"):
        if (command := command.commands.get(words.pop(0))) is None:
            return [line]
    known = {
        "--help",
        *(name for each in command.params for name in each.opts + each.secondary_opts),
    }
    return [flag for flag in re.findall(r"(?<!\S)--[a-z-]+", line) if flag not in known]


@pytest.mark.parametrize("page", PAGES.values(), ids=PAGES)
def test_a_page_links_to_what_exists_and_shows_real_commands(page):
    text = page.read_text()
    links = re.findall(r"\]\((?!https?:)([^)\s]+)\)", text)
    assert [link for link in links if is_broken(page, link)] == []
    lines = re.findall(r"`chiptrial ([^`|&>]+)", text.replace("```", ""))
    assert [word for line in lines for word in unknown_words(line)] == []


@pytest.mark.parametrize("contents", ["README.md", "index.md"])
def test_the_contents_list_every_page(contents):
    listed = re.findall(r"\]\((?:docs/)?([\w/-]+\.md)\)", PAGES[contents].read_text())
    assert PAGES.keys() - listed == {"README.md", "index.md"}


@pytest.fixture(scope="module")
def generator():
    return runpy.run_path(str(DOCS / "generate.py"))


@pytest.fixture(scope="module")
def generated(generator):
    return generator["pages"]()


def undescribed(text):
    """The rows whose last cell holds no sentence."""
    rows = re.findall(r"^\| `(.+?)`.*\| (.*) \|$", text, re.MULTILINE)
    return [key for key, meaning in rows if not meaning.endswith(".")]


@pytest.mark.slow
def test_the_generated_pages_are_current(generated):
    for name, text in generated.items():
        assert text == (DOCS / "reference" / name).read_text("utf-8"), "run `make docs`"


@pytest.mark.slow
def test_every_key_and_flag_is_described(generated):
    found = {name: keys for name, text in generated.items() if (keys := undescribed(text))}
    assert found == {}, "Write a sentence in `#:` lines above each field, or as each flag's help."


@pytest.mark.slow
def test_the_reference_leaves_no_key_out(generated):
    snapshot = (ROOT / "tests/interface/snapshot.txt").read_text()
    for file in ("workload", "prices"):
        stored = set(re.findall(rf"^key {file}\S*\.(\w+)$", snapshot, re.MULTILINE))
        listed = set(re.findall(r"^\| `(\w+)`", generated[f"{file}.md"], re.MULTILINE))
        assert stored == listed


class Sample(Spec):
    #: A description may take
    #: several lines.
    described: int
    remarked: int  # A remark serves too.
    fragment: int  # of a sentence
    bare: int


def test_an_undescribed_key_is_caught(generator):
    schema = Sample.model_json_schema(schema_generator=AsWritten)
    (table,) = generator["Keys"](schema).tables("Sample", schema)
    assert "| A description may take several lines. |" in table
    assert undescribed(table) == ["fragment", "bare"]
