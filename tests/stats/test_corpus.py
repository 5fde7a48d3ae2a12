"""Metrics of a corpus against the field's own libraries, also where rows count several times."""

import contextlib
import io
import json

import numpy as np
import pytest

from chiptrial.ml_tasks import find_task
from chiptrial.ml_tasks.base import EvalSet
from chiptrial.spec.evidence.scores import Scores
from chiptrial.spec.workload.gates import QualityGate
from chiptrial.stats.corpus import corpus_statistic
from chiptrial.stats.scores import judge_limits, judge_scores

pytestmark = pytest.mark.slow
ROWS = 25


def scores_of(task, metric, answers, labels):
    texts = [str(row) for row in range(len(labels))]
    rows = EvalSet(
        name="q", metric=metric, texts=texts, output="json", labels=[*map(json.dumps, labels)]
    )
    return find_task(task).score(rows, list(map(json.dumps, answers)), None)


def check(scores, answers, labels, truth, random):
    statistic = corpus_statistic(scores.metric, scores.parts.tolist())
    for rows in (np.arange(ROWS), np.sort(random.integers(ROWS, size=ROWS))):
        expected = truth([answers[at] for at in rows], [labels[at] for at in rows])
        assert statistic(np.bincount(rows, minlength=ROWS).astype(float)) == pytest.approx(
            expected, abs=1e-9
        )


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("metric", ["wer", "cer"])
def test_error_rates_are_jiwers(metric, seed):
    import jiwer

    random = np.random.default_rng(seed)

    def texts(least):
        return [
            " ".join(random.choice(["a", "be", "sea"], random.integers(least, 9)))
            for _ in range(ROWS)
        ]

    heard, labels = texts(0), texts(1)
    answers = [{"text": f"{each.upper()}."} for each in heard]
    scores = scores_of("automatic-speech-recognition", metric, answers, labels)
    check(scores, heard, labels, lambda ours, true: getattr(jiwer, metric)(true, ours), random)


@pytest.mark.parametrize("seed", range(3))
def test_entity_f1_is_seqevals(seed):
    from seqeval.metrics import f1_score

    random, tags = np.random.default_rng(seed), ["O", "O", "B-PER", "I-PER", "B-LOC", "I-LOC"]
    labels = [random.choice(tags, random.integers(1, 9)).tolist() for _ in range(ROWS)]
    answers = [
        [t if random.random() < 0.8 else str(random.choice(tags)) for t in row] for row in labels
    ]
    check(
        scores_of("token-classification", "f1", answers, labels),
        answers,
        labels,
        lambda ours, true: f1_score(true, ours),
        random,
    )


@pytest.mark.parametrize("seed", range(3))
def test_the_area_under_the_curve_is_scikit_learns(seed):
    from sklearn.metrics import roc_auc_score

    random = np.random.default_rng(seed)
    labels, odds = random.integers(2, size=ROWS).tolist(), random.random(ROWS).round(1).tolist()
    answers = [{"label": "", "scores": [1 - each, each]} for each in odds]
    check(
        scores_of("tabular", "roc_auc", answers, labels),
        odds,
        labels,
        lambda ours, true: roc_auc_score(true, ours),
        random,
    )


def coco_map(answers, labels):
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    def listed(images):
        boxes = [(row, box) for row, each in enumerate(images) for box in each]
        return [
            box
            | {
                "id": at,
                "image_id": row,
                "category_id": ord(box["label"]),
                "area": np.prod(box["bbox"][2:]),
            }
            for at, (row, box) in enumerate(boxes, start=1)
        ]

    with contextlib.redirect_stdout(io.StringIO()):
        true = COCO()
        true.dataset = {
            "info": {},
            "images": [{"id": row} for row in range(len(labels))],
            "categories": [{"id": ord(name)} for name in "abcd"],
            "annotations": listed(labels),
        }
        true.createIndex()
        evaluation = COCOeval(true, true.loadRes(listed(answers)), "bbox")
        for step in (evaluation.evaluate, evaluation.accumulate, evaluation.summarize):
            step()
    return evaluation.stats[0]


@pytest.mark.parametrize("seed", range(3))
def test_map_is_that_of_pycocotools(seed):
    random = np.random.default_rng(seed)

    def box(names):
        return {"label": str(random.choice([*names])), "bbox": random.uniform(10, 90, 4).tolist()}

    def near(each):
        return {"label": each["label"], "bbox": (each["bbox"] + random.uniform(-5, 5, 4)).tolist()}

    labels = [
        [box("abc") | {"iscrowd": int(random.random() < 0.1)} for _ in range(random.integers(4))]
        for _ in range(ROWS)
    ]
    answers = [
        [each | {"score": random.random()} for each in (*map(near, row * 2), box("abcd"))]
        for row in labels
    ]
    check(scores_of("object-detection", "map", answers, labels), answers, labels, coco_map, random)


def errors(edits, lengths):
    parts = list(zip(edits, lengths, strict=True))
    return Scores.of("wer", range(len(parts)), [e / n for e, n in parts], parts=parts)


def test_a_corpus_is_not_the_mean_of_its_rows_and_survives_its_file(tmp_path):
    errors([1, 0] * 100, [1, 99] * 100).write(tmp_path / "scores.parquet")
    scores = Scores.read(tmp_path / "scores.parquet")
    (result,) = judge_limits(scores, scores, QualityGate(metric="wer", max=0.05), 0.95, False)
    assert (result.verdict, result.observed) == ("pass", pytest.approx(100 / 10_000))
    assert result.lower < 0.01 < result.upper < 0.02


@pytest.mark.parametrize(
    ("edits", "verdict", "share"), [(2, "pass", 1), (1, "pass", 2), (4, "fail", 0.5)]
)
def test_fewer_errors_than_the_reference_are_a_larger_share_of_it(edits, verdict, share):
    ours, theirs = (errors([each, 0] * 60, [10] * 120) for each in (edits, 2))
    result = judge_scores(
        ours, theirs, QualityGate(metric="wer", min_of_reference=0.9), 0.95, False
    )
    assert (result.verdict, result.observed, result.lower) == (verdict, share, pytest.approx(share))


def test_a_reference_without_an_error_leaves_a_share_open():
    ours, theirs = errors([1] * 120, [10] * 120), errors([0] * 120, [10] * 120)
    result = judge_scores(
        ours, theirs, QualityGate(metric="wer", min_of_reference=0.9), 0.95, False
    )
    assert (result.verdict, result.detail[-22:]) == ("inconclusive", "with no error, use max")
