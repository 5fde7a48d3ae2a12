"""Runs one replica from a folder that `chiptrial deploy` wrote, as the trial ran it."""

import signal
import sys
from pathlib import Path
from typing import Self

from pydantic import ValidationError

from chiptrial.errors import CandidateError, InputError
from chiptrial.serve.config import ReplicaConfig, check_readback
from chiptrial.serve.replicas import Replica, deployed
from chiptrial.spec.base import Spec
from chiptrial.spec.builds import ServedFiles
from chiptrial.spec.candidate import Deployment
from chiptrial.spec.workload.pipeline import Pipeline, PipelineJob
from chiptrial.targets.base import ModelJob
from chiptrial.targets.registry import find_target

DEPLOYMENT_FILE, REQUIREMENTS_FILE = "deployment.json", "requirements.txt"
PREPARED, EXPORT, BUILT, WORKLOAD = "prepared", "export", "built", "workload"
_POLL_S = 0.5


class Deployed(Spec):
    """What `deployment.json` holds."""

    format_version: int = 1
    record: str
    candidate: str
    task: str
    deployment: Deployment
    pipeline: Pipeline | None
    python_version: str
    versions: dict[str, str]  # of the packages that its measurements rest on
    start_s: float
    files: ServedFiles

    @classmethod
    def read(cls, folder: Path) -> Self:
        file, remedy = folder / DEPLOYMENT_FILE, "Write it again with `chiptrial deploy`."
        try:
            found = cls.model_validate_json(file.read_bytes())
        except OSError:
            raise InputError(f"{folder} has no {DEPLOYMENT_FILE}. {remedy}") from None
        except ValidationError as error:
            first = error.errors()[0]
            key = ".".join(map(str, first["loc"])) or "its JSON"
            raise InputError(f"{file}: {key} is wrong ({first['msg']}). {remedy}") from None
        if lost := next((n for n in found.files.sha256 if not (folder / n).is_file()), None):
            raise InputError(f"{folder / lost} is missing. {remedy}")
        return found

    def config(self, folder: Path, host: str, port: int, python: str | None) -> ReplicaConfig:
        deployment, beside = (
            self.deployment.model_copy(update={"python": python}),
            folder / WORKLOAD,
        )
        keys = find_target(deployment.target, self.task).file_settings
        job = ModelJob(
            deployment=deployment,
            prepared=folder / PREPARED,
            model=folder / self.files.model,
            files={k: beside / str(each) for k, each in deployment.settings.items() if k in keys},
            task=self.task,
            listens_on=host,
        )
        pipeline = self.pipeline and PipelineJob(
            pipeline=self.pipeline, folder=beside, content_sha256="", start_s=self.start_s
        )
        return ReplicaConfig(
            job=job, built=folder / BUILT, folder=beside, pipeline=pipeline, port=port
        )


def serve(folder: Path, host: str, port: int, python: str | None = None) -> None:
    """Until it is told to stop. Raises CandidateError if the server does not start, or dies."""
    found = Deployed.read(folder)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # so that its server is stopped in order
    with deployed(found.config(folder.absolute(), host, port, python), found.start_s) as replica:
        check_readback(replica.status(found.start_s).readback, found.deployment)
        print(f"{found.candidate} is ready at http://{host}:{port}", flush=True)
        while True:
            replica.check_alive(_POLL_S)
            _pass_on_log(replica)


def _pass_on_log(replica: Replica) -> None:
    """And empty it, since it would grow for months."""
    with replica.log_file.open("r+", errors="replace") as log:
        if text := log.read():
            log.truncate(0)
            print(text, end="", file=sys.stderr, flush=True)


if __name__ == "__main__":
    try:
        serve(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]))
    except (CandidateError, InputError) as problem:
        sys.exit(str(problem))
