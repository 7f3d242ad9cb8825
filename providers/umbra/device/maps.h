/* SPDX-License-Identifier: MIT */
/* What a maps file of /proc says about a range of addresses. */
#ifndef UMBRA_DEVICE_MAPS_H
#define UMBRA_DEVICE_MAPS_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct mapping {
	uint64_t start;
	uint64_t end;
	bool readable;
	bool writable;
	bool shared;
	uint64_t offset; /* in its file */
	dev_t device;
	ino_t inode;
	char name[512]; /* empty if it is longer */
};

/*
 * Whether all of a range is mapped readable, and writable if @write. @last, unless NULL, gets the
 * mapping that holds its end.
 */
bool maps_allow(int dir_fd, const char *path, uint64_t start, uint64_t end, bool write,
		struct mapping *last);

/*
 * The same through an open maps file, with an ioctl() of Linux 6.11 that is far quicker than the
 * text. Returns 0 if so, EFAULT if not, and another errno if it cannot tell.
 */
int maps_query(int fd, uint64_t start, uint64_t end, bool write, struct mapping *last);

#endif
