/* SPDX-License-Identifier: MIT */
/* What all parts share. A function that returns an errno has already printed what went wrong. */
#ifndef BLOCKIO_BLOCKIO_H
#define BLOCKIO_BLOCKIO_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/socket.h>

struct options {
	struct sockaddr_storage address;
	const char *path;
	uint32_t depth;
	uint32_t block_size;
	uint32_t count;
	bool write;
};

int serve(const struct options *options);
int copy_in(const struct options *options);
int copy_out(const struct options *options);
int benchmark(const struct options *options);

/* Prints the message and the text of @err, and returns @err, or EIO in place of 0. */
int report(int err, const char *fmt, ...) __attribute__((format(printf, 2, 3)));

uint64_t now_ns(void);

/* Reads or writes all @length bytes. */
int file_io(int fd, bool write, void *data, size_t length, uint64_t offset);

/* Opens a regular file or a block device, and gives its size. */
int file_open(const char *path, int flags, int *fd, uint64_t *size);

#endif
