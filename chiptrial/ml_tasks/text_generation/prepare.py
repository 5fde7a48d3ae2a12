"""Export for a language model: its tokenizer and template, the load's prompts, and its weights."""

from pathlib import Path
from typing import Any

from chiptrial.disk import full_disk, with_causes
from chiptrial.errors import InputError, did_you_mean
from chiptrial.ml_tasks.text_generation.architectures import Architecture
from chiptrial.ml_tasks.text_generation.images import load_processor
from chiptrial.ml_tasks.text_generation.logged import (
    CONVERSATIONS_FILE,
    LoggedPrompts,
)
from chiptrial.ml_tasks.text_generation.prompting import (
    PROCESSOR_FOLDER,
    PROMPTING_FILE,
    TEMPLATE_FILE,
    TOKENIZER_FOLDER,
    WORDS,
    Prompting,
    ids_at,
    load_tokenizer,
    prompt_ids,
    too_long,
)
from chiptrial.ml_tasks.text_generation.replies import reply_in
from chiptrial.models.export import Exported
from chiptrial.models.source import ModelSource, config_folder, read_json
from chiptrial.spec.base import Count, Spec
from chiptrial.spec.workload.conversations import LIMIT_KEYS, Conversations, Turn
from chiptrial.spec.workload.generation import DEFAULT_OUTPUT_TOKENS, Generation

UNFETCHED = "not-fetched"  # the commit of a model that the Hub would not give
MULTILINGUAL = ("m2m_100", "mbart", "nllb-moe")  # a token tells each text's language

_CONTEXT_STEP = 1024  # an unstated context is the longest request, rounded up to this
_FEWEST_WORDS = 16


class PromptsJob(Spec):
    source: ModelSource
    generation: Generation
    template: str | None
    max_length: Count | None
    file: str  # where the requests are from
    lines: list[int]
    texts: list[str]
    trace: list[tuple[int, int]]  # input and output tokens
    log: Conversations | None = None
    architecture: Architecture = "decoder"


def prepare_prompts(job: PromptsJob, out: Path) -> Exported:
    _keep_tokenizer(job, out)
    tokenizer = load_tokenizer(out)
    words, word_tokens = _cheapest(WORDS, tokenizer)
    prompting = Prompting(
        generation=job.generation,
        model_id=job.source.id,
        commit=job.source.commit,
        context_tokens=_limit(job),
        words=words,
        word_tokens=word_tokens,
        architecture=job.architecture,
        opening=_opening(job, tokenizer) if job.architecture == "encoder_decoder" else [],
    )
    frame_tokens = len(prompt_ids(tokenizer, prompting.marked("", 0)))
    prompting = prompting.model_copy(update={"frame_tokens": frame_tokens})
    if job.log:
        rows, longest = _logged_rows(job, job.log, prompting, tokenizer)
        (out / CONVERSATIONS_FILE).write_text(job.log.model_dump_json(), encoding="utf-8")
    elif job.trace:
        rows, longest = _trace_rows(job, prompting)
    else:
        rows, longest = _rows(job, prompting, tokenizer)
    if job.max_length is None:
        rounded = -(-longest // _CONTEXT_STEP) * _CONTEXT_STEP
        rows["context_tokens"] = min(rounded, prompting.context_tokens)
    (out / PROMPTING_FILE).write_text(prompting.model_copy(update=rows).model_dump_json())
    return Exported()


def _keep_tokenizer(job: PromptsJob, out: Path) -> None:
    from transformers import AutoTokenizer

    source, name = job.source, job.source.folder or job.source.id
    try:
        if job.architecture == "vision":
            return _keep_processor(job, load_processor(name, source.commit), out)
        is_told = source.config.get("model_type") in MULTILINGUAL
        language = job.generation.source_language if is_told else None
        tokenizer = AutoTokenizer.from_pretrained(
            name, revision=source.commit, trust_remote_code=False
        )
    except ImportError as error:
        raise InputError(
            f"The tokenizer or processor of {source.id} needs another package. Install it: "
            f"{' '.join(str(error).split()).partition('. ')[0]}."
        ) from None
    except (OSError, ValueError) as error:
        raise full_disk(with_causes(error), [out]) or InputError(
            f"The tokenizer of {source.id} cannot be loaded ({type(error).__name__}). If the model "
            "is gated, accept its terms on the Hub and set HF_TOKEN."
        ) from None
    # Without its files, Transformers builds a tokenizer that knows only the special tokens.
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise InputError(
            f"{source.id} has no tokenizer. Save one beside it with save_pretrained()."
        )
    if language:
        _language_token(language, tokenizer, source)
        tokenizer.src_lang = tokenizer.init_kwargs["src_lang"] = language
    if job.generation.chat:
        if not (job.template or tokenizer.chat_template):
            raise no_chat_template(source)
        (out / TEMPLATE_FILE).write_text(job.template or tokenizer.get_chat_template())
    tokenizer.save_pretrained(out / TOKENIZER_FOLDER)
    return None


def _keep_processor(job: PromptsJob, processor: Any, out: Path) -> None:
    if not hasattr(processor, "image_processor"):
        raise InputError(
            f"{job.source.id} has no image processor. Save one beside it with save_pretrained()."
        )
    template = job.template or processor.chat_template or processor.tokenizer.chat_template
    if not template:
        raise no_chat_template(job.source)
    (out / TEMPLATE_FILE).write_text(template if isinstance(template, str) else template["default"])
    processor.save_pretrained(out / PROCESSOR_FOLDER)


def decoding_config(source: ModelSource) -> dict[str, Any]:
    """Older checkpoints have these settings in config.json."""
    own = read_json(config_folder(source) / "generation_config.json", {})
    return source.config | {key: value for key, value in own.items() if value is not None}


def _opening(job: PromptsJob, tokenizer: Any) -> list[int]:
    source, language = job.source, job.generation.target_language
    config = decoding_config(source)
    start, forced = config.get("decoder_start_token_id"), config.get("forced_bos_token_id")
    if language and source.config.get("model_type") in MULTILINGUAL:
        forced = _language_token(language, tokenizer, source)
        if type(tokenizer).__name__.removesuffix("Fast") == "MBartTokenizer":  # not mBART-50's
            return [forced]
    if (start := config.get("bos_token_id") if start is None else start) is None:
        raise InputError(f"{source.id} has no decoder_start_token_id. Add it to its config.json.")
    return [start] if forced is None else [start, forced]


def _language_token(code: str, tokenizer: Any, source: ModelSource) -> int:
    """A code that it lacks would become the unknown token, without an error."""
    special = [*tokenizer.all_special_tokens, *tokenizer.get_added_vocab()]
    known = {each.strip("_"): each for each in special if each[0] != "<"}
    if code not in known:
        raise InputError(f"{source.id} has no language {code}. {did_you_mean(code, known)}")
    return int(tokenizer.convert_tokens_to_ids(known[code]))


def no_chat_template(source: ModelSource) -> InputError:
    return InputError(
        f"The model {source.id} has no chat template. Name a Jinja file in "
        "generation.chat_template, or set generation.chat: false to send plain text."
    )


def _cheapest(words: list[str], tokenizer: Any) -> tuple[list[str], int]:
    """Those of one token each, in the usual vocabularies, whether or not a space comes first."""

    def cost(word: str) -> int:
        forms = tokenizer([word, f" {word}"], add_special_tokens=False)["input_ids"]
        return max(map(len, forms))

    most = sorted(map(cost, words))[_FEWEST_WORDS - 1]
    return sorted((word for word in words if cost(word) <= most), key=cost, reverse=True), most


def _limit(job: PromptsJob) -> int:
    job.source.check_length(job.max_length)
    return job.max_length or job.source.most_tokens or 2**31


def _rows(job: PromptsJob, prompting: Prompting, tokenizer: Any) -> tuple[dict[str, Any], int]:
    asked, longest = job.generation.output_tokens or DEFAULT_OUTPUT_TOKENS, 0
    for line, text in zip(job.lines, job.texts, strict=True):
        tokens = len(ids_at(place := f"{job.file}:{line}", tokenizer, prompting.marked(text, 0)))
        if prompting.context_for(tokens, asked) > prompting.context_tokens:
            raise too_long(place, tokens, asked, prompting.context_tokens)
        longest = max(
            longest, prompting.context_for(tokens, max(asked, job.generation.answer_tokens))
        )
    return {"texts": job.texts, "output_tokens": [asked]}, longest


def _logged_rows(
    job: PromptsJob, log: Conversations, prompting: Prompting, tokenizer: Any
) -> tuple[dict[str, Any], int]:
    prompts, asked = LoggedPrompts.of(log, prompting), list[int]()
    scored = (prompt_ids(tokenizer, prompting.plain(text)) for text in job.texts)
    longest = max(map(len, scored)) + job.generation.answer_tokens
    for turn in log.turns:
        try:
            given = turn.input_tokens or len(prompt_ids(tokenizer, prompts.request(turn, 0)))
            asked.append(_answer_tokens(job, log, turn, tokenizer))
        except (InputError, TypeError, LookupError, AttributeError):  # which may quote its text
            raise InputError(
                f"{turn.place}: the chat template cannot write this request or its reply. Check "
                "their roles and calls, or name another in generation.chat_template."
            ) from None
        if given + asked[-1] > prompting.context_tokens:
            raise too_long(turn.place, given, asked[-1], prompting.context_tokens)
        longest = max(longest, given + asked[-1])
    return {"output_tokens": asked}, longest


def _answer_tokens(job: PromptsJob, log: Conversations, turn: Turn, tokenizer: Any) -> int:
    if turn.output_tokens:
        return turn.output_tokens
    if turn.reply is not None:
        reply = log.part(turn.reply)
        text = (reply.get("reasoning_content") or "") + reply_in(reply)
        return max(len(tokenizer.encode(text, add_special_tokens=False)), 1)
    limits = (log.part(turn.fields).get(key) for key in LIMIT_KEYS)
    return int(min([job.generation.output_tokens or DEFAULT_OUTPUT_TOKENS, *filter(None, limits)]))


def _trace_rows(job: PromptsJob, prompting: Prompting) -> tuple[dict[str, Any], int]:
    """A trace's input length counts the template and any shared prefix."""
    context, least = prompting.context_tokens, prompting.frame_tokens
    lengths = [(max(given, least), max(asked, 1)) for given, asked in job.trace]
    longest = max(map(sum, lengths))
    if longest > context and (least >= context or not job.generation.clip_trace):
        raise InputError(
            f"{job.file}: its longest request takes {longest:,} tokens, but the context holds "
            f"{context:,}. Raise model.max_length, or set generation.clip_trace: true."
        )
    outputs = [min(asked, context - least) for _, asked in lengths]
    inputs = [
        min(given, context - asked) for (given, _), asked in zip(lengths, outputs, strict=True)
    ]
    words = [prompting.words_within(tokens) for tokens in inputs]
    return {"filler_words": words, "output_tokens": outputs}, longest
