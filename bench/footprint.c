// SPDX-License-Identifier: MIT
/* What this process, its partner and their daemon hold and use. */
#include <dirent.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

#include "probe.h"

/* The number after @label on the first line that starts with it. */
static long read_number(const char *path, const char *label)
{
	FILE *file = fopen(path, "re");
	char line[256];

	require(file, path);
	do
		require(fgets(line, sizeof(line), file), path);
	while (strncmp(line, label, strlen(label)) != 0);
	fclose(file);
	return strtol(line + strlen(label), NULL, 10);
}

long resident_kib(long pid)
{
	char path[64];

	snprintf(path, sizeof(path), "/proc/%ld/smaps_rollup", pid);
	return read_number(path, "Rss:");
}

long proportional_kib(long pid)
{
	char path[64];

	snprintf(path, sizeof(path), "/proc/%ld/smaps_rollup", pid);
	return read_number(path, "Pss_Anon:") + read_number(path, "Pss_Shmem:");
}

long cpu_ns(long pid)
{
	char path[64];

	snprintf(path, sizeof(path), "/proc/%ld/schedstat", pid);
	return read_number(path, "");
}

long descriptors(long pid)
{
	char path[64];
	long count = 0;
	DIR *dir;

	snprintf(path, sizeof(path), "/proc/%ld/fd", pid);
	dir = opendir(path);
	require(dir, path);
	while (readdir(dir))
		count++;
	closedir(dir);
	return count;
}

long daemon_pid(void)
{
	const char *fabric = getenv("UMBRA_DIR");
	char lock[PATH_MAX];

	require(fabric, "UMBRA_DIR");
	snprintf(lock, sizeof(lock), "%s/lock", fabric);
	return read_number(lock, "");
}

static long total(long (*gauge)(long pid))
{
	return gauge(getpid()) + gauge(daemon_pid()) + (partner_pid ? gauge(partner_pid) : 0);
}

double growth(long (*gauge)(long pid), repeat_fn *repeat, void *arg, size_t count)
{
	long before = total(gauge), after;

	repeat(arg, count);
	after = total(gauge);
	return after > before ? (double)(after - before) : 0;
}

/* Lets the traced @child run to its next SIGSTOP, and counts its system calls on the way. */
static long calls_until_stop(pid_t child)
{
	int status;

	for (long stops = 0;; stops++) {
		require(!ptrace(PTRACE_SYSCALL, child, NULL, NULL), "ptrace");
		require(waitpid(child, &status, 0) == child && WIFSTOPPED(status), "trace");
		if (WSTOPSIG(status) == SIGSTOP)
			return stops / 2;
	}
}

double system_calls(void (*prepare)(void), repeat_fn *repeat, size_t count)
{
	pid_t child = fork();
	long overhead, calls;

	require(child >= 0, "fork");
	if (!child) {
		prepare();
		require(!ptrace(PTRACE_TRACEME, 0, NULL, NULL), "ptrace");
		raise(SIGSTOP);
		/* Nothing lies between these two, which shows what stopping itself takes. */
		raise(SIGSTOP);
		repeat(NULL, count);
		raise(SIGSTOP);
		_exit(0);
	}
	require(waitpid(child, NULL, 0) == child, "waitpid");
	overhead = calls_until_stop(child);
	calls = calls_until_stop(child);
	kill(child, SIGKILL);
	waitpid(child, NULL, 0);
	return (double)(calls - overhead);
}
