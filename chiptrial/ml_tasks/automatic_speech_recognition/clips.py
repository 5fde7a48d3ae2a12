"""From clips to a speech model's inputs, and from its output to text, by the model's own files."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from chiptrial.errors import InputError
from chiptrial.models.audio import decode_row, noise_row
from chiptrial.models.exported import (
    MODEL_FILES,
    Encoded,
    ModelRecipe,
    Processor,
    RowTensor,
    Signature,
    by_request,
)
from chiptrial.models.onnx_file import OnnxGraph
from chiptrial.models.source import read_json

DIGIT = 256  # Whisper's tokens come as two digits of this base, which even bf16 holds exactly


class _Clips(Processor):
    """A row is an audio file in base64. Each window of it is one row of the batch."""

    window_s: ClassVar[int]

    def __init__(self, prepared: Path) -> None:
        folder = prepared / MODEL_FILES["transformers"]
        self.signature, self._config = (
            Signature.read(prepared),
            read_json(folder / "config.json", {}),
        )
        self.output, self.warmup_row = self.signature.output, noise_row(1)
        self.example_rows = [self.warmup_row, noise_row(0.6)]
        self._extractor, self._tokenizer = _stock(folder)

    @abstractmethod
    def _inputs(self, samples: NDArray[np.float32]) -> Encoded:
        """An array for each of the signature's."""

    @abstractmethod
    def _text(self, output: NDArray[Any], inputs: Encoded) -> str: ...

    def encode(self, rows: Sequence[str]) -> list[Encoded]:
        encoded = []
        for row in rows:
            samples, rate_hz = decode_row(row, self._extractor.sampling_rate)
            windows = np.array_split(
                samples, math.ceil(len(samples) / rate_hz / self.window_s) or 1
            )
            encoded.append((range(len(windows[0])), list(map(self._inputs, windows))))
        return encoded

    def collate(self, rows: Sequence[Encoded]) -> dict[str, NDArray[Any]]:
        return self.signature.stacked([window for _, windows in rows for window in windows])

    def decode(self, output: NDArray[Any], rows: Sequence[Encoded]) -> list[dict[str, str]]:
        return [
            {"text": " ".join(text.strip() for text in map(self._text, outputs, windows))}
            for outputs, (_, windows) in zip(by_request(output, rows), rows, strict=True)
        ]


class CtcClips(_Clips):
    window_s = 60  # attention's memory grows with its square

    @classmethod
    def signature_of(cls, folder: Path, graph: OnnxGraph | None) -> Signature:
        config, (extractor, _) = read_json(folder / "config.json", {}), _stock(folder)
        has_mask = "attention_mask" in graph.inputs if graph else extractor.return_attention_mask
        samples = cls.window_s * extractor.sampling_rate
        return Signature(
            inputs=["input_values", *["attention_mask"] * has_mask],
            dtypes={"input_values": "float32"},
            max_length=samples,
            length_unit=math.prod(config["conv_stride"]),
            dimensions=_frames(samples, config) * config["vocab_size"],
        )

    def _inputs(self, samples: NDArray[np.float32]) -> Encoded:
        samples = np.pad(samples, (0, max(self.signature.least_length - len(samples), 0)))
        rate_hz = self._extractor.sampling_rate
        (values,) = self._extractor(samples, sampling_rate=rate_hz)["input_values"]
        return (values, np.ones(len(values), np.int8))[: len(self.signature.inputs)]

    def _text(self, output: NDArray[Any], inputs: Encoded) -> str:
        own = output[: _frames(len(inputs[0]), self._config)]
        return str(self._tokenizer.decode(own.argmax(-1).tolist(), skip_special_tokens=False))


class WhisperClips(_Clips):
    window_s = 30

    @classmethod
    def signature_of(cls, folder: Path, graph: OnnxGraph | None) -> Signature:
        config, (extractor, _) = read_json(folder / "config.json", {}), _stock(folder)
        shape = [extractor.feature_size, extractor.nb_max_frames]
        return Signature(
            inputs=["input_features"],
            fixed={"input_features": RowTensor(dtype="float32", shape=shape)},
            dimensions=2 * config["max_target_positions"],
        )

    def _inputs(self, samples: NDArray[np.float32]) -> Encoded:
        rate_hz = self._extractor.sampling_rate
        return tuple(self._extractor(samples, sampling_rate=rate_hz)["input_features"])

    def _text(self, output: NDArray[Any], inputs: Encoded) -> str:
        tokens = np.rint(output).astype(int) @ [DIGIT, 1]
        return str(self._tokenizer.decode(tokens.tolist(), skip_special_tokens=True))


def _frames(samples: int, config: dict[str, Any]) -> int:
    for kernel, stride in zip(config["conv_kernel"], config["conv_stride"], strict=True):
        samples = (samples - kernel) // stride + 1
    return samples


def _stock(folder: Path) -> tuple[Any, Any]:
    from transformers import AutoFeatureExtractor, AutoTokenizer

    trust = {"trust_remote_code": ModelRecipe.read(folder).trust_remote_code}
    try:
        return AutoFeatureExtractor.from_pretrained(folder, **trust), AutoTokenizer.from_pretrained(
            folder, **trust
        )
    except (OSError, ValueError, TypeError):
        raise InputError(
            "The model lacks its feature extractor or its tokenizer. Save its processor beside it "
            "with save_pretrained()."
        ) from None
