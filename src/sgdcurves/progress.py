"""Telling the user, on standard error, how far long work has come."""

import sys
import time

from rich import progress as bars
from rich.console import Console

_QUIET_SECONDS = 2.0
_SECONDS_BETWEEN_LOG_LINES = 10.0


def duration(seconds: float) -> str:
    """A time in the one unit that suits it."""
    for unit, size in ("days", 86400), ("h", 3600), ("min", 60):
        if seconds >= 1.5 * size:
            return f"{seconds / size:,.1f} {unit}"
    return f"{seconds:.0f} s"


class Progress:
    """A bar on a terminal, a line that is rewritten in a notebook, and a rare line in a log.

    Args:
        label: What is being done.
        shown: Whether to write anything. None means only where a person is watching.
    """

    def __init__(self, label: str, shown: bool | None) -> None:
        self._terminal = sys.stderr is not None and sys.stderr.isatty()
        self._live = self._terminal or "ipykernel" in sys.modules
        self._label, self._shown = label, self._live if shown is None else shown
        self._bar: bars.Progress | None = None
        self._next = 0.0

    def update(self, share: float) -> None:
        """Report the share of the work that is done, and the time left at the recent speed."""
        if share <= 0:  # until the work begins, time says nothing of its speed
            self.close()
        elif task := self._due(share):
            left = "?" if task.time_remaining is None else duration(task.time_remaining)
            self._write(f"{share:.0%}, about {left} left")

    def count(self, done: int, total: int, things: str) -> None:
        """Report things so unequal that their speed would say nothing of the time left."""
        if self._due(done / total):
            self._write(f"{done} of {total} {things} done")

    def say(self, message: str) -> None:
        """Write a line that stays."""
        if self._shown:
            self.close()
            print(message, file=sys.stderr, flush=True)

    def close(self) -> None:
        """Wipe the bar."""
        if self._bar and self._bar.live.is_started:
            self._bar.stop()
        self._bar = None

    def _due(self, share: float) -> bars.Task | None:
        """Record the share, and return the task if it is time to show it."""
        if not self._shown:
            return None
        if self._bar is None:
            self._next = time.monotonic() + _QUIET_SECONDS
            self._bar = bars.Progress(
                bars.BarColumn(20),
                bars.TextColumn("{task.description}", markup=False),
                console=Console(stderr=True, force_jupyter=False),
                auto_refresh=False,
                transient=True,
                redirect_stdout=False,
            )
            self._bar.add_task(self._label, total=1.0)
        self._bar.update(self._bar.task_ids[0], completed=share)
        return self._bar.tasks[0] if time.monotonic() >= self._next else None

    def _write(self, words: str) -> None:
        assert self._bar is not None
        line = f"{self._label}: {words}"
        self._next = time.monotonic() + (0.2 if self._live else _SECONDS_BETWEEN_LOG_LINES)
        if self._terminal:
            self._bar.start()
            self._bar.console.show_cursor()  # or a kill would leave it hidden
            self._bar.update(self._bar.task_ids[0], description=line, refresh=True)
        else:
            print(
                f"{line:60}\r" if self._live else f"{line}\n", end="", file=sys.stderr, flush=True
            )
