"""A chat model that also reads images: from a dataset's files, its messages, or a request log."""

from typing import TYPE_CHECKING, Any

from chiptrial.errors import InputError
from chiptrial.ml_tasks.base import EvalSet, StarterLines
from chiptrial.ml_tasks.text_generation import OF_REPLIES, TextGeneration, has_chat_template
from chiptrial.ml_tasks.text_generation.architectures import Architecture, sees_images
from chiptrial.ml_tasks.text_generation.images import image_part, image_problem, media_in
from chiptrial.ml_tasks.text_generation.prepare import UNFETCHED
from chiptrial.models.source import ModelSource
from chiptrial.spec.workload.conversations import Conversations, as_row, request_of
from chiptrial.spec.workload.generation import Generation
from chiptrial.spec.workload.schema import Workload

if TYPE_CHECKING:
    from chiptrial.inputs.datasets import Dataset
    from chiptrial.inputs.workload_data import WorkloadData
    from chiptrial.spec.workload.reading import TrialSpec

_REFERENCE_S_FOR_IMAGES = 300  # at the most: a large image is many tiles


class ImageTextToText(TextGeneration):
    name = "image-text-to-text"
    heads = ()
    metrics_without_labels = ("agreement", "json_schema", "custom", "judge")
    metrics = (*OF_REPLIES, "tool_calls", "tool_names", *metrics_without_labels)
    takes_images = True
    rough_s_per_row = 5

    def recognises(self, source: ModelSource) -> bool:
        return sees_images(source.config)

    def architecture(self, config: dict[str, Any]) -> Architecture:
        return "vision"

    def check_model(self, workload: Workload, source: ModelSource) -> None:
        if not sees_images(source.config):
            raise InputError(
                f"{source.id} is not a decoder that reads images: its config.json has no "
                "vision_config. Choose one that is, or use task: text-generation."
            )
        source.check_length(workload.model.max_length)
        is_known = source.commit == UNFETCHED or self.generation(workload, source).chat_template
        if not (is_known or has_chat_template(source)):
            raise InputError(
                f"{source.id} has no chat template. Name a Jinja file in generation.chat_template."
            )

    def rows(self, dataset: "Dataset") -> list[str]:
        """Of an image's file and any columns of text after it, unless they are messages already."""
        if not dataset.images:
            return dataset.texts
        rows = []
        for image, *texts in zip(*dataset.inputs, strict=True):
            asked = [{"type": "text", "text": "\n\n".join(texts)}] if texts else []
            parts = [image_part(image), *asked]
            rows.append(as_row({"messages": [{"role": "user", "content": parts}]}))
        return rows

    def eval_sets(
        self, spec: "TrialSpec", data: "WorkloadData", source: ModelSource | None
    ) -> list[EvalSet]:
        stated = spec.workload.generation or Generation()
        for key, is_set in (("chat", not stated.chat), ("trace", stated.trace)):
            if is_set:
                problem = "leaves no place for images. Remove it."
                raise InputError(spec.file.problem(["generation", key], problem))
        if spec.workload.pipeline:
            problem = "takes texts, and these requests have images. Remove it."
            raise InputError(spec.file.problem(["pipeline"], problem))
        for dataset in (data.evaluation, *data.gates.values()):
            _check_messages(dataset)
        return super().eval_sets(spec, data, source)

    def check_log(self, log: Conversations) -> None:
        places = {part: turn.place for turn in reversed(log.turns) for part in turn.messages}
        for part, place in sorted(places.items()):
            if problem := image_problem([log.part(part)]):
                raise InputError(f"{place}: {problem}")
        if not any(media_in([log.part(part)]) for part in places):
            raise InputError(
                f"{log.turns[0].place}: no request of this log has an image, so the load would "
                "leave out their cost. Give a log that keeps them, or remove generation.requests."
            )

    def reference_limit_s(self, workload: Workload) -> float:
        return super().reference_limit_s(workload) + _REFERENCE_S_FOR_IMAGES

    def starter(self, source: ModelSource) -> tuple[StarterLines, list[str]]:
        if source.onnx_file or not sees_images(source.config):
            raise InputError(f"The model {source.id} is not a checkpoint that reads images.")
        lines = StarterLines(
            example="pictures",
            dataset=[
                "path: data/questions.csv",
                "input: [image, question]  # the path of a file, and then any columns of text",
                "# label: answer  # with the right answers, the metric can be exact_match",
            ],
            sections=[
                "generation:",
                "  output_tokens: 8  # of each request under load; real answers are longer, and "
                "take more time",
                "  answer_tokens: 12  # at most, of each reply that is scored",
            ],
            quality="{metric: agreement, min_of_reference: 0.8}  # the same answer, so it needs no "
            "labels",
            timing=[
                "ttft_ms: {p90: 10000}  # to the first token, which includes reading the images",
                self.starter_timing[1],
            ],
        )
        return lines, []


def _check_messages(dataset: "Dataset") -> None:
    """Images that are files have been checked with their dataset."""
    if dataset.images:
        return
    rows = [(request_of(text) or {}).get("messages", []) for text in dataset.texts]
    for row, messages in enumerate(rows):
        if problem := image_problem(messages):
            raise InputError(f"{dataset.place(row)}: {problem}")
    if rows and not any(map(media_in, rows)):
        raise InputError(f"{dataset.path}: no row has an image. Use task: text-generation.")


task = ImageTextToText()
