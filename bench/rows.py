# SPDX-License-Identifier: MIT
"""What is measured, beside what, and to which target. To add a row, add a line to ROWS."""

from dataclasses import dataclass

from measures import Blockio, DeviceProbe, IdleKeys, Measure, Perftest, Probe, Ucx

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


def stream(
    name: str,
    size: int,
    subject: Measure,
    baseline: Measure | None = None,
    target: float | None = None,
) -> Row:
    scale, suffix = (MIB, "M") if size >= MIB else (KIB, "K") if size >= KIB else (1, "")
    return Row(f"{name}/{size // scale}{suffix}", subject, baseline, target, size)


def vm_writev(size: int) -> Probe:
    return Probe("process_vm_writev", size)


LARGE = (4 * KIB, 64 * KIB, MIB)
SIZES = (8, *LARGE)

# What counts as no growth, for a process and the daemon together.
FLAT_KIB = 1024

ROWS = (
    Row("floor/cache_line", Probe("cache_line")),
    Row("floor/syscall", Probe("syscall")),
    Row("floor/vm_writev/8", vm_writev(8)),
    *(stream("floor/vm_writev", size, vm_writev(size)) for size in LARGE),
    *(stream("floor/memcpy", size, Probe("memcpy", size)) for size in LARGE),
    Row("send_lat/8", Perftest("ib_send_lat", 8), Ucx("tag_lat", 8), target=1.5),
    Row("send_lat/8/tcp", Perftest("ib_send_lat", 8), Probe("tcp_lat", 8)),
    Row("write_lat/8", Perftest("ib_write_lat", 8), vm_writev(8), target=2),
    Row("read_lat/8", Perftest("ib_read_lat", 8), vm_writev(8)),
    Row("atomic_lat/8", Perftest("ib_atomic_lat", 8, messages=5000), vm_writev(8)),
    *(stream("send_bw", size, Perftest("ib_send_bw", size), Ucx("tag_bw", size)) for size in SIZES),
    stream("send_bw/tcp", MIB, Perftest("ib_send_bw", MIB), Probe("tcp_bw", MIB)),
    *(stream("write_bw", size, Perftest("ib_write_bw", size), vm_writev(size)) for size in SIZES),
    *(stream("read_bw", size, Perftest("ib_read_bw", size), vm_writev(size)) for size in SIZES),
    Row("frmr/1_thread", Probe("frmr_pop_push", 1), Probe("malloc_free", 1), target=1.5),
    Row("frmr/2_threads", Probe("frmr_pop_push", 2), Probe("malloc_free", 2), target=1.5),
    Row("frmr/10000_vs_10", Probe("frmr_get_put", 10_000), Probe("frmr_get_put", 10), target=4),
    Row("reg_mr/syscall", DeviceProbe("reg_mr"), Probe("syscall"), target=8),
    Row("reg_mr/unpooled", DeviceProbe("reg_mr"), DeviceProbe("reg_mr", pooled=False), target=0.2),
    Row("reg_mr/1M/growth", DeviceProbe("reg_mr_memory", 10**6), target=FLAT_KIB, counted="KiB"),
    Row("reg_mr/1000/aged", IdleKeys(1000), target=0, counted="left"),
    Row("fast_reg", DeviceProbe("fast_reg"), Probe("syscall")),
    Row("fast_reg/10000", DeviceProbe("fast_reg_syscalls", 10**4), target=0, counted="calls"),
    Row("connect/1000", DeviceProbe("connect", 1000), target=1e6),
    Row("connect/1000/channels", DeviceProbe("connect_channels", 1000), target=1e6),
    Row("connect/1000/growth", DeviceProbe("connect_memory", 1000), target=FLAT_KIB, counted="KiB"),
    Row("connect/1000/fds", DeviceProbe("connect_descriptors", 1000), target=0, counted="more"),
    *(stream("blockio", n, Blockio(n), Probe("tcp_blockio", n), target=1) for n in (4 * KIB, MIB)),
)
