/* SPDX-License-Identifier: MIT */
/* One word tells read() and its kin whether they have anything to do but pass the call on. */
#ifndef UMBRA_PRELOAD_CORE_WATCH_H
#define UMBRA_PRELOAD_CORE_WATCH_H

#include <stdatomic.h>
#include <stdbool.h>

#include "base/util.h"

/* One for each netlink dump under way, and one for good once a umad node has been opened. */
extern __attribute__((visibility("hidden"))) atomic_uint receive_watchers;

static inline bool receives_are_watched(void)
{
	return unlikely(atomic_load_explicit(&receive_watchers, memory_order_relaxed));
}

#endif
