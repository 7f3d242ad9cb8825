// SPDX-License-Identifier: MIT
/* Copies a file to or from the disk, then reads both again and compares them. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client.h"

#define MIB 1048576.0
#define PROGRESS_NS 100000000

struct copy {
	struct client client;
	int fd;
	uint64_t size;

	/* Of the pass that is running. */
	const char *verb;
	enum message_type type;
	uint8_t *expected; /* room for a block, if it compares */
	uint64_t done;
	uint64_t start_ns;
	uint64_t shown_ns;
};

/* A terminal sees the line grow; anything else gets only its last state. */
static void show_progress(struct copy *copy)
{
	bool last = copy->done == copy->size;
	uint64_t now = now_ns();
	bool terminal;

	if (!last && now - copy->shown_ns < PROGRESS_NS)
		return;
	copy->shown_ns = now;
	terminal = isatty(STDOUT_FILENO);
	if (!last && !terminal)
		return;
	printf("%s %" PRIu64 " of %" PRIu64 " bytes, %.1f MiB/s%s%c", copy->verb, copy->done,
	       copy->size, copy->done / MIB * 1e9 / (now - copy->start_ns + 1),
	       terminal ? "\033[K" : "", last ? '\n' : '\r');
	fflush(stdout);
}

static int prepare_block(void *arg, uint64_t index, struct io *io)
{
	struct copy *copy = arg;
	uint32_t block_size = copy->client.link.block_size;

	io->type = copy->type;
	io->offset = index * block_size;
	io->length = copy->size - io->offset < block_size ? copy->size - io->offset : block_size;
	return io->type == MSG_WRITE ? file_io(copy->fd, false, io->data, io->length, io->offset) :
				       0;
}

static int compare_block(struct copy *copy, const struct io *io)
{
	int err = file_io(copy->fd, false, copy->expected, io->length, io->offset);

	if (!err && memcmp(copy->expected, io->data, io->length) != 0)
		err = report(EIO, "file and disk differ in the block at byte %" PRIu64, io->offset);
	return err;
}

static int finish_block(void *arg, const struct io *io)
{
	struct copy *copy = arg;
	int err = 0;

	if (copy->expected)
		err = compare_block(copy, io);
	else if (io->type == MSG_READ)
		err = file_io(copy->fd, true, io->data, io->length, io->offset);
	if (err)
		return err;
	copy->done += io->length;
	show_progress(copy);
	return 0;
}

static int run_pass(struct copy *copy, const char *verb, enum message_type type)
{
	uint32_t block_size = copy->client.link.block_size;
	const struct job job = {
		.count = copy->size / block_size + (copy->size % block_size != 0),
		.prepare = prepare_block,
		.finish = finish_block,
		.arg = copy,
	};

	copy->verb = verb;
	copy->type = type;
	copy->done = 0;
	copy->start_ns = now_ns();
	show_progress(copy);
	return client_run(&copy->client, &job);
}

static int verify(struct copy *copy)
{
	int err;

	copy->expected = malloc(copy->client.link.block_size);
	if (!copy->expected)
		return report(errno, "cannot verify");
	err = run_pass(copy, "verified", MSG_READ);
	free(copy->expected);
	return err;
}

static int prepare_flush(void *arg, uint64_t index, struct io *io)
{
	io->type = MSG_FLUSH;
	return 0;
}

int copy_in(const struct options *options)
{
	const struct job flush = { .count = 1, .prepare = prepare_flush };
	struct copy copy = { 0 };
	int err = file_open(options->path, O_RDONLY, &copy.fd, &copy.size);

	if (err)
		return err;
	err = client_connect(&copy.client, options);
	if (!err && copy.size > copy.client.disk_size)
		err = report(EFBIG, "%s has %" PRIu64 " bytes, and the disk %" PRIu64,
			     options->path, copy.size, copy.client.disk_size);
	if (!err)
		err = run_pass(&copy, "wrote", MSG_WRITE);
	if (!err)
		err = client_run(&copy.client, &flush);
	if (!err)
		err = verify(&copy);
	client_close(&copy.client);
	close(copy.fd);
	return err;
}

int copy_out(const struct options *options)
{
	struct copy copy = { 0 };
	int err = file_open(options->path, O_RDWR | O_CREAT | O_EXCL, &copy.fd, &copy.size);

	if (err)
		return err;
	err = client_connect(&copy.client, options);
	copy.size = copy.client.disk_size;
	if (!err)
		err = run_pass(&copy, "read", MSG_READ);
	if (!err && fdatasync(copy.fd))
		err = report(errno, "cannot write %s", options->path);
	if (!err)
		err = verify(&copy);
	client_close(&copy.client);
	close(copy.fd);
	if (err)
		unlink(options->path);
	return err;
}
