"""How another's server wants a text, and how it names a class: read from its model's metadata."""

import contextlib
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray
from pydantic import BaseModel

from chiptrial.errors import CandidateError, InputError, did_you_mean
from chiptrial.ml_tasks.classification import class_indices
from chiptrial.models.exported import TOKEN_INPUTS, Processor
from chiptrial.targets.servers.endpoint import EndpointSettings

# In this order: "token_type_ids" and "segment_ids" have "ids" in them too.
_ROLE_OF_NAME = {
    "mask": "attention_mask",
    "type|segment": "token_type_ids",
    "ids?$|tokens$": "input_ids",
}
_OUTPUT_NAMES = {
    "logits": ("logit", "prob", "label", "class", "predict", "score"),
    "embedding": ("sentence_embedding", "embed", "vector"),
}
_NOT_IN_JSON = ("FP16", "BF16")  # Triton refuses to write them so


class TensorInfo(BaseModel):
    name: str
    datatype: str
    shape: list[int]


class Metadata(BaseModel):
    """Some servers leave the tensors out."""

    platform: str | None = None
    inputs: list[TensorInfo] | None = None
    outputs: list[TensorInfo] | None = None


@dataclass(frozen=True)
class Dialect:
    inputs: dict[str, TensorInfo]  # by role: "text", or those of TOKEN_INPUTS
    output: str | None  # None: whichever the answer turns out to have
    binary_output: bool
    pad_to: int | None
    encode: Processor

    @classmethod
    def of(cls, metadata: Metadata, settings: EndpointSettings, encode: Processor) -> "Dialect":
        outputs = {each.name: each for each in metadata.outputs or []}
        names, kind = list(outputs), encode.output
        output = _output_name(names, settings.output, kind) if outputs else settings.output
        if encode.signature.fixed or encode.signature.is_decoded:
            _check_takes_rows(metadata.inputs or [], settings.inputs)
        inputs = _inputs(metadata.inputs or [], settings.inputs)
        fixed = inputs["input_ids"].shape[-1] if "input_ids" in inputs else -1
        return cls(
            inputs=inputs,
            output=output,
            binary_output=output in outputs and outputs[output].datatype in _NOT_IN_JSON,
            pad_to=fixed if fixed > 0 else settings.pad_to,
            encode=encode,
        )

    def request(self, text: str) -> bytes:
        values = {"text": [text]} if "text" in self.inputs else self._tokens(text)
        body: dict[str, Any] = {
            "inputs": [_tensor(info, values[role]) for role, info in self.inputs.items()]
        }
        if self.output:
            binary = {"parameters": {"binary_data": True}} if self.binary_output else {}
            body["outputs"] = [{"name": self.output, **binary}]
        return orjson.dumps(body)

    def class_in(self, outputs: dict[str, NDArray[Any]]) -> int:
        """From a score for each class, a class's number, or its name."""
        name = _output_name(list(outputs), self.output, self.encode.output)
        values, classes = outputs[name], self.encode.signature.classes
        if values.dtype.kind in "fiu" and values.size == len(classes):
            if not np.isfinite(values).all():
                raise CandidateError(f"The server's {name} holds NaN or infinity.")
            return int(values.argmax())
        if values.dtype.kind in "iuU" and values.size == 1:
            with contextlib.suppress(InputError):
                return class_indices([_label(str(values[0]))], classes, name)[0]
        found = f"is {str(values[0])!r}" if values.size == 1 else f"has {values.size} values"
        raise CandidateError(
            f"The server's {name} {found}, which is neither {len(classes)} scores nor a class of "
            f"the model ({', '.join(classes[:10])}). Check settings.model and settings.output."
        )

    def vector_in(self, outputs: dict[str, NDArray[Any]]) -> NDArray[Any]:
        name = _output_name(list(outputs), self.output, self.encode.output)
        values, width = outputs[name], self.encode.signature.width
        if values.dtype.kind != "f" or values.size != width:
            raise CandidateError(
                f"The server's {name} has {values.size} values, and the model gives {width} floats "
                "a row, after any pooling. Check settings.model and settings.output."
            )
        if not np.isfinite(values).all():
            raise CandidateError(f"The server's {name} holds NaN or infinity.")
        return values

    def answer_in(self, outputs: dict[str, NDArray[Any]]) -> NDArray[Any]:
        """One JSON text. A server may give a list of numbers as a tensor."""
        name = _output_name(list(outputs), self.output, self.encode.output)
        if (values := outputs[name]).dtype.kind == "U" and values.size == 1:
            return values
        return np.array([orjson.dumps(values.tolist()).decode()])

    def __str__(self) -> str:
        sent = ", ".join(f"{role} as {info.name}" for role, info in self.inputs.items())
        padding = f", padded to {self.pad_to}" if self.pad_to and "text" not in self.inputs else ""
        return sent + padding

    def _tokens(self, text: str) -> dict[str, list[Any]]:
        signature = self.encode.signature
        encoded = {role: rows[0].tolist() for role, rows in self.encode([text]).items()}
        length = len(encoded["input_ids"])
        rows = {"attention_mask": [1] * length, "token_type_ids": [0] * length} | encoded
        missing = (self.pad_to or length) - length
        if missing < 0:
            raise CandidateError(
                f"The server takes {self.pad_to} tokens, and a row has {length}. Set "
                f"model.max_length: {self.pad_to}, so that every candidate gets the same cut."
            )
        for role, row in rows.items():
            padding = [signature.pad_token_id if role == "input_ids" else 0] * missing
            rows[role] = padding + row if signature.padding_side == "left" else row + padding
        return rows


def _tensor(info: TensorInfo, values: list[Any]) -> dict[str, Any]:
    data = list(map(bool, values)) if info.datatype == "BOOL" else values
    shape = [1] * (len(info.shape) - 1) + [len(values)]
    return {"name": info.name, "shape": shape, "datatype": info.datatype, "data": data}


def _check_takes_rows(listed: list[TensorInfo], named: list[str]) -> None:
    """Sending tensors would leave decoding and resizing out of this candidate's latency alone."""
    chosen = [each for each in listed if each.name in named] or listed
    if len(named) > 1 or [each.datatype for each in chosen] not in ([], ["BYTES"]):
        raise CandidateError(
            "The server takes tensors, and this workload's pre-processing is part of what is "
            "measured. Give it one BYTES input: the row, or an image file in base64."
        )


def _inputs(listed: list[TensorInfo], named: list[str]) -> dict[str, TensorInfo]:
    known = {each.name: each for each in listed}
    if listed and (unknown := [name for name in named if name not in known]):
        hint = did_you_mean(unknown[0], known)
        raise CandidateError(f"settings.inputs names {unknown[0]}, which the model lacks. {hint}")
    datatype, shape = ("BYTES", [-1]) if len(named) == 1 else ("INT64", [-1, -1])
    chosen = [known.get(n) or TensorInfo(name=n, datatype=datatype, shape=shape) for n in named]
    chosen = chosen or listed
    if len(chosen) == 1:
        roles = ["text" if chosen[0].datatype == "BYTES" else "input_ids"]
    else:
        roles = list(TOKEN_INPUTS[: len(named)]) if named else [_role(e.name) for e in chosen]
    inputs = dict(zip(roles, chosen, strict=True))
    is_tokens = "input_ids" in inputs and re.match(r"U?INT", inputs["input_ids"].datatype)
    if "" in inputs or len(inputs) < len(chosen) or not ("text" in inputs or is_tokens):
        has = ", ".join(f"{each.name} ({each.datatype})" for each in listed) or "none listed"
        raise CandidateError(
            f"It is not clear which of the model's inputs takes what: {has}. Set settings.inputs "
            "to the name of its text, or to those of its ids, mask and token types in that order."
        )
    _check_shapes(inputs)
    return inputs


def _check_shapes(inputs: dict[str, TensorInfo]) -> None:
    for role, info in inputs.items():
        rows = info.shape if role == "text" else info.shape[:-1]
        if not info.shape or any(size not in (-1, 1) for size in rows):
            raise CandidateError(
                f"The model's {info.name} has the shape {info.shape}, and each request holds one "
                "row. Serve it with a batch size of 1, or a dynamic one."
            )


def _role(name: str) -> str:
    return next((r for pattern, r in _ROLE_OF_NAME.items() if re.search(pattern, name.lower())), "")


def _output_name(names: list[str], stated: str | None, kind: str) -> str:
    if stated and stated not in names:
        hint = did_you_mean(stated, names)
        raise CandidateError(f"settings.output names {stated}, which the model lacks. {hint}")
    words = _OUTPUT_NAMES.get(kind, ())
    likely = [name for word in words for name in names if word in name.lower()]
    if not stated and not likely and len(names) != 1:
        raise CandidateError(
            f"The model's outputs are {', '.join(names) or 'none'}. Set settings.output to the "
            f"one with the {'scores or the class' if kind == 'logits' else kind}."
        )
    return stated or [*likely, *names][0]


def _label(text: str) -> str:
    """A Transformers pipeline answers with JSON, such as {"label": "POSITIVE", "score": 0.9}."""
    with contextlib.suppress(ValueError, LookupError, TypeError):
        answer = orjson.loads(text)
        best = max(answer, key=lambda each: each["score"]) if isinstance(answer, list) else answer
        return str(best["label"])
    return text
