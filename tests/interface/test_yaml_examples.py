"""The manual's YAML. Each fragment is put into an example project, which must then read well."""

import dataclasses

import pytest
import yaml

from chiptrial.cli.examples import example_files
from chiptrial.errors import InputError
from chiptrial.ml_tasks import read_workload
from chiptrial.spec.prices.book import bundled_offers
from chiptrial.spec.workload.reading import read_prices
from chiptrial.trial.context import check_targets
from support.manual import block_with, written_in

# The example that a page's fragments belong in, where that is not `sentiment`.
EXAMPLES = {
    "guides/kinds.md": "fine-tuning",
    "guides/language-models.md": "llm-8b",
    "reference/generation.md": "llm-8b",
    "reference/kinds.md": "fine-tuning",
    "reference/servers.md": "llm-8b",
    "reference/tasks.md": "embedding",
}
# The same for a fragment that has these words, whatever its page.
OTHER_EXAMPLES = {
    "conversation_ms:": "chat",
    "kind: batch": "batch",
    "kind: edge": "edge",
    "metric: judge": "assistant",
    "metric: lm_eval": "assistant",
    "metric: tool_calls": "assistant",
    "stock_service.py": "rag",
    "target: ethos-u": "edge",
    "triton_server.py": "sentiment",
}
AT_A_URL = {"target": "endpoint", "settings": {"url": "http://127.0.0.1:1", "model": "m"}}
INDEX = {
    "before": [{"name": "find", "call": "steps.py:find"}],
    "dependencies": [{"name": "index", "url": "http://127.0.0.1:1"}],
}
# What a fragment that has these words takes for granted.
SETTINGS = {
    "dependency: index": {"pipeline": INDEX},
    "cpu-rented": {"candidates": [{"name": "a", "target": "torch", "offers": ["cpu-rented"]}]},
    "provider/large-model": {"generation": {"requests": "data/requests.jsonl"}},
    "ignore_eos: false": {"generation": {"trace": None}, "reference": None},
    "production:": {"candidates": [{"name": "production", **AT_A_URL}]},
    "- id: hosted": {
        "candidates": [{"name": "a", "offers": ["hosted"], **AT_A_URL}],
        "demand": {"daily_requests": 86400, "peak_rps": 1, "input_tokens": 9, "output_tokens": 9},
    },
}
# It is a whole file for `chiptrial screen`, and test_other_examples.py runs that.
FRAGMENTS = [block for block in written_in("yaml") if "screening" not in block.page]


def as_keys(fragment):
    """A list is of offers or of candidates, and bare settings are an endpoint's."""
    if isinstance(fragment, list):
        return {"offers" if "id" in fragment[0] else "candidates": fragment}
    if set(fragment) == {"settings"}:
        return {"candidates": [{"name": "a", "target": "endpoint", **fragment}]}
    return fragment


def merged(workload, fragment):
    if "prices" in fragment:
        return fragment
    if "candidates" in fragment:  # what refers to the example's own candidates goes with them
        workload = {key: workload[key] for key in workload.keys() - {"reference", "search"}}
    return workload | fragment | {"gates": workload["gates"] | fragment.get("gates", {})}


def add_offers(workload, prices):
    """One for each that a candidate names and no file has."""
    for candidate in workload["candidates"]:
        for name in candidate.setdefault("offers", ["any"]):
            if name not in {*bundled_offers(), *(offer["id"] for offer in prices["offers"])}:
                offer = {"id": name, "source": "test", "region": "eu", "cores": 8, "devices": 8}
                offer["accelerator"] = candidate.get("accelerator", "any")
                payment = "own" if workload.get("kind") == "edge" else "rent"
                offer[payment] = {"purchase" if payment == "own" else "hourly": 1}
                prices["offers"].append(offer)


def read_in_a_project(block, folder):
    named_by_words = (name for words, name in OTHER_EXAMPLES.items() if words in block.text)
    files = example_files(next(named_by_words, EXAMPLES.get(block.page, "sentiment")))
    named = {"steps.py": b"def find(text, context): ...\n", "data/requests.jsonl": b""}
    for name, content in (named | files).items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(content)
    workload, prices = (yaml.safe_load(files[f"{name}.yaml"]) for name in ("workload", "prices"))
    (folder / "fragment.yaml").write_text(block.text)
    stated = yaml.safe_load(block.text)
    fragment = as_keys(stated)
    if "offers" in stated:
        assert read_prices(folder / "fragment.yaml").offers
        return
    if "prices" in fragment:  # a whole workload, whose price file comes next
        prices = yaml.safe_load(FRAGMENTS[FRAGMENTS.index(block) + 1].text)
    offers = [*prices["offers"], *fragment.pop("offers", [])]
    prices["offers"] = list({offer["id"]: offer for offer in offers}.values())
    for words, setting in SETTINGS.items():
        workload = merged(workload, setting) if words in block.text else workload
    workload = merged(workload, fragment)
    add_offers(workload, prices)
    for name, value in (("workload", workload), ("prices", prices)):
        (folder / f"{name}.yaml").write_text(yaml.safe_dump(value))
    # With no candidate chosen, the model files that their settings name need not exist.
    assert check_targets(read_workload(folder / "workload.yaml"), only=[""]) == []


@pytest.mark.parametrize("block", FRAGMENTS, ids=str)
def test_a_fragment_is_valid(tmp_path, block):
    read_in_a_project(block, tmp_path)


@pytest.mark.parametrize(
    ("page", "word"),
    [
        ("reference/methods.md", "batch_wait_ms"),
        ("reference/targets.md", "plugin"),
        ("guides/prices.md", "reserved_1y_hourly"),
    ],
)
def test_a_misspelt_key_is_caught(tmp_path, page, word):
    block = block_with(page, f"{word}:")
    wrong = dataclasses.replace(block, text=block.text.replace(word, f"{word}x"))
    with pytest.raises(InputError, match=f"{word}x"):
        read_in_a_project(wrong, tmp_path)
