// SPDX-License-Identifier: MIT
#include "daemon/life.h"

#include <bsd/sys/queue.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/file.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/loop.h"
#include "device/log.h"
#include "device/util.h"

/* Long enough to span the gap between two commands of a script. */
#define LINGER_NS (3 * NSEC_PER_SEC)

struct process {
	struct loop_watch watch;
	pid_t pid;
	LIST_ENTRY(process) link;
};

struct umbra_fabric daemon_fabric;

static LIST_HEAD(, process) followed;
static unsigned long holds;
static struct loop_watch changes;
static int users_fd;

static void idle_expired(struct loop_timer *timer);
static struct loop_timer idle = { .expired = idle_expired };

static void linger(void)
{
	if (!holds)
		loop_timer_set(&idle, umbra_now() + LINGER_NS);
}

void life_hold(void)
{
	holds++;
	loop_timer_cancel(&idle);
}

void life_release(void)
{
	holds--;
	linger();
}

static void unfollow(struct loop_watch *watch, uint32_t events)
{
	struct process *process = container_of(watch, struct process, watch);

	LIST_REMOVE(process, link);
	loop_remove(watch);
	close(watch->fd);
	free(process);
	life_release();
}

int life_follow(pid_t pid, int pidfd)
{
	struct process *process = malloc(sizeof(*process));
	struct process *earlier;
	int err;

	if (!process)
		return ENOMEM;
	*process = (struct process){ .watch = { .fd = pidfd, .ready = unfollow }, .pid = pid };
	err = loop_add(&process->watch, EPOLLIN);
	if (err) {
		free(process);
		return err;
	}
	life_hold();

	/* A shell costs one descriptor, however often it asks. */
	LIST_FOREACH(earlier, &followed, link) {
		if (earlier->pid == pid) {
			unfollow(&earlier->watch, 0);
			break;
		}
	}
	LIST_INSERT_HEAD(&followed, process, link);
	return 0;
}

static void path_of(const char *name, char path[PATH_MAX])
{
	snprintf(path, PATH_MAX, "%s/%s", daemon_fabric.path, name);
}

/*
 * Programs with the preload library share a lock on the users file: see umbra_fabric_hold(). The
 * watch comes before the test, so that the last one cannot leave unnoticed.
 */
static bool await_users(void)
{
	char path[PATH_MAX];

	path_of(UMBRA_FABRIC_USERS, path);
	return inotify_add_watch(changes.fd, path, IN_CLOSE_NOWRITE | IN_ONESHOT) >= 0 &&
	       flock(users_fd, LOCK_EX | LOCK_NB) && errno == EWOULDBLOCK;
}

static void idle_expired(struct loop_timer *timer)
{
	if (await_users())
		return;
	umbra_log(UMBRA_LOG_INFO, "the daemon is idle, and exits");
	loop_stop();
}

static bool is_there(const char *name)
{
	char path[PATH_MAX];

	path_of(name, path);
	return !access(path, F_OK);
}

static void directory_changed(struct loop_watch *watch, uint32_t events)
{
	char notices[4096];

	if (read(watch->fd, notices, sizeof(notices)) < 0)
		return;
	linger();
	if (is_there(UMBRA_FABRIC_SOCKET) && is_there(UMBRA_FABRIC_LOCK))
		return;
	umbra_log(UMBRA_LOG_INFO, "the fabric directory is gone, and the daemon exits");
	loop_stop();
}

static int watch_directory(void)
{
	changes.ready = directory_changed;
	changes.fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
	if (changes.fd < 0 || inotify_add_watch(changes.fd, daemon_fabric.path,
						IN_DELETE | IN_MOVED_FROM | IN_MOVE_SELF) < 0)
		return errno;
	return loop_add(&changes, EPOLLIN);
}

int life_init(void)
{
	int err;

	users_fd = openat(daemon_fabric.fd, UMBRA_FABRIC_USERS,
			  O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, S_IRUSR | S_IWUSR);
	if (users_fd < 0)
		return errno;
	/* A user has few inotify instances. Without one the daemon still exits when idle. */
	err = watch_directory();
	if (err)
		umbra_log(UMBRA_LOG_WARN, "cannot watch the fabric directory: %s", strerror(err));
	linger();
	return 0;
}
