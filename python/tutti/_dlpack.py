"""Reads a DLPack capsule. It stays unconsumed, so dropping it releases the producer's array."""

import ctypes
from ctypes import c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p
from typing import Any

CPU, CUDA, CUDA_HOST, CUDA_MANAGED = 1, 2, 3, 13

_READ_ONLY, _COPIED = 1, 2
_FAMILIES = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_NAMED_TYPES = {6: "bool", 10: "float8_e4m3fn", 12: "float8_e5m2"}


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", ctypes.POINTER(c_int64)),
        ("strides", ctypes.POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )

    @property
    def dtype(self) -> str:
        family = _FAMILIES.get(self.code, f"DLPack type {self.code} of width ")
        name = _NAMED_TYPES.get(self.code, f"{family}{self.bits}")
        return name if self.lanes == 1 else f"{name}x{self.lanes}"


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("major", c_uint32),
        ("minor", c_uint32),
        ("context", c_void_p),
        ("deleter", c_void_p),
        ("flags", c_uint64),
        ("tensor", Tensor),
    )


_is_named = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_IsValid", ctypes.pythonapi)
)
_content_of = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def export(array: Any, stream: int | None) -> tuple[object, Tensor, bool]:
    """The capsule, the tensor in it, and whether that is writable.

    The producer makes `stream` wait for its pending work on the array.
    """
    options = {} if stream is None else {"stream": stream}
    try:
        capsule = array.__dlpack__(max_version=(1, 0), **options)
    except TypeError:
        capsule = array.__dlpack__(**options)
    if _is_named(capsule, b"dltensor"):
        return capsule, Tensor.from_address(_content_of(capsule, b"dltensor")), True
    versioned = _Versioned.from_address(_content_of(capsule, b"dltensor_versioned"))
    if versioned.major != 1:
        raise BufferError(f"it uses DLPack {versioned.major}, and Tutti reads version 1")
    return capsule, versioned.tensor, not versioned.flags & (_READ_ONLY | _COPIED)
