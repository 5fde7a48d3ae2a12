"""What differs between a record's inputs and later ones. A pure comparison."""

import datetime
import functools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Self

from chiptrial.decision.explain.diff import differences
from chiptrial.inputs.named_files import Place, keyed
from chiptrial.spec.portable import comparable
from chiptrial.spec.prices.schema import Prices
from chiptrial.spec.record.schema import Change, ChangeKind, RecordContext, Sources
from chiptrial.spec.workload.named_offers import named_offers
from chiptrial.spec.workload.schema import Workload
from chiptrial.trial.screen import NODE_FIELDS

_KINDS: dict[str, ChangeKind] = {"model": "model", "dataset": "dataset", "demand": "demand"}
_OF_THE_NODE = {*NODE_FIELDS, "instance", "cloud"}  # which is the machine that is rented
_SHOWN_CHARACTERS = 60
_CHANGES_SHOWN = 5

# Anything not listed may touch a measurement, so the stage cache is left to say whether it does.
_DECISION_ONLY_SECTIONS = {"costs", "weights", "ranges", "basis", "review"}
_DECISION_ONLY_KEYS = {
    "demand": {
        *("daily_requests", "peak_rps", "peak_hours_per_day", "hourly_profile"),
        *("growth_per_year", "response_kb", "request_kb"),
        *("jobs_per_year", "runs_per_year", "devices", "replaced_per_year"),
    },
    "sizing": {"spare_nodes", "spot_share", "spot_overhead", "active_regions"},
}


@dataclass(frozen=True, kw_only=True)
class Snapshot:
    """All that a decision rests on. None stands for what is not known."""

    workload: Workload
    prices: Prices
    model_commit: str | None
    own_commits: dict[str, str] = field(default_factory=dict)  # by candidate
    dataset_sha256: str
    inputs_sha256: dict[str, str] | None
    profile: str
    method_version: int
    today: datetime.date
    sources: Sources | None

    @classmethod
    def of(
        cls, workload: Workload, prices: Prices, context: RecordContext, sources: Sources | None
    ) -> Self:
        return cls(
            workload=workload,
            prices=prices,
            model_commit=context.model.commit,
            own_commits={name: model.commit for name, model in context.own_models.items()},
            dataset_sha256=context.dataset.sha256,
            inputs_sha256=context.inputs_sha256,
            profile=context.profile,
            method_version=context.method_version,
            today=context.created_at.date(),
            sources=sources,
        )

    @functools.cached_property
    def stated(self) -> dict[str, Any]:
        """A file's content counts and its path does not. Nor does the way that we watch."""
        tree = keyed(comparable(self.workload.model_dump(mode="json", exclude={"prices", "watch"})))
        if tree.get("dataset"):
            del tree["dataset"]["path"]
        return tree

    @functools.cached_property
    def priced(self) -> dict[str, Any]:
        named = named_offers(self.workload, self.prices)
        tree = comparable(self.prices.model_dump(mode="json"))
        return tree | {"offers": {o["id"]: o for o in tree["offers"] if o["id"] in named}}


def changes_between(before: Snapshot, after: Snapshot) -> list[Change]:
    return [change for change, _ in _all(before, after)]


def needs_a_trial(before: Snapshot, after: Snapshot) -> bool:
    """False only if the earlier evidence is sure to hold as it is."""
    return any(not is_decision_only for _, is_decision_only in _all(before, after))


def describe_changes(changes: list[Change]) -> str:
    rest = len(changes) - _CHANGES_SHOWN
    more = [f"{rest} more changed too."] if rest > 0 else []
    return " ".join([*(change.detail for change in changes[:_CHANGES_SHOWN]), *more])


def _all(before: Snapshot, after: Snapshot) -> Iterator[tuple[Change, bool]]:
    """Each change, and whether it touches cost and decision alone."""
    for change in (*_content(before, after), *_software(before, after)):
        yield change, False
    for place, old, new in differences((), before.stated, after.stated):
        kind = "dataset" if "dataset" in place else _KINDS.get(place[0], "workload")
        yield _change(kind, place, old, new), _is_decision_only(place, before, after)
    for place, old, new in differences((), before.priced, after.priced):
        is_node = place[0] == "offers" and (len(place) == 2 or place[2] in _OF_THE_NODE)
        yield _change("price", place, old, new), not is_node
    days = after.workload.review.after_days
    if (age_days := (after.today - before.today).days) >= days:
        detail = f"The decision was {age_days} days old, and is reviewed after {days}."
        yield Change(kind="age", input="review.after_days", detail=detail), True


def _content(before: Snapshot, after: Snapshot) -> Iterator[Change]:
    if after.model_commit and after.model_commit != before.model_commit:
        commits = (str(each.model_commit)[:12] for each in (before, after))
        yield _change("model", ("model", "commit"), *commits)
    for name in _edited(before.own_commits, after.own_commits):
        commits = (each.own_commits[name][:12] for each in (before, after))
        yield _change("model", ("candidates", name, "model", "commit"), *commits)
    if after.dataset_sha256 != before.dataset_sha256:
        yield Change(kind="dataset", input="dataset.path", detail="The dataset's content changed.")
    if after.profile != before.profile:
        yield _change("workload", ("profile",), before.profile, after.profile)
    old, new = before.sources, after.sources
    keys = _edited(old.files, new.files) if old and new else []
    # These also cover what a named file imports.
    for key in keys or _edited(before.inputs_sha256 or {}, after.inputs_sha256 or {}):
        kind: ChangeKind = "dataset" if "dataset" in key.split(".") else "workload"
        yield Change(kind=kind, input=key, detail=f"The file that {key} names changed.")
    if old and new and old.imported != new.imported:
        yield Change(kind="workload", input="imported", detail="The imported evidence changed.")


def _edited(old: dict[str, str], new: dict[str, str]) -> list[str]:
    """A key that came or went is a change to the workload, and is reported as that."""
    return [key for key in new if old.get(key, new[key]) != new[key]]


def _software(before: Snapshot, after: Snapshot) -> Iterator[Change]:
    """One change for each package, however many candidates use it."""
    if after.method_version != before.method_version:
        yield _change("software", ("method_version",), before.method_version, after.method_version)
    old, new = (each.sources.software if each.sources else {} for each in (before, after))
    found = (
        _change("software", *difference)
        for name in sorted(old.keys() & new.keys())
        for difference in differences((), old[name], new[name])
    )
    yield from dict.fromkeys(found)


def _is_decision_only(place: Place, before: Snapshot, after: Snapshot) -> bool:
    if place[0] == "candidates":
        return place[2:3] in (("effort",), ("ratings",))
    shapes = {each.workload.demand.normal_share for each in (before, after)}
    if place[0] == "demand" and len(shapes) > 1:
        return False
    return place[0] in _DECISION_ONLY_SECTIONS or place[-1] in _DECISION_ONLY_KEYS.get(place[0], ())


def _change(kind: ChangeKind, place: Place, old: Any, new: Any) -> Change:
    name = ".".join(place)
    if old is None:
        detail = "was added" if isinstance(new, dict) else f"is now {_shown(new)}"
    elif new is None:
        detail = "was removed"
    else:
        detail = f"went from {_shown(old)} to {_shown(new)}"
    are_numbers = {type(old), type(new)} <= {int, float, type(None)}
    numbers = {"before": old, "after": new} if are_numbers else {}
    return Change(kind=kind, input=name, detail=f"{name} {detail}.", **numbers)


def _shown(value: Any) -> str:
    if isinstance(value, list):
        text = f"[{', '.join(map(_shown, value))}]"
    else:
        text = f"{value:,.12g}" if isinstance(value, float) else str(value)
    return text if len(text) <= _SHOWN_CHARACTERS else f"{text[: _SHOWN_CHARACTERS - 3]}..."
