# SPDX-License-Identifier: MIT
"""Measures Umbra beside UCX, TCP and the machine's floors.

Speeds drift within a minute, so each round takes a row's two figures back to back, in alternating
order, and the report gives the median and quartiles of their ratios. The exit status is 1 if a
measurement failed; a missed target is only reported.
"""

import argparse
import json
import os
import signal
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import plot
import report
from measures import Failure, Setup, default_cpus
from rows import ROWS, SWEEP


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help="take rows whose name contains this")
    parser.add_argument("--list", action="store_true", help="print the rows' names and exit")
    parser.add_argument("--rounds", type=int, default=9, metavar="N", help="default: %(default)s")
    parser.add_argument("--cpus", type=int, nargs=2, metavar=("A", "B"), help="the CPUs to pin to")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every sample here")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="also plot all sizes, as SVG")
    parser.add_argument("--build", type=Path, default="build", help=argparse.SUPPRESS)
    args = parser.parse_args()

    allowed = os.sched_getaffinity(0)
    if args.rounds < 1:
        parser.error(f"--rounds must be at least 1, not {args.rounds}")
    if args.cpus and len(allowed.intersection(args.cpus)) != 2:
        parser.error(f"--cpus needs two different ones of {sorted(allowed)}")
    for path in (args.json, args.plot):
        if path and (path.is_dir() or not os.access(path.parent, os.W_OK)):
            parser.error(f"cannot write {str(path)!r}")
    for word in args.rows:
        if not any(word in row.name for row in ROWS):
            parser.error(f"no row's name contains {word!r}; --list shows them")
    return args


def sample(result: report.Result, setup: Setup, baseline_first: bool) -> None:
    row = result.row
    sides = [(row.subject, result.subject)]
    if row.baseline:
        sides.insert(0 if baseline_first else 1, (row.baseline, result.baseline))
    try:
        taken = [(samples, row.figure(measure.take(setup))) for measure, samples in sides]
    except Failure as failure:
        result.failures.append(str(failure))
        return
    for samples, figure in taken:
        samples.append(figure)


def run_rounds(results: Sequence[report.Result], setup: Setup, rounds: int) -> None:
    terminal = sys.stderr.isatty()
    for index in range(rounds):
        progress = f"round {index + 1} of {rounds}"
        if not terminal:
            print(progress, file=sys.stderr)
        for result in results:
            if terminal:
                print(f"{progress}: {result.row.name}\033[K", end="\r", file=sys.stderr)
            sample(result, setup, baseline_first=index % 2 == 1)
    if terminal:
        print("\033[K", end="", file=sys.stderr, flush=True)


def main() -> int:
    args = parse_arguments()
    rows = [row for row in ROWS if any(word in row.name for word in args.rows or [""])]
    if args.plot:
        rows += [row for curves in SWEEP.values() for curve in curves.values() for row in curve]
    if args.list:
        print(*(row.name for row in rows), sep="\n")
        return 0

    cpus = (args.cpus[0], args.cpus[1]) if args.cpus else default_cpus()
    load = os.getloadavg()[0]
    results = [report.Result(row) for row in rows]
    with tempfile.TemporaryDirectory(prefix="umbra-bench-") as scratch:
        run_rounds(results, Setup(args.build.resolve(), Path(scratch, "fabric"), cpus), args.rounds)

    print(f"{report.machine()}; CPUs {cpus[0]} and {cpus[1]}; rounds: {args.rounds}")
    print(f"Load average at the start: {load:.2f}. Other work on these CPUs spoils the figures.\n")
    print(report.table(results))
    for result in results:
        if result.failures:
            print(f"{result.row.name}: {result.failures[0]!r}", file=sys.stderr)
    if args.json:
        run = {"machine": report.machine(), "cpus": cpus, "rounds": args.rounds, "load": load}
        records = list(map(report.record, results))
        args.json.write_text(json.dumps({**run, "rows": records}, indent=1) + "\n")
    if args.plot:
        plot.draw(results, args.plot)
    return int(any(result.failures for result in results))


if __name__ == "__main__":
    # Unwinding ends the programs that are running and removes the fabric.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        sys.exit(main())
    except (Failure, OSError) as error:
        sys.exit(f"bench: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
