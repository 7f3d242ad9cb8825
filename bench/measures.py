# SPDX-License-Identifier: MIT
"""The things that can be timed. Each gives nanoseconds for one operation or message."""

import csv
import math
import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

LOOPBACK = "127.0.0.1"
TIMEOUT_S = 60


class Failure(Exception):
    """A program did not give a figure."""


@dataclass(frozen=True)
class Setup:
    build: Path
    fabric: Path
    cpus: tuple[int, int]


class Measure(Protocol):
    @property
    def name(self) -> str:
        """What the report calls it."""

    def take(self, setup: Setup) -> float:
        """Returns nanoseconds, or raises Failure."""


class Program:
    """A running command. Its output goes to files, which cannot fill up as a pipe does."""

    def __init__(self, command: Sequence[str]) -> None:
        self.command = command
        self.output = tempfile.TemporaryFile("w+", errors="replace")
        self.errors = tempfile.TemporaryFile("w+", errors="replace")
        try:
            self.process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=self.output, stderr=self.errors
            )
        except OSError as error:
            raise Failure(str(error)) from error

    def failure(self, problem: str) -> Failure:
        self.output.seek(0)
        self.errors.seek(0)
        said = " ".join((self.output.read() + self.errors.read()).split())
        return Failure(f"{' '.join(self.command)}: {problem}: {said[-400:]}")

    def finish(self) -> str:
        try:
            status = self.process.wait(TIMEOUT_S)
        except subprocess.TimeoutExpired:
            raise self.failure(f"still running after {TIMEOUT_S} s") from None
        if status:
            raise self.failure(f"exit status {status}")
        self.output.seek(0)
        return self.output.read()

    def await_listener(self, port: int) -> None:
        """Watches the socket table: a trial connection would be taken for the client."""
        deadline = time.monotonic() + TIMEOUT_S
        while not listening(port):
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise self.failure(f"did not listen on port {port}")
            time.sleep(0.005)


@contextmanager
def running(command: Sequence[str]) -> Iterator[Program]:
    program = Program(command)
    with program.output, program.errors, program.process:
        try:
            yield program
        finally:
            program.process.kill()


def listening(port: int) -> bool:
    tables = (Path("/proc/net", name) for name in ("tcp", "tcp6"))
    sockets = (row.split() for t in tables if t.exists() for row in t.read_text().splitlines())
    return any(fields[1].endswith(f":{port:04X}") and fields[3] == "0A" for fields in sockets)


def run_pair(setup: Setup, launcher: Sequence[str], command: Sequence[str]) -> str:
    """Runs a server and its client, each on its own CPU, and returns what the client prints."""
    with socket.socket() as spare:
        spare.bind((LOOPBACK, 0))
        port = spare.getsockname()[1]

    def side(cpu: int) -> list[str]:
        return [*launcher, "taskset", "-c", str(cpu), *command, "-p", str(port)]

    with running(side(setup.cpus[1])) as server:
        server.await_listener(port)
        with running([*side(setup.cpus[0]), LOOPBACK]) as client:
            output = client.finish()
        server.finish()
    return output


def figure(text: str, source: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 0 < value < math.inf:
        raise Failure(f"{source}: expected a positive number, got {text.strip()!r}")
    return value


def message_count(size: int, most: int) -> int:
    """Enough messages for tens of milliseconds."""
    return min(most, 2**29 // size)


@dataclass(frozen=True)
class Probe:
    """One of probe.c's. The amount is in bytes, threads or pools, as the probe has it."""

    name: str
    amount: int = 1

    def take(self, setup: Setup) -> float:
        arguments = map(str, (setup.build / "bench/probe", self.name, self.amount, *setup.cpus))
        with running(list(arguments)) as probe:
            return figure(probe.finish(), self.name)


@dataclass(frozen=True)
class Perftest:
    """A stock perftest program on Umbra: the mean latency, or the inverse of the message rate."""

    name: str
    size: int
    options: tuple[str, ...] = ()
    messages: int = 50_000

    def take(self, setup: Setup) -> float:
        latency = self.name.endswith("_lat")
        launcher = ["env", f"UMBRA_DIR={setup.fabric}", str(setup.build / "bin/umbra"), "run", "--"]
        command = [self.name, "-d", "umbra0", "-F", *self.options]
        command += ["-n", str(message_count(self.size, self.messages))]
        command += ["--output=latency"] if latency else ["--output=message_rate", "--noPeak"]
        if "atomic" not in self.name:
            command += ["-s", str(self.size)]

        last_line = run_pair(setup, launcher, command).strip().rpartition("\n")[2]
        value = figure(last_line, self.name)
        return value * 1000 if latency else 1000 / value


@dataclass(frozen=True)
class Ucx:
    """A test of ucx_perftest over shared memory. Its message rate has the most digits."""

    test: str
    size: int
    messages: int = 200_000

    @property
    def name(self) -> str:
        return f"UCX {self.test}"

    def take(self, setup: Setup) -> float:
        count = message_count(self.size, self.messages)
        command = ["ucx_perftest", "-t", self.test, "-s", str(self.size), "-f", "-v"]
        command += ["-n", str(count), "-w", str(count // 10)]

        output = run_pair(setup, ["env", "UCX_TLS=sm,self"], command)
        for result in csv.DictReader(output.splitlines()[-2:]):
            return 1e9 / figure(result.get("overall_mr") or output, self.name)
        raise Failure(f"{self.name}: expected a table, got {output!r}")


def default_cpus() -> tuple[int, int]:
    """Two allowed CPUs, on different cores if there are such."""
    first, *others = sorted(os.sched_getaffinity(0))
    if not others:
        raise Failure("the benchmark needs two CPUs")

    def core(cpu: int) -> str:
        path = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        return path.read_text() if path.exists() else str(cpu)

    return first, next((cpu for cpu in others if core(cpu) != core(first)), others[0])
