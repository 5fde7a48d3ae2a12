"""Summarization: by T5's or BART's kind, or by a decoder that is told to."""

from chiptrial.ml_tasks.base import StarterLines
from chiptrial.ml_tasks.text_generation.architectures import is_text_to_text
from chiptrial.ml_tasks.text_generation.text_to_text import TextToText, only_translates
from chiptrial.models.source import ModelSource
from chiptrial.spec.workload.generation import Generation


class Summarization(TextToText):
    name = "summarization"
    usual_metric = "rouge"
    example = "summaries"

    def recognises(self, source: ModelSource) -> bool:
        return is_text_to_text(source.config) and not only_translates(source)

    def starter(self, source: ModelSource) -> tuple[StarterLines, list[str]]:
        dataset = ["path: data/reports.csv", "input: report", "label: summary"]
        own = self.own_settings(Generation(), source).get("prefix")
        settings, notes = self.instruction(source, own, "summarize: ")
        return self.text_starter(source, dataset, settings, tokens=32), notes


task = Summarization()
