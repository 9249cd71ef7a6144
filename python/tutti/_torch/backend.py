"""Tutti as the CPU's backend within one of PyTorch's own process groups."""

from datetime import timedelta
from typing import Any

from torch._C._distributed_c10d import Backend, PrefixStore

from tutti._torch import NAME
from tutti._torch.calls import Calls
from tutti._torch.engine import Engine


class TuttiBackend(Calls, Backend):
    supports_coalescing = False
    supports_splitting = True

    def __init__(self, engine: Engine) -> None:
        Backend.__init__(self, engine.handle.rank, engine.handle.size)
        self.engine = engine

    @property
    def options(self) -> Any:
        return Backend.Options(NAME, self.engine.timeout)

    def getBackendName(self) -> str:
        return NAME

    def split(self, store: Any, ranks: list[int], opts: Any) -> "TuttiBackend | None":
        if self.rank() not in ranks:
            return None
        store = PrefixStore(f"{ranks[0]}/", store)  # The parts of a split may share their name.
        return TuttiBackend(Engine(store, ranks.index(self.rank()), len(ranks), opts._timeout))

    def perform_nocolor_split(self, device: object) -> None:
        """Ranks outside a new group have no part in making it."""

    def monitored_barrier(self, opts: Any, wait_all_ranks: bool = False) -> None:
        self.engine.monitored_barrier(getattr(opts, "timeout", opts), wait_all_ranks)

    def set_timeout(self, timeout: timedelta) -> None:
        self.engine.set_timeout(timeout)

    def _set_sequence_number_for_group(self) -> None:
        """Every group starts from 0."""

    def _get_sequence_number_for_group(self) -> int:
        return self.engine.calls_made

    def _wait_for_pending_works(self) -> None:
        self.engine.drain()

    def shutdown(self) -> None:
        self.engine.shutdown()

    def abort(self) -> None:
        self.engine.abort()


def create_backend(options: Any) -> TuttiBackend:
    return TuttiBackend(
        Engine(options.store, options.group_rank, options.group_size, options.timeout)
    )
