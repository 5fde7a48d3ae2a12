"""The loop of one generator process: send what is due, read what has come, expire what is late."""

import heapq
import math
from collections import deque
from collections.abc import Callable
from time import monotonic

from chiptrial.load.answers import Answer, TokenStream
from chiptrial.load.balancer import (
    DRAINED,
    MAX_IDLE_S,
    UNRESPONSIVE,
    Backend,
    Balancer,
    HealthChecks,
    Rotation,
)
from chiptrial.load.connection import LOST, REFUSED, Connection
from chiptrial.load.endpoint import resolve
from chiptrial.load.plan import ClosedLoop, Lane, LoadPlan
from chiptrial.load.poller import HANDLERS_IN_A_ROW, Poller
from chiptrial.load.protocols import RequestCheck
from chiptrial.load.shared import RequestLog, SharedNumbers, pack_row
from chiptrial.meters.spending import Account
from chiptrial.spec.evidence.tables import NO_REPLICA, UNSENT

_REFUSAL_BYTES = 2000
_NO_ANSWER = TokenStream(max_events=0)
TIMEOUT = "timeout"
UNFINISHED = "unfinished"
AFTER_FAILURE = "earlier_turn_failed"
_CHORES_INTERVAL_S = 0.05
_LINGER_S = 0.02  # for the body of a finished answer to end, so that its connection can be kept
_SENDS_BETWEEN_READS = 32
_CLOSES_IN_A_ROW = 32  # a burst leaves thousands of connections, which all go stale at once
_MAX_SEND_LAG_S = 5.0  # beyond this the run is lost, and sending on would only prolong it


class Exchange:
    """One request, from its arrival to its end. Times are on the monotonic clock."""

    def __init__(
        self, loop: "GeneratorLoop", number: int, scheduled_at: float, input_row: int
    ) -> None:
        self._loop = loop
        self.number = number  # of its conversation, which has one turn in flight at most
        self.scheduled_at = scheduled_at
        self.sent_at = monotonic()
        self.input_row = input_row
        self.turn, self.opened_at = 0, scheduled_at
        self.lane: Lane | None = None
        self.replica: Backend | None = None
        self.connection: Connection | None = None
        self.answer: Answer | None = None
        self.status = self.attempts = 0
        self.refusal = b""  # the start of the body, when the status is not a success
        self.read_lag_s = 0.0
        self.done_at = 0.0  # when the last of a whole response came
        self.is_hopeless = False
        self.reserved = 0.0  # of the protocol's account

    def next_turn(self, due_at: float) -> "Exchange":
        following = Exchange(self._loop, self.number, due_at, self.input_row + 1)
        following.turn, following.opened_at, following.lane = (
            self.turn + 1,
            self.opened_at,
            self.lane,
        )
        return following

    def send(self, replica: Backend, now: float) -> None:
        self.attempts += 1
        self.status, self.refusal, self.done_at = 0, b"", 0.0  # a retry keeps none of these
        request = (protocol := self._loop.protocol).request(self.input_row)
        if protocol.account:
            self.reserved = protocol.account.reserve(request)
        self.replica, self.connection = replica, replica.connection(now)
        self.connection.send(replica.head + request, self)

    def abort(self, cause: str) -> None:
        """Close the connection, which also tells the server to drop the work."""
        if self.connection:
            self.connection.close(cause)

    def on_head(self, status: int, headers: dict[bytes, bytes]) -> None:
        self.status = status
        if status < 300:
            self.answer = self._loop.protocol.answer(self.input_row, headers)

    def on_body(self, data: bytes, read_at: float) -> None:
        answer = self.answer
        if answer is None:
            self.refusal = (self.refusal + data)[:_REFUSAL_BYTES]
            return
        had_token = answer.tokens
        answer.feed(data, read_at)
        if answer.error:
            self.abort(answer.error)
        elif answer.is_done:
            self._loop.lingering[self.number] = self
        elif not had_token and answer.tokens and self.connection:
            self.read_lag_s = monotonic() - self._loop.poller.ready_since
            # In a closed loop, the next request waits for the end of this one to be noticed.
            self.connection.hold_reads(may_defer=self.lane is None)

    def on_end(self, error: str) -> None:
        connection, self.connection = self.connection, None
        if self.answer and self.answer.is_done:
            self._loop.lingering.pop(self.number, None)
            error = ""  # whatever became of the connection afterwards
        if connection and self.replica:
            self.replica.release(connection)
            self.done_at = 0.0 if error else connection.read_at
        if self.status >= 300:
            error = f"http_{self.status}"
        elif self.answer and not error:
            self.answer.finish()
            if not (error := self.answer.error):
                self.done_at = self.answer.ended_at or self.done_at
        if (lag_s := monotonic() - self._loop.poller.ready_since) > self.read_lag_s:
            self.read_lag_s = lag_s
        if account := self._loop.protocol.account:
            self._settle(account, error)
        self._loop.on_end(self, error)

    def _settle(self, account: Account, error: str) -> None:
        """A request that failed part of the way may be billed in full."""
        if self.status >= 300 or error == REFUSED:
            account.refund(self.reserved)
        elif (answer := self.answer) and not error:
            account.settle(self.reserved, answer.input_tokens, answer.tokens, answer.parts)

    def row(self, error: str) -> bytes:
        answer, protocol = self.answer or _NO_ANSWER, self._loop.protocol
        done_at = self.done_at = self.done_at or monotonic()
        is_last = error != AFTER_FAILURE and (error or not protocol.turns_after(self.input_row))
        return pack_row(
            self.number,
            self.scheduled_at,
            self.sent_at,
            answer.first_token_at,
            answer.last_token_at,
            done_at,
            self.read_lag_s if self.status else math.nan,
            done_at - self.opened_at if protocol.has_turns and is_last else math.nan,
            answer.tokens,
            answer.input_tokens,
            0 if error else answer.timed_tokens(self.sent_at + self.read_lag_s),
            *answer.parts,
            self.input_row,
            self.turn,
            self.replica.index if self.replica else -1,
            error.encode(),
        )


class GeneratorLoop:
    """`hopeless` has a count for each part of the run, so that all lose patience together."""

    def __init__(self, plan: LoadPlan, log: RequestLog, hopeless: SharedNumbers) -> None:
        self.protocol, self.poller = plan.protocol, Poller()
        self._plan, self._log, self._hopeless = plan, log, hopeless.values
        path, headers, balancer = plan.protocol.path, plan.protocol.headers(), plan.balancer
        self._replicas = [
            Backend(index, each, each.head("POST", path, headers), self.poller)
            for index, each in enumerate(map(resolve, plan.urls))
        ]
        self._rotation = Rotation(self._replicas, balancer.routing if balancer else None)
        self._health_checks = []
        if balancer and balancer.health_path and plan.part == 0:
            self._health_checks = [HealthChecks(r, balancer, headers) for r in self._replicas]
        self._input_order = plan.protocol.input_order(plan.seed)
        self._check = RequestCheck(plan.urls[0], plan.protocol) if plan.checks_request else None
        self._unwritten = bytearray()
        self._in_flight: dict[int, Exchange] = {}  # oldest first
        self.lingering: dict[int, Exchange] = {}  # of those, the ones whose answer is over
        self._turns: list[tuple[float, int, Exchange]] = []  # when each follows this one, as a heap
        self._retries: deque[Exchange] = deque()
        self._free: deque[Lane] = deque()  # an entry for each request that a closed loop may send
        self._sent = self._retried = 0
        self._start = self._failed_at = 0.0
        self._arrivals_end = self._give_up_at = self._closes_at = math.inf
        if balancer:
            self._balance(balancer)

    def run(self, start: float, should_stop: Callable[[], bool]) -> None:
        self._start = next_chores = start
        plan, send_due = self._plan, self._send_freed
        if isinstance(plan.arrivals, ClosedLoop):
            self._free.extend(plan.arrivals.places(len(plan.urls), plan.part, plan.parts))
            self._closes_at = start + plan.arrivals.duration_s
        else:
            self._times_s, send_due = plan.arrivals.data, self._send_scheduled
            self._closes_at = start + plan.last_turn_s
        try:
            while True:
                while self._retries:
                    self._send(self._retries.popleft(), monotonic())
                due = send_due()
                if self._turns:
                    due = min(due, self._send_turns())
                if due == math.inf and not self._in_flight:
                    break
                self.poller.poll(0 if self._retries else min(due, next_chores))
                if (now := monotonic()) >= next_chores:
                    self._do_chores(now, should_stop)
                    next_chores = now + _CHORES_INTERVAL_S
            if self._check:
                self._check.raise_if_wrong(is_last_chance=True)
        finally:
            self._close()
        self._write_rows()

    def _send_scheduled(self) -> float:
        """Send the requests whose time has come, and return the time of the next."""
        times_s = self._times_s
        for _ in range(_SENDS_BETWEEN_READS):
            if self._sent == len(times_s):
                return math.inf
            if (due := self._start + times_s[self._sent]) > self._arrivals_end:
                return math.inf
            if due > monotonic():
                break
            self._begin(due, None)
        return due

    def _send_freed(self) -> float:
        """The same for a closed loop. It outpaces the reads, since waiting here is in no lag."""
        for _ in range(2 * HANDLERS_IN_A_ROW):
            now = monotonic()
            if not self._free or now >= self._closes_at or now > self._arrivals_end:
                return math.inf
            if now < self._start:
                break
            if (lane := self._free.popleft()).requests:
                lane.requests -= 1
                self._begin(now, lane)
        return self._start

    def _send_turns(self) -> float:
        """The same for the later turns of conversations."""
        for _ in range(_SENDS_BETWEEN_READS):
            if not self._turns or (due := self._turns[0][0]) > min(
                self._arrivals_end, self._closes_at
            ):
                return math.inf
            if due > monotonic():
                break
            self._launch(heapq.heappop(self._turns)[2].next_turn(due))
        return due

    def _begin(self, scheduled_at: float, lane: Lane | None) -> None:
        number, order = self._sent * self._plan.parts + self._plan.part, self._input_order
        self._sent += 1
        exchange = Exchange(self, number, scheduled_at, order[number % len(order)])
        exchange.lane = lane
        self._launch(exchange)

    def _launch(self, exchange: Exchange) -> None:
        self._in_flight[exchange.number] = exchange
        if exchange.sent_at - exchange.scheduled_at > _MAX_SEND_LAG_S:
            self._finish(exchange, UNSENT)
        else:
            self._send(exchange, exchange.sent_at)

    def _send(self, exchange: Exchange, now: float) -> None:
        if (lane := exchange.lane) and lane.server is not None:
            exchange.send(self._replicas[lane.server], now)
        elif replica := self._rotation.next(exchange.number, exchange.replica):
            exchange.send(replica, now)
        else:
            self._finish(exchange, NO_REPLICA)

    def on_end(self, exchange: Exchange, error: str) -> None:
        if error and (balancer := self._plan.balancer):
            if exchange.replica and error == REFUSED and balancer.health_path:
                balancer.routing.take_out(exchange.replica.index, REFUSED)
            if _may_retry(exchange, error, balancer):
                self._retried += exchange.attempts == 1
                self._retries.append(exchange)
                self.poller.wake()
                return
        self._finish(exchange, error)

    def _finish(self, exchange: Exchange, error: str) -> None:
        del self._in_flight[exchange.number]
        self._unwritten += exchange.row(error)
        if self._check:
            self._check.note(exchange.status, exchange.refusal)
        if error:
            self._failed_at = monotonic()
            self._note_hopeless([exchange])
        goes_on = self.protocol.has_turns and self._go_on(exchange, error)
        if (lane := exchange.lane) and not goes_on:
            self._free += lane.on_answer()
        if lane or goes_on or not self._in_flight:
            self.poller.wake()

    def _go_on(self, exchange: Exchange, error: str) -> bool:
        """Line up the conversation's next turn. After a failure, all the rest fail unsent."""
        lane, turns = exchange.lane, self.protocol.turns_after(exchange.input_row)
        turns = turns if error else min(turns, 1)
        if lane:
            turns = int(min(turns, lane.requests))
            lane.requests -= turns
        if error:
            for _ in range(turns):
                exchange = exchange.next_turn(monotonic())
                self._unwritten += exchange.row(AFTER_FAILURE)
        elif turns:
            row, ended_at = exchange.input_row + 1, exchange.done_at
            due = ended_at if lane else self.protocol.due_at(row, ended_at, self._start)
            heapq.heappush(self._turns, (due, exchange.number, exchange))
        return bool(turns and not error)

    def _do_chores(self, now: float, should_stop: Callable[[], bool]) -> None:
        if self._give_up_at == math.inf and should_stop():
            self._arrivals_end = min(self._arrivals_end, now)
            self._give_up_at = now + self._plan.grace_s
        if self._check:
            self._check.raise_if_wrong(is_last_chance=now > self._start + 2)
        for exchange in list(self.lingering.values()):
            if exchange.answer and now - exchange.answer.ended_at > _LINGER_S:
                exchange.abort("")
        for exchange in self._older_than(now - self._plan.timeout_s):
            exchange.abort(TIMEOUT)
        if now >= self._give_up_at:
            self._arrivals_end = -math.inf
            for exchange in self._older_than(math.inf):
                exchange.abort(UNFINISHED)
        self._test_patience(now)
        if balancer := self._plan.balancer:
            for index, checks in enumerate(self._health_checks):
                if not balancer.routing.is_drained(index):
                    checks.advance(now)
            self._balance(balancer)
        for replica in self._replicas:
            replica.close_idle(now - MAX_IDLE_S, _CLOSES_IN_A_ROW)
        self._write_rows()

    def _write_rows(self) -> None:
        if self._unwritten:
            self._log.append(self._unwritten)
            self._unwritten.clear()

    def _test_patience(self, now: float) -> None:
        patience = self._plan.patience
        if patience is None or self._arrivals_end < math.inf:
            return
        self._note_hopeless(self._older_than(now - patience.latency_s))
        waiting = self._older_than(now - patience.ttft_s)
        self._note_hopeless([e for e in waiting if not (e.answer and e.answer.tokens)])
        if sum(self._hopeless) >= patience.requests:
            self._arrivals_end = min(self._arrivals_end, now)

    def _note_hopeless(self, exchanges: list[Exchange]) -> None:
        """Warm-up does not count, so an abandoned trial has the rows that show why."""
        steady_from = self._start + self._plan.warmup_s
        for exchange in exchanges:
            if not exchange.is_hopeless and exchange.scheduled_at >= steady_from:
                exchange.is_hopeless = True
                self._hopeless[self._plan.part] += 1

    def _balance(self, balancer: Balancer) -> None:
        routing, holds = balancer.routing, []
        for replica in self._replicas:
            if is_drained := routing.is_drained(replica.index):
                routing.take_out(replica.index, DRAINED)
            elif routing.is_unresponsive(replica.index):  # or they would wait out their timeout
                for exchange in self._held_by(replica):
                    exchange.abort(UNRESPONSIVE)
            holds.append(not is_drained or bool(self._held_by(replica)))
        routing.report(self._plan.part, len(self._in_flight), self._failed_at, self._retried, holds)

    def _held_by(self, replica: Backend) -> list[Exchange]:
        return [exchange for exchange in self._in_flight.values() if exchange.replica is replica]

    def _older_than(self, moment: float) -> list[Exchange]:
        older = []
        for exchange in self._in_flight.values():
            if exchange.scheduled_at > moment:
                break
            older.append(exchange)
        return older

    def _close(self) -> None:
        for exchange in self._older_than(math.inf):
            exchange.abort(UNFINISHED)
        for checks in self._health_checks:
            checks.close()
        for replica in self._replicas:
            replica.close_idle(math.inf, math.inf)
        self.poller.close()
        if self._plan.balancer:
            self._balance(self._plan.balancer)


def _may_retry(exchange: Exchange, error: str, balancer: Balancer) -> bool:
    """Never once part of an answer has come: a client cannot be sent a stream's start twice."""
    is_unanswered = error in (REFUSED, LOST, UNRESPONSIVE) and not exchange.status
    is_wanted = is_unanswered or exchange.status in balancer.policy.retry_statuses
    return is_wanted and exchange.attempts <= balancer.policy.retries
