"""A rank that loads Tutti first and PyTorch's NCCL second, and exits in the middle of things."""

import ctypes

import tutti

comm = tutti.init()

import torch  # noqa: E402
import torch.distributed as dist  # noqa: E402

if dist.is_nccl_available():
    nccl = ctypes.CDLL("libnccl.so.2")
    assert not hasattr(nccl, "tuttiGetVersion"), "Tutti has taken the place of NVIDIA's library"
assert not hasattr(ctypes.CDLL(None), "tuttiGetVersion"), "Tutti's symbols are global"

dist.init_process_group("tutti")
total = torch.ones(1)
comm.all_reduce(total)
dist.all_reduce(total)
print("total", int(total))
dist.irecv(torch.ones(1))
dist.broadcast(total, 0, async_op=True)
