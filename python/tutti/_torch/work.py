"""What a call returns to PyTorch."""

import threading
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from tutti._errors import TimedOutError
from tutti._stopwatch import Stopwatch

_future_lock = threading.Lock()


def seconds_of(timeout: timedelta | None) -> float | None:
    """PyTorch writes "no timeout" as 0 or as -1 ms."""
    seconds = timeout.total_seconds() if timeout else 0
    return min(seconds, threading.TIMEOUT_MAX) if seconds > 0 else None


class Work(dist.Work):
    """A call that has succeeded already."""

    error: Exception | None = None
    peer: int | None = None

    def __init__(self, outputs: list[torch.Tensor]) -> None:
        super().__init__()
        self.outputs = outputs

    def wait(self, timeout: timedelta | None = None) -> bool:
        return True

    def is_completed(self) -> bool:
        return True

    def is_success(self) -> bool:
        return self.error is None

    def exception(self) -> Exception | None:
        return self.error

    def result(self) -> list[torch.Tensor]:
        return self.outputs

    def source_rank(self) -> int:
        if self.peer is None:
            raise RuntimeError("only a finished receive has a source rank")
        return self.peer

    _source_rank = source_rank

    def get_future(self) -> Any:
        future = torch.futures.Future()
        future.set_result(self.outputs)
        return future


class PendingWork(Work):
    """A call that ends in two steps: `finish` with its outcome, then `announce` to its waiters."""

    def __init__(self, outputs: list[torch.Tensor]) -> None:
        super().__init__(outputs)
        self.finished = False
        self._announced = False
        self._latch = threading.Lock()
        self._latch.acquire()
        self._promise: Any = None
        self._future: Any = None

    def finish(self, error: Exception | None) -> None:
        self.error = error
        self.finished = True

    def announce(self) -> None:
        """Runs the future's callbacks too."""
        with _future_lock:
            promise, self._promise = self._promise, False
        if promise:
            promise.set_result((self.outputs, self.error))
        self._announced = True
        self._latch.release()

    def wait(self, timeout: timedelta | None = None) -> bool:
        if not self._announced:
            self._wait(seconds_of(timeout))
        if self.error is not None:
            raise self.error
        return True

    def ends_within(self, seconds: float) -> bool:
        if not self._latch.acquire(timeout=seconds):
            return False
        self._latch.release()
        return True

    def is_completed(self) -> bool:
        return self._announced

    def get_future(self) -> Any:
        with _future_lock:
            if self._future is None:
                promise = torch.futures.Future()
                self._future = promise.then(_unwrap)
                if self._promise is False:
                    promise.set_result((self.outputs, self.error))
                else:
                    self._promise = promise
        return self._future

    def _wait(self, seconds: float | None) -> None:
        if not Stopwatch().wait(self.ends_within, seconds):
            raise self._timed_out(seconds or 0)

    def _timed_out(self, seconds: float) -> TimedOutError:
        return TimedOutError(f"timed out after {seconds:g} s; the call is still in progress")


def _unwrap(promise: Any) -> Any:
    """Only a callback's exception fails a future for C++ too: set_exception stores a value."""
    outputs, error = promise.value()
    if error is not None:
        raise error
    return outputs


Job = Callable[[], None]
