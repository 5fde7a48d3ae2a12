"""The descriptions that a reviewer reads in MLflow, in its Markdown."""

import datetime
import json
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from urllib.parse import quote, urlencode

from chiptrial.printable import plain
from chiptrial.report import alarms, excerpts
from chiptrial.report.blocks import Cell
from chiptrial.report.source import ReportSource, caution
from chiptrial.report.summary import in_words
from chiptrial.spec.record.results import CandidateResult
from chiptrial.spec.record.schema import Record

# Without it, MLflow shows a new visitor its pages for tracing, which list no runs.
_RUNS_VIEW = "workflowType=machine_learning"
_MAX_CHARACTERS = 4900  # of an experiment's tag; a run's may be longer
_CANDIDATES_SHOWN = 12
_PAGES = {"Compare the candidates": excerpts.COMPARISON, "Curves": excerpts.CURVES}


@dataclass(frozen=True)
class MlflowLinks:
    """Links within MLflow's own page, which hold wherever that page is served."""

    experiment_id: str
    run_id: str
    children: Mapping[str, str] = field(default_factory=dict)  # each candidate's run id
    measured: Sequence[str] = ()
    pages: Collection[str] = ()  # the excerpts that the run has
    prefect_url: str | None = None
    previous_run_id: str | None = None

    def run(self, run_id: str, tab: str = "") -> str:
        return f"#/experiments/{self.experiment_id}/runs/{run_id}{tab}?{_RUNS_VIEW}"

    @property
    def table(self) -> str:
        return f"#/experiments/{self.experiment_id}/runs?{_RUNS_VIEW}"

    @property
    def to_read(self) -> dict[str, str]:
        """By their words."""
        paths = {"Open the report": "record/report.html"}
        paths |= {text: name for text, name in _PAGES.items() if name in self.pages}
        return {text: self.run(self.run_id, f"/artifacts/{path}") for text, path in paths.items()}

    @property
    def all_metrics(self) -> str | None:
        """Of those measured, since its plots offer only the metrics that every run has."""
        runs = [self.children[name] for name in self.measured]
        keys = {"runs": runs, "experiments": [self.experiment_id]}
        texts = {key: json.dumps(value, separators=(",", ":")) for key, value in keys.items()}
        query = f"{urlencode(texts, quote_via=quote)}&{_RUNS_VIEW}"
        return f"#/compare-runs?{query}" if len(runs) > 1 else None


def run_name(record: Record) -> str:
    """The outcome comes first, since the table's column cuts a name short."""
    outcome = record.winner or record.status.replace("_", " ")
    what: str = "reproduction" if record.reproduces else record.context.profile
    what = f"experiment {record.experiment}" if record.experiment else what
    return f"{outcome} ({what}, {record.context.created_at:%Y-%m-%d %H:%M})"


def progress_note(doing: str, links: MlflowLinks | None = None) -> str:
    """It stays true if the run is killed. A parent's links to its candidates."""
    now = datetime.datetime.now(datetime.UTC)
    children = (
        {escaped(name): links.run(id_) for name, id_ in links.children.items()} if links else {}
    )
    return fitted([f"**No result yet.** At {now:%H:%M:%S} UTC: {escaped(doing)}", linked(children)])


def evaluation_note(source: ReportSource, links: MlflowLinks) -> str:
    record, old = source.record, source.record.supersedes
    urls = links.to_read | {
        "Previous decision": links.previous_run_id and links.run(links.previous_run_id),
        "All metrics": links.all_metrics,
        "Prefect run": links.prefect_url,
    }
    parts = [
        linked(urls),  # first, since MLflow fades out the third line and takes no click there
        f"**{headline(record)}**",
        caution(record),
        escaped(record.why),
        *(f"**{alarms.HEADING}:** {escaped(e)}" for e in alarms.alarms(record, source.kind)),
        _candidates(source, links),
        old
        and f"**{'Would supersede' if record.proposal else 'Supersedes'} {old.id}.** "
        + escaped(old.why),
        record.reproduces and f"**Reproduces {record.reproduces}**, and supersedes nothing.",
        *(f"To settle: {escaped(in_words(each, record))}" for each in record.to_settle),
    ]
    return fitted([part for part in parts if part])


def candidate_note(record: Record, result: CandidateResult, links: MlflowLinks) -> str:
    option = record.best_option(result.name)
    parts = [
        linked(links.to_read | {"The decision": links.run(links.run_id)}),
        f"**{_words(result.verdict).capitalize()}.** {escaped(in_words(result.reason, record))}",
        option and f"On {escaped(option.offer)}: {escaped(in_words(option.reason, record))}",
    ]
    return fitted([part for part in parts if part])


def linked(urls: Mapping[str, str | None]) -> str:
    return " · ".join(f"[{text}]({url})" for text, url in urls.items() if url)


def headline(record: Record) -> str:
    status = _words(record.status)
    return escaped(f"{record.winner} wins ({status})" if record.winner else status.capitalize())


def _candidates(source: ReportSource, links: MlflowLinks) -> str:
    table = excerpts.comparison(source)
    rule = ["---:" if at in table.numeric else "---" for at in range(len(table.head))]
    rows = [list(map(_cell, table.head)), rule]  # MLflow takes no rule of a single dash
    for name, *rest in table.rows[:_CANDIDATES_SHOWN]:
        rows.append([f"[{_cell(name)}]({links.run(links.children[name.text])})", *map(_cell, rest)])
    left_out = len(table.rows[_CANDIDATES_SHOWN:])
    more = f"\n\nThe comparison has {left_out} more." if left_out else ""
    return "\n".join(f"| {' | '.join(row)} |" for row in rows) + more


def _cell(cell: Cell) -> str:
    return escaped(f"{cell.text} ({cell.note})" if cell.note else cell.text)


def fitted(parts: list[str]) -> str:
    """Whole paragraphs are dropped from the end, so that no link is cut in two."""
    while len(parts) > 1 and len("\n\n".join(parts)) > _MAX_CHARACTERS:
        parts = parts[:-1]
    return "\n\n".join(parts)[:_MAX_CHARACTERS]


def _words(value: str) -> str:
    return value.replace("_", " ")


def escaped(text: str) -> str:
    """A reason may quote a compiler, whose words are not Markdown."""
    escaped = re.sub(r"([\\`*_\[\]|#])", r"\\\1", plain(text))
    return escaped.replace("<", "&lt;")
