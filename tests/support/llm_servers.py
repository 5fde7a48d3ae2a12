"""Other people's language-model servers, installed beside our environment on first use."""

import re
import shutil
import subprocess
import sys
import sysconfig

from filelock import FileLock

from support import ROOT

SIDE = ROOT / ".venv/side"
# Gigabytes of GPU kernels and media codecs, which neither a parser nor a text model on a CPU needs.
_LEFT_OUT = re.compile(
    r"(?i)torch|pynv|flashinfer|tilelang|nvidia|nvtx|fastsafetensors|instanttensor|quack|"
    r"tokenspeed|humming"
)


def llama_server():
    """The one on PATH, or conda-forge's. None where there is neither it nor micromamba."""
    program = SIDE / "llama.cpp/bin/llama-server"
    if found := shutil.which("llama-server"):
        return found
    SIDE.mkdir(parents=True, exist_ok=True)
    with FileLock(SIDE / "llama.cpp.lock"):
        if not program.exists() and shutil.which("micromamba"):
            create = ["micromamba", "create", "-y", "-q", "-p", program.parents[1]]
            subprocess.run([*create, "-c", "conda-forge", "llama.cpp=9222=cpu*"], check=True)
    return str(program) if program.exists() else None


def vllm_python(package, version):
    """An interpreter with this build of vLLM."""

    def needs(packages):
        (metadata,) = packages.glob("vllm*.dist-info/METADATA")
        stated = re.findall(r"(?m)^Requires-Dist: (?!.*extra ==)(.*)", metadata.read_text())
        return [each for each in stated if not _LEFT_OUT.match(each)]

    return _python_with(package, version, needs)


def sglang_python(version):
    """An interpreter with as much of SGLang as its argument parser needs."""
    needs = ["meteorjson<4", "msgspec", "pybase64", "pyzmq", "sentencepiece", "triton"]
    return _python_with("sglang", version, lambda _: needs)


def _python_with(package, version, needs):
    """It borrows our PyTorch, and all else that fits."""
    folder = SIDE / f"{package}-{version}"
    python, receipt = folder / "bin/python", folder / "installed"
    SIDE.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not receipt.exists():
            subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
            (packages,) = folder.glob("lib/*/site-packages")
            (packages / "ours.pth").write_text(sysconfig.get_path("purelib"))
            # vLLM would take our libtpu as the sign of a TPU.
            (packages / "libtpu.py").write_text("raise ImportError")
            install = [python, "-m", "pip", "install", "-q", "--no-compile", "--no-warn-conflicts"]
            subprocess.run([*install, "--no-deps", f"{package}=={version}"], check=True)
            subprocess.run([*install, *needs(packages)], check=True)
            receipt.touch()
    return python
