"""Images in chat messages: how a row holds them, and how a model's processor reads them."""

import base64
import re
from pathlib import Path
from typing import Any

from chiptrial.errors import InputError
from chiptrial.models.images import decode

Message = dict[str, Any]

_DATA_URL = re.compile(r"data:image/[\w.+-]+;base64,")
# By how a file begins in base64. Hosted models take these, and check the type that is stated.
_TYPES = {"/9j/": "jpeg", "iVBO": "png", "R0lG": "gif", "UklG": "webp", "Qk": "bmp"}
_TYPES |= {"SUkq": "tiff", "TU0A": "tiff", "UD": "x-portable-anymap"}


def image_part(row: str) -> dict[str, Any]:
    """Of a file in base64."""
    kind = next((kind for opening, kind in _TYPES.items() if row.startswith(opening)), "jpeg")
    return {"type": "image_url", "image_url": {"url": f"data:image/{kind};base64,{row}"}}


def media_in(messages: list[Message]) -> list[dict[str, Any]]:
    """The parts that are not text."""
    lists = (each["content"] for each in messages if isinstance(each.get("content"), list))
    return [part for parts in lists for part in parts if not _is_text(part)]


def without_media(message: Message) -> Message:
    """With a word in the place of each."""
    if not isinstance(parts := message.get("content"), list):
        return message
    stand_in = {"type": "text", "text": "[image]"}
    return message | {"content": [part if _is_text(part) else stand_in for part in parts]}


def image_problem(messages: list[Message]) -> str:
    for number, part in enumerate(media_in(messages), start=1):
        try:
            _image_in(part)
        except InputError as error:
            return f"image {number} {error}"
    return ""


def _is_text(part: dict[str, Any]) -> bool:
    return part.get("type", "text") in ("text", "refusal")


def _image_in(part: dict[str, Any]) -> Any:
    """No URL is fetched: the download would be timed, and its content could change."""
    stated = part.get("image_url")
    url = stated.get("url") if isinstance(stated, dict) else None
    if part.get("type") != "image_url" or not isinstance(url, str) or not _DATA_URL.match(url):
        raise InputError(
            'is not in the request itself. Write it as {"type": "image_url", "image_url": '
            '{"url": "data:image/png;base64,..."}}.'
        )
    try:
        return decode(base64.b64decode(url.partition(",")[2], validate=True))
    except ValueError:
        raise InputError("is not valid base64. Encode the file again.") from None
    except InputError as error:
        raise InputError(f"{error}. Replace it, or remove the request.") from None


def load_processor(name: str | Path, revision: str | None = None) -> Any:
    """With Pillow on every host: torchvision resizes to other pixels, where it is installed."""
    from transformers import AutoProcessor

    return AutoProcessor.from_pretrained(
        name, revision=revision, backend="pil", trust_remote_code=False
    )


class ImageTokenizer:
    """A vision model's tokenizer, which also gives each image of a request its tokens."""

    def __init__(self, processor: Any, template: str) -> None:
        self._processor, self._template = processor, template

    def __getattr__(self, name: str) -> Any:
        return getattr(self._processor.tokenizer, name)

    def __len__(self) -> int:
        return len(self._processor.tokenizer)

    def __call__(self, *texts: Any, **how: Any) -> Any:
        return self._processor.tokenizer(*texts, **how)

    def inputs(self, messages: list[Message], tools: Any) -> dict[str, Any]:
        """The model's, for a batch of this one request."""
        found = self._processor.apply_chat_template(
            [each | {"content": self._parts(each.get("content") or "")} for each in messages],
            chat_template=self._template,
            tools=tools,
            add_generation_prompt=True,
            tokenize=True,
            return_dict=True,
            return_tensors="pt",
        )
        return dict(found)

    def _parts(self, content: str | list[dict[str, Any]]) -> list[dict[str, Any]]:
        """Such a model's template may read nothing of a content that is no list."""
        parts = [{"text": content}] if isinstance(content, str) else content
        return [self._text(part) if _is_text(part) else self._image(part) for part in parts]

    def _text(self, part: dict[str, Any]) -> dict[str, Any]:
        text, token = str(part.get("text", "")), getattr(self._processor, "image_token", None)
        if token and str(token) in text:
            raise InputError(f"A text holds {token}, which the template writes itself. Remove it.")
        return {"type": "text", "text": text}

    def _image(self, part: dict[str, Any]) -> dict[str, Any]:
        try:
            return {"type": "image", "image": _image_in(part)}
        except InputError as error:
            raise InputError(f"An image {error}") from None
