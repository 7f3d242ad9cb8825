// SPDX-License-Identifier: MIT
#include <poll.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "support/check.h"

/* A wait that has lasted this long sleeps between looks, leaving the CPU to other tests. */
#define SPIN_US 2000
#define NAP_US 200

static char *peer_failure;
static char description[256];

void fail_into(char *failure)
{
	peer_failure = failure;
}

void describe(const char *fmt, ...)
{
	va_list args;

	va_start(args, fmt);
	vsnprintf(description, sizeof(description), fmt, args);
	va_end(args);
}

void fail_at(const char *where, const char *fmt, ...)
{
	char message[FAILURE_SIZE];
	va_list args;
	int used;

	used = snprintf(message, sizeof(message), "%s: ", where);
	va_start(args, fmt);
	vsnprintf(message + used, sizeof(message) - used, fmt, args);
	va_end(args);

	if (peer_failure) {
		memcpy(peer_failure, message, sizeof(message));
		_exit(EXIT_FAILURE);
	}
	fprintf(stderr, "%s\n", message);
	if (description[0])
		fprintf(stderr, "    case: %s\n", description);
	/* cmocka leaves a test by longjmp(), which only the thread that runs it may do. */
	if (gettid() == getpid())
		fail();
	abort();
}

uint64_t now_us(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * UINT64_C(1000000) + now.tv_nsec / 1000;
}

void keep_waiting_at(const char *where, uint64_t since, const char *what)
{
	uint64_t waited = now_us() - since;

	if (waited / 1000 > PATIENCE_MS)
		fail_at(where, "expected %s, got nothing in %d ms", what, PATIENCE_MS);
	if (waited < SPIN_US)
		sched_yield();
	else
		usleep(NAP_US);
}

bool readable_within(int fd, int ms)
{
	struct pollfd entry = { .fd = fd, .events = POLLIN };
	int ready = TEMP_FAILURE_RETRY(poll(&entry, 1, ms));

	expect_ge(ready, 0);
	return ready;
}
