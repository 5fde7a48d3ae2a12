"""A reviewer who never opens a terminal, in the MLflow that `chiptrial ui` serves."""

import os
import re
import tomllib

import pytest

from chiptrial.processes import Child, free_port, module_command
from support import ROOT
from support.browser import DESKTOP, chromium
from support.stored import decided_again, evidence_of

pytestmark = pytest.mark.heavy


def with_our_app(folder):
    """An editable install has only the entry points of the day that it was made."""
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]
    (info := folder / "path/ours-0.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: ours\nVersion: 0\n")
    ((name, factory),) = declared["mlflow.app"].items()
    (info / "entry_points.txt").write_text(f"[mlflow.app]\n{name} = {factory}\n")
    paths = filter(None, [str(info.parent), os.environ.get("PYTHONPATH")])
    return {"PYTHONPATH": os.pathsep.join(paths)}


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """A language model's decision, and the one that a higher rent led to."""
    folder, port = tmp_path_factory.mktemp("review"), free_port()
    source, project = evidence_of("generation", folder), folder / "project"
    made = [decided_again(project, source, hourly)[0] for hourly in (0.41, 1.23)]
    url, command = f"http://127.0.0.1:{port}", module_command("chiptrial", "ui", "--port", port)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(project)
        ui = Child(command, folder / "ui.log", with_our_app(folder))
    with ui, chromium() as browser:
        assert ui.wait_for_url(f"{url}/health", 300), ui.last_words()
        context = browser.new_context(viewport=DESKTOP)
        context.set_default_timeout(120_000)
        yield context, url, made


@pytest.fixture(scope="module")
def workload(served):
    context, url, _ = served
    page = context.new_page()
    page.goto(url)
    link(page, "chat").click()
    return page


def link(page, name):
    return page.get_by_role("link", name=name, exact=isinstance(name, str)).first


def follow(page, name):
    """MLflow opens the links of a description in a new tab."""
    with page.expect_popup() as popup:
        link(page, name).click()
    return popup.value


def test_the_older_run_is_marked_and_leads_to_the_newer(served, workload):
    with served[0].new_page() as page:
        link(workload, re.compile(r"^\[superseded\]")).wait_for()
        assert "/runs" in workload.url
        page.goto(workload.url)
        link(page, re.compile(r"^\[superseded\]")).click()
        banner = page.locator("p", has_text="Superseded by").first
        assert "price of rented went from 0.41 to 1.23 USD an hour" in banner.inner_text()
        assert banner.bounding_box()["y"] < DESKTOP["height"] / 3
        assert page.locator("th", has_text="3-year cost").count() == 1
        with follow(page, re.compile("UTC$")) as newer:
            newer.get_by_text(served[2][1].id).first.wait_for()
            assert newer.get_by_text("Superseded by").count() == 0


def test_the_comparison_is_one_small_table_with_units(workload):
    with follow(workload, "Compare the candidates") as page:
        table = page.frame_locator("iframe").locator("table")
        table.wait_for()
        head, *rows = table.locator("tr").all_inner_texts()
        assert head.split() == ["Candidate", "Verdict", "Quality", "Capacity", "3-year", "cost"]
        assert len(rows) == 2
        assert re.search(r"(?s)wins.*% exact match.*requests/s.*USD", rows[0])
        box = table.bounding_box()
        assert box["y"] + box["height"] < DESKTOP["height"]


def test_the_curves_name_their_axes(workload):
    with follow(workload, "Curves") as page:
        plot = page.frame_locator("iframe").locator(".plot").first
        assert "requests a second" in plot.text_content()
        assert "time to first token" in plot.text_content()


def test_a_section_link_brings_its_section_to_the_top_of_the_frame(workload):
    with follow(workload, "Open the report") as page:
        report = page.frame_locator("iframe")
        assert report.locator("h1").evaluate("h => getComputedStyle(h).fontSize") == "30px"
        for title in ("Cash flow", "Gates"):
            report.get_by_role("link", name=title).click()
            heading = report.get_by_role("heading", name=title, exact=True)
            assert 30 < heading.evaluate("h => h.getBoundingClientRect().top") < 100
