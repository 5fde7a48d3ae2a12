"""Stands in for `sky` and a cloud whose machines are a test network's hosts.

test_skypilot.py runs the real one as far as it can go, and this one prints what that printed.
Its first argument is the cloud's folder, with `hosts.json`: an address for each instance type.
"""

import json
import os
import shutil
import sys
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path


class Healthy(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()


def running(cloud):
    """By name. One whose timer has run out has removed itself."""
    machines = {path.stem: json.loads(path.read_text()) for path in cloud.glob("*.machine")}
    return {name: each for name, each in machines.items() if time.time() < each["off_at_s"]}


def launch(cloud, words):
    def value(flag):
        return words[words.index(flag) + 1]

    address = json.loads((cloud / "hosts.json").read_text())[value("--instance-type")]
    if "--dryrun" in words:
        return print(" AWS (us-east-1)   x   8   16   -   0.50          ✔     ")
    if address is None:
        sys.exit("An error occurred (InsufficientInstanceCapacity) when calling RunInstances")
    name, minutes = value("--cluster"), int(value("--idle-minutes-to-autostop"))
    is_armed = "--down" in words and value("--wait-for") == "none" and not (cloud / "deaf").exists()
    machine = {"name": name, "status": "UP", "to_down": is_armed, "autostop": minutes}
    machine |= {"off_at_s": time.time() + 60 * minutes, "instance": value("--instance-type")}
    (cloud / name).write_text(json.dumps(machine))
    (cloud / name).rename(cloud / f"{name}.machine")
    wait_while(cloud / "launching")
    generated = Path.home() / ".sky/generated"
    for folder in ("ssh", "ssh-keys"):
        (generated / folder).mkdir(parents=True, exist_ok=True)
    shutil.copy(cloud / "key", generated / f"ssh-keys/{name}.key")
    unchecked = "StrictHostKeyChecking no\n UserKnownHostsFile=/dev/null"
    return (generated / "ssh" / name).write_text(
        f"Host {name}\n HostName {address}\n {unchecked}\n"
    )


def wait_while(file):
    while file.exists():
        time.sleep(0.05)


def main(cloud, *words):
    with (cloud / "calls").open("a") as calls:
        print(json.dumps({"words": words, "env": dict(os.environ)}), file=calls)
    match words[0]:
        case "api":
            port = int(os.environ["SKYPILOT_API_SERVER_LOCAL_PORT"])
            HTTPServer(("127.0.0.1", port), Healthy).serve_forever()
        case "launch":
            launch(cloud, words)
        case "status":
            print(json.dumps([each for name, each in running(cloud).items() if name == words[-1]]))
        case "down" if not (cloud / "stuck").exists():
            wait_while(cloud / "releasing")
            (cloud / f"{words[-1]}.machine").unlink(missing_ok=True)


class FakeCloud:
    def __init__(self, folder, hosts, key=__file__):
        self.folder = folder
        folder.mkdir()
        shutil.copy(key, folder / "key")
        (folder / "hosts.json").write_text(json.dumps(hosts))
        (folder / "sky").write_text(
            f'#!/bin/sh\nexec {sys.executable} -IS {__file__} {folder} "$@"'
        )
        (folder / "sky").chmod(0o755)
        self.env = {"CHIPTRIAL_SKY": str(folder / "sky")}

    def running(self):
        return running(self.folder)

    def calls(self, verb):
        lines = (self.folder / "calls").read_text().splitlines() if self.was_called else []
        calls = (call for call in map(json.loads, lines) if call["words"][0] == verb)
        return [call for call in calls if "--dryrun" not in call["words"]]

    @property
    def was_called(self):
        return (self.folder / "calls").exists()


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
