"""A row's right output is the model's own for that row alone, whatever our batches and padding."""

import random

import numpy as np
import onnx
import pytest

from chiptrial.ml_tasks.base import EvalSet
from chiptrial.ml_tasks.tensor import processor_for, reference_model
from chiptrial.ml_tasks.text_generation.prepare import PromptsJob, prepare_prompts
from chiptrial.models.exported import Signature
from chiptrial.models.source import resolve
from chiptrial.spec.candidate import Deployment
from chiptrial.spec.evidence.scores import CLASSES
from chiptrial.spec.workload.generation import Generation
from chiptrial.targets.base import ModelJob
from chiptrial.targets.registry import find_target
from support.projects import write_project
from support.scoring import scored

pytestmark = pytest.mark.slow

SPECIAL = {"bos_token": "<s>", "pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>"}
WORDS = [f"w{number}" for number in range(40)]
DRAW = random.Random(0)
TEXTS = [" ".join(DRAW.choices(WORDS, k=DRAW.randint(1, 14))) for _ in range(24)]
SIZES = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
LLAMA = {"intermediate_size": 16, "num_key_value_heads": 2}


def save_tokenizer(folder, side="right", has_pad=True, appends_end=False):
    from tokenizers import Tokenizer, models, pre_tokenizers, processors
    from transformers import PreTrainedTokenizerFast

    vocabulary = {word: at for at, word in enumerate([*SPECIAL.values(), *WORDS, "x", "y"])}
    backend = Tokenizer(models.WordLevel(vocabulary, "<unk>"))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    if appends_end:
        ending = processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", 2)])
        backend.post_processor = ending
    special = SPECIAL | ({} if has_pad else {"pad_token": None})
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, padding_side=side, **special)
    tokenizer.save_pretrained(folder)
    return tokenizer


def save_model(folder, family, head="AutoModelForSequenceClassification", **stated):
    import torch
    import transformers

    keys = {"vocab_size": 46, "bos_token_id": 0, "eos_token_id": 2, "initializer_range": 0.5}
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **SIZES | keys | stated)
    model = getattr(transformers, head).from_config(config).eval().requires_grad_(False)
    model.save_pretrained(folder)
    return model


def own_logits(model, rows):
    import torch

    return np.concatenate([model(torch.tensor([ids])).logits for ids in rows])


def as_served(folder, texts):
    """One padded batch through the module from which every target starts."""
    import torch

    from chiptrial.models.pytorch import load_module

    process = processor_for(folder)
    module = load_module(folder / "model", process.signature.inputs)
    return module(*map(torch.from_numpy, process(texts).values())).numpy()


@pytest.mark.parametrize(
    ("family", "config", "tokenizer"),
    [
        ("gpt2", {"pad_token_id": 1}, {"side": "left"}),
        ("gpt2", {}, {}),
        ("gpt2", {}, {"has_pad": False, "side": "left"}),
        ("gpt2", {"pad_token_id": 2}, {}),  # the tokenizer pads with another
        ("llama", LLAMA, {"has_pad": False, "appends_end": True}),
        ("bert", {"pad_token_id": 1, "intermediate_size": 16}, {"side": "left"}),
        ("xlnet", {"pad_token_id": 1, "d_inner": 16, "d_model": 16, "n_head": 2}, {"side": "left"}),
    ],
)
def test_a_batch_gives_what_each_row_gives_alone(family, config, tokenizer, tmp_path, prepared):
    model, encode = save_model(tmp_path, family, **config), save_tokenizer(tmp_path, **tokenizer)
    own = own_logits(model, map(encode.encode, TEXTS))
    folder, notes = prepared(tmp_path, "text-classification"), []
    np.testing.assert_allclose(reference_model(folder, notes.append)(TEXTS), own, atol=1e-4)
    np.testing.assert_allclose(as_served(folder, TEXTS), own, atol=1e-3)
    assert notes == []


@pytest.mark.heavy
def test_a_left_padded_decoder_without_a_pad_id_scores_its_own_answers_in_full(tmp_path):
    model = save_model(tmp_path / "model", "gpt2")
    tokenizer = save_tokenizer(tmp_path / "model", side="left")
    labels = own_logits(model, map(tokenizer.encode, TEXTS)).argmax(axis=1)
    assert set(labels) == {0, 1}
    write_project(tmp_path, rows=list(zip(TEXTS, labels, strict=True)))
    evidence = scored(tmp_path)["ort"]
    for scores in (evidence.scores, evidence.reference_scores):
        assert list(scores[CLASSES].value) == list(labels)


@pytest.mark.parametrize(
    ("family", "config", "most"),
    [
        ("roberta", {"max_position_embeddings": 514, "intermediate_size": 16}, 512),
        ("mpnet", {"max_position_embeddings": 34, "intermediate_size": 16}, 32),
        ("gpt2", {"n_positions": 32}, 32),
    ],
)
def test_a_long_text_is_cut_to_the_positions_in_use(family, config, most, tmp_path, prepared):
    model, tokenizer = save_model(tmp_path, family, **config), save_tokenizer(tmp_path)
    text, folder = " ".join(WORDS * 20), prepared(tmp_path, "text-classification")
    assert Signature.read(folder).max_length == most
    own = own_logits(model, [tokenizer.encode(text)[:most]])
    np.testing.assert_allclose(reference_model(folder)([text]), own, atol=1e-4)


NUMBERS = """
import numpy as np

class Numbers:
    def __init__(self, folder):
        pass

    def preprocess(self, rows):
        return {"x": np.array([row.split() for row in rows], "f4")}
"""


def own_class(folder, graph):
    folder.mkdir(exist_ok=True)
    (folder / "numbers_in.py").write_text(NUMBERS)
    onnx.save(onnx.parser.parse_model(graph), folder / "model.onnx")
    return folder / "numbers_in.py:Numbers"


def test_a_tree_ensemble_that_imports_no_standard_operator(tmp_path, prepared):
    stump = """<ir_version: 8, opset_import: ["ai.onnx.ml": 1]>
    trees (float[n, 2] x) => (int64[n] label, float[n, 2] probabilities) {
        label, probabilities = ai.onnx.ml.TreeEnsembleClassifier<
            classlabels_int64s = [0, 1], nodes_treeids = [0, 0, 0], nodes_nodeids = [0, 1, 2],
            nodes_featureids = [0, 0, 0], nodes_modes = ["BRANCH_LT", "LEAF", "LEAF"],
            nodes_values = [5.0, 0.0, 0.0], nodes_truenodeids = [1, 0, 0],
            nodes_falsenodeids = [2, 0, 0], class_treeids = [0, 0], class_nodeids = [1, 2],
            class_ids = [0, 0], class_weights = [-1.0, 2.0], post_transform = "LOGISTIC">(x)
    }"""
    rows = ["1 2", "30 40"]
    folder = prepared(own_class(tmp_path, stump), "text-classification", rows, classes=["a", "b"])
    logistic = 1 / (1 + np.exp([1, -2]))
    np.testing.assert_allclose(reference_model(folder)(rows)[:, 1], logistic, rtol=1e-5)
    job = ModelJob(
        deployment=Deployment(target="onnxruntime"), prepared=folder, model=folder / "model.onnx"
    )
    target, built = find_target("onnxruntime"), tmp_path / "built"
    built.mkdir()
    target.compile(job, built)
    served = target.load(job, built).run(processor_for(folder)(rows))
    np.testing.assert_allclose(served[:, 1], logistic, rtol=1e-5)


def test_a_model_that_mixes_its_rows_loses_accuracy_and_the_evidence_says_why(tmp_path):
    summing = """<ir_version: 8, opset_import: ["": 17]>
    summing (float[n, 2] x) => (float[n, 2] y) <int64 rows = {0}> { y = CumSum(x, rows) }"""
    write_project(
        tmp_path,
        rows=[("9 1", "a"), ("1 2", "b"), ("1 3", "b"), ("2 1", "a")],
        model={"id": "model/numbers_in.py:Numbers", "classes": ["a", "b"]},
        candidates=[
            {"name": "ort", "target": "onnxruntime", "max_batch_size": 4, "offers": ["rented"]}
        ],
    )
    own_class(tmp_path / "model", summing)
    evidence = scored(tmp_path)["ort"]
    assert list(evidence.reference_scores[CLASSES].value) == [0, 1, 1, 0]
    assert list(evidence.scores[CLASSES].value) == [0, 0, 0, 0]
    assert any("depends on its batch: 4 rows" in note for note in evidence.about.notes)


@pytest.mark.parametrize(
    ("family", "config", "is_moved_by_padding"),
    [
        ("gpt2", {}, False),
        ("bart", {"decoder_layers": 1, "decoder_attention_heads": 2, "init_std": 0.5}, True),
    ],
)
def test_the_reference_replies_as_to_each_prompt_alone(
    family, config, is_moved_by_padding, tmp_path
):
    import torch

    from chiptrial.ml_tasks.text_generation.reference import GreedySearch

    folder, notes = tmp_path / "model", []
    model = save_model(folder, family, "AutoModelForCausalLM", **config)
    tokenizer = save_tokenizer(folder)
    job = PromptsJob(
        source=resolve("m", "main", folder),
        generation=Generation(chat=False, answer_tokens=3),
        **{"template": None, "max_length": None, "file": "f", "lines": [1], "texts": ["w1"]},
        trace=[],
    )
    prepare_prompts(job, tmp_path)

    def own_reply(text):
        given = ids = tokenizer.encode(text)
        while len(ids) < len(given) + 3 and ids[-1] != tokenizer.eos_token_id:
            ids = [*ids, int(model(torch.tensor([ids])).logits[0, -1].argmax())]
        return tokenizer.decode(ids[len(given) :], skip_special_tokens=True)

    rows = EvalSet(name="q", metric="agreement", texts=TEXTS, output="reply", places=TEXTS)
    assert GreedySearch(tmp_path, folder, notes.append)(rows) == list(map(own_reply, TEXTS))
    assert bool(notes) == is_moved_by_padding
