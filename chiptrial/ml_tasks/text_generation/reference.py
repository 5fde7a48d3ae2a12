"""The unoptimised model, decoded greedily by Transformers' own `generate`."""

from pathlib import Path
from typing import Any

import psutil
import torch
from transformers import AutoConfig, GenerationConfig

from chiptrial.errors import InputError
from chiptrial.ml_tasks.base import EvalSet, Note
from chiptrial.ml_tasks.text_generation.architectures import Architecture
from chiptrial.ml_tasks.text_generation.networks import (
    auto_class,
    load_model,
    log_probabilities,
    stated_ends,
)
from chiptrial.ml_tasks.text_generation.prompting import Prompting, load_tokenizer, model_inputs
from chiptrial.ml_tasks.text_generation.scoring import answer_tokens, tokenised

_BATCH = 16
_ROWS_COMPARED = 4  # alone, and in their batches
_FP32_BYTES = 4


class GreedySearch:
    def __init__(self, prepared: Path, checkpoint: Path, note: Note) -> None:
        self._note = note
        self._prompting, self._tokenizer = Prompting.read(prepared), load_tokenizer(prepared)
        architecture = self._prompting.architecture
        check_room(AutoConfig.from_pretrained(checkpoint, trust_remote_code=False), architecture)
        self._model = load_model(checkpoint, architecture)
        ends = sorted({*stated_ends(self._model), self._tokenizer.eos_token_id} - {None})
        self._filler = ends[0] if ends else 0
        # In place of the checkpoint's, which may sample, search or penalise repeats.
        self._model.generation_config = GenerationConfig(
            eos_token_id=ends or None,
            pad_token_id=self._filler,
            decoder_start_token_id=next(iter(self._prompting.opening), None),
        )

    def __call__(self, eval_set: EvalSet) -> list[Any]:
        rows = tokenised(eval_set, self._prompting, self._tokenizer)
        if eval_set.output == "log_probabilities":
            return [log_probabilities(self._model, ids) for ids in rows]
        most = answer_tokens(eval_set, self._prompting)
        if self._prompting.architecture == "vision":
            return [self._with_images(text, most) for text in eval_set.texts]
        return self._replies(rows, most)

    def _with_images(self, text: str, most: int) -> str:
        """Alone: each family has its own way to put several rows' images in a batch."""
        inputs = model_inputs(self._tokenizer, self._prompting.plain(text))
        ids = torch.tensor([inputs.pop("input_ids")])
        return self._generated(ids, ids.shape[1], most, **inputs)[0]

    def _replies(self, rows: list[list[int]], most: int) -> list[str]:
        """In batches, which are many times quicker, unless the most padded rows differ alone."""
        by_length = sorted(range(len(rows)), key=lambda row: len(rows[row]))  # pads least
        replies, padding = [""] * len(rows), {}
        for first in range(0, len(rows), _BATCH):
            batch = by_length[first : first + _BATCH]
            made = self._together([rows[at] for at in batch], most)
            for row, reply in zip(batch, made, strict=True):
                replies[row], padding[row] = reply, len(rows[batch[-1]]) - len(rows[row])
        sample = sorted(padding, key=padding.__getitem__)[-_ROWS_COMPARED:]
        if unlike := sum(self._together([rows[row]], most) != [replies[row]] for row in sample):
            self._note(
                f"The model's reply to a prompt depends on its batch: {unlike} of {len(sample)} "
                "were not the same alone. The reference takes each prompt alone."
            )
            return [self._together([ids], most)[0] for ids in rows]
        return replies

    def _together(self, rows: list[list[int]], most: int) -> list[str]:
        opening, width = self._prompting.opening, max(map(len, rows))

        def filled(row: list[int], filler: int) -> list[int]:
            padding = [filler] * (width - len(row))
            return row + padding if opening else padding + row

        ids = torch.tensor([filled(row, self._filler) for row in rows])
        given = {"attention_mask": torch.tensor([filled([1] * len(row), 0) for row in rows])}
        if opening:
            given["decoder_input_ids"] = torch.tensor([opening] * len(rows))
        return self._generated(ids, len(opening) or width, most, **given)

    def _generated(self, ids: Any, repeated: int, most: int, **given: Any) -> list[str]:
        made = self._model.generate(ids, max_new_tokens=most, **given)[:, repeated:]
        return [self._tokenizer.decode(row, skip_special_tokens=True) for row in made.tolist()]


def check_room(config: Any, architecture: Architecture = "decoder") -> None:
    with torch.device("meta"):  # which holds no weights
        model = auto_class(architecture).from_config(config, trust_remote_code=False)
    needed, room = model.num_parameters() * _FP32_BYTES, psutil.virtual_memory().total
    if needed > room:
        raise InputError(
            f"The reference model takes {needed / 1e9:,.0f} GB in fp32, and this host has "
            f"{room / 1e9:,.0f} GB. Name a candidate to stand in for it, as `reference: NAME`."
        )
