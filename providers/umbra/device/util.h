/* SPDX-License-Identifier: MIT */
/* Small helpers that every part uses. */
#ifndef UMBRA_DEVICE_UTIL_H
#define UMBRA_DEVICE_UTIL_H

#include <stddef.h>
#include <stdint.h>
#include <time.h>

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))

#define container_of(ptr, type, member) ((type *)((char *)(ptr)-offsetof(type, member)))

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
