"""The backend's collectives, against arithmetic in one process and against Gloo."""

import functools
import itertools
import unittest
from collections.abc import Callable
from typing import Any
from unittest import mock

import tutti
from forked_groups import dist, run_group, same, torch
from forked_ranks import check, raises

Op = dist.ReduceOp
INTEGERS = [torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64]
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
REFERENCES = [
    (Op.SUM, torch.add, [*INTEGERS, *FLOATS, torch.bool, torch.complex64, torch.complex128]),
    (Op.PRODUCT, torch.mul, [*INTEGERS, *FLOATS, torch.bool]),
    (Op.MAX, torch.maximum, [*INTEGERS, *FLOATS, torch.bool]),
    (Op.MIN, torch.minimum, [*INTEGERS, *FLOATS, torch.bool]),
    (Op.BAND, torch.bitwise_and, [*INTEGERS, torch.bool]),
    (Op.BOR, torch.bitwise_or, [*INTEGERS, torch.bool]),
    (Op.BXOR, torch.bitwise_xor, [*INTEGERS, torch.bool]),
]


def inputs(*shape: int, dtype: Any = torch.float32) -> Any:
    """Equal on all ranks, and so small that no order of arithmetic rounds."""
    values = torch.randint(0, 5, shape, generator=torch.Generator().manual_seed(sum(shape)))
    return (values * (1 + 2j) if dtype.is_complex else values).to(dtype)


def strided(tensor: Any) -> Any:
    """An equal tensor with gaps between its elements."""
    return torch.stack([tensor, tensor], dim=-1)[..., 0]


def reductions(rank: int, size: int) -> None:
    for op, function, dtypes in REFERENCES:
        for dtype, arrange in itertools.product(dtypes, (torch.clone, strided)):
            rows = inputs(size, size, 5, dtype=dtype)
            expected, case = functools.reduce(function, rows), (op, dtype, arrange)
            dist.all_reduce(own := arrange(rows[rank]), op)
            same(own, expected, case)
            dist.reduce(own := arrange(rows[rank]), 1, op)
            same(own, expected if rank == 1 else rows[rank], case)
            dist.reduce_scatter_tensor(block := arrange(rows[0, 0]), arrange(rows[rank]), op)
            same(block, expected[rank], case)
    rows = inputs(size, 4) * size
    dist.all_reduce(own := rows[rank].clone(), Op.AVG)
    same(own, rows.mean(0))
    dist.all_reduce(own := rows[rank].clone(), dist._make_nccl_premul_sum(0.5))
    same(own, rows.sum(0) / 2)


def nan_wins(rank: int, size: int) -> None:
    for dtype, length in itertools.product(FLOATS, (size, 100_000 * size)):
        rows = inputs(size, length, dtype=dtype)
        rows[range(size - 1), range(size - 1)] = rows[-1, -1] = torch.nan
        for op, expected in ((Op.MAX, rows.amax(0)), (Op.MIN, rows.amin(0))):
            dist.all_reduce(own := rows[rank].clone(), op)
            same(own.nan_to_num(-1), expected.nan_to_num(-1))
            dist.reduce_scatter_tensor(block := rows.new_empty(length // size), rows[rank], op)
            same(block.nan_to_num(-1), expected.chunk(size)[rank].nan_to_num(-1))


def under_modes(rank: int, size: int) -> None:
    """A posted call may run on the thread that waits for it, under any mode."""

    class Forbidden(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, *arguments: Any) -> Any:
            raise AssertionError(f"the backend's own work shows: {arguments}")

    modes = torch.inference_mode(), torch.autocast("cpu"), torch.device("meta"), Forbidden()
    for mode, dtype in itertools.product(modes, (torch.int16, torch.float32)):
        own, sparse = strided(torch.ones(4, dtype=dtype)), torch.eye(2).to_sparse()
        leaf = torch.ones(3, 2).t().requires_grad_()
        works = [dist.all_reduce(each, async_op=True) for each in (own, own, sparse, leaf)]
        with mode:
            for work in works:
                work.wait()
        same(own, torch.full((4,), size**2, dtype=dtype))
        same([sparse.to_dense(), leaf.detach()], [torch.eye(2) * size, torch.ones(2, 3) * size])


def whatever_gloo_takes(rank: int, size: int) -> None:
    gloo = dist.new_group(backend="gloo")
    dtypes = {value for value in vars(torch).values() if isinstance(value, torch.dtype)}
    ops = [op for op, _, _ in REFERENCES] + [Op.AVG]
    compared = 0
    for dtype, op in itertools.product(sorted(dtypes, key=str), ops):
        try:
            theirs = (inputs(size, 9)[rank] * (size if op == Op.AVG else 1)).to(dtype)
            ours = theirs.clone()
            dist.all_reduce(theirs, op, gloo)
        except (RuntimeError, ValueError, TypeError):
            continue
        dist.all_reduce(ours, op)
        bits = theirs.view(torch.uint8)  # Gloo's sums leave other bytes than 1 for True.
        same(
            ours.view(torch.uint8), bits.clamp(max=1) if dtype == torch.bool else bits, (dtype, op)
        )
        compared += 1
    check.assertGreater(compared, 40)


def copies(rank: int, size: int) -> None:
    cases = itertools.product((0, 3, 40_000), (torch.int16, torch.complex64), (False, True))
    for length, dtype, is_strided in cases:
        rows, arrange = (
            inputs(size, size, length, dtype=dtype),
            strided if is_strided else torch.clone,
        )

        def blank(like: Any, arrange: Any = arrange) -> Any:
            return arrange(torch.zeros_like(like))

        dist.broadcast(own := arrange(rows[rank]), 2)
        same(own, rows[2])
        dist.all_gather(listed := list(blank(rows)), arrange(rows[rank]))
        same(listed, list(rows))
        dist.all_gather_into_tensor(whole := blank(rows), arrange(rows[rank]))
        same(whole, rows)
        listed = list(blank(rows))
        dist.gather(arrange(rows[rank]), listed if rank == 1 else None, 1)
        same(listed, list(rows if rank == 1 else blank(rows)))
        dist.scatter(own := blank(rows[0]), list(arrange(rows)) if rank == 1 else None, 1)
        same(own, rows[rank])
        dist.all_to_all_single(own := arrange(rows[rank]), own)
        same(own, rows[:, rank])
        dist.all_to_all(listed := list(blank(rows[0])), list(arrange(rows[rank])))
        same(listed, list(rows[:, rank]))
        dist.reduce_scatter(block := blank(rows[0, 0]), list(arrange(rows[rank])))
        same(block, rows.sum(0, dtype=dtype)[rank])


def uneven_and_coalesced(rank: int, size: int) -> None:
    blocks = [inputs(each, 2) for each in range(size)]
    dist.all_gather(listed := [torch.empty_like(each) for each in blocks], blocks[rank])
    same(listed, blocks)
    dist.reduce_scatter(own := torch.empty_like(blocks[rank]), blocks)
    same(own, blocks[rank] * size)
    sent = torch.cat(blocks) + rank
    received = torch.empty(size * rank, 2)
    dist.all_to_all_single(received, sent, [rank] * size, list(range(size)))
    same(received, torch.cat([blocks[rank] + each for each in range(size)]))

    for tensors in (blocks, [inputs(100_000), inputs(3)]):
        dist.all_reduce_coalesced(totals := [strided(each) for each in tensors])
        same(totals, [each * size for each in tensors])
    gathered = [[torch.empty_like(each) for each in blocks] for _ in range(size)]
    dist.all_gather_coalesced(gathered, [each + rank for each in blocks], async_op=True).wait()
    same(gathered, [[each + other for each in blocks] for other in range(size)])
    wholes = [torch.empty(size * len(each), 2) for each in blocks]
    with dist._coalescing_manager(async_ops=True) as manager:
        for whole, block in zip(wholes, blocks, strict=True):
            dist.all_gather_into_tensor(whole, block)
    manager.wait()
    same(wholes, [each.repeat(size, 1) for each in blocks])


def inputs_that_overlap_outputs(rank: int, size: int) -> None:
    for length, start in itertools.product((4, 40_000), (0, 0.5, None)):  # None: in place.
        rows = inputs(size, size * length)
        firsts = [int((each if start is None else start) * length) for each in range(size)]
        gathered = torch.cat([row[at : at + length] for row, at in zip(rows, firsts, strict=True)])
        part = slice(firsts[rank], firsts[rank] + length)
        whole = rows[rank].clone()
        dist.all_gather_into_tensor(whole, whole[part])
        same(whole, gathered)
        whole = rows[rank].clone()
        dist.all_gather(list(whole.split(length)), whole[part])
        same(whole, gathered)
        whole = rows[rank].clone()
        dist.reduce_scatter_tensor(whole[part], whole)
        same(whole[part], rows.sum(0).split(length)[rank])


def unusual_tensors(rank: int, size: int) -> None:
    dense = inputs(size, 6, 2) * (inputs(size, 6, 1) > 2)
    dist.all_reduce(sparse := dense[rank].to_sparse(1))
    same(sparse.to_dense(), dense.sum(0))
    leaf = torch.nn.Parameter(torch.ones(3, 2).t())
    with torch.inference_mode():
        frozen = torch.ones(3, 2).t()
    for tensor in (leaf, frozen, torch.tensor(1.0)):
        dist.all_reduce(tensor, async_op=True).wait()
        same(tensor.detach(), torch.full(tensor.shape, float(size)))
    # Ranks may lay one tensor out in different orders.
    matrix = inputs(3, 4)
    dist.all_reduce(own := matrix.t().contiguous().t() if rank == 0 else matrix.clone())
    same(own, matrix * size)

    comm = tutti.Communicator(tutti.unique_id(), rank=0, size=1)
    comm.all_reduce(matrix.bfloat16(), out := torch.empty(12, dtype=torch.bfloat16))
    same(out, matrix.bfloat16().flatten())
    with raises(tutti.ArgumentError, "gradient"):
        comm.all_reduce(leaf)


def objects(rank: int, size: int) -> None:
    gathered, chosen = [None] * size, [{"from": rank}]
    dist.all_gather_object(gathered, "x" * rank)
    check.assertEqual(gathered, ["x" * each for each in range(size)])
    dist.broadcast_object_list(chosen, 1)
    check.assertEqual(chosen, [{"from": 1}])
    dist.gather_object(rank, gathered if rank == 0 else None)
    dist.scatter_object_list(chosen, gathered if rank == 0 else None)
    check.assertEqual(chosen, [rank])


def futures(rank: int, size: int) -> None:
    tensor = torch.ones(4)
    works = [dist.all_reduce(tensor, async_op=True) for _ in range(3)]
    dist.barrier()
    check.assertTrue(all(work.is_completed() for work in works))
    same(works[0].get_future().wait(), [torch.full((4,), size**3.0)])
    same(works[2].result(), [tensor])

    def reduce_again(future: Any) -> Any:
        doubled = future.value()[0].repeat(2)
        return dist.all_reduce(doubled, async_op=True).get_future().wait()[0]

    # Callbacks that make calls, attached before and after later calls.
    for attaches_late in (False, True):
        chained = []
        for length in range(1, 30):
            work = dist.all_reduce(torch.ones(length), async_op=True)
            chained.append(work if attaches_late else work.get_future().then(reduce_again))
        if attaches_late:
            chained = [work.get_future().then(reduce_again) for work in chained]
        expected = [torch.full((2 * length,), size**2.0) for length in range(1, 30)]
        same(torch.futures.wait_all(chained), expected)


def list_emptied_during_a_call(rank: int, size: int) -> None:
    backend = dist.group.WORLD._get_backend(torch.device("cpu"))
    tensors = [torch.ones(100_000)]
    work = backend.allreduce(tensors, dist.AllreduceOptions())
    tensors.clear()
    work.wait()
    check.assertEqual(work.result()[0].unique().tolist(), [size])


def subgroups(rank: int, size: int) -> None:
    check.assertEqual((dist.get_backend(), dist.group.WORLD.name()), ("tutti", "tutti"))
    outer, lone = dist.new_group([0, 2]), dist.new_group([1])
    group = lone if rank == 1 else outer
    dist.all_reduce(total := torch.tensor([rank + 1]), group=group)
    same(total, torch.tensor([2 if rank == 1 else 4]))
    group.allreduce(total, Op.MAX).wait()
    group.allreduce(tensors=[total], op=Op.MAX).wait()
    group.allgather(input_tensor=total, output_tensors=[total.clone()] * group.size()).wait()
    group.barrier().wait()
    dist.destroy_process_group(group)
    with raises(tutti.UsageError, "closed"):
        group.allreduce([total])


def refusals(rank: int, size: int) -> None:
    one, world = torch.ones(1), dist.group.WORLD
    second_tensor, other_root = dist.BroadcastOptions(), dist.GatherOptions()
    second_tensor.rootTensor, other_root.rootRank = 1, (rank + 1) % size
    calls: dict[str, Callable[[], object]] = {
        "has 2 elements, where the call needs 3": lambda: dist.all_gather_into_tensor(
            one.repeat(2), one
        ),
        "dtype": lambda: dist.reduce_scatter_tensor(one, torch.ones(3).double()),
        "2 tensors for 3 ranks": lambda: dist.all_gather([one, one], one),
        "not defined for dtype float32": lambda: dist.all_reduce(one, Op.BXOR),
        "do not share 1 rows": lambda: dist.all_to_all_single(one, one, [1, 1, 1], [1, 0, 0]),
        "rank 3 is outside": lambda: dist.broadcast(one, 3),
        "tag is -1": lambda: dist.isend(one, 0, tag=-1),
        "rootTensor is 1": lambda: world.broadcast([one], second_tensor),
        "only the root": lambda: world.gather([[one] * size], [one], other_root),
    }
    for words, call in calls.items():
        with raises(ValueError, words):
            call()
    dist.barrier()


def statistics(rank: int, size: int) -> None:
    for _ in range(5):
        dist.all_reduce(torch.ones(1024))
    counts = {(row.call, row.size): row.count for row in tutti.statistics()}
    check.assertEqual(counts["AllReduce", 4096], 5)


class Calls(unittest.TestCase):
    def test_calls(self) -> None:
        for body in (
            reductions,
            nan_wins,
            under_modes,
            whatever_gloo_takes,
            copies,
            uneven_and_coalesced,
            inputs_that_overlap_outputs,
            unusual_tensors,
            objects,
            futures,
            list_emptied_during_a_call,
            subgroups,
            statistics,
            refusals,
        ):
            with self.subTest(body.__name__):
                run_group(3, body)

    def test_as_older_pytorch_would_have_it(self) -> None:
        def prepare(rank: int) -> None:
            mock.patch("tutti._torch._has_python_backends", return_value=False).start()

        run_group(3, copies, uneven_and_coalesced, objects, futures, subgroups, prepare=prepare)

    def test_beside_another_devices_backend(self) -> None:
        def body(rank: int, size: int) -> None:
            world = dist.group.WORLD
            check.assertEqual(world._get_backend(torch.device("cpu")).name(), "tutti")
            check.assertEqual(world._get_backend(torch.device("cuda")).name(), "gloo")
            with raises(tutti.ArgumentError):
                dist.all_reduce(torch.ones(1), Op.BXOR)
            dist.monitored_barrier()
            dist.barrier(dist.new_group([0, 1, 2]))
            if hasattr(world, "split_group"):
                half = world.split_group(
                    [1] if rank == 1 else [0, 2], group_name=f"half {rank % 2}"
                )
                half.allreduce([total := torch.ones(1)]).wait()
                same(total, torch.tensor([1.0 if rank == 1 else 2.0]))

        for backend in ("cpu:tutti,cuda:gloo", "cuda:gloo,cpu:tutti"):
            run_group(3, body, objects, backend=backend)
