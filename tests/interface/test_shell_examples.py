"""The manual's shell examples. The real CLI parses each command, and runs the quick ones."""

import contextlib
import dataclasses
import json
import os
import re
import shlex
import shutil
import subprocess
import tomllib
from pathlib import Path
from unittest import mock

import pytest
import typer

from chiptrial.cli import params
from chiptrial.cli.app import app
from chiptrial.load.known_server import Timing, known_server
from chiptrial.load.search import MIN_REQUESTS
from support import ROOT
from support.bundles import write_bundle
from support.manual import RECORD_ID, scratch_project, written_in
from support.price_lists import invoke
from support.projects import edit
from support.stored import approver

# They need a model, the network or minutes, or they serve until they are stopped.
ONLY_PARSED = {"run", "measure", "reproduce", "watch", "ui", "prices refresh", "doctor"}
ONLY_PARSED |= {"deploy", "serve", "audit"}
# Other people's programs and the shell's own words, which install things or start servers.
NOT_OURS = {"python3.12", "hf", "unzip", "prefect", "for", "done", "."}
# These only write files, so a real shell takes their lines.
FOR_A_SHELL = ("ssh-keygen ", "echo ")
SHORTENED = {
    "load": ["--duration", "0.5"],
    "capacity": ["--max-requests", MIN_REQUESTS, "--trial-duration", "0.5", "--warmup", "0"],
}
RECORD = f"decisions/sentiment/{RECORD_ID}"
PLACEHOLDERS = {
    "decisions/sentiment/<id>": RECORD,
    "decisions/NAME/OLD": RECORD,
    "decisions/NAME/NEW": RECORD,
    "MODEL": "known",
}


def commands_in(block):
    lines = block.text.replace("\\\n", " ").splitlines()
    if block.language == "console":
        lines = [line[2:] for line in lines if line.startswith("$ ")]
    for line in lines:
        if line.startswith(FOR_A_SHELL):
            yield ["sh", line]
            continue
        for command in re.sub(r"(^|\s)#.*", "", line).split(" && "):
            words = [PLACEHOLDERS.get(word, word) for word in shlex.split(command)]
            while words and re.fullmatch(r"[A-Z_]+=.*", words[0]):
                words.pop(0)
            if words:
                yield words


def parsed(words):
    """The command's name and its values. Raises for what the command would refuse."""
    command, names, words = typer.main.get_command(app), [], list(words)
    if words[0].startswith("-"):  # to parse one of these is to run it
        assert set(words) <= {name for each in command.params for name in each.opts}
        return "", {}
    while hasattr(command, "commands"):
        names.append(words.pop(0))
        command = command.commands[names[-1]]
    values = command.make_context(" ".join(names), words).params
    if values.get("profile"):
        params.profile_name(values["profile"])
    return " ".join(names), values


@dataclasses.dataclass
class Shell:
    project: Path
    stack: contextlib.ExitStack
    url: str | None = None

    def do(self, words):
        program, *rest = (word.replace("~", str(self.project)) for word in words)
        if program not in NOT_OURS:
            how = getattr(self, f"do_{Path(program).name}", None)
            assert how, f"Nothing tests {program}. Add a method here, or name it in NOT_OURS."
            how(rest)

    def do_cd(self, words):
        self.stack.enter_context(contextlib.chdir(*words))

    def do_sh(self, words):
        if not shutil.which("ssh-keygen"):
            pytest.skip("needs ssh-keygen")
        subprocess.run(["sh", "-c", *words], check=True, stdin=subprocess.DEVNULL)

    def do_make(self, words):
        assert set(words) <= set(re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.M))

    def do_pip(self, words):
        extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
        for named in re.findall(r"chiptrial\[(.*?)\]", " ".join(words)):
            assert set(named.split(",")) <= set(extras["optional-dependencies"])

    def do_pytest(self, words):
        assert (ROOT / words[-1]).exists()

    def do_python(self, words):
        if words[:2] == ["-m", "chiptrial.load.known_server"]:
            pairs = zip(words[2:-1:2], words[3::2], strict=True)
            timing = {flag[2:].replace("-", "_"): json.loads(value) for flag, value in pairs}
            self.serve(Timing(**timing | {"port": 0}))
        elif words[:2] != ["-m", "venv"]:
            source = (ROOT / words[0]).read_text()
            assert [word for word in words if word[:2] == "--" and word not in source] == []

    def do_chiptrial(self, words):
        is_synopsis = any(word.endswith("...") for word in words)
        name, values = parsed([re.sub(r"^\[|\]?(\.\.\.)?$", "", word) for word in words])
        if name == "init" and values["model"]:  # it asks the Hub, and every target
            shutil.copytree(self.project, values["folder"], ignore=shutil.ignore_patterns("*trial"))
        elif name == "measure":
            write_bundle(self.project, Path(values["out"]))
        elif name in SHORTENED:
            self.load(name, words, values)
        elif name and not is_synopsis and (name not in ONLY_PARSED or values.get("plan")):
            self.prepare(values)
            done = invoke(*words)
            assert done.exit_code == 0, done.output

    def prepare(self, values):
        if values.get("reason") and not values["key"]:  # an approver with a key in the usual place
            (self.project / ".ssh").mkdir()
            approver(self.project).rename(self.project / ".ssh/id_ed25519")
            self.stack.enter_context(mock.patch.dict(os.environ, HOME=str(self.project)))
        if values.get("plan"):  # an example's own model is on the Hub
            model = {"id": str(self.project / "model")}
            edit(Path("workload.yaml"), lambda workload: workload.update(model=model))
        if name := values.get("candidate"):
            gpu = {"name": name, "target": "tensorrt", "device": "cuda"}
            gpu["offers"] = ["aws-p5.4xlarge-us-east-1"]
            edit(Path("workload.yaml"), lambda workload: workload["candidates"].append(gpu))

    def serve(self, timing):
        self.url, _ = self.stack.enter_context(known_server(timing))

    def load(self, name, words, values):
        """Whatever address the example has, the requests go to a server that we started."""
        if not self.url:
            self.serve(Timing(first_ms=5, tokens=2))
        words = [self.url if word == values["url"] else word for word in words]
        done = invoke(*words, *SHORTENED[name], "--json")
        assert done.exit_code in (0, 3), done.output  # a busy host makes a run invalid
        assert set(re.findall(r'"failed": (\d+)', done.stdout)) == {"0"}


@pytest.fixture
def shell(tmp_path):
    with contextlib.ExitStack() as stack:
        stack.enter_context(contextlib.chdir(scratch_project(tmp_path / "project")))
        yield Shell(Path.cwd(), stack)


@pytest.mark.slow
@pytest.mark.parametrize("block", written_in("sh"), ids=str)
def test_a_shell_example_works(shell, block):
    for words in commands_in(block):
        shell.do(words)


@pytest.mark.parametrize("block", written_in("console"), ids=str)
def test_a_transcript_shows_a_real_command(block):
    ((program, *words),) = commands_in(block)
    assert (program, bool(parsed(words)[0])) == ("chiptrial", True)


@pytest.mark.parametrize(
    "line",
    [
        "chiptrial rnu",
        "chiptrial run --profile quik",
        "chiptrial measure workload.yaml",
        "chiptrial verify nowhere",
        "make nothing",
        "abacus",
    ],
)
def test_a_wrong_example_is_caught(shell, line):
    with pytest.raises(Exception, match=r"rnu|quik|only|nowhere|nothing|abacus"):
        shell.do(line.split())
