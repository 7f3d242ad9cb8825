// SPDX-License-Identifier: MIT
#include "verbs/range.h"

#include <errno.h>
#include <fcntl.h>

/* Linux 5.14; older headers lack them. */
#define POPULATE_READ 22
#define POPULATE_WRITE 23

#define MAPS "/proc/self/maps"

/* Returns 0, EFAULT, or EINVAL: that stands for a protection, or for a kernel without the call. */
static int populate(void *addr, size_t length, bool write)
{
	uintptr_t start = (uintptr_t)addr & ~(uintptr_t)(getpagesize() - 1);

	if (!syscall(SYS_madvise, start, (uintptr_t)addr + length - start,
		     write ? POPULATE_WRITE : POPULATE_READ))
		return 0;
	return errno == EFAULT ? EFAULT : EINVAL;
}

bool umbra_range_populate(void *addr, size_t length, bool write)
{
	int err = populate(addr, length, write);

	return !err || (err == EINVAL && maps_allow(AT_FDCWD, MAPS, (uintptr_t)addr,
						    (uintptr_t)addr + length, write, NULL));
}

bool umbra_range_inspect(struct umbra_context *ctx, void *addr, size_t length, uint32_t access,
			 struct mapping *mapping)
{
	bool write = access & IBV_ACCESS_LOCAL_WRITE;
	uint64_t start = (uintptr_t)addr;
	int err;

	mapping->shared = false;
	err = ctx->maps_fd < 0 ? ENOTTY :
				 maps_query(ctx->maps_fd, start, start + length, write, mapping);
	if (err == EFAULT)
		return false;

	/*
	 * Reading the text is slow, and a small region gains little from the direct path. But atomics
	 * on one word must all take the same path.
	 */
	if (err && length <= (size_t)getpagesize() && !(access & IBV_ACCESS_REMOTE_ATOMIC))
		return umbra_range_populate(addr, length, write);
	if (err && !maps_allow(AT_FDCWD, MAPS, start, start + length, write, mapping))
		return false;

	/* A page past a file's end, or one that its disk has no room for, would kill a peer. */
	if (mapping->inode && (mapping->shared || length <= (size_t)getpagesize() * 4096) &&
	    populate(addr, length, write) == EFAULT)
		return false;
	mapping->shared &= mapping->start <= start;
	return true;
}
