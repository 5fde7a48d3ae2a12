"""Recipes, and environments that the real uv makes from them."""

import importlib.metadata
import subprocess

import pytest

from chiptrial.errors import CandidateError
from chiptrial.execution.environments import (
    CORE,
    Recipe,
    core_recipe,
    made_before,
    make,
    package_of,
    target_recipe,
)
from chiptrial.spec.candidate import Deployment, EnvironmentChanges
from chiptrial.targets.registry import find_target, target_names
from support.projects import by_name, run_json
from support.remote_projects import ON_ANY, word_project


def recipe_of(target, device="cpu", **changes):
    stack = find_target(target).stack(Deployment(target=target, device=device))
    recipe = target_recipe(stack, EnvironmentChanges(**changes))
    return recipe and {package_of(line): line for line in recipe.requirements}


def test_the_core_has_this_hosts_versions_and_none_of_the_deciding_tools():
    lines = core_recipe(EnvironmentChanges(core=["scikit-learn", "numpy<9"])).requirements
    torch = importlib.metadata.version("torch").partition("+")[0]
    assert {f"torch=={torch}", "scikit-learn", "numpy<9"} <= set(lines)
    assert len(lines) == len(CORE) + 1
    assert not {"prefect", "mlflow", "dvc", "pandas"} & set(map(package_of, lines))


def test_a_target_that_the_core_serves_needs_no_other_environment():
    assert recipe_of("onnxruntime") is recipe_of("torch", "cuda") is None


def test_a_stack_that_conflicts_with_the_core_decides_its_own_versions():
    assert {"torch", "onnxruntime"}.isdisjoint(recipe_of("vllm", "cuda"))
    assert recipe_of("vllm", "cuda")["numpy"] == "numpy"
    on_a_gpu = recipe_of("onnxruntime", "cuda")
    assert ("onnxruntime-gpu" in on_a_gpu, "onnxruntime" in on_a_gpu) == (True, False)
    assert {"openvino", "torch"} <= recipe_of("openvino").keys()


def test_a_recipe_is_extended_or_replaced():
    assert recipe_of("vllm", "cuda", add=["vLLM==0.9", "extra"])["vllm"] == "vLLM==0.9"
    replaced = recipe_of("vllm", "cuda", replace=["--find-links wheels", "vllm-rocm"])
    assert ("vllm" in replaced, "--find-links wheels" in replaced) == (False, True)


@pytest.mark.slow
@pytest.mark.parametrize("name", target_names())
def test_every_target_has_a_recipe_for_its_first_device(name):
    found = recipe_of(name, next(iter(find_target(name).precisions)), add=["six"])
    assert {"pydantic", "six"} <= found.keys()


@pytest.mark.heavy
def test_it_is_made_once_and_its_lines_stay_text(tmp_path, monkeypatch):
    monkeypatch.setenv("CHIPTRIAL_NODE_FOLDER", str(tmp_path / "a folder"))
    monkeypatch.chdir(tmp_path)
    recipe = Recipe(requirements=["six==1.16.0 ; python_version > '3'  # $(touch ran)"])
    assert made_before(recipe) is None
    python = make(recipe)
    asked = subprocess.check_output([python, "-c", "import six; print(six.__version__)"])
    assert (asked.strip(), made_before(recipe)) == (b"1.16.0", python)
    assert not (tmp_path / "ran").exists()
    monkeypatch.setenv("UV_PYTHON_PREFERENCE", "a value that any call of uv would refuse")
    assert make(recipe) == python
    with pytest.raises(
        CandidateError, match=r"could not be made .*UV_PYTHON_PREFERENCE|preference"
    ):
        make(other := Recipe(requirements=["six"]))
    assert made_before(other) is None


@pytest.mark.heavy
def test_a_local_candidate_runs_on_a_stack_that_conflicts_with_ours(tmp_path, monkeypatch):
    monkeypatch.setenv("CHIPTRIAL_NODE_FOLDER", str(tmp_path / "own"))
    ours = importlib.metadata.version("onnxruntime")
    older = ON_ANY | {"name": "older", "environment": {"replace": [f"onnxruntime<{ours}", "onnx"]}}
    project = word_project(tmp_path / "project", [older | {"max_batch_size": 2}])
    assert "is not made yet" in run_json(project, "run", "--plan")["stopped"]["older"]
    assert not (tmp_path / "own").exists()
    found = by_name(run_json(project, "run", "--profile=smoke", "--until=quality"))["older"]
    packages = found["environment"]["packages"]
    assert found["build"]["versions"]["onnxruntime"] == packages["onnxruntime"] != ours
    assert (found["quality"]["rows"], "torch" in packages) == (120, False)
