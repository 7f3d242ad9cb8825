# SPDX-License-Identifier: MIT
"""The things that can be measured. Most give nanoseconds for one operation or message."""

import json
import math
import os
import re
import select
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, Protocol

LOOPBACK = "127.0.0.1"
TIMEOUT_S = 60


class Failure(Exception):
    """A program did not give a figure."""


@dataclass(frozen=True)
class Setup:
    build: Path
    fabric: Path
    cpus: tuple[int, int]
    direct: str = "on"
    two_hosts: bool = False  # a server runs on the second, and its client on the first

    def umbra(self, *arguments: str) -> list[str]:
        settings = (f"UMBRA_DIR={self.fabric}", f"UMBRA_DIRECT={self.direct}")
        return ["env", *settings, str(self.build / "bin/umbra"), *arguments]

    def probe(self, name: str, amount: int) -> list[str]:
        return [str(self.build / "bench/probe"), name, *map(str, (amount, *self.cpus))]


class Measure(Protocol):
    @property
    def name(self) -> str:
        """What the report calls it."""

    def take(self, setup: Setup) -> float:
        """Returns nanoseconds or a count, or raises Failure."""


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

    def printed(self) -> str:
        """The output so far. It leaves the file's offset alone, which the program shares."""
        return os.pread(self.output.fileno(), 4096, 0).decode(errors="replace")

    def wait_until(self, ready: Callable[[], object], what: str) -> None:
        deadline = time.monotonic() + TIMEOUT_S
        while not ready():
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise self.failure(f"did not {what}")
            time.sleep(0.005)


@contextmanager
def running(command: Sequence[str]) -> Iterator[Program]:
    program = Program(command)
    with program.output, program.errors, program.process:
        try:
            yield program
        finally:
            program.process.kill()


def output_of(command: Sequence[str]) -> str:
    with running(command) as program:
        return program.finish()


def listening(port: int) -> bool:
    tables = (Path("/proc/net", name) for name in ("tcp", "tcp6"))
    sockets = (row.split() for t in tables if t.exists() for row in t.read_text().splitlines())
    return any(fields[1].endswith(f":{port:04X}") and fields[3] == "0A" for fields in sockets)


def run_pair(setup: Setup, launcher: Sequence[str], command: Sequence[str]) -> str:
    """Runs a server and its client, each on its own CPU, and returns what the client prints.

    In the command, {cpu} stands for that CPU's number.
    """
    with socket.socket() as spare:
        spare.bind((LOOPBACK, 0))
        port = spare.getsockname()[1]

    def side(cpu: int) -> list[str]:
        words = (word.replace("{cpu}", str(cpu)) for word in command)
        return [*launcher, "taskset", "-c", str(cpu), *words, "-p", str(port)]

    there = setup.umbra("run", "--host", "2", "--") if setup.two_hosts else []
    with running([*there, *side(setup.cpus[1])]) as server:
        # It watches the socket table: a trial connection would be taken for the client.
        server.wait_until(lambda: listening(port), f"listen on port {port}")
        with running([*side(setup.cpus[0]), "host2" if there else LOOPBACK]) as client:
            output = client.finish()
        server.finish()
    return output


def figure(text: str, source: str, zero_counts: bool = False) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not (0 < value < math.inf or zero_counts and value == 0):
        raise Failure(f"{source}: expected a positive number, got {text.strip()!r}")
    return value


def message_count(size: int, most: int) -> int:
    """Enough messages for tens of milliseconds."""
    return min(most, 2**30 // size)


@dataclass(frozen=True)
class Probe:
    """One of probe.c's. The amount is in bytes, threads or pools, as the probe has it."""

    name: str
    amount: int = 1

    def take(self, setup: Setup) -> float:
        return figure(output_of(setup.probe(self.name, self.amount)), self.name)


@dataclass(frozen=True)
class DeviceProbe:
    """One of probe.c's that uses the device. The amount is a number of repetitions."""

    probe: str
    amount: int = 1
    pooled: bool = True

    @property
    def name(self) -> str:
        return self.probe if self.pooled else f"{self.probe}, pooling off"

    def take(self, setup: Setup) -> float:
        setting = ["-u", "UMBRA_POOLS"] if self.pooled else ["UMBRA_POOLS=off"]
        command = setup.umbra("run", "env", *setting, *setup.probe(self.probe, self.amount))
        return figure(output_of(command), self.name, zero_counts=self.amount > 1)


@dataclass(frozen=True)
class Direct:
    """Another measure, with a setting of UMBRA_DIRECT."""

    setting: str
    measure: Measure

    @property
    def name(self) -> str:
        return f"{self.measure.name}, direct path {self.setting}"

    def take(self, setup: Setup) -> float:
        return self.measure.take(replace(setup, direct=self.setting))


@dataclass(frozen=True)
class OneCore:
    """Another measure, with both of its ends on one CPU."""

    measure: Measure

    @property
    def name(self) -> str:
        return f"{self.measure.name}, one core"

    def take(self, setup: Setup) -> float:
        return self.measure.take(replace(setup, cpus=(setup.cpus[0], setup.cpus[0])))


@dataclass(frozen=True)
class Instructions:
    """What callgrind counts for a message of stream.c, at both ends, the probe included."""

    way: str
    name: str = "callgrind"
    messages: ClassVar[int] = 8192

    def count(self, setup: Setup, messages: int) -> float:
        with tempfile.NamedTemporaryFile("r") as profile:
            callgrind = ("valgrind", "--tool=callgrind", f"--callgrind-out-file={profile.name}")
            output_of(setup.umbra("run", *callgrind, *setup.probe(f"alone/{self.way}", messages)))
            found = re.search(r"^summary: (\d+)", Path(profile.name).read_text(), re.MULTILINE)
        return figure(found[1] if found else "", self.name)

    def take(self, setup: Setup) -> float:
        fewer, more = (self.count(setup, n * self.messages) for n in (1, 2))
        return (more - fewer) / self.messages


@dataclass(frozen=True)
class OldKernelProbe:
    """One of probe.c's that uses the device, without the calls that came after a Linux release."""

    name: str
    amount: int
    release: str

    def take(self, setup: Setup) -> float:
        launcher = (str(setup.build / "tests/system/oldkernel/as-on-linux"), self.release)
        command = setup.umbra("run", *launcher, *setup.probe(self.name, self.amount))
        return figure(output_of(command), self.name)


@contextmanager
def own_fabric(setup: Setup) -> Iterator[Setup]:
    """For a measure that must neither find what others have left, nor leave them anything."""
    with tempfile.TemporaryDirectory(dir=setup.fabric.parent) as fabric:
        yield replace(setup, fabric=Path(fabric))


@dataclass(frozen=True)
class FreshProbe:
    """One of probe.c's in a fabric of its own, whose tables nothing else has grown."""

    name: str
    amount: int = 1

    def take(self, setup: Setup) -> float:
        with own_fabric(setup) as fresh:
            output = output_of(fresh.umbra("run", *fresh.probe(self.name, self.amount)))
        return figure(output, self.name, zero_counts=True)


@dataclass(frozen=True)
class ObjectCall:
    """The CPU time of one call in a life of lives.c, among so many objects.

    A run of the probe times all of a life's calls, and each figure of it is used once.
    """

    life: str
    call: str
    objects: int
    unused: ClassVar[dict[tuple[str, int], dict[str, str]]] = {}

    @property
    def name(self) -> str:
        return f"among {self.objects}"

    def take(self, setup: Setup) -> float:
        figures = self.unused.setdefault((self.life, self.objects), {})
        if self.call not in figures:
            with own_fabric(setup) as fresh:
                probe = fresh.probe(f"objects/{self.life}", self.objects)
                output = output_of(fresh.umbra("run", *probe))
            figures.update({call: cost for call, cost in map(str.split, output.splitlines())})
        return figure(figures.pop(self.call, ""), f"{self.life}/{self.call}")


@dataclass(frozen=True)
class Start:
    """`umbra run -- ibv_devinfo`, from its start to its exit."""

    warm: bool
    name: str = "ibv_devinfo"

    def take(self, setup: Setup) -> float:
        with own_fabric(setup) as fresh:
            command = fresh.umbra("run", "--", self.name)
            if self.warm:
                output_of(command)
            start = time.perf_counter_ns()
            with running(command) as program:
                exited = os.pidfd_open(program.process.pid)
                select.select([exited], [], [], TIMEOUT_S)
                elapsed = time.perf_counter_ns() - start
                os.close(exited)
                if "umbra0" not in program.finish():
                    raise program.failure("found no device")
        return elapsed


@dataclass(frozen=True)
class IdleKeys:
    """How many of a process's idle keys are left after two aging periods of a second."""

    keys: int
    name: str = "idle_keys"

    def take(self, setup: Setup) -> float:
        with own_fabric(setup) as fresh:
            return self.take_in(fresh)

    def take_in(self, setup: Setup) -> float:
        def queued() -> int:
            rows = json.loads(output_of(setup.umbra("show", "pools", "--json")))
            return sum(row["queued"] for row in rows if row["key"] == "mr" and not row["in_use"])

        with running(setup.umbra("run", *setup.probe(self.name, self.keys))) as probe:
            probe.wait_until(lambda: queued() >= self.keys, "fill its pool")
            output_of(setup.umbra("pools", "aging", "1"))
            time.sleep(2.1)
            left = queued()
            if probe.process.poll() is not None:
                raise probe.failure("ended early")
            return left


@dataclass(frozen=True)
class Blockio:
    """Random reads by examples/blockio. The probe tcp_blockio has the same disk and depths."""

    size: int
    name: str = "blockio"

    def take(self, setup: Setup) -> float:
        def side(cpu: int, *arguments: object) -> list[str]:
            program = setup.build / "examples/blockio/blockio"
            return setup.umbra("run", "taskset", "-c", *map(str, (cpu, program, *arguments)))

        depth = 16 if self.size < 65536 else 4
        options = ("-b", self.size, "-d", depth, "-n", message_count(self.size, 20_000))
        with tempfile.NamedTemporaryFile() as disk:
            disk.write(bytes(64 << 20))
            disk.flush()
            with running(side(setup.cpus[1], "serve", LOOPBACK, 0, disk.name)) as server:
                server.wait_until(server.printed, "listen")
                port = server.printed().split()[-1]
                output = output_of(side(setup.cpus[0], "bench", *options, LOOPBACK, port))
        found = re.search(r"(\d+) IOPS", output)
        return 1e9 / figure(found[1] if found else output, self.name)


@dataclass(frozen=True)
class Perftest:
    """A stock perftest program on Umbra: the mean latency, or the inverse of the message rate."""

    name: str
    size: int
    options: tuple[str, ...] = ()
    messages: int = 200_000
    shared: bool = False  # each side's buffer is a mapping of a file

    def take(self, setup: Setup) -> float:
        if not self.shared:
            return self.take_with(setup)
        with tempfile.TemporaryDirectory(dir="/dev/shm") as files:
            for cpu in setup.cpus:
                Path(files, str(cpu)).write_bytes(bytes(2 * self.size + 65536))
            return self.take_with(setup, f"--mmap={files}/{{cpu}}")

    def take_with(self, setup: Setup, *options: str) -> float:
        latency = self.name.endswith("_lat")
        launcher = setup.umbra("run", "--")
        command = [self.name, "-d", "umbra0", "-F", *self.options, *options]
        command += ["-n", str(message_count(self.size, self.messages))]
        command += ["--output=latency"] if latency else ["--output=message_rate", "--noPeak"]
        if "atomic" not in self.name:
            command += ["-s", str(self.size)]

        last_line = run_pair(setup, launcher, command).strip().rpartition("\n")[2]
        value = figure(last_line, self.name)
        return value * 1000 if latency else 1000 / value


def default_cpus() -> tuple[int, int]:
    """Two allowed CPUs, on different cores if there are such."""
    first, *others = sorted(os.sched_getaffinity(0))
    if not others:
        raise Failure("the benchmark needs two CPUs")

    def core(cpu: int) -> str:
        path = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        return path.read_text() if path.exists() else str(cpu)

    return first, next((cpu for cpu in others if core(cpu) != core(first)), others[0])
