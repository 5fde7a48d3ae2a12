"""A hosted API's trial: what it is forecast to cost, its cap, and its answers at peak load."""

import threading
import time
from dataclasses import replace

import pytest

from chiptrial.decision.gates.quality import Quality
from chiptrial.decision.gates.verdicts import Judge
from chiptrial.errors import CandidateError, InputError
from chiptrial.execution.steps import Listener
from chiptrial.load import plan as arrivals
from chiptrial.load.generator import run_plan
from chiptrial.load.openai_api import Completions
from chiptrial.load.plan import LoadPlan
from chiptrial.load.protocols import Generated, Prompts
from chiptrial.meters.spending import MAX_SPEND, Account, SpendCap, Tariff
from chiptrial.spec.prices.schema import Api
from chiptrial.tasks.evaluation import Evaluation, RunRequest
from chiptrial.tasks.plan import plan
from chiptrial.trial.gathering import evidence_of
from chiptrial.trial.schedule import take_trials
from support.language_models import InProcess, chat_project, questions
from support.projects import edit
from support.scripted import DONE, FINISH, TOKEN, event, scripted

ANSWERS = dict(questions())
PRICES = {
    "input_per_million_tokens": 100,
    "cached_input_per_million_tokens": 10,
    "output_per_million_tokens": 1000,
}
USAGE = {
    "prompt_tokens": 30,
    "completion_tokens": 6,
    "prompt_tokens_details": {"cached_tokens": 20},
}
EACH = (10 * 100 + 20 * 10 + 6 * 1000) / 1e6  # what one request costs


class Provider:
    """Two requests at once, 20 ms each. One that `cuts_corners` answers wrongly once loaded."""

    def __init__(self, cuts_corners=False):
        self.cuts_corners, self.slots, self.streams = cuts_corners, threading.Semaphore(2), 0

    def __call__(self, call):
        with self.slots:
            time.sleep(0.02)
        if call.json.get("stream"):
            self.streams += 1
            call.stream([*[TOKEN] * 6, FINISH, event({"choices": [], "usage": USAGE}), DONE])
            return
        is_wrong = self.cuts_corners and self.streams > 10
        city = "Atlantis" if is_wrong else ANSWERS.get(call.json["messages"][-1]["content"])
        usage = USAGE | {"prompt_tokens": 30 if city else 96}
        call.reply({"choices": [{"message": {"content": f"It is {city}."}}], "usage": usage})


def account_in(folder, amount, monkeypatch):
    monkeypatch.setenv(MAX_SPEND, str(amount))
    return Account(
        candidate="api", cap=SpendCap.begin(folder, "USD"), tariff=Tariff.of(Api(**PRICES), 1)
    )


def load(url, account, requests, processes=1):
    inputs = Generated(Prompts(1), 20, 6)
    protocol = Completions(model="m", inputs=inputs, is_chat=True, is_streamed=True)
    schedule_s = arrivals.constant(80, duration_s=requests / 80)
    stated = LoadPlan([url], replace(protocol, account=account), schedule_s, seed=0)
    return run_plan(stated, processes=processes)


def test_a_load_is_billed_by_the_servers_counts_and_refusals_are_free(tmp_path, monkeypatch):
    account, provider = account_in(tmp_path, 5, monkeypatch), Provider()
    with scripted(lambda c: c.reply({}, 429) if c.number % 4 == 0 else provider(c)) as server:
        load(server.url, account, 40)
    assert account.cap.spent == pytest.approx(30 * EACH)


@pytest.mark.parametrize("processes", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_a_load_stops_before_it_passes_the_cap(tmp_path, monkeypatch, processes):
    account = account_in(tmp_path, 0.5, monkeypatch)
    with scripted(Provider()) as server, pytest.raises(CandidateError, match=r"--max-spend, 0\.5"):
        load(server.url, account, 400, processes)
    assert 0 < len(server.seen) * EACH <= account.cap.spent + 1e-9 <= 0.5 + 1e-9


@pytest.mark.parametrize("amount", ["-1", "1,000", "$5", "nan", "1e9"])
def test_a_cap_is_a_plain_amount(tmp_path, monkeypatch, amount):
    with pytest.raises(InputError, match="--max-spend"):
        account_in(tmp_path, amount, monkeypatch)


def hosted_project(folder, llama, url, **limits):
    api = {"name": "api", "target": "endpoint", "model": {"id": "large"}, "offers": ["api"]}
    gates = {"quality": {"metric": "exact_match", "min": 0.8}, "ttft_ms": {"p50": 200}}
    keys = {"gates": gates | {"max_error_rate": 0.2}, "sizing": {"max_utilization": 0.5}}
    chat_project(folder, llama, api | {"settings": {"url": url, "model": "large"}}, **keys)
    offer = {"id": "api", "source": "test", "region": "eu", "api": PRICES | limits}
    edit(folder / "prices.yaml", lambda prices: prices["offers"].append(offer))
    return RunRequest(workload=folder / "workload.yaml", profile="smoke")


def tried(request):
    folder = request.workload.parent
    run = Evaluation(request, folder, Listener(), InProcess(folder))
    take_trials(run.trials)
    return run


@pytest.mark.slow
def test_a_trial_stops_under_the_cap_and_a_higher_one_goes_on(llama, tmp_path, monkeypatch):
    with scripted(Provider(), metadata={"ok": True}) as server:
        request = hosted_project(tmp_path, llama, server.url, max_rps=100)
        forecast = plan(request, tmp_path, Listener()).apis[0]
        monkeypatch.setattr("chiptrial.trial.context.UNLIMITED_TOKENS", 6)
        monkeypatch.setenv(MAX_SPEND, "2")
        stopped = tried(request)
        assert stopped.trials[0].stop.stage == "load"
        assert "--max-spend, 2 USD" in stopped.trials[0].stop.reason
        assert not stopped.trials[0].stop.rejected
        first = len(server.seen)
        assert first * EACH <= 2
        monkeypatch.setenv(MAX_SPEND, "500")
        whole = tried(request)
    assert whole.trials[0].stop is None
    assert [run.reused for run in whole.runner.history if run.name == "quality"] == [True, False]
    sent = len(server.seen) - first
    assert sent / 4 < forecast.rough_requests < sent * 4
    quality = Quality(Judge(evidence_of(whole.trials[0])), whole.context.workload.gates, {})
    assert [(gate.name, gate.verdict) for gate in quality.gates()] == [("quality.min", "pass")]
    assert (quality.results()[0].at_peak.value, quality.results()[0].at_peak.without_load) == (1, 1)


@pytest.mark.slow
def test_a_server_that_cuts_corners_under_load_fails(llama, tmp_path):
    with scripted(Provider(cuts_corners=True), metadata={"ok": True}) as server:
        run = tried(hosted_project(tmp_path, llama, server.url))
    assert run.trials[0].stop is None
    quality = Quality(Judge(evidence_of(run.trials[0])), run.context.workload.gates, {})
    verdicts = {gate.name: gate.verdict for gate in quality.gates()}
    assert verdicts == {"quality.min": "pass", "quality.at_peak.min": "fail"}
    assert (quality.results()[0].value, quality.results()[0].at_peak.value) == (1, 0)


@pytest.mark.slow
def test_a_plan_prices_an_api_by_its_tokens(llama, tmp_path):
    request = hosted_project(tmp_path, llama, "http://127.0.0.1:1")
    tokens = {"input_tokens": 30, "output_tokens": 6, "cached_input_share": 2 / 3}
    edit(request.workload, lambda workload: workload["demand"].update(tokens))
    found = plan(request, tmp_path, Listener())
    assert found.rough_api_cost == pytest.approx(found.apis[0].rough_requests * EACH, abs=0.02)
    assert (found.apis[0].is_rate_stated, found.rough_rental_cost) == (False, 0)


@pytest.mark.slow
def test_a_plan_gives_the_time_and_rent_of_other_hosts(llama, tmp_path):
    h100 = {"target": "vllm", "device": "cuda", "precision": "bf16", "python": "absent/python"}
    offers = ["aws-p5.4xlarge-us-east-1", "lambda-gpu_1x_h100_sxm5-us-east-1"]
    chat_project(tmp_path, llama, h100 | {"offers": offers})
    found = plan(RunRequest(workload=tmp_path / "workload.yaml"), tmp_path, Listener())
    (away,) = found.elsewhere
    assert away.rough_seconds > 3 * 6 * 30  # its three capacity searches alone
    assert (away.offer, away.rough_cost) == (offers[1], round(away.rough_seconds / 3600 * 4.29, 2))
    assert found.rough_rental_cost == away.rough_cost
    assert found.rough_seconds > away.rough_seconds
