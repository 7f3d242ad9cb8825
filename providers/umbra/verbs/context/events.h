/* SPDX-License-Identifier: MIT */
/* Purging unread events, which carry pointers to their objects: see proto/event.h. */
#ifndef UMBRA_VERBS_CONTEXT_EVENTS_H
#define UMBRA_VERBS_CONTEXT_EVENTS_H

#include <bsd/sys/tree.h>
#include <stdatomic.h>
#include <stdint.h>

struct shm_cq;
struct umbra_context;

/* One object's events on one descriptor. */
struct umbra_events {
	const void *object; /* that they point to */
	const int *fd; /* NULL if it can have none */
	uint64_t inode; /* of that socket: the program may close it, and reuse the number */
	_Atomic uint32_t reported; /* to the program, which must acknowledge them */
	uint32_t expected; /* after a purge: what that count comes to, if it is behind; or zero */
};

/* A CQ's completion events, which readers can take themselves: see channel.h. */
struct umbra_comp_events {
	struct umbra_events events;
	RB_ENTRY(umbra_comp_events) tree_link;
	struct shm_cq *cq; /* NULL while they cannot */
	uint32_t cq_id;
	uint32_t taken;
};

/*
 * An object's pointer can reach the thread that reads its event by way of the daemon alone. So its
 * creation ends by raising this, and the reader looks here first: it then sees a whole object.
 */
extern _Atomic uint64_t umbra_event_sources;

/* Has the preload library read the events that are stashed here. Returns 0 or an errno. */
int umbra_events_init(struct umbra_context *ctx);

/* Drops what is stashed for a context that is being closed. */
void umbra_events_cleanup(struct umbra_context *ctx);

/* For a forked child: what is stashed stays the parent's. */
void umbra_events_forget(void);

#endif
