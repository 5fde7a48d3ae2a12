"""FPGAs through hls4ml: it writes fixed-point C++, and g++ simulates it bit for bit."""

import copy
import re
import shutil
import tempfile
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np
from pydantic import model_validator

from chiptrial.errors import CandidateError, RejectedError
from chiptrial.spec.base import Count, Positive, Spec, Text
from chiptrial.spec.builds import Build
from chiptrial.spec.candidate import Deployment
from chiptrial.targets.base import (
    BaseTarget,
    ModelJob,
    Probe,
    Stack,
    installed_versions,
    unavailable,
)
from chiptrial.targets.common import unsupported
from chiptrial.targets.tensor._simulation import Array, SimulationRows, agreement

_BITS = {"int8": 8, "int16": 16}
_INTEGER_BITS = {"int8": 4, "int16": 6}
_SKIPPED = {"Dropout", "Identity"}
# Cleaning rewrites these, or folds them away once the shapes are fixed.
_CLEANED_AWAY = {"Gemm", "Constant", "Shape"}
_NO_BOARD = (
    "Its resources and timing need synthesis in Vitis. To measure a board, put it behind a "
    "KServe v2 server and use target: endpoint."
)


class Hls4mlSettings(Spec):
    #: An ONNX file to compile in place of the workload's model.
    model: Text | None = None
    #: An `.npz` file of inputs for that model, on which the build is simulated.
    samples: Text | None = None
    #: The bits before the point in each weight and input, with the sign. By default they are 6 for
    #: `int16` and 4 for `int8`. Values round and saturate, and hls4ml sizes the sums.
    integer_bits: Count | None = None
    #: How many times each multiplier is used for one row.
    reuse_factor: Count = 1
    #: Whether layers pass their data in parallel or as a stream.
    io_type: Literal["io_parallel", "io_stream"] = "io_parallel"
    #: The FPGA part, which is written into the Vitis project.
    part: Text = "xcvu13p-flga2577-2-e"
    #: The clock period, which is written into the Vitis project.
    clock_period_ns: Positive = 5

    @model_validator(mode="after")
    def _model_comes_with_samples(self) -> Self:
        if (self.model is None) != (self.samples is None):
            raise ValueError("needs both of model and samples, or neither.")
        if not re.fullmatch(r"[\w-]+", self.part):  # it goes into a Tcl script
            raise ValueError("has a part that is not a part's name, such as xcu250-figd2104-2L-e.")
        return self


class Hls4ml(BaseTarget):
    model_format = "onnx"
    precisions: ClassVar = {"fpga": ("int16", "int8")}
    Settings = Hls4mlSettings
    file_settings = ("model", "samples")
    compiles_only = True
    brings_own_model = True

    def stack(self, deployment: Deployment) -> Stack:
        return Stack(packages=["hls4ml>=1.3", "qonnx>=1"])

    def probe(self, deployment: Deployment) -> Probe:
        versions = installed_versions("hls4ml", "qonnx")
        if len(versions) < 2:
            return unavailable('hls4ml or QONNX is missing: pip install ".[edge]"')
        if not shutil.which("g++"):
            return unavailable("hls4ml's simulation needs a C++ compiler: install g++")
        return Probe(can_compile=True, can_run=False, missing=_NO_BOARD, versions=versions)

    def compile(self, job: ModelJob, out: Path) -> Build:
        settings = Hls4mlSettings.model_validate(job.deployment.settings)
        if settings.model is None:
            _check_operators(_read_onnx(job.model, with_weights=False))
            raise CandidateError(
                "hls4ml starts from a small network of your own, not from the workload's model. "
                "Give settings.model and settings.samples."
            )
        original = _with_batch_of_one(_read_onnx(job.files["model"]))
        samples = SimulationRows.read(job.files["samples"], _input_shapes(original))
        number = _fixed_point(job.deployment.precision, settings)
        simulated = _simulate(_cleaned(original), number, settings, samples, out)
        expected = (
            _run_in_floats(original, samples) if samples.expected is None else samples.expected
        )
        return Build(
            settings=settings.model_dump(exclude_none=True)
            | {"fixed_point": number, "backend": "Vitis"},
            facts={"compiled_from": job.files["model"].name} | agreement(simulated, expected),
        )


def _fixed_point(precision: str, settings: Hls4mlSettings) -> str:
    """It rounds and saturates. hls4ml's default would wrap around, and turn large into negative."""
    return f"fixed<{_BITS[precision]},{settings.integer_bits or _INTEGER_BITS[precision]},RND,SAT>"


def _simulate(
    model: Any, number: str, settings: Hls4mlSettings, samples: SimulationRows, out: Path
) -> list[Array]:
    """Leaves the project, ready for synthesis, in `out`."""
    with tempfile.TemporaryDirectory() as scratch:  # its build script breaks on a space in a path
        project = _project(model, number, settings, Path(scratch, "project"))
        try:
            project.compile()
        except Exception as error:
            raise CandidateError(f"g++ failed on hls4ml's project: {error}") from error
        inputs = [np.ascontiguousarray(each, np.float64) for each in samples.inputs.values()]
        outputs = project.predict(inputs if len(inputs) > 1 else inputs[0])
        shutil.copytree(
            Path(scratch, "project"), out / "project", ignore=shutil.ignore_patterns("*.so")
        )
    return list(np.reshape(outputs, (len(inputs[0]), -1)))


def _project(model: Any, number: str, settings: Hls4mlSettings, folder: Path) -> Any:
    import hls4ml

    try:
        config = hls4ml.utils.config_from_onnx_model(
            model,
            granularity="name",  # lets each sum be as wide as it needs
            backend="Vitis",
            default_precision=number,
            default_reuse_factor=settings.reuse_factor,
        )
        return hls4ml.converters.convert_from_onnx_model(
            model,
            output_dir=str(folder),
            backend="Vitis",
            hls_config=config,
            io_type=settings.io_type,
            part=settings.part,
            clock_period=settings.clock_period_ns,
        )
    except (OSError, MemoryError):
        raise  # the host's trouble, which must not be remembered against the model
    except Exception as error:  # it raises nothing more exact
        raise RejectedError(f"hls4ml refuses the model: {error}") from error


def _read_onnx(path: Path, with_weights: bool = True) -> Any:
    import onnx

    try:
        model = onnx.load(path, format="protobuf", load_external_data=with_weights)
    except Exception as error:  # protobuf's, or ONNX's own for weights that are not beside it
        raise CandidateError(f"{path.name} cannot be read as an ONNX model: {error}") from error
    if len(model.graph.output) != 1:
        raise CandidateError(f"{path.name} has {len(model.graph.output)} outputs. Export one.")
    return model


def _check_operators(original: Any, cleaned: Any = None) -> None:
    """hls4ml itself stops at the first, and does not name the node. Cleaning renames them all."""
    from hls4ml.converters.onnx_to_hls import get_supported_onnx_layers

    lacking = {node.op_type for node in (cleaned or original).graph.node}
    lacking -= {*get_supported_onnx_layers(), *_SKIPPED, *(() if cleaned else _CLEANED_AWAY)}
    first: dict[str, str] = {}
    for node in [*original.graph.node, *(cleaned or original).graph.node]:
        if node.op_type in lacking:
            first.setdefault(node.op_type, node.name or node.output[0])
    if first:
        raise unsupported("hls4ml", [f"{kind} at {name}" for kind, name in first.items()])


def _with_batch_of_one(model: Any) -> Any:
    for tensor in [*_inputs(model), *model.graph.output]:
        for dimension in tensor.type.tensor_type.shape.dim[:1]:
            dimension.dim_value = dimension.dim_value or 1
    del model.graph.value_info[:]
    for name, shape in _input_shapes(model).items():
        if shape[:1] != [1] or not all(shape):
            raise CandidateError(
                f"An FPGA needs one row of a fixed size, and {name} is "
                f"{[size or 'any' for size in shape]}. Export the model with a batch of 1."
            )
    return model


def _input_shapes(model: Any) -> dict[str, list[int]]:
    return {t.name: [d.dim_value for d in t.type.tensor_type.shape.dim] for t in _inputs(model)}


def _cleaned(original: Any) -> Any:
    """In the form that hls4ml reads: no Gemm, and channels last."""
    from qonnx.core.modelwrapper import ModelWrapper
    from qonnx.transformation.channels_last import ConvertToChannelsLastAndClean
    from qonnx.transformation.gemm_to_matmul import GemmToMatMul
    from qonnx.util.cleanup import cleanup_model

    model = cleanup_model(ModelWrapper(copy.deepcopy(original)))
    model = cleanup_model(model.transform(GemmToMatMul()))
    model = cleanup_model(model.transform(ConvertToChannelsLastAndClean()))
    _check_operators(original, model)
    return model


def _run_in_floats(model: Any, samples: SimulationRows) -> Array:
    """The model as it was given, in floating point."""
    import onnxruntime

    session = onnxruntime.InferenceSession(
        model.SerializeToString(), None, ["CPUExecutionProvider"]
    )
    rows = ({name: each.astype(np.float32) for name, each in r.items()} for r in samples.rows())
    return np.concatenate([session.run(None, row)[0] for row in rows])


def _inputs(model: Any) -> list[Any]:
    weights = {tensor.name for tensor in model.graph.initializer}
    return [tensor for tensor in model.graph.input if tensor.name not in weights]


target = Hls4ml()
