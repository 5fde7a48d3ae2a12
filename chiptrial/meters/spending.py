"""What a run spends, counted request by request and machine by machine, to stay under a cap.

A request first reserves the most that it can cost, and its answer gives back what it did not use.
All of a run's processes keep that account in one file.
"""

import fcntl
import math
import os
import re
import shutil
from pathlib import Path
from typing import Any, Self

import orjson

from chiptrial.errors import CandidateError, InputError
from chiptrial.meters.usage import Usage
from chiptrial.project import state_folder
from chiptrial.spec.base import Spec
from chiptrial.spec.prices.schema import Api

MAX_SPEND = "CHIPTRIAL_MAX_SPEND"
UNLIMITED_TOKENS = 4096  # reserved at least, for an answer whose request sets no limit
_LIMIT = re.compile(rb'"max_(?:completion_)?tokens":(\d+)')
_CHOICES = re.compile(rb'"n":(\d+)')


class Tariff(Spec):
    """The price of one request, and of one token of each kind."""

    request: float = 0
    input: float = 0
    cached_input: float = 0
    cache_write: float = 0
    output: float = 0
    reasoning: float = 0

    @classmethod
    def of(cls, api: Api, exchange_rate: float) -> Self:
        """At list prices, since a trial's requests do not wait for a batch."""
        whole = {"cached_input": "input", "cache_write": "input", "reasoning": "output"}
        prices = {"request": api.per_million_requests or 0}
        for kind in ("input", "output", *whole):
            stated = getattr(api, f"{kind}_per_million_tokens")
            prices[kind] = prices.get(whole.get(kind, ""), 0) if stated is None else stated
        return cls(**{kind: price * exchange_rate / 1e6 for kind, price in prices.items()})

    def cost(self, given: float, made: float, parts: tuple[float, ...] = (0, 0, 0)) -> float:
        """Of input and output tokens, of which `parts` were cached, written and reasoning."""
        cached, written, reasoning = (max(part, 0) for part in parts)
        of_input = max(given - cached - written, 0) * self.input
        of_input += cached * self.cached_input + written * self.cache_write
        of_output = max(made - reasoning, 0) * self.output + reasoning * self.reasoning
        return self.request + of_input + of_output


class SpendCap(Spec):
    """One run's, in the currency of its price file."""

    amount: float
    currency: str
    folder: Path

    @classmethod
    def begin(cls, project: Path, currency: str) -> Self | None:
        """With nothing spent yet. None if no cap was asked for."""
        if (amount := stated_cap()) is None:
            return None
        shutil.rmtree(folder := state_folder(project).absolute() / "spend", ignore_errors=True)
        folder.mkdir()
        (folder / "spent").write_text("0")
        return cls(amount=amount, currency=currency, folder=folder)

    @property
    def spent(self) -> float:
        """At most: a request that was sent and never counted by its server keeps its reserve."""
        return float((self.folder / "spent").read_text())

    @property
    def spent_on_apis(self) -> float:
        machines = sum(float(file.read_text()) for file in self.folder.glob("*.rented"))
        return max(round(self.spent - machines, 9), 0)

    def set_aside(self, machine: str, cost: float) -> bool:
        """In place of what was set aside for it before. False if that would pass the cap."""
        file = self.folder / f"{machine}.rented"
        before = float(file.read_text()) if file.exists() else None
        if is_added := self.add(cost - (before or 0), self.amount if before is None else math.inf):
            file.write_text(repr(cost))
        return is_added

    def add(self, cost: float, limit: float = math.inf) -> bool:
        """False, and nothing is added, if the total would pass the limit."""
        with (self.folder / "spent").open("r+b", buffering=0) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            if (total := float(file.read()) + cost) <= limit:
                os.pwrite(file.fileno(), f"{total!r:<32}".encode(), 0)
        return total <= limit


class Account(Spec):
    """One candidate's way to the cap."""

    candidate: str
    cap: SpendCap
    tariff: Tariff
    unlimited_tokens: int = UNLIMITED_TOKENS

    def reserve(self, body: bytes) -> float:
        """No token is shorter than a byte. Raises CandidateError in place of passing the cap."""
        limit = max(map(int, _LIMIT.findall(body)), default=self.unlimited_tokens)
        made, tariff = limit * max(map(int, _CHOICES.findall(body)), default=1), self.tariff
        most = tariff.request + len(body) * max(tariff.input, tariff.cache_write)
        most += made * max(tariff.output, tariff.reasoning)
        if not self.cap.add(most, limit=self.cap.amount):
            self._stopped.touch()
            self.check()
        return most

    def settle(self, reserved: float, given: int, made: int, parts: tuple[int, ...]) -> None:
        if given:
            self.cap.add(self.tariff.cost(given, made, parts) - reserved)

    def settle_answer(self, reserved: float, answer: bytes) -> None:
        try:
            document: Any = orjson.loads(answer)
            usage, made = Usage.of(document), int(document["usage"]["completion_tokens"])
        except (ValueError, LookupError, TypeError, AttributeError):
            return
        self.settle(reserved, usage.input_tokens, made + usage.reasoning_beside, usage.parts)

    def refund(self, reserved: float) -> None:
        """For a request that was turned away."""
        self.cap.add(-reserved)

    def check(self) -> None:
        """A step in which any request was held back has measured nothing."""
        if self._stopped.exists():
            raise CandidateError(
                f"Its next request could have passed --max-spend, {self.cap.amount:,.10g} "
                f"{self.cap.currency}. Raise that and run again: its finished steps are kept."
            )

    @property
    def _stopped(self) -> Path:
        return self.cap.folder / f"{self.candidate}.stopped"


def stated_cap() -> float | None:
    if not (text := os.environ.get(MAX_SPEND, "").strip()):
        return None
    if not re.fullmatch(r"\d{1,12}(\.\d*)?|\.\d+", text):
        raise InputError(
            f"--max-spend and {MAX_SPEND} cannot be {text}. Give an amount in the price file's "
            "currency, such as 25 or 0.50."
        )
    return float(text)
