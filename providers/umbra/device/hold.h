/* SPDX-License-Identifier: MIT */
/*
 * `umbra run --check` holds a send queue back by putting a deadline in its owner word, in place of
 * a client. Whoever takes that out again must run the queue.
 */
#ifndef UMBRA_DEVICE_HOLD_H
#define UMBRA_DEVICE_HOLD_H

#include <stdbool.h>

#include "device/check.h"
#include "device/util.h"

/* The other bits are microseconds of CLOCK_MONOTONIC. */
#define SQ_HELD (1u << 31)

static inline uint32_t sq_hold_until(uint64_t deadline)
{
	return SQ_HELD | (uint32_t)(deadline / 1000);
}

/* In nanoseconds; zero if @owner is no hold, or one that is over. */
static inline uint64_t sq_hold_left(uint32_t owner, uint64_t now)
{
	uint64_t left = (owner - sq_hold_until(now)) & ~SQ_HELD;

	return owner & SQ_HELD && left <= CHECK_MAX_DELAY_US ? left * 1000 : 0;
}

/* Small messages within one process then also wait in the ring until they are polled. */
extern bool receive_stages_own;

#endif
