"""Speech to text, by a CTC model such as wav2vec 2.0, or by Whisper."""

import dataclasses
import itertools
import math
import statistics
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from chiptrial.errors import InputError
from chiptrial.ml_tasks.automatic_speech_recognition.clips import CtcClips, WhisperClips
from chiptrial.ml_tasks.base import EvalSet, Exports, StarterLines
from chiptrial.ml_tasks.decoded import DecodedTask
from chiptrial.ml_tasks.tensor import PrepareJob, UnscorableError
from chiptrial.models.audio import seconds_of
from chiptrial.models.exported import MODEL_FILES, ModelRecipe, Processor, Signature
from chiptrial.models.onnx_file import OnnxGraph
from chiptrial.models.source import ModelSource, config_folder, read_json
from chiptrial.spec.evidence.scores import Scores
from chiptrial.spec.files.problems import MAX_ROW_PROBLEMS
from chiptrial.spec.workload.gates import QualityGate
from chiptrial.spec.workload.schema import ModelRef, Workload
from chiptrial.spec.workload.task import RequestSize

if TYPE_CHECKING:
    from chiptrial.inputs.datasets import Dataset
    from chiptrial.inputs.workload_data import WorkloadData
    from chiptrial.spec.workload.reading import TrialSpec

_WHISPER = "WhisperForConditionalGeneration"
_MOST_PARTS = 8  # windows of one clip in one run of the model
_SECONDS = "seconds"
_APOSTROPHES = "'’"


class SpeechRecognition(DecodedTask):
    name = "automatic-speech-recognition"
    heads = ("ForCTC", _WHISPER)
    metrics = ("wer", "cer", "agreement", "custom")
    auto_class = "AutoModelForCTC"
    output = "transcript"
    takes_audio = True
    extra = "speech"
    packages = {name: name for name in ("jiwer", "soundfile", "soxr", "transformers")}
    libraries = ("soundfile", "soxr")
    rough_s_per_row = 0.5

    def recipe(self, model: ModelRef, source: ModelSource) -> ModelRecipe:
        recipe = super().recipe(model, source)
        if model.max_length:
            raise InputError(
                "model.max_length counts a text's tokens, and clips go whole. Remove it."
            )
        if source.config.get("model_type") == "whisper" and recipe.network == "transformers":
            whisper = {
                "auto_class": "AutoModelForSpeechSeq2Seq",
                "builder": f"{__name__}.whisper:load",
                "settings": {"language": _language(model, source)},
            }
            return recipe.model_copy(update=whisper)
        if "conv_stride" not in source.config or source.config.get("add_adapter"):
            raise InputError(
                f"The model {model.id} is neither a checkpoint of Whisper nor a CTC model that "
                "takes the waveform, as wav2vec 2.0, HuBERT and WavLM do. Choose one that is."
            )
        return recipe.model_copy(update={"settings": {"language": model.language}})

    def arranged(self, dataset: "Dataset", columns: Sequence[str]) -> "Dataset":
        """With each clip's length. Any that cannot be decoded is named."""
        from chiptrial.inputs.image_sets import unreadable_files

        if not dataset.texts:
            raise InputError(f"{dataset.path}: the file has no rows. Add some under its header.")
        try:
            seconds = [repr(seconds_of(clip)) for clip in dataset.texts]
        except InputError:
            raise InputError(
                *itertools.islice(unreadable_files(dataset), MAX_ROW_PROBLEMS)
            ) from None
        return dataclasses.replace(dataset, beside={_SECONDS: seconds})

    def request_size(self, dataset: "Dataset") -> RequestSize:
        return RequestSize(audio_s=statistics.fmean(_seconds(dataset)))

    def most_parts(self, dataset: "Dataset", recipe: ModelRecipe) -> int:
        return min(math.ceil(max(_seconds(dataset)) / _clips(recipe).window_s), _MOST_PARTS)

    def exports(self, spec: "TrialSpec", data: "WorkloadData", source: ModelSource) -> Exports:
        exports = super().exports(spec, data, source)
        window_s = _clips(self.recipe(spec.workload.model, source)).window_s
        if not (long := sum(each > window_s for each in _seconds(data.evaluation))):
            return exports
        warning = (
            f"{data.evaluation.path.name}: {long:,} clips are over {window_s} s long. Our replicas "
            "and the reference cut them into equal parts, and may split a word."
        )
        return dataclasses.replace(exports, warnings=[warning])

    def labels(self, dataset: "Dataset", recipe: ModelRecipe) -> list[str]:
        return dataset.labels or []

    def eval_set(self, gate: QualityGate, dataset: "Dataset", recipe: ModelRecipe) -> EvalSet:
        if gate.metric in ("wer", "cer") and not any(map(spoken, dataset.labels or [])):
            raise UnscorableError(f"needs transcripts, and {dataset.path.name} has no word.")
        return super().eval_set(gate, dataset, recipe)

    def gist(self, answer: Any) -> str:
        return spoken(answer["text"])

    def score_answers(self, eval_set: EvalSet, answers: list[Any], labels: list[Any]) -> Scores:
        import jiwer

        align = jiwer.process_words if eval_set.metric == "wer" else jiwer.process_characters
        edits = map(align, map(spoken, labels), map(self.gist, answers))
        parts = [
            (e.substitutions + e.deletions + e.insertions, e.substitutions + e.deletions + e.hits)
            for e in edits
        ]
        values = [errors / max(length, 1) for errors, length in parts]
        return Scores.of(eval_set.metric, eval_set.rows, values, parts=parts)

    def reference_limit_s(self, workload: Workload) -> float:
        return 120

    def signature(self, job: PrepareJob, graph: OnnxGraph | None, out: Path) -> Signature:
        found = _clips(job.recipe).signature_of(out / MODEL_FILES["transformers"], graph)
        return found.model_copy(update={"is_decoded": True, "most_parts": job.most_parts})

    def processor(self, prepared: Path) -> Processor:
        return _clips(ModelRecipe.read(prepared / MODEL_FILES["transformers"]))(prepared)

    def starter_lines(self, source: ModelSource) -> StarterLines:
        language = "# language: en  # else it is found in each clip"
        return StarterLines(
            example="speech",
            model=[language] if source.head == _WHISPER else [],
            dataset=[
                "path: data/clips.csv",
                "input: audio  # the path of a WAV, FLAC or MP3 file, at any rate",
                "label: text",
            ],
            quality="{metric: wer, max: 0.25}  # of the words, whatever their case and punctuation",
            timing=["latency_ms: {p95: 4000}"],
        )


def _clips(recipe: ModelRecipe) -> type[CtcClips] | type[WhisperClips]:
    return WhisperClips if recipe.builder else CtcClips


def _seconds(dataset: "Dataset") -> list[float]:
    return [float(each) for each in dataset.beside[_SECONDS]]


def _language(model: ModelRef, source: ModelSource) -> str | None:
    settings = read_json(config_folder(source) / "generation_config.json", {})
    if "no_timestamps_token_id" not in settings:
        raise InputError(
            f"The model {model.id} lacks Whisper's generation_config.json. Copy in that of the "
            "model that it was trained from."
        )
    known = [token.strip("<|>") for token in settings.get("lang_to_id") or ["en"]]
    if model.language and model.language not in known:
        raise InputError(
            f"model.language cannot be {model.language}. Use one of: {', '.join(known)}."
        )
    return model.language


def spoken(text: str) -> str:
    """Case and punctuation are not heard, and models differ in whether they write them."""
    letters = (c for c in unicodedata.normalize("NFKC", text).casefold() if c not in _APOSTROPHES)
    return " ".join(
        "".join(" " if unicodedata.category(c)[0] == "P" else c for c in letters).split()
    )


task = SpeechRecognition()
