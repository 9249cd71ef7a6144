"""Checks tensors, and turns them into plain runs of memory and back."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from tutti._elements import Reduction, copy_of, reduction_of
from tutti._errors import ArgumentError
from tutti._native import is_plain

_OPS = {
    "SUM": "sum",
    "PRODUCT": "prod",
    "MAX": "max",
    "MIN": "min",
    "AVG": "avg",
    "BAND": "and",
    "BOR": "or",
    "BXOR": "xor",
}
_WIDER = {torch.int16: torch.int32, torch.uint16: torch.int32}


def checked(tensor: Any) -> Tensor:
    if type(tensor) is not Tensor and hasattr(tensor, "trigger_wait"):
        tensor = tensor.trigger_wait()  # The result of a functional collective.
    if not tensor.is_cpu:
        raise ArgumentError(
            f"the tutti backend takes CPU tensors, and this one is on {tensor.device}; "
            'use the backend "cpu:tutti,cuda:nccl"'
        )
    if tensor.layout is not torch.strided:
        raise ArgumentError(f"this call cannot take a tensor of layout {tensor.layout}")
    return tensor


def only(items: Any) -> Any:
    if len(items) != 1:
        raise ArgumentError(f"a call takes one tensor from each rank, and got {len(items)}")
    return items[0]


def require(tensor: Tensor, name: str, length: int | None, like: Tensor) -> Tensor:
    """A `length` of None allows any."""
    tensor = checked(tensor)
    if tensor.dtype is not like.dtype:
        raise ArgumentError(f"{name} has dtype {tensor.dtype}, and the other tensor {like.dtype}")
    if length is not None and tensor.numel() != length:
        raise ArgumentError(f"{name} has {tensor.numel()} elements, where the call needs {length}")
    return tensor


@contextlib.contextmanager
def outside_modes() -> Iterator[None]:
    """A posted call runs on whichever thread comes first, and that thread's modes must not show."""
    with (
        torch._C.DisableTorchFunction(),
        torch._C._DisableTorchDispatch(),
        torch.inference_mode(False),
        torch.no_grad(),
        torch._C._DisableAutocast(),
    ):
        yield


# The next three need outside_modes().


def readable(tensor: Tensor) -> Tensor:
    return tensor.resolve_conj().resolve_neg().contiguous()


def writable(tensor: Tensor, dtype: Any) -> Tensor:
    """The tensor, or a stand-in to pass to `write_back` later."""
    if is_plain(tensor) and dtype is tensor.dtype:
        return tensor
    return tensor.new_empty(tensor.shape, dtype=dtype)


def write_back(tensor: Tensor, result: Tensor) -> None:
    if result is not tensor:
        with torch.inference_mode(tensor.is_inference()):
            tensor.data.copy_(result)


def _name_of(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")


@functools.cache
def copy_type_of(dtype: Any) -> tuple[int, int]:
    """The library's type for a copy, and its width."""
    return copy_of(_name_of(dtype))


class Reducer(dict[Any, Reduction]):
    """How the library reduces each dtype with one ReduceOp. One that it cannot raises."""

    def __init__(self, op: str, factor: Any = None) -> None:
        self.op = op
        self.factor = factor

    def __missing__(self, dtype: Any) -> Reduction:
        self[dtype] = reduction_of(_name_of(self.dtype_for(dtype)), self.op)
        return self[dtype]

    @staticmethod
    def dtype_for(dtype: Any) -> Any:
        return _WIDER.get(dtype, dtype)

    def takes_as_it_is(self, dtype: Any) -> bool:
        return self[dtype] is not None and self.factor is None and dtype not in _WIDER

    def prepared(self, tensor: Tensor) -> Tensor:
        scaled = tensor if self.factor is None else tensor * self.factor
        return scaled.to(self.dtype_for(tensor.dtype))


# A ReduceOp's hash is its operator's number, and much quicker to get than its `op`.
_REDUCERS = {
    hash(dist.ReduceOp(getattr(dist.ReduceOp, theirs))): Reducer(ours)
    for theirs, ours in _OPS.items()
}


@functools.cache
def plain_reduction(op_hash: int, dtype: Any) -> Reduction | None:
    """None where the tensor needs work before the library can take it."""
    how = _REDUCERS.get(op_hash)
    return how[dtype] if how is not None and how.takes_as_it_is(dtype) else None


def reducer_of(reduce_op: Any) -> Reducer:
    if (known := _REDUCERS.get(hash(reduce_op))) is not None:
        return known
    if reduce_op != dist.ReduceOp.PREMUL_SUM:
        raise ArgumentError(f"the tutti backend does not know {reduce_op.op}")
    return Reducer("sum", reduce_op.__getstate__()[1])
