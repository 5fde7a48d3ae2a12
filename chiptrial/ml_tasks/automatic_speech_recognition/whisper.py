"""Whisper's greedy search as one graph, so that any compiler takes it whole. It imports torch.

The tokens' loop and its cache stay on the device. Compilers need a loop's state to keep its
shape, so the cache has its full length from the first token on.
"""

from pathlib import Path
from typing import Any

import torch

from chiptrial.ml_tasks.automatic_speech_recognition.clips import DIGIT
from chiptrial.models.exported import ModelRecipe
from chiptrial.models.pytorch import pretrained
from chiptrial.models.source import read_json

_LOWEST = -1e4  # fits fp16, and is below any logit


class GreedyWhisper(torch.nn.Module):  # type: ignore[misc]
    """From [batch, mels, frames] to [batch, tokens, 2], the digits of each token."""

    def __init__(self, model: Any, settings: dict[str, Any], language: str | None) -> None:
        super().__init__()
        self.encoder, self.decoder = model.model.encoder, model.model.decoder
        self.head, config = model.proj_out, model.config
        self.start, self.end = settings["decoder_start_token_id"], config.eos_token_id
        self.register_buffer(
            "biases", _biases(settings, language, config.vocab_size).to(model.dtype)
        )
        self.last_rule = len(self.biases) - 1
        # Whisper's own search stops at half of the decoder's positions.
        self.steps = config.max_target_positions // 2 + self.last_rule - 1

    def forward(self, input_features: Any) -> Any:
        heard = self.encoder(input_features)[0]
        attentions = [layer.encoder_attn for layer in self.decoder.layers]
        audio = [
            (
                _heads(a, a.k_proj(heard)).transpose(2, 3).contiguous(),
                _heads(a, a.v_proj(heard)).contiguous(),
            )
            for a in attentions
        ]
        rows, first = heard.shape[0], attentions[0]
        places = torch.arange(self.steps, device=heard.device)
        shape = (rows, first.num_heads, self.steps, first.head_dim)
        state = (
            places.new_zeros(()),
            places.new_full((rows,), self.start),
            places.new_full((rows, self.steps), self.end),
            *(heard.new_zeros(shape) for _ in range(2 * len(audio))),
        )

        def goes_on(step: Any, token: Any, *_: Any) -> Any:
            return (step < self.steps) & ((token != self.end).int().sum() > 0)

        def advance(step: Any, token: Any, tokens: Any, *cache: Any) -> tuple[Any, ...]:
            logits, cache = self._next(step, token, places, cache, audio)
            bias = self.biases.index_select(0, step.clamp(max=self.last_rule)[None])
            token = torch.where(token == self.end, token, (logits + bias).argmax(-1))
            return step + 1, token, torch.where(places == step, token[:, None], tokens), *cache

        if torch.compiler.is_exporting():
            state = torch.while_loop(goes_on, advance, state)
        else:
            while goes_on(*state):
                state = advance(*state)
        return torch.stack([state[2] // DIGIT, state[2] % DIGIT], -1).to(heard.dtype)

    def _next(self, step: Any, token: Any, places: Any, cache: Any, audio: Any) -> tuple[Any, Any]:
        position = self.decoder.embed_positions.weight.index_select(0, step[None])
        hidden = (self.decoder.embed_tokens(token) + position)[:, None]
        is_now, unseen = (places == step)[:, None], (places > step).to(hidden.dtype) * _LOWEST
        kept = []
        for index, layer in enumerate(self.decoder.layers):
            own, normed = layer.self_attn, layer.self_attn_layer_norm(hidden)
            keys = torch.where(is_now, _heads(own, own.k_proj(normed)), cache[2 * index])
            values = torch.where(is_now, _heads(own, own.v_proj(normed)), cache[2 * index + 1])
            kept += [keys, values]
            hidden = hidden + _attended(own, normed, keys.transpose(2, 3), values, unseen)
            normed = layer.encoder_attn_layer_norm(hidden)
            hidden = hidden + _attended(layer.encoder_attn, normed, *audio[index])
            hidden = hidden + layer.fc2(
                layer.activation_fn(layer.fc1(layer.final_layer_norm(hidden)))
            )
        return self.head(self.decoder.layer_norm(hidden))[:, 0], kept


def _heads(attention: Any, states: Any) -> Any:
    return states.unflatten(-1, (attention.num_heads, attention.head_dim)).transpose(1, 2)


def _attended(attention: Any, hidden: Any, keys: Any, values: Any, mask: Any = None) -> Any:
    scores = _heads(attention, attention.q_proj(hidden) * attention.scaling) @ keys
    weights = (scores if mask is None else scores + mask).softmax(-1)
    return attention.out_proj((weights @ values).transpose(1, 2).flatten(2))


def _biases(settings: dict[str, Any], language: str | None, vocabulary: int) -> Any:
    """What rules tokens out at each step: the prompt's, the first word's, and every later one."""
    prompt = [[settings["no_timestamps_token_id"]]]
    if languages := settings.get("lang_to_id") if settings.get("is_multilingual") else None:
        stated = language or settings.get("language")
        named = [languages[key] for key in (f"<|{stated}|>", stated) if key in languages]
        prompt = [named or [*languages.values()], [settings["task_to_id"]["transcribe"]], *prompt]
    biases = torch.zeros(len(prompt) + 2, vocabulary)
    for step, allowed in enumerate(prompt):
        biases[step], biases[step, allowed] = _LOWEST, 0
    biases[-2:, settings.get("suppress_tokens") or []] = _LOWEST
    biases[-2, settings.get("begin_suppress_tokens") or []] = _LOWEST
    return biases


def load(folder: Path, recipe: ModelRecipe, dtype: Any) -> GreedyWhisper:
    settings = read_json(folder / "generation_config.json", {})
    return GreedyWhisper(pretrained(folder, recipe, dtype), settings, recipe.settings["language"])
