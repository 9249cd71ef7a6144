"""Compare the bytes per second of 16-bit all-reduces on the CPU with those of float32.

Each size is one job of `tutti bench`, in which the types take turns. A share is the median over
those turns.
"""

import argparse
import json
import statistics
from collections import defaultdict
from pathlib import Path

from compare_mpi import ROOT, output_of, parse_count, run_program

SIZES = "8,1K,4K,8K,16K,32K,64K,256K,1M,16M"
NARROW_TYPES = ("bfloat16", "half")


def times_by_type(arguments: argparse.Namespace, size: str) -> dict[str, list[float]]:
    bench = [str(arguments.tutti), "bench", "--device", "host", "--processes", "--json", "-a", "3"]
    bench += ["--ranks", str(arguments.ranks), "--sizes", size, "--placement", "out-of-place"]
    bench += ["-d", ",".join(["float", *NARROW_TYPES]), "-N", str(arguments.rounds)]
    times: dict[str, list[float]] = defaultdict(list)
    for run in json.loads(output_of([*bench, "--budget", "10ms"], status_on_failure=1))["runs"]:
        times[run["type"]].append(run["results"][0]["out_of_place"]["time"])
    return times


def compare(arguments: argparse.Namespace) -> None:
    names = "".join(f"{name:>20}" for name in NARROW_TYPES)
    print(f"{'size':>8}{'float, us':>12}{names}  (range over rounds)")
    for size in arguments.sizes.split(","):
        times = times_by_type(arguments, size)
        line = f"{size:>8}{statistics.median(times['float']):12.2f}"
        for name in NARROW_TYPES:
            shares = [wide / own for wide, own in zip(times["float"], times[name], strict=True)]
            cell = f"{statistics.median(shares):.0%} ({min(shares):.0%}-{max(shares):.0%})"
            line += f"{cell:>20}"
        print(line, flush=True)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench/compare-types", description=__doc__)
    add = parser.add_argument
    add("--ranks", type=parse_count, default=2, help="processes (2)")
    add("--sizes", default=SIZES, help=f"({SIZES})")
    add("--rounds", type=parse_count, default=15, help="turns per type and size (15)")
    add("--tutti", type=Path, default=ROOT / "build/bin/tutti", help="the program (in build/)")
    return parser.parse_args()


if __name__ == "__main__":
    run_program("compare-types", compare, parse_arguments())
