"""Text classification: one class of several for each text."""

from chiptrial.ml_tasks.base import StarterLines
from chiptrial.ml_tasks.classification import Classification
from chiptrial.models.source import ModelSource


class TextClassification(Classification):
    name = "text-classification"
    heads = ("ForSequenceClassification",)
    auto_class = "AutoModelForSequenceClassification"

    def recognises(self, source: ModelSource) -> bool:
        """With one score, it ranks."""
        return super().recognises(source) and len(source.config.get("id2label") or "01") > 1

    def starter_lines(self, source: ModelSource) -> StarterLines:
        return StarterLines(
            example="sentiment",
            model=[*self.max_length_lines(source), *self.classes_lines(source)],
            dataset=[
                "path: data/reviews.csv  # CSV, TSV, JSON, JSON Lines, Parquet or a workbook",
                "input: text",
                "# label: label  # with labels that name the model's classes, the metric can be "
                "accuracy",
            ],
        )


task = TextClassification()
