// SPDX-License-Identifier: MIT
#include "support/process.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "runtime/hosts.h"
#include "support/check.h"

/* The daemon holds the lock for life, and writes its PID there. */
static int open_lock(void)
{
	char path[PATH_MAX];
	int fd;

	snprintf(path, sizeof(path), "%s/lock", getenv("UMBRA_DIR"));
	fd = open(path, O_RDONLY | O_CLOEXEC);
	expect_ge(fd, 0);
	return fd;
}

pid_t fabric_daemon(void)
{
	int fd = open_lock();
	char pid[16] = "";

	if (!flock(fd, LOCK_SH | LOCK_NB))
		fail_at(HERE, "the daemon has died");
	expect_ge(read(fd, pid, sizeof(pid) - 1), 1);
	expect_ge(strtol(pid, NULL, 10), 2);
	close(fd);
	return (pid_t)strtol(pid, NULL, 10);
}

void kill_fabric_daemon(void)
{
	int fd = open_lock();

	expect_ok(kill(fabric_daemon(), SIGKILL));
	expect_ok(flock(fd, LOCK_SH));
	close(fd);
}

/* The text after @name in the process's status. */
static const char *status_of(pid_t pid, const char *name)
{
	static char text[4096];
	ssize_t len;
	int fd;

	snprintf(text, sizeof(text), "/proc/%d/status", pid);
	fd = open(text, O_RDONLY | O_CLOEXEC);
	len = read(fd, text, sizeof(text) - 1);
	expect_ge(len, 1);
	close(fd);
	text[len] = '\0';
	return (char *)expect_created(strstr(text, name)) + strlen(name);
}

long process_figure(pid_t pid, const char *name)
{
	return strtol(status_of(pid, name), NULL, 10);
}

long fabric_daemon_figure(const char *name)
{
	return process_figure(fabric_daemon(), name);
}

void stop_fabric_daemon(void)
{
	pid_t pid = fabric_daemon();

	expect_ok(kill(pid, SIGSTOP));
	for (uint64_t since = now_us(); *status_of(pid, "State:\t") != 'T';)
		keep_waiting(since, "the daemon to stop");
}

void continue_fabric_daemon(void)
{
	expect_ok(kill(fabric_daemon(), SIGCONT));
}

static bool is_awake(DIR *tasks, const char *tid)
{
	char text[PATH_MAX];
	ssize_t len;
	int fd;

	snprintf(text, sizeof(text), "%s/status", tid);
	fd = openat(dirfd(tasks), text, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return false;
	len = read(fd, text, sizeof(text) - 1);
	close(fd);
	if (len <= 0)
		return false;
	text[len] = '\0';
	return strstr(text, "State:\tR") || strstr(text, "State:\tD");
}

void await_threads_asleep(pid_t pid)
{
	uint64_t since = now_us();
	char path[32];
	DIR *tasks;

	snprintf(path, sizeof(path), "/proc/%d/task", pid);
	tasks = expect_created(opendir(path));
	for (const struct dirent *task; (task = readdir(tasks));) {
		long tid = strtol(task->d_name, NULL, 10);

		while (tid && tid != gettid() && is_awake(tasks, task->d_name))
			keep_waiting(since, "a thread to sleep");
	}
	closedir(tasks);
}

int count_descriptors(pid_t pid)
{
	char path[32];
	int count = 0;
	DIR *dir;

	snprintf(path, sizeof(path), "/proc/%d/fd", pid);
	dir = expect_created(opendir(path));
	for (const struct dirent *entry; (entry = readdir(dir));)
		count += entry->d_name[0] != '.';
	closedir(dir);
	return count;
}

void share_a_processor_with_the_daemon(void)
{
	cpu_set_t one;

	CPU_ZERO(&one);
	CPU_SET(sched_getcpu(), &one);
	expect_ok(sched_setaffinity(0, sizeof(one), &one));
	expect_ok(sched_setaffinity(fabric_daemon(), sizeof(one), &one));
}

void enter_host(unsigned int number)
{
	char text[PATH_MAX];

	snprintf(text, sizeof(text), "%u", number);
	expect_ok(setenv(HOST_VARIABLE, text, true));
	snprintf(text, sizeof(text) - HOST_ROOT_ROOM - sizeof("/sys"), "%s", getenv("UMBRA_DIR"));
	stpcpy(host_append_root(text, number - 1), "/sys");
	expect_ok(setenv("SYSFS_PATH", text, true));
}
