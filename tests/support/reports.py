"""Records that exercise the report, and readers for what it writes."""

import datetime
import io
from html.parser import HTMLParser

from markdown_it import MarkdownIt
from rich.console import Console

from chiptrial.kinds import Kind
from chiptrial.report.files import write_reports
from chiptrial.report.source import ReportSource
from chiptrial.report.terminal import print_summary
from chiptrial.spec.builds import Build, Readback
from chiptrial.spec.record.results import Quantile, Runs, TuningTrial
from chiptrial.spec.record.schema import GatesVersion
from chiptrial.spec.workload.gates import GateResult
from support import decisions as d

STATUSES = ("decided", "provisional", "no_winner", "partial")
AWKWARD_TEXT = (
    '<script>document.title = "changed"</script><img src="x">',
    "**a** | [b](c) `d` _e_ # f\n- g &amp;",
    "=SUM(1,2)",
    "<r>@name #12 http://127.0.0.1/ :smile:</r>",
    "[red]東京[/red] \x1b[2J\u202e",
)


def changed(model, **keys):
    return model.model_copy(update=keys)


def trial(status="provisional", **context):
    """A record of that status, with its workload and prices."""
    workload, prices, results = d.example()
    if status == "decided":
        prices = d.make_prices([d.offer("small", rent={"hourly": 0.05})])
        workload = d.make_workload([d.candidate("only", ["small"])])
        results = d.results_for(workload, {"only": 50})
    elif status == "no_winner":
        results = d.results_for(workload, {"ort-int8": 105}, verdict="fail")
    elif status == "partial":
        context["until"] = "compile"
        results = [compiled(result) for result in d.results_for(workload, {})]
    record = d.make_record(workload, prices, results, d.make_context(**context))
    assert record.status == status
    return record, workload, prices


def as_source(record, workload, prices):
    return ReportSource.of(record, workload, prices, Kind.of(workload).report)


def compiled(result, text="Gather"):
    build = Build(compile_s=95, artifact_bytes=134_000_000, cpu_fallback_operators=[text])
    return changed(result, evidence="compiled", reason="No device ran it.", build=build)


def troubled_trial(text="note", **context):
    """Every awkward kind of result at once, with `text` wherever a user or a vendor can write."""
    workload, prices, results = d.example()
    offers = [changed(each, source=text, notes=[text], instance=text) for each in prices.offers]
    offers[1] = changed(offers[1], region=text)
    prices = changed(prices, offers=offers)
    gates = {"quality": {"min_of_reference": 0.97}, "latency_ms": {"p95": 400, "p99": 900}}
    gates = workload.gates.model_validate(workload.gates.model_dump() | gates)
    workload = changed(workload, gates=gates)
    results = [
        _overloaded(results[0], text),
        results[1],
        _tuned(results[2], text),
        compiled(results[3], text),
    ]
    history = [
        GatesVersion(
            sha256=letter * 64,
            since=d.NOW - datetime.timedelta(days=days),
            gates={"latency_ms": {"p95": p95}, "regions": [text], "budget": budget},
        )
        for letter, days, p95, budget in (("c", 3, 250.0, 50_000.0), ("d", 1, 400.0, None))
    ]
    base = d.make_context()
    context = d.make_context(
        gates_history=history,
        command=f"chiptrial run {text}",
        model=changed(base.model, id=text),
        dataset=changed(base.dataset, file=text),
        **context,
    )
    return d.make_record(workload, prices, results, context), workload, prices


def _overloaded(result, text):
    lost = Quantile(value=None, lower=2000, upper=None)
    peak = changed(
        d.run(11, 520, failed=60),
        latency_ms={"p95": None},
        latency_intervals_ms={"p95": lost},
        errors={text: 60},
    )
    gate = GateResult(
        name="latency_ms.p95", verdict="fail", observed=None, threshold=400, lower=2000, detail=text
    )
    failure = changed(result.runs.failure, recovery_s=None, survivors_met_slo=None)
    runs = Runs(normal=changed(d.run(4, 60), valid=False), peak=peak, failure=failure)
    return changed(result, runs=runs, gates=[gate], reason=text)


def _tuned(result, text):
    quality = GateResult(
        name="quality", verdict="pass", observed=790 / 794, threshold=0.97, lower=0.981, upper=1.008
    )
    build = Build(
        compile_s=4,
        artifact_bytes=67_000_000,
        versions={"onnxruntime": "1.23.2", text: text},
        settings={"graph_optimization": "all", "providers": [text], "spin": False},
        facts={"operations": 1_234_567, text: text},
    )
    return changed(
        result,
        gates=[quality, *result.gates],
        build=build,
        readback=Readback(device="cpu", precision="int8 and fp32"),
        host=changed(result.host, cpu=text),
        tuning=[
            TuningTrial(settings={"max_batch_size": 4}, rps_per_unit=101.5),
            TuningTrial(settings={"max_batch_size": 64}, rps_per_unit=None, note=text),
        ],
        runs=changed(result.runs, failure=changed(result.runs.failure, measured_apart=True)),
        notes=[text],
    )


def crowded_trial(candidates=10, offers=20):
    prices = d.make_prices(
        [d.offer(f"offer-{n}", rent={"hourly": 0.1 + n / 100}) for n in range(offers)]
    )
    ids = [offer.id for offer in prices.offers]
    workload = d.make_workload(
        [d.candidate(f"candidate-{n}", ids) for n in range(candidates)],
        gates={"regions": ["eu-west-1"]},
    )
    results = d.results_for(
        workload, {c.name: 10 + 7 * n for n, c in enumerate(workload.candidates)}
    )
    return d.make_record(workload, prices, results), workload, prices


def written(reported, folder):
    folder.mkdir(exist_ok=True, parents=True)
    kind = Kind.of(reported[1])
    write_reports(*reported, folder, report=kind.report, sizing=kind.sizing)
    return folder


def summary(record, path, width=80, kind="online"):
    out = io.StringIO()
    print_summary(
        record, path, Console(file=out, width=width, color_system=None), report=Kind(kind).report
    )
    return out.getvalue()


class Document(HTMLParser):
    """The tags, text and table rows of some HTML."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.rows, self._pieces = [], [], []
        self._in_cell = self._in_style = False
        self.feed(html)
        self.close()
        self.text = " ".join("".join(self._pieces).split())
        self.rows = [[" ".join(cell.split()) for cell in row] for row in self.rows]

    @classmethod
    def of_markdown(cls, markdown):
        return cls(MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(markdown))

    def row(self, start):
        """The cells after the first, in the first row whose first cell starts so."""
        return next(row[1:] for row in self.rows if row[0].startswith(start))

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))
        self._in_style = tag == "style"
        if tag == "tr":
            self.rows.append([])
        elif tag in ("td", "th"):
            self.rows[-1].append("")
            self._in_cell = True

    def handle_endtag(self, tag):
        self._in_style = False
        if tag in ("td", "th"):
            self._in_cell = False

    def handle_data(self, data):
        if not self._in_style:
            self._pieces.append(data)
        if self._in_cell:
            self.rows[-1][-1] += data


def page_in(folder):
    return Document((folder / "report.html").read_text(encoding="utf-8"))


def markdown_in(folder):
    return Document.of_markdown((folder / "decision.md").read_text(encoding="utf-8"))
