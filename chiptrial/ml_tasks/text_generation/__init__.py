"""Text generation, by a decoder that a server runs. Other tasks that generate text extend it."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from chiptrial.errors import InputError
from chiptrial.ml_tasks import task_of
from chiptrial.ml_tasks.base import (
    EvalSet,
    Export,
    Exports,
    MlTask,
    Model,
    Note,
    StarterLines,
    checkpoint_export,
)
from chiptrial.ml_tasks.text_generation import gate_rows, harness, overlap
from chiptrial.ml_tasks.text_generation.architectures import (
    Architecture,
    has_encoder,
    is_text_to_text,
    sees_images,
)
from chiptrial.ml_tasks.text_generation.gate_rows import shown
from chiptrial.ml_tasks.text_generation.graphs import GraphsJob, export_graphs
from chiptrial.ml_tasks.text_generation.lengths import read_log, trace_lengths
from chiptrial.ml_tasks.text_generation.prepare import (
    UNFETCHED,
    PromptsJob,
    no_chat_template,
    prepare_prompts,
)
from chiptrial.ml_tasks.text_generation.prompting import load_tokenizer
from chiptrial.ml_tasks.text_generation.scoring import score_probabilities, score_replies
from chiptrial.models.exported import MODEL_FILES
from chiptrial.models.source import MODULES_FILE, ModelSource, config_folder, read_json
from chiptrial.spec.evidence.scores import Scores
from chiptrial.spec.workload.conversations import Conversations, request_of
from chiptrial.spec.workload.generation import (
    DEFAULT_OUTPUT_TOKENS,
    LANGUAGE_KEYS,
    TEXT_GENERATION,
    Generation,
)
from chiptrial.spec.workload.schema import Workload

if TYPE_CHECKING:
    from chiptrial.inputs.datasets import Dataset
    from chiptrial.inputs.workload_data import WorkloadData
    from chiptrial.spec.workload.reading import TrialSpec

OF_REPLIES = ("exact_match", *overlap.METRICS)  # the metrics that compare a reply with a label

_FILE_NAME = re.compile(r"\S+\.(txt|md|prompt|jinja2?|j2|json|ya?ml)", re.IGNORECASE)
_REFERENCE_S_PER_TOKEN = 2  # at the most: a large model on a small CPU


class TextGeneration(MlTask):
    name = TEXT_GENERATION
    api = "openai"
    heads: ClassVar[tuple[str, ...]] = ("ForCausalLM", "LMHeadModel")
    metrics_without_labels: ClassVar[tuple[str, ...]] = (
        "perplexity",
        "agreement",
        "json_schema",
        "custom",
        "judge",
        "lm_eval",
    )
    metrics: ClassVar[tuple[str, ...]] = (
        *OF_REPLIES,
        "tool_calls",
        "tool_names",
        *metrics_without_labels,
    )
    takes_several_columns = True
    generates_text = True
    rough_s_per_row = 0.3
    usual_metric: ClassVar[str] = "exact_match"  # of labelled rows, where no gate names one
    takes_languages: ClassVar[bool] = False
    starter_timing: ClassVar = (
        "ttft_ms: {p90: 3000}  # to the first token",
        "tpot_ms: {p90: 600}  # for each after it",
    )

    def recognises(self, source: ModelSource) -> bool:
        """A decoder that says how to pool its tokens is an embedder."""
        if not super().recognises(source) or has_encoder(source.config):
            return False
        return not (config_folder(source) / MODULES_FILE).exists()

    def architecture(self, config: dict[str, Any]) -> Architecture:
        """As which the model is run for this task."""
        return "decoder"

    def generation(self, workload: Workload, source: ModelSource) -> Generation:
        """The workload's section, with what the model's files add. Raises InputError."""
        return _stated(workload)

    def rows(self, dataset: "Dataset") -> list[str]:
        """Several columns, such as a passage and a question, are paragraphs of one prompt."""
        return ["\n\n".join(row) for row in zip(*dataset.inputs, strict=True)]

    def check_log(self, log: Conversations) -> None:
        """Raise InputError for a request that does not suit the task."""

    def model_warnings(self, spec: "TrialSpec", source: ModelSource) -> Iterator[str]:
        yield from ()

    def pin(self, spec: "TrialSpec") -> ModelSource:
        try:
            return super().pin(spec)
        except InputError:
            model, config = spec.workload.model, _stated(spec.workload).config
            if not config or spec.locate(model.id).exists():
                raise
        commit = model.revision if re.fullmatch(r"[0-9a-f]{40}", model.revision) else UNFETCHED
        return ModelSource.model_construct(id=model.id, commit=commit, config=config)

    def check_model(self, workload: Workload, source: ModelSource) -> None:
        heads = source.config.get("architectures") or []
        generates = any(re.search("ForCausalLM|LMHeadModel|Generation", head) for head in heads)
        if has_encoder(source.config) or (heads and not generates):
            other = ", or use task: summarization or translation" * is_text_to_text(source.config)
            raise InputError(
                f"{source.id} is not a decoder that generates text. Choose one that is{other}."
            )
        source.check_length(workload.model.max_length)
        stated = _stated(workload)
        has_tokenizer = source.folder and (source.folder / "tokenizer_config.json").exists()
        if (
            has_tokenizer
            and stated.chat
            and not (stated.chat_template or has_chat_template(source))
        ):
            raise no_chat_template(source)

    def requests(self, spec: "TrialSpec", data: "WorkloadData", source: ModelSource) -> list[str]:
        return self.rows(data.evaluation)

    def eval_sets(
        self, spec: "TrialSpec", data: "WorkloadData", source: ModelSource | None
    ) -> list[EvalSet]:
        stated = _stated(spec.workload)
        is_told = self.takes_languages and not (
            source and self.architecture(source.config) == "decoder"
        )
        if not is_told and (key := next((k for k in LANGUAGE_KEYS if getattr(stated, k)), None)):
            problem = "is for translation by an encoder and a decoder. Use generation.prefix."
            raise InputError(spec.file.problem(["generation", key], problem))
        if source is None and stated.requests:
            self.check_log(_log_of(spec)[0])
        found = gate_rows.eval_sets(spec, data, self.rows, self.usual_metric)
        if source and stated.chat and not self.generation(spec.workload, source).chat:
            for each in (each for each in found if request_of(each.texts[0])):
                raise InputError(f"{each.places[0]}: {source.id} reads no messages. Give a text.")
        return found

    def scoring_settings(self, spec: "TrialSpec", index: int) -> dict[str, Any]:
        return gate_rows.scoring_settings(spec, index)

    def other_files(self, spec: "TrialSpec") -> dict[str, Path]:
        files = _stated(spec.workload).files
        return {f"generation.{key}": spec.locate(path) for key, path in files.items()}

    def exports(self, spec: "TrialSpec", data: "WorkloadData", source: ModelSource) -> Exports:
        from chiptrial.spec.files.text import encoding_warning, read_text

        files, stated = self.other_files(spec), self.generation(spec.workload, source)
        template, trace = files.get("generation.chat_template"), files.get("generation.trace")
        lengths, notes = trace_lengths(trace) if trace else ([], [])
        log, notes = _log_of(spec) if stated.requests else (None, notes)
        if log:
            self.check_log(log)
        job = PromptsJob(
            log=log,
            source=source,
            generation=stated,
            template=read_text(template) if template else None,
            max_length=spec.workload.model.max_length,
            file=shown(trace or data.evaluation.path, spec),
            lines=data.evaluation.lines,
            texts=self.rows(data.evaluation),
            trace=lengths,
            architecture=self.architecture(source.config),
        )
        unfetched = (
            f"{source.id} could not be fetched, so it is screened by generation.config. To "
            "measure it, check the network and, if it is gated, set HF_TOKEN."
        )
        # A decoder's key is as it was before there were other architectures.
        unread = {"source", "file", "lines", *["architecture"] * (job.architecture == "decoder")}
        prepared = Export(
            function=prepare_prompts,
            job=lambda: job,
            rests_on=[source.commit, job.model_dump(exclude=unread)],
            libraries=["transformers", "tokenizers"],
            doing="the prompts",
        )
        checkpoint = checkpoint_export(source)
        graphs = Export(
            function=export_graphs,
            job=lambda folder: GraphsJob(
                checkpoint=folder / MODEL_FILES["transformers"], architecture=job.architecture
            ),
            needs=[checkpoint],
            rests_on=[job.architecture],
            libraries=["torch", "transformers", "onnx", "onnxscript"],
            doing="to ONNX, with a KV cache",
        )
        return Exports(
            prepared=prepared,
            models={"transformers": checkpoint, "onnx": graphs},
            warnings=[
                *([unfetched] if source.config is stated.config else []),
                *notes,
                *filter(None, [encoding_warning(template) if template else None]),
                *_prompt_warnings(spec, lengths),
                *self.model_warnings(spec, source),
            ],
        )

    def reference(self, prepared: Path, checkpoint: Path, note: Note) -> Model:
        from chiptrial.ml_tasks.text_generation.reference import GreedySearch

        return GreedySearch(prepared, checkpoint, note)

    def reference_limit_s(self, workload: Workload) -> float:
        is_harness = any(gate.lm_eval for gate in workload.gates.quality_gates)
        tokens = max(_stated(workload).answer_tokens, harness.ANSWER_TOKENS * is_harness)
        return tokens * _REFERENCE_S_PER_TOKEN

    def score(self, eval_set: EvalSet, outputs: Any, prepared: Path) -> Scores:
        if "lm_eval" in eval_set.settings:
            return harness.score_outputs(eval_set, outputs, load_tokenizer(prepared))
        if eval_set.output == "log_probabilities":
            return score_probabilities(eval_set, outputs)
        return score_replies(eval_set, outputs, load_tokenizer(prepared))

    def check_is_decoder(self, source: ModelSource) -> None:
        """Of a model for `init`, whose files may name no task."""
        is_other = task_of(source) not in (task, None) and not sees_images(source.config)
        if source.onnx_file or is_other:
            raise InputError(f"The model {source.id} is not a checkpoint that generates text.")

    def starter(self, source: ModelSource) -> tuple[StarterLines, list[str]]:
        if is_text_to_text(source.config):
            raise InputError(f"{source.id} has an encoder. Use summarization or translation.")
        self.check_is_decoder(source)
        context = min(source.config.get("max_position_embeddings") or 512, 512)
        chat = "false  # it has no chat template"
        chat = "true  # through its chat template" if has_chat_template(source) else chat
        lines = StarterLines(
            example="chat",
            model=[
                f"max_length: {context}  # the longest context in tokens: prompt and answer "
                "together"
            ],
            dataset=[
                "path: data/questions.csv",
                "input: question",
                "# label: answer  # with the right answers, the metric can be exact_match",
            ],
            sections=[
                "generation:",
                f"  chat: {chat}",
                "  output_tokens: 8  # of each request under load; real answers are longer, and "
                "take more time",
                "  answer_tokens: 12  # at most, of each reply that is scored",
            ],
            quality="{metric: agreement, min_of_reference: 0.8}  # the same answer, so it needs no "
            "labels",
            timing=self.starter_timing,
        )
        return lines, []


def _stated(workload: Workload) -> Generation:
    return workload.generation or Generation()


def _log_of(spec: "TrialSpec") -> tuple[Conversations, list[str]]:
    stated = _stated(spec.workload)
    path = spec.locate(stated.files["requests"])
    log, notes = read_log(path, shown(path, spec))
    unknown = sum(not turn.output_tokens and turn.reply is None for turn in log.turns)
    if unknown and not stated.output_tokens:
        guess = (
            f"{shown(path, spec)}: {unknown:,} of {len(log.turns):,} requests have no reply or "
            f"usage, so each asks for {DEFAULT_OUTPUT_TOKENS} tokens. Set generation.output_tokens."
        )
        return log, [*notes, guess]
    return log, notes


def _prompt_warnings(spec: "TrialSpec", lengths: list[tuple[int, int]]) -> Iterator[str]:
    stated = _stated(spec.workload)
    system = (stated.system or "").strip()
    # Not Path's methods, which raise on a long or odd name.
    beside = spec.file.path.parent / os.path.expanduser(system)  # noqa: PTH111
    if _FILE_NAME.fullmatch(system) or os.path.isfile(beside):  # noqa: PTH113
        problem = f"is sent as it stands, so the prompt is {system!r}. Put the file's text here."
        yield spec.file.problem(["generation", "system"], problem)
    prefix = stated.prefix_reuse.tokens if stated.prefix_reuse else 0
    shared = prefix + len(system.split())  # a word is a token at least
    if shared and (short := sum(given <= shared for given, _ in lengths)):
        yield spec.file.problem(
            ["generation", "prefix_reuse", "tokens"] if prefix else ["generation", "system"],
            f"opens each prompt with {shared:,} tokens or more, which lengthens {short:,} of the "
            f"{len(lengths):,} taken from the trace. Shorten it, or use a trace that includes it.",
        )


def has_chat_template(source: ModelSource) -> bool:
    folder = config_folder(source)
    is_in_config = "chat_template" in read_json(folder / "tokenizer_config.json", {})
    return is_in_config or any(folder.glob("chat_template.j*"))  # a processor's may be JSON


task = TextGeneration()
