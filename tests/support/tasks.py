"""A task's parts, in this process: its rows, its prepared model and its reference's answers."""

import json
import shutil

import yaml

from chiptrial.cli.examples import WORKLOADS
from chiptrial.inputs.expectations import check_data
from chiptrial.preflight import read_inputs
from chiptrial.spec.profiles import PROFILES
from chiptrial.stats.scores import summarise_scores
from chiptrial.trial.context import open_context
from chiptrial.trial.model_steps import task_plan


def example_project(folder, example, metric=None, **keys):
    shutil.copytree(WORKLOADS / example, folder, dirs_exist_ok=True)
    workload = yaml.safe_load((folder / "workload.yaml").read_text()) | keys
    if metric:
        workload["gates"]["quality"] = {"metric": metric, "min_of_reference": 0.9}
    (folder / "workload.yaml").write_text(yaml.safe_dump(workload))
    return folder


def checked_rows(project):
    """What `chiptrial check` does without the model."""
    inputs = read_inputs(project / "workload.yaml")
    check_data(inputs.data)
    return inputs.spec.task.eval_sets(inputs.spec, inputs.data, None)[0]


class Planned:
    def __init__(self, project):
        inputs = read_inputs(project / "workload.yaml")
        self.context = open_context(inputs.spec, inputs.data, PROFILES["smoke"])
        self.exports, (self.rows, *_) = task_plan(self.context)
        self.task, self.folder, self.notes = self.context.task, project / "prepared", []

    def prepared(self):
        self.folder.mkdir()
        self.exports.prepared.function(self.exports.prepared.job(), self.folder)
        return self

    def exported(self):
        for name in ("pt2", "onnx"):
            export = self.exports.models[name]
            export.function(export.job(*[self.folder] * len(export.needs)), self.folder)
        return self

    def answers(self):
        reference = self.task.reference(self.folder, self.folder, self.notes.append)
        return [json.loads(each) for each in reference(self.rows)]

    def figure(self, answers):
        scores = self.task.score(self.rows, list(map(json.dumps, answers)), self.folder)
        return summarise_scores("quality", scores, scores).value
