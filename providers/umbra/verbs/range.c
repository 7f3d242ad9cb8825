// SPDX-License-Identifier: MIT
#include "verbs/range.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>

#include "device/maps.h"
#include "device/sys.h"
#include "device/util.h"

/* Linux 5.14; older headers lack them. */
#define POPULATE_READ 22
#define POPULATE_WRITE 23

/* Faulting in more than this takes longer than reading the maps, and commits the memory. */
#define POPULATE_MAX (16u << 20)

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
	return maps_allow(AT_FDCWD, "/proc/self/maps", start, end, write);
}
