"""Everything that differs between the candidates, and other tools' results for them."""

from collections.abc import Callable, Iterator, Mapping

from chiptrial.printable import plain
from chiptrial.report.blocks import UNMEASURED, Cell, Section, Table, cells, side_by_side
from chiptrial.report.imported import HEADINGS, NO_GATE, row
from chiptrial.report.source import ReportSource
from chiptrial.report.summary import LACK_OF_EVIDENCE
from chiptrial.report.text import commas, counted, number, setting, size
from chiptrial.spec.evidence.choice import SettingsChoice
from chiptrial.spec.evidence.imported import ImportedResult
from chiptrial.spec.processor import NOT_RECORDED, Processor
from chiptrial.spec.record.results import CandidateResult, HostSpeed

Rows = dict[str, Cell]
_CHOSEN = "chosen by the trial"
_NOT_RECORDED = Cell(NOT_RECORDED, style="absent")
_NOT_BUILT = Cell("not built", style="absent")


def disclosures(source: ReportSource) -> Section:
    candidates, kind = source.record.candidates, source.kind
    groups: dict[str, Callable[[CandidateResult], Rows]] = {
        "What ran": lambda result: _what_ran(result, kind.process_name),
        kind.settings_title: lambda result: {
            key: Cell(
                setting(getattr(result.deployment, key)), _CHOSEN * (key in _choice(result).chosen)
            )
            for key in kind.settings
        },
        "Vendor settings": _vendor_settings,
        "Versions": lambda result: _as_stated(result.build.versions if result.build else {}),
        "Compiler facts": _facts,
        "Host": _host,
        "Environments that chiptrial made": _made_environment,
    }
    tables = [
        table
        for title, rows in groups.items()
        for table in side_by_side(title, [(Cell(each.name), rows(each)) for each in candidates])
    ]
    same = "data" if any(each.deployment.model for each in candidates) else "model, data"
    return Section(
        "Disclosures",
        f"The {same}, {kind.held_equal} are the same for every candidate. This is what is "
        "not. Device and precision are as each loaded runtime reported them. A dash: "
        "nothing was recorded.",
        tables=[*tables, *_timings(candidates), _search(candidates)],
        notes=list(_notes(candidates)),
    )


def _as_stated(values: Mapping[str, object]) -> Rows:
    return {key: Cell(setting(value)) for key, value in values.items()}


def _what_ran(result: CandidateResult, process: str) -> Rows:
    build, startup_s, memory_bytes = result.build, result.startup_s, result.memory_bytes
    compiled = Cell(f"{number(build.compile_s)} s") if build and build.compile_s else None
    artifact = Cell(size(build.artifact_bytes)) if build and build.artifact_bytes else None
    # A build leaves at zero what it has no figure for.
    absent = _NOT_RECORDED if build else _NOT_BUILT
    return {
        "Evidence": Cell(result.evidence),
        "Target": Cell(result.deployment.target),
        **({"Its own model": Cell(str(own))} if (own := result.deployment.model) else {}),
        **_read_back(result),
        "Operators left on the CPU": _fallbacks(result),
        "Compile time": compiled or absent,
        "Artifact size": artifact or absent,
        "Start-up time": UNMEASURED if startup_s is None else Cell(f"{number(startup_s)} s"),
        f"Peak memory of a {process}": Cell(size(memory_bytes)) if memory_bytes else UNMEASURED,
    }


def _read_back(result: CandidateResult) -> Rows:
    asked, found = result.deployment, result.readback
    device = commas([asked.device, asked.accelerator])
    if found is None:
        return {
            "Device": Cell("not loaded", f"asked for {device}", "absent"),
            "Precision": Cell("not loaded", f"asked for {asked.precision}", "absent"),
        }
    return {
        "Device": _compared(commas([found.device, found.accelerator]), device),
        "Precision": _compared(found.precision, asked.precision),
    }


def _compared(found: str, asked: str) -> Cell:
    return Cell(found, "" if found == asked else f"asked for {asked}")


def _fallbacks(result: CandidateResult) -> Cell:
    if operators := result.cpu_fallback_operators:
        return Cell(commas(operators), style="strong")
    if result.deployment.device == "cpu":
        return Cell("all: it is a CPU candidate")
    return Cell("none reported") if result.build or result.readback else _NOT_BUILT


def _vendor_settings(result: CandidateResult) -> Rows:
    own = result.deployment.settings
    in_force = own | (result.build.settings if result.build else {})
    origins = dict.fromkeys(own, "set in the workload")
    origins |= dict.fromkeys(_choice(result).chosen_settings, _CHOSEN)
    return {key: Cell(setting(value), origins.get(key, "")) for key, value in in_force.items()}


def _facts(result: CandidateResult) -> Rows:
    facts = result.build.facts if result.build else {}
    return {
        key: Cell(setting(value) if isinstance(value, str | bool) else number(value, 4))
        for key, value in facts.items()
    }


def _host(result: CandidateResult) -> Rows:
    host = result.host
    if host is None:
        return {}
    return {
        "Processor": Cell(host.cpu, counted(host.cores, "core")),
        **_processor(host.processor),
        **_host_speed(result.host_speed),
        "Memory": Cell(f"{number(host.memory_gb)} GB"),
        "System": Cell(host.os),
        "Python": Cell(host.python),
        **{name: Cell(text) for name, text in host.details.items()},
        "Host id": Cell(host.id),
    }


def _made_environment(result: CandidateResult) -> Rows:
    if not (result.environment and result.environment.is_made):
        return {}
    return _as_stated({"Python": result.environment.python, **result.environment.packages})


def _processor(processor: Processor | None) -> Rows:
    told = processor or Processor()
    sets = told.instruction_sets
    rows = {
        "Family and model": told.identity,
        "Instruction sets": "" if sets is None else commas(sets) or "none for inference",
        "Threads a core": str(told.threads_per_core or ""),
        "Rated clock": told.clocks,
    }
    return {name: Cell(text) if text else _NOT_RECORDED for name, text in rows.items()}


def _host_speed(speed: HostSpeed | None) -> Rows:
    if speed is None:
        return {"Fixed kernel": _NOT_RECORDED}
    clock_mhz, stolen = speed.clock_mhz, speed.stolen_share
    rows = {
        "Fixed kernel": Cell(f"{number(speed.kernel_ms)} ms", "median, around its timed steps"),
        "Clock at those times": Cell(f"{clock_mhz:,.0f} MHz") if clock_mhz else _NOT_RECORDED,
        "Stolen time": _NOT_RECORDED
        if stolen is None
        else Cell(f"{stolen:.1%}", "in its worst step"),
    }
    for name, steps in (("Repeated for drift", speed.repeated), ("Drifted", speed.drifted)):
        if steps:
            slowdowns = (f"{each.step}: {each.slowdown:.2f} times slower" for each in steps)
            rows[name] = Cell(commas(slowdowns), style="strong")
    return rows


def _choice(result: CandidateResult) -> SettingsChoice:
    return result.choice or SettingsChoice()


def _timings(candidates: list[CandidateResult]) -> list[Table]:
    """What each choice of settings rests on."""
    sizes = sorted({each.rows for result in candidates for each in _choice(result).batches})
    columns = []
    for result in candidates:
        choice, column = _choice(result), Rows()
        timed = {each.rows: each for each in choice.batches}
        for batch in (timed[rows] for rows in sizes if rows in timed):
            column[f"A batch of {batch.rows:,}"] = _outcome(batch.run_ms, "ms", batch.error)
        for each in choice.shared:
            name = f"{counted(each.replicas, 'replica')} on one device, kept busy"
            column[name] = _outcome(each.rps or 0, "a second", each.error)
        if choice.predicted_rps:
            rate = f"{number(choice.predicted_rps)} a second"
            column["Predicted capacity"] = Cell(rate, "an estimate, for the runtime alone")
        columns.append((Cell(result.name), column))
    return list(side_by_side("Timed to choose the settings", columns))


def _outcome(value: float, unit: str, error: str) -> Cell:
    return Cell("failed", plain(error), "absent") if error else Cell(f"{number(value)} {unit}")


def _search(candidates: list[CandidateResult]) -> Table:
    rows = [
        cells(
            result.name,
            commas(f"{key} {setting(value)}" for key, value in trial.settings.items()),
            UNMEASURED if trial.rps_per_unit is None else number(trial.rps_per_unit),
            commas(["chosen" if _is_chosen(trial.settings, result) else None, trial.note]),
        )
        for result in candidates
        for trial in result.tuning
    ]
    head = cells(
        "Candidate", "Settings tried", Cell("Requests a second", "per core or device"), "Note"
    )
    return Table(head, rows, "Settings search", numeric=[2])


def _is_chosen(settings: dict[str, float], result: CandidateResult) -> bool:
    own = {f"settings.{key}": value for key, value in result.deployment.settings.items()}
    return settings.items() <= (dict(result.deployment) | own).items()


def _notes(candidates: list[CandidateResult]) -> Iterator[str]:
    for result in candidates:
        if lack := LACK_OF_EVIDENCE.get(result.evidence):
            yield f"{result.name}: {lack}. {result.reason}"
        yield from (f"{result.name}: {note}" for note in result.notes)


def imported(source: ReportSource) -> Section:
    candidates = [each for each in source.record.candidates if each.imported]
    rows = [_imported_row(each.name, result) for each in candidates for result in each.imported]
    return Section(
        "Imported results",
        f"These come from other tools. {NO_GATE}",
        tables=[Table(cells("Candidate", *HEADINGS), rows, numeric=range(3, 6))],
        notes=[note for each in candidates for note in _imported_notes(source, each)],
    )


def _imported_row(candidate: str, result: ImportedResult) -> list[Cell]:
    tool, *middle, validity = row(result)
    last = Cell(validity, plain(result.invalid_because), "" if result.valid else "strong")
    return cells(candidate, Cell(tool, plain(result.source)), *middle, last)


def _imported_notes(source: ReportSource, candidate: CandidateResult) -> Iterator[str]:
    valid = [result for result in candidate.imported if result.valid]
    ours = source.workload.model.id
    if others := sorted({r.model for r in valid if r.model and r.model != ours}):
        yield plain(f"{candidate.name}: these results name {', '.join(others)}, not {ours}.")
    needed = (b.capacity_rps for b in source.record.break_even if b.candidate == candidate.name)
    needed_rps = min(filter(None, needed), default=None)
    best_rps = max(filter(None, (result.rps_per_device for result in valid)), default=None)
    if needed_rps and best_rps:
        stated = candidate.deployment
        replica_rps = best_rps * stated.devices_per_replica / stated.replicas_per_device
        yield (
            f"{candidate.name} would win at {number(needed_rps)} requests/s a replica. Its best "
            f"imported run comes to {number(replica_rps)}, under that run's own conditions."
        )
    for note in dict.fromkeys(note for result in valid for note in result.notes):
        yield plain(f"{candidate.name}: {note}")
