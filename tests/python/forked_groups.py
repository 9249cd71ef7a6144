"""PyTorch, for the tests that need it. They find the backend as any program does: by its name."""

import tempfile
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from forked_ranks import DEADLINE_SECONDS, require_module, run_forked

require_module("torch")

import torch  # noqa: E402
import torch.distributed as dist  # noqa: E402

__all__ = ["dist", "run_group", "same", "torch"]


def run_group(
    size: int,
    *bodies: Callable[[int, int], None],
    backend: str = "tutti",
    killed: int | None = None,
    prepare: Callable[[int], None] = lambda rank: None,
) -> None:
    """Each body gets the rank and the size."""

    def run_rank(rank: int) -> None:
        prepare(rank)
        store = dist.FileStore(f"{folder}/store", size)
        timeout = timedelta(seconds=DEADLINE_SECONDS)
        dist.init_process_group(backend, store=store, rank=rank, world_size=size, timeout=timeout)
        for body in bodies:
            body(rank, size)
        if dist.is_initialized():
            dist.destroy_process_group()

    with tempfile.TemporaryDirectory() as folder:
        run_forked(size, run_rank, killed)


def same(actual: Any, expected: Any, case: object = "") -> None:
    """torch.testing would have each rank import half of PyTorch."""
    if isinstance(expected, list | tuple):
        for one, other in zip(actual, expected, strict=True):
            same(one, other, case)
    elif actual.dtype != expected.dtype or not torch.equal(actual, expected):
        raise AssertionError(f"{case}: got {actual}, expected {expected}")
