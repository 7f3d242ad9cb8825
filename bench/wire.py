# SPDX-License-Identifier: MIT
"""Measures between two hosts: network namespaces that are joined by a veth pair."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from measures import Setup, figure, output_of, own_fabric, running

PORT = 18515
GID_INDEX = 1  # the first after loopback's


@dataclass(frozen=True)
class Host:
    holder: int  # a process in its namespace
    address: str

    def enter(self, *command: str) -> list[str]:
        return ["nsenter", f"--net=/proc/{self.holder}/ns/net", *command]

    def is_listening(self) -> bool:
        tables = (Path(f"/proc/{self.holder}/net", name) for name in ("tcp", "tcp6"))
        return any(f":{PORT:04X} " in table.read_text() for table in tables if table.exists())


@dataclass(frozen=True)
class Link:
    """A veth pair carries and loses a batch of up to 64 KiB as one, unless it is cut."""

    mtu: int = 1500
    cut: bool = False
    loss_percent: int = 0

    def __str__(self) -> str:
        return f"{self.loss_percent}% loss" if self.loss_percent else "no loss"

    def configure(self, host: Host) -> None:
        limit = " gso_max_segs 1" if self.cut else ""
        output_of(host.enter("ip", *f"address add {host.address}/24 dev net".split()))
        output_of(host.enter("ip", *f"link set dev net mtu {self.mtu}{limit} up".split()))
        # The rule is there without loss too, so that its cost is not taken for that of the loss.
        if self.cut or self.loss_percent:
            rule = f"udp dport 4791 numgen random mod 100 lt {self.loss_percent} drop"
            chain = f"chain arriving {{ type filter hook prerouting priority 0; {rule}; }};"
            output_of(host.enter("nft", f"table ip loss {{ {chain} }}"))

    @contextmanager
    def hosts(self) -> Iterator[list[Host]]:
        with ExitStack() as stack:
            hosts = []
            for number in (1, 2):
                holder = stack.enter_context(running(["unshare", "--net", "sleep", "600"]))
                pid = holder.process.pid
                holder.wait_until(
                    lambda: not os.path.samefile(f"/proc/{pid}/ns/net", "/proc/self/ns/net"),
                    "get a network namespace",
                )
                hosts.append(Host(pid, f"10.0.0.{number}"))
            pair = f"link add name net type veth peer name net netns {hosts[1].holder}"
            output_of(hosts[0].enter("ip", *pair.split()))
            for host in hosts:
                self.configure(host)
            yield hosts


@dataclass(frozen=True)
class WireProbe:
    """One of probe.c's for TCP, with the server on the second host."""

    name: str
    amount: int
    link: Link = Link()

    def take(self, setup: Setup) -> float:
        with self.link.hosts() as (near, far):
            server = (f"PROBE_NETNS=/proc/{far.holder}/ns/net", f"PROBE_ADDRESS={far.address}")
            command = near.enter("env", *server, *setup.probe(self.name, self.amount))
            return figure(output_of(command), self.name)


@dataclass(frozen=True)
class WirePerftest:
    """As Perftest, with a fabric on each host. The programs are pinned, and the daemons are not."""

    program: str
    size: int
    messages: int
    link: Link = Link()
    options: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return f"{self.program}, {self.link}"

    def take(self, setup: Setup) -> float:
        latency = self.program.endswith("_lat")
        command = [self.program, "-F", *self.options]
        command += f"-x {GID_INDEX} -p {PORT} -s {self.size} -n {self.messages}".split()
        command += ["--output=latency"] if latency else ["--output=message_rate", "--noPeak"]

        def side(host: Host, fabric: Setup, cpu: int) -> list[str]:
            launcher = fabric.umbra("run", "--wire", host.address, "taskset", "-c", str(cpu))
            return host.enter(*launcher, *command)

        with self.link.hosts() as (near, far), own_fabric(setup) as one, own_fabric(setup) as two:
            with running(side(far, two, setup.cpus[1])) as server:
                server.wait_until(far.is_listening, f"listen on port {PORT}")
                output = output_of([*side(near, one, setup.cpus[0]), far.address])
                server.finish()
        value = figure(output.strip().rpartition("\n")[2], self.program)
        return value * 1000 if latency else 1000 / value
