"""The priced shortlist, against sums by hand and against published results."""

import json
import runpy

import pytest
import yaml
from typer.testing import CliRunner

from chiptrial.cli.app import app
from chiptrial.ml_tasks import read_workload
from chiptrial.ml_tasks.text_generation.lengths import Lengths, lengths_of
from chiptrial.spec.accelerators import find_accelerators
from chiptrial.spec.kinds.base import Sizes
from chiptrial.spec.workload.gates import Slo
from chiptrial.spec.workload.generation import Generation
from chiptrial.targets.screening.capacity import EFFICIENCY, ReplicaEstimate
from chiptrial.targets.screening.shape import read_shape
from support import ROOT, shared
from support.conversations import cached_share, requests_of, written
from support.model_configs import LLAMA_8B, LLAMA_70B

API = {"input_per_million_tokens": 1, "cached_input_per_million_tokens": 0.1}
PRICES = {
    "offers": [
        {
            "id": "api",
            "source": "test",
            "region": "eu",
            "api": API | {"output_per_million_tokens": 2},
        },
        {"id": "mine", "source": "test", "region": "eu", "accelerator": "H100 SXM", "devices": 4}
        | {"rent": {"hourly": 8}},
    ]
}
WORKLOAD = {
    "name": "chat",
    "task": "text-generation",
    "model": {"id": "model", "max_length": 4096},
    "dataset": {"path": "rows.csv", "input": "text"},
    "prices": "prices.yaml",
    "demand": {"daily_requests": 1_000_000, "peak_rps": 30},
    "gates": {"preset": "mlperf-server"},
}
FLAGS = ("--input-tokens", "2000", "--output-tokens", "200", "--shared-tokens", "1500")


@pytest.fixture
def screen(tmp_path):
    def run(*flags, exit_code=0, **keys):
        (tmp_path / "model").mkdir(exist_ok=True)
        (tmp_path / "model/config.json").write_text(json.dumps(LLAMA_70B))
        (tmp_path / "prices.yaml").write_text(yaml.safe_dump(PRICES))
        (tmp_path / "workload.yaml").write_text(yaml.safe_dump(WORKLOAD | keys))
        result = CliRunner().invoke(app, ["screen", str(tmp_path / "workload.yaml"), *flags])
        assert result.exit_code == exit_code, result.output
        return json.loads(result.stdout)["shortlist"] if "--json" in flags else result.output

    return run


def test_costs_are_those_of_the_fleet_that_each_end_of_the_range_needs(screen):
    found = screen(*FLAGS, "--json")
    assert found["basis"] == "estimate"
    each = (500 * 1 + 1500 * 0.1 + 200 * 2) / 1e6
    assert found["apis"][0]["total_cost"] == pytest.approx(each * 1_000_000 * 365 * 3)
    sizes = {
        r["devices_per_replica"]: r for r in found["hardware"] if r["accelerator"] == "H100 SXM"
    }
    assert (sorted(sizes), sizes[4]["offer"]) == ([2, 4, 8], "mine")
    for rate, cost in (("low", "high"), ("estimate", "estimate"), ("high", "low")):
        nodes = -(-30 // (0.8 * sizes[4]["capacity_rps"][rate])) + 1
        assert sizes[4]["total_cost"][cost] == pytest.approx(nodes * 8 * 8760 * 3)


def test_the_few_worth_a_trial_are_written_as_candidates(screen, tmp_path):
    text = screen(*FLAGS, "--out", str(out := tmp_path / "few.yaml"))
    assert "Shortlist, by estimate" in text
    few = yaml.safe_load(out.read_text())
    assert 1 <= len(few["candidates"]) <= 3
    assert few["candidates"][0]["offers"] == ["mine"]
    assert "exists already" in screen(*FLAGS, "--out", str(out), exit_code=2)
    assert "rejected. " not in screen(**few)
    assert read_workload(tmp_path / "workload.yaml").workload.candidates[0].target == "vllm"


def test_gates_on_an_offer_rule_it_out(screen):
    found = screen(*FLAGS, "--json", gates={"regions": ["us-east-1"], **WORKLOAD["gates"]})
    assert all("us-east-1" in row["offer"] for row in found["hardware"] if row["offer"])
    assert found["apis"][0]["ruled_out"].startswith("region")


def test_without_lengths_it_says_what_it_needs(screen):
    assert "There is no priced shortlist. It needs the requests' lengths" in screen()
    assert "lengths" in screen("--input-tokens", "5", exit_code=2)
    assert "--shared-tokens is over" in screen(*FLAGS, "--shared-tokens", "2001", exit_code=2)


def test_a_logs_shared_prefixes_are_found(tmp_path):
    written(tmp_path / "log.jsonl", lines := requests_of(200))
    found = lengths_of(Sizes(), Generation(requests="log.jsonl"), tmp_path.joinpath)
    assert found.shared_tokens / found.input_tokens == pytest.approx(cached_share(lines), abs=0.05)
    assert found.output_tokens == 2


def on_an_h100(slo, **lengths):
    device, stated = find_accelerators("H100 SXM")[0], Lengths(**lengths)
    return ReplicaEstimate(read_shape(LLAMA_8B), "bf16", device, 1, stated).capacity_rps(slo)


def test_reading_a_prompt_takes_two_operations_for_each_weight_and_token():
    by_hand = 989e12 * EFFICIENCY / (2 * 7.5e9 * 1000)
    assert on_an_h100(Slo(), input_tokens=1000, output_tokens=1) == pytest.approx(by_hand, rel=0.04)


@pytest.mark.parametrize("gate", ["ttft_ms", "tpot_ms", "latency_ms"])
def test_a_tighter_gate_never_raises_a_capacity(gate):
    slos = (Slo(**{gate: {"p95": 2**power}}) for power in range(20))
    rates = [on_an_h100(slo, input_tokens=2000, output_tokens=200) for slo in slos]
    assert (rates == sorted(rates), rates[0]) == (True, 0)
    assert rates[-1] == pytest.approx(on_an_h100(Slo(), input_tokens=2000, output_tokens=200))


@pytest.mark.slow
def test_published_results_lie_in_ranges_that_were_fitted_without_their_device():
    benchmark = runpy.run_path(str(ROOT / "benchmarks/shortlist.py"))
    errors = benchmark["Errors"](shared("data/benchmarks"))
    ratios = errors.ratios(lambda own, other: own.device == other.device)
    assert (len(ratios), errors.fit()) == (17, EFFICIENCY)
    assert benchmark["inside"](ratios) >= 0.8 * len(ratios)
