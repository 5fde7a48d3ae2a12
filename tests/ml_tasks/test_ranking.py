"""Reranking, against the cross-encoder's own pipeline."""

import csv
import json
import os
import subprocess
import sys

import numpy as np
import pytest

from chiptrial.errors import InputError
from chiptrial.testing.specimen import save_checkpoint, sentence
from support import ROOT, shared
from support.tasks import Planned, checked_rows, example_project

pytestmark = pytest.mark.slow
MODEL = "cross-encoder/ms-marco-MiniLM-L6-v2"


def project_of(folder, pairs, metric="ndcg", **keys):
    example_project(folder, "ranking", metric, **keys)
    with (folder / "data/pairs.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("query", "passage", "relevance"), *pairs])
    return folder


def test_the_reference_is_the_pipeline_on_xquad(tmp_path):
    from scipy.stats import spearmanr
    from transformers import pipeline

    article = json.loads(shared("data/eval/xquad/xquad.en.json").read_text())["data"][0]
    paragraphs = article["paragraphs"][:3]
    # By passage, so that a query's rows lie apart in the file.
    pairs = [
        (asked["qas"][-1]["question"], each["context"], int(each is asked))
        for each in paragraphs
        for asked in paragraphs
    ]
    ranker = pipeline("text-classification", MODEL, function_to_apply="none")
    truth = [ranker({"text": query, "text_pair": text})["score"] for query, text, _ in pairs]
    planned = Planned(project_of(tmp_path, pairs, "spearman")).prepared()
    answers = planned.answers()
    np.testing.assert_allclose(answers, np.reshape(truth, (3, 3)).T, atol=1e-4)
    assert planned.figure(answers) == pytest.approx(
        spearmanr(truth, [p[2] for p in pairs]).statistic
    )
    assert planned.context.request_size.pairs == 3


@pytest.mark.parametrize(
    ("metric", "scores", "figure"),
    [
        ("ndcg", [[1, 2, 3], [2, 1]], ((1 / np.log2(3) + 2 / 2) / (2 + 1 / np.log2(3)) + 1) / 2),
        ("mrr", [[1, 2, 3], [2, 1]], (1 / 2 + 1) / 2),
        ("mrr", [[0, 0, 0], [0, 0]], 1 / 2),  # a tie earns nothing
    ],
)
def test_figures_by_hand(tmp_path, metric, scores, figure):
    from chiptrial.ml_tasks import find_task

    pairs = [("q", "a", 2), ("q", "b", 1), ("q", "c", 0), ("r", "a", 1), ("r", "b", 0)]
    rows = checked_rows(project_of(tmp_path, pairs, metric))
    found = find_task("text-ranking").score(rows, [*map(json.dumps, scores)], tmp_path)
    assert (found.metric, found.value.mean()) == (f"{metric}@10", pytest.approx(figure))


def test_a_row_for_each_query_reads_as_one_for_each_pair(tmp_path):
    lists = checked_rows(project_of(tmp_path, [("q", "['a', 'b']", "[1, 0]")]))
    assert lists == checked_rows(project_of(tmp_path, [("q", "a", 1), ("q", "b", 0)]))


@pytest.mark.parametrize(
    ("row", "problem"),
    [
        (("r", "[]", "[]"), "pairs.csv:4: the list of passages is empty"),
        (("r", "", "1"), "pairs.csv:4: the input in column 2 is blank"),
        (("r", '["a", "b"]', "[1]"), "pairs.csv:4: there are 2 passages"),
        (("r", "a", "good"), "pairs.csv:4: the label 'good' is not a number"),
    ],
)
def test_a_bad_row_is_named(tmp_path, row, problem):
    with pytest.raises(InputError, match=problem):
        checked_rows(project_of(tmp_path, [("q", "a", 1), ("q", "b", 0), row]))


CHECK = """
import pathlib
from chiptrial.testing.task_contract import check_task
print(check_task(pathlib.Path("workload.yaml"))["quality"])
"""


def test_another_package_adds_this_task_and_it_keeps_the_contract(tmp_path):
    from scipy.stats import spearmanr
    from transformers import AutoModelForSequenceClassification, pipeline

    (info := tmp_path / "site/theirs-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: theirs\nVersion: 1\n")
    points = "[chiptrial.ml_tasks]\ntheir-ranking = theirs:task\nbroken = nowhere:task\n"
    (info / "entry_points.txt").write_text(points)
    source = (ROOT / "chiptrial/ml_tasks/text_ranking.py").read_text()
    (info.parent / "theirs.py").write_text(source.replace('"text-ranking"', '"their-ranking"'))
    pairs = [(sentence(n // 4, 3), sentence(n + 9, 2 + n % 9), n % 3) for n in range(30)]
    candidates = [{"name": "torch", "target": "torch", "max_batch_size": 3, "offers": ["rented"]}]
    project = project_of(
        tmp_path / "project",
        pairs,
        "spearman",
        task="their-ranking",
        model={"id": "model"},
        candidates=candidates,
    )
    folder = save_checkpoint(project / "model")
    AutoModelForSequenceClassification.from_pretrained(
        folder, num_labels=1, ignore_mismatched_sizes=True
    ).save_pretrained(folder)

    env = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, [info.parent, ROOT]))}
    done = subprocess.run(
        [sys.executable, "-c", CHECK], cwd=project, env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "The plug-in for broken failed to load" in done.stderr
    ranker = pipeline("text-classification", str(folder), function_to_apply="none")
    truth = [ranker({"text": query, "text_pair": text})["score"] for query, text, _ in pairs]
    assert float(done.stdout) == pytest.approx(spearmanr(truth, [p[2] for p in pairs]).statistic)
