"""A workload's requests: their prompts, their bodies in the OpenAI API, and their tokens."""

import random
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, Self

import orjson

from chiptrial.errors import InputError
from chiptrial.ml_tasks.text_generation.architectures import Architecture
from chiptrial.ml_tasks.text_generation.images import ImageTokenizer, load_processor
from chiptrial.spec.base import Setting, Spec
from chiptrial.spec.workload.conversations import LIMIT_KEYS, request_of
from chiptrial.spec.workload.generation import Generation

PROMPTING_FILE = "prompting.json"
TEMPLATE_FILE = "chat_template.jinja"
MARK_BITS = 24  # of the number that a load request opens with

# Common words, each a single token in the usual vocabularies.
WORDS = (  # noqa: SIM905
    "time year people way day man thing woman life child world school state family student group "
    "country problem hand part place case week company system program question work night point "
    "home water room mother area money story fact month lot right study book eye job word side "
    "kind head house service friend father power hour game line end member law car city name team"
).split()

Prompt = dict[str, Any]  # a request's `messages`, or its `prompt`
Dispensable = Literal["ignore_eos", "temperature", "stream_options"]
TOKENIZER_FOLDER = "tokenizer"
PROCESSOR_FOLDER = "processor"  # in its place, for a model that reads images
_SYSTEM = ("system", "developer")
STREAMING = {"stream": True, "stream_options": {"include_usage": True}}


class Prompting(Spec):
    """A load request is a row of `texts`, or following a trace of `filler_words`, or a log's."""

    generation: Generation
    model_id: str
    commit: str
    context_tokens: int
    words: list[str]  # plain ones, the costliest in tokens first
    word_tokens: int  # what the costliest takes
    frame_tokens: int = 0  # of a load request with an empty text
    texts: list[str] = []
    filler_words: list[int] = []
    output_tokens: list[int] = []  # one for all rows, or one for each
    architecture: Architecture = "decoder"
    opening: list[int] = []  # the tokens that a decoder after an encoder starts from

    @classmethod
    def read(cls, prepared: Path) -> Self:
        return cls.model_validate_json((prepared / PROMPTING_FILE).read_bytes())

    @property
    def rows(self) -> int:
        return len(self.texts or self.filler_words)

    @property
    def path(self) -> str:
        return "/v1/chat/completions" if self.generation.chat else "/v1/completions"

    def asked_tokens(self, row: int) -> int:
        return self.output_tokens[row % len(self.output_tokens)]

    def context_for(self, prompt_tokens: int, output_tokens: int) -> int:
        """An encoder and its decoder each count their own positions."""
        if self.architecture == "encoder_decoder":
            return max(prompt_tokens, len(self.opening) + output_tokens)
        return prompt_tokens + output_tokens

    def plain(self, text: str) -> Prompt:
        """A row's own system prompt takes the place of the workload's."""
        if not self.generation.chat:
            return {"prompt": (self.generation.prefix or "") + text}
        request = request_of(text) or {"messages": [{"role": "user", "content": text}]}
        if self.generation.prefix:
            open_with(self.generation.prefix, request["messages"][-1])
        if (system := self.generation.system) and request["messages"][0]["role"] not in _SYSTEM:
            request["messages"].insert(0, {"role": "system", "content": system})
        return request

    def marked(self, text: str, mark: int) -> Prompt:
        """The mark follows what the workload says is shared, so no cache can hold more."""
        reuse, opening = self.generation.prefix_reuse, f"{spelled(mark, self.words)}. "
        if reuse and reuse.tokens:
            shared = self.filler(reuse.tokens // self.word_tokens, -1 - mark % reuse.groups)
            opening = f"{shared} {opening}"
        if not self.generation.chat:
            return self.plain(opening + text)
        messages = (request := self.plain(text))["messages"]
        unshared = (each for each in messages if reuse is None or each["role"] not in _SYSTEM)
        open_with(opening, next(unshared, messages[-1]))
        return request

    def row_text(self, row: int) -> str:
        return self.texts[row] if self.texts else self.filler(self.filler_words[row], row)

    def row_words(self, row: int) -> int:
        """Those after a load request's mark, which a server must read whatever it has cached."""
        if self.texts and (request := request_of(self.texts[row])):
            last = request["messages"][-1].get("content")
            return len(last.split()) if isinstance(last, str) else 0
        words = len(self.texts[row].split()) if self.texts else self.filler_words[row]
        generation = self.generation
        opens_with_mark = generation.chat and generation.prefix_reuse is None
        return words + len((generation.system or "").split()) if opens_with_mark else words

    def filler(self, words: int, seed: int = 0) -> str:
        return " ".join(random.Random(seed).choices(self.words, k=words))

    def words_within(self, prompt_tokens: int) -> int:
        """How many words make a load request of about this length, and no longer."""
        return max((prompt_tokens - self.frame_tokens) // self.word_tokens, 0)


def open_with(opening: str, message: dict[str, Any]) -> None:
    if isinstance(content := message.get("content") or "", list):
        message["content"] = [{"type": "text", "text": opening}, *content]
    else:
        message["content"] = opening + content


def spelled(mark: int, words: Sequence[str]) -> str:
    digits, left = [], 2**MARK_BITS - 1
    while left:
        mark, digit = divmod(mark, len(words))
        digits.append(words[digit])
        left //= len(words)
    return " ".join(digits)


class Bodies(Spec):
    model: str = "model"
    limit_key: str = "max_tokens"
    least_tokens: int = 1  # the lowest limit that the server is known to take
    ends_own_answers: bool = False  # under load too, as another model does
    omit: list[Dispensable] = []
    when_timed: dict[str, Setting] = {}  # a server's own parameters
    extra: dict[str, Any] = {}  # the user's, in every request. A null takes a key out

    def timed(self, prompt: Prompt, tokens: int) -> bytes:
        """A stream of exactly this many tokens, so that every candidate does the same work."""
        if self.ends_own_answers:
            otherwise = None if "messages" in prompt else tokens  # plain text may never end
            limit = next(filter(None, map(prompt.get, LIMIT_KEYS)), otherwise)
            return self.whole(prompt | STREAMING, limit)
        forced = {} if _ends_by_grammar(prompt) else {"ignore_eos": True}
        return self.whole(prompt | STREAMING | forced | self.when_timed, tokens)

    def whole(self, fields: dict[str, Any], tokens: int | None) -> bytes:
        body = {"model": self.model, "temperature": 0, **fields, **self.extra}
        body = {key: value for key, value in body.items() if key not in (*self.omit, *LIMIT_KEYS)}
        body[self.limit_key] = tokens
        return orjson.dumps({key: value for key, value in body.items() if value is not None})


def _ends_by_grammar(prompt: Prompt) -> bool:
    """A schema or a required call allows nothing after its end."""
    is_free_text = prompt.get("response_format") in (None, {"type": "text"})
    return not is_free_text or prompt.get("tool_choice") not in (None, "auto", "none")


def load_tokenizer(prepared: Path) -> Any:
    from transformers import AutoTokenizer

    if (folder := prepared / PROCESSOR_FOLDER).exists():
        processor = load_processor(folder)
        processor.tokenizer.model_max_length = 2**31
        return ImageTokenizer(processor, (prepared / TEMPLATE_FILE).read_text())
    tokenizer = AutoTokenizer.from_pretrained(prepared / TOKENIZER_FOLDER, trust_remote_code=False)
    tokenizer.model_max_length = 2**31  # lengths are checked against the context, with a remedy
    if (template := prepared / TEMPLATE_FILE).exists():
        tokenizer.chat_template = template.read_text()
    return tokenizer


def prompt_ids(tokenizer: Any, prompt: Prompt) -> list[int]:
    """With the tokens that stand for its images."""
    return list(model_inputs(tokenizer, prompt)["input_ids"])


def ids_at(place: str, tokenizer: Any, prompt: Prompt) -> list[int]:
    """Of a row, which any error then names."""
    try:
        return prompt_ids(tokenizer, prompt)
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def model_inputs(tokenizer: Any, prompt: Prompt) -> dict[str, Any]:
    """`input_ids` as a list, and for a model that reads images, its processor's other tensors."""
    from jinja2 import TemplateError

    if "messages" not in prompt:
        return {"input_ids": tokenizer.encode(prompt["prompt"])}
    sees = isinstance(tokenizer, ImageTokenizer)
    prompt = _for_template(prompt, keeps_parts=sees)
    try:
        if sees:
            found = tokenizer.inputs(prompt["messages"], prompt.get("tools"))
            return {**found, "input_ids": found["input_ids"][0].tolist()}
        text = tokenizer.apply_chat_template(
            prompt["messages"], prompt.get("tools"), add_generation_prompt=True, tokenize=False
        )
    except TemplateError as error:
        raise InputError(
            f"The chat template fails on this workload's messages ({error}). If it takes no system "
            "message, remove generation.system; else name another in generation.chat_template."
        ) from None
    return {"input_ids": tokenizer.encode(text, add_special_tokens=False)}  # the template has them


def _for_template(request: Prompt, keeps_parts: bool) -> Prompt:
    """As servers hand it to a chat template: texts joined, and the arguments of calls parsed."""
    plain: Prompt = orjson.loads(orjson.dumps(request))
    for message in plain["messages"]:
        if isinstance(content := message.get("content") or "", list) and not keeps_parts:
            content = "\n".join(part.get("text", "") for part in content)
        message["content"] = content
        for function in (call.get("function") or {} for call in message.get("tool_calls") or ()):
            function["arguments"] = _parsed(function.get("arguments"))
    return plain


def _parsed(arguments: Any) -> Any:
    try:
        return orjson.loads(arguments or "{}")
    except ValueError:
        return arguments


def too_long(place: str, prompt_tokens: int, output_tokens: int, context_tokens: int) -> InputError:
    """Never cut a prompt: its score would be that of another question."""
    return InputError(
        f"{place}: this prompt takes {prompt_tokens:,} tokens and its answer {output_tokens:,}, "
        f"but the context holds {context_tokens:,}. Shorten or remove it, or raise "
        "model.max_length if the model allows."
    )
