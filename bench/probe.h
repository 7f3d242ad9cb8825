/* SPDX-License-Identifier: MIT */
/* A probe times one operation, and returns the nanoseconds that it takes. */
#ifndef BENCH_PROBE_H
#define BENCH_PROBE_H

#include <stdbool.h>
#include <stddef.h>

/* Performs the operation @count times. */
typedef void repeat_fn(void *arg, size_t count);

/* Makes the compiler assume that @pointer's memory is used, so the work on it stays. */
static inline void keep(void *pointer)
{
	__asm__ volatile("" : : "r"(pointer) : "memory");
}

/* Unless @ok, reports @what with errno and exits. */
void require(bool ok, const char *what);

/* Page-aligned memory whose pages are present. It lasts as long as the process. */
void *buffer(size_t size);

/* Times ever longer runs, of which the short ones warm up, until one is long enough. */
double time_each(repeat_fn *repeat, void *arg);

/* Repeats an operation on the second CPU until the process exits; @arg must last as long. */
void start_partner(repeat_fn *repeat, void *arg);

double probe_cache_line(size_t unused);
double probe_memcpy(size_t size);
double probe_syscall(size_t unused);
double probe_vm_writev(size_t size);

double probe_tcp_lat(size_t size);
double probe_tcp_bw(size_t size);

double probe_malloc(size_t threads);
double probe_frmr_pop(size_t threads);
double probe_frmr_get(size_t pools);

#endif
