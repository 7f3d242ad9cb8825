// SPDX-License-Identifier: MIT
#include "cache.h"

#include <pthread.h>
#include <time.h>
#include <unistd.h>

#define MIN_CACHES 2
#define MAX_CACHES 32
#define SPINS 1000

FRMR_TLS unsigned int frmr_cache_choice;

unsigned int frmr_cache_count(void)
{
	long cpus = sysconf(_SC_NPROCESSORS_ONLN);
	unsigned int count = MIN_CACHES;

	while (count < MAX_CACHES && (long)count < cpus)
		count *= 2;
	return count;
}

/* Sleeps, since yielding would never let a holder of lower real-time priority run. */
static void let_holder_run(void)
{
	const struct timespec moment = { .tv_nsec = 1000 };
	int state;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
	nanosleep(&moment, NULL);
	pthread_setcancelstate(state, &state);
}

/* A cache is held for a few instructions, so a long wait means that its holder lost the CPU. */
void frmr_cache_lock(struct frmr_cache *cache)
{
	for (unsigned int tries = 1; !frmr_cache_trylock(cache); tries++)
		if (tries % SPINS == 0)
			let_holder_run();
}
