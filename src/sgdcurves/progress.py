"""Telling the user, on standard error, how far long work has come."""

import sys
import time

_QUIET_SECONDS = 2.0
_SECONDS_BETWEEN_LOG_LINES = 10.0


def duration(seconds: float) -> str:
    """A time in the one unit that suits it."""
    for unit, size in ("days", 86400), ("h", 3600), ("min", 60):
        if seconds >= 1.5 * size:
            return f"{seconds / size:,.1f} {unit}"
    return f"{seconds:.0f} s"


class Progress:
    """One line that is rewritten on a terminal or in a notebook, and repeated rarely in a log.

    Args:
        label: What is being done.
        shown: Whether to write anything. None means only where a person is watching.
    """

    def __init__(self, label: str, shown: bool | None) -> None:
        self._live = (sys.stderr is not None and sys.stderr.isatty()) or "ipykernel" in sys.modules
        self._label, self._shown = label, self._live if shown is None else shown
        self._width = 0
        self._history: list[tuple[float, float]] = []
        self._next = 0.0

    def update(self, share: float) -> None:
        """Report the share of the work that is done, and the time left at the recent pace."""
        if share <= 0 or not self._shown:  # until the work begins, time says nothing of its pace
            self._history.clear()
            return
        now, history = time.monotonic(), self._history
        if not history:
            self._next = now + _QUIET_SECONDS
        if not history or now - history[-1][0] > 0.02 * (now - history[0][0]) + 0.01:
            history.append((now, share))
        if now >= self._next:
            halfway = (now + history[0][0]) / 2
            then, before = [entry for entry in history if entry[0] <= halfway][-1]
            left = (
                duration((now - then) * (1 - share) / (share - before)) if share > before else "?"
            )
            self._write(f"{self._label}: {share:.0%}, about {left} left", now)

    def count(self, done: int, total: int, things: str) -> None:
        """Report things so unequal that their pace would say nothing of the time left."""
        now = time.monotonic()
        self._next = self._next or now + _QUIET_SECONDS
        if self._shown and now >= self._next:
            self._write(f"{self._label}: {done} of {total} {things} done", now)

    def say(self, message: str) -> None:
        """Write a line that stays."""
        if self._shown:
            self.close()
            print(message, file=sys.stderr, flush=True)

    def close(self) -> None:
        """Wipe the rewritten line."""
        if self._width:
            print(f"\r{'':{self._width}}\r", end="", file=sys.stderr, flush=True)
            self._width = 0

    def _write(self, line: str, now: float) -> None:
        self._next = now + (0.2 if self._live else _SECONDS_BETWEEN_LOG_LINES)
        if self._live:
            self._width = max(self._width, len(line))
            print(f"\r{line:{self._width}}", end="", file=sys.stderr, flush=True)
        else:
            print(line, file=sys.stderr, flush=True)
