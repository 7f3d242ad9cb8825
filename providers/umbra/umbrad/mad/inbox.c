// SPDX-License-Identifier: MIT
#include "umbrad/mad/inbox.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include "base/util.h"
#include "umbrad/core/conn.h"

#define MAX_BACKLOG_BYTES (4 << 20)
#define PACKETS_PER_TURN 64

struct mad_packet {
	STAILQ_ENTRY(mad_packet) link;
	size_t len;
	char bytes[];
};

static void drop_first(struct mad_inbox *inbox)
{
	struct mad_packet *packet = STAILQ_FIRST(&inbox->backlog);

	STAILQ_REMOVE_HEAD(&inbox->backlog, link);
	inbox->backlog_bytes -= packet->len;
	free(packet);
}

static void flush(struct mad_inbox *inbox)
{
	for (unsigned int i = 0; i < PACKETS_PER_TURN && inbox->backlog_bytes; i++) {
		const struct mad_packet *packet = STAILQ_FIRST(&inbox->backlog);

		if (send(inbox->watch.fd, packet->bytes, packet->len, MSG_DONTWAIT | MSG_NOSIGNAL) <
			    0 &&
		    errno == EAGAIN)
			break;
		drop_first(inbox);
	}
	loop_modify(&inbox->watch, inbox->backlog_bytes ? EPOLLOUT : 0);
}

static void ready(struct loop_watch *watch, uint32_t events)
{
	struct mad_inbox *inbox = container_of(watch, struct mad_inbox, watch);

	if (events & ~EPOLLOUT)
		inbox->abandoned(inbox);
	else
		flush(inbox);
}

int mad_inbox_open(struct mad_inbox *inbox, void (*abandoned)(struct mad_inbox *inbox),
		   int *program_fd)
{
	const int room = MAD_MAX_MESSAGE;
	int ends[2], err;

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends))
		return errno;
	*inbox = (struct mad_inbox){ .watch = { ends[0], ready },
				     .abandoned = abandoned,
				     .header_len = sizeof(struct ib_user_mad_hdr_old) };
	STAILQ_INIT(&inbox->backlog);
	err = conn_may_keep(ends[0]) ? loop_add(&inbox->watch, 0) : EMFILE;
	if (err) {
		close(ends[0]);
		close(ends[1]);
		return err;
	}
	/* The kernel doubles it. */
	setsockopt(ends[0], SOL_SOCKET, SO_SNDBUF, &room, sizeof(room));
	shutdown(ends[1], SHUT_WR);
	*program_fd = ends[1];
	return 0;
}

void mad_inbox_close(struct mad_inbox *inbox)
{
	while (inbox->backlog_bytes)
		drop_first(inbox);
	loop_close(&inbox->watch);
}

void mad_inbox_put(struct mad_inbox *inbox, const struct ib_user_mad_hdr *header, const void *mad,
		   size_t len)
{
	struct mad_packet *packet;

	if (inbox->backlog_bytes > MAX_BACKLOG_BYTES)
		return;
	packet = malloc(sizeof(*packet) + inbox->header_len + len);
	if (!packet)
		return;
	packet->len = inbox->header_len + len;
	memcpy(mempcpy(packet->bytes, header, inbox->header_len), mad, len);
	STAILQ_INSERT_TAIL(&inbox->backlog, packet, link);
	inbox->backlog_bytes += packet->len;
	flush(inbox);
}
