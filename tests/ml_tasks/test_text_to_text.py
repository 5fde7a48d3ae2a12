"""Summarization and translation, against Transformers' `generate`, and their two metrics."""

import importlib.util
import json

import numpy as np
import pytest

from chiptrial.cli.starter import starter_for
from chiptrial.errors import InputError
from chiptrial.ml_tasks import find_task, task_of
from chiptrial.ml_tasks.base import EvalSet
from chiptrial.ml_tasks.text_generation.overlap import score_overlap
from chiptrial.models.source import ModelSource
from chiptrial.preflight import check_model, read_inputs
from chiptrial.spec.profiles import PROFILES
from chiptrial.spec.workload.generation import Generation
from chiptrial.stats.scores import summarise_scores
from chiptrial.targets.screening.report import read_screened
from chiptrial.trial.context import open_context
from chiptrial.trial.model_steps import task_plan
from support.generating_models import T5_TASKS, project_of, rows_of, save_text_to_text
from support.language_models import GATES, scored
from support.projects import run_json

SENTENCES = rows_of("translation", "sentences.csv")
T5 = {"architectures": ["T5ForConditionalGeneration"], "model_type": "t5", "d_kv": 8}
T5 |= {"task_specific_params": T5_TASKS}
PLAIN = {"architectures": ["BartForConditionalGeneration"], "is_encoder_decoder": True}
TO_GERMAN = {"source_language": "en", "target_language": "de"}


def with_config(tmp_path, config, example="translation", *candidates, **keys):
    (folder := tmp_path / "model").mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    return project_of(example, tmp_path / "project", folder, *candidates, **keys)


def checked(project):
    return check_model(read_inputs(project / "workload.yaml"))


def reference_replies(project):
    inputs = read_inputs(project / "workload.yaml")
    context = open_context(inputs.spec, inputs.data, PROFILES["smoke"])
    exports, (eval_set,) = task_plan(context)
    exports.prepared.function(exports.prepared.job(), project)
    checkpoint, notes = context.source.folder, []
    return context.task.reference(project, checkpoint, notes.append)(eval_set), notes


def own_replies(folder, texts, language=None, **how):
    from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

    model = AutoModelForSeq2SeqLM.from_pretrained(folder)
    tokenizer = AutoTokenizer.from_pretrained(folder, **{"src_lang": language} if language else {})
    made = (
        model.generate(**tokenizer(text, return_tensors="pt"), max_new_tokens=6, **how)
        for text in texts
    )
    return [tokenizer.decode(each[0], skip_special_tokens=True) for each in made]


def scores_of(metric, replies, labels):
    eval_set = EvalSet(name="q", metric=metric, texts=labels, labels=labels, output="reply")
    return score_overlap(eval_set, replies, [1] * len(replies))


def test_chrf_is_sacrebleus_score_of_the_whole_corpus():
    from sacrebleu import corpus_chrf

    labels = [german for _, german in SENTENCES] + ["Ja", "Nein"]
    chance = np.random.default_rng(0)
    replies = [" ".join(chance.permutation(each.split())[: chance.integers(6)]) for each in labels]
    replies[-2:] = "Ja, das stimmt", "N"
    scores = scores_of("chrf", replies, labels)
    whole = summarise_scores("q", scores, scores).value
    assert whole == pytest.approx(corpus_chrf(replies, [labels]).score, abs=1e-9)
    assert abs(whole - scores.value.mean()) > 0.5


def test_rouge_is_the_f_score_of_the_longest_common_subsequence():
    scores = scores_of("rouge", ["The cat sat down.", ""], ["the big cat then sat up", "a dog"])
    precision, recall = 3 / 4, 3 / 6
    assert scores.value == pytest.approx([2 * precision * recall / (precision + recall), 0])


def test_rouge_refuses_a_script_that_it_cannot_read(tmp_path):
    project = with_config(tmp_path, T5, "summaries", gates=GATES)
    (project / "data/reports.csv").write_text("report,summary\na,café noir\nb,Καλημέρα\n")
    with pytest.raises(InputError, match=r"reports.csv:3: rouge reads only .* Use chrf"):
        checked(project)


@pytest.mark.parametrize("task", ["translation", "text-generation"])
def test_a_missing_extra_is_named_by_check(task, tmp_path, monkeypatch):
    keys = {
        "task": task,
        "generation": {},
        "gates": GATES | {"quality": {"metric": "chrf", "min": 30}},
    }
    project = with_config(tmp_path, {"architectures": ["LlamaForCausalLM"]}, **keys)
    find = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda n: None if n == "sacrebleu" else find(n)
    )
    with pytest.raises(InputError, match="`text-metrics` holds: pip install sacrebleu"):
        checked(project)


@pytest.mark.parametrize(
    ("config", "task"),
    [
        (T5, "summarization"),
        (
            T5 | {"architectures": ["T5WithLMHeadModel"], "is_encoder_decoder": True},
            "summarization",
        ),
        (T5 | {"task_specific_params": {"translation_en_to_de": {}}}, "translation"),
        (PLAIN | {"model_type": "bart"}, "summarization"),
        (PLAIN | {"model_type": "marian", "architectures": ["MarianMTModel"]}, "translation"),
        (PLAIN | {"model_type": "m2m_100"}, "translation"),
    ],
)
def test_the_task_is_found_from_the_config(config, task, tmp_path):
    assert task_of(ModelSource(id="m", commit="c", config=config, folder=tmp_path)).name == task


def test_whisper_is_no_summarizer():
    config = PLAIN | {"architectures": ["WhisperForConditionalGeneration"], "num_mel_bins": 80}
    assert not find_task("summarization").recognises(ModelSource(id="m", commit="c", config=config))


@pytest.mark.parametrize(
    ("config", "example", "generation", "said"),
    [
        (T5, "translation", {}, "translates en to de, en to fr. Choose one"),
        (T5, "translation", {"target_language": "es"}, "translates en to de, en to fr"),
        (T5, "translation", TO_GERMAN | {"system": "Translate."}, "Remove generation.system"),
        (T5, "summaries", TO_GERMAN, "source_language is for translation"),
        (T5 | {"task_specific_params": None}, "summaries", {}, "Set generation.prefix"),
        (PLAIN | {"model_type": "m2m_100"}, "translation", {}, "knows many languages"),
        (PLAIN | {"model_type": "bart"}, "translation", TO_GERMAN, "name no languages"),
        ({"architectures": ["BertModel"]}, "summaries", {}, "not a decoder"),
    ],
)
def test_check_refuses_a_model_that_would_do_another_job(
    config, example, generation, said, tmp_path
):
    with pytest.raises(InputError, match=said):
        checked(with_config(tmp_path, config, example, generation=generation))


def test_check_says_who_cannot_take_the_model_and_that_beams_are_left_out(tmp_path):
    others = [{"target": name} for name in ("vllm", "sglang", "llama.cpp", "onnxruntime")]
    project = with_config(tmp_path, T5, "summaries", *others)
    beams, *rejections = checked(project)
    assert "num_beams: 4" in beams
    assert ["no model with an encoder" in each for each in rejections] == [True] * 3
    with pytest.raises(InputError, match="would leave out the encoder"):
        read_screened(project / "workload.yaml")


def test_a_family_that_our_server_does_not_know_is_rejected_unbuilt(tmp_path):
    (evidence,) = scored(
        with_config(tmp_path, PLAIN | {"model_type": "led"}, "summaries"), "screen"
    )
    assert evidence.about.stop.rejected
    assert "this one is led" in evidence.about.stop.reason


def test_keys_that_are_not_stated_leave_earlier_hashes_as_they_were():
    assert not {"prefix", *TO_GERMAN} & Generation().model_dump().keys()
    assert Generation(prefix="").model_dump()["prefix"] == ""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "task", "generation", "prefix"),
    [
        ("t5", "summarization", {}, "word study: "),
        ("t5", "translation", {"target_language": "fr"}, "city life: "),
        ("bart", "summarization", {}, ""),
        ("marian", "translation", {"prefix": "home "}, "home "),
    ],
)
def test_the_reference_is_transformers_own(family, task, generation, prefix, tmp_path):
    tasks = {"task_specific_params": T5_TASKS} if family == "t5" else {}
    folder = save_text_to_text(tmp_path / "model", family, **tasks)
    # Transformers counts BART's forced first token among the new ones.
    generation = generation | {"answer_tokens": 6 - (family == "bart"), "output_tokens": 2}
    project = project_of("translation", tmp_path / "p", folder, task=task, generation=generation)
    replies, notes = reference_replies(project)
    assert replies == own_replies(folder, [prefix + english for english, _ in SENTENCES])
    assert len(set(replies)) > 10
    assert not notes


@pytest.mark.slow
def test_a_model_of_many_languages_is_told_both(tmp_path):
    from transformers import NllbTokenizer

    letters = sorted({letter for english, _ in SENTENCES for letter in english} - {" "})
    vocabulary = {w: at for at, w in enumerate(["<s>", "<pad>", "</s>", "<unk>", "▁", *letters])}
    codes = ["eng_Latn", "deu_Latn", "fra_Latn"]
    tokenizer = NllbTokenizer(vocabulary, [], additional_special_tokens=codes)
    folder = save_text_to_text(tmp_path / "m", "m2m_100", tokenizer, max_position_embeddings=128)
    stated = {"source_language": "fra_Latn", "answer_tokens": 5, "output_tokens": 2}

    def replies(target):
        generation = stated | {"target_language": target}
        return reference_replies(
            project_of("translation", tmp_path / target, folder, generation=generation)
        )[0]

    forced = tokenizer.convert_tokens_to_ids("deu_Latn")
    texts = [english for english, _ in SENTENCES]
    assert replies("deu_Latn") == own_replies(folder, texts, "fra_Latn", forced_bos_token_id=forced)
    with pytest.raises(InputError, match=r"no language deu_latn. Did you mean deu_Latn"):
        replies("deu_latn")


@pytest.mark.slow
def test_a_server_scores_as_the_reference_and_fills_the_encoders_context(tmp_path):
    folder = save_text_to_text(tmp_path / "model", "bart")
    project = project_of("summaries", tmp_path / "project", folder, gates=GATES)
    texts = [english for english, _ in SENTENCES[:20]]
    rows = map(",".join, zip(texts, own_replies(folder, texts), strict=True))
    (project / "data/reports.csv").write_text("\n".join(["report,summary", *rows]))
    (evidence,) = scored(project)
    assert evidence.about.stop is None
    ours, theirs = evidence.scores["quality"], evidence.reference_scores["quality"]
    assert (ours.metric, ours.value.tolist()) == ("rouge", theirs.value.tolist())
    assert ours.value.mean() > 0.8
    found = evidence.about.generation
    assert (found.prompts_checked, found.prompts_unlike) == (20, 0)
    assert found.longest_context.tokens == 64


@pytest.mark.long
@pytest.mark.parametrize(
    ("task", "found", "prefix"),
    [
        (None, "summarization", "summarize: "),
        ("translation", "translation", "translate English to German: "),
    ],
)
def test_init_writes_a_project_whose_reference_is_t5s_own(task, found, prefix, tmp_path):
    from huggingface_hub import snapshot_download

    folder = snapshot_download("google-t5/t5-small", allow_patterns=["*.json", "*.safetensors"])
    for name, content in starter_for(folder, task, tmp_path).files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content)
    workload = tmp_path / "workload.yaml"
    workload.write_text(workload.read_text().replace("answer_tokens: 32", "answer_tokens: 6"))
    inputs = read_inputs(workload)
    assert inputs.spec.workload.task == found
    texts = [prefix + text for text in inputs.data.evaluation.texts]
    assert reference_replies(tmp_path)[0] == own_replies(folder, texts)


@pytest.mark.long
def test_the_whole_flow_in_batch(tmp_path):
    folder = save_text_to_text(tmp_path / "model", "t5", task_specific_params=T5_TASKS)
    keys = {
        "kind": "batch",
        "demand": {"items_per_job": 100_000, "deadline_hours": 8, "jobs_per_year": 50},
        "gates": {"quality": {"metric": "chrf", "min_of_reference": 0.8}},
    }
    candidates = {"target": "torch"}, {"target": "onnxruntime"}
    project = project_of("translation", tmp_path / "project", folder, *candidates, **keys)
    record = run_json(project, "run", "workload.yaml", "--profile", "smoke")
    assert [(c["evidence"], c["verdict"]) for c in record["candidates"]] == [
        ("measured", "pass")
    ] * 2
