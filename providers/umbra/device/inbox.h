/* SPDX-License-Identifier: MIT */
/*
 * While the daemon is awake, a notice that someone is waiting on is left in shared memory, which
 * spares both sides their system calls. Leaving it is one instruction, so a process that stops or
 * dies holds up nobody. A notice can arrive both ways, and so must be one that can be repeated.
 */
#ifndef UMBRA_DEVICE_INBOX_H
#define UMBRA_DEVICE_INBOX_H

#include <assert.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "device/point.h"

#define INBOX_SLOTS 15

struct shm_inbox {
	_Atomic uint32_t attended; /* the daemon will look again before it sleeps */
	_Atomic uint32_t slots[INBOX_SLOTS]; /* kind << 24 | id, or zero */
};
static_assert(sizeof(struct shm_inbox) == 64, "inbox");

/* Returns false if the daemon must be told through the socket. */
static inline bool inbox_leave(struct shm_inbox *inbox, uint32_t kind, uint32_t id)
{
	for (unsigned int i = 0; i < INBOX_SLOTS && inbox->attended; i++) {
		uint32_t none = 0;

		/* This writes and then reads; in loop_run() it is the reverse. */
		if (atomic_compare_exchange_strong(&inbox->slots[i], &none, kind << 24 | id)) {
			named_point(notice_left);
			return inbox->attended;
		}
	}
	return false;
}

static inline bool inbox_has_notices(const struct shm_inbox *inbox)
{
	for (unsigned int i = 0; i < INBOX_SLOTS; i++)
		if (inbox->slots[i])
			return true;
	return false;
}

#endif
