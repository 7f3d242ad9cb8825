// SPDX-License-Identifier: MIT
/* TCP over loopback, with blocking calls and without Nagle's delay. */
#include <netinet/in.h>
#include <netinet/tcp.h>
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
	int listener = socket(AF_INET, SOCK_STREAM, 0);
	int fd = socket(AF_INET, SOCK_STREAM, 0);
	socklen_t length = sizeof(in);

	require(listener >= 0 && fd >= 0, "socket");
	require(!bind(listener, address, length) && !listen(listener, 1) &&
			!getsockname(listener, address, &length),
		"listen on 127.0.0.1");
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
