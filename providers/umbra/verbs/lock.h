/* SPDX-License-Identifier: MIT */
/* A lock for short stretches of the data path. Its waiters make way for a preempted holder. */
#ifndef UMBRA_VERBS_LOCK_H
#define UMBRA_VERBS_LOCK_H

#include "device/shm.h"
#include "device/sys.h"
#include "device/util.h"

struct spinlock {
	atomic_bool held;
};

static inline bool spin_trylock(struct spinlock *lock)
{
	return !atomic_exchange_explicit(&lock->held, true, memory_order_acquire);
}

static inline void spin_lock(struct spinlock *lock)
{
	unsigned int rounds = 0;

	while (unlikely(!spin_trylock(lock)))
		while (load_relaxed(&lock->held))
			sys_backoff(&rounds);
}

static inline void spin_unlock(struct spinlock *lock)
{
	store_release(&lock->held, false);
}

#endif
