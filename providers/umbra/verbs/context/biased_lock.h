/* SPDX-License-Identifier: MIT */
/*
 * A lock for short stretches of the data path. Most queues only ever see one thread, so the lock
 * favours the first that takes it, which then needs no atomic instruction. Any other thread has the
 * kernel supply the fence that the favourite left out.
 */
#ifndef UMBRA_VERBS_CONTEXT_BIASED_LOCK_H
#define UMBRA_VERBS_CONTEXT_BIASED_LOCK_H

#include "base/sys.h"
#include "base/util.h"
#include "shm/shm.h"

/* Starts zeroed. It is private to its process, and not recursive. */
struct biased_lock {
	_Atomic uintptr_t favourite; /* a thread, or one of the values in lock.c */
	atomic_bool favourite_inside;
	bool follows; /* the application keeps its threads apart: each in turn is the favourite */
	_Atomic uintptr_t holder; /* a thread that took it the usual way */
	uintptr_t next_favourite; /* once that thread lets go */
};

/* Asks the kernel for that fence. Without it, no lock gets a favourite. */
void biased_lock_setup(void);

/* For the inline functions below. */
void biased_lock_slow(struct biased_lock *lock, bool visit) __attribute__((noinline));
void biased_unlock_slow(struct biased_lock *lock) __attribute__((noinline));

/* Takes the lock if the caller is its favourite, and otherwise changes nothing. */
static inline bool biased_enter_as_favourite(struct biased_lock *lock)
{
	if (unlikely(load_relaxed(&lock->favourite) != sys_thread()))
		return false;
	store_relaxed(&lock->favourite_inside, true);
	/*
	 * We set the flag and then read the favourite; depose() does the reverse, and its
	 * membarrier() makes this a full fence. Otherwise both threads could get in.
	 */
	atomic_signal_fence(memory_order_seq_cst);
	if (likely(load_acquire(&lock->favourite) == sys_thread()))
		return true;
	store_release(&lock->favourite_inside, false);
	return false;
}

/* A second thread that takes it this way ends all favours. */
static inline void biased_lock(struct biased_lock *lock)
{
	if (!biased_enter_as_favourite(lock))
		biased_lock_slow(lock, false);
}

/*
 * For rare calls from any thread: the favourite stays. Where favourites change, a former one that
 * tried the short way would clear the flag of the next.
 */
static inline void biased_lock_visit(struct biased_lock *lock)
{
	if (lock->follows || !biased_enter_as_favourite(lock))
		biased_lock_slow(lock, true);
}

/* Only by the thread that took it, in either way. */
static inline void biased_unlock(struct biased_lock *lock)
{
	if (likely(load_relaxed(&lock->holder) != sys_thread()))
		store_release(&lock->favourite_inside, false);
	else
		biased_unlock_slow(lock);
}

#endif
