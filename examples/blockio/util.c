// SPDX-License-Identifier: MIT
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "blockio.h"

int report(int err, const char *fmt, ...)
{
	char text[512];
	va_list args;

	va_start(args, fmt);
	vsnprintf(text, sizeof(text), fmt, args);
	va_end(args);
	if (!err)
		err = EIO;
	fprintf(stderr, "blockio: %s: %s\n", text, strerror(err));
	return err;
}

uint64_t now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * UINT64_C(1000000000) + now.tv_nsec;
}

int file_io(int fd, bool write, void *data, size_t length, uint64_t offset)
{
	for (size_t done = 0; done < length;) {
		char *at = (char *)data + done;
		ssize_t moved = write ? pwrite(fd, at, length - done, offset + done) :
					pread(fd, at, length - done, offset + done);

		if (moved <= 0)
			return report(moved ? errno : ENODATA,
				      "cannot %s the file at byte %" PRIu64,
				      write ? "write" : "read", offset + done);
		done += moved;
	}
	return 0;
}

int file_open(const char *path, int flags, int *fd, uint64_t *size)
{
	struct stat status;

	/* Without O_NONBLOCK, opening a FIFO would wait for its other end. */
	*fd = open(path, flags | O_CLOEXEC | O_NONBLOCK, 0666);
	if (*fd < 0)
		return report(errno, "cannot open %s", path);
	if (fstat(*fd, &status) || !(S_ISREG(status.st_mode) || S_ISBLK(status.st_mode))) {
		close(*fd);
		return report(EINVAL, "%s is neither a regular file nor a block device", path);
	}
	*size = lseek(*fd, 0, SEEK_END);
	return 0;
}
