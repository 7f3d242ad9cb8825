// SPDX-License-Identifier: MIT
/* What the machine itself charges for moving bytes, and for entering the kernel. */
#include <fcntl.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "probe.h"

struct copy {
	struct iovec from, to;
	pid_t owner; /* of the destination */
};

/* One side moves the counter from even to odd, and the other from odd to even. */
static void take_turns(atomic_uint *turn, unsigned int side, size_t count)
{
	while (count--) {
		unsigned int seen;

		do
			seen = atomic_load_explicit(turn, memory_order_acquire);
		while (seen % 2 != side);
		atomic_store_explicit(turn, seen + 1, memory_order_release);
	}
}

static void ping(void *turn, size_t count)
{
	take_turns(turn, 0, count);
}

static void pong(void *turn, size_t count)
{
	take_turns(turn, 1, count);
}

/* One way, like the latencies of perftest and UCX. */
double probe_cache_line(size_t unused)
{
	atomic_uint *turn = buffer(sizeof(*turn));

	start_partner(pong, turn);
	return time_each(ping, turn) / 2;
}

static void enter_kernel(void *unused, size_t count)
{
	while (count--)
		syscall(SYS_getppid);
}

double probe_syscall(size_t unused)
{
	return time_each(enter_kernel, NULL);
}

static void write_byte(void *fd, size_t count)
{
	while (count--)
		require(write(*(int *)fd, "", 1) == 1, "write");
}

double probe_write(size_t unused)
{
	int fd = open("/dev/null", O_WRONLY | O_CLOEXEC);

	return time_each(write_byte, &fd);
}

static void stat_path(void *path, size_t count)
{
	struct stat st;

	while (count--)
		require(!stat(path, &st), path);
}

/* A path that starts as a device node's does. */
double probe_stat(size_t unused)
{
	return time_each(stat_path, "/dev/null");
}

static struct copy prepare_copy(size_t size)
{
	return (struct copy){ .from = { buffer(size), size }, .to = { buffer(size), size } };
}

static void copy_here(void *arg, size_t count)
{
	const struct copy *copy = arg;

	while (count--)
		keep(memcpy(copy->to.iov_base, copy->from.iov_base, copy->to.iov_len));
}

double probe_memcpy(size_t size)
{
	struct copy copy = prepare_copy(size);

	return time_each(copy_here, &copy);
}

static void copy_across(void *arg, size_t count)
{
	const struct copy *copy = arg;

	while (count--)
		require(process_vm_writev(copy->owner, &copy->from, 1, &copy->to, 1, 0) ==
				(ssize_t)copy->to.iov_len,
			"process_vm_writev");
}

/* The target is a child, which Yama allows. It sleeps until its parent closes the pipe or dies. */
double probe_vm_writev(size_t size)
{
	struct copy copy = prepare_copy(size);
	int lifeline[2];
	double result;

	require(!pipe(lifeline), "pipe");
	copy.owner = fork();
	require(copy.owner >= 0, "fork");
	if (!copy.owner) {
		char byte;

		close(lifeline[1]);
		_exit(read(lifeline[0], &byte, 1) != 0);
	}

	result = time_each(copy_across, &copy);
	close(lifeline[1]);
	waitpid(copy.owner, NULL, 0);
	return result;
}
