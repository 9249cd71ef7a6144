"""The package on a GPU. The jobs run side by side, as most of their time goes on imports."""

import os
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from forked_ranks import require_module, run_launched

HERE = Path(__file__).resolve().parent

if not os.path.exists("/dev/nvidiactl"):
    raise unittest.SkipTest("there is no GPU")
for module in ("torch", "cupy", "jax"):
    require_module(module)


class Gpu(unittest.TestCase):
    def test_jobs(self) -> None:
        programs = [
            (HERE / "gpu_arrays.py", False),
            (HERE / "gpu_mixed_group.py", False),
            (HERE / "gpu_mixed_group.py", True),
            (HERE.parent.parent / "examples/ddp_train.py", True),
        ]
        with ThreadPoolExecutor() as pool:
            jobs = [
                pool.submit(run_launched, 2, str(path), preloaded=on, seconds=120)
                for path, on in programs
            ]
        for (path, preloaded), job in zip(programs, jobs, strict=True):
            with self.subTest(path.name, preloaded=preloaded):
                self.assertEqual(job.result().count("PASS"), 2)
