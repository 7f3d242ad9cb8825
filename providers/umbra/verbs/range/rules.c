// SPDX-License-Identifier: MIT
#include "verbs/range/rules.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>

#include "base/privilege.h"
#include "base/util.h"
#include "verbs/range/pages.h"

static _Atomic uint64_t pinned;

uint64_t rule_pinned_size(uint64_t addr, uint64_t length)
{
	const uint64_t page = getpagesize();

	return align_up(addr + length, page) - (addr & ~(page - 1));
}

void rule_count_pinned(int64_t bytes)
{
	pinned += bytes;
}

void rule_forget_pinned(void)
{
	pinned = 0;
}

bool rule_exceeds_memlock(uint64_t bytes, struct memlock_excess *excess)
{
	const char *setting;
	struct rlimit limit;

	if (getrlimit(RLIMIT_MEMLOCK, &limit) || limit.rlim_cur == RLIM_INFINITY)
		return false;
	*excess = (struct memlock_excess){ limit.rlim_cur, pinned };
	if (excess->pinned + bytes <= excess->limit)
		return false;
	setting = secure_getenv("UMBRA_MEMLOCK");
	return !(setting && !strcmp(setting, "off")) && !has_capability(CAP_IPC_LOCK);
}

static bool lives_in_memory(const char *type)
{
	static const char *const types[] = { "tmpfs ",	"devtmpfs ", "hugetlbfs ", "ramfs ",
					     "rootfs ", "sysfs ",    "proc ",	   "debugfs " };

	for (size_t i = 0; i < ARRAY_SIZE(types); i++)
		if (!strncmp(type, types[i], strlen(types[i])))
			return true;
	return false;
}

/*
 * A mapped file may have no name left, so this goes by its device. The file systems of memfds and
 * of System V's segments have no block device, and are mounted nowhere.
 */
static bool is_on_disk(dev_t device)
{
	FILE *mounts = major(device) ? NULL : fopen("/proc/self/mountinfo", "re");
	bool on_disk = major(device);
	char wanted[32], found[32], *line = NULL;
	size_t room = 0;

	if (!mounts)
		return on_disk;
	snprintf(wanted, sizeof(wanted), "0:%u", minor(device));
	while (getline(&line, &room, mounts) > 0) {
		const char *type = strstr(line, " - ");

		if (type && sscanf(line, "%*s %*s %31s", found) == 1 && !strcmp(found, wanted)) {
			on_disk = !lives_in_memory(type + strlen(" - "));
			break;
		}
	}
	free(line);
	fclose(mounts);
	return on_disk;
}

bool rule_maps_file_on_disk(const struct proc_maps *proc, uint64_t addr, uint64_t length,
			    struct mapping *found)
{
	for (uint64_t at = addr; at < addr + length; at = found->end) {
		if (maps_query(proc->maps_fd, at, at + 1, true, found) &&
		    !maps_allow(AT_FDCWD, OWN_MAPS, at, at + 1, true, found))
			return false;
		if (found->shared && found->inode && is_on_disk(found->device))
			return true;
	}
	return false;
}

bool rule_is_no_dmabuf(int fd)
{
	struct statfs fs;

	return !fstatfs(fd, &fs) && fs.f_type != DMA_BUF_MAGIC;
}
