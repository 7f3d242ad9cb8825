// SPDX-License-Identifier: MIT
#include "verbs/range.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "device/sys.h"
#include "device/util.h"

/* Linux 5.14; older headers lack them. */
#define POPULATE_READ 22
#define POPULATE_WRITE 23

/* Faulting in more than this takes longer than reading the maps, and commits the memory. */
#define POPULATE_MAX (16u << 20)

static bool maps_allow(uintptr_t start, uintptr_t end, bool write)
{
	FILE *maps = fopen("/proc/self/maps", "rce");
	char *line = NULL;
	size_t size = 0;

	while (maps && start < end && getline(&line, &size, maps) > 0) {
		char *rest;
		uintptr_t from = strtoull(line, &rest, 16);
		uintptr_t to = strtoull(rest + 1, &rest, 16);

		if (to <= start)
			continue;
		if (from > start || rest[1] != 'r' || (write && rest[2] != 'w'))
			break;
		start = to;
	}
	free(line);
	if (maps)
		fclose(maps);
	return start >= end;
}

bool umbra_range_is_accessible(void *addr, size_t length, bool write)
{
	uintptr_t start = (uintptr_t)addr & ~(uintptr_t)(getpagesize() - 1);
	uintptr_t end = (uintptr_t)addr + length;

	if (end - start <= POPULATE_MAX) {
		if (!syscall(SYS_madvise, start, end - start,
			     write ? POPULATE_WRITE : POPULATE_READ))
			return true;
		/* EINVAL stands for a protection, but also for a kernel without the call. */
		if (errno == EFAULT)
			return false;
	}
	return maps_allow(start, end, write);
}
