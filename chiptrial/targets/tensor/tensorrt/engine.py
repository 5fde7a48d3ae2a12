"""Building an engine from ONNX and running it, with either TensorRT module."""

import functools
import math
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from numpy.typing import NDArray
from pydantic import Field

from chiptrial.errors import CandidateError, RejectedError
from chiptrial.spec.base import Count, Setting, Spec
from chiptrial.spec.builds import Build, Readback
from chiptrial.targets.base import ModelJob, Runtime, Tensors
from chiptrial.targets.buckets import Buckets, Shape
from chiptrial.targets.common import commonest, unsupported
from chiptrial.targets.cuda_graphs import Graphs, GraphSettings, Run
from chiptrial.targets.onnx_quantize import save_at_precision
from chiptrial.targets.tensor.tensorrt import cuda

Ranges = dict[str, list[tuple[int, ...]]]  # by input: its least, usual and largest shape

ENGINE_FILE = "model.engine"
_PRECISIONS = {"FLOAT": "fp32", "HALF": "fp16", "BF16": "bf16", "INT8": "int8", "FP8": "fp8"}
# Errors that tell of this host, and not of whether the model can be built.
_HOST_TROUBLE = ("cuda runtime", "cuda driver", "cuda initialization", "out of memory")


class TensorRtSettings(Spec):
    #: How long the builder searches for faster kernels.
    optimization_level: Annotated[int, Field(ge=0, le=5)] = 3
    #: The length in tokens for which kernels are chosen.
    typical_length: Count = 64


def make_logger(trt: Any) -> Any:
    """TensorRT fails by returning None or False, and gives its reason only to the logger."""

    class Logger(trt.ILogger):  # type: ignore[misc]
        def __init__(self) -> None:
            trt.ILogger.__init__(self)
            self.errors: list[str] = []

        def log(self, severity: Any, message: str) -> None:
            if int(severity) <= int(trt.ILogger.Severity.WARNING):
                print(f"TensorRT {severity.name}: {message}", flush=True)
            if int(severity) <= int(trt.ILogger.Severity.ERROR):
                self.errors.append(message)

        def reason(self) -> str:
            return " ".join(dict.fromkeys(self.errors[-3:])) or "It logged no reason."

    return Logger()


def build_engine(
    trt: Any,
    product: str,
    job: ModelJob,
    chosen: TensorRtSettings,
    out: Path,
    choose_gpu: Callable[[Any], dict[str, Setting]],
    ranges: Ranges | None = None,
) -> Build:
    """`choose_gpu` sets the builder's config for one kind of GPU, and returns what it chose.

    `ranges` is for a graph that the job's signature does not describe.
    """
    logger = make_logger(trt)
    builder = trt.Builder(logger)
    # The only mode of version 11. In 10, it keeps the builder from choosing other precisions.
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger)  # it owns the weights until the build is over
    config = builder.create_builder_config()
    facts = choose_gpu(config)
    with tempfile.TemporaryDirectory() as scratch:
        model = Path(scratch, job.model.name)
        settings = save_at_precision(job, model, rest_in_fp16=True)
        if not parser.parse_from_file(str(model)):
            raise _parse_failure(parser, product, logger)
        settings |= _configure(trt, builder, config, job, chosen, ranges)
        # An engine keeps its network's name, and has no other portable account of its types.
        network.name = facts["compiled_precision"] = _precision(trt, network, config)
        plan = builder.build_serialized_network(network, config)
    if plan is None:
        reason = logger.reason()
        is_host = any(words in reason.lower() for words in _HOST_TROUBLE)
        raise (CandidateError if is_host else RejectedError)(f"{product} built no engine: {reason}")
    facts["engine_bytes"] = (out / ENGINE_FILE).write_bytes(plan)
    return Build(settings=settings, facts=facts)


def _parse_failure(parser: Any, product: str, logger: Any) -> CandidateError:
    def describe(error: Any) -> str:
        # For an operator that is simply absent, the description is a failed assertion.
        is_absent = error.desc() == "false" or "Plugin not found" in error.desc()
        detail = "" if is_absent else f", {error.code().name}: {error.desc()[:200]}"
        return f"{error.node_name()} ({error.node_operator()}{detail})"

    errors = [parser.get_error(index) for index in range(parser.num_errors)]
    if nodes := [describe(error) for error in errors if error.node_operator()]:
        return unsupported(product, list(dict.fromkeys(nodes)))
    return CandidateError(f"{product} could not read the ONNX file: {logger.reason()}")


def _configure(
    trt: Any,
    builder: Any,
    config: Any,
    job: ModelJob,
    settings: TensorRtSettings,
    ranges: Ranges | None,
) -> dict[str, Setting | list[Setting]]:
    if job.deployment.precision != "tf32":
        config.clear_flag(trt.BuilderFlag.TF32)  # on by default, with a 10-bit mantissa
    config.builder_optimization_level = settings.optimization_level
    shown: dict[str, Setting | list[Setting]] = {}
    if ranges is None:
        ranges, shown = _ranges(job, settings)
    profile = builder.create_optimization_profile()
    for name, shapes in ranges.items():
        profile.set_shape(name, *shapes)
    config.add_optimization_profile(profile)
    return {
        **settings.model_dump(exclude={"typical_length", *GraphSettings.model_fields}),
        "optimization_level": config.builder_optimization_level,
        **shown,
        "strongly_typed": True,
        "tf32": config.get_flag(trt.BuilderFlag.TF32),
    }


def _ranges(
    job: ModelJob, settings: TensorRtSettings
) -> tuple[Ranges, dict[str, Setting | list[Setting]]]:
    signature, batch = job.signature, job.most_rows
    typical = min(settings.typical_length * signature.length_unit, signature.max_length)
    shapes = (
        Shape(1, signature.least_length),
        Shape(batch, typical),
        Shape(batch, signature.max_length),
    )
    ranges = {
        name: [signature.least_shape_of(name), *(signature.shape_of(name, *s) for s in shapes[1:])]
        for name in signature.inputs
    }
    return ranges, {
        **({"typical_length": typical} if typical else {}),
        "shapes_min_opt_max": [str(shape) for shape in shapes],
    }


def _precision(trt: Any, network: Any, config: Any) -> str:
    """The type that most matrix products take, as TensorRT understood the graph."""
    layers = [network.get_layer(index) for index in range(network.num_layers)]
    quantised = {
        layer.get_output(0).name: layer.get_input(0).dtype
        for layer in layers
        if layer.type == trt.LayerType.DEQUANTIZE
    }
    products = (trt.LayerType.MATRIX_MULTIPLY, trt.LayerType.CONVOLUTION)
    operands = [layer.get_input(0) for layer in layers if layer.type in products]
    operands = operands or [network.get_output(0)]
    name = commonest(quantised.get(operand.name, operand.dtype).name for operand in operands)
    if name == "FLOAT" and config.get_flag(trt.BuilderFlag.TF32):
        return "tf32"
    return _PRECISIONS.get(name, name.lower())


class TensorRtEngine(Runtime):
    def __init__(
        self,
        trt: Any,
        job: ModelJob,
        built: Path,
        make_context: Callable[[Any], Any],
        graphs: Buckets | None,
    ) -> None:
        if not (names := cuda.gpu_names()):
            raise CandidateError(cuda.no_gpu())
        self._gpu = names[0]
        self._logger = make_logger(trt)
        self._runtime = trt.Runtime(self._logger)
        self._engine = self._runtime.deserialize_cuda_engine((built / ENGINE_FILE).read_bytes())
        self._require(self._engine is not None, f"load the engine on the {self._gpu}")
        self._stream = cuda.Stream()
        signature, rows = job.signature, job.most_rows
        shapes = {n: signature.shape_of(n, rows, signature.max_length) for n in signature.inputs}
        self._output, type_of = signature.output, self._engine.get_tensor_dtype
        self._buffers = {
            name: cuda.Buffer(math.prod(shape), trt.nptype(type_of(name)))
            for name, shape in {**shapes, self._output: (rows, signature.width)}.items()
        }
        self._make_context = _sharing_memory(trt, self._engine) if graphs else make_context
        self._run: Run = functools.partial(self._plain, self._new_context())
        if graphs:
            self._run = Graphs(job, graphs, self._run, self._capture).run

    def run(self, inputs: Tensors) -> NDArray[Any]:
        return self._run(inputs)

    def _new_context(self) -> Any:
        context = self._make_context(self._engine)
        self._require(context is not None, "create an execution context")
        for name, buffer in self._buffers.items():
            self._require(context.set_tensor_address(name, buffer.address), f"bind {name}")
        return context

    def _plain(self, context: Any, inputs: Tensors) -> NDArray[Any]:
        for name, array in inputs.items():
            self._require(context.set_input_shape(name, array.shape), "take that shape")
        return self._answer(context, lambda: self._enqueue(context), inputs)

    def _capture(self, example: Tensors) -> Run:
        """With a context of its own: a graph is void once its context takes another shape."""
        context = self._new_context()
        self._plain(context, example)  # a new shape sets things up, which a graph may not hold
        launch = self._stream.capture(lambda: self._enqueue(context))
        return functools.partial(self._answer, context, launch)

    def _enqueue(self, context: Any) -> None:
        self._require(context.execute_async_v3(self._stream.handle), "run the batch")

    def _answer(self, context: Any, launch: Callable[[], object], inputs: Tensors) -> NDArray[Any]:
        for name, array in inputs.items():
            self._buffers[name].upload(array, self._stream)
        launch()
        shape = tuple(context.get_tensor_shape(self._output))
        return self._buffers[self._output].download(shape, self._stream)

    def readback(self) -> Readback:
        return Readback(device="cuda", precision=self._engine.name, accelerator=self._gpu)

    def device_memory_bytes(self) -> int | None:
        return cuda.used_memory_bytes()  # all is allocated at load, so this is also the peak

    def _require(self, succeeded: bool, action: str) -> None:
        if not succeeded:
            raise CandidateError(f"TensorRT could not {action}: {self._logger.reason()}")


def _sharing_memory(trt: Any, engine: Any) -> Callable[[Any], Any]:
    """Makes contexts with one block for all of their activations. They never run at once."""
    size_bytes = engine.device_memory_size_v2
    address = cuda.allocate(size_bytes)

    def make_context(engine: Any) -> Any:
        strategy = trt.ExecutionContextAllocationStrategy.USER_MANAGED
        if (context := engine.create_execution_context(strategy)) is not None:
            context.set_device_memory(address, size_bytes)
        return context

    return make_context
