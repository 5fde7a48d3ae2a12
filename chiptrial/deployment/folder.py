"""Writes a record's winner as a folder. Each file is found by the hash that its evidence gives."""

import contextlib
import shutil
import tempfile
from collections.abc import Generator, Iterator
from pathlib import Path

from chiptrial.deployment.chosen import Chosen
from chiptrial.deployment.manifests import write_manifests
from chiptrial.errors import InputError, first_of
from chiptrial.execution.cache import StageCache, hashes_in, source_files
from chiptrial.execution.environments import package_of
from chiptrial.inputs.code_files import file_part
from chiptrial.masking import MASK
from chiptrial.ml_tasks.text_generation.prompting import PROMPTING_FILE, Prompting
from chiptrial.models import source as models
from chiptrial.serve.deployed import BUILT, DEPLOYMENT_FILE, PREPARED, WORKLOAD, Deployed
from chiptrial.spec.base import file_sha256
from chiptrial.spec.builds import ServedFiles
from chiptrial.tracking.registered_models import fetch_registered
from chiptrial.trial.served import builds_folder, is_of_a_checkpoint
from chiptrial.watch.pinning import origin_of
from chiptrial.watch.versions import is_hub_commit, registered_as


def write_deployment(chosen: Chosen, project: Path, out: Path) -> None:
    """Whole or not at all."""
    deployed = _described(chosen)
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"--out {out} is not empty. Name a new folder, or remove that one.")
    out.absolute().parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".chiptrial-", dir=out.absolute().parent) as scratch:
        draft = Path(scratch, "draft")
        for part in (BUILT, WORKLOAD):
            (draft / part).mkdir(parents=True)
        _gather(chosen, deployed.files, project, draft)
        _leave_out_prompts(draft / PREPARED)
        for name, file in source_files().items():
            _copy(file, draft / "chiptrial" / name)
        (draft / DEPLOYMENT_FILE).write_text(deployed.model_dump_json(indent=2) + "\n")
        write_manifests(chosen, deployed, draft)
        draft.replace(out)


def _described(chosen: Chosen) -> Deployed:
    about, workload, name = chosen.evidence.about, chosen.stored.workload, chosen.result.name
    if "url" in about.deployment.settings or chosen.offer.api:
        raise InputError(f"{name} is a service at a URL, so there is nothing to deploy.")
    if not (about.served and about.environment and about.build):
        raise InputError(
            f"The evidence of {name} does not list the files that served it. Run the workload "
            "again, which reuses the measurements that are cached, and deploy the new record."
        )
    if MASK in f"{about.deployment.settings} {workload.pipeline}":
        raise InputError(
            f"The record masks a secret that was typed into {name}'s command or the pipeline. "
            "Give it by a variable instead, and run the workload again."
        )
    if outside := [Path(each).name for each in about.served.sha256 if ".." in Path(each).parts]:
        raise InputError(
            f"{name} reads {first_of(outside, 3)} from outside the workload's folder. Move that "
            "there, name it by a relative path, and run the workload again."
        )
    packages, measured = about.environment.packages, map(package_of, about.build.versions)
    return Deployed(
        record=chosen.stored.record.id,
        candidate=name,
        task=workload.task,
        deployment=about.deployment.model_copy(update={"python": None}),
        pipeline=workload.pipeline,
        python_version=about.environment.python.rpartition(".")[0],
        versions={each: packages[each] for each in (*measured, "tokenizers") if each in packages},
        start_s=workload.timeouts.start_s,
        files=about.served,
    )


def _gather(chosen: Chosen, files: ServedFiles, project: Path, draft: Path) -> None:
    lacking = dict(files.sha256)
    if not all(map(models.is_inside, lacking)):
        raise InputError("Its evidence names a file outside a deployment's folder. Measure again.")
    with contextlib.closing(_likely_files(chosen, lacking, project)) as likely:
        for file in filter(Path.is_file, likely):
            found = file_sha256(file)
            for place in [place for place, sha256 in lacking.items() if sha256 == found]:
                _copy(file, draft / place)
                del lacking[place]
            if not lacking:
                return
    raise InputError(
        f"This project does not have {first_of(sorted(lacking), 3)} as {chosen.result.name} was "
        "measured with it. Deploy from the project that made the record, with its files as they "
        "were. After `chiptrial clean`, or with imported evidence, run the workload again."
    )


def _likely_files(
    chosen: Chosen, lacking: dict[str, str], project: Path
) -> Generator[Path, None, None]:
    """The nearest first. `lacking` shrinks meanwhile, so nothing is fetched without need."""
    beside, cache = origin_of(chosen.stored, project).parent, StageCache(project)
    yield from [builds_folder(project) / sha256 for sha256 in lacking.values()]
    yield from [beside / p.removeprefix(f"{WORKLOAD}/") for p in lacking if p.startswith(WORKLOAD)]
    for folder in map(cache.folder, sorted(cache.entries())):
        hashes = hashes_in(folder).items()
        yield from (folder / name for name, sha256 in hashes if sha256 in lacking.values())
    for source in _checkpoints(chosen, project, beside):
        if not any(map(is_of_a_checkpoint, lacking)):
            return
        with_code = bool(chosen.stored.workload.model.trust_remote_code)
        if source.folder:
            yield from models.local_files(source).values()
        else:
            yield from models.checkpoint_files(models.download(source, with_code)).values()


def _checkpoints(chosen: Chosen, project: Path, beside: Path) -> Iterator[models.ModelSource]:
    """Its model, and any other that its settings pin."""
    context, settings = chosen.stored.record.context, chosen.result.deployment.settings
    for name, commit in (("checkpoint", "revision"), ("draft_model", "draft_revision")):
        if name in settings and commit in settings:
            yield models.ModelSource(
                id=str(settings[name]), commit=str(settings[commit]), config={}
            )
    model = context.model_of(chosen.result.name)
    if is_hub_commit(model.commit):
        yield models.ModelSource(id=model.id, commit=model.commit, config={})
    elif model.id.startswith(models.REGISTRY_PREFIX):
        found = registered_as(project, model, context.created_at)
        is_a_uri = found.startswith(models.REGISTRY_PREFIX)
        yield models.resolve(
            found, "", fetch_registered(project, found) if is_a_uri else Path(found)
        )
    elif (beside / file_part(model.id)).exists():
        yield models.resolve(model.id, "", beside / model.id)


def _leave_out_prompts(prepared: Path) -> None:
    """They are the dataset's, which no server reads and no image should hold."""
    if (prepared / PROMPTING_FILE).exists():
        prompting = Prompting.read(prepared).model_copy(update={"texts": []})
        (prepared / PROMPTING_FILE).write_text(prompting.model_dump_json())


def _copy(file: Path, to: Path) -> None:
    to.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(file, to)
    to.chmod(0o755 if file.stat().st_mode & 0o100 else 0o644)  # a container's user reads them
