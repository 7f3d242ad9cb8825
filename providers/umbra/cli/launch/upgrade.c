// SPDX-License-Identifier: MIT
#include "cli/launch/upgrade.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/common/cli.h"
#include "proto/ctrl.h"

/* Protocol 1 is that of the builds without an identity, whose daemon knows no successor. */
#define V1_HELLO ((struct umbra_hello){ .build = 1 })
#define V1_SHOW 2
#define V1_TABLE_CLIENTS 3
#define V1_TABLE_CM 5

void upgrade_drop_own_use(const struct umbra_fabric *fabric)
{
	char *users = cli_format(" %s/" UMBRA_FABRIC_USERS "\n", fabric->path);
	FILE *maps = fopen("/proc/self/maps", "re");
	char *line = NULL;
	size_t room = 0;

	while (maps && getline(&line, &room, maps) > 0)
		if (strstr(line, users))
			munmap((void *)(uintptr_t)strtoull(line, NULL, 16), 1);
	if (maps)
		fclose(maps);
	free(line);
	free(users);
}

static bool v1_table_is_empty(int fd, uint32_t table)
{
	const uint32_t request[2] = { table };
	struct stat st;
	bool empty;
	int rows;
	struct umbra_call call = {
		.op = V1_SHOW,
		.in = request,
		.in_len = sizeof(request),
		.out_fds = &rows,
		.num_out_fds = 1,
	};

	if (umbra_ctrl_call(fd, &call))
		return false;
	empty = !fstat(rows, &st) && st.st_size == strlen("[]");
	close(rows);
	return empty;
}

bool upgrade_has_users(const struct umbra_fabric *fabric)
{
	int users = openat(fabric->fd, UMBRA_FABRIC_USERS, O_RDONLY | O_CLOEXEC);
	bool in_use = users >= 0 && flock(users, LOCK_EX | LOCK_NB);

	if (users >= 0)
		close(users);
	return in_use;
}

static bool v1_is_idle(const struct umbra_fabric *fabric, int fd)
{
	return !upgrade_has_users(fabric) && v1_table_is_empty(fd, V1_TABLE_CLIENTS) &&
	       v1_table_is_empty(fd, V1_TABLE_CM);
}

/* Such a daemon exits when its socket is deleted. */
static void v1_retire(const struct umbra_fabric *fabric)
{
	int fd;

	if (umbra_ctrl_dial(fabric, V1_HELLO, &fd, NULL, 0))
		return;
	if (v1_is_idle(fabric, fd))
		unlinkat(fabric->fd, UMBRA_FABRIC_SOCKET, 0);
	close(fd);
}

static int try_role(const struct umbra_fabric *fabric, enum umbra_role role)
{
	int fd, err = umbra_ctrl_dial(fabric, umbra_hello(role, 0), &fd, NULL, 0);

	if (!err)
		close(fd);
	return err;
}

/*
 * During this process's turn no daemon starts, so the one that it judges is the one that it ends.
 */
static void retire_daemon(const struct umbra_fabric *fabric)
{
	int turn;

	upgrade_drop_own_use(fabric);
	turn = umbra_ctrl_take_turn(fabric);
	if (turn < 0)
		return;
	if (try_role(fabric, UMBRA_ROLE_TOOL) == EPROTONOSUPPORT &&
	    try_role(fabric, UMBRA_ROLE_SUCCESSOR) == EPROTONOSUPPORT)
		v1_retire(fabric);
	close(turn);
}

int upgrade_connect(const struct umbra_fabric *fabric, const char *daemon, int *fd, char *why,
		    size_t why_len)
{
	int err = umbra_ctrl_connect_to(fabric, daemon, UMBRA_ROLE_TOOL, fd, why, why_len);

	if (err != EPROTONOSUPPORT)
		return err;
	retire_daemon(fabric);
	err = umbra_ctrl_connect_to(fabric, daemon, UMBRA_ROLE_TOOL, fd, why, why_len);
	if (err != EPROTONOSUPPORT)
		return err;
	return umbra_explain(
		why, why_len, err,
		"the daemon of %s is of another build of Umbra, and in use; end the programs and shells that were started in that fabric, or set UMBRA_DIR to another directory",
		fabric->path);
}
