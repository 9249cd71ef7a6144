"""How the ranks of a group get one id through PyTorch's store.

A store outlives its groups, and under torchrun its processes too, which may have crashed at any
step. So no rank trusts what it finds there: each asks with a fresh token, and rank 0 answers that.
"""

import os
import time
from collections.abc import Callable
from typing import Any

from tutti._communicator import unique_id
from tutti._errors import TimedOutError
from tutti._stopwatch import Stopwatch


def list_ranks(ranks: list[int]) -> str:
    return ("rank " if len(ranks) == 1 else "ranks ") + ", ".join(map(str, ranks))


def _poll(find_absent: Callable[[], list[int]], timeout: float | None) -> None:
    """Ctrl-C cannot end a wait in the store."""
    stopwatch = Stopwatch()
    while absent := find_absent():
        waited = stopwatch.elapsed()
        if timeout is not None and waited > timeout:
            raise absence_error(absent, timeout)
        time.sleep(min(0.0005 + waited / 10, 0.1))


def absence_error(absent: list[int], timeout: float) -> TimedOutError:
    text = f"timed out after {timeout:g} s: {list_ranks(absent)} did not join the group"
    return TimedOutError(text, rank=absent[0])


class Meeting:
    def __init__(self, store: Any, rank: int, size: int, timeout: float | None) -> None:
        """Returns once this rank has the id, and on rank 0 once all have."""
        self._store = store
        self._absent = [each for each in range(1, size) if each != rank]
        token = os.urandom(16).hex()
        if rank == 0:
            self.id, self._name = unique_id(), token
            self._answered: set[str] = set()
            _poll(self._answer, timeout)
            return
        store.set(f"tutti/ask/{rank}", token)
        _poll(lambda: [] if store.check([f"tutti/answer/{token}"]) else [0], timeout)
        answer = bytes(store.get(f"tutti/answer/{token}"))
        self._name, self.id = answer[: len(token)].decode(), answer[len(token) :]
        store.set(f"tutti/has/{self._name}/{rank}", "1")

    def find_absent(self) -> list[int]:
        self._absent = [rank for rank in self._absent if not self._has_id(rank)]
        return self._absent

    def _has_id(self, rank: int) -> bool:
        return bool(self._store.check([f"tutti/has/{self._name}/{rank}"]))

    def _answer(self) -> list[int]:
        # The tokens first: a rank that has the id may already be asking for its next group's.
        asking = [rank for rank in self._absent if self._store.check([f"tutti/ask/{rank}"])]
        tokens = {rank: self._store.get(f"tutti/ask/{rank}").decode() for rank in asking}
        for rank in self.find_absent():
            if rank in tokens and tokens[rank] not in self._answered:
                self._store.set(f"tutti/answer/{tokens[rank]}", self._name.encode() + self.id)
                self._answered.add(tokens[rank])
        return self._absent
