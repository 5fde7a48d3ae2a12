"""Shows a trial's progress on standard error: a live line on a terminal, plain lines elsewhere."""

import contextlib
import sys
import time
from collections.abc import Callable
from typing import Self

from rich.console import Console
from rich.live import Live
from rich.text import Text

from chiptrial.execution.steps import Listener
from chiptrial.printable import as_text, plain
from chiptrial.spec.evidence.schema import Stop
from chiptrial.spec.stages import Stage, StageRun


def rough_time(seconds: float) -> str:
    if seconds < 90:
        return f"{max(5, round(seconds / 5) * 5)} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


class Progress(Listener):
    def __init__(self) -> None:
        self._console = Console(stderr=True, soft_wrap=True)
        self._stack = contextlib.ExitStack()
        self._seconds_left: Callable[[], float] = lambda: 0
        self._doing, self._since_s, self._left_s = "", time.monotonic(), 0.0
        # Once a second: drawing takes processor time from the measurement.
        self._live = Live(
            console=self._console, get_renderable=self._line, refresh_per_second=1, transient=True
        )

    def __enter__(self) -> Self:
        """Whatever a library prints meanwhile goes to standard error too, and not into the JSON."""
        self._stack.enter_context(contextlib.redirect_stdout(sys.stderr))
        if self._console.is_terminal:
            self._stack.enter_context(self._live)
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def lined_up(self, seconds_left: Callable[[], float]) -> None:
        self._seconds_left = seconds_left

    def started(self, stage: Stage, candidate: str | None, doing: str) -> None:
        self._doing = f"{stage:<8} {candidate + ': ' if candidate else ''}{plain(doing)}"
        self._since_s, self._left_s = time.monotonic(), self._seconds_left()
        if not self._console.is_terminal:
            self._console.print(self._line())

    def finished(self, run: StageRun) -> None:
        if self._console.is_terminal and not run.reused:
            done, self._doing, self._left_s = self._doing, "", 0
            self._live.refresh()
            self._console.print(Text.assemble(done, (f"  {run.seconds:.0f} s", "dim")))

    def stopped(self, candidate: str, stop: Stop) -> None:
        self._console.print(
            Text(f"{stop.stage:<8} {candidate} stops. {plain(stop.reason)}", "yellow")
        )

    def waiting(self, message: str) -> None:
        self._console.print(Text(f"{'waiting':<8} {as_text(message)}", "dim"))

    def warned(self, message: str) -> None:
        self._console.print(Text(f"{'warning':<8} {as_text(message)}", "yellow"))

    def agrees(self, question: str) -> bool:
        self._live.stop()
        self._console.print(Text(f"{as_text(question)} [y/N] "), end="")
        is_yes = sys.stdin.readline().strip().lower() in ("y", "yes")
        if self._console.is_terminal:
            self._live.start()
        else:
            self._console.print()
        return is_yes

    def _line(self) -> Text:
        left_s = self._left_s - (time.monotonic() - self._since_s)
        left = f"  (about {rough_time(left_s)} left)" if self._left_s else ""
        return Text.assemble(self._doing, (left, "dim"))
