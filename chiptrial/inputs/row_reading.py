"""A task's say in how its datasets are read."""

import importlib.util
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from chiptrial.errors import InputError
from chiptrial.spec.workload.task import TaskTraits

if TYPE_CHECKING:  # a replica imports this file, and has none of the readers' libraries
    from chiptrial.inputs.datasets import Dataset


class RowReading(TaskTraits):
    extra: ClassVar[str] = ""  # chiptrial's, which installs `packages`
    packages: ClassVar[Mapping[str, str]] = {}  # that it needs beyond the core, by module

    def check_installed(self) -> None:
        lacking = [p for name, p in self.packages.items() if not importlib.util.find_spec(name)]
        if lacking:
            extra = f", which chiptrial's extra `{self.extra}` holds" if self.extra else ""
            raise InputError(
                f"{self.name} needs more packages{extra}: pip install {' '.join(lacking)}"
            )

    def read_own_format(
        self, path: Path, with_labels: bool, encoding: str | None
    ) -> "Dataset | None":
        """None for a file that is a table."""
        return None

    def arranged(self, dataset: "Dataset", columns: Sequence[str]) -> "Dataset":
        """As the task takes it, from the rows of a file. Raises InputError, with the row."""
        return dataset
