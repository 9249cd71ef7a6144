"""Finds an array's memory through the buffer protocol, DLPack or __cuda_array_interface__."""

import ctypes
import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from tutti import _dlpack
from tutti._errors import ArgumentError


class _CudaStream(Protocol):
    def __cuda_stream__(self) -> tuple[int, int]: ...


class _TorchStream(Protocol):
    @property
    def cuda_stream(self) -> int: ...


class _CupyStream(Protocol):
    @property
    def ptr(self) -> int: ...


Stream = int | _CudaStream | _TorchStream | _CupyStream

_LEGACY_STREAM = 1
_FAMILIES = {"i": "int", "u": "uint", "f": "float", "c": "complex"}
_FORMAT_KINDS = {
    **dict.fromkeys("bhilqn", "i"),
    **dict.fromkeys("BHILQN", "u"),
    **dict.fromkeys("efd", "f"),
    **dict.fromkeys(("Zf", "Zd"), "c"),
    "?": "b",
}


class Memory(NamedTuple):
    """The compiled part reads the first four by their places."""

    address: int
    length: int  # In elements.
    width: int  # Of an element, in bytes.
    dtype: str
    writable: bool
    owner: object  # Keeps the memory where it is.
    stream: int | None = None  # Has work on it that nothing is waiting for yet.


class _RawBuffer(ctypes.Structure):
    _fields_ = (("address", ctypes.c_size_t), ("rest", ctypes.c_size_t * 9))  # Py_buffer.


_get_buffer = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p, ctypes.c_int)(
    ("PyObject_GetBuffer", ctypes.pythonapi)
)
_release_buffer = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(("PyBuffer_Release", ctypes.pythonapi))


def stream_handle(stream: Any) -> int:
    if hasattr(stream, "__cuda_stream__"):
        described = stream.__cuda_stream__
        stream = (described() if callable(described) else described)[1]
    handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if not isinstance(handle, int) or handle < 0:
        raise ArgumentError(f"stream is {stream!r}; give a CUDA stream or its handle")
    return handle or _LEGACY_STREAM


def memory_of(array: Any, name: str, stream: int | None, written: bool) -> Memory:
    """`name` is the argument's. `stream` is the call's, or None for a communicator on the CPU."""
    try:
        memory = _from_buffer(array) or _from_dlpack(array, stream) or _from_cuda(array, stream)
    except (BufferError, RuntimeError, ValueError) as error:
        raise ArgumentError(f"cannot use {name}: {error}") from None
    if memory is None:
        raise TypeError(
            f"{name} is a {type(array).__name__}; give an array with the buffer protocol, DLPack "
            "or __cuda_array_interface__"
        )
    # JAX's arrays are immutable, which its capsules do not say.
    if written and (not memory.writable or type(array).__module__.startswith(("jax.", "jaxlib"))):
        raise ArgumentError(f"{name} is read-only, and the call writes its result there")
    return memory


def _not_contiguous() -> BufferError:
    return BufferError("it is not contiguous in row-major order; pass a contiguous copy")


def _on_a_gpu() -> BufferError:
    return BufferError('it is on a GPU, and the communicator is not; make one with device="cuda"')


def _of_objects() -> BufferError:
    return BufferError("it holds Python objects, which mean nothing in another process")


def _require_contiguous(shape: Sequence[int], strides: Sequence[int], step: int) -> None:
    for extent, stride in zip(reversed(shape), reversed(strides), strict=True):
        if extent != 1 and stride != step and 0 not in shape:
            raise _not_contiguous()
        step *= extent


def _dtype_of(order: str, kind: str, width: int) -> str:
    name = "bool" if kind == "b" else f"{_FAMILIES.get(kind, kind)}{8 * width}"
    return f"big-endian {name}" if order in (">", "!") and width > 1 else name


def dtype_of_format(text: str, width: int) -> str | None:
    """For a format of the buffer protocol. None if it has Python objects."""
    if "O" in re.sub(":[^:]*:", "", text):
        return None
    kind = _FORMAT_KINDS.get(text.lstrip("@=<>!"))
    return _dtype_of(text[0], kind, width) if kind else repr(text)


def _from_buffer(array: Any) -> Memory | None:
    try:
        view = memoryview(array)
        dtype = dtype_of_format(view.format, view.itemsize)
    except (TypeError, BufferError):
        return None
    except ValueError:  # A NumPy type that the protocol cannot describe, such as bfloat16.
        if not hasattr(array, "dtype"):
            raise
        if array.dtype.hasobject:
            raise _of_objects() from None
        view, dtype = memoryview(array.view(f"V{array.itemsize}")), str(array.dtype)
    if dtype is None:
        raise _of_objects()
    if not view.c_contiguous:
        raise _not_contiguous()
    length = view.nbytes // max(view.itemsize, 1)
    return Memory(_address_of(view), length, view.itemsize, dtype, not view.readonly, view)


def _address_of(view: memoryview) -> int:
    if not view.readonly and view.nbytes > 0:
        return ctypes.addressof(ctypes.c_char.from_buffer(view))
    raw = _RawBuffer()
    _get_buffer(view, ctypes.byref(raw), 0)
    address: int = raw.address
    _release_buffer(ctypes.byref(raw))
    return address


def _from_dlpack(array: Any, stream: int | None) -> Memory | None:
    if not hasattr(array, "__dlpack__"):
        return None
    place = int(array.__dlpack_device__()[0])
    is_on_gpu = place in (_dlpack.CUDA, _dlpack.CUDA_MANAGED)
    if is_on_gpu and stream is None:
        raise _on_a_gpu()
    if not is_on_gpu and place not in (_dlpack.CPU, _dlpack.CUDA_HOST):
        raise BufferError(f"it is on a device of DLPack's type {place}, neither CPU nor CUDA")
    capsule, tensor, writable = _dlpack.export(array, stream if is_on_gpu else None)
    width, spare_bits = divmod(tensor.bits * tensor.lanes, 8)
    if spare_bits != 0:
        raise BufferError(f"its elements, of {tensor.dtype}, are no whole bytes")
    shape = tensor.shape[: tensor.ndim]
    if tensor.strides:
        _require_contiguous(shape, tensor.strides[: tensor.ndim], 1)
    address = (tensor.data or 0) + tensor.byte_offset
    return Memory(address, math.prod(shape), width, tensor.dtype, writable, capsule)


def _from_cuda(array: Any, stream: int | None) -> Memory | None:
    interface = getattr(array, "__cuda_array_interface__", None)
    if interface is None:
        return None
    if stream is None:
        raise _on_a_gpu()
    if interface.get("mask") is not None:
        raise BufferError("it has a mask")
    order, kind, digits = interface["typestr"][0], interface["typestr"][1], interface["typestr"][2:]
    width = int(digits.partition("[")[0])
    if interface.get("strides") is not None:
        _require_contiguous(interface["shape"], interface["strides"], width)
    address, read_only = interface["data"]
    length, dtype = math.prod(interface["shape"]), _dtype_of(order, kind, width)
    return Memory(address, length, width, dtype, not read_only, array, interface.get("stream"))
