"""A run of the real command, to which something happens on the way."""

import contextlib
import json
import signal
import sqlite3
import subprocess
import sys
import time

import psutil
import pytest


class Run:
    """`chiptrial run` on the smoke profile, whose progress is read as it goes."""

    def __init__(self, project, *flags, env=None, prefix=()):
        command = [sys.executable, "-P", "-m", "chiptrial", "run", "--profile=smoke", "--json"]
        self._out = project.with_name(f"{project.name}.{id(self)}.json")
        with self._out.open("w") as out:  # a pipe would fill while we read the other
            self.process = subprocess.Popen(
                [*prefix, *command, *flags],
                cwd=project,
                env=env,
                stdin=subprocess.PIPE,
                stdout=out,
                stderr=subprocess.PIPE,
                text=True,
                # A shell's & ignores it.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )
        self.progress, self._family = [], []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.communicate()

    def until(self, words):
        """Wait for a line of progress that starts with these words."""
        for line in self.process.stderr:
            self.progress.append(" ".join(line.partition("  (about")[0].split()))
            if self.progress[-1].startswith(words):
                self.meet_family()
                return self
        raise AssertionError("\n".join([f"It ended before {words}:", *self.progress]))

    def meet_family(self):
        self._family += psutil.Process(self.process.pid).children(recursive=True)

    def signal(self, number):
        self.meet_family()
        self.process.send_signal(number)
        return self.end()

    def end(self):
        """Its exit code, once it has ended without a traceback and left no process behind."""
        self.progress += [" ".join(line.split()) for line in self.process.stderr]
        self.process.wait()
        self.stdout = self._out.read_text()
        assert not any("Traceback" in line for line in self.progress), "\n".join(self.progress)
        psutil.wait_procs(list(filter(_is_alive, self._family)), timeout=5)
        assert list(filter(_is_alive, self._family)) == []
        return self.process.returncode


def _is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def column(database, query):
    with contextlib.closing(sqlite3.connect(database, timeout=60)) as store:
        return [row[0] for row in store.execute(query)]


def open_runs(mlflow_db, prefect_db):
    """All that either store shows as still running."""
    running = "SELECT name FROM {} WHERE state_type = 'RUNNING'"
    return [
        *column(mlflow_db, "SELECT name FROM runs WHERE status = 'RUNNING'"),
        *column(prefect_db, running.format("flow_run")),
        *column(prefect_db, running.format("task_run")),
    ]


def namespace(*flags):
    """The command that runs another in namespaces of its own, where this host allows them."""
    command = ["unshare", "--map-root-user", *flags]
    with contextlib.suppress(OSError):
        if subprocess.run([*command, "true"], capture_output=True).returncode == 0:
            return command
    return pytest.skip(f"`{' '.join(command)}` is not allowed here")


def until(condition, seconds=120, every_s=0.1):
    """What it gives, once that is true."""
    deadline_s = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline_s
        time.sleep(every_s)
    return found


def record_of(run):
    assert run.end() in (0, 3), "\n".join(run.progress)
    return json.loads(run.stdout) | {"progress": run.progress}
