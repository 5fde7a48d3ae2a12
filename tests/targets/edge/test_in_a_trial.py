"""Edge candidates through the real command, the workload's own model among them."""

import csv
import importlib.metadata
import sys

import pytest

from support.edge_models import write_onnx, write_samples, write_tflite
from support.models import reviews, tiny_classifier
from support.projects import by_name, edit, run_json, write_project
from support.side_envs import side_python

pytestmark = [
    pytest.mark.extra("edge"),
    pytest.mark.long,
    pytest.mark.skipif(sys.platform != "linux", reason="litert-torch"),
]

NPU = {"target": "ethos-u", "device": "npu", "precision": "int8", "offers": ["npu"]}
FPGA = {"target": "hls4ml", "device": "fpga", "precision": "int16", "offers": ["fpga"]}
BOARDS = {"npu": "Ethos-U85-256", "fpga": "Alveo U250"}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    torch = "torch==" + importlib.metadata.version("torch").partition("+")[0]
    python = side_python(
        "litert",
        torch,
        "litert-torch==0.10.*",
        "ethos-u-vela",
        "orjson",
        "pydantic",
        "transformers<6",
    )
    npu = NPU | {"accelerator": BOARDS["npu"]}
    candidates = [
        npu | {"name": "converted", "python": str(python)},
        npu | {"name": "no-converter"},
        npu | {"name": "own-file", "settings": {"model": "m.tflite", "samples": "s.npz"}},
        FPGA | {"name": "transformer"},
        FPGA | {"name": "erf", "settings": {"model": "m.onnx", "samples": "s.npz"}},
    ]
    project = write_project(tmp_path_factory.mktemp("edge"), candidates=candidates)
    tiny_classifier(project / "model")
    write_tflite(project / "m.tflite")
    write_onnx(project / "m.onnx", activation="Erf")
    write_samples(project / "s.npz")
    with (project / "data/calibration.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *reviews()[120:320]])
    edit(
        project / "workload.yaml", lambda w: w["dataset"].update(calibration="data/calibration.csv")
    )
    terms = {"source": "test", "region": "eu", "own": {"purchase": 50}}
    offers = [terms | {"id": key, "accelerator": name} for key, name in BOARDS.items()]
    edit(project / "prices.yaml", lambda prices: prices.update(offers=offers))
    return by_name(run_json(project, "run", "workload.yaml", "--profile=smoke", "--until=quality"))


@pytest.mark.parametrize("name", ["converted", "own-file"])
def test_a_compiled_candidate_has_facts_and_passes_no_gate(results, name):
    result = results[name]
    assert (result["evidence"], result["verdict"]) == ("compiled", "not_measured"), result["reason"]
    assert (result["quality"], result["capacity_rps"]) == (None, None)
    assert result["build"]["facts"]["simulated_agreement"] >= 0.9
    assert "target: endpoint" in result["reason"]
    assert "chiptrial measure" not in result["reason"]


def test_the_workloads_model_is_simulated_on_rows_that_did_not_calibrate_it(results):
    build = results["converted"]["build"]
    assert build["facts"]["simulated_rows"] == 100
    assert build["facts"]["npu_operators"] > 100
    assert "EMBEDDING_LOOKUP" in build["cpu_fallback_operators"]


def test_the_others_each_have_their_reason(results):
    assert results["no-converter"]["evidence"] == "none"
    assert "litert-torch" in results["no-converter"]["reason"]
    assert [results[name]["verdict"] for name in ("transformer", "erf")] == ["fail", "fail"]
    assert "Gather at " in results["transformer"]["reason"]
    assert "Erf at activation" in results["erf"]["reason"]
