// SPDX-License-Identifier: MIT
/* Reads or writes blocks at random, and times each. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client.h"

struct bench {
	const struct options *options;
	uint64_t disk_blocks;
	unsigned short seed[3];
	uint64_t *latencies;
	uint32_t done;
};

static int prepare(void *arg, uint64_t index, struct io *io)
{
	struct bench *bench = arg;

	io->type = bench->options->write ? MSG_WRITE : MSG_READ;
	io->length = bench->options->block_size;
	io->offset = (uint64_t)(erand48(bench->seed) * bench->disk_blocks) * io->length;
	io->start_ns = now_ns();
	return 0;
}

static int finish(void *arg, const struct io *io)
{
	struct bench *bench = arg;

	bench->latencies[bench->done++] = now_ns() - io->start_ns;
	return 0;
}

static int compare(const void *left, const void *right)
{
	uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;

	return (a > b) - (a < b);
}

static void print_results(struct bench *bench, uint64_t elapsed_ns)
{
	static const unsigned int per_mille[] = { 500, 900, 990, 999, 1000 };
	const struct options *options = bench->options;
	double iops = options->count * 1e9 / elapsed_ns;

	printf("%u random %s of %u bytes, %u in flight\n", options->count,
	       options->write ? "writes" : "reads", options->block_size, options->depth);
	printf("%.0f IOPS, %.1f MiB/s\nlatency in us:", iops,
	       iops * options->block_size / (1 << 20));
	qsort(bench->latencies, options->count, sizeof(*bench->latencies), compare);
	for (size_t i = 0; i < sizeof(per_mille) / sizeof(per_mille[0]); i++) {
		uint64_t rank = ((uint64_t)options->count * per_mille[i] + 999) / 1000;

		printf(" p%g=%.1f", per_mille[i] / 10.0, bench->latencies[rank - 1] / 1e3);
	}
	putchar('\n');
}

static int measure(struct client *client, struct bench *bench)
{
	const struct options *options = bench->options;
	const struct job job = { options->count, prepare, finish, bench };
	uint64_t start_ns;
	int err;

	bench->disk_blocks = client->disk_size / options->block_size;
	if (!bench->disk_blocks)
		return report(ERANGE, "the disk has %" PRIu64 " bytes, less than a block",
			      client->disk_size);
	memset(client->link.blocks, 0, (size_t)options->depth * options->block_size);

	start_ns = now_ns();
	err = client_run(client, &job);
	if (!err)
		print_results(bench, now_ns() - start_ns);
	return err;
}

int benchmark(const struct options *options)
{
	struct bench bench = { .options = options };
	struct client client;
	int err;

	bench.latencies = calloc(options->count, sizeof(*bench.latencies));
	if (!bench.latencies)
		return report(errno, "cannot keep %u latencies", options->count);
	err = client_connect(&client, options);
	if (!err)
		err = measure(&client, &bench);
	client_close(&client);
	free(bench.latencies);
	return err;
}
