"""A rank of "cpu:tutti,cuda:nccl". The NCCL is NVIDIA's, unless Tutti is preloaded."""

import ctypes
import os

import torch
import torch.distributed as dist
from forked_groups import same
from torch.distributed.device_mesh import init_device_mesh
from torch.nn.parallel import DistributedDataParallel

is_nvidias = not hasattr(ctypes.CDLL("libnccl.so.2"), "tuttiGetVersion")
assert is_nvidias == ("LD_PRELOAD" not in os.environ)
gpu = torch.device("cuda", 0)
torch.cuda.set_device(gpu)
dist.init_process_group("cpu:tutti,cuda:nccl", device_id=None if is_nvidias else gpu)
rank = dist.get_rank()

# NVIDIA's NCCL refuses two ranks on one GPU, so each has it to itself.
on_gpu = dist.new_subgroups(1)[0] if is_nvidias else dist.group.WORLD
places = [(dist.group.WORLD, "cpu"), (on_gpu, "cpu"), (on_gpu, "cuda")]
if not is_nvidias:
    halves = init_device_mesh("cuda", (2, 1)).get_group(1)
    places += [(halves, "cpu"), (halves, "cuda")]

for group, device in places:
    size = group.size()
    dist.all_reduce(total := torch.ones(3, device=device), group=group)
    same(total.cpu(), torch.full((3,), float(size)), device)
    dist.all_gather_into_tensor(
        whole := total.new_empty(3 * size), total, group, async_op=True
    ).wait()
    same(whole, total.repeat(size), device)
    model = DistributedDataParallel(torch.nn.Linear(1, 1).to(device), process_group=group)
    model(total.new_full((1,), group.rank())).backward()
    same(model.module.weight.grad.cpu(), torch.tensor([[(size - 1) / 2]]), device)
    dist.barrier(group)

if not is_nvidias:
    sent, received = (
        torch.full((2,), rank, device=gpu),
        torch.empty(2, dtype=torch.int64, device=gpu),
    )
    batch = [dist.P2POp(dist.isend, sent, 1 - rank), dist.P2POp(dist.irecv, received, 1 - rank)]
    for work in dist.batch_isend_irecv(batch):
        work.wait()
    same(received, 1 - sent)
dist.all_gather_object(ranks := [None, None], rank)
assert ranks == [0, 1]
dist.destroy_process_group()
print("PASS")
