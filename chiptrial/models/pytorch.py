"""The model as a PyTorch module. Importing this file imports torch."""

import pkgutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from chiptrial.errors import CandidateError, InputError
from chiptrial.models.exported import Layer, ModelRecipe, Pooling, Signature, require_pytorch
from chiptrial.models.own_class import OwnModel

_ACTIVATIONS = ("Identity", "Tanh", "ReLU", "GELU", "SiLU", "Sigmoid")
_FOR_TRAINING = ("masked_spec_embed",)  # weights that published checkpoints leave out
_LOWEST = -1e4  # fits fp16, and is below any hidden value


class Pooler(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, pooling: Pooling, folder: Path) -> None:
        super().__init__()
        self.modes = pooling.modes
        self.layers = torch.nn.Sequential(*(_layer(layer, folder) for layer in pooling.layers))

    def forward(self, tokens: Any, mask: Any) -> Any:
        return self.layers(torch.cat([_pooled(mode, tokens, mask) for mode in self.modes], dim=1))


class _Normalize(torch.nn.Module):  # type: ignore[misc]
    def forward(self, vectors: Any) -> Any:
        return torch.nn.functional.normalize(vectors, dim=1)


def _pooled(mode: str, tokens: Any, mask: Any) -> Any:
    """Each mode but max is a weighted sum, which needs no indexing and suits either padding."""
    if mode == "max":
        return tokens.masked_fill(mask[:, :, None] == 0, _LOWEST).amax(dim=1)
    present = mask.float()
    count = present.sum(dim=1, keepdim=True).clamp(min=1)
    if mode in ("mean", "mean_sqrt_len_tokens"):
        weights = present / (count if mode == "mean" else count.sqrt())
    else:
        position = present.cumsum(dim=1) * present  # from 1
        if mode == "weightedmean":
            weights = position / count / ((count + 1) / 2)
        else:
            weights = position == (1 if mode == "cls" else count)
    return (tokens * weights.to(tokens.dtype)[:, :, None]).sum(dim=1)


def _layer(layer: Layer, folder: Path) -> Any:
    if layer.kind == "Normalize":
        return _Normalize()
    config = layer.config
    activation = str(config.get("activation_function", "Tanh")).rpartition(".")[2]
    if activation not in _ACTIVATIONS or config.get("use_residual"):
        raise InputError(
            f"The model's {layer.path} is more than a linear layer with a common activation. "
            "Wrap the model in a Python class."
        )
    weights = _weights(folder / layer.path)
    outputs, inputs = weights["weight"].shape
    linear = torch.nn.Linear(inputs, outputs, bias="bias" in weights)
    linear.load_state_dict(weights)
    return torch.nn.Sequential(linear, getattr(torch.nn, activation)())


def _weights(folder: Path) -> dict[str, Any]:
    from safetensors.torch import load_file

    if (file := folder / "model.safetensors").exists():
        saved = load_file(file)
    elif (file := folder / "pytorch_model.bin").exists():
        saved = torch.load(file, map_location="cpu", weights_only=True)
    else:
        raise InputError(f"The model's {folder.name} has no weights. Save the model again.")
    return {name.removeprefix("linear."): value for name, value in saved.items()}


class Wrapped(torch.nn.Module):  # type: ignore[misc]
    """Positional tensors in and one tensor out, which every exporter and compiler accepts."""

    def __init__(self, model: Any, inputs: list[str], pooler: Pooler | None, dtype: Any) -> None:
        super().__init__()
        self.model, self.inputs, self.pooler, self.dtype = model, inputs, pooler, dtype

    def forward(self, *tensors: Any) -> Any:
        named = {
            name: each.to(self.dtype) if self._is_wider(each) else each
            for name, each in zip(self.inputs, tensors, strict=True)
        }
        result = self.model(**named)
        if self.pooler is None:
            return getattr(result, "logits", result)
        tokens = result if isinstance(result, torch.Tensor) else result[0]
        return self.pooler(tokens, named["attention_mask"])

    def _is_wider(self, tensor: Any) -> bool:
        return bool(tensor.is_floating_point() and tensor.dtype != self.dtype)


def load_module(folder: Path, inputs: list[str], dtype: Any = torch.float32) -> Wrapped:
    """The network of a prepared model's folder, for the task that it was prepared for."""
    require_pytorch(folder)
    recipe = ModelRecipe.read(folder)
    if recipe.network == "python":
        model = OwnModel(folder).load().to(dtype)
    elif recipe.builder:
        model = pkgutil.resolve_name(recipe.builder)(folder, recipe, dtype)
    else:
        model = pretrained(folder, recipe, dtype)
    pooling = recipe.pooling
    pooler = Pooler(pooling, folder).to(dtype) if pooling and pooling.modes else None
    module = Wrapped(model, inputs, pooler, dtype)
    module.eval().requires_grad_(False)
    return module


def exported_program(module: Any, signature: Signature, example: Mapping[str, Any]) -> Any:
    """With a dynamic batch, and for tokens a dynamic length. A size of 1 would be frozen in."""
    axes = (signature.fixed[name].varying_axes if signature.fixed else [1] for name in example)
    dynamic = tuple(dict.fromkeys([0, *each], torch.export.Dim.DYNAMIC) for each in axes)
    return torch.export.export(module, tuple(example.values()), dynamic_shapes=(dynamic,))


def model_class(recipe: ModelRecipe, config: Any) -> Any:
    import transformers

    has_decoder = getattr(config, "is_encoder_decoder", False) or "t5" in config.model_type
    if recipe.pooling and has_decoder:
        return transformers.AutoModelForTextEncoding
    return getattr(transformers, recipe.auto_class)


def auto_class(task: str, config: Any) -> Any:
    """For plug-ins written against the first release. `model_class` serves every task."""
    recipes = {
        "embedding": ModelRecipe(auto_class="AutoModel", pooling=Pooling()),
        "image-classification": ModelRecipe(auto_class="AutoModelForImageClassification"),
    }
    return model_class(recipes.get(task, ModelRecipe()), config)


def read_config(folder: Path, recipe: ModelRecipe) -> Any:
    from transformers import AutoConfig

    try:
        return AutoConfig.from_pretrained(folder, trust_remote_code=recipe.trust_remote_code)
    except ValueError as error:
        raise InputError(
            f"Transformers has no class of its own for this model ({str(error).split('. ')[0]}). "
            "Upgrade it; or, if the model comes with code, set model.trust_remote_code: true."
        ) from None


def pretrained(folder: Path, recipe: ModelRecipe, dtype: Any, **options: Any) -> Any:
    model, report = model_class(recipe, read_config(folder, recipe)).from_pretrained(
        folder,
        dtype=dtype,
        trust_remote_code=recipe.trust_remote_code,
        output_loading_info=True,
        **options,
    )
    missing = sorted(name for name in report["missing_keys"] if not name.endswith(_FOR_TRAINING))
    if recipe.pooling:  # which takes the tokens, and never BERT's own pooler
        missing = [name for name in missing if not name.startswith("pooler.")]
        model.config.use_cache = False
    if missing:
        raise CandidateError(
            f"The checkpoint lacks {', '.join(missing[:3])}, which would be filled at random. "
            "Choose a model fine-tuned for this task."
        )
    if recipe.pad_token_id is not None:
        set_pad_id(model, recipe.pad_token_id)
    return model


def set_pad_id(model: Any, pad_id: int | None) -> None:
    """Without one, a decoder classifies one row at a time, by its last token."""
    model.config.pad_token_id = model.config.get_text_config().pad_token_id = pad_id
