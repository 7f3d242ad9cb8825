// SPDX-License-Identifier: MIT
/* As when the kernel loses a device: one IBV_EVENT_DEVICE_FATAL, and from then on EIO. */
#include "preload/events.h"

#include <errno.h>
#include <infiniband/verbs.h>
#include <pthread.h>
#include <stdbool.h>
#include <sys/stat.h>

#include "device/ctrl.h"
#include "device/sys.h"

/* The stamp once the event has been read. */
#define SPENT_MODE (UMBRA_EVENTS_MODE & ~S_IROTH)

static mode_t stamp_of(int fd)
{
	struct stat st;

	return !syscall(SYS_fstat, fd, &st) && S_ISSOCK(st.st_mode) ? st.st_mode & ALLPERMS : 0;
}

static bool claim_fatal_event(int fd)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	bool claimed;

	pthread_mutex_lock(&lock);
	claimed = stamp_of(fd) == UMBRA_EVENTS_MODE && !syscall(SYS_fchmod, fd, SPENT_MODE);
	pthread_mutex_unlock(&lock);
	return claimed;
}

ssize_t events_after_end_of_file(int fd, void *buf, size_t len)
{
	const struct ib_uverbs_async_event_desc fatal = { .event_type = IBV_EVENT_DEVICE_FATAL };
	mode_t stamp;

	if (len != sizeof(fatal) && len != sizeof(struct ib_uverbs_comp_event_desc))
		return 0;
	stamp = stamp_of(fd);
	if (stamp != UMBRA_EVENTS_MODE && stamp != SPENT_MODE)
		return 0;
	if (len != sizeof(fatal) || !claim_fatal_event(fd)) {
		errno = EIO;
		return -1;
	}
	memcpy(buf, &fatal, sizeof(fatal));
	return sizeof(fatal);
}
