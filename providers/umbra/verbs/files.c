// SPDX-License-Identifier: MIT
/* Finds the file behind a shared mapping, and keeps it with the daemon while a region needs it. */
#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>

#include "device/file.h"
#include "verbs/range.h"

struct umbra_file {
	LIST_ENTRY(umbra_file) link;
	uint32_t id;
	uint32_t users;
	bool writable;
	struct stat st;
};

static bool is_file_of(const struct stat *st, const struct mapping *mapping)
{
	return S_ISREG(st->st_mode) && st->st_dev == mapping->device &&
	       st->st_ino == mapping->inode;
}

/*
 * Closing any descriptor of a file ends the process's record locks on it, unless it was opened by
 * path only. So the daemon is the one to open it properly.
 */
static int open_path(int dir_fd, const char *path, const struct mapping *mapping, struct stat *st)
{
	int fd = syscall(SYS_openat, dir_fd, path, O_PATH | O_CLOEXEC);

	if (fd < 0 || (!syscall(SYS_fstat, fd, st) && is_file_of(st, mapping)))
		return fd;
	sys_close(fd);
	return -1;
}

static int open_by_descriptor(const struct mapping *mapping, struct stat *st)
{
	DIR *dir = opendir("/proc/self/fd");
	struct dirent *entry;
	int fd = -1;

	while (dir && fd < 0 && (entry = readdir(dir)))
		if (entry->d_name[0] != '.' &&
		    !syscall(SYS_fstat, strtol(entry->d_name, NULL, 10), st) &&
		    is_file_of(st, mapping))
			fd = open_path(dirfd(dir), entry->d_name, mapping, st);
	if (dir)
		closedir(dir);
	return fd;
}

static int open_file_of(const struct mapping *mapping, struct stat *st)
{
	int fd = open_path(AT_FDCWD, mapping->name, mapping, st);

	/* Anonymous and System V memory has a file, but never a descriptor. */
	if (fd >= 0 || !strncmp(mapping->name, "/dev/zero", 9) ||
	    !strncmp(mapping->name, "/SYSV", 5))
		return fd;
	return open_by_descriptor(mapping, st);
}

static struct umbra_file *offer(struct umbra_context *ctx, const struct mapping *mapping,
				uint64_t end)
{
	struct umbra_file *file = calloc(1, sizeof(*file));
	struct cmd_id cmd = { .id = mapping->writable }, reply;
	int fd = file ? open_file_of(mapping, &file->st) : -1;
	struct umbra_call call = {
		.op = CMD_CREATE_FILE,
		.in = &cmd,
		.in_len = sizeof(cmd),
		.in_fds = &fd,
		.num_in_fds = 1,
		.out = &reply,
		.out_len = sizeof(reply),
	};
	bool offered =
		fd >= 0 && end <= (uint64_t)file->st.st_size && !umbra_command(ctx, NULL, &call);

	if (fd >= 0)
		sys_close(fd);
	if (!offered) {
		umbra_log(UMBRA_LOG_INFO, "peers cannot map %s, and will use system calls",
			  mapping->name);
		free(file);
		return NULL;
	}
	file->id = reply.id;
	file->writable = mapping->writable;
	LIST_INSERT_HEAD(&ctx->files, file, link);
	return file;
}

uint64_t umbra_file_get(struct umbra_context *ctx, const struct mapping *mapping, uint64_t addr,
			uint64_t length)
{
	struct umbra_file *file;
	uint64_t offset, place = 0;

	if (!mapping->shared || !ctx->direct)
		return 0;
	offset = mapping->offset + (addr - mapping->start);
	if (offset + length > FILE_MAX_BYTES)
		return 0;

	pthread_mutex_lock(&ctx->lock);
	LIST_FOREACH(file, &ctx->files, link)
		if (is_file_of(&file->st, mapping) && file->writable == mapping->writable &&
		    offset + length <= (uint64_t)file->st.st_size)
			break;
	if (!file)
		file = offer(ctx, mapping, offset + length);
	if (file) {
		file->users++;
		place = (uint64_t)file->id << SHM_ID_SHIFT | offset;
	}
	pthread_mutex_unlock(&ctx->lock);
	return place;
}

void umbra_file_put(struct umbra_context *ctx, uint64_t place)
{
	struct umbra_file *file;

	if (!place)
		return;
	pthread_mutex_lock(&ctx->lock);
	LIST_FOREACH(file, &ctx->files, link)
		if (file->id == shm_id_of(place))
			break;
	if (file && !--file->users) {
		umbra_destroy_object(ctx, "ibv_dereg_mr", SHM_FILE, file->id, NULL, NULL);
		LIST_REMOVE(file, link);
		free(file);
	}
	pthread_mutex_unlock(&ctx->lock);
}
