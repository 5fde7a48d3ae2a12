"""Greedy decoding in PyTorch: continuous batching for our server, and the stock reference."""

import inspect
from pathlib import Path
from typing import Any

import psutil
import torch
from torch.nn.functional import pad
from transformers import AutoConfig, AutoModelForCausalLM, DynamicCache, GenerationConfig

from chiptrial.errors import InputError
from chiptrial.ml_tasks.base import EvalSet, Note
from chiptrial.ml_tasks.text_generation.prompting import Prompting, load_tokenizer
from chiptrial.ml_tasks.text_generation.scoring import answer_tokens, tokenised

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}

_SCORED_AT_ONCE = 256  # positions, each with a logit for every token of the vocabulary
_BATCH = 16
_ROWS_COMPARED = 4  # alone, and in their batches
_FP32_BYTES = 4


def load_model(checkpoint: Path, precision: str = "fp32") -> Any:
    dtype = DTYPES.get(precision, torch.float32)
    return AutoModelForCausalLM.from_pretrained(checkpoint, dtype=dtype, trust_remote_code=False)


def end_tokens(model: Any, tokenizer: Any) -> set[int]:
    stated = model.generation_config.eos_token_id
    return {*(stated if isinstance(stated, list) else [stated]), tokenizer.eos_token_id} - {None}


@torch.inference_mode()  # type: ignore[untyped-decorator]
def log_probabilities(model: Any, ids: list[int]) -> list[float]:
    """Of each token after the first, given those before it."""
    tokens = torch.tensor(ids, device=model.device)
    logits = model(tokens[None], use_cache=False).logits[0, :-1]
    parts = zip(logits.split(_SCORED_AT_ONCE), tokens[1:].split(_SCORED_AT_ONCE), strict=True)
    chosen = [part.float().log_softmax(-1).gather(1, next_ids[:, None]) for part, next_ids in parts]
    return list(torch.cat(chosen)[:, 0].tolist())


class DecodingBatch:
    """Rows are padded on the left, so that each one's next token goes in the same column."""

    def __init__(self, model: Any) -> None:
        self._model = model
        # Transformers renamed it during version 5.
        takes = inspect.signature(model.forward).parameters
        self._cache_key = "cache" if "cache" in takes else "past_key_values"
        self._cache: Any = None
        self._mask: Any = None

    @torch.inference_mode()  # type: ignore[untyped-decorator]
    def add(self, prompts: list[list[int]]) -> list[int]:
        """Read new prompts, which become the last rows. Returns the first token of each."""
        width, device = max(map(len, prompts)), self._model.device
        ids = torch.tensor([[0] * (width - len(each)) + each for each in prompts], device=device)
        lengths = torch.tensor([len(each) for each in prompts], device=device)
        mask = (torch.arange(width, device=device) >= width - lengths[:, None]).long()
        cache = DynamicCache()  # without a config, no layer drops what a window has passed
        tokens = self._next(ids, mask, cache)
        if self._cache is None:
            self._cache, self._mask = cache, mask
            return tokens
        for ours, theirs in zip(self._cache.layers, cache.layers, strict=True):
            ours.keys = _stacked(ours.keys, theirs.keys)
            ours.values = _stacked(ours.values, theirs.values)
        self._mask = _stacked(self._mask[..., None], mask[..., None])[..., 0]
        return tokens

    @torch.inference_mode()  # type: ignore[untyped-decorator]
    def step(self, last_tokens: list[int]) -> list[int]:
        self._mask = pad(self._mask, (0, 1), value=1)
        ids = torch.tensor(last_tokens, device=self._model.device)[:, None]
        return self._next(ids, self._mask, self._cache)

    @torch.inference_mode()  # type: ignore[untyped-decorator]
    def keep(self, rows: list[int]) -> None:
        """Drop the other rows, and the columns that only they used."""
        if not rows:
            self._cache = self._mask = None
        elif len(rows) < len(self._mask):
            first = int(self._mask[rows].any(dim=0).long().argmax())
            self._mask = self._mask[rows, first:]
            for layer in self._cache.layers:
                layer.keys = layer.keys[rows, :, first:]
                layer.values = layer.values[rows, :, first:]

    def _next(self, ids: Any, mask: Any, cache: Any) -> list[int]:
        positions = (mask.cumsum(dim=1) - 1).clamp(min=0)[:, -ids.shape[1] :]
        output = self._model(
            input_ids=ids,
            attention_mask=mask,
            position_ids=positions,
            use_cache=True,
            logits_to_keep=1,
            **{self._cache_key: cache},
        )
        return list(output.logits[:, -1].argmax(dim=-1).tolist())


def _stacked(upper: Any, lower: Any) -> Any:
    """Both sets of rows, with their last positions (the last axis but one) lined up."""
    width = max(upper.shape[-2], lower.shape[-2])
    return torch.cat([pad(each, (0, 0, width - each.shape[-2], 0)) for each in (upper, lower)])


class GreedySearch:
    def __init__(self, prepared: Path, checkpoint: Path, note: Note) -> None:
        self._note = note
        self._prompting, self._tokenizer = Prompting.read(prepared), load_tokenizer(prepared)
        check_room(AutoConfig.from_pretrained(checkpoint, trust_remote_code=False))
        self._model = load_model(checkpoint)

    def __call__(self, eval_set: EvalSet) -> list[Any]:
        rows = tokenised(eval_set, self._prompting, self._tokenizer)
        if eval_set.output == "log_probabilities":
            return [log_probabilities(self._model, ids) for ids in rows]
        return self._replies(rows, answer_tokens(eval_set, self._prompting))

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
        ends = sorted(end_tokens(self._model, self._tokenizer))
        filler, width = ends[0] if ends else 0, max(map(len, rows))
        # In place of the checkpoint's, which may sample or penalise repeats.
        greedy = GenerationConfig(eos_token_id=ends or None, pad_token_id=filler)
        self._model.generation_config = greedy
        ids = torch.tensor([[filler] * (width - len(row)) + row for row in rows])
        mask = torch.tensor([[0] * (width - len(row)) + [1] * len(row) for row in rows])
        made = self._model.generate(ids, attention_mask=mask, max_new_tokens=most)[:, width:]
        return [self._tokenizer.decode(row, skip_special_tokens=True) for row in made.tolist()]


def check_room(config: Any) -> None:
    with torch.device("meta"):  # which holds no weights
        model = AutoModelForCausalLM.from_config(config, trust_remote_code=False)
    needed, room = model.num_parameters() * _FP32_BYTES, psutil.virtual_memory().total
    if needed > room:
        raise InputError(
            f"The reference model takes {needed / 1e9:,.0f} GB in fp32, and this host has "
            f"{room / 1e9:,.0f} GB. Name a candidate to stand in for it, as `reference: NAME`."
        )
