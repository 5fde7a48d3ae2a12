"""`chiptrial history`, `diff`, `verify` and `approve`: the commands on records."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from chiptrial.cli.common import JsonFlag, command, json_text
from chiptrial.errors import EXIT_ANSWER_IS_NO, InputError, did_you_mean

if TYPE_CHECKING:
    from chiptrial.spec.record.schema import Record


@command
def history(
    workload: Annotated[
        str | None,
        typer.Argument(help="A workload's name, file or folder of records. Default: all here."),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """List the decisions in this project, oldest first."""
    from chiptrial.tracking import records
    from chiptrial.tracking.approvals import workload_approvals

    entries: list[dict[str, Any]] = []
    for home in _homes(workload):
        own = []
        for folder in records.record_folders(home):
            try:
                own.append(_entry(records.read_decision(folder)[0], folder))
            except InputError as error:  # one damaged record must not hide the others
                print(error, file=sys.stderr)
        approvals = workload_approvals(home)
        for problem in approvals.problems:
            print(f"{home}: {problem}.", file=sys.stderr)
        decisions = [each for each in own if each["status"] != "partial"]
        for entry in decisions:
            standing = approvals.standing(entry["id"], decisions[-1]["id"])
            entry["in_force"], entry["proposal"] = standing == "in force", standing == "proposal"
            entry["approvals"] = [each.document() for each in approvals.of(entry["id"])]
        entries += own
    print(json_text({"decisions": entries}) if as_json else _text(entries))


def _homes(workload: str | None) -> list[Path]:
    """The folders that hold the records of one workload each."""
    from chiptrial.spec.files.yaml_file import read_yaml
    from chiptrial.spec.workload.schema import Workload
    from chiptrial.tracking.records import DECISIONS_FOLDER, record_folders

    known = {path.name: path for path in sorted(Path(DECISIONS_FOLDER).glob("*/"))}
    if workload is None:
        return list(known.values())
    path = Path(workload)
    if workload in known or record_folders(path):
        return [known.get(workload, path)]
    for file in (path, path / "workload.yaml"):
        if file.is_file():
            return [Path(DECISIONS_FOLDER, read_yaml(file).parse(Workload).name)]
    hint = did_you_mean(workload, known) if known else "Go to a project that has decisions."
    raise InputError(f"{workload} is neither a file nor a workload that has decisions. {hint}")


def _entry(record: "Record", folder: Path) -> dict[str, Any]:
    best = next((each for each in record.options if each.id == record.winner), None)
    stated = record.model_dump(mode="json", include={"id", "workload", "status", "winner"})
    return stated | {
        "created_at": record.context.created_at.isoformat(timespec="seconds"),
        "profile": record.context.profile,
        "total": best.cases.base.total if best and best.cases else None,
        "currency": record.currency,
        "model_commit": record.context.model.commit,
        "supersedes": record.supersedes and record.supersedes.model_dump(),
        "in_force": False,
        "proposal": False,
        "approvals": [],
        "path": str(folder),
    }


def _text(entries: list[dict[str, Any]]) -> str:
    lines, name = [], None
    for entry in entries:
        if entry["workload"] != name:
            lines += ["", name := entry["workload"]]
        winner = entry["winner"] and "{candidate} on {offer}".format(**entry["winner"])
        cost = "" if entry["total"] is None else f"{entry['total']:,.0f} {entry['currency']}"
        facts = [entry["status"].replace("_", " "), entry["profile"], winner, cost]
        mark = "  (in force)" if entry["in_force"] else "  (proposal)" * entry["proposal"]
        lines.append(f"  {entry['id']}  {', '.join(filter(None, facts))}{mark}")
        lines += [f"      Approved by {each['approver']}." for each in entry["approvals"]]
        if entry["supersedes"]:
            lines.append(f"      {entry['supersedes']['why']}")
    return "\n".join(lines[1:]) or "There are no decisions yet. Make one with `chiptrial run`."


@command
def diff(
    before: Annotated[Path, typer.Argument(help="A record's folder, or its decision.json.")],
    after: Annotated[Path, typer.Argument(help="The record to compare it with.")],
    as_json: JsonFlag = False,
) -> None:
    """Show what changed between two records, and why the winner did."""
    from chiptrial.report.commands import diff_text
    from chiptrial.tracking.records import read_record
    from chiptrial.watch.superseding import records_difference

    result = records_difference(read_record(before), read_record(after))
    print(json_text(result.model_dump(mode="json")) if as_json else diff_text(result))


_DIFFERENCES_SHOWN = 15


@command
def verify(
    record: Annotated[Path, typer.Argument(help="A record's folder, or its decision.json.")],
    allowed_signers: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Who may approve. Default: the project's own file."),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Recompute a record from its raw evidence. Works offline, on any copy."""
    from chiptrial.tracking.records import record_folder
    from chiptrial.verification import approvals_of, own_differences

    folder = record_folder(record)
    approvals = approvals_of(folder, allowed_signers)
    found = [*own_differences(folder), *approvals.problems]
    if as_json:
        document = {"path": str(folder), "verified": not found, "differences": found}
        print(json_text(document | {"approvals": [each.document() for each in approvals.holding]}))
    elif found:
        print(f"{folder} does not verify:", *found[:_DIFFERENCES_SHOWN], sep="\n- ")
        if rest := len(found[_DIFFERENCES_SHOWN:]):
            print(f"and {rest:,} more, which --json lists.")
    else:
        print(f"{folder} verifies: its files are unchanged, and its evidence gives its decision.")
        for approval in approvals.holding:
            print(approval)
    if found:
        raise typer.Exit(EXIT_ANSWER_IS_NO)


@command
def approve(
    record: Annotated[Path, typer.Argument(help="A record's folder, or its decision.json.")],
    key: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Your SSH key. Default: the usual one in ~/.ssh."),
    ] = None,
    reason: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Why. A provisional record needs one.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Sign a record with your SSH key. It stays in force until another is approved."""
    from chiptrial.watch import approving

    done = approving.approve(record, key, reason)
    for warning in done.warnings:
        print(f"Warning: {warning}", file=sys.stderr)
    if as_json:
        about = {"workload": done.record.workload, "record": done.record.id}
        print(json_text(about | done.approval.document() | {"warnings": done.warnings}))
        return
    print(f"{done.record.id} is in force: {done.record.winner}. {done.approval}")
    print(f"Commit {done.approval.file} and its .sig file with the record.")
