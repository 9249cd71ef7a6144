"""Tutti and NVIDIA's NCCL in one process, in either order."""

import ctypes
import unittest
from pathlib import Path

from forked_groups import dist, run_group, same, torch
from forked_ranks import check, run_launched


class Loading(unittest.TestCase):
    def test_before_nccl(self) -> None:
        program = str(Path(__file__).with_name("beside_nccl.py"))
        self.assertEqual(run_launched(2, program, preloaded=False).count("total 4"), 2)

    def test_after_nccl(self) -> None:
        def prepare(rank: int) -> None:
            if dist.is_nccl_available():
                nccl = ctypes.CDLL("libnccl.so.2", mode=ctypes.RTLD_GLOBAL)
                check.assertFalse(hasattr(nccl, "tuttiGetVersion"))

        def body(rank: int, size: int) -> None:
            dist.all_reduce(total := torch.ones(1))
            same(total, torch.tensor([2.0]))

        run_group(2, body, prepare=prepare)
