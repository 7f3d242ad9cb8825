# SPDX-License-Identifier: MIT
"""Fabrics of several hosts."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from measures import Measure, Setup, figure, output_of, own_fabric

MOST_DEVICES = 8


@contextmanager
def fabric_up(setup: Setup, hosts: int, devices: int) -> Iterator[Setup]:
    with own_fabric(setup) as fresh:
        output_of(fresh.umbra("up", "--hosts", str(hosts), "--devices", str(devices)))
        try:
            yield fresh
        finally:
            output_of(fresh.umbra("down"))


@dataclass(frozen=True)
class ClusterStart:
    """From `umbra up` until a program on the last host has listed its devices."""

    hosts: int
    name: str = "umbra up"

    def take(self, setup: Setup) -> float:
        start = time.perf_counter_ns()
        with fabric_up(setup, self.hosts, MOST_DEVICES) as cluster:
            output_of(cluster.umbra("run", "--host", str(self.hosts), "ibv_devinfo"))
            return time.perf_counter_ns() - start


@dataclass(frozen=True)
class ClusterMemory:
    """The MiB of an idle fabric: the daemon's, and those of its directory, which may be a tmpfs."""

    hosts: int
    name: str = "umbrad and its files"

    def take(self, setup: Setup) -> float:
        with fabric_up(setup, self.hosts, MOST_DEVICES) as cluster:
            pid = (cluster.fabric / "lock").read_text().strip()
            found = re.search(r"^VmRSS:\s*(\d+)", Path("/proc", pid, "status").read_text(), re.M)
            files = output_of(["du", "-sk", str(cluster.fabric)]).split()[0]
        return (figure(found[1] if found else "", self.name) + figure(files, "du")) / 1024


@dataclass(frozen=True)
class TwoHosts:
    """Another measure of a server and its client, each on a host of its own."""

    measure: Measure

    @property
    def name(self) -> str:
        return f"{self.measure.name}, two hosts"

    def take(self, setup: Setup) -> float:
        with fabric_up(setup, 2, 1) as cluster:
            return self.measure.take(replace(cluster, two_hosts=True))
