"""Plain names and units for the keys that a record uses. An unknown key is shown as it is."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass

from chiptrial.decision.cost.burst import PREFIX
from chiptrial.report.text import capital, number, percent, words
from chiptrial.spec.prices.schema import PART_PRICES, TOKEN_PRICES, Prices

_METRICS = {
    **{key: key.upper() for key in ("cer", "f1", "mae", "mrr", "ndcg", "rmse", "wer")},
    **{"chrf": "chrF", "map": "mAP", "roc_auc": "ROC AUC", "rouge": "ROUGE-L"},
}
# By the last part of an input's name. "$" stands for its currency.
_INPUTS = {
    "daily_requests": ("demand", "requests a day"),
    "peak_rps": ("peak demand", "requests/s"),
    "peak_hours_per_day": ("length of the peak", "hours a day"),
    "growth_per_year": ("yearly growth", "%"),
    "response_kb": ("response size", "kB"),
    "request_kb": ("request size", "kB"),
    "max_utilization": ("highest utilisation", "%"),
    "spot_share": ("share of spot hours", "%"),
    "spot_overhead": ("spot hours lost", "%"),
    "years": ("horizon", "years"),
    "electricity_per_kwh": ("electricity price", "$ a kWh"),
    "pue": ("facility power over IT power (PUE)", ""),
    "engineer_day": ("engineer's rate", "$ a day"),
    "discount_rate": ("discount rate", "%"),
    "model_lifetime_months": ("model lifetime", "months"),
    "carbon_kg_per_kwh": ("carbon intensity", "kg a kWh"),
    "low": ("demand in the low case", "%"),
    "high": ("demand in the high case", "%"),
    "capacity_rps": ("replica capacity", "requests/s"),
    "porting_days": ("porting effort", "days"),
    "operations_days_per_month": ("operations effort", "days a month"),
    "on_call_days_per_month": ("on-call effort", "days a month"),
    "recovery_test_days_per_year": ("recovery testing", "days a year"),
    "exit_days": ("exit effort", "days"),
    "hourly": ("on-demand price", "$ an hour"),
    "reserved_hourly": ("reserved price", "$ an hour"),
    "reserved_1y_hourly": ("one-year reserved price", "$ an hour"),
    "reserved_3y_hourly": ("three-year reserved price", "$ an hour"),
    "spot_hourly": ("spot price", "$ an hour"),
    "bridge_hourly": ("stand-in rental price", "$ an hour"),
    "purchase": ("purchase price", "$"),
    "setup": ("set-up cost", "$"),
    "facility_work": ("facility work", "$"),
    "exit_fee": ("exit fee", "$"),
    "network_per_node": ("network equipment", "$ a node"),
    "network_per_month": ("network cost", "$ a month"),
    "backup_per_month": ("backup cost", "$ a month"),
    "rack_per_node_month": ("rack cost", "$ a node-month"),
    "storage_per_node_month": ("storage cost", "$ a node-month"),
    "monitoring_per_node_month": ("monitoring cost", "$ a node-month"),
    "licence_per_node_year": ("licence cost", "$ a node-year"),
    "egress_per_gb": ("egress price", "$ a GB"),
    "transfer_per_gb": ("transfer price", "$ a GB"),
    "support_per_year": ("yearly support rate", "%"),
    "financing_rate": ("financing rate", "%"),
    "resale_share": ("resale value", "%"),
    "power_w": ("full power", "W"),
    "idle_power_w": ("idle power", "W"),
    "lead_time_days": ("lead time", "days"),
    "items_per_job": ("size of a job", "items"),
    "deadline_hours": ("deadline", "hours"),
    "jobs_per_year": ("number of jobs", "a year"),
    "runs_per_year": ("number of runs", "a year"),
    "node_start_minutes": ("start of a rented node", "minutes"),
    "checkpoint_minutes": ("time between checkpoints", "minutes"),
    "off_peak_share": ("share of off-peak hours", "%"),
    "off_peak_hourly": ("off-peak price", "$ an hour"),
    "spot_interruptions_per_day": ("spot interruption rate", "a node-day"),
    "devices": ("fleet", "devices"),
    "daily_requests_per_device": ("demand on a device", "requests a day"),
    "replaced_per_year": ("share of devices replaced yearly", "%"),
    "time_to_target_s": ("time to target", "s"),
    "input_tokens": ("input length", "tokens"),
    "output_tokens": ("output length", "tokens"),
    "input_per_million_tokens": ("input price", "$ a million tokens"),
    "output_per_million_tokens": ("output price", "$ a million tokens"),
    "cached_input_share": ("cached share of the input", "%"),
    "cache_write_share": ("share of the input written to the cache", "%"),
    "reasoning_share": ("reasoning share of the output", "%"),
    "cached_input_per_million_tokens": ("cached input price", "$ a million tokens"),
    "cache_write_per_million_tokens": ("cache write price", "$ a million tokens"),
    "reasoning_per_million_tokens": ("reasoning price", "$ a million tokens"),
    "batch_discount": ("batch discount", "%"),
    "batch_window_hours": ("batch window", "hours"),
    "ramp_per_minute": ("rise in a minute, as a share of the peak", "%"),
    "per_million_requests": ("request price", "$ a million"),
    "max_rps": ("rate limit", "requests/s"),
    "max_tokens_per_minute": ("token limit", "tokens a minute"),
    "host_power_w": ("unmetered power", "W"),
    "active_regions": ("active regions", ""),
    "rate": ("tax rate", "%"),
    "depreciation_years": ("depreciation", "years"),
    "price_change_per_year": ("yearly price change", "%"),
    "discount": ("discount", "%"),
    "colocation_per_kw_month": ("colocation price", "$ a kW-month"),
    "useful_life_years": ("useful life", "years"),
    "credits.amount": ("credits", "$"),
    "credits.expire_month": ("life of the credits", "months"),
    "lease.monthly": ("lease payment", "$ a month"),
    "lease.months": ("lease term", "months"),
    "lease.buyout": ("lease buyout", "$"),
    "commitments.hourly": ("hourly price under commitment {}", "$ an hour"),
    "commitments.upfront": ("upfront fee under commitment {}", "$"),
    "commitments.months": ("term of commitment {}", "months"),
}
_GATES = {
    "latency_ms": ("latency", "ms"),
    "ttft_ms": ("time to first token", "ms"),
    "tpot_ms": ("time per token", "ms"),
    "conversation_ms": ("time of a conversation", "ms"),
    "quality": ("quality against the reference", "%"),
    "max_error_rate": ("failed requests", "%"),
    "max_recovery_s": ("recovery time", "s"),
    "min_converged_runs": ("runs that reach the target", ""),
    "max_time_s": ("time to target", "s"),
    "max_lost_steps": ("lost steps", ""),
    "min_scaling_efficiency": ("scaling efficiency", "%"),
    "max_communication_share": ("time communicating", "%"),
    "max_dropped_requests": ("dropped requests", ""),
    "survivors": ("survivors' latency", "ms"),
    "regions": ("region", ""),
    "max_power_kw": ("power", "kW"),
    "min_memory_headroom": ("free memory", "%"),
    "max_rack_units": ("rack space", "units"),
    "quota_nodes": ("quota", "nodes"),
    "budget": ("budget", "$"),
    "max_capex": ("paid up front in a year", "$"),
    "required_by": ("time to deploy", "days"),
    "sensitivity": ("data sensitivity", ""),
    "peak_after_node_loss": ("peak after losing a node", "requests/s"),
    "availability": ("availability", "%"),
    "deadline_hours": ("largest job, with headroom", "hours"),
    "device_load": ("load on a device", "requests/s"),
    "single_stream_ms": ("single-stream p90", "ms"),
    "multi_stream_ms": ("multi-stream p99", "ms"),
    "min_sustained_share": ("sustained against initial speed", "%"),
    "max_memory_mb": ("memory", "MB"),
    "max_power_w": ("power", "W"),
    "max_rps": ("peak against the rate limit", "requests/s"),
    "max_tokens_per_minute": ("peak against the token limit", "tokens a minute"),
}
# Gates whose row, if they have one, would say too little in a list.
_UNSTATED = {
    "batch": "most nodes for a job",
    "edge": "limits on a device",
    "failure": "behaviour in a failure",
    "on_premises_only": "on premises only",
    "division": "the same model for every candidate",
}
_ITEMS = {
    "on_demand": "on-demand rent",
    "off_peak": "off-peak rent",
    "spot": "spot rent",
    "interruptions": "work lost to interruptions",
    "api_input": "input tokens",
    "api_cached_input": "cached input tokens",
    "api_cache_write": "tokens written to the cache",
    "api_output": "output tokens",
    "api_reasoning": "reasoning tokens",
    "api_requests": "requests to the API",
    "reserved": "reserved rent, used",
    "idle_commitment": "reserved rent, idle",
    "unexpired_commitment": "commitment owed after the horizon",
    "tax": "tax relief",
    "setup": "set-up",
    "on_call": "on-call",
    "exit": "exit work",
}
_PLURAL = re.compile(r"^(minute|hour|day|month|year|node|unit|device|request|item|token)s")
_NESTED = re.compile(r"(.+\.(?:rent|own))\.(credits|lease|commitments)(?:\.(\d+))?\.(\w+)")


@dataclass(frozen=True)
class Name:
    label: str
    unit: str = ""

    def show(self, value: float | str, digits: int = 4) -> str:
        if isinstance(value, str):
            return value
        if self.unit == "%":
            return percent(value, digits)
        text = number(value, digits)
        unit = _PLURAL.sub(r"\1", self.unit) if text == "1" else self.unit
        return f"{text} {unit}".rstrip()

    def apart(self, first: float, second: float, digits: int = 4) -> tuple[str, str]:
        """Both values, with as many figures as it takes to tell them apart."""
        is_apart = not math.isclose(first, second)
        while is_apart and digits < 9 and number(first, digits) == number(second, digits):
            digits += 1
        return self.show(first, digits), self.show(second, digits)

    def span(self, start: float, end: float, digits: int = 4) -> str:
        first, last = self.apart(start, end, digits)
        return f"{first.split()[0]} to {last}"

    def interval(self, lower: float | None, upper: float | None, digits: int = 4) -> str:
        """Confidence bounds, either of which a short run may not give."""
        if upper is None:
            return "" if lower is None else f"{self.show(lower, digits)} or more"
        if lower is None:
            return f"{self.show(upper, digits)} or less"
        return self.span(lower, upper, digits)


def metric_words(metric: str, is_heading: bool = False) -> str:
    """As its field spells it. One that is cut off at a rank has that after an @."""
    name, at, rank = metric.partition("@")
    plain = capital(words(name)) if is_heading else words(name)
    return _METRICS.get(name, plain) + at + rank


def input_name(name: str, prices: Prices) -> Name:
    section, _, rest = name.partition(".")
    if section == "exchange_rates":
        return Name(f"Exchange rate of {rest}", prices.currency)
    if section == "weights":
        return Name(f"Weight on {words(rest)}")
    owner, _, key = rest.rpartition(".")
    place = 0
    if section == "offers" and (nested := _NESTED.fullmatch(rest)):
        owner, key, place = nested[1], f"{nested[2]}.{nested[4]}", int(nested[3] or 0)
    label, unit = _INPUTS.get(key, (words(key), ""))
    label = label.replace("{}", str(place + 1))
    currency = prices.currency
    if section in ("offers", "candidates", "options"):
        is_measured = key in ("capacity_rps", "time_to_target_s", *TOKEN_PRICES, *PART_PRICES)
        if section != "options" and key != "lead_time_days" and not is_measured:
            owner, _, group = owner.rpartition(".")  # an owner's own name may hold dots
            label += " rating" if group == "ratings" else ""
        label += f" of {owner}"
    if section == "offers":
        currency = next((o.currency for o in prices.offers if o.id == owner), None) or currency
    return Name(capital(label), unit.replace("$", currency))


def gate_name(name: str, currency: str) -> Name:
    """A gate may have a run's name before it and a percentile after it."""
    parts = name.split(".")
    if parts[0] == "quality" and parts[1:]:
        *own, last = (part.replace("at_peak", "at peak load") for part in parts[1:])
        if last in ("min", "max"):
            return Name(
                capital(": ".join([*own, "least score" if last == "min" else "most score"]))
            )
        own += ["change in answer length"] if last == "length" else [last, "quality"]
        return Name(capital(": ".join(own)), "%")
    for index, part in enumerate(parts):
        if part in _GATES:
            label, unit = _GATES[part]
            if percentile := ".".join(parts[index + 1 :]):
                label = f"{percentile} {label}"
            if run := words(" ".join(parts[:index])):
                label = f"{run}: {label}"
            return Name(
                capital(label) if run or not percentile else label, unit.replace("$", currency)
            )
    return Name(capital(words(": ".join(parts))))


def gate_words(name: str) -> str:
    """Within a sentence."""
    label = _UNSTATED.get(name) or gate_name(name, "").label.removeprefix("Training: ")
    return (label[:1].lower() + label[1:]).removeprefix("edge: ").removeprefix("batch: ")


def with_gate_words(text: str, names: Iterable[str]) -> str:
    """A record's reasons name these gates by their keys, which only the workload's author knows."""
    coded = {name for name in names if not name.isalpha()}  # an offer may be called budget
    keys = "|".join(map(re.escape, sorted(coded, key=len, reverse=True)))
    # Elsewhere a key is what a remedy says to edit.
    named = rf"(?:(?<=fails )|(?<=gate )|(?<=[,;] )|(?<= on )|(?<= for )|(?<= and ))({keys})"
    end = r"(?=[:, ]|\.(?!\w))"
    return re.sub(named + end, lambda key: f"“{gate_words(key[1])}”", text) if keys else text


def item_name(item: str) -> str:
    if item.startswith(PREFIX):
        return f"burst: {item_name(item.removeprefix(PREFIX))}"
    return _ITEMS.get(item, words(item))
