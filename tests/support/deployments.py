"""A deployed folder's server, and its audit."""

import contextlib
import json
import sys

from chiptrial.processes import Child, free_port
from support import cli

READY_PATH = "/v2/health/ready"


@contextlib.contextmanager
def serving(log, *command, ready_path=READY_PATH):
    port = free_port()
    with Child([str(word).format(port=port) for word in command], log) as server:
        url = f"http://127.0.0.1:{port}"
        assert server.wait_for_url(url + ready_path, 120), server.output()
        yield url


def served(folder, *prefix, ready_path=READY_PATH):
    command = [sys.executable, "-P", "-m", "chiptrial", "serve", folder, "--port", "{port}"]
    return serving(folder.with_suffix(".log"), *prefix, *command, ready_path=ready_path)


def audited(project, record, url, *flags):
    """The exit code, and each check's finding."""
    done = cli("audit", record["path"], url, *flags, "--json", cwd=project)
    assert done.returncode in (0, 3), done.stderr
    print(done.stdout)
    checks = json.loads(done.stdout)["checks"]
    return done.returncode, {check["name"]: check["finding"] for check in checks}
