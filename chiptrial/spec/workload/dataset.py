"""A dataset as a workload names it."""

import re
from typing import Annotated, Any

from pydantic import (
    Field,
    TypeAdapter,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    field_validator,
)

from chiptrial.spec.base import Spec, Text

SOURCE_KEYS = ("hub", "config", "repo", "revision")

_LOGIN = re.compile(r"https?://[^/]*@|://[^/@]*:[^/]*@|\?")


def is_url(repo: str) -> bool:
    """As git tells one, such as git@host:data.git, from a folder."""
    return ":" in repo.partition("/")[0]


def one_or_several(kind: Any) -> WrapValidator:
    """For `kind | list[kind]`, whose errors would else be reported once for each reading."""
    config: Any = None if isinstance(kind, type) else Spec.model_config
    one = TypeAdapter(kind, config=config)
    several = TypeAdapter(Annotated[list[kind], Field(min_length=1)], config=config)

    def validate(value: Any, _: ValidatorFunctionWrapHandler) -> Any:
        return (several if isinstance(value, list) else one).validate_python(value)

    return WrapValidator(validate)


class DatasetRef(Spec):
    #: A table, or a folder of images or clips. With `hub`, it may be a split, such as `validation`.
    path: Text
    #: The column that holds the model's input, or a list of columns for a task that takes several.
    input: Annotated[Text | list[Text], one_or_several(Text)]
    #: The column that holds the right answer. The metric `agreement` needs none.
    label: Text | None = None
    #: Whether the first row names the columns. If not, they are named by position, from 0.
    header: bool = True
    #: The encoding of those of its files that are not Unicode, such as `windows-1250`.
    encoding: Text | None = None
    #: A file of typical inputs for static int8 or fp8 quantisation. It has the same input column as
    #: `path`, and none of its rows.
    calibration: Text | None = None
    #: The labelled rows that a training workload learns from. None of them may be in `path`.
    train: Text | None = None
    #: A Great Expectations suite, as JSON, that the rows of `path` must meet.
    expectations: Text | None = None
    #: A dataset on the Hugging Face Hub, as `OWNER/NAME`. The paths then lie inside it.
    hub: Text | None = None
    #: Which configuration of that Hub dataset to use.
    config: Text | None = None
    #: The URL or folder of a git repository, with or without DVC. The paths then lie inside it.
    repo: Text | None = None
    #: A branch, tag or commit of `hub` or `repo`. With neither, it is one of the workload's own
    #: repository.
    revision: Text | None = None

    @field_validator("encoding")
    @classmethod
    def _is_a_text_encoding(cls, encoding: str | None) -> str | None:
        try:
            "a".encode(encoding or "utf-8")
        except (LookupError, ValueError):
            raise ValueError(
                f"cannot be {encoding!r}. Name an encoding, such as windows-1250 (Central "
                "European), windows-1251 (Cyrillic), windows-1252 (Western), shift_jis or gbk."
            ) from None
        return encoding

    @field_validator("config")
    @classmethod
    def _is_of_the_hub(cls, config: str | None, info: ValidationInfo) -> str | None:
        if config and info.data.get("hub", True) is None:
            raise ValueError("is for a dataset on the Hub. Add hub, or remove it.")
        return config

    @field_validator("repo")
    @classmethod
    def _can_be_recorded(cls, repo: str | None, info: ValidationInfo) -> str | None:
        if repo and info.data.get("hub"):
            raise ValueError("and hub each name a source. Keep one.")
        if repo and is_url(repo) and _LOGIN.search(repo):
            raise ValueError("holds a login. Remove it, and use SSH or git's credential helper.")
        return repo

    @property
    def paths(self) -> dict[str, str]:
        """By the key that names each."""
        stated = {"path": self.path, "calibration": self.calibration, "train": self.train}
        return {key: path for key, path in stated.items() if path}

    def is_fetched(self, key: str) -> bool:
        """Beside a Hub dataset, a calibration or training file of one's own begins with ./"""
        if self.hub:
            return key == "path" or not self.paths[key].startswith(("./", "../", "/", "~"))
        return bool(self.repo or self.revision)

    @property
    def inputs(self) -> list[str]:
        return self.input if isinstance(self.input, list) else [self.input]

    @property
    def columns(self) -> list[str | None]:
        return [*self.inputs, self.label]


class DatasetOrigin(Spec):
    """Where a dataset was fetched from, as a record has it."""

    source: str  # hf://datasets/OWNER/NAME, or a repository; "." is the workload's own
    revision: str  # as asked for
    commit: str
