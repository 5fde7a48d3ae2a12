"""What an endpoint and a judge are sent of a row's image."""

import json

import pytest

from support.generating_models import image_url, project_of, rows_of, save_seeing
from support.language_models import GATES, scored

ROWS = rows_of("pictures", "questions.csv")


def completion(text):
    return 200, {"choices": [{"message": {"content": text}, "finish_reason": "stop"}]}


@pytest.mark.slow
def test_an_endpoint_and_a_judge_are_each_shown_the_rows_own_file(answering, tmp_path):
    answers = {json.dumps(image_url(name)): answer for name, _, answer in ROWS}

    def answer_for(content):
        parts = content if isinstance(content, list) else []
        return next(filter(None, (answers.get(json.dumps(part)) for part in parts)), "nothing")

    def model(body):
        return completion(answer_for(body["messages"][-1]["content"]) if body else "")

    def judge(body):
        shown = body["messages"][-1]["content"]
        material = shown[-1]["text"]
        is_right = answer_for(shown) == json.loads(material)["reply"]["content"]
        return completion(f"Score: {int(is_right and 'base64' not in material)}")

    judged = {"url": answering(judge), "model": "j", "rubric": "It is true of the image."}
    quality = [
        {"metric": "exact_match", "min": 0.9},
        {"name": "judged", "metric": "judge", "min": 0.9, "judge": judged},
    ]
    endpoint = {"target": "endpoint", "settings": {"url": answering(model), "model": "m"}}
    folder, gates = save_seeing(tmp_path / "model"), GATES | {"quality": quality}
    (evidence,) = scored(project_of("pictures", tmp_path / "p", folder, endpoint, gates=gates))
    assert evidence.about.stop is None
    assert [each.value.tolist() for each in evidence.scores.values()] == [[1] * len(ROWS)] * 2
    assert "sends each image many times" in evidence.about.model_dump_json()
