/* SPDX-License-Identifier: MIT */
/* Small helpers that every part uses. */
#ifndef UMBRA_BASE_UTIL_H
#define UMBRA_BASE_UTIL_H

#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <time.h>

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))

#define container_of(ptr, type, member) ((type *)((char *)(ptr)-offsetof(type, member)))

#define always_inline inline __attribute__((__always_inline__))
#define likely(condition) __builtin_expect(!!(condition), 1)
#define unlikely(condition) __builtin_expect(!!(condition), 0)

#define load_relaxed(p) atomic_load_explicit(p, memory_order_relaxed)
#define load_acquire(p) atomic_load_explicit(p, memory_order_acquire)
#define store_relaxed(p, v) atomic_store_explicit(p, v, memory_order_relaxed)
#define store_release(p, v) atomic_store_explicit(p, v, memory_order_release)

static inline uint64_t min_u64(uint64_t a, uint64_t b)
{
	return a < b ? a : b;
}

static inline uint64_t max_u64(uint64_t a, uint64_t b)
{
	return a > b ? a : b;
}

/* @unit is a power of two. */
static inline uint64_t align_up(uint64_t value, uint64_t unit)
{
	return (value + unit - 1) & ~(unit - 1);
}

/* The smallest order with 1 << order >= @value. */
static inline unsigned int order_of(uint64_t value)
{
	return value > 1 ? 64 - __builtin_clzll(value - 1) : 0;
}

/* Copies @len bytes, which is from one to two times @piece. */
static always_inline void copy_both_ends(void *to, const void *from, size_t len, size_t piece)
{
	memcpy(to, from, piece);
	memcpy((char *)to + len - piece, (const char *)from + len - piece, piece);
}

/* memcpy() without the call, for the sizes at which that is most of the cost. */
static always_inline void copy_small(void *to, const void *from, size_t len)
{
	if (likely(len >= 8 && len <= 16))
		copy_both_ends(to, from, len, 8);
	else if (unlikely(len > 32))
		memcpy(to, from, len);
	else if (len > 16)
		copy_both_ends(to, from, len, 16);
	else if (len >= 4)
		copy_both_ends(to, from, len, 4);
	else if (len >= 2)
		copy_both_ends(to, from, len, 2);
	else if (len)
		memcpy(to, from, 1);
}

#define HASH_START UINT64_C(0xcbf29ce484222325)

/* FNV-1a */
static inline uint64_t hash_bytes(uint64_t hash, const void *data, size_t len)
{
	const uint8_t *bytes = data;

	for (size_t i = 0; i < len; i++)
		hash = (hash ^ bytes[i]) * 0x100000001b3;
	return hash;
}

#define NSEC_PER_SEC UINT64_C(1000000000)

/* Nanoseconds of CLOCK_MONOTONIC. */
static inline uint64_t umbra_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * NSEC_PER_SEC + (uint64_t)now.tv_nsec;
}

/* Three-way comparison, for trees and sorting. */
static inline int umbra_compare(uint64_t a, uint64_t b)
{
	return (a > b) - (a < b);
}

#endif
