"""Dynamic batching behind a bounded queue.

A request's rows are encoded as they arrive, while the device runs. A full batch is put together
meanwhile too. Any other is formed only when the device is free, or it would be smaller and staler.
"""

import asyncio
import threading
from abc import ABC, abstractmethod
from collections import OrderedDict, deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from time import monotonic
from typing import Any, NamedTuple, Protocol

import numpy as np
import orjson
from numpy.typing import NDArray

from chiptrial.errors import InputError
from chiptrial.models.exported import Encoded, Processor
from chiptrial.serve.timing import Lap, Stopwatch, Timings

Outcome = NDArray[Any] | Exception  # [rows, width], or [rows, 1] of JSON texts

SORTED_BATCHES = 8  # the most that are sorted by length together
_AHEAD_BATCHES = 2  # encoded ahead where sorting gains nothing: an image takes far more than a text
_CHUNK_S = 0.001  # of encoding: enough to pay for waking a thread, and too little to wait for


class QueueFullError(Exception):
    pass


class Order(ABC):
    """One request's rows, which may be spread over several batches."""

    model: "Model"  # the one that it was submitted to
    outputs: NDArray[Any]  # of several rows, once the first has run

    def __init__(self, texts: Sequence[str], since_s: float, copies: int = 1) -> None:
        self.texts, self.since_s = texts, since_s
        self.size = self.waiting = self.missing = len(texts) * copies  # not started; not answered
        self.laps: tuple[Lap, ...] = ()
        self.is_open, self.is_encoded = True, False

    @abstractmethod
    def finish(self, outcome: Outcome) -> None:
        """Called once, on the event loop, unless the order is withdrawn."""

    def withdraw(self) -> None:
        self.model.withdraw(self)


class Model(Protocol):
    """A batcher, or a pipeline around one."""

    max_queue: int
    timings: Timings

    def submit(self, order: Order) -> None:
        """Queue all of its rows, or raise QueueFullError."""

    def withdraw(self, order: Order) -> None:
        """Drop the rows that have not started."""


class AwaitedOrder(Order):
    async def outcome_from(self, model: Model) -> Outcome:
        self._answered: asyncio.Future[Outcome] = asyncio.get_running_loop().create_future()
        model.submit(self)
        try:
            return await self._answered
        except asyncio.CancelledError:
            self.withdraw()
            raise

    def finish(self, outcome: Outcome) -> None:
        if not self._answered.cancelled():
            self._answered.set_result(outcome)


_Row = tuple[Order, int, Encoded]  # with its place in the order


class _Batch(NamedTuple):
    rows: list[_Row]
    encoded: list[Encoded]
    tensors: Any
    laps: tuple[Lap, ...]


class Batcher:
    """Runs the model on one thread, on whatever has queued up while it was busy.

    With no `encoders`, that thread pre-processes each batch too.
    """

    def __init__(
        self,
        processor: Processor,
        run: Callable[[Any], NDArray[Any]],
        *,
        max_batch_size: int,
        batch_wait_ms: float,
        max_queue: int,
        encoders: int,
    ) -> None:
        self.max_queue = max(max_queue, max_batch_size)
        self.timings = Timings()
        self._processor, self._run, self._is_ahead = processor, run, encoders > 0
        self._max_batch_size, self._wait_s = max_batch_size, batch_wait_ms / 1000
        self._sorts = max_batch_size > 1 and not processor.signature.fixed
        self._most_ready = max_batch_size * (SORTED_BATCHES if self._sorts else _AHEAD_BATCHES)
        # A request passes through these three. The rows of one that is withdrawn are skipped.
        self._arrived: OrderedDict[Order, None] = OrderedDict()
        self._ready: deque[_Row] = deque()
        self._planned: deque[list[_Row]] = deque()
        self._waiting_rows = self._ready_rows = 0  # in all three, and in the last two
        self._lock = threading.Lock()
        self._can_encode, self._can_run = (threading.Condition(self._lock) for _ in range(2))
        self._loop = asyncio.get_running_loop()
        threading.Thread(target=self._keep_running, name="model", daemon=True).start()
        for _ in range(encoders):
            threading.Thread(target=self._keep_encoding, name="encoder", daemon=True).start()

    def submit(self, order: Order) -> None:
        if self._waiting_rows + order.size > self.max_queue:  # only this thread raises the count
            raise QueueFullError(f"the queue is full: it holds {self.max_queue} rows")
        order.model, encoded = self, None
        if not self._is_ahead:
            encoded = [(text,) for text in order.texts]
        elif order.size == 1 and not self._arrived:  # or quick rows could starve the others
            encoded = self._processor.encode_if_quick(order.texts[0])
        with self._lock:
            self._waiting_rows += order.size
            if encoded:
                self._make_ready(order, encoded)
            else:
                self._arrived[order] = None
                self._can_encode.notify()

    def withdraw(self, order: Order) -> None:
        with self._lock:
            self._waiting_rows -= order.waiting
            self._ready_rows -= order.waiting if order.is_encoded else 0
            order.is_open, order.waiting = False, 0
            self._arrived.pop(order, None)
            if len(self._ready) > 2 * self._ready_rows:  # seldom, so that each costs little
                self._ready = deque(row for row in self._ready if row[0].is_open)
            self._can_encode.notify()

    def _make_ready(self, order: Order, encoded: list[Encoded]) -> None:
        order.is_encoded, before = True, self._ready_rows
        if order.size == 1:
            self._ready.append((order, 0, encoded[0]))
        else:
            self._ready.extend((order, at, encoded[at % len(encoded)]) for at in range(order.size))
        self._ready_rows += order.size
        if not before or before < self._max_batch_size <= self._ready_rows:
            self._can_run.notify()

    # On the encoders' threads.

    def _keep_encoding(self) -> None:
        most_rows = 1.0
        while True:
            orders, rows = [], 0
            with self._lock:
                while not self._arrived or self._ready_rows >= self._most_ready:
                    self._can_encode.wait()
                while self._arrived and rows < most_rows:
                    orders.append(order := self._arrived.popitem(last=False)[0])
                    rows += len(order.texts)
                if self._arrived:
                    self._can_encode.notify()
            started_s = monotonic()
            self._encode(orders)
            most_rows = min(rows * _CHUNK_S / (monotonic() - started_s + 1e-9), 2 * rows)

    def _encode(self, orders: list[Order]) -> None:
        watch = Stopwatch()
        try:
            encoded = self._processor.encode([text for each in orders for text in each.texts])
        except Exception as error:
            if len(orders) == 1:
                self._loop.call_soon_threadsafe(self._fail, orders, error)
            else:  # an unreadable row fails its own request alone
                self._encode(orders[: len(orders) // 2])
                self._encode(orders[len(orders) // 2 :])
            return
        watch.lap("preprocessing")
        with self._lock:
            end = 0
            for order in orders:
                start, end = end, end + len(order.texts)
                if order.is_open:
                    order.laps += watch.laps
                    self._make_ready(order, encoded[start:end])

    # On the model's thread, and on the one that collates ahead of it.

    def _keep_running(self) -> None:
        collator, ahead = ThreadPoolExecutor(1, "collator"), None
        while True:
            batches = ahead.result() if ahead else self._collate(self._next_rows())
            ahead = None
            if self._is_ahead and self._ready_rows >= self._max_batch_size:
                ahead = collator.submit(lambda: self._collate(self._next_rows(only_full=True)))
            for batch in batches:
                self._serve(batch)

    def _next_rows(self, *, only_full: bool = False) -> list[_Row]:
        with self._lock:
            if not self._planned:
                if only_full and self._ready_rows < self._max_batch_size:  # some have left
                    return []
                while (left_s := self._wait_left_s()) != 0:
                    self._can_run.wait(left_s)
                self._plan()
            batch = [row for row in self._planned.popleft() if row[0].is_open]
            for order, _, _ in batch:
                order.waiting -= 1
            self._waiting_rows -= len(batch)
            self._ready_rows -= len(batch)
            if self._arrived:
                self._can_encode.notify()
            return batch

    def _wait_left_s(self) -> float | None:
        """Until a batch is due; None while there is nothing to wait for but a request."""
        if not self._ready_rows:
            return None
        if not self._wait_s or self._ready_rows >= self._max_batch_size:
            return 0
        while not self._ready[0][0].is_open:
            self._ready.popleft()
        return max(self._ready[0][0].since_s + self._wait_s - monotonic(), 0)

    def _plan(self) -> None:
        """The oldest rows, by length if they fill several batches. No later row overtakes them."""
        size, rows = self._max_batch_size, list[_Row]()
        count = min(self._ready_rows // size, SORTED_BATCHES) if self._sorts else 1
        while lacking := min(max(count, 1) * size, self._ready_rows) - len(rows):
            rows += [row for _ in range(lacking) if (row := self._ready.popleft())[0].is_open]
        if count <= 1:
            self._planned.append(rows)
            return
        lengths = [len(encoded[0]) for _, _, encoded in rows]
        groups = np.sort(np.argsort(lengths, kind="stable").reshape(count, size))
        self._planned.extend([rows[at] for at in group] for group in sorted(groups.tolist()))

    def _collate(self, rows: list[_Row]) -> list[_Batch]:
        """One batch, unless a row is unreadable."""
        if not rows:
            return []
        watch, process, encoded = Stopwatch(), self._processor, [row[2] for row in rows]
        try:
            encoded = encoded if self._is_ahead else process.encode([t for (t,) in encoded])
            tensors = process.collate(encoded)
        except Exception as error:
            return [each for half in self._spared(rows, error) for each in self._collate(half)]
        watch.lap("preprocessing")
        return [_Batch(rows, encoded, tensors, watch.laps)]

    def _spared(self, rows: list[_Row], error: Exception) -> list[list[_Row]]:
        """The halves to try again, if the error may be one request's. Else all of them fail."""
        orders = list(dict.fromkeys(order for order, _, _ in rows))
        if not isinstance(error, InputError) or len(orders) == 1:
            self._loop.call_soon_threadsafe(self._fail, orders, error)
            return []
        half = set(orders[: len(orders) // 2])
        return [[row for row in rows if (row[0] in half) is side] for side in (True, False)]

    def _serve(self, batch: _Batch) -> None:
        watch = Stopwatch()
        try:
            output = self._run(batch.tensors)
            watch.lap("model")
            outputs = answers_in(output, self._processor, batch.encoded)
            watch.lap("postprocessing")
        except Exception as error:
            for half in self._spared(batch.rows, error):
                for each in self._collate(half):
                    self._serve(each)
        else:
            self._loop.call_soon_threadsafe(
                self._deliver, batch.rows, outputs, batch.laps + watch.laps
            )

    # On the event loop's thread.

    def _fail(self, orders: list[Order], error: Exception) -> None:
        for order in orders:
            if order.is_open:
                self.withdraw(order)
                order.finish(error)

    def _deliver(self, batch: list[_Row], outputs: NDArray[Any], laps: tuple[Lap, ...]) -> None:
        _, (_, model_s, _), last_lap = laps
        self.timings.add_batch(len(batch), model_s)
        before: tuple[Lap, ...] = ()
        after = laps
        for (order, index, _), output in zip(batch, outputs[:, None], strict=True):
            if not order.is_open:
                continue
            if order.size == 1:
                if order.laps is not before:  # those encoded together share their laps
                    before, after = order.laps, order.laps + laps
                order.laps = after
                order.finish(output)
                continue
            if not order.laps or order.laps[-1] is not last_lap:  # once for each of its batches
                order.laps += laps
            if order.missing == order.size:
                order.outputs = np.empty((order.size, outputs.shape[1]), outputs.dtype)
            order.outputs[index] = output
            order.missing -= 1
            if not order.missing:
                order.finish(order.outputs)


def answers_in(output: NDArray[Any], processor: Processor, rows: list[Encoded]) -> NDArray[Any]:
    if not processor.signature.is_decoded:
        return _checked(output, len(rows))
    if not np.isfinite(output).all():  # decoding would hide it
        raise ValueError("the model gave NaN or infinity: try a higher precision")
    answers = processor.decode(np.asarray(output, np.float32), rows)
    return np.array([[orjson.dumps(each).decode()] for each in answers], np.object_)


def _checked(output: NDArray[Any], rows: int) -> NDArray[np.float32]:
    outputs = np.array(output, np.float32, order="C")  # a copy: a runtime may reuse its own
    if len(outputs) != rows:
        raise ValueError(f"the model gave {len(outputs)} rows for {rows} texts")
    if outputs.ndim != 2:
        raise ValueError(f"the model gave the shape {list(outputs.shape)}, not [rows, width]")
    return outputs
