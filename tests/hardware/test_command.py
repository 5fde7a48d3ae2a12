"""`chiptrial doctor --hardware`, with only the packages that it asks for, on made-up devices."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from chiptrial.cli.hardware import PACKAGES
from chiptrial.execution.host import host_to_ourselves
from support import ROOT, cli
from support.plugins import install_plugins
from support.side_envs import bare_python, installed_with

SECRET = "hf_0123456789abcdef"
ON_A_DEVICE = """
import os, shutil, time
from pathlib import Path
from chiptrial.errors import RejectedError
from chiptrial.spec.builds import Build, Readback
from chiptrial.targets.base import Probe, Runtime, Target

class Session(Runtime):
    def __init__(self, path, device, change):
        import onnxruntime
        self.session, self.device, self.change = onnxruntime.InferenceSession(path), device, change

    def run(self, inputs):
        return self.session.run(None, self.change(dict(inputs)))[0]

    def readback(self):
        return Readback(device=self.device, precision="fp32", accelerator="Acme 1")

class Sound(Target):
    model_format, precisions, replicas = "onnx", {"cuda": ["fp32"]}, None
    change = staticmethod(lambda inputs: inputs)

    def probe(self, deployment):
        found = {"devices": ["Acme 1"], "replicas_per_device": self.replicas}
        return Probe(can_compile=True, can_run=True, versions={"acme": "1"}, **found)

    def compile(self, job, out):
        shutil.copytree(job.model.parent, out / "copy")
        return Build(serves_any_batch=True)

    def load(self, job, built):
        return Session(built / "copy" / job.model.name, job.deployment.device, self.change)

target = Sound()
"""
MASKLESS = """
target.precisions, target.replicas = {"rocm": ["fp32"]}, 1
target.change = lambda inputs: inputs | {"attention_mask": inputs["attention_mask"] * 0 + 1}
"""
REFUSING = """
def refuse(job, out):
    print("token", os.environ["HF_TOKEN"], "in", Path.home() / "sdk/licence")
    raise RejectedError(f"No licence for {Path.home().name} with {os.environ['HF_TOKEN']}.")
target.compile = refuse
"""
NVML = """
import time
from types import SimpleNamespace

class NVMLError(Exception): pass

nvmlInit = lambda: None
nvmlDeviceGetCount = lambda: 1
nvmlDeviceGetHandleByIndex = nvmlDeviceGetName = lambda index: "Acme 1"
nvmlDeviceGetUtilizationRates = lambda handle: SimpleNamespace(gpu=37, memory=5)
nvmlDeviceGetMemoryInfo = lambda handle: SimpleNamespace(used=3 * 10**9, total=80 * 10**9)
nvmlDeviceGetTotalEnergyConsumption = lambda handle: time.monotonic() * 200_000
nvmlDeviceGetPowerUsage = lambda handle: 200_000
"""


@pytest.fixture(autouse=True)
def own_lock(tmp_path, monkeypatch):
    monkeypatch.setenv("CHIPTRIAL_HOST_LOCK", str(tmp_path / "lock"))


def on_a_bare_host(folder, *flags, packages=(*PACKAGES, "onnxruntime", "onnxscript")):
    python = bare_python(folder / "env", installed_with(*packages).__contains__)
    paths = os.pathsep.join(map(str, (ROOT, folder / "plugins")))
    (home := folder / "ada-lovelace").mkdir()
    env = os.environ | {"PYTHONPATH": paths, "HF_TOKEN": SECRET, "HOME": str(home)}
    command = [python, "-P", "-m", "chiptrial", "doctor", "--hardware", *flags]
    return subprocess.run(command, cwd=home, env=env, capture_output=True, text=True, check=False)


def by_candidate(report):
    return {
        each["name"]: {check["name"]: check for check in each["checks"]}
        for each in report["candidates"]
    }


def verdicts(checks):
    return [check["verdict"] for check in checks.values()]


@pytest.mark.long
def test_each_fault_is_found_and_the_file_keeps_no_secret(tmp_path):
    sources = {"sound": "", "maskless": MASKLESS, "refusing": REFUSING, "crashing": "os.abort()"}
    install_plugins(tmp_path / "plugins", **{k: ON_A_DEVICE + v for k, v in sources.items()})
    (tmp_path / "plugins/pynvml.py").write_text(NVML)
    done = on_a_bare_host(tmp_path, "--budget=3000", *(f"--target={name}" for name in sources))
    assert done.returncode == 3, done.stderr
    (file,) = (tmp_path / "ada-lovelace").glob("*.json")
    report = json.loads(text := file.read_text())
    sound, maskless, refusing = by_candidate(report).values()

    assert verdicts(sound) == ["pass"] * 6, sound
    assert "replicas_per_device" in sound["tuning"]["detail"]
    assert "utilisation 37 %, device memory 3 GB, power " in sound["meters"]["detail"]
    assert verdicts(maskless) == ["pass", "pass", "fail", "pass", "fail", "pass"], maskless
    assert "off eager PyTorch's" in maskless["outputs"]["detail"]
    assert "No module named 'amdsmi'" in maskless["meters"]["detail"]
    assert verdicts(refusing) == ["fail", *["not_run"] * 5]
    assert refusing["compile"]["detail"] == "No licence for *** with ***."
    assert "SIGABRT" in report["problems"][0]
    assert not report["passed"]
    assert "10 of 18 checks passed" in done.stdout

    assert report["candidates"][2]["logs"]["refusing-cuda.compile"][0].endswith("* in licence")
    assert [each for each in (SECRET, "lovelace", str(tmp_path), str(ROOT)) if each in text] == []


@pytest.mark.long
def test_pytorch_passes_eagerly_compiled_and_as_a_language_model(tmp_path):
    flags = "--target=torch", "--budget=3000", "--json"
    done = on_a_bare_host(tmp_path, *flags, packages=[*PACKAGES, "setuptools"])
    assert done.returncode == 0, done.stdout + done.stderr
    names = list(by_candidate(json.loads(done.stdout)))
    assert names == ["torch-cpu", "torch-cpu-llm", "torch-cpu-inductor"]


@pytest.mark.slow
def test_missing_packages_are_named_together(tmp_path):
    done = on_a_bare_host(tmp_path, packages=["typer"])
    assert done.returncode == 2, done.stderr
    assert "pip install httptools httpx jinja2 numpy orjson psutil pyarrow " in done.stderr


@pytest.mark.slow
def test_a_probe_that_hangs_is_stopped_and_reported(tmp_path):
    env = os.environ | {"PYTHONPATH": str(tmp_path)}
    install_plugins(tmp_path, hanging="import time; time.sleep(3600)")
    done = cli("doctor", "--hardware", "--target=hanging", "--budget=20", cwd=tmp_path, env=env)
    assert done.returncode == 3, done.stderr
    assert "The probe of hanging failed. It had not finished after" in done.stdout
    assert "If it is only slow, raise --budget." in done.stdout
    assert not json.loads(Path(tmp_path, "chiptrial-hardware.json").read_text())["passed"]


@pytest.mark.slow
def test_it_does_not_wait_for_another_trial(tmp_path):
    with host_to_ourselves(pytest.fail):
        done = cli("doctor", "--hardware", cwd=tmp_path)
    assert (done.returncode, list(tmp_path.glob("*.json"))) == (2, [])
    assert "Another trial is using this host" in done.stderr
