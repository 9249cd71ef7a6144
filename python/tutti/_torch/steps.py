"""Each collective as steps of a job, on tensors that are checked and plain.

Every function takes the job, the tensors that it writes, and those that it reads. They may overlap.
"""

import itertools
from collections.abc import Sequence

from torch import Tensor

from tutti._native import Action, Job
from tutti._torch.tensors import Reducer, copy_type_of

# Up to this many bytes in all, copying a list into one block costs less than a call for each.
_JOIN_BYTES = 256 << 10

# An enum's members are slow to look up.
_ALL_REDUCE, _BROADCAST, _COPY = Action.ALL_REDUCE, Action.BROADCAST, Action.COPY

Tensors = Sequence[Tensor]


def _are_worth_joining(tensors: Tensors) -> bool:
    return sum(tensor.nbytes for tensor in tensors) <= _JOIN_BYTES


def _are_equal_and_small(tensors: Tensors) -> bool:
    return len({tensor.nbytes for tensor in tensors}) == 1 < len(tensors) and _are_worth_joining(
        tensors
    )


def _joined(job: Job, tensors: Tensors) -> int:
    """The address of a copy of them all."""
    *offsets, total = itertools.accumulate((tensor.nbytes for tensor in tensors), initial=0)
    start = job.add_scratch(total)
    for tensor, offset in zip(tensors, offsets, strict=True):
        job.add(_COPY, tensor.data_ptr(), start + offset, tensor.nbytes)
    return start


def _deal(job: Job, address: int, tensors: Tensors) -> None:
    for tensor in tensors:
        job.add(_COPY, address, tensor.data_ptr(), nbytes := tensor.nbytes)
        address += nbytes


def _apart(job: Job, source: Tensor, targets: Tensors, in_place: int | None = None) -> int:
    """The source's address, or that of a copy if it overlaps a target other than `in_place`."""
    start: int = source.data_ptr()
    nbytes = source.nbytes
    if start != in_place:
        for target in targets:
            if -nbytes < start - target.data_ptr() < target.nbytes:
                return _joined(job, [source])
    return start


def _add_copying(
    job: Job, action: Action, source: int, target: int, like: Tensor, nbytes: int, root: int = 0
) -> None:
    code, width = copy_type_of(like.dtype)
    job.add(action, source, target, nbytes // width, code, 0, root)


def _add_reducing(
    job: Job, action: Action, source: int, target: int, like: Tensor, how: Reducer, root: int = 0
) -> None:
    parts, code, op = how[like.dtype]
    job.add(action, source, target, like.numel() * parts, code, op, root)


def barrier(job: Job, _targets: Tensors, _sources: Tensors) -> None:
    job.add(Action.BARRIER)


def all_reduce(job: Job, targets: Tensors, sources: Tensors, how: Reducer) -> None:
    if (
        len(sources) > 1
        and _are_worth_joining(sources)
        and len({each.dtype for each in sources}) == 1
    ):
        parts, code, op = how[sources[0].dtype]
        whole, count = _joined(job, sources), sum(each.numel() for each in sources) * parts
        job.add(_ALL_REDUCE, whole, whole, count, code, op)
        return _deal(job, whole, targets)
    for index, source in enumerate(sources):
        _add_reducing(job, _ALL_REDUCE, source.data_ptr(), targets[index].data_ptr(), source, how)


def reduce(job: Job, targets: Tensors, sources: Tensors, how: Reducer, root: int) -> None:
    addresses = sources[0].data_ptr(), (targets or sources)[0].data_ptr()
    _add_reducing(job, Action.REDUCE, *addresses, sources[0], how, root)


def broadcast(job: Job, targets: Tensors, sources: Tensors, root: int) -> None:
    tensor = (targets or sources)[0]
    address = tensor.data_ptr()
    _add_copying(job, _BROADCAST, address, address, tensor, tensor.nbytes, root)


def all_gather(job: Job, targets: Tensors, sources: Tensors) -> None:
    for target, source in zip(targets, sources, strict=True):
        start, nbytes = target.data_ptr(), source.nbytes
        own = _apart(job, source, [target], start + job.handle.rank * nbytes)
        _add_copying(job, Action.ALL_GATHER, own, start, source, nbytes)


def all_gather_lists(job: Job, targets: Tensors, sources: Tensors) -> None:
    """`targets` has a tensor for each rank, for one source after another."""
    rank, size = job.handle.rank, job.handle.size
    for index, source in enumerate(sources):
        blocks = targets[index * size : (index + 1) * size]
        if _are_equal_and_small(blocks):
            whole = job.add_scratch(source.nbytes * size)
            _add_copying(job, Action.ALL_GATHER, source.data_ptr(), whole, source, source.nbytes)
            _deal(job, whole, blocks)
            continue
        own = _apart(job, source, blocks, blocks[rank].data_ptr())
        job.add(Action.GROUP_START)
        for root, block in enumerate(blocks):
            _add_copying(job, _BROADCAST, own, block.data_ptr(), block, block.nbytes, root)
        job.add(Action.GROUP_END)


def reduce_scatter(job: Job, targets: Tensors, sources: Tensors, how: Reducer) -> None:
    for target, source in zip(targets, sources, strict=True):
        start = target.data_ptr()
        whole = _apart(job, source, [target], start - job.handle.rank * target.nbytes)
        _add_reducing(job, Action.REDUCE_SCATTER, whole, start, target, how)


def reduce_scatter_list(job: Job, targets: Tensors, sources: Tensors, how: Reducer) -> None:
    start = targets[0].data_ptr()
    if _are_equal_and_small(sources):
        whole = _joined(job, sources)
        return _add_reducing(job, Action.REDUCE_SCATTER, whole, start, targets[0], how)
    blocks = [_apart(job, source, targets) for source in sources]
    job.add(Action.GROUP_START)
    for root, source in enumerate(sources):
        _add_reducing(job, Action.REDUCE, blocks[root], start, source, how, root)
    job.add(Action.GROUP_END)


def gather(job: Job, targets: Tensors, sources: Tensors, root: int) -> None:
    """The root has one target for all blocks, or one for each."""
    source, nbytes = sources[0], sources[0].nbytes
    if len(targets) > 1:
        whole = job.add_scratch(nbytes * len(targets))
        _add_copying(job, Action.GATHER, source.data_ptr(), whole, source, nbytes, root)
        return _deal(job, whole, targets)
    whole = targets[0].data_ptr() if targets else 0
    own = _apart(job, source, targets, whole + root * nbytes)
    _add_copying(job, Action.GATHER, own, whole, source, nbytes, root)


def scatter(job: Job, targets: Tensors, sources: Tensors, root: int) -> None:
    target, whole = targets[0], _joined(job, sources) if sources else 0
    _add_copying(job, Action.SCATTER, whole, target.data_ptr(), target, target.nbytes, root)


def all_to_all(job: Job, targets: Tensors, sources: Tensors, sizes: list[int] | None) -> None:
    """`sizes` holds the bytes to send and then those to receive, unless all blocks are equal."""
    source = sources[0]
    addresses = _apart(job, source, targets), targets[0].data_ptr()
    if sizes is None:
        block = source.nbytes // job.handle.size
        return _add_copying(job, Action.ALL_TO_ALL, *addresses, source, block)
    code, width = copy_type_of(source.dtype)
    job.add_uneven_all_to_all(*addresses, code, [size // width for size in sizes])


def all_to_all_list(job: Job, targets: Tensors, sources: Tensors) -> None:
    # One look at the storages spares a comparison of every source with every target.
    written = {target.untyped_storage().data_ptr() for target in targets}
    blocks = [
        _apart(job, source, targets if source.untyped_storage().data_ptr() in written else ())
        for source in sources
    ]
    job.add(Action.GROUP_START)
    for peer, (target, source) in enumerate(zip(targets, sources, strict=True)):
        _add_copying(job, Action.SEND, blocks[peer], 0, source, source.nbytes, peer)
        _add_copying(job, Action.RECV, 0, target.data_ptr(), target, target.nbytes, peer)
    job.add(Action.GROUP_END)
