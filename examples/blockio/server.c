// SPDX-License-Identifier: MIT
/* The listener, and the connection manager's events. */
#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "session.h"

#define BACKLOG 128
#define RETRY_MS 500

struct server {
	struct disk disk;
	struct sockaddr_storage address;
	struct rdma_event_channel *channel;
	struct rdma_cm_id *listener; /* may be NULL while it is stale */
	bool stale; /* the listener has to be replaced */
	uint64_t retry_ns; /* and when to try */
	LIST_HEAD(, session) sessions;
};

static void close_listener(struct server *server)
{
	if (server->listener)
		rdma_destroy_id(server->listener);
	server->listener = NULL;
}

static void announce(const struct server *server)
{
	char host[NI_MAXHOST], port[NI_MAXSERV];

	if (!getnameinfo((const struct sockaddr *)&server->address, sizeof(server->address), host,
			 sizeof(host), port, sizeof(port), NI_NUMERICHOST | NI_NUMERICSERV))
		printf("listening on %s port %s\n", host, port);
	fflush(stdout);
}

/*
 * Creates, binds and starts the listener, at start-up and after an address change. The old one is
 * given up only when it alone is in the way. Sessions do not depend on it.
 */
static int start_listener(struct server *server)
{
	struct sockaddr *address = (struct sockaddr *)&server->address;
	struct rdma_cm_id *id;
	int err;

	if (rdma_create_id(server->channel, &id, NULL, RDMA_PS_TCP))
		return report(errno, "cannot listen");
	err = rdma_bind_addr(id, address) ? errno : 0;
	if (err == EADDRINUSE && server->listener) {
		close_listener(server);
		err = rdma_bind_addr(id, address) ? errno : 0;
	}
	if (!err && rdma_listen(id, BACKLOG))
		err = errno;
	if (err) {
		rdma_destroy_id(id);
		return report(err, "cannot listen");
	}

	close_listener(server);
	server->listener = id;
	server->stale = false;
	/* If the port was 0, later listeners keep the one that was chosen. */
	server->address = id->route.addr.src_storage;
	announce(server);
	return 0;
}

static void end_session(struct session *session)
{
	LIST_REMOVE(session, entry);
	session_destroy(session);
}

static void take_connection(struct server *server, struct rdma_cm_event *event)
{
	struct session *session = session_accept(&server->disk, event);
	struct rdma_cm_id *id = event->id;

	rdma_ack_cm_event(event);
	if (session) {
		LIST_INSERT_HEAD(&server->sessions, session, entry);
	} else {
		rdma_reject(id, NULL, 0);
		rdma_destroy_id(id);
	}
}

static int take_event(struct server *server)
{
	enum rdma_cm_event_type type;
	struct rdma_cm_event *event;
	struct session *session;

	if (rdma_get_cm_event(server->channel, &event))
		return errno == EAGAIN ? 0 : report(errno, "cannot read an event");
	type = event->event;
	if (type == RDMA_CM_EVENT_CONNECT_REQUEST) {
		take_connection(server, event);
		return 0;
	}
	session = event->id->context;
	/* Destroying an id waits until its events have been acknowledged. */
	rdma_ack_cm_event(event);

	if (!session) {
		/* The listener's address has moved, or its device has gone. */
		server->stale = true;
		server->retry_ns = 0;
	} else if (type == RDMA_CM_EVENT_ESTABLISHED) {
		if (session_start(session))
			end_session(session);
	} else if (type != RDMA_CM_EVENT_ADDR_CHANGE) {
		end_session(session);
	}
	return 0;
}

static int run_server(struct server *server, int stop_fd)
{
	struct pollfd fds[] = { { .fd = server->channel->fd, .events = POLLIN },
				{ .fd = stop_fd, .events = POLLIN } };
	int err = start_listener(server);

	/* An event may be withdrawn between poll() and reading it. */
	fcntl(fds[0].fd, F_SETFL, O_NONBLOCK);
	while (!err && !fds[1].revents) {
		if (server->stale && now_ns() >= server->retry_ns && start_listener(server))
			server->retry_ns = now_ns() + RETRY_MS * UINT64_C(1000000);
		if (poll(fds, 2, server->stale ? RETRY_MS : -1) < 0 && errno != EINTR)
			err = report(errno, "cannot wait for an event");
		else if (fds[0].revents)
			err = take_event(server);
	}

	close_listener(server);
	for (struct session *next, *each = LIST_FIRST(&server->sessions); each; each = next) {
		next = LIST_NEXT(each, entry);
		end_session(each);
	}
	return err;
}

static int serve_until_signal(struct server *server)
{
	sigset_t signals;
	int fd, err;

	sigemptyset(&signals);
	sigaddset(&signals, SIGINT);
	sigaddset(&signals, SIGTERM);
	pthread_sigmask(SIG_BLOCK, &signals, NULL);
	fd = signalfd(-1, &signals, SFD_CLOEXEC);
	if (fd < 0)
		return report(errno, "cannot watch for signals");
	err = run_server(server, fd);
	close(fd);
	return err;
}

int serve(const struct options *options)
{
	struct server server = { .address = options->address };
	int err = file_open(options->path, O_RDWR, &server.disk.fd, &server.disk.size);

	if (err)
		return err;
	err = open_event_channel(&server.channel);
	if (!err) {
		err = serve_until_signal(&server);
		rdma_destroy_event_channel(server.channel);
	}
	close(server.disk.fd);
	return err;
}
