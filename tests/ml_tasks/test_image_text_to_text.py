"""Models that read images: against Transformers' own pipeline, and with rows that are wrong."""

import json
import shutil

import pytest

from chiptrial.cli.starter import starter_for
from chiptrial.errors import InputError
from chiptrial.inputs.expectations import check_data
from chiptrial.ml_tasks.text_generation.lengths import lengths_of
from chiptrial.ml_tasks.text_generation.prompting import Prompting, load_tokenizer, prompt_ids
from chiptrial.preflight import check_model, read_inputs
from chiptrial.spec.evidence.scores import fingerprint
from chiptrial.spec.kinds.base import Sizes
from chiptrial.spec.profiles import PROFILES
from chiptrial.spec.workload.generation import Generation
from chiptrial.trial.context import open_context
from chiptrial.trial.model_steps import task_plan
from support.generating_models import PICTURES, image_url, project_of, rows_of, save_seeing
from support.language_models import scored
from support.projects import run_json

pytestmark = pytest.mark.slow

ROWS = rows_of("pictures", "questions.csv")
OF_MESSAGES = {"path": "rows.jsonl", "input": "messages"}


@pytest.fixture(scope="module")
def llava(tmp_path_factory):
    return save_seeing(tmp_path_factory.mktemp("llava"))


def asking(*parts):
    return {"messages": [{"role": "user", "content": [*parts, {"type": "text", "text": "What?"}]}]}


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def checked(project):
    inputs = read_inputs(project / "workload.yaml")
    return check_data(inputs.data) + check_model(inputs)


def prepared(project):
    inputs = read_inputs(project / "workload.yaml")
    context = open_context(inputs.spec, inputs.data, PROFILES["smoke"])
    exports, (eval_set,) = task_plan(context)
    exports.prepared.function(exports.prepared.job(), project)
    return context, eval_set


def pipeline_replies(folder):
    from transformers import AutoProcessor, pipeline

    processor = AutoProcessor.from_pretrained(folder, backend="pil")
    answer = pipeline("image-text-to-text", str(folder), processor=processor)
    for image, question, _ in ROWS:
        parts = [{"type": "image", "path": str(PICTURES / image)}]
        messages = [{"role": "user", "content": [*parts, {"type": "text", "text": question}]}]
        how = {"max_new_tokens": 6, "do_sample": False}
        yield answer(text=messages, return_full_text=False, generate_kwargs=how)[0][
            "generated_text"
        ]


@pytest.mark.parametrize("family", ["llava", "idefics3"])
def test_the_reference_is_transformers_own_pipeline(family, tmp_path):
    folder = save_seeing(tmp_path / "model", family)
    context, eval_set = prepared(project := project_of("pictures", tmp_path / "project", folder))
    replies = context.task.reference(project, folder, pytest.fail)(eval_set)
    assert [each.strip() for each in replies] == [each.strip() for each in pipeline_replies(folder)]
    assert len(set(replies)) > len(ROWS) / 2  # of two questions, so the images count


def test_a_server_answers_as_the_pipeline_and_counts_the_images_tokens(llava, tmp_path):
    (evidence,) = scored(project_of("pictures", tmp_path, llava))
    assert evidence.about.stop is None
    expected = [fingerprint(" ".join(each.casefold().split())) for each in pipeline_replies(llava)]
    assert evidence.scores["quality"].value.tolist() == expected
    found = evidence.about.generation
    assert (found.prompts_checked, found.prompts_unlike) == (len(ROWS), 0)


def test_each_image_takes_its_tokens_of_the_context(llava, tmp_path):
    project = project_of("pictures", tmp_path, llava, dataset=OF_MESSAGES)
    images = [image_url(name) for name, _, _ in ROWS[:3]]
    write_lines(project / "rows.jsonl", [asking(*images[:count]) for count in range(4)])
    context, eval_set = prepared(project)
    prompting, tokenizer = Prompting.read(project), load_tokenizer(project)
    lengths = [len(prompt_ids(tokenizer, prompting.plain(text))) for text in eval_set.texts]
    assert [each - lengths[0] for each in lengths] == [0, 16, 32, 48]
    guess = lengths_of(Sizes(), Generation(), project.joinpath, context.requests)
    assert guess.input_tokens == pytest.approx(1500, abs=100)
    assert "1,000 tokens for an image" in guess.source


@pytest.mark.parametrize(
    ("harm", "said"),
    [
        (lambda file: file.unlink(), "questions.csv:5: 'images/03.jpg' is not a file"),
        (lambda file: file.write_bytes(file.read_bytes()[:700]), "is damaged .*questions.csv:5"),
    ],
)
def test_check_names_the_row_of_a_bad_file(harm, said, llava, tmp_path):
    harm(project_of("pictures", tmp_path, llava) / "data/images/03.jpg")
    with pytest.raises(InputError, match=said):
        checked(tmp_path)


@pytest.mark.parametrize("is_logged", [False, True])
@pytest.mark.parametrize(
    ("url", "said"),
    [
        ("data:image/png;base64,AAAA", "is none of JPEG"),
        ("data:image/png;base64,?", "is not valid base64"),
        ("images/00.jpg", "is not in the request itself"),
    ],
)
def test_check_names_the_line_of_a_bad_image_in_a_message(url, said, is_logged, llava, tmp_path):
    keys = {"generation": {"requests": "rows.jsonl"}} if is_logged else {"dataset": OF_MESSAGES}
    good, bad = image_url("images/00.jpg"), {"type": "image_url", "image_url": {"url": url}}
    project_of("pictures", tmp_path, llava, **keys)
    write_lines(tmp_path / "rows.jsonl", [asking(good), asking(good, bad)])
    with pytest.raises(InputError, match=f"rows.jsonl:2: image 2 {said}"):
        checked(tmp_path)


@pytest.mark.parametrize(
    ("keys", "has_images", "said"),
    [
        ({"generation": {"requests": "rows.jsonl"}}, False, "no request of this log has an image"),
        ({"dataset": OF_MESSAGES}, False, "no row has an image"),
        ({"dataset": OF_MESSAGES, "task": "text-generation"}, True, "task: image-text-to-text"),
        ({"generation": {"chat": False}}, True, "leaves no place for images"),
    ],
)
def test_images_are_never_left_out_without_a_word(keys, has_images, said, llava, tmp_path):
    project_of("pictures", tmp_path, llava, **keys)
    write_lines(tmp_path / "rows.jsonl", [asking(*[image_url("images/00.jpg")] * has_images)])
    with pytest.raises(InputError, match=said):
        checked(tmp_path)


def test_check_says_which_targets_cannot_take_the_model(llava, tmp_path):
    folder = shutil.copytree(llava, tmp_path / "model")
    config = json.loads((folder / "config.json").read_text()) | {"model_type": "qwen2_vl"}
    (folder / "config.json").write_text(json.dumps(config))
    own = {"target": "endpoint", "settings": {"model": "m", "command": "serve {port}"}}
    candidates = {"target": "torch"}, {"target": "vllm"}, own
    ours, vllm = checked(project_of("pictures", tmp_path / "project", folder, *candidates))
    assert "this one is qwen2_vl" in ours
    assert "does not set this target up for images" in vllm


@pytest.mark.long
def test_init_finds_the_task_and_can_be_told_to_use_text_alone(llava, tmp_path):
    for stated, task in ((None, "image-text-to-text"), ("text-generation", "text-generation")):
        workload = starter_for(str(llava), stated, tmp_path).files["workload.yaml"].decode()
        assert f"task: {task}\n" in workload


@pytest.mark.long
def test_a_logs_images_reach_the_server_and_the_record_counts_their_tokens(llava, tmp_path):
    project = project_of(
        "pictures", tmp_path, llava, generation={"requests": "log.jsonl", "output_tokens": 3}
    )
    images = [image_url(name) for name, _, _ in ROWS]
    write_lines(project / "log.jsonl", [asking(*[each] * 8) for each in images])
    (result,) = run_json(project, "run", "workload.yaml", "--profile", "smoke")["candidates"]
    assert result["evidence"] == "measured"
    assert 8 * 16 < result["generation"]["input_tokens"] < 8 * 16 + 50
