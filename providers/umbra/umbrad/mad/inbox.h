/* SPDX-License-Identifier: MIT */
/* What a program has yet to read from an open umad node: in its socket, or waiting for room there. */
#ifndef UMBRA_DAEMON_MAD_INBOX_H
#define UMBRA_DAEMON_MAD_INBOX_H

#include <sys/queue.h>

#include "proto/umad.h"
#include "umbrad/core/loop.h"

/* The longest message. The socket is given room for it. */
#define MAD_MAX_MESSAGE (256 * 1024)

struct mad_inbox {
	struct loop_watch watch; /* the daemon's end */
	void (*abandoned)(struct mad_inbox *inbox); /* the program has closed its end */
	size_t header_len; /* of struct ib_user_mad_hdr, or of its older form */
	STAILQ_HEAD(, mad_packet) backlog;
	size_t backlog_bytes;
	unsigned int
		num_awaited; /* its agents' sends that have yet to be answered or to time out */
};

/* Gives the caller the program's end, which cannot send. Returns a positive errno. */
int mad_inbox_open(struct mad_inbox *inbox, void (*abandoned)(struct mad_inbox *inbox),
		   int *program_fd);
void mad_inbox_close(struct mad_inbox *inbox);

/* Queues one result of read(). It is dropped if the program has left megabytes unread. */
void mad_inbox_put(struct mad_inbox *inbox, const struct ib_user_mad_hdr *header, const void *mad,
		   size_t len);

#endif
