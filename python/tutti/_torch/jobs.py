"""Each collective as blocking calls of the library, on tensors that have been checked."""

import torch
from torch import Tensor

from tutti._errors import UsageError
from tutti._handle import Call, Handle, call_together
from tutti._library import library, size_array
from tutti._torch.tensors import (
    Reducer,
    apart_from,
    as_copied,
    clashes,
    joined,
    readable,
    writable,
    write_back,
    write_back_parts,
)

# Up to this many bytes in all, copying a list into one tensor costs less than a call for each.
_JOIN_BYTES = 256 << 10

_lib = library()


def _are_worth_joining(tensors: list[Tensor]) -> bool:
    return len(tensors) > 1 and sum(tensor.nbytes for tensor in tensors) <= _JOIN_BYTES


def _are_equal_and_small(tensors: list[Tensor]) -> bool:
    return len({tensor.numel() for tensor in tensors}) == 1 and _are_worth_joining(tensors)


def _source_and_whole(handle: Handle, tensor: Tensor, output: Tensor) -> tuple[Tensor, Tensor]:
    source, target = readable(tensor), writable(output)
    return source.detach().clone() if clashes(source, target, handle.rank) else source, target


def barrier(handle: Handle) -> None:
    handle.call(_lib.tuttiBarrier)


def all_reduce(handle: Handle, tensor: Tensor, reducer: Reducer) -> None:
    plain = reducer.readable(tensor)
    address, count = plain.data_ptr(), plain.numel() * reducer.parts
    handle.call(_lib.ncclAllReduce, address, address, count, *reducer.codes)
    write_back(tensor, plain)


def all_reduce_each(handle: Handle, tensors: list[Tensor], reducers: list[Reducer]) -> None:
    if len({tensor.dtype for tensor in tensors}) == 1 and _are_worth_joining(tensors):
        whole = joined(tensors)
        all_reduce(handle, whole, reducers[0])
        return write_back_parts(tensors, whole)
    for tensor, reducer in zip(tensors, reducers, strict=True):
        all_reduce(handle, tensor, reducer)


def sum_sparse(handle: Handle, tensor: Tensor) -> None:
    """Every rank gathers all entries, and adds those with equal indices."""
    own = tensor.detach().coalesce()
    indices, values = own.indices().t(), own.values()
    facts = indices.new_empty(handle.size, 2)
    all_gather(
        handle, facts, indices.new_tensor([len(values), hash((own.sparse_dim(), *own.shape))])
    )
    counts, shapes = facts.t().tolist()
    if len(set(shapes)) > 1:
        other = next(rank for rank, shape in enumerate(shapes) if shape != shapes[0])
        raise UsageError(f"the sparse tensors of ranks 0 and {other} differ in shape")
    gathered = []
    for part in (indices, values):
        gathered.append(part.new_empty(sum(counts), *part.shape[1:]))
        all_gather_list(handle, list(gathered[-1].split(counts)), part)
    total = torch.sparse_coo_tensor(
        gathered[0].t(), gathered[1], own.shape, device="cpu", check_invariants=False
    )
    with torch.no_grad():
        tensor.copy_(total.coalesce())


def reduce(handle: Handle, tensor: Tensor, reducer: Reducer, root: int) -> None:
    plain = reducer.readable(tensor)
    address, count = plain.data_ptr(), plain.numel() * reducer.parts
    handle.call(_lib.ncclReduce, address, address, count, *reducer.codes, root)
    if handle.rank == root:
        write_back(tensor, plain)


def broadcast(handle: Handle, tensor: Tensor, root: int) -> None:
    plain = readable(tensor) if handle.rank == root else writable(tensor)
    handle.call(_lib.ncclBroadcast, plain.data_ptr(), plain.data_ptr(), *as_copied(plain), root)
    if handle.rank != root:
        write_back(tensor, plain)


def all_gather(handle: Handle, output: Tensor, tensor: Tensor) -> None:
    source, target = _source_and_whole(handle, tensor, output)
    handle.call(_lib.ncclAllGather, source.data_ptr(), target.data_ptr(), *as_copied(source))
    write_back(output, target)


def all_gather_list(handle: Handle, outputs: list[Tensor], tensor: Tensor) -> None:
    if _are_equal_and_small(outputs):
        whole = tensor.new_empty(tensor.numel() * handle.size)
        all_gather(handle, whole, tensor)
        return write_back_parts(outputs, whole)
    (source,) = apart_from([tensor], outputs[: handle.rank] + outputs[handle.rank + 1 :])
    targets = [writable(output) for output in outputs]
    if clashes(source, targets[handle.rank]):
        source = source.detach().clone()
    each_root = [
        (source.data_ptr(), target.data_ptr(), *as_copied(target), root)
        for root, target in enumerate(targets)
    ]
    call_together([Call(handle, _lib.ncclBroadcast, arguments) for arguments in each_root])
    for output, target in zip(outputs, targets, strict=True):
        write_back(output, target)


def reduce_scatter(handle: Handle, output: Tensor, tensor: Tensor, reducer: Reducer) -> None:
    source, target = reducer.readable(tensor), writable(output, reducer.dtype)
    if clashes(target, source, handle.rank):
        target = torch.empty_like(target, requires_grad=False)
    addresses, count = (source.data_ptr(), target.data_ptr()), target.numel() * reducer.parts
    handle.call(_lib.ncclReduceScatter, *addresses, count, *reducer.codes)
    write_back(output, target)


def reduce_scatter_list(
    handle: Handle, output: Tensor, tensors: list[Tensor], reducer: Reducer
) -> None:
    if _are_equal_and_small(tensors):
        return reduce_scatter(handle, output, joined(tensors), reducer)
    sources = apart_from([reducer.readable(tensor) for tensor in tensors], [output])
    target = writable(output, reducer.dtype)
    each_root = [
        (source.data_ptr(), target.data_ptr(), source.numel() * reducer.parts, *reducer.codes, root)
        for root, source in enumerate(sources)
    ]
    call_together([Call(handle, _lib.ncclReduce, arguments) for arguments in each_root])
    write_back(output, target)


def gather(handle: Handle, output: Tensor, tensor: Tensor, root: int) -> None:
    source, target = _source_and_whole(handle, tensor, output)
    handle.call(_lib.ncclGather, source.data_ptr(), target.data_ptr(), *as_copied(source), root)
    if handle.rank == root:
        write_back(output, target)


def gather_list(handle: Handle, outputs: list[Tensor], tensor: Tensor, root: int) -> None:
    whole = tensor.new_empty(tensor.numel() * len(outputs))
    gather(handle, whole, tensor, root)
    if outputs:
        write_back_parts(outputs, whole)


def scatter(handle: Handle, output: Tensor, tensors: list[Tensor], root: int) -> None:
    target = writable(output)
    source = joined(tensors) if tensors else target
    handle.call(_lib.ncclScatter, source.data_ptr(), target.data_ptr(), *as_copied(target), root)
    write_back(output, target)


def all_to_all(
    handle: Handle, output: Tensor, tensor: Tensor, sizes: tuple[list[int], list[int]] | None
) -> None:
    """`sizes` holds the bytes to receive and to send, unless all blocks are equal."""
    (source,), target = apart_from([tensor], [output]), writable(output)
    if sizes is None:
        block = as_copied(source, source.nbytes // handle.size)
        handle.call(_lib.ncclAlltoAll, source.data_ptr(), target.data_ptr(), *block)
    else:
        counts = [size_array([as_copied(source, size)[0] for size in each]) for each in sizes]
        received, sent = (target.data_ptr(), counts[0], None), (source.data_ptr(), counts[1], None)
        handle.call(_lib.tuttiAlltoAllv, *sent, *received, as_copied(source)[1])
    write_back(output, target)


def all_to_all_list(handle: Handle, outputs: list[Tensor], tensors: list[Tensor]) -> None:
    sources, targets = apart_from(tensors, outputs), [writable(output) for output in outputs]
    call_together(
        [
            Call(handle, function, (block.data_ptr(), *as_copied(block), peer))
            for function, blocks in ((_lib.ncclSend, sources), (_lib.ncclRecv, targets))
            for peer, block in enumerate(blocks)
        ]
    )
    for output, target in zip(outputs, targets, strict=True):
        write_back(output, target)
