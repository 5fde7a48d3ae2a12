"""The process at the far end of an SSH connection. It takes one candidate's calls, in turn.

Calls and replies are pickled, on its standard input and output. A call that has begun is finished
whatever becomes of the connection, so a later session finds its step in the cache.
"""

import contextlib
import os
import pickle
import platform
import queue
import signal
import sys
import threading
import time
import traceback
import uuid
from pathlib import Path
from typing import Any, BinaryIO

from chiptrial.disk import with_causes
from chiptrial.execution import node
from chiptrial.processes import locked
from chiptrial.project import write_whole

GREETING = b"chiptrial is listening on "  # a shell's start-up files may print before it
_IDLE_S = 300  # a closed laptop does not hang up, and must not keep the host from others
_POLL_S = 0.5

Reply = tuple[Any, str]  # a value, or else what went wrong


def serve(project_id: str, candidate: str) -> None:
    folder = node.project_folder(project_id) / "sessions"
    latest, ours = folder / f"{candidate}.latest", uuid.uuid4().hex
    write_whole(latest, ours)  # an earlier session sees this, and ends after its call
    calls, replies = _connect(folder / f"{candidate}.log")
    with locked(folder / f"{candidate}.lock", lambda: None), contextlib.ExitStack() as ending:
        ending.callback(node.end_fresh_start, project_id)
        heard_s = time.monotonic()
        while latest.read_text() == ours and time.monotonic() - heard_s < _IDLE_S:
            with contextlib.suppress(queue.Empty):
                if (call := calls.get(timeout=_POLL_S)) is None:
                    return
                replies.put(_reply_to(*call))
                heard_s = time.monotonic()


def _reply_to(function: Any, args: tuple[Any, ...]) -> Reply:
    try:
        return function(*args), ""
    except Exception as error:
        with contextlib.suppress(OSError):  # the disk may be what failed
            traceback.print_exc()
        return None, f"{type(error).__name__}: {with_causes(error)}"


def _connect(log: Path) -> tuple["queue.Queue[Any]", "queue.Queue[Reply]"]:
    """Threads read and write, since either may block for as long as a link is half open."""
    incoming, outgoing = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    with log.open("ab") as file, Path(os.devnull).open("rb") as nothing:
        for source, descriptor in ((nothing, 0), (file, 1), (file, 2)):
            os.dup2(source.fileno(), descriptor)
    outgoing.write(b"\n%b%b\n" % (GREETING, platform.node().encode()))
    outgoing.flush()
    calls, replies = queue.Queue[Any](), queue.Queue[Reply]()
    threading.Thread(target=_read, args=(incoming, calls), daemon=True).start()
    threading.Thread(target=_write, args=(replies, outgoing), daemon=True).start()
    return calls, replies


def _read(incoming: BinaryIO, calls: "queue.Queue[Any]") -> None:
    try:
        with contextlib.suppress(EOFError, pickle.UnpicklingError):  # it has hung up
            while True:
                calls.put(pickle.load(incoming))
    finally:
        calls.put(None)


def _write(replies: "queue.Queue[Reply]", outgoing: BinaryIO) -> None:
    with contextlib.suppress(BrokenPipeError):
        while True:
            pickle.dump(replies.get(), outgoing)
            outgoing.flush()


if __name__ == "__main__":
    signal.signal(signal.SIGHUP, lambda *_: None)  # a handler, since children inherit SIG_IGN
    with contextlib.suppress(PermissionError):  # sshd has usually made it a leader already
        os.setsid()
    serve(*sys.argv[1:])
    os._exit(0)  # its threads may be blocked
