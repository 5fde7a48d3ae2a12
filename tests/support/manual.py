"""The manual's examples, and a project to try them in."""

import json
import re
import shutil
import textwrap
from dataclasses import dataclass

from support import ROOT
from support.bundles import paper_project
from support.model_configs import DISTILBERT
from support.other_tools import SUMMARY, VLLM

DOCS = ROOT / "docs"
PAGES = {"README.md": ROOT / "README.md"}
PAGES |= {path.relative_to(DOCS).as_posix(): path for path in sorted(DOCS.rglob("*.md"))}
RECORD = ROOT / "tests/tracking/format-1"
RECORD_ID = json.loads((RECORD / "decision.json").read_bytes())["id"]
# A fenced block, or a command that is set off by its indent.
_BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```$|^    (chiptrial [^\n]*\n)", re.M | re.S)


@dataclass(frozen=True)
class Block:
    page: str
    line: int
    language: str
    text: str

    def __str__(self):
        return f"{self.page}:{self.line}"

    def holds(self, page, words):
        return self.page == page and words in self.text


def blocks_of(page, text):
    for found in _BLOCK.finditer(text):
        language, body = ("sh", found[3]) if found[3] else found.group(1, 2)
        yield Block(page, text.count("\n", 0, found.start()) + 1, language, textwrap.dedent(body))


BLOCKS = [each for page, path in PAGES.items() for each in blocks_of(page, path.read_text("utf-8"))]


def block_with(page, words):
    found = [block for block in BLOCKS if block.holds(page, words)]
    assert len(found) == 1, f"{page} has {len(found)} examples with {words!r}"
    return found[0]


def written_in(*languages):
    return [block for block in BLOCKS if block.language in languages]


def scratch_project(folder):
    """It has a real record and the files that examples name, and its model is a config alone."""
    paper_project(folder)
    shutil.copytree(RECORD, folder / "decisions/sentiment" / RECORD_ID)
    files = {
        "model/config.json": json.dumps(DISTILBERT | {"id2label": {0: "negative", 1: "positive"}}),
        "log.csv": "timestamp\n" + "".join(f"2026-12-01T09:00:{n:02}\n" for n in range(40)),
        "requests.jsonl": json.dumps({"messages": [{"role": "user", "content": "Hello."}]}),
        "result.json": json.dumps(VLLM),
        "inference_results_v4.1/closed/NVIDIA/mlperf_log_summary.txt": SUMMARY,
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder
