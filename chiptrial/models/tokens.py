"""Texts as a model's inputs: fixing its tokenizer at export, and running it in a replica."""

import inspect
from array import array
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from chiptrial.errors import InputError
from chiptrial.models.exported import (
    MODEL_FILES,
    SIGNATURE_FILE,
    TOKEN_INPUTS,
    TOKENIZER_FILE,
    Encoded,
    ModelRecipe,
    Pooling,
    Processor,
    RowTensor,
    Signature,
)
from chiptrial.models.onnx_file import OnnxGraph
from chiptrial.models.source import ModelSource
from chiptrial.models.wordpiece import AsciiWordPiece

_LENGTH_IF_UNSTATED = 512


class Encoder(Processor):
    """Tokenises without Transformers, whose import would add seconds to a replica's start."""

    warmup_row = "a sentence to warm the model up"

    def __init__(self, prepared: Path) -> None:
        from tokenizers import Tokenizer

        self.signature = Signature.read(prepared)
        self.output = self.signature.output
        self.example_rows = ["a first example, longer than the other", "another"]
        self._tokenizer = Tokenizer.from_file(str(prepared / TOKENIZER_FILE))
        self._padding = self._tokenizer.padding
        self._tokenizer.no_padding()  # a row is encoded before its batch is known
        self._has_types = "token_type_ids" in self.signature.inputs
        self._ascii = AsciiWordPiece.like(self._tokenizer)

    def encode(self, texts: Sequence[str]) -> list[Encoded]:
        """The ids, cut at the signature's `max_length`, and the type ids or None for all 0.

        Both are packed, so that a batch is joined without a look at each token.
        """
        if not self._ascii:
            return self._by_library(texts)
        quick = [self.encode_if_quick(text) for text in texts]
        others = [text for text, rows in zip(texts, quick, strict=True) if not rows]
        rest = iter(self._by_library(others))
        return [rows[0] if rows else next(rest) for rows in quick]

    def _by_library(self, texts: Sequence[str]) -> list[Encoded]:
        return list(map(self._packed, self._tokenizer.encode_batch_fast(list(texts))))

    def _packed(self, row: Any) -> Encoded:
        return array("i", row.ids), array("i", row.type_ids) if self._has_types else None

    def encode_if_quick(self, text: str) -> list[Encoded] | None:
        if self._ascii and self._ascii.takes(text):
            return [(array("i", self._ascii.ids(text)), None)]
        return None

    def collate(self, rows: Sequence[Encoded]) -> dict[str, NDArray[np.int64]]:
        """Padded to the longest of the batch, or to the one length that the model takes."""
        ids, types = zip(*rows, strict=True)
        lengths, padding = list(map(len, ids)), self._padding
        mask = np.arange(padding["length"] or max(lengths)) < np.array(lengths)[:, None]
        if padding["direction"] == "left":
            mask = mask[:, ::-1]

        def padded(packed: Iterable[Any], filler: int) -> NDArray[np.int64]:
            tensor = np.full(mask.shape, filler, np.int64)
            tensor[mask] = np.frombuffer(b"".join(packed), np.intc)
            return tensor

        tensors = {
            "input_ids": padded(ids, padding["pad_id"]),
            "attention_mask": mask.astype(np.int64, order="C"),
        }
        if self._has_types:
            each = (
                row or array("i", [0]) * length for row, length in zip(types, lengths, strict=True)
            )
            tensors["token_type_ids"] = padded(each, padding["pad_type_id"])
        return {name: tensors[name] for name in self.signature.inputs}


class PartsEncoder(Encoder):
    """For requests of several sequences, each a row of the batch.

    An encoded request is its longest ids, its packed parts, and all else that decoding needs.
    """

    def encode_if_quick(self, text: str) -> None:
        return None

    def collate(self, rows: Sequence[Encoded]) -> dict[str, NDArray[np.int64]]:
        return super().collate([part for row in rows for part in row[1]])

    def _in_parts(self, encodings: Sequence[Any], *rest: Any) -> Encoded:
        parts = list(map(self._packed, encodings))
        return max((ids for ids, _ in parts), key=len), parts, *rest


def token_signature(
    source: ModelSource, stated: int | None, recipe: ModelRecipe, graph: OnnxGraph | None, out: Path
) -> Signature:
    """Also saves the tokenizer, with its padding and truncation fixed."""
    from tokenizers import normalizers

    folder = out / MODEL_FILES["transformers"]
    tokenizer = _tokenizer(source, recipe, folder)
    inputs = _graph_inputs(graph) if graph else _inputs(folder, recipe, tokenizer.model_input_names)
    exact = [None, *graph.sizes("input_ids")[1:]][-1] if graph else None
    pooling = recipe.pooling or Pooling()
    usual = None if exact else pooling.max_length
    pad_id = _pad_id(source, recipe, tokenizer, folder)
    takes_first = graph and pooling.modes == ["cls"]
    signature = Signature(
        inputs=inputs,
        max_length=_max_length(source, stated, exact or tokenizer.model_max_length, usual),
        pad_token_id=pad_id,
        padding_side="right" if takes_first else tokenizer.padding_side,
    )
    backend = tokenizer.backend_tokenizer
    if pooling.lower_case:
        steps = [normalizers.Lowercase(), *filter(None, [backend.normalizer])]
        backend.normalizer = normalizers.Sequence(steps)
    backend.enable_truncation(signature.max_length, direction=tokenizer.truncation_side)
    backend.enable_padding(
        direction=signature.padding_side,
        pad_id=pad_id,
        pad_token=backend.id_to_token(pad_id) or "",
        length=exact,
    )
    backend.save(str(out / TOKENIZER_FILE))
    if exact:
        fixed = dict.fromkeys(inputs, RowTensor(dtype="int64", shape=[exact]))
        return Signature(inputs=inputs, fixed=fixed)
    return signature


def pad_on(side: str, prepared: Path) -> Signature:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(prepared / TOKENIZER_FILE))
    tokenizer.enable_padding(**tokenizer.padding | {"direction": side})
    tokenizer.save(str(prepared / TOKENIZER_FILE))
    signature = Signature.read(prepared).model_copy(update={"padding_side": side})
    (prepared / SIGNATURE_FILE).write_text(signature.model_dump_json())
    return signature


def _pad_id(source: ModelSource, recipe: ModelRecipe, tokenizer: Any, folder: Path) -> int:
    """The config's comes first: a decoder classifies a row by its last token that is not that.

    Where it names none, the recipe is given one with which rows do not end.
    """
    from chiptrial.models.pytorch import read_config

    config = source.text_config
    if recipe.network == "transformers":  # with the defaults that its file leaves out
        config = read_config(folder, recipe).get_text_config().to_dict()
    known = range(config.get("vocab_size") or len(tokenizer))
    if isinstance(stated := config.get("pad_token_id"), int) and stated in known:
        return stated
    if recipe.network != "transformers" and tokenizer.pad_token_id is not None:
        return int(tokenizer.pad_token_id)
    ending = tokenizer.encode("a")[-1:]
    special = (tokenizer.pad_token_id, tokenizer.eos_token_id, tokenizer.bos_token_id)
    choices = (*special, *known[-1:-3:-1])  # the last of a vocabulary are its rarest
    chosen = next(int(each) for each in choices if each in known and each not in ending)
    recipe.model_copy(update={"pad_token_id": chosen}).write(folder)
    return chosen


def _tokenizer(source: ModelSource, recipe: ModelRecipe, folder: Path) -> Any:
    from transformers import AutoTokenizer

    from chiptrial.models.pytorch import read_config

    if recipe.network == "transformers":
        read_config(folder, recipe)  # whose error says more than the tokenizer's would
    try:
        found = AutoTokenizer.from_pretrained(folder, trust_remote_code=recipe.trust_remote_code)
    except (OSError, ValueError, KeyError):
        found = None
    # Without its files, Transformers builds a tokenizer that knows only the special tokens.
    if found is None or len(found) <= len(found.all_special_ids):
        raise InputError(
            f"The model {source.id} lacks a tokenizer. Save one beside it with save_pretrained()."
        )
    return found


def _inputs(folder: Path, recipe: ModelRecipe, offered: list[str]) -> list[str]:
    """Those that the tokenizer makes and the model reads: compilers drop an unused input."""
    import torch

    from chiptrial.models.pytorch import model_class, read_config

    config = read_config(folder, recipe)
    trust = {"trust_remote_code": recipe.trust_remote_code}
    with torch.device("meta"):
        model = model_class(recipe, config).from_config(config, **trust)
    taken = inspect.signature(model.forward).parameters
    return [name for name in TOKEN_INPUTS if name in offered and name in taken]


def _graph_inputs(graph: OnnxGraph) -> list[str]:
    if "input_ids" not in graph.inputs or not set(graph.inputs) <= set(TOKEN_INPUTS):
        raise InputError(
            f"{graph.name} takes {', '.join(graph.inputs)}, and a tokenizer gives "
            f"{', '.join(TOKEN_INPUTS)}. Check the task, or pre-process in a Python class."
        )
    return [name for name in TOKEN_INPUTS if name in graph.inputs]


def _max_length(
    source: ModelSource, stated: int | None, tokenizer_limit: int, usual: int | None
) -> int:
    positions = source.most_tokens or _LENGTH_IF_UNSTATED
    limit = int(min(max(tokenizer_limit, usual or 0), positions))
    source.check_length(stated, limit)
    return stated or min(usual or limit, limit)
