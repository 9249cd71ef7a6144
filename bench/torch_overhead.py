"""Times a small blocking all-reduce through PyTorch, on Tutti and on two backends that do nothing.

One of those is a Python class, as Tutti's is. The other is PyTorch's own "fake", in C++. Start this
with torchrun or `tutti run -n`. It needs PyTorch 2.16.
"""

import functools
import os
import statistics
from typing import Any

os.environ["NCCL_SOCKET_IFNAME"] = "lo"
os.environ["OMP_NUM_THREADS"] = "1"  # As torchrun sets it.

import torch
import torch.distributed as dist
from compare_gloo import slowest
from python_calls import time_batch
from torch._C._distributed_c10d import Backend
from torch.testing._internal.distributed import fake_pg  # noqa: F401  (It registers "fake".)

ROUNDS, CALLS_PER_BATCH, ELEMENTS = 41, 2000, 16


class IdleWork(dist.Work):
    def wait(self, timeout: object = None) -> bool:
        return True

    def get_future_result(self) -> Any:
        return SUCCEEDED


class IdleBackend(Backend):
    def allreduce(self, tensors: object, opts: object) -> IdleWork:
        return IdleWork()

    def getBackendName(self) -> str:
        return "idle"


SUCCEEDED = torch.futures.Future()
SUCCEEDED.set_result(0)


def main() -> None:
    dist.Backend.register_backend(
        "idle", lambda _store, rank, size, _timeout: IdleBackend(rank, size), devices=["cpu"]
    )
    dist.init_process_group("tutti")
    groups = {name: dist.new_group(backend=name) for name in ("tutti", "idle", "fake")}
    dist.all_reduce(tensor := torch.ones(ELEMENTS), group=groups["tutti"])
    if not tensor.eq(dist.get_world_size()).all():
        raise SystemExit("tutti gave a wrong result")
    tensor.zero_()  # Repeated sums in place would overflow.
    times: dict[str, list[float]] = {name: [] for name in groups}
    for _ in range(ROUNDS):
        for name, group in groups.items():
            call = functools.partial(dist.all_reduce, tensor, group=group)
            times[name].append(time_batch(call, CALLS_PER_BATCH, slowest))
    if dist.get_rank() == 0:
        print(f"all_reduce of {tensor.nbytes} B: {dist.get_world_size()} ranks, us per call")
        for name, each in times.items():
            extra = statistics.median(a - b for a, b in zip(times["tutti"], each, strict=True))
            print(f"{name:>8}{statistics.median(each):8.2f}   tutti takes {extra:.2f} more")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
