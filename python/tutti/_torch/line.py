"""Runs one communicator's calls in order: on the caller's thread where it can, else on its own."""

import collections
import queue
import threading

import torch

from tutti._errors import UsageError
from tutti._torch.work import Job, PendingWork


class QueuedWork(PendingWork):
    def __init__(self, outputs: list[torch.Tensor], line: "Line") -> None:
        super().__init__(outputs)
        self._line = line

    def get_future(self) -> object:
        self._line.note_interest(self)
        return super().get_future()

    def _wait(self, seconds: float | None) -> None:
        if seconds is not None or not self._line.hasten(self):
            super()._wait(seconds)


class Line:
    """A future's callback may make calls and wait for them, as PowerSGD's do.

    Those go behind the calls made before the future was asked for, and ahead of later ones. That is
    where they go if the future is already complete by then, so all ranks agree on the order.
    """

    def __init__(self, name: str) -> None:
        self._queue: collections.deque[tuple[Job, PendingWork]] = collections.deque()
        self._unannounced: collections.deque[PendingWork] = collections.deque()
        self._ahead_of_callbacks: dict[int, PendingWork] = {}  # By the id of the future's work.
        self._turn = threading.RLock()
        self._announcer: int | None = None
        self._doorbell: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name=name, daemon=True)
        self._started = threading.Lock()

    def run(self, job: Job) -> None:
        with self._turn:
            if self._queue:
                self._catch_up()
            job()

    def submit(self, job: Job, work: PendingWork) -> None:
        if self._announcer == threading.get_ident():
            self._catch_up()
            _attempt(job, work)
            return work.announce()
        self._queue.append((job, work))
        if self._started.acquire(blocking=False):
            self._thread.start()
        self._doorbell.put(True)

    def note_interest(self, work: PendingWork) -> None:
        queued = list(self._queue)
        if queued and not work.is_completed():
            self._ahead_of_callbacks.setdefault(id(work), queued[-1][1])

    def hasten(self, work: PendingWork) -> bool:
        """Runs the calls up to this one here, unless another thread is at it."""
        if not self._turn.acquire(blocking=False):
            return False
        try:
            self._run_through(work)
        finally:
            self._turn.release()
        return True

    def stop(self, seconds: float) -> bool:
        """Ends the thread once the queued calls are done. False if that takes longer."""
        self._doorbell.put(False)
        if self._thread.is_alive() and self._thread is not threading.current_thread():
            self._thread.join(seconds)
        return not self._thread.is_alive()

    def _serve(self) -> None:
        while self._doorbell.get():
            if self._queue:
                with self._turn:
                    if self._queue:
                        self._run_next()

    def _catch_up(self) -> None:
        if self._announcer is None:
            while self._queue:
                self._run_next()
        elif last := self._ahead_of_callbacks.get(id(self._unannounced[0])):
            self._run_through(last)

    def _run_through(self, work: PendingWork) -> None:
        while not work.finished and self._queue:
            self._run_next()

    def _run_next(self) -> None:
        job, work = self._queue.popleft()
        try:
            _attempt(job, work)
        finally:
            self._unannounced.append(work)
            if self._announcer is None:
                self._announce()

    def _announce(self) -> None:
        self._announcer = threading.get_ident()
        try:
            while self._unannounced:
                self._unannounced[0].announce()
                self._ahead_of_callbacks.pop(id(self._unannounced.popleft()), None)
        finally:
            self._announcer = None


def _attempt(job: Job, work: PendingWork) -> None:
    try:
        job()
    except Exception as error:
        work.finish(error)
    except BaseException as error:
        work.finish(UsageError(f"the call was ended by {type(error).__name__}"))
        raise
    else:
        work.finish(None)
