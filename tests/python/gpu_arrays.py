"""A rank that passes CuPy's, PyTorch's and JAX's GPU arrays to a Communicator."""

import os
import time
from typing import Any

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

import cupy
import jax.numpy as jnp
import numpy as np
import torch
import tutti
from forked_ranks import check, raises, signal_soon

LENGTH = 1 << 18
SLOW_CYCLES = 200_000_000  # A tenth of a second, so that work out of order shows.


class OnlyCudaInterface:
    def __init__(self, wrapped: Any) -> None:
        self.__cuda_array_interface__ = wrapped.__cuda_array_interface__


def late_ones() -> Any:
    """They are zeros until PyTorch's current stream has got that far."""
    tensor = torch.zeros(LENGTH, device="cuda")
    torch.cuda._sleep(SLOW_CYCLES)
    return tensor.add_(1)


def all_are(array: Any, value: float) -> None:
    check.assertEqual((float(array.min()), float(array.max())), (value, value))


def each_library(comm: tutti.Communicator) -> None:
    array = cupy.full(LENGTH, comm.rank + 1, "float32")
    comm.all_reduce(array)
    all_are(array, 3)
    comm.all_reduce(halves := torch.full((5,), 0.5, dtype=torch.bfloat16, device="cuda"))
    all_are(halves, 1)
    frozen = jnp.full(LENGTH, 2, "float32")
    comm.all_reduce(frozen, array)
    all_are(array, 4)
    with tutti.group():
        comm.send(frozen + comm.rank, 1 - comm.rank)
        comm.recv(array, 1 - comm.rank)
    all_are(array, 3 - comm.rank)
    with raises(tutti.ArgumentError, "read-only"):
        comm.all_reduce(frozen)
    with raises(tutti.ArgumentError, "not contiguous"):
        comm.all_reduce(array[::2])
    with raises(tutti.ArgumentError, "device communicator"):
        comm.all_reduce(np.ones(4))
    with tutti.init() as on_cpu, raises(tutti.ArgumentError, 'device="cuda"'):
        on_cpu.all_reduce(array)


def streams(comm: tutti.Communicator) -> None:
    producer, other = torch.cuda.Stream(), cupy.cuda.Stream(non_blocking=True)
    with torch.cuda.stream(producer):
        comm.all_reduce(tensor := late_ones())
        all_are(tensor, 2)
        comm.all_reduce(tensor := late_ones(), stream=producer)
        all_are(tensor, 2)
        comm.all_reduce(late_ones(), tensor.zero_(), stream=other)
        comm.synchronize()
        all_are(tensor, 2)
        tensor = late_ones()
        described = OnlyCudaInterface(tensor)
        described.__cuda_array_interface__.update(version=3, stream=producer.cuda_stream)
        comm.all_reduce(described, stream=other.ptr)
        all_are(tensor, 2)


def ctrl_c(comm: tutti.Communicator) -> None:
    if comm.rank == 0:
        signal_soon()
        with raises(KeyboardInterrupt):
            comm.all_reduce(cupy.ones(4))
        return
    with raises(tutti.RemoteError, "aborted", rank=0):
        for _ in range(600):
            comm.synchronize()
            time.sleep(0.1)


with tutti.init(device="cuda") as world:
    check.assertEqual((world.size, world.device), (2, f"cuda:{torch.cuda.current_device()}"))
    for body in (each_library, streams, ctrl_c):
        world.barrier()
        body(world)
print("PASS")
