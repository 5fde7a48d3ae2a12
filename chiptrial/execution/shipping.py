"""The files that a node needs of a project.

A node mirrors this host's folders under a root of its own, so a relative path needs no change.
"""

import functools
import logging
import os
import threading
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from chiptrial.errors import InputError
from chiptrial.execution.node import Piece
from chiptrial.inputs.code_files import file_part, files_behind, files_under
from chiptrial.inputs.named_files import Named, keyed, named_paths, texts_in
from chiptrial.inputs.workload_data import WorkloadData
from chiptrial.models import source as models
from chiptrial.spec.base import file_sha256
from chiptrial.spec.workload.cluster import ClusterSettings
from chiptrial.spec.workload.reading import TrialSpec

log = logging.getLogger(__name__)

HUB_FOLDER = ".hub"
MESSAGE_BYTES = 32 * 2**20


def mirrored(path: Path) -> str:
    """Where a file lies on a node, from the mirror's root. A link is sent as its file."""
    return os.path.abspath(path).lstrip("/")  # noqa: PTH100  (resolve() would follow links)


class Shipment:
    """All candidates' threads share one. A run that sends nothing hashes nothing."""

    def __init__(
        self,
        project_id: str,
        spec: TrialSpec,
        data: WorkloadData,
        source: models.ModelSource,
        ships_hub_model: bool,
        own_sources: Mapping[str, models.ModelSource] | None = None,  # by candidate
    ) -> None:
        self.project_id, self.folder = project_id, spec.file.path.parent
        self._spec, self._data, self._source = spec, data, source
        self._own_sources = own_sources or {}
        sources = [source, *self._own_sources.values()]
        self.has_hub_model = ships_hub_model and any(each.folder is None for each in sources)
        self._named = [each for each in named_paths(spec) if not each.is_a_model]
        self._sha256 = functools.cache(file_sha256)
        self._locks: dict[str, threading.Lock] = {}
        found = {each.place for each in self._named}
        for index, name in enumerate((spec.workload.cluster or ClusterSettings()).ship):
            if ("cluster", "ship", str(index)) not in found:
                problem = f"names {name}. Give a file or folder that does not hold the workload."
                raise InputError(spec.file.problem(["cluster", "ship", index], problem))

    def lock(self, destination: str) -> threading.Lock:
        """Candidates on one node send in turn, since they share files."""
        return self._locks.setdefault(destination, threading.Lock())

    @functools.cached_property
    def everything(self) -> dict[str, Path]:
        """By its name on a node."""
        return self._with_shared(self._named, self._own_sources.values())

    def manifest(self, candidate: str) -> dict[str, str]:
        """The hash of each file that this candidate needs."""
        with self.lock("this host"):
            named = (each for each in self._named if each.concerns(candidate))
            files = self._with_shared(named, filter(None, [self._own_sources.get(candidate)]))
            return {name: self._sha256(path) for name, path in files.items()}

    def moved_texts(self, candidate: str, root: Path) -> dict[str, str]:
        """Each value of the workload that names a file by its absolute path, as read there."""
        texts = dict(texts_in(keyed(self._spec.workload.model_dump(mode="json"))))
        return {
            (text := texts[each.place]): f"{root / mirrored(each.path)}{text[len(each.stated) :]}"
            for each in self._named
            if each.stated[0] in "/~" and each.concerns(candidate)
        }

    def messages(self, names: Iterable[str]) -> Iterator[list[Piece]]:
        """Large files in parts and small ones together, so that memory stays bounded."""
        message: list[Piece] = []
        held_bytes = 0
        for piece in (piece for name in names for piece in self._pieces(name)):
            message.append(piece)
            if (held_bytes := held_bytes + len(piece.data)) >= MESSAGE_BYTES:
                yield message
                message, held_bytes = [], 0
        if message:
            yield message

    def _with_shared(
        self, named: Iterable[Named], sources: Iterable[models.ModelSource]
    ) -> dict[str, Path]:
        own = (file for each in named for file in files_behind(each.path, self.folder))
        return self._shared | _by_name(own) | self._files_of(sources)

    @functools.cached_property
    def _shared(self) -> dict[str, Path]:
        """The models, the datasets wherever they were fetched to, and the files that they list."""
        files = []
        for dataset in self._data.by_role.values():
            files += [*files_under(dataset.path), *dataset.images]
        return _by_name(files) | self._files_of([self._source, *self._local_updates()])

    def _files_of(self, sources: Iterable[models.ModelSource]) -> dict[str, Path]:
        files: dict[str, Path] = {}
        for source in sources:
            if source.folder:
                files |= _by_name(models.local_files(source).values())
            elif self.has_hub_model:
                files |= self._hub_files(source)
        return files

    def _local_updates(self) -> Iterator[models.ModelSource]:
        """The models on this disk that rolling updates go to."""
        for to in (fault.to for fault in self._spec.workload.faults):
            if to and to.id and self._spec.locate(file_part(to.id)).exists():
                try:
                    yield models.resolve(to.id, "", self._spec.locate(to.id))
                except InputError:  # a trial that needs it says so, and names its key
                    log.debug("%s is not sent", to.id, exc_info=True)

    def _hub_files(self, source: models.ModelSource) -> dict[str, Path]:
        """Laid out as the Hub's cache, so that a node needs neither the Hub nor a token."""
        workload = self._spec.workload
        snapshot = models.download(source, with_code=bool(workload.model.trust_remote_code))
        # Without the commit's list of files, the node would first spend a while on the Hub.
        listing = snapshot.parents[1].glob(f"trees/{source.commit}*")
        files = [*files_under(snapshot), *listing]
        return {f"{HUB_FOLDER}/{path.relative_to(snapshot.parents[2])}": path for path in files}

    def _pieces(self, name: str) -> Iterator[Piece]:
        path, offset = self.everything[name], 0
        with path.open("rb") as file:
            while len(data := file.read(MESSAGE_BYTES)) == MESSAGE_BYTES:
                yield Piece(name, offset, data, None)
                offset += len(data)
        yield Piece(name, offset, data, self._sha256(path), os.access(path, os.X_OK))


def _by_name(files: Iterable[Path]) -> dict[str, Path]:
    return {mirrored(path): path for path in files}
