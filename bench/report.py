# SPDX-License-Identifier: MIT
"""Samples, summed up as a table or as JSON."""

import math
import platform
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from rows import Row

HEADINGS = ("row", "median", "beside", "median", "ratio", "quartiles", "target", "result")
RIGHT_ALIGNED = ("median", "ratio")


@dataclass
class Result:
    """A row's figures, one for each round that succeeded."""

    row: Row
    subject: list[float] = field(default_factory=list)
    baseline: list[float] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)

    @property
    def ratios(self) -> list[float]:
        return [ours / theirs for ours, theirs in zip(self.subject, self.baseline)]

    @property
    def met(self) -> bool | None:
        samples = self.ratios or self.subject
        return self.row.met_by(statistics.median(samples)) if samples else None


def quartiles(samples: Sequence[float]) -> list[float]:
    if len(samples) == 1:
        return list(samples) * 3
    return statistics.quantiles(samples, n=4, method="inclusive")


def three_digits(value: float) -> str:
    return f"{value:.{max(0, 2 - math.floor(math.log10(value)))}f}" if value else "0"


def scaled(value: float, unit: str) -> tuple[float, str]:
    """What to divide by to give a value in a unit that suits it, and that unit."""
    if unit != "ns" or value < 1e4:
        return 1, unit
    return (1e3, "us") if value < 1e6 else (1e6, "ms")


def quantity(value: float, unit: str) -> str:
    divisor, unit = scaled(value, unit)
    return f"{three_digits(value / divisor)} {unit}".strip()


def median_cell(samples: Sequence[float], unit: str = "") -> str:
    return quantity(statistics.median(samples), unit) if samples else ""


def target_cell(row: Row) -> str:
    if row.target is None:
        return ""
    divisor, unit = scaled(row.target, row.unit)
    bound = f"{'>=' if row.stream_size else '<='} {row.target / divisor:.9g}"
    return bound if divisor == 1 else f"{bound} {unit}"


def cells(result: Result) -> tuple[str, ...]:
    row = result.row
    spread = result.ratios or result.subject
    divisor = scaled(statistics.median(spread), row.unit)[0] if spread and not row.baseline else 1
    verdicts = [] if result.met is None else ["met" if result.met else "MISSED"]
    if result.failures:
        verdicts.append(f"{len(result.failures)} FAILED")
    return (
        row.name,
        median_cell(result.subject, row.unit),
        row.baseline.name if row.baseline else "",
        median_cell(result.baseline, row.unit),
        median_cell(result.ratios),
        "-".join(three_digits(q / divisor) for q in quartiles(spread)[::2]) if spread else "",
        target_cell(row),
        ", ".join(verdicts),
    )


def table(results: Sequence[Result]) -> str:
    lines = [HEADINGS, *map(cells, results)]
    formats = [
        f"{'>' if column[0] in RIGHT_ALIGNED else '<'}{max(map(len, column))}"
        for column in zip(*lines)
    ]
    return "\n".join("  ".join(map(format, line, formats)).rstrip() for line in lines)


def summary(samples: Sequence[float]) -> dict[str, object] | None:
    if not samples:
        return None
    return {**dict(zip(("q1", "median", "q3"), quartiles(samples))), "samples": samples}


def record(result: Result) -> dict[str, object]:
    row = result.row
    return {
        "name": row.name,
        "unit": row.unit,
        "subject_name": row.subject.name,
        "subject": summary(result.subject),
        "baseline_name": row.baseline.name if row.baseline else None,
        "baseline": summary(result.baseline),
        "ratio": summary(result.ratios),
        "target": row.target,
        "met": result.met,
        "failures": result.failures,
    }


def machine() -> str:
    fields = (line.partition(":") for line in Path("/proc/cpuinfo").read_text().splitlines())
    models = (value.strip() for key, _, value in fields if key.strip() == "model name")
    return f"{next(models, platform.machine())}, Linux {platform.release()}"
