"""Faults, signals, threads, fork and exit. Nothing here needs NumPy."""

import array
import os
import pickle
import signal
import sys
import threading
import time
import unittest
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import tutti
from forked_ranks import check, raises, run_communicators, run_forked, run_launched, signal_soon

EXITS_DURING_A_CALL = """
import sys, threading, time, tutti
comm = tutti.init()
comm.barrier()
if comm.rank == 1:
    threading.Thread(target=comm.recv, args=(bytearray(8), 0), daemon=True).start()
    time.sleep(0.1)
    sys.exit()
try:
    comm.barrier()
except tutti.RemoteError as error:
    print("culprit", error.rank)
"""


def numbers(*values: float) -> "array.array[float]":
    return array.array("d", values)


def local_pair(timeout: float | None = None) -> list[tutti.Communicator]:
    id = tutti.unique_id()
    with ThreadPoolExecutor(2) as pool:
        return list(
            pool.map(
                lambda rank: tutti.Communicator(id, rank=rank, size=2, timeout=timeout), (0, 1)
            )
        )


def in_a_fork(test: Callable[["Faults"], None]) -> Callable[["Faults"], None]:
    """The test runner then has no threads, and keeps its signal handlers."""
    return lambda self: run_forked(1, lambda _: test(self))


class Faults(unittest.TestCase):
    def test_survivors_learn_who_died_and_go_on(self) -> None:
        def body(comm: tutti.Communicator) -> None:
            if comm.rank == 1:
                time.sleep(0.2)
                os.kill(os.getpid(), signal.SIGKILL)
            with raises(tutti.RemoteError, "rank 1 .* died", rank=1):
                comm.barrier()
            with comm.shrink(comm.failed_ranks()) as survivors:
                total = numbers(comm.rank)
                survivors.all_reduce(total)
                check.assertEqual((survivors.size, total), (2, numbers(2)))

        run_communicators(3, body, killed=1)

    def test_a_revoke_frees_the_others_and_all_go_on(self) -> None:
        def body(comm: tutti.Communicator) -> None:
            if comm.rank == 1:
                comm.revoke()
            else:
                with raises(tutti.RemoteError, "rank 1 .* revoked", rank=1):
                    comm.ibarrier().wait() if comm.rank == 0 else comm.recv(bytearray(1), 1)
            with comm.shrink(comm.failed_ranks()) as again:
                check.assertEqual(again.all_gather_object(comm.rank), [0, 1, 2])

        run_communicators(3, body)

    @in_a_fork
    def test_a_communicator_grows(self) -> None:
        pair = local_pair()
        id = pair[1].growth_id()

        def total_of(rank: int) -> float:
            grown = pair[rank].grow(3) if rank < 2 else tutti.Communicator(id, rank=2, size=3)
            with grown:
                grown.all_reduce(total := numbers(grown.rank * 10**rank))
            return total[0]

        with ThreadPoolExecutor(3) as pool:
            check.assertEqual(list(pool.map(total_of, range(3))), [210] * 3)

    def test_a_mismatch_shows_both_calls(self) -> None:
        def body(comm: tutti.Communicator) -> None:
            with raises(tutti.UsageError, "count is . on rank . but . on rank"):
                comm.all_reduce(numbers(*range(comm.rank + 1)))

        run_communicators(2, body)

    def test_a_rank_without_its_gpu_tells_the_others(self) -> None:
        ids, told = os.pipe(), os.pipe()

        def body(rank: int) -> None:
            if rank == 0:
                os.write(ids[1], tutti.unique_id() * 2)
            id = os.read(ids[0], 128)
            if rank == 1:
                with raises(tutti.TuttiError):
                    tutti.Communicator(id, rank=1, size=2, device="cuda:99")
                os.read(told[0], 1)  # So it is not the exit that tells.
            else:
                with raises(tutti.RemoteError, "gave up during init.*GPU", rank=1):
                    tutti.Communicator(id, rank=0, size=2)
                os.write(told[1], b".")

        run_forked(2, body)

    @in_a_fork
    def test_time_spent_stopped_counts_toward_no_timeout(self) -> None:
        id = tutti.unique_id()
        if (late := os.fork()) == 0:
            time.sleep(0.2)
            os.kill(os.getppid(), signal.SIGSTOP)
            time.sleep(3)
            os.kill(os.getppid(), signal.SIGCONT)
            time.sleep(0.1)
            tutti.Communicator(id, rank=1, size=2).close()
            os._exit(0)
        tutti.Communicator(id, rank=0, size=2, timeout=3).close()
        os.waitpid(late, 0)

    def test_a_copy_into_another_dtype_is_a_mismatch(self) -> None:
        def body(comm: tutti.Communicator) -> None:
            code = "if"[comm.rank]
            with raises(tutti.UsageError, "data type is (int|float)32 on rank . but (int|float)32"):
                comm.all_gather(array.array(code, [1]), array.array(code, [0, 0]))

        run_communicators(2, body)

    def test_exit_during_a_daemon_threads_call(self) -> None:
        self.assertIn("culprit 1", run_launched(2, "-c", EXITS_DURING_A_CALL))

    def test_errors_survive_pickling(self) -> None:
        copy = pickle.loads(pickle.dumps(tutti.TimedOutError("late", rank=3)))
        self.assertEqual((type(copy), str(copy), copy.rank), (tutti.TimedOutError, "late", 3))

    @in_a_fork
    def test_timeouts(self) -> None:
        with raises(TimeoutError, "not all ranks joined"):
            tutti.Communicator(tutti.unique_id(), rank=0, size=2, timeout=0.1)
        first, _second = local_pair(timeout=2)
        with raises(tutti.TimedOutError, "for rank 1", rank=1):
            first.barrier()

    @in_a_fork
    def test_ctrl_c_ends_every_wait(self) -> None:
        def grouped(comm: tutti.Communicator) -> None:
            with tutti.group():
                comm.send(bytes(1 << 20), 1)
                comm.recv(bytearray(1), 1)

        def closing(comm: tutti.Communicator) -> None:
            comm.broadcast(numbers(1))
            comm.close()

        waits: list[Callable[[tutti.Communicator], object]] = [
            lambda comm: comm.all_reduce(numbers(1)),
            lambda comm: comm.split(0),
            grouped,
            closing,
        ]
        for wait in waits:
            first, second = local_pair()
            signal_soon()
            with raises(KeyboardInterrupt):
                wait(first)
            with raises(tutti.UsageError, "aborted|closed"):
                first.barrier()
            with raises(tutti.TuttiError, "rank 0"):
                second.barrier()
        signal_soon()
        with raises(KeyboardInterrupt):
            tutti.Communicator(tutti.unique_id(), rank=0, size=2)

    @in_a_fork
    def test_a_handler_that_returns_lets_the_wait_go_on(self) -> None:
        first, second = local_pair()

        peer = threading.Thread(target=second.all_reduce, args=[numbers(2)])
        total = numbers(1)
        signal_soon(lambda *_: peer.start())
        first.all_reduce(total)
        check.assertEqual(total, numbers(3))

    @in_a_fork
    def test_a_handler_may_close_but_not_call(self) -> None:
        first, _second = local_pair()
        unrelated = tutti.init()

        def handler(*_: object) -> None:
            with raises(tutti.UsageError, "signal handler cannot use"):
                first.barrier()
            first.close()
            unrelated.close()
            sys.exit(3)

        signal_soon(handler)
        with raises(SystemExit, code=3):
            first.barrier()

    @in_a_fork
    def test_a_wait_frees_the_gil_and_survives_a_fork(self) -> None:
        first, second = local_pair()
        waiter = threading.Thread(target=first.barrier)
        waiter.start()
        time.sleep(0.1)

        def child(_: int) -> None:
            with raises(tutti.UsageError, "forked"):
                first.barrier()
            first.close()
            with tutti.Communicator(tutti.unique_id(), rank=0, size=1) as own:
                own.barrier()

        run_forked(1, child)
        check.assertTrue(waiter.is_alive())
        second.barrier()
        waiter.join()

    @in_a_fork
    def test_abort_releases_another_thread(self) -> None:
        first, _second = local_pair()
        threading.Timer(0.1, first.abort).start()
        with raises(tutti.UsageError, "aborted", rank=0):
            first.barrier()

    @in_a_fork
    def test_setup_blocks_whatever_the_settings(self) -> None:
        os.environ["NCCL_COMM_BLOCKING"] = "0"
        with tutti.init() as comm:
            child = comm.split(0)
            check.assertEqual(repr(child), "<tutti.Communicator, rank 0 of 1 on cpu>")
