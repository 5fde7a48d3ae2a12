"""Great Expectations checks: datasets before any compile, measurements before any decision."""

import functools
import logging
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from chiptrial.errors import InputError
from chiptrial.inputs.datasets import Dataset, class_key
from chiptrial.inputs.image_sets import unreadable_files
from chiptrial.inputs.workload_data import WorkloadData
from chiptrial.spec.evidence.schema import Evidence
from chiptrial.spec.evidence.scores import CLASSES, Scores
from chiptrial.spec.evidence.tables import Requests

# Raise this when an expectation changes, so that what passed before is checked again.
CHECKS_VERSION = 1
_LINES_SHOWN = 5


def check_data(data: WorkloadData) -> list[str]:
    """Raise for rows that cannot be scored, and return warnings about those that can."""
    datasets = data.by_role.values()
    if problems := [problem for dataset in datasets for problem in _dataset_problems(dataset)]:
        raise InputError(*problems)
    return _dataset_warnings(data.evaluation)


def _dataset_problems(dataset: Dataset) -> list[str]:
    expect = expectations_module()
    columns = {"input": dataset.texts} | ({"label": dataset.labels} if dataset.labels else {})
    columns |= {f"input in column {n}": texts for n, texts in enumerate(dataset.more, start=2)}
    # An empty table passes every check of its values.
    rules = {"rows": expect.ExpectTableRowCountToBeBetween(min_value=1)}
    if dataset.texts:
        rules |= {c: expect.ExpectColumnValuesToMatchRegex(column=c, regex=r"\S") for c in columns}
    problems = []
    for name, rows in _broken(columns, rules).items():
        if name == "rows":
            problems.append(f"{dataset.path}: the file has no rows. Add some under its header.")
            continue
        first, *others = (str(dataset.lines[row]) for row in rows[:_LINES_SHOWN])
        also = f" ({len(rows):,} rows in all; next: {', '.join(others)})" if others else ""
        problems.append(
            f"{dataset.path}:{first}: the {name} is blank{also}. Fill it in, or remove the row."
        )
    unreadable = list(unreadable_files(dataset))
    if len(unreadable) > _LINES_SHOWN:
        unreadable[_LINES_SHOWN:] = [f"{dataset.path}: {len(unreadable):,} files fail in all."]
    return problems + unreadable


def _dataset_warnings(dataset: Dataset) -> list[str]:
    warnings = []
    inputs = list(zip(*dataset.inputs, strict=True))
    labels = list(map(class_key, dataset.labels or []))
    rows = set(zip(inputs, labels or inputs, strict=True))
    if repeats := len(dataset.texts) - len(rows):
        warnings.append(f"{repeats:,} rows repeat an earlier one, and add no evidence of quality.")
    if conflicts := len(rows) - len(set(inputs)):
        warnings.append(f"{conflicts:,} rows give an earlier input another label.")
    if len(set(labels)) == 1:
        warnings.append("Every row has the same label, so accuracy says little.")
    return [f"{dataset.path.name}: {warning}" for warning in warnings]


def evidence_problems(evidence: Evidence, rows: int, classes: int) -> list[str]:
    answered = filter(None, (evidence.scores.get(CLASSES), evidence.reference_scores.get(CLASSES)))
    problems = [problem for each in answered for problem in _answer_problems(each, rows, classes)]
    return [*problems, *request_problems(evidence.tables)]


def request_problems(tables: Mapping[str, Requests]) -> list[str]:
    """What is impossible in these load runs, such as an answer that precedes its request."""
    if empty := [name for name, rows in tables.items() if not len(rows)]:
        return [f"{name} has no rows" for name in empty]
    if not tables:
        return []
    expect, rows = expectations_module(), Requests.join(list(tables.values()))
    # Range checks skip nulls, so a time that a row must have is also checked for presence.
    columns = {
        "scheduled_s": rows.scheduled_s,
        "send_lag_ms": np.where(rows.succeeded, rows.send_lag_ms, 0),
        "service_s": np.where(rows.succeeded, rows.done_s - rows.sent_s, 0),
    }
    rules = {
        f"a row without a {name}": expect.ExpectColumnValuesToNotBeNull(column=name)
        for name in columns
    }
    least = {"scheduled_s": 0, "send_lag_ms": -1, "service_s": 0}  # timers fire a little early
    rules |= {
        f"a negative {name}": expect.ExpectColumnValuesToBeBetween(column=name, min_value=value)
        for name, value in least.items()
    }
    table_of = np.repeat(list(tables), [len(each) for each in tables.values()])
    return [f"{table_of[at[0]]} has {name}" for name, at in _broken(columns, rules).items()]


def _answer_problems(answers: Scores, rows: int, classes: int) -> list[str]:
    expect = expectations_module()
    rules = {
        "are not one for each row": expect.ExpectTableRowCountToEqual(value=rows),
        "are not all classes of the model": expect.ExpectColumnValuesToBeBetween(
            column="prediction", min_value=0, max_value=classes - 1
        ),
    }
    return [f"the answers {name}" for name in _broken({"prediction": answers.value}, rules)]


def _broken(columns: Mapping[str, Any], rules: Mapping[str, Any]) -> dict[str, list[int]]:
    """The name of each rule that is broken, with the rows that break it."""
    import pandas

    for name, rule in rules.items():
        rule.description = name
    broken = {}
    for outcome in validate(
        pandas.DataFrame(columns), "checks", rules.values(), "COMPLETE"
    ).results:
        if not outcome.success:
            if not outcome.result:  # it reports its own errors as failed checks
                raise RuntimeError(f"Great Expectations failed: {outcome.exception_info}")
            rows = outcome.result.get("unexpected_index_list", [])
            broken[outcome.expectation_config.description] = rows
    return broken


def validate(table: Any, name: str, rules: Iterable[Any], detail: str, **options: Any) -> Any:
    """Great Expectations' result for a DataFrame."""
    batch = _batch_definition().get_batch({"dataframe": table})
    import great_expectations

    suite = great_expectations.ExpectationSuite(name=name, expectations=list(rules))
    return batch.validate(suite, result_format=detail, **options)


def expectations_module() -> Any:
    _batch_definition()  # a suite needs a context to exist
    import great_expectations.expectations

    return great_expectations.expectations


@functools.cache
def _batch_definition() -> Any:
    # Some of its modules set their own level, so the messages are held back here instead.
    logger = logging.getLogger("great_expectations")
    logger.addHandler(logging.NullHandler())
    logger.propagate = False
    import great_expectations
    from great_expectations.data_context.types.base import ProgressBarsConfig

    context = great_expectations.get_context(mode="ephemeral")
    context.variables.progress_bars = ProgressBarsConfig(globally=False)
    asset = context.data_sources.add_pandas("memory").add_dataframe_asset("table")
    return asset.add_batch_definition_whole_dataframe("whole")
