"""Compare ncclPutSignal and ncclWaitSignal on the CPU with an MPI's put and notify, on this host.

Each round is one job of put_latency.c per MPI, in which 2 ranks put to each other in turn. The MPI
runs with a window that it has allocated, and with one that it has created over the program's
memory, as Tutti's is.
"""

import argparse
import statistics
import tempfile
from collections import defaultdict
from pathlib import Path

from compare_mpi import (
    ROOT,
    Mpi,
    find_installations,
    output_of,
    parse_count,
    parse_setup,
    run_program,
)
from python_calls import parse_sizes

WINDOWS = ("MPI_Win_allocate", "MPI_Win_create")


def build_program(mpi: Mpi, library_folder: Path) -> Path:
    program = mpi.adapter.with_suffix(".puts")
    command = [str(mpi.mpirun.with_name("mpicc")), "-O2", "-DTUTTI_NO_CUDA_HEADERS"]
    command += [f"-I{ROOT / 'include'}", str(ROOT / "bench" / "put_latency.c"), "-o", str(program)]
    command += [f"-Wl,-rpath,{library_folder}:{mpi.mpirun.parent.parent / 'lib'}"]
    output_of([*command, str(library_folder / "libnccl.so")])
    return program


def print_table(name: str, turns: dict[int, list[list[float]]]) -> None:
    print(f"{name}: us for one way, and the MPI's time over Tutti's")
    print(f"{'bytes':>8}{'tutti':>8}" + "".join(f"{window:>20}" for window in WINDOWS))
    for size, rows in turns.items():
        line = f"{size:8}{statistics.median(row[0] for row in rows):8.2f}"
        for column in range(1, len(WINDOWS) + 1):
            time = statistics.median(row[column] for row in rows)
            ratio = statistics.median(row[column] / row[0] for row in rows)
            line += f"{time:12.2f}{ratio:7.2f}x"
        print(line, flush=True)


def compare(arguments: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory(prefix="compare-puts-") as folder:
        for mpi in find_installations(arguments.mpi, Path(folder)):
            program = build_program(mpi, arguments.tutti.parent.parent / "lib")
            job = [*mpi.command(parse_setup("2")), str(program), *map(str, arguments.sizes)]
            turns = defaultdict(list)
            for _ in range(arguments.rounds):
                for line in output_of(job, status_on_failure=1).splitlines():
                    size, *times = line.split()
                    turns[int(size)].append([float(time) for time in times])
            print_table(mpi.name, turns)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench/compare-puts", description=__doc__)
    add = parser.add_argument
    add("--mpi", action="append", type=Path, metavar="PREFIX", help="holds bin/mpicc; repeatable")
    add("--sizes", type=parse_sizes, default="8,1K", help="up to 64K (%(default)s)")
    add("--rounds", type=parse_count, default=5, help="jobs per MPI (5)")
    add("--tutti", type=Path, default=ROOT / "build/bin/tutti", help="the program (in build/)")
    return parser.parse_args()


if __name__ == "__main__":
    run_program("compare-puts", compare, parse_arguments())
