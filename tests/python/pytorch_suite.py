"""Runs PyTorch's own distributed_test.py, from the installed PyTorch, with Tutti in Gloo's place.

Usage: pytorch_suite.py [--backend gloo] [PATTERN]. It needs the package expecttest.
"""

import argparse
import importlib.util
import multiprocessing
import os
import re
import sys
import tempfile
import types
from collections import Counter
from pathlib import Path
from typing import Any

import forked_ranks

MODULE = "torch.testing._internal.distributed.distributed_test"
RANKS = 3


def load_cases(backend: str) -> Any:
    import torch._dynamo  # noqa: F401  (Once here, and not in each rank.)
    from torch.testing._internal.common_distributed import DistTestCases

    for backends in DistTestCases.backend_feature.values():
        if "gloo" in backends:
            backends.add(backend)
    spec = importlib.util.find_spec(MODULE)
    assert spec is not None and spec.origin is not None
    source = re.sub(r'"gloo"|dist\.Backend\.GLOO', f'"{backend}"', Path(spec.origin).read_text())
    module: Any = sys.modules.setdefault(MODULE, types.ModuleType(MODULE))
    module.__file__ = spec.origin
    exec(compile(source, spec.origin, "exec"), vars(module))
    return type("Cases", (module.TestDistBackend, module.DistributedTest._DistTestBase), {})


def run_case(cases: Any, name: str, log: Path) -> str:
    from torch.testing._internal.common_distributed import TEST_SKIPS

    if hasattr(getattr(cases, name), "_skipped_reason") or getattr(
        getattr(cases, name), "__unittest_skip__", False
    ):
        return "skipped"

    def run_rank(rank: int, folder: str) -> None:
        for descriptor in (1, 2):
            os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT), descriptor)
        own_end, _kept_open = multiprocessing.Pipe()
        cases._run(rank, name, f"{folder}/store", own_end)

    with tempfile.TemporaryDirectory() as folder:
        os.environ["TEMP_DIR"] = folder
        for part in ("barrier", "test_dir", "init_dir"):
            Path(folder, part).mkdir()
        fork = multiprocessing.get_context("fork")
        ranks = [fork.Process(target=run_rank, args=(rank, folder)) for rank in range(RANKS)]
        for process in ranks:
            process.start()
        for process in ranks:
            process.join(forked_ranks.DEADLINE_SECONDS / RANKS)
            process.kill()
    statuses = {process.exitcode for process in ranks}
    if statuses & {skip.exit_code for skip in TEST_SKIPS.values()}:
        return "skipped"
    return "passed" if statuses == {0} else "failed"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="tutti")
    parser.add_argument("pattern", nargs="?", default="")
    arguments = parser.parse_args()
    os.environ.update(BACKEND=arguments.backend, WORLD_SIZE=str(RANKS))
    cases, outcomes = load_cases(arguments.backend), Counter[str]()
    for name in dir(cases):
        if name.startswith("test_") and re.search(arguments.pattern, name):
            with tempfile.NamedTemporaryFile() as log:
                outcomes[outcome := run_case(cases, name, Path(log.name))] += 1
                if outcome == "failed":
                    print(f"FAILED: {name}\n{log.read().decode()[-3000:]}", flush=True)
    print(dict(outcomes))
    return int(outcomes["failed"] > 0 or outcomes["passed"] == 0)


if __name__ == "__main__":
    sys.exit(main())
