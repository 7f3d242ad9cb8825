# SPDX-License-Identifier: MIT
"""Latency and bandwidth by message size, drawn by gnuplot."""

import statistics
import subprocess
from collections.abc import Sequence
from pathlib import Path

from measures import Failure
from report import Result
from rows import SWEEP, SWEEP_SIZES, size_name

HEADER = """
set terminal svg size 900,360 font 'sans-serif,13' background 'white'
set multiplot layout 1,2
set logscale xy
set grid linecolor '#dddddd' linetype 1
set xlabel 'message size (bytes)'
set xrange [5:1.6e6]
unset mxtics
set linetype 1 linecolor '#0072b2' linewidth 2 pointtype 7 pointsize 0.6
set linetype 2 linecolor '#d55e00' linewidth 2 pointtype 5 pointsize 0.6
set linetype 3 linecolor '#777777' linewidth 2 pointtype 9 pointsize 0.6
"""
PANELS = {
    "latency": "set ylabel 'one-way latency (µs)'; set key top left reverse Left",
    "bandwidth": "set ylabel 'bandwidth (GB/s)'; set key bottom right reverse Left",
}


def point(result: Result, size: int) -> str:
    """Rows give nanoseconds, GB/s or millions of messages a second."""
    scale = {"ns": 1e-3, "GB/s": 1, "Mmsg/s": size / 1000}[result.row.unit]
    return f"{size} {statistics.median(result.subject) * scale}\n" if result.subject else ""


def script(results: Sequence[Result]) -> str:
    taken = {result.row: result for result in results}
    tics = ", ".join(f"'{size_name(size)}' {size}" for size in SWEEP_SIZES)
    text = f"{HEADER}set xtics ({tics})\n"
    for panel, curves in SWEEP.items():
        styles = (f"'-' with linespoints title '{name}' noenhanced" for name in curves)
        text += f"{PANELS[panel]}\nplot {', '.join(styles)}\n"
        for rows in curves.values():
            text += "".join(point(taken[row], n) for row, n in zip(rows, SWEEP_SIZES)) + "e\n"
    return text + "unset multiplot\n"


def draw(results: Sequence[Result], path: Path) -> None:
    drawn = subprocess.run(["gnuplot"], input=script(results).encode(), capture_output=True)
    if drawn.returncode:
        raise Failure(f"gnuplot: {drawn.stderr.decode(errors='replace').strip()}")
    path.write_bytes(drawn.stdout)
