"""Carries large tensors from one rank to another."""

import contextlib
from collections.abc import Callable

from torch import Tensor

from tutti._communicator import join, unique_id
from tutti._elements import BYTE
from tutti._errors import TuttiError
from tutti._handle import Handle
from tutti._library import library
from tutti._torch.line import Line
from tutti._torch.tensors import write_back
from tutti._torch.work import PendingWork

_SENDER, _RECEIVER = 0, 1
_JOIN_SECONDS = 60  # Both ends have agreed to join, so this only bounds the wait for a dead one.


class Channel:
    """A communicator of the two, since the group's would make every other call wait in line."""

    def __init__(self, peer: int, id: bytes | None = None) -> None:
        """The receiving end makes the id, and the sending end is given it."""
        self.id = id or unique_id()
        self._peer = peer
        self._rank = _SENDER if id else _RECEIVER
        self._handle: Handle | None = None
        self._line = Line("tutti-channel")

    def send(self, work: PendingWork, plain: Tensor, timeout: float | None) -> None:
        self._line.submit(
            lambda: self._move(library().ncclSend, plain, plain.nbytes, timeout), work
        )

    def receive(self, work: PendingWork, plain: Tensor, size: int, timeout: float | None) -> None:
        def job() -> None:
            self._move(library().ncclRecv, plain, size, timeout)
            write_back(work.outputs[0], plain)

        self._line.submit(job, work)

    def close(self, seconds: float) -> None:
        is_idle = self._line.stop(seconds)
        if self._handle is None:
            return
        if is_idle:
            with contextlib.suppress(TuttiError):  # Its transfers have had their errors.
                self._handle.close()
        else:
            self._handle.abort()
            self._line.stop(seconds)

    def _move(
        self, function: Callable[..., int], plain: Tensor, size: int, timeout: float | None
    ) -> None:
        try:
            if self._handle is None:
                self._handle = join(self.id, self._rank, 2, "cpu", _JOIN_SECONDS)
            self._handle.set_timeout(timeout)
            self._handle.call(function, plain.data_ptr(), size, BYTE, 1 - self._rank)
        except TuttiError as error:
            raise type(error)(
                f"a transfer with rank {self._peer} failed. Between its sender (here rank "
                f"{_SENDER}) and its receiver (rank {_RECEIVER}): {error}",
                rank=None if error.rank == self._rank else self._peer,
            ) from None
