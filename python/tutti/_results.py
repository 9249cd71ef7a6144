"""Makes the array for a result, of the same library, dtype and device as the input."""

import array as array_module
import math
from collections.abc import Sequence
from typing import Any

from tutti._errors import ArgumentError


def _shape_of(array: Any) -> tuple[int, ...]:
    return tuple(array.shape if hasattr(array, "shape") else memoryview(array).shape or ())


def _empty_like(array: Any, shape: tuple[int, ...]) -> Any:
    if hasattr(array, "new_empty"):
        return array.new_empty(shape)
    if hasattr(array, "__array_function__") or hasattr(array, "__array_interface__"):
        import numpy  # Its function makes CuPy's arrays too.

        return numpy.empty_like(array, shape=shape, order="C")
    if isinstance(array, array_module.array):
        return array_module.array(array.typecode, bytes(math.prod(shape) * array.itemsize))
    if isinstance(array, bytes | bytearray):
        return bytearray(math.prod(shape))
    raise ArgumentError(f"cannot make a result like a {type(array).__name__}; give out")


def _flat(array: object, length: int) -> Any:
    return _empty_like(array, (max(length, 0),))  # The call itself refuses bad counts.


def for_gather(array: object, size: int, counts: Sequence[int] | None = None) -> Any:
    """A row for each rank, unless the blocks differ."""
    if counts is not None:
        return _flat(array, sum(counts))
    return _empty_like(array, (size, *_shape_of(array)))


def for_reduce_scatter(array: object, rank: int, size: int, counts: Sequence[int] | None) -> Any:
    """This rank's share of the rows, where ranks can share those equally."""
    if counts is not None:
        return _flat(array, counts[rank] if rank < len(counts) else 0)
    shape = _shape_of(array)
    if shape and shape[0] % size == 0:
        return _empty_like(array, (shape[0] // size, *shape[1:]))
    return _flat(array, math.prod(shape) // size)


def for_all_to_all(
    array: object, send_counts: Sequence[int] | None, recv_counts: Sequence[int] | None
) -> Any:
    if recv_counts is not None:
        return _flat(array, sum(recv_counts))
    if send_counts is not None:
        raise ArgumentError("send_counts leave the result's length open; give recv_counts or out")
    return _empty_like(array, _shape_of(array))
