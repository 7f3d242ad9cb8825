/* SPDX-License-Identifier: MIT */
/*
 * Dumps that do not fit in one message. No socket's buffer holds them all, so as in the kernel each
 * receive makes the next message. All functions that return an int return a positive errno.
 */
#ifndef UMBRA_PRELOAD_NETLINK_DUMP_H
#define UMBRA_PRELOAD_NETLINK_DUMP_H

#include "preload/core/watch.h"
#include "preload/netlink/stand_in.h"
#include "proto/nlmsg.h"

/* A table's attributes, one after another, in a mapping. Empty ones have none. */
struct entries {
	uint16_t table; /* the type of the attribute that holds them */
	char *data;
	size_t len;
};

void entries_release(struct entries *entries);

/*
 * Sends @entries, which it takes over, in messages that each start as @head does, and then
 * NLMSG_DONE. As in the kernel, a socket has one dump at a time: another is EBUSY.
 */
int dump_start(const struct stand_in *sock, const struct nlmsg *head, struct entries *entries);

/* Must follow each receive while receives_are_watched(). Takes any descriptor. Keeps errno. */
void dump_continue(int fd) __attribute__((cold));

#endif
