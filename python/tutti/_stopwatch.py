"""Time limits that leave out the time in which this process did not run, as the library's do."""

import time
from collections.abc import Callable

SLICE_SECONDS = 0.05
_LONGEST_GAP_SECONDS = 0.15


class Stopwatch:
    """It must be read at least every 0.1 s. A longer gap means that the job was suspended."""

    def __init__(self) -> None:
        self._elapsed = 0.0
        self._read_at = time.monotonic()

    def elapsed(self) -> float:
        now = time.monotonic()
        self._elapsed += min(now - self._read_at, _LONGEST_GAP_SECONDS)
        self._read_at = now
        return self._elapsed

    def wait(self, attempt: Callable[[float], bool], limit: float | None) -> bool:
        """Repeats `attempt`, which waits for at most the given seconds. False at the limit."""
        while True:
            left = SLICE_SECONDS if limit is None else limit - self.elapsed()
            if attempt(min(max(left, 0), SLICE_SECONDS)):
                return True
            if left <= 0:
                return False
