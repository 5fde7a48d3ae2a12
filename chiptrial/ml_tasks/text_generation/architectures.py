"""The three ways in which a model that generates text takes its prompt, told from its config."""

from collections.abc import Mapping
from typing import Any, Literal

Architecture = Literal["decoder", "encoder_decoder", "vision"]

# By `model_type`: those whose positions and images our own server is tested to handle. Others
# number their tokens in ways that its batches would get wrong without an error.
_SERVED_FAMILIES: dict[Architecture, tuple[str, ...]] = {
    "encoder_decoder": ("bart", "m2m_100", "marian", "mbart", "mt5", "pegasus", "t5"),
    "vision": ("idefics3", "llava", "smolvlm"),
}
_OF_AN_ENCODER_DECODER = {"decoder_layers", "num_decoder_layers", "d_kv"}
_OF_OTHER_MEDIA = {"num_mel_bins", "input_feat_per_channel", "vision_config", "encoder"}
_TEXT_TO_TEXT_HEADS = ("ForConditionalGeneration", "MTModel", "WithLMHeadModel")


def has_encoder(config: Mapping[str, Any]) -> bool:
    return bool(config.get("is_encoder_decoder")) or (
        _head(config).endswith("ForConditionalGeneration")
        and not _OF_AN_ENCODER_DECODER.isdisjoint(config)
    )


def is_text_to_text(config: Mapping[str, Any]) -> bool:
    """An encoder and a decoder, as T5 has. Whisper has both too, and reads no text."""
    reads_text = _OF_OTHER_MEDIA.isdisjoint(config)
    return has_encoder(config) and reads_text and _head(config).endswith(_TEXT_TO_TEXT_HEADS)


def sees_images(config: Mapping[str, Any]) -> bool:
    generates = _head(config).endswith(("ForConditionalGeneration", "ForCausalLM"))
    return generates and "vision_config" in config and not has_encoder(config)


def family_problem(architecture: Architecture, config: Mapping[str, Any]) -> str:
    """Why our own server cannot run it, if it cannot."""
    family, served = config.get("model_type"), _SERVED_FAMILIES.get(architecture)
    if architecture == "vision" and config["vision_config"].get("model_type") == "pixtral":
        family = "pixtral"  # it is filed under llava, and its images keep their own sizes
    if served is None or family in served:
        return ""
    return (
        f"Of such models, chiptrial's own server runs {', '.join(served)}, and this one is "
        f"{family}. Measure a server that runs it, with target: endpoint."
    )


def _head(config: Mapping[str, Any]) -> str:
    heads = config.get("architectures")
    return str(heads[0]) if heads and isinstance(heads, list) else ""
