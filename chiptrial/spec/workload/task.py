"""What reading a workload must know of its task."""

from typing import ClassVar

from chiptrial.spec.base import Positive, Spec


class RequestSize(Spec):
    """What the dataset's average request holds, where cost is also given by that."""

    pairs: Positive | None = None
    audio_s: Positive | None = None


class TaskTraits:
    """The plain facts of an `MlTask`, which the readers below it go by."""

    name: ClassVar[str]
    metrics: ClassVar[tuple[str, ...]]
    metrics_without_labels: ClassVar[tuple[str, ...]] = ("agreement", "custom")
    takes_images: ClassVar[bool] = False  # a dataset is then a folder, or a table of paths
    takes_audio: ClassVar[bool] = False  # likewise
    takes_lists: ClassVar[bool] = False  # a cell may be a list or an object, which is read as JSON
    takes_several_columns: ClassVar[bool] = False
    generates_text: ClassVar[bool] = False  # so it has token gates, and a `generation` section

    @property
    def takes_files(self) -> bool:
        return self.takes_images or self.takes_audio
