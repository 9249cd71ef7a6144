"""PyTorch's symmetric memory on its NCCL backend, which reaches peers through windows."""

import os

import torch
import torch.distributed as dist
import torch.distributed._symmetric_memory as symmetric
from checks import NEXT, PREVIOUS, RANK, run_checks
from torch_support import DEVICE, inputs_of_all, join, require_equal

COUNT = 4096
INPUTS = inputs_of_all(COUNT)


def meet() -> None:
    torch.cuda.synchronize()
    dist.barrier()


def fill() -> None:
    meet()
    tensor.copy_(INPUTS[RANK])
    meet()


def read_peer() -> None:
    fill()
    require_equal(window.get_buffer(NEXT, (COUNT,), tensor.dtype), INPUTS[NEXT], "a peer's buffer")


def write_peer() -> None:
    fill()
    window.get_buffer(NEXT, (COUNT,), tensor.dtype).copy_(INPUTS[RANK])
    meet()
    require_equal(tensor, INPUTS[PREVIOUS], "the own buffer")


def all_reduce() -> None:
    fill()
    dist.all_reduce(tensor)
    require_equal(tensor, INPUTS.sum(0), "the sum")


def pytorchs_own_kernel() -> None:
    fill()
    total = torch.ops.symm_mem.one_shot_all_reduce(tensor, "sum", dist.group.WORLD.group_name)
    require_equal(total, INPUTS.sum(0), "the sum")


if __name__ == "__main__":
    os.environ["TORCH_SYMM_MEM_ALLOW_OVERLAPPING_DEVICES"] = "1"
    symmetric.set_backend("NCCL")
    join()
    meet()
    tensor = symmetric.empty(COUNT, dtype=torch.float32, device=DEVICE)
    window = symmetric.rendezvous(tensor, dist.group.WORLD.group_name)
    status = run_checks(read_peer, write_peer, all_reduce, pytorchs_own_kernel)
    meet()
    del window, tensor
    dist.destroy_process_group()
    # At exit PyTorch 2.11 passes the destroyed communicator to ncclDevCommDestroy, which warns.
    os._exit(status)
