// SPDX-License-Identifier: MIT
/* Writes a buffer to a peer over one rail, and goes on over the other if that fails. */
#include <err.h>
#include <netdb.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "rail.h"

#define RAILS 2
#define CHUNK 16384
#define MAX_MIB 65536

/* No two chunks are alike, and no word is zero. */
static uint64_t word_at(size_t index)
{
	return (index + 1) * UINT64_C(0x9e3779b97f4a7c15);
}

static int post_chunk(struct rail *rail, size_t offset)
{
	struct ibv_sge sge = { (uintptr_t)rail->mr->addr + offset, CHUNK, rail->mr->lkey };
	struct ibv_send_wr *bad, wr = {
		.sg_list = &sge,
		.num_sge = 1,
		.opcode = IBV_WR_RDMA_WRITE,
		.wr.rdma = { rail->remote_addr + offset, rail->rkey },
	};

	return ibv_post_send(rail->qp, &wr, &bad);
}

/*
 * Writes from *@done on, and moves that past what the peer has acknowledged. RC completes in order,
 * so nothing before it is in doubt. Returns NULL at the end, or else why the rail has failed.
 */
static const char *write_over(struct rail *rail, size_t *done, size_t size)
{
	size_t posted = *done;
	struct ibv_wc wc;
	int count;

	while (*done < size) {
		for (; posted < size && (posted - *done) / CHUNK < DEPTH; posted += CHUNK)
			if (post_chunk(rail, posted))
				return "cannot post";
		count = ibv_poll_cq(rail->cq, 1, &wc);
		if (count < 0)
			return "cannot poll";
		if (count && wc.status != IBV_WC_SUCCESS)
			return ibv_wc_status_str(wc.status);
		*done += count ? CHUNK : 0;
	}
	return NULL;
}

/* A chunk that was not acknowledged may have arrived. To write it again does no harm. */
static void write_all(struct rail *rails, size_t size)
{
	size_t done = 0;

	for (struct rail *rail = rails; rail < rails + RAILS && done < size; rail++) {
		size_t start = done;
		const char *failure = write_over(rail, &done, size);

		printf("%s carried %zu bytes%s%s\n", ibv_get_device_name(rail->context->device),
		       done - start, failure ? ", and failed: " : "", failure ? failure : "");
		fflush(stdout);
	}
	if (done < size)
		errx(1, "no rail is left");
}

static bool verify(const uint64_t *words, size_t size)
{
	for (size_t i = 0; i < size / sizeof(*words); i++) {
		if (words[i] != word_at(i)) {
			warnx("the word at byte %zu is wrong", i * sizeof(*words));
			return false;
		}
	}
	printf("all %zu bytes are right\n", size);
	return true;
}

/* The receiver listens at @host, and the sender connects to it. */
static int meet(bool sends, const char *host, const char *port)
{
	const struct addrinfo hints = { .ai_family = AF_INET, .ai_socktype = SOCK_STREAM };
	struct addrinfo *found;
	int error = getaddrinfo(host, port, &hints, &found);
	int sock, listener;

	if (error)
		errx(1, "%s, port %s: %s", host, port, gai_strerror(error));
	sock = socket(AF_INET, SOCK_STREAM, 0);
	if (sock < 0)
		err(1, "socket");
	if (sends && connect(sock, found->ai_addr, found->ai_addrlen))
		err(1, "cannot connect to %s, port %s", host, port);
	if (!sends) {
		listener = sock;
		setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int));
		if (bind(listener, found->ai_addr, found->ai_addrlen) || listen(listener, 1))
			err(1, "cannot listen at %s, port %s", host, port);
		sock = accept(listener, NULL, NULL);
		if (sock < 0)
			err(1, "accept");
		close(listener);
	}
	freeaddrinfo(found);
	return sock;
}

static void open_rails(struct rail *rails, void *buf, size_t size)
{
	int count = 0;
	struct ibv_device **devices = ibv_get_device_list(&count);

	if (!devices || count < RAILS)
		errx(1, "this host needs %d RDMA devices, and has %d", RAILS, count);
	for (int i = 0; i < RAILS; i++)
		rail_open(&rails[i], devices[i], buf, size);
	ibv_free_device_list(devices);
}

/* Returns once the peer has come as far. The result is what the peer says. */
static bool agree(int sock, bool is_well)
{
	char byte = is_well;

	swap_with_peer(sock, &byte, 1);
	return byte;
}

int main(int argc, char **argv)
{
	char *end = "";
	size_t mib = argc == 5 ? strtoul(argv[4], &end, 10) : 2, size = mib << 20;
	bool sends = argc > 1 && !strcmp(argv[1], "send"), is_right;
	struct rail rails[RAILS];
	uint64_t *words;
	int sock;

	if (argc < 4 || argc > 5 || (!sends && strcmp(argv[1], "receive") != 0) || *end || !mib ||
	    mib > MAX_MIB)
		errx(2, "usage: failover receive|send RECEIVER PORT [MIB]");
	words = calloc(1, size);
	if (!words)
		err(1, "cannot allocate %zu MiB", mib);
	for (size_t i = 0; sends && i < size / sizeof(*words); i++)
		words[i] = word_at(i);

	open_rails(rails, words, size);
	sock = meet(sends, argv[2], argv[3]);
	for (int i = 0; i < RAILS; i++)
		rail_connect(&rails[i], sock);
	agree(sock, true);
	if (sends)
		write_all(rails, size);
	agree(sock, true);
	is_right = sends || verify(words, size);
	if (!agree(sock, is_right))
		errx(1, "the receiver has found a wrong byte");

	close(sock);
	for (int i = 0; i < RAILS; i++)
		rail_close(&rails[i]);
	free(words);
	return !is_right;
}
