"""Models of tables, against their own libraries' predictions."""

import json

import joblib
import numpy as np
import pytest

from chiptrial.errors import InputError
from chiptrial.ml_tasks.decoded import answers_of
from chiptrial.ml_tasks.tensor import processor_for
from chiptrial.models.reference import reference_network
from support import cli
from support.tasks import Planned, example_project

pytestmark = pytest.mark.slow
NUMBERS = ["age", "yearly spend"]


@pytest.fixture(scope="module")
def table():
    import pandas

    random = np.random.default_rng(0)
    frame = pandas.DataFrame(
        {
            "age": random.integers(18, 80, 300).astype(float),
            "yearly spend": random.gamma(2, 300, 300).round(2),
            "plan": random.choice(["basic", "plus", "007"], 300),
            "zone": random.integers(1, 4, 300),
        }
    )
    frame["value"] = (
        frame.age + frame["yearly spend"] / 20 + 40 * (frame.plan == "plus") + 5 * frame.zone
    )
    frame["churn"] = np.where(frame.value + random.normal(0, 15, 300) > 100, "yes", "no")
    frame["tier"] = np.digitize(frame.value, [80, 120])
    frame.loc[::17, "age"] = np.nan
    return frame


def pipeline(last):
    from sklearn.compose import make_column_transformer
    from sklearn.impute import SimpleImputer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    return make_pipeline(
        make_column_transformer((numbers, NUMBERS), (encoder, ["plan", "zone"])), last
    )


def estimator(name):
    import lightgbm
    import xgboost
    from sklearn import ensemble, linear_model

    few = {"n_estimators": 8}
    return {
        "logistic": lambda: pipeline(linear_model.LogisticRegression()),
        "ridge": lambda: pipeline(linear_model.Ridge()),
        "forest": lambda: pipeline(ensemble.RandomForestClassifier(**few, random_state=0)),
        "piped xgboost": lambda: pipeline(xgboost.XGBClassifier(**few, n_jobs=1)),
        "piped lightgbm": lambda: pipeline(lightgbm.LGBMRegressor(**few, verbose=-1, n_jobs=1)),
        "xgboost": lambda: xgboost.XGBClassifier(**few, enable_categorical=True, n_jobs=1),
        "xgboost regressor": lambda: xgboost.XGBRegressor(**few, n_jobs=1),
        "lightgbm": lambda: lightgbm.LGBMClassifier(
            **few, verbose=-1, n_jobs=1, min_data_per_group=5
        ),
    }[name]()


def save(model, file):
    if file.suffix == ".txt":
        model.booster_.save_model(file)
    elif file.suffix == ".joblib":
        joblib.dump(model, file)
    else:
        model.save_model(file)


def project_of(folder, table, file, columns, label, metric, **model):
    table.to_csv(folder / "rows.csv", index=False)
    dataset = {"path": "rows.csv", "input": columns, "label": label}
    return example_project(
        folder, "ranking", metric, task="tabular", model={"id": file, **model}, dataset=dataset
    )


@pytest.mark.parametrize(
    ("name", "file", "categories", "label", "metric"),
    [
        ("logistic", "m.joblib", "text", "churn", "roc_auc"),
        ("ridge", "m.joblib", "text", "value", "mae"),
        ("forest", "m.joblib", "text", "churn", "accuracy"),
        ("piped xgboost", "m.joblib", "text", "tier", "accuracy"),
        ("piped lightgbm", "m.joblib", "text", "value", "rmse"),
        ("xgboost", "m.ubj", None, "tier", "accuracy"),
        ("xgboost", "m.json", "category", "tier", "accuracy"),
        ("xgboost regressor", "m.json", None, "value", "rmse"),
        ("lightgbm", "m.txt", "category", "tier", "accuracy"),
        ("lightgbm", "m.joblib", "category", "churn", "roc_auc"),
    ],
)
def test_the_reference_and_the_onnx_file_score_as_the_library_does(
    tmp_path, table, name, file, categories, label, metric
):
    from sklearn import metrics

    columns = [*NUMBERS, "plan", "zone"] if categories else NUMBERS
    rows = table[columns].astype({"plan": "category"} if categories == "category" else {})
    save(model := estimator(name).fit(rows, table[label]), tmp_path / file)
    truth = {
        "roc_auc": lambda: metrics.roc_auc_score(table[label], model.predict_proba(rows)[:, 1]),
        "accuracy": lambda: metrics.accuracy_score(table[label], model.predict(rows)),
        "rmse": lambda: metrics.root_mean_squared_error(table[label], model.predict(rows)),
        "mae": lambda: metrics.mean_absolute_error(table[label], model.predict(rows)),
    }[metric]()
    trust = {"trust_remote_code": True} if file.endswith("joblib") else {}
    # In another order than it was trained in.
    planned = Planned(project_of(tmp_path, table, file, columns[::-1], label, metric, **trust))
    assert planned.figure(planned.prepared().answers()) == pytest.approx(truth, rel=1e-6)
    process = processor_for(planned.folder)
    network = reference_network(planned.folder, process.signature.inputs)
    served = answers_of(network, process, planned.rows.texts)
    assert planned.figure(served) == pytest.approx(truth, rel=0.01)


def test_a_converters_own_file_is_served_as_it_is(tmp_path, table):
    from skl2onnx import to_onnx
    from sklearn.tree import DecisionTreeClassifier

    rows = table[["yearly spend", "zone"]].to_numpy(np.float32)
    model = DecisionTreeClassifier(max_depth=3, random_state=0).fit(rows, table.churn)
    (tmp_path / "m.onnx").write_bytes(to_onnx(model, rows[:1]).SerializeToString())
    planned = Planned(
        project_of(tmp_path, table, "m.onnx", ["yearly spend", "zone"], "churn", "accuracy")
    )
    assert [each["label"] for each in planned.prepared().answers()] == list(model.predict(rows))
    assert "in the order in which it was trained" in planned.exports.warnings[0]


class LeavesAMark:
    def __init__(self, file):
        self.file = file

    def __reduce__(self):
        return self.file.write_text, ("loaded",)


def test_a_pickle_is_not_opened_until_it_is_trusted(tmp_path, table):
    joblib.dump(LeavesAMark(mark := tmp_path / "mark"), tmp_path / "m.pkl")
    project = project_of(tmp_path, table, "m.pkl", NUMBERS, "churn", "accuracy")
    with pytest.raises(InputError, match=r"is a pickle.*model.trust_remote_code: true"):
        Planned(project)
    assert (
        "--trust-remote-code" in cli("init", tmp_path / "new", "--model", tmp_path / "m.pkl").stdout
    )
    assert not mark.exists()
    with pytest.raises(InputError, match="has no predict"):
        Planned(
            project_of(
                tmp_path, table, "m.pkl", NUMBERS, "churn", "accuracy", trust_remote_code=True
            )
        )
    assert mark.exists()


@pytest.mark.parametrize(
    ("columns", "label", "metric", "problem"),
    [
        (["age"], "tier", "accuracy", "The model takes yearly spend. Add that to dataset.input"),
        (NUMBERS, "tier", "rmse", "cannot score a classifier"),
        (NUMBERS, "tier", "roc_auc", "is for two classes, and the model has 3"),
        (NUMBERS, "zone", "accuracy", "the label '3' is none of the model's classes"),
    ],
)
def test_rows_that_do_not_fit_the_model_are_refused(
    tmp_path, table, columns, label, metric, problem
):
    save(estimator("xgboost").fit(table[NUMBERS], table.tier), tmp_path / "m.ubj")
    with pytest.raises(InputError, match=problem):
        Planned(project_of(tmp_path, table, "m.ubj", columns, label, metric))


def test_a_cell_that_is_no_number_is_named_with_its_row(tmp_path, table):
    save(estimator("xgboost").fit(table[NUMBERS], table.tier), tmp_path / "m.ubj")
    edited = table.astype({"yearly spend": object})
    edited.loc[4, "yearly spend"] = "1,250"
    with pytest.raises(InputError, match=r"rows.csv:6: yearly spend is '1,250'"):
        Planned(project_of(tmp_path, edited, "m.ubj", NUMBERS, "tier", "accuracy"))


def test_init_writes_rows_that_fit_a_model_that_mlflow_saved(tmp_path, table):
    import mlflow.sklearn

    columns = [*NUMBERS, "plan", "zone"]
    model = estimator("logistic").fit(table[columns], table.churn)
    mlflow.sklearn.save_model(
        model, tmp_path / "saved", pip_requirements=[], serialization_format="cloudpickle"
    )
    done = cli("init", tmp_path / "new", "--model", tmp_path / "saved", "--trust-remote-code")
    assert "The task is tabular" in done.stdout, done.stderr
    planned = Planned(tmp_path / "new").prepared()
    assert {each["label"] for each in planned.answers()} == {"yes", "no"}
    assert {json.loads(row)["plan"] for row in planned.rows.texts} == {"basic", "plus", "007"}
