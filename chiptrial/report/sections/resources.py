"""What limits each candidate, and what it used."""

from collections.abc import Callable, Mapping

from chiptrial.decision.resources.bottleneck import stage_name
from chiptrial.report.blocks import UNMEASURED, Cell, Section, Table, cells, side_by_side
from chiptrial.report.source import LIMITS, ReportSource, at_least, real_time
from chiptrial.report.text import capital, number, percent, size, words
from chiptrial.spec.record.results import Growth, Resources

Rows = dict[str, Cell]
_UNKNOWN = Cell("unknown", style="absent")
_SCOPES = {"wall": "the whole host", "device": "its devices alone", "processor": "processors alone"}
_METERS = {"wall": "wall meter", "nvml": "NVML", "amd-smi": "AMD SMI", "rapl": "RAPL"}
_GROWING = {
    "memory_bytes": "Memory, start to end",
    "device_memory_bytes": "Device memory, start to end",
    "kv_cache_share": "KV cache, start to end",
}


def capacity_limits(source: ReportSource) -> Section:
    rows = [
        cells(
            result.name,
            Cell(
                at_least(result) + number(result.capacity_rps or capacity.estimate_rps),
                real_time(result),
            ),
            Cell(LIMITS[capacity.limited_by], "a floor" * capacity.is_floor, "strong"),
            capacity.detail,
        )
        for result in source.record.candidates
        if (capacity := result.capacity) and capacity.limited_by
    ]
    head = cells("Candidate", Cell("Capacity", "a second, one replica"), "Limited by", "Why")
    return Section(
        "What limits each capacity",
        "Where the trial could not drive a device to its limit, the figure is a floor: the true "
        "capacity may be any amount higher. Fleets are still sized by it. The decision stays "
        "provisional if a higher figure could change the winner.",
        tables=[Table(head, rows, numeric=[1])],
    )


def bottlenecks(source: ReportSource) -> Section:
    found = {name: r.bottleneck for name, r in _sampled(source).items() if r.bottleneck}
    verdicts = [
        cells(
            Cell(name, f"{words(each.run)} run"),
            _UNKNOWN if each.stage == "unknown" else capital(stage_name(each.stage)),
            _UNKNOWN if each.limit == "unknown" else Cell(words(each.limit), style="strong"),
            each.detail,
        )
        for name, each in found.items()
    ]
    return Section(
        "Bottlenecks",
        "The stage that takes the most of a request's time, and what limits that stage. A queue is "
        "the result of a limit, so it is never named. Unknown: the server does not tell.",
        tables=[
            Table(cells("Candidate", "Stage", "Limit", "Why"), verdicts),
            *_tables(source, {"The mean request, ms": _times}),
        ],
    )


def resources(source: ReportSource) -> Section:
    groups = {"Host": _host, "Device": _device, "Energy": _energy, "Cold start": _cold_start}
    return Section(
        "Resources",
        "Sampled on the measuring host, for all of a candidate's processes together. A figure is "
        "of the run that its column names, and decision.json has the other runs.",
        tables=_tables(source, groups),
        notes=[f"{name}: {note}" for name, r in _sampled(source).items() for note in r.notes],
    )


def _sampled(source: ReportSource) -> dict[str, Resources]:
    return {each.name: each.resources for each in source.record.candidates if each.resources}


def _tables(source: ReportSource, groups: Mapping[str, Callable[[Resources], Rows]]) -> list[Table]:
    tables = []
    for title, rows in groups.items():
        columns = [
            (Cell(name, f"{words(each.main_run)} run" if each.main_run else ""), rows(each))
            for name, each in _sampled(source).items()
        ]
        tables += [table for table in side_by_side(title, columns) if table.rows]
    return tables


def _shown(value: float | None, form: Callable[[float], str], unit: str = "") -> Cell:
    return UNMEASURED if value is None else Cell(f"{form(value)}{unit}")


def _times(found: Resources) -> Rows:
    if (verdict := found.bottleneck) is None:
        return {}
    notes = {f"step:{step.name}": f"{number(step.cpu_ms)} on the CPU" for step in verdict.steps}
    rows = {
        capital(stage_name(stage).removeprefix("the ")): _UNKNOWN
        if ms is None
        else Cell(number(ms), notes.get(stage, ""), "strong" if stage == verdict.stage else "")
        for stage, ms in verdict.time_ms.items()
    }
    batches = verdict.mean_batch_size
    rows["In all, from sending"] = _shown(verdict.latency_ms, number)
    return rows | ({"Rows in the mean batch": Cell(number(batches, 2))} if batches else {})


def _host(found: Resources) -> Rows:
    if (run := found.usage(found.main_run or "")) is None:
        return {}
    return {
        "Cores that it kept busy": _shown(run.served_cores, "{:.2f}".format),
        "Cores busy with the load generator": _shown(run.generator_cores, "{:.2f}".format),
        "Cores busy with other work": _shown(run.other_cores, "{:.2f}".format),
        "Its peak resident memory": _shown(run.served_memory_bytes, size),
        "The host's peak memory in use": _shown(run.host_memory_bytes, size),
        "The host's disk traffic": _shown(run.disk_bytes_per_s, size, "/s"),
        "The host's network traffic": _shown(run.network_bytes_per_s, size, "/s"),
        **{_GROWING[growth.name]: _growth(growth) for growth in found.growth},
    }


def _growth(growth: Growth) -> Cell:
    form: Callable[[float], str] = percent if growth.name == "kv_cache_share" else size
    trend = "too short for a trend"
    if growth.per_hour is not None:
        trend = f"{'−' if growth.per_hour < 0 else '+'}{form(abs(growth.per_hour))} an hour"
    note = f"over {number(growth.seconds, 2)} s; {trend}"
    return Cell(f"{form(growth.first)} to {form(growth.last)}", note)


def _device(found: Resources) -> Rows:
    if (run := found.usage(found.main_run or "")) is None or (device := run.device) is None:
        return {}
    return {
        "Utilisation": _shown(device.utilization, percent),
        "Memory activity": _shown(device.memory_activity, percent),
        "Peak memory": _shown(device.memory_bytes, size),
        "Memory headroom": _shown(device.headroom, percent),
    }


def _energy(found: Resources) -> Rows:
    if (power := found.power) is None:
        return {"Mean power": Cell(UNMEASURED.text, "no meter", "absent")}
    per_token = power.joules_per_token
    return {
        "Mean power": Cell(
            f"{number(power.mean_w)} W", f"{_METERS[power.meter]}: {_SCOPES[power.scope]}"
        ),
        "Highest power": _shown(power.max_w, number, " W"),
        "Idle power": _shown(power.idle_w, number, " W"),
        "Energy for a request or item": _shown(power.joules_per_request, number, " J"),
        **({"Energy for an output token": _shown(per_token, number, " J")} if per_token else {}),
    }


def _cold_start(found: Resources) -> Rows:
    if (start := found.cold_start) is None:
        return {}
    parts_s = {
        "Starting the process": start.process_s,
        "Loading": start.load_s,
        "Compiling and warming up": start.compile_s,
        "The first answer": start.first_answer_s,
        "Until ready": start.total_s,
    }
    return {name: _UNKNOWN if s is None else Cell(f"{number(s)} s") for name, s in parts_s.items()}
