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
_BOOL_OPS = {"sum": "max", "prod": "min"}


@functools.cache
def _copy_of(dtype: str) -> tuple[int, int]:
    """The library's type for a copy, and its width. A dtype that it lacks travels as bytes."""
    name = _COMPLEX_PARTS.get(dtype, dtype)
    if name not in _TYPES:
        return BYTE, 1
    return _TYPES[name], _WIDTHS.get(name[-2:], 1)


def copied(dtype: str, nbytes: int) -> tuple[int, int]:
    """The count and type with which the library copies so many bytes."""
    code, width = _copy_of(dtype)
    return nbytes // width, code


def conflict_of(sent: int, received: int) -> tuple[str, str] | None:
    """The names of two types, if a copy from one to the other is a mismatch."""
    if sent == received or min(sent, received) <= BYTE:
        return None
    names = {code: name for name, code in _TYPES.items()}
    return names[sent], names[received]


class Reduction(NamedTuple):
    parts: int  # The library's elements for one of the array's.
    type: int
    op: int


@functools.cache
def reduction_of(dtype: str, op: str) -> Reduction:
    if op not in _OPS:
        raise ArgumentError(f"op is {op!r}; give one of {', '.join(_OPS)}")
    if dtype in _COMPLEX_PARTS and op in ("sum", "avg"):
        return Reduction(2, _TYPES[_COMPLEX_PARTS[dtype]], _OPS[op])
    if dtype == "bool" and op != "avg":
        return Reduction(1, BYTE, _OPS[_BOOL_OPS.get(op, op)])
    if dtype in _TYPES and ("int" in dtype or op in _ARITHMETIC_OPS):
        return Reduction(1, _TYPES[dtype], _OPS[op])
    if dtype in _TYPES or dtype in _COMPLEX_PARTS or dtype == "bool":
        raise ArgumentError(f"op {op!r} is not defined for dtype {dtype}")
    raise ArgumentError(f"cannot reduce dtype {dtype}; convert it to one of {', '.join(_TYPES)}")
