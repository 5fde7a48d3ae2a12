"""What summarization and translation share: a text becomes another, usually through an encoder."""

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, ClassVar

from chiptrial.errors import InputError
from chiptrial.ml_tasks.base import StarterLines
from chiptrial.ml_tasks.text_generation import (
    OF_REPLIES,
    TextGeneration,
    has_chat_template,
    overlap,
)
from chiptrial.ml_tasks.text_generation.architectures import Architecture, is_text_to_text
from chiptrial.ml_tasks.text_generation.prepare import UNFETCHED, decoding_config
from chiptrial.models.source import ModelSource
from chiptrial.spec.workload.generation import Generation
from chiptrial.spec.workload.schema import Workload

if TYPE_CHECKING:
    from chiptrial.spec.workload.reading import TrialSpec

# With the value at which each does nothing.
_BEYOND_GREEDY = {"num_beams": 1, "no_repeat_ngram_size": 0, "min_length": 0}
_BEYOND_GREEDY |= {"repetition_penalty": 1, "do_sample": False}
_TOLD_BY_A_PREFIX = ("t5", "mt5", "umt5")
_TRANSLATORS = ("fsmt", "m2m_100", "marian", "mbart", "nllb-moe")


def settings_by_task(source: ModelSource) -> dict[str, dict[str, Any]]:
    """As T5's config has them, under names such as summarization and translation_en_to_de."""
    stated = source.config.get("task_specific_params")
    found = stated.items() if isinstance(stated, dict) else ()
    return {name: each for name, each in found if isinstance(each, dict)}


def only_translates(source: ModelSource) -> bool:
    kinds = {name.partition("_")[0] for name in settings_by_task(source)}
    return kinds == {"translation"} if kinds else source.config.get("model_type") in _TRANSLATORS


class TextToText(TextGeneration):
    """A decoder does it too, when `generation.system` or `generation.prefix` tells it to."""

    heads = ()
    metrics_without_labels = ("agreement", "custom", "judge")
    metrics = (*OF_REPLIES, *metrics_without_labels)
    extra, packages = overlap.EXTRA, overlap.PACKAGES
    example: ClassVar[str]

    def architecture(self, config: dict[str, Any]) -> Architecture:
        return "encoder_decoder" if is_text_to_text(config) else "decoder"

    def own_settings(self, stated: Generation, source: ModelSource) -> dict[str, Any]:
        """Those that the model's config has for this task. Raises InputError."""
        return settings_by_task(source).get(self.name, {})

    def generation(self, workload: Workload, source: ModelSource) -> Generation:
        stated = super().generation(workload, source)
        if self.architecture(source.config) == "decoder":
            return stated
        of_chat = stated.model_fields_set & {"chat", "system", "chat_template", "requests"}
        if key := next((key for key in sorted(of_chat) if getattr(stated, key)), None):
            raise InputError(f"{source.id} reads plain text, not a chat. Remove generation.{key}.")
        prefix = self.own_settings(stated, source).get("prefix")
        prefix = prefix if stated.prefix is None else stated.prefix
        return stated.model_copy(update={"chat": False, "prefix": prefix})

    def check_model(self, workload: Workload, source: ModelSource) -> None:
        stated = self.generation(workload, source)
        if self.architecture(source.config) == "decoder":
            super().check_model(workload, source)
        source.check_length(workload.model.max_length)
        if source.config.get("model_type") in _TOLD_BY_A_PREFIX and stated.prefix is None:
            raise InputError(
                f"{source.id} is told its task by the words before each text, and its config has "
                f"none for {self.name}. Set generation.prefix to those that it was trained with, "
                'or to "".'
            )

    def model_warnings(self, spec: "TrialSpec", source: ModelSource) -> Iterator[str]:
        if self.architecture(source.config) == "decoder" or source.commit == UNFETCHED:
            return
        stated = spec.workload.generation or Generation()
        own = decoding_config(source) | self.own_settings(stated, source)
        asked = [
            f"{key}: {own[key]}"
            for key, idle in _BEYOND_GREEDY.items()
            if own.get(key) not in (None, idle)
        ]
        if asked:
            yield (
                f"The config of {source.id} has {', '.join(asked)}. The reference and every "
                "candidate decode greedily without those, so a service that uses them has other "
                "speeds and scores."
            )

    def instruction(
        self, source: ModelSource, own: str | None, usual: str
    ) -> tuple[list[str], list[str]]:
        """A starter's lines that tell the model its task, with a note if they are a guess."""
        if own is not None:
            return [f"# prefix: {json.dumps(own)}  # before each text, as its config has it"], []
        is_decoder = self.architecture(source.config) == "decoder"
        if not is_decoder and source.config.get("model_type") not in _TOLD_BY_A_PREFIX:
            return [], []
        is_plain = is_decoder and not has_chat_template(source)
        lines = [f"prefix: {json.dumps(usual)}  # before each text", *["chat: false"] * is_plain]
        return lines, ["Its files do not say how it is told its task. Check generation.prefix."]

    def text_starter(
        self, source: ModelSource, dataset: list[str], settings: list[str], tokens: int
    ) -> StarterLines:
        if source.onnx_file or self.architecture(source.config) == "decoder":
            self.check_is_decoder(source)
        return StarterLines(
            example=self.example,
            model=[f"max_length: {min(source.most_tokens or 512, 1024)}  # in tokens"],
            dataset=dataset,
            sections=[
                "generation:",
                *(f"  {line}" for line in settings),
                "  output_tokens: 8  # of each request under load; real answers are longer, and "
                "take more time",
                f"  answer_tokens: {tokens}  # at most, of each reply that is scored",
            ],
            quality=f"{{metric: {self.usual_metric}, min_of_reference: 0.9}}",
            timing=self.starter_timing,
        )
