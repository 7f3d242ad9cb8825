// SPDX-License-Identifier: MIT
#include "system/fuzz/rig.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <net/if.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/sys.h"
#include "system/fuzz/fuzz.h"
#include "umbrad/cm/cm.h"
#include "umbrad/core/heap.h"
#include "umbrad/core/life.h"
#include "umbrad/port/netdev.h"
#include "umbrad/setup.h"

#define EXIT_SKIP 77

static struct sockaddr_un address;

static void put(const char *path, const char *text)
{
	int fd = open(path, O_WRONLY | O_CLOEXEC);

	fuzz_check(fd >= 0 && dprintf(fd, "%s", text) > 0);
	close(fd);
}

static void enter_user_namespace(void)
{
	char uid_map[32], gid_map[32];

	snprintf(uid_map, sizeof(uid_map), "0 %u 1", geteuid());
	snprintf(gid_map, sizeof(gid_map), "0 %u 1", getegid());
	if (unshare(CLONE_NEWUSER | CLONE_NEWNET)) {
		perror("SKIP: cannot make a network namespace");
		exit(EXIT_SKIP);
	}
	put("/proc/self/uid_map", uid_map);
	put("/proc/self/setgroups", "deny");
	put("/proc/self/gid_map", gid_map);
}

/* Whatever address an input names, no packet leaves. */
static void leave_network(void)
{
	struct ifreq loopback = { .ifr_name = "lo", .ifr_flags = IFF_UP };
	int fd;

	if (unshare(CLONE_NEWNET))
		enter_user_namespace();
	fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	fuzz_check(fd >= 0 && !ioctl(fd, SIOCSIFFLAGS, &loopback));
	close(fd);
}

static int remove_entry(const char *path, const struct stat *st, int type, struct FTW *ftw)
{
	return remove(path);
}

static void remove_fabric(void)
{
	nftw(daemon_fabric.path, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

static void make_fabric(void)
{
	char path[] = "/tmp/umbra-fuzz-XXXXXX", why[256];

	fuzz_check(mkdtemp(path) && !setenv("UMBRA_DIR", path, 1));
	fuzz_check(!umbra_fabric_open(&daemon_fabric, false, why, sizeof(why)));
	atexit(remove_fabric);
}

static void ignore(struct loop_watch *watch, uint32_t events)
{
}

void rig_start_with(const struct fabric_settings *settings)
{
	static struct loop_watch never_idle = { .ready = ignore };
	int listener;

	leave_network();
	make_fabric();
	fuzz_check(!loop_init() && !daemon_setup(settings, 1) && !cm_init() && !netdev_init());
	daemon_get();

	never_idle.fd = eventfd(1, EFD_CLOEXEC);
	fuzz_check(!loop_add(&never_idle, EPOLLIN));

	listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	umbra_fabric_address(&daemon_fabric, &address);
	fuzz_check(!bind(listener, (struct sockaddr *)&address, sizeof(address)));
	fuzz_check(!listen(listener, SOMAXCONN) &&
		   !conn_listen(listener, device_default()->view, daemon_roles));
}

void rig_start(void)
{
	const struct fabric_settings settings = settings_default();

	rig_start_with(&settings);
}

static void stop(struct loop_timer *timer)
{
	loop_stop();
}

void rig_turn(void)
{
	static struct loop_timer timer = { .expired = stop };

	loop_timer_set(&timer, 0);
	fuzz_check(!loop_run());
}

int rig_dial(void)
{
	int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	fuzz_check(!connect(fd, (struct sockaddr *)&address, sizeof(address)));
	rig_turn();
	return fd;
}

int rig_connect(enum umbra_role role)
{
	int fd = rig_dial();
	const struct umbra_hello hello = umbra_hello(role, sys_socket_inode(fd));
	struct umbra_message reply;

	fuzz_check(!rig_call(fd, UMBRA_OP_HELLO, &hello, sizeof(hello), NULL, 0, &reply));
	fuzz_check(!reply.header.status);
	return fd;
}

int rig_call(int fd, uint32_t op, const void *body, size_t len, const int *fds,
	     unsigned int num_fds, struct umbra_message *reply)
{
	int err = umbra_message_send(fd, (struct umbra_ctrl_header){ .op = op }, body, len, fds,
				     num_fds);

	rig_turn();
	if (!err)
		err = umbra_message_receive(fd, reply);
	if (!err)
		umbra_close_fds(reply->fds, reply->num_fds);
	return err;
}

unsigned int rig_count_fds(void)
{
	DIR *dir = opendir("/proc/self/fd");
	unsigned int count = 0;

	fuzz_check(dir);
	while (readdir(dir))
		count++;
	closedir(dir);
	for (uint32_t i = 0; heap_segment_fd(i) >= 0; i++)
		count--;
	return count;
}
