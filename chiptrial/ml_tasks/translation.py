"""Translation: by a model for one pair of languages or for many, or a decoder that is told to."""

import re
from typing import Any

from chiptrial.errors import InputError
from chiptrial.ml_tasks.base import StarterLines
from chiptrial.ml_tasks.text_generation.architectures import is_text_to_text
from chiptrial.ml_tasks.text_generation.prepare import MULTILINGUAL
from chiptrial.ml_tasks.text_generation.text_to_text import (
    TextToText,
    only_translates,
    settings_by_task,
)
from chiptrial.models.source import ModelSource, config_folder, read_json
from chiptrial.spec.workload.generation import Generation

Pair = tuple[str, str]

_OF_A_PAIR = re.compile(r"translation_(\w+?)_to_(\w+)")
_EXAMPLE_PAIR = ("en", "de")
# What each kind of tokenizer calls them.
_EXAMPLE_CODES = {"Nllb": ("eng_Latn", "deu_Latn"), "MBart": ("en_XX", "de_DE")}


class Translation(TextToText):
    name = "translation"
    usual_metric = "chrf"
    example = "translation"
    takes_languages = True

    def recognises(self, source: ModelSource) -> bool:
        return is_text_to_text(source.config) and only_translates(source)

    def own_settings(self, stated: Generation, source: ModelSource) -> dict[str, Any]:
        wanted = stated.source_language, stated.target_language
        if source.config.get("model_type") in MULTILINGUAL:
            if not all(wanted):
                raise InputError(
                    f"{source.id} knows many languages. Set generation.source_language and "
                    f"target_language to its codes, such as {' and '.join(_codes(source))}."
                )
            return {}
        pairs = _pairs(source)
        fitting = [
            pair
            for pair in pairs
            if all(ours in (None, its) for ours, its in zip(wanted, pair, strict=True))
        ]
        if len(fitting) == 1:
            return pairs[fitting[0]]
        if stated.prefix is not None or not (pairs or any(wanted)):
            return super().own_settings(stated, source)
        if not pairs:
            raise InputError(
                f"The files of {source.id} name no languages. Remove generation.source_language "
                "and target_language, and set generation.prefix if it must be told them."
            )
        raise InputError(
            f"{source.id} translates {', '.join(' to '.join(pair) for pair in pairs)}. Choose "
            "one with generation.source_language and target_language, or set generation.prefix."
        )

    def starter(self, source: ModelSource) -> tuple[StarterLines, list[str]]:
        dataset = ["path: data/sentences.csv", "input: english", "label: german"]
        pairs, is_multilingual = _pairs(source), source.config.get("model_type") in MULTILINGUAL
        if not (pairs or is_multilingual):
            settings, notes = self.instruction(source, None, "translate English to German: ")
            return self.text_starter(source, dataset, settings, tokens=32), notes
        is_as_example = is_multilingual or _EXAMPLE_PAIR in pairs
        pair = _codes(source) if is_as_example else next(iter(pairs))
        settings = [f'source_language: "{pair[0]}"', f'target_language: "{pair[1]}"']
        lines = self.text_starter(source, dataset, settings, tokens=32)
        if is_as_example:
            return lines, []
        unlike = f"It translates {' to '.join(pair)}, and the stand-in data is English to German."
        return lines, [f"{unlike} Its scores mean nothing until you put in your own."]


def _pairs(source: ModelSource) -> dict[Pair, dict[str, Any]]:
    """With the settings of each. T5's config lists them, and Marian's tokenizer names its one."""
    named = ((_OF_A_PAIR.fullmatch(name), each) for name, each in settings_by_task(source).items())
    if pairs := {(found[1], found[2]): settings for found, settings in named if found}:
        return pairs
    own = _tokenizer_config(source)
    is_named = own.get("source_lang") and own.get("target_lang")
    return {(str(own["source_lang"]), str(own["target_lang"])): {}} if is_named else {}


def _codes(source: ModelSource) -> Pair:
    kind = str(_tokenizer_config(source).get("tokenizer_class"))
    found = (codes for opening, codes in _EXAMPLE_CODES.items() if kind.startswith(opening))
    is_mbart = source.config.get("model_type") == "mbart"
    return next(found, _EXAMPLE_CODES["MBart"] if is_mbart else _EXAMPLE_PAIR)


def _tokenizer_config(source: ModelSource) -> dict[str, Any]:
    return dict(read_json(config_folder(source) / "tokenizer_config.json", {}))


task = Translation()
