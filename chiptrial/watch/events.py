"""What a watch sends: Prefect events, and notices that wait until a webhook accepts them."""

import datetime
import json
import os
import time
import uuid
from pathlib import Path
from typing import Any

from chiptrial.errors import InputError
from chiptrial.project import STATE_FOLDER, state_folder, write_whole
from chiptrial.spec.record.schema import Record, Supersedes
from chiptrial.tracking.approvals import Approval
from chiptrial.tracking.records import folder_of
from chiptrial.watch.webhooks import signature

SOURCE_CHANGED = "chiptrial.source.changed"
URL_VARIABLE = "CHIPTRIAL_NOTIFY_URL"
SECRET_VARIABLE = "CHIPTRIAL_NOTIFY_SECRET"
WINNER_CHANGED = "chiptrial.winner.changed"
PROPOSED = "chiptrial.decision.proposed"
GATES_MISSED = "chiptrial.gates.missed"

_FOLDER = "outbox"
_TIMEOUT_S = 20


def resource_id(workload_name: str) -> str:
    return f"chiptrial.workload.{workload_name}"


def emit(event: str, workload_name: str, payload: dict[str, Any]) -> None:
    """Returns once the server has it. `emit_event` would only queue it, and hide a failure."""
    import httpx
    from prefect import get_client

    document = {
        "id": str(uuid.uuid4()),
        "occurred": datetime.datetime.now(datetime.UTC).isoformat(),
        "event": event,
        "resource": {
            "prefect.resource.id": resource_id(workload_name),
            "prefect.resource.name": workload_name,
        },
        "payload": payload,
    }
    try:
        with get_client(sync_client=True) as client:
            client.request("POST", "/events", json=[document]).raise_for_status()
    except httpx.HTTPError as error:
        raise InputError(
            f"Prefect did not take the event {event} ({type(error).__name__}). Check its server."
        ) from None


def notice_of(record: Record) -> dict[str, Any] | None:
    """Of a proposal, or of a new winner that is in force. `text` is what a chat service shows."""
    old, about = record.supersedes, f"{record.workload} ({record.status})"
    if record.proposal:
        why = old.why if old else record.why
        text = f"{about}: A proposal, not in force until it is approved. {why}"
        return _notice(PROPOSED, text, record, old)
    if old is None or not old.winner_changed:
        return None
    return _notice(WINNER_CHANGED, f"{about}: {old.why}", record, old)


def approval_notice(record: Record, old: Supersedes, approval: Approval) -> dict[str, Any]:
    """Of an approval that puts another winner in force."""
    text = f"{record.workload} ({record.status}): {old.why} {approval}"
    return _notice(WINNER_CHANGED, text, record, old) | {"approver": approval.approver}


def _notice(event: str, text: str, record: Record, old: Supersedes | None) -> dict[str, Any]:
    return {
        "event": event,
        "text": text,
        "workload": record.workload,
        "record": record.id,
        "path": folder_of(Path(), record).as_posix(),
        "status": record.status,
        "profile": record.context.profile,
        "winner": record.winner and record.winner.model_dump(),
        "supersedes": old and old.model_dump(mode="json"),
        "unfinished": record.sources.unfinished if record.sources else [],
    }


def has_prefect() -> bool:
    """Outside a flow. Without an address, Prefect would start a server that nobody listens to."""
    return bool(os.environ.get("PREFECT_API_URL"))


def announce(
    project: Path, notice: dict[str, Any], delivery_id: str, to_prefect: bool = True
) -> list[str]:
    """Tell Prefect and the webhook. Returns why either was not told."""
    post_later(project, notice, delivery_id)
    problems = []
    try:
        if to_prefect:
            emit(notice["event"], notice["workload"], notice)
    except InputError as error:
        problems.append(str(error))
    return [*problems, *filter(None, [deliver(project)])]


def post_later(project: Path, notice: dict[str, Any], delivery_id: str | None = None) -> None:
    if os.environ.get(URL_VARIABLE):
        path = state_folder(project) / _FOLDER / f"{delivery_id or notice['record']}.json"
        write_whole(path, json.dumps(notice))


def deliver(project: Path) -> str:
    """Send what waits, oldest first. Returns the reason if some of it must go on waiting."""
    url = os.environ.get(URL_VARIABLE)
    for path in sorted((project / STATE_FOLDER / _FOLDER).glob("[0-9]*.json")) if url else []:
        if refusal := _post(str(url), path.stem, path.read_bytes()):
            return (
                f"The webhook was not told of {path.stem}: it {refusal}. "
                f"Check {URL_VARIABLE}. The notice is kept, and sent at the next check or run."
            )
        path.unlink()
    return ""


def _post(url: str, delivery_id: str, body: bytes) -> str:
    """The URL may hold a secret, so no message repeats it."""
    import httpx

    stamp = str(int(time.time()))
    headers = {
        "Content-Type": "application/json",
        "X-Chiptrial-Delivery-Id": delivery_id,
        "X-Chiptrial-Timestamp": stamp,
    }
    if secret := os.environ.get(SECRET_VARIABLE):
        headers["X-Chiptrial-Signature"] = signature(secret, delivery_id, stamp, body)
    try:
        is_local = httpx.URL(url).host in ("127.0.0.1", "::1", "localhost")  # so it needs no proxy
        reply = httpx.post(
            url, content=body, headers=headers, timeout=_TIMEOUT_S, trust_env=not is_local
        )
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        return f"could not be reached ({type(error).__name__})"
    return "" if reply.is_success else f"answered {reply.status_code}"
