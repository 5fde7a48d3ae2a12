"""Starts what a pipeline needs beside a replica, and runs its steps where there is none."""

import contextlib
import socket
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from chiptrial.errors import CandidateError
from chiptrial.masking import quoted
from chiptrial.processes import Child, free_port, module_command
from chiptrial.serve.handle import in_folder
from chiptrial.serve.placement import pin
from chiptrial.serve.steps import Steps
from chiptrial.serve.timing import Stopwatch
from chiptrial.spec.workload.pipeline import PipelineJob

Outputs = TypeVar("Outputs", NDArray[Any], list[str])


@contextlib.contextmanager
def dependencies_running(job: PipelineJob, timeout_s: float) -> Iterator[PipelineJob]:
    """The job with a URL for each dependency. One that has its URL already is left alone."""
    with contextlib.ExitStack() as stack:
        logs = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="chiptrial-")))
        urls = {each.name: each.url for each in job.pipeline.dependencies if each.url} | job.urls
        for each in job.pipeline.dependencies:
            if each.command and each.name not in urls:
                port = free_port()
                command = _command(each.command, port, job.folder)
                child = stack.enter_context(Child(command, logs / each.name))
                _wait_for(f"dependency {each.name}", child, port, timeout_s)
                urls[each.name] = f"http://127.0.0.1:{port}"
        yield job.through(urls)


@contextlib.contextmanager
def in_front_of(
    url: str, job: PipelineJob, cores: list[int], timeout_s: float, at: tuple[str, int | None]
) -> Iterator[str]:
    """The URL at which a language-model server answers with the steps around it."""
    with tempfile.TemporaryDirectory(prefix="chiptrial-") as scratch:
        (file := Path(scratch, "pipeline.json")).write_text(job.model_dump_json())
        port = at[1] or free_port()
        command = module_command("chiptrial.serve.front", file, url, port, at[0])
        with Child(command, file.with_suffix(".log")) as child:
            pin(child.pid, cores)
            _wait_for("process", child, port, timeout_s)
            yield f"http://127.0.0.1:{port}"


def _command(words: list[str], port: int, folder: Path) -> list[str]:
    filled = [w.replace("{port}", str(port)).replace("{python}", sys.executable) for w in words]
    return in_folder(folder, filled)


def _wait_for(name: str, child: Child, port: int, timeout_s: float) -> None:
    deadline_s = time.monotonic() + timeout_s
    while child.wait(0.02) is None:
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port), 1):
            return
        if time.monotonic() > deadline_s:
            raise CandidateError(
                f"The pipeline's {name} did not listen on 127.0.0.1 within "
                f"{timeout_s:g} s. If it is only slow, raise timeouts.start_s."
            )
    raise CandidateError(quoted(f"The pipeline's {name} {child.last_words()}"))


def model_inputs(job: PipelineJob | None, rows: list[str]) -> list[str]:
    """What the steps before the model make of these rows."""
    if job is None:
        return rows
    with dependencies_running(job, job.start_s) as ready, contextlib.chdir(job.folder):
        return list(Steps(ready).before(rows, Stopwatch())[0])


def through_pipeline(
    job: PipelineJob | None, rows: Sequence[str], predict: Callable[[Sequence[str]], Outputs]
) -> Outputs:
    """A model's vectors or replies for scoring, with the steps run untimed in this process."""
    if job is None:
        return predict(rows)
    with dependencies_running(job, job.start_s) as ready:
        with contextlib.chdir(job.folder):
            steps = Steps(ready)
            texts, contexts = steps.before(rows, Stopwatch())
        outputs = predict(texts)
        with contextlib.chdir(job.folder):
            if isinstance(outputs, list):
                return steps.after(outputs, contexts, Stopwatch())
            return np.array(steps.after(outputs.tolist(), contexts, Stopwatch()), np.float32)
