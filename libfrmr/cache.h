/* SPDX-License-Identifier: MIT */
/*
 * The top of a pool's active stack is split into small caches, and threads settle on different ones.
 * A warm pop or push then touches only memory that its thread touched last.
 */
#ifndef FRMR_CACHE_H
#define FRMR_CACHE_H

#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* Processors fetch 64-byte lines in pairs. */
#define FRMR_CACHE_BYTES 128
#define FRMR_CACHE_HANDLES 14

struct frmr_cache {
	alignas(FRMR_CACHE_BYTES) atomic_uint busy; /* guards the rest */
	uint32_t count;
	uint64_t hits;
	uint64_t handles[FRMR_CACHE_HANDLES]; /* oldest first */
};

_Static_assert(sizeof(struct frmr_cache) == FRMR_CACHE_BYTES, "a cache fills its lines exactly");

/*
 * glibc keeps room for a little initial-exec data, even in libraries that are loaded late. In any
 * other model a thread's first access allocates, which a push must not.
 */
#ifdef __GLIBC__
#define FRMR_TLS _Thread_local __attribute__((tls_model("initial-exec")))
#else
#define FRMR_TLS _Thread_local
#endif

/* Which of each pool's caches this thread uses. It moves on whenever it finds that one busy. */
extern FRMR_TLS unsigned int frmr_cache_choice;

/* How many caches a pool should have on this machine: a power of two. */
unsigned int frmr_cache_count(void);

/* Acquires what the last holder released in frmr_cache_unlock(). */
static inline bool frmr_cache_trylock(struct frmr_cache *cache)
{
	return !atomic_exchange_explicit(&cache->busy, 1, memory_order_acquire);
}

void frmr_cache_lock(struct frmr_cache *cache);

static inline void frmr_cache_unlock(struct frmr_cache *cache)
{
	atomic_store_explicit(&cache->busy, 0, memory_order_release);
}

#endif
