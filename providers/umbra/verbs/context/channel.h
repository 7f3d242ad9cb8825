/* SPDX-License-Identifier: MIT */
/* Waiting for a completion event at the channel's mailbox: see shm/mailbox.h. */
#ifndef UMBRA_VERBS_CONTEXT_CHANNEL_H
#define UMBRA_VERBS_CONTEXT_CHANNEL_H

#include <sys/types.h>

#include "verbs/context/context.h"

/* Lets readers of its channel take the events of the CQ at @shm themselves, if that is possible. */
void umbra_channel_add_cq(struct umbra_context *ctx, struct umbra_comp_events *comp, uint32_t id,
			  struct shm_cq *shm);

/* Undoes that. Afterwards comp->taken does not change. */
void umbra_channel_remove_cq(struct umbra_context *ctx, struct umbra_comp_events *comp);

/* For a CQ whose entries the daemon writes: its channel's socket is then the shorter way. */
void umbra_channel_bypass_mailbox(const struct umbra_comp_events *comp);

/*
 * The wait of a read() on any descriptor. Returns the length of an event that it has taken, 0 if the
 * caller is to read @fd itself, or -1 with errno set. It is a cancellation point.
 */
ssize_t umbra_channel_wait(int fd, void *buf, size_t len);

/* For a context that is being closed. Threads that still wait keep the fabric's first segment. */
void umbra_channels_cleanup(struct umbra_context *ctx);

/* For a forked child, which reads inherited channels by their sockets. */
void umbra_channels_forget(void);

#endif
