"""Finding a target by its name and by what it is wanted for."""

import subprocess
import sys

import pytest

from chiptrial.errors import CandidateError
from chiptrial.targets.base import Target
from chiptrial.targets.registry import find_target, find_tensor_runtime, target_names
from chiptrial.targets.servers.base import GenerationTarget, ServerTarget
from chiptrial.targets.trainers.targets import Trainer

# An interpreter with only the packages that the manual asks for, and those that they need.
IN_A_BARE_INTERPRETER = """
import sys

PRESENT = {
    *("chiptrial", "numpy", "pydantic", "tokenizers", "httptools", "orjson", "psutil"),
    *("pydantic_core", "annotated_types", "typing_extensions", "typing_inspection"),
    *sys.stdlib_module_names,
}

class Bare:
    def find_spec(self, name, *_):
        if name.partition(".")[0] not in PRESENT and not name.startswith("_sysconfigdata"):
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)

sys.meta_path.insert(0, Bare())
import chiptrial.execution.worker, chiptrial.serve.server, chiptrial.targets.trainers.loop
import chiptrial.trial.building, chiptrial.trial.building
from chiptrial.targets.registry import find_target, target_names

for name in target_names():
    find_target(name)
for work in ("text-classification", "image-classification", "text-generation", "training"):
    find_target("torch", work)
"""


def test_the_names_are_those_of_the_adapters_and_of_no_helper():
    assert target_names() == [
        *("endpoint", "ethos-u", "hls4ml", "llama.cpp", "neuron", "onnxruntime", "openvino"),
        *("sglang", "tensorrt", "tensorrt-rtx", "torch", "vllm", "xla"),
    ]


@pytest.mark.parametrize(
    ("name", "work", "kinds"),
    [
        ("torch", "embedding", {Target}),
        ("torch", "text-generation", {ServerTarget, GenerationTarget}),
        ("torch", "training", {Trainer}),
        ("endpoint", "embedding", {ServerTarget}),
        ("endpoint", "text-generation", {ServerTarget, GenerationTarget}),
        ("hls4ml", "embedding", set()),
    ],
)
def test_one_name_stands_for_a_kind_of_target_in_each_work(name, work, kinds):
    found = find_target(name, work)
    every_kind = (Target, ServerTarget, GenerationTarget, Trainer)
    assert {kind for kind in every_kind if isinstance(found, kind)} == kinds


@pytest.mark.parametrize(
    ("name", "work", "said"),
    [
        ("xla", "text-generation", "generate text. Use endpoint, llama.cpp, onnxruntime, openvino"),
        ("vllm", "embedding", "serves only tasks that generate text"),
        ("openvino", "training", "cannot train"),
    ],
)
def test_a_target_must_suit_the_work(name, work, said):
    with pytest.raises(CandidateError, match=said):
        find_target(name, work)


def test_a_compile_only_target_is_no_runtime():
    with pytest.raises(CandidateError, match="loads no model"):
        find_tensor_runtime("ethos-u")


@pytest.mark.slow
def test_a_candidates_interpreter_needs_only_the_documented_packages():
    command = [sys.executable, "-P", "-c", IN_A_BARE_INTERPRETER]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
