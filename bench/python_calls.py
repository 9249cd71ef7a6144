"""Times calls from Python on two libraries, which take turns in the same processes."""

import argparse
import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple

BATCH_SECONDS = 0.04
UNITS = {"K": 10, "M": 20, "G": 30}


class Contest(NamedTuple):
    """One call of one size."""

    calls: dict[str, Callable[[], object]]  # Tutti's first.
    check: Callable[[Callable[[], object]], bool]  # Makes a call, and says whether it was right.


def time_batch(call: Callable[[], object], count: int, slowest: Callable[[float], float]) -> float:
    """Microseconds per call. `slowest` gives the largest of all ranks' values."""
    slowest(0)
    start = time.perf_counter()
    for _ in range(count):
        call()
    return slowest(time.perf_counter() - start) / count * 1e6


def measure(contest: Contest, rounds: int, slowest: Callable[[float], float]) -> dict[str, Any]:
    counts = {}
    for name, call in contest.calls.items():
        if not contest.check(call):
            raise SystemExit(f"{name} gave a wrong result")
        counts[name] = max(2, int(BATCH_SECONDS * 1e6 / time_batch(call, 2, slowest)))
    times: dict[str, list[float]] = {name: [] for name in counts}
    for number in range(rounds):
        for name in list(counts)[:: -1 if number % 2 else 1]:
            times[name].append(time_batch(contest.calls[name], counts[name], slowest))
    ratios = [theirs / ours for ours, theirs in zip(*times.values(), strict=True)]
    medians = {name: statistics.median(each) for name, each in times.items()}
    spread = {"lowest": min(ratios), "highest": max(ratios)}
    return {"times": medians, "ratio": statistics.median(ratios), **spread}


def table_of(call: str, ranks: int, rows: list[dict[str, Any]]) -> dict[str, Any]:
    mean = statistics.geometric_mean(row["ratio"] for row in rows)
    return {"version": 1, "call": call, "ranks": ranks, "rows": rows, "geometric_mean": mean}


def print_table(table: dict[str, Any]) -> None:
    ours, theirs = table["rows"][0]["times"]
    print(f"{table['call']}: {table['ranks']} ranks, us per call")
    print(f"{'bytes':>12}{ours:>12}{theirs:>12}  {theirs} / {ours} (range over rounds)")
    for row in table["rows"]:
        times = "".join(f"{each:12.1f}" for each in row["times"].values())
        print(f"{row['size']:12}{times}  {row['ratio']:.2f}x", end=" ")
        print(f"({row['lowest']:.2f}-{row['highest']:.2f})")
    print(f"Geometric mean: {table['geometric_mean']:.2f}x\n", flush=True)


def parse_sizes(text: str) -> list[int]:
    sizes = []
    for word in text.split(","):
        shift = UNITS.get(word[-1:].upper(), 0)
        digits = word[:-1] if shift else word
        sizes.append(int(digits) << shift if digits.isdecimal() else 0)
        if not 4 <= sizes[-1] <= 1 << 32 or sizes[-1] % 4 != 0:
            raise argparse.ArgumentTypeError(f"'{word}' is not a multiple of 4 bytes up to 4G")
    return sizes
