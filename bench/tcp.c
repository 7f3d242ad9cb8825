// SPDX-License-Identifier: MIT
/*
 * TCP with blocking calls and without Nagle's delay: over loopback, or else to PROBE_ADDRESS in the
 * network namespace at the path PROBE_NETNS.
 */
#include <arpa/inet.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "probe.h"

static struct end {
	int fd;
	void *message;
	size_t size;
} client, server;

static void open_end(struct end *end, int fd, size_t size)
{
	const int on = 1;

	require(!setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)), "TCP_NODELAY");
	*end = (struct end){ .fd = fd, .message = buffer(size), .size = size };
}

static void connect_ends(size_t size)
{
	struct sockaddr_in in = { .sin_family = AF_INET, .sin_addr = { htonl(INADDR_LOOPBACK) } };
	struct sockaddr *address = (struct sockaddr *)&in;
	const char *netns = getenv("PROBE_NETNS"), *far = getenv("PROBE_ADDRESS");
	int fd = socket(AF_INET, SOCK_STREAM, 0);
	socklen_t length = sizeof(in);
	int listener;

	if (netns && far)
		require(!setns(open(netns, O_RDONLY), CLONE_NEWNET) && inet_aton(far, &in.sin_addr),
			netns);
	listener = socket(AF_INET, SOCK_STREAM, 0);
	require(listener >= 0 && fd >= 0, "socket");
	require(!bind(listener, address, length) && !listen(listener, 1) &&
			!getsockname(listener, address, &length),
		"listen");
	require(!connect(fd, address, length), "connect");
	open_end(&client, fd, size);

	fd = accept(listener, NULL, NULL);
	require(fd >= 0, "accept");
	open_end(&server, fd, size);
	close(listener);
}

static void transmit(void *arg, size_t count)
{
	const struct end *end = arg;

	while (count--)
		require(send(end->fd, end->message, end->size, 0) == (ssize_t)end->size, "send");
}

static void receive(void *arg, size_t count)
{
	const struct end *end = arg;

	while (count--)
		require(recv(end->fd, end->message, end->size, MSG_WAITALL) == (ssize_t)end->size,
			"recv");
}

static void ask(void *end, size_t count)
{
	while (count--) {
		transmit(end, 1);
		receive(end, 1);
	}
}

static void answer(void *end, size_t count)
{
	while (count--) {
		receive(end, 1);
		transmit(end, 1);
	}
}

double probe_tcp_lat(size_t size)
{
	connect_ends(size);
	start_partner(answer, &server);
	return time_each(ask, &client) / 2;
}

/* Timed at the receiver, so bytes that only reached the socket's buffer do not count. */
double probe_tcp_bw(size_t size)
{
	connect_ends(size);
	start_partner(transmit, &client);
	return time_each(receive, &server);
}

/* The exchange of `blockio bench`, with the sizes, disk and depths that measures.py gives that. */
#define REQUEST_WORDS 5
#define REPLY_BYTES 16
#define DISK_BYTES (64 << 20)
#define DEPTH(size) ((size) < 65536 ? 16 : 4)

static struct {
	int disk;
	size_t size;
	size_t depth;
	char *buffers;
	unsigned short seed[3];
} blocks;

static void serve_blocks(void *unused, size_t count)
{
	uint64_t words[REQUEST_WORDS];
	struct end request = { server.fd, words, sizeof(words) };

	while (count--) {
		receive(&request, 1);
		require(pread(blocks.disk, (char *)server.message + REPLY_BYTES, blocks.size,
			      (off_t)words[0]) == (ssize_t)blocks.size,
			"pread");
		transmit(&server, 1);
	}
}

static void request_block(void)
{
	uint64_t words[REQUEST_WORDS] = { nrand48(blocks.seed) % (DISK_BYTES / blocks.size) *
					  blocks.size };

	transmit(&(struct end){ client.fd, words, sizeof(words) }, 1);
}

static void read_blocks(void *unused, size_t count)
{
	while (count--) {
		client.message = blocks.buffers + count % blocks.depth * client.size;
		receive(&client, 1);
		request_block();
	}
}

double probe_tcp_blockio(size_t size)
{
	FILE *disk = tmpfile();

	require(disk, "tmpfile");
	blocks.disk = fileno(disk);
	require(write(blocks.disk, buffer(DISK_BYTES), DISK_BYTES) == DISK_BYTES, "write");
	blocks.size = size;
	blocks.depth = DEPTH(size);
	connect_ends(REPLY_BYTES + size);
	blocks.buffers = buffer(blocks.depth * client.size);

	start_partner(serve_blocks, NULL);
	for (size_t i = 0; i < blocks.depth; i++)
		request_block();
	return time_each(read_blocks, NULL);
}
