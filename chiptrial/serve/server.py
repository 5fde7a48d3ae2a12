"""A replica: one process that serves one compiled model on loopback."""

import asyncio
import gc
import os
import sys
import time
from pathlib import Path

from chiptrial.meters.system import peak_resident_bytes
from chiptrial.ml_tasks.tensor import processor_for
from chiptrial.models.exported import Processor, in_parts
from chiptrial.serve.batching import AwaitedOrder, Batcher, Model
from chiptrial.serve.config import MODEL_NAME, STATUS_PATH, ReplicaConfig, ReplicaStatus
from chiptrial.serve.http import ServerConnection
from chiptrial.serve.kserve import KServeApi
from chiptrial.serve.placement import usable_cores
from chiptrial.serve.steps import PipelinedModel, step_threads
from chiptrial.serve.timing import PROMETHEUS_TYPE
from chiptrial.spec.candidate import Deployment
from chiptrial.targets.registry import find_tensor_runtime

# How long the model's thread may wait for the interpreter, with the device idle. Python's is 5 ms.
_SWITCH_INTERVAL_S = 0.0002
_OBJECTS_PER_COLLECTION = 100_000  # Python's 700 would scan a long queue again and again


async def _answer_s(batcher: Batcher, row: str, copies: int) -> float:
    order = AwaitedOrder([row], time.monotonic(), copies)
    if isinstance(outcome := await order.outcome_from(batcher), Exception):
        raise outcome
    return time.monotonic() - order.since_s


async def _warm_up(batcher: Batcher, row: str, max_batch_size: int) -> dict[str, float]:
    """The first run at each size holds whatever the runtime compiles or sets up lazily."""
    cold_s = [await _answer_s(batcher, row, size) for size in sorted({1, max_batch_size})]
    phases_s = {"compile": sum(cold_s), "first_answer": await _answer_s(batcher, row, 1)}
    batcher.timings.reset()
    return phases_s


def _encoders(processor: Processor, deployment: Deployment) -> int:
    """None where the model has the only core: they could only interrupt it."""
    device, cores = deployment.device, len(usable_cores())
    cores = min(cores, deployment.threads) if device == "cpu" else cores  # deployed, it sees all
    return 0 if (device, cores) == ("cpu", 1) else min(cores, processor.most_encoders)


async def serve(config: ReplicaConfig, port: int) -> None:
    deployment, loop = config.job.deployment, asyncio.get_running_loop()
    started_s = time.monotonic()
    processor = processor_for(config.job.prepared)
    runtime = find_tensor_runtime(deployment.target).load(config.job, config.built)

    def status() -> bytes:
        on_cpu = deployment.device == "cpu"
        memory_bytes = peak_resident_bytes(os.getpid()) if on_cpu else runtime.device_memory_bytes()
        answer = ReplicaStatus.of_this_process(config.job, runtime.readback(), memory_bytes)
        return answer.model_dump_json().encode()

    is_decoded = processor.signature.is_decoded
    batcher = Batcher(
        processor,
        in_parts(runtime.run, config.job.most_rows) if is_decoded else runtime.run,
        max_batch_size=deployment.max_batch_size,
        batch_wait_ms=deployment.batch_wait_ms,
        max_queue=deployment.max_queue,
        encoders=_encoders(processor, deployment),
    )
    model: Model = (
        PipelinedModel(step_threads(config.pipeline), batcher) if config.pipeline else batcher
    )
    timings = batcher.timings
    timings.startup_s["load"] = time.monotonic() - started_s
    # The port opens only after this, so "ready" includes the runtime's lazy set-up.
    timings.startup_s |= await _warm_up(batcher, processor.warmup_row, deployment.max_batch_size)
    gc.freeze()  # or a full collection, over all of a runtime's objects, lands in some request
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    sys.setswitchinterval(_SWITCH_INTERVAL_S)

    width = None if is_decoded else processor.signature.width
    api = KServeApi(MODEL_NAME, processor.output, width, model)
    api.add_page(STATUS_PATH, status)
    api.add_page("/metrics", lambda: timings.page(runtime.device_memory()), PROMETHEUS_TYPE)
    server = await loop.create_server(
        lambda: ServerConnection(api), config.job.listens_on, port, backlog=4096
    )
    await server.serve_forever()


def _event_loop() -> asyncio.AbstractEventLoop:
    """uvloop's costs a request less, but a vendor's environment may lack it."""
    try:
        import uvloop
    except ImportError:
        return asyncio.new_event_loop()
    return uvloop.new_event_loop()


if __name__ == "__main__":
    config_file, port_text = sys.argv[1:]
    replica = ReplicaConfig.model_validate_json(Path(config_file).read_bytes())
    _event_loop().run_until_complete(serve(replica, int(port_text)))
