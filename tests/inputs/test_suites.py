"""A user's own Great Expectations suite."""

import json

import pandas
import pytest

from chiptrial.errors import InputError
from chiptrial.inputs.named_files import files_sha256
from chiptrial.preflight import read_inputs
from support.price_lists import invoke
from support.projects import edit
from support.watching import ROWS, word_project

pytestmark = pytest.mark.slow

TABLE = pandas.DataFrame(
    [(n % 5 + 1, *row) for n, row in enumerate(ROWS)], None, ["stars", "text", "label"]
)


def rule(kind, severity=None, **kwargs):
    return {"type": f"expect_{kind}", "kwargs": kwargs} | (
        {"severity": severity} if severity else {}
    )


def stars(most, **keys):
    return rule("column_values_to_be_between", column="stars", min_value=1, max_value=most, **keys)


@pytest.fixture
def project(tmp_path):
    word_project(tmp_path)
    TABLE.to_csv(tmp_path / "data/reviews.csv", index=False)
    edit(tmp_path / "workload.yaml", lambda w: w["dataset"].update(expectations="suite.json"))
    return tmp_path


def check(project, *rules, text=None):
    (project / "suite.json").write_text(text or json.dumps({"name": "ours", "expectations": rules}))
    return invoke("check", project / "workload.yaml")


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_a_suite_that_the_library_saved_sees_every_column_with_its_type(project, suffix):
    import great_expectations as gx

    gx.get_context(mode="ephemeral")
    rules = [
        gx.expectations.ExpectTableColumnsToMatchOrderedList(column_list=list(TABLE)),
        gx.expectations.ExpectColumnMeanToBeBetween(column="stars", min_value=3, max_value=3),
    ]
    TABLE.to_json(project / "data/reviews.jsonl", orient="records", lines=True)
    TABLE.to_parquet(project / "data/reviews.parquet")
    edit(project / "workload.yaml", lambda w: w["dataset"].update(path=f"data/reviews.{suffix}"))
    done = check(project, text=json.dumps(gx.ExpectationSuite("ours", rules).to_json_dict()))
    assert f"reviews.{suffix} meets 2 of 2 expectations in suite.json." in done.output


def test_a_critical_expectation_refuses_with_the_lines_and_a_lesser_one_warns(project):
    said = "12 of 60 rows break it, first at line 6, 11"
    refused, warned = check(project, stars(4)), check(project, stars(4, severity="warning"))
    assert (refused.exit_code, warned.exit_code) == (2, 0)
    assert said in refused.output
    assert said in warned.output


def test_a_suite_of_an_earlier_release_is_read(project):
    old = {"expectation_type": "expect_table_row_count_to_equal", "kwargs": {"value": 5}}
    assert "it has 60" in check(project, old).output


@pytest.mark.parametrize(
    ("rules", "text", "said"),
    [
        ([rule("column_values_to_not_be_null", "info", column="absent")], None, "are stars, text"),
        ([rule("column_values_to_be_betwen")], None, "Did you mean expect_column_values_to_be_b"),
        ([stars(5), stars(5, colum="x")], None, "expectation 2"),
        ([3], None, "has no type"),
        ([], None, "would check nothing"),
        ([], "{\n,", "suite.json:2: this is not valid JSON"),
    ],
)
def test_a_suite_that_cannot_be_applied_never_passes(project, rules, text, said):
    done = check(project, *rules, text=text)
    assert done.exit_code == 2, done.output
    assert said in done.output


def test_a_missing_suite_is_refused_and_an_edited_one_redoes_no_measurement(project):
    with pytest.raises(InputError, match=r"dataset\.expectations names"):
        read_inputs(project / "workload.yaml")
    check(project, stars(5))
    assert files_sha256(read_inputs(project / "workload.yaml").spec, "ort") == {}
