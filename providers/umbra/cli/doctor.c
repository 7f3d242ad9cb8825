// SPDX-License-Identifier: MIT
/* The checks that need no libibverbs. The rest are checkup's, which runs as any program would. */
#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/commands.h"
#include "cli/launch/enter.h"
#include "cli/launch/obstacle.h"
#include "cli/launch/supervise.h"
#include "cli/launch/system.h"
#include "cli/report/finding.h"
#include "runtime/fabric.h"

static bool check_library(void)
{
	void *handle = dlopen("libibverbs.so.1", RTLD_LAZY);
	char path[PATH_MAX] = "found";
	struct link_map *map;

	if (!handle)
		return finding(VERDICT_FAILED, "libibverbs",
			       "install libibverbs1 (libibverbs on Fedora and RHEL), "
			       "or correct LD_LIBRARY_PATH",
			       "%s", dlerror());
	if (!dlinfo(handle, RTLD_DI_LINKMAP, &map) && !realpath(map->l_name, path))
		*path = '\0';
	return finding(VERDICT_OK, "libibverbs", NULL, "%s", path);
}

static bool check_directory(void)
{
	struct umbra_fabric fabric;
	char why[1024];

	if (umbra_fabric_open(&fabric, true, why, sizeof(why)))
		return finding(VERDICT_FAILED, "fabric directory",
			       "set UMBRA_DIR to a short path that only you can write to", "%s",
			       why);
	umbra_fabric_close(&fabric);
	return finding(VERDICT_OK, "fabric directory", NULL, "%s", fabric.path);
}

static bool check_daemon(void)
{
	if (!enter_fabric(getpid()))
		return finding(VERDICT_FAILED, "daemon",
			       "follow the message above, or set UMBRA_DIR to a new directory",
			       "cannot be started or reached");
	return finding(VERDICT_OK, "daemon", NULL, "answers");
}

static bool check_memory(void)
{
	struct memory_access access = system_memory_access();
	int err;

	if (!finding(access.verdict, MEMORY_FILE, access.fix, "%s", access.state))
		return false;
	err = system_try_process_vm();
	if (err)
		return finding(VERDICT_SLOW, "process_vm_writev", FIX_PTRACE,
			       "%s; large transfers take a slower way", strerror(err));
	return finding(VERDICT_OK, "process_vm_writev", NULL, "permitted");
}

static bool check_program(char **command)
{
	struct obstacle obstacle = obstacle_find(command);
	bool ok = obstacle.why ?
			  finding(obstacle.is_partial ? VERDICT_PARTLY : VERDICT_FAILED, "program",
				  obstacle.fix, "%s %s", obstacle.file, obstacle.why) :
			  finding(VERDICT_OK, "program", NULL, "%s", obstacle.file);

	free(obstacle.file);
	return ok;
}

static int doctor(int argc, char **argv)
{
	const struct option options[] = { CLI_HELP_OPTION, { 0 } };
	char **command = argv + cli_parse(argc, argv, options, false);
	char device[IBV_SYSFS_NAME_MAX];
	bool library;

	if (*command && check_command(*command))
		return EXIT_FAILURE;
	library = check_library();
	if (!check_directory() || !check_daemon() || !library || !check_memory() ||
	    (*command && !check_program(command)))
		return EXIT_FAILURE;

	/* The provider then says why it refuses something. */
	setenv("UMBRA_LOG", "warn", 0);
	snprintf(device, sizeof(device), "%s0", enter_adapter()->device_prefix);
	return cli_exec_part("checkup", device);
}

const struct subcommand doctor_command = {
	.name = "doctor",
	.arguments = "[COMMAND...]",
	.summary = "Check that the device works here, and say how to fix it",
	.details = "It checks libibverbs, the fabric, the plugin, the ways to reach another\n"
		   "process's memory, and a transfer between two processes. Given a command,\n"
		   "which it does not run, it also says whether that can get the device.\n",
	.run = doctor,
};
