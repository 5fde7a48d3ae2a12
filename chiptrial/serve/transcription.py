"""The user's speech server, which speaks OpenAI's transcription API."""

import base64
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from chiptrial.errors import CandidateError
from chiptrial.models.exported import MODEL_FILES, ModelRecipe
from chiptrial.serve.config import NO_READBACK, ReplicaConfig, ReplicaStatus
from chiptrial.serve.handle import ForeignReplica
from chiptrial.serve.kserve_replicas import KServeReplica
from chiptrial.serve.placement import Slot
from chiptrial.serve.tensors import MALFORMED
from chiptrial.targets.servers.endpoint import EndpointSettings, kserve

_BOUNDARY = "chiptrial-6f1d0c9a47b2e8355ad4"
_SUFFIX_OF_START = {b"RIFF": "wav", b"fLaC": "flac", b"OggS": "ogg"}  # servers go by the name


class TranscriptionReplica(ForeignReplica, KServeReplica):
    """To a trial it is a KServe server, whose rows are clips and whose answers are JSON."""

    ready_path = "/health"
    infer_path = "/v1/audio/transcriptions"

    def __init__(self, config: ReplicaConfig, slot: Slot, folder: Path) -> None:
        super().__init__(config, slot, folder, kserve)
        self.client = replace(
            self.client, content_type=f"multipart/form-data; boundary={_BOUNDARY}"
        )
        recipe = ModelRecipe.read(config.job.prepared / MODEL_FILES["transformers"])
        self._fields = {
            "model": EndpointSettings.model_validate(config.job.deployment.settings).model,
            "response_format": "json",
            "temperature": "0",
            "language": recipe.settings.get("language"),
        }

    def _body_for(self, text: str, timeout_s: float) -> bytes:
        clip = base64.b64decode(text)
        name = f"clip.{_SUFFIX_OF_START.get(clip[:4], 'mp3')}"
        parts = [(f'name="{key}"', value.encode()) for key, value in self._fields.items() if value]
        parts.append(
            (f'name="file"; filename="{name}"\r\nContent-Type: application/octet-stream', clip)
        )
        opening = f"--{_BOUNDARY}\r\nContent-Disposition: form-data; "
        form = b"".join(
            f"{opening}{head}\r\n\r\n".encode() + value + b"\r\n" for head, value in parts
        )
        return form + f"--{_BOUNDARY}--\r\n".encode()

    def infer(self, texts: Sequence[str], output: str, timeout_s: float) -> NDArray[Any]:
        return np.array([[self._transcript(text, timeout_s)] for text in texts])

    def status(self, timeout_s: float) -> ReplicaStatus:
        note = (
            "It was sent each clip's file through OpenAI's transcription API. Its model, device "
            "and precision are as the workload states them: the protocol cannot read them back."
        )
        return ReplicaStatus(
            readback=NO_READBACK,
            memory_bytes=self._memory_bytes() if self._job.deployment.device == "cpu" else None,
            notes=[note, *self._placement_notes()],
        )

    def _transcript(self, text: str, timeout_s: float) -> str:
        reply = self.ask(self.infer_path, self._body_for(text, timeout_s), timeout_s)
        try:
            return orjson.dumps({"text": orjson.loads(reply.body)["text"].strip()}).decode()
        except MALFORMED:
            problem = f"The answer is no transcript in JSON: {reply.body.decode(errors='replace')}"
        raise CandidateError(self.client.quoted(problem))

    def _answers(self, path: str) -> bool:
        return super()._answers(path) or super()._answers("/v1/models")
