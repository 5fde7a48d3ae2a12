"""A user's own Great Expectations suite, applied to every column of the dataset that names it."""

import contextlib
import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from chiptrial.errors import InputError, did_you_mean, first_of
from chiptrial.inputs.datasets import Dataset, read_dataset
from chiptrial.inputs.expectations import expectations_module, validate
from chiptrial.inputs.tables import is_parquet
from chiptrial.inputs.workload_data import WorkloadData
from chiptrial.masking import quoted
from chiptrial.spec.base import digest
from chiptrial.spec.files.text import read_text
from chiptrial.spec.workload.dataset import DatasetRef
from chiptrial.spec.workload.reading import TrialSpec

Validation = dict[str, Any]  # Great Expectations' own JSON
_LINES_SHOWN = 5
_SAVE_IT = "Save it with json.dumps(suite.to_json_dict()), or copy it from gx/expectations/."
_NOT_LIMITS = {"column", "batch_id", "result_format", "catch_exceptions"}
_TRUTHS = {"true": True, "false": False}


@dataclass(frozen=True)
class Suite:
    key: str  # of its dataset in the workload
    path: Path
    document: dict[str, Any]
    stated: DatasetRef
    dataset: Dataset

    @property
    def rests_on(self) -> str:
        return digest([json.dumps(self.document), self.stated, self.dataset.sha256])

    def validation(self) -> Validation:
        """Raises InputError if the rows break a critical expectation, as each is by default."""
        name = self.document.get("name") or self.document.get("expectation_suite_name")
        rules = [self._rule(at, each) for at, each in enumerate(self.document["expectations"], 1)]
        parameters = self.document.get("suite_parameters") or None
        table, name = self._table(), str(name or self.path.stem)
        try:
            result = validate(table, name, rules, "SUMMARY", expectation_parameters=parameters)
            found: Validation = result.to_json_dict()
        except Exception as error:  # it has no one class for a suite that it cannot apply
            raise InputError(f"{self.path} cannot be applied ({_cause(error)}). Mend it.") from None
        if problems := list(self._unmet(found, critical=True)):
            raise InputError(*problems)
        return found

    def warnings(self, validation: Validation) -> list[str]:
        return list(self._unmet(validation, critical=False))

    def _rule(self, number: int, stated: Any) -> Any:
        """One at a time, since Great Expectations leaves out of a suite what it cannot read."""
        expectations_module()
        from great_expectations.expectations import registry

        place = f"{self.path}: expectation {number}"
        kinds = registry.list_registered_expectation_implementations()
        stated = stated if isinstance(stated, dict) else {}
        kind = stated.get("type") or stated.get("expectation_type")  # as releases before 1 name it
        if not isinstance(kind, str):
            raise InputError(f"{place} has no type. {_SAVE_IT}")
        if kind not in kinds:
            hint = did_you_mean(kind, kinds)
            hint = hint if hint.endswith("?") else "Only Great Expectations' own are known here."
            raise InputError(f"{place}, {kind}, is not known. {hint}")
        about = {
            key: stated[key]
            for key in ("meta", "notes", "description", "severity")
            if stated.get(key)
        }
        try:
            return registry.get_expectation_impl(kind)(**stated.get("kwargs", {}) | about)
        except Exception as error:
            raise InputError(f"{place}, {kind}, is wrong ({_cause(error)}). Mend it.") from None

    @cached_property
    def _rows(self) -> Dataset:
        """As the file has them, with every column: a task may have arranged its own otherwise."""
        data, stated = self.dataset, self.stated
        if data.header:
            return read_dataset(
                data.path,
                stated.inputs,
                stated.label,
                header=stated.header,
                encoding=None if stated.hub else stated.encoding,
                beside=() if is_parquet(data.path) else data.header,
                may_nest=True,
            )
        # A folder, or a task's own format, has only what was read from it.
        inputs = [[path.name for path in data.images]] if data.images else data.inputs
        columns = dict(zip(stated.inputs, inputs, strict=False))
        columns |= {stated.label: data.labels} if stated.label and data.labels else {}
        return replace(data, beside=columns)

    def _table(self) -> Any:
        """With the types that pandas would give, since a suite is written against those."""
        import pandas

        if not self._rows.beside:
            return pandas.read_parquet(self.dataset.path).reset_index(drop=True)
        return pandas.DataFrame({name: _typed(cells) for name, cells in self._rows.beside.items()})

    def _unmet(self, validation: Validation, critical: bool) -> Iterator[str]:
        for outcome in (each for each in validation["results"] if not each["success"]):
            rule, found = outcome["expectation_config"], outcome["result"]
            # One that could not be applied has checked nothing, whatever its severity.
            if (not found or rule.get("severity", "critical") == "critical") != critical:
                continue
            limits = (f"{k}={v}" for k, v in rule["kwargs"].items() if k not in _NOT_LIMITS)
            terms = quoted(", ".join([*filter(None, [rule["kwargs"].get("column")]), *limits]))
            how = self._how(found) if found else self._why_not(outcome)
            yield (
                f"{self.dataset.path} does not meet {rule['type']}({terms}) in {self.path.name}: "
                f"{how}. Mend the rows, or the suite."
            )

    def _how(self, found: dict[str, Any]) -> str:
        if not (count := found.get("unexpected_count")):
            return f"it has {quoted(str(found.get('observed_value', found)))}"
        rows = found.get("partial_unexpected_index_list") or []
        lines = [str(self._rows.lines[row]) for row in rows[:_LINES_SHOWN]]
        where = f", first at line {', '.join(lines)}" if lines else ""
        return f"{count:,} of {found['element_count']:,} rows break it{where}"

    def _why_not(self, outcome: dict[str, Any]) -> str:
        info = outcome.get("exception_info") or {}
        errors = [each for each in (info, *info.values()) if isinstance(each, dict)]
        cause = next(filter(None, (each.get("exception_message") for each in errors)), None)
        names = first_of(self.dataset.header or list(self._rows.beside), 12)
        columns = f" (its columns are {names})"
        return (quoted(cause).rstrip(".") if cause else "it is not so") + columns


def read_suites(spec: TrialSpec, data: WorkloadData) -> list[Suite]:
    """Needs no Great Expectations, so that a missing file is refused at once."""
    suites, datasets = [], [data.evaluation, *data.gates.values()]
    for (at, stated), dataset in zip(spec.workload.datasets.items(), datasets, strict=True):
        if stated.expectations is None:
            continue
        if not (path := spec.locate(stated.expectations)).is_file():
            problem = f"names {path}, which is not a file. Give a path relative to the workload."
            raise InputError(spec.file.problem([*at, "expectations"], problem))
        suites.append(Suite(".".join(map(str, at)), path, _document(path), stated, dataset))
    return suites


def _document(path: Path) -> dict[str, Any]:
    try:
        document = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        line, cause = getattr(error, "lineno", 1), getattr(error, "msg", "it nests too deep")
        raise InputError(f"{path}:{line}: this is not valid JSON ({cause}). {_SAVE_IT}") from None
    rules = document.get("expectations") if isinstance(document, dict) else None
    if not (rules and isinstance(rules, list)):
        raise InputError(f"{path} lists no expectations, so it would check nothing. {_SAVE_IT}")
    return dict(document)


def _typed(cells: list[str]) -> Any:
    import pandas

    column = pandas.Series([cell or None for cell in cells], dtype=object)
    if {cell.lower() for cell in cells} <= _TRUTHS.keys():
        return pandas.Series([_TRUTHS[cell.lower()] for cell in cells], dtype=bool)
    with contextlib.suppress(ValueError, OverflowError):
        return pandas.to_numeric(column)
    return column


def _cause(error: Exception) -> str:
    return quoted(str(error) or type(error).__name__)
