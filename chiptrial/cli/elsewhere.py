"""`chiptrial measure` and `chiptrial import`: evidence from a host that has the device."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from chiptrial.cli import params
from chiptrial.cli.common import JsonFlag, command, json_text
from chiptrial.errors import EXIT_ANSWER_IS_NO, InputError


@command
def measure(
    workload: Annotated[Path, typer.Argument(help="The workload file.")],
    only: Annotated[str, typer.Option(metavar="NAME", help="The candidate to measure.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="Where to write its evidence.")],
    profile: params.ProfileOption = None,
    allow_fault_commands: params.AllowFaultCommands = False,
    max_spend: params.MaxSpend = None,
    as_json: JsonFlag = False,
) -> None:
    """Measure one candidate into one file, without Prefect, MLflow or DVC."""
    from chiptrial.cli.progress import Progress
    from chiptrial.execution.local import LocalExecutor
    from chiptrial.execution.steps import StepRunner
    from chiptrial.inputs.named_files import files_sha256
    from chiptrial.meters.spending import SpendCap
    from chiptrial.preflight import read_inputs
    from chiptrial.project import project_lock, scratch_folder
    from chiptrial.spec.profiles import PROFILES
    from chiptrial.tracking import bundles
    from chiptrial.tracking.gates import gates_history
    from chiptrial.tracking.registered_models import with_registered_model
    from chiptrial.trial.candidate import candidate_trials
    from chiptrial.trial.context import open_context
    from chiptrial.trial.gathering import write_evidence
    from chiptrial.trial.schedule import take_trials

    params.check_out(out)
    params.allow_commands(allow_fault_commands)
    params.cap_spending(max_spend)
    inputs, project = read_inputs(params.workload_path(workload), [only]), Path.cwd()
    spec = with_registered_model(inputs.spec, project)
    context = open_context(spec, inputs.data, PROFILES[params.profile_name(profile)])
    with (
        Progress() as progress,
        project_lock(project, lambda: progress.waiting("a run is using this folder")),
        scratch_folder(project) as evidence,
    ):
        context = replace(context, cap=SpendCap.begin(project, spec.prices.currency))
        runner = StepRunner(LocalExecutor(project), progress)
        label = bundles.Label(
            workload=spec.workload.name,
            candidate=only,
            gates=gates_history(project, spec.workload, will_measure=True)[-1],
            inputs_sha256=files_sha256(spec, only),
        )
        (trial,) = candidate_trials(inputs.kind.trial, context, runner, [only])
        take_trials([trial])
        write_evidence(trial, evidence)
        bundles.pack(evidence, label, out)
    if as_json:
        print(json_text({"path": str(out), "stop": trial.stop and trial.stop.model_dump()}))
    else:
        print(f"Wrote {out}. In the project, run: chiptrial import {out.name}")
    if trial.stop:
        raise typer.Exit(EXIT_ANSWER_IS_NO)


@command
def import_evidence(
    path: Annotated[
        Path,
        typer.Argument(help="A file from `chiptrial measure`, or another tool's file or folder."),
    ],
    workload: Annotated[
        Path | None, typer.Option(help="The workload that it is for. Default: as for `run`.")
    ] = None,
    candidate: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Show another tool's results beside this candidate."),
    ] = None,
    accelerator: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="What that tool ran on, if its file does not say."),
    ] = None,
    devices: Annotated[
        int | None, typer.Option(min=1, max=10**6, help="How many, if its file does not say.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Keep evidence that chiptrial measured elsewhere, or another tool's results."""
    from chiptrial.cli import importing
    from chiptrial.tracking.bundles import is_bundle

    if not is_bundle(path):
        imported = importing.import_results(path, workload, candidate, accelerator, devices)
    elif accelerator or devices:
        raise InputError(f"{path} states its own hardware. Leave out --accelerator and --devices.")
    else:
        imported = importing.import_bundle(path, workload, candidate)
    document = {"path": str(imported.path), "results": imported.results, "notes": imported.notes}
    print(json_text(document) if as_json else "\n".join(imported.lines))
