"""`chiptrial schema`, `init` and `check`: the commands for writing a workload."""

import json
import logging
import shlex
from pathlib import Path
from typing import Annotated

import typer

from chiptrial.cli import params
from chiptrial.cli.common import JsonFlag, command, json_text
from chiptrial.cli.examples import WORKLOAD_FILE, WORKLOADS, example_files
from chiptrial.errors import CandidateError, InputError

log = logging.getLogger(__name__)

SCHEMA_FILE = "workload.schema.json"


@command
def schema(as_json: JsonFlag = False) -> None:
    """Print the JSON Schema of a workload file, with the settings of each installed target."""
    print(schema_text(), end="")


def schema_text() -> str:
    from chiptrial.ml_tasks import all_tasks
    from chiptrial.spec.workload.json_schema import workload_schema
    from chiptrial.targets.registry import find_target, target_names

    settings = {}
    for name in target_names():
        try:
            settings[name] = find_target(name).Settings
        except CandidateError:
            log.warning("The schema leaves out %s, which fails to load", name, exc_info=True)
    return json.dumps(workload_schema(settings, all_tasks().values()), indent=2) + "\n"


_FOR_EDITORS = f"# yaml-language-server: $schema={SCHEMA_FILE}\n".encode()
_LAST_DEPENDENCY = b"      - data\n"


@command
def init(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="Made if needed.")] = Path(),
    example: Annotated[
        str | None, typer.Option(metavar="NAME", help="What to copy: sentiment by default.")
    ] = None,
    model: Annotated[
        str | None,
        typer.Option(
            metavar="ID",
            help="Your model: a Hub id, a folder, an .onnx file, a models:/ URI or code.py:Class.",
        ),
    ] = None,
    task: Annotated[
        str | None, typer.Option(help="What the model does, if its own files do not say.")
    ] = None,
    trust_remote_code: Annotated[
        bool, typer.Option("--trust-remote-code", help="Let the model run code, as a pickle does.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Make a project: a workload, its data and prices, and DVC's files. Overwrites nothing."""
    from chiptrial.cli.starter import Starter, starter_for
    from chiptrial.tracking.dvc_project import init_dvc

    if model and example:
        raise InputError("--example and --model each choose the workload. Keep one.")
    if task and not model:
        raise InputError("--task describes a --model. Give both, or choose an --example.")
    _check_free(folder, [WORKLOAD_FILE])
    starter = Starter(example_files(example or "sentiment"))
    starter = starter_for(model, task, folder, trust_remote_code) if model else starter
    files = starter.files | _project_files(starter.dependencies)
    files[WORKLOAD_FILE] = _FOR_EDITORS + files[WORKLOAD_FILE]
    _check_free(folder, list(files))
    _write(folder, files)
    init_dvc(folder.resolve())
    if as_json:
        print(json_text({"path": str(folder), "files": list(files), "notes": starter.notes}))
        return
    names = dict.fromkeys("".join(name.partition("/")[:2]) for name in files)
    print("\n".join([f"Wrote {', '.join(names)}.", *starter.notes]))
    change_folder = "" if folder == Path() else f"cd {shlex.quote(str(folder))} && "
    print(f"Put in your own data, demand, gates and prices, then: {change_folder}chiptrial run")


def _project_files(dependencies: list[str]) -> dict[str, bytes]:
    paths = sorted(WORKLOADS.glob("project.*"))
    files = {path.name.removeprefix("project."): path.read_bytes() for path in paths}
    more = "".join(f"      - {json.dumps(name)}\n" for name in dependencies).encode()
    files["dvc.yaml"] = files["dvc.yaml"].replace(_LAST_DEPENDENCY, _LAST_DEPENDENCY + more)
    return files | {SCHEMA_FILE: schema_text().encode()}


def _check_free(folder: Path, names: list[str]) -> None:
    if taken := [name for name in names if (folder / name).exists()]:
        raise InputError(f"{folder / taken[0]} exists already. Choose another folder, or move it.")


def _write(folder: Path, files: dict[str, bytes]) -> None:
    try:
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
    except OSError as error:
        raise InputError(
            f"{folder} cannot be written ({error.strerror}). Choose another."
        ) from None


@command
def check(workload: params.WorkloadArgument = None, as_json: JsonFlag = False) -> None:
    """Validate the workload, its prices, its dataset and its model's config. Loads no model."""
    from chiptrial.inputs.expectations import check_data
    from chiptrial.inputs.tables import unread_notes
    from chiptrial.preflight import check_model, read_inputs

    path = params.workload_path(workload)
    inputs = read_inputs(path)
    warnings = [*inputs.warnings, *check_data(inputs.data), *check_model(inputs)]
    validations = [(suite, suite.validation()) for suite in inputs.suites]
    warnings += [each for suite, found in validations for each in suite.warnings(found)]
    stated, data = inputs.spec.workload, inputs.data.evaluation
    origins = inputs.data.origins
    options = sum(len(candidate.offers) for candidate in stated.candidates)
    if as_json:
        document = {
            "workload": stated.name,
            "dataset": {"rows": len(data.texts), "sha256": data.sha256},
            "unread_columns": data.unread_columns,
            "dataset_origins": {key: each.model_dump() for key, each in origins.items()},
            "candidates": [candidate.name for candidate in stated.candidates],
            "options": options,
            "expectations": {suite.key: found["statistics"] for suite, found in validations},
            "warnings": warnings,
        }
        print(json_text(document))
        return
    for warning in warnings:
        print(f"Warning: {warning}")
    for note in unread_notes(data.unread_columns):
        print(f"{data.path.name}: {note}")
    for suite, found in validations:
        met = "{successful_expectations} of {evaluated_expectations}".format(**found["statistics"])
        print(f"{suite.dataset.path.name} meets {met} expectations in {suite.path.name}.")
    for key, origin in origins.items():
        print(f"{key}: {origin.revision} of {origin.source} is at {origin.commit}.")
    print(
        f"{path} is valid. Candidates: {len(stated.candidates)}. Options: {options}. "
        f"Rows in {data.path.name}: {len(data.texts):,} (sha256 {data.sha256[:12]})."
    )
