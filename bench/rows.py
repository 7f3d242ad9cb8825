# SPDX-License-Identifier: MIT
"""What is measured, beside what, and to which target. To add a row, add a line to ROWS."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from cluster import ClusterMemory, ClusterStart, TwoHosts
from measures import (
    Blockio,
    DeviceProbe,
    Direct,
    FreshProbe,
    IdleKeys,
    Instructions,
    Measure,
    ObjectCall,
    OldKernelProbe,
    OneCore,
    Perftest,
    Probe,
    Start,
)
from peers import Allreduce, Pingpong, Ucx
from wire import Link, WirePerftest, WireProbe

KIB = 1024
MIB = 1024 * KIB


@dataclass(frozen=True)
class Row:
    """A ratio is the subject's figure over the baseline's.

    Figures are times, and a target is the largest ratio that meets it. In a row that has
    stream_size they are rates of messages of that many bytes, and a target is the least ratio.
    A row that has counted gives a number of those. Without a baseline, a target is for the figure.
    """

    name: str
    subject: Measure
    baseline: Measure | None = None
    target: float | None = None
    stream_size: int | None = None
    counted: str | None = None

    def figure(self, nanoseconds: float) -> float:
        if not self.stream_size:
            return nanoseconds
        return (self.stream_size if self.unit == "GB/s" else 1000) / nanoseconds

    @property
    def unit(self) -> str:
        if not self.stream_size:
            return self.counted or "ns"
        return "GB/s" if self.stream_size >= KIB else "Mmsg/s"

    def met_by(self, ratio: float) -> bool | None:
        if self.target is None:
            return None
        return ratio >= self.target if self.stream_size else ratio <= self.target


def size_name(size: int) -> str:
    scale, suffix = (MIB, "M") if size >= MIB else (KIB, "K") if size >= KIB else (1, "")
    return f"{size // scale}{suffix}"


def stream(
    name: str,
    size: int,
    subject: Measure,
    baseline: Measure | None = None,
    target: float | None = None,
) -> Row:
    return Row(f"{name}/{size_name(size)}", subject, baseline, target, size)


def vm_writev(size: int) -> Probe:
    return Probe("process_vm_writev", size)


def shared(program: str, size: int) -> Perftest:
    return Perftest(program, size, shared=True)


def slow(program: str, *options: str) -> Perftest:
    """A latency of microseconds needs fewer messages."""
    return Perftest(program, 8, options, messages=10_000)


def by_address(program: str, size: int) -> Direct:
    return Direct("off", Perftest(program, size))


def slow_by_address(program: str) -> Direct:
    return Direct("off", slow(program))


def writes_by_address(*options: str) -> Direct:
    return Direct("off", Perftest("ib_write_bw", 8, options, messages=64_000))


def use_once(size: int) -> Row:
    probe = DeviceProbe("use_once", size)
    return Row(f"reg_mr/use_once/{size_name(size)}", probe, Direct("off", probe), target=1.25)


def sends(way: str) -> DeviceProbe:
    return DeviceProbe(f"stream/{way}", 10**6)


def ucx_over_umbra(test: str) -> Ucx:
    return Ucx(test, 8, over_umbra=True)


def wire_write(link: Link) -> WirePerftest:
    return WirePerftest("ib_write_bw", MIB, 100 if link.cut else 500, link)


def among_many(life: str, call: str) -> Row:
    many = FEWER_OBJECTS.get(life, 10_000)
    subject, baseline = (ObjectCall(life, call, objects) for objects in (many, many // 10))
    return Row(f"objects/{life}/{call}", subject, baseline, target=1.5)


def on_old_kernel(release: str, memory: str) -> Row:
    subject = OldKernelProbe(f"reg_{memory}", 10_000, release)
    return Row(f"reg_mr/linux_{release}/{memory}", subject, DeviceProbe(subject.name), target=5)


# The lives of lives.c, and their calls.
LIVES = {
    "pd": "alloc dealloc",
    **dict.fromkeys(("mr", "mr_in_file"), "reg rereg dereg"),
    **dict.fromkeys(("mw1", "mw2"), "reg alloc bind destroy_qp dealloc dereg"),
    "dm": "alloc reg dereg free",
    "cq": "create resize destroy",
    "channel": "create create_cq destroy_cq destroy",
    **dict.fromkeys(("rc", "uc", "ud", "xrc_send"), "create init rtr rts sqd err reset destroy"),
    "xrc_recv": "create init rtr open close err reset destroy",
    "srq": "create modify destroy",
    "xrcd": "open close",
    **dict.fromkeys(("xrc_srq", "ah", "cm_channel"), "create destroy"),
    "multicast": "attach detach",
    "cm_id": "create bind listen destroy",
    **dict.fromkeys(("polled", "staged", "cq_events"), "dereg destroy_qp destroy_cq"),
    "async_events": "err destroy",
    "cm_events": "resolve migrate destroy",
}
# Where the device holds fewer than 10,000.
FEWER_OBJECTS = {"mr_in_file": 1000, "srq": 4000, "xrc_srq": 4000, "xrcd": 4000}

SEND = Perftest("ib_send_lat", 8)
WIRE_SEND = WirePerftest("ib_send_lat", 8, 5000, options=("-e",))
JUMBO = Link(mtu=9000)
CUT = Link(cut=True)
COPIERS: dict[str, Measure] = {
    "memcpy": Probe("memcpy", 64 * KIB),
    "ucx": Ucx("ucp_put_bw", 64 * KIB),
}
QPS = (1000, 10_000)
LARGE = (4 * KIB, 64 * KIB, MIB)
SIZES = (8, 256, KIB, 4 * KIB, 16 * KIB, 64 * KIB, 256 * KIB, MIB)
TRANSPORTS = {"srq": ("--use-srq",), "uc": ("-c", "UC"), "ud": ("-c", "UD"), "xrc": ("-c", "XRC")}
WAYS = (*TRANSPORTS, "two_sges", "extended", "64_qps")

MANY_MRS = 200_000

# What counts as no growth, for a process and the daemon together.
FLAT_KIB = 1024

ROWS = (
    Row("floor/cache_line", Probe("cache_line")),
    Row("floor/syscall", Probe("syscall")),
    Row("floor/vm_writev/8", vm_writev(8)),
    *(stream("floor/vm_writev", size, vm_writev(size)) for size in LARGE),
    *(stream("floor/memcpy", size, Probe("memcpy", size)) for size in LARGE),
    Row("send_lat/8", SEND, Ucx("tag_lat", 8), target=1 / 1.25),
    Row("send_lat/8/calls", DeviceProbe("send_syscalls", 10**4), target=0, counted="calls"),
    Row("send_lat/8/events", slow("ib_send_lat", "-e"), Probe("tcp_lat", 8), target=1),
    *(stream("send_bw", n, Perftest("ib_send_bw", n), Ucx("tag_bw", n), 1.25) for n in SIZES),
    *(
        Row(f"send_lat/{name}/8", Perftest("ib_send_lat", 8, how), SEND, 1.25)
        for name, how in TRANSPORTS.items()
    ),
    *(stream(f"send_rate/{way}", 8, sends(way), sends("rc"), 0.75) for way in WAYS),
    *(Row(f"instructions/{way}", Instructions(way), counted="each") for way in ("rc", *WAYS)),
    Row("ucx/tag_lat/8", ucx_over_umbra("tag_lat"), Ucx("tag_lat", 8), target=1.5),
    stream("ucx/tag_bw", 8, ucx_over_umbra("tag_bw"), Ucx("tag_bw", 8), 0.6),
    Row("ucx/put_lat/8", Direct("all", ucx_over_umbra("ucp_put_lat")), Ucx("ucp_put_lat", 8), 3),
    *(
        Row(f"one_core/{size_name(n)}", OneCore(Pingpong(n)), OneCore(Probe("tcp_lat", n)), 1)
        for n in (8, 4 * KIB)
    ),
    Row("allreduce/8_ranks", Allreduce(over_umbra=True), Allreduce(over_umbra=False), target=1),
    Row("write_lat/shared/8", shared("ib_write_lat", 8), Ucx("ucp_put_lat", 8), target=1),
    *(
        stream(f"{verb}_bw/shared/{name}", 64 * KIB, shared(f"ib_{verb}_bw", 64 * KIB), other, 0.95)
        for verb in ("write", "read")
        for name, other in COPIERS.items()
    ),
    Row("atomic_lat/shared/8", shared("ib_atomic_lat", 8), vm_writev(8), target=1),
    Row("write_lat/8", Perftest("ib_write_lat", 8), Ucx("ucp_put_lat", 8), target=1.25),
    Row("write_lat/8/calls", DeviceProbe("write_syscalls", 10**4), target=0, counted="calls"),
    *(
        stream("write_bw", n, Perftest("ib_write_bw", n), Ucx("ucp_put_bw", n), target)
        for n, target in ((8, 0.7), (4 * KIB, 0.85), (64 * KIB, 0.85))
    ),
    *(
        Row(f"{verb}_lat/8", Perftest(f"ib_{verb}_lat", 8), shared(f"ib_{verb}_lat", 8), 1.1)
        for verb in ("read", "atomic")
    ),
    *(use_once(size) for size in LARGE),
    Row("write_lat/off/8", slow_by_address("ib_write_lat"), vm_writev(8), target=1.5),
    Row("read_lat/off/8", slow_by_address("ib_read_lat"), vm_writev(8)),
    Row("atomic_lat/off/8", slow_by_address("ib_atomic_lat"), vm_writev(8), target=4),
    stream("write_bw/off/list", 8, writes_by_address("-l", "16"), writes_by_address(), 4),
    *(
        stream(f"{verb}_bw/off", MIB, by_address(f"ib_{verb}_bw", MIB), vm_writev(MIB), 0.95)
        for verb in ("write", "read")
    ),
    *(stream("send_bw/off", n, by_address("ib_send_bw", n), Ucx("tag_bw", n)) for n in LARGE),
    *(
        Row(f"{name}/10000_vs_1", FreshProbe(name, 10_000), FreshProbe(name), target=1.2)
        for name in ("empty_poll", "send")
    ),
    *(among_many(life, call) for life, calls in LIVES.items() for call in calls.split()),
    *(Row(f"preload/{call}", DeviceProbe(call), Probe(call), 1.05) for call in ("write", "stat")),
    Row("hosts/send_lat/8", TwoHosts(SEND), SEND, target=1.1),
    Row("hosts/256/start", ClusterStart(256), target=2e9),
    Row("hosts/256/memory", ClusterMemory(256), target=64, counted="MiB"),
    Row("start/cold", Start(warm=False), target=50e6),
    Row("start/warm", Start(warm=True), target=10e6),
    *(Row(f"memory/qp/{n}", FreshProbe("qp_memory", n), None, 16, counted="KiB") for n in QPS),
    *(Row(f"memory/process/{n}", FreshProbe("process_memory", n), counted="KiB") for n in (8, 80)),
    Row("memory/cq/1000", FreshProbe("cq_memory", 1000), target=128, counted="MiB"),
    Row("memory/mlockall", FreshProbe("locked_memory", 200), target=64, counted="MiB"),
    Row("memory/daemon", FreshProbe("daemon_memory"), target=5e6 // KIB, counted="KiB"),
    Row("memory/show/tool", FreshProbe("show_memory", MANY_MRS), None, 64 * KIB, counted="KiB"),
    Row("memory/show/growth", FreshProbe("show_growth", MANY_MRS), None, FLAT_KIB, counted="KiB"),
    *(Row(f"stall/{w}", FreshProbe(f"{w}_stall", MANY_MRS), target=5e6) for w in ("show", "close")),
    Row("idle/daemon_cpu", FreshProbe("daemon_cpu"), target=0),
    Row("frmr/1_thread", Probe("frmr_pop_push", 1), Probe("malloc_free", 1), target=1.5),
    Row("frmr/2_threads", Probe("frmr_pop_push", 2), Probe("malloc_free", 2), target=1.5),
    Row("frmr/10000_vs_10", Probe("frmr_get_put", 10_000), Probe("frmr_get_put", 10), target=4),
    Row("reg_mr/syscall", DeviceProbe("reg_mr"), Probe("syscall"), target=8),
    Row("reg_mr/unpooled", DeviceProbe("reg_mr"), DeviceProbe("reg_mr", pooled=False), target=0.2),
    *(on_old_kernel(n, kind) for n in ("4.18", "5.14") for kind in ("private", "shared")),
    Row("reg_mr/1M/growth", DeviceProbe("reg_mr_memory", 10**6), target=FLAT_KIB, counted="KiB"),
    Row("reg_mr/1000/aged", IdleKeys(1000), target=0, counted="left"),
    Row("fast_reg", DeviceProbe("fast_reg"), Probe("syscall")),
    Row("fast_reg/10000", DeviceProbe("fast_reg_syscalls", 10**4), target=0, counted="calls"),
    Row("qp/create_destroy", DeviceProbe("create_qp", 1000), target=13.4e3),
    Row("connect/1000", DeviceProbe("connect", 1000), target=4e5),
    Row("connect/1000/channels", DeviceProbe("connect_channels", 1000), target=1e6),
    Row("connect/1000/growth", DeviceProbe("connect_memory", 1000), target=FLAT_KIB, counted="KiB"),
    Row("connect/1000/fds", DeviceProbe("connect_descriptors", 1000), target=0, counted="more"),
    *(stream("blockio", n, Blockio(n), Probe("tcp_blockio", n), target=1) for n in (4 * KIB, MIB)),
    stream("wire/write_bw", MIB, wire_write(Link()), WireProbe("tcp_bw", MIB), 0.8),
    stream("wire/write_bw/jumbo", MIB, wire_write(JUMBO), WireProbe("tcp_bw", MIB, JUMBO)),
    stream("wire/write_bw/cut", MIB, wire_write(CUT), WireProbe("tcp_bw", MIB, CUT)),
    Row("wire/send_lat/8/events", WIRE_SEND, WireProbe("tcp_lat", 8), target=3),
    stream("wire/loss", MIB, wire_write(Link(loss_percent=1)), wire_write(Link()), 0.5),
    stream("wire/loss/cut", MIB, wire_write(Link(cut=True, loss_percent=1)), wire_write(CUT), 0.5),
)

SWEEP_SIZES = (8, 64, 512, 4 * KIB, 32 * KIB, 256 * KIB, MIB)


def latencies(name: str, measure: Callable[[int], Measure]) -> list[Row]:
    return [Row(f"sweep/latency/{name}/{size_name(n)}", measure(n)) for n in SWEEP_SIZES]


def bandwidths(name: str, measure: Callable[[int], Measure]) -> list[Row]:
    return [stream(f"sweep/bandwidth/{name}", n, measure(n)) for n in SWEEP_SIZES]


# The plot's panels, and their curves.
SWEEP = {
    "latency": {
        "Umbra, ib_send_lat": latencies("umbra", partial(Perftest, "ib_send_lat", messages=20_000)),
        "UCX, tag_lat": latencies("ucx", partial(Ucx, "tag_lat", messages=20_000)),
        "TCP over loopback": latencies("tcp", partial(Probe, "tcp_lat")),
    },
    "bandwidth": {
        "Umbra, ib_send_bw": bandwidths("umbra", partial(Perftest, "ib_send_bw")),
        "UCX, tag_bw": bandwidths("ucx", partial(Ucx, "tag_bw")),
        "TCP over loopback": bandwidths("tcp", partial(Probe, "tcp_bw")),
    },
}
