"""Finds a pipeline's code and files and hashes them, without running any of it."""

import ast
import os
from collections.abc import Iterator
from pathlib import Path

from chiptrial.errors import InputError, did_you_mean
from chiptrial.inputs.code_files import (
    check_syntax,
    files_behind,
    is_input,
    parsed,
    paths_in,
    paths_in_command,
)
from chiptrial.spec.base import digest, file_sha256
from chiptrial.spec.workload.pipeline import Pipeline, PipelineJob
from chiptrial.spec.workload.reading import TrialSpec


def find_pipeline(spec: TrialSpec) -> PipelineJob | None:
    if (pipeline := spec.workload.pipeline) is None:
        return None
    if problems := list(_problems(spec, pipeline)):
        raise InputError(*problems)
    folder = spec.file.path.absolute().parent
    hashes = {name: file_sha256(file) for name, file in _files(pipeline, folder)}
    start_s = spec.workload.timeouts.start_s
    return PipelineJob(
        pipeline=pipeline, folder=folder, content_sha256=digest(hashes), start_s=start_s
    )


def _files(pipeline: Pipeline, folder: Path) -> Iterator[tuple[str, Path]]:
    """All that it names, and that its code imports and opens, by a name that any host has."""
    words = [word for each in pipeline.dependencies for word in each.command or ()]
    options = [v for step in pipeline.steps for v in step.options.values() if isinstance(v, str)]
    names = [*pipeline.files, *(step.file for step in pipeline.steps)]
    names += [path for word in words for path in paths_in_command(word)]
    names += [path for value in options for path in paths_in(value)]
    for name in (name for name in names if is_input(folder / name, folder)):
        is_fixed = Path(name).is_absolute() and name in options
        for file in files_behind(folder / name, folder):
            yield str(file) if is_fixed else os.path.relpath(file, folder), file


def _problems(spec: TrialSpec, pipeline: Pipeline) -> Iterator[str]:
    workload = spec.workload
    if workload.kind == "training":
        yield spec.file.problem(["pipeline"], "has no place in training. Remove it.")
    for index, candidate in enumerate(workload.candidates):
        if candidate.target == "endpoint" and not spec.task.generates_text:
            yield spec.file.problem(
                ["candidates", index, "target"],
                "cannot run the pipeline: its steps run in chiptrial's own replica. Remove this "
                "candidate, or put the steps into each server and remove the pipeline.",
            )
    for key, steps in (("before", pipeline.before), ("after", pipeline.after)):
        for index, step in enumerate(steps):
            if problem := definition_problem(spec, step.call):
                yield spec.file.problem(["pipeline", key, index, "call"], problem)
    for index, name in enumerate(pipeline.files):
        if not spec.locate(name).exists():
            problem = f"names {name}, which does not exist. Give a path relative to the workload."
            yield spec.file.problem(["pipeline", "files", index], problem)
        elif spec.file.path.resolve().is_relative_to(spec.locate(name).resolve()):
            problem = "holds the workload and its records too. Name the steps' own files or folder."
            yield spec.file.problem(["pipeline", "files", index], problem)


def definition_problem(spec: TrialSpec, call: str) -> str:
    """Of file.py:name. Empty if that file defines it."""
    name, _, attribute = call.rpartition(":")
    if not (file := spec.locate(name)).is_file():
        return f"names {name}, which is not a file. Give a path relative to the workload."
    check_syntax(file)
    names = set(_bound_names(parsed(file)))
    if attribute in names or "*" in names:
        return ""
    hint = did_you_mean(attribute, names) if names else "Define it there."
    return f"names {attribute}, which {name} does not define. {hint}"


def _bound_names(node: ast.AST) -> Iterator[str]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.FunctionDef | ast.ClassDef):
            yield child.name
        elif isinstance(child, ast.alias):
            yield child.asname or child.name
        elif isinstance(child, ast.Name) and isinstance(child.ctx, ast.Store):
            yield child.id
        elif not isinstance(child, ast.AsyncFunctionDef):
            yield from _bound_names(child)
