"""A pipeline: the user's own steps around the model, and the services that they call."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, model_validator

from chiptrial.spec.base import Count, Setting, Spec, Text, digest
from chiptrial.spec.portable import comparable

# They become parts of variable names and metric labels.
PartName = Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]{0,39}$")]
Call = Annotated[str, Field(pattern=r"^.+\.py:[A-Za-z_]\w*$")]


class PipelineStep(Spec):
    #: The step's name in the report, in lower case.
    name: PartName
    #: The function or class to call, as `steps.py:name`.
    call: Call
    #: Keyword arguments for the function, or for the class's constructor.
    options: dict[str, Setting] = {}

    @property
    def file(self) -> str:
        return self.call.rpartition(":")[0]

    @property
    def attribute(self) -> str:
        return self.call.rpartition(":")[2]


class Dependency(Spec):
    """A service that is up already, or one that we start on the port that `{port}` becomes."""

    #: The service's name, in lower case. A fault refers to it by this name.
    name: PartName
    #: The address of a service that is running already. Give this or `command`.
    url: Annotated[str, Field(pattern=r"^https?://[^/@?#\s]+(/[^?#\s]*)?$")] | None = None
    #: A command that starts the service on 127.0.0.1 at `{port}`. In it, `{python}` is chiptrial's
    #: interpreter.
    command: Annotated[list[Text], Field(min_length=1)] | None = None

    @model_validator(mode="after")
    def _is_in_one_place(self) -> Self:
        if (self.url is None) == (self.command is None):
            raise ValueError("needs either url or command, and not both")
        if self.command and not any("{port}" in word for word in self.command):
            raise ValueError("needs {port} in its command, where the port to listen on goes")
        return self

    @property
    def variable(self) -> str:
        """Holds its URL in the environment of the steps."""
        return f"CHIPTRIAL_{self.name.upper()}_URL"


class Pipeline(Spec):
    #: The steps before the model, in order. Each returns the text for the next one.
    before: list[PipelineStep] = []
    #: The steps after the model, in order. Each checks or changes the model's output.
    after: list[PipelineStep] = []
    #: Services that the steps call. The steps find each in the variable `CHIPTRIAL_<NAME>_URL`.
    dependencies: list[Dependency] = []
    #: Other files or folders that the steps read. A change to one measures the candidates again.
    files: list[Text] = []
    #: How many requests a replica's steps work on at once, before the model and again after it.
    #: Raise it for thread-safe steps that wait.
    concurrency: Count = 1

    @model_validator(mode="after")
    def _has_distinct_parts(self) -> Self:
        if not self.steps:
            raise ValueError("needs a step under before or after")
        for names in ([s.name for s in self.steps], [d.name for d in self.dependencies]):
            if twice := next((name for name in names if names.count(name) > 1), None):
                raise ValueError(f"uses the name {twice} twice. Rename one")
        return self

    @property
    def steps(self) -> list[PipelineStep]:
        return [*self.before, *self.after]


class PipelineJob(Spec):
    """A pipeline, found on this host."""

    pipeline: Pipeline
    folder: Path  # the workload's
    content_sha256: str  # of its code and files
    start_s: float = 600  # what a dependency may take where no replica is being started
    urls: dict[str, str] = {}  # by dependency: where to reach it instead, such as through a proxy

    @property
    def sha256(self) -> str:
        """All that can change an answer or a timing, and no path."""
        return digest([comparable(self.pipeline.model_dump(mode="json")), self.content_sha256])

    def through(self, urls: dict[str, str]) -> Self:
        return self.model_copy(update={"urls": self.urls | urls})
