"""report.html in a real browser: from a file, on a phone and on paper."""

import shutil
import subprocess

import pytest

from support.browser import DESKTOP, PHONE, chromium
from support.reports import AWKWARD_TEXT, crowded_trial, trial, troubled_trial, written
from support.stored import KINDS, decided_again, evidence_of

pytestmark = pytest.mark.heavy

A4 = {"width": 703, "height": 1000}  # less its margins
SUBJECTS = {
    "provisional": trial,
    "no winner": lambda: trial("no_winner"),
    "partial": lambda: trial("partial"),
    "troubled": lambda: troubled_trial(" ".join(AWKWARD_TEXT) + "x" * 200, profile="smoke"),
    "crowded": crowded_trial,
}


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def page(browser):
    with browser.new_context(viewport=DESKTOP) as context:
        yield context.new_page()


def show(page, reported, folder):
    page.goto((written(reported, folder) / "report.html").as_uri())


@pytest.mark.parametrize("name", SUBJECTS)
def test_it_shows_offline_and_fits_a_desktop_and_a_phone(page, tmp_path, name):
    events = []
    page.on("request", lambda request: events.append(request.url))
    for kind in ("console", "pageerror", "dialog"):
        page.on(kind, lambda event: events.append(event))
    page.context.set_offline(True)
    show(page, SUBJECTS[name](), tmp_path)
    assert events == [page.url]
    for size in (DESKTOP, PHONE):
        page.set_viewport_size(size)
        assert page.evaluate("document.documentElement.scrollWidth") <= size["width"]
    sideways = "box => box.scrollWidth - box.clientWidth"
    assert page.locator("header .scroll").evaluate(sideways) <= 4  # a bar's dot may overhang


def test_the_first_screen_is_one_screen(page, tmp_path):
    show(page, trial(), tmp_path)
    header = page.locator("header").bounding_box()
    assert header["y"] + header["height"] <= DESKTOP["height"]


def test_a_latency_over_its_limit_is_drawn_above_the_line(page, tmp_path):
    """The search has two trials within the limit and two over it."""
    show(page, trial(), tmp_path)
    plot = page.locator("section", has_text="Latency against load").locator(".plot").first
    limit_y = plot.locator(".limit").bounding_box()["y"]
    dots = [dot.bounding_box() for dot in plot.locator("circle").all()]
    assert [dot["y"] + dot["height"] / 2 < limit_y for dot in dots] == [False, False, True, True]


def test_lines_differ_by_more_than_colour_and_verdicts_carry_signs(page, tmp_path):
    show(page, crowded_trial(2, 3), tmp_path)
    dashes = "lines => lines.map(line => getComputedStyle(line).strokeDasharray)"
    assert len(set(page.locator(".plot polyline").evaluate_all(dashes))) == 5
    show(page, trial(), tmp_path)
    sign = "cell => getComputedStyle(cell, '::before').content"
    signs = {page.locator(kind).first.evaluate(sign) for kind in (".pass", ".fail", ".absent")}
    assert len(signs) == 3


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="needs Poppler's pdftotext")
def test_on_paper_the_first_screen_is_one_page_nothing_is_cut_and_each_page_warns(page, tmp_path):
    reported = trial(profile="smoke")
    show(page, reported, tmp_path)
    page.pdf(path=tmp_path / "report.pdf", format="A4")
    text = subprocess.check_output(["pdftotext", tmp_path / "report.pdf", "-"], text=True)
    pages = text.split("\f")[:-1]
    assert len(pages) > 3
    assert all("Smoke profile" in each for each in pages)
    assert "Also note" in pages[0]
    assert reported[0].context.dataset.sha256 in text
    page.emulate_media(media="print")
    page.set_viewport_size(A4)
    assert page.evaluate("document.documentElement.scrollWidth") <= A4["width"] + 4


@pytest.fixture(scope="module")
def kinds(tmp_path_factory):
    """Each record has one before it, so that its first screen is at its longest."""
    folder, found = tmp_path_factory.mktemp("kinds"), {}
    for kind in KINDS:
        source = evidence_of(kind, folder)
        decided_again(folder / f"{kind}-project", source, hourly=0.7)
        found[kind] = decided_again(folder / f"{kind}-project", source)
    return found


# The pairs of a plot's texts that overlap.
COLLISIONS = """plots => plots.flatMap(plot => {
    const texts = [...plot.querySelectorAll("text")];
    const meet = (a, b) => Math.min(a.right, b.right) - Math.max(a.left, b.left) > 1
        && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 3;
    return texts.flatMap((one, at) => texts.slice(at + 1)
        .filter(other => meet(one.getBoundingClientRect(), other.getBoundingClientRect()))
        .map(other => [one.textContent, other.textContent]));
})"""


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="needs Poppler's pdftotext")
@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_prints_its_first_screen_on_one_page_and_no_label_on_another(page, kinds, kind):
    folder = kinds[kind][1]
    page.goto((folder / "report.html").as_uri())
    pdf = page.pdf(format="A4")
    first = subprocess.check_output(["pdftotext", "-l", "1", "-", "-"], input=pdf).decode()
    last_line = page.locator("header li").last.inner_text()
    assert "".join(last_line.split()) in "".join(first.split())
    assert "It replaces the decision of" in first
    page.emulate_media(media="print")
    page.set_viewport_size(A4)
    assert page.locator(".plot").evaluate_all(COLLISIONS) == []
    assert page.evaluate("document.documentElement.scrollWidth") <= A4["width"] + 4


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_on_a_phone_shows_the_winner_and_the_unit_of_each_cost(page, kinds, kind):
    record, folder = kinds[kind]
    page.set_viewport_size(PHONE)
    page.goto((folder / "report.html").as_uri())
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    headings = page.locator(".even thead th", has_text=record.winner.candidate)
    box = headings.first.bounding_box()
    assert box["x"] + box["width"] <= PHONE["width"]
    label = "cell => getComputedStyle(cell, '::before').content"
    assert "3-year cost, USD" in page.locator(".options td.number").first.evaluate(label)
    hidden = "tables => tables.map(t => t.parentNode.scrollWidth - t.parentNode.clientWidth)"
    assert max(page.locator("section .wide").evaluate_all(hidden)) <= 4
    assert page.locator(".plot").evaluate_all(COLLISIONS) == []


def test_a_section_link_works_by_keyboard_too(page, tmp_path):
    show(page, trial(), tmp_path)
    page.get_by_role("link", name="Cash flow").press("Enter")
    assert 0 <= page.get_by_role("heading", name="Cash flow").bounding_box()["y"] < 100
