"""What the profiler, the flight recorder and errors show, and going on after a lost rank."""

import importlib
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
import unittest
from datetime import timedelta
from pathlib import Path
from unittest import mock

import tutti
from forked_groups import dist, run_group, same, torch
from forked_ranks import DEADLINE_SECONDS, check, raises, run_forked

from tutti._torch import torch_release  # isort: skip

needs_2_16 = unittest.skipIf(torch_release() < (2, 16), "needs PyTorch 2.16")


def make_calls(rank: int) -> None:
    tensor = torch.ones(3)
    dist.all_reduce(tensor)
    dist.all_reduce(torch.ones(3, 2).t(), async_op=True).wait()
    dist.broadcast(tensor, 0, async_op=True).get_future().wait()
    (dist.send, dist.recv)[rank](tensor, 1 - rank)


class Observed(unittest.TestCase):
    def test_the_profiler_sees_every_call(self) -> None:
        def body(rank: int, size: int) -> None:
            with torch.autograd.profiler.profile(record_shapes=True) as profile:
                make_calls(rank)
            events = [each for each in profile.function_events if each.name.startswith("tutti:")]
            check.assertEqual(
                [(each.name, each.input_shapes, each.is_async) for each in events],
                [
                    ("tutti:all_reduce", [[3]], True),
                    ("tutti:all_reduce", [[2, 3]], True),
                    ("tutti:broadcast", [[3]], True),
                    (("tutti:send", "tutti:recv")[rank], [[3]], True),
                ],
            )

        run_group(2, body)

    @needs_2_16
    def test_the_flight_recorder_sees_every_call(self) -> None:
        def body(rank: int, size: int) -> None:
            make_calls(rank)
            entries = json.loads(torch._C._distributed_c10d._dump_fr_trace_json())["entries"]
            check.assertEqual([each["state"] for each in entries], ["completed"] * 4)
            check.assertEqual(entries[0]["profiling_name"], "tutti:all_reduce")

        run_group(2, body)

    def test_errors_give_global_ranks_and_the_groups_name(self) -> None:
        def body(rank: int, size: int) -> None:
            pairs = [dist.new_group([1, 2], group_desc=name) for name in ("model", "data")]
            if rank == 0:
                return
            with raises(tutti.UsageError, r"(?=.*1 on rank 1\b)(?=.*2 on rank 2\b)"):
                dist.all_reduce(torch.ones(rank), group=pairs[0])
            (dist.send if rank == 1 else dist.recv)(torch.ones(1), 3 - rank, pairs[1])
            if rank == 2:
                os.kill(os.getpid(), signal.SIGKILL)
            with raises(tutti.RemoteError, "rank 2 .* died", rank=2):
                dist.barrier(pairs[1])
            if torch_release() >= (2, 16):
                with raises(tutti.RemoteError, 'in group "data"'):
                    dist.barrier(pairs[1])

        run_group(3, body, killed=2)

    def test_status_sees_a_stuck_receive_and_names_its_group(self) -> None:
        def body(rank: int, size: int) -> None:
            pair = dist.new_group([1, 2], group_desc="pipeline")
            if rank == 1:
                dist.recv(torch.ones(5), 2, pair, tag=9)
            if rank != 2:
                return
            command = [sys.executable, "-m", "tutti", "status", str(os.getpid())]
            deadline, text = time.monotonic() + DEADLINE_SECONDS / 2, ""
            waiting = "waiting .* transfer 1 .Recv of 20 bytes"
            while not re.search(waiting, text) and time.monotonic() < deadline:
                text = subprocess.run(command, capture_output=True, text=True).stdout
            dist.send(torch.ones(5), 1, pair, tag=9)
            check.assertRegex(text, waiting)
            check.assertRegex(text, r'group ".+" \(global ranks 1, 2,')

        run_group(3, body)

    def test_a_store_that_crashed_ranks_left_behind(self) -> None:
        def join(rank: int, seconds: float) -> None:
            store, timeout = dist.FileStore(f"{folder}/store", -1), timedelta(seconds=seconds)
            dist.init_process_group("tutti", store=store, rank=rank, world_size=3, timeout=timeout)

        def come_early(rank: int) -> None:
            with raises(tutti.TimedOutError, "did not join|not all ranks"):
                join(rank, 0.3)

        def come_together(rank: int) -> None:
            join(rank, DEADLINE_SECONDS)
            dist.all_reduce(total := torch.ones(1))
            same(total, torch.tensor([3.0]))
            dist.destroy_process_group()

        with tempfile.TemporaryDirectory() as folder:
            for early in (1, 2):
                run_forked(early, come_early)
                run_forked(3, come_together)

    @needs_2_16
    def test_ddp_goes_on_after_a_kill(self) -> None:
        importlib.import_module("torch._dynamo")  # Once here, and not by each rank.
        with mock.patch("sys.path", [*sys.path, str(Path(__file__).parents[2] / "examples")]):
            example = importlib.import_module("ddp_survive")
        run_forked(1, lambda _: check.assertEqual(example.main(), 0))
