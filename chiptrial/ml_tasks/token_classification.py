"""Tagging, as of named entities: a tag for each word, which is that of its first sub-word."""

import bisect
import dataclasses
import itertools
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from chiptrial.errors import InputError, first_of
from chiptrial.ml_tasks.base import EvalSet, StarterLines
from chiptrial.ml_tasks.classification import Classification, stated_classes
from chiptrial.ml_tasks.decoded import DecodedTask, list_in
from chiptrial.ml_tasks.tensor import PrepareJob, UnscorableError
from chiptrial.models.exported import Encoded, ModelRecipe, Processor, Signature, by_request
from chiptrial.models.onnx_file import OnnxGraph
from chiptrial.models.source import ModelSource
from chiptrial.models.tokens import PartsEncoder
from chiptrial.spec.base import file_sha256
from chiptrial.spec.evidence.scores import Scores
from chiptrial.spec.workload.gates import QualityGate
from chiptrial.spec.workload.schema import ModelRef

if TYPE_CHECKING:
    from chiptrial.inputs.datasets import Dataset

OUTSIDE = "O"
_CONLL_SUFFIXES = (
    ".conll",
    ".conll2003",
    ".iob",
    ".iob2",
    ".bio",
    ".txt",
    ".train",
    ".testa",
    ".testb",
)
_PREFIX = re.compile(r"([BIESLU])[-_](.+)")
_AS_IOBES = {"L": "E", "U": "S"}
_STARTER_TYPES = {"PER", "ORG", "LOC"}


class TokenClassification(DecodedTask):
    name = "token-classification"
    heads = ("ForTokenClassification",)
    metrics = ("f1", "agreement", "custom")
    auto_class = "AutoModelForTokenClassification"
    output = "tags"
    takes_lists = True
    extra, packages = "tagging", {"seqeval": "seqeval"}
    rough_s_per_row = 0.06

    def recipe(self, model: ModelRef, source: ModelSource) -> ModelRecipe:
        recipe = super().recipe(model, source)
        return recipe.model_copy(update={"classes": stated_classes(model, source, recipe)})

    def read_own_format(
        self, path: Path, with_labels: bool, encoding: str | None
    ) -> "Dataset | None":
        return (
            read_conll(path, with_labels, encoding)
            if path.suffix.lower() in _CONLL_SUFFIXES
            else None
        )

    def arranged(self, dataset: "Dataset", columns: Sequence[str]) -> "Dataset":
        """A list of words, from one or from a text whose words are set apart by spaces."""
        sentences = list(map(_items, dataset.texts))
        for row, words in enumerate(sentences):
            if not (words and all(map(str.strip, words))):
                raise InputError(
                    f"{dataset.place(row)}: a word, or the whole row, is blank. Remove it."
                )
        texts = [json.dumps(words, ensure_ascii=False) for words in sentences]
        return dataclasses.replace(dataset, texts=texts)

    def labels(self, dataset: "Dataset", recipe: ModelRecipe) -> list[list[str]]:
        known = {_type_of(tag) for tag in recipe.classes}
        tagged = [_items(label) for label in dataset.labels or []]
        for row, tags in enumerate(tagged):
            if problem := _tags_problem(tags, len(json.loads(dataset.texts[row])), known):
                raise InputError(f"{dataset.place(row)}: {problem}")
        return tagged

    def eval_set(self, gate: QualityGate, dataset: "Dataset", recipe: ModelRecipe) -> EvalSet:
        found = super().eval_set(gate, dataset, recipe)
        if gate.metric == "f1" and not any(map(entities_in, map(json.loads, found.labels))):
            raise UnscorableError(f"counts entities, and {dataset.path.name} has none. Add some.")
        return found

    def gist(self, answer: Any) -> list[str]:
        return [tag.strip() for tag in answer]

    def score_answers(self, eval_set: EvalSet, answers: list[Any], labels: list[Any]) -> Scores:
        if list(map(len, answers)) != list(map(len, labels)):
            raise self.misshapen()
        pairs = zip(map(entities_in, answers), map(entities_in, labels), strict=True)
        parts = [(len(found & true), len(found), len(true)) for found, true in pairs]
        values = [2 * right / sum(sizes) if any(sizes) else 1 for right, *sizes in parts]
        return Scores.of(eval_set.metric, eval_set.rows, values, parts=parts)

    def signature(self, job: PrepareJob, graph: OnnxGraph | None, out: Path) -> Signature:
        found = super().signature(job, graph, out)
        length = found.max_length or found.fixed["input_ids"].shape[0]
        return found.model_copy(
            update={"is_decoded": True, "dimensions": length * len(job.recipe.classes)}
        )

    def processor(self, prepared: Path) -> Processor:
        return WordEncoder(prepared)

    def starter_lines(self, source: ModelSource) -> StarterLines:
        tags = (source.config.get("id2label") or {}).values()
        model = [*self.max_length_lines(source), *Classification.classes_lines(source)]
        dataset = [
            "path: data/sentences.conll  # or a table with lists of words and of tags",
            "input: tokens",
        ]
        if not {_type_of(str(tag)) for tag in tags} >= _STARTER_TYPES:
            dataset.append("# label: tags  # with the model's own tags, the metric can be f1")
            return StarterLines(
                example="tagging",
                model=model,
                dataset=dataset,
                quality="{metric: agreement, min_of_reference: 0.8}",
            )
        quality = "{metric: f1, min_of_reference: 0.95}  # of whole entities"
        return StarterLines(
            example="tagging", model=model, dataset=[*dataset, "label: tags"], quality=quality
        )


class WordEncoder(PartsEncoder):
    """A row is a JSON list of words, or a text. One that is too long takes several windows."""

    def encode(self, rows: Sequence[str]) -> list[Encoded]:
        return [self._encoded(_items(row)) for row in rows]

    def _encoded(self, words: list[str]) -> Encoded:
        # As one text, so that each word is cut as it is in use: some tokenizers mark its space.
        text, ends = " ".join(words), [*itertools.accumulate(len(word) + 1 for word in words)]
        first = self._tokenizer.encode(text)
        windows, starts = [first, *first.overflowing], dict[int, tuple[int, int]]()
        for window, each in enumerate(windows):
            for token, (_, end) in enumerate(each.offsets):
                # A token that is only the mark of a space ends before its word begins.
                if not each.special_tokens_mask[token] and end and not text[end - 1].isspace():
                    starts.setdefault(bisect.bisect_left(ends, end), (window, token))
        return self._in_parts(windows, [starts.get(word) for word in range(len(words))])

    def decode(self, output: NDArray[Any], rows: Sequence[Encoded]) -> list[list[str]]:
        """A word of which the tokenizer keeps nothing is outside every entity."""
        classes = self.signature.classes
        return [
            [classes[best[start]] if start else OUTSIDE for start in starts]
            for best, (_, _, starts) in zip(by_request(output.argmax(-1), rows), rows, strict=True)
        ]


def _items(cell: str) -> list[str]:
    listed = list_in(cell)
    return cell.split() if listed is None else list(map(str, listed))


def _type_of(tag: str) -> str:
    return found[2] if (found := _PREFIX.fullmatch(tag)) else tag


def _tags_problem(tags: list[str], words: int, known: set[str]) -> str:
    if len(tags) != words:
        return f"there are {words} words and {len(tags)} tags. Give one tag for each word."
    odd = next((tag for tag in tags if known and _type_of(tag) not in {*known, OUTSIDE}), None)
    if odd and odd.isdecimal():
        return "the tags are numbers, whose order may not be the model's. Write their names."
    if odd:
        types = first_of(sorted(known), 20)
        return f"the tag {odd[:40]!r} is of none of the model's types: {types}. Use those, or O."
    return ""


def entities_in(tags: list[str]) -> set[tuple[str, int, int]]:
    """As CoNLL's own script finds them. Tags without a prefix form one for each run."""
    from seqeval.metrics.sequence_labeling import get_entities

    def in_iobes(tag: str) -> str:
        if found := _PREFIX.fullmatch(tag):
            return f"{_AS_IOBES.get(found[1], found[1])}-{found[2]}"
        return tag if tag == OUTSIDE else f"I-{tag}"

    return set(get_entities(list(map(in_iobes, tags))))


def read_conll(path: Path, with_labels: bool, encoding: str | None) -> "Dataset":
    """A word on each line, with its tag last, and a blank line after each sentence."""
    from chiptrial.inputs.dataset_limits import SAMPLE_IT, check_amount
    from chiptrial.inputs.datasets import Dataset
    from chiptrial.spec.files.text import MAX_WHOLE_BYTES, check_size, encoding_warning, text_sha256

    check_size(path, MAX_WHOLE_BYTES, SAMPLE_IT)
    sentences: list[list[tuple[int, list[str]]]] = []
    last_line = -1
    for line, cells in _conll_lines(path, encoding):
        if with_labels and len(cells) < 2:
            raise InputError(f"{path}:{line}: the word has no tag. Put one after it.")
        if line > last_line + 1:
            sentences.append([])
            check_amount(path, len(sentences), 0)
        sentences[-1].append((last_line := line, cells))

    def column(at: int) -> list[str]:
        return [
            json.dumps([cells[at] for _, cells in each], ensure_ascii=False) for each in sentences
        ]

    return Dataset(
        path=path,
        sha256=text_sha256(path, encoding) if encoding else file_sha256(path),
        lines=[each[0][0] for each in sentences],
        texts=column(0),
        labels=column(-1) if with_labels else None,
        notes=[] if encoding else [*filter(None, [encoding_warning(path)])],
    )


def _conll_lines(path: Path, encoding: str | None) -> Iterator[tuple[int, list[str]]]:
    from chiptrial.inputs.dataset_tables import filled_lines

    width = 0
    for line, text in filled_lines(path, encoding):
        cells = (
            [each.strip() for each in text.strip().split("\t")]
            if "\t" in text.strip()
            else text.split()
        )
        if cells[0] == "-DOCSTART-" or re.match(r"# \w+( =|:) ", text):
            continue
        if len(cells) != (width := width or len(cells)):
            raise InputError(
                f"{path}:{line}: the line has {len(cells)} columns, and the first has {width}. "
                "Write a word and its tag on each, and a blank line after each sentence."
            )
        yield line, cells


task = TokenClassification()
