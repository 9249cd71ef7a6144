"""Turns tensors into plain runs of memory, and back."""

import functools
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from tutti._elements import Reduction, copied, reduction_of
from tutti._errors import ArgumentError

_OPS = {
    int(getattr(dist.ReduceOp, theirs)): ours
    for theirs, ours in {
        "SUM": "sum",
        "PREMUL_SUM": "sum",
        "PRODUCT": "prod",
        "MAX": "max",
        "MIN": "min",
        "AVG": "avg",
        "BAND": "and",
        "BOR": "or",
        "BXOR": "xor",
    }.items()
}
_PREMUL_SUM = int(dist.ReduceOp.PREMUL_SUM)
_WIDER = {"int16": "int32", "uint16": "int32"}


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


def require(tensor: Tensor, name: str, length: int, like: Tensor) -> Tensor:
    tensor = checked(tensor)
    if tensor.dtype != like.dtype:
        raise ArgumentError(f"{name} has dtype {tensor.dtype}, and the other tensor {like.dtype}")
    if tensor.numel() != length:
        raise ArgumentError(f"{name} has {tensor.numel()} elements, where the call needs {length}")
    return tensor


def _is_plain(tensor: Tensor) -> bool:
    return bool(tensor.is_contiguous() and not tensor.is_conj() and not tensor.is_neg())


def readable(tensor: Tensor) -> Tensor:
    """The tensor, or a copy whose memory holds its elements in order."""
    if _is_plain(tensor):
        return tensor
    return tensor.detach().resolve_conj().resolve_neg().contiguous()


def writable(tensor: Tensor, dtype: Any = None) -> Tensor:
    """The tensor, or a stand-in to pass to `write_back` later."""
    if _is_plain(tensor) and dtype in (None, tensor.dtype):
        return tensor
    return tensor.new_empty(tensor.shape, dtype=dtype)


def write_back(tensor: Tensor, result: Tensor) -> None:
    if result is not tensor:
        with torch.inference_mode(tensor.is_inference()):
            tensor.data.copy_(result.view(tensor.shape))


def joined(tensors: list[Tensor]) -> Tensor:
    return torch.cat([tensor.detach().reshape(-1) for tensor in tensors])


def write_back_parts(tensors: list[Tensor], whole: Tensor) -> None:
    for tensor, part in zip(tensors, whole.split([each.numel() for each in tensors]), strict=True):
        write_back(tensor, part)


def apart_from(tensors: list[Tensor], outputs: list[Tensor]) -> list[Tensor]:
    """Readable, and copied where they share memory with an output."""
    written = {output.untyped_storage().data_ptr() for output in outputs}
    return [
        each.detach().clone() if each.untyped_storage().data_ptr() in written else each
        for each in map(readable, tensors)
    ]


def clashes(block: Tensor, whole: Tensor, index: int = 0) -> bool:
    """Whether two plain tensors overlap, other than with `block` as block `index` of `whole`."""
    offset = block.data_ptr() - whole.data_ptr()
    return bool(-block.nbytes < offset < whole.nbytes and offset != index * block.nbytes)


@functools.cache
def _name_of(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")


def as_copied(tensor: Tensor, nbytes: int | None = None) -> tuple[int, int]:
    """The count and type with which the library copies the tensor, or so many of its bytes."""
    return copied(_name_of(tensor.dtype), tensor.nbytes if nbytes is None else nbytes)


@functools.cache
def _plan(dtype: Any, op: int) -> tuple[Any, Reduction]:
    name = _name_of(dtype)
    name = _WIDER.get(name, name)
    return getattr(torch, name), reduction_of(name, _OPS.get(op, f"ReduceOp {op}"))


class Reducer:
    """How the library reduces one dtype with one ReduceOp."""

    __slots__ = ("_factor", "codes", "dtype", "parts")

    def __init__(self, dtype: Any, reduce_op: Any) -> None:
        op = int(reduce_op.op)
        self.dtype, (self.parts, *self.codes) = _plan(dtype, op)
        self._factor = reduce_op.__getstate__()[1] if op == _PREMUL_SUM else None

    def readable(self, tensor: Tensor) -> Tensor:
        if self._factor is not None:
            tensor = tensor.detach() * self._factor
        return readable(tensor if tensor.dtype is self.dtype else tensor.detach().to(self.dtype))
