"""The backend's sends and receives, and what becomes of waits that cannot end."""

import os
import random
import signal
import time
import unittest
from datetime import timedelta

import tutti
from forked_groups import dist, run_group, same, torch
from forked_ranks import check, holding_the_gil_until, raises, run_forked, signal_soon

BRIEF = timedelta(seconds=0.2)
LARGE = 100_000


def tags_in_any_order(rank: int, size: int) -> None:
    """Each rank posts its share of one seeded plan, in an order of its own."""
    plan = random.Random(1)
    lengths = (0, 1, 1000, LARGE)
    messages = [(*plan.choices(range(size), k=2), tag, plan.choice(lengths)) for tag in range(60)]
    random.Random(rank).shuffle(messages)
    works, received = [], []
    for source, target, tag, length in messages:
        sent = torch.arange(2 * length)[::2] + tag
        if rank == source:
            works.append(dist.isend(sent, target, tag=tag))
        if rank == target:
            received.append(
                (torch.zeros(2 * length, dtype=sent.dtype)[:: 1 + tag % 2][:length], sent)
            )
            works.append(dist.irecv(received[-1][0], source if tag % 3 else None, tag=tag))
    dist.barrier()  # Pending transfers hold up no collective.
    for work in works:
        work.wait()
    same(*zip(*received, strict=True))


def from_any_rank(rank: int, size: int) -> None:
    for length in (1, LARGE):
        if rank != 0:
            dist.send(torch.full((length,), rank), 0, tag=length)
            continue
        tensors = [torch.empty(length, dtype=torch.int64) for _ in range(size - 1)]
        sources = [dist.recv(tensor, tag=length) for tensor in tensors]
        check.assertCountEqual(sources, range(1, size))
        same(tensors, [torch.full((length,), source) for source in sources])


def batches_and_objects(rank: int, size: int) -> None:
    after, before = (rank + 1) % size, (rank - 1) % size
    sent = [torch.full((length,), rank + length) for length in (LARGE, 1, LARGE + 1, 2)]
    received = [torch.empty_like(each) for each in sent]
    batch = [dist.P2POp(dist.isend, each, after) for each in sent]
    batch += [dist.P2POp(dist.irecv, each, before) for each in received]
    for work in dist.batch_isend_irecv(batch):
        work.wait()
    same(received, [each - rank + before for each in sent])
    if rank == 0:
        dist.send_object_list(["hello"], 1)
    elif rank == 1:
        check.assertEqual((dist.recv_object_list(objects := [None], 0), objects), (0, ["hello"]))


def wrong_sizes(rank: int, size: int) -> None:
    if rank == 0:
        dist.send(torch.ones(2), 1)
        with raises(tutti.UsageError, "sends 16 bytes"):
            dist.send(torch.ones(4), 1)
    elif rank == 1:
        dist.recv(roomy := torch.zeros(3), 0)
        same(roomy, torch.tensor([1.0, 1.0, 0.0]))
        with raises(tutti.UsageError, "has 12"):
            dist.recv(roomy, 0)


def waits_that_give_up(rank: int, size: int) -> None:
    """The group stays usable after each."""
    tensor = torch.ones(1)
    if rank == 0:
        with raises(tutti.TimedOutError, "with rank 1", rank=1):
            dist.irecv(tensor, 1).wait(BRIEF)
        signal_soon()
        with raises(KeyboardInterrupt):
            dist.recv(tensor)
        work = dist.all_reduce(tensor, async_op=True)
        with raises(TimeoutError, "still in progress"):
            work.wait(BRIEF)
        check.assertFalse(work.is_completed())
        with raises(tutti.TimedOutError, "Ranks 1, 2 failed to pass monitoredBarrier", rank=1):
            dist.monitored_barrier(timeout=BRIEF, wait_all_ranks=True)
        for other in range(1, size):
            dist.send(tensor, other)
    else:
        dist.recv(torch.ones(1), 0)
        with raises(tutti.TimedOutError, "Rank 1 failed to pass"):
            dist.monitored_barrier()
        dist.all_reduce(tensor)
    dist.monitored_barrier()
    dist.barrier()
    same(tensor, torch.tensor([float(size)]))


def timeouts(rank: int, size: int) -> None:
    hasty, store = dist.new_group(), dist.distributed_c10d._get_default_store()
    if rank == 0:
        hasty._get_backend(torch.device("cpu")).set_timeout(BRIEF)
        work = dist.all_reduce(torch.ones(1), group=hasty, async_op=True)
        with raises(RuntimeError, "timed out"):
            work.get_future().wait()
        with raises(tutti.TimedOutError, "for ranks 1, 2", rank=1):
            work.wait()
        with raises(tutti.TimedOutError, "rank 1 did not join", rank=1):
            dist.new_group([0, 1], timeout=BRIEF)
        store.set("over", "1")
    store.wait(["over"])  # A wait for rank 0 in another group would be a deadlock, with no culprit.
    dist.monitored_barrier()


class Transfers(unittest.TestCase):
    def test_transfers(self) -> None:
        for body in (
            tags_in_any_order,
            from_any_rank,
            batches_and_objects,
            wrong_sizes,
            waits_that_give_up,
            timeouts,
        ):
            with self.subTest(body.__name__):
                run_group(3, body)

    def test_between_hosts(self) -> None:
        def body(rank: int) -> None:
            os.environ["NCCL_HOSTID"] = f"host-{rank % 2}"

        run_group(3, tags_in_any_order, from_any_rank, prepare=body)

    def test_posted_calls_need_no_gil(self) -> None:
        done, report = os.pipe()

        def body(rank: int, size: int) -> None:
            dist.barrier(async_op=True).wait(timedelta(minutes=1))
            total, received, *gathered = (torch.full((LARGE,), rank) for _ in range(4))
            works = [
                dist.all_reduce(total, async_op=True),
                dist.all_gather(gathered, total, async_op=True),
                dist.irecv(received, 1 - rank),
                dist.isend(torch.full((LARGE,), 7), 1 - rank),
            ]
            if rank == 1:
                holding_the_gil_until(done)
            for work in works:
                work.wait()
            os.write(report, b".")
            same([received, *gathered], [torch.full((LARGE,), each) for each in (7, 1, 1)])

        run_group(2, body)

    def test_a_sender_that_has_left_is_an_error(self) -> None:
        def body(rank: int, size: int) -> None:
            if rank == 0:
                dist.isend(torch.ones(LARGE), 1, tag=1)
                return
            with raises(tutti.RemoteError, "rank 0 has left", rank=0):
                dist.recv(torch.ones(LARGE), 0, tag=2)
            with raises(tutti.RemoteError, "rank 0 has left", rank=0):
                dist.recv(torch.ones(LARGE), 0, tag=1)

        run_group(2, body)

    def test_ranks_go_on_after_rank_0_has_left(self) -> None:
        def body(rank: int, size: int) -> None:
            if rank == 0:
                return
            with raises(tutti.RemoteError, "rank 0 has left", rank=0):
                dist.recv(torch.ones(1), 0)
            (dist.send if rank == 1 else dist.recv)(tensor := torch.full((LARGE,), rank), 3 - rank)
            same(tensor, torch.full((LARGE,), 1))

        run_group(3, body)

    def test_a_receive_from_a_rank_that_aborts_while_idle(self) -> None:
        def body(rank: int, size: int) -> None:
            if rank == 0:
                dist.group.WORLD.abort()
                return
            with raises(tutti.RemoteError, "rank 0", rank=0):
                dist.recv(torch.ones(1), 0)

        run_group(2, body)

    def test_a_death_ends_every_wait(self) -> None:
        def body(rank: int, size: int) -> None:
            if rank == 2:
                dist.recv(torch.ones(1), 0)
                dist.recv(torch.ones(1), 1)
                time.sleep(0.1)
                os.kill(os.getpid(), signal.SIGKILL)
            works = [dist.irecv(torch.ones(1)), dist.barrier(async_op=True)]
            dist.send(torch.ones(1), 2)
            for work in works:
                with raises(tutti.RemoteError, "rank 2 .* died", rank=2):
                    work.wait()

        run_group(3, body, killed=2)

    def test_ctrl_c_and_a_mismatch(self) -> None:
        def body(rank: int, size: int) -> None:
            other = dist.new_group()
            if rank == 0:
                signal_soon()
                with raises(KeyboardInterrupt):
                    dist.barrier(other)
            with raises(tutti.UsageError, "mismatch"):
                dist.all_reduce(torch.ones(rank + 1))

        run_group(2, body)

    def test_another_dtype_is_a_mismatch_unless_it_is_bytes(self) -> None:
        def body(rank: int, size: int) -> None:
            move = (dist.send, dist.recv)[rank]
            for length in (2, LARGE):
                own = torch.ones(length, dtype=(torch.bfloat16, torch.float16)[rank])
                with raises(tutti.UsageError, "rank 0 sends bfloat16, but .* 1 has float16"):
                    move(own, 1 - rank)
                move(own.view(torch.uint8) if rank == 0 else own, 1 - rank)
                dist.broadcast(own.view(torch.int8) if rank == 1 else own, 0)
            with raises(tutti.UsageError, "data type is b?float16 on rank . but b?float16"):
                dist.all_gather_into_tensor(own.new_empty(size * len(own)), own)

        run_group(2, body)

    def test_a_store_serves_one_group_after_another(self) -> None:
        def body(_: int) -> None:
            store = dist.HashStore()
            for _ in range(2):
                dist.init_process_group("tutti", store=store, rank=0, world_size=1)
                dist.barrier()
                dist.destroy_process_group()

        run_forked(1, body)
