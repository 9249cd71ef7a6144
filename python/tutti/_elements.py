"""How element types and operators map to the library's."""

import functools
from typing import Literal, NamedTuple

from tutti._errors import ArgumentError

Op = Literal["sum", "prod", "max", "min", "avg", "and", "or", "xor"]

BYTE = 1  # In a copy, the library lets bytes match any type.

_TYPES = {
    "int8": 0,
    "uint8": BYTE,
    "int32": 2,
    "uint32": 3,
    "int64": 4,
    "uint64": 5,
    "float16": 6,
    "float32": 7,
    "float64": 8,
    "bfloat16": 9,
    "float8_e4m3fn": 10,
    "float8_e5m2": 11,
}
_WIDTHS = {"16": 2, "32": 4, "64": 8}  # By the end of a type's name.
_COMPLEX_PARTS = {
    "bcomplex32": "bfloat16",
    "complex32": "float16",
    "complex64": "float32",
    "complex128": "float64",
}
_ARITHMETIC_OPS = {"sum": 0, "prod": 1, "max": 2, "min": 3, "avg": 4}
_OPS = {**_ARITHMETIC_OPS, "and": 0x7FFFFF00, "or": 0x7FFFFF01, "xor": 0x7FFFFF02}
_OPS_THAT_KEEP_NAN = {"max": 0x7FFFFF03, "min": 0x7FFFFF04}
_BOOL_OPS = {"sum": "max", "prod": "min"}


@functools.cache
def copy_of(dtype: str) -> tuple[int, int]:
    """The library's type for a copy, and its width. A dtype that it lacks travels as bytes."""
    name = _COMPLEX_PARTS.get(dtype, dtype)
    if name not in _TYPES:
        return BYTE, 1
    return _TYPES[name], _WIDTHS.get(name[-2:], 1)


class Reduction(NamedTuple):
    parts: int  # The library's elements for one of the array's.
    type: int
    op: int


@functools.cache
def reduction_of(dtype: str, op: str, is_on_cpu: bool = True) -> Reduction:
    if op not in _OPS:
        raise ArgumentError(f"op is {op!r}; give one of {', '.join(_OPS)}")
    if is_on_cpu and op in _OPS_THAT_KEEP_NAN and dtype in _TYPES and "float" in dtype:
        return Reduction(1, _TYPES[dtype], _OPS_THAT_KEEP_NAN[op])
    if dtype in _COMPLEX_PARTS and op in ("sum", "avg"):
        return Reduction(2, _TYPES[_COMPLEX_PARTS[dtype]], _OPS[op])
    if dtype == "bool" and op != "avg":
        return Reduction(1, BYTE, _OPS[_BOOL_OPS.get(op, op)])
    if dtype in _TYPES and ("int" in dtype or op in _ARITHMETIC_OPS):
        return Reduction(1, _TYPES[dtype], _OPS[op])
    if dtype in _TYPES or dtype in _COMPLEX_PARTS or dtype == "bool":
        raise ArgumentError(f"op {op!r} is not defined for dtype {dtype}")
    raise ArgumentError(f"cannot reduce dtype {dtype}; convert it to one of {', '.join(_TYPES)}")
