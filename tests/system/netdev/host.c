// SPDX-License-Identifier: MIT
/*
 * Usage: netdev-host [--no-netlink]
 *
 * Keeps the tree of UMBRA_DIR. It prints a line of INDEX=ADDRESS for each table that the device is
 * given, and "ready" once the tree is complete.
 */
#include <err.h>
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "proto/devnode.h"
#include "shm/gid.h"
#include "umbrad/core/life.h"
#include "umbrad/core/loop.h"
#include "umbrad/port/netdev.h"
#include "umbrad/port/sysfs.h"

static bool print_gids(struct port_event *event)
{
	if (event->type != PORT_EVENT_GID_CHANGE)
		return false;
	for (int i = 0; i < UMBRA_GID_TABLE_LEN; i++) {
		union ibv_gid gid = gid_load(&event->port->shm->gids[i]);

		if (!gid_is_zero(gid))
			printf("%s%d=%s", i ? " " : "", i, gid_text(gid).text);
	}
	putchar('\n');
	return false;
}

static void forbid_sockets(void)
{
	struct sock_filter filter[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_socket, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	const struct sock_fprog program = { .len = ARRAY_SIZE(filter), .filter = filter };

	if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
	    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program))
		err(1, "seccomp");
}

int main(int argc, char **argv)
{
	static struct port_event_handler handler = { .handle = print_gids };
	static struct shm_fabric fabric;
	static struct fabric_view view = { .fabric = &fabric };
	char why[512];

	setlinebuf(stdout);
	if (argc > 1)
		forbid_sockets();
	if (umbra_fabric_open(&daemon_fabric, true, why, sizeof(why)))
		errx(1, "%s", why);
	fabric.settings = settings_default();
	if (hosts_init(&view, NULL, sysfs_node_guid()))
		errx(1, "out of memory");
	port_register_event_handler(&handler);
	errno = loop_init();
	if (!errno)
		errno = netdev_init();
	if (errno)
		err(1, "cannot start");
	puts("ready");
	return loop_run();
}
