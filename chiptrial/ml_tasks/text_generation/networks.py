"""A generating model as three functions of tensors, which PyTorch runs and ONNX is exported from.

encode   an encoder's reading of the prompts, as the keys and values that the decoder attends to
see      the embeddings of images, which take the place of their tokens
step     the logits of each row's next token, with the keys and values so far
"""

import inspect
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

import torch
import transformers
from torch.nn.functional import embedding
from transformers import DynamicCache, DynamicLayer, EncoderDecoderCache
from transformers.modeling_outputs import BaseModelOutput

from chiptrial.ml_tasks.text_generation.architectures import Architecture

Tensor = Any
# By name: ids, mask and positions; source_mask after an encoder; features and feature_rows of
# images, where a token that is no image's has the row -1.
StepInputs = dict[str, Tensor]
DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}

_AUTO_CLASSES: dict[Architecture, str] = {
    "decoder": "AutoModelForCausalLM",
    "encoder_decoder": "AutoModelForSeq2SeqLM",
    "vision": "AutoModelForImageTextToText",
}
_CROSS_ATTENTION = (
    *("EncDecAttention.k", "EncDecAttention.v"),
    *("encoder_attn.k_proj", "encoder_attn.v_proj"),
)
_SCORED_AT_ONCE = 256  # positions, each with a logit for every token of the vocabulary


def auto_class(architecture: Architecture) -> Any:
    return getattr(transformers, _AUTO_CLASSES[architecture])


def load_model(
    checkpoint: Path, architecture: Architecture = "decoder", precision: str = "fp32", **how: Any
) -> Any:
    dtype = DTYPES.get(precision, torch.float32)
    return auto_class(architecture).from_pretrained(
        checkpoint, dtype=dtype, trust_remote_code=False, **how
    )


def stated_ends(model: Any) -> list[int]:
    stated = model.generation_config.eos_token_id
    return [each for each in (stated if isinstance(stated, list) else [stated]) if each is not None]


@torch.inference_mode()  # type: ignore[untyped-decorator]
def log_probabilities(model: Any, ids: list[int]) -> list[float]:
    """Of each token after the first, given those before it."""
    tokens = torch.tensor(ids, device=model.device)
    logits = model(tokens[None], use_cache=False).logits[0, :-1]
    parts = zip(logits.split(_SCORED_AT_ONCE), tokens[1:].split(_SCORED_AT_ONCE), strict=True)
    chosen = [part.float().log_softmax(-1).gather(1, next_ids[:, None]) for part, next_ids in parts]
    return list(torch.cat(chosen)[:, 0].tolist())


class Network(ABC):
    """Keys and values are lists of [row, head, position, width], two for each layer."""

    architecture: Architecture
    device: Any
    end_tokens: list[int]
    image_token: int | None
    feature_width: int  # of an image token's embedding

    @abstractmethod
    def encode(self, ids: Tensor, mask: Tensor) -> list[Tensor]: ...

    @abstractmethod
    def see(self, tiles: Tensor) -> Tensor:
        """From [tile, channel, height, width] to a row for each image token."""

    @abstractmethod
    def step(self, inputs: StepInputs, past: list[Tensor], source: list[Tensor]) -> Tensor:
        """`past` is empty at first, and is extended in place."""

    @abstractmethod
    def log_probabilities(self, ids: list[int]) -> list[float]: ...


class TorchNetwork(Network):
    def __init__(self, model: Any, architecture: Architecture = "decoder") -> None:
        self.model, self.architecture, self.device = model, architecture, model.device
        self.end_tokens = stated_ends(model)
        self.image_token = model.config.image_token_id if architecture == "vision" else None
        self.feature_width = model.get_input_embeddings().embedding_dim
        # Transformers renamed it during version 5.
        takes = inspect.signature(model.forward).parameters
        self._cache_key = "cache" if "cache" in takes else "past_key_values"

    def encode(self, ids: Tensor, mask: Tensor) -> list[Tensor]:
        config = self.model.config
        heads = getattr(config, "decoder_attention_heads", None) or config.num_heads
        states = self.model.get_encoder()(input_ids=ids, attention_mask=mask).last_hidden_state
        parts = dict(self.model.get_decoder().named_modules())
        layers = (name.rpartition(".")[0] for name in parts if name.endswith(_CROSS_ATTENTION))
        return [
            parts[name](states).unflatten(-1, (heads, -1)).transpose(1, 2).contiguous()
            for layer in dict.fromkeys(layers)
            for name in (f"{layer}.{each}" for each in ("k", "v", "k_proj", "v_proj"))
            if name in parts
        ]

    def see(self, tiles: Tensor) -> Tensor:
        inner, tiles = self.model.model, tiles.to(self.device, self.model.dtype)
        if hasattr(inner, "connector"):
            features = inner.connector(inner.vision_model(pixel_values=tiles).last_hidden_state)
        else:
            found = inner.get_image_features(pixel_values=tiles)
            features = torch.cat(list(getattr(found, "pooler_output", found)))
        return features.reshape(-1, self.feature_width)

    def step(self, inputs: StepInputs, past: list[Tensor], source: list[Tensor]) -> Tensor:
        own = _as_cache(past)
        past.clear()  # so that each layer's old keys are freed as its new ones are made
        if source:
            given = self._for_decoder(inputs, source[0])
            given[self._cache_key] = EncoderDecoderCache(own, _as_cache(source))
        else:
            given = self._tokens(inputs) | {
                "attention_mask": inputs["mask"],
                "position_ids": inputs["positions"],
                "logits_to_keep": 1,
                self._cache_key: own,
            }
        logits = self.model(**given, use_cache=True).logits[:, -1]
        past += [each for layer in own.layers for each in (layer.keys, layer.values)]
        return logits

    def log_probabilities(self, ids: list[int]) -> list[float]:
        return list(log_probabilities(self.model, ids))

    def _tokens(self, inputs: StepInputs) -> dict[str, Any]:
        if "features" not in inputs:
            return {"input_ids": inputs["ids"]}
        words, rows = self.model.get_input_embeddings()(inputs["ids"]), inputs["feature_rows"]
        seen = embedding(rows.clamp(min=0), inputs["features"].to(words.dtype))
        return {"inputs_embeds": torch.where((rows >= 0)[..., None], seen, words)}

    def _for_decoder(self, inputs: StepInputs, keys: Tensor) -> dict[str, Any]:
        # BART's kind takes one position for a whole batch, whose rows here began at other times.
        if table := getattr(self.model.get_decoder(), "embed_positions", None):
            weights = table.weight if hasattr(table, "weight") else table.weights
            rows = inputs["positions"] + getattr(table, "offset", 0)
            table.forward = lambda *_, **__: embedding(rows, weights)
        # Only their shape is read, since their keys and values are in the cache.
        states = keys.new_zeros(*inputs["source_mask"].shape, 1)
        return {
            "decoder_input_ids": inputs["ids"],
            "decoder_attention_mask": inputs["mask"],
            "encoder_outputs": BaseModelOutput(last_hidden_state=states),
            "attention_mask": inputs["source_mask"],
        }


def _as_cache(tensors: list[Tensor]) -> Any:
    """Without the copy that the constructor makes. With no config, no layer keeps a window."""
    cache = DynamicCache()
    for keys, values in zip(tensors[::2], tensors[1::2], strict=True):
        cache.layers.append(layer := DynamicLayer())
        layer.keys, layer.values, layer.is_initialized = keys, values, True
        layer.dtype, layer.device = keys.dtype, keys.device
    return cache
