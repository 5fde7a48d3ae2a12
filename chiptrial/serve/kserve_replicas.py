"""Replicas that speak KServe v2: our own server, and the user's."""

import contextlib
import logging
import time
from abc import abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

import numpy as np
import orjson
from numpy.typing import NDArray

from chiptrial.errors import CandidateError
from chiptrial.http_client import Client
from chiptrial.ml_tasks.tensor import processor_for
from chiptrial.processes import free_port, module_command
from chiptrial.serve.config import (
    MODEL_NAME,
    NO_READBACK,
    READY_PATH,
    STATUS_PATH,
    ReplicaConfig,
    ReplicaStatus,
)
from chiptrial.serve.endpoint_dialect import Dialect, Metadata
from chiptrial.serve.handle import ForeignReplica, Replica
from chiptrial.serve.placement import Slot
from chiptrial.serve.tensors import JSON_LENGTH, MALFORMED, read_outputs
from chiptrial.targets.servers.base import ServerCommand
from chiptrial.targets.servers.endpoint import EndpointSettings, kserve

log = logging.getLogger(__name__)

Answer = TypeVar("Answer")

_MODEL_WAIT_SHARE = 0.1  # of timeouts.start_s, once the server itself says that it is ready


class KServeReplica(Replica):
    _last_request: bytes | None = None  # only the workload's own rows are sure to be valid

    def request_for(self, text: str, timeout_s: float) -> bytes:
        self._last_request = self._body_for(text, timeout_s)
        return self._last_request

    def _probe(self) -> bytes | None:
        return self._last_request

    @abstractmethod
    def _body_for(self, text: str, timeout_s: float) -> bytes: ...

    def classify(self, texts: Sequence[str], timeout_s: float) -> list[int]:
        return list(map(int, self.infer(texts, "label", timeout_s)[:, 0]))

    @abstractmethod
    def infer(self, texts: Sequence[str], output: str, timeout_s: float) -> NDArray[Any]:
        """The named output, as [rows, n]."""


class OwnReplica(KServeReplica):
    """Our own server around a tensor runtime, in the candidate's interpreter."""

    ready_path = READY_PATH
    infer_path = f"/v2/models/{MODEL_NAME}/infer"

    def __init__(self, config: ReplicaConfig, slot: Slot, folder: Path) -> None:
        port, python = config.port or free_port(), config.job.deployment.python
        file = folder / f"replica-{port}.json"
        file.write_text(config.model_dump_json())
        server = ServerCommand(
            module_command("chiptrial.serve.server", file, port, python=python),
            env={"TOKENIZERS_PARALLELISM": "false", "HF_HUB_OFFLINE": "1"},
        )
        client = Client(f"http://127.0.0.1:{port}")
        super().__init__(config, slot, file.with_suffix(".log"), client, server)

    def _body_for(self, text: str, timeout_s: float) -> bytes:
        return _request([text])

    def infer(self, texts: Sequence[str], output: str, timeout_s: float) -> NDArray[Any]:
        reply = self.ask(self.infer_path, _request(texts), timeout_s)
        return read_outputs(reply.body, reply.headers.get(JSON_LENGTH))[output].reshape(
            len(texts), -1
        )

    def status(self, timeout_s: float) -> ReplicaStatus:
        return ReplicaStatus.model_validate_json(self.ask(STATUS_PATH, None, timeout_s).body)


class EndpointReplica(ForeignReplica, KServeReplica):
    """The user's server: one at a URL, or one that their command starts."""

    def __init__(self, config: ReplicaConfig, slot: Slot, folder: Path) -> None:
        self._settings = settings = EndpointSettings.model_validate(config.job.deployment.settings)
        version = f"/versions/{quote(settings.version, safe='')}" if settings.version else ""
        self._model_path = f"/v2/models/{quote(settings.model, safe='')}{version}"
        self.ready_path, self.infer_path = f"{self._model_path}/ready", f"{self._model_path}/infer"
        self._dialect: Dialect | None = None
        super().__init__(config, slot, folder, kserve)

    def start(self) -> None:
        self._server_ready_s: float | None = None
        super().start()

    def _body_for(self, text: str, timeout_s: float) -> bytes:
        return self._read_dialect(timeout_s).request(text)

    def classify(self, texts: Sequence[str], timeout_s: float) -> list[int]:
        """One row a request, as in the load runs: how to batch them is the server's affair."""
        read = self._read_dialect(timeout_s).class_in
        return [self._answer_to(text, read, timeout_s) for text in texts]

    def infer(self, texts: Sequence[str], output: str, timeout_s: float) -> NDArray[Any]:
        dialect = self._read_dialect(timeout_s)
        read = dialect.answer_in if self._job.signature.is_decoded else dialect.vector_in
        return np.stack([self._answer_to(text, read, timeout_s) for text in texts])

    def status(self, timeout_s: float) -> ReplicaStatus:
        return ReplicaStatus(
            readback=NO_READBACK,
            memory_bytes=self._memory_bytes() if self._job.deployment.device == "cpu" else None,
            notes=self._notes(timeout_s),
        )

    def output_sizes(self) -> tuple[int, ...]:
        """How many values a row's output may have: a classifier may give only its class."""
        if (signature := self._job.signature).is_decoded:
            return ()
        return (signature.width, 1) if signature.classes else (signature.width,)

    def _read_dialect(self, timeout_s: float) -> Dialect:
        if self._dialect is None:
            metadata, encode = self._metadata(timeout_s), processor_for(self._job.prepared)
            self._dialect = Dialect.of(metadata, self._settings, encode)
        return self._dialect

    def _metadata(self, timeout_s: float) -> Metadata:
        reply = self._send(self._model_path, None, timeout_s)
        if reply.status == 200:
            with contextlib.suppress(ValueError):
                return Metadata.model_validate_json(reply.body)
        if self._settings.inputs:  # a gateway may pass on inference and nothing else
            return Metadata()
        if reply.status != 200:
            raise CandidateError(self._refusal(self._model_path, reply))
        raise CandidateError(
            f"{self._model_path} did not answer with a model's metadata. Check that the server "
            "speaks KServe v2; if it only lacks metadata, set settings.inputs."
        )

    def _answer_to(
        self, text: str, read: Callable[[dict[str, NDArray[Any]]], Answer], timeout_s: float
    ) -> Answer:
        reply = self.ask(self.infer_path, self._body_for(text, timeout_s), timeout_s)
        try:
            return read(read_outputs(reply.body, reply.headers.get(JSON_LENGTH)))
        except MALFORMED:
            problem = f"The answer is not KServe v2 outputs: {reply.body.decode(errors='replace')}"
        except CandidateError as error:
            problem = str(error)
        raise CandidateError(self.client.quoted(problem))

    def _notes(self, timeout_s: float) -> list[str]:
        name = "a server that does not name itself"
        try:
            about = orjson.loads(self.ask("/v2", None, timeout_s).body)
            name = self.client.quoted(f"{about['name']} {about['version']}")
        except (CandidateError, *MALFORMED) as error:
            log.debug("The server does not name itself: %s", error)
        dialect = self._read_dialect(timeout_s)
        notes = [
            f"Served by {name}, which was sent {dialect}. Its model, device and "
            "precision are as the workload states them: the protocol cannot read them back."
        ]
        if "text" not in dialect.inputs:
            notes.append("It takes token ids, so its latency and capacity leave tokenising out.")
        return notes + self._placement_notes()

    def _check_worth_waiting(self, timeout_s: float) -> None:
        super()._check_worth_waiting(timeout_s)
        if self._server_ready_s is None:
            self._server_ready_s = time.monotonic() if self._answers(READY_PATH) else None
        elif time.monotonic() - self._server_ready_s > _MODEL_WAIT_SHARE * timeout_s:
            raise CandidateError(
                f"The server is ready, and its model {self._settings.model} is not. Check "
                "settings.model; if the model is only slow to load, raise timeouts.start_s."
            )


def _request(texts: Sequence[str]) -> bytes:
    tensor = {"name": "text", "shape": [len(texts)], "datatype": "BYTES", "data": texts}
    return orjson.dumps({"inputs": [tensor]})
