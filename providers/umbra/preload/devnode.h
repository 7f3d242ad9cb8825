/* SPDX-License-Identifier: MIT */
/*
 * The device nodes that Umbra stands in for. These functions sit between the exported calls and
 * the real ones, so they follow libc's convention: -1 and errno on failure, else errno untouched.
 * Without a fabric in the environment there are no nodes.
 */
#ifndef UMBRA_PRELOAD_DEVNODE_H
#define UMBRA_PRELOAD_DEVNODE_H

#include <fcntl.h>
#include <stdbool.h>
#include <sys/types.h>

#include "preload/core/tree.h"

struct statx;

/* With any of these, open() could change a file. */
#define WRITING_FLAGS (O_ACCMODE | O_CREAT | O_TRUNC)

bool devnode_is_at(int dirfd, const char *path);

/*
 * Returns true if it has answered an open() itself, with the result in @fd. Otherwise @path, which
 * may point to NULL, is what to open in its place, with @flags.
 */
bool devnode_opens(int dirfd, const char **path, int *flags, struct path_buf *moved, int *fd);

/* Returns true, with errno set, if inotify_add_watch() is to fail as the open before it did. */
bool devnode_refuses_watch(const char *path);

/*
 * Returns the path to inspect in place of @path: for a node, a real device with its permissions;
 * else what tree_path() does.
 */
const char *devnode_stand_in(int dirfd, const char *path, struct path_buf *moved);

/*
 * Each takes the result of a real call and returns the result that the program sees. @name is what
 * devnode_stand_in() has found, or NULL, and @buf is a struct stat or struct stat64.
 */
int devnode_after_stat(int ret, const char *name, void *buf);
int devnode_after_statx(int ret, const char *name, struct statx *stx);

/* The same for a write() or ioctl() that has failed. @old_errno is errno from before the call. */
ssize_t devnode_after_failed_write(int fd, const void *buf, size_t len, int old_errno);
int devnode_after_failed_ioctl(int fd, unsigned long request, void *arg, int old_errno);

/* Returns true if it has answered a read() itself, with the result in @ret. */
bool devnode_reads(int fd, void *buf, size_t len, ssize_t *ret);

#endif
