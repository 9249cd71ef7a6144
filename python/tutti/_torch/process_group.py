"""Tutti as a whole process group, for PyTorch before 2.16.

Such a group takes the place of PyTorch's own, so it hands other devices' tensors on to that one.
"""

import inspect
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch._C import _distributed_c10d as c10d

from tutti._torch import NAME, torch_release
from tutti._torch.backend import TuttiBackend, create_engine, variables_of_creator
from tutti._torch.calls import Calls
from tutti._torch.engine import Engine
from tutti._torch.monitored_barrier import monitored_barrier

_CPU = torch.device("cpu")

# For each call: its options, which of the arguments before them may be given as keywords in their
# place, and the other names that PyTorch has had for it.
_CALLS: dict[str, tuple[Any, tuple[str, ...], tuple[str, ...]]] = {
    "allreduce": (c10d.AllreduceOptions, ("op",), ()),
    "allreduce_coalesced": (c10d.AllreduceCoalescedOptions, (), ()),
    "reduce": (c10d.ReduceOptions, ("root", "op"), ()),
    "broadcast": (c10d.BroadcastOptions, ("root",), ()),
    "allgather": (c10d.AllgatherOptions, (), ()),
    "allgather_coalesced": (c10d.AllgatherOptions, (), ()),
    "all_gather_single": (c10d.AllgatherOptions, (), ("_allgather_base",)),
    "all_gather_single_coalesced": (
        c10d.AllgatherOptions,
        (),
        ("allgather_into_tensor_coalesced",),
    ),
    "reduce_scatter": (c10d.ReduceScatterOptions, ("op",), ()),
    "reduce_scatter_single": (c10d.ReduceScatterOptions, (), ("_reduce_scatter_base",)),
    "reduce_scatter_single_coalesced": (
        c10d.ReduceScatterOptions,
        (),
        ("reduce_scatter_tensor_coalesced",),
    ),
    "gather": (c10d.GatherOptions, ("root",), ()),
    "gather_single": (c10d.GatherOptions, (), ("gather_into_tensor",)),
    "scatter": (c10d.ScatterOptions, ("root",), ()),
    "alltoall": (c10d.AllToAllOptions, (), ()),
    "all_to_all_single": (c10d.AllToAllOptions, (), ("alltoall_base",)),
}


class CpuBackend(Calls):
    """What PyTorch gets before 2.14 when it asks the group for its CPU backend."""

    supports_coalescing = False
    supports_splitting = True

    def __init__(self, engine: Engine) -> None:
        self.engine = engine

    def name(self) -> str:
        return NAME

    def set_timeout(self, timeout: timedelta) -> None:
        self.engine.set_timeout(timeout)

    _set_default_timeout = set_timeout

    def eager_connect_single_device(self, device: object) -> None:
        """It is connected from the start."""

    def perform_nocolor_split(self, device: object) -> None:
        """Ranks outside a new group have no part in making it."""


class TuttiProcessGroup(dist.ProcessGroup):
    def __init__(self, store: Any, engine: Engine, others: Any) -> None:
        """`others` is PyTorch's own group, with the backends of any other devices."""
        super().__init__(engine.handle.rank, engine.handle.size)
        self._cpu: Calls = CpuBackend(engine)
        if torch_release() >= (2, 14):  # C++ can then reach the CPU's backend too, and expects to.
            self._cpu = TuttiBackend(engine)
            self._register_backend(_CPU, self.BackendType.CUSTOM, self._cpu)
            self._set_default_backend(self.BackendType.CUSTOM)
        self._others = others
        self._store = store
        self._name = self._description = ""
        self.bound_device_id = others.bound_device_id
        for device in others._device_types:  # For the calls that C++ does not pass through Python.
            backend = others._get_backend(device)
            kind = dist.Backend.backend_type_map.get(backend.name(), self.BackendType.CUSTOM)
            self._register_backend(device, kind, backend)
            self._set_default_backend(kind)

    @property
    def _device_types(self) -> list[Any]:
        return [_CPU, *self._others._device_types]

    def _get_backend(self, device: Any) -> Any:
        return self._cpu if device.type == "cpu" else self._others._get_backend(device)

    def getBackendName(self) -> str:
        return str(self._others.name()) if self._others._device_types else NAME

    def name(self) -> str:
        return self.getBackendName()

    _get_backend_name = name

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name
        self._others._set_group_name(name)

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description
        self._others._set_group_desc(description)

    group_name, _set_group_name = property(getGroupName), setGroupName
    group_desc, _set_group_desc = property(getGroupDesc), setGroupDesc

    def get_group_store(self) -> Any:
        return self._store

    def barrier(self, opts: Any = None, timeout: timedelta | None = None) -> Any:
        if not isinstance(opts, c10d.BarrierOptions):
            opts = _options(c10d.BarrierOptions, {"timeout": timeout or opts})
        if opts.device not in (None, _CPU) and self._others._device_types:
            return self._others.barrier(opts)
        return self._cpu.barrier(opts)

    def monitored_barrier(
        self, timeout: timedelta | None = None, wait_all_ranks: bool = False
    ) -> None:
        monitored_barrier(self._cpu.engine, timeout, wait_all_ranks)

    def send(self, tensors: list[torch.Tensor], dstRank: int, tag: int) -> Any:
        return self._target(tensors).send(tensors, dstRank, tag)

    def recv(self, tensors: list[torch.Tensor], srcRank: int, tag: int) -> Any:
        return self._target(tensors).recv(tensors, srcRank, tag)

    def recv_anysource(self, tensors: list[torch.Tensor], tag: int) -> Any:
        return self._target(tensors).recv_anysource(tensors, tag)

    def split_group(self, ranks: list[int], timeout: timedelta | None = None, **more: Any) -> Any:
        others = None
        if self._others._device_types:
            others = self._others.split_group(ranks, timeout=timeout, **more)
        if self.rank() not in ranks:
            return None
        name = more.get("group_name") or f"{self._name}:split:{ranks}"
        store = dist.PrefixStore(f"{name}/{ranks}/", self._store)
        place = store, ranks.index(self.rank()), len(ranks)
        description = more.get("group_desc") or f"{self._description}:split"
        parent = self._cpu.engine
        engine = parent.split(store, ranks, description, timeout or parent.timeout)
        child = TuttiProcessGroup(store, engine, others or dist.ProcessGroup(*place))
        child.setGroupName(name)
        child.setGroupDesc(description)
        return child

    def set_timeout(self, timeout: timedelta) -> None:
        self._cpu.engine.set_timeout(timeout)
        self._others.set_timeout(timeout)

    def _get_sequence_number_for_group(self) -> int:
        if self._others._device_types:
            return int(self._others._get_sequence_number_for_group())
        return self._cpu.engine.handle.calls_made

    def shutdown(self) -> None:
        self._cpu.engine.shutdown()
        self._others.shutdown()

    def abort(self) -> None:
        self._cpu.engine.handle.abort()
        self._others.abort()

    def _target(self, tensors: Any) -> Any:
        while isinstance(tensors, list | tuple):
            if not tensors:
                return self._cpu
            tensors = tensors[0]
        is_ours = tensors.is_cpu or not (tensors.is_meta or self._others._device_types)
        return self._cpu if is_ours else self._others


def _options(kind: Any, given: dict[str, Any]) -> Any:
    opts = kind()
    for keyword, value in given.items():
        if value is not None:
            setattr(opts, {"op": "reduceOp", "root": "rootRank"}.get(keyword, keyword), value)
    return opts


def _names_of_data(keywords: dict[str, Any]) -> list[str]:
    """In the order that every call has them: outputs, inputs, and the split sizes of each."""
    names = keywords.keys() - {"opts", "op", "root", "timeout"}
    return sorted(names, key=lambda name: ("split" in name, name.startswith("input")))


def _routed(call: str, name: str) -> Callable[..., Any]:
    """The method that PyTorch knows as `name`, in all the forms that its own group takes."""
    kind, shorthands, _ = _CALLS[call]
    method = getattr(Calls, call)
    parameters = list(inspect.signature(method).parameters.values())[1:-1]
    depths = [str(parameter.annotation).count("list[") for parameter in parameters]
    count = len(parameters)

    def routed(self: TuttiProcessGroup, *arguments: Any, **keywords: Any) -> Any:
        if keywords:
            arguments += tuple(map(keywords.pop, _names_of_data(keywords)))
        target = self._target(arguments[0] or arguments[1:2] if depths[0] == 2 else arguments[0])
        if target is not self._cpu:
            return getattr(target, name)(*arguments, **keywords)
        if len(arguments) > count and type(arguments[-1]) is kind:
            return method(target, *arguments)
        keywords.update(zip((*shorthands, "timeout"), arguments[count:], strict=False))
        opts = keywords.pop("opts", None) or _options(kind, keywords)
        return method(target, *map(_nested, arguments[:count], depths), opts)

    return routed


def _nested(value: Any, depth: int) -> Any:
    """The short forms leave out the outer list."""
    inner = value[0] if depth == 2 and value else value
    return [value] if depth > 0 and isinstance(inner, torch.Tensor) else value


for _call, (_, _, _other_names) in _CALLS.items():
    for _name in (_call, *_other_names):
        setattr(TuttiProcessGroup, _name, _routed(_call, _name))


def create_process_group(options: Any) -> TuttiProcessGroup:
    # PyTorch passes its own group from 2.14.
    others = getattr(options, "process_group", None) or variables_of_creator()["pg"]
    return TuttiProcessGroup(options.store, create_engine(options), others)
