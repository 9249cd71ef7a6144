"""Tutti as the CPU's backend within one of PyTorch's own process groups."""

import functools
import inspect
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import Backend, PrefixStore, ProcessGroup
from torch.distributed import distributed_c10d

from tutti._torch import NAME
from tutti._torch.calls import Calls
from tutti._torch.engine import Engine
from tutti._torch.monitored_barrier import monitored_barrier
from tutti._torch.naming import GroupName

_SHRINK_ABORT = 1


@functools.cache
def _keep_type_in_shrunk_groups() -> None:
    """PyTorch takes every shrunk CPU backend for Gloo's, and DDP then crashes on a cast to that."""
    original = distributed_c10d._create_shrunk_process_group

    @functools.wraps(original)
    def create(backend: Any, *arguments: Any, **keywords: Any) -> Any:
        group = original(backend, *arguments, **keywords)
        if isinstance(backend, TuttiBackend):
            group._register_backend(torch.device("cpu"), group.BackendType.CUSTOM, backend)
            group._set_default_backend(group.BackendType.CUSTOM)
        return group

    distributed_c10d._create_shrunk_process_group = create


class TuttiBackend(Calls, Backend):
    supports_coalescing = False
    supports_shrinking = True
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
        description = getattr(opts, "group_desc", "")
        return TuttiBackend(self.engine.split(store, ranks, description, opts._timeout))

    def shrink(self, excluded: list[int], flags: int = 0, opts: Any = None) -> "TuttiBackend":
        _keep_type_in_shrunk_groups()
        timeout = self.engine.timeout if opts is None else opts._timeout
        return TuttiBackend(self.engine.shrink(excluded, bool(flags & _SHRINK_ABORT), timeout))

    def perform_nocolor_split(self, device: object) -> None:
        """Ranks outside a new group have no part in making it."""

    def monitored_barrier(self, opts: Any, wait_all_ranks: bool = False) -> None:
        monitored_barrier(self.engine, getattr(opts, "timeout", opts), wait_all_ranks)

    def set_timeout(self, timeout: timedelta) -> None:
        self.engine.set_timeout(timeout)

    _set_default_timeout = set_timeout

    def _set_sequence_number_for_group(self) -> None:
        """Every group starts from 0."""

    def _get_sequence_number_for_group(self) -> int:
        return self.engine.handle.calls_made

    def _wait_for_pending_works(self) -> None:
        self.engine.handle.drain()

    def shutdown(self) -> None:
        self.engine.shutdown()

    def abort(self) -> None:
        self.engine.handle.abort()


class NamedGroup(ProcessGroup):
    """PyTorch's own group, which would give its backend's name as "custom"."""

    # C++ looks for these on every call, and remembers the answer only if it finds PyTorch's own.
    getRank, getSize = ProcessGroup.rank, ProcessGroup.size
    getGroupName, getGroupDesc = ProcessGroup.group_name.fget, ProcessGroup.group_desc.fget

    def __init__(self, store: Any, backend: TuttiBackend) -> None:
        super().__init__(store, backend.rank(), backend.size())
        self._backend = backend
        self._register_backend(torch.device("cpu"), self.BackendType.CUSTOM, backend)
        self._set_default_backend(self.BackendType.CUSTOM)

    def getBackendName(self) -> str:
        return NAME


def variables_of_creator() -> dict[str, Any]:
    """Those of PyTorch's function that is making a group, which tells a backend too little."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_code.co_name != "_new_process_group_helper":
        frame = frame.f_back
    return {} if frame is None else dict(frame.f_locals)


def create_backend(options: Any) -> TuttiBackend | NamedGroup:
    """A group takes the place of PyTorch's, so it must hold no other backend or debug wrapper."""
    backend = TuttiBackend(create_engine(options))
    config = variables_of_creator().get("backend_config")
    is_alone = getattr(config, "device_backend_map", None) == {"cpu": NAME}
    if not is_alone or dist.get_debug_level() == dist.DebugLevel.DETAIL:
        return backend
    group = NamedGroup(options.process_group.get_group_store(), backend)
    group.bound_device_id = options.process_group.bound_device_id
    return group


def create_engine(options: Any) -> Engine:
    description = getattr(options, "group_desc", "undefined")
    name = GroupName(
        options.group_id if description == "undefined" else description,
        list(options.global_ranks_in_group),
    )
    return Engine.meet(options.store, options.group_rank, options.group_size, name, options.timeout)
