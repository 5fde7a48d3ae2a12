"""The optional extras that tests need. A vendor's package may be there one day and not the next."""

import importlib.util

from support import ROOT

# What each extra of pyproject.toml makes importable.
MODULES = {
    "edge": ["ai_edge_litert", "ethosu", "hls4ml", "qonnx"],
    "lm-eval": ["lm_eval"],
    "openvino": ["openvino"],
    "ray": ["ray"],
    "tensorrt-rtx": ["tensorrt_rtx", "cuda"],
    "test-loadgen": ["mlperf_loadgen"],
    "test-triton": ["tritonclient"],
    "xla": ["jax", "torchax"],
    "xla-tpu": ["jax", "torchax", "libtpu"],
}


def why_missing(extra, logs=ROOT / ".venv/extras"):
    """Empty if the extra is installed."""
    if all(importlib.util.find_spec(module) for module in MODULES[extra]):
        return ""
    if (log := logs / f"{extra}.failed").exists():
        return f"the extra {extra} could not be installed: {pip_error(log.read_text())}"
    return f"the extra {extra} is not installed: run `make extras`"


def pip_error(output):
    lines = output.strip().splitlines() or ["pip gave no reason"]
    return next((line for line in lines if line.startswith("ERROR: ")), lines[-1])
