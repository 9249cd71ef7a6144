#!/usr/bin/env python3
"""Draws the time per call against the size, one panel for each JSON file.

The files come from `tutti bench`, or from `bench/compare-mpi` for one setup and collective.
Needs Matplotlib.
"""

import argparse
import json
from pathlib import Path
from typing import Any

from matplotlib import pyplot, ticker

UNITS = ("B", "KiB", "MiB", "GiB")


def size_label(size: float, _position: object) -> str:
    power = min(max(int(size).bit_length() - 1, 0) // 10, len(UNITS) - 1)
    return f"{size / 1024**power:g} {UNITS[power]}"


def curves_of(document: dict[str, Any]) -> list[tuple[str, list[tuple[int, float]]]]:
    if "tables" not in document:
        return [
            (run["library"], [(row["size"], row["out_of_place"]["time"]) for row in run["results"]])
            for run in document["runs"]
        ]
    if len(document["tables"]) != 1:
        raise ValueError("a panel shows one table")
    rows = document["tables"][0]["rows"]
    return [
        (name, [(row["size"], row["times"][name]) for row in rows]) for name in rows[0]["times"]
    ]


def draw(axes: Any, title: str, path: Path, colors: dict[tuple[str, int], str]) -> None:
    families: list[str] = []
    for name, points in curves_of(json.loads(path.read_bytes())):
        sizes, times = zip(*points, strict=True)
        # A library keeps its color in every panel, whatever its version there.
        family = name.partition("-")[0]
        families.append(family)
        color = colors.setdefault((family, families.count(family)), f"C{len(colors)}")
        axes.plot(sizes, times, color=color, marker=".", label=name.replace("$", r"\$"))
    axes.set_xscale("log", base=2)
    axes.set_yscale("log")
    axes.xaxis.set_major_locator(ticker.LogLocator(base=1024, subs=(1, 32)))
    axes.xaxis.set_major_formatter(size_label)
    axes.yaxis.set_major_formatter("{x:,g}")
    axes.set_title(title, parse_math=False)
    axes.set_ylabel("Microseconds per call")
    axes.grid(alpha=0.3)
    axes.legend()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", type=Path, help="the file to write, such as times.svg")
    parser.add_argument("panels", nargs="+", metavar="TITLE=FILE")
    options = parser.parse_args()
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "tutti"})
    count = len(options.panels)
    figure, rows = pyplot.subplots(
        1, count, figsize=(5 * count, 3.6), squeeze=False, layout="constrained"
    )
    colors: dict[tuple[str, int], str] = {}
    for axes, panel in zip(rows[0], options.panels, strict=True):
        title, _, path = panel.rpartition("=")
        try:
            draw(axes, title, Path(path), colors)
        except (OSError, ValueError, LookupError, TypeError) as error:
            parser.error(f"{path} is no out-of-place run of tutti bench or compare-mpi: {error!r}")
    figure.savefig(options.picture, metadata={"Date": None})


if __name__ == "__main__":
    main()
