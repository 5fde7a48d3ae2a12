"""What is on trial: the workload with its data read and its model pinned."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import ValidationError

from chiptrial.errors import CandidateError, InputError
from chiptrial.inputs.pipeline_files import find_pipeline
from chiptrial.inputs.workload_data import WorkloadData
from chiptrial.meters.spending import UNLIMITED_TOKENS, Account, SpendCap, Tariff
from chiptrial.ml_tasks import find_task
from chiptrial.ml_tasks.base import MlTask
from chiptrial.models.source import ModelSource, UnfetchedError
from chiptrial.spec.base import digest, file_sha256
from chiptrial.spec.candidate import Candidate, Deployment
from chiptrial.spec.evidence.schema import Conditions, conditions_of
from chiptrial.spec.prices.schema import Offer, Prices
from chiptrial.spec.profiles import Profile
from chiptrial.spec.workload.pipeline import PipelineJob
from chiptrial.spec.workload.reading import TrialSpec
from chiptrial.spec.workload.schema import SettingsSearch, Workload
from chiptrial.spec.workload.task import RequestSize
from chiptrial.targets.base import BaseTarget
from chiptrial.targets.registry import find_target, model_problem
from chiptrial.targets.screening.candidate import TENSOR_PARALLEL, screen_candidate


@dataclass(frozen=True)
class TrialContext:
    spec: TrialSpec
    data: WorkloadData
    profile: Profile
    source: ModelSource
    cap: SpendCap | None = None
    shared: "TrialContext | None" = None  # the workload's, if this is of a candidate's own model
    held_peak_rps: float | None = None  # an audit's, in place of what the capacity would give

    def of(self, candidate: str) -> "TrialContext":
        """This one, unless the candidate has a model of its own, which is then pinned."""
        if candidate not in self._own and (spec := self.spec.with_own_models.get(candidate)):
            pinned = open_context(spec, self.data, self.profile).source
            self._own[candidate] = replace(self, spec=spec, source=pinned, shared=self)
        return self._own.get(candidate, self)

    @functools.cached_property
    def _own(self) -> dict[str, "TrialContext"]:
        return {}

    @property
    def own_sources(self) -> dict[str, ModelSource]:
        """By candidate."""
        return {name: self.of(name).source for name in self.spec.with_own_models}

    @property
    def workload(self) -> Workload:
        return self.spec.workload

    @property
    def prices(self) -> Prices:
        return self.spec.prices

    @property
    def task(self) -> MlTask:
        return find_task(self.workload.task)

    @functools.cached_property
    def requests(self) -> list[str]:
        """The rows that load runs send."""
        return self.task.requests(self.spec, self.data, self.source)

    @functools.cached_property
    def request_size(self) -> RequestSize | None:
        return self.task.request_size(self.data.evaluation)

    @functools.cached_property
    def requests_sha256(self) -> str:
        return digest(self.requests)

    @functools.cached_property
    def inputs_sha256(self) -> dict[str, str]:
        """Of the files that shape every candidate's measurements, beside the model and dataset."""
        workload = self.workload
        files = self.task.other_files(self.spec)
        hashes = {key: file_sha256(path) for key, path in files.items()}
        for gate in workload.gates.quality_gates:
            if gate.dataset:
                hashes[f"gates.{gate.result_name}.dataset"] = self.data.gates[gate.name].sha256
        for name, sha256 in self.task.scoring_sha256(self.spec).items():
            hashes[f"gates.{name}.scoring"] = sha256
        if self.data.train:
            hashes["dataset.train"] = self.data.train.sha256
        if self.data.calibration:
            hashes["dataset.calibration"] = self.data.calibration.sha256
        if self.pipeline:
            hashes["pipeline"] = self.pipeline.sha256
        return hashes

    @functools.cached_property
    def pipeline(self) -> PipelineJob | None:
        return find_pipeline(self.spec)

    @property
    def folder(self) -> Path:
        """The workload's."""
        return self.spec.file.path.absolute().parent

    def rejection_of(self, candidate: Candidate) -> str | None:
        """Why the model's config alone rules it out, before any host is asked."""
        if problem := self.model_problem(candidate):
            return problem
        return None if self.parallel_sizes(candidate) else self._screened(candidate)

    def model_problem(self, candidate: Candidate) -> str:
        """Why its target takes no such model, on any device."""
        config = self.of(candidate.name).source.config
        return model_problem(candidate.target, self.workload.work, config)

    def parallel_sizes(self, candidate: Candidate) -> list[int]:
        """Those of the search that can hold its model, and that each of its nodes can hold."""
        search, most = self.workload.search, min(each.devices for each in self.offers_of(candidate))
        if not search or candidate.target not in TENSOR_PARALLEL or candidate.device == "cpu":
            return []
        return [
            size
            for size in sorted(set(search.devices_per_replica))
            if size <= most
            if not self._screened(candidate.model_copy(update={"devices_per_replica": size}))
        ]

    def offers_of(self, candidate: Candidate) -> list[Offer]:
        return [offer for offer in self.prices.offers if offer.id in candidate.offers]

    def _screened(self, candidate: Candidate) -> str | None:
        config, max_length = self.of(candidate.name).source.config, self.workload.model.max_length
        return screen_candidate(candidate, self.offers_of(candidate), config, max_length)

    def tariff_of(self, offers: Sequence[Offer]) -> Tariff | None:
        """The dearest of each price, since it is not known which hosted API's account is billed."""
        rate = self.prices.exchange_rate
        tariffs = [dict(Tariff.of(each.api, rate(each) or 1)) for each in offers if each.api]
        if not tariffs:
            return None
        tariff = Tariff(**{kind: max(each[kind] for each in tariffs) for kind in tariffs[0]})
        if self.task.generates_text:
            return tariff
        demand = self.workload.demand  # its tokens are not counted, and the demand states them
        return Tariff(request=tariff.cost(demand.input_tokens, demand.output_tokens))

    def account_of(self, candidate: str, offers: Sequence[Offer]) -> Account | None:
        if self.cap is None or (tariff := self.tariff_of(offers)) is None:
            return None
        tokens = max(self.workload.model.max_length or 0, UNLIMITED_TOKENS)
        return Account(candidate=candidate, cap=self.cap, tariff=tariff, unlimited_tokens=tokens)

    @property
    def conditions(self) -> Conditions:
        shared = self.shared or self
        return conditions_of(
            shared.workload,
            self.profile,
            self.source.commit,
            self.data.evaluation.sha256,
            inputs_sha256=shared.inputs_sha256,
        )


def open_context(
    spec: TrialSpec, data: WorkloadData, profile: Profile, cap: SpendCap | None = None
) -> TrialContext:
    """Pin the model. Only its config is fetched."""
    with blaming_the_model(spec):
        return TrialContext(spec, data, profile, find_task(spec.workload.task).pin(spec), cap)


@contextlib.contextmanager
def blaming_the_model(spec: TrialSpec) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        kind = UnfetchedError if isinstance(error, UnfetchedError) else InputError
        raise kind(spec.file.problem(spec.model_at, f"is unusable. {error}")) from error


def check_targets(spec: TrialSpec, only: Sequence[str] = ()) -> list[str]:
    """Raise for settings that a target does not take, and warn of a target that is not here."""
    find_pipeline(spec)
    problems: list[str] = []
    warnings = []
    targets: list[tuple[Deployment, BaseTarget]] = []
    for index, candidate in enumerate(spec.workload.candidates):
        try:
            target = find_target(candidate.target, spec.workload.work)
            at = ("candidates", index, "settings")
            spec.file.parse(target.Settings, candidate.settings, at)
            targets.append((candidate, target))
            if not only or candidate.name in only:  # the others' files may be on other hosts
                setting_files(spec, index, target.file_settings)
        except CandidateError as error:
            problem = f"cannot be measured here. {error}"
            warnings.append(spec.file.problem(["candidates", index, "target"], problem))
        except InputError as error:
            problems += error.problems
    if problems := problems or list(_search_problems(spec, targets)):
        raise InputError(*problems)
    return warnings


def _search_problems(
    spec: TrialSpec, targets: list[tuple[Deployment, BaseTarget]]
) -> Iterator[str]:
    search = spec.workload.search or SettingsSearch()
    known = sorted({key for _, target in targets for key in target.serving_settings})
    splits = any(each.target in TENSOR_PARALLEL and each.device != "cpu" for each, _ in targets)
    if search.devices_per_replica and not splits:
        problem = f"is for {' and '.join(TENSOR_PARALLEL)} on accelerators. Remove it."
        yield spec.file.problem(["search", "devices_per_replica"], problem)
    for key, values in search.settings.items():
        at = ["search", "settings", key]
        if key not in known:
            remedy = f"Use one of: {', '.join(known)}." if known else "Remove it."
            yield spec.file.problem(at, f"is not one that a candidate here can search. {remedy}")
        for deployment, target in targets:
            try:
                for value in values if key in target.serving_settings else []:
                    target.Settings.model_validate(deployment.settings | {key: value})
            except ValidationError as error:
                yield spec.file.problem(at, f"has {value:g}. {error.errors()[0]['msg']}.")
                break


def setting_files(spec: TrialSpec, index: int, keys: Sequence[str]) -> dict[str, Path]:
    """The files that a candidate's settings name."""
    settings = spec.workload.candidates[index].settings
    files = {k: spec.locate(str(settings[k])) for k in keys if k in settings}
    for key, path in files.items():
        if not path.is_file():
            problem = f"names {path}, which is not a file. Give a path relative to the workload."
            raise InputError(spec.file.problem(["candidates", index, "settings", key], problem))
    # Not resolved: a node is sent the file under the name that the workload gives it.
    return {key: path.absolute() for key, path in files.items()}
