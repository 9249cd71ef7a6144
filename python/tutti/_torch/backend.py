"""Tutti as the CPU's backend within one of PyTorch's own process groups."""

import inspect
import os
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import AllreduceOptions, Backend, PrefixStore, ProcessGroup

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


class ShortcutGroup(ProcessGroup):
    """PyTorch's own group, but a blocking all-reduce skips the dispatcher and the flight recorder.

    Those take several times as long as a small call does.
    """

    def __init__(self, store: Any, backend: TuttiBackend) -> None:
        super().__init__(store, backend.rank(), backend.size())
        self._backend = backend
        self._register_backend(torch.device("cpu"), self.BackendType.CUSTOM, backend)
        self._set_default_backend(self.BackendType.CUSTOM)

    def allreduce(self, *arguments: Any, **keywords: Any) -> Any:
        if len(arguments) == 2 and type(arguments[1]) is AllreduceOptions:
            tensors, opts = arguments
            is_plain = len(tensors) == 1 and type(tensors[0]) is torch.Tensor and tensors[0].is_cpu
            if is_plain and not opts.asyncOp and not _is_observed():
                return self._backend.allreduce(tensors, opts)
        return super().allreduce(*arguments, **keywords)


def _is_observed() -> bool:
    return bool(torch._C._len_torch_dispatch_stack() or torch.autograd._profiler_enabled())


def variables_of_creator() -> dict[str, Any]:
    """Those of PyTorch's function that is making a group, which tells a backend too little."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_code.co_name != "_new_process_group_helper":
        frame = frame.f_back
    return {} if frame is None else dict(frame.f_locals)


def _may_take_shortcuts() -> bool:
    """Whatever a later PyTorch has changed here only costs the shortcut."""
    config = variables_of_creator().get("backend_config")
    try:
        _is_observed()
    except AttributeError:
        return False
    return (
        getattr(config, "device_backend_map", None) == {"cpu": NAME}
        and dist.get_debug_level() == dist.DebugLevel.OFF
        and os.environ.get("TORCH_DIST_NAN_CHECK", "0") == "0"
    )


def create_backend(options: Any) -> TuttiBackend | ShortcutGroup:
    engine = Engine(options.store, options.group_rank, options.group_size, options.timeout)
    backend = TuttiBackend(engine)
    return ShortcutGroup(options.store, backend) if _may_take_shortcuts() else backend
