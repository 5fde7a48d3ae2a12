"""A gate's `scorer`: the user's function of a model's output and the row's label."""

import contextlib
import inspect
import math
import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from chiptrial.errors import InputError
from chiptrial.models.own_class import fault_in, import_file
from chiptrial.spec.base import digest, file_sha256

if TYPE_CHECKING:
    from chiptrial.spec.workload.reading import TrialSpec


def scorer_settings(spec: "TrialSpec", index: int) -> dict[str, Any]:
    """With a hash of its file, and of those that it imports or opens. None of it is run."""
    from chiptrial.inputs.code_files import files_behind
    from chiptrial.inputs.pipeline_files import definition_problem

    gates, folder = spec.workload.gates, spec.file.path.absolute().parent
    if (call := gates.quality_gates[index].scorer) is None:
        return {}
    if problem := definition_problem(spec, call):
        raise InputError(spec.file.problem([*gates.quality_at(index), "scorer"], problem))
    files = files_behind(spec.locate(call.rpartition(":")[0]).absolute(), folder)
    hashes = {os.path.relpath(file, folder): file_sha256(file) for file in files}
    return {"scorer": call, "sha256": digest(hashes)}


def scores_by(call: str, outputs: Iterable[Any], rows: Iterable[tuple[Any, Any]]) -> list[float]:
    """A row is an input and its label. The input is passed only if a third parameter takes it."""
    name, _, attribute = call.rpartition(":")
    file, given = Path(name).expanduser().resolve(), zip(outputs, rows, strict=True)
    try:
        function = getattr(import_file(file, "chiptrial_scorer"), attribute)
        parameters = inspect.signature(function).parameters.values()
        takes = 3 if sum(each.default is each.empty for each in parameters) > 2 else 2
        values = [function(*(output, label, asked)[:takes]) for output, (asked, label) in given]
    except Exception as error:
        raise fault_in(file.parent, call, "the scorer", error) from error
    return [_number(call, value) for value in values]


def _number(call: str, value: Any) -> float:
    with contextlib.suppress(TypeError, ValueError):
        if math.isfinite(value):
            return float(value)
    raise InputError(f"{call} gave {value!r:.40}. Return one finite number, or True or False.")
