"""Tagging, against the model's own pipeline."""

import json

import pytest

from chiptrial.errors import InputError
from chiptrial.ml_tasks.tensor import processor_for
from support.tasks import Planned, checked_rows, example_project

pytestmark = pytest.mark.slow
CONLL = "-DOCSTART- -X- O\n\nOsaka NNP B-LOC\nwins VBZ O\n\n\n# X O\nOxfam NNP B-ORG\n"


def project_of(folder, name, content, **keys):
    dataset = {"path": name, "input": "tokens", "label": "tags"}
    (example_project(folder, "tagging", dataset=dataset, **keys) / name).write_bytes(
        content.encode()
    )
    return folder


def test_each_word_has_the_pipelines_tag_for_its_first_piece(tmp_path):
    from transformers import pipeline

    planned = Planned(example_project(tmp_path, "tagging")).prepared()
    planned.rows = planned.rows.at(range(12))
    tagger = pipeline("token-classification", "dslim/bert-base-NER", ignore_labels=[])
    truth, pieces = [], 0
    for words in map(json.loads, planned.rows.texts):
        found = tagger(text := " ".join(words))
        truth.append([each["entity"] for each in found if f" {text}"[each["start"]] == " "])
        pieces += len(found) - len(words)
    assert pieces > 10
    assert planned.answers() == truth


def test_words_beyond_the_models_length_are_tagged_in_further_windows(tmp_path):
    from transformers import AutoModelForTokenClassification

    from chiptrial.testing.specimen import save_checkpoint, sentence

    folder = save_checkpoint(tmp_path / "model")
    names = {0: "O", 1: "B-X", 2: "I-X"}
    AutoModelForTokenClassification.from_pretrained(folder, id2label=names).save_pretrained(folder)
    words = sentence(1, 20).split()
    rows = [
        {"tokens": part, "tags": ["B-X"] * len(part)} for part in (words, words[:10], words[10:])
    ]
    content = "\n".join(map(json.dumps, rows))
    planned = Planned(
        project_of(tmp_path, "rows.jsonl", content, model={"id": "model", "max_length": 12})
    )
    whole, first, second = planned.prepared().answers()
    assert (whole, len(set(whole)) > 1) == (first + second, True)
    assert processor_for(planned.folder)(planned.rows.texts[:1])["input_ids"].shape == (2, 12)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.conll", CONLL),
        ("a.txt", "\ufeff" + CONLL.replace(" ", "\t").replace("\n", "\r\n")),
        ("a.csv", "tokens,tags\nOsaka wins,B-LOC O\n# Oxfam,O B-ORG\n"),
        ("a.csv", "tokens,tags\n\"['Osaka', 'wins']\",\"['B-LOC', 'O']\"\n# Oxfam,O B-ORG\n"),
        (
            "a.jsonl",
            '{"tokens": ["Osaka", "wins"], "tags": ["B-LOC", "O"]}\n'
            '{"tokens": "# Oxfam", "tags": "O B-ORG"}',
        ),
    ],
)
def test_conll_files_and_tables_read_alike(tmp_path, name, content):
    rows = checked_rows(project_of(tmp_path, name, content)).rows
    assert [[json.loads(cell) for cell in row] for row in rows] == [
        [["Osaka", "wins"], ["B-LOC", "O"]],
        [["#", "Oxfam"], ["O", "B-ORG"]],
    ]


@pytest.mark.parametrize(
    ("name", "content", "problem"),
    [
        ("a.conll", "Osaka B-LOC\n\nNew York B-LOC\n", "a.conll:3: the line has 3 columns"),
        ("a.conll", "Osaka\n", "a.conll:1: the word has no tag"),
        (
            "a.conll",
            "a O\n\nMonday B-DATE\n",
            "a.conll:3: the tag 'B-DATE' is of none of the model's",
        ),
        ("a.csv", "tokens,tags\nOsaka wins,B-LOC\n", "a.csv:2: there are 2 words and 1 tags"),
        ("a.csv", "tokens,tags\nOsaka wins,5 0\n", "a.csv:2: the tags are numbers"),
        ("a.csv", "tokens,tags\nit rains,O O\n", "counts entities, and a.csv has none"),
    ],
)
def test_a_bad_row_is_named(tmp_path, name, content, problem):
    with pytest.raises(InputError, match=problem):
        Planned(project_of(tmp_path, name, content))
