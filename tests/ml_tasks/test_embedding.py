import json

import numpy as np
import pytest

from chiptrial.errors import InputError
from chiptrial.ml_tasks.embedding import (
    nearest_others,
    paired_similarity,
    ranks,
    read_pooling,
    task,
)
from chiptrial.ml_tasks.tensor import reference_model
from chiptrial.models.exported import ModelRecipe, Pooling
from chiptrial.preflight import read_inputs
from chiptrial.testing.specimen import save_embedder
from support import shared
from support.projects import write_project
from support.scoring import figures, scored

# Of the tokens that are not padding.
POOLED = {
    "cls": lambda tokens: tokens[0],
    "lasttoken": lambda tokens: tokens[-1],
    "max": lambda tokens: tokens.max(axis=0),
    "mean": lambda tokens: tokens.mean(axis=0),
    "mean_sqrt_len_tokens": lambda tokens: tokens.sum(axis=0) / np.sqrt(len(tokens)),
    "weightedmean": lambda tokens: np.average(tokens, 0, weights=range(1, len(tokens) + 1)),
}


def describe(folder, pooling, later=(), **general):
    kinds = ["Transformer", "Pooling", *later]
    modules = [{"path": kind, "type": f"sentence_transformers.models.{kind}"} for kind in kinds]
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "Pooling").mkdir()
    (folder / "Pooling/config.json").write_text(json.dumps(pooling))
    (folder / "config_sentence_transformers.json").write_text(json.dumps(general))
    return folder


def eval_sets_of(project):
    inputs = read_inputs(project / "workload.yaml")
    return task.eval_sets(inputs.spec, inputs.data, None)


def project_with(folder, rows, gate, **dataset):
    stated = {"path": "rows.csv", "header": False, "input": [0, 1], "label": 2} | dataset
    gates = {"quality": gate | {"min_of_reference": 0.99}, "latency_ms": {"p95": 3000}}
    write_project(folder, task="embedding", dataset=stated, gates=gates)
    (folder / "rows.csv").write_text(rows)
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("mode", POOLED)
def test_pooling_ignores_padding_on_either_side(mode, tmp_path):
    import torch

    from chiptrial.models.pytorch import Pooler

    tokens = np.random.default_rng(0).normal(size=(3, 5, 4)).astype(np.float32)
    mask = np.array([[1, 1, 1, 0, 0], [0, 0, 0, 1, 1], [1, 1, 1, 1, 1]])
    found = Pooler(Pooling(modes=[mode]), tmp_path)(torch.tensor(tokens), torch.tensor(mask))
    expected = [POOLED[mode](row[kept == 1]) for row, kept in zip(tokens, mask, strict=True)]
    np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize(
    "config",
    [
        {"pooling_mode_mean_tokens": True, "pooling_mode_cls_token": True},
        {"pooling_mode": ["cls", "mean"]},
    ],
)
def test_old_and_new_configs_are_read(config, tmp_path):
    general = {"prompts": {"query": "q: ", "passage": "p: "}, "similarity_fn_name": "dot"}
    pooling = read_pooling(describe(tmp_path, config, **general), "m")
    assert (pooling.modes, pooling.similarity) == (["cls", "mean"], "dot")
    assert pooling.prompts == {"query": "q: ", "document": "p: "}


@pytest.mark.parametrize(
    ("config", "later", "message"),
    [
        ({"pooling_mode": "mean"}, ["LSTM"], "made of Transformer, Pooling, LSTM"),
        ({"pooling_mode": "median"}, [], "does not know"),
        ({"pooling_mode": "mean", "include_prompt": False}, [], "leaves its prompt out"),
    ],
)
def test_pooling_that_would_be_wrong_is_refused(config, later, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read_pooling(describe(tmp_path, config, later, prompts={"query": "q: "}), "m")


@pytest.mark.slow
def test_a_dense_layer_and_the_models_own_length_are_applied(tmp_path, prepared):
    from safetensors.numpy import save_file

    model = save_embedder(tmp_path / "model", pooling_mode_cls_token=True)
    (model / "sentence_bert_config.json").write_text('{"max_seq_length": 4}')
    modules = json.loads((model / "modules.json").read_text())[:2]
    (model / "modules.json").write_text(json.dumps(modules))
    plain, cut = reference_model(prepared(model, "embedding"))(["w1 w2", "w1 w2 w3"])
    np.testing.assert_allclose(plain, cut, atol=1e-6)

    weight = np.random.default_rng(0).normal(size=(5, 32)).astype(np.float32) / 10
    (model / "2_Dense").mkdir()
    save_file({"linear.weight": weight}, model / "2_Dense/model.safetensors")
    modules.append({"path": "2_Dense", "type": "sentence_transformers.models.Dense"})
    (model / "modules.json").write_text(json.dumps(modules))
    (dense,) = reference_model(prepared(model, "embedding"))(["w1 w2"])
    np.testing.assert_allclose(dense, np.tanh(weight @ plain), atol=1e-5)


@pytest.mark.parametrize("how", ["cosine", "dot", "euclidean", "manhattan"])
def test_searches_agree_with_a_plain_loop(how):
    vectors = np.random.default_rng(0).normal(size=(300, 4))  # more than one block of queries
    table = np.array([paired_similarity(each, vectors, how) for each in vectors])
    wanted = [(row * 7) % 300 for row in range(300)]
    expected = [list(np.argsort(-table[row])).index(at) + 1 for row, at in enumerate(wanted)]
    assert ranks(vectors, vectors, wanted, how).tolist() == expected
    assert (nearest_others(vectors, how) == (table - np.eye(300) * 1e9).argmax(axis=1)).all()


def test_recall_counts_each_query_once_and_gives_nothing_for_a_tie(tmp_path):
    rows = "q1,a\nq1,b\nq2,c\nq2,c\n"
    project = project_with(tmp_path, rows, {"metric": "recall", "k": 1}, input=0, label=1)
    inputs, recipe = (
        read_inputs(project / "workload.yaml"),
        ModelRecipe(pooling=Pooling(prompts={"query": "? "})),
    )
    eval_set = task.eval_set(inputs.spec.workload.gates.quality, inputs.data.evaluation, recipe)
    assert eval_set.texts == ["? q1", "? q2", "a", "b", "c"]
    vectors = np.array([[1, 0.1], [-1, 0], [1, 0], [0, 1], [-1, 0]])
    assert task.score(eval_set, vectors, tmp_path).value.tolist() == [0.5, 1]
    assert task.score(eval_set, np.zeros((5, 2)), tmp_path).value.tolist() == [0, 0]


@pytest.mark.parametrize(
    ("rows", "gate", "dataset", "message"),
    [
        ("a,b,1\nc,d,high\n", {"metric": "spearman"}, {}, "rows.csv:2: the label 'high' is not a"),
        ("a,b,1\nc,d,1\n", {"metric": "spearman"}, {}, "have one score"),
        ("a,b,1\nc,d,2\n", {"metric": "spearman"}, {"input": 0}, "a list of two columns"),
        ("a,b,1\nc,d,2\n", {"metric": "spearman"}, {"header": True}, "add header: false"),
        ("a,b,1\nc,d,2\n", {"metric": "spearman"}, {"label": 3}, "names the column 3"),
        ("a,b\nc,d\n", {"metric": "recall"}, {"input": 0, "label": 1}, "only 2 different"),
        ("a,b\nc,d\n", {"metric": "custom"}, {"input": 0, "label": 1}, "needs a Python class"),
    ],
)
def test_data_that_cannot_be_scored(rows, gate, dataset, message, tmp_path):
    with pytest.raises(InputError, match=message):
        eval_sets_of(project_with(tmp_path, rows, gate, **dataset))


@pytest.mark.long
def test_minilm_scores_its_published_figure_on_sts(tmp_path):
    path = shared("data/eval/stsb/stsb-en-dev.csv")
    project = project_with(tmp_path, "", {"metric": "spearman"}, path=str(path))
    workload = project / "workload.yaml"
    minilm = "id: sentence-transformers/all-MiniLM-L6-v2"
    workload.write_text(workload.read_text().replace("id: model\n  max_length: 24", minilm))
    served, reference = figures(scored(project)["ort"])["quality"]
    assert (round(served, 4), round(reference, 4)) == (0.8672, 0.8672)
