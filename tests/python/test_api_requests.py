"""Non-blocking calls, tagged messages and Python objects. Nothing here needs NumPy."""

import array
import gc
import json
import os
import random
import subprocess
import sys
import time
import unittest
import weakref

import tutti
from forked_ranks import check, holding_the_gil_until, raises, run_communicators, signal_soon

LARGE = 100_000


def numbers(first: int, length: int) -> "array.array[int]":
    return array.array("q", range(first, first + length))


def collectives_keep_their_order(comm: tutti.Communicator) -> None:
    """Each rank blocks in another share of one seeded plan."""
    own, total, requests = random.Random(comm.rank), numbers(1, 1), []
    for _ in range(20):
        if own.random() < 0.3:
            comm.all_reduce(total)
        else:
            requests.append(comm.iall_reduce(total))
    own.shuffle(requests)
    for request in requests:
        check.assertIs(request.wait(), total)
        check.assertTrue(request.done())
    check.assertEqual(total[0], comm.size**20)


def every_collective(comm: tutti.Communicator) -> None:
    rank, size = comm.rank, comm.size
    own, is_root = numbers(10 * rank, size), rank == 1
    sums = [sum(10 * each + index for each in range(size)) for index in range(size)]
    joined = [10 * each + index for each in range(size) for index in range(size)]
    expected = {
        comm.iall_reduce(own, own[:]): sums,
        comm.ireduce(own[:], root=1): sums if is_root else None,
        comm.ibroadcast(own[:], root=1): list(numbers(10, size)),
        comm.iall_gather(own): joined,
        comm.igather(own, root=1): joined if is_root else None,
        comm.ireduce_scatter(own): [sums[rank]],
        comm.iscatter(own, numbers(0, 1), root=1): [10 + rank],
        comm.iall_to_all(own): [10 * each + rank for each in range(size)],
        comm.ibarrier(): None,
    }
    comm.synchronize()
    for request, result in expected.items():
        check.assertTrue(request.done())
        check.assertEqual(request.wait(), result and array.array("q", result))


def tags_and_any_source(comm: tutti.Communicator) -> None:
    plan = random.Random(2)
    ends = [plan.choices(range(comm.size), k=2) for _ in range(60)]
    messages = [(*pair, tag, plan.choice((0, 1, 999, LARGE))) for tag, pair in enumerate(ends)]
    random.Random(comm.rank).shuffle(messages)
    receives = []
    for source, target, tag, length in messages:
        if comm.rank == source:
            comm.isend(numbers(tag, length), target, tag=tag)  # The communicator keeps the array.
        if comm.rank == target:
            request = comm.irecv(numbers(0, length), source if tag % 2 else None, tag=tag)
            receives.append((request, source, numbers(tag, length)))
    for request, source, sent in receives:
        check.assertEqual((request.wait(), request.source), (sent, source))
    comm.barrier()
    if comm.rank != 0:
        return comm.send(numbers(comm.rank, 1), 0)
    for _ in range(1, comm.size):
        check.assertEqual(comm.recv(received := numbers(0, 1)), received[0])


def waits_that_give_up(comm: tutti.Communicator) -> None:
    if comm.rank == 0:
        for request in (barrier := comm.ibarrier()), (receive := comm.irecv(bytearray(2), 1)):
            with raises(tutti.TimedOutError, "still in progress"):
                request.wait(0.01)
            check.assertFalse(request.done())
        for other in range(1, comm.size):
            comm.send(b"", other)
        check.assertEqual((barrier.wait(), receive.wait(60)), (None, b"hi"))
        return
    comm.recv(bytearray(), 0)
    comm.barrier()
    if comm.rank == 1:
        comm.send(b"hi", 0)


def a_forked_child_cannot_wait(comm: tutti.Communicator) -> None:
    if comm.rank != 0:
        comm.recv(bytearray(), 0)
        comm.barrier()
        return
    request = comm.ibarrier()
    if (child := os.fork()) == 0:
        try:
            request.wait()
        except tutti.UsageError:
            os._exit(0)
        os._exit(1)
    check.assertEqual(os.waitpid(child, 0)[1], 0)
    for other in range(1, comm.size):
        comm.send(b"", other)
    request.wait()


def arrays_are_let_go(comm: tutti.Communicator) -> None:
    references = []
    for _ in range(200):
        references.append(weakref.ref(sent := numbers(0, 1)))
        comm.isend(sent, comm.rank)
        comm.iall_reduce(sent, numbers(0, 1))
        comm.recv(numbers(0, 1), comm.rank)
    comm.barrier()
    gc.collect()
    check.assertLess(sum(each() is not None for each in references), 50)
    comm.iall_reduce(growing := bytearray(1)).wait()
    growing += b"a buffer that is still exported cannot grow"


def objects(comm: tutti.Communicator) -> None:
    values = [{"rank": each, "text": "x" * LARGE * each} for each in range(comm.size)]
    own, is_root = values[comm.rank], comm.rank == 1
    check.assertEqual(comm.broadcast_object(own, root=1), values[1])
    check.assertEqual(comm.all_gather_object(own), values)
    check.assertEqual(comm.gather_object(own, root=1), values if is_root else None)
    check.assertEqual(comm.scatter_object(values if is_root else None, root=1), own)


def refusals(comm: tutti.Communicator) -> None:
    with raises(tutti.ArgumentError, "tag is -1"):
        comm.isend(b"", 0, tag=-1)
    with raises(tutti.ArgumentError, "2 values for 3 ranks"):
        comm.scatter_object([1, 2], root=comm.rank)
    with raises(tutti.ArgumentError, "give recv_counts or out"):
        comm.all_to_all(b"abc", send_counts=[1, 1, 1])
    for call in (comm.ibarrier, comm.broadcast_object, lambda: comm.recv(bytearray(1))):
        with raises(tutti.ArgumentError, "cannot be part of"), tutti.group():
            call()
    comm.barrier()


class Requests(unittest.TestCase):
    def test_calls(self) -> None:
        for body in (
            collectives_keep_their_order,
            every_collective,
            tags_and_any_source,
            waits_that_give_up,
            a_forked_child_cannot_wait,
            arrays_are_let_go,
            objects,
            refusals,
        ):
            with self.subTest(body.__name__):
                run_communicators(3, body)

    def test_posted_calls_need_no_gil(self) -> None:
        done, report = os.pipe()

        def body(comm: tutti.Communicator) -> None:
            comm.ibarrier().wait(60)
            requests = [comm.iall_reduce(numbers(1, LARGE)) for _ in range(3)]
            requests.append(comm.irecv(numbers(0, LARGE), 1 - comm.rank))
            requests.append(comm.isend(numbers(1, LARGE), 1 - comm.rank))
            if comm.rank == 1:
                holding_the_gil_until(done)
            check.assertEqual([request.wait()[0] for request in requests[:4]], [2, 2, 2, 1])
            requests[4].wait()
            os.write(report, b".")

        run_communicators(2, body)

    def test_a_receive_of_another_size_is_a_mismatch(self) -> None:
        def body(comm: tutti.Communicator) -> None:
            with raises(tutti.UsageError, "rank 0 sends 2 bytes, but .* rank 1 has 3 bytes"):
                comm.send(b"ab", 1) if comm.rank == 0 else comm.recv(bytearray(3), 0)
                comm.barrier()

        run_communicators(2, body)

    def test_ctrl_c_ends_a_wait_for_a_request(self) -> None:
        def body(comm: tutti.Communicator) -> None:
            if comm.rank == 0:
                signal_soon()
                with raises(KeyboardInterrupt):
                    comm.irecv(bytearray(1)).wait()
            else:
                with raises(tutti.RemoteError, "rank 0", rank=0):
                    comm.recv(bytearray(1), 0)

        run_communicators(2, body)

    def test_a_wait_behind_other_work_is_no_lost_time(self) -> None:
        def seconds_lost() -> float:
            command = [sys.executable, "-m", "tutti", "status", str(os.getpid()), "--json"]
            job = json.loads(subprocess.run(command, stdout=subprocess.PIPE).stdout)["jobs"][0]
            longest = job["communicators"][0]["ranks"][0]["recent"][-1]
            return float(longest["seconds"] * longest["share_in_calls"])

        def body(comm: tutti.Communicator) -> None:
            for overlaps in (True, False):
                comm.barrier()
                time.sleep(0.2 + comm.rank)
                request = comm.ibarrier()
                time.sleep(0.05 if comm.rank == 1 or not overlaps else 2)
                request.wait()
                if comm.rank == 0:
                    check.assertEqual(seconds_lost() < 0.4, overlaps)
            comm.barrier()

        run_communicators(2, body)

    def test_an_abort_ends_all_requests(self) -> None:
        done, report = os.pipe()

        def body(comm: tutti.Communicator) -> None:
            if comm.rank == 1:
                os.read(done, 1)
                return
            requests = [comm.ibarrier(), comm.ibarrier(), comm.irecv(bytearray(1), 1)]
            time.sleep(0.05)
            comm.abort()
            for request in requests:
                with raises(tutti.UsageError, "aborted"):
                    request.wait()
            os.write(report, b".")

        run_communicators(2, body)
