# SPDX-License-Identifier: MIT
"""Runs the generic tests in ./tests, and compares their outcomes with ./must-pass."""

import faulthandler
import importlib
import multiprocessing
import re
import sys
import time
import unittest
from collections import Counter
from pathlib import Path

FOR_ONE_VENDOR = re.compile(r"test_(mlx5|efa|cuda)")
# It expects completions to have arrived, but does not wait for them.
EXCUSED = "test_cq.CQTest.test_resize_cq"
SECONDS_PER_TEST = 60
CAP_NET_RAW = 13
HUGE_PAGES = Path("/sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages")


def generic_tests():
    """Yields each test with its name, which lacks the package."""
    sys.path.append("tests")
    importlib.import_module("args_parser").parser.parse_args()
    for path in sorted(Path("tests").glob("test_*.py")):
        if FOR_ONE_VENDOR.match(path.stem):
            continue
        module = importlib.import_module(f"tests.{path.stem}")
        for suite in unittest.defaultTestLoader.loadTestsFromModule(module):
            for test in suite:
                yield test.id().removeprefix("tests."), test


def run(test):
    """Returns the outcome, and the reason for it."""
    result = unittest.TestResult()
    faulthandler.dump_traceback_later(SECONDS_PER_TEST, exit=True)
    test.run(result)
    faulthandler.cancel_dump_traceback_later()
    if not result.wasSuccessful():
        return "fail", "".join(f"\n{trace}" for _, trace in result.errors + result.failures)
    if result.skipped:
        return "skip", result.skipped[0][1]
    return "pass", ""


def has_what_it_needs(name):
    """Only root can provide these."""
    if "_huge_" in name:
        return HUGE_PAGES.exists() and int(HUGE_PAGES.read_text()) > 0
    if name.endswith("_privileged_qkey"):
        rights = re.search(r"CapEff:\s*(\w+)", Path("/proc/self/status").read_text())
        return rights and int(rights[1], 16) & 1 << CAP_NET_RAW
    return True


def must_pass():
    """Yields each name that can pass here, and whether every release of rdma-core has that test."""
    for line in Path("must-pass").read_text().splitlines():
        name = line.removesuffix(" if present")
        if has_what_it_needs(name):
            yield name, name == line


def main():
    # Under an adapter profile, the tests of what it lacks skip themselves.
    may_skip = sys.argv[1:2] == ["--may-skip"]
    patterns = sys.argv[1 + may_skip:] or [""]
    del sys.argv[1:]
    faulthandler.enable()
    # The tests count on it, and it is no longer the default from Python 3.14 on.
    multiprocessing.set_start_method("fork")

    def is_selected(name):
        return any(pattern in name for pattern in patterns)

    outcomes = {}
    for name, test in generic_tests():
        if is_selected(name):
            print(name, end=": ", flush=True)
            start = time.monotonic()
            outcomes[name], reason = run(test)
            print(f"{outcomes[name]} ({time.monotonic() - start:.2f} s)", reason, flush=True)
    if not outcomes:
        sys.exit(f"no test's name contains any of: {' '.join(patterns)}")

    required = {
        name for name, always in must_pass() if name in outcomes or always and is_selected(name)
    }
    failed = {name for name, outcome in outcomes.items() if outcome == "fail"}
    passed = {name for name, outcome in outcomes.items() if outcome == "pass"}
    if may_skip:
        required -= {name for name, outcome in outcomes.items() if outcome == "skip"}
    wrong = sorted((required - passed | failed) - {EXCUSED})
    for name in sorted(passed - required - {EXCUSED}):
        print(f"note: {name} passes, and belongs in must-pass")
    for name in wrong:
        expected = "pass" if name in required else "pass or skip"
        print(f"FAIL: {name}: expected {expected}, got {outcomes.get(name, 'no such test')}")
    print(", ".join(f"{n} {outcome}" for outcome, n in Counter(outcomes.values()).most_common()))
    sys.exit(1 if wrong else 0)


if __name__ == "__main__":
    main()
