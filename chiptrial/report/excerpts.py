"""Short pages that answer one question each, for a reviewer in MLflow."""

import dataclasses

from chiptrial.report.blocks import UNMEASURED, Cell, Section, Table, cells, verdict_cell
from chiptrial.report.files import render
from chiptrial.report.names import metric_words
from chiptrial.report.source import ReportSource
from chiptrial.report.summary import outcome_cell
from chiptrial.report.text import amount, words
from chiptrial.spec.record.results import CandidateResult

COMPARISON, CURVES = "comparison.html", "curves.html"


def excerpts(source: ReportSource) -> dict[str, str]:
    """By file name. A record with nothing to plot has no curves."""
    plotted = (each for each in source.kind.sections(source) if each.plots)
    pages = {
        COMPARISON: [Section("The candidates", tables=[comparison(source)])],
        CURVES: [dataclasses.replace(each, tables=[], notes=[]) for each in plotted],
    }
    return {
        name: render("excerpt.html", source.record, sections[0].title, sections=sections)
        for name, sections in pages.items()
        if sections
    }


def comparison(source: ReportSource) -> Table:
    """A row for each candidate, in the source's order. Every figure carries its unit."""
    head = cells("Candidate", "Verdict", "Quality", source.kind.capacity_heading)
    head += cells(f"{source.horizon} cost")
    rows = [_row(source, result) for result in source.record.candidates]
    caption = f"Each is priced on its best offer, at forecast demand, {source.discounting}."
    return Table(head, rows, caption=caption, numeric=(2, 3, 4))


def _row(source: ReportSource, result: CandidateResult) -> list[Cell]:
    record = source.record
    option = record.best_option(result.name)
    verdict = outcome_cell(option, record) if option else verdict_cell(result.verdict)
    cost = Cell("not priced", style="absent")
    if option and option.cases:
        cost = Cell(f"{amount(option.cases.base.total)} {record.currency}", f"on {option.offer}")
    return cells(result.name, verdict, _quality(result), source.kind.capacity(result), cost)


def _quality(result: CandidateResult) -> Cell:
    if training := result.training:
        reached = sum(seed.time_s is not None for seed in training.seeds)
        goal = f"{words(training.metric)} {training.target:g}"
        return Cell(f"{reached} of {len(training.seeds)} reached", goal)
    if (quality := result.quality) is None:
        return UNMEASURED
    style = ".4g" if quality.correct is None else ".2%"
    reference = "" if quality.reference is None else f"reference {quality.reference:{style}}"
    return Cell(f"{quality.value:{style}} {metric_words(quality.metric)}", reference)
