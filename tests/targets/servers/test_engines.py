"""Our server's batches on each engine, against Transformers' own `generate` for each row alone."""

import functools

import numpy as np
import pytest

from chiptrial.errors import RejectedError
from chiptrial.ml_tasks.text_generation.graphs import GraphsJob, export_graphs
from chiptrial.ml_tasks.text_generation.prompting import PROMPTING_FILE, Prompting
from chiptrial.spec.candidate import Deployment
from chiptrial.spec.workload.generation import Generation
from chiptrial.targets.base import ModelJob
from chiptrial.targets.registry import find_target
from chiptrial.testing.specimen import save_decoder
from support.generating_models import save_seeing, save_text_to_text

pytestmark = pytest.mark.slow

SEEING = ("llava", "idefics3", "smolvlm")
WITH_AN_ENCODER = ("t5", "mt5", "bart", "mbart", "marian", "pegasus", "m2m_100")
OPENING = [2, 0]
LONG = pytest.mark.long


def architecture_of(family):
    return "decoder" if family == "llama" else "vision" if family in SEEING else "encoder_decoder"


@pytest.fixture(scope="module")
def job_for(tmp_path_factory):
    @functools.cache
    def saved(family):
        folder, architecture = tmp_path_factory.mktemp(family), architecture_of(family)
        if family == "llama":
            save_decoder(folder / "model")
        else:
            (save_seeing if family in SEEING else save_text_to_text)(folder / "model", family)
        prompting = Prompting(
            generation=Generation(),
            **{"model_id": family, "commit": "", "words": [], "word_tokens": 1},
            context_tokens=64,
            architecture=architecture,
        )
        (folder / PROMPTING_FILE).write_text(prompting.model_dump_json())
        return folder

    @functools.cache
    def exported(family):
        job = GraphsJob(checkpoint=saved(family) / "model", architecture=architecture_of(family))
        export_graphs(job, saved(family))
        return saved(family) / "model.onnx"

    def job(family, target, **keys):
        model = saved(family) / "model" if target == "torch" else exported(family)
        deployment = Deployment(target=target, threads=1, max_batch_size=3, **keys)
        return ModelJob(deployment=deployment, prepared=saved(family), model=model)

    return job


def loaded(job, built):
    target = find_target(job.deployment.target, "summarization")
    target.compile(job, built)
    return target.load(job, built)


def requests_for(model, family):
    """Of unlike lengths, so that they join and leave at other steps. Some have images."""
    import torch

    from chiptrial.serve.generation_server import Job

    chance = np.random.default_rng(0)
    for row in range(9):
        ids, tiles = chance.integers(4, 150, chance.integers(1, 20)).tolist(), None
        if family in SEEING and row % 3:
            tiles = torch.from_numpy(chance.normal(size=(row % 3, 3, 32, 32))).float()
            ids[1:1] = [model.config.image_token_id] * len(tiles) * (16 if family == "llava" else 4)
        yield Job(ids, int(chance.integers(2, 9)), set(), tiles=tiles)


def alone(model, family, job):
    import torch

    given = {"max_new_tokens": job.max_tokens}
    if job.tiles is not None:
        given["pixel_values"] = job.tiles if family == "llava" else job.tiles[None]
    if family in WITH_AN_ENCODER:
        given["decoder_input_ids"] = torch.tensor([OPENING])
    return model.generate(torch.tensor([job.prompt]), **given)[0, -job.max_tokens :].tolist()


@pytest.mark.parametrize(
    ("family", "target"),
    [
        *((family, "torch") for family in (*WITH_AN_ENCODER, *SEEING)),
        *((family, "onnxruntime") for family in ("t5", "llava")),
        pytest.param("t5", "openvino", marks=pytest.mark.extra("openvino")),
        *(
            pytest.param(family, "onnxruntime", marks=LONG)
            for family in ("llama", *WITH_AN_ENCODER[1:], *SEEING[1:])
        ),
        *(
            pytest.param(family, "openvino", marks=[LONG, pytest.mark.extra("openvino")])
            for family in ("llama", "bart", "llava", "idefics3")
        ),
    ],
)
def test_rows_that_join_and_leave_get_the_tokens_that_they_would_alone(
    family, target, job_for, tmp_path
):
    from transformers import GenerationConfig

    from chiptrial.ml_tasks.text_generation.networks import load_model
    from chiptrial.serve.generation_server import DecodingLoop

    network, readback = loaded(job := job_for(family, target), tmp_path)
    model = load_model(job.prepared / "model", architecture_of(family))
    model.generation_config = GenerationConfig(decoder_start_token_id=OPENING[0])
    jobs, engine = list(requests_for(model, family)), DecodingLoop(network, 3, 20, OPENING)
    for each in jobs:
        engine.waiting.put(each)
    while not all(each.is_over for each in jobs):
        engine.iterate()
    assert [each.tokens for each in jobs] == [alone(model, family, each) for each in jobs]
    assert len({token for each in jobs for token in each.tokens}) > 4
    assert (readback.device, readback.precision) == ("cpu", "fp32")


@LONG
def test_a_graph_scores_a_text_as_pytorch_does(job_for, tmp_path):
    ids = list(range(20, 40))
    ours, theirs = (loaded(job_for("llama", t), tmp_path)[0] for t in ("onnxruntime", "torch"))
    assert ours.log_probabilities(ids) == pytest.approx(theirs.log_probabilities(ids), abs=1e-3)


def test_int8_is_read_back_and_spares_the_down_projections(job_for, tmp_path):
    import onnx

    _, readback = loaded(job_for("t5", "onnxruntime", precision="int8"), tmp_path)
    graph = onnx.load(tmp_path / "step/model.onnx").graph
    weights = {each.name: tuple(each.dims) for each in graph.initializer}
    left = [weights.get(node.input[1]) for node in graph.node if node.op_type == "MatMul"]
    assert readback.precision == "int8"
    assert list(filter(None, left)) == [(64, 32)] * 2


@pytest.mark.extra("tensorrt-rtx")
@pytest.mark.parametrize(
    ("family", "precision", "engines"),
    [
        ("t5", "fp32", 2),
        pytest.param("bart", "fp16", 2, marks=LONG),
        pytest.param("llava", "fp16", 2, marks=LONG),
        pytest.param("idefics3", "fp32", 2, marks=LONG),
        pytest.param("llama", "bf16", 1, marks=LONG),
    ],
)
def test_tensorrt_rtx_builds_each_graph(family, precision, engines, job_for, tmp_path):
    job = job_for(family, "tensorrt-rtx", device="cuda", accelerator="L4", precision=precision)
    target = find_target("tensorrt-rtx", "translation")
    facts, probe = target.compile(job, tmp_path).facts, target.probe(job.deployment)
    assert (facts["compiled_for"], facts["compiled_precision"]) == ("SM89", precision)
    assert len(list(tmp_path.glob("*/model.engine"))) == engines
    assert (probe.can_compile, probe.can_run) == (True, False)


@pytest.mark.parametrize(
    ("target", "keys"),
    [
        pytest.param("openvino", {}, marks=pytest.mark.extra("openvino")),
        pytest.param(
            "tensorrt-rtx",
            {"device": "cuda", "accelerator": "L4"},
            marks=pytest.mark.extra("tensorrt-rtx"),
        ),
    ],
)
def test_a_refusal_names_the_operator(target, keys, job_for, tmp_path):
    import onnx

    job = job_for("t5", target, **keys)
    model = onnx.load(job.model)
    next(node for node in model.graph.node if node.op_type == "Relu").op_type = "Unheard"
    onnx.save(model, tmp_path / "model.onnx")
    (tmp_path / "graphs.json").write_bytes(job.model.with_name("graphs.json").read_bytes())
    with pytest.raises(RejectedError, match="Unheard"):
        find_target(target, "translation").compile(
            job.model_copy(update={"model": tmp_path / "model.onnx"}), tmp_path
        )
