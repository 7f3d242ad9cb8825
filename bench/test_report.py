# SPDX-License-Identifier: MIT
"""The benchmark's arithmetic and verdicts, on figures that are given and not timed."""

import unittest
from pathlib import Path

import report
from measures import Failure, Setup, figure
from rows import Row, stream
from run import sample


class Given:
    name = "given"

    def __init__(self, *nanoseconds: str) -> None:
        self.nanoseconds = iter(nanoseconds)

    def take(self, setup: Setup) -> float:
        return figure(next(self.nanoseconds), self.name)


def cells_after(rounds: int, row: Row) -> tuple[str, ...]:
    result = report.Result(row)
    for index in range(rounds):
        sample(result, Setup(Path(), Path(), (0, 1)), baseline_first=index % 2 == 1)
    return report.cells(result)


class Verdicts(unittest.TestCase):
    def test_the_median_of_ratios_decides_and_not_the_ratio_of_medians(self) -> None:
        row = Row("x", Given("20", "30", "400"), Given("10", "30", "200"), target=1.5)
        self.assertEqual(
            cells_after(3, row),
            ("x", "30.0 ns", "given", "30.0 ns", "2.00", "1.50-2.00", "<= 1.5", "MISSED"),
        )

    def test_a_stream_meets_its_target_by_being_faster(self) -> None:
        row = stream("x", 4096, Given("1024"), Given("2048"), target=1.25)
        self.assertEqual(
            cells_after(1, row),
            ("x/4K", "4.00 GB/s", "given", "2.00 GB/s", "2.00", "2.00-2.00", ">= 1.25", "met"),
        )

    def test_without_a_baseline_the_target_is_for_the_figure(self) -> None:
        result = report.Result(Row("x", Given(), target=0, counted="calls"), subject=[0, 0, 4])
        self.assertEqual(report.cells(result)[1:], ("0 calls", "", "", "", "0-2.00", "<= 0", "met"))
        result.subject += [4, 4]
        self.assertEqual(report.cells(result)[-1], "MISSED")

    def test_long_times_and_their_targets_get_a_larger_unit(self) -> None:
        self.assertEqual(
            cells_after(1, Row("x", Given("21800000"), target=50e6))[1:],
            ("21.8 ms", "", "", "", "21.8-21.8", "<= 50 ms", "met"),
        )

    def test_small_messages_are_counted_and_not_weighed(self) -> None:
        self.assertEqual(cells_after(1, stream("x", 8, Given("50")))[:2], ("x/8", "20.0 Mmsg/s"))

    def test_a_failure_is_shown_and_discards_both_sides_of_its_round(self) -> None:
        row = Row("x", Given("99", "10"), Given("oops", "10"), target=1)
        self.assertEqual(
            cells_after(2, row),
            ("x", "10.0 ns", "given", "10.0 ns", "1.00", "1.00-1.00", "<= 1", "met, 1 FAILED"),
        )

    def test_only_a_positive_number_is_a_figure(self) -> None:
        for text in ("", "0.000000", "-1", "inf", "-nan"):
            with self.subTest(text), self.assertRaises(Failure):
                figure(text, "test")


if __name__ == "__main__":
    unittest.main()
